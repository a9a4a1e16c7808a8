"""The report as Markdown, for a CI job's summary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

from ortstress.report.model import Report
from ortstress.results.explain import tally
from ortstress.wording import printable

#: GitHub drops a job summary above 1 MiB, so lists and lines are cut short.
_MOST_ITEMS, _MOST_CHARACTERS = 100, 400


def render_markdown(report: Report) -> str:
    lines = [f"# ortstress: {report.headline}", "", _text(report.extent)]
    lines += _section("Missing cells", [_text(reason) for reason in report.missing])
    lines += _section("Problems", [_text(problem) for problem in report.problems])
    for standing, title in (("new", "New findings"), ("unproven", "Unproven failures"), ("known", "Known findings")):
        items = [
            f"**{_text(one.title)}**, {_text(one.extent)}{_link(one.known.link if one.known else '')}"
            for one in report.findings
            if one.standing == standing
        ]
        lines += _section(title, items)
    lines += _section("Possibly fixed", [_text(str(fix)) + _link(fix.link) for fix in report.fixes])
    if report.cells:
        lines += ["", "## Cells", "", "| Cell | Cases | Changed |", "|---|---|---|"]
        lines += [
            f"| {_text(str(cell))} | {tally([one.case for one in entries])} | {sum(bool(one.was) for one in entries)} |"
            for cell, entries in report.cells.items()
        ]
        lines += ["", "## Replay", ""]
        replays = [line for cell in report.cells for line in (f"# {cell}", *report.replays(cell)[:_MOST_ITEMS])]
        lines += [f"    {printable(line)}".replace("\n", "\n    ") for line in replays]
    return "\n".join(lines) + "\n"


def _section(title: str, items: Sequence[str]) -> list[str]:
    rest = [f"and {len(items) - _MOST_ITEMS:,} more in report.html"] if len(items) > _MOST_ITEMS else []
    return ["", f"## {title}", "", *(f"- {item}" for item in (*items[:_MOST_ITEMS], *rest))] if items else []


def _text(text: str) -> str:
    line = " ".join(printable(text[:_MOST_CHARACTERS]).split())
    return re.sub(r"[\\`*_\[\]<>|~&#!@$]|^[-+]|(?<=\d)[.)](?= )|:(?=\S)", r"\\\g<0>", line)


def _link(address: str) -> str:
    return f" ([issue]({quote(address, safe=':/?#=&%+@')}))" if address else ""
