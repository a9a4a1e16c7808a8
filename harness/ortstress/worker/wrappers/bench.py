"""What every experiment on a wrapper starts from: its code, its samples, and the right answers."""

from __future__ import annotations

import contextlib
import functools
import gc
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortstress.protocol.evidence import Failure
from ortstress.protocol.wrappers import Notebook, Wrapper
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.sessions import blamed_node
from ortstress.worker.wrappers import ort_hooks
from ortstress.worker.wrappers.answers import Answer, Comparer, answer_of, finished
from ortstress.worker.wrappers.loading import UsersCode, users_traceback
from ortstress.worker.wrappers.misuse import MisuseWatch
from ortstress.worker.wrappers.recording import Recorder
from ortstress.worker.wrappers.samples import arguments_of
from ortstress.worker.wrappers.shared_state import SharedState
from ortstress.worker.wrappers.tracing import Dawdler, Tracer, Watcher

#: The slow call that tells a timing from a wrong number may take this long.
_DAWDLING_SECONDS = 1.0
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


@dataclass(frozen=True)
class Outcome:
    sample: int
    expected: Answer
    #: An answer, or what was raised.
    seen: Answer | BaseException
    seconds: float


class Bench:
    def __init__(self, wrapper: Wrapper, heartbeat: Heartbeat) -> None:
        self.wrapper, self.heartbeat = wrapper, heartbeat
        self.notebook, self._saving = Notebook.of(wrapper), threading.Lock()
        self.recorder, self.misuse = Recorder(Path(wrapper.scratch)), MisuseWatch(self.notebook, self.save_notebook)
        ort_hooks.install()
        ort_hooks.listeners[:] = [self.recorder, self.misuse]
        self.code = UsersCode(wrapper)
        self.golden = pickle.loads(wrapper.golden_file.read_bytes()) if wrapper.golden_file.exists() else Golden()
        #: The paths of what calls have been seen to write.
        self._written: set[str] = set()
        #: No object has been made since the code was imported.
        self._is_untouched = True

    @functools.cached_property
    def samples(self) -> list[bytes]:
        stored: list[bytes] = pickle.loads(self.wrapper.samples_file.read_bytes())
        return stored

    @property
    def comparer(self) -> Comparer:
        return Comparer(self.notebook, on_a_device=self.golden.on_a_device)

    def watcher_of(self, target: Callable[..., Any]) -> Watcher:
        return Watcher(SharedState(target, self._written))

    def save_notebook(self) -> None:
        with self._saving:
            self.notebook.save(self.wrapper)

    def fresh_objects(self, count: int) -> list[Callable[..., Any]]:
        """From code that was imported anew. They share whatever it keeps in globals and classes."""
        if not self._is_untouched:
            self.code.forget()
        if self.golden.make_seconds > _COLLECT_ABOVE:
            gc.collect()
        self._is_untouched, made = False, []
        for _ in range(count):
            made.append(self.code.make())
            self.heartbeat.step()
        return made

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
                result = finished(target(*positional, **keywords))
                return answer_of(result, given) if copies else result

        try:
            result = tracer.follow(call) if tracer else call()
            answer: Answer = result if copies else answer_of(result, given)
        except (Exception, SystemExit) as error:
            return error
        return answer

    def failure_of(self, outcome: Outcome) -> Failure | None:
        seen, expected = outcome.seen, outcome.expected
        if isinstance(seen, BaseException):
            return raised(seen, outcome.sample)
        wrong = self.comparer.wrong_parts(expected, seen)
        if not wrong:
            return None
        known = self.golden.streams[0][: self.golden.samples] if not self.golden.stateful else []
        others = [number for number, answer in known if not self.comparer.wrong_parts(answer, seen)]
        difference = self.comparer.difference(wrong[0], expected, seen)
        other = others[0] if len(others) == 1 else None
        return Failure("wrong-output", "", input=outcome.sample, difference=difference, answers_input=other)

    def is_only_timing(self, outcome: Outcome) -> bool:
        """Whether what is wrong in it also differs in a call that is merely slow. Such parts are then left out."""
        seen = outcome.seen
        if isinstance(seen, BaseException):
            return False
        wrong = self.comparer.wrong_parts(outcome.expected, seen)
        if all(path in seen and seen[path].size == 1 for path in wrong):
            self.look_for_timings(min(outcome.seconds, _DAWDLING_SECONDS), _DAWDLING_SECONDS)
        return not self.comparer.wrong_parts(outcome.expected, seen)

    def look_for_timings(self, pause: float, most_seconds: float) -> None:
        """On a thread of its own, whose name may be in the result too."""
        (target,), (sample, expected) = self.fresh_objects(1), self.golden.streams[0][0]
        seen: list[Any] = []
        thread = threading.Thread(target=lambda: seen.append(self.call(target, sample, Dawdler(pause, most_seconds))))
        thread.start()
        thread.join()
        if not isinstance(seen[0], BaseException):
            self.comparer.learn_from(expected, seen[0])
            self.save_notebook()
        self.heartbeat.step()


class Client:
    """One thread's use of an object. Of a stateful one it sends its stream, whatever sample it is asked for."""

    def __init__(self, bench: Bench, target: Callable[..., Any], stream: int, lock: Any, *, copies: bool) -> None:
        self._bench, self.target, self._lock, self._copies = bench, target, lock, copies
        self._stream: Sequence[tuple[int, Answer]] = bench.golden.streams[stream % 2 if bench.golden.stateful else 0]
        self._position = 0

    @property
    def calls_left(self) -> float:
        return len(self._stream) - self._position if self._bench.golden.stateful else float("inf")

    def send(self, sample: int, tracer: Tracer | None = None) -> Outcome:
        sample, expected = self._stream[self._position if self._bench.golden.stateful else sample]
        self._position += 1
        start = time.perf_counter()
        seen = self._bench.call(self.target, sample, tracer, self._lock, copies=self._copies)
        return Outcome(sample, expected, seen, time.perf_counter() - start)


def clients_for(bench: Bench, count: int, lock: Any, *, share: bool, copies: bool) -> list[Client]:
    targets = bench.fresh_objects(1 if share else count)
    return [Client(bench, targets[at % len(targets)], at, lock, copies=copies) for at in range(count)]


def raised(error: BaseException, sample: int) -> Failure:
    node, operator = blamed_node(str(error))
    message = f"{type(error).__name__}: {error}"
    return Failure("error", message, input=sample, node=node, operator=operator, stacks=users_traceback(error))
