"""Feeds for a model that came with samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.cases.graphs.hints import Hints, Role
from ortstress.cases.inputs.conform import conform
from ortstress.cases.inputs.derive import bolder_values, other_values, resizable, resized
from ortstress.cases.inputs.dimensions import Dimensions
from ortstress.cases.inputs.pool import Allowance, Pool, answers_differ, fill
from ortstress.cases.inputs.readers import Sample
from ortstress.cases.inputs.trial import FeedTester, Tried, shape_range
from ortstress.cases.inputs.values import roles_of
from ortstress.errors import SetupError
from ortstress.protocol.replies import Signature
from ortstress.protocol.wrappers import MAX_SAMPLES
from ortstress.wording import count
from ortstress.worker.values.feed_files import Feed, load_feed

#: The samples' trials and golden runs may take this share of a case's time.
_SHARE_OF_TIME = 0.15
#: The function in which ORT finds that a bound output has the wrong shape; its words vary between releases.
_OUTPUT_DOES_NOT_FIT = "OutputMLValue"


def sampled_pool(
    samples: Sequence[Sample],
    signature: Signature,
    hints: Hints,
    trial: FeedTester,
    allowance: Allowance,
    rng: np.random.Generator,
) -> Pool:
    feeds = [conform(sample, signature) for sample in samples[:MAX_SAMPLES]]
    tried: list[Tried] = []
    for sample, feed in zip(samples, feeds, strict=False):
        tried.append(trial(feed, sample=sample.origin))
        if trial.in_place and _OUTPUT_DOES_NOT_FIT in tried[-1].complaint:
            raise SetupError(
                f"--in-place: with {sample.origin}, an output has another shape than its input. "
                f"Give a cache that has room for the new steps. ORT said: {tried[-1].complaint.strip()}"
            )
        if "INVALID_ARGUMENT" in tried[-1].complaint:
            raise SetupError(
                f"The model rejects {sample.origin} as invalid. Correct or remove that sample. "
                f"ORT said: {tried[-1].complaint.strip()}"
            )
        if not tried[-1].accepted:
            return Pool(tried[-1:], [], (f"from {sample.origin}",))  # A fault, which the golden runs will report.
        if len(tried) > 1 and sum(one.seconds for one in tried) > max(0.1, _SHARE_OF_TIME * allowance.seconds):
            break

    by_shape: dict[Any, list[Tried]] = defaultdict(list)
    for one in tried:
        by_shape[one.shapes].append(one)
    commonest = max(by_shape.values(), key=len)
    base, wanted = load_feed(commonest[0].file), allowance.group_size(commonest[0])
    roles = roles_of(signature.inputs, hints)
    values = fill(_distinct(commonest), wanted, lambda: other_values(base, roles, rng), trial)
    held = len(values) < wanted and bool(hints.scattering)
    keeping = roles | dict.fromkeys(hints.scattering if held else (), Role("scatter-index"))
    if held:  # Indices of ours were dropped, so the sample's stay and the other inputs vary.
        values = fill(values, wanted, lambda: other_values(base, keeping, rng), trial, their_indices=True)
    if trial.compares and not answers_differ(values):
        bolder = fill(
            values[:1], wanted, lambda: bolder_values(base, keeping, hints.vocabulary, rng), trial, their_indices=held
        )
        values = _distinct([*commonest, *bolder]) if answers_differ(bolder) else values
    if len(by_shape) > 1:
        shapes = [one for group in by_shape.values() for one in (group[:2] if group is commonest else group)]
    else:
        dimensions, seconds = Dimensions(signature.inputs, hints, {}), _SHARE_OF_TIME * allowance.seconds / 2
        shapes = commonest[:1] + _other_sizes(base, dimensions, roles, wanted - 1, seconds, trial, rng)

    derived = len({one.file for one in (*values, *shapes)} - {one.file for one in tried})
    source = count(len(tried), "sample") + (f" and {derived} derived from them" if derived else "")
    descriptions = [f"{name}: {shape_range(name, [*values, *shapes])}, from {source}" for name in base]
    notes = []
    if undefined := [one.sample for one in tried if one.undefined]:
        notes.append(f"{undefined[0]} makes a scatter write twice to one place, and ONNX leaves that result undefined")
    if len(tried) < len(samples):
        why = f"the limit is {MAX_SAMPLES}" if len(tried) == MAX_SAMPLES else "more --time would allow more"
        notes.append(f"only the first {len(tried)} samples were used: {why}")
    return Pool(values, shapes, tuple(descriptions), tuple(notes))


def _other_sizes(
    base: Feed,
    dimensions: Dimensions,
    roles: Mapping[str, Role],
    wanted: int,
    seconds: float,
    trial: FeedTester,
    rng: np.random.Generator,
) -> list[Tried]:
    accepted: list[Tried] = []
    for symbols in resizable(dimensions, base, roles):
        # From the second step, as the first leaves an axis of size 1 as it is.
        for step in [*range(1, wanted), 0] if wanted > 1 else [1]:
            tried = trial(other_values(resized(base, dimensions, symbols, step), roles, rng))
            accepted += [tried] if tried.accepted else []
            if (step and not tried.accepted and (step > 1 or accepted)) or sum(
                one.seconds for one in accepted
            ) > seconds:
                break
        if accepted:
            break
    return accepted


def _distinct(group: Sequence[Tried]) -> list[Tried]:
    """Copies of one sample would hide a caller that gets another's data."""
    return list({Path(tried.file).read_bytes(): tried for tried in group}.values())
