"""The words and keys that a model knows."""

from __future__ import annotations

import re
from typing import Any

import onnx

from ortstress.cases.graphs.walk import all_nodes, attribute

_LISTS = ("pool_strings", "keys_strings", "cats_strings", "string_vocabulary")
#: The tokenizers of onnxruntime-extensions hold a whole file: a word a line, JSON, or a SentencePiece model.
_FILES = ("vocab", "vocab_file", "model")
_WORD = re.compile(r"[^\W\d_ĠĊ]{3,}")
_MOST_WORDS = 1 << 14


def words_of(model: onnx.ModelProto) -> dict[str, Any]:
    """As fields of ``Hints``."""
    words, keys, tokenises = [], [], False
    for node in all_nodes(model.graph.node):
        words += [word.decode(errors="replace") for key in _LISTS for word in attribute(node, key, ())]
        keys += attribute(node, "int64_vocabulary", ())
        if "Tokenizer" in node.op_type or node.op_type == "StringSplit":
            tokenises = True
            files = [file for key in _FILES if isinstance(file := attribute(node, key), bytes)]
            found = dict.fromkeys(word for file in files for word in _WORD.findall(file.decode(errors="replace")))
            words += list(found)[:_MOST_WORDS]
    return {"vocabulary": words, "integer_keys": keys, "tokenises": tokenises}
