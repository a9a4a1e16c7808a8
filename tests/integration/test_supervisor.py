"""Real workers that die, hang or are killed, and the pool that replaces them."""

import os
import signal
import sys
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest

import planted
from ortstress.judge.memory import ran_out_of_memory
from ortstress.protocol.plan import INTRA_OP, SessionSpec
from ortstress.protocol.replies import Accepted
from ortstress.protocol.requests import Try
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.worker.values.feed_files import save_feed


@pytest.fixture
def workers():
    with WorkerPool(choose_runtime(None, None)) as workers:
        yield workers


@pytest.fixture
def trying(planted_library, tmp_path):
    def request(subject):
        save_feed(tmp_path / "feed.npz", {"x": np.ones((2, 64), np.float32)})
        spec = SessionSpec(str(planted.write_model(subject, tmp_path)), custom_ops=(str(planted_library),))
        return Try(spec, str(tmp_path / "feed.npz"))

    return request


def pids(workers):
    return {child.pid for child in psutil.Process().children() if str(workers.scratch) in " ".join(child.cmdline())}


def test_a_worker_is_kept_until_it_dies_and_its_death_says_how(workers, trying):
    assert isinstance(workers.ask(trying("nan-outputs")), Accepted)
    first = pids(workers)
    assert isinstance(workers.ask(trying("rounding-noise")), Accepted)
    assert pids(workers) == first
    death = workers.ask(trying("always-aborts"))
    assert (death.failure.symptom, "SIGABRT" in death.failure.message, pids(workers)) == ("crash", True, set())
    assert isinstance(workers.ask(trying("nan-outputs")), Accepted)


def test_a_fresh_worker_is_another_process(workers, trying):
    workers.ask(trying("nan-outputs"))
    first = pids(workers)
    workers.ask(trying("nan-outputs"), fresh=True)
    assert len(pids(workers)) == len(pids(workers) - first) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_killed_worker_has_run_out_of_memory(workers, trying):
    workers.ask(trying("nan-outputs"))
    (pid,) = pids(workers)
    os.kill(pid, signal.SIGSTOP)
    killer = threading.Timer(0.2, os.kill, (pid, signal.SIGKILL))
    killer.start()
    death = workers.ask(trying("nan-outputs"))
    assert isinstance(death, Death)
    assert ran_out_of_memory(death.failure)


def test_a_provider_with_threads_of_its_own_gets_a_worker_for_each_number(workers, trying):
    request = trying("nan-outputs")
    for threads in ("1", "2", "1"):
        spec = replace(request.session, threads_variable="OMP_NUM_THREADS").with_options(**{INTRA_OP: threads})
        workers.ask(replace(request, session=spec))
    assert sorted(psutil.Process(pid).environ()["OMP_NUM_THREADS"] for pid in pids(workers)) == ["1", "2"]
