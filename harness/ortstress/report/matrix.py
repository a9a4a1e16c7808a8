"""Running cells of the matrix, which are the environments of ``tox.ini``."""

from __future__ import annotations

import importlib.util
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ortstress.config.shards import Shard
from ortstress.errors import SetupError, did_you_mean

DEFAULT_LABEL = "local"
_TOX = (sys.executable, "-m", "tox")


def list_cells(label: str | None = None) -> list[str]:
    if not Path("tox.ini").is_file():
        raise SetupError("There is no tox.ini here. Run this from the root of ortstress's repository.")
    if importlib.util.find_spec("tox") is None:
        raise SetupError("The matrix needs tox: pip install tox tox-uv")
    command = [*_TOX, "list", "--no-desc", *(("-m", label) if label else ())]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SetupError(f"tox cannot read tox.ini. Correct it. tox said:\n{done.stdout}{done.stderr}".strip())
    return done.stdout.split()


def choose_cells(asked: Sequence[str]) -> list[str]:
    """tox would run a misspelt cell, with no provider and no ORT."""
    cells = list_cells(None if asked else DEFAULT_LABEL)
    for name in asked:
        if name not in cells:
            raise SetupError(f"tox.ini has no cell {name}.{did_you_mean(name, cells)} `tox list` shows them all.")
    return list(dict.fromkeys(asked)) or cells


def cell_folder_name(cell: str, shard: Shard | None) -> str:
    return f"{cell}-{shard.number}of{shard.total}" if shard else cell


def run_cell(cell: str, out: Path, chosen: Sequence[tuple[str, str]]) -> None:
    """``chosen`` holds flags of ``ortstress nightly``, and their values.

    tox's exit status says nothing that the report will not: a cell that failed to run has no result.
    """
    arguments = [f"--{'' if flag in ('models', 'op') else 'ortstress-'}{flag}={value}" for flag, value in chosen]
    command = [*_TOX, "run", "-e", cell, "--", *arguments, f"--ortstress-out={out.absolute()}"]
    replay = ["ortstress", "nightly", cell, *(word for flag, value in chosen for word in (f"--{flag}", value))]
    environment = {**os.environ, "ORTSTRESS_COMMAND": shlex.join(replay)}
    # stdout is kept for the report.
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as tox:
        try:
            tox.wait()
        except KeyboardInterrupt:
            tox.terminate()  # A SIGTERM from CI reached only this process.
            raise


def night_before(folder: Path) -> list[Path]:
    """Nights are named by their start, so they sort."""
    earlier = [other for other in folder.parent.iterdir() if other.is_dir() and other.name < folder.name]
    return sorted(earlier)[-1:]
