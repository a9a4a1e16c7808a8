"""``--op`` and ``list --kernels``, on the ORT that is installed."""

import json
import signal
import subprocess
import sys

import pytest

import ortstress
from ortstress.api import Run
from ortstress.config.settings import check_settings
from support import cli, cli_json, heed_ctrl_c, needs_interleaver, ortstress_command


def names(document):
    return [case["name"] for case in document["cases"]]


def test_every_type_of_an_operator_runs(tmp_path):
    _, listing = cli_json("list", "--kernels", "LayerNormalization", cwd=tmp_path)
    assert listing["covered"] == listing["registered"] == len(listing["kernels"])
    assert {"T=float", "T=double", "T=float16"} <= {one["types"].split(",")[0] for one in listing["kernels"]}


def test_a_kernel_that_does_not_run_is_named_with_the_reason(tmp_path):
    _, listing = cli_json("list", "--kernels", "ai.onnx::GRU", cwd=tmp_path)
    missing = [one for one in listing["kernels"] if not one["covered"]]
    assert {(one["types"], one["reason"]) for one in missing} == {
        ("T=double", "GRU operator does not support double yet")
    }
    assert listing["registered"] - listing["covered"] == len(missing)


def test_kernels_that_only_the_optimiser_makes_are_reached_through_its_graphs(tmp_path):
    _, listing = cli_json("list", "com.microsoft*::*Conv", cwd=tmp_path)
    assert {"fused-conv-activation", "fused-qdq-conv"} <= set(names(listing))


@needs_interleaver
def test_an_operator_s_cases_are_those_listed_and_are_clean(tmp_path):
    _, listing = cli_json("list", "ai.onnx::TopK/*", cwd=tmp_path)
    status, result = cli_json("run", "--op", "topk/opset-*", "--op", "TopK/opset-11", "--seed", 1, cwd=tmp_path)
    assert names(result) == [name for name in names(listing) if "/opset-" in name]
    assert {"TopK/opset-1", "TopK/opset-10", "TopK/opset-11", "TopK/sorted=0"} <= set(names(listing))
    assert status == 0
    assert all(case["switch_points"]["tried"] for case in result["cases"])


@pytest.mark.slow
def test_one_cause_has_one_bundle(tmp_path):
    cases = ["ScatterND/scatter-nd-add", "ScatterND/scatter-nd-mul"]
    result = ortstress.run(op=cases, scenario="intra-op", time=120, seed=1, out=tmp_path, workarounds=False)
    assert [(case.verdict, case.operator) for case in result.cases] == [("race", "ScatterND")] * 2
    assert {case.bundle for case in result.cases} == {str(one) for one in tmp_path.glob("*/*.zip")}
    assert len({case.bundle for case in result.cases}) == 1


@needs_interleaver
def test_schedules_alone_find_a_race_in_an_output_that_the_arena_takes_during_the_call(tmp_path):
    settings = check_settings({"op": "ScatterND/scatter-nd-max", "scenario": "interleave", "seed": 1, "out": tmp_path})
    assert [case.verdict for case in Run([], settings, bundles=False).execute().cases] == ["race"]


def test_shards_share_out_the_cases(tmp_path):
    def cases(shard):
        result = ortstress.run(
            op=["Sinh/opset-*", "Cosh/opset-*", "Tan/opset-*"], shard=shard, time="1ms", scenario="values", out=tmp_path
        )
        return [case.name for case in result.cases]

    first, second = cases("1/2"), cases("2/2")
    assert first
    assert second
    assert sorted(first + second) == sorted(cases(None))


@needs_interleaver
def test_an_interrupted_sweep_goes_on_where_it_stopped(tmp_path):
    words = ["run", "--op", "Cosh/opset-*", "--op", "Sinh/opset-*", "--scenario", "interleave"]
    with subprocess.Popen(
        ortstress_command(*words), cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        for _ in range(3):  # The heading and two cases, so the first is done.
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
    (folder,) = (tmp_path / "results").iterdir()
    before = json.loads((folder / "result.json").read_text())
    assert not before["complete"]
    _, after = cli_json(*words, cwd=tmp_path)
    assert (after["complete"], after["seed"], after["cases"][0]) == (True, before["seed"], before["cases"][0])
    assert [file.name for file in (tmp_path / "results").glob("*/*")] == ["result.json"]
    assert len(set(names(after))) == len(after["cases"]) > len(before["cases"])


def test_the_stress_suite_has_a_test_for_each_operator(tmp_path):
    words = ["--pyargs", "ortstress.stress", "--op", "Sinh", "--op", "com.microsoft::Quick*", "--ortstress-time=1s"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-v", *words], cwd=tmp_path, capture_output=True, text=True)
    assert "[Sinh-cpu]" in done.stdout
    assert "[com.microsoft::QuickGelu-cpu]" in done.stdout
    (result,) = tmp_path.glob("results/*/result.json")
    assert "Sinh/opset-9" in names(json.loads(result.read_text()))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--op", "LayerNormalisation"], "Did you mean LayerNormalization?"),
        (["--op", "Add/nothing"], "ortstress list Add"),
        (["--op", "Add", "--shard", "3/2"], "write I/N"),
        (["LayerNormalization"], "goes after --op"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, words, message):
    done = cli("run", *words, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("release", "status"), [("1.19.2", 1), ("latest", 0)])
def test_the_race_of_one_attribute_is_found_with_no_hint(tmp_path, release, status):
    found, result = cli_json("run", "--op", "GroupQueryAttention", "--ort", release, cwd=tmp_path)
    assert found == status
    raced = {case["name"].partition("/")[2] for case in result["cases"] if case["verdict"] == "race"}
    assert ("gqa-packed" in raced, "gqa-prompt" in raced) == (status == 1, False)


@pytest.mark.slow
def test_nearly_every_kernel_of_the_cpu_provider_runs(tmp_path):
    _, listing = cli_json("list", "--kernels", cwd=tmp_path)
    assert listing["covered"] >= 0.95 * listing["registered"]


@pytest.mark.slow
def test_a_guess_that_fails_alone_is_a_finding_only_when_it_is_named(tmp_path):
    def verdicts(pattern):
        result = ortstress.run(op=pattern, ort="1.32.0", scenario="values", out=tmp_path, workarounds=False)
        return [case.verdict for case in result.cases]

    assert verdicts("AttnLSTM/without-Q*") == ["unsupported"]
    assert verdicts("AttnLSTM/without-QW") == ["serial-fault"]


@pytest.mark.slow
def test_a_guess_that_the_cpu_rejects_is_left_out_where_the_provider_does_not_check_it(tmp_path):
    result = ortstress.run(op="FusedMatMul/trans*", ep="openvino", ort="1.24.1", scenario="values", out=tmp_path)
    case = next(one for one in result.cases if one.name.endswith("transA=1"))
    assert (case.verdict, case.reason) == ("unsupported", "MatMul dimension mismatch")


@pytest.mark.slow
@needs_interleaver
@pytest.mark.parametrize(("release", "is_taken"), [("1.24.1", False), ("1.32.0", True)])
def test_a_routine_behind_a_session_option_counts_only_where_the_option_has_an_effect(tmp_path, release, is_taken):
    name = "MatMulNBits/4-bit-int8-compute-force-fp32"
    (case,) = ortstress.run(op=name, ort=release, scenario="interleave", out=tmp_path).cases
    assert case.verdict == ("clean" if is_taken else "unsupported")
    assert ("mlas.qnbit.force_fp32 changes no bit" in case.reason) != is_taken
