"""Every scenario, in the order in which a case first meets them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ortstress.config.arrangements import ARRANGEMENTS
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.plan import API, CUDA_GRAPH, EXPLORER, SHARE, STREAM, Scenario

#: Where these find a fault at all, they mostly do in their first few calls, so even the shortest hunt tries them.
QUICK_TO_SHOW = ("cold", "intra-op", "cold-intra-op", "edges", "invalid-input", "interleave-no-arena")
#: The weight of a variation on the main scenarios.
_MINOR = 0.3
#: More intra-op threads than this only slow the calls on a small machine.
_INTRA_OP = 2
_OWN_STREAM = {STREAM: "user"}
_on_gpu = functools.partial(Scenario, on_gpu=True)


def _with_option(name: str, summary: str, **options: str) -> Scenario:
    return Scenario(name, summary, options=options, weight=_MINOR)


_BY_DEFAULT = {
    scenario.name: scenario
    for scenario in (
        Scenario(
            "interleave",
            "one call is stopped at each of its switch points, and another runs there",
            detector=EXPLORER,
            inputs="shapes",
            intra_op=_INTRA_OP,
            weight=5,
        ),
        Scenario("values", "one session; every thread sends one shape with its own data", weight=5),
        Scenario("shapes", "one session; every thread sends its own shapes", inputs="shapes", weight=4),
        Scenario(
            "native",
            "one session, called through the C API with no GIL between the calls, on the smallest inputs",
            call="native",
            inputs="small",
            options={API: "c"},
            weight=4,
        ),
        Scenario(
            "cold",
            "a fresh session's first calls, released together, with equal and with growing shapes",
            inputs="shapes",
            age="fresh-session",
            weight=3,
        ),
        Scenario(
            "intra-op",
            "one caller, with ORT's own threads inside the operators",
            inputs="large",
            one_caller=True,
            intra_op=_INTRA_OP,
            weight=1.5,
        ),
        Scenario(
            "per-thread", "a session each, for state that the whole process shares", sharing="per-thread", weight=2
        ),
        Scenario(
            "edges", "empty and single axes, and extreme values, among ordinary calls", inputs="shapes", edges=True
        ),
        Scenario("native-values", "like native, with one shape", call="native", options={API: "c"}, weight=2),
        Scenario(
            "interleave-no-arena",
            "like interleave with the CPU arena off, so that buffers which kernels keep from it are watched too",
            detector=EXPLORER,
            inputs="shapes",
            options={"enable_cpu_mem_arena": "False"},
            weight=0.9,
        ),
        Scenario("nested", "one session, many callers, and ORT's own threads", inputs="large", intra_op=_INTRA_OP),
        Scenario("invalid-input", "one more caller sends input that the model rejects", meanwhile="invalid-input"),
        Scenario(
            "cold-intra-op",
            "one caller of fresh sessions, whose weights ORT's own threads have just packed",
            inputs="large",
            age="fresh-session",
            one_caller=True,
            intra_op=_INTRA_OP,
        ),
        Scenario("iobinding", "an IOBinding per thread", call="iobinding", inputs="shapes", weight=_MINOR),
        Scenario(
            "device-outputs", "an IOBinding per thread, with outputs on the device", call="device-outputs", on_gpu=True
        ),
        _on_gpu("device-buffers", "inputs and preallocated outputs that stay on the device", call="device-buffers"),
        _on_gpu("shared-stream", "one session on the caller's own CUDA stream", inputs="shapes", options=_OWN_STREAM),
        _on_gpu("stream-per-thread", "a session and a CUDA stream each", sharing="per-thread", options=_OWN_STREAM),
        _on_gpu("chained", "another session's outputs, on the device, are bound as the inputs", call="chained"),
        _on_gpu(
            "no-sync", "Run does not wait, and the caller waits for its stream", call="no-sync", options=_OWN_STREAM
        ),
        _on_gpu(
            "cuda-graph",
            "a session and a CUDA graph each",
            sharing="per-thread",
            call="cuda-graph",
            provider_options={CUDA_GRAPH: "1"},
        ),
        _on_gpu(
            "cuda-allocator",
            "a session each, sharing the environment's CUDA allocator",
            sharing="per-thread",
            inputs="shapes",
            options={SHARE: "cuda-allocator", "session.use_env_allocators": "1"},
        ),
        Scenario("ortvalues", "run_with_ort_values", call="ortvalues", weight=_MINOR),
        # run_async runs its calls on the intra-op pool, which holds one thread fewer than this.
        Scenario("async", "run_async", call="async", intra_op=3, weight=_MINOR),
        Scenario("temporaries", "every input dies as its call returns", call="temporaries", weight=_MINOR),
        Scenario("subsets", "every call asks for another subset of the outputs", call="subsets", weight=_MINOR),
        Scenario("run-options", "every thread has run options of its own", call="run-options", weight=_MINOR),
        Scenario("arena-shrink", "some callers shrink the arena", call="shrink", inputs="shapes", weight=_MINOR),
        Scenario("terminate", "one more caller is terminated in mid-call", meanwhile="terminate", weight=_MINOR),
        Scenario("session-churn", "other sessions come and go", meanwhile="session-churn", weight=_MINOR),
        Scenario("thread-churn", "the calling threads come and go", short_lived_threads=True, weight=_MINOR),
        Scenario("other-model", "another model runs in the same process", meanwhile="other-model", weight=_MINOR),
        Scenario("multi-gpu", "sessions spread over the GPUs", sharing="per-device", on_gpu=True),
        _with_option("parallel-executor", "ORT's parallel executor", execution_mode="ORT_PARALLEL"),
        _with_option("no-mem-pattern", "the memory pattern off", enable_mem_pattern="False"),
        _with_option("no-arena", "the CPU arena off, which exposes use after free", enable_cpu_mem_arena="False"),
        _with_option("opt-none", "no graph optimisation", graph_optimization_level="ORT_DISABLE_ALL"),
        _with_option("opt-basic", "basic graph optimisation", graph_optimization_level="ORT_ENABLE_BASIC"),
        _with_option("opt-extended", "extended graph optimisation", graph_optimization_level="ORT_ENABLE_EXTENDED"),
        Scenario("cold-process", "a fresh process's first calls, released together", age="fresh-process", weight=3),
    )
}
_on_a_lagging_gpu = functools.partial(_on_gpu, meanwhile="lag")
LAGGING = (
    _on_a_lagging_gpu("lagging", "one session, on a GPU that is kept behind the host", inputs="shapes"),
    _on_a_lagging_gpu("lagging-values", "like lagging, with one shape"),
    _on_a_lagging_gpu("lagging-per-thread", "like lagging, with a session each", sharing="per-thread", inputs="shapes"),
)
#: Before 1.30 this fails for every model, which says nothing of the model or of a caller that keeps its inputs.
_ASYNC_TEMPORARIES = Scenario(
    "async-temporaries", "run_async, whose inputs die as it returns", call="async-temporaries", intra_op=_INTRA_OP
)
_FORK = Scenario(
    "fork",
    "a session that was opened before a fork, as under a server that preloads",
    inputs="large",
    intra_op=_INTRA_OP,
    forked=True,
)
#: Those, and the ways of sharing that ``advise`` compares, run only when they are named.
SCENARIOS = _BY_DEFAULT | {
    one.name: one for one in (*LAGGING, _ASYNC_TEMPORARIES, _FORK, *ARRANGEMENTS) if one.name not in _BY_DEFAULT
}


def select_scenarios(names: Sequence[str]) -> list[Scenario]:
    for name in names:
        if name not in SCENARIOS:
            raise SetupError(
                f"There is no scenario {name!r}.{did_you_mean(name, SCENARIOS)} "
                "`ortstress list --scenarios` shows them all."
            )
    return [scenario for scenario in SCENARIOS.values() if scenario.name in (names or _BY_DEFAULT)]
