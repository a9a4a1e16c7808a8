"""What ``--custom-ops`` names: a library, a Python file, or a module that ships a library."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ortstress.config.functions import names_a_module
from ortstress.errors import SetupError


def check_custom_ops(given: Sequence[Path]) -> None:
    for path in given:
        if not path.is_file() and not names_a_module(str(path), Path()):
            raise SetupError(f"--custom-ops {path}: there is no such file. Check the path.")


def custom_op_files(given: Sequence[Path], folder: Path) -> tuple[str, ...]:
    """A module becomes a Python file, as only the worker's interpreter may have it."""
    files = []
    for path in given:
        file = folder / f"library-of-{path}.py" if names_a_module(str(path), Path()) else path.absolute()
        if names_a_module(str(path), Path()):
            file.write_text(f"from {path} import get_library_path\n", encoding="utf-8")
        files.append(str(file))
    return tuple(files)


def custom_ops_problem(files: Sequence[str], said: str) -> SetupError | None:
    """For what the worker said when a model did not load."""
    if "RegisterCustomOps" in said:
        return SetupError(f"A library given with --custom-ops has no function RegisterCustomOps. Export one. {said}")
    if not any(file in said for file in files):
        return None
    if any(file.endswith(".py") and file in said for file in files):
        return SetupError(
            f"--custom-ops: {said}. It must import in the interpreter that runs ORT, which --python chooses."
        )
    return SetupError(f"ORT cannot load the library given with --custom-ops. Build it for this machine. {said}")
