"""The script of a bundle, before ``followup/bundle/script.py`` specialises it. It does not run as it stands.

That puts in the settings, keeps only the branches that they choose, and copies in what is imported from the worker.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import faulthandler
import importlib
import os
import random
import subprocess
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ortstress.worker import repro_settings as given
from ortstress.worker.devices import simulator
from ortstress.worker.devices.lag import lagging_device
from ortstress.worker.ort.calls import Call, Caller, pooled
from ortstress.worker.ort.disturbances import Bystander
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.native import interleaving
from ortstress.worker.values.feed_files import load_feed


def until(end: float) -> Iterator[None]:
    yield  # At least once, as setting up may have taken all the time.
    while time.monotonic() < end:
        yield


parser = argparse.ArgumentParser()
parser.add_argument("--serial", action="store_true", default=given.SERIAL_FAULT)
parser.add_argument("--seconds", type=float, default=given.SECONDS)
parser.add_argument("--child", action="store_true", help="stay in one process, as a debugger needs")
if given.SCHEDULE or given.SIMULATED:
    parser.add_argument("--hammer", action="store_true", help="preload nothing, and leave the interleaving to luck")
args, PASSED, SET_UP = parser.parse_args(), 40, 42
if given.SCHEDULE:
    if not (args.hammer or args.serial) and sys.platform == "linux" and os.uname().machine == "x86_64":
        beside = [os.path.dirname(os.path.abspath(__file__)), os.environ.get("LD_LIBRARY_PATH")]
        os.environ.update(LD_PRELOAD="libinterleave.so", LD_LIBRARY_PATH=":".join(filter(None, beside)))
        os.environ.update(LD_BIND_NOW="1", OPENBLAS_NUM_THREADS="1")
if not args.child:  # ORT runs in a child process, so that a crash is reported too.
    if given.AGE == "fresh-process":
        for _ in until(time.monotonic() + args.seconds):  # Only the first calls of a process can fail.
            status = subprocess.call([sys.executable, *sys.argv, "--child"])
            if status != PASSED:
                break
    else:
        status = subprocess.call([sys.executable, *sys.argv, "--child"])
    verdict = {PASSED: 0, SET_UP: 2, -9: 2}.get(status, 1)  # -9: killed, as when memory runs out.
    print(["not reproduced", f"REPRODUCED (child status {status})", "set-up problem"][verdict])
    sys.exit(verdict)


def stop(*error: Any) -> None:
    traceback.print_exception(*error)
    os._exit(on_error)


on_error, sys.excepthook = SET_UP, stop
threading.excepthook = lambda event: stop(event.exc_type, event.exc_value, event.exc_traceback)
faulthandler.enable()
os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if given.ENVIRONMENT_IN_CONTROL:
    os.environ.update(given.ENVIRONMENT_IN_CONTROL if args.serial else given.ENVIRONMENT)
# The worker's code goes here.


def open_session(**changes: Any) -> Any:
    if given.IN_CONTROL:
        changes = {**(given.IN_CONTROL if args.serial else {}), **changes}
    spec: Any = types.SimpleNamespace(**{**given.SESSION, **changes})
    if spec.custom_ops:
        spec.custom_ops = [os.path.abspath(library) for library in spec.custom_ops]
    if given.PLUGIN_MODULE:
        spec.plugin_library = importlib.import_module(given.PLUGIN_MODULE).get_library_path()
    if spec.plugin_library:
        spec.plugin_library = os.path.abspath(spec.plugin_library)
    if given.DEVICES > 1:
        spec.provider_options = {**spec.provider_options, "device_id": str(changes.get("number", 0) % given.DEVICES)}
    return create_session(spec)


def caller(session: Any, thread: int) -> Caller:
    device, device_id = given.SESSION["device"], given.SESSION["device_id"]
    if given.DEVICES > 1:
        device_id = thread % given.DEVICES
    if given.CALL in ("chained", "cuda-graph"):
        example = feeds[given.SHARES[thread][0]]
        return Caller(session, given.OUTPUTS, thread, device, device_id, given.IN_PLACE, example, other_session)
    return Caller(session, given.OUTPUTS, thread, device, device_id, given.IN_PLACE)


def new_call(make: Callable[[Caller], Call], session: Any, thread: int = 0) -> Call:
    if given.SIMULATED:
        if not args.hammer:
            is_comparable = make is given.make_golden_call or not given.SENDS_OTHER_WORK
            return simulator.watched(make(caller(session, thread)), is_comparable=is_comparable)
    return make(caller(session, thread))


def load(path: str) -> dict[str, Any]:
    if given.PLAIN_INPUTS:
        return dict(np.load(path))
    return load_feed(path)


def golden_runs() -> list[Any]:
    """The right answers, from a session of their own on one thread."""
    global on_error
    call = new_call(given.make_golden_call, open_session(**given.IN_GOLDEN_RUNS))
    if given.SERIAL_FAULT:
        on_error = 1  # From here on, an exception is the failure.
        faulthandler.dump_traceback_later(given.PATIENCE, exit=True)
    return [copy.deepcopy(call(feed)) for feed in feeds]


def arrays(value: Any) -> list[Any]:
    """A tensor, a sequence or a map, as a flat list of arrays."""
    if isinstance(value, dict):
        return [np.array([*value]), np.array([*value.values()])]
    return [value] if isinstance(value, np.ndarray) else [array for item in value or () for array in arrays(item)]


def compare(seen: Any, expected: Any, name: str, where: str) -> None:
    if given.SIMULATED:
        if args.hammer and expected.dtype.kind == "f" and expected.size:  # A GPU may round in its own way each time.
            typical = np.nan_to_num(np.median(np.abs(expected)))
            np.testing.assert_allclose(seen, expected, given.GPU_ROUNDING, given.GPU_ROUNDING * typical, err_msg=where)
            return
    if given.NOISE:
        if expected.dtype.kind == "f" and name in given.NOISE:
            np.testing.assert_allclose(seen, expected, *given.NOISE[name], err_msg=where)
            return
    if seen.shape != expected.shape or seen.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(seen, expected, where)


def check(number: int, outputs: Sequence[Any]) -> None:
    if given.INPUT_CHANGES:
        np.testing.assert_equal(feeds[number], load(f"inputs/{number}.npz"), f"ORT wrote into inputs/{number}.npz")
    if given.SIMULATED:
        if not (args.hammer or outputs[-1] is ...) and outputs[-1] != golden[number][-1]:
            raise AssertionError(f"{simulator.SENT} for inputs/{number}.npz is not what that call sends alone")
    for name, seen, expected in zip(given.OUTPUTS, outputs, golden[number]):
        if given.CALL == "subsets":
            if seen is ...:  # Not asked for.
                continue
        if given.RANDOM_OUTPUTS:
            if name in given.RANDOM_OUTPUTS:
                continue
        where = f"output {name!a} for inputs/{number}.npz"
        if given.ONLY_TENSORS:
            compare(seen, expected, name, where)
        else:
            np.testing.assert_equal(len(arrays(seen)), len(arrays(expected)), where)
            for seen_part, expected_part in zip(arrays(seen), arrays(expected)):
                compare(seen_part, expected_part, name, where)


def in_turn(call: Call, number: int) -> tuple[int, Sequence[Any]]:
    with turn:
        return number, call(feeds[number])


def together(work: Callable[[int, threading.Barrier], None]) -> None:
    def pinned(thread: int) -> None:
        if hasattr(os, "sched_setaffinity"):  # Or Linux may keep all the threads on one core.
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[(first_core + thread) % len(cores)]])
        work(thread, barrier)

    faulthandler.dump_traceback_later(given.PATIENCE, exit=True)  # A hang prints every stack, and exits.
    barrier, first_core = threading.Barrier(given.THREADS), random.randrange(1024)
    threads = [threading.Thread(target=pinned, args=[thread]) for thread in range(given.THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def keep_calling(thread: int, start: threading.Barrier) -> None:
    if given.SHARING in ("per-thread", "per-device"):
        with turn:
            session = open_session(number=thread)
        start.wait()
    else:
        session = shared
    if given.SHARING == "pool":
        call = session
    else:
        with setting_up:
            call = new_call(given.make_call, session, thread)
    start.wait()
    for _ in until(end):
        for number, outputs in [in_turn(call, n) for n in random.choices(given.SHARES[thread], k=given.STRIDE)]:
            check(number, outputs)
        faulthandler.dump_traceback_later(given.PATIENCE, exit=True)
        if given.SHORT_LIVED_THREADS:
            return


def first_calls(thread: int, start: threading.Barrier) -> None:
    """Going through several fresh sessions in one order makes the threads catch up with each other."""
    calls = [new_call(given.make_call, session, thread) for session in fresh]
    start.wait()
    answers.extend([in_turn(call, number) for call in calls for number in shares[thread]])


def follow_schedule(history: list[int], first: int, second: int, own_session: bool, stops: list[Any]) -> None:
    """Stop the first call where it was stopped, and run the second there."""
    global golden, on_error
    calls = [new_call(given.make_golden_call, open_session()) for _ in range(1 + own_session)]
    for number in history:
        for call in calls:
            call(feeds[number])
    pair = (lambda: calls[0](feeds[first]), lambda: calls[-1](feeds[second]))
    watch = interleaving.new_trial(record="write")
    if stops[0][0] == "read":  # Reads are watched where the second call writes, which a copy of this process shows.
        interleaving.Child(lambda _: interleaving.play(watch, pair[1]) and None).wait(given.PATIENCE)
    faulthandler.dump_traceback_later(given.PATIENCE, exit=True)
    trial = interleaving.new_trial(stops, "", watch.written_words(), 2 * given.CALL_SECONDS)
    outcomes = interleaving.play(trial, *pair)
    golden, on_error = golden_runs(), 1  # From here on, an exception is the failure.
    for number, outcome in zip((first, second), outcomes):
        if isinstance(outcome, Exception):
            raise outcome
        check(number, outcome)
    print("the schedule passed" if trial.reached[0] else "the schedule is for another build", "- now hammering")


def open_another() -> Call:
    if given.OTHER_MODEL:
        other = open_session(model=given.OTHER_MODEL)
        return lambda feed: other.run([output.name for output in other.get_outputs()], feed)
    return new_call(given.make_golden_call, open_session())


def keep_disturbing(disturb: Callable[[], object]) -> None:
    while True:
        with turn:
            disturb()
        disturbed.set()
        time.sleep(0.0002)


def keep_lagging(fill_the_gpu: Callable[[], None]) -> None:
    while True:
        fill_the_gpu()
        time.sleep(0.0005)


if given.SIMULATED:
    if args.hammer:
        given.SESSION["simulator"] = None
        open_session()  # It loads CUDA's libraries, and fails without a GPU.
        threading.Thread(target=keep_lagging, args=[lagging_device(given.SESSION["device_id"])], daemon=True).start()
    else:
        simulator.start(given.SESSION["simulator"], *given.SESSION["hardware"])
        simulator.load_lessons("device/lessons.npz" if os.path.exists("device/lessons.npz") else None)
if given.LOADING_FAILS:
    faulthandler.dump_traceback_later(given.PATIENCE, exit=True)  # A hang prints every stack, and exits.
    open_session()
else:
    feeds = [load(f"inputs/{number}.npz") for number in range(given.INPUTS)]
    turn: Any = threading.Lock() if args.serial or given.LOCKED else contextlib.nullcontext()
    if given.CALL in ("chained", "cuda-graph"):
        other_session = open_session(model=given.OTHER_MODEL) if given.OTHER_MODEL else None
    if given.OLDER_THREAD:
        older = ThreadPoolExecutor(1)
        older.submit(int).result()  # It exists before any session does, as a server's pool usually does.
        golden, call = golden_runs(), new_call(given.make_golden_call, open_session())
        check(0, older.submit(call, feeds[0]).result())
    if given.SCHEDULE:
        if interleaving.start(arena=given.ARENA):
            follow_schedule(**given.SCHEDULE)
    if given.AGE == "fresh-process":
        fresh, shares, on_error = [open_session()], given.SHARES, 1  # From here on, an exception is the failure.
        answers: list[tuple[int, Sequence[Any]]] = []
        together(first_calls)
        golden = golden_runs()
        for answer in answers:
            check(*answer)
    elif given.AGE == "fresh-session":
        golden, on_error = golden_runs(), 1  # From here on, an exception is the failure.
        for _ in until(time.monotonic() + args.seconds):  # Only a session's first calls can fail.
            fresh, answers = [open_session() for _ in range(given.CONVOY)], []
            shares = random.choice([given.SHARES, given.EQUAL_SHARES])
            together(first_calls)
            for answer in answers:
                check(*answer)
    else:
        golden, on_error = golden_runs(), 1  # From here on, an exception is the failure.
        if given.SHARING == "pool":
            if given.SESSIONS > 1:
                with ThreadPoolExecutor(1 if args.serial else given.SESSIONS) as openers:
                    pool = list(openers.map(lambda number: open_session(number=number), range(given.SESSIONS)))
            else:
                pool = [open_session()]
            shared: Any = pooled([new_call(given.make_call, session, number) for number, session in enumerate(pool)])
        elif given.SHARING == "shared":
            shared = open_session()
        if given.MEANWHILE != "nothing":
            bystander = Bystander(shared, [*map(load, given.DISTURBING_INPUTS)], given.CALL_SECONDS, open_another)
            disturbed = threading.Event()
            threading.Thread(target=keep_disturbing, args=[given.make_disturbance(bystander)], daemon=True).start()
        setting_up, end = threading.Lock(), time.monotonic() + args.seconds
        for _ in until(end):
            together(keep_calling)
        if given.MEANWHILE != "nothing":
            disturbed.wait()
os._exit(PASSED)
