"""Uses ORT's Python API in every way that a hook sees, without the hooks and then with them: ``ort_api.py MODEL``

It prints both accounts, and what was hooked, called and recorded, as JSON.
"""

import gc
import inspect
import json
import os
import queue
import sys
import weakref
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort import hooks as ort_hooks
from ortstress.worker.ort import own_faults
from ortstress.worker.subjects.code.lifetimes import CallbackWatch
from ortstress.worker.subjects.code.misuse import MisuseWatch
from ortstress.worker.subjects.code.recording import Recorder

CLASSES = (ort.InferenceSession, ort.IOBinding, ort.SessionOptions, ort.OrtValue, ort.RunOptions)
CPU = "CPUExecutionProvider"
called = set()


class Unhashable(ort.InferenceSession):
    __hash__ = None


def plain(value):
    if isinstance(value, (list, tuple, native.OrtValueVector)):
        return [plain(one) for one in value]
    if hasattr(value, "numpy"):
        return plain(value.numpy())
    return (
        value.tolist() if isinstance(value, np.ndarray) else value if isinstance(value, str) else type(value).__name__
    )


def account(model, by_keyword):
    told, numbers = [], iter(range(1000))

    def rows():
        return np.full((1, 2), next(numbers) / 64, np.float32)

    def use(owner, name, *arguments):
        method = getattr(owner, name)
        called.add(name)
        for attempt in (lambda: method(*arguments, *[None] * 9), lambda: method(self=owner), None):
            try:
                if attempt is None and by_keyword and not isinstance(owner, ort.SessionOptions):
                    result = method(**dict(zip(inspect.signature(method).parameters, arguments, strict=False)))
                else:
                    result = attempt() if attempt else method(*arguments)
                told.append((name, plain(result)))
            except Exception as error:
                told.append((name, type(error).__name__, str(error).partition("\n")[0]))

    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    use(options, "add_session_config_entry", "session.disable_prepacking", "1")
    use(options, "add_free_dimension_override_by_name", "n", 1)
    use(options, "add_free_dimension_override_by_denotation", "DATA_BATCH", 1)
    use(options, "register_custom_ops_library", "absent.so")
    use(ort.SessionOptions(), "add_provider", "Absent", {})
    use(ort.SessionOptions(), "add_provider_for_devices", ort.get_ep_devices()[:1], {})
    session = Unhashable.__new__(Unhashable)
    use(session, "__init__", Path(model).read_bytes() if by_keyword else Path(model), options, [(CPU, {})])
    use(session, "set_providers", [CPU], [{}])

    for feed in ({"x": rows()}, {"x": rows().tolist()}, {"x": [[1], [2, 3]]}, {"x": None}, {"z": rows()}, None):
        use(session, "run", None, feed)
    use(session, "run", ["y"], {"x": ort.OrtValue.ortvalue_from_numpy(rows())}, ort.RunOptions())
    use(session, "run_with_ort_values", ["y"], {"x": ort.OrtValue.ortvalue_from_numpy(rows())})
    for narrow in (16, 17):  # bfloat16 and a float8, which this model refuses.
        bits = np.ones((1, 2), np.uint16 if narrow == 16 else np.uint8)
        use(session, "run_with_ort_values", ["y"], {"x": ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, narrow)})
    replies = queue.SimpleQueue()
    use(session, "run_async", None, {"x": rows()}, lambda *reply: replies.put(reply), "data")
    told.append(plain(replies.get()))
    use(session, "run_async", None, {"x": rows()}, 3, None)
    value, feeds, fetches = ort.OrtValue.ortvalue_from_numpy(rows()), native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(value._get_c_value())
    device = ort.OrtDevice.make("cpu", 0)._get_c_device()
    use(session, "run_with_ortvaluevector", ort.RunOptions(), ["x"], feeds, ["y"], fetches, [device])
    told.append(plain(fetches))

    binding, arrays, out = session.io_binding(), [rows(), rows()], np.zeros((1, 2), np.float32)
    for name, *arguments in (
        ("bind_cpu_input", rows()),
        ("bind_input", "cpu", 0, np.float32, (1, 2), arrays[0].ctypes.data),
        ("bind_input", "cpu", 0, 1, [1, 2], arrays[1].ctypes.data),
        ("bind_ortvalue_input", ort.OrtValue.ortvalue_from_numpy(rows())),
    ):
        use(binding, name, "x", *arguments)
        use(binding, "bind_output", "y")
        use(session, "run_with_iobinding", binding)
        use(binding, "copy_outputs_to_cpu")
    use(binding, "bind_output", "y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    use(binding, "bind_ortvalue_output", "y", ort.OrtValue.ortvalue_from_numpy(out))
    use(session, "run_with_iobinding", binding, ort.RunOptions())
    for name in ("get_outputs", "get_outputs_as_ortvaluevector", "clear_binding_inputs", "clear_binding_outputs"):
        use(binding, name)
    use(session, "run_with_iobinding", binding)
    use(session, "run_with_iobinding", None)
    told.append([sorted(vars(session)), sorted(vars(binding))])

    sent = rows()
    session.run(None, {"x": sent})
    mortal = [weakref.ref(one) for one in (sent, binding, session, options)]
    callbacks.wait()
    del sent, binding, session, options
    told.append([one() is None for one in mortal])
    return told


def methods():
    return {(one, name): inspect.getattr_static(one, name) for one in CLASSES for name in dir(one)}


if __name__ == "__main__":
    gc.disable()  # What is only in a cycle of ours would die late.
    callbacks, before = CallbackWatch(lambda _: None), methods()
    without = [account(sys.argv[1], by_keyword) for by_keyword in (False, True)]
    notebook, faults = Notebook(), []
    recorder, misuse = Recorder(Path.cwd(), notebook, lambda: None), MisuseWatch(notebook, lambda: None)
    recorder.is_on = misuse.checks_inputs = True
    own_faults.witnesses.append(lambda _, traceback: faults.append(traceback))
    ort_hooks.install()
    ort_hooks.listeners[:] = [recorder, misuse, callbacks]
    hooked = [account(sys.argv[1], by_keyword) for by_keyword in (False, True)]
    recorded = [
        {"options": one.spec.options, "feeds": one.feed_count, "async": one.runs_async}
        for one in notebook.sessions.values()
    ]
    changed = {name for (owner, name), method in methods().items() if method is not before.get((owner, name))}
    runs = {name for name in dir(ort.InferenceSession) if name.startswith("run")}
    document = {"without": without, "with": hooked, "faults": faults, "recorded": recorded, "misuse": notebook.misuse}
    print(json.dumps({**document, "not called": sorted(changed - called), "not hooked": sorted(runs - changed)}))
