"""How soon ortstress and three peers expose planted and real faults, and how often they cry wolf.

    pip install -e '.[cpu,bench]'
    python benchmarks/detection.py

Each trial is appended to a file as it ends, so a run that was interrupted goes on where it stopped.
"""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from detection_report import report
from trials import TOOLS, Planted, Subject, planted, trial

ROOT = Path(__file__).parents[1]
PARTS = ("races", "look-alikes", "real", "windows")
WINDOWS_NS = (100_000, 10_000, 1_000, 100, 10)
RARITIES = (1, 100, 10_000)
_PEER_PACKAGES = "pytest pytest-run-parallel"
#: Folder, right verdict, provider, release.
REAL_DEFECTS = (
    ("gqa-rotary", "race", "cpu", "onnxruntime==1.19.2"),
    ("scatternd-add", "race", "cpu", "onnxruntime==1.32.0"),
    ("webgpu-two-sessions", "race", "webgpu", "onnxruntime-webgpu==1.27.0"),
    ("openvino-failed-call", "serial-fault", "openvino", "onnxruntime-openvino==1.24.1"),
)


def subjects_of(part, built, defects):
    """Each subject, with what the report needs to know of it."""
    if part == "windows":
        for rarity in RARITIES:
            for window in WINDOWS_NS:
                yield built.window(window, rarity), {"right": "race", "window_ns": window, "rarity": rarity}
    elif part == "real":
        for name, right, ep, release in REAL_DEFECTS:
            if defects is None or (ep == "webgpu" and "VK_ICD_FILENAMES" not in os.environ):
                print(f"{name} is left out: it needs --defects, and WebGPU needs scripts/software-webgpu.sh")
                continue
            model, inputs = defects.absolute() / name / "model.onnx", defects.absolute() / name / "inputs"
            yield Subject(name, model, None, inputs, ep, f"{release} {_PEER_PACKAGES}"), {"right": right}
    else:
        for name, one in planted.SUBJECTS.items():
            if not one.fixed and (one.verdict == "race") == (part == "races"):
                yield built.named(name), {"right": one.verdict, "held_out": one.held_out}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5, help="for each tool on each subject")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable; default: all")
    parser.add_argument("--defects", type=Path, help="a folder with NAME/model.onnx and NAME/inputs of real defects")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "detection.jsonl")
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder, arguments.out.open("a") as out:
        built = Planted(folder)
        for seed in range(1, arguments.seeds + 1):
            for part in arguments.part or PARTS:
                for subject, facts in subjects_of(part, built, arguments.defects):
                    for tool in TOOLS:
                        key = {"subject": subject.name, "tool": tool, "seed": seed, "budget": arguments.seconds}
                        if any(key.items() <= row.items() for row in rows):
                            continue
                        outcome = trial(tool, subject, arguments.seconds, seed, until_first_failure=part == "windows")
                        rows.append({"part": part, **key, **facts, **asdict(outcome)})
                        print(json.dumps(rows[-1]), file=out, flush=True)
    print(report([row for row in rows if row["budget"] == arguments.seconds], arguments.out.with_suffix(".svg")))


if __name__ == "__main__":
    main()
