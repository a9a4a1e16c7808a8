"""Finds the oldest opset in which a node means the same, so that old ORT releases can load it."""

from __future__ import annotations

import onnx
from onnx import defs, helper

from ortstress_models.derived.node_tests import NodeTest
from ortstress_models.graph import DEFAULT_OPSET


def lowest_opset(test: NodeTest) -> int:
    """Most revisions of an operator only add element types or optional parts. Step back over those."""
    schema = defs.get_schema(test.node.op_type, test.opset)
    while schema.since_version > DEFAULT_OPSET:
        try:
            older = defs.get_schema(test.node.op_type, schema.since_version - 1)
        except defs.SchemaError:
            break
        if older.deprecated or not (_same_attributes(test.node, older, schema) and _same_operands(test, older, schema)):
            break
        schema = older
    return max(schema.since_version, DEFAULT_OPSET)


def _same_attributes(node: onnx.NodeProto, older: defs.OpSchema, newer: defs.OpSchema) -> bool:
    defaults_kept = all(
        name in newer.attributes and attribute.default_value == newer.attributes[name].default_value
        for name, attribute in older.attributes.items()
    )
    # A schema lists the choices of a string attribute, such as reduction="max", only in its description.
    return defaults_kept and all(
        used.name in older.attributes
        and (used.s.decode() in older.attributes[used.name].description or not _is_choice(used, newer))
        for used in node.attribute
    )


def _is_choice(attribute: onnx.AttributeProto, schema: defs.OpSchema) -> bool:
    return attribute.s.decode() in schema.attributes[attribute.name].description


def _same_operands(test: NodeTest, older: defs.OpSchema, newer: defs.OpSchema) -> bool:
    for names, old, new in (
        (test.node.input, older.inputs, newer.inputs),
        (test.node.output, older.outputs, newer.outputs),
    ):
        for position, name in enumerate(names):
            if not name:
                continue
            # A variadic parameter is the last one, and stands for all further operands.
            before, after = old[min(position, len(old) - 1)], new[min(position, len(new) - 1)]
            element = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(test.values[name].dtype))
            if before.name != after.name or f"tensor({element.lower()})" not in before.types:
                return False
    return True
