"""ultralytics around an exported YOLO. Its weights are random, so that nothing is downloaded."""

import os
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_VERBOSE": "false", "YOLO_AUTOINSTALL": "false"}

import numpy as np
from ultralytics import YOLO

_SIZE = 96
_MODEL = Path(os.environ["YOLO_CONFIG_DIR"], "random-yolo.onnx")


def export():
    import torch

    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    for layer in model.model.modules():  # As they start out, the signal dies away and every image gets one answer.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.model.train()(torch.rand(8, 3, _SIZE, _SIZE))
    Path(model.export(format="onnx", imgsz=_SIZE, simplify=False)).replace(_MODEL)


def make():
    model = YOLO(_MODEL, task="detect")

    def detect(image, max_det=5):
        (result,) = model.predict(image, imgsz=_SIZE, conf=1e-6, max_det=max_det, verbose=False)
        return result.boxes.data

    return detect


def samples():
    for seed in range(4):
        yield np.random.default_rng(seed).integers(0, 256, (_SIZE, _SIZE + 16 * seed, 3), np.uint8)


def samples_with_options():
    """Each call says how many boxes it wants."""
    for most, image in enumerate(samples(), 2):
        yield {"image": image, "max_det": most}


if __name__ == "__main__":
    export()
