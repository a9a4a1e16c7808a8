"""Can the verdicts be believed? False races, the honesty of the excluded rate, and the wait for a first verdict.

python benchmarks/soundness.py [--part false-races|false-schedules|excluded-rate|first-verdict]
"""

import argparse
import contextlib
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter

from trials import Planted, busy_process, planted, trial

import ortstress
from ortstress.api import Run
from ortstress.config.settings import check_settings

#: A window that fills most of the call, so that nearly every call which overlaps another can be hurt.
_WINDOW_NS = 20_000
_HAMMER = "its hammer alone"


def false_races(built, runs, seconds):
    subjects, said = built.with_verdict("clean", "serial-fault", "inconclusive"), Counter()
    for number, subject in zip(range(runs or 10 * len(subjects)), itertools.cycle(subjects), strict=False):
        seed, right = number // len(subjects), planted.SUBJECTS[subject.name].verdict
        with busy_process() if seed % 2 else contextlib.nullcontext():
            verdict = trial("ortstress", subject, seconds, seed).said
        said["beside a busy process" if seed % 2 else "quiet", right, verdict] += 1
        if verdict != right:
            print(f"{subject.name}, seed {seed}: {verdict}, where {right} is right", flush=True)
    for (machine, right, verdict), count in sorted(said.items()):
        print(f"{machine}: {count} {verdict}, where {right} is right")


def false_schedules(built, runs, folder):
    """The interleaving detector alone, on the subjects that have no race. One command for each seed."""
    subjects, said = built.with_verdict("clean", "serial-fault", "inconclusive"), Counter()
    for seed in range(math.ceil(runs / len(subjects))):
        settings = {"custom_ops": subjects[0].library, "scenario": "interleave", "workarounds": False, "out": folder}
        settings = check_settings({**settings, "time": "30m", "seed": seed, "shape": "x=2..64,64"})
        cases = Run([(one.model, settings) for one in subjects], settings, bundles=False).execute().cases
        said.update(
            (planted.SUBJECTS[one.name].verdict, case.verdict) for one, case in zip(subjects, cases, strict=True)
        )
        print(
            f"after seed {seed}:",
            ", ".join(f"{n} {verdict} ({right})" for (right, verdict), n in said.items()),
            flush=True,
        )


def excluded_rate(built, runs, seconds, folder):
    """Plant a race that fails as often under plain load as its sound twin's `clean` excludes."""
    never = built.window(_WINDOW_NS, 2**62)
    stated = statistics.median(trial(_HAMMER, never, seconds, seed).excluded_rate for seed in range(5))
    always = built.window(_WINDOW_NS, 1)
    settings = {"custom_ops": always.library, "scenario": "values", "workarounds": False, "out": folder}
    load = ortstress.run(always.model, **settings).cases[0].finding
    rare = built.window(_WINDOW_NS, round(load.failures / load.calls / stated))
    seen = sum(trial(_HAMMER, rare, seconds, seed).said == "race" for seed in range(runs))
    print(f"`clean` excludes 1 in {1 / stated:,.0f}; a race at that rate was found in {seen} of {runs} runs")


def first_verdict(built, folder):
    subject, times = built.named("shared-scratch-twin"), []
    command = [sys.executable, "-m", "ortstress", "run", subject.model, "--custom-ops", subject.library, "--time", "2s"]
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    print(f"`--time 2s` ends clean after {statistics.median(times):.2f} s (median of 9, at most {max(times):.2f} s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--part", action="append", choices=("false-races", "false-schedules", "excluded-rate", "first-verdict")
    )
    parser.add_argument("--runs", type=int, help="default: 10 seeds of each subject, 640 schedules, 100 for the rate")
    parser.add_argument("--seconds", type=float, default=3, help="for each run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        built = Planted(folder)
        parts = {
            "first-verdict": lambda: first_verdict(built, folder),
            "excluded-rate": lambda: excluded_rate(built, arguments.runs or 100, arguments.seconds, folder),
            "false-schedules": lambda: false_schedules(built, arguments.runs or 640, folder),
            "false-races": lambda: false_races(built, arguments.runs, arguments.seconds),
        }
        for name in arguments.part or parts:
            parts[name]()


if __name__ == "__main__":
    main()
