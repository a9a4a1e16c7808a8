"""Why a scenario cannot, or need not, run on a case."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

from ortstress.cases.case import Case
from ortstress.cases.graphs.files import read_model
from ortstress.protocol.plan import API, CPU, CUDA, INTRA_OP, SHARE, SOURCE, Scenario
from ortstress.protocol.requests import FindKeys
from ortstress.runtime.native import why_missing
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.simulation.folder import why_no_simulation
from ortstress.search.detectors.interleave import why_not_here
from ortstress.wording import size
from ortstress.worker.ort.c_api import ATTRIBUTES

#: Leave the rest of the free memory to activations, and to everyone else.
MEMORY_SHARE = 0.6
_LARGEST_ORT_FILE = 1 << 31
_DEFAULT_OPTIONS = {"enable_cpu_mem_arena": "True", "graph_optimization_level": "ORT_ENABLE_ALL"}


def obstacle(scenario: Scenario, case: Case, workers: WorkerPool) -> str | None:
    forbidden = case.provider.forbids(scenario, case.session.provider_options)
    if forbidden:
        return forbidden
    if scenario.detector.protects_pages and (absent := why_not_here(case.installation)):
        return absent
    if scenario.detector.protects_pages and case.provider.needs_gpu:
        if case.provider.ort_name != CUDA:
            return "its page protection must not meet a real driver, and only the CUDA provider can be simulated"
        if absent := why_no_simulation(case.installation):
            return absent
    options = {**_DEFAULT_OPTIONS, **case.session.options}
    ports = (*case.signature.inputs, *case.signature.outputs)
    only_numbers = all(port.type.startswith("tensor(") and "string" not in port.type for port in ports)
    needs_binding = scenario.call not in ("run", "native", "subsets") or scenario.meanwhile == "terminate"
    needs_binding |= API not in scenario.options and bool(scenario.options.keys() & {SHARE, SOURCE})
    chosen_threads = int(options.get(INTRA_OP, 0))
    checks = (
        (case.installation.is_bare and needs_binding, "it needs ORT's Python binding, and this is a bare C library"),
        (scenario.on_gpu and case.session.device != "cuda", "it needs a GPU provider"),
        (scenario.forked and not hasattr(os, "fork"), "this system cannot fork"),
        (scenario.forked and not case.provider.on_host, "a device cannot be used across a fork"),
        (scenario.meanwhile == "lag" and case.provider.is_simulated, "it needs a real GPU"),
        (scenario.detector.chooses_schedules and case.provider.takes_turns, "ORT runs this provider's calls in turns"),
        (scenario.edges and not (case.hints or case.has_edges), "a model of the catalogue brings its own inputs"),
        (scenario.edges and case.feeds.in_place, "an in-place cache takes no edge inputs"),
        (scenario.name == "shapes" and not case.feeds.shapes, "the inputs have only one shape"),
        (case.feeds.in_place and scenario.call not in ("run", "iobinding"), "--in-place needs an IOBinding"),
        (
            case.feeds.in_place and scenario.meanwhile in ("invalid-input", "terminate"),
            "--in-place needs an IOBinding",
        ),
        (
            (scenario.call in ("iobinding", "ortvalues", "async", "async-temporaries") or scenario.on_gpu)
            and not only_numbers,
            "the Python binding makes this call with numeric tensors only",
        ),
        (scenario.call == "subsets" and len(case.signature.outputs) < 2, "the model has only one output"),
        (scenario.call == "shrink" and options["enable_cpu_mem_arena"] == "False", "the arena is off"),
        (scenario.sharing == "per-device" and case.gpus < 2, "it needs two GPUs"),
        (scenario.call == "cuda-graph" and case.provider.ort_name != CUDA, "it needs the CUDA provider"),
        (
            0 < chosen_threads < scenario.intra_op and not scenario.detector.chooses_schedules,
            f"it needs {INTRA_OP} of {scenario.intra_op} or more",
        ),
        (
            any(case.provider.session_options.get(key, value) != value for key, value in scenario.options.items()),
            "the provider does not allow this session option",
        ),
        (
            scenario.weight < 1
            and scenario.options
            and all(options.get(key) == value for key, value in scenario.options.items()),
            "every scenario already runs with this session option",
        ),
        (
            sessions_needed(scenario, 2) > sessions_that_fit(case),
            f"a second session of about {size(case.session_bytes)} would not fit in memory",
        ),
    )
    reason = next((reason for applies, reason in checks if applies), None)
    return reason or _arrangement_obstacle(scenario, case, workers, only_numbers=only_numbers)


def _arrangement_obstacle(scenario: Scenario, case: Case, workers: WorkerPool, *, only_numbers: bool) -> str | None:
    installation, options = case.installation, scenario.options
    through_c, shares, source = API in options, options.get(SHARE, ""), options.get(SOURCE, "")
    on_cpu, is_ort_format = case.session.provider == CPU, case.session.model.endswith(".ort")
    release = f"onnxruntime {installation.onnxruntime}"
    unmapped = [key for key in case.session.options if "." not in key and key not in ATTRIBUTES]
    checks = (
        (scenario.sharing == "per-process", "processes share nothing, so there is no race between them to hunt"),
        (through_c and case.session.custom_python, "operators that come through Python need ORT's Python binding"),
        (through_c and not on_cpu, "the C API is driven on the CPU provider only"),
        (source.startswith("ort") and not on_cpu, "a model is converted to .ort for the CPU provider only"),
        (shares == "allocator" and not on_cpu, "the shared allocator is registered for the CPU provider only"),
        (through_c and not installation.has_c_library, f"{release} ships no C library; wheels do from 1.19"),
        (through_c and (case.feeds.in_place or not only_numbers), "the C API is driven with numeric tensors only"),
        (through_c and unmapped, f"the C API is driven without the option {''.join(unmapped[:1])}"),
        (
            "thread-pool" in shares and not installation.has_global_thread_pool,
            f"{release} lacks it; Python has it from 1.23",
        ),
        (is_ort_format and (source == "bytes" or "initializers" in shares), "it needs the model as .onnx"),
    )
    reason = next((reason for applies, reason in checks if applies), None)
    if reason is None and scenario.call == "native" and (missing := why_missing("loop")):
        return missing
    if reason is None and source and not is_ort_format:
        model = read_model(Path(case.session.model))
        if source == "bytes" and model.external:
            return "a model with external data cannot be loaded from one buffer"
        if model.total_bytes > _LARGEST_ORT_FILE:
            return "an .ort file holds at most 2 GB"
    keys = tuple(key for key in options if key.startswith("session.use_memory"))
    if reason is None and keys and workers.ask(FindKeys(keys)) == keys:
        return f"{release} lacks {keys[0]}, and would ignore it"
    return reason


def sessions_needed(scenario: Scenario, threads: int) -> int:
    return scenario.sessions(threads) + (scenario.meanwhile == "session-churn")


def sessions_that_fit(case: Case) -> int:
    return max(1, int(MEMORY_SHARE * psutil.virtual_memory().available / max(1, case.session_bytes)))
