"""Synthetic ONNX models, each with a way to make distinct valid inputs in distinct shapes."""

from ortstress_models.coverage import operators
from ortstress_models.entry import SIZES, TYPICAL_SIZE, BuiltModel, Entry, Feed
from ortstress_models.index import catalogue, core, select

__all__ = ["SIZES", "TYPICAL_SIZE", "BuiltModel", "Entry", "Feed", "catalogue", "core", "operators", "select"]
