"""What ORT does in a call of any model, as when it counts the calls or lends one a stream. A trivial model shows it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Frame
from ortstress.protocol.vitals import UNKNOWN_PATIENCE
from ortstress.worker.ort.makers import caller_of, make_call
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.native import interleaving
from ortstress.worker.scheduling.native.frames import frames_of
from ortstress.worker.scheduling.native.interleaving import KINDS, Trial
from ortstress.worker.values.feed_files import load_feed

_CUDA_PROVIDER = "libonnxruntime_providers_cuda.so"


@dataclass(frozen=True)
class Bookkeeping:
    places: frozenset[int] = frozenset()
    #: Among the CUDA provider's statics. It takes one of them around every call of cuDNN, to look the function up.
    provider_locks: frozenset[Frame] = frozenset()


_known: dict[str, Bookkeeping] = {}


def bookkeeping_for(asked: Experiment) -> Bookkeeping:
    if asked.probe is None:
        return Bookkeeping()
    session, (model, feed) = asked.plan.session, asked.probe
    spec = replace(session, model=model, options={}, custom_ops=()) if session.simulator else SessionSpec(model)
    if repr(spec) not in _known:
        child = interleaving.Child(lambda _: _watch(spec.without_ort_threads(), feed)).wait(UNKNOWN_PATIENCE[0])
        _known[repr(spec)] = child.message if child.returned else Bookkeeping()
    return _known[repr(spec)]


def _watch(spec: SessionSpec, feed: str) -> Bookkeeping:
    call = functools.partial(make_call("run", caller_of(create_session(spec), spec, {})), load_feed(feed))

    def played(trial: Trial) -> Trial:
        interleaving.Child(lambda _: interleaving.play(trial, call) and None).wait(UNKNOWN_PATIENCE[0])
        return trial

    events = []
    for _age in ("cold", "warm"):
        writing = played(interleaving.new_trial(record="write"))
        events += (
            writing.recorded() + played(interleaving.new_trial(record="read", words=writing.written_words())).recorded()
        )
        call()  # On this thread, as a history is: what ORT keeps for later calls then lies where it is watched.
    locks = (frames_of([event.address], exact=True) for event in events if event.kind == KINDS["lock"])
    return Bookkeeping(
        frozenset(event.place for event in events),
        frozenset(lock for found in locks for lock in found if lock.library.endswith(_CUDA_PROVIDER)),
    )
