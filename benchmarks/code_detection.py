"""How soon ortstress, frontrun and pytest-run-parallel expose faults in Python code, and how often they cry wolf.

    pip install -e '.[cpu,bench]'
    python benchmarks/code_detection.py --publish

Each trial is appended to a file as it ends, so a run that was interrupted goes on where it stopped.
"""

import contextlib
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
from detection import ROOT, chosen, parse_arguments, publish, run_trials
from detection_report import code_report
from trials import PEERS_FOLDER, PYTEST, RUN_PARALLEL, run_ortstress, run_peer

WRAPPERS = ROOT / "tests" / "planted" / "wrappers"
sys.path.append(str(WRAPPERS))
import held_out  # noqa: E402

PUBLISHED = ROOT / "results" / "published" / "code-detection.jsonl"
PARTS = ("code", "code-twins")
TOOLS = ("ortstress", "frontrun", "pytest-run-parallel")
_MODEL = '<ir_version: 8, opset_import: ["" : 17]> g (float[n,64] x) => (float[n,64] y) { y = Tanh(x) }'
#: A peer compares with serial answers, so no subject's answer may depend on earlier calls or on chance.
SUBJECTS = {
    "code": {
        "app": "SharedBinding SharedOutput ReturnsItsBuffer SharedInput LazySetUp StateOnSelf CheckThenAct LastAnswer "
        "HomeMadeLock",
        "services": "InAPool TakesTheOldestResult AcrossAnAwait LoadsBehindAnAwait MixesUpItsBatch ReloadsInTwoSteps "
        "TwoBuffers RenewsInTwoSteps",
        "held_out": " ".join(held_out.TWINS),
    },
    "code-twins": {
        "app": "LockedBinding OutputPerThread LockedSetUp SoundCache Asynchronous",
        "services": "InAPoolOfOne BetweenAwaits AwaitsItsLoading Batches Reloads TwoBuffersInTurn",
        "held_out": " ".join(held_out.TWINS.values()),
    },
}


@dataclass(frozen=True)
class Code:
    name: str
    module: str


def subjects_of(part):
    for module, names in SUBJECTS[part].items():
        for name in names.split():
            is_held_out = module == "held_out" and name not in held_out.MENDED_FOR
            yield Code(name, module), {"right": "race" if part == "code" else "clean", "held_out": is_held_out}


def trial(tool, subject, seconds, seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(onnx.parser.parse_model(_MODEL), folder / "model.onnx")
        for module in {"app", subject.module}:
            shutil.copy(WRAPPERS / f"{module}.py", folder)
        if tool == "ortstress":
            target = f"{subject.module}.py:{subject.name}"
            with contextlib.chdir(folder):
                return run_ortstress(target, {"workarounds": False}, seconds, seed, folder / "out")
        job = {**vars(subject), "seconds": seconds, "seed": seed, "events": folder / "events"}
        if tool == "frontrun":
            # Its launcher would add only the interception of I/O, of which the subjects do none.
            command = [sys.executable, *PYTEST, "--frontrun-patch-locks", PEERS_FOLDER / "code_frontrun.py"]
            return run_peer(command, job, folder, finds_hangs=True)
        return run_peer([sys.executable, *RUN_PARALLEL, PEERS_FOLDER / "code_run_parallel.py"], job, folder)


def main():
    arguments = parse_arguments(__doc__, PARTS, TOOLS, PUBLISHED)
    subjects = [(part, *one) for part in arguments.part for one in subjects_of(part)]
    rows = run_trials(trial, chosen(subjects, arguments), arguments)
    if arguments.publish:
        publish(rows, PUBLISHED, "Detection in Python code", code_report)
    print(code_report(rows))


if __name__ == "__main__":
    main()
