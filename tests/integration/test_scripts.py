"""For every scenario, a bundle's script asks the same things of ORT as the worker does, even with no time at all."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ortstress.cases.inputs.invalid import find_invalid_feeds
from ortstress.cases.targets import Target
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import SCENARIOS, select_scenarios
from ortstress.config.settings import check_settings
from ortstress.followup.bundle.write import write_bundle
from ortstress.followup.reproducer import Reproducer
from ortstress.protocol.evidence import Failure
from ortstress.results.records import ScenarioResult
from ortstress.runtime.interpreters import Runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.jobs import plan_jobs
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import plan_for, with_other_model
from support import save_model

RECORDER = Path(__file__).parents[1] / "recorder"
MODEL = """two (float[n,64] x, float[n,64] z) => (float[n,64] y, float[n,64] sum) {
    sum = Add(x, z)
    y = Softmax(sum)
}"""
BY_DEFAULT = {one.name for one in select_scenarios(())}


def cases():
    for name, scenario in SCENARIOS.items():
        plain = not scenario.options and not scenario.intra_op > 1
        marks = [pytest.mark.gpu_wheel] * scenario.on_gpu + [pytest.mark.slow] * (name not in BY_DEFAULT or not plain)
        if scenario.sharing != "per-process" and not scenario.detector.chooses_schedules:
            yield pytest.param(scenario, marks=marks, id=name)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return tmp_path_factory.mktemp("recorder") / "record"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Scenarios share their case and their workers, as they do in a run."""
    model = save_model(tmp_path_factory.mktemp("model") / "two.onnx", MODEL)
    target = Target("two", model, check_settings({"seed": 1, "shape": "x=4..9,64"}))

    @functools.cache
    def prepared(python, provider):
        workers = pools.enter_context(WorkerPool(Runtime(python)))
        (job,) = plan_jobs(workers, [find_provider(provider)], [target], target.settings)
        case = job.prepare(5)
        case = replace(case, feeds=replace(case.feeds, invalid=find_invalid_feeds(workers, case, case.session)))
        return ModelExperiments(workers, case, 1), describe_environment(job.installation)

    with contextlib.ExitStack() as pools:
        yield prepared


@pytest.mark.parametrize("scenario", list(cases()))
def test_the_script_and_the_worker_make_the_same_calls(scenario, prepared, record, request, tmp_path, monkeypatch):
    python = Path(sys.executable)
    if scenario.on_gpu:
        gpu = request.getfixturevalue("fake_gpu")
        python = gpu.python
        monkeypatch.setenv("LD_LIBRARY_PATH", str(gpu.folder))
    monkeypatch.setenv("PYTHONPATH", str(RECORDER))
    monkeypatch.setenv("RECORD_TO", str(record))
    experiments, environment = prepared(python, "cuda" if scenario.on_gpu else "cpu")
    # The native loop's findings get a script that calls from Python.
    from_python = replace(scenario, options={}) if scenario.call == "native" else scenario
    plan = with_other_model(plan_for(experiments.case, from_python, 3), experiments.case)
    experiments.golden(plan.session)
    record.write_text("")
    assert experiments.run(plan, 0).failure is None
    by_worker = set(record.read_text().splitlines())
    finding = ScenarioResult(scenario.name, "race", "", "error", failure=Failure("error", ""))
    write_bundle(Reproducer(experiments, plan, finding, environment), tmp_path / "bundle.zip", try_it=False, own=False)
    shutil.unpack_archive(tmp_path / "bundle.zip", tmp_path / "bundle")
    record.write_text("")
    command = [python, tmp_path / "bundle" / "repro.py", "--seconds", "0"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr
    by_script = set(record.read_text().splitlines())
    # The script also makes its golden runs, in its main thread.
    assert by_worker <= by_script, by_worker - by_script
    assert all(line.startswith("main: ") for line in by_script - by_worker), by_script - by_worker
    assert by_worker or plan.session.through_c
    if plan.session.shares:  # What a process can set up only once must also suit the control.
        assert subprocess.run([*command, "--serial"], env=os.environ).returncode == 0
