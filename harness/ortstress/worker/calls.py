"""The ways of making a call. Each maker gives one thread a function from a feed to its outputs."""

from __future__ import annotations

import functools
import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from ortstress.protocol.plan import CallStyle, SessionSpec
from ortstress.worker.expected import NOT_ASKED
from ortstress.worker.feed_files import Feed, aligned_copy

Call = Callable[[Feed], Sequence[Any]]


@dataclass(frozen=True)
class Caller:
    session: Any
    spec: SessionSpec
    in_place: dict[str, str]
    thread: int = 0

    @functools.cached_property
    def outputs(self) -> list[str]:
        return [output.name for output in self.session.get_outputs()]

    @property
    def device_id(self) -> int:
        return int(self.spec.provider_options.get("device_id", 0))


def make_call(style: CallStyle, caller: Caller) -> Call:
    return _bound(caller, "cpu") if caller.in_place and style == "run" else _MAKERS[style](caller)


def _run(caller: Caller) -> Call:
    return functools.partial(caller.session.run, caller.outputs)


def _bound(caller: Caller, output_device: str) -> Call:
    binding = caller.session.io_binding()
    # A binding holds device memory of the session's, and ORT does not keep the session alive for it.
    binding.session = caller.session

    def call(feed: Feed) -> Sequence[Any]:
        binding.clear_binding_outputs()  # Or ORT would write the next answer over the last.
        buffers = {
            name: ort.OrtValue.ortvalue_from_numpy(aligned_copy(feed[name]), caller.spec.device, caller.device_id)
            for name in caller.in_place.values()
        }
        for name, value in feed.items():
            if name in buffers:
                binding.bind_ortvalue_input(name, buffers[name])
            else:
                binding.bind_cpu_input(name, value)
        for name in caller.outputs:
            if name in caller.in_place:
                binding.bind_ortvalue_output(name, buffers[caller.in_place[name]])
            else:
                binding.bind_output(name, output_device, caller.device_id if output_device != "cpu" else 0)
        binding.synchronize_inputs()
        caller.session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        outputs: list[Any] = binding.copy_outputs_to_cpu()
        # Some releases return a view of a bound buffer, and these buffers end with this call.
        return [output.copy() for output in outputs] if buffers else outputs

    return call


def _ortvalues(caller: Caller) -> Call:
    def call(feed: Feed) -> Sequence[Any]:
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        return [value.numpy().copy() for value in caller.session.run_with_ort_values(caller.outputs, values)]

    return call


def _async(caller: Caller) -> Call:
    def call(feed: Feed) -> Sequence[Any]:
        done = threading.Event()
        reply: list[Any] = []

        def finish(outputs: list[Any], _: object, error: str) -> None:
            reply.extend((outputs, error))
            done.set()

        caller.session.run_async(caller.outputs, feed, finish, None)
        done.wait()
        if reply[1]:
            raise RuntimeError(reply[1])
        return list(reply[0])

    return call


def _subsets(caller: Caller) -> Call:
    rng = random.Random(caller.thread)

    def call(feed: Feed) -> Sequence[Any]:
        asked = rng.sample(caller.outputs, rng.randint(1, len(caller.outputs)))
        given = dict(zip(asked, caller.session.run(asked, feed)))
        return [given.get(name, NOT_ASKED) for name in caller.outputs]

    return call


def _own_options(caller: Caller) -> Call:
    options = ort.RunOptions()
    options.logid = f"thread-{caller.thread}"
    options.log_severity_level = 2 + caller.thread % 2
    options.only_execute_path_to_fetches = caller.thread % 2 == 1
    return functools.partial(caller.session.run, caller.outputs, run_options=options)


def _shrinking(caller: Caller) -> Call:
    options = ort.RunOptions()
    if caller.thread % 2 == 0:
        arenas = "cpu:0" + (f";gpu:{caller.device_id}" if caller.spec.device == "cuda" else "")
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
    return functools.partial(caller.session.run, caller.outputs, run_options=options)


_MAKERS: dict[CallStyle, Callable[[Caller], Call]] = {
    "run": _run,
    "iobinding": lambda caller: _bound(caller, "cpu"),
    "device-outputs": lambda caller: _bound(caller, caller.spec.device),
    "ortvalues": _ortvalues,
    "async": _async,
    "subsets": _subsets,
    "run-options": _own_options,
    "shrink": _shrinking,
}
