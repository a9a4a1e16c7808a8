"""What is news: tonight's results against the known findings, an earlier run and the cells that were expected."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ortstress.config.providers import ALIASES, PROVIDERS
from ortstress.judge.case import as_scenario
from ortstress.judge.recurrence import is_absent, rate_to_exclude
from ortstress.report.gather import Gathered, StoredRun
from ortstress.report.known import Known, symptom_of
from ortstress.report.model import Cell, Entry, FindingGroup, Fix, Report
from ortstress.results.records import FINDINGS, CaseResult, ScenarioResult, untested
from ortstress.wording import count

Cells = dict[Cell, list[Entry]]


def compare(tonight: Gathered, known: Sequence[Known], earlier: Gathered, expected: Sequence[str]) -> Report:
    cells, earlier_cells = _by_cell(tonight.runs), _by_cell(earlier.runs)
    fixes: list[Fix] = []
    for cell, entries in cells.items():
        listed = [one for one in known if one.affects(cell.ep, cell.release)]
        _mark_failures(entries, listed)
        fixes += _known_fixes(entries, listed)
        fixes += _changes(entries, _counterpart(cell, earlier_cells))
    missing = [reason for name in dict.fromkeys(expected) if (reason := _absence(name, tonight.runs))]
    problems = [*dict.fromkeys(tonight.damaged + earlier.damaged), *_run_problems(tonight.runs), *_cell_problems(cells)]
    if not (cells or missing or problems):
        problems.append("The results hold no case.")
    return Report(tonight.runs, cells, _findings(cells), fixes, missing, problems)


def _by_cell(runs: Sequence[StoredRun]) -> Cells:
    cells: Cells = defaultdict(list)
    for run in runs:
        for case in run.result.cases:
            cell = Cell.of(case.ep, run.result.environment)
            cells[cell].append(Entry(cell, run, case, _failed_scenario(case)))
    return dict(sorted(cells.items(), key=lambda item: (item[0].ep, item[0].version, item[0])))


def _failed_scenario(case: CaseResult) -> ScenarioResult | None:
    if case.verdict in FINDINGS:
        return case.finding or as_scenario(case)
    for scenario in case.scenarios if case.verdict == "inconclusive" else ():
        if scenario.failure and not (scenario.failure.difference and scenario.failure.difference.may_be_noise):
            return scenario
    return None


def _mark_failures(entries: Sequence[Entry], listed: Sequence[Known]) -> None:
    for entry in entries:
        if entry.failed:
            entry.known = next((one for one in listed if one.explains(entry.case, entry.failed)), None)
            entry.standing = "known" if entry.known else "new" if entry.case.verdict in FINDINGS else "unproven"


def _known_fixes(entries: Sequence[Entry], listed: Sequence[Known]) -> Iterator[Fix]:
    failures = [(entry.case, entry.failed) for entry in entries if entry.failed]
    for known in listed:
        if any(known.explains(case, failed) or known.names(case) for case, failed in failures):
            continue
        named = (entry for entry in entries if known.names(entry.case))
        if witness := next((entry for entry in named if is_absent(entry.case, known.scenarios, known.rate)), None):
            witness.standing = "fixed"
            yield Fix(known.operator, known.symptom, known.link, witness)


def _counterpart(cell: Cell, earlier: Cells) -> list[Entry]:
    """The same cell or, on the night when "latest" moves, the release before it."""
    older = [other for other in earlier if other.ep == cell.ep and other.version <= cell.version]
    alike = [other for other in older if other._replace(release=cell.release) == cell]
    return earlier[alike[-1]] if alike else []


def _changes(entries: Sequence[Entry], earlier: Sequence[Entry]) -> Iterator[Fix]:
    _mark_failures(earlier, ())
    gravest = {entry.case.name: entry for entry in sorted(earlier, key=lambda entry: entry.urgency, reverse=True)}
    failing = {entry.case.name for entry in entries if entry.failed}
    for entry in entries:
        before = gravest.get(entry.case.name)
        if before is None or before.case.verdict == entry.case.verdict:
            continue
        entry.was, failed = before.case.verdict, before.failed
        gone = entry.was in FINDINGS and entry.case.name not in failing and entry.standing is None
        if failed and gone and is_absent(entry.case, [failed.name], rate_to_exclude(failed)):
            entry.standing = "fixed"
            yield Fix(before.case.operator or before.case.name, symptom_of(failed), "", entry)


def _findings(cells: Cells) -> list[FindingGroup]:
    groups = defaultdict(list)
    failures = (entry for entries in cells.values() for entry in entries if entry.failed)
    for entry in sorted(failures, key=lambda entry: entry.urgency[:2]):
        assert entry.failed is not None
        operator = entry.known.operator if entry.known else entry.case.operator or entry.case.name
        groups[entry.case.ep, operator, symptom_of(entry.failed), entry.known].append(entry)
    return [FindingGroup(*fingerprint, entries) for fingerprint, entries in groups.items()]


def _absence(name: str, runs: Sequence[StoredRun]) -> str | None:
    """``name`` is a provider, or a folder above some result. A provider among its words must have run."""
    own = runs if name in PROVIDERS else [run for run in runs if name in run.file.absolute().parts]
    providers = {ALIASES.get(word, word) for word in ([name] if name in PROVIDERS else name.split("-"))} & set(
        PROVIDERS
    )
    cases = [case for run in own for case in run.result.cases if not providers or case.ep in providers]
    if not cases:
        return f"{name} was expected and did not report. Its log says why."
    if all(case.verdict == "unsupported" for case in cases):
        return f"{name} was expected, and its provider ran no case: {cases[0].reason}"
    return None


def _run_problems(runs: Sequence[StoredRun]) -> Iterator[str]:
    for run in runs:
        if not run.result.complete:
            yield f"{run.file.parent} did not finish; it has {count(len(run.result.cases), 'case')}."
        yield from (f"{run.file.parent}: {problem}" for problem in run.result.problems)


def _cell_problems(cells: Cells) -> Iterator[str]:
    """A few inconclusive cases are no news. A cell that is mostly so has tested little."""
    for cell, entries in cells.items():
        gaps = untested([entry.case for entry in entries])
        yield from (f"{cell}: no case ran {gap}." for gap in gaps)
        verdicts = Counter(entry.case.verdict for entry in entries if not entry.failed)
        ran = len(entries) - verdicts["unsupported"]
        if not ran:
            yield f"{cell}: the provider ran no case."
        elif 2 * verdicts["inconclusive"] > ran:
            yield f"{cell}: {verdicts['inconclusive']} of {count(ran, 'case')} proved nothing. Give it more time."
