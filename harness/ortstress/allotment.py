"""Sharing a machine among runs at the same time, so that none starves another of cores or of a GPU."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

from filelock import FileLock, Timeout

from ortstress.machine import nvidia_gpus
from ortstress.runtimes import cache_folder
from ortstress.settings import usable_cores

#: Two threads must be able to run at the same instant. Four leave room for ORT's own, where there are enough.
_FEW_CORES, _MANY_CORES = 2, 4
_POLL_SECONDS = 0.05
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

Share = TypeVar("Share")


def core_groups(cores: Sequence[int]) -> list[list[int]]:
    groups = max(1, len(cores) // (_MANY_CORES if len(cores) >= 2 * _MANY_CORES else _FEW_CORES))
    return [list(cores[len(cores) * n // groups : len(cores) * (n + 1) // groups]) for n in range(groups)]


@contextlib.contextmanager
def allotted(*, gpu: bool) -> Iterator[None]:
    """Wait for a group of cores, and for a GPU. Workers that start meanwhile inherit both."""
    can_pin = hasattr(os, "sched_setaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(usable_cores()))
    visible = os.environ.get(_VISIBLE_GPUS)
    devices = (
        (visible.split(",") if visible is not None else list(map(str, range(len(nvidia_gpus()[0]))))) if gpu else []
    )
    with contextlib.ExitStack() as stack:
        if devices:
            device = stack.enter_context(_first_free({f"gpu-{name.replace('/', '-')}": name for name in devices}))
            stack.callback(
                lambda: (
                    os.environ.pop(_VISIBLE_GPUS) if visible is None else os.environ.update({_VISIBLE_GPUS: visible})
                )
            )
            os.environ[_VISIBLE_GPUS] = device
        group = stack.enter_context(_first_free({f"cores-{one[0]}": one for one in core_groups(cores)}))
        if can_pin:
            stack.callback(os.sched_setaffinity, 0, cores)
            os.sched_setaffinity(0, group)
        yield


@contextlib.contextmanager
def _first_free(shares: dict[str, Share]) -> Iterator[Share]:
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    for name in itertools.cycle(shares):
        try:
            held = FileLock(folder / f"{name}.lock").acquire(timeout=_POLL_SECONDS)
        except Timeout:
            continue
        with held:
            yield shares[name]
        return
