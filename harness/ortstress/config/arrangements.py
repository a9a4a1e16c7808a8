"""The ways of sharing a model between threads that ``advise`` compares, simplest first. Each is a scenario."""

from __future__ import annotations

from dataclasses import replace

from ortstress.protocol.plan import API, SHARE, SOURCE, Scenario

NO_PREPACKING = {"session.disable_prepacking": "1"}
SHARED_ALLOCATOR = {SHARE: "allocator", "session.use_env_allocators": "1"}
_NO_ARENA = {"enable_cpu_mem_arena": "False"}
_ORT_BYTES = {API: "c", SOURCE: "ort-bytes", "session.use_ort_model_bytes_directly": "1"}
_ORT_INITIALIZERS = {**_ORT_BYTES, "session.use_ort_model_bytes_for_initializers": "1"}
_MAPPED = {SOURCE: "ort-file", "session.use_memory_mapped_ort_model": "1"}
_MAPPED |= {"session.use_ort_model_bytes_for_initializers": "1"}
#: Stands for "one on each core" in ``advise``.
MANY = 2
MOST_SESSIONS_PER_GPU = 5


def _each(name: str, summary: str, options: dict[str, str], intra_op: int = 1) -> Scenario:
    return Scenario(name, f"a session per thread, {summary}", sharing="per-thread", options=options, intra_op=intra_op)


_GPU = Scenario("gpu", "", sharing="pool", on_gpu=True)

ARRANGEMENTS = (
    Scenario("shared", "one shared session"),
    Scenario("shared-intra-op", "one shared session, with intra-op threads", intra_op=MANY),
    Scenario("shared-no-arena", "one shared session, with the CPU arena off", options=_NO_ARENA),
    Scenario("locked", "one session under a lock", locked=True),
    Scenario("locked-intra-op", "one session under a lock, with intra-op threads", locked=True, intra_op=MANY),
    Scenario("pool", "a pool of sessions, each lent to one caller at a time", sharing="pool"),
    *(
        replace(_GPU, name=f"gpu-pool-{count}", summary=f"a pool with {count} on each GPU", pool_size=count)
        for count in range(1, MOST_SESSIONS_PER_GPU + 1)
    ),
    Scenario("per-thread", "a session per thread", sharing="per-thread"),
    _each("per-thread-intra-op", "each with intra-op threads", {}, MANY),
    _each("global-thread-pool", "sharing one pool of intra-op threads", {SHARE: "thread-pool"}, MANY),
    _each("per-thread-no-arena", "with the CPU arena off", _NO_ARENA),
    _each("shared-allocator", "sharing the environment's allocator", SHARED_ALLOCATOR),
    _each("no-prepacking", "with prepacking off", NO_PREPACKING),
    _each("shared-initializers", "sharing initializers", {SHARE: "initializers"}),
    _each(
        "shared-initializers-unpacked",
        "sharing initializers, with prepacking off",
        {SHARE: "initializers"} | NO_PREPACKING,
    ),
    _each("prepacked-container", "with a prepacked-weights container", {API: "c", SHARE: "prepacked"}),
    _each(
        "shared-prepacked", "sharing initializers and their prepacked form", {API: "c", SHARE: "initializers,prepacked"}
    ),
    _each("onnx-bytes", "from one buffer of .onnx bytes", {SOURCE: "bytes"}),
    _each("ort-bytes", "from one buffer of .ort bytes, used directly", _ORT_BYTES),
    _each("ort-initializers", "with its initializers in one buffer of .ort bytes", _ORT_INITIALIZERS),
    _each(
        "ort-initializers-unpacked",
        "with its initializers in one buffer of .ort bytes, and prepacking off",
        _ORT_INITIALIZERS | NO_PREPACKING,
    ),
    _each("memory-mapped", "from a memory-mapped .ort file, with prepacking off", _MAPPED | NO_PREPACKING),
    Scenario("per-process", "a process per worker", sharing="per-process"),
)

#: For several models in one process, each with one shared session.
SEVERAL_MODELS = (
    Scenario("no-thread-pools", "one session for each model, with one intra-op thread"),
    Scenario("own-thread-pools", "one session for each model, each with intra-op threads", intra_op=MANY),
    Scenario(
        "one-thread-pool",
        "one session for each model, sharing one pool of intra-op threads",
        options={SHARE: "thread-pool"},
        intra_op=MANY,
    ),
    Scenario(
        "one-allocator", "one session for each model, sharing the environment's allocator", options=SHARED_ALLOCATOR
    ),
)
