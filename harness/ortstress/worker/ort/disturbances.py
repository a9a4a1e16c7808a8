"""What else goes on while the callers work. Each maker gives a function that one more thread calls over and over."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from ortstress.worker.devices.lag import lagging_device

Disturbance = Callable[[], object]


@dataclass(frozen=True)
class Bystander:
    """What the disturbing thread has to work with."""

    session: Any
    #: Invalid feeds, those of the other model, or else valid ones.
    feeds: list[Any]
    call_seconds: float
    #: Opens another session, of the other model where there is one, and gives a way to call it.
    open_another: Callable[[], Any]


def rejected_calls(bystander: Bystander) -> Disturbance:
    feeds, quiet = itertools.cycle(bystander.feeds), _quiet_options()

    def disturb() -> None:
        with contextlib.suppress(Exception):
            bystander.session.run(None, next(feeds), quiet)

    return disturb


def terminated_calls(bystander: Bystander) -> Disturbance:
    rng = random.Random(0)

    def disturb() -> None:
        options = _quiet_options()
        timer = threading.Timer(rng.random() * bystander.call_seconds, setattr, (options, "terminate", True))
        timer.start()
        with contextlib.suppress(Exception):
            bystander.session.run(None, bystander.feeds[0], options)
        timer.join()

    return disturb


def passing_sessions(bystander: Bystander) -> Disturbance:
    return lambda: bystander.open_another()(bystander.feeds[0])


def calls_to_another_model(bystander: Bystander) -> Disturbance:
    call = bystander.open_another()
    return lambda: call(bystander.feeds[0])


def filling_the_gpu(bystander: Bystander) -> Disturbance:
    return lagging_device(int(bystander.session.get_provider_options()["CUDAExecutionProvider"]["device_id"]))


def _quiet_options() -> Any:
    """Errors that we provoke would bury the log's real ones."""
    options = ort.RunOptions()
    options.log_severity_level = 4
    return options
