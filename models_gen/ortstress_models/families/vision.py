"""Operators of detection and segmentation models whose inputs must agree with one another."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import Array, Draw, distinct, integers

family = Family()


def boxes(draw: Draw) -> Array:
    """Two corners each, the lesser first, inside the unit square."""
    near = draw.rng.uniform(0, 0.7, (*draw.shape[:-1], 2))
    return np.concatenate([near, near + draw.rng.uniform(0.1, 0.3, near.shape)], axis=-1)


@family.add("vision-nms", "NonMaxSuppression over boxes with distinct scores")
def non_max_suppression(g: Graph) -> None:
    count = growing("boxes", 1024)
    inputs = g.input("boxes", [1, count, 4], boxes), g.input("scores", [1, 3, count], distinct)
    g.output(g.op("NonMaxSuppression", *inputs, g.ints([100]), g.constant([0.4])), 2, np.int64, name="selected")


@family.add("vision-top-k", "TopK over scores, with a different K in each call")
def top_k(g: Graph) -> None:
    scores = g.input("scores", [growing("rows", 16), 512], distinct)
    values, indices = g.multi("TopK", 2, scores, g.input("k", [1], integers(4, 64), np.int64))
    g.output(values, 2, name="values")
    g.output(indices, 2, np.int64, name="indices")


@family.add("vision-roi-pool", "MaxRoiPool over regions of one image")
def roi_pool(g: Graph) -> None:
    side = 32

    def regions(draw: Draw) -> Array:
        corners = boxes(Draw(draw.rng, (draw.shape[0], 4), draw.size)) * (side - 1)
        return np.pad(corners.round(), [(0, 0), (1, 0)])  # The first column is the image's index.

    x, rois = g.input("x", [1, 8, side, side]), g.input("rois", [growing("regions", 96), 5], regions)
    g.output(g.op("MaxRoiPool", x, rois, pooled_shape=[4, 4]), 4, name="y")


@family.add("vision-unpool", "MaxPool, then MaxUnpool with its indices")
def unpool(g: Graph) -> None:
    x = g.input("x", [growing("batch", 8), 8, 24, 24], distinct)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    g.output(g.op("MaxUnpool", *g.multi("MaxPool", 2, x, **window), **window), 4, name="y")


@family.add("vision-upsample", "The retired Upsample, nearest then linear", opset=9)
def upsample(g: Graph) -> None:
    x = g.input("x", [1, 8, growing("height", 24), 16])
    for mode in ("nearest", "linear"):
        x = g.op("Upsample", x, g.constant([1, 1, 2, 2]), mode=mode)
    g.output(x, 4, name="y")


@family.add("vision-standardise", "MeanVarianceNormalization over each channel")
def standardise(g: Graph) -> None:
    x = g.input("x", [2, 8, growing("height", 96), 32])
    g.output(g.op("MeanVarianceNormalization", x, axes=[0, 2, 3]), 4, name="y")
