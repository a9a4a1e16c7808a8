"""``repro.py``: the one scenario that failed, as a script that needs only numpy and ORT.

These are the values that the templates in ``templates/repro/`` print and branch on.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ortstress.cases.case import Case
from ortstress.config.simulation import check_hardware
from ortstress.followup.bundle.device import DEVICE
from ortstress.followup.bundle.manifest import Manifest
from ortstress.followup.bundle.modules import LIB
from ortstress.followup.bundle.templating import PYTHON_TEMPLATES
from ortstress.protocol.choices import CALL_MAKERS, DISTURBANCE_MAKERS, SENDING_OTHER_WORK, call_maker
from ortstress.protocol.evidence import Difference
from ortstress.protocol.plan import ACCELERATOR_ROUNDING, API, CAPABILITY, CPU, DEVICE_COUNT, OURS, Plan, SessionSpec
from ortstress.protocol.vitals import MIN_PATIENCE, SLOWDOWN, UNKNOWN_PATIENCE
from ortstress.search.experiments import GoldenRuns
from ortstress.search.plans import hammered
from ortstress.worker.engine.strides import convoy_length, share_out
from ortstress.worker.values.expected import ExpectedOutputs

#: Names in the bundle: the second model and its feed, and the stem of the files that are made from the first.
OTHER_MODEL, OTHER_FEED, DERIVED = "other-model.onnx", "other-model.npz", "derived"
#: The script waits this many times as long as the failure took us, as it is slower and the next machine differs.
_SECONDS_FACTOR, _NATIVE_SECONDS_FACTOR = 40, 1000
_SECONDS_RANGE = (10, 300)
#: Where the failure is no hang, the script waits this much longer before calling one: a debug build is that slow.
_DEBUG_BUILD_SLOWDOWN = 24
#: Bounds on one thread's calls between checks, whose outputs are all held until then.
_STRIDE_CALLS, _STRIDE_SECONDS, _STRIDE_BYTES = 128, 0.01, 4 << 20
_SHORT_LIVED_CALLS = 8


class _Maker(NamedTuple):
    """A function in a module of ``worker/ort/``."""

    module: str
    name: str


@dataclass(frozen=True)
class _Calls:
    #: The inputs that each thread sends, and other such lists for some rounds of fresh sessions.
    shares: list[list[int]]
    equal_shares: list[list[int]]
    #: Calls between checks, and fresh sessions in a round.
    stride: int
    fresh_sessions: int
    seconds_each: float
    #: No call finishing for this long is a hang.
    patience: float
    #: By output, what rounding can explain: relative, and absolute.
    noise: dict[str, tuple[float, float]]


def repro_script(manifest: Manifest, summary: str, case: Case, plan: Plan, golden: GoldenRuns | None) -> str:
    """``golden`` is None when loading the model is what fails."""
    spec, schedule, plan = _portable(manifest, plan), plan.schedule, hammered(plan, case.feeds)
    finding, scenario, in_place = manifest.finding, plan.scenario, bool(manifest.in_place)
    difference = finding.failure.difference if finding.failure else None
    calls = _calls(manifest, case, plan, golden, difference) if golden else None
    factor, (low, high) = _NATIVE_SECONDS_FACTOR if scenario.call == "native" else _SECONDS_FACTOR, _SECONDS_RANGE
    return PYTHON_TEMPLATES.get_template("repro/script.py.j2").render(
        summary=summary,
        manifest=manifest,
        plan=plan,
        scenario=scenario,
        schedule=schedule,
        calls=calls,
        seconds=math.ceil(min(high, max(low, factor * (finding.seconds_to_failure or 0)))),
        patience=math.ceil(calls.patience if calls else UNKNOWN_PATIENCE[0]),
        is_serial_fault=finding.verdict == "serial-fault",
        difference=difference and difference.kind,
        spec=spec,
        is_plain_session=_is_plain(spec),
        control=replace(plan, session=spec).control().session,
        golden_changes=_golden_changes(spec, difference),
        provider_options=_for_provider(spec),
        hardware_options=_hardware_options(spec),
        plugin_module=spec.plugin_library and case.provider.plugin_module,
        call_maker=_maker(call_maker(scenario.call, in_place=in_place)),
        golden_call_maker=_maker(call_maker("run", in_place=in_place)),
        disturbance_maker=_maker(DISTURBANCE_MAKERS.get(scenario.meanwhile)),
        sends_other_work=scenario.call in SENDING_OTHER_WORK,
        disturbing_inputs=manifest.invalid_inputs or ([OTHER_FEED] if plan.other_feed else manifest.inputs[:1]),
        outputs=[port.name for port in case.signature.outputs],
        has_plain_inputs=all(re.match(r"tensor\((?!string)", port.type) for port in case.signature.inputs),
        has_only_tensor_outputs=all(port.type.startswith("tensor(") for port in case.signature.outputs),
        cpu=CPU,
        gpu_rounding=ACCELERATOR_ROUNDING,
        lib=LIB,
        other_model=OTHER_MODEL,
        derived_stem=DERIVED,
    )


def _portable(manifest: Manifest, plan: Plan) -> SessionSpec:
    """The native loop only makes calls meet more often, so its findings get a script that calls from Python."""
    options = {key: value for key, value in manifest.options.items() if key != API or plan.scenario.call != "native"}
    plugin = manifest.plugin_library or (plan.session.plugin_library and Path(plan.session.plugin_library).name)
    return replace(
        plan.session,
        model=manifest.model,
        options=options,
        provider_options=check_hardware(manifest.provider_options),
        simulator=plan.session.simulator and DEVICE,
        custom_ops=manifest.custom_ops,
        plugin_library=plugin,
    )


def _is_plain(spec: SessionSpec) -> bool:
    """The script opens such a session in a few lines of its own, and any other with the worker's code."""
    has_rare_options = any(key.startswith((OURS, "free_dimension")) for key in spec.options)
    return not (has_rare_options or spec.helpers or spec.plugin_library or spec.custom_python)


def _maker(path: str | None) -> _Maker | None:
    """None for a plain ``session.run`` too, which the script spells out."""
    return _Maker(*path.split(":")) if path and path != CALL_MAKERS["run"] else None


def _hardware_options(spec: SessionSpec) -> dict[str, str]:
    ours = (CAPABILITY, DEVICE_COUNT) if spec.simulator else ()
    return {key: value for key, value in spec.provider_options.items() if key in ours}


def _for_provider(spec: SessionSpec) -> dict[str, str]:
    return {key: value for key, value in spec.provider_options.items() if key not in _hardware_options(spec)}


def _golden_changes(spec: SessionSpec, difference: Difference | None) -> dict[str, dict[str, str]]:
    """The keywords of the script's ``open_session`` that make a session for golden runs."""
    # Golden runs with ORT's threads could be wrong too. They are needed only to see a difference of rounding size.
    # A process has one global pool, of one size, and then takes no session without it.
    keeps_threads = (difference and difference.slight) or "thread-pool" in spec.shares
    changes = {}
    if spec.has_ort_threads and not keeps_threads:
        changes["settings"] = spec.without_ort_threads().options
    if spec.unarranged().provider_options != spec.provider_options:
        changes["provider_options"] = _for_provider(spec.unarranged())
    return changes


def _calls(manifest: Manifest, case: Case, plan: Plan, golden: GoldenRuns, difference: Difference | None) -> _Calls:
    scenario, feeds, timing = plan.scenario, case.feeds, golden.report
    expected = None if golden.serial_failure else ExpectedOutputs.load(golden.expected)
    threads = plan.callers if expected else 1
    if expected:
        patience = SLOWDOWN * threads * max(expected.slowest_call, expected.load_seconds)
        largest = max(map(expected.size, range(len(expected.values))))
        calls = min(_STRIDE_SECONDS / max(timing.call_seconds, 1e-6), _STRIDE_BYTES / max(largest, 1))
    else:  # Nothing says how long a sound call takes.
        patience, calls = UNKNOWN_PATIENCE[0] if timing.calls <= len(feeds.files) else 2 * MIN_PATIENCE, 2
    # The script's golden runs are of another session, and may have had other threads, than the calls that it checks.
    rounds_otherwise = case.provider.rounding_varies or plan.session.has_ort_threads
    if expected and rounds_otherwise and not (difference and difference.slight):
        expected = expected.loosened()
    slowdown = 1 if manifest.finding.symptom == "hang" else _DEBUG_BUILD_SLOWDOWN
    return _Calls(
        shares=share_out(feeds.group(scenario.inputs) if expected else range(len(feeds.files)), threads),
        equal_shares=share_out(feeds.values, threads),
        stride=int(max(2, min(calls, _SHORT_LIVED_CALLS if scenario.short_lived_threads else _STRIDE_CALLS))),
        fresh_sessions=convoy_length(plan, timing.load_seconds),
        seconds_each=round(timing.call_seconds, 6),
        patience=max(MIN_PATIENCE, patience) * slowdown,
        noise=_noise(expected) if expected else {},
    )


def _noise(expected: ExpectedOutputs) -> dict[str, tuple[float, float]]:
    limits = zip(expected.names, expected.tolerances, strict=True)
    return {
        name: (float(f"{one.bound:.3g}"), float(f"{one.bound * one.scale:.3g}")) for name, one in limits if one.bound
    }
