"""Races that take more than two callers, a long history, a wait, a helper thread, or memory outside the heap."""

import re

import pytest

import planted
from ortstress.api import Run
from ortstress.config.settings import check_settings
from planted.subjects import SCHEDULED_RACES
from support import needs_interleaver

pytestmark = needs_interleaver

#: One of each kind is in the quick suite.
QUICK = {"mapped-scratch", "three-slots", "every-hundredth", "lost-wake-up", "counted-pieces", "own-thread"}
QUICK |= {"summed-rows", "packed-at-load"}
RACES = [
    pytest.param(subject, id=subject.name, marks=[pytest.mark.slow] * (subject.name not in QUICK))
    for subject in SCHEDULED_RACES
    if not subject.held_out
]


@pytest.mark.parametrize("subject", RACES)
def test_a_schedule_finds_the_race_and_its_twin_is_clean(subject, planted_library, tmp_path):
    given = {"custom_ops": planted_library, "out": tmp_path, "seed": 1, "scenario": "interleave"}
    settings = check_settings({**given, "shape": "x=2..16,64"})
    models = [planted.write_model(name, tmp_path) for name in (subject.name, f"{subject.name}-twin")]
    racy, twin = Run([(model, settings) for model in models], settings, bundles=False).execute().cases
    assert (racy.verdict, racy.symptom in subject.symptoms) == ("race", True), racy.reason
    assert re.fullmatch(r"\w+ \(\w+\.c:\d+\)", racy.location)
    assert racy.finding.control.failures == 0
    assert twin.verdict == "clean", twin.reason
