"""``repro.py``: the one scenario that failed, as a script that needs only numpy and ORT."""

from __future__ import annotations

import math
import re
from pathlib import Path

from ortstress.bundle.manifest import Manifest
from ortstress.bundle.templating import TEMPLATES
from ortstress.case import Case
from ortstress.experiments import Golden, Setup, has_ort_threads
from ortstress.inputs.ports import is_sequence, map_key_type
from ortstress.options import ENUM_CLASSES
from ortstress.worker.answers import Answers
from ortstress.worker.plan import INTRA_OP
from ortstress.worker.pulse import MIN_PATIENCE, SLOWDOWN, UNKNOWN_PATIENCE
from ortstress.worker.schedule import convoy_length, share_out

#: The script waits this many times as long as the failure took us, as it is slower and the next machine differs.
_SECONDS_FACTOR = 40
_SECONDS_RANGE = (10, 300)
#: Where the failure is no hang, the script waits this much longer before calling one: a debug build is that slow.
_DEBUG_BUILD_SLOWDOWN = 24
#: Bounds on one thread's calls in a round, whose outputs are all held until it ends.
_ROUND_CALLS, _ROUND_SECONDS, _ROUND_BYTES = 128, 0.01, 4 << 20
_SHORT_LIVED_CALLS = 8
_IMPORTS = "argparse contextlib copy faulthandler os queue random subprocess sys threading time traceback"


def repro_text(manifest: Manifest, summary: str, case: Case, setup: Setup, golden: Golden | None) -> str:
    """``golden`` is None when loading the model is what fails."""
    finding, signature, threaded = manifest.finding, case.signature, has_ort_threads(setup.session)
    low, high = _SECONDS_RANGE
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
        "option_lines": [_option_line(key, value, setup) for key, value in manifest.options.items()],
        "threaded": threaded,
        "serial_fault": finding.verdict == "serial-fault",
        "loading_fails": golden is None,
        "seconds": math.ceil(min(high, max(low, _SECONDS_FACTOR * (finding.seconds_to_failure or 0)))),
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
        **(_calls(manifest, case, setup, golden) if golden else {}),
    }
    body = template.render(choices, imports=[])
    return template.render(
        choices, imports=[name for name in _IMPORTS.split() if re.search(rf"(?<![\w.]){name}\.", body)]
    )


def _calls(manifest: Manifest, case: Case, setup: Setup, golden: Golden) -> dict[str, object]:
    """Which calls the script makes, and how it checks them."""
    finding, scenario, feeds, timing = manifest.finding, setup.scenario, case.feeds, golden.calibration
    assert finding.failure is not None
    difference = finding.failure.difference
    # Golden runs with ORT's threads could be wrong too. They are needed only to see a difference of rounding size.
    serial_golden = has_ort_threads(setup.session) and not (difference and difference.slight)
    answers = None if golden.serial_failure else Answers.load(golden.path)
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


def _noise(answers: Answers) -> dict[str, tuple[float, float]]:
    limits = zip(answers.names, answers.tolerances, strict=True)
    return {
        name: (float(f"{one.bound:.3g}"), float(f"{one.bound * one.scale:.3g}")) for name, one in limits if one.bound
    }


def _option_line(key: str, value: str, setup: Setup) -> str:
    if "." in key:
        return f"options.add_session_config_entry({key!a}, {value!a})"
    if key in ENUM_CLASSES and value.isidentifier():
        expression = f"ort.{ENUM_CLASSES[key]}.{value}"
    else:
        expression = value if re.fullmatch(r"True|False|0|[1-9][0-9]*", value) and key != "logid" else ascii(value)
    in_control = setup.control().session.options.get(key)
    if key == INTRA_OP and in_control != value:
        expression = f"{in_control} if serial else {expression}"
    elif key == "execution_mode" and value == "ORT_PARALLEL":
        expression = f"ort.ExecutionMode.ORT_SEQUENTIAL if serial else {expression}"
    return f"options.{key} = {expression}" if key.isidentifier() else f"setattr(options, {key!a}, {expression})"
