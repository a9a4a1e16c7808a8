"""The stored format, and that no finished case is lost."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from ortstress.api import Run, Silent
from ortstress.config.settings import check_settings
from ortstress.errors import SetupError
from ortstress.followup.bundle.read import open_bundle
from ortstress.protocol.schedules import Choice, Schedule, Stop
from ortstress.results.explain import explain_case
from ortstress.results.store import load_result, new_run_folder, result_schema
from support import ROOT, cli, cli_json, manifest_of, ortstress_command
from unit.report.nights import STORED

SCHEMA = json.loads((ROOT / "docs" / "result.schema.json").read_text())
QUICK = ("--scenario", "values", "--seed", 1, "--no-workarounds")


def test_the_published_schema_is_current():
    assert result_schema() == SCHEMA, "run: python scripts/write_schema.py"


def test_a_stored_result_and_its_bundle_still_read():
    jsonschema.validate(json.loads((STORED / "result.json").read_text()), SCHEMA)
    race = load_result(STORED).cases[0]
    assert race.cause == ("cpu", "GroupQueryAttention", "race", "wrong-output")
    with open_bundle(STORED / "gqa-rotary-cpu.zip", trust=False) as bundle:
        assert bundle.manifest.finding.failure.difference == race.finding.failure.difference


def test_a_stored_schedule_of_two_calls_reads_as_a_list_of_choices():
    folder = STORED.with_name("two-call-schedule")
    stored = json.loads((folder / "result.json").read_text())["cases"][0]["scenarios"][0]["failure"]["schedule"]
    race = load_result(folder).cases[0]
    pair = Schedule.of_two(stored["history"], stored["first"], stored["second"], apart=stored["own_session"])
    assert race.finding.schedule == pair.stopped_at(*(Stop(**stop) for stop in stored["stops"]))
    assert "first call (input 0)" in explain_case(race)
    with open_bundle(folder / "gqa-rotary-cpu-shrunk.zip", trust=False) as bundle:
        stops = manifest_of(bundle.path)["finding"]["failure"]["schedule"]["stops"]
        assert bundle.manifest.finding.schedule.choices == (Choice(0, Stop(**stops[0])), Choice(1))


@pytest.mark.slow
def test_a_stored_bundle_of_two_calls_still_replays(tmp_path):
    bundle = STORED.with_name("two-call-schedule") / "gqa-rotary-cpu-shrunk.zip"
    status, document = cli_json("replay", bundle, "--ort", "1.19.2", cwd=tmp_path)
    assert (status, document["cases"][0]["scenarios"][0]["failure"]["schedule"]["choices"][0]["task"]) == (1, 0)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "Cannot read"),
        (b"\0\xff" * 9, "Cannot read"),
        (b"[" * 100_000, "Cannot read"),
        (b"[]", "is no ortstress result"),
        (b'{"format": 1}', "environment: Field required"),
        (b'{"format": 2}', "Upgrade ortstress"),
    ],
    ids=lambda value: repr(value[:14]),
)
def test_a_damaged_file_is_named(tmp_path, content, complaint):
    (tmp_path / "result.json").write_bytes(content)
    with pytest.raises(SetupError, match=complaint) as raised:
        load_result(tmp_path)
    assert str(tmp_path / "result.json") in str(raised.value)


def test_runs_that_start_in_one_second_get_their_own_folders(tmp_path):
    assert len({new_run_folder(tmp_path, "2027-01-01T00:00:00") for _ in range(20)}) == 20


def test_two_runs_into_one_folder_both_store_a_valid_result(tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda model: cli_json("run", model, "--time", 0.1, *QUICK, cwd=tmp_path), ["matmul", "gemm"])
        printed = [document for _, document in runs]
    stored = [json.loads(file.read_text()) for file in tmp_path.glob("results/*/result.json")]
    assert sorted(stored, key=lambda one: one["cases"][0]["name"], reverse=True) == printed
    for document in stored:
        jsonschema.validate(document, SCHEMA)


def test_a_killed_run_leaves_its_finished_cases(tmp_path):
    with subprocess.Popen(ortstress_command("run", "gqa-*", "--time", 8, *QUICK), cwd=tmp_path) as run:
        while run.poll() is None and not any(tmp_path.glob("results/*/result.json")):
            time.sleep(0.02)
        run.kill()
    status, document = cli_json("report", cwd=tmp_path)
    assert (status, "did not finish" in document["problems"][0]) == (3, True)
    assert document["cells"][0]["verdicts"]


def test_a_full_disk_keeps_the_finished_cases_and_says_what_is_lacking(tmp_path):
    """A limit on the size of files makes writes fail part-way as a full disk does, and needs no mount."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class FillsTheDiskAtTheLastSave(Silent):
        def working(self, case, activity):
            if case == "gemm" and activity == "values":
                resource.setrlimit(resource.RLIMIT_FSIZE, ((run.folder / "result.json").stat().st_size, limits[1]))

    settings = check_settings({"time": 0.1, "scenario": "values", "seed": 1, "out": tmp_path})
    run = Run([("matmul", settings), ("gemm", settings)], settings, FillsTheDiskAtTheLastSave())
    try:
        result = run.execute()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [case.name for case in result.cases] == ["matmul", "gemm"]
    assert "could not write" in result.problems[0]
    assert [file.name for file in run.folder.iterdir()] == ["result.json"]
    assert [case.name for case in load_result(run.folder).cases] == ["matmul"]
    assert cli("report", ".", cwd=tmp_path).returncode == 3
