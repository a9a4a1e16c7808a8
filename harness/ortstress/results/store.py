"""Results on disk: a folder for each run, whose ``result.json`` is whole at every moment."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ortstress.errors import SetupError
from ortstress.results.audience import is_closed
from ortstress.results.migrations import current_form
from ortstress.results.records import FORMAT, RunResult

RESULT_FILE = "result.json"


def run_folder_name(started: str, tag: str) -> str:
    """The tag keeps runs that start in the same second apart."""
    return f"{started[:19].replace(':', '').replace('-', '')}-{tag}"


def new_run_folder(out: Path, started: str, *, private: bool = False) -> Path:
    folder = out / run_folder_name(started, secrets.token_hex(3))
    try:
        folder.mkdir(0o700 if private else 0o777, parents=True)
    except OSError as error:
        raise SetupError(f"Cannot write results under {out}: {error.strerror}. Give --out another folder.") from None
    return folder


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A file to write, which then becomes ``path``. A reader sees the old file or the new one, and never a part.

    A file in a closed folder is ``private`` too, so that it stays so when it is moved out.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(3)}.part")
    try:
        partial.touch(0o600 if private or is_closed(path.parent) else 0o666)
        yield partial
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write does not say where.
        raise
    finally:
        partial.unlink(missing_ok=True)


def save_result(folder: Path, result: RunResult) -> None:
    with replacing(folder / RESULT_FILE) as partial:
        partial.write_text(json.dumps(result, default=vars))  # Far quicker than asdict, and it runs after every case.


def load_result(path: str | os.PathLike[str]) -> RunResult:
    """Read a stored result: a run's folder, or a JSON file."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(file.read_bytes(), object_hook=current_form)
        written_in = document.get("format") if isinstance(document, dict) else None
        if isinstance(written_in, int) and written_in > FORMAT:
            raise SetupError(f"{file} is in format {written_in}, and this release reads {FORMAT}. Upgrade ortstress.")
        return parse_result(document)
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"])) or "the document"
        complaint = f"{where}: {invalid.errors()[0]['msg']}"
        raise SetupError(f"{file} is no ortstress result ({complaint}). Remove it, or repeat the run.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"Cannot read {file}: {error}. Copy it again, or repeat the run.") from None


def parse_result(document: object) -> RunResult:
    return _adapter().validate_python(document)


def result_schema() -> dict[str, Any]:
    """The stored format as a JSON Schema."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_adapter().json_schema()}


@functools.cache
def _adapter() -> TypeAdapter[RunResult]:
    """Built on first use, as that takes a noticeable part of a short run."""
    return TypeAdapter(RunResult)
