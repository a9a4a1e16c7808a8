"""One timed run of an arrangement in fresh processes, with their memory and threads read from outside."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pynvml

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.requests import Experiment, Measure
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death

MIB = 1 << 20


@dataclass(frozen=True)
class Reading:
    """Summed over the arrangement's processes."""

    memory: float = 0
    gpu_memory: float = 0
    threads: int = 0


@dataclass(frozen=True)
class Sample:
    #: One for each model, or for each process.
    evidence: tuple[Evidence, ...]
    readings: dict[str, Reading]

    @property
    def throughput(self) -> float:
        return sum(one.calls / one.seconds for one in self.evidence if one.seconds)


def sample(workers: WorkerPool, asked: Sequence[Experiment]) -> Sample:
    """Several experiments share one process, unless their scenario gives each worker its own."""
    workers.discard_workers()
    first, plan = asked[0], asked[0].plan
    if plan.scenario.sharing != "per-process":
        return _run([workers], [Measure(tuple(asked))])
    alone = replace(first, plan=replace(plan, scenario=replace(plan.scenario, sharing="shared", one_caller=True)))
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(WorkerPool(workers.runtime)) for _ in range(plan.threads)]
        return _run(pools, [Measure((replace(alone, seed=first.seed + number),)) for number in range(len(pools))])


def _run(pools: Sequence[WorkerPool], requests: Sequence[Measure]) -> Sample:
    barrier = threading.Barrier(len(pools))
    readings = defaultdict(list)

    def checkpoint(moment: str, process: psutil.Process) -> None:
        # Shared pages are divided among the processes that have them, so all must stand still while any is read.
        with contextlib.suppress(threading.BrokenBarrierError, psutil.Error):
            barrier.wait()
            readings[moment].append(_read(process))
            barrier.wait()

    def ask(workers: WorkerPool, request: Measure) -> tuple[Evidence, ...]:
        workers.on_checkpoint = checkpoint
        try:
            reply = workers.ask(request)
        finally:
            barrier.abort()
        if isinstance(reply, Death):
            return (replace(Evidence.of_failure(reply.failure, reply.events), fresh_worker=True),)
        return tuple(replace(one, fresh_worker=True) for one in reply)

    with ThreadPoolExecutor(len(pools)) as threads:
        answers = [threads.submit(ask, *pair) for pair in zip(pools, requests, strict=True)]
        try:
            evidence = tuple(one for answer in answers for one in answer.result())
        finally:
            for workers in pools:
                workers.discard_workers()
    totals = {
        moment: Reading(
            sum(one.memory for one in all_), sum(one.gpu_memory for one in all_), sum(one.threads for one in all_)
        )
        for moment, all_ in readings.items()
    }
    return Sample(evidence, totals)


def _read(process: psutil.Process) -> Reading:
    return Reading(_memory(process), _gpu_memory(process.pid), process.num_threads())


def _memory(process: psutil.Process) -> int:
    if sys.platform != "linux":  # Only Linux has PSS. Memory that the process has to itself comes nearest.
        return int(process.memory_full_info().uss)
    # Without the libraries' code: our share of that moves whenever any other process on the machine loads them.
    return sum(area.anonymous if ".so" in Path(area.path).suffixes else area.pss for area in process.memory_maps())


def _gpu_memory(pid: int) -> int:
    try:
        pynvml.nvmlInit()
        devices = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        users = [user for device in devices for user in pynvml.nvmlDeviceGetComputeRunningProcesses(device)]
    except pynvml.NVMLError:
        return 0
    return sum(user.usedGpuMemory or 0 for user in users if user.pid == pid)
