"""``ortstress doctor``"""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from ortstress.cli import flags


def doctor(
    ep: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Fail unless this provider works.")] = None,
    ort: flags.Ort = None,
    python: flags.Python = None,
    json: flags.Json = False,
) -> None:
    """Show which ORT is in use, which providers really start, and how to mend the rest."""
    from ortstress.config.providers import find_provider
    from ortstress.results.explain import layout
    from ortstress.runtime.diagnosis import diagnose
    from ortstress.runtime.interpreters import choose_runtime
    from ortstress.runtime.pool import WorkerPool

    asked = [find_provider(name) for name in ep or ()]
    with WorkerPool(choose_runtime(ort, python, asked)) as workers:
        found = diagnose(workers, asked)
    if json:
        flags.print_json(asdict(found))
    else:
        environment = found.environment
        wheels = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
        rows = [
            ("ortstress", environment.ortstress),
            ("ORT", f"{environment.onnxruntime or 'none'} ({wheels or 'no wheel'})"),
            ("Python", f"{environment.python}, {found.interpreter}"),
            ("machine", f"{environment.platform}, {environment.machine}, {environment.cores} cores"),
            *(("GPU", f"{gpu}, driver {environment.driver}") for gpu in environment.gpus),
            *((one.name, f"{one.state}. {one.remedy}".strip()) for one in found.providers),
            *(("problem", problem) for problem in found.problems),
        ]
        print(layout(rows))
    raise typer.Exit(flags.SET_UP if found.problems else 0)
