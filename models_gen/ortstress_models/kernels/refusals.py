"""Mending a guess with what ORT's refusal names, as in "cos_cache and sin_cache must be passed"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ortstress_models.kernels.changes import (
    SET_BY_THE_TYPE,
    AddInput,
    Change,
    DropInput,
    SetAttribute,
    changed,
    inputs_of,
)
from ortstress_models.kernels.example import Example
from ortstress_models.kernels.from_schema import other_values
from ortstress_models.kernels.registry import Schema

#: Such a refusal names what the kernel cannot do, and not what it lacks.
_IS_FINAL = re.compile(r"not (yet )?(supported|implemented)", re.IGNORECASE)


def mended(example: Example, schema: Schema, refusal: str) -> Example | None:
    """None when it names nothing that can change. Nothing changes twice, so a chain of refusals comes to an end."""
    named = set() if _IS_FINAL.search(refusal) else set(re.findall(r"\w+", refusal))
    for changes in (_inputs(example, schema, named), _attributes(example, schema, named)):
        wanted = [one for one in changes if one.name not in example.settled and one.on(example, schema)]
        if wanted and (made := changed(example, schema, *wanted)):
            return replace(made, demanded=(*example.demanded, *map(str, wanted)))
    return None


def _inputs(example: Example, schema: Schema, named: set[str]) -> list[Change]:
    """Inputs that are named together belong together: they follow one that was left out on purpose."""
    optional = [one.name for one in schema.inputs if one.option == "Optional" and one.name in named]
    present = inputs_of(example, schema)
    if example.settled.intersection(optional) - present:
        return [DropInput(name) for name in optional if name in present]
    return [AddInput(name) for name in optional if name not in present]


def _attributes(example: Example, schema: Schema, named: set[str]) -> Iterator[Change]:
    """Where two that are named have the same choices, they mostly have to agree."""
    chosen = [value for name, value in example.attributes.items() if name in named & example.settled]
    for name, attribute in schema.attributes.items():
        is_unset = example.attributes.get(name, attribute.default) == attribute.default
        if name in named and name not in SET_BY_THE_TYPE and is_unset and (values := other_values(attribute)):
            yield SetAttribute(name, next((one for one in values if one in chosen), values[0]))
