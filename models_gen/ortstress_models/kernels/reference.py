"""What ONNX's reference implementation and shape inference make of one call."""

from __future__ import annotations

import contextlib
import locale
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ortstress_models.kernels.example import Example
from ortstress_models.kernels.registry import Schema
from ortstress_models.values import Array

#: The reference implementation loops in Python, so larger examples go by shape inference alone.
MOST_FOR_THE_REFERENCE = 1500


@dataclass(frozen=True)
class Outcome:
    #: None unless ONNX defines them.
    results: list[Array] | None = None
    #: The call is invalid, or has outputs with elements whose values we cannot show to be defined.
    is_open: bool = False

    def differs_from(self, other: Outcome) -> bool:
        if self.results is None or other.results is None:
            return False
        return not all(map(np.array_equal, self.results, other.results))


def evaluate(model: onnx.ModelProto) -> list[Array]:
    """The outputs of a model with no inputs."""
    from onnx.reference import ReferenceEvaluator

    before = locale.setlocale(locale.LC_ALL)
    try:
        return [np.asarray(one) for one in ReferenceEvaluator(model).run(None, {})]
    finally:  # StringNormalizer sets the whole process's locale, and with it the encoding of files.
        locale.setlocale(locale.LC_ALL, before)


def consult(example: Example, schema: Schema, arrays: Mapping[int, Array]) -> Outcome:
    """``arrays`` take the place of the example's operands. ONNX has nothing to say of ORT's own operators."""
    domain, name = schema.operator
    if not defs.has(name, schema.since, domain):
        return Outcome()
    try:
        model = _model(example, schema, arrays)
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    except Exception:  # Each operator raises its own.
        return Outcome(is_open=True)
    if all(one.size <= MOST_FOR_THE_REFERENCE for one in arrays.values()):
        # numpy warns of such things as the mean of nothing.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", RuntimeWarning)
            results = evaluate(model)
            if all(np.isfinite(one).all() for one in results if one.dtype.kind == "f"):
                return Outcome(results)
    return Outcome(is_open=not all(map(_is_empty, inferred)))


def _is_empty(value: onnx.ValueInfoProto) -> bool:
    return any(dim.HasField("dim_value") and not dim.dim_value for dim in value.type.tensor_type.shape.dim)


def _model(example: Example, schema: Schema, arrays: Mapping[int, Array]) -> onnx.ModelProto:
    domain, name = schema.operator
    inputs = [f"in{at}" if at in arrays else "" for at in range(len(example.operands))]
    outputs = [f"out{at}" if asked else "" for at, asked in enumerate(example.outputs)]
    node = helper.make_node(name, inputs, outputs, domain=domain, **example.attributes)
    weights = [numpy_helper.from_array(one, inputs[at]) for at, one in arrays.items()]
    graph = helper.make_graph([node], "check", [], [onnx.ValueInfoProto(name=one) for one in outputs if one], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, schema.since)])
