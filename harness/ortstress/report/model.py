"""A report as plain data, from which every format is written."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from packaging.version import InvalidVersion, Version

from ortstress.config.providers import PROVIDERS
from ortstress.protocol.evidence import Symptom
from ortstress.report.gather import StoredRun
from ortstress.report.known import ANY_OPERATOR, Known
from ortstress.results.records import VERDICTS, CaseResult, Environment, ScenarioResult, Verdict
from ortstress.wording import count

#: "unproven" is a failure that no control confirmed, and that is not known.
Standing = Literal["new", "unproven", "known", "fixed"]


def _spelt_out(operator: str) -> str:
    return "Any operator" if operator == ANY_OPERATOR else operator


class Cell(NamedTuple):
    """A column of the grid."""

    ep: str
    release: str
    python: str
    system: str

    @classmethod
    def of(cls, ep: str, environment: Environment) -> Cell:
        python = ".".join(environment.python.split(".")[:2]) + "t" * environment.python.endswith("t")
        return cls(ep, environment.onnxruntime, python, environment.platform.partition(" ")[0])

    @property
    def version(self) -> Version:
        try:
            return Version(self.release)
        except InvalidVersion:
            return Version("0")

    def __str__(self) -> str:
        simulated = "simulated, " if self.ep in PROVIDERS and PROVIDERS[self.ep].is_simulated else ""
        return f"{self.ep} {self.release} ({simulated}Python {self.python}, {self.system})"


@dataclass(eq=False)
class Entry:
    """One case of one run."""

    cell: Cell
    run: StoredRun
    case: CaseResult
    #: The scenario that failed, whether or not that led to a finding.
    failed: ScenarioResult | None
    known: Known | None = None
    standing: Standing | None = None
    #: The verdict in the earlier run, where that was another.
    was: Verdict | None = None

    @property
    def urgency(self) -> tuple[int, int, int]:
        """Lowest for what to look at first."""
        standings = ("new", "unproven", "known", "fixed", None)
        return standings.index(self.standing), VERDICTS.index(self.case.verdict), -self.case.calls


@dataclass(frozen=True)
class FindingGroup:
    """The cases that share a fingerprint, most urgent first."""

    ep: str
    operator: str
    symptom: Symptom
    known: Known | None
    entries: list[Entry]

    @property
    def standing(self) -> Standing | None:
        return self.entries[0].standing

    @property
    def title(self) -> str:
        return f"{_spelt_out(self.operator)} on {self.ep}: {self.symptom}"

    @property
    def extent(self) -> str:
        names = list(dict.fromkeys(entry.case.name for entry in self.entries))
        releases = ", ".join(dict.fromkeys(entry.cell.release for entry in self.entries))
        models = ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"
        first = self.entries[0].case
        return f"{first.verdict} in {models} on {releases}" + (
            f", at {first.location}" if first.blame == "code" and first.location else ""
        )


@dataclass(frozen=True)
class Fix:
    """A known or earlier finding that did not show, in calls enough for it to have."""

    operator: str
    symptom: Symptom
    link: str
    entry: Entry

    def __str__(self) -> str:
        case = self.entry.case
        subject = f"{_spelt_out(self.operator)} on {self.entry.cell}"
        return f"{subject}: no {self.symptom} in {count(case.calls, 'call')} of {case.name}"


@dataclass(frozen=True)
class Report:
    runs: list[StoredRun]
    cells: dict[Cell, list[Entry]]
    findings: list[FindingGroup]
    fixes: list[Fix]
    #: Why each expected cell that has no results counts as missing.
    missing: list[str]
    #: Whatever else keeps the results from being trusted.
    problems: list[str]

    @property
    def exit_status(self) -> int:
        standings = {finding.standing for finding in self.findings}
        if "new" in standings:
            return 1
        if self.missing:
            return 2
        return 3 if self.problems or "unproven" in standings else 0

    @property
    def headline(self) -> str:
        standings = Counter(finding.standing for finding in self.findings)
        amounts = {
            "new finding": standings["new"],
            "missing cell": len(self.missing),
            "unproven failure": standings["unproven"],
            "problem": len(self.problems),
        }
        news = ", ".join(count(amount, noun) for noun, amount in amounts.items() if amount)
        return f"Failed: {news}" if news else "Passed: no new finding"

    @property
    def extent(self) -> str:
        cases = [entry.case for entries in self.cells.values() for entry in entries]
        known = sum(finding.standing == "known" for finding in self.findings)
        open_ = sum(case.verdict == "inconclusive" for case in cases)
        return (
            f"{count(len(cases), 'case')} in {count(len(self.cells), 'cell')}, "
            f"{count(sum(case.calls for case in cases), 'call')}; {count(known, 'known finding')}, "
            f"{len(self.fixes):,} possibly fixed, {open_:,} inconclusive"
        )

    def replays(self, cell: Cell) -> list[str]:
        runs = dict.fromkeys(entry.run for entry in self.cells[cell])
        return list(dict.fromkeys(run.replay for run in runs if run.replay))
