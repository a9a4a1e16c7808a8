"""What every experiment on a wrapper starts from: its code, its samples, and the right answers."""

from __future__ import annotations

import contextlib
import functools
import gc
import pickle
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ortstress.protocol.evidence import Failure
from ortstress.protocol.plan import Plan
from ortstress.protocol.wrappers import Address, Doubt, Notebook, Wrapper
from ortstress.worker.devices import simulator
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort import hooks as ort_hooks
from ortstress.worker.ort import own_faults
from ortstress.worker.ort.sessions import blamed_node
from ortstress.worker.scheduling.python import primitives
from ortstress.worker.scheduling.python.shared_state import SharedState
from ortstress.worker.scheduling.python.tracing import SlowTracer, Tracer
from ortstress.worker.scheduling.python.watching import Watcher
from ortstress.worker.subjects.code import draws, missing_waits
from ortstress.worker.subjects.code.answers import Answer, Comparer, answer_of, family_of, finished
from ortstress.worker.subjects.code.batches import Batches, SerialRuns
from ortstress.worker.subjects.code.clocks import TICK_SECONDS, are_constant
from ortstress.worker.subjects.code.files import FileWatch
from ortstress.worker.subjects.code.leeway import Leeway
from ortstress.worker.subjects.code.lifetimes import CallbackWatch
from ortstress.worker.subjects.code.loading import UsersCode, raised_at, users_traceback
from ortstress.worker.subjects.code.misuse import MisuseWatch
from ortstress.worker.subjects.code.own_test import OwnTest, with_result
from ortstress.worker.subjects.code.recording import Recorder
from ortstress.worker.subjects.code.repeated_work import LoadWatch
from ortstress.worker.subjects.code.samples import arguments_of
from ortstress.worker.subjects.code.simulated_runs import SimulatedRuns
from ortstress.worker.subjects.code.web import secrets
from ortstress.worker.subjects.code.web.exchange import Service, TurnedAwayError
from ortstress.worker.subjects.code.web.running import RunningService

#: The slow call that tells a timing from a wrong number may take this long.
_SLOW_CALL_SECONDS = 1.0
#: The user's set-up may be waiting for a download.
_SET_UP_SECONDS = 600.0
#: Collecting garbage takes milliseconds, and only sessions that are slow to make are large.
_COLLECT_ABOVE = 0.05


@dataclass
class Golden:
    #: Sequences of a sample's number and its answer, each from a fresh object. The first begins with every sample.
    streams: list[list[tuple[int, Answer]]] = field(default_factory=list)
    samples: int = 0
    stateful: bool = False
    on_a_device: bool = False
    slowest_call: float = 0.0
    make_seconds: float = 0.0
    drawn: draws.Drawn = field(default_factory=dict)
    model_runs: SerialRuns = field(default_factory=dict)
    #: The models that an object's calls open once in all, each with the place.
    opened_once: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Outcome:
    sample: int
    #: None for a call of a shared stateful object, until an order has been found for them all.
    expected: Answer | None
    #: An answer, or what was raised.
    seen: Answer | BaseException
    start: float
    end: float


class Workspace:
    def __init__(self, wrapper: Wrapper, heartbeat: Heartbeat) -> None:
        self.wrapper, self.heartbeat = wrapper, heartbeat
        self.notebook, self._saving = Notebook.of(wrapper), threading.RLock()
        self.recorder = Recorder(Path(wrapper.scratch), self.notebook, self.save_notebook)
        self.misuse = MisuseWatch(self.notebook, self.save_notebook)
        self.draws, self._callbacks = draws.Draws(self._random_outputs_of), CallbackWatch(self._note_orphans)
        self.batches = Batches(self.notebook, self.save_notebook, self.recorder.model_of)
        self.files = FileWatch(self.notebook, self.save_notebook, Path(wrapper.scratch).parent)
        self.loads = LoadWatch(self.notebook, self.save_notebook)
        own_faults.witnesses[:] = [self._note_own_fault]
        primitives.install()
        ort_hooks.install()
        ort_hooks.listeners[:] = [
            self.recorder,
            self.misuse,
            self.draws,
            self.batches,
            self._callbacks,
            self.files,
            self.loads,
        ]
        self._device: SimulatedRuns | None = None
        if wrapper.device:
            self._device = SimulatedRuns(wrapper.device, self.recorder, wrapper.lessons_file, heartbeat.step)
            ort_hooks.listeners.append(self._device)
            missing_waits.install()
        self.code = UsersCode(wrapper)
        self.golden = pickle.loads(wrapper.golden_file.read_bytes()) if wrapper.golden_file.exists() else Golden()
        self.own_test = OwnTest(self.code, wrapper.compare) if wrapper.compare else None
        self._leeway: Leeway | None = None
        self.allow_for_batches()
        self.forget_new_draws()
        #: What calls have been seen to write.
        self._written: dict[str, set[str]] = {}
        #: No object has been made since the code was imported.
        self._is_untouched = True
        self._newest: list[Callable[..., Any]] = []

    @functools.cached_property
    def samples(self) -> list[bytes]:
        stored: list[bytes] = pickle.loads(self.wrapper.samples_file.read_bytes())
        for one in stored if self.is_a_service else ():
            secrets.remember(pickle.loads(one))
        return stored

    @property
    def is_a_service(self) -> bool:
        return any(isinstance(one, Service) for one in self._newest)

    @property
    def comparer(self) -> Comparer:
        return Comparer(self.notebook, self._excuses, on_a_device=self.golden.on_a_device)

    def _excuses(self, expected: Answer, seen: Answer, wrong: list[str]) -> bool:
        return self.own_test is not None and self.own_test.accepts(expected, seen)

    def allow_for_batches(self) -> None:
        """From the golden runs as they stand. The user's own test gets the results as they are."""
        golden, self._leeway = self.golden, None
        applies = bool(golden.streams) and not (golden.stateful or self.own_test)
        self.batches.start_from(golden.model_runs if applies else {}, is_learning=False)
        if applies:
            right = [answer for _, answer in golden.streams[0][: golden.samples]]
            is_running = isinstance(self.wrapper.make, Address)
            self._leeway = Leeway(self.notebook, self.save_notebook, right, is_out_of_sight=is_running)

    def wrong_parts(self, expected: Answer, seen: Answer) -> list[str]:
        """Of a call that may have met others."""
        wrong, leeway = self.comparer.wrong_parts(expected, seen), self._leeway
        is_excused = wrong and leeway and leeway.excuses(expected, seen, wrong, on_a_device=self.golden.on_a_device)
        return [] if is_excused else wrong

    def watcher_of(self, target: Callable[..., Any]) -> Watcher:
        return Watcher(SharedState(target, self._written))

    def import_anew_for_the_next_object(self) -> None:
        self._is_untouched = False

    def save_notebook(self) -> None:
        with self._saving:
            self.notebook.save(self.wrapper)

    def forget_new_draws(self) -> None:
        """A stateful object sends other feeds in every order of its calls, which must repeat when that is played."""
        self.draws.drawn, self.draws.keeps_new_draws = dict(self.golden.drawn), self.golden.stateful

    def _random_outputs_of(self, session: Any) -> tuple[str, Collection[str]]:
        model = self.recorder.model_of(session) if self.notebook.random_outputs else ""
        names = self.notebook.random_outputs.get(model, ())
        return model, [one.name for one in session.get_outputs()] if names is None else names

    def _note_own_fault(self, doing: str, traceback: str) -> None:
        if doing not in self.notebook.own_faults:
            self.notebook.own_faults[doing] = traceback
            self.save_notebook()

    def _note_orphans(self, has_some: bool) -> None:
        self.notebook.has_orphaned_callback = has_some
        self.save_notebook()

    def fresh_objects(self, count: int, *, starts: bool = True) -> list[Callable[..., Any]]:
        """From code that was imported anew. They share whatever it keeps in globals and classes."""
        self._callbacks.wait()
        while self._newest:
            if isinstance(older := self._newest.pop(), Service):
                older.close()
            del older
        self.notebook.remove_created_files()
        if not self._is_untouched:
            self.code.forget()
            if self.own_test:
                self.own_test.find_anew()
        if self.golden.make_seconds > _COLLECT_ABOVE:
            gc.collect()
        self._is_untouched = False
        return [self.another_object(starts=starts) for _ in range(count)]

    def another_object(self, *, starts: bool = True) -> Callable[..., Any]:
        """``starts``: an app's lifespan begins now. Under a server that preloads, it begins after the fork."""
        make = self.wrapper.make
        self._newest.append(
            RunningService(make.url, self.heartbeat.step) if isinstance(make, Address) else self.code.make(make)
        )
        if starts and isinstance(self._newest[-1], Service):
            self._newest[-1].start()
        self.loads.new_object()
        self.heartbeat.step()
        return self._newest[-1]

    def call(
        self,
        target: Callable[..., Any],
        sample: int,
        tracer: Tracer | None = None,
        lock: Any = None,
        *,
        copies: bool = False,
    ) -> Answer | BaseException:
        positional, keywords = arguments_of(self.samples[sample])

        given = (*positional, *keywords.values())

        def call() -> Any:
            with lock or contextlib.nullcontext():
                self.misuse.new_call()
                draws.new_call()
                result = finished(target(*positional, **keywords))
                return self._answer_of(result, given) if copies else result

        try:
            result = tracer.follow(call) if tracer else call()
            answer: Answer = result if copies else self._answer_of(result, given)
        except TurnedAwayError as error:
            self.notebook.turned_away = str(error)
            self.save_notebook()
            return error
        except (Exception, SystemExit) as error:
            return self._unordered_work() or error
        return self._unordered_work() or answer

    def finish_rehearsing(self) -> None:
        if self._device:
            self._device.rehearse_the_rest()
            self._unordered_work()

    def _unordered_work(self) -> BaseException | None:
        """On the simulated device, since the last call of any thread."""
        if self._device is None:
            return None
        (unmodelled, doubts, _), notebook = simulator.take_notes(), self.notebook
        unmodelled |= self._device.unmodelled
        if unmodelled - notebook.unmodelled or doubts - notebook.device_doubts:
            notebook.unmodelled, notebook.device_doubts = (
                notebook.unmodelled | unmodelled,
                notebook.device_doubts | doubts,
            )
            self.save_notebook()
        return simulator.take_unordered()

    def _answer_of(self, result: Any, given: tuple[Any, ...]) -> Answer:
        answer = answer_of(result, given)
        return with_result(answer, given if result is None else result) if self.own_test else answer

    def failure_of(self, outcome: Outcome) -> Failure | None:
        seen, expected = outcome.seen, outcome.expected
        if isinstance(seen, BaseException):
            return replace(raised(seen), input=outcome.sample)
        if expected is None or not (wrong := self.wrong_parts(expected, seen)):
            return None
        if self.notebook.doubt is None and all(path in seen and seen[path].size == 1 for path in wrong):
            self.notebook.doubt = Doubt(tuple(wrong), outcome.sample, outcome.end - outcome.start)
            self.save_notebook()
        known = self.golden.streams[0][: self.golden.samples] if not self.golden.stateful else []
        others = [number for number, answer in known if not self.comparer.wrong_parts(answer, seen)]
        difference = self.comparer.difference(wrong[0], expected, seen)
        other = others[0] if len(others) == 1 else None
        return Failure("wrong-output", "", input=outcome.sample, difference=difference, answers_input=other)

    def is_only_timing(self, doubt: Doubt) -> bool:
        """Whether its parts differ between a quick call and a slow one. Damage that outlives a process spoils both."""
        quick = self.call(self.fresh_objects(1)[0], doubt.sample)
        if isinstance(quick, BaseException):
            return False
        self.look_for_timings(doubt.sample, quick, min(doubt.seconds, _SLOW_CALL_SECONDS), _SLOW_CALL_SECONDS)
        left = [path for path in doubt.parts if family_of(path) not in self.notebook.left_out]
        if left and are_constant(left, [answer for _, answer in self.golden.streams[0][: self.golden.samples]]):
            self.look_for_timings(doubt.sample, quick, 0.0, 0.0, age=TICK_SECONDS)
        return all(family_of(path) in self.notebook.left_out for path in doubt.parts)

    def look_for_timings(
        self, sample: int, expected: Answer, pause: float, most_seconds: float, age: float = 0.0
    ) -> None:
        """They are left out from now on. On a thread of its own, whose name may be in the result too."""
        (target,) = self.fresh_objects(1)
        time.sleep(age)
        seen: list[Any] = []
        thread = threading.Thread(
            target=lambda: seen.append(self.call(target, sample, SlowTracer(pause, most_seconds)))
        )
        thread.start()
        thread.join()
        if not isinstance(seen[0], BaseException):
            self.comparer.learn_from(expected, seen[0])
            self.save_notebook()
        self.heartbeat.step()


_current: list[Workspace] = []


def workspace_for(wrapper: Wrapper, heartbeat: Heartbeat) -> Workspace:
    """A worker serves only one wrapper."""
    heartbeat.vitals.idle_patience = _SET_UP_SECONDS
    if not _current:
        _current.append(Workspace(wrapper, heartbeat))
    vars(_current[0].notebook).update(vars(Notebook.of(wrapper)))  # The harness writes in it too.
    return _current[0]


class Client:
    """One thread's use of an object. A stateful one of its own gets a golden stream, whatever sample is asked for."""

    def __init__(
        self,
        workspace: Workspace,
        target: Callable[..., Any],
        stream: int,
        log: list[Outcome] | None,
        lock: Any,
        copies: bool,
    ) -> None:
        self._workspace, self.target, self._lock, self._copies = workspace, target, lock, copies
        #: Of a shared stateful object: the calls that have returned, those of its other clients too.
        self.log = log
        self._follows_a_stream = workspace.golden.stateful and log is None
        self._stream: Sequence[tuple[int, Answer]] = workspace.golden.streams[
            stream % 2 if self._follows_a_stream else 0
        ]
        self._position = 0

    @property
    def calls_left(self) -> float:
        return len(self._stream) - self._position if self._follows_a_stream else float("inf")

    def send(self, sample: int, tracer: Tracer | None = None) -> Outcome:
        sample, expected = self._stream[self._position if self._follows_a_stream else sample]
        self._position += 1
        start = time.perf_counter()
        seen = self._workspace.call(self.target, sample, tracer, self._lock, copies=self._copies)
        outcome = Outcome(sample, expected if self.log is None else None, seen, start, time.perf_counter())
        if self.log is not None:
            self.log.append(outcome)
        return outcome


def clients_of(workspace: Workspace, targets: Sequence[Callable[..., Any]], count: int, plan: Plan) -> list[Client]:
    lock = threading.Lock() if plan.scenario.locked else None
    log: list[Outcome] | None = [] if plan.scenario.sharing == "shared" and workspace.golden.stateful else None
    return [Client(workspace, targets[at % len(targets)], at, log, lock, plan.copies_result) for at in range(count)]


def raised(error: BaseException) -> Failure:
    if isinstance(error, simulator.UnorderedError):
        return missing_waits.as_failure(error)
    node, operator = blamed_node(str(error))
    message, stacks = map(secrets.hidden, (f"{type(error).__name__}: {error}", users_traceback(error)))
    return Failure("error", message, node=node, operator=operator, stacks=stacks, place=raised_at(error))
