"""``repro.py``: the one scenario that failed, as a script that needs only numpy and ORT."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, astuple, replace
from pathlib import Path
from types import SimpleNamespace

from ortstress.cases.case import Case
from ortstress.config.simulation import check_hardware
from ortstress.followup.bundle.device import DEVICE
from ortstress.followup.bundle.linking import Linked, Linker
from ortstress.followup.bundle.manifest import Manifest
from ortstress.protocol.choices import DISTURBANCE_MAKERS, SENDING_OTHER_WORK, call_maker
from ortstress.protocol.plan import ACCELERATOR_ROUNDING, API, Plan, SessionSpec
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
#: What the script's branches may go by: the attributes that are the same for all of its sessions.
_FIXED = (
    "provider",
    "device",
    "helpers",
    "custom_ops",
    "custom_python",
    "plugin_library",
    "through_c",
    "source",
    "converts",
)
_FIXED_ARRANGEMENT = ("shares", "user_stream")
_USAGE = """

    python repro.py           exits 1 when the failure shows, 0 when it does not, 2 on a set-up problem
    python repro.py --serial  the control: the same calls, one at a time, without ORT's own threads
"""
_USAGE_WITH_SCHEDULE = """\
    python repro.py --hammer  without libinterleave.so, which otherwise is preloaded to stop one call for the other
"""
_USAGE_WHEN_SIMULATED = """\
    python repro.py --hammer  on a real GPU that is made to lag, in place of the simulated one in device/
"""


def repro_script(manifest: Manifest, summary: str, case: Case, plan: Plan, golden: GoldenRuns | None) -> Linked:
    """``golden`` is None when loading the model is what fails. Every value goes in as a literal, and so stays text."""
    spec, schedule, plan = _portable(manifest, plan), plan.schedule, hammered(plan)
    settings = {**_general(manifest, case, plan), **(_calls(manifest, case, plan, golden) if golden else {})}
    control = replace(plan, session=spec).control().session
    difference = manifest.finding.failure.difference if manifest.finding.failure else None
    # Golden runs with ORT's threads could be wrong too. They are needed only to see a difference of rounding size.
    # A process has one global pool, of one size, and then takes no session without it.
    keeps_threads = (difference and difference.slight) or "thread-pool" in spec.shares
    reference = spec if keeps_threads else spec.without_ort_threads()
    settings |= {
        "IN_CONTROL": _changes(spec, control),
        "IN_GOLDEN_RUNS": _changes(spec, replace(reference, provider_options=spec.unarranged().provider_options)),
        "SCHEDULE": schedule and {**asdict(schedule), "stops": [astuple(stop) for stop in schedule.stops]},
        "ARENA": spec.has_arena,
        "ENVIRONMENT": spec.environment,
        "ENVIRONMENT_IN_CONTROL": control.environment,
    }
    fixed = SimpleNamespace(**{name: getattr(spec, name) for name in (*_FIXED, *_FIXED_ARRANGEMENT)})
    if not spec.simulator:  # Otherwise --hammer decides.
        fixed.simulator = None
    known = {
        "given": SimpleNamespace(**settings),
        "spec": fixed,
        "caller": SimpleNamespace(in_place=manifest.in_place),
        "CPU": SessionSpec("").provider,
    }
    makers = {
        "make_call": call_maker(plan.scenario.call, in_place=bool(manifest.in_place)),
        "make_golden_call": call_maker("run", in_place=bool(manifest.in_place)),
        "make_disturbance": DISTURBANCE_MAKERS.get(plan.scenario.meanwhile, "disturbances:rejected_calls"),
    }
    renamed = {f"given.{name}": name for name in (*settings, "SESSION")}
    renamed |= {f"given.{name}": f"ortstress.worker.ort.{maker}" for name, maker in makers.items()}
    linked = Linker(known).link("ortstress.worker.repro", renamed)
    attributes = dict.fromkeys(["device", "device_id", *re.findall(r"\bspec\.(\w+)", linked.text)])
    settings["SESSION"] = {name: DERIVED if name == "derived_stem" else getattr(spec, name) for name in attributes}
    settings["SESSION"] |= {"hardware": plan.session.hardware} if spec.simulator else {}  # type: ignore[operator]
    imports, _, rest = linked.text.partition("\n\n")
    values = [f"{name} = {value!a}" for name, value in settings.items() if re.search(rf"\b{name}\b", rest)]
    usage = _USAGE + (_USAGE_WHEN_SIMULATED if spec.simulator else _USAGE_WITH_SCHEDULE if schedule else "")
    return replace(linked, text="\n".join([f'"""{summary}{usage}"""', imports, "", *values, "", rest]))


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


def _changes(spec: SessionSpec, changed: SessionSpec) -> dict[str, object]:
    names = ("ort_options", "provider_options")
    return {name: getattr(changed, name) for name in names if getattr(changed, name) != getattr(spec, name)}


def _general(manifest: Manifest, case: Case, plan: Plan) -> dict[str, object]:
    scenario, (low, high) = plan.scenario, _SECONDS_RANGE
    factor = _NATIVE_SECONDS_FACTOR if scenario.call == "native" else _SECONDS_FACTOR
    disturbing = manifest.invalid_inputs or ([OTHER_FEED] if plan.other_feed else manifest.inputs[:1])
    return {
        "SECONDS": math.ceil(min(high, max(low, factor * (manifest.finding.seconds_to_failure or 0)))),
        "PATIENCE": math.ceil(UNKNOWN_PATIENCE[0]),
        "SERIAL_FAULT": manifest.finding.verdict == "serial-fault",
        "LOADING_FAILS": manifest.loading_fails,
        "PLUGIN_MODULE": case.provider.plugin_module if plan.session.plugin_library else None,
        "SIMULATED": bool(plan.session.simulator),
        "SENDS_OTHER_WORK": scenario.call in SENDING_OTHER_WORK,
        "GPU_ROUNDING": ACCELERATOR_ROUNDING,
        "AGE": scenario.age,
        "SHARING": scenario.sharing,
        "CALL": scenario.call,
        "MEANWHILE": scenario.meanwhile,
        "LOCKED": scenario.locked,
        "SHORT_LIVED_THREADS": scenario.short_lived_threads,
        "SESSIONS": plan.sessions,
        "DEVICES": plan.devices,
        "OTHER_MODEL": OTHER_MODEL if plan.other_model else None,
        "DISTURBING_INPUTS": list(disturbing),
        "INPUTS": len(manifest.inputs),
        "PLAIN_INPUTS": all(re.match(r"tensor\((?!string)", port.type) for port in case.signature.inputs),
        "OUTPUTS": [port.name for port in case.signature.outputs],
        "ONLY_TENSORS": all(port.type.startswith("tensor(") for port in case.signature.outputs),
        "IN_PLACE": manifest.in_place,
        "RANDOM_OUTPUTS": manifest.random_outputs,
    }


def _calls(manifest: Manifest, case: Case, plan: Plan, golden: GoldenRuns) -> dict[str, object]:
    """Which calls the script makes, and how it checks them."""
    finding, scenario, feeds, timing = manifest.finding, plan.scenario, case.feeds, golden.report
    assert finding.failure is not None
    difference = finding.failure.difference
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
    slowdown = 1 if finding.symptom == "hang" else _DEBUG_BUILD_SLOWDOWN
    return {
        "THREADS": threads,
        "SHARES": share_out(feeds.group(scenario.inputs) if expected else range(len(feeds.files)), threads),
        "EQUAL_SHARES": share_out(feeds.values, threads),
        "STRIDE": int(max(2, min(calls, _SHORT_LIVED_CALLS if scenario.short_lived_threads else _STRIDE_CALLS))),
        "CONVOY": convoy_length(plan, timing.load_seconds),
        "CALL_SECONDS": round(timing.call_seconds, 6),
        "PATIENCE": math.ceil(max(MIN_PATIENCE, patience) * slowdown),
        "NOISE": _noise(expected) if expected else {},
        "OLDER_THREAD": bool(difference and difference.kind == "older-thread"),
        "INPUT_CHANGES": bool(difference and difference.kind == "input-changed"),
    }


def _noise(expected: ExpectedOutputs) -> dict[str, tuple[float, float]]:
    limits = zip(expected.names, expected.tolerances, strict=True)
    return {
        name: (float(f"{one.bound:.3g}"), float(f"{one.bound * one.scale:.3g}")) for name, one in limits if one.bound
    }
