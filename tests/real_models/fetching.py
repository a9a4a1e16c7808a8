"""Runs a model's recipe, unless its file is already there."""

import os
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from real_models.catalogue import MODELS, Download, Export

RECIPES = Path(__file__).parent / "recipes"


def fetch(name: str, folder: Path) -> Path:
    """The model's file under `folder`. A download stays the symbolic link that it is in a user's Hugging Face cache."""
    source = MODELS[name].source
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{name}.lock"):  # pytest-xdist workers may want one model at once.
        return _download(source, folder / "hub") if isinstance(source, Download) else _export(source, folder / name)


def _download(source: Download, cache: Path) -> Path:
    pattern = f"models--{source.repository.replace('/', '--')}/snapshots/*/{source.file}"
    if not any(cache.glob(pattern)):
        _run_recipe("download.py", source.repository, source.file, cache)
    return max(cache.glob(pattern))


def _export(source: Export, destination: Path) -> Path:
    if not destination.exists():
        # Moved into place only when complete, so that an interrupted export is never taken for a finished one.
        with tempfile.TemporaryDirectory(dir=destination.parent) as staging:
            output = Path(staging) / destination.name
            output.mkdir()
            _run_recipe(source.recipe, *source.arguments, output)
            if not (output / source.file).exists():
                raise FileNotFoundError(f"{source.recipe} did not write {source.file}.")
            output.rename(destination)
    return destination / source.file


def _run_recipe(recipe: str, *arguments: str | Path) -> None:
    ready_python = os.environ.get("REAL_MODELS_PYTHON")
    runner = [ready_python] if ready_python else [find_uv_bin(), "run", "--quiet", "--script"]
    subprocess.run([*runner, RECIPES / recipe, *arguments], check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
