"""A trivial model shows what ORT does in a call of any model."""

from __future__ import annotations

import functools
from dataclasses import replace

from ortstress.protocol.plan import INTRA_OP, SessionSpec
from ortstress.protocol.schedules import Call, Choice, Schedule
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.native.children import Child
from ortstress.worker.scheduling.native.frames import frames_of
from ortstress.worker.scheduling.native.interleaving import KINDS, WITHOUT_SPINNING, Trial, new_trial, play
from ortstress.worker.scheduling.native.watching import POOL_DEPTH, Bookkeeping
from ortstress.worker.values.feed_files import load_feed

_CUDA_PROVIDER = "libonnxruntime_providers_cuda.so"
_ALONE = Schedule((), (Call(0),), (Choice(0),))
#: With more than one helper, the first is told to wake the others. More than that changes nothing.
_LARGEST_POOL = 4

_known: dict[str, Bookkeeping] = {}


def bookkeeping_for(session: SessionSpec, probes: tuple[str, str, str] | None) -> Bookkeeping:
    """``probes`` are a model that does next to nothing, one whose work ORT shares out, and a feed for both."""
    if probes is None:
        return Bookkeeping()
    bare, parallel, feed = probes
    spec = replace(session, model=bare, options={}, custom_ops=()) if session.simulator else SessionSpec(bare)
    threads = min(_LARGEST_POOL, int(session.options.get(INTRA_OP, 0)) or _LARGEST_POOL)
    pool = SessionSpec(parallel, options={INTRA_OP: str(threads), **WITHOUT_SPINNING})
    if (key := repr((spec, pool))) not in _known:
        child = Child(lambda _: _learn(spec.without_ort_threads(), pool, feed)).wait(UNKNOWN_PATIENCE[0])
        _known[key] = child.result or Bookkeeping()
    return _known[key]


def _learn(spec: SessionSpec, pool: SessionSpec, feed: str) -> Bookkeeping:
    plain = _watches(spec, feed, with_reads=True)
    events = [event for watch in plain for event in watch.recorded()]
    locks = (frames_of([event.address], exact=True) for event in events if event.kind == KINDS["lock"])
    shared_out = _watches(pool, feed) if pool.has_ort_threads else []
    unshared = _watches(pool.without_ort_threads(), feed) if shared_out else []
    return Bookkeeping(
        frozenset(event.place for event in events),
        _pool_instructions(shared_out, [*plain, *unshared]),
        frozenset(lock for found in locks for lock in found if lock.library.endswith(_CUDA_PROVIDER)),
    )


def _watches(spec: SessionSpec, feed: str, *, with_reads: bool = False) -> list[Trial]:
    call = functools.partial(make_call("run", caller_of(create_session(spec), spec, {})), load_feed(feed))

    def played(trial: Trial) -> Trial:
        Child(lambda _: play(trial, call) and None).wait(UNKNOWN_PATIENCE[0])
        return trial

    watches = []
    for age in ("cold", "warm") if with_reads else ("cold",):
        watches.append(played(new_trial(_ALONE, "write")))
        watches += [played(new_trial(_ALONE, "read", words=watches[-1].written_words()))] if with_reads else []
        if age == "cold" and with_reads:
            call()  # On this thread, as a history is: what ORT keeps for later calls then lies where it is watched.
    return watches


def _innermost_frames(watches: list[Trial]) -> list[list[int]]:
    stacks = (watch.stacks[stack][:POOL_DEPTH] for watch in watches for stack in range(watch.stack_count))
    return [[address for address in stack if frames_of([address], exact=True)] for stack in stacks]


def _pool_instructions(shared_out: list[Trial], others: list[Trial]) -> frozenset[int]:
    """Of each stack, the innermost that is not the C library's, nor that of a lock which other code takes too."""
    general = {address for stack in _innermost_frames(others) for address in stack}
    particular = ([address for address in stack if address not in general] for stack in _innermost_frames(shared_out))
    return frozenset(stack[0] for stack in particular if stack)
