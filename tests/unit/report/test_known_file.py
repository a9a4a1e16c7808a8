import pytest

from ortstress.errors import SetupError
from ortstress.report.accept import entries_for
from ortstress.report.build import build_report
from ortstress.report.known import add_known, read_known
from support import ROOT
from unit.report.nights import RACE, hostile_race, store

ENTRY = '[[finding]]\nep = "cpu"\noperator = "Conv"\nsymptom = "crash"\nreleases = "1.20"\n'


def test_the_projects_own_file_is_valid():
    read_known(ROOT / "results" / "known-findings.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "known.toml").write_bytes(ENTRY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_known(tmp_path / "known.toml")[0].affects("cpu", "1.20.0")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (ENTRY.replace('"1.20"', "1.20"), "finding 1: releases 1.2: put the version in quotes"),
        (ENTRY.replace('"1.20"', '"1.18 to 1.20"'), "or a range such as"),
        (ENTRY.replace('"1.20"', '""'), "give a version"),
        (ENTRY + ENTRY.replace("symptom", "symtom"), "finding 2: there is no key symtom. Did you mean symptom"),
        (ENTRY.replace("cpu", "openvion"), "give the provider as the report names it"),
        (ENTRY.replace("crash", "segfault"), "it should be 'wrong-output'"),
        (ENTRY.replace('ep = "cpu"', ""), "ep is missing"),
        (ENTRY.replace("[[finding]]", "[finding]"), r"start each entry with the line \[\[finding\]\]"),
        (ENTRY.replace("finding", "findings"), "findings is outside one"),
        (ENTRY + 'link = "javascript:alert(1)"', "starts with https://"),
        (ENTRY + "oops", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, complaint):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(SetupError, match=complaint):
        read_known(tmp_path / "known.toml")


def test_adding_keeps_comments_and_takes_any_name(tmp_path):
    file, folder = tmp_path / "known.toml", store(tmp_path / "a", RACE, hostile_race())
    file.write_text(f"# ours\n{ENTRY}# last")
    add_known(file, entries_for(build_report([folder], []), (), (), ""))
    assert file.read_text(encoding="utf-8").startswith(f"# ours\n{ENTRY}# last\n")
    assert build_report([folder], read_known(file)).exit_status == 0


@pytest.mark.parametrize(
    ("only", "releases", "complaint"),
    [
        (["gqa-rotry"], [], "Did you mean gqa-rotary"),
        ([], [">=1.20"], "leaves out 1.19.2"),
        ([], ["new"], "--releases"),
    ],
)
def test_a_choice_that_would_add_nothing_useful_is_refused(tmp_path, only, releases, complaint):
    with pytest.raises(SetupError, match=complaint):
        entries_for(build_report([store(tmp_path / "a", RACE)], []), only, releases, "")
