"""Correct wrappers that old releases of ORT fail, as they let go of what it still uses, and twins that hold on."""

import threading
from concurrent.futures import Future

import numpy as np
import onnxruntime as ort


def samples():
    rng = np.random.default_rng(0)
    for _ in range(4):
        yield rng.standard_normal((32, 64), dtype=np.float32)


def open_session():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    return ort.InferenceSession("echo.onnx", options)


def returns_the_echo():
    session = open_session()
    return lambda x: session.run(None, {"x": x / 2})


def ignores_the_echo():
    session = open_session()
    return lambda x: session.run(None, {"x": x / 2})[0]


def _finish(outputs, reply, error):
    reply.set_exception(RuntimeError(error)) if error else reply.set_result(outputs[0])


def sends_a_temporary():
    session = open_session()

    def call(x):
        session.run_async(["y"], {"x": x / 2}, _finish, reply := Future())
        return reply

    return call


def holds_its_input():
    session = open_session()

    def call(x):
        session.run_async(["y"], feed := {"x": x / 2}, _finish, reply := Future())
        return reply.result() + feed["x"]

    return call


def drops_its_session():
    def call(x):
        session, reply, never = open_session(), Future(), threading.Event()
        session.run_async(["y"], {"x": x}, lambda *told: (_finish(*told), never.wait(0.05)), reply)
        return reply.result()

    return call
