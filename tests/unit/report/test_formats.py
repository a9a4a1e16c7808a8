import shlex
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from ortstress.protocol.evidence import Span
from ortstress.report.build import build_report, write_report
from ortstress.report.pictures import Stretch, stretches, timeline
from unit.report.nights import CLEAN, HOSTILE, RACE, STORED, hostile_race, store, without_verdict


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def written(tmp_path, *folders, **keywords):
    files = write_report(build_report(folders, [], **keywords), tmp_path / "report")
    return {kind: file.read_text(encoding="utf-8") for kind, file in files.items()}


def test_names_and_logs_stay_text_in_every_format(tmp_path):
    cases = hostile_race(), without_verdict(HOSTILE, "inconclusive", ep=HOSTILE)
    texts = written(tmp_path, store(tmp_path / "a", *cases, command=HOSTILE, problems=(HOSTILE,)), expected=[HOSTILE])
    names = [tag for tag, _ in tags(texts["html"])]
    assert (names.count("img"), names.count("script")) == (0, 1)
    markdown = [tag for tag, _ in tags(MarkdownIt().enable("table").render(texts["markdown"]))]
    assert not {"img", "a", "em"} & set(markdown)
    assert (markdown.count("h1"), markdown.count("td")) == (1, 6)
    assert "<img src=x" in ElementTree.fromstring(texts["junit"]).find(".//failure/..").get("name")
    assert not any("\x1b" in text for text in texts.values())


def test_junit_skips_only_what_could_not_run(tmp_path):
    folder = store(
        tmp_path / "a", RACE, CLEAN, without_verdict("m", "unsupported"), without_verdict("n", "inconclusive")
    )
    root = ElementTree.fromstring(written(tmp_path, folder, expected=["cuda"])["junit"])
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["5", "1", "2", "1"]
    assert root.find(".//testcase[@name='n']/error").get("type") == "inconclusive"


@pytest.mark.parametrize("home", ["run", "sibling"])
@pytest.mark.parametrize("recorded", ["/gone/sibling/a #1.zip", "D:\\gone\\sibling\\a #1.zip"])
def test_a_bundle_is_linked_relatively_after_a_move(tmp_path, home, recorded):
    store(tmp_path / "moved" / "run", replace(RACE, bundle=recorded))
    (tmp_path / "moved" / home).mkdir(exist_ok=True)
    shutil.copy(next(STORED.glob("*.zip")), tmp_path / "moved" / home / "a #1.zip")
    links = [
        attributes["href"] for tag, attributes in tags(written(tmp_path, tmp_path / "moved")["html"]) if tag == "a"
    ]
    assert [unquote(link) for link in links if "#" not in link] == [f"../moved/{home}/a #1.zip"]


def test_the_replay_pins_the_release_that_ran(tmp_path):
    report = build_report([store(tmp_path / "a", CLEAN, command="ortstress run --ort latest", release="1.31.0")], [])
    assert shlex.split(report.runs[0].replay)[-2:] == ["--ort", "onnxruntime==1.31.0"]


@pytest.mark.parametrize(
    ("name", "command", "added"),
    [
        ("app.py:make", "ortstress run app.py:make", ""),
        ("shop.app:Server (2)", "pytest tests", ""),
        ("m.onnx", "ortstress run m.onnx --custom-ops ops.py", ""),
        ("m.onnx", "ortstress run m.onnx --custom-ops libops.so", " --ort onnxruntime==1.31.0"),
        ("ai.onnx::Add", "pytest -m stress", " --ortstress-ort onnxruntime==1.31.0"),
        ("app.py:make", "ortstress run app.py:make --ort 'latest scipy'", " --ort 'onnxruntime==1.31.0 scipy'"),
    ],
)
def test_the_replay_keeps_the_users_packages(tmp_path, name, command, added):
    report = build_report([store(tmp_path / "a", replace(CLEAN, name=name), command=command, release="1.31.0")], [])
    assert report.runs[0].replay == command + added


def test_the_timeline_keeps_to_the_failing_call_and_every_thread():
    picture = timeline([Span(0, 3, 0, 1, failed=True), Span(1, 4, 0.5, 100), Span(1, 5, -1, -0.1), Span(2, 6, 50, 51)])
    assert {thread: [bar.overlaps for bar in bars] for thread, bars in picture.threads.items()} == {
        0: [True],
        1: [True, False],
        2: [],
    }
    assert picture.failing.width > 15
    assert timeline([Span(0, 0, 0, 0, failed=True)]).failing.width == 0


def test_stretches_join_equal_neighbours():
    assert stretches([0, 1, 1, 0.5]) == [Stretch(25, 50, 1), Stretch(75, 25, 0.5)]
