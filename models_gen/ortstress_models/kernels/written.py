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
    yield Example(
        "rows", (*lengths, growth.data("", _IMAGE, 1, 1 << 10)), {"num_scan_inputs": 1}, typed_attributes=body
    )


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


def _quantised(*shapes: tuple[int, ...]) -> list[Operand]:
    """Each input with its scale and zero point."""
    samples = ((np.arange(np.prod(shape)).reshape(shape) * 7 % 120).astype(np.uint8) for shape in shapes)
    return [one for sample in samples for one in (_data(sample), *_SCALE_AND_ZERO)]


def _quantised_cache() -> Example:
    """One decoding step of two heads, onto a cache of 3 tokens."""
    step = [_data(np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 1, 32), None) for _ in range(3)]
    past = [_data((np.arange(96) % 100).astype(np.int8).reshape(1, 2, 3, 16), None) for _ in range(2)]
    lengths, scale = (_fixed([3], np.int32), _fixed([4], np.int32)), _fixed([0.02], np.float32)
    kinds = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    inputs = *step, *past, *lengths, *[None] * 5, scale, scale
    return _one("quantised-cache", *inputs, outputs=3, num_heads=2, kv_num_heads=2, **kinds)


def _classifiers(**attributes: Any) -> list[Example]:
    numbers = "classlabels_int64s" if "nodes_modes" in attributes else "classlabels_ints"
    labels: dict[str, Any] = {"numbers": {numbers: [0, 1]}, "words": {"classlabels_strings": ["no", "yes"]}}
    return [_one(label, _data(), outputs=2, **attributes, **labels[label]) for label in labels]


def _generators(schema: Schema) -> Iterator[Example]:
    beams = (
        (_fixed([2], np.int32), _fixed([1], np.int32), _fixed([1], np.float32))
        if schema.operator.name == "BeamSearch"
        else ()
    )
    prompt = growth.data("", np.array([[2, 5, 9, 12]], np.int32), 0, 1 << 12)  # A token costs far more than an element.
    lengths = _either(np.array([7], np.int32), np.array([6], np.int32)), _fixed([1], np.int32)
    yield _one("gpt", prompt, *lengths, *beams, decoder=_gpt(), eos_token_id=1, pad_token_id=0, model_type=0)


def _gpt() -> onnx.GraphProto:
    """The smallest decoder that ORT's text generators take: one layer, with two heads of four."""
    weights = {"table": (16, 8), "qkv": (8, 24), "bias": (24,), "head": (8, 16)}
    graph = onnx.parser.parse_graph("""
        gpt (int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask, float[2, b, 2, p, 4] past_0)
        => (float[b, s, 16] logits, float[2, b, 2, t, 4] present_0) {
            x = Gather(table, input_ids)
            y, present_0 = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, qkv, bias, attention_mask, past_0)
            logits = MatMul(y, head)
        }""")
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    return graph


_SCALE_AND_ZERO = _fixed(0.05, np.float32), _fixed(3, np.uint8)
_STUMP: dict[str, Any] = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [1.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "class_treeids": [0, 0],
    "class_nodeids": [1, 2],
    "class_ids": [0, 1],
    "class_weights": [1.0, 1.0],
}
_SUPPORT_VECTORS: dict[str, Any] = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "support_vectors": _ROWS.ravel().tolist(),
    "vectors_per_class": [1, 2],
    "coefficients": [1.0, -0.5, -0.5],
    "rho": [0.1],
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
        "Range": [_one("count", _fixed(1), _either(20, 30), _fixed(2))],
        "Crop": [_one("border", _data(_IMAGE), border=[1, 1, 1, 1])],
        "ImageScaler": [_one("bias", _data(_IMAGE), scale=2.0, bias=[0.5, 1.5])],
        "MaxpoolWithMask": [_one("mask", _data(_IMAGE), _fixed(np.ones((1, 1, 4, 4)), np.int32), kernel_shape=[2, 2])],
        "SimplifiedLayerNormalization": [_one("rows", _data(), _fixed([1, 2, 3, 4], np.float32))],
        "CastMap": [_one("floats", _data(_ROWS[0], None), cast_to="TO_FLOAT")],
        "FeatureVectorizer": [_one("two", _data(), _data(), inputdimensions=[4, 4])],
        "SVMClassifier": _classifiers(**_SUPPORT_VECTORS),
        "TreeEnsembleClassifier": _classifiers(**_STUMP),
        "LinearClassifier": _classifiers(coefficients=_ROWS[:2].ravel().tolist(), intercepts=[0.5, -0.5]),
        "LinearRegressor": [_one("plain", _data(), coefficients=_ROWS[0].tolist(), intercepts=[0.5], targets=1)],
        **dict.fromkeys(("GreedySearch", "BeamSearch", "Sampling"), _generators),
        "GroupQueryAttention": [_quantised_cache()],
        "Multinomial": [_one("rows", _data(), sample_size=3)],
        "Mod": [_one("fmod", _data(), _data(_ROWS + 3), fmod=1)],
        "DepthToSpace": [_one("blocks", _data(_IMAGE.reshape(1, 8, 2, 2)), blocksize=2)],
        "DFT": [_one("length", _data(_IMAGE.reshape(2, 8, 2)), _either(8, 6))],
        "MurmurHash3": [_one("positive", _data(np.arange(12, dtype=np.int32)), positive=1)],
        "BifurcationDetector": [
            _one("match", _data(np.arange(12) % 4), _fixed([1, 2]), _fixed([0]), outputs=2, max_ngram_size=2)
        ],
        "GatherBlockQuantized": [
            _one(
                "blocks",
                _fixed(np.arange(128).reshape(4, 32) % 7, np.int8),
                _data(np.arange(12) % 4),
                _fixed(np.linspace(1, 2, 8).reshape(4, 2), np.float32),
                block_size=16,
            )
        ],
        **{name: [_one("two", *_quantised((3, 4), (3, 4)), *_SCALE_AND_ZERO)] for name in ("QLinearAdd", "QLinearMul")},
        "QLinearConcat": [_one("two", *_SCALE_AND_ZERO, *_quantised((3, 4), (3, 4)), axis=1)],
        "QLinearSigmoid": [_one("plain", *_quantised((3, 4)), *_SCALE_AND_ZERO)],
        "QLinearAveragePool": [_one("plain", *_quantised(_IMAGE.shape), *_SCALE_AND_ZERO, kernel_shape=[2, 2])],
        "QLinearGlobalAveragePool": [_one("plain", *_quantised(_IMAGE.shape), *_SCALE_AND_ZERO)],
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
