"""Keeping the finder's machine out of a bundle: its paths, user name, host name and secrets."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import onnx

from ortstress.cases.graphs.files import ModelFile
from ortstress.cases.graphs.walk import all_graphs, all_tensors, model_nodes
from ortstress.results.records import ScenarioResult

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CRED|AUTH|COOKIE|PROXY|_URL|DSN", re.IGNORECASE)
#: Shorter values, such as "1" or "true", are switches, and would match everywhere.
_SHORTEST_SECRET = 6
_ABSOLUTE_PATH = re.compile(r"(?<![\w.<>/])(?:[A-Za-z]:[\\/]|/)(?:[^\s\\/'\"<>]+[\\/])+")


class Scrubber:
    def __init__(self, folders: Iterable[Path]) -> None:
        """``folders`` are named outright, since a pattern cannot tell where a path with spaces ends."""
        known = {str(folder) for folder in (*folders, Path.home(), Path.cwd(), Path(__file__).parents[3])}
        self._folders = sorted((folder for folder in known if len(Path(folder).parts) > 1), key=len, reverse=True)
        self._secrets = [
            value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
        ]
        self._names = {socket.gethostname(): "<host>", socket.gethostname().partition(".")[0]: "<host>"}
        with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
            self._names[getpass.getuser()] = "<user>"

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return text

    def options(self, options: Mapping[str, str], case_folder: Path) -> dict[str, str]:
        """Paths become plain names, and the folder for a provider's caches becomes "."."""

        def portable(value: str) -> str:
            if value == str(case_folder):
                return "."
            if _ABSOLUTE_PATH.match(value) or Path(value).is_absolute():
                return PureWindowsPath(value).name
            return self.text(value) if self.occurs_in(value.encode()) else self._without_secrets(value)

        return {key: portable(value) for key, value in options.items()}

    def text(self, text: str) -> str:
        text = self._without_secrets(text)
        for folder in self._folders:
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?!\w)(?:[\\/][^\s\\/'\"]+(?=[\\/]))*", "...", text)
        # Node names look like paths too, and ORT's messages name its own sources, but neither exists here.
        text = _ABSOLUTE_PATH.sub(lambda found: ".../" if _exists_here(found[0]) else found[0], text)
        for name, stand_in in self._names.items():
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", stand_in, text) if name else text
        return text

    def finding(self, finding: ScenarioResult) -> ScenarioResult:
        failure = finding.failure
        assert failure is not None
        cleaned = {field: self.text(getattr(failure, field)) for field in ("message", "log", "stacks")}
        if place := failure.place:  # The name of a C++ lambda holds its file's path.
            failure = replace(failure, place=replace(place, function=self.text(place.function or "")))
        return replace(finding, reason=self.text(finding.reason), failure=replace(failure, **cleaned))  # type: ignore[arg-type]

    def occurs_in(self, content: bytes) -> bool:
        return any(f"{folder}{os.sep}".encode() in content for folder in self._folders)


def _exists_here(path: str) -> bool:
    return os.path.isdir(Path(*Path(path).parts[:2]))  # noqa: PTH112 - Path.is_dir raises on a long name.


def strip_annotations(model: onnx.ModelProto) -> None:
    """Exporters store Python stack traces, paths and all, in the documentation and metadata of nodes."""
    graphs = list(all_graphs(model.graph))
    nodes = list(model_nodes(model))
    values = [value for graph in graphs for value in (*graph.input, *graph.output, *graph.value_info)]
    values += [value for function in model.functions for value in function.value_info]
    for item in (model, *model.functions, *graphs, *nodes, *values, *all_tensors(model)):
        item.ClearField("doc_string")
        item.ClearField("metadata_props")
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        attribute.ClearField("doc_string")


def with_plain_weight_names(source: ModelFile) -> ModelFile:
    """A file of weights may be called anything: after its owner, or ``numpy.py``, which the script would import."""
    names = {location: f"weights-{number}.bin" for number, location in enumerate(source.external)}
    for tensor in all_tensors(source.model) if source.model else ():
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = names.get(entry.value, "")
    return replace(source, external={names[location]: file for location, file in source.external.items()})
