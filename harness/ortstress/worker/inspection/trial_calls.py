"""Single calls on the simulated device, which only ask whether a model takes a feed."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.protocol.plan import SessionSpec
from ortstress.worker.ort.calls import Call, Caller
from ortstress.worker.ort.makers import make_call
from ortstress.worker.simulation.step_log import logging_into
from ortstress.worker.simulation.true_values import supplying, witness_for
from ortstress.worker.values.compare import as_value
from ortstress.worker.values.feed_files import Feed


def trial_call(caller: Caller, spec: SessionSpec) -> Call:
    """A call that reads values back in mid-call is made again with true ones, and the CPU provider may refuse it."""
    call = make_call("run", replace(caller, is_simulated=False))

    def calling(feed: Feed) -> Sequence[Any]:
        steps: list[Any] = []
        try:
            with logging_into(steps), supplying([], is_rehearsed=False):
                outputs = call(feed)
        except Exception:
            if not any(step["downloaded"] for step in steps):
                raise
            if witness_for(spec) is None:  # The host may have been given 0 for a number that it had uploaded itself.
                return call(feed)
        else:
            downloads = [bool(step["downloaded"]) for step in steps]
            if (downloads == sorted(downloads) and sum(downloads) <= len(outputs)) or witness_for(spec) is None:
                return outputs
        witness = witness_for(spec)
        assert witness is not None
        with supplying(witness.downloads(feed), is_rehearsed=False):
            return call(feed)

    return calling


def stand_in_answers(feed: Feed, outputs: int) -> list[Any]:
    """The device computes nothing, and what a call sends to it differs whenever the feed does."""
    parts = (
        part.tobytes() + bytes(str(part.shape), "ascii") for value in feed.values() for part in as_value(value).parts
    )
    return [np.array(zlib.crc32(b"".join(parts)))] * outputs
