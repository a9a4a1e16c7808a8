import shutil
from dataclasses import replace

import pytest

from ortstress.report.build import build_report, write_report
from unit.report.nights import CLEAN, RACE, clean, hostile_race, store, store_ten_thousand

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")]
ROWS = "#grid tbody tr:visible"


@pytest.fixture
def page():
    """It fails the test on any script error, dialog or use of the network."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, surprises = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda request: request.url.startswith("file:") or surprises.append(request))
        yield page
    assert not surprises


def show(page, folder):
    page.goto(write_report(build_report([folder], []), folder)["html"].as_uri())


def test_filters_narrow_the_grid_and_a_case_opens_its_finding(page, tmp_path):
    store(tmp_path / "old", RACE, replace(RACE, name="second"), CLEAN)
    store(tmp_path / "new", clean("gqa-rotary"), CLEAN, release="1.32.0")
    show(page, tmp_path)
    page.select_option("#kind", "new")
    assert page.locator(f"{ROWS} th").all_inner_texts() == ["gqa-rotary", "second"]
    page.locator(f"{ROWS} a").last.click()
    assert page.locator("#f1 .thread:visible").count() == 4
    assert page.locator("#f1 .profile i").first.is_visible()
    page.select_option("#release", "1.32.0")
    assert page.locator(ROWS).count() == 0
    page.select_option("#kind", "")
    page.fill("#name", "MAT")
    assert page.locator(f"{ROWS} td:visible").count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_hostile_names_stay_text_and_fit_a_phone(page, tmp_path, scheme):
    store(tmp_path / "a", hostile_race(), clean("x" * 300))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    show(page, tmp_path)
    assert "<img src=x" in page.inner_text(".finding strong")
    assert page.locator("html").bounding_box()["width"] == page.evaluate("document.documentElement.scrollWidth")


def test_ten_thousand_cases_come_a_page_at_a_time(page, tmp_path):
    store_ten_thousand(tmp_path)
    show(page, tmp_path)
    assert page.inner_text("#shown") == "100 of 1,000 models"
    page.click("#more")
    assert page.inner_text("#shown") == "600 of 1,000 models"
    page.fill("#name", "model-999")
    assert page.locator(ROWS).count() == 1
