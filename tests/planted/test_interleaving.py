"""The interleaving detector on races that luck does not find, and on correct code that looks like them."""

import re
import shlex
import sys

import pytest

import ortstress
import planted
from ortstress.api import Run
from ortstress.config.settings import check_settings
from ortstress.results.explain import explain_case
from planted.subjects import HARMLESS_WRITES, INSTANT_RACES
from support import needs_interleaver

pytestmark = needs_interleaver

INSTANT = [subject.name for subject in INSTANT_RACES if not subject.held_out]
#: By the function that each is in.
RACES = {name: name.replace("-", "_") for name in (*INSTANT, "lock-order", "released-workspace")}
RACES["lazy-static"] = "apply_lazy_weight"
CORRECT = [*(f"{name}-twin" for name in (*INSTANT, "lock-order")), *(subject.name for subject in HARMLESS_WRITES)]
SUSPECTS = {"plain-counter": ["plain_counter"], "same-value": ["same_value"]}


@pytest.fixture(scope="module")
def cases(planted_library, tmp_path_factory):
    """One run for all, as starting workers is most of the time. It ends when every switch point has been tried."""
    folder = tmp_path_factory.mktemp("interleaved")
    given = {"custom_ops": planted_library, "out": folder, "seed": 1, "scenario": "interleave", "time": 600}
    settings = check_settings({**given, "shape": "x=2..16,64"})
    names = [*RACES, *CORRECT]
    result = Run([(planted.write_model(name, folder), settings) for name in names], settings, bundles=False).execute()
    return dict(zip(names, result.cases, strict=True))


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found_with_its_place_and_fails_every_time(cases, name):
    case = cases[name]
    assert case.verdict == "race", case.reason
    assert case.symptom in planted.SUBJECTS[name].symptoms
    assert re.fullmatch(rf"{RACES[name]} \(\w+\.c:\d+\)", case.location)
    assert case.finding.failure.operator == planted.SUBJECTS[name].operators[0]
    assert 2 * case.finding.failures == case.finding.calls
    assert (case.finding.control.failures, case.finding.episodes) == (0, 2)


def test_check_then_act_takes_two_stops_and_is_shown_in_two_columns(cases):
    case = cases["check-then-act"]
    rows = [line.split(" |") for line in explain_case(case).splitlines() if " |" in line]
    actions = [(int(not left.strip()), (left + right).strip()) for left, right in rows[1:]]
    assert [(call, text) for call, text in actions if not text.startswith(("in ", "from "))] == [
        (0, "is stopped before it writes shared memory"),
        (1, "writes the same address"),
        (1, "is stopped after it writes shared memory"),
        (0, "returns"),
        (1, "returns a wrong output"),
    ]


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_clean_and_only_plain_unguarded_writes_are_suspects(cases, name):
    case = cases[name]
    assert case.verdict == "clean", case.reason
    assert case.switch_points.tried == case.switch_points.total > 0
    assert [one.location.partition(" ")[0] for one in case.suspects] == SUSPECTS.get(name, [])


def test_the_arenas_tensors_and_statics_that_are_set_up_once_are_not_shared_memory(tmp_path):
    settings = check_settings({"out": tmp_path, "seed": 1, "scenario": "interleave", "time": 120})
    for case in Run([(name, settings) for name in ("conv-2d", "gqa-rotary")], settings).execute().cases:
        assert (case.verdict, case.suspects) == ("clean", ())
        assert case.switch_points.total < 100


def test_a_launcher_that_sets_its_own_library_path_still_gets_the_detector(tmp_path):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH=/nowhere exec {shlex.quote(sys.executable)} "$@"\n')
    launcher.chmod(0o755)
    (case,) = ortstress.run("op-add", python=launcher, scenario="interleave", time=120, out=tmp_path).cases
    assert (case.verdict, case.switch_points.tried > 0) == ("clean", True)
