"""``--save-inputs``: feeds as files that ``--inputs`` takes."""

from __future__ import annotations

import filecmp
import itertools
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from ortstress.errors import SetupError
from ortstress.results.store import replacing


def folder_for(root: Path, model: str, *, alone: bool) -> Path:
    return (
        root
        if alone
        else root / (re.sub(r"[^\w.=-]+", "-", re.sub(r"\.(onnx|ort)\b", "", model)).strip("-.") or "model")
    )


def save_inputs(feeds: Iterable[Path], folder: Path) -> str:
    """Beside what is there: nothing is overwritten, and nothing is saved twice. Returns a note."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = (name for number in itertools.count() if not (name := folder / f"{number}.npz").exists())
        for feed in (feeds := list(feeds)):
            if not any(filecmp.cmp(feed, other, shallow=False) for other in folder.glob("*.npz")):
                with replacing(next(names), private=True) as partial:
                    shutil.copyfile(feed, partial)
    except OSError as error:
        raise SetupError(f"--save-inputs: cannot write to {folder} ({error.strerror}). Give another folder.") from None
    return f"{len(feeds)} of the model's feeds are in {folder}, for --inputs"
