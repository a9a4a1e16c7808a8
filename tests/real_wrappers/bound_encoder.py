"""optimum's feature extractor with IOBinding, as it runs by default on a GPU, on MiniLM from the Hugging Face hub."""

import torch
from optimum.onnxruntime import ORTModelForFeatureExtraction


def make(use_io_binding=True):
    where = {"subfolder": "onnx", "file_name": "model.onnx"}
    return ORTModelForFeatureExtraction.from_pretrained(
        "Xenova/all-MiniLM-L6-v2", **where, use_io_binding=use_io_binding
    )


def make_unbound():
    return make(use_io_binding=False)


def samples():
    for number in range(4):
        ids = torch.arange(1000 + 50 * number, 1008 + 50 * number)[None]
        yield {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
