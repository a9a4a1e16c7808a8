"""Progress and results on a terminal, and as plain lines elsewhere."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ortstress.api import Silent
from ortstress.protocol.urls import is_a_url
from ortstress.results.explain import explain_case, headline, layout, suspect_rows, tally
from ortstress.results.records import FINDINGS, CaseResult, RunResult, untested
from ortstress.wording import count, printable

_COLOURS = {"race": "bold red", "serial-fault": "bold magenta", "clean": "green", "inconclusive": "yellow"}
#: A line for each case stays a line; the whole reason is in the result.
_HEADLINE_WIDTH = 220


def new_console(*, stderr: bool) -> Console:
    """Names and messages are text, never markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Progress(Silent):
    def __init__(self, console: Console, *, verbose: bool = False) -> None:
        self._console, self._verbose = console, verbose
        self._spinner = Spinner("dots", "starting")
        self.live = Live(self._spinner, console=console, transient=True, refresh_per_second=4, redirect_stdout=False)
        self._start = time.monotonic()
        self._total, self._done, self._activity = 0, set[tuple[str, str]](), ""

    def started(self, result: RunResult, names: Sequence[str]) -> None:
        self._total, environment = len(names), result.environment
        # A running service has its own release.
        release = "" if all(map(is_a_url, names)) else f"onnxruntime {environment.onnxruntime}, "
        limit = "until each has a verdict" if result.open_ended else f"{round(result.time, 1):g} s"
        self._console.print(
            f"{release}{count(len(names), 'case')}, {result.threads} threads on "
            f"{count(environment.cores, 'core')}, {limit}, seed {result.seed}"
        )

    def resumed(self, folder: Path, cases: Sequence[CaseResult]) -> None:
        self._done.update((case.name, case.ep) for case in cases)
        self._console.print(printable(f"going on with {folder}, which has {tally(cases)}; --no-resume starts anew"))

    def working(self, case: str, activity: str) -> None:
        self._activity = printable(f"{case}: {activity}")
        self.calling(0)

    def calling(self, calls: int) -> None:
        so_far = f", {count(calls, 'call')}" if calls else ""
        status = f"{len(self._done)}/{self._total}, {time.monotonic() - self._start:.0f} s  {self._activity}{so_far}"
        self._spinner.update(text=Text(status, overflow="ellipsis", no_wrap=True))

    def finished(self, result: CaseResult) -> None:
        self._done.add((result.name, result.ep))
        self._console.print(case_line(result))
        if result.location and not (result.bundle or result.blame):  # The rest waits for its remedies.
            self._console.print(layout([("found at", result.location)]))

    def summarise(self, result: RunResult, folder: Path | None) -> None:
        for case in result.cases:
            if (case.name, case.ep) not in self._done:
                self.finished(case)
        detailed = [
            case for case in result.cases if self._verbose or len(result.cases) == 1 or case.verdict in FINDINGS
        ]
        for group in _grouped(detailed, lambda case: case.cause):
            if self._total > 1:
                self._console.print("", case_line(group[0]), sep="\n")
            if details := explain_case(group[0], verbose=self._verbose):
                self._console.print(details)
            if group[1:]:
                self._console.print(printable(f"  likewise    {', '.join(case.name for case in group[1:])}"))
        suspected = [case for case in result.cases if case.suspects and case not in detailed]
        for group in _grouped(suspected, lambda case: (case.ep, *(one.location for one in case.suspects))):
            more = f" and {count(len(group) - 1, 'more case')}" if group[1:] else ""
            heading = printable(f"{group[0].title}{more}")
            self._console.print("", heading, layout(suspect_rows(group[0])), sep="\n")
        stopped = "" if result.complete else f"; stopped early, with {self._total - len(result.cases)} not judged"
        calls = count(sum(case.calls for case in result.cases), "call")
        self._console.print(f"\n{tally(result.cases)}: {calls} in {time.monotonic() - self._start:.1f} s{stopped}")
        for gap in untested(result.cases):
            self._console.print(f"no case ran {gap}, so this run is not clean", style="yellow")
        for problem in result.problems:
            self._console.print(printable(f"warning: {problem}"), style="yellow")
        if folder:
            self._console.print(printable(f"result: {folder}\nrepeat: {result.command}"))


def case_line(case: CaseResult) -> Text:
    text = " ".join(headline(case).split())
    short = text if len(text) <= _HEADLINE_WIDTH or case.verdict != "unsupported" else f"{text[:100]} ... {text[-120:]}"
    verdict = (f"{case.verdict:<13}", _COLOURS.get(case.verdict, "dim"))
    return Text.assemble(verdict, printable(case.title).ljust(34), "  ", short)


def _grouped(cases: list[CaseResult], key: Callable[[CaseResult], object]) -> list[list[CaseResult]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return list(groups.values())
