"""What one build of ONNX Runtime says of its operators, and of one provider's kernels for them."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ortstress_models.graph import DEFAULT_OPSET

STANDARD = "ai.onnx"
_OPEN_ENDED = 2**31 - 1
#: For a provider that compiles graphs and so registers no kernels: what such providers mostly take.
_COMMON_TYPES = tuple(f"tensor({name})" for name in ("float", "float16", "int32", "int64", "uint8", "int8", "bool"))
#: Older wheels, such as 1.19.2, describe no input. This holds the shapes that a newer one gives, by operator and input.
INPUT_SHAPES = Path(__file__).with_name("input_shapes.json")

#: A type parameter such as "T" to a type such as "tensor(float)".
Binding = Mapping[str, str]


class Operator(NamedTuple):
    #: "" for the standard one.
    domain: str
    name: str

    def __str__(self) -> str:
        return f"{self.domain}::{self.name}" if self.domain else self.name

    def matches(self, pattern: str) -> bool:
        """A pattern without a domain is for every domain."""
        domain, _, name = pattern.lower().rpartition("::")
        return fnmatchcase(self.name.lower(), name) and fnmatchcase(self.domain or STANDARD, domain or "*")


@dataclass(frozen=True)
class Parameter:
    """A formal input or output."""

    name: str
    #: A type parameter, or a type.
    type: str
    allowed: frozenset[str]
    #: "Single", "Optional" or "Variadic".
    option: str
    description: str


@dataclass(frozen=True)
class Attribute:
    name: str
    #: Such as "INT" or "FLOATS".
    kind: str
    required: bool
    default: Any
    description: str


@dataclass(frozen=True, eq=False)
class Schema:
    operator: Operator
    since: int
    #: The last opset in which it is current; None for the newest.
    until: int | None
    deprecated: bool
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, Attribute]

    def parameters_of(self, constraint: str) -> list[Parameter]:
        """A kernel constrains a type parameter, or else one input or output by its name."""
        every = (*self.inputs, *self.outputs)
        return [one for one in every if one.type == constraint] or [one for one in every if one.name == constraint]


@dataclass(frozen=True, eq=False)
class Definition:
    """One registration. It stands for many kernels where it lets a constraint take many types."""

    schema: Schema
    first: int
    last: int | None
    types: Mapping[str, tuple[str, ...]]

    @property
    def kernels(self) -> list[Kernel]:
        choices = [(name, one) for name, types in self.types.items() if len(types) > 1 for one in types]
        return [Kernel(self, (choice,)) for choice in choices] or [self.as_a_whole]

    @property
    def as_a_whole(self) -> Kernel:
        """Any of its kernels."""
        return Kernel(self, tuple((name, types[0]) for name, types in self.types.items() if len(types) == 1))


@dataclass(frozen=True)
class Kernel:
    definition: Definition
    types: tuple[tuple[str, str], ...]

    @property
    def versions(self) -> str:
        first, last = self.definition.first, self.definition.last
        return f"{first}+" if last is None else str(first) if first == last else f"{first}-{last}"

    @property
    def type_names(self) -> str:
        """With the constraints that tell it from the kernels of the operator's other registrations."""
        fixed = {name: types[0] for name, types in self.definition.types.items() if len(types) == 1}
        first = self.definition.schema.inputs[0].type if self.definition.schema.inputs else ""
        shown = {**({first: fixed[first]} if first in fixed else {}), **dict(self.types)}
        return ", ".join(f"{name}={short_name(one)}" for name, one in shown.items()) or "any type"

    def is_run_by(self, binding: Binding) -> bool:
        allowed = self.definition.types
        chosen = len(self.types) == 1 and len(allowed[self.types[0][0]]) > 1
        if chosen and binding.get(self.types[0][0]) != self.types[0][1]:
            return False
        return all(binding[name] in types for name, types in allowed.items() if name in binding)


def short_name(type_: str) -> str:
    return type_.removeprefix("tensor(").removesuffix(")") if type_.startswith("tensor(") else type_


class Registry:
    def __init__(self, schemas: Iterable[Mapping[str, Any]], kernels: Sequence[Mapping[str, Any]]) -> None:
        """With no ``kernels``, the provider is taken to run every current operator in the common types."""
        self.schemas = _read_schemas(schemas)
        self.is_assumed = not kernels
        self.definitions: dict[Operator, list[Definition]] = defaultdict(list)
        #: Types that a registration lists, and that its version of the operator does not allow in any model.
        self.outside_schemas: Counter[Operator] = Counter()
        for kernel in kernels:
            self._add(kernel)
        if self.is_assumed:
            self._assume()
        #: The newest opset of each domain.
        self.opsets: dict[str, int] = defaultdict(int)
        for operator, versions in self.schemas.items():
            self.opsets[operator.domain] = max(self.opsets[operator.domain], versions[-1].since)

    def operators(self, pattern: str = "*") -> list[Operator]:
        return sorted(one for one in self.definitions if one.matches(pattern))

    def kernels(self, operator: Operator) -> list[Kernel]:
        return [kernel for definition in self.definitions.get(operator, ()) for kernel in definition.kernels]

    def schema_at(self, operator: Operator, opset: int) -> Schema | None:
        return next((one for one in reversed(self.schemas.get(operator, ())) if one.since <= opset), None)

    def _add(self, kernel: Mapping[str, Any]) -> None:
        operator, (first, last) = _operator(kernel), kernel["versions"]
        # ORT lets an open-ended registration serve only the version that it starts at.
        newest = first if last == _OPEN_ENDED else last
        served = [one for one in self.schemas.get(operator, ()) if first <= one.since <= newest and not one.deprecated]
        listed = {name: tuple(dict.fromkeys(types)) for name, types in kernel["types"].items()}
        valid = {}
        for name, types in listed.items():
            if served and (parameters := served[-1].parameters_of(name)):
                valid[name] = tuple(one for one in types if one in parameters[0].allowed)
        usable = bool(served) and all(valid.values())
        if usable:
            self.definitions[operator].append(
                Definition(served[-1], first, None if last == _OPEN_ENDED else last, valid)
            )
        kept = len(self.definitions[operator][-1].kernels) if usable else 0
        self.outside_schemas[operator] += max(1, sum(len(types) for types in listed.values() if len(types) > 1)) - kept

    def _assume(self) -> None:
        for operator, versions in self.schemas.items():
            schema = self.schema_at(operator, DEFAULT_OPSET) or versions[0]
            if schema.deprecated or not schema.inputs or operator.domain not in ("", "com.microsoft"):
                continue
            first = schema.inputs[0]
            if types := tuple(one for one in _COMMON_TYPES if one in first.allowed):
                self.definitions[operator].append(Definition(schema, schema.since, schema.until, {first.type: types}))


def _operator(fields: Mapping[str, Any]) -> Operator:
    return Operator("" if fields["domain"] == STANDARD else fields["domain"], fields["name"])


def _read_schemas(schemas: Iterable[Mapping[str, Any]]) -> dict[Operator, list[Schema]]:
    """Each operator's versions, oldest first."""
    listed, shapes = defaultdict(list), json.loads(INPUT_SHAPES.read_text())
    for fields in sorted(schemas, key=lambda fields: fields["since"]):
        listed[_operator(fields)].append(fields)
    return {
        operator: [
            Schema(
                operator,
                fields["since"],
                later["since"] - 1 if later else None,
                fields["deprecated"],
                tuple(_parameter(one, shapes.get(str(operator), {})) for one in fields["inputs"]),
                tuple(_parameter(one, {}) for one in fields["outputs"]),
                {one["name"]: _attribute(one) for one in sorted(fields["attributes"], key=lambda one: one["name"])},
            )
            for fields, later in zip(versions, [*versions[1:], None], strict=True)
        ]
        for operator, versions in listed.items()
    }


def _parameter(fields: Mapping[str, Any], shapes: Mapping[str, str]) -> Parameter:
    description = fields["description"] or shapes.get(fields["name"], "")
    return Parameter(fields["name"], fields["type"], frozenset(fields["allowed"]), fields["option"], description)


def _attribute(fields: Mapping[str, Any]) -> Attribute:
    proto = onnx.AttributeProto.FromString(fields["default"])
    return Attribute(**{**fields, "default": onnx.helper.get_attribute_value(proto) if proto.type else None})
