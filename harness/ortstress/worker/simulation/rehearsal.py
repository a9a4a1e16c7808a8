"""Calls from which the simulated device learns what CUDA's interface does not say.

They run on a session whose every buffer is an allocation of its own, so that a pointer shows its extent.
``native/device/lessons.c`` keeps what is learned.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.protocol.plan import SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.profiles import profiled
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.simulation.step_log import COMPUTED_OVER_REAL, REAL, WITH_A_BODY, logging_into, nodes_of
from ortstress.worker.simulation.true_values import Download, ReadBack, supplying, witness_for
from ortstress.worker.values.feed_files import Feed, save_arrays

_NOT_LEARNING, _FIRST_OF_PAIR, _SECOND_OF_PAIR, _REVISING, _NOTING_RESULTS = range(5)
_ALLOCATOR = {
    "gpu_external_alloc": "device_allocate",
    "gpu_external_free": "device_release",
    "gpu_external_empty_cache": "device_empty_cache",
}
#: The host takes its next step by what these read back. Others read back a flag that a kernel raises on bad input.
_DECIDING = ("MemcpyToHost", *WITH_A_BODY)
_LARGEST_FLAG = 8


@dataclass(frozen=True)
class Rehearsed:
    #: What the calls used and the device does not model.
    unmodelled: tuple[str, ...]
    #: A call sends the same work each time. It does not when a random operator runs on the CPU.
    repeats: bool
    #: A call failed, and so taught nothing. ORT has no stream of its own here, which its int8 products refuse.
    is_incomplete: bool = False
    #: The host acts on values that the device computes.
    reads_back: bool = False


def rehearse(
    spec: SessionSpec,
    feeds: Sequence[Feed],
    in_place: dict[str, str],
    lessons: str,
    on_call: Callable[[], None],
    *,
    adds: bool = False,
) -> Rehearsed:
    """Leaves the lessons in force, and in the file ``lessons``. A call that fails here is left to the golden runs.

    ``adds`` keeps those that the file has.
    """
    nothing: list[list[Download]] = [[] for _ in feeds]
    earlier = lessons if adds and Path(lessons).exists() else None
    rehearsal = _Rehearsal(spec, in_place, on_call, earlier)
    # Most models read nothing back, which the first feed shows without the profile of all the others.
    guessed = rehearsal.learn(feeds, nothing, profiled_feeds=1)
    if reads_back := bool(guessed):
        rehearsal = _Rehearsal(spec, in_place, on_call, earlier)
        guessed = rehearsal.learn(feeds, _true_values(spec, feeds) or nothing, profiled_feeds=len(feeds))
    rehearsal.save(lessons)
    simulator.load_lessons(lessons)
    unmodelled = tuple(sorted(simulator.take_notes()[0] | guessed))
    return Rehearsed(unmodelled, rehearsal.repeats, rehearsal.has_failed, reads_back)


def _true_values(spec: SessionSpec, feeds: Sequence[Feed]) -> list[list[Download]] | None:
    """None when the CPU provider cannot run the model."""
    witness = witness_for(spec.without_ort_threads())
    with contextlib.suppress(Exception):
        return list(map(witness.downloads, feeds)) if witness else None
    return None


class _Rehearsal:
    def __init__(
        self, spec: SessionSpec, in_place: dict[str, str], on_call: Callable[[], None], earlier: str | None
    ) -> None:
        self._device, self._on_call = simulator.library(), on_call
        options = {
            **spec.provider_options,
            **{key: str(simulator.address_of(name)) for key, name in _ALLOCATOR.items()},
        }
        apart = replace(spec, provider_options=options).with_options(enable_mem_pattern="False", log_severity_level="4")
        simulator.load_lessons(earlier)
        self._session = create_session(profiled(apart.without_ort_threads()))
        self._call = make_call("run", caller_of(self._session, spec, in_place))
        self._values: dict[str, Any] = dict(np.load(earlier)) if earlier else {}
        self.repeats, self.has_failed = True, False

    def learn(self, feeds: Sequence[Feed], downloads: Sequence[list[Download]], *, profiled_feeds: int) -> set[str]:
        """Returns what was read back in mid-call and got no true value. It stops there, if more feeds are to come."""
        logged: list[Any] = []
        suppliers: list[ReadBack | None] = []
        guessed: set[str] = set()
        for number, (feed, values) in enumerate(zip(feeds, downloads)):
            with logging_into(logged) if number < profiled_feeds else contextlib.nullcontext():
                suppliers += [supplier for supplier, *_ in self._play(_FIRST_OF_PAIR, feed, values)[1]]
            if number + 1 == profiled_feeds:
                guessed = _guessed(self._session, [step for step in logged if step["downloaded"]], suppliers)
            if guessed and profiled_feeds < len(feeds):
                return guessed
            self._play(_SECOND_OF_PAIR, feed, values)
        for feed, values in reversed(list(zip(feeds, downloads))):
            self._play(_REVISING, feed, values)
        for feed, values in zip(feeds, downloads):
            sent, given = self._play(_NOTING_RESULTS, feed, values)
            self._values |= {
                str(digest): np.frombuffer(value, np.uint8) for supplier, digest, value in given if supplier
            }
        self.repeats = sent == self._play(_NOTING_RESULTS, feeds[-1], downloads[-1])[0]
        return guessed

    def _play(
        self, phase: int, feed: Feed, values: list[Download]
    ) -> tuple[int | None, list[tuple[ReadBack | None, int, bytes]]]:
        sent = None
        self._device.device_set_phase(phase)
        with supplying(values) as given, contextlib.suppress(Exception):
            sent = int(self._call(feed)[-1][0])
        self.has_failed |= sent is None
        self._device.device_set_phase(_NOT_LEARNING)
        self._on_call()
        return sent, given

    def save(self, path: str) -> None:
        learned = {
            "table": simulator.fetch("device_lessons", np.uint8),
            "kernels": simulator.fetch("device_kernels_used", np.uint64),
        }
        save_arrays(path, {**self._values, **learned})


def _guessed(session: Any, downloads: Sequence[Any], suppliers: Sequence[ReadBack | None]) -> set[str]:
    """A download within a node must have got that node's value. One outside any is an output of the call."""
    guessed = set()
    for step, (_, operator), supplier in zip(downloads, nodes_of(session, downloads), suppliers):
        is_flag = step["substance"] == COMPUTED_OVER_REAL and step["downloaded"] <= _LARGEST_FLAG
        needs_no_value = operator is None or step["substance"] == REAL or (is_flag and operator not in _DECIDING)
        if supplier.operator != operator if supplier else not needs_no_value:
            guessed.add(f"the value that {operator or 'the call'} reads back")
    return guessed
