"""Overlapping first calls that each open the model, where one call alone opens it for all."""

from __future__ import annotations

import asyncio
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort.hooks import Listener, openings
from ortstress.worker.scheduling.python.places import is_installed, is_users, where


class LoadWatch(Listener):
    def __init__(self, notebook: Notebook, save: Callable[[], None]) -> None:
        self._notebook, self._save = notebook, save
        #: By model: the sessions that calls have opened on the newest object.
        self._sessions: dict[str, list[weakref.ref[Any]]] = defaultdict(list)
        #: While the golden runs are learning it: where each model was opened.
        self._places: dict[str, str] | None = None

    def new_object(self) -> None:
        self._sessions.clear()

    def opened(self, session: Any) -> None:
        model = openings[session].model
        name = model if isinstance(model, str) else f"a model of {len(model):,} bytes"
        self._sessions[name].append(weakref.ref(session))
        if self._places is not None:
            self._places[name] = _place_of_the_call() or Path(name).name

    def learn(self) -> None:
        self._places = {}

    def opened_once(self) -> dict[str, str]:
        """By the serial calls since ``learn``; each with its place."""
        places, self._places = self._places or {}, None
        return {name: place for name, place in places.items() if len(self._sessions[name]) == 1}

    def review(self, opened_once: dict[str, str]) -> None:
        """While the callers' threads live. A session that is still held, for a thread or in a pool, was meant."""
        for name, place in opened_once.items():
            sessions = self._sessions.get(name, [])
            is_wasted = any(one() is None for one in sessions) and any(one() is not None for one in sessions)
            if is_wasted and len(sessions) > self._notebook.repeated_loads.get(place, ("", 0))[1]:
                self._notebook.repeated_loads[place] = Path(name).name, len(sessions)
                self._save()


def _place_of_the_call() -> str | None:
    """Only one call is under way. If it has handed the opening to a pool, it is the one that awaits something."""
    own = [one for one in _stack(sys._getframe()) if is_users(one.f_code.co_filename)]
    for frames in (own, *_of_coroutines()):
        if theirs := [one for one in frames if _is_the_projects(one)]:
            return where(theirs[0]).line
    return where(own[0]).line if own else None


def _is_the_projects(frame: FrameType) -> bool:
    return is_users(frame.f_code.co_filename) and not is_installed(frame.f_code.co_filename)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _of_coroutines() -> Iterator[list[FrameType]]:
    """The frames of each task that waits for a thread, innermost first; or of one that is about to."""
    for stack in [list(_stack(top)) for top in sys._current_frames().values()]:
        for loop in (one.f_locals["self"] for one in stack if one.f_code is asyncio.BaseEventLoop.run_forever.__code__):
            yield stack
            for task in asyncio.all_tasks(loop):
                frames: list[FrameType] = []
                awaited: Any = task.get_coro()
                while frame := getattr(awaited, "cr_frame", None):
                    frames.insert(0, frame)
                    awaited = awaited.cr_await
                if frames and frames[0].f_code is asyncio.to_thread.__code__:
                    yield frames
