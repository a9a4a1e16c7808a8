"""Notes, in the file ``$RECORD_TO``, each kind of thing that this process asks of the real ORT."""

import functools
import os
import threading

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

OPTIONS = ("intra_op_num_threads", "execution_mode", "graph_optimization_level", "enable_mem_pattern")
OPTIONS += ("enable_cpu_mem_arena", "use_per_session_threads", "only_execute_path_to_fetches", "log_severity_level")
WATCHED = {
    ort.InferenceSession: ("__init__", "run", "run_async", "run_with_ort_values", "run_with_iobinding"),
    ort.IOBinding: [name for name in vars(ort.IOBinding) if not name.startswith("_")],
    ort.SessionOptions: ("add_session_config_entry", "add_initializer"),
    ort.RunOptions: ("add_run_config_entry",),
    ort.OrtValue: ("update_inplace",),
}


def described(value):
    if isinstance(value, (ort.SessionOptions, ort.RunOptions)):
        return {name: str(getattr(value, name)) for name in OPTIONS if hasattr(value, name)}
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return [(provider, sorted(options)) for provider, options in value]
    return value if isinstance(value, str) and not value.endswith((".onnx", ".ort")) else type(value).__name__


def recording(owner, name):
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self, *arguments, **keywords):
        thread = "main" if threading.current_thread() is threading.main_thread() else "caller"
        with open(os.environ["RECORD_TO"], "a") as record:  # noqa: PTH123
            record.write(f"{thread}: {name} {[described(one) for one in (*arguments, *keywords.values())]}\n")
        return original(self, *arguments, **keywords)

    return method


for owner, names in WATCHED.items():
    for name in names:
        setattr(owner, name, recording(owner, name))
