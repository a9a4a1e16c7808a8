"""Two changes at once, for a branch that needs an attribute and an input, or two of either."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ortstress_models.kernels.changes import SET_BY_THE_TYPE, AddInput, Change, DropInput, SetAttribute, inputs_of
from ortstress_models.kernels.example import Example
from ortstress_models.kernels.from_schema import other_values
from ortstress_models.kernels.registry import Schema


def pairs_of(schema: Schema, examples: Sequence[Example]) -> list[tuple[Change, Change]]:
    """Changes to the first example, the most promising first. Each change alone is the business of other cases."""
    changes = [*_attribute_changes(schema, examples), *_input_changes(schema, examples[0])]
    numbered = itertools.combinations(enumerate(changes), 2)
    pairs = [(far - near, one, other) for (near, one), (far, other) in numbered if one.name != other.name]
    # By distance and not by position, so that a bound costs every change some partners, and none of them all.
    return [(one, other) for _, one, other in sorted(pairs, key=lambda row: (_rank(*row[1:]), row[0]))]


def _rank(*pair: Change) -> tuple[int, bool]:
    """A float is mostly a factor and no switch. An attribute often decides what is done with an input."""
    attributes = [one for one in pair if isinstance(one, SetAttribute)]
    return sum(isinstance(one.value, float) for one in attributes), len(attributes) != 1


def _attribute_changes(schema: Schema, examples: Sequence[Example]) -> Iterator[Change]:
    """A value that an example has is likelier to be valid than one of ours. Each word of a choice is a branch."""
    for name, attribute in schema.attributes.items():
        if attribute.required or name in SET_BY_THE_TYPE or attribute.kind not in ("INT", "FLOAT", "STRING"):
            continue
        own = examples[0].attributes.get(name, attribute.default)
        shown = [one.attributes[name] for one in examples if name in one.attributes]
        values = [one for one in dict.fromkeys(shown) if one not in (own, attribute.default)]
        values = values or [one for one in other_values(attribute) if one != own]
        yield from (SetAttribute(name, one) for one in (values if attribute.kind == "STRING" else values[:1]))


def _input_changes(schema: Schema, example: Example) -> Iterator[Change]:
    present = inputs_of(example, schema)
    for name in (one.name for one in schema.inputs if one.option == "Optional"):
        change = DropInput(name) if name in present else AddInput(name)
        if change.on(example, schema):
            yield change
