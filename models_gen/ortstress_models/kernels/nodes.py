"""An example in one version and with one type for each constraint: a node that runs certain kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import numpy_helper

from ortstress_models.kernels.example import Example, Operand, constant, formal_at
from ortstress_models.kernels.registry import Binding, Kernel, Parameter, Schema
from ortstress_models.kernels.types import converted, dtype_of, element_name, element_number, element_of

#: Attributes that choose the type of an output.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_SECOND_CHOICES = 2
_NARROW_FLOATS = ("float8", "float4")


@dataclass(frozen=True, eq=False)
class Node:
    schema: Schema
    example: Example
    #: For the constraints of the kernel's registration that the node's inputs and outputs have.
    binding: Binding
    #: "" for an input that is left out, and for an output whose type ORT will infer.
    input_types: tuple[str, ...]
    output_types: tuple[str, ...]
    #: Weights and parameters are inputs, and no initializers.
    feeds_all: bool = False

    def forms(self) -> list[Node]:
        """With constants, which a kernel may prepack, and with everything fed. A constant has only one shape."""
        operands = [one for one in (*self.example.operands, *self.example.outer) if one]
        fed = replace(self, feeds_all=True)
        if not any(one.is_data for one in operands) or any(one.free_axes and not one.is_data for one in operands):
            return [fed]
        return [self, fed] if any(one.is_worth_feeding for one in operands) else [self]


def nodes_for(kernel: Kernel, example: Example) -> Iterator[Node]:
    """``example`` fits the kernel's version. Constraints that the kernel leaves open get the likeliest types."""
    schema, allowed = kernel.definition.schema, kernel.definition.types
    inputs = [(formal_at(schema.inputs, at), one) for at, one in enumerate(example.operands)]
    outputs = [formal_at(schema.outputs, at) if asked else None for at, asked in enumerate(example.outputs)]
    own = {formal.type: f"tensor({element_name(one.sample.dtype)})" for formal, one in inputs[::-1] if formal and one}
    present = {formal.name for formal, one in inputs if formal and one} | {one.name for one in outputs if one}
    used = {name: found for name in allowed if (found := [p for p in schema.parameters_of(name) if p.name in present])}
    wanted = dict(kernel.types)
    if any(name not in used and len(allowed[name]) > 1 for name in wanted):
        return
    principal = next(iter(wanted.values()), "tensor(float)")
    choices = {
        name: [wanted[name]] if name in wanted else _likeliest(allowed[name], own.get(found[0].type), principal)
        for name, found in used.items()
    }
    for types in itertools.islice(itertools.product(*choices.values()), _SECOND_CHOICES + 1):
        binding = dict(zip(choices, types, strict=True))
        chosen = {one.type: binding[name] for name, found in used.items() for one in found}
        input_types = tuple(_input_type(formal, chosen, own) if formal and one else "" for formal, one in inputs)
        of_inputs = {formal.type: one for (formal, _), one in zip(inputs, input_types, strict=True) if formal and one}
        output_types = tuple((of_inputs | chosen).get(one.type, "") if one else "" for one in outputs)
        if example.outer and not output_types[0]:
            output_types = ("tensor(float)", *output_types[1:])
        has_text = [one is not None and one.sample.dtype.kind in "OU" for _, one in inputs]
        if any(text and element_of(one) != "string" for text, one in zip(has_text, input_types, strict=True)):
            continue
        outer = [output_types[0]] * len(example.outer)
        attributes = dict(example.attributes)
        if example.typed_attributes:
            attributes |= example.typed_attributes([*input_types, *outer, output_types[0]])
        if outputs[0] and output_types[0] and outputs[0].type not in of_inputs:
            attributes |= _choosing(schema, element_of(output_types[0]), attributes)
        elif outputs[0] and output_types[0] and "output_dtype" in attributes:
            attributes["output_dtype"] = element_number(element_of(output_types[0]))
        operands = tuple(_valid_in(type_, *one) for type_, one in zip(input_types, inputs, strict=True))
        yield Node(
            schema, replace(example, operands=operands, attributes=attributes), binding, input_types, output_types
        )


def _valid_in(type_: str, formal: Parameter | None, operand: Operand | None) -> Operand | None:
    """Quantising to a narrow float takes no zero point but 0."""
    if formal and operand and formal.name.endswith("zero_point") and element_of(type_).startswith(_NARROW_FLOATS):
        return constant(operand.formal, np.zeros_like(operand.sample))
    return operand


def _likeliest(allowed: tuple[str, ...], own: str | None, principal: str) -> list[str]:
    tensor = f"tensor({element_of(principal)})"
    liked = [own, principal, tensor, f"seq({tensor})", "tensor(float)", "tensor(int64)"]
    if own and any(one.startswith("seq") for one in allowed):
        liked = [*liked[1:4], own]
    return list(dict.fromkeys([*(one for one in liked if one in allowed), *allowed]))[:_SECOND_CHOICES]


def _input_type(formal: Parameter, chosen: Binding, own: Binding) -> str:
    """A kernel need not constrain every input. The elements of a sequence and a tensor beside it go together."""
    if formal.type in chosen:
        return chosen[formal.type]
    sequences = [one for one in chosen.values() if one.startswith("seq(tensor")]
    same = [one[len("seq(") : -1] for one in sequences if "tensor(float)" in formal.allowed]
    halves = [one for one in chosen.values() if "float" in one and own[formal.type] == "tensor(float)"]
    liked = [*same, *halves[:1], own[formal.type], f"seq({own[formal.type]})", "tensor(float)", min(formal.allowed)]
    return next(one for one in liked if one in formal.allowed)


def _choosing(schema: Schema, element: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that make the output this type, where no input does."""
    if "value" in attributes and schema.attributes["value"].kind == "TENSOR":
        value = converted(numpy_helper.to_array(attributes["value"]), element, is_data=True)
        return {"value": numpy_helper.from_array(value.astype(dtype_of(element)))}
    return {name: element_number(element) for name in _TYPE_ATTRIBUTES if name in schema.attributes}
