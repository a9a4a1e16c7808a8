"""A wrapper is the user's own code around their sessions. What is asked of a worker about one, and the replies."""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Union

from ortstress.protocol.evidence import Failure, GoldenReport
from ortstress.protocol.plan import CallStyle, SessionSpec
from ortstress.protocol.replies import Refused
from ortstress.protocol.requests import PICKLE_PROTOCOL, Reply, Request, SubjectSpec

#: Each costs golden runs, and more would not meet each other in any thread.
MAX_SAMPLES = 64


@dataclass(frozen=True)
class Function:
    """``app.py:make`` or ``package.module:make``."""

    #: An absolute path, or a module's name.
    source: str
    name: str

    @property
    def is_in_a_file(self) -> bool:
        return self.source.lower().endswith(".py")


@dataclass(frozen=True)
class Address:
    """A service that is already running. Each of its "objects" is only another client."""

    url: str


@dataclass(frozen=True)
class Wrapper(SubjectSpec):
    """The subject is the user's callable. In a plan, a session stands for one object from ``make``."""

    maker = "ortstress.worker.subjects.code.subject:CodeSubject"

    make: Function | Address
    #: Where the user's code runs, and where else it finds modules.
    folder: str
    search_path: tuple[str, ...]
    #: Ours, for the files that its workers share.
    scratch: str
    #: The user's own test of two results.
    compare: Function | None = None
    #: The simulated device that its CUDA sessions run on, as a spec with no model.
    device: SessionSpec | None = None

    @property
    def lessons_file(self) -> Path:
        return Path(self.scratch, "lessons.npz")

    @property
    def samples_file(self) -> Path:
        return Path(self.scratch, "samples")

    @property
    def golden_file(self) -> Path:
        return Path(self.scratch, "golden")

    def worker_environment(self) -> dict[str, str]:
        """A process cannot be rid of the user's code, so it serves nothing else."""
        return {"ORTSTRESS_WRAPPER": self.scratch}


@dataclass(frozen=True)
class WrapperRequest(Request[Reply]):
    wrapper: Wrapper

    def sessions(self) -> tuple[SessionSpec, ...]:
        return (SessionSpec(self.wrapper.scratch),)

    def worker_environment(self) -> dict[str, str]:
        return self.wrapper.worker_environment()


@dataclass(frozen=True)
class Opened:
    #: Those that a call must be given; None when the callable does not tell.
    parameters: tuple[str, ...] | None
    #: Its module has a function ``samples``.
    has_samples: bool
    #: Its samples are web requests.
    is_a_service: bool = False


@dataclass(frozen=True)
class OpenWrapper(WrapperRequest[Union[Opened, Refused]]):
    """Import the user's code and call ``make``."""


@dataclass(frozen=True)
class CollectSamples(WrapperRequest[Union[int, Refused]]):
    """Store each call's arguments, so that all workers send the same. The reply is their number."""

    #: The first of these that exists yields them.
    functions: tuple[Function, ...] = ()
    #: Or else they are these, each pickled.
    given: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class RecordedSession:
    #: The file's name, where the model came from one.
    name: str
    spec: SessionSpec
    #: A folder with the feeds that it was sent.
    feeds: str
    feed_count: int
    runs_async: bool = False
    #: It was run with an IOBinding, which leaves some of the waiting for a device to the caller.
    is_bound: bool = False


@dataclass(frozen=True)
class WrapperGolden:
    report: GoldenReport
    samples: int = 0
    #: The parts of its result that depend on earlier calls.
    history_parts: tuple[str, ...] = ()
    #: What a call leaves changed, each with the line that changes it.
    state: tuple[str, ...] = ()
    sessions: tuple[RecordedSession, ...] = ()
    #: Of a stateful one: how two objects disturb each other on one thread, where they share their state.
    disturbance: Failure | None = None
    #: The ways of calling in which it lets an input die that ORT still uses.
    dead_inputs: tuple[CallStyle, ...] = ()
    #: Of a web service: the samples that it did not answer with a success, and their statuses.
    refused: tuple[tuple[int, int], ...] = ()

    @property
    def stateful(self) -> bool:
        return bool(self.history_parts)


@dataclass(frozen=True)
class MakeWrapperGoldenRuns(WrapperRequest[Union[WrapperGolden, Refused]]):
    #: For one pass over the samples. Those that do not fit are left out.
    seconds: float
    #: For trying many more orders of the samples, where the usual two show no state.
    searching_seconds: float = 0.0


@dataclass(frozen=True)
class Doubt:
    """A call was wrong only in single numbers or words, which may be timings that no golden run was slow enough for."""

    parts: tuple[str, ...]
    sample: int
    seconds: float


@dataclass(frozen=True)
class IsOnlyTiming(WrapperRequest[Union[bool, Refused]]):
    """For a fresh worker. In one that a race has damaged, every call may differ."""

    doubt: Doubt


@dataclass
class Notebook:
    """What a wrapper's workers learn on the way. It is a file, as the worker may not survive what it has seen."""

    #: Parts of the result that differ between serial runs, and those that differ by this much rounding.
    left_out: set[str] = field(default_factory=set)
    noise: dict[str, float] = field(default_factory=dict)
    #: Uses of ORT that its documentation forbids, each with the place where it was first seen.
    misuse: dict[str, str] = field(default_factory=dict)
    #: Two calls were inside one session at once.
    shares_a_session: bool = False
    #: The schedule whose stop a call has come to, as the failure that it is if the worker dies.
    trying: Failure | None = None
    doubt: Doubt | None = None
    #: Those that the golden runs have called, each under the text of its spec.
    sessions: dict[str, RecordedSession] = field(default_factory=dict)
    #: By model: the outputs that descend from a random operator; None where any may.
    random_outputs: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    #: A session has been destroyed, and the callback of its ``run_async`` has not returned.
    has_orphaned_callback: bool = False
    #: Rounds of the hammer on a stateful object whose calls had too many possible orders to be judged.
    undecided_rounds: int = 0
    #: What ortstress was doing inside the user's calls when it raised, and the traceback.
    own_faults: dict[str, str] = field(default_factory=dict)
    #: The most rows that went to a model at once, where no serial run did the like; and whether some were not known.
    largest_batch: int = 0
    has_unread_batch: bool = False
    #: By a model's output or a part of the result: how far a batch has moved it, as a share of its size.
    batch_shifts: dict[str, float] = field(default_factory=dict)
    #: A difference that may be a race, or the doing of a batch or of the load.
    near_miss: str = ""
    #: Why a request to a web service got no answer, where that says nothing of races.
    turned_away: str = ""
    #: Files and folders that first calls created. Each fresh object starts without them, unless this says why not.
    created_files: tuple[str, ...] = ()
    why_files_stay: str = ""
    #: By place: a model that overlapping calls opened there, of which serial calls open one; and how many times.
    repeated_loads: dict[str, tuple[str, int]] = field(default_factory=dict)
    #: On the simulated device: what it does not model, and pairs of steps that are unordered if a guess is right.
    unmodelled: frozenset[str] = frozenset()
    device_doubts: frozenset[str] = frozenset()

    def remove_created_files(self) -> None:
        """A folder that holds anything else stays."""
        for path in map(Path, sorted(() if self.why_files_stay else self.created_files, reverse=True)):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()

    def note_shift(self, name: str, shift: float) -> bool:
        """Whether it is the largest yet. The dict is replaced, as another thread may be saving it."""
        if is_largest := shift > self.batch_shifts.get(name, 0.0):
            self.batch_shifts = {**self.batch_shifts, name: shift}
        return is_largest

    @classmethod
    def of(cls, wrapper: Wrapper) -> Notebook:
        file = Path(wrapper.scratch, "notebook")
        return pickle.loads(file.read_bytes()) if file.exists() else cls()

    def save(self, wrapper: Wrapper) -> None:
        draft = Path(wrapper.scratch, "notebook.part")
        draft.write_bytes(pickle.dumps(self, PICKLE_PROTOCOL))
        draft.replace(draft.with_suffix(""))
