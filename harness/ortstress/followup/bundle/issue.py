"""``ISSUE.md``: ORT's bug form, filled in."""

from __future__ import annotations

import shlex

from ortstress.followup.bundle.manifest import Manifest
from ortstress.followup.bundle.templating import TEMPLATES, inline_code
from ortstress.protocol.plan import Plan
from ortstress.results.explain import control_sentence, evidence_sentence, failure_rows, layout, rate_sentence
from ortstress.results.places import schedule_text
from ortstress.runtime.cuda_libraries import with_cuda_libraries

_SYMPTOMS = {
    "wrong-output": "wrong outputs",
    "error": "an error",
    "crash": "a crash",
    "hang": "a hang",
    "unordered": "unordered work on two CUDA streams",
}
#: The choices in the form's drop-down lists.
_OTHER = "Other / Unknown"
_PLATFORMS = {"Darwin": "Mac", "Linux": "Linux", "Windows": "Windows"}
_ARCHITECTURES = {"x86_64": "X64", "amd64": "X64", "aarch64": "ARM64", "arm64": "ARM64", "ppc64le": "IBM Power"}
_PROVIDERS = {
    "cpu": "Default CPU",
    "coreml": "CoreML",
    "cuda": "CUDA",
    "cuda-sim": "CUDA",
    "dml": "DirectML",
    "dnnl": "oneDNN",
    "openvino": "OpenVINO",
    "tensorrt": "TensorRT",
    "migraphx": "MIGraphX",
    "vitisai": "Vitis AI",
}


def summary(manifest: Manifest, plan: Plan) -> str:
    """One sentence, made only of our own words, so that it is safe in a script too."""
    gives = f"ONNX Runtime gives {_SYMPTOMS[manifest.finding.symptom or 'error']}"
    gives = f"On a simulated CUDA device, {gives}" if manifest.finding.simulated else gives
    if manifest.loading_fails:
        return f"{gives} while it loads the model."
    difference = manifest.finding.failure.difference if manifest.finding.failure else None
    if difference and difference.depends_on_thread:
        return "ONNX Runtime's answer depends on which thread calls, with one call at a time."
    if manifest.finding.verdict == "serial-fault":
        return f"{gives} with one call at a time."
    if manifest.finding.inside_operator:
        return f"{gives} when its own threads share an operator's work, and not on one thread."
    if plan.schedule:
        return f"{gives} when one call is stopped at a certain point, and another runs there."
    return f"{gives} with {manifest.threads} calling threads ({plan.scenario.summary})."


def issue_text(manifest: Manifest, plan: Plan) -> str:
    finding, environment = manifest.finding, manifest.environment
    rows = [
        row for row in failure_rows(finding, with_logs=False, with_schedule=False) if row[0] not in ("rate", "control")
    ]
    what = _SYMPTOMS[finding.symptom or "error"].capitalize()
    where = f" in {inline_code(manifest.operator)}" if manifest.operator else ""
    how = "under concurrency" if finding.verdict == "race" else "with one call at a time"
    device = " (simulated device)" if finding.simulated and not finding.confirmation else ""
    options = {**manifest.options, **manifest.provider_options}
    return TEMPLATES.get_template("ISSUE.md.j2").render(
        manifest=manifest,
        title=f"{what}{where} {how}, on {inline_code(manifest.provider)}{device}",
        summary=summary(manifest, plan),
        seen=layout(rows),
        schedule=schedule_text(finding.failure) if finding.failure and finding.failure.schedule else None,
        # A race that a setting turns into a plain fault is mostly a use after free.
        clues=[one for one in manifest.workarounds if finding.verdict == "race" and one.fails_on_one_thread],
        evidence_for=evidence_sentence,
        gpu_requirements=shlex.join(one for wheel in manifest.wheels() for one in with_cuda_libraries(wheel)),
        native=plan.scenario.call == "native",
        rate=rate_sentence(finding),
        control=control_sentence(finding),
        options="\n".join(f"{key} = {value}" for key, value in options.items()),
        platform=_PLATFORMS.get(environment.platform.partition(" ")[0], _OTHER),
        architecture=_ARCHITECTURES.get(environment.machine.lower(), _OTHER),
        provider=_PROVIDERS.get(manifest.ep, _OTHER),
    )
