"""The nodes that are proposed for kernels, against the installed ORT's own lists."""

import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from ortstress.worker.inspection import registry as listed
from ortstress_models import SIZES, TYPICAL_SIZE
from ortstress_models.kernels.cases import cases_of
from ortstress_models.kernels.packing import pack
from ortstress_models.kernels.registry import Operator, Registry
from ortstress_models.kernels.types import converted


@pytest.fixture(scope="module")
def registry():
    return Registry(listed.schemas(), [one for one in listed.kernels() if one["provider"] == "CPUExecutionProvider"])


def first_nodes(registry, operator, name):
    case = next(one for one in cases_of(registry, Operator("", operator)) if one.name.endswith(name))
    return next(case.candidates(case.kernels[0])).forms()


def test_an_input_becomes_an_attribute_in_an_older_version(registry):
    (old,), (_, new) = (first_nodes(registry, "TopK", f"opset-{version}") for version in (1, 11))
    assert (old.example.attributes["k"], len(old.input_types), len(new.input_types)) == (3, 1, 2)


def test_a_fed_parameter_differs_between_callers(registry):
    built, rng = pack(registry, first_nodes(registry, "TopK", "opset-11")[1:]), np.random.default_rng(0)
    assert len({[*built.make_feed(rng, TYPICAL_SIZE).values()][1].item() for _ in range(20)}) == 2


@pytest.mark.parametrize("operator", ["Conv", "MatMul", "Add"])
def test_the_largest_feed_is_large_and_only_one_axis_grows(registry, operator):
    nodes = first_nodes(registry, operator, "opset-11" if operator == "Conv" else "opset-13")[:1]
    feed = pack(registry, nodes).make_feed(np.random.default_rng(0), SIZES - 1)
    assert 1 << 15 < max(array.size for array in feed.values()) <= 1 << 17
    assert operator == "Add" or len(feed) == 1


def test_a_cache_is_in_place_only_if_the_node_has_both_its_ends(registry):
    node = first_nodes(registry, "Add", "opset-13")[-1]

    def in_place(pairs):
        return pack(registry, [replace(node, example=replace(node.example, in_place=pairs))]).in_place

    assert [len(in_place(pairs)) for pairs in ({0: 1}, {0: 2}, {1: 0})] == [1, 0, 0]


def test_a_provider_without_a_list_gets_a_node_for_control_flow():
    assumed = Registry(listed.schemas(), [])
    for operator in ("If", "Loop", "Scan"):
        assert pack(assumed, first_nodes(assumed, operator, "")).model.graph.node[-1].op_type == operator


def test_data_that_becomes_whole_numbers_holds_no_zero_and_a_parameter_keeps_its_value():
    assert converted(np.float32([0, -0.01, np.nan, 1e30]), "uint8", is_data=True).min() > 0
    assert converted(np.int64([-1, 2**63 - 1]), "int32", is_data=False).tolist() == [-1, 2**31 - 1]


def test_a_narrow_float_gets_a_zero_point_of_zero(registry):
    case = next(one for one in cases_of(registry, Operator("", "DequantizeLinear")) if one.name.endswith("opset-19"))
    nodes = [next(case.candidates(kernel)) for kernel in case.kernels]
    is_zero = {node.input_types[2]: not node.example.operands[2].sample.any() for node in nodes}
    assert is_zero["tensor(float8e5m2)"]
    assert not is_zero["tensor(uint8)"]


@pytest.mark.parametrize("operator", ["MatMulNBits", "QMoE", "GatherBlockQuantized"])
def test_packed_weights_run_in_every_width(registry, operator):
    cases = [one for one in cases_of(registry, Operator("com.microsoft", operator)) if re.search(r"/\d-bit", one.name)]
    assert {one.name.partition("/")[2][0] for one in cases} >= set("248")
    for case in cases:
        kernels = [one for one in case.kernels if re.match(r"T1?=(float16|uint8)\b", one.type_names)]
        built, rng = (
            pack(registry, [next(node for one in kernels for node in case.candidates(one))]),
            np.random.default_rng(0),
        )
        session = onnxruntime.InferenceSession(built.model.SerializeToString())
        first, second = (session.run(None, built.make_feed(rng, TYPICAL_SIZE))[0] for _ in range(2))
        assert np.isfinite(first).all(), case.name
        assert (first != second).any(), case.name
