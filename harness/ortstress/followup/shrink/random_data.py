"""A finding with random weights and inputs. Only the shapes of the old ones are looked at, so nothing else can leak."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.cases.graphs.hints import Hints, Role, read_hints
from ortstress.cases.inputs.values import Filler, Style, roles_of
from ortstress.errors import SetupError
from ortstress.followup.reproducer import Reproducer
from ortstress.followup.shrink.candidates import feeds_of, model_file, with_model
from ortstress.followup.shrink.random_weights import RandomWeights, shown, with_inlined_functions
from ortstress.followup.shrink.structure import structure_of
from ortstress.protocol.replies import Port
from ortstress.wording import size
from ortstress.worker.values.feed_files import Feed, load_feed, save_feed

#: A model must fit into one protobuf to be rewritten.
_LARGEST_MODEL = 1800 << 20
#: Random floats do not compress, and a bundle must fit into an attachment, so large inputs come in sixteenths.
_LARGE_INPUT, _STEPS = 4096, 16
#: The old values must not say what a model takes, so these are tried in turn.
_STYLES = (
    Style("wide", "normal"),
    Style("small", "positive"),
    Style("binary", "normal", flags=False),
    Style("ones", "positive"),
)


def with_random_data(finding: Reproducer, rng: np.random.Generator) -> Iterator[Reproducer]:
    return filter(None, (_in_style(finding, style, rng) for style in _STYLES))


def _in_style(finding: Reproducer, style: Style, rng: np.random.Generator) -> Reproducer | None:
    source, case = model_file(finding), finding.experiments.case
    if source.model is None:
        raise SetupError("The weights of an .ort model cannot be replaced. Find the failure with its .onnx first.")
    if source.total_bytes > _LARGEST_MODEL:
        raise SetupError(f"At {size(source.total_bytes)}, the model is too large to rewrite. Shrink it further first.")
    model = with_inlined_functions(source.model)
    in_the_model = RandomWeights(style, rng).replace_in(model)
    hints, (_, purposes) = read_hints(model), structure_of(model.graph)[0]
    ports = [port for port in case.signature.inputs if not (port.name in purposes and purposes[port.name].whole)]
    roles = roles_of(case.signature.inputs, hints)
    old = [*feeds_of(finding), *map(load_feed, case.feeds.invalid)]
    kept = {name: purposes[name] for name in old[0] if name in purposes and purposes[name].whole}
    new = [
        {name: feed[name] for name in kept if name in feed} | _drawn_like(feed, ports, hints, roles, style, rng)
        for feed in old
    ]
    valid = len(case.feeds.files)
    finding.experiments.workers.discard_workers()  # A crash's log and stacks may show what a worker has seen before.
    changed = with_model(finding, source, model, new[:valid])
    if changed is None:
        return None
    case, invalid = changed.experiments.case, []
    for feed in new[valid:] if case.feeds.invalid else ():
        invalid.append(str(changed.experiments.workers.new_folder() / "invalid.npz"))
        save_feed(invalid[-1], feed)
    changed.experiments.case = replace(case, synthetic=True, feeds=replace(case.feeds, invalid=tuple(invalid)))
    in_the_feeds = [
        f"the input {name}, which gives {purpose.text}: {shown([feed[name] for feed in old if name in feed])}"
        for name, purpose in kept.items()
    ]
    libraries = [f"{Path(file).name}, as it is" for file in finding.plan.session.custom_ops]
    always = "the graph with its names, the types and shapes of its weights and inputs, and the options"
    return replace(changed, remaining=(always, *libraries, *in_the_feeds, *in_the_model))


def _drawn_like(
    feed: Feed, ports: Sequence[Port], hints: Hints, roles: Mapping[str, Role], style: Style, rng: np.random.Generator
) -> Feed:
    shapes = {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}
    steps = max(1, min((shape[1] for shape in shapes.values() if shape[1:]), default=1))
    filler = Filler(hints, roles, style, shapes, steps, steps, rng)

    def drawn(port: Port, value: Any) -> Any:
        if isinstance(value, list):
            return [drawn(port, item) for item in value]
        if isinstance(value, dict):
            return filler.value(port)[0]
        array = filler.tensor(port, value.shape)[0]
        return np.ceil(array * _STEPS) / _STEPS if array.dtype.kind == "f" and array.size > _LARGE_INPUT else array

    return {port.name: drawn(port, feed[port.name]) for port in ports if port.name in feed}
