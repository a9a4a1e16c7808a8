"""Turning a report's news into entries of the known-findings file."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.errors import SetupError, did_you_mean
from ortstress.judge.recurrence import rate_to_exclude
from ortstress.report.known import Known, check_known
from ortstress.report.model import FindingGroup, Report
from ortstress.wording import printable


def entries_for(report: Report, only: Sequence[str], releases: Sequence[str], link: str) -> list[Known]:
    """``only`` holds operators or models; none means all that is new."""
    news = [finding for finding in report.findings if finding.known is None]
    names = {name for finding in news for name in _names(finding)}
    for name in only:
        if name not in names:
            choice = f"Give one of: {', '.join(sorted(names))}." if names else "Nothing there is new."
            raise SetupError(f"--only {name}: no new finding has that name.{did_you_mean(name, names)} {choice}")
    chosen = [finding for finding in news if not only or _names(finding) & set(only)]
    entries = [_entry(finding, releases, link) for finding in chosen]
    for finding, entry in zip(chosen, entries, strict=True):
        if not any(entry.affects(one.cell.ep, one.cell.release) for one in finding.entries):
            seen = finding.entries[0].cell.release
            raise SetupError(f"--releases leaves out {seen}, where {finding.operator} failed. Widen it, or add --only.")
    return entries


def _names(finding: FindingGroup) -> set[str]:
    return {finding.operator, *(entry.case.name for entry in finding.entries)}


def _entry(finding: FindingGroup, releases: Sequence[str], link: str) -> Known:
    failed = [entry.failed for entry in finding.entries if entry.failed]
    fields = {
        "ep": finding.ep,
        "operator": printable(finding.operator),
        "symptom": finding.symptom,
        "releases": list(releases) or sorted({entry.cell.release for entry in finding.entries}),
        "link": link,
        "models": sorted({printable(entry.case.name) for entry in finding.entries}),
        "scenarios": sorted({one.name for one in failed}),
        "rate": float(f"{min(map(rate_to_exclude, failed)):.1e}"),
    }
    return check_known(fields, "--")
