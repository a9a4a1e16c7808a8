"""Experiments that show whether a way of sharing took effect, since ORT ignores several without a word."""

from __future__ import annotations

import numpy as np
import onnxruntime as ort

from ortstress.protocol.requests import Prove
from ortstress.worker.ort import arrangements
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.values.compare import Tolerance, as_value, matches, snapshot
from ortstress.worker.values.feed_files import load_feed


def prove(request: Prove) -> bool:
    """Each of these breaks the session on purpose, so the worker must not be used again."""
    feed = load_feed(request.feed)
    try:
        session = create_session(request.session)
        before = [snapshot(output) for output in session.run(None, feed)]
        if request.claim == "no-arena":
            options = ort.RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            session.run(None, feed, options)
    except Exception as error:
        return {"capped-allocator": "Available memory", "no-arena": "arena"}.get(request.claim, "\0") in str(error)
    if request.claim != "reads-shared-memory":
        return False
    for shared in arrangements.SHARED.values():
        for array in shared.values() if isinstance(shared, dict) else [shared]:
            if array.dtype.kind == "f" or array.itemsize == 1:
                array[...] = np.zeros((), array.dtype)
    try:
        after = session.run(None, feed)
    except Exception:
        return True
    return not all(matches(old, as_value(new), Tolerance()) for old, new in zip(before, after))
