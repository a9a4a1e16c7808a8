"""Bundles of real faults: their script, their report, and the commands that take one."""

import ast
import functools
import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

import ortstress
import planted
from ortstress.cases.graphs.walk import all_nodes
from ortstress.config.arrangements import ARRANGEMENTS
from ortstress.config.scenarios import select_scenarios
from ortstress.followup.bundle.read import open_bundle
from ortstress.followup.bundle.revive import Where, revive
from ortstress.followup.bundle.write import write_bundle
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.search.plans import plan_for
from support import (
    ROOT,
    cli,
    cli_json,
    defect,
    heed_ctrl_c,
    manifest_of,
    needs_interleaver,
    operators,
    ortstress_command,
    repro,
    save_model,
    unzip,
)

HOSTILE = 'a"\'\'\'"""\n```\n# <script>@x {0} {{ 1 }} \\ | [x](y) é'
#: A subject for each symptom, and the scenario that shows it.
SYMPTOMS = {
    "wrong-output": ("shared-scratch", "values"),
    "error": ("shared-descriptor", "shapes"),
    "crash": ("released-workspace", "values"),
    "hang": ("lock-order", "values"),
}


@pytest.fixture(scope="module")
def find(planted_library, tmp_path_factory):
    def find(model, scenario="values", **settings):
        settings = {"time": 30, "seed": 1, "workarounds": False, "out": tmp_path_factory.mktemp("out"), **settings}
        (case,) = ortstress.run(model, custom_ops=planted_library, scenario=scenario, **settings).cases
        assert case.bundle, case.reason
        return case

    return find


@pytest.fixture(scope="module")
def found(find, tmp_path_factory):
    @functools.cache
    def found(subject, scenario):
        return find(planted.write_model(subject, tmp_path_factory.mktemp("model")), scenario)

    return found


@pytest.fixture(scope="module")
def awkward(find, tmp_path_factory):
    """A race in a short chain with hostile names, a path in its documentation, and weights in ``numpy.py``."""
    folder = tmp_path_factory.mktemp("private-folder")
    model = onnx.load(planted.chain_model(["shared-scratch"], 4, folder))
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = f"in {HOSTILE}"
    graph.output[0].name = graph.node[-1].output[0] = f"out {HOSTILE}"
    for number, node in enumerate(graph.node):
        node.name, node.doc_string = f"{number} {HOSTILE}", str(folder)
    graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full(64, 2, np.float32), "two"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="numpy.py", size_threshold=0)
    return find(folder / "m.onnx")


def shows_ten_times_in_a_fresh_environment(bundle, tmp_path):
    folder, python = unzip(bundle, tmp_path), tmp_path / "venv" / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, "-r", folder / "requirements.txt"], check=True)
    assert [repro(folder, python=python) for _ in range(10)] == [1] * 10
    assert repro(folder, "--serial", "--seconds", "3", python=python) == 0


@pytest.mark.parametrize("symptom", [*list(SYMPTOMS)[:-1], pytest.param("hang", marks=pytest.mark.slow)])
def test_the_script_shows_each_symptom_and_its_control_does_not(found, symptom, request):
    case = request.getfixturevalue("awkward") if symptom == "wrong-output" else found(*SYMPTOMS[symptom])
    assert (case.verdict, case.symptom) == ("race", symptom)
    tried = manifest_of(case.bundle)["reproduction"]
    assert tried["shown"] == tried["runs"] > 0
    assert tried["shown_serially"] is False


def test_the_script_is_short_and_tells_a_set_up_problem_from_the_failure(awkward, tmp_path):
    folder = unzip(awkward.bundle, tmp_path)
    assert not (folder / "lib").exists()
    assert len((folder / "repro.py").read_text().splitlines()) <= 180
    assert repro(folder, "--serial", "--seconds", "0.3") == 0
    shutil.rmtree(folder / "custom-ops")
    assert repro(folder) == 2


def test_hostile_names_stay_text(awkward, tmp_path):
    folder = unzip(awkward.bundle, tmp_path)
    constants = [node.value for node in ast.walk(ast.parse((folder / "repro.py").read_text())) if hasattr(node, "kind")]
    assert f"out {HOSTILE}" in constants
    assert repro(folder) == 1
    page = MarkdownIt().render((folder / "ISSUE.md").read_text())
    assert "&lt;script&gt;" in page
    assert "script" not in re.sub(r"<code.*?</code>|The script", "", page, flags=re.DOTALL)
    assert page.count("<h1>") == 1


def test_weights_travel_and_the_finders_paths_do_not(awkward):
    with zipfile.ZipFile(awkward.bundle) as archive:
        assert "weights-0.bin" in archive.namelist()
        everything = b"".join(map(archive.read, archive.namelist()))
    for private in ("private-folder", "pytest-of", sys.prefix):
        assert private.encode() not in everything
    assert any("holds your weights and inputs" in note for note in awkward.notes)


def test_replay_finds_the_race_and_a_strangers_library_needs_trust(awkward, tmp_path, monkeypatch):
    status, result = cli_json("replay", awkward.bundle, cwd=tmp_path)
    assert (status, result["cases"][0]["verdict"]) == (1, "race")
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path / "another-user"))
    refused = cli("replay", awkward.bundle, cwd=tmp_path)
    assert refused.returncode == 2
    assert "--trust" in refused.stderr


@pytest.mark.slow
def test_a_finding_of_the_native_loop_replays(found, tmp_path):
    status, result = cli_json("replay", found("shared-scratch", "native-values").bundle, cwd=tmp_path)
    assert (status, result["cases"][0]["verdict"]) == (1, "race")


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["native-values", "ort-bytes", "global-thread-pool", "shared-initializers"])
def test_findings_of_the_c_api_and_of_arrangements_shrink_and_get_workarounds(find, scenario, tmp_path):
    # One session shares its kernel's scratch, and several share only what is static.
    fault, operator = ("shared-scratch", "SharedScratch") if "native" in scenario else ("shared-static", "SharedStatic")
    bundle = find(planted.chain_model([fault], 4, tmp_path), scenario).bundle
    status, shrunk = cli_json("shrink", bundle, "--time", "40s", "--out", tmp_path, cwd=tmp_path)
    assert (status, shrunk["operator"]) == (0, operator)
    _, tried = cli_json("workarounds", bundle, "--time", "15s", cwd=tmp_path)
    assert {one["name"]: one["outcome"] for one in tried["workarounds"]}["a lock"] == "helps"


def test_the_stored_bundle_of_format_1_replays(tmp_path):
    stored = ROOT / "tests" / "stored" / "bundle-format-1.zip"
    status, result = cli_json("replay", stored, "--python", sys.executable, "--time", "0.5s", cwd=tmp_path)
    assert result["cases"][0]["calls"] > 0
    assert status in (0, 3)  # Its defect was fixed in 1.20; so short a time may not give enough calls to say so.


@pytest.mark.slow
def test_shrinking_names_the_operator_and_random_data_keeps_the_failure(awkward, tmp_path):
    original = Path(awkward.bundle).read_bytes()
    status, shrunk = cli_json(
        "shrink", awkward.bundle, "--random-data", "--time", "10s", "--out", tmp_path, cwd=tmp_path
    )
    assert (status, shrunk["operator"], shrunk["random_data"]) == (0, "SharedScratch", True)
    assert operators(shrunk["bundle"]) == ["SharedScratch"]
    manifest = manifest_of(shrunk["bundle"])
    assert not manifest["holds_user_data"]
    assert len(manifest["values"]) >= 2
    assert manifest["reproduction"]["shown"] > 0
    assert Path(awkward.bundle).read_bytes() == original


def test_a_crash_in_loading_has_a_bundle(tmp_path):
    (tmp_path / "ops.c").write_text("#include <stdlib.h>\nvoid *RegisterCustomOps(void *a, void *b) { abort(); }")
    subprocess.run(["cc", "-shared", "-fPIC", "ops.c", "-o", "ops.so"], cwd=tmp_path, check=True)
    model = save_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    (case,) = ortstress.run(model, custom_ops=tmp_path / "ops.so", out=tmp_path).cases
    assert (case.verdict, case.symptom) == ("serial-fault", "crash")
    assert manifest_of(case.bundle)["reproduction"]["shown"] > 0
    assert cli("replay", case.bundle, cwd=tmp_path).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_each_symptom_shows_ten_times_in_ten(found, symptom, tmp_path):
    shows_ten_times_in_a_fresh_environment(found(*SYMPTOMS[symptom]).bundle, tmp_path)


@pytest.mark.slow
def test_a_chain_of_201_shrinks_to_its_race(find, tmp_path):
    case = find(planted.chain_model(["shared-scratch"], 200, tmp_path))
    _, shrunk = cli_json("shrink", case.bundle, cwd=tmp_path)
    assert shrunk["before"]["nodes"] == 201
    assert shrunk["after"]["nodes"] <= 3
    shows_ten_times_in_a_fresh_environment(shrunk["bundle"], tmp_path)


@pytest.mark.slow
def test_a_race_between_two_nodes_keeps_both(find, tmp_path):
    _, shrunk = cli_json("shrink", find(planted.chain_model(["pair"], 199, tmp_path)).bundle, cwd=tmp_path)
    assert {"PairLeft", "PairRight"} <= set(operators(shrunk["bundle"]))
    assert shrunk["after"]["nodes"] <= 3


@pytest.mark.slow
def test_an_interrupted_shrink_leaves_a_bundle(awkward, tmp_path):
    command = ortstress_command("shrink", awkward.bundle, "--out", tmp_path, "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as shrink:
        shrink.stderr.readline()
        shrink.send_signal(signal.SIGINT)
        shrunk = json.loads(shrink.communicate()[0])
    assert (shrink.returncode, shrunk["complete"]) == (130, False)
    assert repro(unzip(shrunk["bundle"], tmp_path)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("subject", [name for name, one in planted.SUBJECTS.items() if one.symptoms])
def test_the_script_shows_every_planted_fault(find, subject, tmp_path):
    case = find(planted.write_model(subject, tmp_path), None, time=60)
    assert repro(unzip(case.bundle, tmp_path)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("subject", "scenario"), [("lazy-static", "native"), ("regrown-buffer", "nested")])
def test_a_cold_race_that_a_warm_scenario_met_gets_a_script_that_shows_it(find, subject, scenario, tmp_path):
    case = find(planted.write_model(subject, tmp_path), None, time=60)
    with open_bundle(Path(case.bundle), trust=False) as bundle, WorkerPool(Runtime(Path(sys.executable))) as workers:
        finding = revive(bundle, workers, Where(), 1)
        warm = plan_for(finding.experiments.case, *select_scenarios([scenario]), 4)
        write_bundle(replace(finding, plan=warm), tmp_path / "warm.zip", own=False)
    assert repro(unzip(tmp_path / "warm.zip", tmp_path)) == 1


def script_statuses(finding, scenario, tmp_path):
    plan = plan_for(finding.experiments.case, scenario, 4)
    write_bundle(replace(finding, plan=plan), tmp_path / "one.zip", try_it=False, own=False)
    folder = unzip(tmp_path / "one.zip", tmp_path / scenario.name)
    return [repro(folder, "--seconds", "0.5", *flag) for flag in ([], ["--serial"])]


@pytest.mark.slow
def test_the_script_of_every_arrangement_shows_a_race_that_the_process_shares(find, tmp_path):
    model = onnx.load(planted.chain_model(["pair"], 4, tmp_path))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full((4, 1, 64), 2, np.float32), "two"))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, tmp_path / "m.onnx")
    bundle = Path(find(tmp_path / "m.onnx").bundle)
    with open_bundle(bundle, trust=False) as opened, WorkerPool(Runtime(Path(sys.executable))) as workers:
        finding = revive(opened, workers, Where(), 1)
        finding.experiments.case = replace(finding.experiments.case, session=replace(finding.plan.session, options={}))
        threaded = [one for one in ARRANGEMENTS if one.sharing != "per-process" and not one.on_gpu]
        statuses = {one.name: script_statuses(finding, one, tmp_path) for one in threaded}
    assert statuses == {one.name: [0 if one.locked else 1, 0] for one in threaded}


@pytest.mark.slow
def test_the_rotary_defect_is_bisected_and_worked_around(tmp_path):
    model, inputs = defect("gqa-rotary")
    (case,) = ortstress.run(model, inputs=inputs, ort="1.19.2", scenario="values", seed=1, out=tmp_path).cases
    _, bisected = cli_json("bisect", case.bundle, cwd=tmp_path)
    assert (bisected["first_bad"], bisected["first_fixed"], bisected["last_good"]) == ("1.18.0", "1.20.0", None)
    assert "1.17.3" in [one["version"] for one in bisected["skipped"]]
    _, tried = cli_json("workarounds", case.bundle, cwd=tmp_path)
    outcomes = {one["name"].partition(" (")[0]: one["outcome"] for one in tried["workarounds"]}
    assert [outcomes[name] for name in ("a lock", "the newest release", "arena off")] == ["helps", "helps", "fails"]
    assert cli("replay", case.bundle, "--ort", "1.20.0", cwd=tmp_path).returncode == 0


NESTED = """
g (float[n,64] x) => (float[n,64] y) <int64 turns = {3}, bool yes = {1}, float zero = {0}> {
    a = Neg(x)
    y = Loop<body = body (int64 turn, bool going, float[n,64] state) => (bool on, float[n,64] next) {
        on = Identity(going)
        b = Abs(state)
        top = ReduceMax<keepdims = 0>(b)
        positive = Greater(top, zero)
        next = If<
            then_branch = one () => (float[n,64] taken) { c = Neg(b) d = PLANTED(c) taken = Neg(d) },
            else_branch = other () => (float[n,64] left) { left = Neg(b) }
        >(positive)
    }>(turns, yes, a)
}"""


@needs_interleaver
@pytest.mark.slow
def test_shrinking_cuts_into_control_flow(tmp_path, planted_library):
    model = onnx.load(save_model(tmp_path / "nested.onnx", NESTED))
    alone = onnx.load(planted.write_model("shared-scratch", tmp_path))
    node = next(one for one in all_nodes(model.graph.node) if one.op_type == "PLANTED")
    node.op_type, node.domain = alone.graph.node[0].op_type, alone.graph.node[0].domain
    node.attribute.extend(alone.graph.node[0].attribute)
    model.opset_import.append(planted.models.DOMAIN)
    onnx.save(model, tmp_path / "nested.onnx")
    keywords = {"custom_ops": planted_library, "scenario": "interleave", "workarounds": False, "seed": 1}
    (case,) = ortstress.run(tmp_path / "nested.onnx", out=tmp_path, **keywords).cases
    _, shrunk = cli_json("shrink", case.bundle, cwd=tmp_path)
    assert shrunk["before"]["nodes"] == 11
    assert operators(shrunk["bundle"]) == ["SharedScratch"]
