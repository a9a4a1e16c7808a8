"""Lets ``pytest -n 2`` run on two cores: a test that is marked ``needs_overlap`` runs while no other test does.

The hammer alone says ``clean`` only of calls that were on two cores at once, which a second test would prevent.
"""

from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock

_HELD = pytest.StashKey[ExitStack]()


def runs_alone(item):
    return item is not None and item.get_closest_marker("needs_overlap") is not None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests stay with one worker, as its module fixtures are dear."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log) if "stress" not in config.getoption("markexpr").split()[:1] else None


def pytest_collection_modifyitems(items):
    """A file's tests that run alone come together at its end, so that the other workers are waited for once."""
    files = {path: place for place, path in enumerate(dict.fromkeys(item.path for item in items))}
    items.sort(key=lambda item: (files[item.path], runs_alone(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    worker = getattr(item.config, "workerinput", None)
    if worker is None:
        return (yield)
    stash, folder = item.config.stash, Path(item.config.option.basetemp).parent
    if _HELD not in stash:
        stash[_HELD] = held = ExitStack()
        everyone = [f"gw{number}" for number in range(worker["workercount"])]
        # Whoever waits at the gate is next, so a busy worker cannot keep taking its own core back.
        with FileLock(folder / "gate.lock"):
            for name in everyone if runs_alone(item) else [worker["workerid"]]:
                held.enter_context(FileLock(folder / f"{name}.lock"))
    try:
        return (yield)
    finally:
        if not (runs_alone(item) and runs_alone(nextitem)):
            stash[_HELD].close()
            del stash[_HELD]
