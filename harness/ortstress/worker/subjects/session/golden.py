"""Golden runs: one thread, separate sessions, every feed several times and in different orders."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Difference, DifferenceKind, Failure, GoldenReport
from ortstress.protocol.plan import CPU
from ortstress.protocol.requests import MakeGoldenRuns
from ortstress.worker.devices import simulator
from ortstress.worker.engine.golden import GoldenFailureError, Sender, SerialRuns, random_orders
from ortstress.worker.engine.threads import elder
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.calls import Caller
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.profiles import Profile, end_profile, profiled
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.ort.temporaries import points_into
from ortstress.worker.simulation.rehearsal import Rehearsed, rehearse
from ortstress.worker.subjects.session import failures
from ortstress.worker.values.compare import Tolerance, Value, as_value, describe, distance, matches, snapshot
from ortstress.worker.values.expected import ExpectedOutputs, InputGuard, lessons_beside
from ortstress.worker.values.feed_files import load_feed

#: Enough to meet noise that shows in one call of a hundred.
_MOST_CALLS = 500
#: Twenty units in the last place.
_FLOAT16_ROUNDING = 0.02
_UNREHEARSED = "the buffers of a call that fails when each is an allocation of its own"


def make_golden_runs(request: MakeGoldenRuns, heartbeat: Heartbeat) -> GoldenReport:
    runs = _GoldenRuns(request, heartbeat)
    try:
        answers = runs.make()
    except GoldenFailureError as failed:
        return GoldenReport(runs.serial.calls, failed.failure, unmodelled=runs.rehearsed.unmodelled)
    answers.save(request.expected)
    # Work on the simulated device tells calls apart by their sizes too.
    first, *others = (*request.feeds.values, *(request.feeds.shapes if request.session.simulator else ()))
    return GoldenReport(
        runs.serial.calls,
        placement=runs.profile.placement,
        operators=runs.profile.operators,
        call_bytes=runs.profile.largest_node_bytes,
        noise=answers.noise(),
        sensitive=any(not _agree(answers, first, answers.values[other]) for other in others),
        shifted=request.reference is not None and _shifted(answers, ExpectedOutputs.load(request.reference).loosened()),
        call_seconds=statistics.mean(answers.seconds),
        load_seconds=answers.load_seconds,
        unmodelled=(*runs.rehearsed.unmodelled, *[_UNREHEARSED] * runs.rehearsed.is_incomplete),
        borrows_inputs=runs.borrows_inputs,
    )


def _agree(answers: ExpectedOutputs, feed: int, row: Sequence[Value]) -> bool:
    return all(map(matches, answers.values[feed], row, answers.tolerances))


def _shifted(answers: ExpectedOutputs, reference: ExpectedOutputs) -> bool:
    return not all(_agree(reference, feed, row) for feed, row in enumerate(answers.values))


def _shapes(value: Value) -> list[tuple[int, ...]]:
    return [part.shape for part in value.parts]


def _tolerance(column: Sequence[Value], float32_rounding: float, *, is_random: bool) -> Tolerance:
    floats = [part for value in column for part in value.parts if part.dtype.kind == "f" and part.size]
    if not floats:
        return Tolerance(random=is_random)
    # A sample is enough for a magnitude, and the median ignores the huge values that stand for "masked".
    samples = np.abs(np.concatenate([part.ravel()[:: 1 + part.size // 256] for part in floats]).astype(np.float64))
    samples = samples[np.isfinite(samples) & (samples > 0)]
    rounding = max(float32_rounding, _FLOAT16_ROUNDING) if floats[0].itemsize == 2 else float32_rounding
    return Tolerance(scale=float(np.median(samples)) if samples.size else 0.0, rounding=rounding, random=is_random)


class _GoldenRuns:
    def __init__(self, request: MakeGoldenRuns, heartbeat: Heartbeat) -> None:
        self._request, self._heartbeat = request, heartbeat
        self._feeds = dict(enumerate(map(load_feed, request.feeds.files)))
        self._guard = InputGuard(self._feeds)
        self.serial = SerialRuns(heartbeat, failures.raised)
        self._noise: dict[int, float] = {}
        self.borrows_inputs = False
        self.rehearsed = Rehearsed((), repeats=True)
        self.profile = Profile([], [], {}, {}, 0, 0)

    def make(self) -> ExpectedOutputs:
        if self._request.session.simulator:
            self._rehearse()
        deadline = time.perf_counter() + self._request.seconds
        answers = self._first_session()
        # A second session, because a provider may choose other algorithms in each.
        call = self._open(profile=False)[1]
        order = list(reversed(self._feeds))
        self._repeat(call, answers, order)
        if self._request.session.provider != CPU:  # Only now has every shape been through its search for an algorithm.
            self._repeat(call, answers, order)
        self._heartbeat.vitals.warm = True
        self._heartbeat.expect(self.serial.timing.slowest_call)
        orders = random_orders(order, len(order), self._request.seed, deadline)
        for drawn in itertools.takewhile(lambda _: self.serial.calls < _MOST_CALLS, orders):
            self._repeat(call, answers, drawn)
        for position, noise in self._noise.items():
            answers.allow_rounding(position, noise)
        if self._request.reference is None:
            with ThreadPoolExecutor(1) as younger:
                self._on_another_thread(call, answers.loosened(), elder(), "older-thread")
                self._on_another_thread(call, answers.loosened(), younger, "younger-thread")
        return replace(answers, **vars(self.serial.timing))

    def _rehearse(self) -> None:
        request, feeds = self._request, list(self._feeds.values())
        try:
            self.rehearsed = rehearse(
                request.session, feeds, request.feeds.in_place, lessons_beside(request.expected), self._heartbeat.step
            )
        except Exception as error:
            raise GoldenFailureError(Failure("error", str(error))) from None

    def _first_session(self) -> ExpectedOutputs:
        caller, call = self._open(profile=True)
        values = []
        held: Sequence[Any] = ()
        for number, outputs in self.serial.stream(call, self._feeds):
            self.borrows_inputs |= points_into(outputs, self._feeds[number].values())
            values.append([snapshot(output) for output in outputs])
            if number == 0:
                self.profile = end_profile(caller.session)
            else:
                self._check_unchanged(caller.outputs, held, values[number - 1], number - 1)
            held = outputs
        self._check_inputs()
        names, unchecked = (
            [*caller.outputs, *[simulator.SENT] * caller.is_simulated],
            self._request.feeds.random_outputs,
        )
        unchecked += (simulator.SENT,) if unchecked and not self.rehearsed.repeats else ()
        tolerances = [
            _tolerance(column, self._request.rounding, is_random=name in unchecked)
            for name, column in zip(names, zip(*values))
        ]
        return ExpectedOutputs(names, tolerances, values, [], 0.0, 0.0, self.profile.events)

    def _open(self, *, profile: bool) -> tuple[Caller, Sender]:
        spec = self._request.session
        try:
            session = self.serial.open(lambda: create_session(profiled(spec) if profile else spec))
        except Exception as error:
            raise GoldenFailureError(Failure("error", str(error))) from None
        call = make_call("run", caller := caller_of(session, spec, self._request.feeds.in_place))
        return caller, lambda number: call(self._feeds[number])

    def _repeat(self, call: Sender, answers: ExpectedOutputs, order: Sequence[int]) -> None:
        for number, outputs in self.serial.stream(call, order):
            for position, output in enumerate(outputs):
                expected, seen, limit = answers.values[number][position], as_value(output), answers.tolerances[position]
                if matches(expected, seen, limit):
                    continue
                if self._request.session.simulator and _shapes(expected) == _shapes(seen):
                    self._stop_comparing(answers, position)
                    continue
                gap = distance(expected, seen, limit.scale)
                if gap > limit.rounding:
                    self._check_inputs()
                    loose = replace(limit, bound=limit.rounding)
                    raise self._wrong(number, describe(answers.names[position], expected, seen, loose), outputs)
                self._noise[position] = max(gap, self._noise.get(position, 0.0))
        self._check_inputs()

    def _stop_comparing(self, answers: ExpectedOutputs, position: int) -> None:
        """Other work may well give the same numbers, as when a cache hits, and the simulated device cannot tell."""
        answers.tolerances[position] = replace(answers.tolerances[position], random=True)
        name = answers.names[position]
        what = f"the effect of {name if name == simulator.SENT else repr(name)} differing after other calls"
        self.rehearsed = replace(self.rehearsed, unmodelled=(*self.rehearsed.unmodelled, what))

    def _on_another_thread(
        self, call: Sender, answers: ExpectedOutputs, thread: Executor, kind: DifferenceKind
    ) -> None:
        """A thread inherits the processor's floating-point modes from the one that starts it, and ORT sets them."""
        outputs = thread.submit(self.serial.call, call, 0).result()
        if answers.first_wrong(0, outputs) is None:
            return
        difference = answers.explain(0, outputs)[0]
        again, own = thread.submit(self.serial.call, call, 0).result(), self.serial.call(call, 0)
        if answers.first_wrong(0, again) is not None and answers.first_wrong(0, own) is None:
            difference = replace(difference, kind=kind)
        raise self._wrong(0, difference)

    def _check_unchanged(self, names: list[str], held: Sequence[Any], copies: list[Value], number: int) -> None:
        for name, output, copy in zip(names, held, copies):
            if not matches(copy, as_value(output), Tolerance()):
                difference = describe(name, copy, as_value(output), Tolerance())
                raise self._wrong(number, replace(difference, kind="changed-later"))

    def _check_inputs(self) -> None:
        changed = self._guard.changed()
        if changed:
            raise self._wrong(*changed)

    def _wrong(self, number: int, difference: Difference, outputs: Sequence[Any] = ()) -> GoldenFailureError:
        return self.serial.failed(number, failures.wrong_output(difference, outputs))
