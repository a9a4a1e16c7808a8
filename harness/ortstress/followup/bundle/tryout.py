"""Running a bundle's script before it is handed over."""

from __future__ import annotations

import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from ortstress.followup.bundle.manifest import Reproduction
from ortstress.protocol.plan import Plan
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.supervisor import worker_environment

_RUNS = 3
#: No further run starts after this long.
_TRYING_SECONDS = 4.0
_LONGEST_RUN, _SERIAL_RUN = 15, 0.5
#: Beyond a run's own time: for loading, and for the script to notice a hang.
_RUN_MARGIN = 45
#: A fault of the first calls gets many chances in this time.
_COLD_RUN = 5


def try_script(
    folder: Path, runtime: Runtime, plan: Plan, write_script: Callable[[Plan], None], *, race: bool
) -> Reproduction:
    """Leaves in ``folder`` the script that showed the failure, or else that of ``plan``."""
    tried = _reproduction(folder, runtime, _LONGEST_RUN, race=race)
    if tried.shown or not race:
        return tried
    for colder in _colder(plan):
        write_script(colder)
        if (other := _reproduction(folder, runtime, _COLD_RUN, race=race)).shown:
            return other
    write_script(plan)
    return tried


def _colder(plan: Plan) -> list[Plan]:
    """A hunt opens many sessions and workers, so it also meets faults of the first calls. Its script opens one."""
    scenario = plan.scenario
    if plan.schedule:
        return []
    if (
        (scenario.age, scenario.sharing, scenario.meanwhile) != ("warm", "shared", "nothing")
        or scenario.one_caller
        or scenario.forked
    ):
        return []
    varied = replace(scenario, inputs="values" if scenario.inputs == "values" else "shapes")
    return [replace(plan, scenario=replace(varied, age=age)) for age in ("fresh-session", "fresh-process")]


def _reproduction(folder: Path, runtime: Runtime, seconds: float, *, race: bool) -> Reproduction:
    start, times, runs = time.monotonic(), [], 0
    while runs < _RUNS and time.monotonic() - start < _TRYING_SECONDS:
        began = time.monotonic()
        runs += 1
        if _shows(folder, runtime, seconds):
            times.append(time.monotonic() - began)
    serially = _shows(folder, runtime, _SERIAL_RUN, "--serial") if race else None
    return Reproduction(runs, len(times), statistics.mean(times) if times else None, serially)


def _shows(folder: Path, runtime: Runtime, seconds: float, *flags: str) -> bool:
    command = [str(runtime.python), str(folder / "repro.py"), "--seconds", str(seconds), *flags]
    script = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=worker_environment(runtime, folder)
    )
    try:
        # Python also exits 1 on a script that does not compile, so its word counts too.
        return b"REPRODUCED" in script.communicate(timeout=seconds + _RUN_MARGIN)[0] and script.returncode == 1
    except subprocess.TimeoutExpired:
        return False
    finally:
        if script.poll() is None:
            for process in (*script.children(recursive=True), script):
                process.kill()
            script.communicate()
