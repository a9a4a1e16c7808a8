"""The workers of one interpreter, each reused for as long as it can be trusted."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, cast

import psutil

from ortstress.protocol.evidence import Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import CPU
from ortstress.protocol.replies import Refused
from ortstress.protocol.requests import Reply, Request
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.logs import with_log
from ortstress.runtime.supervisor import Death, Worker

#: A worker that has grown past this gives its memory back between cases, by ending.
_RETIRE_BYTES = 1 << 30
#: Scenarios alternate among a few kinds of worker, and starting one costs more than most turns.
_MOST_WORKERS = 3


@dataclass(frozen=True)
class _Kind:
    """What a process cannot undo once a request has set it up, so that requests which differ in it need their own."""

    environment: tuple[tuple[str, str], ...] = ()
    lasting: tuple[object, ...] = ()

    @classmethod
    def of(cls, request: Request[Reply]) -> Self:
        lasting = set[object]()
        for spec in request.sessions():
            # A global thread pool, an allocator and memory that sessions share all last as long as the process.
            lasting.update(spec.shares)
            if {"initializers", "prepacked"} & set(spec.shares) or spec.source.endswith("bytes"):
                lasting.add(spec.model)
            if spec.simulator:
                lasting.add((spec.simulator, spec.hardware))
            # Only a process's first session sets the mode of the thread that opens it.
            if spec.options.get("session.set_denormal_as_zero") == "1":
                lasting.add("denormals")
            # A library of custom operators remembers one copy of the runtime, and the C API is another.
            if spec.custom_ops and spec.through_c:
                lasting.add("the C API")
        return cls(tuple(sorted(request.worker_environment().items())), tuple(sorted(map(str, lasting))))


@dataclass
class _Slot:
    worker: Worker
    served: set[str] = field(default_factory=set)


class WorkerPool:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.on_calls: Callable[[int], None] = lambda calls: None
        self.on_checkpoint: Callable[[str, psutil.Process], None] = lambda moment, process: None
        #: How long a provider other than the CPU took to start, and how long it may take before that is a hang.
        self.provider_start = 0.0
        self.start_seconds = 0.0
        self._scratch = tempfile.TemporaryDirectory(prefix="ortstress-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)
        #: Unwound once the workers have ended, while the scratch folder is still there.
        self.at_exit = contextlib.ExitStack()
        self._folders: list[Path] = []
        #: The one that was used last is last.
        self._slots: dict[_Kind, _Slot] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_workers()
        self.at_exit.close()
        self._scratch.cleanup()

    def new_folder(self) -> Path:
        self._folders.append(Path(tempfile.mkdtemp(dir=self.scratch)))
        return self._folders[-1]

    @contextlib.contextmanager
    def forgetting_new_folders(self) -> Iterator[None]:
        older = len(self._folders)
        yield
        while len(self._folders) > older:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)

    def start_worker(self, environment: Mapping[str, str] | None = None) -> None:
        """Without waiting for it."""
        self._slot(_Kind(tuple(sorted((environment or {}).items()))))

    def discard_workers(self) -> None:
        """The next request gets a process that has run nothing."""
        for kind in list(self._slots):
            self._discard(kind)

    def retire_large_workers(self) -> None:
        for kind, slot in list(self._slots.items()):
            if slot.worker.resident_bytes() > _RETIRE_BYTES:
                self._discard(kind)

    def resident_bytes(self) -> int:
        return next((slot.worker.resident_bytes() for slot in reversed(self._slots.values())), 0)

    def last_log(self) -> str:
        return next((slot.worker.log() for slot in reversed(self._slots.values())), "")

    def has_only_served(self, model: str) -> bool:
        return all(slot.served <= {model} for slot in self._slots.values())

    def ask(self, request: Request[Reply], *, fresh: bool = False) -> Reply | Death:
        """A worker that has seen a failure may be damaged, so it is never used again."""
        kind = _Kind.of(request)
        if fresh and kind in self._slots and self._slots[kind].served:
            self._discard(kind)
        slot = self._slot(kind)
        slot.served.update(spec.model for spec in request.sessions())
        on_a_device = any(spec.provider != CPU for spec in request.sessions())
        reply: object = slot.worker.ask(request, self.on_calls, self.on_checkpoint, self.start_seconds * on_a_device)
        if isinstance(reply, Refused) and reply.poisoned:
            reply = Death(with_log(Failure("error", reply.message), slot.worker.log()), Events(1))
        elif isinstance(reply, Evidence | GoldenReport) and reply.failure:
            reply = replace(reply, failure=with_log(reply.failure, slot.worker.log()))
        failed = isinstance(reply, Evidence | GoldenReport) and reply.failure and not request.leaves_worker_untouched
        if failed or isinstance(reply, Death):
            self._discard(kind)
        return cast("Reply | Death", reply)

    def _slot(self, kind: _Kind) -> _Slot:
        slot = self._slots.pop(kind, None)
        if slot is None:
            self.retire_large_workers()
            for idle in list(self._slots)[: 1 - _MOST_WORKERS]:
                self._discard(idle)
            slot = _Slot(Worker(self.runtime, self.scratch, dict(kind.environment)))
        self._slots[kind] = slot
        return slot

    def _discard(self, kind: _Kind) -> None:
        self._slots.pop(kind).worker.close()
