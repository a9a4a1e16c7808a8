"""The rule of order, against a graph of what waits for what that is built from CUDA's documentation."""

import ctypes
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortstress.worker.native.building import DEVICE_SOURCES
from support import needs_interleaver

pytestmark = needs_interleaver

NON_BLOCKING, BLOCKING, LEGACY = range(3)
ORDERED, PERHAPS, UNORDERED = range(3)
#: The kind and the device of each.
STREAMS = [(LEGACY, 0), (LEGACY, 1), (BLOCKING, 0), (BLOCKING, 0), (BLOCKING, 1), (NON_BLOCKING, 0), (NON_BLOCKING, 0)]
a_stream, an_event, a_byte = st.integers(0, len(STREAMS) - 1), st.integers(0, 2), st.integers(0, 5)
a_use = st.tuples(st.just("use"), a_stream, a_byte, st.integers(1, 3), st.booleans())
histories = st.lists(
    st.one_of(
        a_use,
        a_use,
        st.tuples(st.sampled_from(["record", "stream_waits"]), a_stream, an_event),
        st.tuples(st.just("host_waits_for_event"), an_event),
        st.tuples(st.sampled_from(["host_waits_for_stream", "replace"]), a_stream),
        st.tuples(st.just("host_waits_for_device"), st.integers(0, 1)),
    ),
    max_size=40,
)


@pytest.fixture(scope="module")
def rule(tmp_path_factory):
    library = tmp_path_factory.mktemp("rule") / "librule.so"
    sources = [Path(__file__).with_name("rule.c"), DEVICE_SOURCES / "order.c", DEVICE_SOURCES / "pool.c"]
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{DEVICE_SOURCES}", *sources, "-o", library], check=True)
    return ctypes.CDLL(str(library))


class Graph:
    """For each stream, the set of all the uses that its next work comes after."""

    def __init__(self):
        self.streams = [(kind, device, set()) for kind, device in STREAMS]
        self.closed, self.events, self.finished, self.uses = [], {}, set(), []

    def next_work(self, stream):
        kind, device, before = self.streams[stream]
        for other_kind, other_device, theirs in (*self.streams, *self.closed):
            if other_device == device and {kind, other_kind} == {LEGACY, BLOCKING}:
                before |= theirs
        return before

    def use(self, stream, start, length, writes):
        before, own = self.next_work(stream), set(range(start, start + length))
        others = (one for number, one in enumerate(self.uses) if number not in before | self.finished)
        is_unordered = any(own & theirs and (writes or wrote) for theirs, wrote in others)
        before.add(len(self.uses))
        self.uses.append((own, writes))
        return UNORDERED if is_unordered else ORDERED

    def record(self, stream, event):
        self.events[event] = set(self.next_work(stream))

    def stream_waits(self, stream, event):
        self.next_work(stream).update(self.events.get(event, ()))

    def host_waits_for_event(self, event):
        self.finished |= self.events.get(event, set())

    def host_waits_for_stream(self, stream):
        self.finished |= self.next_work(stream)

    def host_waits_for_device(self, device):
        self.finished.update(*(before for _, its, before in (*self.streams, *self.closed) if its == device))


@settings(max_examples=500, deadline=None, derandomize=True)
@given(histories)
def test_work_is_unordered_exactly_when_no_chain_of_waits_leads_from_one_use_to_the_other(rule, history):
    rule.reset()
    graph, numbers = Graph(), [rule.open_stream(*one) for one in STREAMS]
    for action, first, *rest in history:
        if action == "use":
            start, length, writes = rest
            found = rule.use(numbers[first], start, start + length, start + length, writes, 0, 0)
            assert found == graph.use(first, *rest)
        elif action != "replace":
            getattr(rule, action)(first if action.endswith(("event", "device")) else numbers[first], *rest)
            getattr(graph, action)(first, *rest)
        elif STREAMS[first][0] != LEGACY:
            rule.close_stream(numbers[first])
            numbers[first] = rule.open_stream(*STREAMS[first])
            graph.closed.append(graph.streams[first])
            graph.streams[first] = (*STREAMS[first], set())


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        pytest.param((0, 1, 8, 0, 1, 1), (0, 1, 8, 0, 1, 2), PERHAPS, id="neither surely writes"),
        pytest.param((0, 1, 8, 0, 1, 1), (0, 1, 8, 1, 1, 2), UNORDERED, id="one surely writes"),
        pytest.param((0, 1, 8, 1, 1, 1), (4, 5, 8, 1, 1, 1), PERHAPS, id="one sender may have shared a buffer out"),
        pytest.param((0, 1, 8, 1, 1, 1), (4, 5, 8, 1, 1, 2), UNORDERED, id="two senders own the same bytes"),
        pytest.param((0, 1, 4, 1, 1, 1), (4, 5, 8, 1, 1, 2), ORDERED, id="neighbours"),
    ],
)
def test_a_guess_at_the_direction_or_the_extent_is_never_a_finding(rule, earlier, later, expected):
    rule.reset()
    first, second = (rule.open_stream(NON_BLOCKING, 0) for _ in range(2))
    assert (rule.use(first, *earlier), rule.use(second, *later)) == (ORDERED, expected)
