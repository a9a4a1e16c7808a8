"""The report for a terminal, and for a script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ortstress.report.model import Report
from ortstress.results.explain import tally
from ortstress.wording import printable


def summary_text(report: Report, files: Mapping[str, Path]) -> str:
    rows = []
    for cell, entries in report.cells.items():
        rows.append(("cell", f"{cell}: {tally([entry.case for entry in entries])}"))
        rows += [("  replay", command) for command in report.replays(cell)]
    rows += [("fixed?", str(fix)) for fix in report.fixes]
    rows += [(str(one.standing), f"{one.title}, {one.extent}") for one in reversed(report.findings)]
    rows += [("problem", problem) for problem in report.problems]
    rows += [("missing", reason) for reason in report.missing]
    lines = [f"{label:<10}{text}" for label, text in rows]
    return printable("\n".join([*lines, "", f"{report.headline}. {report.extent}.", f"report: {files['html']}"]))


def summary_json(report: Report, files: Mapping[str, Path]) -> dict[str, Any]:
    return {
        "cells": [
            {**cell._asdict(), "verdicts": Counter(one.case.verdict for one in entries), "replay": report.replays(cell)}
            for cell, entries in report.cells.items()
        ],
        "findings": [
            {
                "standing": one.standing,
                "ep": one.ep,
                "operator": one.operator,
                "symptom": one.symptom,
                "releases": sorted({entry.cell.release for entry in one.entries}),
                "models": sorted({entry.case.name for entry in one.entries}),
            }
            for one in report.findings
        ],
        "possibly_fixed": [
            {
                "ep": fix.entry.cell.ep,
                "operator": fix.operator,
                "symptom": fix.symptom,
                "release": fix.entry.cell.release,
            }
            for fix in report.fixes
        ],
        "missing": report.missing,
        "problems": report.problems,
        "files": {kind: str(path) for kind, path in files.items()},
    }
