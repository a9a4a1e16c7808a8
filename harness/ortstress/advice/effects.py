"""Whether an arrangement's setting took effect. ORT ignores several without a word."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from ortstress.advice.choice import speed_against
from ortstress.advice.data import Costs
from ortstress.protocol.plan import ALLOCATOR_CAP, INTRA_OP, SHARE, SOURCE, Plan
from ortstress.protocol.requests import Prove
from ortstress.runtime.probes import write_probe
from ortstress.runtime.supervisor import Death
from ortstress.search.model_experiments import ModelExperiments
from ortstress.wording import count

#: A difference in memory smaller than this share, or than this many MiB, is noise.
_SHARE, _MIB = 0.1, 1.0
#: What an arrangement would be without the one setting that only its memory can prove.
_TWINS = {
    "prepacked-container": "per-thread",
    "shared-prepacked": "shared-initializers",
    "shared-initializers-unpacked": "shared-initializers",
    "ort-initializers-unpacked": "ort-initializers",
    "memory-mapped": "no-prepacking",
}


def effect_of(experiments: ModelExperiments, plan: Plan, costs: Mapping[str, Costs]) -> str:
    name, options, own = plan.scenario.name, plan.scenario.options, costs[plan.scenario.name]
    shares = options.get(SHARE, "")
    if "thread-pool" in shares:
        held = own.os_threads < int(plan.session.options[INTRA_OP])
        return _say(held, f"{own.os_threads} threads of ORT's serve all sessions")
    if plan.scenario.intra_op > 1:
        return _say(own.os_threads > 0, f"ORT started {count(own.os_threads, 'thread')}")
    if "allocator" in shares:
        capped = plan.with_options(**{ALLOCATOR_CAP: "1"})
        held = _holds(experiments, capped, "capped-allocator")
        return _say(held, f"with the shared arena capped, a call {'runs out of memory' if held else 'still works'}")
    if "enable_cpu_mem_arena" in options:
        held = _holds(experiments, plan, "no-arena")
        return _say(held, f"ORT finds {'no' if held else 'an'} arena to shrink")
    twin = costs.get(_TWINS.get(name, ""))
    if twin and twin.extra_session_mib is not None and own.extra_session_mib is not None:
        saved = twin.extra_session_mib - own.extra_session_mib
        figures = (
            f"an extra session costs {own.extra_session_mib} MiB, against {twin.extra_session_mib} in {_TWINS[name]}"
        )
        if _SHARE * twin.extra_session_mib < saved <= _MIB:
            return f"too small to tell: {figures}"
        return _say(saved > max(_MIB, _SHARE * twin.extra_session_mib), figures)
    if "initializers" in shares or options.get(SOURCE) == "ort-bytes":
        held = _holds(experiments, plan, "reads-shared-memory")
        return _say(held, f"overwriting the shared memory {'changes' if held else 'does not change'} the answers")
    if "session.disable_prepacking" in options and (plain := costs.get("per-thread")):
        differs = (
            max(own.throughputs) < min(plain.throughputs)
            or abs(own.load_mib - plain.load_mib) > _SHARE * plain.load_mib + _MIB
        )
        return _say(differs, f"{speed_against(own, plain)}, against prepacking")
    return ""


def _say(held: bool, evidence: str) -> str:
    return f"{'in effect' if held else 'no effect seen'}: {evidence}"


def _holds(
    experiments: ModelExperiments, plan: Plan, claim: Literal["capped-allocator", "no-arena", "reads-shared-memory"]
) -> bool:
    workers, feeds = experiments.workers, experiments.case.feeds
    session = replace(plan.session, options={**plan.session.options, "log_severity_level": "4"})
    feed = feeds.files[feeds.values[0]]
    if claim == "capped-allocator":  # On a model without weights: once they overrun the cap, ORT stops enforcing it.
        model, feed = write_probe(workers.scratch)
        session = replace(session, model=model)
    workers.discard_workers()
    reply = workers.ask(Prove(session, feed, claim))
    workers.discard_workers()
    # A session that dies once the shared memory is overwritten was reading it too.
    return claim == "reads-shared-memory" if isinstance(reply, Death) else bool(reply)
