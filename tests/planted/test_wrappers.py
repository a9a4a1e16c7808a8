"""Wrappers with a planted fault must be caught at the right line, and their correct twins must pass."""

import pytest

import ortstress
from ortstress.results.explain import explain_case
from ortstress.search.wrappers import remedies
from support import PLANTED_WRAPPERS

LOCK, OWN_OBJECT = "a lock around each call", "an object per thread"


def hunt(name, **keywords):
    for time in (1, 8, 40):  # A busy machine needs longer for a verdict.
        (case,) = ortstress.run(f"app.py:{name}", time=time, seed=1, **{"workarounds": False, **keywords}).cases
        if case.verdict != "inconclusive":
            break
    return case


def marked_line(name):
    lines = PLANTED_WRAPPERS.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if name in line.partition("#")[2].split())


@pytest.mark.parametrize(
    ("name", "shared", "misuse"),
    [
        ("SharedBinding", "self.binding", "one IOBinding"),
        ("SharedOutput", "self.out", None),
        ("ReturnsItsBuffer", "self.out", None),
        ("SharedInput", "self.padded", None),
        ("LazySetUp", "self.session", None),
        ("lazy_global", "_loaded", None),
        ("StateOnSelf", "self.scale", None),
        ("CheckThenAct", "self.cache", None),
        ("LastAnswer", "self.key", None),
        ("HomeMadeLock", "self.busy", None),
        ("OnlySomeSamples", "self.flipped", None),
        ("FewAnswers", "self.score", None),
        ("SaysWhereFrom", "self.key", None),
        ("DitheredInSlots", "self.padded", None),
        ("FillsItsArgument", "self.padded", None),
        ("SwitchesProviders", "self.session._sess", "set_providers"),
        ("StreamingWithSharedScratch", "StreamingWithSharedScratch.scratch", None),
    ],
)
def test_a_planted_fault_is_found_at_its_line(project, name, shared, misuse):
    case = hunt(name)
    assert (case.verdict, case.blame, case.bundle) == ("race", "code", None)
    assert f"app.py:{marked_line(name)})" in case.location
    assert shared in case.finding.failure.shared_state
    assert case.finding.failures * 2 == case.finding.calls  # Every trial of its schedule.
    assert misuse is None or any(misuse in note for note in case.notes)


@pytest.mark.parametrize(
    "name",
    [
        "OwnBinding",
        "LockedBinding",
        "OutputPerThread",
        "LockedSetUp",
        "StateInLocals",
        "SoundCache",
        pytest.param("Asynchronous", marks=pytest.mark.slow),
        pytest.param("ReturnsAFuture", marks=pytest.mark.slow),
    ],
)
def test_a_correct_twin_is_clean(project, name):
    case = hunt(name)
    assert (case.verdict, case.blame, case.stateful, case.left_out) == ("clean", None, False, ())
    assert not any("misuse" in one.reason for one in case.suspects)


@pytest.mark.parametrize(
    ("name", "helping"),
    [
        ("LazySetUp", {LOCK, OWN_OBJECT, "one call before the threads start"}),
        ("lazy_global", {LOCK, "one call before the threads start"}),
    ],
)
def test_only_the_remedies_that_work_are_offered(project, name, helping):
    case = hunt(name, workarounds=True)
    assert {one.name for one in case.workarounds if one.outcome == "helps"} == helping
    assert f"app.py:{marked_line(name)})" in case.location


def test_a_lock_is_not_offered_for_a_buffer_that_escapes_it_however_short_the_trial(project, monkeypatch):
    monkeypatch.setattr(remedies, "_MOST_SECONDS", 0)
    case = hunt("ReturnsItsBuffer", workarounds=True)
    assert {one.name: one.outcome for one in case.workarounds} == {
        LOCK: "fails",
        "a lock, and a copy of the result made inside it": "helps",
        OWN_OBJECT: "helps",
    }


def test_an_error_that_quotes_a_whole_input_is_cut_in_print_and_whole_in_the_result(project):
    case = hunt("CheckThenAct")
    assert len(case.finding.failure.message) > 2000 > max(map(len, explain_case(case).splitlines()))


def test_the_hammer_alone_finds_a_race(project):
    case = hunt("SharedInput", scenario="values")
    assert (case.verdict, case.blame, case.symptom) == ("race", "code", "wrong-output")


def test_parts_that_differ_between_serial_runs_are_left_out(project):
    case = hunt("WithTimings")
    assert case.verdict == "clean"
    assert set(case.left_out) == {f"result[*].{name}" for name in ("milliseconds", "request", "thread", "trace")}


def test_a_stateful_callable_is_tested_with_an_object_per_stream(project):
    case = hunt("Streaming")
    assert (case.verdict, case.stateful) == ("clean", True)
    assert "one object per stream" in case.reason
    assert "self.state (app.py:" in case.notes[0]


def test_a_flag_that_follows_the_input_is_state_and_no_bookkeeping(project):
    case = hunt("SeesARise")
    assert (case.stateful, case.left_out) == (True, ())


def test_a_changed_input_is_named_as_misuse(project):
    (project / "late.py").write_text(
        "from app import *\n"
        "class make(SharedInput):\n"
        "    def __call__(self, x):\n"
        "        return self.session.run(None, {'x': np.add(x, 0, out=self.padded)})[0]\n"
    )
    (case,) = ortstress.run("late.py:make", time=1, seed=1, workarounds=False).cases
    assert case.verdict == "race"
    assert any("an input is changed while a run" in note for note in case.notes)


def test_state_that_all_objects_share_is_a_serial_fault(project):
    case = hunt("StreamingInTheClass")
    assert (case.verdict, case.stateful, case.blame) == ("serial-fault", True, "code")


def test_a_callable_that_ignores_its_input_proves_nothing(project):
    (case,) = ortstress.run("app.py:IgnoresItsInput", time=1, seed=1).cases
    assert case.verdict == "inconclusive"
    assert "no compared output depends on the inputs" in case.reason
