"""Work in a forked copy of this process. A bundle carries this file."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import select
import signal
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any


class Child:
    """Work in a copy of this process. ``work`` is given a function that tells of its progress."""

    def __init__(self, work: Callable[[Callable[[Any], None]], Any]) -> None:
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of a worker's own threads, which no child needs.
            self._pid = os.fork()
        if self._pid == 0:
            self._work(work, writing)
        os.close(writing)
        self._pipe = reading
        #: The last message that it sent; and what it returned, if it did.
        self.progress: Any = None
        self.result: Any = None
        self.returned = False
        #: The exit status, negative for a signal; None when it was given up on.
        self.status: int | None = None

    @staticmethod
    def _work(work: Callable[[Callable[[Any], None]], Any], pipe: int) -> None:
        def send(message: Any, kind: str = "progress") -> None:
            content = pickle.dumps((kind, message))
            stream.write(len(content).to_bytes(8, "little") + content)
            stream.flush()

        try:
            ctypes.CDLL(None).interleave_end_with_parent()
            stream = os.fdopen(pipe, "wb")
            send(work(send), "result")
        except BaseException:
            send(traceback.format_exc(), "error")
        finally:
            os._exit(0)

    def wait(self, patience: float, is_making_progress: Callable[[], bool] = lambda: False) -> Child:
        content, last_sign = b"", time.monotonic()
        try:
            while time.monotonic() - last_sign < patience:
                if is_making_progress():
                    last_sign = time.monotonic()
                if not select.select([self._pipe], [], [], 0.1)[0]:
                    continue
                more = os.read(self._pipe, 1 << 20)
                content, last_sign = self._take_messages(content + more), time.monotonic()
                if not more or self.returned:
                    self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
                    break
        finally:
            self.abandon()
        return self

    def abandon(self) -> None:
        if self.status is None:
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        os.close(self._pipe)

    def _take_messages(self, content: bytes) -> bytes:
        while len(content) >= 8 and len(content) >= (end := 8 + int.from_bytes(content[:8], "little")):
            kind, message = pickle.loads(content[8:end])
            if kind == "error":
                raise RuntimeError(message)
            setattr(self, kind, message)
            self.returned, content = kind == "result", content[end:]
        return content
