"""Results on disk: a folder for each run, whose ``result.json`` is whole at every moment."""

from __future__ import annotations

import json
import os
import secrets
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ortstress.errors import SetupError
from ortstress.results import FORMAT, RunResult

RESULT_FILE = "result.json"


def new_run_folder(out: Path, started: str) -> Path:
    folder = out / f"{started[:19].replace(':', '').replace('-', '')}-{secrets.token_hex(3)}"
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise SetupError(f"Cannot write results under {out}: {error.strerror}. Give --out another folder.") from None
    return folder


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a run that is killed here, sees the old file or the new one and never a part."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(3)}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_result(folder: Path, result: RunResult) -> None:
    write_atomically(folder / RESULT_FILE, json.dumps(result.to_json()).encode())


def load_result(path: str | os.PathLike[str]) -> RunResult:
    """Read a stored result: a run's folder, or a JSON file."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(file.read_bytes())
        written_in = document.get("format") if isinstance(document, dict) else None
        if isinstance(written_in, int) and written_in > FORMAT:
            raise SetupError(f"{file} is in format {written_in}, and this release reads {FORMAT}. Upgrade ortstress.")
        return _RESULT.validate_python(document)
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"])) or "the document"
        raise SetupError(f"{file} is no ortstress result ({where}: {invalid.errors()[0]['msg']}).") from None
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot read {file}: {error}. Copy it again, or repeat the run.") from None


_RESULT = TypeAdapter(RunResult)
