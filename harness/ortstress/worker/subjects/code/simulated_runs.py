"""The user's CUDA sessions on the simulated device, which computes nothing, although their code needs real answers.

ORT's CUDA provider makes each run, so the device sees its work and its waits. The CPU provider then computes the
outputs from what the inputs hold, and they are put where the GPU would have left them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.protocol.plan import CUDA, CUDA_GRAPH, SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.ort.hooks import Listener, Run
from ortstress.worker.ort.ort_values import is_an_ort_value
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.simulation.rehearsal import rehearse
from ortstress.worker.subjects.code.recording import Recorder, copy_of_feed
from ortstress.worker.values.feed_files import Feed

#: A rehearsal makes plain calls, on streams of its own.
_NOT_REHEARSED = (CUDA_GRAPH, "use_ep_level_unified_stream")
#: For each session. A decoder has another shape at every step.
_MOST_REHEARSED = 64


class SimulatedRuns(Listener):
    def __init__(self, device: SessionSpec, recorder: Recorder, lessons: Path, on_step: Callable[[], None]) -> None:
        simulator.start(str(device.simulator), *device.hardware)
        simulator.load_lessons(str(lessons) if lessons.exists() else None)
        self._device, self._recorder, self._lessons, self._on_step = device, recorder, str(lessons), on_step
        self._on_the_cpu: dict[str, Any] = {}
        #: By session: whether it reads values back in mid-call, and the feeds that it has been or is to be taught.
        self._reads_back: dict[str, bool] = {}
        self._taught: dict[str, set[object]] = {}
        self._waiting: dict[str, tuple[SessionSpec, list[Feed]]] = {}
        self.unmodelled: set[str] = set()

    def entering(self, run: Run) -> None:
        if run.session.get_providers()[0] != CUDA:
            return
        feed = copy_of_feed(run.session, run.feed())
        spec, answers = self._plain(self._recorder.spec_of(run.session)), None
        with contextlib.suppress(Exception):  # If the feed is at fault, the run itself is about to say so.
            answers = None if feed is None else self._cpu_session(spec).run(run.output_names(), feed)
        if feed is not None and self._recorder.is_on:
            self._teach(spec, feed)
        run.when_done.insert(0, functools.partial(self._answer, spec, run.binding, answers))

    def rehearse_the_rest(self) -> None:
        while self._waiting:
            _, (spec, feeds) = self._waiting.popitem()
            rehearsed = rehearse(spec, feeds, {}, self._lessons, self._on_step, adds=True)
            self._reads_back[repr(spec)] = self._reads_back.get(repr(spec), False) or rehearsed.reads_back
            self.unmodelled.update(rehearsed.unmodelled)
            create_session(spec)  # Or the user's next session, if it has no options, gets the rehearsal's allocator.

    def _teach(self, spec: SessionSpec, feed: Feed) -> None:
        """A model that reads values back cannot run without them. Other feeds wait, as a rehearsal is dear."""
        key = repr(spec)
        reads_back, taught = self._reads_back.get(key, True), self._taught.setdefault(key, set())
        arrays = [np.asarray(feed[name]) for name in sorted(feed) if not isinstance(feed[name], list)]
        kind = tuple((one.shape, reads_back and one.tobytes()) for one in arrays)
        if kind not in taught and len(taught) < _MOST_REHEARSED:
            taught.add(kind)
            self._waiting.setdefault(key, (spec, []))[1].append(feed)
            if reads_back:
                self.rehearse_the_rest()

    def _plain(self, spec: SessionSpec) -> SessionSpec:
        options = {key: value for key, value in spec.provider_options.items() if key not in _NOT_REHEARSED}
        options = {**options, **self._device.provider_options}
        return replace(spec, provider_options=options, device="cuda", simulator=self._device.simulator)

    def _cpu_session(self, spec: SessionSpec) -> Any:
        if repr(spec) not in self._on_the_cpu:
            self._on_the_cpu[repr(spec)] = None
            on_the_cpu = SessionSpec(spec.model, options={"log_severity_level": "4"}, custom_ops=spec.custom_ops)
            self._on_the_cpu[repr(spec)] = create_session(on_the_cpu.without_ort_threads())
        return self._on_the_cpu[repr(spec)]

    def _answer(self, spec: SessionSpec, binding: Any, answers: list[Any] | None, outputs: list[Any] | None) -> None:
        name = Path(spec.model).name
        if outputs is None:
            if answers is not None and binding is None:
                self.unmodelled.add(f"a call of {name} that fails there, and not on the CPU")
            return
        outputs = outputs if binding is None else binding.get_outputs()
        if answers is None or len(answers) != len(outputs):
            self.unmodelled.add(f"the outputs of {name}, which the CPU provider could not compute")
            return
        for at, answer in enumerate(answers):
            if not is_an_ort_value(outputs[at]):
                outputs[at] = answer
            elif not _filled(outputs[at], answer):
                self.unmodelled.add(f"an output of {name} whose shape or type only a real run gives")


def _filled(value: Any, answer: Any) -> bool:
    is_numbers = isinstance(answer, np.ndarray) and answer.dtype != object
    if not (is_numbers and value.is_tensor() and tuple(value.shape()) == answer.shape):
        return False
    content = answer.tobytes()
    simulator.library().device_put(ctypes.c_void_p(value.data_ptr()), content, ctypes.c_size_t(len(content)))
    return True
