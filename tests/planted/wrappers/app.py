"""Wrappers with a planted fault, and their correct twins. A comment marks the line that a finding must name."""

import asyncio
import dataclasses
import itertools
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort

MODEL = "model.onnx"
WIDTH = 64


def open_session(model=MODEL):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(Path(model), options, providers=["CPUExecutionProvider"])


def samples():
    rng = np.random.default_rng(0)
    for _ in range(6):
        yield rng.standard_normal((8, WIDTH), dtype=np.float32)


class Plain:
    def __init__(self):
        self.session = open_session()

    def __call__(self, x):
        return self.session.run(None, {"x": x})[0]


class SharedBinding(Plain):
    def __init__(self):
        super().__init__()
        self.binding = self.session.io_binding()

    def __call__(self, x):
        self.binding.bind_cpu_input("x", x)  # SharedBinding
        self.binding.bind_output("y")
        self.session.run_with_iobinding(self.binding)
        return self.binding.copy_outputs_to_cpu()[0]


class OwnBinding(Plain):
    def __call__(self, x):
        binding = self.session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y")
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


class LockedBinding(SharedBinding):
    lock = threading.Lock()

    def __call__(self, x):
        with self.lock:
            return super().__call__(x)


class SharedOutput(Plain):
    def __init__(self):
        super().__init__()
        self.out = np.empty((8, WIDTH), np.float32)

    def buffer(self):
        return self.out

    def __call__(self, x):
        out, binding = self.buffer(), self.session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
        self.session.run_with_iobinding(binding)  # SharedOutput
        return out.copy()


class OutputPerThread(SharedOutput):
    def __init__(self):
        super().__init__()
        self.own = threading.local()

    def buffer(self):
        if not hasattr(self.own, "out"):
            self.own.out = np.empty_like(self.out)
        return self.own.out


class ReturnsItsBuffer(SharedOutput):
    lock = threading.Lock()

    def __call__(self, x):
        with self.lock:
            super().__call__(x)
        return self.out  # ReturnsItsBuffer


class SharedInput(Plain):
    def __init__(self):
        super().__init__()
        self.padded = np.zeros((8, WIDTH), np.float32)

    def __call__(self, x):
        self.padded[: len(x)] = x  # SharedInput DitheredInSlots FillsItsArgument
        return self.session.run(None, {"x": self.padded})[0]


class LazySetUp:
    session = None

    def __call__(self, x):
        if self.session is None:
            self.session = open_session()  # LazySetUp
            self.name = self.session.get_inputs()[0].name
        return self.session.run(None, {self.name: x})[0]


class LockedSetUp(LazySetUp):
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, x):
        with self.lock:
            if self.session is None:
                self.session = open_session()
                self.name = self.session.get_inputs()[0].name
        return self.session.run(None, {self.name: x})[0]


_loaded = {}


def _with_a_global(x):
    if not _loaded:
        _loaded["session"] = open_session()  # lazy_global
        _loaded["name"] = "x"
    return _loaded["session"].run(None, {_loaded["name"]: x})[0]


def lazy_global():
    return _with_a_global


class StateOnSelf(Plain):
    def __call__(self, x):
        self.scale = float(np.abs(x).max())  # StateOnSelf TrendBesideARace BesideAProxy
        y = self.session.run(None, {"x": x / self.scale})[0]
        return {"scores": y * self.scale}


class StateInLocals(Plain):
    def __call__(self, x):
        scale = float(np.abs(x).max())
        y = self.session.run(None, {"x": x / scale})[0]
        return {"scores": y * scale}


class CheckThenAct(Plain):
    """It keeps two answers, and may drop the one that another call has just found."""

    def __init__(self):
        super().__init__()
        self.cache = {}

    def __call__(self, x):
        key = x.tobytes()
        if key not in self.cache:
            if len(self.cache) >= 2:
                del self.cache[next(iter(self.cache))]
            self.cache[key] = super().__call__(x)
        return self.cache[key]  # CheckThenAct


class LastAnswer(Plain):
    key = None

    def __call__(self, x):
        if x.tobytes() != self.key:
            self.key = x.tobytes()  # LastAnswer SaysWhereFrom
            self.value = super().__call__(x)
        return self.value


class SoundCache(Plain):
    def __init__(self):
        super().__init__()
        self.cache = {}

    def __call__(self, x):
        key = x.tobytes()
        value = self.cache.get(key)
        if value is None:
            value = self.cache[key] = super().__call__(x)
        return value


class HomeMadeLock(SharedInput):
    busy = False

    def __call__(self, x):
        while self.busy:
            time.sleep(0.001)
        self.busy = True  # HomeMadeLock
        y = super().__call__(x)
        self.busy = False
        return y


class SwitchesProviders(Plain):
    def __call__(self, x):
        self.session.set_providers(["CPUExecutionProvider"])  # SwitchesProviders
        return super().__call__(x)


@dataclasses.dataclass
class Prediction:
    label: str
    score: float
    milliseconds: int
    request: int
    trace: str
    thread: str


class WithTimings(Plain):
    def __init__(self):
        super().__init__()
        self.requests = itertools.count()

    def __call__(self, x):
        start = time.perf_counter()
        y = super().__call__(x)
        took = int((time.perf_counter() - start) * 1000)
        name = threading.current_thread().name
        return [Prediction(f"class {y.argmax()}", float(y.sum()), took, next(self.requests), uuid.uuid4().hex, name)]


class Streaming(Plain):
    def __init__(self):
        super().__init__()
        self.state = np.zeros((8, WIDTH), np.float32)

    def __call__(self, x):
        self.state = super().__call__(x + self.state)  # Streaming
        return self.state.copy()


class LockedStreaming(Streaming):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def __call__(self, x):
        with self.lock:
            return super().__call__(x)


class StreamingWithSharedScratch(LockedStreaming):
    """Its lock is the object's, and its scratch the class's."""

    scratch = np.zeros((8, WIDTH), np.float32)

    def __call__(self, x):
        with self.lock:
            self.scratch[:] = x  # StreamingWithSharedScratch
            return Streaming.__call__(self, self.scratch)


class StreamingInTheClass(Plain):
    state, lock = np.zeros((8, WIDTH), np.float32), threading.Lock()

    def __call__(self, x):
        with self.lock:
            self.state[:] = super().__call__(x + self.state)
            return self.state.copy()


class SoundTrend(StateInLocals):
    """Only one part of its result depends on earlier calls."""

    trend = 0.0

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def follow(self, value):
        with self.lock:
            self.trend = (self.trend + value) / 2
            return self.trend

    def __call__(self, x):
        result = super().__call__(x)
        return {**result, "trend": self.follow(float(result["scores"].sum()))}


class TrendBesideARace(SoundTrend, StateOnSelf):
    def __call__(self, x):
        return {**StateOnSelf.__call__(self, x), "trend": self.follow(float(x.sum()))}


class TrendLosesAnUpdate(SoundTrend):
    def follow(self, value):
        trend = (self.trend + value) / 2
        self.trend = trend  # TrendLosesAnUpdate
        return trend


class CountsRepeats(Plain):
    """Its state shows only when a sample comes three times running, which no golden run tries."""

    last, run, lock = None, 0, threading.Lock()

    def __call__(self, x):
        y = super().__call__(x)
        with self.lock:
            self.last, self.run = x.tobytes(), 1 + self.run * (x.tobytes() == self.last)
            return {"y": y, "is_stuck": self.run >= 3}


class SlipsNowAndThen(Plain):
    """Only on the callers' threads, and whatever they have sent."""

    def __call__(self, x):
        slips = threading.current_thread().name.startswith("caller") and uuid.uuid4().int % 20 == 0
        return super().__call__(x) + slips


class Speaks:
    """Its model adds noise, and draws how long its output is."""

    def __init__(self):
        self.session = open_session("random.onnx")

    def speak(self, x):
        return self.session.run(None, {"x": x})[0]

    def __call__(self, x):
        volume = float(np.abs(x).max())
        return self.speak(x) * volume


class SpeaksAtASharedVolume(Speaks):
    def __call__(self, x):
        self.volume = float(np.abs(x).max())  # SpeaksAtASharedVolume
        return self.speak(x) * self.volume


class SpeaksFromASharedBuffer(Speaks):
    def __call__(self, x):
        self.text = x  # SpeaksFromASharedBuffer
        return self.speak(self.text)


class SpeaksThroughABinding(Speaks):
    def speak(self, x):
        binding = self.session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("noisy")
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


class SpeaksThroughValues(Speaks):
    def speak(self, x):
        return self.session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(x)})[0].numpy().copy()


class SpeaksUntilItDiffers(Speaks):
    def speak(self, x):
        first = super().speak(x)
        while np.array_equal(second := super().speak(x), first):
            pass
        return second


class Proxy:
    """Like those of wrapt and of lazy importers, it answers for an object that is not there yet."""

    __module__ = property(lambda self: self.target.__module__)
    __class__ = property(lambda self: self.target.__class__)


class BesideAProxy(StateOnSelf):
    def __init__(self):
        super().__init__()
        self.proxy = Proxy()


class SpoilsALibrary(Plain):
    """Two calls that meet leave an installed module changed for good, and every answer after them is wrong."""

    busy = False

    def __call__(self, x):
        np.spoiled = getattr(np, "spoiled", False) or self.busy
        self.busy = True  # SpoilsALibrary
        y = super().__call__(x)
        self.busy = False
        return {"y": y, "label": int(y.argmax()) + np.spoiled}


class WithTimestamps(Plain):
    def __call__(self, x):
        now = int(time.time())
        stamps = {"created": now, "expires": now + 3600, "id": f"reply-{now}", "at": time.strftime("%F %H:%M")}
        return {"y": super().__call__(x), **stamps}


class WithAnUptime(Plain):
    """It is 0 for every young object, and one that the threads share is old by their first call."""

    def __init__(self):
        super().__init__()
        self.born = time.monotonic()

    def __call__(self, x):
        if threading.current_thread().name.startswith("caller"):
            time.sleep(max(0, self.born + 1 - time.monotonic()))
        return {"y": super().__call__(x), "uptime": int(time.monotonic() - self.born)}


class WithACoarseTiming(Plain):
    """No golden call is slow enough to move it, but the machine stalls once under the callers."""

    has_stalled = False

    def __call__(self, x):
        start = time.perf_counter()
        if threading.current_thread().name.startswith("caller") and not self.has_stalled:
            self.has_stalled = True
            time.sleep(0.3)
        return {"y": super().__call__(x), "was_slow": time.perf_counter() - start > 0.25}


class IgnoresItsInput(Plain):
    def __call__(self, x):
        return super().__call__(np.ones_like(x))


class OnlySomeSamples(Plain):
    """Neither the first sample nor the last takes the branch."""

    def __call__(self, x):
        if not any(np.array_equal(x, middle) for middle in list(samples())[2:4]):
            return super().__call__(x)
        self.flipped = -x  # OnlySomeSamples
        return super().__call__(self.flipped)


class FewAnswers(Plain):
    """Only one sample gets the other answer."""

    def __call__(self, x):
        self.score = float(np.abs(x - list(samples())[3]).max())  # FewAnswers
        return "known" if self.score == 0 else "new"


class SaysWhereFrom(LastAnswer):
    def __call__(self, x):
        return {"source": "cache" if x.tobytes() == self.key else "model", "y": super().__call__(x)}


class Slotted:
    __slots__ = ("y",)

    def __init__(self, y):
        self.y = y


class DitheredInSlots(SharedInput):
    def __call__(self, x):
        return Slotted(super().__call__(x) + np.random.default_rng().random(x.shape, np.float32) / 1e4)


class FillsItsArgument(SharedInput):
    def __call__(self, x):
        x[:] = super().__call__(x)


class SeesARise(Plain):
    level = 0.0

    def __call__(self, x):
        before, self.level = self.level, float(super().__call__(x)[0, 0])
        return {"level": self.level, "is_rising": self.level > before}


class Asynchronous(Plain):
    def __init__(self):
        super().__init__()
        self.lock = asyncio.Lock()

    async def __call__(self, x):
        async with self.lock:
            self.x = x
            await asyncio.sleep(0)
            return Plain.__call__(self, self.x)


class ReturnsAFuture(Plain):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(2)

    def __call__(self, x):
        return self.pool.submit(Plain.__call__, self, x)
