"""What ISSUE.md leads with."""

from dataclasses import replace

import onnx
import pytest

from ortstress.config.scenarios import SCENARIOS
from ortstress.followup.bundle.issue import issue_text
from ortstress.followup.bundle.node import node_text
from ortstress.followup.bundle.read import open_bundle
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.results.records import Workaround
from support import ROOT

PLAN = Plan(SCENARIOS["values"], SessionSpec("model.onnx"), 4)


@pytest.fixture
def rotary():
    with open_bundle(ROOT / "tests" / "stored" / "result-format-1" / "gqa-rotary-cpu.zip", trust=False) as bundle:
        yield bundle


def test_the_node_and_the_clues_come_first_and_old_figures_are_marked(rotary):
    manifest = rotary.manifest
    model, feeds = onnx.load(rotary.file(manifest.model)), [*map(rotary.file, manifest.inputs)]
    arena_off = Workaround(
        "arena off", "fails", "wrong-output on one thread", fails_on_one_thread=True, before_shrinking=True
    )
    node = node_text(model, manifest.finding, manifest.operator, feeds)
    lead = issue_text(replace(manifest, node=node, workarounds=(arena_off,)), PLAN).partition("**Expected:**")[0]
    assert "do_rotary = 1" in lead
    assert "with arena off, it gives wrong-output on one thread (before shrinking)" in lead


def test_a_fault_of_threads_that_take_turns_is_not_said_to_be_on_one_thread(rotary):
    serial = replace(rotary.manifest, finding=replace(rotary.manifest.finding, verdict="serial-fault"))
    assert "with one call at a time" in issue_text(serial, PLAN).splitlines()[0]
