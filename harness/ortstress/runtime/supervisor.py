"""One worker process: start it, ask it things, and turn its death or silence into a failure."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ortstress.errors import SetupError
from ortstress.protocol.evidence import Bug, Checkpoint, Failure
from ortstress.runtime.interpreters import Runtime
from ortstress.worker.heartbeat import UNKNOWN_PATIENCE, Vitals, map_vitals
from ortstress.worker.serve import PICKLE_PROTOCOL

_POLL_SECONDS = 0.1
#: The start and the end of a log say why; the middle repeats them.
_LOG_ENDS = 6000
#: A process that uses less of a core than this is waiting, not computing.
_IDLE_SHARE = 0.05
_DIED = object()


@dataclass(frozen=True)
class Death:
    """The worker crashed or hung while it had a request."""

    failure: Failure
    #: At most this many calls were made.
    calls: int
    #: How long it had been silent when it was given up on.
    silent_seconds: float = 0.0


def worker_environment(runtime: Runtime) -> dict[str, str]:
    hidden = ("PYTHONPATH", "PYTHONHOME") if runtime.isolated else ()
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    if "PYTHONPATH" in inherited:  # The worker changes its folder.
        entries = inherited["PYTHONPATH"].split(os.pathsep)
        inherited["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries)
    return {**inherited, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    def __init__(self, runtime: Runtime, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        (self._folder / "vitals").write_bytes(bytes(ctypes.sizeof(Vitals)))
        (self._folder / "stacks").touch()
        self._vitals = map_vitals(self._folder / "vitals")
        self._log = (self._folder / "log").open("a+b")
        try:
            self._process = subprocess.Popen(
                [runtime.python, Path(__file__).parents[1] / "worker" / "boot.py", self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=worker_environment(runtime),
                # A group of its own, or Ctrl-C would reach it first and look like a crash.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._log.close()
            raise SetupError(f"Cannot start {runtime.python}: {error}. Give --python a Python interpreter.") from None
        self._observed = psutil.Process(self._process.pid)
        self._asked = False
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def ask(
        self,
        request: object,
        on_calls: Callable[[int], None] = lambda calls: None,
        on_checkpoint: Callable[[str, psutil.Process], None] = lambda moment, process: None,
    ) -> Any:
        """The worker's reply, or a ``Death``."""
        self._vitals.calls = self._vitals.calls_bound = 0
        self._vitals.idle_patience, self._vitals.busy_patience = UNKNOWN_PATIENCE
        if self._asked:  # What it printed as it started belongs to the first request.
            self._log.truncate(0)
        self._asked = True
        self._send(request)
        last, silent, cpu_then = None, 0.0, 0.0
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                on_calls(self._vitals.calls)
                progress = (self._vitals.steps, self._vitals.calls)
                if progress != last:
                    last, silent, cpu_then = progress, 0.0, self._cpu_seconds()
                    continue
                # Counted in polls and not read off a clock, so that a suspended machine is no hang.
                silent += _POLL_SECONDS
                idle = self._cpu_seconds() - cpu_then < _IDLE_SHARE * silent
                if silent > (self._vitals.idle_patience if idle else self._vitals.busy_patience):
                    return self._hung(silent, idle=idle)
                continue
            if isinstance(reply, Checkpoint):
                on_checkpoint(reply.moment, self._observed)
                self._send(None)
                continue
            if isinstance(reply, Bug):
                raise _harness_error(reply)
            return self._crashed() if reply is _DIED else reply

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # It died early, and the listener is about to say so.
            self._process.stdin.write(pickle.dumps(message, PICKLE_PROTOCOL))
            self._process.stdin.flush()

    def log(self) -> str:
        """What ORT and its operators printed during the last request."""
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(0)
        content = self._log.read(2 * _LOG_ENDS)
        if size > len(content):
            self._log.seek(size - _LOG_ENDS)
            content = content[:_LOG_ENDS] + b"\n[...]\n" + self._log.read(_LOG_ENDS)
        return re.sub(r"\x1b\[[0-9;]*m", "", content.decode(errors="replace")).strip()

    def resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            return int(self._observed.memory_info().rss)
        return 0

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in self._observed.children(recursive=True):  # On Windows, a launcher starts the interpreter.
                child.kill()
        self._process.kill()
        self._process.wait()
        self._listener.join(1)
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                assert stream is not None
                stream.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(self._process.stdout))
        self._replies.put(_DIED)

    def _cpu_seconds(self) -> float:
        with contextlib.suppress(psutil.Error):
            return float(sum(self._observed.cpu_times()[:2]))
        return 0.0

    def _crashed(self) -> Death:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            raise SetupError(
                "The worker's interpreter printed something at start-up, where only replies belong. "
                "Silence its sitecustomize or wrapper script, or give --python another interpreter."
            ) from None
        if sys.platform != "win32" and -status in (signal.SIGKILL, signal.SIGTERM):
            raise SetupError(
                f"The worker was ended from outside by {signal.Signals(-status).name}, most likely because memory ran "
                "out. Free some, or use fewer --threads or a smaller --shape."
            )
        if status < 0:
            how = f"the process died of {signal.Signals(-status).name}"
        else:
            how = f"the process exited with status {status if status < 256 else hex(status)}"
        stacks = self._last_stacks(r"Fatal Python error|Windows fatal exception")
        return Death(Failure("crash", how, stacks=stacks, log=self.log()), self._calls_at_most())

    def _hung(self, silent: float, *, idle: bool) -> Death:
        how = f"no call finished for {silent:.0f} s, with the threads {'asleep' if idle else 'spinning'}"
        stacks = self._last_stacks(r"Timeout \(") + self._native_stacks()
        return Death(Failure("hang", how, stacks=stacks, log=self.log()), self._calls_at_most(), silent)

    def _calls_at_most(self) -> int:
        return int(max(1, self._vitals.calls, self._vitals.calls_bound))

    def _last_stacks(self, heading: str) -> str:
        text = (self._folder / "stacks").read_text(errors="replace")
        starts = [found.start() for found in re.finditer(heading, text)]
        return text[starts[-1] :].partition("\nExtension modules")[0].strip() if starts else ""

    def _native_stacks(self) -> str:
        spy = shutil.which("py-spy")
        if spy is None:
            return ""
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = [spy, "dump", "--native", "--pid", str(self._process.pid)]
            return "\n\n" + subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10).stdout
        return ""


def _harness_error(bug: Bug) -> Exception:
    cause = bug.traceback.strip().splitlines()[-1]
    if cause.startswith(("OSError", "MemoryError", "RuntimeError: can't start new thread")):
        return SetupError(f"The worker ran short of disk, memory or threads ({cause}). Free some, or ask for less.")
    return RuntimeError(f"ortstress's worker failed. Please report this:\n{bug.traceback}")
