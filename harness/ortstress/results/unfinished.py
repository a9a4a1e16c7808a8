"""Marking the folder of a sweep that has cases left, so that the same command can go on there."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from ortstress.errors import SetupError
from ortstress.results.records import RunResult
from ortstress.results.store import load_result, replacing

_MARK, _LOCK = "unfinished-sweep.json", "unfinished-sweep.lock"


class Unfinished:
    """It holds a lock until it is closed, so a sweep that is still running is never taken over."""

    def __init__(self, folder: Path, identity: str) -> None:
        """``identity`` is equal for sweeps whose verdicts can stand for one another's."""
        self.folder, self._identity = folder, identity
        self._lock = FileLock(folder / _LOCK, blocking=False)
        self._lock.acquire()

    def note(self, done: Iterable[tuple[str, str]]) -> None:
        """The name and provider of each case that is stored, and has had all its turns."""
        with replacing(self.folder / _MARK) as partial:
            partial.write_text(json.dumps({"identity": self._identity, "done": list(done)}))

    def close(self, *, finished: bool) -> None:
        if finished:
            (self.folder / _MARK).unlink(missing_ok=True)
        self._lock.release()
        (self.folder / _LOCK).unlink(missing_ok=True)


def take_over(out: Path, identity: str) -> tuple[Unfinished, RunResult, set[tuple[str, str]]] | None:
    """The newest sweep of this identity, its result, and the cases that are done. A damaged one is left alone."""
    for mark in sorted(out.glob(f"*/{_MARK}"), reverse=True):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, SetupError, Timeout):
            noted = json.loads(mark.read_bytes())
            if noted["identity"] == identity:
                result, done = load_result(mark.parent), {(name, ep) for name, ep in noted["done"]}
                return Unfinished(mark.parent, identity), result, done
    return None
