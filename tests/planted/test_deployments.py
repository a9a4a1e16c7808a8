"""Web apps, batchers, caches on disk, lazy loaders and forks: each fault must be caught, and its twin must pass."""

import json
import os
import shutil
from pathlib import Path

import pytest

import ortstress
from support import PLANTED_WRAPPERS, cli, save_model, unzip

DEPLOYMENTS = PLANTED_WRAPPERS.with_name("deployments.py")
MODELS = {
    "quantised.onnx": """g (float[n,64] x) => (float[n,64] y) {
        small, scale, zero = DynamicQuantizeLinear(x)
        y = DequantizeLinear(small, scale, zero)
    }""",
    "mixing.onnx": "g (float[n,64] x) => (float[n,64] y) { mean = ReduceMean<axes = [0]>(x) y = Add(x, mean) }",
    "sum.onnx": """g (float[n,m] x) => (float[n,1] y) {
        axis = Constant<value = int64[1] {1}>()
        y = ReduceSum(x, axis)
    }""",
}
slow = pytest.mark.slow
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@pytest.fixture(autouse=True)
def deployments(project):
    shutil.copy(DEPLOYMENTS, project)
    for name, graph in MODELS.items():
        save_model(project / name, graph)


def hunt(name, scenario="values", **keywords):
    for time in (2, 8, 40):  # A busy machine needs longer for a verdict.
        settings = {"time": time, "seed": 1, "threads": 4, "scenario": scenario, "workarounds": False, **keywords}
        (case,) = ortstress.run(f"deployments.py:{name}", **settings).cases
        if case.verdict != "inconclusive" or "--time" not in case.reason:
            break
    return case


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        pytest.param("racy_asgi", "race", marks=slow),
        ("make_sound_asgi", "clean"),
        pytest.param("make_racy_wsgi", "race", marks=slow),
        pytest.param("make_sound_wsgi", "clean", marks=slow),
        pytest.param("make_fastapi", "clean", marks=slow),
    ],
)
def test_an_app_or_its_factory_is_a_target(project, name, verdict):
    case = hunt(name, inputs="deployments.py:requests")
    assert case.verdict == verdict
    assert verdict == "clean" or case.finding.failure.difference.name == "result.body['scores']"
    assert "asgi" not in name or (project / "shutdowns").exists()


@slow
def test_an_app_that_refuses_every_request_is_not_clean():
    case = hunt("make_sound_asgi", inputs=[{"url": "/predcit", "json": [number] * 64} for number in (1, 2)])
    assert case.verdict == "inconclusive"
    assert "accepted no request, and answered the first with 422" in case.reason


def test_a_lifespan_that_fails_is_a_set_up_error():
    with pytest.raises(ortstress.SetupError, match=r"lifespan failed to start:\nno model\.onnx here"):
        hunt("cannot_start", inputs="deployments.py:requests")


@slow
def test_a_mix_up_of_tokens_is_found_and_quotes_none(project):
    tokens = [f"token-of-user-{number}" for number in range(3)]
    requests = [{"url": "/whoami", "headers": {"Authorization": f"Bearer {token}"}} for token in tokens]
    (project / "requests.json").write_text(json.dumps(requests))
    done = cli("run", "deployments.py:make_fastapi", "--inputs", "requests.json", "--scenario", "values", cwd=project)
    stored = "".join(file.read_text() for file in (project / "results").rglob("*.json"))
    assert (done.returncode, "<secret" in done.stdout, "one request at a time" in stored) == (1, True, True)
    assert not any(token in done.stdout + done.stderr + stored for token in tokens)


@pytest.mark.parametrize(("name", "least"), [("Batcher", 1e-3), pytest.param("PaddingBatcher", 0, marks=slow)])
def test_a_correct_batcher_is_clean_and_its_variation_is_stated(name, least):
    case = hunt(name)
    assert (case.verdict, case.noise, case.left_out) == ("clean", {}, ())
    assert any("batches of up to" in note for note in case.notes)
    assert not least or float(case.reason.partition("answers vary with the batch, by up to ")[2][:7]) > least


@pytest.mark.parametrize(
    "name",
    [
        "BatcherLeaksALittle",
        pytest.param("BatcherSwapsAnswers", marks=slow),
        pytest.param("BatcherOfAModelThatMixesRows", marks=slow),
        pytest.param("BatcherPadsWithData", marks=slow),
    ],
)
def test_a_batcher_that_mixes_requests_is_a_race(name):
    case = hunt(name)
    assert (case.verdict, case.symptom) == ("race", "wrong-output")


@pytest.mark.parametrize(
    ("name", "same", "verdict"),
    [
        ("BatcherLeaksALittle", "roughly", "clean"),
        pytest.param("BatcherSwapsAnswers", "roughly", "race", marks=slow),
        pytest.param("Batcher", "exactly", "race", marks=slow),
    ],
)
def test_the_users_own_test_of_two_results_decides(name, same, verdict):
    assert hunt(name, compare=f"deployments.py:{same}").verdict == verdict


@pytest.mark.parametrize(
    ("compare", "message"),
    [
        ("deployments.py:forgets_to_return", "returned None for two copies of one result"),
        ("deployments.py:absent", "has no function absent"),
        ("absent.py:same", "there is no such file"),
        ("deployments.py", "name a function"),
    ],
)
def test_a_test_of_two_results_that_cannot_work_is_refused(compare, message):
    with pytest.raises(ortstress.SetupError, match=message):
        hunt("Batcher", compare=compare)


@pytest.mark.parametrize(
    ("name", "verdict"), [("CacheOnDisk", "race"), pytest.param("CacheRenamedIntoPlace", "clean", marks=slow)]
)
def test_a_cache_on_disk_is_tried_cold_and_the_users_files_stay(project, name, verdict):
    (project / "cache").mkdir()
    (project / "cache" / "theirs").write_text("kept")
    case = hunt(name, None)
    assert case.verdict == verdict
    assert any("started without them" in note for note in case.notes)
    assert [(one.name, one.read_text()) for one in (project / "cache").iterdir()] == [("theirs", "kept")]


@slow
def test_a_file_of_the_users_that_a_call_has_moved_is_not_removed(project):
    (project / "theirs").write_bytes(bytes(256))
    hunt("MovesTheUsersFile")
    assert (project / "cache" / "tables" / "offsets").read_bytes() == bytes(256)


@slow
def test_code_that_remembers_its_files_is_not_blamed_for_their_removal():
    case = hunt("RemembersItsCache")
    assert case.verdict == "clean"
    assert any("a start without them was not tested" in note for note in case.notes)


@pytest.mark.parametrize(
    ("name", "is_suspect"), [("LoadsOnEveryMiss", True), pytest.param("LoadsForEachThread", False, marks=slow)]
)
def test_a_model_that_overlapping_calls_each_open_is_a_suspect(name, is_suspect):
    (case,) = ortstress.run(f"deployments.py:{name}", seed=1, scenario="interleave").cases
    lines = [at for at, line in enumerate(DEPLOYMENTS.read_text().splitlines(), 1) if line.endswith(f"# {name}")]
    assert (case.finding, len(lines)) == (None, is_suspect)
    assert [one.location for one in case.suspects] == [f"deployments.py:{line}" for line in lines]


@slow
@needs_fork
@pytest.mark.parametrize(
    ("name", "inputs", "symptom"), [("Batcher", None, "hang"), ("make_sound_asgi", "deployments.py:requests", None)]
)
def test_a_thread_that_a_fork_leaves_behind_is_a_hang(name, inputs, symptom):
    case = hunt(name, "fork", inputs=inputs)
    assert (case.verdict, case.symptom) == ("serial-fault" if symptom else "clean", symptom)


@slow
@needs_fork
@pytest.mark.parametrize(("mode", "symptom"), [("ORT_PARALLEL", "hang"), ("ORT_SEQUENTIAL", None)])
def test_a_session_that_was_opened_before_a_fork(project, mode, symptom):
    branches = "g (float[512,128] x) => (float[512,128] y) { a = Tanh(x) b = Sigmoid(x) y = Add(a, b) }"
    option = {"execution_mode": mode, "inter_op_num_threads": 2}
    model = save_model(project / "branches.onnx", branches)
    (case,) = ortstress.run(model, scenario="fork", option=option, seed=1, workarounds=False).cases
    assert (case.verdict == "clean", case.symptom) == (symptom is None, symptom)
    assert symptom is None or "os.fork()" in (unzip(Path(case.bundle), project / "bundle") / "repro.py").read_text()
