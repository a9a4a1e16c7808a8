"""From the words on a command line to models."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import ortstress_models
from ortstress.cases.custom_ops import check_custom_ops
from ortstress.cases.inputs.dimensions import parse_ranges
from ortstress.config.addresses import checked_address
from ortstress.config.functions import named_function
from ortstress.config.providers import Provider
from ortstress.config.settings import Settings
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.urls import is_a_url
from ortstress.protocol.wrappers import Address, Function
from ortstress_models.kernels.cases import KernelCase
from ortstress_models.kernels.registry import Registry

_MODEL_SUFFIXES = (".onnx", ".ort")


@dataclass(frozen=True)
class KernelSource:
    registry: Registry
    case: KernelCase


@dataclass(frozen=True)
class Target:
    name: str
    #: A model file, an entry of the catalogue, some kernels of an operator, what makes a wrapper, or a URL.
    source: Path | ortstress_models.Entry | KernelSource | Function | Address
    settings: Settings
    #: It was not named, but came with the core set, which differs between providers.
    of_core_set: bool = False

    @property
    def is_a_wrapper(self) -> bool:
        return isinstance(self.source, Function | Address)

    @property
    def stands_for(self) -> str | None:
        return self.source.stands_for if self.of_core_set and isinstance(self.source, ortstress_models.Entry) else None


def on_provider(targets: Sequence[Target], provider: Provider) -> list[Target]:
    """With the core set as this provider runs it."""
    chosen = []
    for target in targets:
        name = provider.core_changes.get(target.name, target.name) if target.of_core_set else target.name
        if name == target.name:
            chosen.append(target)
        elif name:
            chosen.append(replace(target, name=name, source=ortstress_models.select(name)[0]))
    return chosen


def resolve_targets(asked: Sequence[tuple[str | os.PathLike[str], Settings]], default: Settings) -> list[Target]:
    found = [target for word, settings in asked for target in _resolve(os.fspath(word), settings)]
    if not asked and not default.op:
        found = [Target(entry.name, entry, default, of_core_set=True) for entry in ortstress_models.core()]
    unique = list({(_identity(target), id(target.settings)): target for target in found}.values())
    _check_model_settings(unique, default)
    seen: Counter[str] = Counter()
    named = []
    for target in unique:
        seen[target.name] += 1
        named.append(replace(target, name=f"{target.name} ({seen[target.name]})") if seen[target.name] > 1 else target)
    return named


def _identity(target: Target) -> object:
    if target.is_a_wrapper:
        return target.source
    return target.source.absolute() if isinstance(target.source, Path) else target.name


def _resolve(word: str, settings: Settings) -> list[Target]:
    if is_a_url(word):
        return [Target(word, checked_address(word, allow_remote=settings.allow_remote), settings)]
    path = Path(word)
    if os.path.isfile(word):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        if path.suffix.lower() == ".py":
            raise SetupError(f"Name the function or class in {word} that makes what your threads call: {word}:make")
        return [Target(_file_name(path), path, settings)]
    if re.fullmatch(r"[\w.-]+:\d+(/.*)?", word):
        raise SetupError(f"{word} looks like the address of a service. Give it with its scheme: http://{word}")
    if function := named_function(word):
        if function.is_in_a_file and not os.path.isfile(function.source):  # noqa: PTH113
            raise SetupError(f"There is no file {word.rpartition(':')[0]}. Check the path.")
        return [Target(f"{Path(function.source).name}:{function.name}", function, settings)]
    entries = ortstress_models.select(word)
    if entries:
        return [Target(entry.name, entry, settings) for entry in entries]
    # Windows shells, and pyproject.toml, leave wildcards to us.
    matches = [Path(match) for match in sorted(glob.glob(word))]  # noqa: PTH207
    files = [match for match in matches if match.is_file() and match.suffix.lower() in _MODEL_SUFFIXES]
    if files:
        return [Target(_file_name(file), file, settings) for file in files]
    if matches and path.is_dir():
        inside = [str(file) for file in sorted(path.rglob("*")) if file.suffix.lower() in _MODEL_SUFFIXES]
        raise SetupError(f"{word} is a folder. Give a model file" + (f", such as {inside[0]}." if inside else "."))
    if path.suffix or len(path.parts) > 1:
        raise SetupError(f"There is no file {word}. Check the path.")
    names = (entry.name for entry in ortstress_models.catalogue())
    raise SetupError(
        f"{word!r} is neither a file nor a model of the catalogue.{did_you_mean(word, names)} "
        "`ortstress list` shows the names, and an operator's name goes after --op."
    )


def _file_name(path: Path) -> str:
    """Most models are called model.onnx, so the folder is part of the name."""
    parent = path.absolute().parent.name
    return f"{parent}/{path.name}" if path.stem.lower() == "model" and parent else path.name


def _check_model_settings(targets: Sequence[Target], default: Settings) -> None:
    no_file = not any(isinstance(target.source, Path) for target in targets)
    no_wrapper = not any(target.is_a_wrapper for target in targets)
    for settings in {id(target.settings): target.settings for target in targets}.values() or [default]:
        if no_file and ((settings.inputs is not None and no_wrapper) or settings.shape or settings.in_place):
            raise SetupError("--inputs, --shape and --in-place describe a model file. Name one, or leave them out.")
        if settings.compare and no_wrapper:
            raise SetupError("--compare is for your own code or service. A model's outputs must match bit for bit.")
        if settings.inputs is not None and settings.shape:
            raise SetupError("--inputs and --shape both set the shapes. Give one: samples keep their own.")
        for name, text in settings.shape.items():
            parse_ranges(name, text)
        check_custom_ops(settings.custom_ops)
