"""The report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import hashlib
import os
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from ortstress.report import pictures
from ortstress.report.model import Cell, Entry, Report
from ortstress.results import explain, places
from ortstress.results.records import VERDICTS, ScenarioResult
from ortstress.wording import count, one_in, printable

#: Rows shown at first. Laying out thousands at once is what makes a page slow.
PAGE = 100
#: A verdict is told by its sign and its word, and only then by its colour.
_SIGNS = {"race": "✖", "serial-fault": "▲", "inconclusive": "?", "unsupported": "∅", "clean": "✓"}


def render_page(report: Report, folder: Path) -> str:
    """``folder`` is where the page will lie, for the links to bundles."""

    def bundle_link(entry: Entry) -> str | None:
        bundle = entry.run.bundle_of(entry.case)
        if bundle is None:
            return None
        try:
            return quote(os.fsencode(os.path.relpath(bundle, folder).replace(os.sep, "/")))
        except ValueError:  # On another drive.
            return bundle.as_uri()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str and not value.isprintable() else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        explain=explain,
        places=places,
        pictures=pictures,
        count=count,
        one_in=one_in,
        bundle_link=bundle_link,
        facts=_facts,
    )
    failures = [entry for finding in report.findings for entry in finding.entries]
    script = _asset("report.js")
    return environment.get_template("report.html.j2").render(
        report=report,
        rows=_rows(report),
        anchors={entry: f"f{number}" for number, entry in enumerate(failures)},
        signs=_SIGNS,
        verdicts=VERDICTS,
        page=PAGE,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _rows(report: Report) -> list[tuple[str, dict[Cell, Entry]]]:
    """News first. Of several runs of one case in one cell, the gravest is shown."""
    rows: dict[str, dict[Cell, Entry]] = defaultdict(dict)
    for cell, entries in report.cells.items():
        for entry in sorted(entries, key=lambda entry: entry.urgency):
            rows[entry.case.name].setdefault(cell, entry)
    return sorted(rows.items(), key=lambda row: (min(entry.urgency[0] for entry in row[1].values()), row[0]))


def _facts(entry: Entry, failed: ScenarioResult) -> list[tuple[str, str]]:
    rows = [("verdict", f"{entry.case.verdict}: {failed.reason}")]
    rows += explain.blame_rows(entry.case)
    if failed.failure:
        rows += explain.failure_rows(failed, with_logs=False, with_schedule=False)
    if not failed.control and entry.case.verdict == "serial-fault":
        rows.append(("control", explain.control_sentence(failed)))
    return rows + [("note", note) for note in entry.case.notes]
