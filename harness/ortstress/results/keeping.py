"""Keeping a run's result on disk as it grows, and finding a sweep again that has cases left."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from ortstress.errors import SetupError
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import load_result, replacing, save_result

_MARK, _LOCK = "unfinished-sweep.json", "unfinished-sweep.lock"
#: A result with so many cases that it takes this long to write is written only after this many times as much work.
_SLOW_SAVE_SECONDS, _WORK_PER_SAVE = 0.02, 50


class Keeper:
    def __init__(self, folder: Path, result: RunResult) -> None:
        self.folder, self.result = folder, result
        self._next_save = 0.0
        self._sweep: tuple[str, FileLock] | None = None

    def mark_as_unfinished(self, identity: str, lock: FileLock | None = None) -> None:
        """``identity`` is equal for sweeps whose verdicts can stand for one another's."""
        self._sweep = identity, lock or _locked(self.folder)

    def unmark(self, *, finished: bool) -> None:
        assert self._sweep is not None
        if finished:
            (self.folder / _MARK).unlink(missing_ok=True)
        self._sweep[1].release()
        (self.folder / _LOCK).unlink(missing_ok=True)
        self._sweep = None

    def keep(self, cases: Iterable[CaseResult], done: Iterable[CaseResult], *, now: bool) -> None:
        """``done`` are the cases of a sweep that have had all their turns."""
        self.result, start = replace(self.result, cases=tuple(cases)), time.monotonic()
        if start < self._next_save and not now:
            return
        try:
            save_result(self.folder, replace(self.result, problems=()))
            self.result = replace(self.result, problems=())
            if self._sweep:
                with replacing(self.folder / _MARK) as partial:
                    names = [(one.name, one.ep) for one in done]
                    partial.write_text(json.dumps({"identity": self._sweep[0], "done": names}))
        except OSError as error:
            problem = f"could not write {self.folder}/result.json ({error.strerror}); it lacks the latest cases"
            self.result = replace(self.result, problems=(problem,))
        if (took := time.monotonic() - start) > _SLOW_SAVE_SECONDS:
            self._next_save = time.monotonic() + _WORK_PER_SAVE * took


@dataclass(frozen=True)
class Unfinished:
    folder: Path
    seed: int
    done: Sequence[CaseResult]
    #: Held, so that no other run goes on with it too.
    lock: FileLock


def find_unfinished(out: Path, identity: str, seed: int | None) -> Unfinished | None:
    """The newest. One that is damaged, or still running, is left alone."""
    for mark in sorted(out.glob(f"*/{_MARK}"), reverse=True):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, SetupError, Timeout):
            noted = json.loads(mark.read_bytes())
            if noted["identity"] == identity and seed in (None, (result := load_result(mark.parent)).seed):
                names = {(name, ep) for name, ep in noted["done"]}
                done = [case for case in result.cases if (case.name, case.ep) in names]
                return Unfinished(mark.parent, result.seed, done, _locked(mark.parent))
    return None


def _locked(folder: Path) -> FileLock:
    lock = FileLock(folder / _LOCK, blocking=False)
    lock.acquire()
    return lock
