"""The tester, tested: every planted fault gets its verdict, and every correct twin is clean."""

from dataclasses import replace

import pytest

import planted
from ortstress.api import Run
from ortstress.config.settings import check_settings
from ortstress.results.explain import explain_case
from planted.subjects import HARMLESS_WRITES, INSTANT_RACES, SCHEDULED_RACES

#: Most of the quick suite names the scenario, to spend its time there. The slow one gives no hint.
SCENARIOS = {
    "shared-descriptor": "shapes",
    "lazy-kernel": "cold",
    "lazy-static": "cold-process",
    "regrown-buffer": "cold",
    "shared-static": "per-thread",
    "narrow-window": "native",
    "intra-op": "intra-op",
    "parallel-packing": "cold-intra-op",
    "fails-on-denormals": "edges",
    "broken-by-rejection": "invalid-input",
    "drained-by-rejections": "invalid-input",
    "rarely-broken": "invalid-input",
}
#: test_interleaving.py has the races that are too narrow for the hammer, and the harmless writes.
CHOSEN = {subject.name for subject in (*INSTANT_RACES, *SCHEDULED_RACES, *HARMLESS_WRITES)}
HAMMERED = [
    name for name, one in planted.SUBJECTS.items() if not one.held_out and name.removesuffix("-twin") not in CHOSEN
]


@pytest.fixture
def judged(planted_library, tmp_path):
    def judge(name, **given):
        settings = check_settings({"custom_ops": planted_library, "out": tmp_path, "seed": 1, **given})
        # Bundles have tests of their own, and would double the time of these.
        return Run([(planted.write_model(name, tmp_path), settings)], settings, bundles=False).execute().cases[0]

    return judge


def assert_right(case, subject):
    assert case.verdict == subject.verdict, f"{case.reason}\n{explain_case(case)}"
    assert case.symptom in (subject.symptoms or {None})


#: Each of these repeats a mechanism or a symptom that another subject has.
SLOW = ("lazy-static", "lock-order", "regrown-buffer", "narrow-window", "pair", "slow", "rarely-broken", "sticky-fault")
SLOW += ("hangs-eventually", "drained-by-rejections", "released-workspace", "one-bit", "fails-on-denormals")
SLOW += ("parallel-packing",)


def marks_of(name):
    is_slow, is_clean = name.removesuffix("-twin") in SLOW, planted.SUBJECTS[name].verdict == "clean"
    return [pytest.mark.slow] * is_slow + [pytest.mark.needs_overlap] * is_clean


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in HAMMERED])
def test_each_subject_gets_its_verdict(judged, verdict_only, name):
    subject, scenario = planted.SUBJECTS[name], SCENARIOS.get(name.removesuffix("-twin"), "values")
    if name == "sleeps-under-a-lock":  # No two of its calls overlap, so the hammer alone proves nothing.
        subject = replace(subject, verdict="inconclusive")
    if name == "lazy-static-twin":  # Enough first calls would take hundreds of processes.
        subject = replace(subject, verdict="inconclusive")
    # A hunt ends at its finding, and a correct subject's at its verdict.
    case = judged(name, scenario=scenario, time=60 if subject.symptoms else 1 if subject.verdict != "clean" else None)
    assert_right(case, subject)
    assert case.calls > 0 or case.finding
    if subject.verdict == "race":
        assert case.finding.control.failures == 0
        assert case.finding.episodes >= 2
        assert case.finding.inside_operator == (name in ("intra-op", "parallel-packing"))
        assert 0 < case.first_failure_seconds <= case.seconds
    if subject.symptoms in ({"crash"}, {"hang"}):
        # Python's account of a crash can break off after its first line.
        assert ("in run" if case.symptom == "hang" else "most recent call first") in case.finding.failure.stacks
    if name == "shared-descriptor":
        assert "BAD_PARAM" in case.finding.failure.message
        assert case.finding.failure.operator == "SharedDescriptor"
    if name == "writes-input":
        assert case.finding.failure.difference.kind == "input-changed"
    if subject.verdict == "clean":
        assert bool(case.noise) == ("noise" in name)


@pytest.mark.parametrize("seed", [2, 3])
def test_an_input_that_gets_a_left_over_answer_is_not_dropped_as_a_repeat(judged, seed):
    case = judged("left-over-output", scenario="values", shape={"x": (8, 64)}, time=2, seed=seed)
    assert_right(case, planted.SUBJECTS["left-over-output"])


@pytest.mark.parametrize("seed", [1, 2])
def test_rounding_that_overflows_beside_the_largest_float_is_no_fault(judged, seed):
    case = judged("rounding-noise", scenario="edges", time=0.3, seed=seed)
    assert (case.finding, case.calls > 0) == (None, True)


def test_too_few_invalid_calls_to_drain_a_pool_are_not_clean(judged):
    assert judged("drained-by-rejections", scenario="invalid-input", time=0.01).verdict in (
        "serial-fault",
        "inconclusive",
    )


UNAIDED = ("shared-descriptor", "intra-op", "sticky-fault")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in UNAIDED else pytest.mark.slow) for name in planted.SUBJECTS]
)
def test_each_subject_gets_its_verdict_with_no_hint(judged, name):
    # Faults that take thousands of calls, or one session in ten, need more than the few seconds that follow a verdict.
    seconds = None if name in UNAIDED else 60 if name in ("parallel-packing", "rarely-broken") else 20
    assert_right(judged(name, time=seconds), planted.SUBJECTS[name])
