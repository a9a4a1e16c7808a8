"""Shrinking a bundle into a new one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ortstress.cases.graphs.walk import all_nodes
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.bundle.revive import Where, revive
from ortstress.followup.bundle.write import write_bundle
from ortstress.followup.document import unused_path
from ortstress.followup.reproducer import Reproducer
from ortstress.followup.shrink.candidates import model_file
from ortstress.followup.shrink.random_data import with_random_data
from ortstress.followup.shrink.search import Shrinker, operators_at_fault
from ortstress.results.audience import is_private
from ortstress.runtime.pool import WorkerPool
from ortstress.wording import count, size

#: The rest are in the bundle.
_MOST_NOTED = 12


@dataclass(frozen=True)
class Extent:
    #: None for an ``.ort`` model.
    nodes: int | None
    inputs: int
    threads: int
    bytes: int
    seconds_to_failure: float | None

    def describe(self) -> str:
        counts = ((self.nodes, "node"), (self.inputs, "input"), (self.threads, "thread"))
        return ", ".join([*(count(number, noun) for number, noun in counts if number), size(self.bytes)])


@dataclass
class Shrunk:
    """Up to date at every moment, so that an interrupted shrink can report it."""

    #: The best so far; None while there is none.
    bundle: str | None = None
    operator: str | None = None
    before: Extent | None = None
    after: Extent | None = None
    #: Whether the failure survived random weights and inputs; None when they were not asked for.
    random_data: bool | None = None
    #: All that the bundle still holds of the user's, once its weights and inputs are random.
    remaining: tuple[str, ...] = ()
    complete: bool = False
    notes: list[str] = field(default_factory=list)


def shrink_bundle(
    bundle: Bundle,
    where: Where,
    shrunk: Shrunk,
    *,
    folder: Path,
    seconds: float,
    seed: int,
    random_data: bool,
    say: Callable[[str], None],
) -> None:
    bundle.require_calls("shrink")
    folder.mkdir(parents=True, exist_ok=True)
    destination = unused_path(folder / f"{bundle.path.stem.removesuffix('-shrunk')}-shrunk.zip")
    private = is_private(bundle.path)

    def keep(finding: Reproducer, *, final: bool = False) -> None:
        if finding is not original:
            workarounds = tuple(replace(one, before_shrinking=True) for one in finding.workarounds)
            finding = replace(finding, workarounds=workarounds)
        shrunk.notes = write_bundle(finding, destination, try_it=final, own=bundle.trusted, private=private)
        shrunk.remaining = finding.remaining
        shrunk.bundle, shrunk.operator, shrunk.after = str(destination), finding.operator, _extent(finding, destination)

    with WorkerPool(where.runtime(bundle)) as workers:
        original = revive(bundle, workers, where, seed)
        original = replace(original, workarounds=bundle.manifest.workarounds, remaining=bundle.manifest.remaining)
        shrunk.before = _extent(original, bundle.path)
        shrinker = Shrinker(original, seconds, keep, say)
        if not shrinker.shows():
            shrunk.notes = ["the failure does not show here, so there is nothing to shrink; try `ortstress replay`"]
            shrunk.complete = True
            return
        keep(original)
        shrinker.shrink()
        if random_data:
            attempts = with_random_data(shrinker.best, np.random.default_rng(seed))
            shrunk.random_data = any(shrinker.adopt_confirmed("random weights and inputs", one) for one in attempts)
        keep(replace(shrinker.best, operator=operators_at_fault(shrinker.best) or shrinker.best.operator), final=True)
        if shrunk.random_data:
            shrunk.notes.append(_what_remains(shrunk.remaining))
        elif random_data:
            shrunk.notes.append(
                "the failure did not survive random weights and inputs, so the bundle still holds yours"
            )
        shrunk.complete = True


def _what_remains(remaining: Sequence[str]) -> str:
    more = [f"{len(remaining) - _MOST_NOTED:,} more, which ISSUE.md lists"] if remaining[_MOST_NOTED:] else []
    return "\n- ".join(["weights and inputs are random; of yours there remain", *remaining[:_MOST_NOTED], *more])


def _extent(finding: Reproducer, bundle: Path) -> Extent:
    model = model_file(finding).model
    return Extent(
        sum(node.op_type != "Constant" for node in all_nodes(model.graph.node)) if model else None,
        len(finding.experiments.case.feeds.files),
        finding.result.threads,
        bundle.stat().st_size,
        finding.result.seconds_to_failure,
    )
