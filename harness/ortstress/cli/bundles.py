"""The commands that take a bundle: ``replay``, ``shrink``, ``workarounds`` and ``bisect``."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from ortstress.cli import flags
from ortstress.errors import SetupError
from ortstress.wording import printable

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The zip that a run wrote, or its unpacked folder.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let a stranger's bundle load its libraries and install the packages it names.")
]
Ep = Annotated[str | None, typer.Option(metavar="NAME", help="Another provider than the bundle's.")]


def _say(line: str, *, json: bool) -> None:
    print(printable(line), file=sys.stderr if json else sys.stdout, flush=True)


def replay(
    bundle: BundlePath,
    ep: Ep = None,
    ort: flags.Ort = None,
    python: flags.Python = None,
    time: Annotated[str | None, typer.Option(metavar="20s", help="[default: by the failure's known rate]")] = None,
    seed: flags.Seed = None,
    trust: Trust = False,
    json: flags.Json = False,
) -> None:
    """Run a bundle again and judge it, on the release that it was found with unless told otherwise.

    The exit status and the JSON are those of `run`.
    """
    from ortstress.cli.progress import Progress, new_console
    from ortstress.config.settings import check_settings
    from ortstress.followup import replay as replaying
    from ortstress.followup.bundle.read import open_bundle
    from ortstress.followup.bundle.revive import Where

    settings, progress = check_settings({"time": time, "seed": seed}), Progress(new_console(stderr=json))
    with open_bundle(bundle, trust=trust) as opened:
        result = replaying.replay(opened, Where(ort, python, ep), settings.time if time else None, settings.seed)
    progress.started(result, [result.cases[0].name])
    progress.finished(result.cases[0])
    progress.summarise(result, None)
    if json:
        flags.print_json(result.to_json())
    raise typer.Exit(result.exit_status)


def shrink(
    bundle: BundlePath,
    time: Annotated[str, typer.Option(metavar="2m", help="The budget; confirming the result comes on top.")] = "2m",
    random_data: Annotated[
        bool,
        typer.Option("--random-data", help="Replace weights and inputs with random ones, if the failure survives."),
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: the bundle's folder]")] = None,
    ort: flags.Ort = None,
    python: flags.Python = None,
    seed: flags.Seed = None,
    trust: Trust = False,
    json: flags.Json = False,
) -> None:
    """Write a smaller bundle beside this one, and name the operator at fault.

    Exit status: 0 done; 3 the failure does not show here, or did not survive --random-data.
    """
    from ortstress.config.settings import check_settings
    from ortstress.followup.bundle.read import open_bundle
    from ortstress.followup.bundle.revive import Where
    from ortstress.followup.shrink.job import Shrunk, shrink_bundle
    from ortstress.results.explain import layout

    settings, shrunk = check_settings({"time": time, "seed": seed}), Shrunk()
    with open_bundle(bundle, trust=trust) as opened, contextlib.suppress(KeyboardInterrupt):
        shrink_bundle(
            opened,
            Where(ort, python),
            shrunk,
            folder=out or bundle.parent,
            seconds=settings.time,
            seed=settings.seed,
            random_data=random_data,
            say=lambda line: _say(line, json=json),
        )
    rows = [
        (label, extent.describe()) for label, extent in (("before", shrunk.before), ("after", shrunk.after)) if extent
    ]
    rows += [("operator", shrunk.operator or "not isolated"), *(("note", note) for note in shrunk.notes)]
    _say(layout([*rows, ("bundle", shrunk.bundle or "none")]), json=json)
    if json:
        flags.print_json(asdict(shrunk))
    failed = shrunk.bundle is None or shrunk.random_data is False
    raise typer.Exit(flags.INTERRUPTED if not shrunk.complete else flags.INCONCLUSIVE if failed else 0)


def workarounds(
    bundle: BundlePath,
    time: Annotated[str, typer.Option(metavar="60s", help="The budget for all of them.")] = "60s",
    ort: flags.Ort = None,
    python: flags.Python = None,
    seed: flags.Seed = None,
    trust: Trust = False,
    json: flags.Json = False,
) -> None:
    """Try every workaround on a bundle's failure, the newest release among them.

    Exit status: 0 one of them helps; 3 none does, or the failure does not show here.
    """
    from ortstress.config.settings import check_settings
    from ortstress.followup.bisection import try_newest_release
    from ortstress.followup.bundle.read import open_bundle
    from ortstress.followup.bundle.revive import Where, revive
    from ortstress.followup.recurrence import look_for
    from ortstress.followup.workarounds import try_workarounds
    from ortstress.results.explain import layout, workaround_rows
    from ortstress.runtime.pool import WorkerPool

    settings, where = check_settings({"time": time, "seed": seed}), Where(ort, python)
    with open_bundle(bundle, trust=trust) as opened:
        opened.require_calls("workarounds")
        with WorkerPool(where.runtime(opened)) as workers:
            finding = revive(opened, workers, where, settings.seed)
            # Where the failure does not show, everything would seem to help.
            found = look_for(finding.result, finding.experiments, finding.plan, least=settings.time / 4, most=0)
            shows = found.outcome == "same"
            tried = (
                list(try_workarounds(finding.experiments, finding.plan, finding.result, settings.time)) if shows else []
            )
        tried += [try_newest_release(opened, settings.time / 4, settings.seed)] if shows else []
    _say(layout(workaround_rows(tried)) if shows else f"The failure does not show here: {found.reason}.", json=json)
    if json:
        flags.print_json({"shows": shows, "workarounds": [asdict(one) for one in tried]})
    raise typer.Exit(0 if any(one.outcome == "helps" for one in tried) else flags.INCONCLUSIVE)


def bisect(
    bundle: BundlePath,
    time: Annotated[str, typer.Option(metavar="60s", help="The most to spend on one release.")] = "60s",
    release: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="Search only these releases; repeatable.")
    ] = None,
    seed: flags.Seed = None,
    trust: Trust = False,
    json: flags.Json = False,
) -> None:
    """Find the first released wheel with a bundle's failure, and the first without it.

    Exit status: 0 done; 3 the failure does not show here on the bundle's own release.
    """
    from packaging.version import InvalidVersion, Version

    from ortstress.config.settings import check_settings
    from ortstress.followup import bisection
    from ortstress.followup.bundle.read import open_bundle

    settings = check_settings({"time": time, "seed": seed})
    try:
        releases = [Version(text) for text in release or ()]
    except InvalidVersion as error:
        raise SetupError(f"--release: {error}. Give a version such as 1.19.2.") from None
    with open_bundle(bundle, trust=trust) as opened:
        found = bisection.bisect(
            opened,
            releases,
            settings.time,
            settings.seed,
            lambda probe: _say(
                f"{probe.version:<8} {probe.state:<8} {shorten(probe.evidence, 200, placeholder=' ...')}", json=json
            ),
        )
    if found.first_bad:
        older = f"{found.last_good} is good" if found.last_good else "no older release was found to be good"
        _say(f"\nfirst bad    {found.first_bad} ({older})", json=json)
        _say(f"first fixed  {found.first_fixed or f'none: {found.last_bad} still has it'}", json=json)
    else:
        _say("\nThe failure does not show here on the bundle's own release; try `ortstress replay`.", json=json)
    if json:
        flags.print_json(asdict(found))
    raise typer.Exit(0 if found.first_bad else flags.INCONCLUSIVE)
