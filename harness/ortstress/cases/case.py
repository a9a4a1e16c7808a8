"""A case: one model, ready to run on one provider, with its inputs."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from pathlib import Path

from ortstress.cases.graphs.hints import Hints
from ortstress.config.providers import Provider
from ortstress.protocol.plan import Feeds, SessionSpec
from ortstress.protocol.replies import Installation, Signature
from ortstress.runtime.machine import nvidia_gpus

#: The signature of a model that has not loaded.
NO_PORTS = Signature((), (), (), 0.0)


@dataclass(frozen=True)
class Case:
    name: str
    provider: Provider
    #: With the user's options, and none of ours.
    session: SessionSpec
    feeds: Feeds
    signature: Signature
    #: For this case's files.
    folder: Path
    installation: Installation
    #: The operators that the model is about, which the provider itself must run. A model file names none.
    subject: tuple[str, ...] = ()
    #: What one more session is expected to cost.
    session_bytes: int = 0
    #: The model comes from the catalogue, so it holds nothing of the user's.
    synthetic: bool = False
    #: It was made for some kernels of its one subject. Its other nodes only carry values.
    is_of_kernels: bool = False
    #: What the graph shows of its inputs, where the model is a file.
    hints: Hints | None = None
    #: Its feeds come from a bundle of the scenario ``edges``.
    has_edges: bool = False
    #: The files of feeds that are the user's own, with their origins; and those whose result ONNX leaves open.
    samples: dict[str, str] = field(default_factory=dict)
    undefined: frozenset[str] = frozenset()
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = field(default=())

    @functools.cached_property
    def gpus(self) -> int:
        if self.provider.is_simulated:
            return self.session.hardware[1]
        return len(nvidia_gpus()[0]) if self.provider.needs_gpu else 0
