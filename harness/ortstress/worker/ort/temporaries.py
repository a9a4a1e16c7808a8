"""Calls whose inputs die as soon as ORT lets go of them, as in ``session.run(None, {"x": x.astype("float32")})``."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from ortstress.worker.ort.calls import Call, Caller
from ortstress.worker.values.feed_files import Feed, aligned_copy

#: Every byte of a dead array. It makes NaN of a float and -1 of an integer.
SPOILED = 0xFF


def points_into(outputs: Iterable[Any], inputs: Iterable[Any]) -> bool:
    arrays = [one for one in inputs if isinstance(one, np.ndarray)]
    return any(np.may_share_memory(one, array) for one in outputs if isinstance(one, np.ndarray) for array in arrays)


def temporaries(feed: Feed, memory: list[Any]) -> Feed:
    """Freed memory mostly keeps its content, so these are overwritten as they die. ``memory`` keeps them readable."""
    copies = dict(feed)
    for name, value in feed.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size:
            memory.append(aligned_copy(value).reshape(-1).view(np.uint8))
            lent = np.frombuffer(memoryview(memory[-1]), value.dtype)  # Every view of the copy keeps this alive.
            weakref.finalize(lent, memory[-1].fill, SPOILED)
            copies[name] = lent.reshape(value.shape)
    return copies


def run_on_temporaries(caller: Caller) -> Call:
    def call(feed: Feed) -> Sequence[Any]:
        memory: list[Any] = []
        outputs = caller.session.run(caller.outputs, temporaries(feed, memory))
        return [one.copy() if isinstance(one, np.ndarray) else one for one in outputs]

    return call


def async_run_on_temporaries(caller: Caller) -> Call:
    def finish(outputs: list[Any], reply: Future[Any], error: str) -> None:
        if error:
            reply.set_exception(RuntimeError(error))
        else:
            reply.set_result([one.copy() for one in outputs])

    def call(feed: Feed) -> Sequence[Any]:
        memory: list[Any] = []
        reply: Future[Sequence[Any]] = Future()
        caller.session.run_async(caller.outputs, temporaries(feed, memory), finish, reply)
        return reply.result()

    return call
