"""What the terminal shows for each kind of result. ``--rewrite-expected`` rewrites the files."""

from dataclasses import replace
from pathlib import Path

import pytest

from ortstress.cli.progress import case_line
from ortstress.config.scenarios import SCENARIOS
from ortstress.judge.blame import Usage, with_blame
from ortstress.judge.case import on_case
from ortstress.judge.failed import after_failure
from ortstress.judge.golden import on_failed_golden_runs
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import not_applicable, not_run, without_failure
from ortstress.protocol.evidence import DeviceStep, Difference, Element, Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.protocol.schedules import Frame, Schedule, ScheduleStep, Stop
from ortstress.results.explain import explain_case
from ortstress.results.records import Suspect, SwitchPoints, Workaround
from ortstress.results.wrapper_notes import doubts_about
from ortstress.runtime.logs import with_log

EXPECTED = Path(__file__).parent / "expected"
GOLDEN, HOST = GoldenReport(48), Conditions(4)
DIFFERENCE = Difference(
    "y", "values", "differs in 2 of 16 elements", Element((0, 1), "0.5", "0.75"), Element((3, 2), "1.0", "nan")
)
WRONG = Failure("wrong-output", "", input=0, difference=DIFFERENCE)
COMPUTE = Frame("libonnxruntime.so", 0x4A10, "Attention<float>::Compute(OpKernelContext*)", "attention.cc:88")
PREDICT = Frame("", 0, "predict", "app.py:14")


def scheduled(failure, stop_kind, *steps):
    """Each step is a call's number, what it does, and where."""
    schedule = Schedule.of_two((2,), 0, 1).stopped_at(Stop(stop_kind, True, 1, 0))
    steps = tuple(ScheduleStep(call, action, tuple(frames)) for call, action, *frames in steps)
    return replace(failure, schedule=schedule, steps=steps)


def plan(name):
    return Plan(SCENARIOS[name], SessionSpec("model.onnx"), 4)


def raced(name, failure, calls=180):
    hunt = replace(Evidence.of_failure(failure, Events(calls), 0.1), fresh_worker=True)
    return after_failure(plan(name), [hunt] * 4, [Evidence(Events(20_000), 1.0)] * 2, GOLDEN, HOST, 0.0)


def hammered(name, calls):
    run = Evidence(Events(calls), 1.0, cpu_seconds=4.0, profiled_calls=100, overlapped_calls=90)
    return without_failure(plan(name), [run], GOLDEN, HOST)


def case(*scenarios, name="model.onnx", ep="cpu", **fields):
    return replace(on_case(name, ep, scenarios, ("values", "shapes"), seconds=3.0), **fields)


def wrong_output_with_a_schedule():
    failure = scheduled(
        WRONG,
        "write",
        (0, "is stopped after it writes shared memory", COMPUTE, Frame("libonnxruntime.so", 0x91F0)),
        (1, "writes it too", COMPUTE),
        (1, "returns"),
        (0, "returns a wrong output"),
    )
    workarounds = (
        Workaround("arena off", "fails", "wrong-output within 2 calls"),
        Workaround("a lock", "helps", "not seen in 3,000 calls", throughput=0.55),
        Workaround("warm-up", "untried", "no time was left"),
    )
    finding = raced("interleave", replace(failure, answers_input=1), calls=2)
    return case(finding, operator="Attention", workarounds=workarounds, bundle="results/model-cpu.zip")


def error():
    failure = Failure("error", "CUDNN_STATUS_BAD_PARAM", 2, 41, 5, node="up_2", operator="ConvTranspose", log="noise")
    return case(raced("shapes", failure), ep="cuda", inputs=("x: float32 [1..8, 3], guessed",))


def crash():
    log = "SUMMARY: AddressSanitizer: heap-use-after-free /src/ops/cache.c:31:5 in read_cache"
    stacks = "Fatal Python error: Aborted\n\nNative stack of the crashing thread:\n  abort (libc.so.6+0x2646f)"
    return case(raced("values", with_log(replace(Failure.of_crash(-11), stacks=stacks), log)))


def hang():
    stacks = "\n".join(f'Thread {thread:#x}:\n  File "session.py", line 30 in run' for thread in range(1, 9))
    return case(raced("cold", Failure("hang", "no call finished for 5 s, with the threads asleep", stacks=stacks)))


def unordered():
    steps = (
        DeviceStep("cudaMemcpyAsync", 1, 0, "stream 1", True, node="gather_1", operator="GatherND"),
        DeviceStep("GatherKernel", 2, 3, "stream 2", False, operator="GatherND"),
    )
    finding = raced("values", Failure("unordered", "", 1, 3, 0, device_steps=steps))
    return case(replace(finding, simulated=True), ep="cuda-sim")


def inside_an_operator():
    return case(raced("intra-op", replace(WRONG, thread=0, call=17)), operator="ScatterND")


def wrappers_race():
    difference = Difference("result['count']", "values", "is 2, expected 1", may_be_gauge=True)
    failure = scheduled(
        replace(WRONG, difference=difference, shared_state=("self.count",)),
        "line",
        (0, "writes self.count", PREDICT),
        (0, "is stopped before it calls ORT", replace(PREDICT, line="app.py:15")),
        (1, "writes self.count", PREDICT),
        (1, "returns"),
        (0, "returns a wrong result"),
    )
    own = case(raced("interleave", failure, calls=2), name="app.py:make")
    return with_blame(replace(own, notes=tuple(doubts_about(own))), [case(hammered("values", 5000))], Usage(True))


def serial_fault():
    failure = replace(WRONG, in_golden_runs=True, difference=replace(DIFFERENCE, kind="older-thread"))
    return case(on_failed_golden_runs(plan("values"), replace(GOLDEN, failure=failure), HOST))


def clean():
    suspect = Suspect("count (ops.c:7)", "two calls write here with no lock in common, and no result changed")
    partly = replace(not_run("interleave", settled=False), switch_points=SwitchPoints(12, 40), suspects=(suspect,))
    scenarios = hammered("values", 6000), hammered("shapes", 900), hammered("cold", 20), partly
    return case(*scenarios, noise={"y": 2e-6}, seconds_for_all=75)


def inconclusive():
    return case(hammered("values", 100), not_applicable("interleave", "there is no C compiler"))


KINDS = (
    *(wrong_output_with_a_schedule, error, crash, hang, unordered, inside_an_operator),
    *(wrappers_race, serial_fault, clean, inconclusive),
)


@pytest.mark.parametrize("make", KINDS)
def test_it_prints_as_expected(make, request):
    result, file = make(), EXPECTED / f"{make.__name__}.txt"
    printed = f"{case_line(result).plain}\n{explain_case(result)}".rstrip() + "\n"
    if request.config.getoption("rewrite_expected"):
        file.write_text(printed, encoding="utf-8")
    assert printed == file.read_text(encoding="utf-8")
