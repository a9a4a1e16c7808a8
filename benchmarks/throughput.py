"""What checking costs: ortstress's calls a second beside a bare loop that checks nothing, and its memory over time.

python benchmarks/throughput.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
import psutil

import ortstress

THREADS = 4
WIDTH = 128
CALL_MICROSECONDS = (10, 100, 1000)


def write_model(path):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[n,{WIDTH}] x) => (float[n,{WIDTH}] y) '
        "{ a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
    )
    weight = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 11
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, path)
    return path


def open_session(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options)


def feed(rows, seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((rows, WIDTH), np.float32)}


def call_seconds(session, rows):
    one, times = feed(rows), []
    for _ in range(50):
        start = time.perf_counter()
        session.run(None, one)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def rows_for(session, microseconds):
    rows = 1
    while call_seconds(session, rows) < microseconds * 1e-6:
        rows += 1 + rows // 8
    return rows


def bare_loop(model, rows, seconds):
    """Calls a second, and the cores at work."""
    session, counts = open_session(model), [0] * THREADS

    def work(thread):
        own, calls = feed(rows, thread), 0
        while time.perf_counter() < start + seconds:
            session.run(None, own)
            calls += 1
        counts[thread] = calls

    threads = [threading.Thread(target=work, args=(thread,)) for thread in range(THREADS)]
    start, cpu = time.perf_counter(), time.process_time()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wall = time.perf_counter() - start
    return sum(counts) / wall, (time.process_time() - cpu) / wall


def checked_loop(model, rows, seconds, scenario):
    settings = {"shape": {"x": (rows, WIDTH)}, "threads": THREADS, "time": seconds, "out": model.parent}
    (result,) = ortstress.run(model, scenario=scenario, **settings).cases[0].scenarios
    return result.calls / (result.seconds or 1), result.parallelism or 0.0


def peak_mib(model, seconds):
    """The command and its workers together."""
    command = [sys.executable, "-m", "ortstress", "run", model, "--time", f"{seconds}s", "--scenario", "values"]
    run, peak = psutil.Popen([*command, "--scenario", "cold"], cwd=model.parent, stdout=subprocess.DEVNULL), 0
    while run.poll() is None:
        try:
            peak = max(peak, sum(process.memory_info().rss for process in (run, *run.children())))
        except psutil.Error:
            continue
        time.sleep(0.1)
    return peak / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder) / "model.onnx")
        print(
            f"onnxruntime {ort.__version__}, {THREADS} threads, {os.cpu_count()} cores; medians of interleaved runs\n"
        )
        print("| Call | Bare loop, calls/s | `values` | `native-values` | Cores at work: bare, `values`, native |")
        print("|---|---|---|---|---|")
        for microseconds in CALL_MICROSECONDS:
            rows = rows_for(open_session(model), microseconds)
            runs = [
                [
                    bare_loop(model, rows, arguments.seconds),
                    *(checked_loop(model, rows, arguments.seconds, name) for name in ("values", "native-values")),
                ]
                for _ in range(arguments.repeats)
            ]
            (bare, checked, native), cores = np.median(runs, axis=0).T
            busy = ", ".join(f"{one:.1f}" for one in cores)
            print(
                f"| {microseconds} µs | {bare:,.0f} | {checked / bare:.2f} | {native / bare:.2f} | {busy} |", flush=True
            )
        short, long = peak_mib(model, 4), peak_mib(model, 40)
        print(f"\nPeak memory: {short:.0f} MiB in 4 s, {long:.0f} MiB in 40 s ({long / short:.2f} times)")


if __name__ == "__main__":
    main()
