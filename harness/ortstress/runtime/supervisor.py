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
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import psutil

from ortstress.errors import SetupError
from ortstress.judge.memory import is_out_of_memory
from ortstress.protocol.evidence import Events, Failure
from ortstress.protocol.replies import Bug, Checkpoint
from ortstress.protocol.requests import PICKLE_PROTOCOL, Reply, Request
from ortstress.protocol.vitals import Vitals, map_vitals
from ortstress.runtime.interpreters import Runtime, write_bare_package
from ortstress.runtime.logs import folded, with_crashing_thread_first, with_log
from ortstress.runtime.native import native_library

_POLL_SECONDS = 0.1
#: The start and the end of a log say why; the middle repeats them.
_LOG_ENDS = 6000
#: A process that uses less of a core than this is waiting, not computing.
_IDLE_SHARE = 0.05
_DIED = object()


@dataclass(frozen=True)
class Death:
    """The worker crashed, hung or became useless while it had a request."""

    failure: Failure
    #: At most this much had happened.
    events: Events
    #: How long it had been silent when it was given up on.
    silent_seconds: float = 0.0


def worker_environment(runtime: Runtime, folder: Path) -> dict[str, str]:
    """``folder`` is the process's own."""
    hidden = ("ORT_LIBRARY", *(("PYTHONPATH", "PYTHONHOME") if runtime.isolated else ()))
    inherited = {name: value for name, value in os.environ.items() if name not in hidden}
    if "PYTHONPATH" in inherited:  # The worker changes its folder.
        entries = inherited["PYTHONPATH"].split(os.pathsep)
        inherited["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries)
    if sys.platform == "linux" and (crash := native_library("crash")):
        inherited["ORTSTRESS_CRASH_LIBRARY"] = crash
    if runtime.library:
        write_bare_package(folder / "bare")
        inherited["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder / "bare"), inherited.get("PYTHONPATH"))))
        inherited["ORT_LIBRARY"] = str(runtime.library)
    # A sanitizer's first report ends the worker, and so becomes a failure like any other. The user's settings win.
    for name, ours in (("TSAN_OPTIONS", "halt_on_error=1"), ("ASAN_OPTIONS", "detect_leaks=0")):
        inherited[name] = f"{ours}:{inherited.get(name, '')}"
    return {**inherited, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    def __init__(self, runtime: Runtime, scratch: Path, environment: Mapping[str, str]) -> None:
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
                env={**worker_environment(runtime, self._folder), **environment},
                # A group of its own, or Ctrl-C would reach it first and look like a crash.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._log.close()
            raise SetupError(f"Cannot start {runtime.python}: {error}. Give --python a Python interpreter.") from None
        self._started = psutil.Process(self._process.pid)
        self._asked = False
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def ask(
        self,
        request: Request[Reply],
        on_calls: Callable[[int], None] = lambda calls: None,
        on_checkpoint: Callable[[str, psutil.Process], None] = lambda moment, process: None,
        start_seconds: float = 0.0,
    ) -> Reply | Death:
        """Until the worker says that it is warm, no silence shorter than ``start_seconds`` is a hang."""
        self._vitals.reset()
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
                patience = self._vitals.idle_patience if idle else self._vitals.busy_patience
                if silent > max(patience, 0.0 if self._vitals.warm else start_seconds):
                    return self._hung(silent, idle=idle)
                continue
            if isinstance(reply, Checkpoint):
                on_checkpoint(reply.moment, self._observed)
                self._send(None)
                continue
            if isinstance(reply, Bug):
                return self._short_of_memory(reply)
            return self._crashed() if reply is _DIED else cast("Reply", reply)

    @property
    def _observed(self) -> psutil.Process:
        pid = self._vitals.pid
        return psutil.Process(pid) if pid and pid != self._started.pid else self._started

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # It died early, and the listener is about to say so.
            self._process.stdin.write(pickle.dumps(message, PICKLE_PROTOCOL))
            self._process.stdin.flush()

    def log(self) -> str:
        """What ORT and its operators printed during the last request."""
        # Not through our own handle, whose position the worker's writes move.
        with (self._folder / "log").open("rb") as log:
            content = log.read(2 * _LOG_ENDS)
            if (size := log.seek(0, os.SEEK_END)) > len(content) == 2 * _LOG_ENDS:
                log.seek(size - _LOG_ENDS)
                content = content[:_LOG_ENDS] + b"\n[...]\n" + log.read(_LOG_ENDS)
        return folded(re.sub(r"\x1b\[[0-9;]*m", "", content.decode(errors="replace")).strip())

    def resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            return int(self._observed.memory_info().rss)
        return 0

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in self._started.children(recursive=True):  # On Windows, a launcher starts the interpreter.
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
        if sys.platform != "win32" and status == -signal.SIGTERM:
            raise SetupError("The worker was ended from outside by SIGTERM. Run it again.")
        stacks = self._last_stacks(r"(?:Native frames\n(?:frame .*\n)*)?(?:Fatal Python error|Windows fatal exception)")
        stacks = with_crashing_thread_first(stacks)
        crash = replace(Failure.of_crash(status), stacks=stacks)
        return Death(with_log(crash, self.log()), self._vitals.events())

    def _hung(self, silent: float, *, idle: bool) -> Death:
        how = f"no call finished for {silent:.0f} s, with the threads {'asleep' if idle else 'spinning'}"
        stacks = self._last_stacks(r"Timeout \(") + self._native_stacks()
        return Death(with_log(Failure("hang", how, stacks=stacks), self.log()), self._vitals.events(), silent)

    def _last_stacks(self, heading: str) -> str:
        text = (self._folder / "stacks").read_text(errors="replace")
        starts = [found.start() for found in re.finditer(heading, text)]
        return text[starts[-1] :].partition("\nExtension modules")[0].strip() if starts else ""

    def _native_stacks(self) -> str:
        spy = shutil.which("py-spy")
        if spy is None:
            return ""
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = [spy, "dump", "--native", "--pid", str(self._vitals.pid)]
            return "\n\n" + subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10).stdout
        return ""

    def _short_of_memory(self, bug: Bug) -> Death:
        """Anything else that the worker's own code raises is no evidence about ORT."""
        cause = bug.traceback.strip().splitlines()[-1]
        if is_out_of_memory(cause):
            return Death(Failure("error", cause), self._vitals.events())
        if cause.startswith("OSError"):
            raise SetupError(f"The worker ran short of disk or open files ({cause}). Free some, or ask for less.")
        raise RuntimeError(f"ortstress's worker failed. Please report this:\n{bug.traceback}")
