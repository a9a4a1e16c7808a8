"""Single calls on one thread, by which the harness learns what a model takes."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from ortstress.protocol.plan import CPU, SessionSpec
from ortstress.protocol.replies import Accepted, Port, Refused, Signature, Surveyed
from ortstress.protocol.requests import Describe, Survey, Try
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.inspection.trial_calls import stand_in_answers, trial_call
from ortstress.worker.ort.calls import Call, Caller
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.profiles import nodes_run, profiled
from ortstress.worker.ort.sessions import ProviderMissingError, create_session
from ortstress.worker.values.compare import as_value
from ortstress.worker.values.feed_files import Feed, load_feed, save_feed

#: A first call is mostly set-up, and is timed again, when it is quicker than this or on another provider than the CPU.
_RETIME_BELOW = 0.005
#: A session that loads quicker than this is not worth keeping after an error.
_CHEAP_LOAD = 0.1
_M_PERTURB = -6
_LAST_FILLING = 0x5A
#: Some kernels round otherwise when an input is aligned otherwise.
_ALIGNMENT = 64


@dataclass
class _Loaded:
    spec: SessionSpec
    session: Any
    seconds: float
    used: bool = False


_kept: list[_Loaded] = []


def release_session() -> None:
    _kept.clear()


def _load(spec: SessionSpec) -> _Loaded:
    if not _kept or _kept[0].spec != spec:
        release_session()
        start = time.perf_counter()
        session = create_session(spec)
        _kept.append(_Loaded(spec, session, time.perf_counter() - start))
    return _kept[0]


def describe(request: Describe) -> Signature | Refused:
    try:
        loaded = _load(request.session)
    except Exception as error:
        return _refused(error, request.session)

    def ports(arguments: list[Any]) -> tuple[Port, ...]:
        return tuple(Port(argument.name, argument.type, tuple(argument.shape or ())) for argument in arguments)

    session = loaded.session
    return Signature(
        ports(session.get_inputs()),
        ports(session.get_overridable_initializers()),
        ports(session.get_outputs()),
        loaded.seconds,
    )


def try_feed(request: Try, heartbeat: Heartbeat) -> Accepted | Refused:
    feed = load_feed(request.feed)
    try:
        loaded = _load(request.session)
    except Exception as error:
        return _refused(error, request.session)
    caller = caller_of(loaded.session, request.session, request.in_place)
    call = _call(caller, request.session)
    if request.bounded:
        heartbeat.expect(loaded.seconds)
    was_used, loaded.used = loaded.used, True
    start = time.perf_counter()
    try:
        outputs = call(feed)
    except Exception as error:
        # A failed call can leave a session broken, and an earlier call can be why this one failed.
        refused = _refused(error, request.session)
        if refused.poisoned or (request.session.provider == CPU and loaded.seconds > _CHEAP_LOAD):
            return refused
        release_session()
        return try_feed(request, heartbeat) if was_used else refused
    seconds = time.perf_counter() - start
    if seconds < _RETIME_BELOW or request.session.provider != CPU:
        seconds = min(seconds, *(_time(call, feed) for _ in range(2)))
    if request.save_outputs:
        save_feed(request.save_outputs, dict(zip(caller.outputs, outputs)))
    parts = [part for output in outputs for part in as_value(output).parts]
    finite = all(np.isfinite(part).all() for part in parts if part.dtype.kind == "f")
    distinct = {} if caller.is_simulated else request.distinct
    repeats = any(_repeats(outputs[caller.outputs.index(name)], axis) for name, axis in distinct.items())
    return Accepted(seconds, finite, sum(part.nbytes for part in parts), _answer(caller, feed, outputs), repeats)


def survey(request: Survey, heartbeat: Heartbeat) -> Surveyed | Refused:
    feeds = [load_feed(file) for file in request.feeds]
    start = time.perf_counter()
    try:
        with _fresh_memory_holding(request.filling):  # The arena may take its first block now.
            session = create_session(profiled(request.session))
    except Exception as error:
        return _refused(error, request.session)
    if request.session.provider == CPU:
        heartbeat.expect(time.perf_counter() - start)
    try:
        caller = caller_of(session, request.session, request.in_place)
        call = _call(caller, request.session)
        with _fresh_memory_holding(request.filling):
            answers = tuple(_answer(caller, feed, call(_padded(feed, request.filling))) for feed in feeds)
        with _fresh_memory_holding(_LAST_FILLING):
            again = _answer(caller, feeds[0], call(_padded(feeds[0], _LAST_FILLING)))
    except Exception as error:
        nodes_run(session)  # Or its profile would stay behind.
        return _refused(error, request.session)
    unsteady = tuple(name for name, first, second in zip(caller.outputs, answers[0], again) if first != second)
    return Surveyed(nodes_run(session), answers, unsteady)


def _padded(feed: Feed, byte: int) -> Feed:
    """With this byte behind each array, for as long as the array is, which shows a kernel that reads past its end."""
    padded = dict(feed)
    for name, value in feed.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            room = np.full(2 * (value.nbytes + _ALIGNMENT), byte, np.uint8)
            start = -room.ctypes.data % _ALIGNMENT
            padded[name] = copy = room[start : start + value.nbytes].view(value.dtype).reshape(value.shape)
            copy[...] = value
    return padded


@contextlib.contextmanager
def _fresh_memory_holding(byte: int) -> Iterator[None]:
    """glibc can fill what it hands out, which shows an output that was never written."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    set_filling = mallopt or (lambda *_: None)
    set_filling(_M_PERTURB, byte)
    try:
        yield
    finally:
        set_filling(_M_PERTURB, 0)


def _repeats(indices: Any, axis: int | None) -> bool:
    if axis is None:
        rows = indices.reshape(-1, indices.shape[-1]) if indices.size else indices[:0]
        return bool(indices.size) and len(np.unique(rows, axis=0)) < len(rows)
    return bool((np.diff(np.sort(indices, axis), axis=axis) == 0).any())


def _refused(error: Exception, spec: SessionSpec) -> Refused:
    """Some CUDA errors stick to the process, and every later use of the device reports them again."""
    try:
        if spec.device == "cuda" and not isinstance(error, ProviderMissingError):
            ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), "cuda", spec.device_id).numpy()
    except Exception:
        return Refused(str(error), poisoned=True)
    return Refused(str(error))


def _call(caller: Caller, spec: SessionSpec) -> Call:
    return trial_call(caller, spec) if spec.simulator else make_call("run", caller)


def _answer(caller: Caller, feed: Feed, outputs: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(_checksum, stand_in_answers(feed, len(outputs)) if caller.is_simulated else outputs))


def _checksum(output: Any) -> int:
    return zlib.crc32(b"".join(part.tobytes() for part in as_value(output).parts))


def _time(call: Any, feed: Any) -> float:
    start = time.perf_counter()
    try:
        call(feed)
    except Exception:  # The feed was accepted once, so this is a fault, and the golden runs will meet it.
        release_session()
    return time.perf_counter() - start
