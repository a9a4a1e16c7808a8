"""Turns functions that fill a graph into catalogue entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ortstress_models.entry import BuiltModel, Entry
from ortstress_models.graph import DEFAULT_OPSET, Graph

Builder = TypeVar("Builder", bound=Callable[..., None])


class Family:
    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(
        self,
        name: str,
        summary: str,
        *,
        core: bool = False,
        stands_for: str | None = None,
        opset: int = DEFAULT_OPSET,
        dtype: DTypeLike = np.float32,
        **arguments: Any,
    ) -> Callable[[Builder], Builder]:
        """Register ``builder(graph, **arguments)``. Stack the decorator for variants of one builder."""
        # Stacked decorators are called from the top but applied from the bottom: this keeps the written order.
        position = len(self.entries)

        def register(builder: Builder) -> Builder:
            def build(seed: int) -> BuiltModel:
                graph = Graph(name, seed, opset=opset, dtype=dtype)
                builder(graph, **arguments)
                return graph.build()

            self.entries.insert(position, Entry(name, summary, build, core, stands_for))
            return builder

        return register
