"""The modules of ours that a bundle's script imports. They travel beside it, whole and unchanged."""

from __future__ import annotations

import ast
import shutil
from pathlib import Path

LIB = "lib"
_SOURCE_ROOT = Path(__file__).parents[3]


def copy_imported_modules(source: str, bundle: Path) -> None:
    for name in _imported_names(source):
        module = Path(*name.split(".")).with_suffix(".py")
        original, copy = _SOURCE_ROOT / module, bundle / LIB / module
        if name.startswith("ortstress.") and original.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            for package in module.parents[:-1]:  # Empty, as the real top one leads to the whole harness.
                (bundle / LIB / package / "__init__.py").touch()
            shutil.copyfile(original, copy)
            copy_imported_modules(original.read_text(encoding="utf-8"), bundle)


def _imported_names(source: str) -> list[str]:
    """In ``from a import b``, the module is either ``a`` or ``a.b``."""
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)]
    return [name for node in imports for one in node.names for name in (f"{node.module}", f"{node.module}.{one.name}")]
