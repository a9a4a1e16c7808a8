"""Runs catalogue models on ORT, and compares outputs."""

import numpy as np
import onnxruntime

from ortstress_models import operators

#: These have a kernel only in the CUDA provider.
CUDA_ONLY = {("com.microsoft", "Rfft"), ("com.microsoft", "Irfft")}


def runs_on_cpu(built):
    return not operators(built.model) & CUDA_ONLY


def feed(built, seed, size):
    return built.make_feed(np.random.default_rng(seed), size)


def open_session(model, optimised_path=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if optimised_path:
        options.optimized_model_filepath = str(optimised_path)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(session, built, inputs):
    """The outputs as one flat list of arrays."""
    if not built.in_place:
        return arrays(session.run(None, inputs))
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in inputs.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in built.in_place:
            binding.bind_ortvalue_output(output.name, values[built.in_place[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def arrays(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays(item)]
    return [np.asarray(value)]


def fingerprint(value):
    return [(a.dtype, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for a in arrays(value)]


def assert_close(actual, expected, tolerance):
    """Floats within ``tolerance`` times the output's largest magnitude, and all else equal."""
    for got, wanted in zip(arrays(actual), arrays(expected), strict=True):
        assert got.shape == wanted.shape
        if got.dtype.kind == "f":
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=0, atol=tolerance * scale)
        else:
            assert got.tolist() == wanted.tolist()
