"""Targets and settings under ``[tool.ortstress]`` in pyproject.toml."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ortstress_models
from ortstress.config.functions import names_a_module
from ortstress.config.settings import Settings, check_settings
from ortstress.errors import SetupError
from ortstress.protocol.urls import is_a_url
from ortstress.wording import printable

_PATHS = ("inputs", "compare", "custom_ops", "python", "out", "save_inputs")
_MERGED = ("shape", "in_place", "option", "ep_option")
#: These describe the project's own models, and mean nothing to those of the catalogue.
_OF_A_FILE = ("inputs", "compare", "shape", "in_place")
#: The rest hold for a whole run.
_PER_TARGET = ("inputs", "compare", "custom_ops", "scenario", "threads", *_MERGED)


def combine(words: Sequence[str], flags: Mapping[str, Any], start: Path) -> tuple[list[tuple[str, Settings]], Settings]:
    """The targets with their settings, and the run's own. Flags win over a target's table, and that over the rest."""
    flags = {name: value for name, value in flags.items() if value is not None}
    check_settings(flags)
    file, table = _find(start)
    source = f"{file}, [tool.ortstress]: "
    listed = table.pop("targets", [])
    for key in table.keys() & {"target", "model", "models"}:
        raise SetupError(f"{source}There is no setting {key}. Did you mean targets?")
    shared = _read(table, file, source)
    run = _layered(shared, flags)
    fixed = {"seed": run.seed}
    general = _layered(fixed, {name: value for name, value in shared.items() if name not in _OF_A_FILE}, flags)

    def default_for(word: str) -> Settings:
        return general if shared.keys() & set(_OF_A_FILE) and _in_catalogue(word, start) else run

    own: dict[str, Settings] = {}
    targets = []
    for entry in listed if isinstance(listed, list) else [listed]:
        fields = dict(entry) if isinstance(entry, dict) else {"model": entry}
        model = fields.pop("model", None)
        if not isinstance(model, str):
            raise SetupError(f'{source}each of the targets must be a name, a path, or a table with model = "...".')
        extra = _read(fields, file, source)
        for name in extra.keys() - set(_PER_TARGET):
            raise SetupError(f"{source}{name.replace('_', '-')} holds for the whole run. Move it out of {model}.")
        is_a_name = is_a_url(model) or _in_catalogue(model, file.parent) or _in_a_module(model, file.parent)
        word = model if is_a_name else str(file.parent / model)
        targets.append((word, _layered(fixed, shared, extra, flags) if extra else default_for(word)))
        own[_place(word, start)] = targets[-1][1]
    if words or "op" in flags:
        targets = [(word, own.get(_place(word, start)) or default_for(word)) for word in words]
    return targets, run


def settings_line(start: Path) -> str | None:
    """Says which file a run from ``start`` obeys, as that may lie several folders up."""
    file, table = _find(start)
    return printable(f"settings: {file}") if table else None


def _in_catalogue(word: str, folder: Path) -> bool:
    # Path.is_file raises on a name that is too long.
    return not os.path.isfile(folder / word) and bool(ortstress_models.select(word))  # noqa: PTH113


def _in_a_module(word: str, folder: Path) -> bool:
    return ":" in word and names_a_module(word, folder)


def _place(word: str, start: Path) -> str:
    """Equal for two spellings of one path. Links are not followed, as one file may serve two models."""
    return word if _in_catalogue(word, start) else os.path.abspath(word)  # noqa: PTH100


def _find(start: Path) -> tuple[Path, dict[str, Any]]:
    folders = (start.absolute(), *start.absolute().parents)
    file = next((folder / "pyproject.toml" for folder in folders if (folder / "pyproject.toml").is_file()), None)
    if file is None:
        return start, {}
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("ortstress", {})
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {file}: {error}. Correct it, and save it as UTF-8.") from None
    if not isinstance(table, dict):
        raise SetupError(f"{file}: tool.ortstress must be a table. Write it as [tool.ortstress].")
    return file, table


def _read(table: Mapping[str, Any], file: Path, source: str) -> dict[str, Any]:
    """Checked values, with paths taken from the file's folder."""
    fields = {key.replace("-", "_"): value for key, value in table.items()}
    if "allow_remote" in fields:  # Whoever runs a checkout must choose to send load to another machine.
        raise SetupError(f"{source}allow-remote cannot be set in a file. Give --allow-remote to the run.")
    checked = check_settings(fields, source=source)
    values = {name: getattr(checked, name) for name in fields}
    for name in values.keys() & set(_PATHS):
        if name == "custom_ops":
            values[name] = tuple(
                one if names_a_module(str(one), file.parent) else file.parent / one for one in values[name]
            )
        elif name in ("inputs", "compare") and _in_a_module(str(values[name]), file.parent):
            continue
        elif name != "python" or _is_a_path(fields[name], file.parent):  # A bare name is looked up on PATH.
            values[name] = file.parent / str(values[name])
    # These name a wheel, a build or a plugin by its path, and anything else by its name.
    if "ort" in values:
        values["ort"] = _from(file.parent, values["ort"])
    if "ep" in values:
        values["ep"] = tuple(_from(file.parent, one) for one in values["ep"])
    return values


def _is_a_path(word: str, folder: Path) -> bool:
    """By the word as it was written, since a Path forgets that it began with "./"."""
    return bool(re.fullmatch(r"\.\.?|[^@]*[\\/].*", word)) or os.path.isfile(folder / word)  # noqa: PTH113


def _from(folder: Path, word: str) -> str:
    return str(folder / word) if _is_a_path(word, folder) else word


def _layered(*layers: Mapping[str, Any]) -> Settings:
    merged: dict[str, Any] = {}
    for layer in layers:
        checked = check_settings(layer)
        # Samples and shapes are two ways of saying one thing, so the later one replaces the other.
        for name, rival in (("inputs", "shape"), ("shape", "inputs")):
            if name in layer and rival not in layer:
                merged.pop(rival, None)
        for name in layer:
            value = getattr(checked, name)
            merged[name] = {**merged.get(name, {}), **value} if name in _MERGED else value
    return check_settings(merged)
