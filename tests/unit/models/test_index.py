import re
import subprocess
import sys

import onnx
import pytest

from ortstress_models import catalogue, core, operators, select
from ortstress_models.derived import node_tests
from unit.models.model_checks import open_session, runs_on_cpu


def names(entries):
    return [entry.name for entry in entries]


def test_names_are_unique_and_fit_for_file_names():
    listed = names(catalogue())
    assert len(set(listed)) == len(listed)
    assert [name for name in listed if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)] == []


def test_the_core_set_comes_first():
    assert names(catalogue())[: len(core())] == names(core())
    assert {"lstm-1000", "conv-transpose-decoder", "gqa-rotary"} <= set(names(core()))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("gemm", ["gemm"]),
        ("conv-transpose-?d", ["conv-transpose-1d", "conv-transpose-2d", "conv-transpose-3d"]),
        ("*scatternd-add", ["op-scatternd-add"]),
        ("random-[12]", ["random-1", "random-2"]),
        ("random-123", ["random-123"]),
        ("random-x", []),
        ("GEMM", []),
        ("", []),
    ],
)
def test_select(pattern, expected):
    assert names(select(pattern)) == expected


def test_node_tests_are_loaded_only_for_a_pattern_that_matches_one():
    node_tests.installed.cache_clear()
    for pattern in ("lstm-*", "op-no-such-operator", "model.onnx", "random-3"):
        select(pattern)
    assert node_tests.installed.cache_info().misses == 0
    select("op-abs")
    assert node_tests.installed.cache_info().misses == 1


def test_importing_is_cheap_and_building_needs_no_runtime():
    script = """
import sys, ortstress_models
assert not {"numpy", "onnx", "hypothesis"} & set(sys.modules)
ortstress_models.select("gqa-rotary")[0].build(0)
assert not {"onnxruntime", "ortstress", "hypothesis"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_operators_looks_into_subgraphs_and_functions():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        main (bool c, float x) => (float y) {
            y = If(c) <then_branch = a () => (float t) { t = local.Twice(x) },
                       else_branch = b () => (float e) { e = ai.onnx.Neg(x) }>
        }
        <domain: "local", opset_import: ["": 17]>
        Twice (x) => (y) { y = Add(x, x) }
    """)
    assert operators(model) == {("", "If"), ("local", "Twice"), ("", "Neg"), ("", "Add")}


def test_the_catalogue_covers_most_operators():
    specimens = (entry.build(0) for entry in catalogue())
    covered = set().union(*(operators(built.model) for built in specimens if runs_on_cpu(built)))
    domains = [domain for domain, _ in covered]
    assert domains.count("") >= 170
    assert domains.count("com.microsoft") >= 35


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("fused-layer-norm", "LayerNormalization"),
        ("fused-rms-norm", "SimplifiedLayerNormalization"),
        ("fused-skip-layer-norm", "SkipLayerNormalization"),
        ("fused-bias-gelu", "BiasGelu"),
        ("fused-swiglu", "QuickGelu"),
        ("fused-gemm-activation", "FusedGemm"),
        ("fused-scaled-matmul", "FusedMatMul"),
        ("fused-dynamic-quantize", "DynamicQuantizeMatMul"),
        ("fused-qdq-conv", "QLinearConv"),
        ("fused-qdq-matmul", "QLinearMatMul"),
        ("narrow-int4-weights", "MatMulNBits"),
    ],
)
def test_the_optimiser_fuses_the_pattern(name, kernel, tmp_path):
    model = select(name)[0].build(0).model
    open_session(model, tmp_path / "optimised.onnx")
    appeared = operators(onnx.load(tmp_path / "optimised.onnx")) - operators(model)
    assert kernel in {op_type for _, op_type in appeared}
