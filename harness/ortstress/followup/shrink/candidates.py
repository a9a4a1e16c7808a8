"""Smaller versions of a finding. Each maker returns None when the change cannot be made."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ortstress.cases.graphs.cutting import ancestors, cut, loose_ends, set_output_types
from ortstress.cases.graphs.files import ModelFile, read_model, stage
from ortstress.cases.graphs.hints import Hints, read_hints
from ortstress.cases.graphs.randomness import find_randomness
from ortstress.cases.graphs.subgraphs import with_a_body_hoisted, with_a_node_bypassed
from ortstress.cases.graphs.walk import all_tensors
from ortstress.cases.inputs.derive import resizable, resized
from ortstress.cases.inputs.dimensions import Dimensions
from ortstress.cases.inputs.values import roles_of
from ortstress.config.scenarios import SCENARIOS
from ortstress.followup.reproducer import Reproducer
from ortstress.protocol.plan import INTRA_OP, Feeds, SessionSpec
from ortstress.protocol.replies import Accepted, Signature
from ortstress.protocol.requests import Describe, Try
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import with_other_model
from ortstress.worker.values.feed_files import Feed, load_feed, save_feed

#: Weights smaller than this go into the model file, so that the file of all the model's weights can stay behind.
_EMBED_BELOW = 1 << 30


def model_file(finding: Reproducer) -> ModelFile:
    return read_model(Path(finding.plan.session.model))


def feeds_of(finding: Reproducer) -> list[Feed]:
    return [load_feed(file) for file in finding.experiments.case.feeds.files]


def with_nodes(finding: Reproducer, keep: Collection[int]) -> Reproducer | None:
    """Only these nodes, fed with the values that they saw in the whole graph."""
    source = model_file(finding)
    assert source.model is not None
    needed, outputs = loose_ends(source.model, keep)
    feeds = _with_recorded(finding, source, needed)
    if feeds is None or not outputs:
        return None
    try:
        part = cut(source.model, keep, feeds, outputs)
    except (ValueError, IndexError, KeyError, AttributeError):  # A value whose rank varies, or that is no tensor.
        return None
    return with_model(finding, source, part, [{name: feed[name] for name in needed if name in feed} for feed in feeds])


def simpler_bodies(finding: Reproducer) -> Iterator[tuple[str, Reproducer]]:
    source, feeds = model_file(finding), feeds_of(finding)
    if source.model is None:
        return
    for change, model in itertools.chain(with_a_body_hoisted(source.model), with_a_node_bypassed(source.model)):
        outputs = [value.name for value in model.graph.output]
        keep = ancestors(model, outputs)
        needed = loose_ends(model, keep)[0]
        if needed and set(needed) <= feeds[0].keys():
            sent = [{name: feed[name] for name in needed} for feed in feeds]
            if smaller := with_model(finding, source, cut(model, keep, feeds, outputs), sent):
                yield change, smaller


def _with_recorded(finding: Reproducer, source: ModelFile, names: Sequence[str]) -> list[Feed] | None:
    assert source.model is not None
    workers, feeds = finding.experiments.workers, feeds_of(finding)
    inner = [name for name in names if name not in {value.name for value in source.model.graph.input}]
    if not inner:
        return feeds
    # Only the nodes before the cut run, as one after it may crash.
    before, folder = ancestors(source.model, inner), workers.new_folder()
    inputs = loose_ends(source.model, before)[0]
    session = _serial_session(finding, stage(source, folder, cut(source.model, before, feeds, inner)))
    for feed in feeds:
        save_feed(folder / "in.npz", {name: feed[name] for name in inputs if name in feed})
        if not isinstance(workers.ask(Try(session, str(folder / "in.npz"), {}, str(folder / "out.npz"))), Accepted):
            return None
        feed.update(load_feed(folder / "out.npz"))
    return feeds


def _serial_session(finding: Reproducer, model: Path) -> SessionSpec:
    return replace(finding.plan.session, model=str(model)).without_ort_threads().unarranged()


def with_model(
    finding: Reproducer, source: ModelFile, model: onnx.ModelProto, feeds: Sequence[Feed]
) -> Reproducer | None:
    workers, case = finding.experiments.workers, finding.experiments.case
    folder = workers.new_folder()
    source = _with_small_weights_embedded(source, model)
    path = stage(source, folder, model)
    session = _serial_session(finding, path)
    signature = workers.ask(Describe(session))
    if not isinstance(signature, Signature):
        return None
    files = _saved(feeds, folder)
    outputs = {port.name for port in signature.outputs}
    in_place = {out: into for out, into in case.feeds.in_place.items() if out in outputs and into in feeds[0]}
    ranks = {}
    if isinstance(workers.ask(Try(session, files[0], in_place, str(folder / "out.npz"))), Accepted):
        ranks = {
            name: np.ndim(value) for name, value in load_feed(folder / "out.npz").items() if hasattr(value, "ndim")
        }
    set_output_types(model, signature.outputs, ranks)
    path.write_bytes(model.SerializeToString())
    same_inputs = [port.name for port in signature.inputs] == [port.name for port in case.signature.inputs]
    changed = replace(
        case.feeds,
        files=files,
        in_place=in_place,
        random_outputs=find_randomness(model).outputs,
        invalid=case.feeds.invalid if same_inputs else (),
    )
    if finding.plan.scenario.meanwhile == "invalid-input" and not changed.invalid:
        return None
    spec = replace(finding.plan.session, model=str(path))
    smaller = replace(case, session=replace(case.session, model=str(path)), feeds=changed, signature=signature)
    plan = with_other_model(replace(finding.plan, session=spec), smaller)
    return replace(finding, experiments=ModelExperiments(workers, smaller, 0), plan=plan)


def _with_small_weights_embedded(source: ModelFile, model: onnx.ModelProto) -> ModelFile:
    outside = [tensor for tensor in all_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    if not outside or 8 * sum(int(np.prod(tensor.dims)) for tensor in outside) < _EMBED_BELOW:
        for tensor in outside:
            where = {entry.key: entry.value for entry in tensor.external_data}
            with source.external[where["location"]].open("rb") as file:
                file.seek(int(where.get("offset", 0)))
                tensor.raw_data = file.read(int(where.get("length", -1)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        return replace(source, external={})
    return source


def _saved(feeds: Sequence[Feed], folder: Path) -> tuple[str, ...]:
    for number, feed in enumerate(feeds):
        save_feed(folder / f"{number}.npz", feed)
    return tuple(str(folder / f"{number}.npz") for number in range(len(feeds)))


def _with_feeds(finding: Reproducer, feeds: Feeds) -> Reproducer:
    case = replace(finding.experiments.case, feeds=feeds)
    return replace(finding, experiments=ModelExperiments(finding.experiments.workers, case, 0))


def simpler_plans(finding: Reproducer) -> Iterator[tuple[str, Reproducer]]:
    plan, scenario = finding.plan, finding.plan.scenario
    # While an option of the scenario's is needed, the scenario's name says that it is ours and not the user's.
    simplest = scenario.detector.plain_scenario
    if scenario.options:
        options = {key: value for key, value in plan.session.options.items() if key not in scenario.options}
        plain = replace(plan, scenario=SCENARIOS[simplest], session=replace(plan.session, options=options))
        yield f"the {simplest} scenario", replace(finding, plan=plain)
    elif scenario.name != simplest and not (scenario.one_caller or scenario.edges):
        for name in ("values", "shapes") if scenario.name != "shapes" and scenario.inputs != "values" else ("values",):
            yield f"the {name} scenario", replace(finding, plan=replace(plan, scenario=SCENARIOS[name]))
    for threads in (2, 3, 4):
        if threads < plan.callers:
            yield f"{threads} threads", replace(finding, plan=replace(plan, threads=threads))
    if (scenario.intra_op == 1 or scenario.detector.chooses_schedules) and plan.session.options.get(INTRA_OP) != "1":
        yield "one intra-op thread", replace(finding, plan=plan.with_options(**{INTRA_OP: "1"}))
    required = {
        INTRA_OP,
        *scenario.options,
        *scenario.provider_options,
        *finding.experiments.case.provider.session_options,
    }
    for field in ("options", "provider_options"):
        options = getattr(plan.session, field)
        for key in sorted(options.keys() - required):
            session = replace(plan.session, **{field: {name: options[name] for name in options if name != key}})  # type: ignore[arg-type]
            yield f"no {key}", replace(finding, plan=replace(plan, session=session))


def fewer_feeds(finding: Reproducer) -> Iterator[tuple[str, Reproducer]]:
    """Two of one shape always stay: without them, a replay on a fixed release could not be clean."""
    feeds = finding.experiments.case.feeds
    shapes = feeds.shapes if finding.plan.scenario.inputs != "values" else ()
    choices = [(half, shapes) for half in _halves(feeds.values)] + [(feeds.values, half) for half in _halves(shapes)]
    for values, varied in [(feeds.values, shapes), *choices]:
        kept = sorted({*values, *varied})
        if len(kept) < len(feeds.files):
            fewer = replace(
                feeds,
                files=tuple(feeds.files[number] for number in kept),
                values=tuple(map(kept.index, values)),
                shapes=tuple(map(kept.index, varied)),
            )
            yield f"{len(kept)} inputs", _with_feeds(finding, fewer)


def _halves(group: tuple[int, ...]) -> list[tuple[int, ...]]:
    half = max(2, (len(group) + 1) // 2)
    return list(dict.fromkeys([group[:half], group[-half:], group[::2]])) if half < len(group) else []


def smaller_shapes(finding: Reproducer) -> Iterator[tuple[str, Reproducer]]:
    case, model, feeds = finding.experiments.case, model_file(finding).model, feeds_of(finding)
    hints = read_hints(model) if model else Hints()
    dimensions = Dimensions(case.signature.inputs, hints, {})
    for symbols in resizable(dimensions, feeds[0], roles_of(case.signature.inputs, hints)):
        for times, name in ((3, "an eighth"), (1, "half")):
            smaller = feeds
            for _ in range(times):
                smaller = [resized(feed, dimensions, symbols, 0) for feed in smaller]
            if _elements(smaller) < _elements(feeds):
                files = _saved(smaller, finding.experiments.workers.new_folder())
                yield f"inputs {name} as large", _with_feeds(finding, replace(case.feeds, files=files))


def _elements(feeds: Sequence[Feed]) -> int:
    return sum(np.size(value) for feed in feeds for value in feed.values() if isinstance(value, np.ndarray))
