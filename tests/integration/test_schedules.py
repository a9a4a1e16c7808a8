"""What becomes of a race that a schedule shows: its bundle, its replay, its shrinking and its page."""

import sys
import zipfile

import pytest

import ortstress
import planted
from ortstress.runtime.interpreters import choose_runtime
from support import cli, cli_json, defect, manifest_of, needs_interleaver, operators, repro, unzip

pytestmark = needs_interleaver


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def found(planted_library, out):
    """Its stop is before a read, which the script has to prepare for."""
    model = planted.chain_model(["torn-read"], 2, out)
    (case,) = ortstress.run(model, custom_ops=planted_library, time=60, seed=1, out=out).cases
    assert (case.verdict, case.finding.name) == ("race", "interleave")
    return case


def test_the_script_fails_by_its_schedule_and_can_do_without_it(found, tmp_path, capsys):
    tried = manifest_of(found.bundle)["reproduction"]
    assert tried["shown"] == tried["runs"] > 0
    assert tried["shown_serially"] is False
    folder = unzip(found.bundle, tmp_path)
    assert repro(folder, "--seconds", "0") == 1
    assert "in follow_schedule" in capsys.readouterr().out
    assert repro(folder, "--seconds", "0", "--hammer") in (0, 1)  # Luck may meet the race too.
    assert "schedule" not in capsys.readouterr().out.replace(str(folder), "")
    assert (folder / "libinterleave" / "interleave.h").is_file()


def test_the_script_stops_a_thread_of_the_operator_by_its_schedule(tmp_path, capsys):
    (case,) = ortstress.run("scatter-nd-add", scenario="interleave", seed=1, workarounds=False, out=tmp_path).cases
    assert case.finding.schedule.stops_a_helper
    assert repro(unzip(case.bundle, tmp_path), "--seconds", "0") == 1
    assert "in follow_schedule" in capsys.readouterr().out


def test_the_report_and_the_page_show_both_calls(found, out, tmp_path):
    report = zipfile.Path(found.bundle, "ISSUE.md").read_text()
    assert report.index("planted::TornRead 'TornRead_1'\n  fixed = 0") < report.index("**Expected:**")
    assert cli("report", out, "--out", tmp_path, cwd=tmp_path).returncode == 1
    for text in (report, (tmp_path / "report.html").read_text()):
        assert "is stopped before it reads shared memory" in text
        assert text.count("in torn_read (instant_races.c:") == 2


def test_a_workaround_is_judged_by_its_switch_points(found):
    outcomes = {one.name: one.outcome for one in found.workarounds}
    assert outcomes["a session per thread"] == "helps"
    assert "helps" not in (outcomes["arena off"], outcomes["memory pattern off"])


def test_it_replays_and_shrinks_to_its_operator(found, tmp_path):
    status, result = cli_json("replay", found.bundle, cwd=tmp_path)
    assert (status, result["cases"][0]["location"]) == (1, found.location)
    _, shrunk = cli_json("shrink", found.bundle, "--time", "5s", "--out", tmp_path, cwd=tmp_path)
    assert operators(shrunk["bundle"]) == ["TornRead"]
    assert repro(unzip(shrunk["bundle"], tmp_path), "--seconds", "0") == 1


@pytest.mark.slow
def test_the_rotary_defect_replays_every_time_and_is_found_again_on_other_builds(tmp_path):
    model, inputs = defect("gqa-rotary")
    (case,) = ortstress.run(model, inputs=inputs, ort="1.19.2", seed=1, out=tmp_path, workarounds=False).cases
    assert (case.verdict, case.finding.name, case.operator) == ("race", "interleave", "GroupQueryAttention")
    python = choose_runtime("1.19.2", None, []).python
    folder = unzip(case.bundle, tmp_path)
    assert [repro(folder, "--seconds", "0", python=python) for _ in range(20)] == [1] * 20
    assert repro(folder, "--seconds", "1", python=sys.executable) == 0
    _, bisected = cli_json("bisect", case.bundle, cwd=tmp_path)
    assert (bisected["first_bad"], bisected["first_fixed"]) == ("1.18.0", "1.20.0")
    assert cli("replay", case.bundle, "--ort", "1.20.0", "--time", "30s", cwd=tmp_path).returncode == 0
