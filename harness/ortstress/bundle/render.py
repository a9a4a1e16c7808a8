"""The texts in a bundle: ``repro.py``, ``ISSUE.md`` and ``requirements.txt``."""

from __future__ import annotations

import math
import re

import jinja2

from ortstress.bundle.manifest import Manifest
from ortstress.case import Case
from ortstress.experiments import Golden, Setup, has_ort_threads
from ortstress.explain import control_sentence, failure_rows, layout, rate_sentence
from ortstress.inputs.ports import is_sequence, map_key_type
from ortstress.options import ENUM_CLASSES
from ortstress.results import Environment
from ortstress.wording import printable
from ortstress.worker.answers import Answers
from ortstress.worker.plan import INTRA_OP
from ortstress.worker.pulse import MIN_PATIENCE, SLOWDOWN
from ortstress.worker.schedule import convoy_length, share_out

#: The script waits this many times as long as the failure took us, as it is slower and the next machine differs.
_PATIENCE_FACTOR = 40
_SECONDS_RANGE = (10, 300)
_SYMPTOMS = {
    "wrong-output": "wrong outputs",
    "error": "an error",
    "crash": "a crash",
    "hang": "a hang",
}
_ARCHITECTURES = {"x86_64": "X64", "amd64": "X64", "aarch64": "ARM64", "arm64": "ARM64"}


def _code(text: object) -> str:
    """Inline code that nothing inside can end."""
    flat = printable(str(text)).replace("\n", "\\n")
    ticks = "`" * (1 + _longest_run_of_backticks(flat))
    return f"{ticks} {flat} {ticks}" if len(ticks) > 1 else f"`{flat}`"


def _block(text: str) -> str:
    fence = "`" * max(3, 1 + _longest_run_of_backticks(text))
    return f"{fence}text\n{printable(text)}\n{fence}"


def _cell(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!#@])", r"\\\1", " ".join(printable(text).split()))


def _longest_run_of_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ortstress.bundle"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(literal=ascii, code=_code, block=_block, cell=_cell)


def requirements(environment: Environment, ep: str) -> list[str]:
    wheels = {
        name: version
        for name, version in environment.packages.items()
        if version.partition("+")[0] == environment.onnxruntime or name == f"onnxruntime-ep-{ep}"
    }
    pinned = [f"{name}=={version}" for name, version in wheels.items()] or [f"onnxruntime=={environment.onnxruntime}"]
    return [*pinned, "numpy<2" if environment.numpy.startswith("1.") else "numpy"]


def _summary(manifest: Manifest, setup: Setup) -> str:
    symptom = _SYMPTOMS[manifest.finding.symptom or "error"]
    if manifest.finding.verdict == "serial-fault":
        return f"ONNX Runtime gives {symptom} with one call at a time."
    if manifest.finding.inside_operator:
        return f"ONNX Runtime gives {symptom} when its own threads share an operator's work, and not on one thread."
    return f"ONNX Runtime gives {symptom} with {manifest.threads} calling threads ({setup.scenario.summary})."


def issue_text(manifest: Manifest, setup: Setup) -> str:
    finding, environment = manifest.finding, manifest.environment
    rows = [row for row in failure_rows(finding, with_logs=False) if row[0] not in ("rate", "control")]
    where = f" in {_code(manifest.operator)}" if manifest.operator else ""
    how = "under concurrency" if finding.verdict == "race" else "on one thread"
    system = environment.platform.partition(" ")[0]
    return _TEMPLATES.get_template("ISSUE.md.j2").render(
        manifest=manifest,
        title=f"{_SYMPTOMS[finding.symptom or 'error'].capitalize()}{where} {how}, on {_code(manifest.provider)}",
        summary=_summary(manifest, setup),
        seen=layout(rows),
        rate=rate_sentence(finding),
        control=control_sentence(finding),
        options="\n".join(
            f"{key} = {value}" for key, value in {**manifest.options, **manifest.provider_options}.items()
        ),
        requirements=requirements(environment, manifest.ep)[:-1],
        platform={"Darwin": "Mac", "Linux": "Linux", "Windows": "Windows"}.get(system, "Other / Unknown"),
        architecture=_ARCHITECTURES.get(environment.machine.lower(), "Other / Unknown"),
    )


def repro_text(manifest: Manifest, case: Case, setup: Setup, golden: Golden) -> str:
    finding, scenario, ports = manifest.finding, setup.scenario, (*case.signature.inputs, *case.signature.outputs)
    assert finding.failure is not None
    difference = finding.failure.difference
    serial_fault, threaded = finding.verdict == "serial-fault", has_ort_threads(setup.session)
    # Golden runs with ORT's threads could be wrong too. They are needed only to see a difference of rounding size.
    serial_golden = threaded and not (difference and difference.slight)
    answers = None if golden.serial_failure else Answers.load(golden.path)
    limits = answers.loosened() if answers and serial_golden else answers
    tolerances = (
        {name: (one.bound, one.scale) for name, one in zip(limits.names, limits.tolerances, strict=True)}
        if limits
        else {}
    )
    feeds = case.feeds
    groups = [tuple(range(len(feeds.files)))] if golden.serial_failure else [feeds.group(scenario.inputs)]
    groups += [feeds.values] if scenario.age == "fresh-session" and feeds.shapes else []
    threads = 1 if scenario.one_caller or golden.serial_failure else manifest.threads
    slowest = max(answers.slowest_call, answers.load_seconds) if answers else case.signature.load_seconds
    low, high = _SECONDS_RANGE
    seconds = _PATIENCE_FACTOR * (finding.seconds_to_failure or 0)
    return _TEMPLATES.get_template("repro.py.j2").render(
        summary=_summary(manifest, setup),
        scenario=scenario,
        session=setup.session,
        model=manifest.model,
        files=list(manifest.inputs),
        invalid=list(manifest.invalid_inputs),
        custom_ops=manifest.custom_ops,
        provider_options=manifest.provider_options,
        plugin_module=case.provider.plugin_module if setup.session.plugin_library else None,
        plugin_library=manifest.plugin_library,
        option_lines=[_option_line(key, value, setup) for key, value in manifest.options.items()],
        threads=threads,
        threaded=threaded,
        shares=[share_out(group, threads) for group in groups],
        serial_fault=serial_fault,
        serial_golden=serial_golden,
        tolerant=any(bound for bound, _ in tolerances.values()),
        tolerances=tolerances,
        kind=difference.kind if difference else None,
        in_place=feeds.in_place,
        random_outputs=feeds.random_outputs,
        sequences=[port.name for port in case.signature.inputs if is_sequence(port)],
        maps=[port.name for port in case.signature.inputs if map_key_type(port)],
        only_tensors=all(port.type.startswith("tensor(") for port in ports),
        seconds=math.ceil(min(high, max(low, seconds))),
        patience=math.ceil(max(MIN_PATIENCE, SLOWDOWN * threads * slowest)),
        stride=8 if golden.calibration.call_seconds < 0.01 else 2,
        convoy=convoy_length(golden.calibration.load_seconds),
        call_seconds=round(golden.calibration.call_seconds, 6),
        devices=setup.devices,
    )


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
