"""What the peers share: their flags, a session, and a record of how far they got. Needs only numpy and ORT."""

import json
import os
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

#: The benchmark passes the subject in this variable, as pytest has flags of its own.
JOB = json.loads(os.environ["PEER_JOB"])
FEEDS = [dict(np.load(path)) for path in sorted(Path(JOB["inputs"]).glob("*.npz"))] if "inputs" in JOB else []


def mark(event):
    """Written at once, so that it outlives a crash."""
    with Path(JOB["events"]).open("a") as events:
        print(event, time.time(), file=events)


def open_session():
    options = ort.SessionOptions()
    if JOB["library"]:
        options.register_custom_ops_library(JOB["library"])
    return ort.InferenceSession(JOB["model"], options, providers=[JOB["provider"]])


def agree(seen, expected):
    pairs = zip(seen, expected, strict=True)
    return all(one.shape == other.shape and np.allclose(one, other, equal_nan=True) for one, other in pairs)
