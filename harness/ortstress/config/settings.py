"""What the user can set, checked early. The command line, pyproject.toml, pytest and the API all arrive here."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ortstress.config.functions import named_function, word_for
from ortstress.config.shards import parse_shard
from ortstress.errors import SetupError, did_you_mean

MAX_THREADS = 256
_WEEK = 7 * 24 * 3600
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parse_duration(value: object) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|min|m|h|)\s*", str(value))
    if not found or not 0 < float(found[1]) * _UNITS[found[2]] <= _WEEK:
        raise ValueError("give a duration such as 20s, 5m or 1h, above zero and up to a week")
    return float(found[1]) * _UNITS[found[2]]


def _one_or_many(value: object) -> object:
    return (value,) if isinstance(value, str | os.PathLike) else value


def _pairs(value: Any) -> dict[str, str]:
    """Accept ``KEY=VALUE`` texts as well as a mapping; a nested one is how TOML reads a key with dots."""
    if isinstance(value, Mapping):
        flat = {}
        for key, item in value.items():
            if isinstance(item, Mapping):
                flat.update({f"{key}.{inner}": text for inner, text in _pairs(item).items()})
            else:
                flat[key] = ",".join(map(str, item)) if isinstance(item, list | tuple) else str(item)
        return flat
    texts = list(value) if isinstance(value, list | tuple) else [value]
    for text in texts:
        if not isinstance(text, str) or not re.match(r"[^=]+=", text):
            raise ValueError(f"write {text!r} as KEY=VALUE")
    return {key.strip(): item.strip() for key, _, item in (text.partition("=") for text in texts)}


def _samples(value: object) -> object:
    if value is not None and not isinstance(value, Iterable | os.PathLike) and not callable(value):
        raise ValueError("give a path, or from Python the feeds themselves")
    return value


def _function(value: object) -> object:
    word = word_for(value) if callable(value) else os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(word, str) or not named_function(word):
        raise ValueError("name a function same(expected, got), as in app.py:same")
    return word


def _shard(text: str | None) -> str | None:
    if text is not None:
        parse_shard(text, "--shard")
    return text


Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]


class Settings(BaseModel):
    """Each field is the flag of the same name."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    op: Names = ()
    shard: Annotated[str | None, AfterValidator(_shard)] = None
    resume: bool = True
    ep: Names = Field(("cpu",), min_length=1)
    time: Seconds = 20.0
    # Some races need three callers, and one more keeps the cores busy while a thread checks its outputs.
    threads: int = Field(default_factory=lambda: min(8, max(4, usable_cores())), ge=2, le=MAX_THREADS)
    seed: int = Field(default_factory=lambda: secrets.randbelow(10**6), ge=0, lt=2**63)
    scenario: Names = ()
    #: A path, or from Python the feeds themselves, or a function that yields them.
    inputs: Annotated[Any, BeforeValidator(_samples)] = None
    #: ``FILE.py:FUNCTION``, or from Python the function itself.
    compare: Annotated[str | None, BeforeValidator(_function)] = None
    allow_remote: bool = False
    save_inputs: Path | None = None
    shape: Pairs = {}
    in_place: Pairs = {}
    custom_ops: Annotated[tuple[Path, ...], BeforeValidator(_one_or_many)] = ()
    option: Pairs = {}
    ep_option: Pairs = {}
    ort: str | None = None
    python: Path | None = None
    out: Path = Path("results")
    workarounds: bool = True


def check_settings(given: Mapping[str, Any], *, source: str = "") -> Settings:
    """``source`` says where the values were written, when that is not the command line."""
    try:
        return Settings(**{key: value for key, value in given.items() if value is not None})
    except ValidationError as invalid:
        raise SetupError("\n".join(source + _complaint(error) for error in invalid.errors())) from None


def _complaint(error: Mapping[str, Any]) -> str:
    field = str(error["loc"][0])
    flag = field.replace("_", "-")
    if error["type"] == "extra_forbidden":
        known = [name.replace("_", "-") for name in Settings.model_fields]
        return f"There is no setting {flag}.{did_you_mean(flag, known)} The settings are: {', '.join(known)}."
    return f"--{flag} {error['input']!r}: {error['msg'].removeprefix('Value error, ').replace('Input', 'it', 1)}."
