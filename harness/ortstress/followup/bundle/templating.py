"""The templates of a bundle's texts, and the filters that keep names from a model from becoming markup or code."""

from __future__ import annotations

import re

import jinja2

from ortstress.wording import printable


def inline_code(text: object) -> str:
    """Inline code that nothing inside can end."""
    flat = printable(str(text)).replace("\n", "\\n")
    ticks = "`" * (1 + _longest_run_of_backticks(flat))
    return f"{ticks} {flat} {ticks}" if len(ticks) > 1 else f"`{flat}`"


def _block(text: str) -> str:
    fence = "`" * max(3, 1 + _longest_run_of_backticks(text))
    return f"{fence}text\n{printable(text)}\n{fence}"


def _cell(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#@])", r"\\\1", " ".join(printable(text).split()))


def _longest_run_of_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


class _Code(str):
    """Python source of ours."""


def _as_literal(value: object) -> str:
    return value if isinstance(value, _Code) else ascii(value)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ortstress.followup.bundle"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(code=inline_code, block=_block, cell=_cell, as_code=lambda text: _Code(text.rstrip()))
#: These print every value as a Python literal, unless it passes through ``as_code``.
PYTHON_TEMPLATES = TEMPLATES.overlay(finalize=_as_literal, lstrip_blocks=True)
