"""silero-vad's streaming detector."""

import numpy as np
import torch
from silero_vad import load_silero_vad

RATE = 16000


def make():
    return load_silero_vad(onnx=True)


def samples():
    rng = np.random.default_rng(0)
    for number in range(12):
        tone = np.sin(np.arange(512) * (0.03 + 0.02 * number)) * (number % 3) / 4
        yield torch.from_numpy((tone + rng.normal(0, 0.02, 512)).astype(np.float32)), RATE
