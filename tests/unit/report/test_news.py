"""What fails a night, and what does not."""

from dataclasses import replace

import pytest

from ortstress.report.build import build_report
from ortstress.report.known import Known
from unit.report.nights import CLEAN, RACE, clean, store, without_verdict

GQA = Known(
    ep="cpu",
    operator="GroupQueryAttention",
    symptom="wrong-output",
    releases=">=1.18,<1.20",
    models="gqa-rotary",
    scenarios="values",
    rate=0.001,
)


def standings(report):
    return [finding.standing for finding in report.findings]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 0),
        ({"ep": "CPUExecutionProvider"}, 0),
        ({"releases": ["1.16.3", "1.19.*"]}, 0),
        ({"operator": "*"}, 0),
        ({"operator": "*", "scenarios": "per-thread"}, 1),
        ({"ep": "cuda"}, 1),
        ({"operator": "MatMul"}, 1),
        ({"symptom": "crash"}, 1),
        ({"releases": "<1.19"}, 1),
    ],
)
def test_only_the_listed_fingerprint_is_known(tmp_path, change, status):
    report = build_report([store(tmp_path / "a", RACE, CLEAN)], [Known(**{**GQA.model_dump(), **change})])
    assert (report.exit_status, standings(report)) == (status, ["new" if status else "known"])


def test_a_finding_is_new_on_a_release_that_is_not_listed(tmp_path):
    store(tmp_path / "old", RACE)
    store(tmp_path / "pre", RACE, release="1.33.0.dev20270101")
    report = build_report([tmp_path], [GQA])
    assert (report.exit_status, standings(report)) == (1, ["new", "known"])


@pytest.mark.parametrize(
    ("case", "release", "fixed"),
    [
        (clean("gqa-rotary"), "1.19.2", True),
        (clean("gqa-rotary", excluded_rate=0.01), "1.19.2", False),
        (clean("gqa-rotary", scenario="shapes"), "1.19.2", False),
        (clean("matmul"), "1.19.2", False),
        (clean("gqa-rotary"), "1.20.0", False),
    ],
)
def test_possibly_fixed_takes_enough_calls_of_the_kind_that_failed(tmp_path, case, release, fixed):
    report = build_report([store(tmp_path / "a", case, release=release)], [GQA])
    assert (report.exit_status, bool(report.fixes)) == (0, fixed)


def test_one_clean_run_does_not_fix_what_another_run_shows(tmp_path):
    store(tmp_path / "a", clean("gqa-rotary"))
    store(tmp_path / "b", RACE)
    assert not build_report([tmp_path], [GQA]).fixes


def test_changes_are_marked_when_latest_moves_on(tmp_path):
    before = store(tmp_path / "before", RACE, clean("other"), clean("same"))
    store(tmp_path / "now", clean("gqa-rotary"), replace(RACE, name="other"), clean("same"), release="1.20.0")
    (entries,) = build_report([tmp_path], [], since=[before]).cells.values()
    assert [(one.standing, one.was) for one in entries] == [("fixed", "race"), ("new", "clean"), (None, None)]


@pytest.mark.parametrize(
    ("expected", "missing"),
    [
        ("cpu", False),
        ("py311-cpu-latest", False),
        ("cuda", True),
        ("py312-cpu-latest", True),
        ("py311-cuda-latest", True),
        ("py311-webgpu-latest", True),
    ],
)
def test_an_expected_cell_must_have_run_its_own_provider(tmp_path, expected, missing):
    store(tmp_path / "py311-cpu-latest" / "run", CLEAN)
    store(tmp_path / "py311-cuda-latest" / "run", CLEAN)
    store(tmp_path / "py311-webgpu-latest" / "run", without_verdict("matmul", "unsupported", ep="webgpu"))
    assert (build_report([tmp_path], [], expected=[expected]).exit_status == 2) == missing


def test_a_night_with_no_folder_at_all_is_reported(tmp_path):
    assert build_report([tmp_path / "none"], [], expected=["cuda"]).headline == "Failed: 1 missing cell"


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [(["inconclusive"], 0), (["unsupported"] * 5, 0), (["inconclusive"] * 2, 3)],
)
def test_a_cell_must_mostly_reach_verdicts(tmp_path, verdicts, status):
    cases = [without_verdict(f"m{n}", verdict) for n, verdict in enumerate(verdicts)]
    assert build_report([store(tmp_path / "a", CLEAN, *cases)], []).exit_status == status


@pytest.mark.parametrize("fields", [{"complete": False}, {"problems": ("a test has no result",)}])
def test_an_unfinished_run_is_not_green(tmp_path, fields):
    assert build_report([store(tmp_path / "a", CLEAN, **fields)], []).exit_status == 3


def test_a_failure_without_a_control_fails_unless_known(tmp_path):
    scenarios = (replace(RACE.finding, verdict="inconclusive"),)
    folder = store(tmp_path / "a", replace(RACE, verdict="inconclusive", operator=None, scenarios=scenarios))
    assert [build_report([folder], known).exit_status for known in ([], [GQA])] == [3, 0]


def test_a_folder_given_twice_counts_once(tmp_path):
    assert len(build_report([store(tmp_path / "a", CLEAN), tmp_path], []).runs) == 1
