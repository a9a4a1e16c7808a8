"""A test for pytest-run-parallel, which repeats it in several threads, each time on a fresh object."""

import asyncio
import functools
import os
import random
import threading
import time

import pytest
from code_common import IS_ASYNC, SAMPLES, make, same, serial_answers
from common import JOB, mark

CALLS = 200


@functools.cache  # Not a fixture: with --forever, even one of the whole session is made again for each repeat.
def golden():
    mark("started")
    deadline, expected = time.monotonic() + JOB["seconds"], serial_answers()
    mark("threads")
    return deadline, expected


@functools.cache
def shared_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@functools.cache
def generator(thread):
    return random.Random(f"{JOB['seed']} {thread}")


@pytest.fixture
def call():
    if time.monotonic() > golden()[0]:
        pytest.exit("time is up", returncode=0)
    if not IS_ASYNC:
        return make()
    subject, loop = make(), shared_loop()
    return lambda sample: asyncio.run_coroutine_threadsafe(subject(sample), loop).result()


# With a single test, --forever never makes the fixture again, and the second repeat is an error.
@pytest.mark.parametrize("_repeat", range(2))
def test_shared_object(call, thread_index, _repeat):
    deadline, expected = golden()
    try:
        # In a fixed order, the samples would never hit a cache that is smaller than their number.
        for number in generator(thread_index).choices(range(len(SAMPLES)), k=CALLS):
            assert same(call(SAMPLES[number]), expected[number])
            if time.monotonic() > deadline:
                return
    except Exception:
        mark("failed")
        os._exit(1)  # The other threads may wait for ever for the call that failed.
