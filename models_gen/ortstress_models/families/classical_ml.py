"""The ai.onnx.ml operators that scikit-learn and gradient-boosting converters emit."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import ML, Graph
from ortstress_models.values import one_of

family = Family()

_FEATURES = 16
_CLASSES = [0, 1, 2]


def _floats(g: Graph, count: int) -> list[float]:
    return [float(value) for value in g.rng.standard_normal(count)]


def _forest(g: Graph, leaf_prefix: str, outputs: int) -> dict[str, Any]:
    """Complete binary trees, in which node i has the children 2i + 1 and 2i + 2."""
    trees, branches = 24, 15
    nodes = [(tree, node) for tree in range(trees) for node in range(2 * branches + 1)]
    leaves = [(tree, node) for tree, node in nodes if node >= branches]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": ["BRANCH_LEQ" if node < branches else "LEAF" for _, node in nodes],
        "nodes_truenodeids": [2 * node + 1 if node < branches else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < branches else 0 for _, node in nodes],
        "nodes_featureids": g.rng.integers(_FEATURES, size=len(nodes)).tolist(),
        "nodes_values": _floats(g, len(nodes)),
        f"{leaf_prefix}_treeids": [tree for tree, _ in leaves],
        f"{leaf_prefix}_nodeids": [node for _, node in leaves],
        f"{leaf_prefix}_ids": g.rng.integers(outputs, size=len(leaves)).tolist(),
        # Whole numbers, because ORT's threads add up the trees in another order than one thread does.
        f"{leaf_prefix}_weights": g.rng.integers(1, 1000, len(leaves)).astype(float).tolist(),
    }


def _samples(g: Graph, rows: int) -> str:
    return g.input("x", [growing("rows", rows), _FEATURES])


@family.add("ml-tree-regressor", "A forest of regression trees")
def tree_regressor(g: Graph) -> None:
    g.output(g.op(f"{ML}.TreeEnsembleRegressor", _samples(g, 384), n_targets=1, **_forest(g, "target", 1)), 2, name="y")


@family.add("ml-tree-classifier", "A forest of classification trees, with scores as a sequence of maps")
def tree_classifier(g: Graph) -> None:
    forest = _forest(g, "class", len(_CLASSES))
    _, scores = g.multi(f"{ML}.TreeEnsembleClassifier", 2, _samples(g, 192), classlabels_int64s=_CLASSES, **forest)
    by_class = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    zipped = g.op(f"{ML}.ZipMap", scores, classlabels_int64s=_CLASSES)
    g.container_output(zipped, helper.make_sequence_type_proto(by_class), name="scores")


@family.add("ml-linear", "Imputer, Scaler and Normalizer before a linear classifier and regressor")
def linear(g: Graph) -> None:
    x = g.op(f"{ML}.Imputer", _samples(g, 1024), imputed_value_floats=[0.5], replaced_value_float=0.0)
    x = g.op(f"{ML}.Scaler", x, offset=_floats(g, _FEATURES), scale=_floats(g, _FEATURES))
    x = g.op(f"{ML}.Normalizer", x, norm="L2")
    weights = {"coefficients": _floats(g, len(_CLASSES) * _FEATURES), "intercepts": _floats(g, len(_CLASSES))}
    label, scores = g.multi(f"{ML}.LinearClassifier", 2, x, classlabels_ints=_CLASSES, **weights)
    g.output(label, 1, np.int64, name="label")
    g.output(scores, 2, name="scores")
    g.output(g.op(f"{ML}.LinearRegressor", x, targets=len(_CLASSES), **weights), 2, name="y")


@family.add("ml-svm", "A support vector regressor with an RBF kernel")
def svm(g: Graph) -> None:
    supports = 32
    y = g.op(
        f"{ML}.SVMRegressor",
        _samples(g, 384),
        kernel_type="RBF",
        kernel_params=[1 / _FEATURES, 0.0, 3.0],
        n_supports=supports,
        support_vectors=_floats(g, supports * _FEATURES),
        coefficients=_floats(g, supports),
        rho=[0.5],
    )
    g.output(y, 2, name="y")


@family.add("ml-categories", "String categories through LabelEncoder, CategoryMapper and OneHotEncoder")
def categories(g: Graph) -> None:
    names, codes = [f"category {code}" for code in range(12)], list(range(12))
    x = g.input("x", [growing("rows", 2048)], one_of(names), object)
    encoded = g.op(f"{ML}.LabelEncoder", x, keys_strings=names, values_int64s=codes[::-1])
    g.output(g.op(f"{ML}.CategoryMapper", encoded, cats_strings=names, cats_int64s=codes), 1, object, name="mirrored")
    g.output(g.op(f"{ML}.OneHotEncoder", x, cats_strings=names), 2, name="one_hot")
