"""Guesses at a model's inputs: which there are, the feed that each makes, and how to tell the user about one."""

from __future__ import annotations

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortstress.cases.graphs.hints import Hints
from ortstress.cases.inputs.dimensions import Dimensions, Layout, Range, Size
from ortstress.cases.inputs.ports import dtype_of, map_key_type
from ortstress.cases.inputs.trial import Tried, shape_range
from ortstress.cases.inputs.values import Filler, Style, roles_of
from ortstress.protocol.replies import Port
from ortstress.worker.values.feed_files import Feed

_FIRST_EXTENT = 16
#: What a model with a minimum size, or one size in truth, is most likely to want.
_COMMON_EXTENTS = (64, 224, 256, 512)
#: A first guess has a batch of one when it would be larger than this, as nothing yet says how slow a call is.
_FIRST_ELEMENTS = 1 << 16
_MOST_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Guess:
    layout: Layout
    style: Style
    size: Size

    def sized(self, **changes: Any) -> Guess:
        return replace(self, size=replace(self.size, **changes))

    def styled(self, **changes: Any) -> Guess:
        return replace(self, style=replace(self.style, **changes))

    def laid_out(self, **changes: Any) -> Guess:
        return replace(self, layout=replace(self.layout, **changes))


class GuessSpace:
    def __init__(
        self,
        ports: Sequence[Port],
        hints: Hints,
        given_shapes: Mapping[str, Sequence[Range]],
        rng: np.random.Generator,
        *,
        in_place: bool = False,
    ) -> None:
        self._ports, self._hints, self._rng, self._in_place = ports, hints, rng, in_place
        self._roles = roles_of(ports, hints)
        self.dimensions = Dimensions(ports, hints, given_shapes)
        self.ranged = any(low < high for spans in given_shapes.values() for low, high in spans)
        #: The numpy kinds of the inputs whose values the graph says nothing about.
        self.unexplained = {dtype_of(port).kind for port in ports if port.name not in self._roles}

    def _filler(self, guess: Guess) -> Filler:
        resolved = self.dimensions.resolve(guess.layout, guess.size)
        return Filler(self._hints, self._roles, guess.style, *resolved, self._rng)

    def feed(self, guess: Guess) -> Feed:
        filler = self._filler(guess)
        return {port.name: filler.value(port)[0] for port in self._ports}

    def shapes(self, guess: Guess) -> tuple[tuple[int, ...], ...]:
        return tuple(self._filler(guess).shapes.values())

    def elements(self, guess: Guess) -> int:
        return sum(map(math.prod, self.shapes(guess)))

    def candidates(self) -> Iterator[Guess]:
        """Every distinct guess, those nearest to the default first."""
        layouts = [Layout(), Layout(single_step=True), Layout(all_equal=True), Layout(single_batch=True)]
        layouts += [Layout(empty_cache=True), Layout(single_batch=True, single_step=True)]
        layouts += [Layout(single_batch=True, empty_cache=True)]
        if not self.dimensions.has_cache:
            layouts = [layout for layout in layouts if not layout.single_step]
        if self._in_place:
            layouts = [replace(layout, cache_has_room=True) for layout in layouts] + layouts
        styles = [Style()]
        if self.unexplained & {"i", "u"}:
            styles += [Style("binary"), Style("ones"), Style("steps")]
        styles += [Style(flags=False)] * ("b" in self.unexplained)
        styles += [Style(floats="positive")] * ("f" in self.unexplained)
        unit = self.dimensions.unit
        extents = [_FIRST_EXTENT, *_COMMON_EXTENTS, 4 * unit]
        extents += [size * factor for size in self._hints.weight_sizes[:16] for factor in dict.fromkeys((1, unit))]
        extents += [1]  # Last, as broadcasting lets it pass where it is not meant.
        choices = itertools.product(enumerate(layouts), enumerate(styles), enumerate(extents))
        seen: set[object] = set()
        for (_, layout), (_, style), (_, extent) in sorted(choices, key=_distance_from_default):
            full = Guess(layout, style, Size(extent))
            lean = full.sized(extent=1) if self.dimensions.only_batches else full.sized(batch=1)
            for guess in (lean, full) if self.elements(full) > _FIRST_ELEMENTS else (full,):
                key = (style, self.shapes(guess))
                if key not in seen and (not seen or self.elements(guess) <= _MOST_ELEMENTS):
                    seen.add(key)
                    yield guess

    def describe(self, guess: Guess, feeds: Sequence[Tried]) -> tuple[str, ...]:
        """A line for each input, or for each run of like ones, such as the layers of a cache."""
        filler = self._filler(guess)

        def text(port: Port) -> str:
            kind = f"{dtype_of(port).name.replace('object', 'string')} {shape_range(port.name, feeds)}"
            return f"{port.type if map_key_type(port) else kind}, {filler.value(port)[1]}"

        lines = []
        for what, run in itertools.groupby(self._ports, text):
            names = [port.name for port in run]
            shown = [f"{names[0]} and {len(names) - 1} more"] if len(names) > 3 else names
            lines += [f"{name}: {what}" for name in shown]
        return tuple(lines)

    def why_none_works(self, guess: Guess, tried: Tried, attempts: int) -> str:
        ports, free_symbols = self._ports, set(self.dimensions.free)
        free = [port.name for port in ports if free_symbols.intersection(self.dimensions.axes[port.name])]
        suspects = [port.name for port in ports if port.name in tried.complaint and len(port.name) > 2]
        unexplained = [port.name for port in ports if dtype_of(port).kind != "f" and port.name not in self._roles]
        names = suspects or unexplained or free or [port.name for port in ports]
        axes = self.dimensions.axes
        blanks = {name: ",".join(str(axis) if isinstance(axis, int) else "N" for axis in axes[name]) for name in free}
        flags = " ".join("--shape " + shlex.quote(f"{name}={blanks[name]}") for name in free[:3])
        return (
            f"The model accepted no guess at its inputs, of {attempts} tried; "
            f"look at {', '.join(map(repr, names[:5]))}. The first guess was\n  "
            + "\n  ".join(self.describe(guess, [tried]))
            + f"\nand ORT said: {tried.complaint.strip()}\nGive a sample with --inputs FILE"
            + (f", or {flags} with a size for each N." if flags else ".")
            + (" With --in-place, each output must have the shape of its input." if self._in_place else "")
        )


def _distance_from_default(choice: tuple[tuple[int, object], ...]) -> tuple[int, int]:
    return sum(rank > 0 for rank, _ in choice), sum(rank for rank, _ in choice)
