"""ORT's real CUDA provider on the simulated device: its real races, healthy models, and all that follows a finding."""

import json
import zipfile
from dataclasses import replace

import pytest

from ortstress.cases.targets import resolve_targets
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import check_settings
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.search.jobs import plan_jobs
from support import cli, cli_json, defect, manifest_of, needs_interleaver, operators, repro, save_model, unzip

pytestmark = [pytest.mark.gpu_wheel, needs_interleaver]
slow = pytest.mark.slow

SOFTMAX = """g (float[n,8,w] x) => (float[n,8,w] y) {{
    a = Neg(x)
    b = Softmax<axis = {axis}>(a)
    y = Abs(b)
}}"""
SOFTMAX_IN_A_BODY = """g (float[2,8,16] x) => (float[2,8,16] y) <int64 most = {2}, bool yes = {1}> {
    y = Loop(most, yes, x) <body = step (int64 i, bool go, float[2,8,16] v) => (bool again, float[2,8,16] w) {
        w = Softmax<axis = 1>(v)
        again = Identity(go)
    }>
}"""
#: The host reads back a count and a length, and a wrong one of either is an error.
SHAPED_BY_VALUES = """g (float[n,4] x) => (float[?] y) <float zero = {0}, int64[1] flat = {-1}, int64[1] axes = {0}> {
    is_positive = Greater(x, zero)
    where = NonZero(is_positive)
    pairs = Transpose(where)
    chosen = GatherND(x, pairs)
    ones = Cast<to = 1>(is_positive)
    count = ReduceSum<keepdims = 0>(ones)
    whole = Cast<to = 7>(count)
    size = Unsqueeze(whole, axes)
    y = Reshape<allowzero = 1>(chosen, size)
}"""
ENDED_BY_A_VALUE = """g (float[4] x) => (float[4] y) <int64 most = {9}, bool yes = {1}> {
    y = Loop(most, yes, x) <body = step (int64 i, bool go, float[4] v) => (bool again, float[4] w) <float limit = {5}> {
        w = Add(v, v)
        top = ReduceMax<keepdims = 0>(w)
        again = Less(top, limit)
    }>
}"""


def simulate(*words, cwd, python=None, scenarios=("interleave",)):
    """The search of the switch points ends by itself, long before this time."""
    flags = [word for name in scenarios for word in ("--scenario", name)] + (["--python", python] if python else [])
    return cli_json("run", "--ep", "cuda-sim", "--seed", 1, "--time", "5m", "--no-workarounds", *flags, *words, cwd=cwd)


@pytest.fixture(scope="module")
def softmax(gpu_python, tmp_path_factory):
    """The race across an inner axis, the same model on its last axis, and the bundle."""
    folder = tmp_path_factory.mktemp("softmax")
    models = [save_model(folder / f"axis{axis}.onnx", SOFTMAX.format(axis=axis)) for axis in (1, -1)]
    status, result = simulate(*models, cwd=folder, python=gpu_python)
    assert status == 1
    return *result["cases"], folder / result["cases"][0]["bundle"]


def test_softmax_races_on_an_inner_axis_and_the_finding_names_both_steps(softmax):
    inner, last, bundle = softmax
    assert (inner["verdict"], inner["symptom"], inner["operator"]) == ("race", "unordered", "Softmax")
    earlier, later = inner["scenarios"][0]["failure"]["device_steps"]
    assert (earlier["operator"], earlier["stream"] != later["stream"]) == ("Softmax", True)
    issue = zipfile.Path(bundle, "ISSUE.md").read_text()
    assert f"{later['stream']} must wait (cudaStreamWaitEvent) for an event that {earlier['stream']} records" in issue
    assert (last["verdict"], last["switch_points"]["tried"]) == ("clean", last["switch_points"]["total"])


def test_every_line_page_and_case_says_that_it_was_simulated(softmax, tmp_path):
    *cases, bundle = softmax
    assert all(one["simulated"] and "(simulated device)" in one["reason"] for one in cases)
    assert "(simulated device)" in zipfile.Path(bundle, "ISSUE.md").read_text().splitlines()[0]
    assert cli("report", bundle.parent, "--out", tmp_path, cwd=tmp_path).returncode == 1
    assert all("simulated" in (tmp_path / name).read_text() for name in ("report.html", "report.md", "junit.xml"))


def test_the_bundle_fails_with_no_gpu_and_its_hammer_asks_for_one(softmax, gpu_python, fake_gpu, tmp_path, monkeypatch):
    folder = unzip(softmax[2], tmp_path)
    assert (folder / "requirements.txt").read_text().split()[0] == "onnxruntime-gpu==1.32.0"
    statuses = [repro(folder, "--seconds", "0.2", *flags, python=gpu_python) for flags in ((), ("--serial",))]
    assert statuses == [1, 0]
    for name, value in fake_gpu.environment(error_700_on_overlap="cudaMemcpyAsync", only_when_lagging=1).items():
        monkeypatch.setenv(name, value)
    assert repro(folder, "--hammer", "--seconds", "60", python=gpu_python) == 1
    monkeypatch.setenv("LD_LIBRARY_PATH", fake_gpu.environment(without="libcudart.so.13")["LD_LIBRARY_PATH"])
    assert repro(folder, "--hammer", python=gpu_python) == 2


def test_a_replay_finds_it_again(softmax, tmp_path):
    status, result = cli_json("replay", softmax[2], cwd=tmp_path)
    assert (status, result["cases"][0]["symptom"], result["cases"][0]["simulated"]) == (1, "unordered", True)


@slow
def test_the_unified_stream_cures_it(softmax, tmp_path):
    _, document = cli_json("workarounds", softmax[2], "--time", "2m", cwd=tmp_path)
    outcomes = {one["name"]: one["outcome"] for one in document["workarounds"]}
    assert (outcomes["unified stream"], outcomes["warm-up"]) == ("helps", "fails")


@slow
def test_it_shrinks_to_its_operator(softmax, tmp_path):
    _, shrunk = cli_json("shrink", softmax[2], "--random-data", "--out", tmp_path, cwd=tmp_path)
    assert (operators(tmp_path / shrunk["bundle"]), shrunk["random_data"]) == (["Softmax"], True)
    assert manifest_of(tmp_path / shrunk["bundle"])["reproduction"]["shown"] > 0


@slow
@pytest.mark.parametrize(
    ("name", "bad", "fixed"), [("cuda-topk", "1.17.1", "1.18.1"), ("cuda-attention", "1.18.1", "1.19.0")]
)
def test_a_race_in_the_hosts_memory_is_found_and_its_fix_is_clean(name, bad, fixed, tmp_path):
    model, inputs = defect(name)
    found, later = (
        simulate(model, "--inputs", inputs, "--ort", one, cwd=tmp_path)[1]["cases"][0] for one in (bad, fixed)
    )
    assert (found["verdict"], found["symptom"], later["verdict"]) == ("race", "wrong-output", "clean")
    _, bisected = cli_json("bisect", found["bundle"], "--release", bad, "--release", fixed, cwd=tmp_path)
    assert bisected["first_fixed"] == fixed


@pytest.mark.parametrize("model", ["conv-transpose-2d", pytest.param("lstm-stack", marks=slow)])
def test_no_way_of_calling_fails_on_a_healthy_model(model, gpu_python, tmp_path):
    names = [one.name for one in select_scenarios(()) if one.on_gpu or one.call in ("iobinding", "ortvalues", "async")]
    words = (model, "--ep-option", "device_count=2", "--time", "3s")
    (case,) = simulate(*words, cwd=tmp_path, python=gpu_python, scenarios=names)[1]["cases"]
    assert {one["name"] for one in case["scenarios"] if one["calls"] and not one["failure"]} == {*names}
    assert (case["suspects"], "unordered" in json.dumps(case)) == ([], False)


def test_a_model_that_suits_no_graph_is_at_fault_only_if_the_user_asks_for_graphs(gpu_python, tmp_path):
    def with_graphs(*flags):
        return simulate("lstm-ragged", *flags, cwd=tmp_path, python=gpu_python, scenarios=["cuda-graph"])[1]["cases"][0]

    ours, asked = with_graphs(), with_graphs("--ep-option", "enable_cuda_graph=1")
    assert (ours["verdict"], asked["verdict"]) == ("unsupported", "serial-fault")
    assert "does not suit a CUDA graph" in ours["reason"]
    assert "our setting" not in asked["reason"]
    _, replayed = cli_json("replay", asked["bundle"], "--python", gpu_python, cwd=tmp_path)
    assert replayed["cases"][0]["verdict"] == "serial-fault"


def test_values_that_the_host_acts_on_are_true_ones_or_else_are_named(gpu_python, tmp_path):
    models = [save_model(tmp_path / f"{at}.onnx", text) for at, text in enumerate((SHAPED_BY_VALUES, ENDED_BY_A_VALUE))]
    shaped, ended = simulate(*models, cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert shaped["verdict"] == "clean", shaped["reason"]
    assert (ended["verdict"], "does not model: the value that Loop reads" in ended["reason"]) == ("inconclusive", True)


def test_an_empty_condition_and_a_count_that_is_not_known_are_no_faults(gpu_python, tmp_path):
    """On an H100 nothing crashes here."""
    (case,) = simulate("--op", "Compress/edges", cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert (case["verdict"], "the value that Compress reads back" in case["reason"]) == ("inconclusive", True)


def test_a_model_that_cannot_be_rehearsed_is_not_clean(gpu_python, tmp_path):
    text = "g (int8[n,64] x, int8[64,64] w) => (int32[n,64] y) { y = MatMulInteger(x, w) }"
    (case,) = simulate(save_model(tmp_path / "int8.onnx", text), cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert (case["verdict"], "does not model" in case["reason"]) == ("inconclusive", True), case["reason"]


def test_a_race_in_a_body_is_blamed_on_the_node_that_holds_the_memory(gpu_python, tmp_path):
    save_model(tmp_path / "body.onnx", SOFTMAX_IN_A_BODY)
    cases = simulate("body.onnx", "control-scan", cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert [(one["verdict"], one["operator"]) for one in cases] == [("race", "Softmax"), ("race", "Scan")]


def test_a_case_that_cannot_be_clean_is_still_searched_to_its_end(gpu_python, tmp_path):
    words = ["--op", "com.microsoft::GreedySearch/opset-1", "--scenario", "interleave", "--seed", 1, "--no-workarounds"]
    (case,) = cli_json("run", "--ep", "cuda-sim", "--python", gpu_python, *words, cwd=tmp_path)[1]["cases"]
    assert (case["verdict"], case["operator"]) == ("race", "GreedySearch")


def test_a_race_that_needs_a_return_to_a_known_shape_is_found(gpu_python, tmp_path):
    """The first sight of a shape waits for the device, and so hides the filling of the missing bias."""
    words = ("--op", "com.microsoft::FusedConv/without-B", "--ep-option", "cudnn_conv_algo_search=EXHAUSTIVE")
    (case,) = simulate(*words, cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert (case["verdict"], case["symptom"], case["operator"]) == ("race", "unordered", "FusedConv")


@slow
def test_an_answer_that_grows_with_the_square_of_its_feed_stays_small(gpu_python, tmp_path):
    (case,) = simulate("--op", "com.microsoft::GemmFloat8/transB=1", cwd=tmp_path, python=gpu_python)[1]["cases"]
    assert case["verdict"] == "clean"


@slow
def test_work_that_a_cache_spares_is_no_fault_and_the_compute_capability_chooses_the_path(gpu_python, tmp_path):
    """For 7.5, attention keeps the offsets of the first length that it sees, and computes those of any other."""
    older, newer = (
        simulate("lag-mha-fp16", "--ep-option", f"compute_capability={one}", cwd=tmp_path, python=gpu_python)[1]
        for one in ("7.5", "8.0")
    )
    assert [one["cases"][0]["verdict"] for one in (older, newer)] == ["inconclusive", "clean"]
    assert "the work sent to the device differing after other calls" in older["cases"][0]["reason"]


@pytest.mark.parametrize("option", ["compute_capability=86", "device_count=0"])
def test_a_device_that_cannot_be_is_refused(option, gpu_python, tmp_path):
    done = cli("run", "matmul", "--ep", "cuda-sim", "--python", gpu_python, "--ep-option", option, cwd=tmp_path)
    assert (done.returncode, f"--ep-option {option}: give a" in done.stderr) == (2, True)


@slow
def test_an_environment_with_no_gpu_wheel_gets_the_latest_without_nvidias_libraries(tmp_path):
    status, result = simulate("matmul", cwd=tmp_path)
    assert (status, list(result["environment"]["packages"])) == (0, ["onnxruntime-gpu"])


def test_an_option_of_ours_that_keeps_a_model_from_loading_is_dropped(gpu_python):
    """As TensorRT's profile does for some. The CUDA provider refuses that option for any model."""
    ours = {"trt_profile_min_shapes": "x:1", "use_tf32": "0"}
    provider = replace(find_provider("cuda-sim"), options_for=lambda *_: ours, optional=("trt_profile_min_shapes",))
    settings = check_settings({"seed": 1})
    with WorkerPool(Runtime(gpu_python)) as workers:
        (job,) = plan_jobs(workers, [provider], resolve_targets([("matmul", settings)], settings), settings)
        assert job.prepare(1).session.provider_options == {"use_tf32": "0"}
