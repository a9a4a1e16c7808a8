"""Guessed examples, from what a schema says in words. They reach operators and inputs that nobody wrote a test for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress_models.kernels import growth
from ortstress_models.kernels.example import Example, Operand, constant
from ortstress_models.kernels.registry import Attribute, Parameter, Schema
from ortstress_models.kernels.types import converted, element_of
from ortstress_models.values import Array

_SHAPE = re.compile(r"(?:shape|dimensions?)\W*(?:of|is)?[\s`]*[(\[]([^()\[\]]*)[)\]]", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z_]\w*|\.\.\.")
#: For a dimension that nothing else settles: even, and small enough for any index that we send.
_SOME_LENGTH = 4
#: For an input whose description gives no shape.
_PLAIN_SHAPES = ((_SOME_LENGTH, _SOME_LENGTH), (1, 2, _SOME_LENGTH, _SOME_LENGTH), (_SOME_LENGTH,))
_QUOTED_OR_CAPITALS = re.compile(r"""["'`]([A-Za-z]\w+)["'`]|\b([A-Z][A-Z_]{2,})\b""")
_MOST_CHOICES = 4


def from_descriptions(schema: Schema) -> Iterator[Example]:
    """The required inputs. The first axis of the first one is free, in every input that names it."""
    attributes = {one.name: _required_value(one) for one in schema.attributes.values() if one.required}
    for plain in _PLAIN_SHAPES if None not in attributes.values() else ():
        leading = next(iter(_dimensions(schema.inputs[0]) or ()), None) if schema.inputs else None
        operands: list[Operand | None] = []
        shapes = [_shape(one, attributes) or plain for one in schema.inputs]
        for formal, shape in zip(schema.inputs, shapes, strict=True):
            dimensions, sample = _dimensions(formal), _sample(formal, shape)
            if formal.option == "Optional":
                operands.append(None)
            elif not dimensions or dimensions[0] == leading:
                operands.append(growth.data(formal.name, sample, 0, max(map(math.prod, shapes))))
            else:
                operands.append(constant(formal.name, sample))
        outputs = tuple(True for one in schema.outputs if one.option != "Optional") or (True,)
        yield Example("guessed", tuple(operands), attributes, outputs, is_guessed=True)


def with_input(example: Example, schema: Schema, position: int) -> Example | None:
    """With one more optional input, whose dimensions are those of the same name in the inputs that it has."""
    formal = schema.inputs[position]
    present = zip(example.operands, schema.inputs, strict=False)
    operands_and_names = [(one, _dimensions(at) or []) for one, at in present if one]
    described = _dimensions(formal)
    if described is None and "scalar" not in formal.description.lower():
        return None

    def shape_at(size: int, most: int) -> tuple[int, ...]:
        lengths = {name: value for name, value in example.attributes.items() if isinstance(value, int)}
        shapes = [one.draw(np.random.default_rng(0), size, most).shape for one, _ in operands_and_names]
        for shape, (_, names) in zip(shapes[::-1], operands_and_names[::-1], strict=True):
            lengths.update(zip(names, shape, strict=True) if len(names) == len(shape) else ())
        if "head_size" not in lengths and "hidden_size" in lengths and lengths.get("num_heads"):
            lengths["head_size"] = lengths["hidden_size"] // lengths["num_heads"]
        lengths.setdefault("total_sequence_length", lengths.get("sequence_length", 1))
        # Not every kernel checks that a table has a row for each position, past and new.
        longest = max((length for shape in shapes for length in shape), default=_SOME_LENGTH)
        limits = {name: 2 * longest for name in described or () if name.startswith("max_")}
        return _shape(formal, limits | lengths) or ()

    smallest, larger = shape_at(0, 0), shape_at(5, 0)
    free = frozenset(axis for axis, length in enumerate(smallest) if larger[axis] != length)
    operand = constant(formal.name, _sample(formal, smallest))
    if free:
        operand = replace(
            operand, draw=lambda rng, *size: _sample(formal, shape_at(*size), rng), free_axes=free, is_data=True
        )
    operands = [*example.operands, *[None] * (position + 1 - len(example.operands))]
    operands[position] = operand
    return replace(
        example, operands=tuple(operands), outputs=_with_its_output(example, schema, formal), is_guessed=True
    )


def _with_its_output(example: Example, schema: Schema, formal: Parameter) -> tuple[bool, ...]:
    """A kernel joins a past state and the new steps in the output for the present one, and may not check for that."""
    names = [one.name for one in schema.outputs]
    if not formal.name.startswith("past") or (present := formal.name.replace("past", "present")) not in names:
        return example.outputs
    asked = {names.index(present), *(at for at, is_asked in enumerate(example.outputs) if is_asked)}
    return tuple(at in asked for at in range(max(asked) + 1))


def described_shapes(schema: Schema) -> dict[str, str]:
    """All that ``with_input`` reads in the descriptions of the inputs, in words that it reads alike."""
    shapes = {}
    for formal in schema.inputs if any(one.option == "Optional" for one in schema.inputs) else ():
        if (dimensions := _dimensions(formal)) is not None:
            shapes[formal.name] = f"shape ({', '.join(' '.join(one.split()) for one in dimensions)})"
        elif "scalar" in formal.description.lower():
            shapes[formal.name] = "scalar"
    return shapes


def other_values(attribute: Attribute) -> list[Any]:
    """Values off an attribute's default."""
    default = attribute.default
    if attribute.kind == "INT":
        return [0] if default == 1 else [1]
    if attribute.kind == "FLOAT":
        return [float(f"{2 * default:.3g}") if default and abs(default) < 1e30 else 0.5]
    if attribute.kind != "STRING":
        return []
    words = dict.fromkeys(quoted or capitals for quoted, capitals in _QUOTED_OR_CAPITALS.findall(attribute.description))
    return [word.encode() for word in words if word.encode() != default and word != attribute.name][:_MOST_CHOICES]


def _required_value(attribute: Attribute) -> Any:
    return {"INT": 2, "FLOAT": 0.5, "INTS": [2, 2]}.get(attribute.kind)


def _dimensions(formal: Parameter) -> list[str] | None:
    found = _SHAPE.search(formal.description) or re.search(r"\((\.\.\., [^()]*)\)", formal.description)
    return [part.partition(" or ")[0].strip() for part in found[1].split(",") if part.strip()] if found else None


def _shape(formal: Parameter, lengths: Mapping[str, Any]) -> tuple[int, ...] | None:
    dimensions = _dimensions(formal)
    return None if dimensions is None else tuple(_length(text, lengths) for text in dimensions)


def _length(text: str, lengths: Mapping[str, Any]) -> int:
    """Sums of products, such as "3 * hidden_size + 1"."""
    numbers = _NAME.sub(lambda name: str(lengths.get(name[0], _SOME_LENGTH)), text)
    total = 0
    for sign, term in re.findall(r"([+-]?)([^+-]+)", numbers):
        value = 1
        for operation, number in re.findall(r"([*/]?)\s*(\d+)", term):
            value = value // max(1, int(number)) if operation == "/" else value * int(number)
        total += -value if sign == "-" else value
    return max(1, total)


def _sample(formal: Parameter, shape: tuple[int, ...], rng: np.random.Generator | None = None) -> Array:
    """A whole number may be an index, a length or a mask, and 1 is valid as each."""
    elements = {element_of(one) for one in formal.allowed}
    if "float" in elements:
        return np.asarray((rng or np.random.default_rng(0)).uniform(0.25, 1.25, shape), np.float32)
    element = next((one for one in ("int64", "int32") if one in elements), min(elements))
    return converted(np.ones(shape, np.int64), element, is_data=False)
