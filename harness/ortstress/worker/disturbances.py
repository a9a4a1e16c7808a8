"""What else goes on while the callers work. Each maker gives a function that one more thread calls over and over."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import onnxruntime as ort

from ortstress.protocol.plan import Meanwhile, Plan
from ortstress.worker.calls import Caller, make_call
from ortstress.worker.feed_files import Feed, load_feed
from ortstress.worker.sessions import create_session

#: A failed call may leak one slot of a pool, which shows only once the pool is empty. So however short the hunt, it
#: starts with this many, unless they take longer than this.
_FIRST_REJECTIONS, _FIRST_REJECTIONS_SECONDS = 128, 1.0


@dataclass(frozen=True)
class Setting:
    plan: Plan
    session: Any
    feed: Feed
    call_seconds: float


def make_disturbance(setting: Setting) -> Callable[[], object]:
    return _MAKERS[setting.plan.scenario.meanwhile](setting)


def _invalid_input(setting: Setting) -> Callable[[], object]:
    feeds = itertools.cycle([load_feed(path) for path in setting.plan.feeds.invalid])
    quiet = _quiet_options()

    def disturb() -> None:
        with contextlib.suppress(Exception):
            setting.session.run(None, next(feeds), quiet)

    deadline = time.perf_counter() + _FIRST_REJECTIONS_SECONDS
    for _ in range(_FIRST_REJECTIONS):
        if time.perf_counter() < deadline:
            disturb()
    return disturb


def _terminate(setting: Setting) -> Callable[[], object]:
    rng = random.Random(setting.plan.seed)

    def disturb() -> None:
        options = _quiet_options()
        timer = threading.Timer(rng.random() * setting.call_seconds, setattr, (options, "terminate", True))
        timer.start()
        with contextlib.suppress(Exception):
            setting.session.run(None, setting.feed, options)
        timer.join()

    return disturb


def _session_churn(setting: Setting) -> Callable[[], object]:
    spec, in_place = setting.plan.session, setting.plan.feeds.in_place
    return lambda: make_call("run", Caller(create_session(spec), spec, in_place))(setting.feed)


def _other_model(setting: Setting) -> Callable[[], object]:
    assert setting.plan.neighbour is not None
    model, feed_file = setting.plan.neighbour
    session, feed = create_session(replace(setting.plan.session, model=model)), load_feed(feed_file)
    return lambda: session.run(None, feed)


def _quiet_options() -> Any:
    """Errors that we provoke would bury the log's real ones."""
    options = ort.RunOptions()
    options.log_severity_level = 4
    return options


_MAKERS: dict[Meanwhile, Callable[[Setting], Callable[[], object]]] = {
    "invalid-input": _invalid_input,
    "terminate": _terminate,
    "session-churn": _session_churn,
    "other-model": _other_model,
}
