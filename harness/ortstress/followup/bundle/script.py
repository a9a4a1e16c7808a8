"""``repro.py``: the one scenario that failed, as a script that needs only numpy and ORT."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path

from ortstress.cases.case import Case
from ortstress.cases.inputs.ports import is_sequence, map_key_type
from ortstress.followup.bundle.manifest import Manifest
from ortstress.followup.bundle.templating import TEMPLATES
from ortstress.protocol.plan import API, ARRANGEMENT_OPTIONS, INTRA_OP, SHARE, SOURCE
from ortstress.runtime.options import python_statement, python_value
from ortstress.search.experiments import GoldenRuns, Setup, has_ort_threads
from ortstress.worker.expected import ExpectedOutputs
from ortstress.worker.heartbeat import MIN_PATIENCE, SLOWDOWN, UNKNOWN_PATIENCE
from ortstress.worker.strides import convoy_length, share_out

#: The script waits this many times as long as the failure took us, as it is slower and the next machine differs.
_SECONDS_FACTOR, _NATIVE_SECONDS_FACTOR = 40, 1000
_SECONDS_RANGE = (10, 300)
#: Where the failure is no hang, the script waits this much longer before calling one: a debug build is that slow.
_DEBUG_BUILD_SLOWDOWN = 24
#: Bounds on one thread's calls in a round, whose outputs are all held until it ends.
_ROUND_CALLS, _ROUND_SECONDS, _ROUND_BYTES = 128, 0.01, 4 << 20
_SHORT_LIVED_CALLS = 8
_IMPORTS = "argparse contextlib copy faulthandler os queue random subprocess sys threading time traceback"


def repro_text(manifest: Manifest, summary: str, case: Case, setup: Setup, golden: GoldenRuns | None) -> str:
    """``golden`` is None when loading the model is what fails."""
    finding, signature, threaded = manifest.finding, case.signature, has_ort_threads(setup.session)
    low, high = _SECONDS_RANGE
    factor = _NATIVE_SECONDS_FACTOR if setup.scenario.call == "native" else _SECONDS_FACTOR
    plain_inputs = all(re.match(r"tensor\((?!string)", port.type) for port in signature.inputs)
    template = TEMPLATES.get_template("repro.py.j2")
    choices = {
        "summary": summary,
        "scenario": setup.scenario,
        "session": setup.session,
        "model": manifest.model,
        "custom_ops": manifest.custom_ops,
        "provider_options": manifest.provider_options,
        "plugin_module": case.provider.plugin_module if setup.session.plugin_library else None,
        "plugin_library": manifest.plugin_library,
        # A plugin may call its provider by the name that it is registered under.
        "plugin_name": Path(setup.session.plugin_library or "").stem,
        "threaded": threaded,
        "serial_fault": finding.verdict == "serial-fault",
        "loading_fails": golden is None,
        "seconds": math.ceil(min(high, max(low, factor * (finding.seconds_to_failure or 0)))),
        "patience": math.ceil(UNKNOWN_PATIENCE[0]),
        "inputs": len(manifest.inputs),
        "invalid_inputs": len(manifest.invalid_inputs),
        "plain_inputs": plain_inputs,
        "load": ("dict(np.load({}))" if plain_inputs else "load({})").format,
        "sequences": [port.name for port in signature.inputs if is_sequence(port)],
        "maps": [port.name for port in signature.inputs if map_key_type(port)],
        "outputs": [port.name for port in signature.outputs],
        "only_tensors": all(port.type.startswith("tensor(") for port in signature.outputs),
        "in_place": manifest.in_place,
        "random_outputs": manifest.random_outputs,
        "devices": setup.devices,
        **_sharing(manifest, setup),
        **(_calls(manifest, case, setup, golden) if golden else {}),
    }
    body = template.render(choices, imports=[])
    return template.render(
        choices, imports=[name for name in _IMPORTS.split() if re.search(rf"(?<![\w.]){name}\.", body)]
    )


def _calls(manifest: Manifest, case: Case, setup: Setup, golden: GoldenRuns) -> dict[str, object]:
    """Which calls the script makes, and how it checks them."""
    finding, scenario, feeds, timing = manifest.finding, setup.scenario, case.feeds, golden.report
    assert finding.failure is not None
    difference = finding.failure.difference
    # Golden runs with ORT's threads could be wrong too. They are needed only to see a difference of rounding size.
    serial_golden = has_ort_threads(setup.session) and not (difference and difference.slight)
    answers = None if golden.serial_failure else ExpectedOutputs.load(golden.path)
    threads = 1 if scenario.one_caller or answers is None else manifest.threads
    groups = [feeds.group(scenario.inputs) if answers else range(len(feeds.files))]
    groups += [feeds.values] if scenario.age == "fresh-session" and feeds.shapes else []
    if answers:
        patience = SLOWDOWN * threads * max(answers.slowest_call, answers.load_seconds)
        largest = max(map(answers.size, range(len(answers.values))))
        calls = min(_ROUND_SECONDS / max(timing.call_seconds, 1e-6), _ROUND_BYTES / max(largest, 1))
    else:  # Nothing says how long a sound call takes.
        patience, calls = UNKNOWN_PATIENCE[0] if timing.calls <= len(feeds.files) else 2 * MIN_PATIENCE, 2
    return {
        "threads": threads,
        "shares": [share_out(group, threads) for group in groups],
        "round_calls": int(max(2, min(calls, _SHORT_LIVED_CALLS if scenario.short_lived_threads else _ROUND_CALLS))),
        "convoy": convoy_length(timing.load_seconds),
        "call_seconds": round(timing.call_seconds, 6),
        "patience": math.ceil(
            max(MIN_PATIENCE, patience) * (1 if finding.symptom == "hang" else _DEBUG_BUILD_SLOWDOWN)
        ),
        "serial_golden": serial_golden,
        "tolerances": _noise(answers.loosened() if serial_golden else answers) if answers else {},
        "input_changes": bool(difference and difference.kind == "input-changed"),
    }


def _noise(answers: ExpectedOutputs) -> dict[str, tuple[float, float]]:
    limits = zip(answers.names, answers.tolerances, strict=True)
    return {
        name: (float(f"{one.bound:.3g}"), float(f"{one.bound * one.scale:.3g}")) for name, one in limits if one.bound
    }


def _sharing(manifest: Manifest, setup: Setup) -> dict[str, object]:
    """How the script makes its sessions, and what they share."""
    shares, source = manifest.options.get(SHARE, "").split(","), manifest.options.get(SOURCE, "path")
    left_out = (*ARRANGEMENT_OPTIONS, *([INTRA_OP] if "thread-pool" in shares else []))
    options = {key: value for key, value in manifest.options.items() if key not in left_out}
    control = setup.control().session.options
    return {
        "shared": shares,
        "source": source,
        "converts": source.startswith("ort") and not manifest.model.endswith(".ort"),
        "through_c": needs_c_api(setup),
        "options": options,
        "serial_options": {key: control[key] if key == INTRA_OP else options[key] for key in options if key in control},
        "intra_op": int(manifest.options.get(INTRA_OP, 0)),
        "option_lines": [_option_line(key, value, control) for key, value in options.items()],
        "sessions": setup.scenario.sessions(setup.threads, setup.devices if setup.session.device != "cpu" else 1),
        "per_device": setup.scenario.sharing in ("per-device", "pool") and setup.session.device != "cpu",
    }


def needs_c_api(setup: Setup) -> bool:
    """The native loop only makes calls meet more often, so its findings get a plain script."""
    return API in setup.session.options and setup.scenario.call != "native"


def _option_line(key: str, value: str, control: Mapping[str, str]) -> str:
    in_control = {INTRA_OP: control.get(INTRA_OP, value), "execution_mode": "ORT_SEQUENTIAL"}.get(key, value)
    if in_control == value:
        return python_statement(key, value)
    return f"{python_statement(key, in_control)} if serial else {python_value(key, value)}"
