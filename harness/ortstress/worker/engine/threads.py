"""Threads that last from one round to the next, as a server's do."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Returned = TypeVar("Returned")


@functools.cache
def elder() -> ThreadPoolExecutor:
    """A thread that is older than every session, as a server's pool usually is, if this is called early."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="elder")
    thread.submit(int).result()
    return thread


class Threads:
    def __init__(self, count: int) -> None:
        self._threads = [ThreadPoolExecutor(1, thread_name_prefix=f"caller-{number}") for number in range(count)]

    def __enter__(self) -> Threads:
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.shutdown()

    def in_turn(self, jobs: Sequence[Callable[[], Returned]]) -> list[Returned]:
        """Run each job on the thread at its position, one after another."""
        return [thread.submit(job).result() for thread, job in zip(self._threads, jobs)]

    def together(self, jobs: Sequence[Callable[[], Returned]], cores: Sequence[int] = ()) -> list[Returned]:
        """Run each job on the thread at its position, all released at once, and dealt out to ``cores`` if given."""
        barrier = threading.Barrier(len(jobs))

        def released(position: int) -> Returned:
            if cores:
                os.sched_setaffinity(0, {cores[position % len(cores)]})
            barrier.wait()
            return jobs[position]()

        try:
            running = [self._threads[position].submit(released, position) for position in range(len(jobs))]
        except BaseException:
            barrier.abort()  # When a thread could not start, the others would wait for ever.
            raise
        return [job.result() for job in running]
