import threading

import pytest

from ortstress.worker.engine.strides import share_out
from ortstress.worker.engine.turns import Turns
from ortstress.worker.ort.profiles import count_overlapped


def test_threads_get_feeds_of_their_own_when_there_are_enough():
    assert share_out(range(8), 4) == [[0, 4], [1, 5], [2, 6], [3, 7]]


@pytest.mark.parametrize("feeds", [2, 3, 5])
@pytest.mark.parametrize("threads", [2, 4, 9])
def test_every_thread_has_two_feeds_and_every_feed_is_sent(feeds, threads):
    shares = share_out(range(feeds), threads)
    assert all(len(set(own)) >= 2 for own in shares)
    assert {feed for own in shares for feed in own} == set(range(feeds))


@pytest.mark.parametrize(
    ("runs", "overlapped"),
    [([(0, 1), (1, 2), (2, 3)], 0), ([(0, 2), (1, 3), (5, 6)], 2), ([(0, 10), (1, 2), (3, 4), (11, 12)], 3), ([], 0)],
)
def test_overlap_counts_the_calls_that_met_another(runs, overlapped):
    assert count_overlapped(runs) == overlapped


def test_turns_let_in_one_thread_at_a_time():
    turns, inside, seen = Turns(), [], []

    def take_turns():
        for _ in range(200):
            with turns:
                inside.append(1)
                threading.Event().wait(1e-6)  # Gives up the GIL.
                seen.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=take_turns) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [1] * 800
