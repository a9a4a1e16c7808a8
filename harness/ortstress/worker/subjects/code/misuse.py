"""Noticing the uses of ORT that its documentation forbids."""

from __future__ import annotations

import sys
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort.hooks import Listener, Run
from ortstress.worker.scheduling.python.places import users_frame, where

_SHARED_BINDING = "one IOBinding is used by two threads at once, and ORT allows only one"
_CHANGED_INPUT = "an input is changed while a run that was given it is under way"
_SET_PROVIDERS = "set_providers is called while another call is inside the session"


class MisuseWatch(Listener):
    def __init__(self, notebook: Notebook, save: Callable[[], None]) -> None:
        self._notebook, self._save = notebook, save
        #: The threads that are inside each session, and inside a run on each binding; or the calls of ``run_async``.
        self._inside: dict[int, set[object]] = defaultdict(set)
        #: The thread that last changed each binding.
        self._last_writer: dict[int, int] = {}
        self._own = threading.local()
        #: Reading every input twice is too slow for the hammer.
        self.checks_inputs = False

    def new_call(self) -> None:
        self._own.bindings = {}

    def running(self, run: Run) -> None:
        me, entered = object() if run.is_async else threading.get_ident(), [self._inside[id(run.session)]]
        if entered[0] and not self._notebook.shares_a_session:
            self._notebook.shares_a_session = True
            self._save()
        if run.binding is not None:
            self.using(run.binding, writes=False)
            entered.append(self._inside[id(run.binding)])

        def leave(_: object) -> None:
            self._own.feed = {}, []
            for callers in entered:
                callers.discard(me)

        run.when_done.append(leave)
        for callers in entered:
            callers.add(me)
        self._own.feed = {}, []
        if self.checks_inputs and not run.is_async:
            self._own.feed = (sent := run.feed()), _checksums(sent)

    def check_inputs(self) -> None:
        """For a call that was held at the start of its run."""
        sent, before = self._own.feed
        if _checksums(sent) != before:
            self._note(_CHANGED_INPUT)

    def using(self, binding: Any, *, writes: bool) -> None:
        me, mine = threading.get_ident(), vars(self._own).setdefault("bindings", {})
        # By weak reference, as another thread's new binding may get the address of one that has gone.
        overtaken = id(binding) in mine and mine[id(binding)]() is binding
        overtaken = overtaken and self._last_writer.get(id(binding), me) != me
        if overtaken or self._inside[id(binding)] - {me}:
            self._note(_SHARED_BINDING)
        if writes:
            mine[id(binding)], self._last_writer[id(binding)] = weakref.ref(binding), me

    def setting_providers(self, session: Any) -> None:
        if self._inside[id(session)] - {threading.get_ident()}:
            self._note(_SET_PROVIDERS)

    def _note(self, misuse: str) -> None:
        if misuse not in self._notebook.misuse:
            self._notebook.misuse[misuse] = str(where(users_frame(sys._getframe())).line)
            self._save()


def _checksums(feed: dict[str, Any]) -> list[int]:
    return [zlib.crc32(one.tobytes()) for one in feed.values() if isinstance(one, np.ndarray)]
