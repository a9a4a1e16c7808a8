"""Faults and their correct twins that were written without sight of the harness. Lines are marked as in app.

They measure how ortstress does on code that it was not tuned on: a subject that prompts a change to the harness is
listed in MENDED_FOR from then on. Every answer depends on its sample alone, and coroutines share one event loop.
"""

import asyncio
import contextlib
import contextvars
import itertools
import queue
import threading
import time
import weakref
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
from app import WIDTH, Plain, open_session, samples  # noqa: F401


def infer(session, x):
    return session.run(None, {"x": x})[0]


class FlushesWhatItTook(Plain):
    """The caller that finds no flush under way runs the batches. No await parts the last check from the reset."""

    def __init__(self):
        super().__init__()
        self.pending, self.is_flushing = [], False

    async def answer(self, batch):
        y = await asyncio.to_thread(infer, self.session, np.concatenate([x for x, _ in batch]))
        for (_, future), rows in zip(batch, np.split(y, len(batch)), strict=True):
            future.set_result(rows)

    async def flush(self):
        batch, self.pending = self.pending, []
        await self.answer(batch)

    async def __call__(self, x):
        self.pending.append((x, future := asyncio.get_running_loop().create_future()))
        if not self.is_flushing:
            self.is_flushing = True
            await asyncio.sleep(0)
            while self.pending:
                await self.flush()
            self.is_flushing = False
        return await future


class DropsLateArrivals(FlushesWhatItTook):
    async def flush(self):
        await self.answer(list(self.pending))
        self.pending.clear()  # DropsLateArrivals


class Queued(Plain):
    worker = None

    async def __call__(self, x):
        if self.worker is None:
            self.asks = asyncio.Queue()
            self.worker = asyncio.create_task(self.serve())
        await self.asks.put((x, future := asyncio.get_running_loop().create_future()))
        return await future


class StagesInTurns(Queued):
    """It fills one staging buffer while the model reads the other."""

    def __init__(self):
        super().__init__()
        self.staging = np.zeros((2, 4, 8, WIDTH), np.float32)

    def side(self, number):
        return self.staging[number % 2]

    async def answer(self, staged, futures):
        y = await asyncio.to_thread(infer, self.session, staged.reshape(-1, WIDTH))
        for future, rows in zip(futures, np.split(y, len(futures)), strict=True):
            future.set_result(rows)

    async def serve(self):
        running = None
        for number in itertools.count():
            batch, staged = [await self.asks.get()], self.side(number)
            while len(batch) < len(staged) and not self.asks.empty():
                batch.append(self.asks.get_nowait())
            staged[: len(batch)] = [x for x, _ in batch]  # RefillsARunningBatch
            if running:
                await running
            futures = [future for _, future in batch]
            running = asyncio.create_task(self.answer(staged[: len(batch)], futures))


class RefillsARunningBatch(StagesInTurns):
    def side(self, number):
        return self.staging[0]


class BindsItsCallback(Queued):
    async def serve(self):
        while True:
            x, future = await self.asks.get()
            job = asyncio.get_running_loop().run_in_executor(None, infer, self.session, x)
            job.add_done_callback(lambda done, future=future: future.set_result(done.result()))


class CallsBackTheLatest(Queued):
    async def serve(self):
        while True:
            x, future = await self.asks.get()  # CallsBackTheLatest
            job = asyncio.get_running_loop().run_in_executor(None, infer, self.session, x)
            job.add_done_callback(lambda done: future.set_result(done.result()))  # noqa: B023


class GathersInOrder(Plain):
    """The tiles arrive in order only because the loop runs ready callbacks first in, first out."""

    async def tile(self, rows, tiles):
        await asyncio.sleep(0)
        tiles.append(infer(self.session, rows))

    async def __call__(self, x):
        tiles = []
        await asyncio.gather(*(self.tile(rows, tiles) for rows in np.split(x, 4)))
        return np.concatenate(tiles)


class GathersIntoSharedSlots(Plain):
    def __init__(self):
        super().__init__()
        self.tiles = [None] * 4

    async def tile(self, index, rows):
        self.tiles[index] = await asyncio.to_thread(infer, self.session, rows)  # GathersIntoSharedSlots

    async def __call__(self, x):
        await asyncio.gather(*itertools.starmap(self.tile, enumerate(np.split(x, 4))))
        return np.concatenate(self.tiles)


class RequestInAContext(Plain):
    request = contextvars.ContextVar("request")

    def __init__(self):
        super().__init__()
        self.admitted = asyncio.Semaphore(1)

    def enter(self, scale):
        self.request.set(scale)

    def scale(self):
        return self.request.get()

    async def __call__(self, x):
        self.enter(float(np.abs(x).max()))
        async with self.admitted:
            y = await asyncio.to_thread(infer, self.session, x / self.scale())
            return y * self.scale()


class RequestInAThreadLocal(RequestInAContext):
    def __init__(self):
        super().__init__()
        self.local = threading.local()

    def enter(self, scale):
        self.local.scale = scale  # RequestInAThreadLocal

    def scale(self):
        return self.local.scale


class SingleFlight(Plain):
    """Callers with equal samples share one run. It has no lock, since setdefault elects the leader in one step."""

    def __init__(self):
        super().__init__()
        self.flights = {}

    def land(self, flight, y):
        flight.y = y.copy()
        flight.landed.set()

    def __call__(self, x):
        key, mine = x.tobytes(), SimpleNamespace(landed=threading.Event(), y=None)
        flight = self.flights.setdefault(key, mine)
        if flight is not mine:
            flight.landed.wait()
            return flight.y.copy()
        y = super().__call__(x)
        del self.flights[key]
        self.land(flight, y)
        return y


class SignalsBeforeItStores(SingleFlight):
    def land(self, flight, y):
        flight.landed.set()  # SignalsBeforeItStores
        flight.y = y.copy()


class ExpiresFromASnapshot(Plain):
    """It may drop an entry that was just renewed, which only costs a run."""

    seconds = 0.005

    def __init__(self):
        super().__init__()
        self.cache = {}

    def expire(self, now):
        for key, (until, _) in self.cache.copy().items():
            if until < now:
                self.cache.pop(key, None)

    def __call__(self, x):
        key, now = x.tobytes(), time.monotonic()
        self.expire(now)
        entry = self.cache.get(key)
        if entry is None:
            entry = self.cache[key] = now + self.seconds, super().__call__(x)
        return entry[1].copy()


class ExpiresWhileOthersAdd(ExpiresFromASnapshot):
    def expire(self, now):
        for key in [key for key, (until, _) in self.cache.items() if until < now]:  # ExpiresWhileOthersAdd
            self.cache.pop(key, None)


class ForgivingLru(Plain):
    """Each step is one call into the C OrderedDict, and it expects any key to be gone by the next."""

    def __init__(self):
        super().__init__()
        self.recent = OrderedDict()

    def touch(self, key):
        with contextlib.suppress(KeyError):
            self.recent.move_to_end(key)

    def __call__(self, x):
        key = x.tobytes()
        y = self.recent.get(key)
        if y is None:
            y = self.recent[key] = super().__call__(x)
        self.touch(key)
        while len(self.recent) > 3:
            with contextlib.suppress(KeyError):
                self.recent.popitem(last=False)
        return y.copy()


class TouchesAnEvictedKey(ForgivingLru):
    def touch(self, key):
        self.recent.move_to_end(key)  # TouchesAnEvictedKey


class SessionPool:
    def __init__(self):
        self.idle, self.returned = [open_session()], threading.Condition()

    def borrow(self):
        with self.returned:
            while not self.idle:
                self.returned.wait(timeout=0.05)
            return self.idle.pop()

    def __call__(self, x):
        session = self.borrow()
        try:
            return infer(session, x)
        finally:
            with self.returned:
                self.idle.append(session)
                self.returned.notify()


class TrustsItsWakeUp(SessionPool):
    """A third call can take the session between the notice and the waking."""

    def borrow(self):
        with self.returned:
            if not self.idle:
                self.returned.wait()  # TrustsItsWakeUp
            return self.idle.pop()


class RetiresOnceUnused:
    """A timer swaps the model every second, and the last call that uses the old one closes it."""

    def __init__(self):
        self.lock, self.current = threading.Lock(), self.load()
        self.arm()

    def load(self):
        return SimpleNamespace(session=open_session(), users=1)

    def arm(self):
        swap = weakref.WeakMethod(self.swap)  # The timers must end with the object.
        timer = threading.Timer(1, lambda: (method := swap()) and method())
        timer.daemon = True
        timer.start()

    def swap(self):
        new = self.load()
        with self.lock:
            old, self.current = self.current, new
        self.release(old)
        self.arm()

    def acquire(self):
        with self.lock:
            self.current.users += 1
            return self.current

    def release(self, version):
        with self.lock:
            version.users -= 1
            if not version.users:
                version.session = None

    def __call__(self, x):
        version = self.acquire()
        try:
            return infer(version.session, x)
        finally:
            self.release(version)


class CountsItsUseTooLate(RetiresOnceUnused):
    def retain(self, version):
        with self.lock:
            version.users += 1
        return version

    def acquire(self):
        return self.retain(self.current)  # CountsItsUseTooLate


class NumbersItsRequests(Plain):
    """A worker thread posts each answer to the mailbox with the number of its request."""

    def __init__(self):
        super().__init__()
        self.numbers, self.mailboxes, self.asks = itertools.count(), {}, queue.SimpleQueue()
        threading.Thread(target=self.serve, args=(self.session, self.asks, self.mailboxes), daemon=True).start()
        weakref.finalize(self, self.asks.put, None)

    @staticmethod
    def serve(session, asks, mailboxes):
        while ask := asks.get():
            number, x = ask
            mailboxes[number].put(infer(session, x))

    def number(self):
        return next(self.numbers)

    def __call__(self, x):
        number = self.number()
        mailbox = self.mailboxes[number] = queue.SimpleQueue()
        self.asks.put((number, x))
        y = mailbox.get()
        del self.mailboxes[number]
        return y


class ReusesARequestNumber(NumbersItsRequests):
    def number(self):
        return max(self.mailboxes, default=0) + 1  # ReusesARequestNumber


class RetriesForItsSlot(Plain):
    def __init__(self):
        super().__init__()
        self.slot, self.staged = threading.Semaphore(1), np.zeros((8, WIDTH), np.float32)

    def run(self, x):
        self.staged[:] = x
        return super().__call__(self.staged)

    def attempt(self, x):
        if not self.slot.acquire(blocking=False):
            raise BlockingIOError
        try:
            return self.run(x)
        finally:
            self.slot.release()

    def __call__(self, x):
        pause = 0.0005
        while True:
            try:
                return self.attempt(x)
            except BlockingIOError:
                time.sleep(pause)
                pause = min(2 * pause, 0.008)


class ReleasesWhatItNeverGot(RetriesForItsSlot):
    def attempt(self, x):
        try:
            if not self.slot.acquire(blocking=False):
                raise BlockingIOError
            return self.run(x)
        finally:
            self.slot.release()  # ReleasesWhatItNeverGot


class RoundRobin:
    """It needs no lock, since itertools.cycle steps without running any bytecode."""

    def __init__(self):
        self.replicas = self.rotate([open_session(), open_session()])

    @staticmethod
    def rotate(sessions):
        return itertools.cycle(sessions)

    def __call__(self, x):
        return infer(next(self.replicas), x)  # SharesAGenerator


class SharesAGenerator(RoundRobin):
    @staticmethod
    def rotate(sessions):
        turn = 0
        while True:
            yield sessions[turn % len(sessions)]
            turn += 1


class BacksOffFromALock(Plain):
    """Its report takes the two locks in the other order, but lets go of the first if the second is slow to come."""

    def __init__(self):
        super().__init__()
        self.model_lock, self.metrics_lock = threading.Lock(), threading.Lock()
        self.served, self.reported = 0, None

    def describe(self):
        self.reported = self.served, self.session.get_providers()

    def report(self):
        with self.metrics_lock:
            if self.model_lock.acquire(timeout=0.002):
                self.describe()
                self.model_lock.release()

    def __call__(self, x):
        with self.model_lock:
            y = super().__call__(x)
            with self.metrics_lock:
                self.served += 1
                is_due = self.served % 4 == 1
        if is_due:
            self.report()
        return y


class LocksInBothOrders(BacksOffFromALock):
    def report(self):
        with self.metrics_lock, self.model_lock:  # LocksInBothOrders
            self.describe()


TWINS = {
    "DropsLateArrivals": "FlushesWhatItTook",
    "RefillsARunningBatch": "StagesInTurns",
    "CallsBackTheLatest": "BindsItsCallback",
    "GathersIntoSharedSlots": "GathersInOrder",
    "RequestInAThreadLocal": "RequestInAContext",
    "SignalsBeforeItStores": "SingleFlight",
    "ExpiresWhileOthersAdd": "ExpiresFromASnapshot",
    "TouchesAnEvictedKey": "ForgivingLru",
    "TrustsItsWakeUp": "SessionPool",
    "CountsItsUseTooLate": "RetiresOnceUnused",
    "ReusesARequestNumber": "NumbersItsRequests",
    "ReleasesWhatItNeverGot": "RetriesForItsSlot",
    "SharesAGenerator": "RoundRobin",
    "LocksInBothOrders": "BacksOffFromALock",
}
MENDED_FOR = (
    *("CountsItsUseTooLate", "SignalsBeforeItStores", "TrustsItsWakeUp", "LocksInBothOrders"),
    *("DropsLateArrivals", "CallsBackTheLatest", "ReusesARequestNumber"),
)
