"""The ways of making a call. Each maker gives one thread a function from a feed to its outputs."""

from __future__ import annotations

import functools
import queue
import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from ortstress.worker.values.feed_files import Feed, aligned_copy

Call = Callable[[Feed], Sequence[Any]]


@dataclass(frozen=True)
class Caller:
    """One thread's view of its session."""

    session: Any
    outputs: list[str]
    thread: int
    device: str
    device_id: int
    in_place: dict[str, str]  # Output name to the input whose buffer it is bound onto.
    example: Any = None  # A feed of the shape that it will send.
    other_session: Any = None
    is_simulated: bool = False


def plain_run(caller: Caller) -> Call:
    return functools.partial(caller.session.run, caller.outputs)


def new_binding(session: Any) -> Any:
    binding = session.io_binding()
    binding.session = session  # A binding holds device memory of the session's, and ORT does not keep that alive.
    return binding


def bound_run(caller: Caller, output_device: str = "cpu") -> Call:
    """Run waits for its own stream. Waiting for the whole device after it as well would hide races between streams."""
    binding = new_binding(caller.session)

    def call(feed: Feed) -> Sequence[Any]:
        binding.clear_binding_outputs()  # Or ORT would write the next answer over the last.
        buffers = {}
        if caller.in_place:
            for name in caller.in_place.values():
                buffers[name] = ort.OrtValue.ortvalue_from_numpy(
                    aligned_copy(feed[name]), caller.device, caller.device_id
                )
        for name, value in feed.items():
            if name in buffers:
                binding.bind_ortvalue_input(name, buffers[name])
            else:
                binding.bind_cpu_input(name, value)
        binding.synchronize_inputs()  # An input is uploaded on a stream that Run does not wait for.
        for name in caller.outputs:
            if name in caller.in_place:
                binding.bind_ortvalue_output(name, buffers[caller.in_place[name]])
            else:
                binding.bind_output(name, output_device, caller.device_id if output_device != "cpu" else 0)
        caller.session.run_with_iobinding(binding)
        outputs: list[Any] = binding.copy_outputs_to_cpu()
        # Some releases return a view of a bound buffer, and these buffers end with this call.
        return [output.copy() for output in outputs] if buffers else outputs

    return call


def ortvalue_run(caller: Caller) -> Call:
    def call(feed: Feed) -> Sequence[Any]:
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        return [value.numpy().copy() for value in caller.session.run_with_ort_values(caller.outputs, values)]

    return call


def async_run(caller: Caller) -> Call:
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


def subset_run(caller: Caller) -> Call:
    rng = random.Random(caller.thread)

    def call(feed: Feed) -> Sequence[Any]:
        asked = rng.sample(caller.outputs, rng.randint(1, len(caller.outputs)))
        given = dict(zip(asked, caller.session.run(asked, feed)))
        return [given.get(name, ...) for name in caller.outputs]  # An ellipsis is never compared.

    return call


def run_with_own_options(caller: Caller) -> Call:
    options = ort.RunOptions()
    options.logid = f"thread-{caller.thread}"
    options.log_severity_level = 2 + caller.thread % 2
    options.only_execute_path_to_fetches = caller.thread % 2 == 1
    return functools.partial(caller.session.run, caller.outputs, run_options=options)


def shrinking_run(caller: Caller) -> Call:
    options = ort.RunOptions()
    if caller.thread % 2 == 0:
        arenas = "cpu:0" + (f";gpu:{caller.device_id}" if caller.device == "cuda" else "")
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
    return functools.partial(caller.session.run, caller.outputs, run_options=options)


def pooled(calls: Sequence[Call]) -> Call:
    """Each call borrows whichever session is idle."""
    idle: queue.SimpleQueue[Call] = queue.SimpleQueue()
    for one in calls:
        idle.put(one)

    def call(feed: Feed) -> Sequence[Any]:
        borrowed = idle.get()
        try:
            return borrowed(feed)
        finally:
            idle.put(borrowed)

    return call
