import configparser
import json
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT, cli, cli_json


def output(*command, **keywords):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True, **keywords).stdout


def test_every_cell_has_one_ort_one_provider_and_one_kind_of_runner():
    cells = configparser.ConfigParser(interpolation=None)
    cells.read_string(output(sys.executable, "-m", "tox", "config", "-k", "deps", "commands", "labels"))
    for name in cells.sections():
        cell, provider = cells[name], name.split("-")[1]
        assert cell["deps"].count("onnxruntime") == 1, name
        assert cell["commands"].count(f"--ep {provider}") == cell["commands"].count("pytest") == 1, name
        assert len(set(cell["labels"].split()) - {"local"}) == 1, name
    assert len(cells.sections()) > 10


@pytest.mark.slow
@pytest.mark.parametrize(("label", "runners"), [("", {"ubuntu-latest"}), ("a100", {"a100"}), ("none", set())])
def test_gpu_cells_are_expected_unless_the_owner_declines_them(label, runners):
    lines = output(sys.executable, "scripts/plan_night.py", "--gpu-runner", label, "--shards", "2").splitlines()
    plan = dict(line.split("=", 1) for line in lines)
    assert {job["runner"] for job in json.loads(plan["jobs"]) if "-cuda-" in job["cell"]} == runners
    assert {job["runner"] for job in json.loads(plan["jobs"]) if "cudasim" in job["cell"]} == {"ubuntu-latest"}
    assert ("--expect=py312-cuda-latest-2of2" in plan["expect"].split()) == bool(runners)


@pytest.mark.slow
@pytest.mark.parametrize(("label", "runners"), [("", set()), ("rtx", {"rtx"})])
def test_directml_runs_only_on_a_runner_that_has_a_gpu(label, runners):
    lines = output(sys.executable, "scripts/plan_night.py", "--windows-gpu-runner", label).splitlines()
    jobs = json.loads(dict(line.split("=", 1) for line in lines)["jobs"])
    assert {job["runner"] for job in jobs if "dml" in job["cell"]} == runners


def test_a_misspelt_cell_is_refused(tmp_path):
    done = cli("nightly", "py311-cpu-lates", "--out", tmp_path, cwd=ROOT)
    assert (done.returncode, "Did you mean py311-cpu-latest?" in done.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="the software adapter is for Linux")
def test_the_printed_webgpu_environment_survives_any_path(tmp_path):
    prefix = tmp_path / "it's $(here)"
    driver = prefix / "share" / "vulkan" / "icd.d" / f"lvp_icd.{os.uname().machine}.json"
    driver.parent.mkdir(parents=True)
    driver.touch()
    script = 'eval "$(scripts/software-webgpu.sh)"; printenv VK_ICD_FILENAMES'
    assert output("sh", "-c", script, env={**os.environ, "ORTSTRESS_LAVAPIPE": str(prefix)}) == f"{driver}\n"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint():
    output("actionlint")


@pytest.mark.slow
def test_a_night_fails_on_a_real_race_until_it_is_known(tmp_path):
    known = tmp_path / "known.toml"
    known.touch()
    night = ("nightly", "py311-cpu-ort1.19.2", "--models", "gqa-rotary", "--seed", 1, "--out", tmp_path)
    status, document = cli_json(*night, "--known", known, cwd=ROOT)
    assert (status, document["findings"][0]["operator"]) == (1, "GroupQueryAttention")
    assert cli("known", tmp_path, "--known", known, cwd=tmp_path).returncode == 0
    assert cli(*night, "--known", known, cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_a_cell_whose_provider_is_missing_fails_the_night(tmp_path):
    status, document = cli_json("nightly", "py311-cuda-wheel", "--ort", "onnxruntime", "--out", tmp_path, cwd=ROOT)
    assert (status, len(document["missing"])) == (2, 1)
