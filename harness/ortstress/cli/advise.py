"""``ortstress advise``"""

from __future__ import annotations

import contextlib
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortstress.cli import flags
from ortstress.errors import SetupError
from ortstress.wording import printable

if TYPE_CHECKING:
    from ortstress.advice.data import ModelAdvice

_MIB_PER_UNIT = {"": 1, "m": 1, "mib": 1, "mb": 10**6 / 2**20, "g": 1024, "gib": 1024, "gb": 10**9 / 2**20}
_MS_PER_UNIT = {"": 1, "ms": 1, "us": 0.001, "s": 1000}


def advise(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Model files, or names in the catalogue.")],
    memory_limit: Annotated[
        str | None, typer.Option(metavar="500MiB", help="Recommend only what stays under this peak memory.")
    ] = None,
    latency_goal: Annotated[
        str | None, typer.Option(metavar="20ms", help="Recommend only what stays under this p99 latency.")
    ] = None,
    time: Annotated[
        str, typer.Option(metavar="60s", help="The budget; each arrangement that it reaches runs at least twice.")
    ] = "60s",
    threads: flags.Threads = None,
    scenario: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Measure only this arrangement; repeatable.")
    ] = None,
    ep: Annotated[str | None, typer.Option(metavar="NAME", help="The provider. [default: cpu]")] = None,
    seed: flags.Seed = None,
    inputs: flags.Inputs = None,
    shape: flags.Shape = None,
    custom_ops: flags.CustomOps = None,
    option: flags.Option = None,
    ep_option: flags.EpOption = None,
    ort: flags.Ort = None,
    python: flags.Python = None,
    out: flags.Out = None,
    json: flags.Json = False,
) -> None:
    """Measure every way of sharing a model between threads, test each for races, and recommend one.

    Exit status: 0 a recommendation; 1 an arrangement has a race or serial fault, whatever is recommended;
    2 wrong usage or set-up; 3 nothing could be recommended.
    """
    own = ("models", "memory_limit", "latency_goal", "scenario", "json")
    given = {name: value for name, value in locals().items() if name not in (*own, "own") and value != []}
    from ortstress.advice import advise as advising
    from ortstress.advice.data import Goals
    from ortstress.cli.progress import new_console
    from ortstress.config.project_file import combine, settings_line
    from ortstress.results.records import FINDINGS

    goals = Goals(
        _amount("--memory-limit", memory_limit, _MIB_PER_UNIT, "500MiB or 2GB"),
        _amount("--latency-goal", latency_goal, _MS_PER_UNIT, "20ms or 1.5s"),
    )
    asked, settings = combine(models, given, Path.cwd())
    console = new_console(stderr=json)
    if obeyed := settings_line(Path.cwd()):
        console.print(obeyed)
    console.print(f"{settings.threads} threads, {settings.time:g} s, seed {settings.seed}")
    with console.status("starting") if console.is_terminal else contextlib.nullcontext() as status:
        from rich.text import Text

        advice = advising.advise(
            asked,
            settings,
            goals,
            scenario or (),
            lambda activity: status.update(Text(printable(activity))) if status else None,
        )
    for model in advice.models:
        console.print(printable(_as_text(model)))
    console.print(printable(f"page: {advice.page}"))
    if json:
        flags.print_json(asdict(advice))
    if any(row.verdict in FINDINGS for model in advice.models for row in model.arrangements):
        raise typer.Exit(flags.FINDING)
    raise typer.Exit(0 if all(model.recommendation.arrangement for model in advice.models) else flags.INCONCLUSIVE)


def _amount(flag: str, text: str | None, units: dict[str, float], example: str) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*([a-z]*)\s*", text.lower())
    if not found or found[2] not in units or float(found[1]) == 0:
        raise SetupError(f"{flag} {text}: give an amount above zero, such as {example}.")
    return float(found[1]) * units[found[2]]


def _as_text(model: ModelAdvice) -> str:
    from ortstress.advice.page import HEADINGS, cells

    recommendation = model.recommendation
    table = [HEADINGS, *(cells(row.costs) for row in model.arrangements if row.costs)]
    widths = [max(8, *map(len, column)) for column in zip(*table, strict=True)]

    def aligned(texts: tuple[str, ...]) -> str:
        return "".join(f" {text:>{width}}" for text, width in zip(texts, widths, strict=True))

    lines = ["", f"{model.name} on {model.ep}", f"  {'':<29}{'verdict':<13}{aligned(HEADINGS)}"]
    for row in model.arrangements:
        mark = ">" if row.name == recommendation.arrangement else "=" if row.name in recommendation.ties else " "
        figures = aligned(cells(row.costs)) if row.costs else " ".join(row.reason.split())[:160]
        lines.append(f"{mark} {row.name:<29}{row.verdict:<13}{figures}")
    lines += ["(> recommended, = ties with it for speed)", ""]
    lines += [f"{row.name}: {row.reason}" for row in model.arrangements if row.costs and row.verdict != "clean"]
    lines += [f"{row.name}: {row.effect}" for row in model.arrangements if row.effect.startswith("no effect")]
    lines += [*model.explanations, "", recommendation.text, ""]
    for language, code in (("Python", recommendation.python), ("C++", recommendation.cpp)):
        lines += [f"--- {language}", code] if code else []
    return "\n".join(lines)
