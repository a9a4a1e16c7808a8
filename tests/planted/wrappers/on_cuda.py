"""Code around CUDA sessions, for the simulated device. Each class has its fault unless it is `fixed`."""

import functools
import threading

import numpy as np
import onnxruntime as ort

SHAPE = (2, 64)


def samples():
    for seed in range(4):
        yield np.random.default_rng(seed).standard_normal(SHAPE, np.float32)


def opened(model="model.onnx"):
    return ort.InferenceSession(model, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


def without_waiting():
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def bound(session, value):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cuda")
    return binding


def uploaded(x):
    return ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0)


class Planted:
    def __init__(self, fixed=False):
        self.fixed, self.session, self.lock = fixed, opened(), threading.Lock()


class EarlyRead(Planted):
    def __call__(self, x):
        binding = bound(self.session, uploaded(x))
        self.session.run_with_iobinding(binding, without_waiting())
        if self.fixed:
            binding.synchronize_outputs()
        return binding.copy_outputs_to_cpu()[0]  # fault of EarlyRead


class EarlyHandOver(Planted):
    def __init__(self, fixed=False):
        super().__init__(fixed)
        self.second_session = opened()

    def __call__(self, x):
        first = bound(self.session, uploaded(x))
        self.session.run_with_iobinding(first, None if self.fixed else without_waiting())
        second = bound(self.second_session, first.get_outputs()[0])
        self.second_session.run_with_iobinding(second)  # fault of EarlyHandOver
        return second.get_outputs()[0].numpy()


class EarlyUnlock(Planted):
    """The lock covers the run, and not the wait for it. One caller alone is always in time."""

    def __init__(self, fixed=False):
        super().__init__(fixed)
        self.buffer = uploaded(np.zeros(SHAPE, np.float32))

    def __call__(self, x):
        binding = bound(self.session, self.buffer)
        with self.lock:
            self.buffer.update_inplace(x)  # fault of EarlyUnlock
            self.session.run_with_iobinding(binding, without_waiting())
            if self.fixed:
                binding.synchronize_outputs()
        binding.synchronize_outputs()
        return binding.copy_outputs_to_cpu()[0]


class SharedBuffer(Planted):
    """Every wait is there, so only the answers show it."""

    def __init__(self, fixed=False):
        super().__init__(fixed)
        self.buffer = uploaded(np.zeros(SHAPE, np.float32))

    def __call__(self, x):
        buffer = uploaded(np.zeros(SHAPE, np.float32)) if self.fixed else self.buffer
        buffer.update_inplace(x)  # fault of SharedBuffer
        binding = bound(self.session, buffer)
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


class SharedStaging(Planted):
    """Binding uploads the array, so the lock need not cover the run."""

    def __init__(self, fixed=False):
        super().__init__(fixed)
        self.staging = np.zeros(SHAPE, np.float32)

    def __call__(self, x):
        binding = self.session.io_binding()
        with self.lock if self.fixed else threading.Lock():
            self.staging[:] = x  # fault of SharedStaging
            binding.bind_cpu_input("x", self.staging)
        binding.bind_output("y")
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


def plain():
    session = opened()
    return lambda x: session.run(None, {"x": x})[0].argmax(axis=1).tolist()


def reading_back():
    session = opened("selecting.onnx")
    return lambda x: session.run(None, {"x": x})


for faulty in Planted.__subclasses__():
    globals()[f"{faulty.__name__}Twin"] = functools.partial(faulty, fixed=True)
