"""Cutting Python source down to what some known values leave of it, with its comments and layout kept."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping


def specialised(source: str, known: Mapping[str, object]) -> str:
    """Without the branches that ``known`` rules out, the statements that then cannot be reached, or annotations."""
    lines = source.splitlines()
    while (edit := next(_edits(ast.parse("\n".join(lines)), lines, known), None)) is not None:
        first, last, replacement = edit
        lines[first - 1 : last] = replacement
    return _without_annotations("\n".join(lines) + "\n")


def _edits(tree: ast.AST, lines: list[str], known: Mapping[str, object]) -> Iterator[tuple[int, int, list[str]]]:
    """The first and last line to replace, counted from 1, and what takes their place."""
    blocks = (getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse"))
    for block in (block for block in blocks if isinstance(block, list)):
        for position, statement in enumerate(block):
            first, last = statement.lineno, statement.end_lineno
            if isinstance(statement, ast.Return) and block[position + 1 :]:
                yield last + 1, block[-1].end_lineno, []
            if isinstance(statement, ast.If) and lines[first - 1].lstrip().startswith("if "):
                taken = _taken_branch(statement, lines, known)
                if taken is not None and (taken or len(block) > 1):
                    yield first, last, taken


def _taken_branch(choice: ast.If, lines: list[str], known: Mapping[str, object]) -> list[str] | None:
    """None when the test needs a value that is not known."""
    try:
        holds = eval(ast.unparse(choice.test), {"__builtins__": {}}, known)  # The test is our own source.
    except (NameError, AttributeError):
        return None
    body_end = choice.body[-1].end_lineno
    if holds:
        return [line[4:] for line in lines[choice.test.end_lineno : body_end]]
    heading, *rest = lines[body_end : choice.end_lineno] or [""]
    return [heading.replace("elif", "if", 1), *rest] if "elif" in heading else [line[4:] for line in rest]


def _without_annotations(source: str) -> str:
    """They name types that a script does not have. The fields of a dataclass need theirs."""
    tree, content = ast.parse(source), source.encode()
    starts = [0]
    for line in content.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    fields = {statement for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for statement in node.body}
    spans = []
    for node in ast.walk(tree):
        annotation = getattr(node, "returns", None) or getattr(node, "annotation", None)
        if annotation is None or (isinstance(node, ast.AnnAssign) and node in fields):
            continue
        mark = b" ->" if isinstance(node, ast.FunctionDef) else b":"
        start = content.rindex(mark, 0, starts[annotation.lineno - 1] + annotation.col_offset)
        spans.append((start, starts[annotation.end_lineno - 1] + annotation.end_col_offset))
    for start, end in sorted(spans, reverse=True):
        content = content[:start] + content[end:]
    return content.decode()
