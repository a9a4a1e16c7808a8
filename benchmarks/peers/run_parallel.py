"""A test for pytest-run-parallel, which repeats it in several threads, each time on a fresh session."""

import functools
import time

import pytest
from common import FEEDS, JOB, agree, mark, open_session

CALLS = 200


@functools.cache  # Not a fixture: with --forever, even one of the whole session is made again for each repeat.
def golden():
    mark("started")
    deadline, reference = time.monotonic() + JOB["seconds"], open_session()
    expected = [reference.run(None, feed) for feed in FEEDS]
    mark("threads")
    return deadline, expected


@pytest.fixture
def session():
    if time.monotonic() > golden()[0]:
        pytest.exit("time is up", returncode=0)
    return open_session()


# With a single test, --forever never makes the fixture again, and the second repeat is an error.
@pytest.mark.parametrize("_repeat", range(2))
def test_shared_session(session, thread_index, _repeat):
    deadline, expected = golden()
    try:
        for call in range(thread_index, thread_index + CALLS):
            assert agree(session.run(None, FEEDS[call % len(FEEDS)]), expected[call % len(FEEDS)])
            if time.monotonic() > deadline:
                return
    except Exception:
        mark("failed")
        raise
