"""An example: one way to call an operator, in no particular version or type yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ortstress_models.kernels.registry import Parameter, Schema
from ortstress_models.values import Array

#: A constant with more elements than this holds weights. A smaller one may be axes, pads or scales.
MOST_IN_A_PARAMETER = 8

#: From a generator, a feed's size, and the most elements that the largest size should have.
Drawer = Callable[[np.random.Generator, int, int], Array]


@dataclass(frozen=True)
class Operand:
    #: The formal input's name where that is known, which finds its place in another version.
    formal: str
    sample: Array
    #: How it varies between feeds when it is fed.
    draw: Drawer
    #: The axes whose length changes with the feed's size.
    free_axes: frozenset[int] = frozenset()
    #: Data is always fed. The rest is tried both as an initializer and fed.
    is_data: bool = False
    #: It is no data, but a kernel may treat it otherwise when it is fed: weights, or a parameter that varies.
    is_worth_feeding: bool = False


def constant(formal: str, value: Array) -> Operand:
    """Weights are shuffled when they are fed, which keeps them in whatever range they must have."""
    shuffles = value.dtype.kind == "f" and value.size > MOST_IN_A_PARAMETER

    def draw(rng: np.random.Generator, _size: int, _most: int) -> Array:
        return rng.permutation(value.ravel()).reshape(value.shape) if shuffles else value

    is_weight = value.size > MOST_IN_A_PARAMETER or (value.dtype.kind == "f" and value.size > 1)
    return Operand(formal, value, draw, is_worth_feeding=is_weight)


@dataclass(frozen=True)
class Example:
    label: str
    #: None leaves out an optional input.
    operands: tuple[Operand | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: Whether each output is asked for.
    outputs: tuple[bool, ...] = (True,)
    #: The position of an output to that of the input whose buffer it is written into.
    in_place: Mapping[int, int] = field(default_factory=dict)
    #: Values of the outer graph that a subgraph reads, as ``outer_N``. They have the type of the first output.
    outer: tuple[Operand, ...] = ()
    #: Further attributes, from the types of the inputs, of the outer values and of the first output.
    typed_attributes: Callable[[list[str]], Mapping[str, Any]] | None = None
    #: Session options that send the kernel down a branch of its own.
    options: Mapping[str, str] = field(default_factory=dict)
    #: Nobody vouches that it is valid, so a failure on one thread may be its own fault.
    is_guessed: bool = False
    #: The attributes and inputs that were changed on purpose, which following a refusal must not undo.
    settled: frozenset[str] = frozenset()
    #: The changes that ORT's refusals led to.
    demanded: tuple[str, ...] = ()

    @property
    def shared_buffers(self) -> dict[int, int]:
        """The pairs of ``in_place`` that are left, as a changed example may lack either end."""
        asked = {position for position, is_asked in enumerate(self.outputs) if is_asked}
        given = {position for position, operand in enumerate(self.operands) if operand is not None}
        return {out: into for out, into in self.in_place.items() if out in asked and into in given}


def formal_at(formals: tuple[Parameter, ...], position: int) -> Parameter | None:
    """A variadic parameter is the last one, and stands for all further positions."""
    if position < len(formals):
        return formals[position]
    return formals[-1] if formals and formals[-1].option == "Variadic" else None


def ported(example: Example, schema: Schema) -> Example | None:
    """For this version, in which an input may be an attribute or the reverse. None when something would be lost."""
    inputs = {one.name.lower(): position for position, one in enumerate(schema.inputs)}
    own_names = {one.formal.lower() for one in example.operands if one}
    placed: dict[int, Operand] = {}
    attributes = {}
    for position, operand in enumerate(example.operands):
        if operand is None:
            continue
        name, formal = operand.formal.lower(), formal_at(schema.inputs, position)
        if name in inputs and schema.inputs[inputs[name]].option != "Variadic":
            placed[inputs[name]] = operand
        elif name in schema.attributes and not operand.is_data:
            is_list = schema.attributes[name].kind.endswith("S")
            if not operand.sample.size or (operand.sample.size > 1 and not is_list):
                return None
            attributes[name] = operand.sample.ravel().tolist() if is_list else operand.sample.item()
        elif formal and (formal.name.lower() not in own_names or formal.option == "Variadic"):
            placed[position] = operand
        else:
            return None
    for name, value in example.attributes.items():
        if name in schema.attributes:
            attributes[name] = value
        elif name in inputs:
            array = np.asarray(value)
            placed[inputs[name]] = constant(name, array.astype(np.float32) if array.dtype.kind == "f" else array)
        else:
            return None
    for position, formal in enumerate(schema.inputs):
        if position not in placed and formal.option == "Single":  # Older versions take an empty tensor for "none".
            placed[position] = constant(formal.name, np.zeros(0, np.float32))
    outputs = tuple(asked for position, asked in enumerate(example.outputs) if formal_at(schema.outputs, position))
    operands = tuple(placed.get(position) for position in range(max(placed, default=-1) + 1))
    return replace(example, operands=operands, attributes=attributes, outputs=outputs)
