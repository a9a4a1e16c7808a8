"""Feeds for a model that came with no samples: guess from the graph, and keep what the model accepts."""

from __future__ import annotations

import itertools
import math
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ortstress.errors import SetupError
from ortstress.graphs.hints import Hints
from ortstress.inputs.dimensions import Dimensions, Layout, Range, Size
from ortstress.inputs.pool import Allowance, Pool, fill
from ortstress.inputs.ports import dtype_of
from ortstress.inputs.trial import Trial, Tried
from ortstress.inputs.values import Filler, Style, roles_of
from ortstress.supervisor import Death
from ortstress.worker.evidence import Accepted, Port
from ortstress.worker.feed_files import Feed

_FIRST_EXTENT = 16
#: What a model with a minimum size, or one size in truth, is most likely to want.
_COMMON_EXTENTS = (64, 224, 256, 512, 1)
#: Below this, threads spend more time waiting for the GIL than inside ORT.
_TYPICAL_SECONDS = 60e-6
#: The largest shape: long enough for ORT to start its own threads, or a few times the typical call.
_LARGE_SECONDS, _LARGE_FACTOR = 1e-3, 2
_TYPICAL_ELEMENTS, _LARGE_ELEMENTS = 1 << 15, 1 << 20
#: Shapes that the model accepts only as multiples of something are tried as multiples of this.
_ROUND_TO = 16
_SEARCH_SECONDS = 20.0
#: After this many crashes with nothing accepted, the model is at fault and not the guesses.
_MOST_DEATHS = 4


@dataclass(frozen=True)
class _Guess:
    layout: Layout
    style: Style
    size: Size

    def sized(self, extent: int, **changes: float) -> _Guess:
        return replace(self, size=replace(self.size, extent=extent, **changes))  # type: ignore[arg-type]


class Guesser:
    def __init__(
        self,
        ports: Sequence[Port],
        hints: Hints,
        given_shapes: Mapping[str, Sequence[Range]],
        trial: Trial,
        rng: np.random.Generator,
    ) -> None:
        self._ports, self._hints, self._trial, self._rng = ports, hints, trial, rng
        self._dimensions = Dimensions(ports, hints, given_shapes)
        self._roles = roles_of(ports, hints)
        self._ranged = any(low < high for spans in given_shapes.values() for low, high in spans)

    def pool(self, allowance: Allowance) -> Pool:
        guess, first = self._first_accepted()
        if not first.accepted:
            return Pool([first], [], self._describe(guess, [first]), ("every input that we tried ended the process",))
        guess, typical = self._grow(guess, first, _TYPICAL_SECONDS, _TYPICAL_ELEMENTS)
        wanted = allowance.group_size(typical)
        values = fill([typical], wanted, lambda: self._feed(guess), self._trial)
        shapes = self._varied(guess, typical, wanted)
        deaths = [tried for tried in self._trial.rejected if isinstance(tried.outcome, Death)]
        notes = (
            [f"{len(deaths)} of our guesses, perhaps invalid, were left out: {deaths[0].complaint}"] if deaths else []
        )
        return Pool(values, shapes, self._describe(guess, [*values, *shapes]), tuple(notes))

    def _filler(self, guess: _Guess) -> Filler:
        resolved = self._dimensions.resolve(guess.layout, guess.size)
        return Filler(self._hints, self._roles, guess.style, *resolved, self._rng)

    def _feed(self, guess: _Guess) -> Feed:
        filler = self._filler(guess)
        return {port.name: filler.value(port)[0] for port in self._ports}

    def _elements(self, guess: _Guess) -> int:
        return sum(map(math.prod, self._filler(guess).shapes.values()))

    def _candidates(self) -> Iterator[_Guess]:
        """Every distinct guess, those nearest to the default first."""
        unexplained = {dtype_of(port).kind for port in self._ports if port.name not in self._roles}
        layouts = [Layout(), Layout(single_step=True), Layout(all_equal=True), Layout(single_batch=True)]
        layouts += [Layout(empty_cache=True), Layout(single_batch=True, single_step=True)]
        layouts += [Layout(single_batch=True, empty_cache=True)]
        styles = [Style()]
        if unexplained & {"i", "u"}:
            styles += [Style("binary"), Style("ones"), Style("steps")]
        styles += [Style(flags=False)] * ("b" in unexplained) + [Style(positive_floats=True)] * ("f" in unexplained)
        unit = self._dimensions.unit
        extents = [_FIRST_EXTENT, *_COMMON_EXTENTS, 4 * unit]
        extents += [size * factor for size in self._hints.weight_sizes[:16] for factor in dict.fromkeys((1, unit))]
        choices = itertools.product(enumerate(layouts), enumerate(styles), enumerate(extents))
        seen: set[object] = set()
        for (_, layout), (_, style), (_, extent) in sorted(choices, key=_distance_from_default):
            guess = _Guess(layout, style, Size(extent))
            key = (style, *self._filler(guess).shapes.values())
            if key not in seen and (not seen or self._elements(guess) <= 4 * _LARGE_ELEMENTS):
                seen.add(key)
                yield guess

    def _first_accepted(self) -> tuple[_Guess, Tried]:
        deadline = time.monotonic() + _SEARCH_SECONDS
        failed: list[tuple[_Guess, Tried]] = []
        for guess in self._candidates():
            tried = self._trial(self._feed(guess))
            if isinstance(tried.outcome, Accepted):
                return (guess, tried) if tried.outcome.finite else self._finite_instead(guess, tried)
            failed.append((guess, tried))
            deaths = sum(isinstance(one.outcome, Death) for _, one in failed)
            if deaths >= _MOST_DEATHS or time.monotonic() > deadline:
                break
        refused = [pair for pair in failed if not isinstance(pair[1].outcome, Death)]
        if not refused:
            return failed[0]
        raise SetupError(self._nothing_works(*refused[0], len(failed)))

    def _finite_instead(self, guess: _Guess, tried: Tried) -> tuple[_Guess, Tried]:
        """NaN equals NaN, so an output full of them would hide anything."""
        positive = replace(guess, style=replace(guess.style, positive_floats=True))
        other = self._trial(self._feed(positive))
        return (positive, other) if isinstance(other.outcome, Accepted) and other.outcome.finite else (guess, tried)

    def _nothing_works(self, guess: _Guess, tried: Tried, attempts: int) -> str:
        free = [port.name for port in self._ports if set(self._dimensions.axes[port.name]) & {*self._dimensions.free}]
        suspects = [port.name for port in self._ports if port.name in tried.complaint and len(port.name) > 2]
        unexplained = [port.name for port in self._ports if dtype_of(port).kind != "f" and port.name not in self._roles]
        names = suspects or unexplained or free or [port.name for port in self._ports]
        shapes = self._filler(guess).shapes
        flags = " ".join("--shape " + shlex.quote(f"{name}={','.join(map(str, shapes[name]))}") for name in free[:3])
        return (
            f"The model accepted none of {attempts} guesses at its inputs; look at {', '.join(map(repr, names[:5]))}. "
            "The first guess was\n  " + "\n  ".join(self._describe(guess, [tried])) + "\n"
            f"and ORT said: {tried.complaint.strip()}\n"
            "Give a sample with --inputs FILE" + (f", or put the right sizes in {flags}." if flags else ".")
        )

    def _grow(self, guess: _Guess, tried: Tried, seconds: float, elements: int) -> tuple[_Guess, Tried]:
        """Double the size for as long as the model accepts it and a call stays under ``seconds``."""
        while tried.seconds < seconds:
            larger = guess.sized(2 * max(guess.size.extent, self._dimensions.unit))
            if not self._elements(guess) < self._elements(larger) <= elements:
                break
            attempt = self._trial(self._feed(larger))
            if not attempt.accepted:
                break
            guess, tried = larger, attempt
        return guess, tried

    def _varied(self, typical: _Guess, tried: Tried, wanted: int) -> list[Tried]:
        if not self._dimensions.free and not self._ranged:
            return []
        large, _ = self._grow(typical, tried, max(_LARGE_SECONDS, _LARGE_FACTOR * tried.seconds), _LARGE_ELEMENTS)
        low, high = max(1, typical.size.extent // 4), large.size.extent
        # Most stay near the typical size, so that many calls are made; the last is the largest.
        extents = [*np.geomspace(low, min(high, 2 * typical.size.extent), wanted - 1).round().astype(int), high]
        accepted = []
        for number, extent in enumerate(map(int, extents)):
            batch = typical.size.batch if number == wanted - 1 else 1 + number % 3
            guess = typical.sized(extent, batch=batch, position=number / (wanted - 1))
            if number == 1 and self._dimensions.has_cache:
                guess = replace(guess, layout=replace(guess.layout, empty_cache=True))
            for attempt in self._retreats(guess, typical):
                result = self._trial(self._feed(attempt))
                if result.accepted:
                    accepted.append(result)
                    break
        return accepted

    def _retreats(self, guess: _Guess, typical: _Guess) -> list[_Guess]:
        """A guess, then ever closer to the one that is known to work."""
        rounded = guess.sized(_ROUND_TO * math.ceil(guess.size.extent / _ROUND_TO))
        only_batch = replace(guess.sized(typical.size.extent), layout=typical.layout)
        by_shapes = {tuple(self._filler(one).shapes.values()): one for one in (guess, rounded, only_batch)}
        return list(by_shapes.values())

    def _describe(self, guess: _Guess, feeds: Sequence[Tried]) -> tuple[str, ...]:
        filler = self._filler(guess)
        return tuple(
            f"{port.name}: {dtype_of(port).name.replace('object', 'string')} {shape_range(port.name, feeds)}, "
            f"{filler.value(port)[1]}"
            for port in self._ports
        )


def _distance_from_default(choice: tuple[tuple[int, object], ...]) -> tuple[int, int]:
    return sum(rank > 0 for rank, _ in choice), sum(rank for rank, _ in choice)


def shape_range(name: str, feeds: Sequence[Tried]) -> str:
    """The sizes that an input takes over some feeds, as ``--shape`` would write them."""
    shapes = [dict(tried.shapes).get(name) or () for tried in feeds]
    shapes = [shape[0] if shape and isinstance(shape[0], tuple) else shape for shape in shapes]
    spans = ((min(sizes), max(sizes)) for sizes in zip(*shapes, strict=False))
    return f"[{','.join(str(low) if low == high else f'{low}..{high}' for low, high in spans)}]"
