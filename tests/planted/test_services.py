"""The scheduler alone must find faults in pools, coroutines, batchers and background work, and pass their twins."""

import os
import shutil
from pathlib import Path

import pytest

import ortstress

SERVICES = Path(__file__).parent / "wrappers" / "services.py"
HELD_OUT = SERVICES.with_name("held_out.py")
pytestmark = pytest.mark.usefixtures("verdict_only")


def explore(name, file=SERVICES):
    """With no time given, the search ends when it has tried all its schedules."""
    shutil.copy(file, ".")
    (case,) = ortstress.run(f"{file.name}:{name}", scenario="interleave", seed=1, workarounds=False).cases
    return case


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        slow("InAPool", "self.x"),
        slow("InAnOlderPool", "self.x"),
        slow("TakesTheOldestResult", "self.pending"),
        slow("AcrossAnAwait", "self.x"),
        slow("ResumesInAnyOrder", "self.waiting"),
        ("LoadsBehindAnAwait", "self.is_loading"),
        ("MixesUpItsBatch", "self.asks"),
        ("ReloadsInTwoSteps", "self.session"),
        slow("ReloadsInATask", "self.session"),
        ("InOneLine", "self.x"),
        slow("CountsInOneLine", "self.total"),
        ("TwoBuffers", "self.buffers"),
        slow("RenewsInTwoSteps", "self.session"),
        ("ReadsAfterGivingBack", "self.free"),
        slow("RingOfBuffers", "self.buffers"),
    ],
)
def test_a_planted_fault_is_found_at_its_line(project, name, shared):
    case = explore(name)
    lines = enumerate(SERVICES.read_text().splitlines(), 1)
    line = next(number for number, text in lines if name in text.partition("#")[2].split())
    assert (case.verdict, case.blame) == ("race", "code")
    assert f"services.py:{line})" in case.location
    assert case.finding.failure.shared_state[0] == shared
    assert case.finding.failures * len(case.finding.schedule.calls) == case.finding.calls  # Every trial.


@pytest.mark.parametrize(
    "name",
    [
        slow("InAPoolOfOne"),
        "ResumesInOrder",
        "InAnOlderPoolWithLocals",
        slow("BetweenAwaits"),
        "AwaitsItsLoading",
        slow("Batches"),
        "Reloads",
        slow("GivesUpOnALock"),
        slow("TwoBuffersInTurn"),
        slow("RenewsEvery20Calls"),
        "ReadsBeforeGivingBack",
        "RefusesALongQueue",
    ],
)
def test_a_correct_twin_passes_at_every_switch_point(project, name):
    case = explore(name)
    assert case.verdict == "clean"
    assert f"all {case.switch_points.total} switch points tried" in case.reason


@pytest.mark.parametrize(
    ("name", "twin", "symptom"),
    [
        ("CountsItsUseTooLate", None, "error"),
        slow("CountsItsUseTooLate", "RetiresOnceUnused", "error"),
        slow("SignalsBeforeItStores", "SingleFlight", "error"),
        slow("TrustsItsWakeUp", "SessionPool", "error"),
        slow("DropsLateArrivals", "FlushesWhatItTook", "hang"),
        slow("LocksInBothOrders", "BacksOffFromALock", "hang"),
    ],
)
def test_a_schedule_finds_faults_in_timers_wake_ups_and_the_order_of_locks(project, name, twin, symptom):
    case = explore(name, HELD_OUT)
    assert (case.verdict, case.symptom, case.blame) == ("race", symptom, "code")
    assert twin is None or explore(twin, HELD_OUT).verdict == "clean"


@pytest.mark.slow
def test_a_timer_that_changes_the_answers_is_no_race_and_is_owned_up_to(project):
    case = explore("SaysItsGeneration")
    assert case.verdict == "clean"
    assert "not watched: background work on a timer" in case.reason


def test_a_package_that_was_installed_into_a_folder_is_no_code_of_the_users(project, monkeypatch):
    (project / "vendored" / "keeper-1.dist-info").mkdir(parents=True)
    (project / "vendored" / "keeper-1.dist-info" / "RECORD").write_text("\nkeeper.py,,\n")
    (project / "vendored" / "keeper.py").write_text(
        "class Keeper:\n    def __call__(self, x):\n        self.last = x\n        return self.last\n"
    )
    (project / "use.py").write_text("from keeper import Keeper\n")
    monkeypatch.setenv("PYTHONPATH", str(project / "vendored"), prepend=os.pathsep)
    (case,) = ortstress.run("use.py:Keeper", inputs=[1, 2, 3], scenario="interleave", seed=1, workarounds=False).cases
    assert (case.verdict, case.location) == ("race", "__call__ (keeper.py:3)")


@pytest.mark.parametrize(("answer", "verdict"), [("self.last", "race"), slow("x", "clean")])
def test_a_large_library_is_stopped_only_where_calls_conflict(project, answer, verdict):
    filler = "        y = 1\n" * 150
    (project / "site-packages").mkdir()
    (project / "site-packages" / "large.py").write_text(
        f"class Library:\n    def __call__(self, x):\n{filler}        self.last = x\n{filler}        return {answer}\n"
    )
    (project / "use.py").write_text("import sys\nsys.path.append('site-packages')\nfrom large import Library\n")
    (case,) = ortstress.run("use.py:Library", inputs=[1, 2, 3], scenario="interleave", seed=1, workarounds=False).cases
    assert case.verdict == verdict
    if verdict == "race":
        assert "large.py:153)" in case.location
    else:
        assert case.switch_points.total < 10
        assert "not watched: the lines of libraries" in case.reason
