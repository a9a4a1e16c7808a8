"""The cases of an operator: one for each version with kernels of its own, and one for each way of calling it."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ortstress_models.kernels import from_node_tests
from ortstress_models.kernels.changes import SET_BY_THE_TYPE, AddInput, Change, DropInput, SetAttribute, changed
from ortstress_models.kernels.edges import edges_of
from ortstress_models.kernels.example import Example, ported
from ortstress_models.kernels.from_catalogue import harvest
from ortstress_models.kernels.from_schema import from_descriptions, other_values, with_input
from ortstress_models.kernels.nodes import Node, nodes_for
from ortstress_models.kernels.packed_weights import packed_examples
from ortstress_models.kernels.pairs import pairs_of
from ortstress_models.kernels.registry import Kernel, Operator, Registry, Schema
from ortstress_models.kernels.types import element_name
from ortstress_models.kernels.written import written_examples

#: A registration with more types than this only moves bytes. Its variants take one type of each width, and strings.
_MOST_TYPES = 8
_WIDTHS = tuple(f"tensor({name})" for name in ("uint8", "float16", "float", "int64", "string"))
#: How many other examples a changed attribute or input is tried on, as it may need another to be set.
_BASES = 4
#: A case of pairs or edges has at most so many parts, and an operator at most so many cases of pairs.
MOST_PARTS, MOST_CASES_OF_PAIRS = 16, 8


@dataclass(frozen=True)
class _Source:
    """An example as it was written, and its forms in the order in which to try them."""

    example: Example
    forms: Callable[[], Iterable[Example]]


@dataclass(frozen=True)
class KernelCase:
    name: str
    schema: Schema
    kernels: tuple[Kernel, ...]
    sources: tuple[_Source, ...]
    #: Of the operator's cases, these are the ones that are meant to reach every kernel.
    is_for_coverage: bool = False
    #: Somebody has asked for this very case, so a guess in it counts as valid.
    is_vouched_for: bool = False
    #: Where its nodes differ in how they are called and not in type: a small case for each. Making them takes time.
    parts: Callable[[], Iterable[KernelCase]] | None = None

    def candidates(self, kernel: Kernel) -> Iterator[Node]:
        """Nodes that should run this kernel, the best first. Only the provider can say which of them does."""
        wanted = {one for _, one in kernel.types}

        def lacks_the_type(source: _Source) -> bool:
            operands = (one for one in source.example.operands if one)
            return wanted.isdisjoint(f"tensor({element_name(one.sample.dtype)})" for one in operands)

        is_plain = wanted <= {"tensor(float)", "tensor(double)", "tensor(float16)", "tensor(int32)", "tensor(int64)"}
        by_source = [
            (node for form in source.forms() if (fit := ported(form, self.schema)) for node in nodes_for(kernel, fit))
            for source in (self.sources if is_plain else sorted(self.sources, key=lacks_the_type))
        ]
        # One from each source in turn, as what is wrong with one form is mostly wrong with the next.
        yield from itertools.islice(by_source[0], 2) if by_source else ()
        while by_source:
            for nodes in list(by_source):
                if node := next(nodes, None):
                    yield node
                else:
                    by_source.remove(nodes)


def cases_of(registry: Registry, operator: Operator) -> list[KernelCase]:
    by_schema = defaultdict(list)
    for kernel in registry.kernels(operator):
        by_schema[kernel.definition.schema].append(kernel)
    versions = sorted(by_schema, key=lambda schema: schema.since)
    cases = [
        KernelCase(f"{operator}/opset-{schema.since}", schema, tuple(by_schema[schema]), _sources(schema), True)
        for schema in versions
    ]
    newest = cases[-1]
    kernels = tuple(filter(_stands_for_its_width, newest.kernels)) or newest.kernels
    # A variant may lack the optional input whose types a registration leaves open, and still runs that registration.
    kernels += tuple(dict.fromkeys(one.definition.as_a_whole for one in kernels if one.definition.as_a_whole != one))
    packed = [(one.label, [_plain(one)]) for one in packed_examples(operator.name) if ported(one, newest.schema)]
    cases += [
        KernelCase(f"{operator}/{label}", newest.schema, kernels, tuple(sources))
        for label, sources in (*_variants(newest.schema, newest.sources), *packed)
    ]
    return [*cases, *_in_parts(newest)]


def _in_parts(whole: KernelCase) -> Iterator[KernelCase]:
    """The cases of pairs and of edges, which run in one type. A subgraph fixes the inputs and their shapes."""
    schema = whole.schema
    examples = [fit for source in whole.sources if (fit := ported(source.example, schema))]
    if not examples or any(one.kind == "GRAPH" for one in schema.attributes.values()):
        return
    kernels = (_own_kernel(whole.kernels, examples[0]),)

    first = whole.sources[0]
    # Its best form may be one that the provider refuses, which it hardly does with the example as it was written.
    bases = [_Source(first.example, lambda: itertools.islice(first.forms(), 1))]
    bases += [_plain(first.example)] * from_node_tests.is_a_test(first.example.label)

    def of_pairs(pairs: Sequence[tuple[Change, Change]]) -> Iterator[KernelCase]:
        for one, other in pairs:
            sources = tuple(_with_changes(base, schema, one, other) for base in bases)
            yield KernelCase(f"{one} and {other}", schema, kernels, sources)

    def of_edges() -> Iterator[KernelCase]:
        sources = [first, *(source for _, source in _showing_more(schema, whole.sources))]
        best = filter(None, (next(_fitting_forms(source, schema), None) for source in sources))
        in_turn = itertools.chain.from_iterable(
            itertools.zip_longest(*(edges_of(one, schema) for one in best if not one.shared_buffers))
        )
        for edge in itertools.islice(filter(None, in_turn), MOST_PARTS):
            yield KernelCase(edge.label, schema, (_own_kernel(whole.kernels, edge),), (_plain(edge),))

    pairs = pairs_of(schema, examples)[: MOST_PARTS * MOST_CASES_OF_PAIRS]
    for number, start in enumerate(range(0, len(pairs), MOST_PARTS), 1):
        parts = functools.partial(of_pairs, pairs[start : start + MOST_PARTS])
        yield KernelCase(f"{schema.operator}/pairs-{number}", schema, kernels, (), parts=parts)
    if any(one and one.sample.ndim for one in examples[0].operands):
        yield KernelCase(f"{schema.operator}/edges", schema, kernels, (), parts=of_edges)


def _own_kernel(kernels: Sequence[Kernel], example: Example) -> Kernel:
    """The one that takes most of the example's inputs in the types that they were written in."""
    written = [f"tensor({element_name(one.sample.dtype)})" if one else "" for one in example.operands]

    def agreement(kernel: Kernel) -> int:
        node = next(nodes_for(kernel, replace(example, attributes={}, typed_attributes=None)), None)
        return sum(map(str.__eq__, node.input_types, written)) if node else -1

    return max(dict.fromkeys(one.definition.as_a_whole for one in kernels), key=agreement)


def _stands_for_its_width(kernel: Kernel) -> bool:
    return all(len(kernel.definition.types[name]) <= _MOST_TYPES or one in _WIDTHS for name, one in kernel.types)


def _plain(example: Example) -> _Source:
    return _Source(example, lambda: [example])


def _sources(schema: Schema) -> tuple[_Source, ...]:
    """Those that fit this version. An operator of ORT's own may be called like the standard one of its name."""
    operator = schema.operator
    written, catalogue = written_examples(schema), harvest().examples.get(operator, [])
    namesake = Operator("", operator.name) if not (written or catalogue) else operator
    tested = from_node_tests.test_names(operator) or from_node_tests.test_names(namesake)
    tests = [_Source(from_node_tests.as_written(one), functools.partial(from_node_tests.varied, one)) for one in tested]
    tests = sorted(filter(_has_elements, tests), key=lambda one: _how_unusual(one.example, schema))
    own, harvested = map(_plain, written), map(_plain, catalogue)
    sources = [*harvested, *own, *tests] if operator.domain == "com.microsoft" else [*own, *tests, *harvested]
    fitting = [source for source in sources if ported(source.example, schema)]
    return tuple(fitting or map(_plain, from_descriptions(schema)))


def _how_unusual(example: Example, schema: Schema) -> tuple[bool, int, int]:
    """The plainest example stands for the operator, but not one that is so plain as to be a special case."""
    vectors = sum(one.sample.ndim < 2 for one in example.operands[:2] if one)
    return from_node_tests.is_large(example.label), len(_features(example, schema)), vectors


def _has_elements(source: _Source) -> bool:
    return all(one.sample.size for one in source.example.operands[:1] if one)


def _features(example: Example, schema: Schema) -> set[Hashable]:
    """What may send a kernel down another branch."""
    features: set[Hashable] = {("outputs", example.outputs), ("in place", bool(example.shared_buffers))}
    for name, value in example.attributes.items():
        known = schema.attributes.get(name)
        if known and value != known.default and name not in SET_BY_THE_TYPE:
            is_choice = isinstance(value, bytes | str) or (
                name.endswith(("bits", "level", "mode")) and known.kind == "INT"
            )
            features.add((name, value) if is_choice else name)
    operands = [(at, one) for at, one in enumerate(example.operands) if one]
    features.update(("input", at) for at, _ in operands)
    features.update(("absent", at) for at in range(len(schema.inputs)) if at not in dict(operands))
    if operands and schema.attributes.keys() & {"kernel_shape", "mode", "equation"}:  # A loop for each rank.
        features.add(("rank", operands[0][1].sample.ndim))
    if len(operands) == 2 and not schema.attributes:
        features.add(("broadcast", operands[0][1].sample.shape != operands[1][1].sample.shape))
    return features


def _by_richness(schema: Schema, sources: Sequence[_Source]) -> list[tuple[_Source, set[Hashable]]]:
    """The first source, and then the richest first, so that few cases show everything."""
    rows = [(source, _features(ported(source.example, schema) or source.example, schema)) for source in sources]
    return [*rows[:1], *sorted(rows[1:], key=lambda row: -len(row[1]))]


def _showing_more(schema: Schema, sources: Sequence[_Source]) -> Iterator[tuple[set[Hashable], _Source]]:
    """The examples that show something which those before them do not. Each written one is there for a reason."""
    (_, seen), *others = _by_richness(schema, sources)
    for source, features in others:
        is_written = not from_node_tests.is_a_test(source.example.label)
        if not source.example.is_guessed and (is_written or not features <= seen):
            seen |= features
            yield features, source


def _fitting_forms(source: _Source, schema: Schema) -> Iterator[Example]:
    return filter(None, (ported(form, schema) for form in source.forms()))


def _guess(base: _Source, schema: Schema, change: Callable[[Example], Example | None]) -> _Source:
    every_output = (True,) * len(schema.outputs)

    def forms() -> Iterator[Example]:
        for one in filter(None, map(change, _fitting_forms(base, schema))):
            yield replace(one, is_guessed=True)
            if one.outputs != every_output:  # The change may need an output that is usually left out.
                yield replace(one, is_guessed=True, outputs=every_output)

    return _Source(base.example, forms)


def _with_changes(base: _Source, schema: Schema, *changes: Change) -> _Source:
    return _guess(base, schema, lambda example: changed(example, schema, *changes))


def _variants(schema: Schema, sources: Sequence[_Source]) -> Iterator[tuple[str, list[_Source]]]:
    """Each example that shows something new; then a change for each attribute, input and output that none showed."""
    if not sources:
        return
    first = ported(sources[0].example, schema) or sources[0].example
    seen = _features(first, schema)
    for features, source in _showing_more(schema, sources):
        seen |= features
        yield source.example.label, [source]
    bases = [source for source, _ in _by_richness(schema, sources)[:_BASES]]

    def variant(change: Change) -> tuple[str, list[_Source]]:
        return str(change), [_with_changes(base, schema, change) for base in bases]

    for attribute in schema.attributes.values():
        is_shown = attribute.name in seen or attribute.required or attribute.name in SET_BY_THE_TYPE
        for value in () if is_shown else other_values(attribute):
            if (attribute.name, value) not in seen and not any(_is_of(attribute.name, value, one) for one in seen):
                yield variant(SetAttribute(attribute.name, value))
    for at, formal in enumerate(schema.inputs):
        if formal.option == "Optional" and ("input", at) not in seen:
            if with_input(first, schema, at):
                yield variant(AddInput(formal.name))
        elif formal.option == "Optional" and ("absent", at) not in seen and "body" not in schema.attributes:
            yield variant(DropInput(formal.name))
    every_output = (True,) * len(schema.outputs)
    if ("outputs", every_output) not in seen and schema.outputs[-1].option == "Optional":
        yield "all-outputs", [_guess(base, schema, lambda one: replace(one, outputs=every_output)) for base in bases]


def _is_of(name: str, value: Any, feature: Hashable) -> bool:
    """A number that an example already sets otherwise is shown; each word of a choice is a branch of its own."""
    return isinstance(value, int) and isinstance(feature, tuple) and feature[0] == name
