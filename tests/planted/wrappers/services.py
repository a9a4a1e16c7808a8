"""Faults in pools, coroutines, batchers and background work, each with its correct twin. Lines are marked as in app."""

import asyncio
import itertools
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from app import Plain, open_session, samples  # noqa: F401


class InAPool(Plain):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(2)

    def work(self, x):
        self.x = x  # InAPool InAnOlderPool
        return Plain.__call__(self, self.x)

    def __call__(self, x):
        return self.pool.submit(self.work, x).result(timeout=30)


class InAPoolOfOne(InAPool):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(1)


class TakesTheOldestResult(InAPool):
    def __init__(self):
        super().__init__()
        self.pending, self.sent = queue.Queue(), 0

    def __call__(self, x):
        self.pending.put(self.pool.submit(Plain.__call__, self, x))  # TakesTheOldestResult
        self.sent += 1
        return self.pending.get().result()


class AcrossAnAwait(Plain):
    async def __call__(self, x):
        self.x = x  # AcrossAnAwait
        await asyncio.sleep(0)
        return super().__call__(self.x)


class BetweenAwaits(Plain):
    async def __call__(self, x):
        await asyncio.sleep(0)
        self.x = x
        y = super().__call__(self.x)
        return await asyncio.wait_for(asyncio.to_thread(y.copy), 30)


class LoadsBehindAnAwait:
    is_loading, session = False, None

    async def __call__(self, x):
        if not self.is_loading:
            self.is_loading = True  # LoadsBehindAnAwait
            self.session = await asyncio.to_thread(open_session)
        return self.session.run(None, {"x": x})[0]


class AwaitsItsLoading:
    loading = None

    async def __call__(self, x):
        if self.loading is None:
            self.loading = asyncio.create_task(asyncio.to_thread(open_session))
        return (await self.loading).run(None, {"x": x})[0]


class Batches(Plain):
    def __init__(self):
        super().__init__()
        self.asks = queue.Queue()
        threading.Thread(target=self.serve, daemon=True).start()

    def order(self, futures):
        return futures

    def serve(self):
        while True:
            batch = [self.asks.get()]
            try:
                while True:
                    batch.append(self.asks.get(timeout=0.001))
            except queue.Empty:
                rows, futures = zip(*batch, strict=True)
            for x, future in zip(rows, self.order(futures), strict=True):
                future.set_result(Plain.__call__(self, x))  # MixesUpItsBatch

    def __call__(self, x):
        self.asks.put((x, future := Future()))
        return future.result(timeout=30)


class MixesUpItsBatch(Batches):
    def order(self, futures):
        return futures[::-1]


class Reloads(Plain):
    def __init__(self):
        super().__init__()
        threading.Thread(target=self.every_minute, daemon=True).start()

    def every_minute(self):
        while True:
            time.sleep(60)
            self.reload()

    def reload(self):
        self.session = open_session()


class ReloadsInTwoSteps(Reloads):
    def reload(self):
        self.session = None  # ReloadsInTwoSteps ReloadsInATask
        self.session = open_session()


class ReloadsInATask(Plain):
    reloading, reload = None, ReloadsInTwoSteps.reload

    async def every_minute(self):
        while True:
            await asyncio.sleep(60)
            await asyncio.to_thread(self.reload)

    async def __call__(self, x):
        self.reloading = self.reloading or asyncio.create_task(self.every_minute())
        return super().__call__(x)


class SaysItsGeneration(Reloads):
    """Its timer rightly changes its answers."""

    generation = 0

    def reload(self):
        self.generation += 1

    def __call__(self, x):
        return super().__call__(x), self.generation


class GivesUpOnALock(Plain):
    """Its timeout is shorter than its own pause, and only a call that is kept stopped could make it run out."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def __call__(self, x):
        time.sleep(0.002)
        if not self.lock.acquire(timeout=0.0005):
            raise TimeoutError
        self.x = x
        y = super().__call__(self.x)
        self.lock.release()
        time.sleep(0.002)
        return y


class InOneLine(Plain):
    def __call__(self, x):
        self.x = x; x = self.x  # InOneLine  # noqa: E702  # fmt: skip
        return super().__call__(x)


class CountsInOneLine(Plain):
    total = 0.0

    def __call__(self, x):
        y = float(super().__call__(x).sum())
        self.total += y  # CountsInOneLine
        return self.total if y > 0 else -self.total


class TwoBuffers(Plain):
    """The first caller has one to itself, and all others share the second."""

    def __init__(self):
        super().__init__()
        self.first, self.buffers = threading.Lock(), [None, None]

    def __call__(self, x):
        is_first = self.first.acquire(False)
        self.buffers[is_first] = x  # TwoBuffers
        y = super().__call__(self.buffers[is_first])
        if is_first:
            self.first.release()
        return y


class TwoBuffersInTurn(TwoBuffers):
    def __init__(self):
        super().__init__()
        self.turns = threading.Semaphore(2)
        self.free = queue.SimpleQueue()
        self.free.put(0), self.free.put(1)

    def __call__(self, x):
        with self.turns:
            self.buffers[mine := self.free.get()] = x
            y = Plain.__call__(self, self.buffers[mine])
            self.free.put(mine)
        return y


class RenewsEvery20Calls(Plain):
    calls = 0

    def renew(self):
        self.session = open_session()

    def __call__(self, x):
        self.calls += 1
        if self.calls % 20 == 0:
            self.renew()
        return super().__call__(x)


class RenewsInTwoSteps(RenewsEvery20Calls):
    def renew(self):
        self.session = None  # RenewsInTwoSteps
        self.session = open_session()


class InAnOlderPool(InAPool):
    """Its pool outlives an import of this module, as a library's does, so its threads are older than the search."""

    def __init__(self):
        super().__init__()
        self.pool = vars(threading).setdefault("planted_pool", self.pool)


class InAnOlderPoolWithLocals(InAnOlderPool):
    def work(self, x):
        return Plain.__call__(self, x)


class ResumesInOrder(Plain):
    """The loop runs ready callbacks first in, first out, so each call takes the sample that it put there."""

    def __init__(self):
        super().__init__()
        self.waiting = []

    async def pause(self):
        await asyncio.sleep(0)

    async def __call__(self, x):
        self.waiting.append(x)  # ResumesInAnyOrder
        await self.pause()
        await asyncio.sleep(0)
        return super().__call__(self.waiting.pop(0))


class ResumesInAnyOrder(ResumesInOrder):
    async def pause(self):
        await asyncio.to_thread(int)


class ReadsAfterGivingBack(Plain):
    """A pool lends its buffers in turn, so one comes round again only after all the others."""

    size = 12

    def __init__(self):
        super().__init__()
        self.free = queue.Queue()
        for _ in range(self.size):
            self.free.put([None])

    def __call__(self, x):
        buffer = self.free.get()
        buffer[0] = super().__call__(x)
        self.free.put(buffer)  # ReadsAfterGivingBack
        return buffer[0]


class ReadsBeforeGivingBack(ReadsAfterGivingBack):
    def __call__(self, x):
        buffer = self.free.get()
        buffer[0] = Plain.__call__(self, x)
        y = buffer[0]
        self.free.put(buffer)
        return y


class RingOfBuffers(Plain):
    def __init__(self):
        super().__init__()
        self.buffers, self.slots = [None] * 5, itertools.cycle(range(5))

    def __call__(self, x):
        slot = next(self.slots)
        self.buffers[slot] = x  # RingOfBuffers
        return super().__call__(self.buffers[slot])


class RefusesALongQueue(Plain):
    def __init__(self):
        super().__init__()
        self.places, self.lock = threading.Semaphore(4), threading.Lock()

    def __call__(self, x):
        if not self.places.acquire(False):
            raise RuntimeError("busy")
        with self.lock:
            self.x = x
            y = super().__call__(self.x)
        self.places.release()
        return y
