"""``ortstress list``"""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortstress.cli import flags
from ortstress.errors import SetupError
from ortstress.wording import count, printable

if TYPE_CHECKING:
    from ortstress.config.providers import Provider
    from ortstress.runtime.pool import WorkerPool

Document = dict[str, Any]


def list_(
    pattern: Annotated[str, typer.Argument(help="Only the models, or else the operators, that match this glob.")] = "*",
    scenarios: Annotated[bool, typer.Option("--scenarios", help="List only the scenarios.")] = False,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Run each kernel once, and list those that --op reaches and the rest.")
    ] = False,
    ep: Annotated[str, typer.Option(metavar="NAME", help="Whose kernels to measure coverage against.")] = "cpu",
    ort: flags.Ort = None,
    python: flags.Python = None,
    json: flags.Json = False,
) -> None:
    """List the catalogue's models, an operator's cases, the scenarios, and which of ORT's kernels they cover."""
    import ortstress_models
    from ortstress.config.providers import find_provider
    from ortstress.config.scenarios import SCENARIOS
    from ortstress.runtime.interpreters import choose_runtime
    from ortstress.runtime.pool import WorkerPool

    document: Document = {"scenarios": [{"name": one.name, "summary": one.summary} for one in SCENARIOS.values()]}
    entries = [] if scenarios or kernels else ortstress_models.select(pattern)
    if entries:
        document["models"] = [{"name": one.name, "summary": one.summary, "core": one.core} for one in entries]
    if not scenarios and (pattern == "*" or not entries):
        provider = find_provider(ep)
        with WorkerPool(choose_runtime(ort, python, [provider])) as workers:
            if kernels:
                document = _kernels(workers, provider, pattern)
            elif entries:
                document["coverage"] = _catalogue_coverage(workers, provider, entries)
            else:
                document |= {"models": [], "cases": _cases(workers, provider, pattern)}
    if json:
        flags.print_json(document)
    elif kernels:
        _print_kernels(document)
    else:
        _print_models(document, with_scenarios=pattern == "*")


def _started(workers: WorkerPool, provider: Provider) -> tuple[Provider, str]:
    """The provider, once it is known to work, and the release."""
    from ortstress.runtime.installation import require_located, require_provider

    provider, installation = require_located(workers, provider)
    require_provider(workers, provider, {})
    return provider, str(installation.onnxruntime)


def _catalogue_coverage(workers: WorkerPool, provider: Provider, entries: list[Any]) -> Document:
    from ortstress.cases.kernels.catalogue_coverage import Coverage, measure_coverage
    from ortstress.cases.kernels.registry import read_registry
    from ortstress.runtime.installation import inspect, located

    installation = inspect(workers, [provider])
    if installation.problem:
        return asdict(Coverage("Coverage is unknown, as onnxruntime is not installed; add --ort latest", []))
    provider = located(provider, installation)
    whose = f"{provider.ort_name} in onnxruntime {installation.onnxruntime}"
    return asdict(measure_coverage(entries, read_registry(workers, provider), whose))


def _cases(workers: WorkerPool, provider: Provider, pattern: str) -> list[Document]:
    from ortstress.cases.kernels.registry import read_registry
    from ortstress.cases.kernels.selection import operator_targets
    from ortstress.cases.targets import KernelSource
    from ortstress.config.settings import check_settings

    provider, _ = _started(workers, provider)
    registry = read_registry(workers, provider)
    if registry is None or not registry.operators(pattern.partition("/")[0]):
        raise SetupError(f"No model matches {pattern!r}, and no operator does. `ortstress list` shows the models.")
    cases = []
    for target in operator_targets(registry, workers, provider, check_settings({"op": pattern})):
        kernels = target.source.case.kernels if isinstance(target.source, KernelSource) else ()
        cases.append(
            {
                "name": target.name,
                "kernels": [kernel.type_names for kernel in kernels if kernel in kernel.definition.kernels],
            }
        )
    return cases


def _kernels(workers: WorkerPool, provider: Provider, pattern: str) -> Document:
    from ortstress.cases.kernels.coverage import measure_kernels
    from ortstress.cases.kernels.registry import operators_named, require_registry
    from ortstress.cases.kernels.selection import surveyor_for
    from ortstress.cli.progress import new_console
    from ortstress.config.settings import check_settings

    provider, release = _started(workers, provider)
    registry = require_registry(workers, provider)
    operators, survey = (
        operators_named(registry, pattern, provider),
        surveyor_for(workers, provider, check_settings({})),
    )
    with new_console(stderr=True).status("starting") as status:
        standings = measure_kernels(registry, operators, survey, status.update)
    return {
        "ep": provider.name,
        "onnxruntime": release,
        "registered": len(standings),
        "covered": sum(one.reason is None for one in standings),
        "assumed": registry.is_assumed,
        "outside_schemas": sum(registry.outside_schemas[operator] for operator in operators),
        "kernels": [{**asdict(one), "covered": one.reason is None} for one in standings],
    }


def _print_kernels(document: Document) -> None:
    by_operator = defaultdict(list)
    for kernel in document["kernels"]:
        by_operator[kernel["operator"]].append(kernel)
    for operator, kernels in by_operator.items():
        print(f"{operator}: {sum(one['covered'] for one in kernels)} of {count(len(kernels), 'kernel')} ran")
        groups = defaultdict(list)
        for one in kernels:
            if not one["covered"] or len(by_operator) == 1:
                groups[one["versions"], one["reason"]].append(one["types"])
        for (versions, reason), types in groups.items():
            _wrapped(f"{'not run' if reason else 'ran'}, opset {versions}: {'; '.join(types)}")
            if reason:
                _wrapped(f"  because {reason}")
    covered, registered = document["covered"], document["registered"]
    whose = f"on {document['ep']} in onnxruntime {document['onnxruntime']}"
    print(f"\n{covered:,} of {count(registered, 'kernel')} ran {whose} ({covered / registered:.1%}).")
    if document["assumed"]:
        print("This provider lists no kernels, so these are one version of each operator, in the common types.")
    if outside := document["outside_schemas"]:
        print(f"Not counted: {outside:,} more that ORT lists, in a type or version which no valid model can have.")


def _print_models(document: Document, *, with_scenarios: bool) -> None:
    if document.get("models"):
        _table("Models (* is the core set)", ((m["name"] + " *" * m["core"], m["summary"]) for m in document["models"]))
    if "cases" in document:
        rows = ((one["name"], _some(one["kernels"]) or "a model of the catalogue") for one in document["cases"])
        _table("Cases, which `ortstress run --op` takes by operator or by name", rows)
    if with_scenarios:
        _table("Scenarios", ((one["name"], one["summary"]) for one in document["scenarios"]))
    if coverage := document.get("coverage"):
        print(coverage["against"])
        for domain in coverage["domains"]:
            registered = len(domain["covered"]) + len(domain["missing"])
            print(f"  {domain['name']}: {len(domain['covered'])} of {registered} operators")
            if domain["missing"]:
                _wrapped("missing: " + ", ".join(domain["missing"]))
        print("`ortstress run --op NAME` goes further, and `ortstress list --kernels` says how far.")


def _some(kernels: list[str]) -> str:
    return textwrap.shorten("; ".join(kernels), 80, placeholder=f" ... ({len(kernels)} in all)")


def _wrapped(text: str) -> None:
    print(textwrap.fill(printable(text), 110, initial_indent="    ", subsequent_indent="      "))


def _table(title: str, rows: Iterable[tuple[str, str]]) -> None:
    print(title, *(f"  {name:<34} {summary}" for name, summary in rows), "", sep="\n")
