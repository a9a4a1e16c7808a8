"""Writes the models and samples that show the findings in onnxruntime-extensions: ``extension_models.py FOLDER``"""

import base64
import json
import string
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

DOMAIN = "ai.onnx.contrib"
#: What sentencepiece compiles from 26 rules that mark a capital, such as "A" to "Ua"; compressed.
CHARSMAP = (
    "eNoV03eIEGQUAPAXRiAIQiAEQSAIgiAEitlwnZ7nudfnqal5592pp96deq5zZGqpZaYNLbPl1oaj1MyRe28zVzlLrdSGaVpm/e6DHzz43vfeH+"
    "998WA4D0ST/hEZoyKa0kycSfN3IrJosTQim5brIlrRWtyGtu7a0f6niA50vBvRic7iRBd3OXSV243u6yp6xfhKPERlqlCVh6nGIzzKY1SnBjWp"
    "RW0epw71eJJnaEQGmbSgFXU1egJ5IS/q8zRP0QDvwrtoSBMa0xR1Qp1oRhbNyUbdUDda0obWtKMtHWhPJzqS6EwOXehGV56lOz3pwXP0Ipfe9C"
    "GPAvLpSyFGEf0YQBGDGEgJxQymlKEMYRhljGA4RhojGU05YxnD84zjhYqhMJEJvMgkJvMSU5nCK7zMq0zjNaYzkxm8weu8xZvMZhZWIN7mXebw"
    "HnP5gPf5iA+ZzzwWsoDFLMLqxBI+Zhmf8gnL+YyVrOBzVrGaL1jLGirW7kvW8xUb2cDXbGILm9nGVnawnV3sZA+72cdeDrCfQxzkCIc5xlGO8w"
    "0n+JZTnOQMp/me7zjHWS5wnktc5Ed+4AqX8ZXiKr/wM9e5xq/c4Hd+4yZ/cIs/+Yvb+JJxh3/4m3+5x3/cr9jX3Eh5kfpEyo9UEKkwUt9I/SL1"
    "j1QUaUCkgZEGRSqOVBKpNNLgSEMiDY1UFmlYpOGRRkQaGWlUpPL4H1WPuAw="
)


def write(folder, node, source, result, samples):
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    ports = [[helper.make_tensor_value_info(name, *port)] for name, port in (("x", source), ("y", result))]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    model = helper.make_model(helper.make_graph([node], folder.name, *ports), ir_version=8, opset_imports=opsets)
    onnx.save(model, folder / "model.onnx")
    for number, sample in enumerate(samples):
        np.savez(folder / "samples" / f"{number}.npz", x=sample)


def trie(folder):
    """The second half of each sample's ids is not in the vocabulary."""
    vocabulary = "\n".join(f"{number} '{letter}' 1" for number, letter in enumerate("abcdefgh", 1))
    node = helper.make_node("TrieDetokenizer", ["x"], ["y"], domain=DOMAIN, vocab=vocabulary)
    rng = np.random.default_rng(0)
    samples = [np.hstack([rng.integers(1, 9, (1, half)), rng.integers(100, 1000, (1, half))]) for half in (2, 2, 4, 4)]
    write(folder, node, (TensorProto.INT64, [1, "n"]), (TensorProto.STRING, [1]), samples)


def marian(folder):
    pieces = [[piece, -1.0] for piece in ("</s>", "<unk>", "<pad>", "\u2581", *string.ascii_letters)]
    vocabulary = {
        "model": {"type": "Unigram", "unk_id": 1, "vocab": pieces},
        "normalizer": {"precompiled_charsmap": base64.b64encode(zlib.decompress(base64.b64decode(CHARSMAP))).decode()},
    }
    config = {"tokenizer_class": "MarianTokenizer", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    settings = {"tokenizer_config": json.dumps(config), "tokenizer_vocab": json.dumps(vocabulary)}
    node = helper.make_node("HfJsonTokenizer", ["x"], ["y"], domain=DOMAIN, **settings)
    texts = ("Hello from Berlin", "The NASA team met Anna", "I like New York", "Good morning everyone")
    write(folder, node, (TensorProto.STRING, [1]), (TensorProto.INT64, ["n"]), [np.array([text]) for text in texts])


def roberta(folder):
    """A batch of two texts, of which the shorter is padded."""
    tokens = ("<s>", "<pad>", "</s>", "<unk>", "\u0120", *string.ascii_lowercase, "ab")
    settings = {"vocab": json.dumps({token: number for number, token in enumerate(tokens)}), "merges": "a b"}
    node = helper.make_node("RobertaTokenizer", ["x"], ["ids", "mask", "y"], domain=DOMAIN, **settings)
    batches = (("the cat", "a"), ("one two", "six ten"), ("a dog", "it barks"), ("go", "red fox"))
    write(folder, node, (TensorProto.STRING, [2]), (TensorProto.INT64, [2, "n", 2]), map(np.array, batches))


if __name__ == "__main__":
    for make in (trie, marian, roberta):
        make(Path(sys.argv[1], make.__name__))
