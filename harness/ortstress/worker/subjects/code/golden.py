"""A wrapper's golden runs: fresh objects on one thread, in the same order and in others."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Failure, GoldenReport
from ortstress.protocol.plan import CPU, CallStyle
from ortstress.protocol.replies import UsersError
from ortstress.protocol.requests import PICKLE_PROTOCOL
from ortstress.protocol.wrappers import Address, WrapperGolden
from ortstress.worker.engine.golden import GoldenFailureError, Sender, SerialRuns, random_orders
from ortstress.worker.ort.hooks import listening
from ortstress.worker.subjects.code.answers import UNREADABLE, Answer, family_of
from ortstress.worker.subjects.code.clocks import timestamps_in
from ortstress.worker.subjects.code.lifetimes import InputWatch
from ortstress.worker.subjects.code.web import statuses
from ortstress.worker.subjects.code.workspace import Golden, Workspace, raised

#: A stream goes over the samples again and again while that is quick, as state may show only after some calls.
_STREAM_SECONDS, _LONGEST_STREAM = 0.04, 200
_FEWEST_SAMPLES = 3
#: So few numbers that differ between serial runs may be timings. More are the answer itself.
_FEW = 16
#: Enough for a timing in whole milliseconds to move.
_PAUSE, _PAUSING_SECONDS = 0.003, 0.06
#: A first call that fills a cache on disk is made dozens of times.
_SLOWEST_COLD_CALL = 5.0

Stream = list[tuple[int, Answer]]


def make_golden_runs(workspace: Workspace, seconds: float, searching_seconds: float) -> WrapperGolden:
    runs = _GoldenRuns(workspace)
    try:
        with listening(runs.inputs):
            runs.make(seconds, searching_seconds)
        failure = None
    except GoldenFailureError as failed:
        failure = failed.failure
    if failure and workspace.notebook.turned_away:
        raise UsersError(
            f"With one request at a time, {workspace.notebook.turned_away}. Check that it is running and ready, and "
            "lift any limit on the rate of requests."
        )
    golden = workspace.golden
    workspace.allow_for_batches()
    golden.slowest_call, golden.make_seconds = runs.serial.timing.slowest_call, runs.serial.timing.load_seconds
    golden.drawn = workspace.draws.drawn
    workspace.wrapper.golden_file.write_bytes(pickle.dumps(golden, PICKLE_PROTOCOL))
    workspace.save_notebook()
    answers = [answer for _, answer in golden.streams[0]] if golden.streams else []
    unseen = _unreadable(answers) or (_mostly_left_out(answers[0], workspace.notebook.left_out) if answers else "")
    refused = statuses.refused(answers[: golden.samples]) if workspace.is_a_service else {}
    if refused and len(refused) == golden.samples:
        unseen = statuses.none_accepted(answers[0])
    elif golden.stateful and isinstance(workspace.wrapper.make, Address):
        unseen = f"{runs.history_parts[0]} depends on earlier requests, and a running service cannot be made anew"
    # A refusal often quotes its request, and so depends on the input although no model has run.
    answers = [answer for at, answer in enumerate(answers) if at % golden.samples not in refused]
    report = GoldenReport(
        runs.serial.calls,
        failure,
        sensitive=not unseen and any(workspace.comparer.wrong_parts(answers[0], other) for other in answers[1:]),
        unseen=unseen,
        call_seconds=golden.slowest_call,
        load_seconds=golden.make_seconds,
        unmodelled=tuple(sorted(workspace.notebook.unmodelled)),
    )
    sessions, dead_inputs = tuple(workspace.notebook.sessions.values()), tuple(sorted(runs.dead_inputs))
    return WrapperGolden(
        report,
        golden.samples,
        runs.history_parts,
        runs.state,
        sessions,
        runs.disturbance,
        dead_inputs,
        tuple(refused.items()),
    )


def _unreadable(answers: Sequence[Answer]) -> str:
    parts = (
        f"ortstress cannot read {path.removesuffix(UNREADABLE)} ({error}); return arrays, numbers or text in its place"
        for answer in answers
        for path, error in answer.items()
        if path.endswith(UNREADABLE)
    )
    return next(parts, "")


def _mostly_left_out(answer: Answer, left_out: set[str]) -> str:
    """What remains of it may be only an echo of the input."""
    gone = {family_of(path): part.size for path, part in answer.items() if family_of(path) in left_out}
    kept = [part.size for path, part in answer.items() if family_of(path) not in left_out]
    if not gone or (kept and max(gone.values()) <= max(*kept, _FEW)):
        return ""
    return (
        f"{', '.join(sorted(gone))} differs between serial runs, which leaves too little to compare; "
        "seed it, or return the parts that repeat"
    )


class _GoldenRuns:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._golden = workspace.golden = Golden()
        workspace.allow_for_batches()
        workspace.batches.start_from(self._golden.model_runs, is_learning=True)
        workspace.draws.drawn, workspace.draws.keeps_new_draws = {}, True
        self.inputs = InputWatch()
        self.dead_inputs: set[CallStyle] = set()
        self.disturbance: Failure | None = None
        self.serial = SerialRuns(workspace.heartbeat, raised)
        self.state: tuple[str, ...] = ()
        self.history_parts: tuple[str, ...] = ()

    def make(self, seconds: float, searching_seconds: float) -> None:
        workspace, golden = self._workspace, self._golden
        forward = self._first_stream(seconds)
        if workspace.own_test:
            for _, answer in forward[: golden.samples]:
                workspace.own_test.check(answer)
        golden.on_a_device = any(one.spec.provider != CPU for one in workspace.notebook.sessions.values())
        order = [sample for sample, _ in forward]
        golden.streams = [forward]
        workspace.notebook.left_out |= timestamps_in([answer for _, answer in forward[: golden.samples]])
        self.serial.forget_timings()  # The first calls of a process are slow.
        draws = len(workspace.draws.drawn)
        for (_, first), (_, second) in zip(forward, self._stream(order)):
            workspace.comparer.learn_from(first, second)
        workspace.draws.missed_one |= len(workspace.draws.drawn) > draws  # The same calls sent other feeds.
        workspace.look_for_timings(*forward[0], _PAUSE, _PAUSING_SECONDS)
        # Backwards, and its first sample twice, so that each sample meets another history.
        backward = self._stream([golden.samples - 1, *(golden.samples - 1 - sample for sample in order)])
        golden.streams.append(backward)
        varying = self._without_clocks(self._depending_on_history(forward + backward), forward)
        if workspace.draws.missed_one:  # Fresh sessions draw the same numbers in turn, which looks like state.
            workspace.notebook.left_out |= varying
        elif varying:
            self.history_parts = tuple(sorted(varying - self._leave_out_bookkeeping(varying)))
        self.history_parts = self.history_parts or self._search_for_state(forward, searching_seconds)
        golden.stateful = bool(self.history_parts)
        if golden.stateful:
            self._find_the_state()
            self.disturbance = self._alternate_two_objects()
        else:
            golden.streams = [forward[: golden.samples]]
        if self.inputs.borrowing:
            self._let_inputs_die(forward)

    def _first_stream(self, seconds: float) -> Stream:
        workspace = self._workspace
        (target,) = self.serial.open(lambda: workspace.fresh_objects(1))
        self._golden.make_seconds = self.serial.timing.load_seconds
        stream: Stream = []
        workspace.recorder.is_on, deadline = True, time.perf_counter() + seconds
        workspace.loads.learn()
        try:
            with workspace.files.watching():
                for sample in range(len(workspace.samples)):
                    stream.append((sample, self._call(target, sample)))
                    if len(stream) >= _FEWEST_SAMPLES and time.perf_counter() > deadline:
                        break
        finally:
            workspace.recorder.is_on = False
            self._settle_files()
        workspace.finish_rehearsing()
        self._golden.samples, deadline = len(stream), time.perf_counter() + _STREAM_SECONDS
        while len(stream) < _LONGEST_STREAM and time.perf_counter() < deadline:
            sample = len(stream) % self._golden.samples
            stream.append((sample, self._call(target, sample)))
        self._golden.opened_once = workspace.loads.opened_once()
        return stream

    def _settle_files(self) -> None:
        notebook = self._workspace.notebook
        notebook.created_files = tuple(filter(os.path.lexists, notebook.created_files))
        if notebook.created_files and self._workspace.files.has_connected:
            notebook.why_files_stay = "they may be downloads, which would be repeated for every fresh object"
        elif notebook.created_files and self.serial.timing.slowest_call > _SLOWEST_COLD_CALL:
            notebook.why_files_stay = "making them again for every fresh object would take too long"
        self._workspace.save_notebook()

    def _stream(self, order: Sequence[int]) -> Stream:
        return list(self.serial.stream(self._sender(*self._workspace.fresh_objects(1)), order))

    def _sender(self, target: Callable[..., Any]) -> Sender:
        def send(sample: int) -> Answer:
            if isinstance(seen := self._workspace.call(target, sample), BaseException):
                raise seen
            return seen

        return send

    def _call(self, target: Callable[..., Any], sample: int) -> Answer:
        answer: Answer = self.serial.call(self._sender(target), sample)
        return answer

    def _depending_on_history(self, calls: Stream) -> set[str]:
        first: dict[int, Answer] = {}
        differing = (
            self._workspace.comparer.beyond_rounding(first.setdefault(sample, seen), seen) for sample, seen in calls
        )
        return {family_of(path) for paths in differing for path in paths}

    def _search_for_state(self, forward: Stream, seconds: float) -> tuple[str, ...]:
        """The parts that some other order changes, and changes in the same way when it is sent again."""
        comparer = self._workspace.comparer
        for order in random_orders(range(self._golden.samples), 2 * len(forward), 0, time.perf_counter() + seconds):
            if varying := self._depending_on_history(forward + (stream := self._stream(order))):
                again = zip(stream, self._stream(order))
                repeats = not any(comparer.beyond_rounding(first, second) for (_, first), (_, second) in again)
                return tuple(sorted(self._without_clocks(varying, forward))) if repeats else ()
        return ()

    def _without_clocks(self, varying: set[str], forward: Stream) -> set[str]:
        """One that has ticked between two streams looks like state, but has moved for a fresh object too."""
        notebook, (sample, first) = self._workspace.notebook, forward[0]
        for _, again in self._stream([sample]) if varying else ():
            moved = self._workspace.comparer.wrong_parts(first, again)
            notebook.left_out |= {family_of(path) for path in moved if path in first and first[path].size == 1}
        return varying - notebook.left_out

    def _leave_out_bookkeeping(self, varying: set[str]) -> set[str]:
        """Such as a request's number, or whether a cache hit: other samples in the same order give the same.

        It counts as that only beside an answer that depends on the input and not on the history.
        """
        comparer, last, by_input = self._workspace.comparer, self._golden.samples - 1, set[str]()
        for stream in list(self._golden.streams):
            mirrored = self._stream([last - sample for sample, _ in stream])
            for (_, one), (_, other) in zip(stream, mirrored):
                by_input.update(map(family_of, comparer.wrong_parts(one, other)))
        bookkeeping = varying - by_input if by_input - varying else set()
        self._workspace.notebook.left_out |= bookkeeping
        return bookkeeping

    def _find_the_state(self) -> None:
        (target,) = self._workspace.fresh_objects(1)
        self._call(target, 0)
        for sample in (1, 2):  # The first shows where to look.
            watcher = self._workspace.watcher_of(target)
            self._workspace.call(target, sample % self._golden.samples, watcher)
        self.state = tuple({one.what: f"{one.what} ({one.place.line})" for one in watcher.trace.writes}.values())

    def _alternate_two_objects(self) -> Failure | None:
        """An object for each stream is no help when the state is in a global or a class."""
        targets = self._workspace.fresh_objects(2)
        calls = (one for pair in zip(*self._golden.streams) for one in zip(targets, pair))
        return self._first_failure(calls)

    def _let_inputs_die(self, stream: Stream) -> None:
        """So far the arrays that ORT goes on using were kept alive for it. Does the wrapper get by without that?"""
        self.inputs.treatment, (target,) = "spoil", self._workspace.fresh_objects(1)
        failure = self._first_failure((target, call) for call in stream)
        self.dead_inputs = self.inputs.outlived | (self.inputs.borrowing & {"temporaries"} if failure else set())
        if failure and self.dead_inputs:
            raise GoldenFailureError(replace(failure, call=self.serial.calls))

    def _first_failure(self, calls: Iterable[tuple[Callable[..., Any], tuple[int, Answer]]]) -> Failure | None:
        comparer = self._workspace.comparer
        for target, (sample, expected) in calls:
            try:
                seen = self._call(target, sample)
            except GoldenFailureError as failed:
                return failed.failure
            if wrong := comparer.beyond_rounding(expected, seen):
                return Failure(
                    "wrong-output", "", input=sample, difference=comparer.difference(wrong[0], expected, seen)
                )
        return None
