"""What the harness asks of a worker, as plain data."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

CPU = "CPUExecutionProvider"
INTRA_OP = "intra_op_num_threads"
#: Options of ours, which ``arrangements.py`` reads: through which API a session is made, from what, and sharing what.
API, SOURCE, SHARE = "ortstress.api", "ortstress.source", "ortstress.share"
ARRANGEMENT_OPTIONS = (API, SOURCE, SHARE)
#: ``free_dimension.NAME=N`` fixes a dimension by its name. The values are methods of ``SessionOptions``.
FREE_DIMENSION_METHODS = {
    "free_dimension": "add_free_dimension_override_by_name",
    "free_dimension_denotation": "add_free_dimension_override_by_denotation",
}

Sharing = Literal["shared", "per-thread", "per-device", "pool", "per-process"]
CallStyle = Literal[
    "run", "iobinding", "device-outputs", "ortvalues", "async", "subsets", "run-options", "shrink", "native"
]
InputGroup = Literal["values", "shapes", "small", "large"]
Age = Literal["warm", "fresh-session", "fresh-process"]
Meanwhile = Literal["nothing", "invalid-input", "terminate", "session-churn", "other-model"]


@dataclass(frozen=True)
class Scenario:
    """One way of using a model from several threads: a few independent choices within the one run loop."""

    name: str
    summary: str
    sharing: Sharing = "shared"
    call: CallStyle = "run"
    inputs: InputGroup = "values"
    age: Age = "warm"
    meanwhile: Meanwhile = "nothing"
    one_caller: bool = False
    #: Every call holds one lock.
    locked: bool = False
    #: Sessions in a pool, on each device.
    pool_size: int = 2
    short_lived_threads: bool = False
    #: ORT's own threads, where the user did not choose. One keeps them from crowding out the callers.
    intra_op: int = 1
    #: Session options of ours, on top of the user's.
    options: dict[str, str] = field(default_factory=dict)
    #: Share of the budget, relative to the other scenarios.
    weight: float = 1.0

    @property
    def shares_a_session(self) -> bool:
        """Several callers can be inside one session at once."""
        return self.sharing == "shared" and not self.one_caller and not self.locked

    @property
    def ort_options(self) -> dict[str, str]:
        """Without the choice of API, which is a way of calling and not a setting."""
        return {key: value for key, value in self.options.items() if key != API}

    def sessions(self, threads: int, devices: int = 1) -> int:
        return {"shared": 1, "pool": self.pool_size * devices}.get(self.sharing, threads)


@dataclass(frozen=True)
class SessionSpec:
    """Everything that goes into ``InferenceSession``."""

    model: str
    provider: str = CPU
    provider_options: dict[str, str] = field(default_factory=dict)
    #: Providers that take the nodes which ``provider`` leaves, before the CPU does.
    helpers: tuple[str, ...] = ()
    #: ORT's name for the memory that the provider computes in.
    device: str = "cpu"
    plugin_library: str | None = None
    #: ``SessionOptions`` attributes, and config entries (the keys with a dot).
    options: dict[str, str] = field(default_factory=dict)
    custom_ops: tuple[str, ...] = ()

    def sidecar(self, scratch: Path) -> str:
        """The stem of the files that are derived from the model, and that all of a run's workers share."""
        return str(scratch / f"derived-{hashlib.sha256(self.model.encode(errors='replace')).hexdigest()[:12]}")


@dataclass(frozen=True)
class Feeds:
    """The inputs of a case, as files, and the groups that they form. Groups hold positions in ``files``."""

    files: tuple[str, ...]
    #: One shape, different data.
    values: tuple[int, ...]
    #: Different shapes, smallest first. Empty when the model has only one.
    shapes: tuple[int, ...] = ()
    #: Feeds that the model is known to reject with an error.
    invalid: tuple[str, ...] = ()
    #: Output name to the input whose buffer it is bound onto.
    in_place: dict[str, str] = field(default_factory=dict)
    #: Outputs that descend from a random operator, so only their type can be checked.
    random_outputs: tuple[str, ...] = ()

    def group(self, name: InputGroup) -> tuple[int, ...]:
        if name == "values" or not self.shapes:
            return self.values
        if name == "small":
            return self.shapes[: max(2, len(self.shapes) // 2)]
        if name == "large":
            return tuple(dict.fromkeys((*self.shapes[-3:], *self.values[:2])))
        return self.shapes


@dataclass(frozen=True)
class Inspect:
    """Report this interpreter's ORT."""

    plugin_libraries: tuple[str, ...] = ()
    plugin_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class FindKeys:
    """Report which of these option keys occur nowhere in ORT's libraries, nor in the given ones."""

    keys: tuple[str, ...]
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Describe:
    """Load a model and report its signature."""

    session: SessionSpec


@dataclass(frozen=True)
class Try:
    """Make one call on one thread, to learn whether the model accepts a feed."""

    session: SessionSpec
    feed: str
    in_place: dict[str, str] = field(default_factory=dict)
    #: Where to save the outputs, by name, if they are wanted.
    save_outputs: str | None = None


@dataclass(frozen=True)
class MakeGoldenRuns:
    """Make the golden runs, and save what they returned to ``golden``."""

    session: SessionSpec
    feeds: Feeds
    golden: str
    seed: int
    seconds: float
    #: The largest relative difference in a float32 output that rounding can explain on this provider.
    rounding: float
    #: The golden file of the same session without ORT's own threads, when this one has them.
    reference: str | None = None


@dataclass(frozen=True)
class Plan:
    """Make checked calls until ``seconds`` have passed, ``calls`` are made, or something fails."""

    session: SessionSpec
    scenario: Scenario
    feeds: Feeds
    golden: str
    threads: int
    seed: int
    seconds: float
    calls: int | None = None
    #: ``golden`` comes from another configuration, so allow whatever rounding could explain.
    loose: bool = False
    #: The same threads make the same calls, but one at a time.
    take_turns: bool = False
    #: Every call holds one plain lock, as a user would write it.
    locked: bool = False
    #: Calls on one thread before the others are let at a fresh session.
    warm_up: bool = False
    #: Record the first calls with ORT's profiler, to measure their overlap.
    profile: bool = False
    #: Keep going this long after the first failure, to measure its rate.
    linger: float = 0.0
    devices: int = 1
    #: Another model and a feed for it, for the ``other-model`` disturbance.
    neighbour: tuple[str, str] | None = None
    #: The compiled loop, for the ``native`` way of calling.
    native_loop: str | None = None
    #: Time every call, and pause where memory matters, for the harness to measure it.
    measure: bool = False

    @property
    def sessions(self) -> int:
        return self.scenario.sessions(self.threads, self.devices if self.session.device != "cpu" else 1)


@dataclass(frozen=True)
class Together:
    """Carry out several plans at once."""

    plans: tuple[Plan, ...]


@dataclass(frozen=True)
class Prove:
    """Show that a setting took effect, by an experiment that only then can end as it does."""

    session: SessionSpec
    feed: str
    claim: Literal["capped-allocator", "no-arena", "reads-shared-memory"]
