"""Synthetic ONNX models, each with a way to make distinct valid inputs in distinct shapes."""

from ortstress_models.coverage import operators
from ortstress_models.index import catalogue, core, select
from ortstress_models.specimen import SIZES, TYPICAL_SIZE, Entry, Feed, Specimen

__all__ = ["SIZES", "TYPICAL_SIZE", "Entry", "Feed", "Specimen", "catalogue", "core", "operators", "select"]
