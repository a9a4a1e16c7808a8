"""Sharing a machine among runs at the same time, so that none starves another of cores or of a GPU."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

from filelock import FileLock, Timeout

from ortstress.config.providers import Provider
from ortstress.config.settings import usable_cores
from ortstress.runtime.interpreters import cache_folder
from ortstress.runtime.machine import nvidia_gpus

#: Two threads must be able to run at the same instant. Four leave room for ORT's own, where there are enough.
_FEW_CORES, _MANY_CORES = 2, 4
_POLL_SECONDS = 0.05
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
#: These cannot be sent to one device among several, so they take turns.
_ON_THE_DEFAULT_ADAPTER = ("dml", "webgpu", "coreml")

Share = TypeVar("Share")


def core_groups(cores: Sequence[int]) -> list[list[int]]:
    groups = max(1, len(cores) // (_MANY_CORES if len(cores) >= 2 * _MANY_CORES else _FEW_CORES))
    return [list(cores[len(cores) * n // groups : len(cores) * (n + 1) // groups]) for n in range(groups)]


@contextlib.contextmanager
def reserved(providers: Sequence[Provider]) -> Iterator[None]:
    """Wait for the providers' devices, and for a group of cores. Workers that start meanwhile inherit both.

    Everyone takes them in the same order, so that no two can wait for each other.
    """
    with contextlib.ExitStack() as stack:
        if any(provider.needs_gpu for provider in providers):
            stack.enter_context(_one_gpu())
        if any(provider.name in _ON_THE_DEFAULT_ADAPTER for provider in providers):
            stack.enter_context(_first_free({"adapter": None}))
        stack.enter_context(_one_core_group())
        yield


@contextlib.contextmanager
def _one_gpu() -> Iterator[None]:
    visible = os.environ.get(_VISIBLE_GPUS)
    devices = list(map(str, range(len(nvidia_gpus()[0])))) if visible is None else visible.replace(",", " ").split()
    if not devices:
        yield  # The run itself will say that the provider does not start.
        return
    with _first_free({f"gpu-{name.replace('/', '-')}": name for name in devices}) as device:
        os.environ[_VISIBLE_GPUS] = device
        try:
            yield
        finally:
            del os.environ[_VISIBLE_GPUS]
            os.environ.update({} if visible is None else {_VISIBLE_GPUS: visible})


@contextlib.contextmanager
def _one_core_group() -> Iterator[None]:
    can_pin = hasattr(os, "sched_setaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else list(range(usable_cores()))
    with _first_free({f"cores-{one[0]}": one for one in core_groups(cores)}) as group, contextlib.ExitStack() as stack:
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
