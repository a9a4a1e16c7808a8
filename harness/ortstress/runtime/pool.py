"""Where requests run: one runtime, a scratch folder, and a worker that is reused for as long as it can be trusted."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psutil

from ortstress.config.providers import Provider
from ortstress.errors import SetupError
from ortstress.protocol.evidence import Installation
from ortstress.protocol.plan import API, ARRANGEMENT_OPTIONS, SHARE, SOURCE, Describe, Inspect, SessionSpec, Try
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.supervisor import Death, Worker

#: A worker that has grown past this gives its memory back between cases, by ending.
_RETIRE_BYTES = 1 << 30


class WorkerPool:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.on_calls: Callable[[int], None] = lambda calls: None
        self.on_checkpoint: Callable[[str, psutil.Process], None] = lambda moment, process: None
        self._scratch = tempfile.TemporaryDirectory(prefix="ortstress-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)
        self._worker: Worker | None = None
        self._served: set[str] = set()
        self._kind: object = None
        self._parked: tuple[object, Worker, set[str]] | None = None
        self._installation: Installation | None = None
        self.has_used_c_api = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_worker()
        self._scratch.cleanup()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def start_worker(self) -> Worker:
        if self._worker is None:
            self._worker = Worker(self.runtime, self.scratch)
        return self._worker

    def discard_worker(self) -> None:
        """The next request gets a process that has run nothing."""
        workers = [self._worker, self._parked[1] if self._parked else None]
        self._worker, self._parked, self._served = None, None, set()
        for worker in filter(None, workers):
            worker.close()

    def retire_if_large(self) -> None:
        if self.resident_bytes() > _RETIRE_BYTES:
            self.discard_worker()

    def resident_bytes(self) -> int:
        return self._worker.resident_bytes() if self._worker else 0

    def last_log(self) -> str:
        return self._worker.log() if self._worker else ""

    def has_only_served(self, model: str) -> bool:
        return self._served | (self._parked[2] if self._parked else set()) <= {model}

    def ask(self, request: Any) -> Any:
        """The reply, or a ``Death``. A worker that has seen a failure may be damaged, so it is never used again."""
        if isinstance(request, Describe | Try):
            # What a model takes is the same in every arrangement, and only the Python binding describes it.
            session = request.session
            options = {key: value for key, value in session.options.items() if key not in ARRANGEMENT_OPTIONS}
            request = replace(request, session=replace(session, options=options))
        for part in getattr(request, "plans", [request]):
            if hasattr(part, "session"):
                self._admit(part.session)
        worker = self.start_worker()
        reply = worker.ask(request, self.on_calls, self.on_checkpoint)
        if getattr(reply, "failure", None) is not None:
            if not isinstance(reply, Death):
                reply = replace(reply, failure=replace(reply.failure, log=worker.log()))
            self.discard_worker()
        return reply

    def _admit(self, session: SessionSpec) -> None:
        shares = session.options.get(SHARE, "")
        # A global thread pool, and memory that sessions share, last as long as the process. And a library of custom
        # operators remembers one copy of the runtime, while the C API is another.
        lasting = (
            session.model
            if "initializers" in shares or "prepacked" in shares or "bytes" in session.options.get(SOURCE, "")
            else None
        )
        kind = (lasting, shares, session.options.get(API) if session.custom_ops else None)
        if self._served and kind != self._kind:
            self._change_worker(kind)
        self._kind = kind
        self.has_used_c_api |= session.options.get(API) == "c"
        self._served.add(session.model)
        weights = Path(f"{session.sidecar(self.scratch)}.npz")
        if "initializers" in shares and not weights.exists():
            from ortstress.cases.graphs.weights import (
                export_weights,  # onnx loads slowly, and a worker can start meanwhile.
            )

            export_weights(session.model, weights)

    def _change_worker(self, kind: object) -> None:
        """Scenarios alternate between two kinds, so one idle worker is kept for its next turn."""
        self.retire_if_large()
        parked, self._parked = self._parked, (self._kind, self._worker, self._served) if self._worker else None
        self._worker, self._served = None, set()
        if parked and parked[0] == kind:
            _, self._worker, self._served = parked
        elif parked:
            parked[1].close()

    def inspect(self, providers: Sequence[Provider] = ()) -> Installation:
        reply = self.ask(
            Inspect(
                tuple(provider.plugin_library for provider in providers if provider.plugin_library),
                tuple(provider.plugin_module for provider in providers if provider.plugin_module),
            )
        )
        if isinstance(reply, Death):
            raise SetupError(
                f"{self.runtime.python} could not load ONNX Runtime: {reply.failure.message}. It must be Python 3.9 "
                f"or later, with numpy and onnxruntime.\n{reply.failure.log[-1500:]}".strip()
            )
        assert isinstance(reply, Installation)
        self._installation = reply
        return reply

    @property
    def installation(self) -> Installation:
        return self._installation or self.inspect()
