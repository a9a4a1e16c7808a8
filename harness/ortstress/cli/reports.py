"""The commands about many runs: ``report``, ``known`` and ``nightly``."""

from __future__ import annotations

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortstress.cli import flags
from ortstress.wording import count, printable

if TYPE_CHECKING:
    from ortstress.report.model import Report

Folders = Annotated[
    list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Searched for results. [default: results]")
]
KnownFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The known findings. [default: results/known-findings.toml]")
]


def _results_folder() -> Path:
    """Where ``run`` writes, which pyproject.toml may change."""
    from ortstress.config.project_file import combine

    return combine([], {}, Path.cwd())[1].out


def _publish(built: Report, folder: Path, *, json: bool) -> typer.Exit:
    from ortstress.report.build import write_report
    from ortstress.report.summary import summary_json, summary_text

    files = write_report(built, folder)
    print(summary_text(built, files), file=sys.stderr if json else sys.stdout)
    if json:
        flags.print_json(summary_json(built, files))
    return typer.Exit(built.exit_status)


def report(
    folders: Folders = None,
    since: Annotated[
        list[Path] | None, typer.Option(metavar="FOLDER", help="Earlier results to compare with; repeatable.")
    ] = None,
    expect: Annotated[
        list[str] | None,
        typer.Option(metavar="CELL", help="A provider, or a cell's folder, that must have reported; repeatable."),
    ] = None,
    known: KnownFile = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the report goes. [default: results]")] = None,
    json: flags.Json = False,
) -> None:
    """Merge results into report.html, report.md and junit.xml. Only news fails.

    Exit status: 0 no news; 1 a finding that is not known; 2 an expected cell is missing, or wrong usage;
    3 an unproven failure, a damaged or unfinished result, or a cell that proved little.
    """
    from ortstress.report.build import build_report
    from ortstress.report.known import read_known

    built = build_report(folders or [_results_folder()], read_known(known), since=since or (), expected=expect or ())
    raise _publish(built, out or _results_folder(), json=json)


def known(
    folders: Folders = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this operator's or model's finding; repeatable.")
    ] = None,
    link: Annotated[str, typer.Option(metavar="URL", help="Where the defect is tracked.")] = "",
    releases: Annotated[
        list[str] | None,
        typer.Option(metavar="RANGE", help="Such as '>=1.18,<1.20'; repeatable. [default: those it was seen on]"),
    ] = None,
    known: KnownFile = None,
    json: flags.Json = False,
) -> None:
    """Add the new findings of some results to the known findings, so that they no longer fail a report."""
    from ortstress.report.accept import entries_for
    from ortstress.report.build import build_report
    from ortstress.report.known import KNOWN_FILE, add_known, read_known

    file = known or KNOWN_FILE
    built = build_report(folders or [_results_folder()], read_known(file) if file.exists() else [])
    entries = entries_for(built, only or (), releases or (), link)
    if entries:
        add_known(file, entries)
    lines = [f"problem   {problem}" for problem in built.problems]
    lines += [f"known     {one.operator} on {one.ep}: {one.symptom}, {' or '.join(one.releases)}" for one in entries]
    lines.append(f"Added {count(len(entries), 'finding')} to {file}.")
    print(printable("\n".join(lines)), file=sys.stderr if json else sys.stdout)
    if json:
        flags.print_json({"added": [one.model_dump() for one in entries]})


def nightly(
    cells: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CELL]...", help="Environments of tox.ini. [default: those labelled local]"),
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Catalogue models; repeatable. [default: the core set]")
    ] = None,
    op: flags.Op = None,
    time: Annotated[str | None, typer.Option(metavar="3s", help="The hunting budget of each case.")] = None,
    seed: flags.Seed = None,
    shard: flags.Shard = None,
    ort: flags.Ort = None,
    known: KnownFile = None,
    out: flags.Out = None,
    json: flags.Json = False,
) -> None:
    """Run cells of the matrix in tox.ini with one seed, then report on them, expecting every one.

    The exit status and the JSON are those of `report`.
    """
    from ortstress.cases.targets import resolve_targets
    from ortstress.config.settings import check_settings
    from ortstress.config.shards import parse_shard
    from ortstress.report import matrix
    from ortstress.report.build import build_report
    from ortstress.report.known import read_known
    from ortstress.results.store import new_run_folder

    settings, listed = check_settings({"time": time, "seed": seed}), read_known(known)
    resolve_targets([(pattern, settings) for pattern in models or ()], settings)
    part = parse_shard(shard, "--shard") if shard else None
    names = {cell: matrix.cell_folder_name(cell, part) for cell in matrix.choose_cells(cells or ())}
    given = [("seed", str(settings.seed)), ("time", time), ("shard", shard), ("ort", ort)]
    chosen = [(flag, value) for flag, value in given if value] + [("models", pattern) for pattern in models or ()]
    chosen += [("op", pattern) for pattern in op or ()]
    folder = new_run_folder((out or _results_folder()) / "nightly", datetime.now(UTC).isoformat())
    print(f"{count(len(names), 'cell')}, seed {settings.seed}", file=sys.stderr, flush=True)
    try:
        for cell, name in names.items():
            matrix.run_cell(cell, folder / name, chosen)
    except KeyboardInterrupt:
        print("Interrupted; reporting on what has finished.", file=sys.stderr)
    built = build_report([folder], listed, since=matrix.night_before(folder), expected=list(names.values()))
    raise _publish(built, folder, json=json)
