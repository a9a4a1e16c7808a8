"""fastembed, with its tokenizer, on MiniLM from the Hugging Face hub."""

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

_MODEL = "Xenova/all-MiniLM-L6-v2"

if not any(one["model"] == _MODEL for one in TextEmbedding.list_supported_models()):
    TextEmbedding.add_custom_model(_MODEL, PoolingType.MEAN, True, ModelSource(hf=_MODEL), 384, "onnx/model.onnx")


def make():
    return TextEmbedding(_MODEL, threads=1).embed


def samples():
    yield from (
        "Threads share a session.",
        "A race",
        "One bad image in a hundred and eighty",
        "Nobody can reproduce it",
    )
