"""One attribute or optional input of an example, changed. The result is a guess."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ortstress_models.kernels.example import Example
from ortstress_models.kernels.from_schema import with_input
from ortstress_models.kernels.registry import Schema

#: The kernel's type chooses these.
SET_BY_THE_TYPE = ("to", "dtype", "output_dtype")


@dataclass(frozen=True)
class SetAttribute:
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}={self.value.decode() if isinstance(self.value, bytes) else self.value}"

    def on(self, example: Example, _schema: Schema) -> Example | None:
        return replace(example, attributes={**example.attributes, self.name: self.value})


@dataclass(frozen=True)
class AddInput:
    name: str

    def __str__(self) -> str:
        return f"with-{self.name}"

    def on(self, example: Example, schema: Schema) -> Example | None:
        if self.name in inputs_of(example, schema):
            return example
        return with_input(example, schema, [one.name for one in schema.inputs].index(self.name))


@dataclass(frozen=True)
class DropInput:
    name: str

    def __str__(self) -> str:
        return f"without-{self.name}"

    def on(self, example: Example, schema: Schema) -> Example | None:
        position = [one.name for one in schema.inputs].index(self.name)
        kept = tuple(None if at == position else one for at, one in enumerate(example.operands))
        return replace(example, operands=kept)


Change = SetAttribute | AddInput | DropInput


def inputs_of(example: Example, schema: Schema) -> set[str]:
    return {formal.name for formal, one in zip(schema.inputs, example.operands, strict=False) if one}


def changed(example: Example, schema: Schema, *changes: Change) -> Example | None:
    """None when the schema does not say what shape an added input has."""
    for change in changes:
        if (made := change.on(example, schema)) is None:
            return None
        example = replace(made, settled=made.settled | {change.name})
    return replace(example, is_guessed=True)
