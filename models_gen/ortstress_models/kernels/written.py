"""Examples for operators that have neither a usable node test nor a model in the catalogue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper

from ortstress_models.kernels import growth
from ortstress_models.kernels.example import Example, Operand, constant
from ortstress_models.kernels.registry import Schema
from ortstress_models.kernels.types import element_of, type_proto

_ROWS = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
_IMAGE = np.linspace(-2, 2, 32, dtype=np.float32).reshape(1, 2, 4, 4)


def _data(sample: Any = _ROWS, axis: int | None = 0) -> Operand:
    return growth.data("", sample, axis, _ROWS.size)


def _fixed(value: ArrayLike, dtype: Any = np.int64) -> Operand:
    return constant("", np.asarray(value, dtype))


def _either(usual: Any, other: Any) -> Operand:
    return growth.one_of_two("", np.asarray(usual), np.asarray(other))


def _one(label: str, *operands: Operand | None, outputs: int = 1, **attributes: Any) -> Example:
    return Example(label, operands, attributes, (True,) * outputs)


def _body(
    inputs: Mapping[str, str], outputs: Mapping[str, str], shapes: Mapping[str, list[int | str | None]] | None = None
) -> onnx.GraphProto:
    """Each output is a copy of the value that it names, which may be one of the outer graph."""

    def info(name: str, type_: str) -> onnx.ValueInfoProto:
        return helper.make_value_info(name, type_proto(type_, (shapes or {}).get(name)))

    return helper.make_graph(
        [helper.make_node("Identity", [source], [f"{source}_out"]) for source in outputs],
        "body",
        [info(*one) for one in inputs.items()],
        [info(f"{source}_out", type_) for source, type_ in outputs.items()],
    )


def _if(_: Schema) -> Iterator[Example]:
    def branches(types: list[str]) -> dict[str, Any]:
        return {f"{name}_branch": _body({}, {f"outer_{at}": types[at]}) for at, name in ((1, "then"), (2, "else"))}

    condition = Operand("", np.array(True), lambda rng, *_: np.array(rng.random() < 0.5), is_data=True)
    yield Example("branches", (condition,), typed_attributes=branches, outer=(_data(), _data()))


def _loop(_: Schema) -> Iterator[Example]:
    def body(types: list[str]) -> dict[str, Any]:
        inputs = {"step": "tensor(int64)", "going": "tensor(bool)", "state": types[2]}
        return {"body": _body(inputs, {"going": "tensor(bool)", "state": types[2]}, {"step": [], "going": []})}

    yield Example("carried", (_either(2, 3), _fixed(True, bool), _data()), typed_attributes=body)


def _scan(schema: Schema) -> Iterator[Example]:
    def body(types: list[str]) -> dict[str, Any]:
        return {"body": _body({"row": types[-1]}, {"row": types[-1]})}

    lengths = (None,) if schema.inputs[0].name == "sequence_lens" else ()
    yield Example("rows", (*lengths, _data(_IMAGE, 1)), {"num_scan_inputs": 1}, typed_attributes=body)


def _label_encoder(schema: Schema) -> Iterator[Example]:
    def table(types: list[str]) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for role, type_ in (("keys", types[0]), ("values", types[-1])):
            element, numbers = element_of(type_), np.arange(1, 6)
            if element in ("double", "int16"):
                attributes[f"{role}_tensor"] = onnx.numpy_helper.from_array(numbers.astype(element))
            else:
                attributes[f"{role}_{element}s"] = numbers.astype({"string": str}.get(element, element)).tolist()
        if "values_tensor" in attributes:
            attributes["default_tensor"] = onnx.numpy_helper.from_array(np.zeros(1, element_of(types[-1])))
        return attributes

    keys = _data(np.arange(12).reshape(3, 4) % 7)
    if "classes_strings" in schema.attributes:
        yield _one("classes", keys, classes_strings=[*"12345"])
    else:
        yield Example("table", (keys,), typed_attributes=table)


def _dict_vectorizer(_: Schema) -> Iterator[Example]:
    def vocabulary(types: list[str]) -> dict[str, Any]:
        return {"string_vocabulary": [*"0123"]} if "(string," in types[0] else {"int64_vocabulary": [0, 1, 2, 3]}

    yield Example("vocabulary", (_data(_ROWS[0], None),), typed_attributes=vocabulary)


def _zip_map(_: Schema) -> Iterator[Example]:
    yield _one("numbers", _data(), classlabels_int64s=[1, 2, 3, 4])
    yield _one("words", _data(), classlabels_strings=[*"abcd"])


def _ngrams(*more: Operand) -> Example:
    tables = _fixed([3, 5, 7]), _fixed([11, 13])
    tokens = np.arange(12).reshape((12,) if more else (3, 4))
    ids = _data(tokens, None if more else 0)
    return _one("hashes", ids, *tables, *more, pad_id=0, n_head_per_ngram=1, max_ngram_size=3)


def _quantised_embedding() -> Example:
    def table(*shape: int) -> Operand:
        return _fixed(np.arange(np.prod(shape)).reshape(shape) * 7 % 251, np.uint8)

    scale, zero = _fixed(0.02, np.float32), _fixed(128, np.uint8)
    tables = table(12, 8), table(4, 8), None, table(8), table(8)
    ids = _data(np.arange(12, dtype=np.int32).reshape(3, 4))
    scales, zeros = ([one, one, None, one, one] for one in (scale, zero))
    return _one("words", ids, None, *tables, None, *scales, *zeros, outputs=2)


_SUPPORT_VECTORS: dict[str, Any] = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "support_vectors": _ROWS.ravel().tolist(),
    "vectors_per_class": [1, 2],
    "coefficients": [1.0, -0.5, -0.5],
    "rho": [0.1],
    "classlabels_ints": [0, 1],
}


@functools.cache
def _table() -> dict[str, Callable[[Schema], Iterator[Example]] | list[Example]]:
    position, two_sequences = _either(0, -1), _fixed([0, 1, 3], np.int32)
    state = _fixed(np.ones((2, 4, 2)), np.float32)
    return {
        "If": _if,
        "Loop": _loop,
        "Scan": _scan,
        "LabelEncoder": _label_encoder,
        "DictVectorizer": _dict_vectorizer,
        "ZipMap": _zip_map,
        **{name: [_one("plain", _data())] for name in ("Identity", "Optional", "MemcpyToHost", "MemcpyFromHost")},
        **{name: [_one("plain", _data())] for name in ("OptionalGetElement", "OptionalHasElement", "SequenceLength")},
        **{name: [_one("position", _data(), position)] for name in ("SequenceAt", "SequenceErase")},
        **{name: [_one("like", _data(), dtype=1)] for name in ("RandomNormalLike", "RandomUniformLike")},
        **{name: [_one("shape", shape=[3, 4])] for name in ("RandomNormal", "RandomUniform")},
        **{name: [_one("plain", _data(), alpha=0.5, beta=2.0)] for name in ("Affine", "ScaledTanh")},
        "ParametricSoftplus": [_one("plain", _data(), alpha=0.5, beta=2.0)],
        "Scale": [_one("plain", _data(), scale=2.0)],
        "SequenceEmpty": [_one("plain")],
        "SequenceConstruct": [_one("two", _data(), _data())],
        "SequenceInsert": [_one("position", _data(), _data(), position)],
        "SplitToSequence": [_one("columns", _data(), _either(1, 2), axis=1)],
        "ConcatFromSequence": [_one("rows", _data(), axis=0)],
        "DynamicSlice": [_one("columns", _data(), _either([0], [1]), _fixed([3]), _fixed([1]))],
        "ExpandDims": [_one("axis", _data(), _either(np.int32(0), np.int32(1)))],
        "GatherND": [_one("rows", _data(), _fixed([[2], [0]]))],
        "Trilu": [_one("diagonal", _data(), _either(0, 1))],
        "Range": [_one("count", _fixed(1), _either(20, 30), _fixed(2))],
        "Crop": [_one("border", _data(_IMAGE), border=[1, 1, 1, 1])],
        "ImageScaler": [_one("bias", _data(_IMAGE), scale=2.0, bias=[0.5, 1.5])],
        "MaxpoolWithMask": [_one("mask", _data(_IMAGE), _fixed(np.ones((1, 1, 4, 4)), np.int32), kernel_shape=[2, 2])],
        "SimplifiedLayerNormalization": [_one("rows", _data(), _fixed([1, 2, 3, 4], np.float32))],
        "CastMap": [_one("floats", _data(_ROWS[0], None), cast_to="TO_FLOAT")],
        "FeatureVectorizer": [_one("two", _data(), _data(), inputdimensions=[4, 4])],
        "SVMClassifier": [_one("rbf", _data(), outputs=2, **_SUPPORT_VECTORS)],
        "Normalizer": [_one("l2", _data(), norm="L2")],
        "Scaler": [_one("plain", _data(), offset=[0.5], scale=[2.0])],
        "Imputer": [
            _one("floats", _data(np.round(_ROWS)), imputed_value_floats=[9.0], replaced_value_float=1.0),
            _one("numbers", _data(), imputed_value_int64s=[9], replaced_value_int64=1),
        ],
        "OneHotEncoder": [
            _one("numbers", _data(np.arange(12) % 5), cats_int64s=[1, 2, 3, 4]),
            _one("words", _data(np.arange(12) % 5), cats_strings=[*"1234"]),
        ],
        "CategoryMapper": [_one("plain", _data(np.arange(12) % 5), cats_int64s=[1, 2, 3], cats_strings=[*"123"])],
        "NGramHashMapping": [_ngrams()],
        "VarlenNGramHashMapping": [_ngrams(_fixed([0, 5, 12], np.int32))],
        "VarlenCausalConvWithState": [
            _one("two", _data(axis=None), _fixed(_ROWS.reshape(4, 1, 3), np.float32), two_sequences, None, state)
        ],
        "QEmbedLayerNormalization": [_quantised_embedding()],
    }


def written_examples(schema: Schema) -> list[Example]:
    examples = _table().get(schema.operator.name, [])
    return list(examples(schema)) if callable(examples) else examples
