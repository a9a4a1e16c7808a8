"""Reading ORT's profiler, the one honest witness of overlap and placement.

Timestamps taken in Python include waiting for the GIL, and ``get_providers()`` lists providers that got no node.
"""

from __future__ import annotations

import bisect
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import NodeRun

_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Profile:
    #: Start and end of each ``Run``, in microseconds on a clock that all sessions share.
    runs: list[tuple[float, float]]
    #: When an operator handed work to ORT's own threads.
    splits: list[float]
    #: Nodes run, by provider, and their operators.
    placement: dict[str, int]
    operators: dict[str, tuple[str, ...]]
    events: int
    #: The inputs and outputs of the largest node.
    largest_node_bytes: int


def profiled(spec: SessionSpec) -> SessionSpec:
    return spec.with_options(enable_profiling="True", profile_file_prefix=f"profile-{next(_serial_numbers)}")


def _stop_profiler(session: Any, *, with_nodes: bool) -> tuple[float, list[dict[str, Any]]]:
    """When it started, in microseconds, and its events. The session carries on without it."""
    origin = session.get_profiling_start_time_ns() / 1000
    path = Path(session.end_profiling())
    # ORT does not escape node names, so an event is read by line and skipped when a name has broken it.
    lines = path.read_bytes().splitlines()
    path.unlink()
    return origin, [
        event for event in (_parse(line) for line in lines if with_nodes or b'"model_run"' in line) if event
    ]


class Visit(NamedTuple):
    """One run of a node. That of a loop's body has many."""

    node: str
    operator: str
    start: int


def nodes_running_at(session: Any, moments: Sequence[float]) -> list[tuple[str | None, str | None]]:
    """For each moment, in microseconds, the name and operator of the innermost node."""
    return [nested[-1][:2] if nested else (None, None) for nested in visits_at(session, moments)]


def visits_at(session: Any, moments: Sequence[float]) -> list[list[Visit]]:
    """For each moment, the nodes that are running, each in the body of the one before."""
    origin, events = _stop_profiler(session, with_nodes=bool(moments))
    # Old releases also record a fence before and after each node.
    nodes = [one for one in events if "op_name" in one.get("args", {}) and "provider" in one["args"]]
    since = [moment - origin for moment in moments]
    order = sorted(range(len(since)), key=since.__getitem__)
    ordered, found = sorted(since), [list[Visit]() for _ in moments]
    for node in sorted(nodes, key=lambda one: -one.get("dur", 0)):
        # Both its start and its length are rounded down.
        start, end = (bisect.bisect_left(ordered, node["ts"] + offset) for offset in (0, node.get("dur", 0) + 2))
        for position in order[start:end]:
            found[position].append(
                Visit(node["name"].removesuffix("_kernel_time"), node["args"]["op_name"], node["ts"])
            )
    return found


def nodes_run(session: Any) -> tuple[NodeRun, ...]:
    nodes = {}
    for event in _stop_profiler(session, with_nodes=True)[1]:
        if "provider" in (details := event.get("args", {})):
            values = (*details.get("input_type_shape", ()), *details.get("output_type_shape", ()))
            name, types = event["name"].removesuffix("_kernel_time"), tuple(kind for one in values for kind in one)
            nodes[name] = NodeRun(name, details["provider"], types)
    return tuple(nodes.values())


def end_profile(session: Any, *, with_nodes: bool = True) -> Profile:
    origin, events = _stop_profiler(session, with_nodes=with_nodes)
    runs, splits, nodes, largest = [], [], set(), 0
    for event in events:
        details = event.get("args", {})
        if event["name"] == "model_run":
            runs.append((origin + event["ts"], origin + event["ts"] + event["dur"]))
        elif "provider" in details:
            nodes.add((details["provider"], event["name"], details.get("node_index"), details.get("op_name", "")))
            largest = max(largest, int(details.get("activation_size", 0)) + int(details.get("output_size", 0)))
            scheduling = details.get("thread_scheduling_stats")
            if isinstance(scheduling, dict) and scheduling.get("main_thread", {}).get("block_size"):
                splits.append(origin + event["ts"])
    placement = dict(Counter(node[0] for node in nodes))
    operators = {name: tuple(sorted({node[-1] for node in nodes if node[0] == name})) for name in placement}
    return Profile(runs, splits, placement, operators, len(events), largest)


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        event = json.loads(line.rstrip(b","))
    except ValueError:
        return _salvage(line)
    return event if isinstance(event, dict) else None


def _salvage(line: bytes) -> dict[str, Any] | None:
    """The tail of a broken event still says which provider ran the node."""
    _, found, tail = line.rpartition(b'"args" : ')
    try:
        return {"name": "", "ts": 0, "args": json.loads(tail.rstrip(b",")[:-1])} if found else None
    except ValueError:
        return None


def count_overlapped(runs: Sequence[tuple[float, float]]) -> int:
    """How many of these intervals share time with another."""
    ordered = sorted(runs)
    overlapped, latest_end = 0, float("-inf")
    for position, (start, end) in enumerate(ordered):
        next_start = ordered[position + 1][0] if position + 1 < len(ordered) else float("inf")
        overlapped += start < latest_end or next_start < end
        latest_end = max(latest_end, end)
    return overlapped


def count_split(profile: Profile) -> int:
    return sum(any(start <= moment <= end for moment in profile.splits) for start, end in profile.runs)
