"""One tool on one subject, for a set time: did it report a failure, and how soon?"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ortstress.api import Run, Silent
from ortstress.config.providers import find_provider
from ortstress.config.settings import check_settings
from ortstress.runtime.interpreters import choose_runtime

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import planted

THREADS = 4
#: A peer that has not ended this long after its time has hung. ortstress waits as long.
HANG_SECONDS = 5
_PEERS = Path(__file__).parent / "peers"
_PYTEST = ["-m", "pytest", "-qx", "-c", os.devnull, "-p", "no:cacheprovider", f"--rootdir={_PEERS}"]
PEERS = {
    "script": [_PEERS / "script.py"],
    "script, distinct inputs": [_PEERS / "script.py", "--distinct"],
    "pytest-run-parallel": [*_PYTEST, f"--parallel-threads={THREADS}", "--forever", _PEERS / "run_parallel.py"],
}
TOOLS = ("ortstress", *PEERS)
#: The rows of a planted operator's input, for the peers: tiny ones overlap least, large ones make fewer calls.
_ROWS = (8, 8, 1, 2, 4, 16, 32, 64)


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    library: Path | None = None
    #: Without samples, ortstress works out inputs itself, and the peers are given good ones.
    inputs: Path | None = None
    ep: str = "cpu"
    ort: str | None = None


class Planted:
    """The planted subjects, built into a folder."""

    def __init__(self, folder):
        self._folder, self._library = Path(folder), planted.build_library(Path(folder))

    def with_verdict(self, *verdicts):
        return [self.named(name) for name, one in planted.SUBJECTS.items() if one.verdict in verdicts]

    def named(self, name):
        return Subject(name, planted.write_model(name, self._folder), self._library)

    def window(self, nanoseconds, rarity):
        model = planted.window_model(nanoseconds, rarity, self._folder)
        return Subject(model.stem, model, self._library)


@dataclass(frozen=True)
class Outcome:
    #: A verdict. A peer says "race" when its threads fail, and "serial-fault" when its golden run does.
    said: str
    #: From the moment that ORT is imported to the first failure.
    seconds: float | None = None
    calls: int = 0
    excluded_rate: float | None = None


def trial(tool, subject, seconds, seed, *, until_first_failure=False):
    with tempfile.TemporaryDirectory() as folder:
        if tool == "ortstress":
            return _ortstress(subject, seconds, seed, Path(folder), until_first_failure)
        return _peer(PEERS[tool], subject, seconds, seed, Path(folder))


class _FailedError(Exception):
    pass


class _StopAtFirstFailure(Silent):
    def working(self, case, activity):
        if "running the control" in activity:
            raise _FailedError


def _ortstress(subject, seconds, seed, folder, until_first_failure):
    given = {"custom_ops": subject.library, "inputs": subject.inputs, "ep": subject.ep, "ort": subject.ort}
    settings = check_settings({**given, "time": seconds, "seed": seed, "threads": THREADS, "out": folder})
    observer = _StopAtFirstFailure() if until_first_failure else None
    run = Run([(subject.model, settings)], settings, observer, bundles=False)
    try:
        (case,) = run.execute().cases
    except _FailedError:
        (job,) = run.jobs
        return Outcome("race", job.hunt.result(job.preparation_seconds).first_failure_seconds)
    return Outcome(case.verdict, case.first_failure_seconds, case.calls, case.excluded_rate)


def _peer(arguments, subject, seconds, seed, folder):
    events = folder / "events"
    job = {
        "model": subject.model,
        "library": subject.library,
        "inputs": subject.inputs or _planted_inputs(subject, seed, folder),
        "provider": find_provider(subject.ep).ort_name,
        "seconds": seconds,
        "threads": THREADS,
        "events": events,
    }
    python = choose_runtime(subject.ort, None).python
    environment = {**os.environ, "PEER_JOB": json.dumps(job, default=str), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [python, *arguments], env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as peer:
        try:
            printed = peer.communicate(timeout=seconds + HANG_SECONDS)[0]
        except subprocess.TimeoutExpired:
            peer.kill()
            printed = None
    if not events.exists():
        raise RuntimeError(f"{arguments} did not start:\n{printed}")
    marks = {event: float(at) for event, at in map(str.split, reversed(events.read_text().splitlines()))}
    if peer.returncode == 0:
        return Outcome("clean", calls=int(printed) if printed.strip().isdigit() else 0)
    if printed is not None and peer.returncode > 0 and "threads" in marks and "failed" not in marks:
        raise RuntimeError(f"{arguments} failed, but not in a call:\n{printed}")
    # When a hang began is not known, so the peer is credited with the earliest moment.
    failed = marks.get("failed", time.time()) - marks["started"] if printed is not None else HANG_SECONDS
    return Outcome("race" if "threads" in marks else "serial-fault", failed)


def _planted_inputs(subject, seed, folder):
    rng, names = np.random.default_rng(seed), [port.name for port in onnx.load(subject.model).graph.input]
    for number, rows in enumerate(_ROWS):
        np.savez(folder / f"{number}.npz", **{name: rng.standard_normal((rows, 64), np.float32) for name in names})
    return folder


@contextlib.contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
