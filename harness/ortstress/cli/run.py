"""``ortstress run``"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortstress.cli import flags

if TYPE_CHECKING:
    from ortstress.runtime.pool import WorkerPool


def run(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...",
            help="Model files, catalogue names and globs, your own code as app.py:make, a web app as main.py:app, "
            "or a URL. [default: the core set]",
        ),
    ] = None,
    op: flags.Op = None,
    shard: flags.Shard = None,
    resume: Annotated[
        bool | None, typer.Option(help="Go on with an unfinished sweep of the same --op. [default: yes]")
    ] = None,
    ep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="cpu, cuda, tensorrt, openvino, webgpu, dml, ...; repeatable. [default: cpu]"
        ),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="20s",
            help="The hunting budget for the whole run; controls come on top. [default: until each case has a verdict]",
        ),
    ] = None,
    threads: flags.Threads = None,
    seed: flags.Seed = None,
    scenario: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this scenario; repeatable.")
    ] = None,
    inputs: flags.Inputs = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Your own test of two results: same(expected, got) -> bool."),
    ] = None,
    allow_remote: Annotated[
        bool | None, typer.Option("--allow-remote", help="Let a URL be other than loopback. The test sends it load.")
    ] = None,
    save_inputs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the feeds that the models were sent, for --inputs.")
    ] = None,
    shape: flags.Shape = None,
    in_place: Annotated[
        list[str] | None, typer.Option(metavar="OUTPUT=INPUT", help="Bind an output onto an input's buffer.")
    ] = None,
    custom_ops: flags.CustomOps = None,
    option: flags.Option = None,
    ep_option: flags.EpOption = None,
    ort: flags.Ort = None,
    python: flags.Python = None,
    out: flags.Out = None,
    workarounds: Annotated[bool | None, typer.Option(help="Try workarounds for each race. [default: yes]")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say what each scenario showed.")] = False,
    json: flags.Json = False,
) -> None:
    """Call models, or your code around them, from many threads, and judge them.

    Exit status: 0 clean; 1 a race or serial fault; 2 wrong usage or set-up; 3 inconclusive, or nothing could run.
    """
    given = {
        name: value for name, value in locals().items() if name not in ("targets", "json", "verbose") and value != []
    }
    from ortstress.runtime.interpreters import choose_runtime
    from ortstress.runtime.pool import WorkerPool

    with WorkerPool(choose_runtime(None, None)) as workers:
        if ort is None and python is None:
            workers.start_worker()  # It loads ORT while this process loads the rest.
        raise typer.Exit(_hunt(targets or [], given, workers, json=json, verbose=verbose))


def _hunt(targets: list[str], given: dict[str, Any], workers: WorkerPool, *, json: bool, verbose: bool) -> int:
    from ortstress.api import Run
    from ortstress.cli.progress import Progress, new_console
    from ortstress.config.project_file import combine, settings_line

    console = new_console(stderr=json)
    progress = Progress(console, verbose=verbose)
    if obeyed := settings_line(Path.cwd()):
        console.print(obeyed)
    hunt = Run(*combine(targets, given, Path.cwd()), progress)
    try:
        with progress.live if console.is_terminal else contextlib.nullcontext():
            hunt.execute(workers)
    except KeyboardInterrupt:
        pass
    finally:
        if hunt.result is not None and hunt.result.cases:
            progress.summarise(hunt.result, hunt.folder)
    if json and hunt.result is not None:
        flags.print_json(hunt.result.to_json())
    return hunt.result.exit_status if hunt.result and hunt.result.complete else flags.INTERRUPTED
