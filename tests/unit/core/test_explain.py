from ortstress.judge.stats import rate_interval
from ortstress.protocol.evidence import Difference, Element, Failure
from ortstress.results.explain import explain_case, headline
from ortstress.results.records import CaseResult, Control, ScenarioResult, Workaround


def race(failure):
    scenario = ScenarioResult(
        "values",
        "race",
        "it fails with concurrency, and not in 9,000 calls without",
        failure.symptom,
        threads=4,
        calls=1800,
        failures=10,
        rate_interval=rate_interval(10, 1800),
        episodes=3,
        failure=failure,
        control=Control(9000, 0, 1.0, 2e-7),
    )
    lock = Workaround("a lock", "helps", "not seen in 3,000 calls", throughput=0.55)
    reason = f"values: {scenario.reason}"
    return CaseResult(
        "decoder", "cuda", "race", reason, failure.symptom, bundle="a.zip", workarounds=(lock,), scenarios=(scenario,)
    )


def test_a_wrong_output_explains_itself():
    first, worst = Element((0, 1), "0.5", "0.75"), Element((3, 2), "1.0", "nan")
    difference = Difference("y", "values", "differs in 2 of 16 elements", first, worst)
    case = race(Failure("wrong-output", "", 1, 66, 5, difference=difference, answers_input=3, answers_threads=(3,)))
    assert headline(case) == "wrong-output in values: it fails with concurrency, and not in 9,000 calls without"
    assert explain_case(case).splitlines() == [
        "  scenario    values, 4 calling threads",
        "  where       thread 1, call 66, input 5",
        "  output      'y' differs in 2 of 16 elements",
        "  first       [0, 1] is 0.75, expected 0.5",
        "  worst       [3, 2] is nan, expected 1.0",
        "  mix-up      this is the right answer to thread 3's input 3",
        "  rate        10 of 1,800 calls: 1 in 180 (95%: 1 in 330 to 1 in 98), in 3 separate workers",
        "  control     0 of 9,000 calls failed with one call at a time; the chance of that for a serial fault is 2e-07",
        "  workaround  a lock: not seen in 3,000 calls; 0.55 times the throughput",
        "  bundle      a.zip",
    ]


def test_an_error_names_its_node_and_cannot_steer_the_terminal():
    failure = Failure("error", "CUDNN_STATUS_BAD_PARAM \x1b[2J", 0, 1, 0, node="up_2", operator="ConvTranspose")
    text = explain_case(race(failure))
    assert "  node        ConvTranspose 'up_2'\n  error       CUDNN_STATUS_BAD_PARAM \\x1b[2J\n" in text


def test_what_a_clean_case_left_unproven_takes_one_line_unless_asked():
    unproven = [ScenarioResult(name, "inconclusive", f"only {name}") for name in ("cold", "nested")]
    scenarios = (ScenarioResult("values", "clean", "", calls=900), *unproven)
    case = CaseResult("m", "cpu", "clean", "", calls=900, scenarios=scenarios, seconds_for_all=75)
    assert explain_case(case) == (
        "  shown       nothing failed in 1 way of calling, with too few overlapping calls to state a rate; "
        "not tried: 2 rarer ones, which a longer --time would reach (--verbose lists them)"
    )
    assert "nested: only nested" in explain_case(case, verbose=True)
