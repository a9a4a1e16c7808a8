"""The interleaving detector beside shared mappings, open files, other allocators and libraries of any name."""

import functools
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import planted
from ortstress.api import Run
from ortstress.config.settings import check_settings
from ortstress.judge.case import on_case
from ortstress.results.explain import headline
from ortstress.results.records import ScenarioResult
from ortstress.runtime.native import find_or_build, why_missing
from ortstress.worker.native import building
from planted.models import write_subject
from planted.subjects import MILLISECOND, look_alike, race, twin
from support import needs_interleaver

pytestmark = needs_interleaver

ALIGNED = race("aligned-scratch", ["AlignedScratch"], ["wrong-output"], 0)
RACES = [
    ALIGNED,
    race("shared-mapping", ["SharedMapping"], ["wrong-output"], MILLISECOND),
    race("nameless-journal", ["NamelessJournal"], ["wrong-output"], 0),
    race("named-journal", ["NamedJournal"], ["wrong-output"], 0),
    race("torn-size", ["TornSize"], ["error"], 0),
]
SUBJECTS = [*RACES, *map(twin, RACES), look_alike("spill-file", "SpillFile", "clean"), planted.SUBJECTS["lazy-static"]]
SLOW = ("nameless-journal", "named-journal", "lazy-static")
CLEAN_HAMMER = ScenarioResult("values", "clean", "no failure", excluded_rate=1e-4)


def judged(subjects, library, folder, **given):
    given = {"custom_ops": library, "out": folder, "seed": 1, "scenario": "interleave", "time": 600, **given}
    settings = check_settings({**given, "shape": "x=2,64"})
    return Run([(write_subject(one, folder), settings) for one in subjects], settings, bundles=False).execute().cases


def launcher(folder, words):
    (folder / "python").write_text(f'#!/bin/sh\nexec {words} {shlex.quote(sys.executable)} "$@"\n')
    (folder / "python").chmod(0o755)
    return folder / "python"


@pytest.fixture(scope="module")
def cases(planted_library, tmp_path_factory):
    """One run for the quick subjects and one for the slow. The library's name and folder are like ORT's and numpy's."""
    folder = tmp_path_factory.mktemp("surroundings") / "numpy"
    folder.mkdir()
    library = shutil.copy(planted_library, folder / "libonnxruntime_planted.so")

    @functools.cache
    def of_group(is_slow):
        subjects = [one for one in SUBJECTS if (one.name in SLOW) == is_slow]
        return dict(zip((one.name for one in subjects), judged(subjects, library, folder), strict=True))

    return lambda name: of_group(name in SLOW)[name]


@pytest.mark.parametrize(
    "subject", [pytest.param(one, id=one.name, marks=[pytest.mark.slow] * (one.name in SLOW)) for one in SUBJECTS]
)
def test_each_subject_gets_its_verdict(cases, subject):
    case = cases(subject.name)
    assert case.verdict == subject.verdict, case.reason
    assert case.symptom in (subject.symptoms or {None})
    if subject.verdict == "clean":
        assert case.switch_points.tried == case.switch_points.total > 0
    elif subject.name != "named-journal":  # The others keep a copy for each trial, and only copies repeat a schedule.
        assert 2 * case.finding.failures == case.finding.calls


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 12))
def test_correct_code_beside_shared_state_is_clean_on_every_seed(planted_library, tmp_path, seed):
    correct = [one for one in SUBJECTS if one.verdict == "clean"]
    assert {case.verdict for case in judged(correct, planted_library, tmp_path, seed=seed)} == {"clean"}


@pytest.mark.parametrize("by", [pytest.param("environment", marks=pytest.mark.slow), "launcher"])
def test_it_runs_with_another_allocator_preloaded(planted_library, tmp_path, monkeypatch, by):
    source, allocator = Path(__file__).with_name("allocator.c"), tmp_path / "liballocator.so"
    subprocess.run(["cc", "-O2", "-fno-builtin", "-shared", "-fPIC", source, "-o", allocator], check=True)
    python = launcher(tmp_path, f"env LD_PRELOAD={allocator}") if by == "launcher" else None
    if by == "environment":
        monkeypatch.setenv("LD_PRELOAD", str(allocator))
    found = judged([ALIGNED, twin(ALIGNED)], planted_library, tmp_path, python=python)
    assert [case.verdict for case in found] == ["race", "clean"], [case.reason for case in found]


def test_the_verdicts_line_says_that_it_could_not_run(planted_library, tmp_path):
    python = launcher(tmp_path, "env -u LD_PRELOAD -u ORTSTRESS_PRELOAD")
    given = {"python": python, "scenario": ["interleave", "values"], "time": 0.1}
    (case,) = judged([twin(ALIGNED)], planted_library, tmp_path, **given)
    assert "the interleaving detector could not run: --python must pass the environment on" in headline(case)


def test_the_verdicts_line_says_that_it_did_not_finish(cases):
    (explored,) = cases("aligned-scratch-twin").scenarios
    partly = replace(explored, verdict="inconclusive", switch_points=replace(explored.switch_points, tried=1))
    not_run = ScenarioResult("interleave", "inconclusive", "not run, for lack of --time")
    lines = [headline(on_case("m", "cpu", [one, CLEAN_HAMMER], ["values"])) for one in (explored, partly, not_run)]
    assert ["the interleaving detector did not finish" in line for line in lines] == [False, True, True]


def test_a_schedule_that_always_runs_out_of_memory_is_neither_a_race_nor_clean(planted_library, tmp_path):
    (case,) = judged([look_alike("room-for-one", "RoomForOne", "inconclusive")], planted_library, tmp_path)
    beside_the_hammer = on_case("m", "cpu", [*case.scenarios, CLEAN_HAMMER], ["values"])
    assert (case.verdict, beside_the_hammer.verdict) == ("inconclusive", "inconclusive")
    assert "memory ran out" in beside_the_hammer.reason


def test_a_death_before_the_stop_is_not_the_schedules(planted_library, tmp_path):
    subject = look_alike("dies-late", "DiesOnALateThread", "unsupported")
    (case,) = judged([subject], planted_library, tmp_path)
    assert (case.verdict, case.scenarios[0].failure) == ("unsupported", None)
    assert "before a call came to its stop" in case.reason


@pytest.mark.parametrize("name", building.SOURCES)
def test_our_c_compiles_without_a_warning(name, tmp_path):
    building.build(name, ["cc", "-Werror"], tmp_path / "library.so")
    assert (tmp_path / "library.so").stat().st_size


def test_a_compilers_complaint_is_passed_on(tmp_path, monkeypatch, request):
    (tmp_path / "broken.h").write_text("int no_semicolon }\n")
    monkeypatch.setenv("CC", f"cc -include {tmp_path / 'broken.h'}")
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path))
    monkeypatch.setattr(building, "SHIPPED", tmp_path)
    find_or_build.cache_clear()
    request.addfinalizer(find_or_build.cache_clear)
    assert "broken.h:1" in why_missing("loop")
    assert "no C compiler" not in why_missing("loop")
