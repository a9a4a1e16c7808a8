"""Noticing the uses of ORT that its documentation forbids."""

from __future__ import annotations

import contextlib
import sys
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.wrappers.ort_hooks import Listener
from ortstress.worker.wrappers.places import users_frame, where

_SHARED_BINDING = "one IOBinding is used by two threads at once, and ORT allows only one"
_CHANGED_INPUT = "an input is changed while a run that was given it is under way"
_SET_PROVIDERS = "set_providers is called while another call is inside the session"


class MisuseWatch(Listener):
    def __init__(self, notebook: Notebook, save: Callable[[], None]) -> None:
        self._notebook, self._save = notebook, save
        #: The threads that are inside each session, and inside a run on each binding.
        self._inside: dict[int, set[int]] = defaultdict(set)
        #: The thread that last changed each binding.
        self._last_writer: dict[int, int] = {}
        self._own = threading.local()
        #: Reading every input twice is too slow for the hammer.
        self.checks_inputs = False

    def new_call(self) -> None:
        self._own.bindings = {}

    @contextlib.contextmanager
    def running(self, session: Any, feed: Callable[[], dict[str, Any]], binding: Any) -> Iterator[None]:
        me, entered = threading.get_ident(), [self._inside[id(session)]]
        if entered[0] and not self._notebook.shares_a_session:
            self._notebook.shares_a_session = True
            self._save()
        if binding is not None:
            self.using(binding, writes=False)
            entered.append(self._inside[id(binding)])
        sent = feed() if self.checks_inputs else {}
        self._own.feed = sent, _checksums(sent)
        for threads in entered:
            threads.add(me)
        try:
            yield
        finally:
            for threads in entered:
                threads.discard(me)

    def check_inputs(self) -> None:
        """For a call that was held at the start of its run."""
        sent, before = self._own.feed
        if _checksums(sent) != before:
            self._note(_CHANGED_INPUT)

    def using(self, binding: Any, *, writes: bool) -> None:
        me, mine = threading.get_ident(), vars(self._own).setdefault("bindings", {})
        overtaken = id(binding) in mine and self._last_writer.get(id(binding), me) != me
        if overtaken or self._inside[id(binding)] - {me}:
            self._note(_SHARED_BINDING)
        if writes:
            mine[id(binding)], self._last_writer[id(binding)] = binding, me

    def setting_providers(self, session: Any) -> None:
        if self._inside[id(session)] - {threading.get_ident()}:
            self._note(_SET_PROVIDERS)

    def _note(self, misuse: str) -> None:
        if misuse not in self._notebook.misuse:
            self._notebook.misuse[misuse] = str(where(users_frame(sys._getframe())).line)
            self._save()


def _checksums(feed: dict[str, Any]) -> list[int]:
    return [zlib.crc32(one.tobytes()) for one in feed.values() if isinstance(one, np.ndarray)]
