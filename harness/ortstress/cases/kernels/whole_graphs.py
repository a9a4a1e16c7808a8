"""Kernels that are reached through whole models of the catalogue: those that the optimiser makes, above all."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import onnx

import ortstress_models
from ortstress.cases.graphs.walk import all_nodes
from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.protocol.replies import Surveyed
from ortstress_models import Entry
from ortstress_models.kernels.from_catalogue import harvest
from ortstress_models.kernels.registry import Kernel, Operator, Registry

#: The graphs that are generated at random nest these.
_IN_GENERATED_GRAPHS = ("If", "Loop")


@dataclass(frozen=True)
class WholeGraphs:
    entries: dict[Operator, list[Entry]]
    #: The kernels that the optimiser put into them.
    ran: set[Kernel]


def whole_graphs(registry: Registry, survey: Surveyor) -> WholeGraphs:
    found = WholeGraphs(defaultdict(list, {key: list(value) for key, value in harvest().whole.items()}), set())
    for name in _IN_GENERATED_GRAPHS:
        found.entries[Operator("", name)] += ortstress_models.select("random-*")
    # ORT cannot write out a graph that a provider has compiled.
    for entry in () if registry.is_assumed else ortstress_models.select("fused-*"):
        built, rewritten = entry.build(0), survey.folder / "rewritten.onnx"
        reply = survey(built, [0], optimized_model_filepath=str(rewritten))
        if not isinstance(reply, Surveyed):
            continue
        model, before = onnx.load(rewritten), ortstress_models.operators(built.model)
        opsets = {one.domain: one.version for one in model.opset_import}
        profiled = {one.name: one for one in reply.nodes if one.provider == survey.session.provider}
        for node in all_nodes(model.graph.node):
            operator = Operator(node.domain, node.op_type)
            schema = registry.schema_at(operator, opsets.get(node.domain, 1))
            if operator in before or node.name not in profiled or schema is None or not schema.inputs:
                continue
            if entry not in found.entries[operator]:
                found.entries[operator].append(entry)
            # The profile leaves out prepacked weights, so only the first type is surely the first input's.
            binding = {schema.inputs[0].type: f"tensor({next(iter(profiled[node.name].types), '')})"}
            own = [one for one in registry.kernels(operator) if one.definition.schema is schema]
            if len(matching := [one for one in own if one.is_run_by(binding)]) == 1:
                found.ran.update(matching)
    return found
