"""A test for frontrun: DPOR on each set of calls, then its random strategy on them in turn until the time is up.

Its documentation recommends the random strategy for state in C extensions, such as arrays, which DPOR cannot see.
The clock is the real one: the virtual clock runs out the timeouts of correct code that waits for a pool's thread.
"""

import asyncio
import itertools
import os
import time
import traceback

import frontrun
from code_common import IS_ASYNC, SAMPLES, make, same, serial_answers
from common import JOB, mark

#: The samples of each worker: different ones, equal ones, and enough for a third party, a cache hit and an eviction.
CALLS = (((0,), (1,)), ((0,), (0,)), ((0, 0, 3), (1, 2, 0), (4, 5, 1)))
#: It stalls on some tasks that wait for each other, and its default of 5 s would then leave no time for the rest.
DPOR = {"timeout_per_run": 0.2 if IS_ASYNC else 0.5, "reproduce_on_failure": 0}
RANDOM = {"strategy": "random", **({"timeout_per_run": 0.2} if IS_ASYNC else {"reproduce_on_failure": 0})}


def worker(numbers):
    def in_a_thread(state):
        subject, answers = state
        for number in numbers:
            answers.append((number, subject(SAMPLES[number])))

    async def in_a_task(state):
        subject, answers = state
        for number in numbers:
            answers.append((number, await subject(SAMPLES[number])))

    return in_a_task if IS_ASYNC else in_a_thread


def holds(calls, expected, **options):
    """None if frontrun could not tell."""
    try:
        result = frontrun.explore(
            setup=lambda: (make(), []),
            workers=[worker(numbers) for numbers in calls],
            invariant=lambda state: all(same(seen, expected[number]) for number, seen in state[1]),
            **options,
        )
        result = asyncio.run(result) if IS_ASYNC else result
    except Exception as error:  # It raises a worker's error again, and its own too.
        traceback.print_exc()
        in_a_worker = any(frame.name.startswith("in_a_") for frame in traceback.extract_tb(error.__traceback__))
        return False if in_a_worker and not type(error).__module__.startswith("frontrun") else None
    print(calls, options, result.property_holds, result.num_explored, result.explanation or "", flush=True)
    # Its random schedules of tasks deadlock on correct code too, so a user would learn to pass over these reports.
    if IS_ASYNC and "strategy" in options and (result.explanation or "").startswith("Deadlock"):
        return None
    return result.property_holds


def searches():
    """Each with its share of the time. DPOR gets up to half of it, and mostly ends sooner."""
    for calls in CALLS:
        yield calls, DPOR, 1 / 6
    for number, calls in enumerate(itertools.cycle(CALLS)):
        yield calls, {**RANDOM, "seed": 1000 * JOB["seed"] + number}, 1 / 12


def search():
    # What fails with a single worker is not a find. The benchmark needs this check and a user does not, so it is free.
    if not holds(((0,),), serial_answers(), max_executions=1, reproduce_on_failure=0):
        return "unsupported"
    mark("started")
    deadline, expected = time.monotonic() + JOB["seconds"], serial_answers()
    mark("threads")
    outcome = "unsupported"
    for calls, options, share in searches():
        if (left := deadline - time.monotonic()) <= 0:
            break
        verdict = holds(calls, expected, total_timeout=min(left, share * JOB["seconds"]), **options)
        if verdict is False:
            return "failed"
        outcome = "passed" if verdict else outcome
    return outcome


def test_shared_object():
    mark(outcome := search())
    os._exit(outcome == "failed")  # An abandoned schedule may leave threads that never end.
