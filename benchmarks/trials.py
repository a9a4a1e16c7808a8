"""One tool on one subject, for a set time: did it report a failure, and how soon?"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from ortstress.api import Run
from ortstress.config.providers import find_provider
from ortstress.config.settings import check_settings
from ortstress.runtime.interpreters import choose_runtime
from ortstress.search import applicability
from ortstress_models import SIZES, TYPICAL_SIZE, select

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import planted

THREADS = 4
#: A peer that has not ended this long after its time has hung. ortstress waits as long.
HANG_SECONDS = 5
PEERS_FOLDER = Path(__file__).parent / "peers"
PYTEST = ["-m", "pytest", "-qx", "-c", os.devnull, "-p", "no:cacheprovider", f"--rootdir={PEERS_FOLDER}"]
RUN_PARALLEL = [*PYTEST, f"--parallel-threads={THREADS}", "--forever"]
PEERS = {
    "script": [PEERS_FOLDER / "script.py"],
    "script, distinct inputs": [PEERS_FOLDER / "script.py", "--distinct"],
    "pytest-run-parallel": [*RUN_PARALLEL, PEERS_FOLDER / "run_parallel.py"],
}
OURS = ("ortstress", "its hammer alone")
TOOLS = (*OURS, *PEERS)
#: Under Helgrind, opening the session alone takes many seconds.
_HELGRIND_SECONDS = 40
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


def from_catalogue(name, folder, ep, ort):
    """A model of the catalogue as files, so that every tool gets the same inputs."""
    built, rng, folder = select(name)[0].build(0), np.random.default_rng(0), Path(folder, f"{name}-{ep}")
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    onnx.save(built.model, folder / "model.onnx")
    for number, size in enumerate((TYPICAL_SIZE, *range(SIZES))):
        np.savez(folder / "inputs" / f"{number}.npz", **built.make_feed(rng, size))
    return Subject(folder.name, folder / "model.onnx", None, folder / "inputs", ep, ort)


def trial(tool, subject, seconds, seed):
    with tempfile.TemporaryDirectory() as folder:
        if tool in OURS:
            return _ortstress(subject, tool, seconds, seed, Path(folder))
        python = choose_runtime(subject.ort, None).python
        return run_peer([python, *PEERS[tool]], _job(subject, seconds, seed, Path(folder)), folder)


def _ortstress(subject, tool, seconds, seed, folder):
    given = {"custom_ops": subject.library, "inputs": subject.inputs, "ep": subject.ep, "ort": subject.ort}
    # As on a platform where the interleaving cannot be chosen: naming the other scenarios would force a turn on each.
    left_out = None if tool == "ortstress" else "it is left out of this trial"
    with mock.patch.object(applicability, "why_not_here", return_value=left_out):
        return run_ortstress(subject.model, given, seconds, seed, folder)


def run_ortstress(target, given, seconds, seed, folder):
    """A find counts only as a verdict, which takes its repeats and its control."""
    settings = check_settings({**given, "time": seconds, "seed": seed, "threads": THREADS, "out": folder})
    (case,) = Run([(target, settings)], settings, bundles=False).execute().cases
    return Outcome(case.verdict, case.first_failure_seconds, case.calls, case.excluded_rate)


def helgrind(subject, seed):
    """Its seconds, its reports, and those of them whose access is in the subject's own code."""
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "log"), time.monotonic()
        valgrind = ["valgrind", "--tool=helgrind", "--error-limit=no", "--fair-sched=yes", f"--log-file={log}"]
        job = _job(subject, _HELGRIND_SECONDS, seed, Path(folder))
        command = [*valgrind, sys.executable, *PEERS["script, distinct inputs"]]
        subprocess.run(command, env=_environment(job), capture_output=True, check=False)
        reports = re.findall(r"Possible data race.*\n.*\n(.*)", log.read_text(errors="replace"))
    return time.monotonic() - start, len(reports), sum("_races.c:" in report for report in reports)


def _job(subject, seconds, seed, folder):
    return {
        "model": subject.model,
        "library": subject.library,
        "inputs": subject.inputs or _planted_inputs(subject, seed, folder),
        "provider": find_provider(subject.ep).ort_name,
        "seconds": seconds,
        "threads": THREADS,
        "events": folder / "events",
    }


def _environment(job):
    return {**os.environ, "PEER_JOB": json.dumps(job, default=str), "OPENBLAS_NUM_THREADS": "1"}


def run_peer(command, job, folder, finds_hangs=False):
    """A peer that `finds_hangs` is given the time to report one, and gets no credit for hanging itself."""
    patience = HANG_SECONDS * (3 if finds_hangs else 1)
    events, environment = job["events"], _environment(job)
    with subprocess.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as peer:
        try:
            printed = peer.communicate(timeout=job["seconds"] + patience)[0]
        except subprocess.TimeoutExpired:
            peer.kill()
            printed = None
    if not events.exists():
        raise RuntimeError(f"{command} did not start:\n{printed}")
    marks = {event: float(at) for event, at in map(str.split, reversed(events.read_text().splitlines()))}
    if "unsupported" in marks or (finds_hangs and printed is None):
        return Outcome("unsupported")
    if peer.returncode == 0:
        return Outcome("clean", calls=int(printed) if printed.strip().isdigit() else 0)
    if printed is not None and peer.returncode > 0 and "threads" in marks and "failed" not in marks:
        raise RuntimeError(f"{command} failed, but not in a call:\n{printed}")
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
