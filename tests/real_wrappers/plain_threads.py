"""A second opinion that uses nothing of ortstress: ``plain_threads.py MODULE MAKE SAMPLES shared|streams``

It exits 1 when a call in a pool of threads fails, or differs from the same call on one thread.
"""

import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
THREADS, SECONDS = 4, 20


def text_of(result):
    if isinstance(result, dict):
        return [text_of(value) for key, value in result.items() if key != "seconds"]
    if hasattr(result, "tolist"):
        return result.tolist()
    return [text_of(one) for one in result] if hasattr(result, "__next__") else result


def send(call, sample):
    if isinstance(sample, dict):
        return text_of(call(**sample))
    return text_of(call(*sample) if isinstance(sample, tuple) else call(sample))


def main(module, make, samples, arrangement):
    make, samples = (getattr(importlib.import_module(module), name) for name in (make, samples))
    samples, alone = list(samples()), make()
    expected = [send(alone, sample) for sample in samples]
    shared, deadline = make(), time.monotonic() + SECONDS

    def work(_):
        calls = 0
        while time.monotonic() < deadline:
            call = shared if arrangement == "shared" else make()
            for sample, right in zip(samples, expected, strict=True):
                calls += 1
                if send(call, sample) != right:
                    print(f"call {calls} of a thread is wrong", flush=True)
                    os._exit(1)
        return calls

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(THREADS) as pool:
        print(f"{sum(pool.map(work, range(THREADS)))} calls, none wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
