"""What the peers share for a subject that is Python code: its class, its samples and their serial answers."""

import asyncio
import importlib
import inspect

import numpy as np
from common import JOB

_module = importlib.import_module(JOB["module"])
make, SAMPLES = getattr(_module, JOB["name"]), list(_module.samples())
IS_ASYNC = inspect.iscoroutinefunction(make.__call__)


def serial_answers():
    async def in_turn(subject):
        return [await subject(sample) for sample in SAMPLES]

    if IS_ASYNC:
        return asyncio.run(in_turn(make()))
    # An object for each, since one subject hands out a buffer that its next call overwrites.
    return [make()(sample) for sample in SAMPLES]


def same(seen, expected):
    if isinstance(expected, dict):
        return seen.keys() == expected.keys() and all(same(seen[key], expected[key]) for key in expected)
    return np.shape(seen) == expected.shape and np.allclose(seen, expected)
