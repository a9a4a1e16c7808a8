"""The usual hand-written script: one session, some threads, `allclose`. `--distinct` varies inputs and shapes."""

import itertools
import os
import sys
import threading
import time
import traceback

from common import FEEDS, JOB, agree, mark, open_session


def work(thread):
    for number in itertools.islice(itertools.cycle(range(len(feeds))), thread, None):
        assert agree(session.run(None, feeds[number]), expected[number]), "wrong output"
        calls[thread] += 1
        if time.monotonic() > deadline:
            return


def fail(event):
    mark("failed")
    traceback.print_exception(*event[:3])
    os._exit(1)


mark("started")
deadline = time.monotonic() + JOB["seconds"]
feeds = FEEDS if "--distinct" in sys.argv else FEEDS[:1]
session = open_session()
expected = [session.run(None, feed) for feed in feeds]
mark("threads")
threading.excepthook, calls = fail, [0] * JOB["threads"]
threads = [threading.Thread(target=work, args=[thread]) for thread in range(JOB["threads"])]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(sum(calls))
