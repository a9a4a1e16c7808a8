import shutil

import pytest

from support import cli, cli_json
from unit.report.nights import STORED


def test_a_finding_fails_until_it_is_listed(tmp_path):
    shutil.copytree(STORED, tmp_path / "results" / "run")
    status, document = cli_json("report", cwd=tmp_path)
    assert (status, [one["operator"] for one in document["findings"]]) == (1, ["GroupQueryAttention"])
    assert all((tmp_path / file).is_file() for file in document["files"].values())

    assert len(cli_json("known", "--link", "https://example.org/1", cwd=tmp_path)[1]["added"]) == 1
    assert cli_json("known", cwd=tmp_path) == (0, {"added": []})
    done = cli("report", cwd=tmp_path)
    assert (done.returncode, "Passed: no new finding" in done.stdout) == (0, True)
    assert "https://example.org/1" in (tmp_path / "results" / "report.md").read_text()


def test_a_damaged_file_is_named_and_the_others_merge(tmp_path):
    for name in ("good", "cut"):
        shutil.copytree(STORED, tmp_path / name)
    (tmp_path / "cut" / "result.json").write_bytes((STORED / "result.json").read_bytes()[:500])
    _, document = cli_json("report", "good", "cut", cwd=tmp_path)
    assert document["cells"][0]["verdicts"] == {"race": 1, "clean": 1}
    assert ["cut" in problem for problem in document["problems"]] == [True]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "There is no results"),
        (["."], "There is no result under"),
        ([STORED, "--known", "none.toml"], "Cannot read none.toml"),
    ],
)
def test_nothing_to_report_on_is_an_error(tmp_path, words, complaint):
    done = cli("report", *words, cwd=tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True)
