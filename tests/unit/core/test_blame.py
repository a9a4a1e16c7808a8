"""Whose fault a wrapper's finding is, which remedies help, and what its verdict's line owns up to."""

from dataclasses import replace

import pytest

from ortstress.config.scenarios import SCENARIOS
from ortstress.judge.blame import Usage, with_blame
from ortstress.judge.case import on_case, unsupported_case
from ortstress.judge.recurrence import on_recurrence
from ortstress.judge.simulation import with_missing_waits
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import not_run
from ortstress.judge.wrappers import on_investigated, on_undecided_rounds, with_own_faults
from ortstress.protocol.evidence import Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import EXPLORER, Plan, Scenario, SessionSpec
from ortstress.protocol.schedules import Exploration, Schedule, Stop
from ortstress.results.records import CaseResult, Control, ScenarioResult, SwitchPoints

SCHEDULES = [Schedule.of_two((), 0, 1).stopped_at(Stop("line", False, place, 0)) for place in range(500)]
SHARES = Usage(shares_a_session=True)
HAMMERED = ScenarioResult("values", "clean", "no failure", calls=5000, excluded_rate=1e-3)
EXPLORED = ScenarioResult("interleave", "clean", "all 9 switch points", calls=20, switch_points=SwitchPoints(9, 9))


def failed(verdict, symptom="wrong-output", message="", name="values", schedule=None):
    failure = Failure(symptom, message, schedule=schedule)
    return ScenarioResult(name, verdict, "it fails", symptom, calls=100, episodes=2, failure=failure)


def wrapper(*scenarios):
    case = on_case("app.py:make", "cpu", scenarios, ("values",), expected=[one.name for one in scenarios])
    return replace(case, notes=("a note of the wrapper's",))


def session(*scenarios):
    case = on_case("model.onnx", "cpu", scenarios, ("values",))
    return replace(case, bundle="model.zip" if case.finding else None)


SCHEDULED = failed("race", name="interleave", schedule=SCHEDULES[0])
KEY_ERROR = failed("serial-fault", "error", "KeyError: 'label'")
UNTESTED = unsupported_case("model.onnx", "cpu", "it took no feed that could be recorded")
DEAD_INPUT = failed("serial-fault", name="temporaries")


@pytest.mark.parametrize(
    ("own", "alone", "usage", "verdict", "blame"),
    [
        (HAMMERED, session(HAMMERED), SHARES, "clean", None),
        (failed("race"), session(HAMMERED), SHARES, "race", "code"),
        (failed("race"), UNTESTED, SHARES, "race", None),
        (failed("race"), session(failed("serial-fault")), SHARES, "race", None),
        (SCHEDULED, UNTESTED, SHARES, "race", "code"),
        (KEY_ERROR, UNTESTED, SHARES, "serial-fault", "code"),
        (failed("race"), session(failed("race")), SHARES, "race", "onnxruntime"),
        (HAMMERED, session(failed("race")), SHARES, "race", "onnxruntime"),
        (HAMMERED, session(failed("race")), Usage(), "clean", None),
        (HAMMERED, session(HAMMERED, DEAD_INPUT), SHARES, "clean", None),
        (HAMMERED, session(HAMMERED, DEAD_INPUT), Usage(dead_inputs=("temporaries",)), "serial-fault", "onnxruntime"),
        (KEY_ERROR, UNTESTED, Usage(dead_inputs=("temporaries",)), "serial-fault", "onnxruntime"),
        (HAMMERED, UNTESTED, Usage(dead_inputs=("async-temporaries",)), "inconclusive", None),
        (failed("race", "hang"), session(HAMMERED), Usage(died_with_an_orphan=True), "race", "onnxruntime"),
        (EXPLORED, UNTESTED, SHARES, "inconclusive", None),
    ],
)
def test_whose_fault_it_is(own, alone, usage, verdict, blame):
    case = with_blame(wrapper(own), [alone], usage)
    assert (case.name, case.verdict, case.blame) == ("app.py:make", verdict, blame)
    assert "a note of the wrapper's" in case.notes


@pytest.mark.parametrize(
    ("own", "alone", "blame"),
    [
        (SCHEDULED, failed("race"), "code"),
        (KEY_ERROR, failed("race"), "code"),
        (KEY_ERROR, failed("serial-fault", "crash"), "code"),
        (replace(KEY_ERROR, verdict="race"), failed("race"), None),  # A wrong output may be what it raised over.
    ],
)
def test_the_users_own_failure_stands_beside_orts(own, alone, blame):
    case = with_blame(wrapper(own), [session(alone)], SHARES)
    assert (case.finding, case.blame) == (own, blame)
    assert f"model.onnx alone has a {alone.verdict} too" in case.reason
    assert "model.zip" in case.notes[-1]


def test_a_failure_that_orts_explains_is_still_quoted():
    own = failed("race", "error", "Fail: [ONNXRuntimeError] : 1 : FAIL : bad shape")
    case = with_blame(wrapper(own), [session(failed("race"))], SHARES)
    assert (case.blame, case.bundle) == ("onnxruntime", "model.zip")
    assert "bad shape" in case.notes[0]


@pytest.mark.parametrize(
    ("alone", "ending"),
    [
        (UNTESTED, "model.onnx alone could not be tested"),
        (session(HAMMERED), "model.onnx alone was only hammered"),
        (session(HAMMERED, replace(EXPLORED, switch_points=SwitchPoints(2, 9))), "2 of its 9 switch points tried"),
        (session(HAMMERED, EXPLORED), wrapper(HAMMERED).reason),
    ],
)
def test_the_line_says_what_was_not_done_to_a_session_alone(alone, ending):
    assert with_blame(wrapper(HAMMERED), [alone], SHARES).reason.endswith(ending)


def explored(tried, **fields):
    exploration = Exploration(frozenset(SCHEDULES), frozenset(SCHEDULES[:tried]), progress=1.0)
    return Evidence(Events(2 * tried), exploration=replace(exploration, **fields))


def hammered(calls):
    return Evidence(Events(calls), 1.0, profiled_calls=calls, overlapped_calls=calls)


BY_LUCK = replace(failed("race"), calls_to_failure=50, control=Control(5000, 0, 1.0))


@pytest.mark.parametrize(
    ("finding", "run", "outcome"),
    [
        (SCHEDULED, explored(500), "absent"),
        (SCHEDULED, explored(499), "unproven"),
        (SCHEDULED, explored(500, progress=0.5), "unproven"),
        (SCHEDULED, explored(0, obstacle="it could not follow a call"), "unproven"),
        (SCHEDULED, hammered(10_000), "unproven"),
        (SCHEDULED, replace(explored(3), failure=Failure("wrong-output", "")), "same"),
        (BY_LUCK, hammered(10_000), "absent"),
        (BY_LUCK, hammered(600), "unproven"),
    ],
)
def test_a_remedy_helps_once_it_has_passed_what_showed_the_failure(finding, run, outcome):
    plan = Plan(SCENARIOS["interleave" if run.exploration else "values"], SessionSpec(""), 2)
    assert on_recurrence(finding, plan, [run], GoldenReport(9), Conditions(1, under_the_gil=True)).outcome == outcome


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (ScenarioResult("interleave", "unsupported", "it could not follow a call"), "it could not follow a call"),
        (ScenarioResult("cold", "inconclusive", "not run, for lack of --time"), "for lack of --time"),
        (replace(EXPLORED, verdict="inconclusive", switch_points=SwitchPoints(2, 9)), "2 of 9 switch points"),
    ],
)
def test_the_line_says_once_what_did_not_run_or_finish(other, words):
    assert wrapper(HAMMERED, other).reason.count(words) == 1


def test_a_hammer_that_was_never_begun_is_no_gap_once_every_schedule_has_passed():
    case = wrapper(EXPLORED, *(not_run(name, settled=False) for name in ("values", "cold")))
    assert (case.verdict, case.gaps) == ("clean", ())


def test_a_wrapper_keeps_its_gaps_when_a_session_takes_its_verdict_away():
    own = wrapper(HAMMERED, ScenarioResult("interleave", "unsupported", "it could not follow a call"))
    case = with_own_faults(with_blame(own, [UNTESTED], Usage(dead_inputs=("temporaries",))), {"tracing": "KeyError"})
    assert (case.verdict, [gap.kind for gap in case.gaps]) == ("inconclusive", ["could-not-run", "own-fault"])
    assert case.reason.endswith("could not run: it could not follow a call; ortstress itself failed in tracing")
    assert "KeyError" in case.notes[-1]


def test_a_wrapper_that_called_no_session_says_so():
    case = with_blame(wrapper(failed("race")), [], Usage())
    assert (case.blame, "only your own code was tested" in case.notes[-1]) == ("code", True)


@pytest.mark.parametrize(
    ("own", "alone", "verdict", "blame"),
    [
        (HAMMERED, replace(failed("race"), inside_operator=True), "race", "onnxruntime"),
        (HAMMERED, failed("race", name="per-thread"), "clean", None),
        (failed("race"), failed("race", name="per-thread"), "race", "onnxruntime"),
        (failed("race"), failed("race"), "race", "code"),
        (failed("serial-fault"), failed("serial-fault"), "serial-fault", "onnxruntime"),
    ],
)
def test_what_reaches_a_wrapper_that_shares_no_session(own, alone, verdict, blame):
    case = with_blame(wrapper(own), [session(alone)], Usage())
    assert (case.verdict, case.blame) == (verdict, blame)


def test_a_serial_fault_of_a_session_reaches_a_stateful_wrapper():
    case = with_blame(replace(wrapper(HAMMERED), stateful=True), [session(failed("serial-fault"))], Usage())
    assert (case.verdict, case.blame, case.stateful) == ("serial-fault", "onnxruntime", True)


def test_the_gravest_of_several_sessions_gives_the_verdict():
    sessions = [session(failed("serial-fault")), replace(session(failed("race")), name="second.onnx")]
    case = with_blame(wrapper(failed("serial-fault")), sessions, SHARES)
    assert (case.verdict, case.notes[0].startswith("second.onnx fails without your code")) == ("race", True)


def test_rounds_that_could_not_be_put_in_order_keep_the_hammer_from_clean():
    assert on_undecided_rounds(HAMMERED, 0) == HAMMERED
    assert on_undecided_rounds(HAMMERED, 1).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("result", "run", "verdict"),
    [
        (SCHEDULED, Evidence(), "race"),
        (failed("race", "crash"), Evidence(), "inconclusive"),
        (failed("race"), explored(3), "inconclusive"),
        (failed("race"), explored(0), "unsupported"),
        (failed("serial-fault"), explored(0), "serial-fault"),
    ],
)
def test_only_a_failure_after_a_stop_is_a_schedules_race(result, run, verdict):
    plan = Plan(Scenario("interleave", "", detector=EXPLORER), SessionSpec(""), 2)
    assert on_investigated(plan, result, [replace(run, failure=result.failure)]).verdict == verdict


@pytest.mark.parametrize(
    ("ep", "verdict", "clause"),
    [
        ("cuda-sim", "unsupported", "could not run: its reason"),
        ("cuda-sim", "inconclusive", "is unproved: its reason"),
        ("cpu", "clean", "could not run: your code opened no CUDA session"),
    ],
)
def test_code_on_a_gpu_owns_up_when_no_missing_wait_could_be_looked_for(ep, verdict, clause):
    on_gpu = CaseResult("app", "cuda", "clean", "fine")
    simulated = CaseResult("app", ep, verdict, "its reason", simulated=ep == "cuda-sim")
    judged = with_missing_waits(on_gpu, simulated)
    assert (judged.verdict, len(judged.gaps)) == ("clean", 1)
    assert judged.reason.startswith(f"fine; the search for missing waits {clause}")
