import random

import pytest

from ortstress.config.scenarios import SCENARIOS
from ortstress.judge import rules as judge
from ortstress.judge.stats import excluded_rate, rate_interval
from ortstress.protocol.evidence import Difference, Evidence, Failure, GoldenReport
from ortstress.results.records import ScenarioResult

VALUES, INTRA_OP = SCENARIOS["values"], SCENARIOS["intra-op"]
GOLDEN = GoldenReport(calls=48)
WRONG = Failure("wrong-output", "")
CALLS_PER_SECOND = 20_000


def passing(calls, **fields):
    return Evidence(calls, calls / CALLS_PER_SECOND, wall_seconds=0.3 + calls / CALLS_PER_SECOND, **fields)


def failing(after, failures=1, failure=WRONG, fresh=True):
    return passing(after, failures=failures, failure=failure, calls_to_failure=after, fresh_worker=fresh)


def simulate(rng, concurrent_rate, serial_rate, seconds=60):
    """Do as the judge says, on a kernel that fails at these rates."""

    def run(rate, calls):
        first = 1 + int(rng.expovariate(rate)) if rate else calls + 1
        return failing(first) if first <= calls else passing(calls, fresh_worker=True)

    hunts, controls = [run(concurrent_rate, 10**12)], []
    while not isinstance(step := judge.rule_on_failure(hunts, controls, seconds), judge.Ruling):
        affordable = max(1, int(seconds * CALLS_PER_SECOND))
        if isinstance(step, judge.HuntAgain):
            hunts.append(last := run(concurrent_rate, min(affordable, int(step.seconds * CALLS_PER_SECOND))))
        else:
            controls.append(last := run(serial_rate, min(affordable, step.calls)))
        seconds -= last.wall_seconds
    return step.verdict


@pytest.mark.parametrize("rate", [0.5, 1e-2, 2e-4, 1e-5])
def test_a_fault_that_needs_no_concurrency_is_not_a_race(rate):
    rng = random.Random(1)
    verdicts = [simulate(rng, rate, rate) for _ in range(1000)]
    assert verdicts.count("race") <= 1
    assert verdicts.count("serial-fault") > 900


@pytest.mark.parametrize("rate", [0.5, 1e-2, 2e-4, 5e-5])
def test_a_fault_that_needs_concurrency_is_a_race(rate):
    rng = random.Random(2)
    verdicts = [simulate(rng, rate, 0) for _ in range(300)]
    assert verdicts.count("race") > 270
    assert "serial-fault" not in verdicts


def test_many_failures_in_one_worker_count_once():
    step = judge.rule_on_failure([failing(5000, failures=900)], [passing(10**6), passing(10**6)], 30)
    assert isinstance(step, judge.HuntAgain)


def test_a_short_control_proves_nothing():
    ruling = judge.rule_on_failure([failing(5000), failing(5000)], [passing(4000), passing(4000)], 0)
    assert ruling.verdict == "inconclusive"
    assert "control ran out of time" in ruling.reason


def test_a_failure_that_no_fresh_worker_repeats_blames_nobody():
    hunts = [failing(10, fresh=False), passing(10**6, fresh_worker=True)]
    ruling = judge.rule_on_failure(hunts, [passing(10**6), passing(10**6)], 30)
    assert ruling.verdict == "inconclusive"
    assert "not again in a fresh worker" in ruling.reason


def test_noise_that_outgrows_its_bound_on_one_thread_is_no_fault():
    noisy = Failure("wrong-output", "", difference=Difference("y", "values", "", may_be_noise=True))
    assert judge.rule_on_failure([failing(9, failure=noisy)], [failing(9, failure=noisy)], 30).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("scenario", "evidence", "golden", "cores", "because"),
    [
        (VALUES, passing(9000, profiled_calls=100), GOLDEN, 2, "no two calls overlapped"),
        (VALUES, passing(100, profiled_calls=100, overlapped_calls=20), GOLDEN, 2, "only about 20 calls"),
        (VALUES, passing(9000, profiled_calls=9, overlapped_calls=9), GOLDEN, 1, "one core"),
        (VALUES, passing(9000, profiled_calls=9, overlapped_calls=9), GoldenReport(48, sensitive=False), 2, "depends"),
        (INTRA_OP, passing(9000, profiled_calls=9), GOLDEN, 2, "no operator shared its work"),
        (
            INTRA_OP,
            passing(9000, profiled_calls=9, split_calls=9),
            GoldenReport(48, shifted=True),
            2,
            "beyond rounding",
        ),
    ],
)
def test_no_failure_is_not_yet_clean(scenario, evidence, golden, cores, because):
    ruling = judge.rule_without_failure(scenario, [evidence], golden, cores)
    assert ruling.verdict == "inconclusive"
    assert because in ruling.reason


def test_clean_counts_only_the_calls_that_overlapped():
    ruling = judge.rule_without_failure(VALUES, [passing(1000, profiled_calls=100, overlapped_calls=25)], GOLDEN, 2)
    assert ruling == judge.Ruling("clean", "no failure in about 250 overlapping calls")


def scenario(name, verdict, **fields):
    return ScenarioResult(
        name, verdict, "why", excluded_rate=excluded_rate(1500) if verdict == "clean" else None, **fields
    )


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
    assert judge.rule_on_case(scenarios)[0].verdict == verdict


def test_a_fault_under_a_setting_of_ours_says_so():
    ours = scenario("no-arena", "serial-fault", our_options={"enable_cpu_mem_arena": "False"})
    assert "only under our setting enable_cpu_mem_arena=False" in judge.rule_on_case([ours])[0].reason


def test_clean_scenarios_add_up():
    _, rate = judge.rule_on_case([scenario("values", "clean"), scenario("shapes", "clean")])
    assert rate == pytest.approx(1 / 1000, rel=0.01)


def test_calls_with_a_session_to_themselves_count_only_when_there_are_no_others():
    alone = [scenario("per-thread", "clean"), scenario("intra-op", "clean")]
    assert judge.rule_on_case([scenario("values", "clean"), *alone])[1] == pytest.approx(1 / 500, rel=0.01)
    assert judge.rule_on_case(alone)[1] == pytest.approx(1 / 1000, rel=0.01)


def test_the_interval_is_wilsons():
    assert rate_interval(10, 100) == pytest.approx((0.0552, 0.1744), abs=1e-4)
