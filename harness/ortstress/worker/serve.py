"""The worker's main loop: read a request, answer it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import pickle
import pkgutil
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ortstress.protocol import requests as asked
from ortstress.protocol.plan import EXPLORER, HAMMER
from ortstress.protocol.replies import Bug, Checkpoint, Refused, UsersError
from ortstress.protocol.vitals import map_vitals
from ortstress.protocol.wrappers import Wrapper, WrapperRequest
from ortstress.worker.engine import threads
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.inspection import installation, registry


def serve(folder: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    _forbid_core_dumps()
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a library that looks at stdin as it loads waits for any thread that is reading it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever an operator prints belongs in the log, not among the replies.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    heartbeat = Heartbeat(map_vitals(folder / "vitals"), (folder / "stacks").open("ab"))
    os.chdir(folder)  # ORT writes profiles, and some providers write caches, to the current folder.

    def send(message: object) -> None:
        replies.write(pickle.dumps(message, asked.PICKLE_PROTOCOL))
        replies.flush()

    def checkpoint(moment: str) -> None:
        _trim_heap()
        send(Checkpoint(moment))
        requests.get()

    with contextlib.suppress(Exception):  # Inspecting the installation reports it.
        importlib.import_module("onnxruntime")  # The harness may still be loading, so the first request is not awaited.

    threads.elder()
    threading.Thread(target=_listen, args=(incoming, requests), name="listener", daemon=True).start()

    while True:
        request = requests.get()
        heartbeat.step()
        try:
            reply = _on_its_device(request, functools.partial(_answer, request, heartbeat, checkpoint))
        except UsersError as error:
            reply = Refused(str(error))
        except Exception:
            reply = Bug(traceback.format_exc())
        heartbeat.counters.clear()
        if isinstance(request, (asked.Experiment, asked.Measure)):
            gc.collect()  # A session that is destroyed later would crash on another request's account.
        sys.stdout.flush()
        send(reply)


def _on_its_device(request: asked.Request[Any], answer: Callable[[], object]) -> object:
    simulated = next((spec for spec in request.sessions() if spec.simulator), None)
    if simulated is None:
        return answer()
    from ortstress.worker.simulation.answering import on_simulated_device

    return on_simulated_device(request, simulated, answer)


def _answer(request: object, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> object:
    if isinstance(request, asked.Inspect):
        return installation.inspect(request)
    if isinstance(request, asked.ListKernels):
        return registry.kernels()
    if isinstance(request, asked.ListSchemas):
        return registry.schemas()
    if isinstance(request, asked.FindKeys):
        return installation.unknown_keys(request)

    if isinstance(request, WrapperRequest):
        from ortstress.worker.subjects.code.answering import answer

        return answer(request, heartbeat)

    # Imported late, so that an interpreter with a broken ORT can still be inspected.
    from ortstress.worker.engine.explorer import explore
    from ortstress.worker.engine.hammer import hammer
    from ortstress.worker.inspection import proofs, single_calls
    from ortstress.worker.subjects.session import costs, golden

    if not isinstance(getattr(request, "subject", None), Wrapper):
        _freeze_modules()  # Not a user's code, which is imported anew for each fresh object.
    if isinstance(request, asked.Describe):
        return single_calls.describe(request)
    if isinstance(request, asked.Try):
        return single_calls.try_feed(request, heartbeat)
    single_calls.release_session()
    if isinstance(request, asked.Survey):
        return single_calls.survey(request, heartbeat)
    if isinstance(request, asked.MakeGoldenRuns):
        return golden.make_golden_runs(request, heartbeat)
    if isinstance(request, asked.Prove):
        return proofs.prove(request)
    if isinstance(request, asked.Measure):
        return costs.measure(request, heartbeat, checkpoint)
    assert isinstance(request, asked.Experiment)
    subject = pkgutil.resolve_name(request.subject.maker)(request, heartbeat)
    return {HAMMER: hammer, EXPLORER: explore}[request.plan.scenario.detector](subject)


@functools.cache
def _freeze_modules() -> None:
    """Keep the collector from searching numpy and ORT again after every plan."""
    gc.freeze()


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(incoming))
    except EOFError:
        os._exit(0)  # The harness is gone, perhaps killed: do not outlive it, whatever ORT is doing.


def _trim_heap() -> None:
    """glibc keeps freed memory, and untrimmed the process can look six times as large as it is."""
    gc.collect()
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: None)(0)


def _forbid_core_dumps() -> None:
    """Crashes are routine here, and each dump would cost seconds and gigabytes."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
