"""Feeds for a model that came with no samples: try guesses, and keep what the model accepts and the budget allows."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from ortstress.cases.inputs.guess_space import Guess, GuessSpace
from ortstress.cases.inputs.pool import Allowance, Pool, answers_differ, fill
from ortstress.cases.inputs.trial import FeedTester, Tried
from ortstress.errors import SetupError
from ortstress.runtime.supervisor import Death

#: Below this, threads spend more time waiting for the GIL than inside ORT.
_TYPICAL_SECONDS = 60e-6
#: The largest shape: long enough for ORT to start its own threads, or a few times the typical call.
_LARGE_SECONDS, _LARGE_FACTOR = 1e-3, 2
_TYPICAL_ELEMENTS, _LARGE_ELEMENTS = 1 << 15, 1 << 20
#: Shapes that the model accepts only as multiples of something are tried as multiples of this.
_ROUND_TO = 16
#: A shorter sequence has too few values to tell feeds apart.
_LEAST_EXTENT = 4
#: The tokens of a long paragraph.
_REAL_EXTENT = 128
_SEARCH_SECONDS = 20.0
#: After this many crashes with nothing accepted, the model is at fault and not the guesses.
_MOST_DEATHS = 4


class GuessSearch:
    def __init__(self, guesses: GuessSpace, trial: FeedTester, allowance: Allowance) -> None:
        self._guesses, self._trial, self._allowance = guesses, trial, allowance
        self._dimensions = guesses.dimensions

    def pool(self) -> Pool:
        guess, first = self._first_accepted()
        if not first.accepted:
            note = "every input that we tried ended the process"
            return Pool([first], [], self._guesses.describe(guess, [first]), (note,))
        guess, typical = self._quicken(*self._finite(self._hold_axes(guess), first))
        guess, typical = self._grow(guess, typical, _TYPICAL_SECONDS, _TYPICAL_ELEMENTS)
        wanted = self._allowance.group_size(typical)
        guess, values = self._telling_values(guess, typical, wanted)
        shapes = self._varied(guess, values[0], wanted)
        deaths = [tried for tried in self._trial.rejected if isinstance(tried.outcome, Death)]
        notes = (
            [f"{len(deaths)} of our guesses, perhaps invalid, were left out: {deaths[0].complaint}"] if deaths else []
        )
        return Pool(values, shapes, self._guesses.describe(guess, [*values, *shapes]), tuple(notes))

    def _try(self, guess: Guess) -> Tried:
        return self._trial(self._guesses.feed(guess))

    def _first_accepted(self) -> tuple[Guess, Tried]:
        deadline = time.monotonic() + _SEARCH_SECONDS
        failed: list[tuple[Guess, Tried]] = []
        for guess in self._guesses.candidates():
            tried = self._try(guess)
            if tried.accepted:
                return guess, tried
            failed.append((guess, tried))
            deaths = sum(isinstance(one.outcome, Death) for _, one in failed)
            if deaths >= _MOST_DEATHS or time.monotonic() > deadline:
                break
        refused = [pair for pair in failed if not isinstance(pair[1].outcome, Death)]
        if not refused:
            return failed[0]
        raise SetupError(self._guesses.why_none_works(*refused[0], len(failed)))

    def _hold_axes(self, guess: Guess) -> Guess:
        """One axis, such as a line's height, may take a single size while the others are free."""
        axes, shapes = self._dimensions.axes, self._dimensions.resolve(guess.layout, guess.size)[0]
        sizes = {symbol: size for name in axes for symbol, size in zip(axes[name], shapes[name], strict=False)}
        larger, spatial = {"extent": 2 * max(guess.size.extent, self._dimensions.unit)}, self._dimensions.units
        if self._dimensions.unit == 1 or not 1 < len(spatial) <= 3 or self._try(guess.sized(**larger)).accepted:
            return guess
        holding = (guess.laid_out(held=((symbol, sizes[symbol]),)) for symbol in spatial)
        return next((one for one in holding if self._try(one.sized(**larger)).accepted), guess)

    def _finite(self, guess: Guess, tried: Tried) -> tuple[Guess, Tried]:
        """NaN equals NaN, so an output full of them would hide anything."""
        if tried.finite or "f" not in self._guesses.unexplained:
            return guess, tried
        others = ((other, self._try(other)) for other in (guess.styled(floats=kind) for kind in ("positive", "faint")))
        return next((pair for pair in others if pair[1].finite), (guess, tried))

    def _quicken(self, guess: Guess, tried: Tried) -> tuple[Guess, Tried]:
        """Make the call cheaper until the budget buys enough of them, or the model takes nothing smaller."""
        while self._allowance.is_slow(tried):
            attempts = ((smaller, self._try(smaller)) for smaller in self._smaller(guess, tried))
            found = next((pair for pair in attempts if pair[1].accepted and pair[1].finite >= tried.finite), None)
            if found is None:
                break
            guess, tried = found
        return guess, tried

    def _smaller(self, guess: Guess, tried: Tried) -> Iterator[Guess]:
        least = 1 if self._dimensions.only_batches else _LEAST_EXTENT
        fitting = max(least, int(guess.size.extent * self._allowance.call_seconds / tried.seconds / 2) * 2)
        steps = (guess.sized(extent=extent, batch=1, position=0) for extent in (fitting, guess.size.extent))
        by_elements = {self._guesses.elements(one): one for one in steps}
        return (one for elements, one in by_elements.items() if elements < self._guesses.elements(guess))

    def _grow(self, guess: Guess, tried: Tried, seconds: float, elements: int) -> tuple[Guess, Tried]:
        """Double the size for as long as the model accepts it and a call stays under ``seconds``."""
        while tried.seconds < seconds:
            larger = guess.sized(extent=2 * max(guess.size.extent, self._dimensions.unit))
            if not self._guesses.elements(guess) < self._guesses.elements(larger) <= elements:
                break
            attempt = self._try(larger)
            if not attempt.accepted or attempt.finite < tried.finite:
                break
            guess, tried = larger, attempt
        return guess, tried

    def _telling_values(self, guess: Guess, typical: Tried, wanted: int) -> tuple[Guess, list[Tried]]:
        """A classifier may give one label to all noise, so other kinds of values are tried until answers differ."""
        values = fill([typical], wanted, partial(self._guesses.feed, guess), self._trial)
        others = [guess.styled(floats=kind) for kind in ("shifted", "wide") if "f" in self._guesses.unexplained]
        others += [guess.styled(integers="wide")] * bool(self._guesses.unexplained & {"i", "u"})
        others += [guess.styled(flags=not guess.style.flags)] * ("b" in self._guesses.unexplained)
        for other in others if self._trial.compares and not answers_differ(values) else ():
            attempts = fill([], wanted, partial(self._guesses.feed, other), self._trial)
            if answers_differ(attempts):
                return other, attempts
        return guess, values

    def _varied(self, typical: Guess, tried: Tried, wanted: int) -> list[Tried]:
        if not self._dimensions.free and not self._guesses.ranged:
            return []
        slow, extent = self._allowance.is_slow(tried), typical.size.extent
        if slow:
            high = max(extent, self._dimensions.unit) + 1
        else:
            seconds = max(_LARGE_SECONDS, min(self._allowance.call_seconds, _LARGE_FACTOR * tried.seconds))
            high = self._grow(typical, tried, seconds, _LARGE_ELEMENTS)[0].size.extent
        # Most stay near the typical size, so that many calls are made; the last is the largest.
        extents = [*np.geomspace(max(1, extent // 4), min(high, 2 * extent), wanted - 1).round().astype(int), high]
        extents[-1], accepted = max(high, self._real_extent(typical, tried)), []
        for number, extent in enumerate(map(int, extents)):
            batch = typical.size.batch if number == wanted - 1 else 1 + number % (2 if slow else 3)
            guess = typical.sized(extent=extent, batch=batch, position=number / (wanted - 1))
            if number == (1 if wanted > 2 else 0) and self._dimensions.has_cache:
                guess = guess.laid_out(empty_cache=True, single_step=False)
            attempts = map(self._try, self._retreats(guess, typical))
            if found := next((one for one in attempts if one.accepted), None):
                accepted.append(found)
        return accepted

    def _real_extent(self, typical: Guess, tried: Tried) -> int:
        """Quick calls find most races, but some kernels take other paths for inputs as long as real ones."""
        guess, is_sequence = typical, self._dimensions.unit == 1 and not self._dimensions.only_batches
        while is_sequence and guess.size.extent < _REAL_EXTENT and 2 * tried.seconds < self._allowance.longest_call:
            larger = guess.sized(extent=2 * guess.size.extent)
            fits = self._guesses.elements(guess) < self._guesses.elements(larger) <= _LARGE_ELEMENTS
            if not fits or not (attempt := self._try(larger)).accepted or attempt.finite < tried.finite:
                break
            guess, tried = larger, attempt
        return guess.size.extent

    def _retreats(self, guess: Guess, typical: Guess) -> list[Guess]:
        """A guess, then ever closer to the one that is known to work."""
        rounded = guess.sized(extent=_ROUND_TO * math.ceil(guess.size.extent / _ROUND_TO))
        only_extent = typical.sized(extent=guess.size.extent)
        only_batch = typical.sized(batch=guess.size.batch, position=guess.size.position)
        steps = (guess, only_extent, rounded, only_batch)
        return list({self._guesses.shapes(one): one for one in steps}.values())
