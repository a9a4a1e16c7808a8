"""A worker's replies, other than evidence."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Port:
    """An input or output as ORT describes it, e.g. ``tensor(float)`` with dimensions ``("batch", 3, None)``."""

    name: str
    type: str
    dims: tuple[int | str | None, ...]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    #: Initializers that a feed may override.
    overridable: tuple[Port, ...]
    outputs: tuple[Port, ...]
    load_seconds: float


@dataclass(frozen=True)
class Accepted:
    seconds: float
    finite: bool
    output_bytes: int
    #: A checksum of each output, to tell whether two feeds get the same answer.
    checksums: tuple[int, ...] = ()
    #: A scatter wrote twice to one place.
    undefined: bool = False


@dataclass(frozen=True)
class Refused:
    """ORT raised an error while loading a model or trying a feed."""

    message: str
    #: The device is of no more use to this process, as after CUDA's error 700.
    poisoned: bool = False


@dataclass(frozen=True)
class Installation:
    python: str
    platform: str
    machine: str
    #: None when onnxruntime cannot be imported; ``problem`` then says why.
    onnxruntime: str | None = None
    numpy: str | None = None
    problem: str | None = None
    #: Installed ORT distributions, and their versions.
    packages: dict[str, str] = field(default_factory=dict)
    providers: tuple[str, ...] = ()
    #: The library or module that was asked for, to the provider's name and the library's path.
    plugins: dict[str, tuple[str, str]] = field(default_factory=dict)
    plugin_problem: str | None = None
    #: It is ORT's C library alone, with no Python binding.
    is_bare: bool = False
    session_attributes: tuple[str, ...] = ()
    #: The wheel ships ORT's C library.
    has_c_library: bool = False
    has_global_thread_pool: bool = False
    #: The one whose runtime is in the process.
    sanitizer: str | None = None
    #: The path of the CUDA provider's library, if the build has one.
    cuda_library: str = ""
    #: Changes when ORT is built again, which its version does not.
    build: str = ""


@dataclass(frozen=True)
class Bug:
    """The worker's own code raised: a fault of the harness, never a finding."""

    traceback: str


@dataclass(frozen=True)
class NodeRun:
    name: str
    provider: str
    #: The element types of its inputs and then its outputs, as far as the profiler tells.
    types: tuple[str, ...]


@dataclass(frozen=True)
class Surveyed:
    nodes: tuple[NodeRun, ...]
    #: For each feed, a checksum of each output.
    answers: tuple[tuple[int, ...], ...]
    #: The outputs that differed when the first feed was sent again.
    unsteady: tuple[str, ...]


@dataclass(frozen=True)
class Checkpoint:
    """Not a reply: the worker has trimmed its heap, and waits for the harness to measure it."""

    moment: str


class UsersError(Exception):
    """The user's set-up is at fault. The message is for them, and is sent as a refusal."""
