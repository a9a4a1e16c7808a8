"""``ortstress list``"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from ortstress.cli import flags
from ortstress.errors import SetupError


def list_(
    pattern: Annotated[str, typer.Argument(help="Only the models that match this name or glob.")] = "*",
    scenarios: Annotated[bool, typer.Option("--scenarios", help="List only the scenarios.")] = False,
    ep: Annotated[str, typer.Option(metavar="NAME", help="Whose kernels to measure coverage against.")] = "cpu",
    ort: flags.Ort = None,
    python: flags.Python = None,
    json: flags.Json = False,
) -> None:
    """List the catalogue's models, the scenarios, and which of ORT's kernels the models cover."""
    import ortstress_models
    from ortstress.cases.kernel_coverage import measure_coverage
    from ortstress.config.scenarios import SCENARIOS

    document: dict[str, Any] = {"scenarios": [{"name": one.name, "summary": one.summary} for one in SCENARIOS.values()]}
    if not scenarios:
        entries = ortstress_models.select(pattern)
        if not entries:
            raise SetupError(f"No model matches {pattern!r}. `ortstress list` shows them all.")
        document["models"] = [{"name": one.name, "summary": one.summary, "core": one.core} for one in entries]
        if pattern == "*":
            document["coverage"] = asdict(measure_coverage(entries, ep, ort, python))
    if json:
        flags.print_json(document)
        return
    if "models" in document:
        _table("Models (* is the core set)", ((m["name"] + " *" * m["core"], m["summary"]) for m in document["models"]))
    if pattern == "*":
        _table("Scenarios", ((one["name"], one["summary"]) for one in document["scenarios"]))
    if coverage := document.get("coverage"):
        print(coverage["against"])
        for domain in coverage["domains"]:
            registered = len(domain["covered"]) + len(domain["missing"])
            print(f"  {domain['name']}: {len(domain['covered'])} of {registered} operators")
            if domain["missing"]:
                text = "missing: " + ", ".join(domain["missing"])
                print(textwrap.fill(text, 110, initial_indent="    ", subsequent_indent="      "))


def _table(title: str, rows: Iterable[tuple[str, str]]) -> None:
    print(title, *(f"  {name:<34} {summary}" for name, summary in rows), "", sep="\n")
