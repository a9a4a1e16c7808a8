"""The ways in which GPU servers call, with data that stays on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnxruntime as ort

from ortstress.worker.ort.calls import Call, Caller, bound_run, new_binding
from ortstress.worker.values.feed_files import Feed


def run_with_device_outputs(caller: Caller) -> Call:
    return bound_run(caller, caller.device)


def _upload(caller: Caller, feed: Feed) -> dict[str, Any]:
    return {name: ort.OrtValue.ortvalue_from_numpy(one, caller.device, caller.device_id) for name, one in feed.items()}


def _bind(caller: Caller, binding: Any, inputs: dict[str, Any], outputs: Sequence[Any] = ()) -> None:
    """Without ``outputs``, ORT allocates them on the device."""
    binding.clear_binding_outputs()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for position, name in enumerate(caller.outputs):
        if outputs:
            binding.bind_ortvalue_output(name, outputs[position])
        else:
            binding.bind_output(name, caller.device, caller.device_id)


def _buffers_like(caller: Caller, arrays: Sequence[Any]) -> list[Any]:
    allocate = ort.OrtValue.ortvalue_from_shape_and_type
    return [allocate(array.shape, array.dtype.type, caller.device, caller.device_id) for array in arrays]


def run_on_device_buffers(caller: Caller, options: Any = None) -> Call:
    """Each feed is uploaded once. Calls whose outputs have the same shapes write them into the same buffers."""
    binding = new_binding(caller.session)
    resident: dict[int, tuple[dict[str, Any], list[Any]]] = {}
    by_shapes: dict[object, list[Any]] = {}

    def call(feed: Feed) -> Sequence[Any]:
        inputs, buffers = resident.get(id(feed)) or (_upload(caller, feed), [])
        _bind(caller, binding, inputs, buffers)
        caller.session.run_with_iobinding(binding, options)
        if options:
            caller.session.stream.wait()
        outputs: list[Any] = binding.copy_outputs_to_cpu()
        if not buffers:  # A feed's first call shows the shapes of its outputs.
            shapes = tuple(output.shape for output in outputs)
            by_shapes[shapes] = by_shapes.get(shapes) or _buffers_like(caller, outputs)
            resident[id(feed)] = inputs, by_shapes[shapes]
        return outputs

    return call


def run_without_waiting(caller: Caller) -> Call:
    """Run returns once the work is queued, and the caller waits for the stream that it gave the session."""
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return run_on_device_buffers(caller, options)


def chained_run(caller: Caller) -> Call:
    """Another session hands the inputs on, and its outputs on the device are bound as this one's inputs."""
    first, second = new_binding(caller.other_session), new_binding(caller.session)
    names = [(one.name, out.name) for one, out in zip(first.session.get_inputs(), first.session.get_outputs())]

    def call(feed: Feed) -> Sequence[Any]:
        first.clear_binding_outputs()
        for name, handed_on in names:
            first.bind_cpu_input(name, feed[name])
            first.bind_output(handed_on, caller.device, caller.device_id)
        first.synchronize_inputs()  # An input is uploaded on a stream that Run does not wait for.
        first.session.run_with_iobinding(first)
        _bind(caller, second, {name: value for (name, _), value in zip(names, first.get_outputs())})
        caller.session.run_with_iobinding(second)
        return list(second.copy_outputs_to_cpu())

    return call


def graph_run(caller: Caller) -> Call:
    """A CUDA graph holds its addresses, and belongs to the thread that captured it. No other may call meanwhile."""
    binding, inputs = new_binding(caller.session), _upload(caller, caller.example)
    uncaptured = ort.RunOptions()
    uncaptured.add_run_config_entry("gpu_graph_id", "-1")
    _bind(caller, binding, inputs)
    caller.session.run_with_iobinding(binding, uncaptured)
    _bind(caller, binding, inputs, _buffers_like(caller, binding.copy_outputs_to_cpu()))
    caller.session.run_with_iobinding(binding)

    def call(feed: Feed) -> Sequence[Any]:
        for name, array in feed.items():
            inputs[name].update_inplace(array)
        caller.session.run_with_iobinding(binding)
        return list(binding.copy_outputs_to_cpu())

    return call
