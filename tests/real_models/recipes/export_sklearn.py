# /// script
# dependencies = ["scikit-learn", "skl2onnx"]
# ///
"""Usage: export_sklearn.py text|forest OUTPUT_FOLDER"""

import random
import sys
from pathlib import Path

from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

OPSETS = {"": 17, "ai.onnx.ml": 3}

# Made up, since scikit-learn downloads its text data sets. As with a real corpus, a string of unknown words gets the
# same answer as any other, so a harness has to find the vocabulary in the graph.
TOPIC_WORDS = {
    "billing": "invoice refund charge payment receipt subscription price card overdue discount",
    "delivery": "parcel courier tracking warehouse address shipment delayed customs pallet doorstep",
    "technical": "password login crash update browser timeout server install firmware backup",
}
COMMON_WORDS = "please help my the order today again problem thanks urgent"


def text_pipeline():
    rng = random.Random(0)
    topics = list(TOPIC_WORDS) * 100
    messages = [" ".join(rng.choices(f"{TOPIC_WORDS[topic]} {COMMON_WORDS}".split(), k=12)) for topic in topics]
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(messages, topics)
    # ORT's default locale, en_US.UTF-8, is missing from many containers, and the model would not load there.
    options = {TfidfVectorizer: {"locale": "C"}}
    inputs = [("text", StringTensorType([None, 1]))]
    return to_onnx(pipeline, initial_types=inputs, options=options, target_opset=OPSETS)


def random_forest():
    # Unscaled columns, from 0.1 to 1,700: standard normal inputs would all land in the same few leaves.
    features, labels = load_wine(return_X_y=True)
    forest = RandomForestClassifier(random_state=0).fit(features, labels)
    inputs = [("features", FloatTensorType([None, features.shape[1]]))]
    return to_onnx(forest, initial_types=inputs, target_opset=OPSETS)


if __name__ == "__main__":
    kind, output = sys.argv[1:]
    model = {"text": text_pipeline, "forest": random_forest}[kind]()
    (Path(output) / "model.onnx").write_bytes(model.SerializeToString())
