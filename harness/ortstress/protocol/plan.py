"""What is to be tried: a scenario, the session that it runs on, and the inputs."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Literal

from ortstress.protocol.schedules import Schedule

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
#: The relative difference between float32 golden runs that counts as rounding: a thousand units in the last place on
#: the CPU, and more on accelerators, which compute in TF32 or float16 and may pick another algorithm in each session.
CPU_ROUNDING, ACCELERATOR_ROUNDING = 1e-4, 2e-2
INTRA_OP = "intra_op_num_threads"
#: Options of ours begin with this. They arrange how sessions are made, and never change an answer.
OURS = "ortstress."
#: Through which API a session is made, from what, sharing what, and on whose CUDA stream.
API, SOURCE, SHARE, STREAM = (f"{OURS}{name}" for name in ("api", "source", "share", "stream"))
ALLOCATOR_CAP = f"{OURS}allocator_cap"
CUDA_GRAPH = "enable_cuda_graph"
#: The provider options that turn on the capture of CUDA graphs.
GRAPH_OPTIONS = (CUDA_GRAPH, "trt_cuda_graph_enable")
#: Among the provider's options, these two describe the simulated device, and never reach ORT.
CAPABILITY = "compute_capability"
DEVICE_COUNT = "device_count"

Sharing = Literal["shared", "per-thread", "per-device", "pool", "per-process"]
CallStyle = Literal[
    "run",
    "iobinding",
    "ortvalues",
    "async",
    "temporaries",
    "async-temporaries",
    "subsets",
    "run-options",
    "shrink",
    "native",
    "device-outputs",
    "device-buffers",
    "chained",
    "no-sync",
    "cuda-graph",
]
InputGroup = Literal["values", "shapes", "small", "large"]
Age = Literal["warm", "fresh-session", "fresh-process"]
Meanwhile = Literal["nothing", "invalid-input", "terminate", "session-churn", "other-model", "lag"]


@dataclass(frozen=True)
class Detector:
    """A way of bringing calls together, and what it can do."""

    #: The scenario that uses it with nothing else changed.
    plain_scenario: str
    #: It chooses schedules. So it has only so much to try, a failure repeats and has a place, and its speed is no cost.
    chooses_schedules: bool = False
    #: On a session, it preloads a library that protects pages, and makes its calls in copies of the worker.
    protects_pages: bool = False
    #: How many calls it has under way, whatever the number of threads.
    callers: int | None = None


HAMMER, EXPLORER = Detector("values"), Detector("interleave", chooses_schedules=True, protects_pages=True, callers=2)


@dataclass(frozen=True)
class Scenario:
    """One way of using a model from several threads: a few independent choices within the one run loop."""

    name: str
    summary: str
    detector: Detector = HAMMER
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
    #: The first instances are opened, and then a forked child makes the calls.
    forked: bool = False
    #: It adds feeds of ours at the edges of what the model takes.
    edges: bool = False
    #: ORT's own threads, where the user did not choose. One keeps them from crowding out the callers.
    intra_op: int = 1
    #: Session and provider options of ours, on top of the user's.
    options: dict[str, str] = field(default_factory=dict)
    provider_options: dict[str, str] = field(default_factory=dict)
    #: It needs a provider with CUDA memory.
    on_gpu: bool = False
    #: Share of the budget, relative to the other scenarios.
    weight: float = 1.0

    @property
    def shares_a_session(self) -> bool:
        """Several callers can be inside one session at once."""
        return self.sharing == "shared" and not self.one_caller and not self.locked

    @property
    def has_a_disturbing_caller(self) -> bool:
        """A lagging GPU is none. It is a condition of the machine, and so must hold in the control too."""
        return self.meanwhile not in ("nothing", "lag")

    @property
    def ort_options(self) -> dict[str, str]:
        """Without the choice of API, which is a way of calling and not a setting."""
        ours = self.options | self.provider_options | ({"inputs": "edges"} if self.edges else {})
        return {key: value for key, value in ours.items() if key != API}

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
    #: ``SessionOptions`` attributes, config entries (the keys with a dot), and options of ours.
    options: dict[str, str] = field(default_factory=dict)
    custom_ops: tuple[str, ...] = ()
    #: The environment variable that sizes a thread pool of the provider's own, which ORT's options do not reach.
    threads_variable: str | None = None
    #: The folder of the simulated device, if CUDA's calls go to that.
    simulator: str | None = None

    @property
    def hardware(self) -> tuple[int, int]:
        """The simulated device's compute capability, as 80 for an A100's 8.0, and how many devices there are."""
        options = self.provider_options
        return int(options.get(CAPABILITY, "8.0").replace(".", "")), int(options.get(DEVICE_COUNT, 1))

    @property
    def ort_options(self) -> dict[str, str]:
        return {key: value for key, value in self.options.items() if not key.startswith(OURS)}

    @property
    def custom_python(self) -> bool:
        return any(file.endswith(".py") for file in self.custom_ops)

    @property
    def through_c(self) -> bool:
        return self.options.get(API) == "c"

    @property
    def source(self) -> str:
        """One of "path", "bytes", "ort-file" and "ort-bytes"."""
        return self.options.get(SOURCE, "path")

    @property
    def converts(self) -> bool:
        return self.source.startswith("ort") and not self.model.endswith(".ort")

    @property
    def shares(self) -> tuple[str, ...]:
        return tuple(filter(None, self.options.get(SHARE, "").split(",")))

    @property
    def user_stream(self) -> bool:
        return STREAM in self.options

    @property
    def allocator_cap(self) -> int:
        return int(self.options.get(ALLOCATOR_CAP, 0))

    @property
    def device_id(self) -> int:
        return int(self.provider_options.get("device_id", 0))

    @property
    def derived_stem(self) -> str:
        """Of the files that are made from the model and that all workers share, seen from a worker's own folder."""
        return f"../derived-{hashlib.sha256(self.model.encode(errors='replace')).hexdigest()[:12]}"

    @property
    def environment(self) -> dict[str, str]:
        threads = self.options.get(INTRA_OP, "0")
        return {self.threads_variable: threads} if self.threads_variable and threads != "0" else {}

    @property
    def has_arena(self) -> bool:
        return self.options.get("enable_cpu_mem_arena") != "False"

    @property
    def has_ort_threads(self) -> bool:
        return self.options.get(INTRA_OP) != "1" or self.options.get("execution_mode") == "ORT_PARALLEL"

    def with_options(self, **options: str) -> SessionSpec:
        return replace(self, options={**self.options, **options})

    def without_ort_threads(self) -> SessionSpec:
        dropped = ("execution_mode", "inter_op_num_threads", "session.intra_op_thread_affinities")
        options = {key: value for key, value in self.options.items() if key not in dropped}
        return replace(self, options={**options, INTRA_OP: "1"})

    def unarranged(self) -> SessionSpec:
        """The plain session that must give the same answers, and that takes any input."""
        ignored = (OURS, "session.use_env_allocators", "session.use_ort_model", "session.use_memory_mapped")
        return replace(
            self,
            options={key: value for key, value in self.options.items() if not key.startswith(ignored)},
            provider_options={key: value for key, value in self.provider_options.items() if key not in GRAPH_OPTIONS},
        )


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
class Plan:
    """A scenario on a session. Controls, shrinking, workarounds and bisecting all run a changed one."""

    scenario: Scenario
    session: SessionSpec
    threads: int
    #: The same threads make the same calls, but one at a time.
    take_turns: bool = False
    #: Calls on one thread before the others are let at a fresh session.
    warm_up: bool = False
    #: The GPUs that sessions may be spread over.
    gpus: int = 1
    #: A second model, where the scenario has one, and a feed for it where it needs its own.
    other_model: str | None = None
    other_feed: str | None = None
    #: Under the lock, a callable's result is copied before the lock is freed.
    copies_result: bool = False
    #: For the explorer: whether there is room for a second session, and the schedule to try first.
    second_session: bool = True
    schedule: Schedule | None = None

    @property
    def callers(self) -> int:
        return 1 if self.scenario.one_caller else self.scenario.detector.callers or self.threads

    @property
    def devices(self) -> int:
        spread = self.session.device != "cpu" and self.scenario.sharing in ("per-device", "pool")
        return max(1, self.gpus) if spread else 1

    @property
    def sessions(self) -> int:
        return self.scenario.sessions(self.threads, self.devices)

    def with_options(self, **options: str) -> Plan:
        return replace(self, session=self.session.with_options(**options))

    def control(self) -> Plan:
        """The same calls, one at a time, and without ORT's own threads."""
        serial = replace(self, session=self.session.without_ort_threads(), take_turns=True)
        # run_async needs one thread in the pool to run on, which leaves none for the operators.
        return serial.with_options(**{INTRA_OP: "2"}) if "async" in self.scenario.call else serial
