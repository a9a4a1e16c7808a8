"""Operators on strings and token ids."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import Array, Draw, integers, normal, one_of

family = Family()

# Some are too long for a std::string to hold in place, and some take several bytes a character.
_WORDS = ["the", "a", "Thread", "race", "LOCK", "session", "naïve", "größer", "non-deterministically-interleaved"]


def _sentences(draw: Draw) -> Array:
    return np.array([" ".join(words) for words in draw.rng.choice(_WORDS, (*draw.shape, 4)).tolist()], object)


@family.add("ms-tokenizer", "Splits sentences at separators", separators=[" ", "-"])
@family.add("ms-tokenizer-regex", "Finds tokens with a regular expression", tokenexp="[a-zA-Z]+")
def tokenizer(g: Graph, **rule: object) -> None:
    x = g.input("x", [growing("sentences", 128)], _sentences, object)
    g.output(g.ms("Tokenizer", x, mark=1, mincharnum=1, pad_value="#", **rule), 2, object, name="tokens")


@family.add("ms-murmur-hash", "MurmurHash3 of integers, repeatedly")
def murmur_hash(g: Graph) -> None:
    x = g.input("x", [growing("n", 16_384)], integers(0, 2**30), np.int32)
    for seed in range(3):
        x = g.ms("MurmurHash3", x, seed=seed, positive=0)
    g.output(x, 1, np.int32, name="hashes")


@family.add("ms-word-conv-embedding", "Embeds words by convolving over their characters")
def word_embedding(g: Graph) -> None:
    alphabet, width, filters = 64, 16, 32
    words = g.input("words", [growing("words", 192), 12], integers(1, alphabet), np.int32)
    weights = (
        g.weight([filters, 1, 3, width], normal(0.1)),
        g.weight([filters], normal(0.1)),
        g.weight([alphabet, width]),
    )
    g.output(g.ms("WordConvEmbedding", words, *weights), 2, name="y")


@family.add("ms-ngram-repeat-block", "Forbids the tokens that would repeat a bigram")
def repeat_block(g: Graph) -> None:
    batch, vocabulary = growing("batch", 64), 128
    ids = g.input("ids", [batch, 512], integers(0, vocabulary), np.int64)
    blocked = g.ms("NGramRepeatBlock", ids, g.input("scores", [batch, vocabulary]), ngram_size=2)
    g.output(g.op("Softmax", blocked), 2, name="y")


@family.add("text-normalizer", "StringNormalizer dropping stop words")
def normalizer(g: Graph) -> None:
    x = g.input("x", [growing("words", 4096)], one_of([word for word in _WORDS if word.isascii()]), object)
    # The default locale, en_US.UTF-8, is missing from most containers.
    y = g.op("StringNormalizer", x, case_change_action="UPPER", stopwords=["the", "a"], locale="C")
    g.output(y, 1, object, name="y")
