"""ORT's own operators on plain tensors."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.families.vision import boxes
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import NORMAL, integers, uniform

family = Family()


@family.add("ms-cdist", "Distances between two sets of points")
def distances(g: Graph) -> None:
    points, centres = g.input("points", [growing("points", 512), 128]), g.input("centres", [64, 128])
    g.output(g.ms("CDist", points, centres, metric="euclidean"), 2, name="y")


@family.add("ms-inverse", "Inverts a batch of well-conditioned matrices")
def inverse(g: Graph) -> None:
    x = g.input("x", [growing("batch", 64), 8, 8], lambda draw: NORMAL(draw) + 16 * np.eye(8))
    g.output(g.ms("Inverse", x), 3, name="y")


@family.add("ms-crop-and-resize", "Crops regions from two images and resizes them")
def crop_and_resize(g: Graph) -> None:
    regions = growing("regions", 48)
    x, rois = g.input("x", [2, 8, 32, 32]), g.input("rois", [regions, 4], boxes)
    images = g.input("images", [regions], integers(0, 2), np.int32)
    g.output(g.ms("CropAndResize", x, rois, images, g.constant([8, 8], np.int32)), 4, name="y")


@family.add("ms-unfold", "Sliding windows of a signal")
def unfold(g: Graph) -> None:
    g.output(g.ms("UnfoldTensor", g.input("x", [4, growing("samples", 4096)]), dim=1, size=8, step=4), 3, name="y")


@family.add("ms-dynamic-time-warping", "The cheapest path through a cost matrix")
def time_warping(g: Graph) -> None:
    costs = g.input("costs", [64, growing("frames", 384)], uniform(0, 1))
    g.output(g.ms("DynamicTimeWarping", costs), 2, np.int32, name="path")


@family.add("ms-unique", "Unique values in order of first appearance, with counts")
def unique(g: Graph) -> None:
    values, inverse, counts = g.multi("com.microsoft.Unique", 3, g.input("x", [growing("n", 16_384)], integers(0, 500)))
    g.output(values, 1, name="values")
    g.output(inverse, 1, np.int64, name="inverse")
    g.output(counts, 1, np.int64, name="counts")


@family.add("ms-rearrange", "ORT's forerunners of GatherND, Trilu, Pad and Unsqueeze")
def rearrange(g: Graph) -> None:
    rows = growing("rows", 512)
    x, picks = g.input("x", [rows, 64]), g.input("picks", [rows, 1], integers(0, rows), np.int64)
    for _ in range(6):
        x = g.op("Add", x, g.ms("Trilu", g.ms("GatherND", x, picks), upper=0))
    x = g.ms("Pad", x, g.ints([0, 2, 0, 2]), mode="reflect")
    g.output(g.ms("ExpandDims", x, g.constant(0, np.int32)), 3, name="y")
