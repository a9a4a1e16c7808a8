"""Replacing a finding's weights and inputs with random ones of about the same size of number."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ortstress.cases.graphs.hints import Role, read_hints
from ortstress.cases.graphs.walk import all_tensors, model_nodes
from ortstress.cases.inputs.values import roles_of
from ortstress.errors import SetupError
from ortstress.followup.reproducer import Reproducer
from ortstress.followup.shrink.candidates import feeds_of, model_file, with_model
from ortstress.wording import size
from ortstress.worker.feed_files import load_feed, save_feed

#: A model must fit into one protobuf to be rewritten.
_LARGEST_MODEL = 1800 << 20
#: Whole numbers in tensors this small are shapes, axes and lengths: structure, not data.
_STRUCTURAL_ELEMENTS = 8
#: The operator and the position of the floats that are structure too.
_STRUCTURAL_FLOATS = {"Resize": (1, 2), "Upsample": (1,)}
#: Attributes that hold a classical model's learnt numbers.
_LEARNT_ATTRIBUTES = (
    "coefficients",
    "intercepts",
    "nodes_values",
    "class_weights",
    "target_weights",
    "weights",
    "support_vectors",
    "offset",
    "scale",
    "base_values",
    "imputed_value_floats",
    "value_floats",
)


def with_random_data(finding: Reproducer, rng: np.random.Generator) -> Reproducer | None:
    source = model_file(finding)
    if source.model is None:
        raise SetupError("The weights of an .ort model cannot be replaced. Find the failure with its .onnx first.")
    if source.total_bytes > _LARGEST_MODEL:
        raise SetupError(f"At {size(source.total_bytes)}, the model is too large to rewrite. Shrink it further first.")
    model = onnx.load(source.path)
    nodes = list(model_nodes(model))
    structural = {
        node.input[at] for node in nodes for at in _STRUCTURAL_FLOATS.get(node.op_type, ()) if node.input[at:]
    }
    spared = [node.attribute[0].t for node in nodes if node.op_type == "Constant" and node.output[0] in structural]
    for tensor in all_tensors(model):
        if tensor.name not in structural and tensor not in spared and np.prod(tensor.dims) > 1:
            array = _like(onnx.numpy_helper.to_array(tensor), None, rng)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.name in _LEARNT_ATTRIBUTES and len(attribute.floats) > 1:
            attribute.floats[:] = _like(np.array(attribute.floats, np.float32), None, rng)

    case = finding.experiments.case
    roles = roles_of(case.signature.inputs, read_hints(model))
    feeds = [{name: _like(value, roles.get(name), rng) for name, value in feed.items()} for feed in feeds_of(finding)]
    changed = with_model(finding, source, model, feeds)
    if changed is None:
        return None
    case, invalid = changed.experiments.case, []
    for file in case.feeds.invalid:
        invalid.append(str(changed.experiments.workers.new_folder() / "invalid.npz"))
        save_feed(invalid[-1], {name: _like(value, roles.get(name), rng) for name, value in load_feed(file).items()})
    changed.experiments.case = replace(case, synthetic=True, feeds=replace(case.feeds, invalid=tuple(invalid)))
    return changed


def _like(value: Any, role: Role | None, rng: np.random.Generator) -> Any:
    if isinstance(value, list):
        return [_like(item, role, rng) for item in value]
    if isinstance(value, dict):
        return {key: float(rng.standard_normal()) for key in value}
    if value.size == 0 or value.dtype == bool or (role and role.kind != "index"):
        return value
    if value.dtype == object:
        return np.array([f"word{number}" for number in rng.integers(0, 1000, value.size)], object).reshape(value.shape)
    if "int" in value.dtype.name:
        whole = value.astype(np.int64)
        if value.size <= _STRUCTURAL_ELEMENTS and not role:
            return value
        return np.asarray(rng.integers(whole.min(), whole.max(), value.shape, endpoint=True)).astype(value.dtype)
    numbers = value.astype(np.float64)
    numbers = np.where(np.isfinite(numbers), numbers, 0)
    magnitude = float(f"{np.sqrt(np.mean(numbers**2)):.0e}") or 1.0  # One digit, to give little away.
    # Variances and scales must stay positive, and whole numbers whole, so that sums stay exact.
    drawn = magnitude * (rng.uniform(0.5, 1.5, value.shape) if numbers.min() > 0 else rng.standard_normal(value.shape))
    is_whole = numbers.any() and (numbers == numbers.round()).all()
    return np.asarray(np.round(drawn) if is_whole else drawn).astype(value.dtype)
