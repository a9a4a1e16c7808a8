import ast
import random
from dataclasses import replace

import pytest

from ortstress.config.scenarios import SCENARIOS
from ortstress.judge.case import loading_case, on_case, unreached_case, unsupported_case
from ortstress.judge.failed import after_failure
from ortstress.judge.golden import misplacement
from ortstress.judge.memory import ran_out_of_memory
from ortstress.judge.recurrence import is_absent, on_recurrence, on_replay, rate_to_exclude
from ortstress.judge.stats import excluded_rate, rate_interval
from ortstress.judge.steps import AllowRounding, Conditions, HuntAgain
from ortstress.judge.unfailed import without_failure
from ortstress.protocol.evidence import Difference, Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.protocol.schedules import Schedule
from ortstress.results.explain import rate_sentence
from ortstress.results.records import CaseResult, Control, ScenarioResult, SwitchPoints, untested
from support import ROOT

VALUES, INTRA_OP, INVALID = (
    Plan(SCENARIOS[name], SessionSpec(""), 4) for name in ("values", "intra-op", "invalid-input")
)
GOLDEN, HOST = GoldenReport(calls=48, load_seconds=0.002), Conditions(cores=2)
WRONG = Failure("wrong-output", "")
SLIGHT = Failure("wrong-output", "", difference=Difference("y", "values", "", slight=True))
CALLS_PER_SECOND = 20_000
DECIDING = ("values", "shapes")


def passing(calls, *, disturbances=0, sessions=1, cores=2.0, **fields):
    seconds, events = calls / CALLS_PER_SECOND, Events(calls, disturbances, sessions, 4 * sessions)
    return Evidence(events, seconds, cpu_seconds=cores * seconds, wall_seconds=0.3 + seconds, **fields)


def overlapping(calls, share=1.0, **fields):
    return passing(calls, profiled_calls=100, overlapped_calls=round(100 * share), **fields)


def failing(after, failures=1, failure=WRONG, fresh=True, **fields):
    run = passing(after, failures=failures, failure=failure, fresh_worker=fresh, **fields)
    return replace(run, events_to_failure=run.events)


def long_control():
    return passing(10**6, sessions=1000)


def judged(hunts, controls, seconds=30, conditions=HOST):
    return after_failure(VALUES, hunts, controls, GOLDEN, conditions, seconds)


def simulate(rng, concurrent_rate, serial_rate, per="calls", seconds=60):
    """Do as the judge says, on a kernel that fails at these rates for each event of one kind."""

    def run(rate, events):
        first = 1 + int(rng.expovariate(rate)) if rate else 10**12
        share = first / getattr(events, per)
        made = Events(*(max(1, round(n * min(1, share))) for n in vars(events).values()))
        fields = {"disturbances": made.disturbances, "sessions": made.sessions}
        return failing(made.calls, **fields) if share <= 1 else passing(made.calls, fresh_worker=True, **fields)

    def hunt(calls):
        return run(concurrent_rate, Events(calls, 5 * calls, 1, 4))

    hunts, controls = [], []
    while not hunts or not hunts[-1].failure:
        hunts.append(hunt(CALLS_PER_SECOND))
    while not isinstance(step := after_failure(INVALID, hunts, controls, GOLDEN, HOST, seconds), ScenarioResult):
        affordable = max(1, int(seconds * CALLS_PER_SECOND))
        if isinstance(step, HuntAgain):
            hunts.append(last := hunt(min(affordable, int(step.seconds * CALLS_PER_SECOND))))
        else:
            controls.append(last := run(serial_rate, replace(step.events, calls=min(affordable, step.events.calls))))
        seconds -= last.wall_seconds
    return step.verdict


@pytest.mark.parametrize(
    ("rate", "per"),
    [
        *((rate, "calls") for rate in (0.5, 1e-2, 2e-4)),
        pytest.param(1e-5, "calls", marks=pytest.mark.slow),
        (2e-3, "disturbances"),
        (0.2, "sessions"),
    ],
)
def test_a_fault_that_needs_no_concurrency_is_not_a_race(rate, per):
    rng = random.Random(1)
    verdicts = [simulate(rng, rate, rate, per) for _ in range(500)]
    assert verdicts.count("race") <= 1
    # A fault of one session in five often does not come back in time, and then blames nobody.
    assert verdicts.count("serial-fault") > (200 if per == "sessions" else 450)


@pytest.mark.parametrize("rate", [0.5, 1e-2, 2e-4, 5e-5])
def test_a_fault_that_needs_concurrency_is_a_race(rate):
    rng = random.Random(2)
    verdicts = [simulate(rng, rate, 0) for _ in range(100)]
    assert verdicts.count("race") > 90
    assert "serial-fault" not in verdicts


def test_a_control_with_the_calls_but_not_the_disturbances_is_too_short():
    hunts = [failing(20, disturbances=500)] * 3
    controls = [passing(10**5, disturbances=400, sessions=1000)] * 2
    assert judged(hunts, controls, 0).verdict == "inconclusive"
    assert judged(hunts, [passing(10**5, disturbances=10**5, sessions=1000)] * 2, 0).verdict == "race"


@pytest.mark.parametrize("earlier_turns", [[], [passing(149)], [passing(149), passing(80)]])
def test_a_schedule_s_rate_is_the_same_in_whichever_turn_it_was_found(earlier_turns):
    scheduled = replace(WRONG, schedule=Schedule.of_two((), 0, 1))
    trials = failing(12, 6, scheduled, independent_failures=True)
    result = judged([*earlier_turns, trials, trials], [long_control()] * 2)
    assert (result.verdict, result.calls_to_failure) == ("race", 2)
    assert rate_sentence(result) == "12 of 12 trials of this schedule, in 2 separate workers"


def test_the_hammer_s_rate_includes_the_turns_that_passed():
    result = judged([passing(1000), *[failing(10)] * 3], [long_control()] * 2)
    assert (result.verdict, result.failures, result.calls) == ("race", 3, 1030)


def test_many_failures_in_one_worker_count_once():
    assert isinstance(judged([failing(5000, failures=900)], [long_control()] * 2), HuntAgain)


def test_a_short_control_proves_nothing():
    result = judged([failing(5000), failing(5000)], [passing(4000), passing(4000)], 0)
    assert (result.verdict, "control ran out of time" in result.reason) == ("inconclusive", True)


def test_a_failure_that_no_fresh_worker_repeats_blames_nobody():
    result = judged([failing(10, fresh=False), passing(10**6, fresh_worker=True)], [long_control()] * 2)
    assert (result.verdict, "not again in a fresh worker" in result.reason) == ("inconclusive", True)


def test_a_difference_of_rounding_size_is_noise_on_one_thread_or_on_a_device_and_else_a_race():
    slight = [failing(9, failure=SLIGHT)] * 3
    assert isinstance(judged(slight, slight[:1]), AllowRounding)
    assert isinstance(judged(slight, [], conditions=replace(HOST, rounding_varies=True)), AllowRounding)
    assert judged(slight, [long_control()] * 2).verdict == "race"


@pytest.mark.parametrize(
    "failure",
    [
        Failure("error", "Failed to allocate memory for requested buffer of size 419430400"),
        Failure("error", "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED"),
        Failure("crash", "the process died of SIGABRT", log="terminate called after throwing 'std::bad_alloc'"),
    ],
)
def test_running_out_of_memory_is_no_finding(failure):
    golden = replace(GOLDEN, call_bytes=400 << 20)
    result = after_failure(VALUES, [failing(9, failure=failure)] * 3, [long_control()] * 2, golden, HOST, 30)
    assert (result.verdict, result.failure) == ("inconclusive", None)
    assert "a call needs at least 400 MiB, so 1.6 GiB in all" in result.reason


@pytest.mark.parametrize(
    ("plan", "evidence", "golden", "conditions", "because"),
    [
        (VALUES, overlapping(9000, 0), GOLDEN, HOST, "no two calls overlapped"),
        (VALUES, overlapping(1000, 0.2), GOLDEN, HOST, "only about 200 overlapping calls, and it takes 538"),
        (VALUES, overlapping(9000), GOLDEN, Conditions(cores=1), "one core"),
        (VALUES, overlapping(9000, cores=0.51), GOLDEN, HOST, "0.51 cores were at work"),
        (VALUES, overlapping(9000), GOLDEN, Conditions(2, on_host=False, takes_turns=True), "in turns"),
        (VALUES, overlapping(9000), GoldenReport(48, sensitive=False), HOST, "depends"),
        (INVALID, overlapping(9000, disturbances=128), GOLDEN, HOST, "only about 128 disturbed calls"),
        (INTRA_OP, overlapping(9000, 0), GOLDEN, HOST, "no operator shared its work"),
        (INTRA_OP, overlapping(9000, split_calls=100), GoldenReport(48, shifted=True), HOST, "beyond rounding"),
    ],
)
def test_no_failure_is_not_yet_clean(plan, evidence, golden, conditions, because):
    result = without_failure(plan, [evidence], golden, conditions)
    assert (result.verdict, because in result.reason) == ("inconclusive", True), result.reason


@pytest.mark.parametrize(
    ("evidence", "conditions", "calls"),
    [
        (overlapping(4000, 0.25), HOST, 1000),
        (overlapping(3000, cores=1.5), HOST, 2000),
        (overlapping(1000, cores=0.01, serial_seconds=0.2), HOST, 1000),  # They sleep, but side by side.
        (overlapping(1000, cores=0.1), Conditions(2, on_host=False), 1000),
    ],
)
def test_clean_counts_only_the_calls_that_ran_side_by_side(evidence, conditions, calls):
    result = without_failure(VALUES, [evidence], GOLDEN, conditions)
    assert (result.verdict, result.excluded_rate) == ("clean", pytest.approx(excluded_rate(calls)))


def test_the_time_that_a_verdict_needs_goes_by_the_steady_calls():
    slow_start = replace(overlapping(269, steady_calls=200, steady_seconds=2.0), seconds=60.0)
    result = without_failure(VALUES, [slow_start], GOLDEN, Conditions(2, on_host=False))
    assert result.seconds_needed == pytest.approx(2.69, rel=0.1)
    assert on_case("m", "cpu", [result], seconds=7.0).reason.endswith("give this case about --time 20s")


def scenario(name, verdict, calls=1500, **fields):
    rate = excluded_rate(calls) if verdict == "clean" else None
    return ScenarioResult(name, verdict, "why", excluded_rate=rate, **fields)


@pytest.mark.parametrize(
    ("scenarios", "verdict"),
    [
        ([scenario("values", "serial-fault"), scenario("cold", "race")], "race"),
        ([scenario("values", "clean"), scenario("no-arena", "serial-fault")], "serial-fault"),
        ([scenario("values", "clean"), scenario("shapes", "unsupported"), scenario("cold", "inconclusive")], "clean"),
        ([scenario("values", "clean"), scenario("shapes", "inconclusive")], "inconclusive"),
        ([scenario("values", "clean"), scenario("cold", "inconclusive", failure=WRONG)], "inconclusive"),
        ([scenario("values", "unsupported"), scenario("per-thread", "clean")], "unsupported"),
        ([scenario("per-thread", "clean")], "clean"),
        ([scenario("intra-op", "inconclusive")], "inconclusive"),
    ],
)
def test_a_case_takes_the_gravest_verdict(scenarios, verdict):
    assert on_case("m", "cpu", scenarios, DECIDING).verdict == verdict


def test_a_fault_under_a_setting_of_ours_says_so():
    ours = scenario("no-arena", "serial-fault", our_options={"enable_cpu_mem_arena": "False"})
    assert "only under our setting enable_cpu_mem_arena=False" in on_case("m", "cpu", [ours]).reason


def test_the_weakest_kind_of_race_is_the_headline():
    scenarios = [
        scenario("values", "clean", 5400),
        scenario("shapes", "clean", 632),
        scenario("native", "clean", 10**6),
    ]
    case = on_case("m", "cpu", scenarios, DECIDING)
    assert case.excluded_rate == excluded_rate(632)
    assert case.reason == "excludes a failure rate above 1 in 210 at 95% (shapes 1 in 210, values 1 in 1,800)"


@pytest.mark.parametrize(
    ("ran", "reason"),
    [
        ({"GPU": ("DFT", "Add"), "CPU": ("Gather",)}, None),
        ({"GPU": ("a compiled sub-graph",)}, None),
        ({"GPU": ("Tile", "Add"), "CPU": ("DFT",)}, "GPU left DFT, which this model is about, to CPU"),
        ({"GPU": ("Tile",), "CPU": ("FusedConv",)}, "GPU left Conv, which this model is about, to CPU"),
        ({"CPU": ("DFT",)}, "GPU took none of the model's nodes; they ran on CPU"),
    ],
)
def test_the_subject_must_run_on_the_provider(ran, reason):
    golden = GoldenReport(1, placement={name: len(operators) for name, operators in ran.items()}, operators=ran)
    assert misplacement(golden, "GPU", (), ["DFT", "Conv"]) == reason


def test_a_core_set_whose_lstms_were_all_left_out_has_a_gap():
    cases = [CaseResult("a", "cuda", "unsupported", "", stands_for="LSTM"), CaseResult("b", "cuda", "clean", "")]
    assert untested(cases) == ["LSTM on cuda"]
    assert untested([*cases, CaseResult("c", "cuda", "clean", "", stands_for="LSTM")]) == []


KNOWN = ScenarioResult(
    "values", "race", "", "wrong-output", episodes=2, calls_to_failure=1000, failure=WRONG, control=Control(1, 0, 1.0)
)


@pytest.mark.parametrize(
    ("plan", "run", "outcome"),
    [
        (VALUES, overlapping(8000), "unproven"),  # Two failures leave a chance of 1 in 25 to miss it in these.
        (VALUES, overlapping(70_000), "absent"),
        (VALUES, overlapping(70_000, 0.1), "unproven"),
        (VALUES, passing(70_000), "unproven"),
        (replace(VALUES, scenario=SCENARIOS["locked"]), passing(70_000), "absent"),
        (VALUES, failing(5), "same"),
        (VALUES, failing(5, failure=Failure("crash", "")), "other"),
        (VALUES, failing(5, failure=Failure("error", "std::bad_alloc")), "unproven"),
    ],
)
def test_a_failure_is_absent_only_on_enough_overlapping_calls(plan, run, outcome):
    recurrence = on_recurrence(KNOWN, plan, [run], GOLDEN, HOST)
    assert (recurrence.outcome, recurrence.excluded_rate is not None) == (outcome, outcome == "absent")


def test_a_replay_is_clean_only_past_the_known_rate():
    verdicts = [on_replay(KNOWN, on_case("m", "cpu", [scenario("values", "clean", n)])).verdict for n in (8000, 70_000)]
    assert verdicts == ["inconclusive", "clean"]


@pytest.mark.parametrize(("calls", "absent"), [(8000, False), (70_000, True)])
def test_a_night_takes_as_many_calls_as_a_replay_to_find_a_failure_absent(calls, absent):
    case = on_case("m", "cpu", [scenario("values", "clean", calls)])
    assert is_absent(case, ["values"], rate_to_exclude(KNOWN)) == absent


def test_a_model_that_failed_to_load_only_has_to_load():
    assert is_absent(loading_case("m", "cpu"), ["load"], 1e-4)
    assert not is_absent(loading_case("m", "cpu"), ["values"], 1e-4)


@pytest.mark.parametrize(
    "case",
    [
        unsupported_case("m", "cuda-sim", "no kernel"),
        unreached_case("m", "cuda-sim", 5),
        loading_case("m", "cuda-sim"),
        on_case("m", "cuda", [scenario("interleave", "race", simulated=True)]),
        on_replay(KNOWN, on_case("m", "cuda-sim", [scenario("values", "clean", 8000, simulated=True)])),
    ],
)
def test_every_verdict_from_the_simulated_device_says_so_once(case):
    assert (case.simulated, case.reason.count("(simulated device)")) == (True, 1)


@pytest.mark.parametrize(
    ("failure", "ran_out"),
    [
        (replace(Failure.of_crash(-9), message=""), True),
        (Failure.of_crash(-11), False),
        (Failure("error", "std::bad_alloc"), True),
        (Failure("error", "std::bad_alloc", impossible_size=True), False),
    ],
)
def test_a_kill_is_a_lack_of_memory_and_a_misread_size_is_not(failure, ran_out):
    assert ran_out_of_memory(failure) == ran_out


def test_the_interval_is_wilsons():
    assert rate_interval(10, 100) == pytest.approx((0.0552, 0.1744), abs=1e-4)


def test_nothing_but_the_judge_gives_a_verdict():
    def gives_one(node):
        called = getattr(node.func, "id", "") if isinstance(node, ast.Call) else None
        records = ("ScenarioResult", "CaseResult", "Ruling", "Recurrence")
        return called in records or (called == "replace" and any(one.arg == "verdict" for one in node.keywords))

    package = ROOT / "harness" / "ortstress"
    givers = {path for path in package.rglob("*.py") if any(map(gives_one, ast.walk(ast.parse(path.read_text()))))}
    assert {path.parent.name for path in givers} == {"judge"}


@pytest.mark.parametrize(("unproven", "verdict"), [("values", "clean"), ("intra-op", "inconclusive")])
def test_every_switch_point_makes_up_only_for_the_calls_between_callers(unproven, verdict):
    explored = ScenarioResult("interleave", "clean", "all were tried", switch_points=SwitchPoints(9, 9))
    assert on_case("m", "cpu", [explored, ScenarioResult(unproven, "inconclusive", "too few")]).verdict == verdict
