"""Making one standalone file of a script and the parts of the worker that it uses."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ortstress.followup.bundle.specialising import specialised

_PLACE_FOR_CODE = "# The worker's code goes here.\n"
#: They are imported only in the process that makes the calls.
_HEAVY = ("numpy", "onnxruntime")


@dataclass
class _Module:
    """What each top-level name of a module stands for."""

    #: Its source, with the comments above it.
    definitions: dict[str, str] = field(default_factory=dict)
    #: The module that it comes from, and its name there; None when it is the module itself.
    imports: dict[str, tuple[str, str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Linked:
    text: str
    #: Modules of the worker that are imported whole, and travel as files beside the script.
    modules: tuple[Path, ...]


class Linker:
    def __init__(self, known: Mapping[str, object]) -> None:
        self._known = known
        self._module = functools.cache(self._read)
        self._seen: set[tuple[str, str]] = set()
        self._copied: list[str] = []
        self._imports: set[str] = set()
        self._heavy_imports: set[str] = set()
        self._whole: set[Path] = set()

    def link(self, script: str, renamed: Mapping[str, str]) -> Linked:
        """``renamed`` maps expressions of the script to what replaces them: a name, or ``module:name`` to copy in."""
        source = specialised(_path_of(script).read_text(encoding="utf-8"), self._known)
        for old, new in renamed.items():
            source, uses = re.subn(rf"\b{re.escape(old)}\b", new.rpartition(":")[2], source)
            if uses and ":" in new:
                source = f"from {new.replace(':', ' import ')}\n{source}"
        tree, lines = ast.parse(source), source.splitlines()
        body = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom) and not _is_text(node)]
        kept = _reachable(body)
        text = "\n".join(lines[body[0].lineno - 1 :]) + "\n"
        for unused in (node for node in body if node not in kept):
            text = text.replace(_segment(unused, lines) + "\n\n\n", "")
        imports = dict(_imports(tree))
        for name in sorted(_names(kept) & imports.keys()):
            self._import(name, *imports[name])
        code = (
            "\n".join(sorted(self._heavy_imports, key=lambda line: "c_api" in line))
            + "\n\n\n"
            + "\n\n\n".join(self._copied)
        )
        head = "\n".join(_compact(self._imports))
        return Linked(f"{head}\n\n{text.replace(_PLACE_FOR_CODE, code + chr(10))}", tuple(sorted(self._whole)))

    def _import(self, name: str, module: str, original: str | None) -> None:
        if not module.startswith("ortstress"):
            line = f"from {module} import {original}" if original else f"import {module}"
            line += f" as {name}" if name != (original or module) else ""
            (self._heavy_imports if module in _HEAVY else self._imports).add(line)
        elif _path_of(module).name == "__init__.py":
            self._whole.add(_path_of(f"{module}.{original}"))
            self._heavy_imports.add(f"import {original}")
        else:
            self._copy(module, str(original))

    def _copy(self, module_name: str, name: str) -> None:
        """After all that it uses."""
        module = self._module(module_name)
        if (module_name, name) in self._seen:
            return
        self._seen.add((module_name, name))
        if name in module.imports:
            self._import(name, *module.imports[name])
        elif name in module.definitions:
            for used in sorted(_names(ast.parse(module.definitions[name]).body)):
                self._copy(module_name, used)
            self._copied.append(module.definitions[name])

    def _read(self, name: str) -> _Module:
        source = specialised(_path_of(name).read_text(encoding="utf-8"), self._known)
        tree, lines = ast.parse(source), source.splitlines()
        module = _Module(imports=dict(_imports(tree)))
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                module.definitions[node.name] = _segment(node, lines)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                module.definitions[node.targets[0].id] = _segment(node, lines)
        return module


def _path_of(module: str) -> Path:
    found = importlib.util.find_spec(module)
    assert found is not None
    return Path(str(found.origin))


def _imports(tree: ast.Module) -> Iterator[tuple[str, tuple[str, str | None]]]:
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((one.asname or one.name, (one.name, None)) for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((one.asname or one.name, (str(node.module), one.name)) for one in node.names)


def _compact(imports: set[str]) -> list[str]:
    plain = sorted(line.removeprefix("import ") for line in imports if line.startswith("import "))
    return [f"import {', '.join(plain)}", *sorted(line for line in imports if line.startswith("from "))]


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _names(nodes: list[ast.stmt]) -> set[str]:
    return {one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name)}


def _reachable(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements, and the functions that they lead to."""
    kept = [node for node in body if not isinstance(node, ast.FunctionDef)]
    while more := [one for one in body if one not in kept and getattr(one, "name", "") in _names(kept)]:
        kept += more
    return kept


def _segment(node: ast.stmt, lines: list[str]) -> str:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ()))) - 1
    while lines[first - 1].startswith("#:"):
        first -= 1
    return "\n".join(lines[first : node.end_lineno])
