"""Going on in a forked child, as the workers of a server do that has loaded its application first."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable

from ortstress.protocol.evidence import Evidence
from ortstress.worker.heartbeat import Heartbeat


def in_a_child(work: Callable[[], Evidence], heartbeat: Heartbeat) -> Evidence:
    """The child reports the progress, so its hang is the worker's; and the worker dies as the child did."""
    reading, writing = os.pipe()
    with heartbeat.paused(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads, which is what is tested.
        if not (child := os.fork()):
            try:
                heartbeat.resume_in_a_child()
                with os.fdopen(writing, "wb") as pipe:
                    pipe.write(pickle.dumps(_outcome_of(work)))
            finally:
                os._exit(0)  # A server's child never destroys what it has inherited.
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            reply = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            faulthandler.disable()
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        if not reply:
            os._exit(status)
    outcome: Evidence | str = pickle.loads(reply)
    if isinstance(outcome, str):
        raise RuntimeError(f"In the forked child:\n{outcome}")
    return outcome


def _outcome_of(work: Callable[[], Evidence]) -> Evidence | str:
    try:
        return work()
    except Exception:
        return traceback.format_exc()
