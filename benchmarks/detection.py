"""How soon ortstress, its hammer alone and four peers expose planted and real faults, and how often they cry wolf.

    pip install -e '.[cpu,bench]'
    python benchmarks/detection.py

Each trial is appended to a file as it ends, so a run that was interrupted goes on where it stopped.
"""

import argparse
import json
import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from detection_report import report
from trials import TOOLS, Planted, from_catalogue, helgrind, planted, trial

ROOT = Path(__file__).parents[1]
PARTS = ("races", "look-alikes", "real", "windows", "helgrind")
WINDOWS_NS = (100_000, 1_000, 10)
RARITIES = (1, 100, 10_000)
_PEER_PACKAGES = "pytest pytest-run-parallel"
#: Model of the catalogue, right verdict, provider, release.
REAL_DEFECTS = (
    ("gqa-rotary", "race", "cpu", "onnxruntime==1.19.2"),
    ("scatter-nd-add", "race", "cpu", "onnxruntime==1.32.0"),
    ("matmul", "race", "webgpu", "onnxruntime-webgpu==1.27.0"),
    ("op-add", "serial-fault", "openvino", "onnxruntime-openvino==1.24.1"),
)
#: A data race, and a race in which every access is under a lock.
FOR_HELGRIND = ("two-word-cache", "two-word-cache-twin", "split-section")


def subjects_of(part, built, folder):
    """Each subject, with what the report needs to know of it."""
    if part == "windows":
        for rarity in RARITIES:
            for window in WINDOWS_NS:
                yield built.window(window, rarity), {"right": "race", "window_ns": window, "rarity": rarity}
    elif part == "real":
        for name, right, ep, release in REAL_DEFECTS:
            if ep == "webgpu" and "VK_ICD_FILENAMES" not in os.environ:
                print("WebGPU is left out: it needs scripts/software-webgpu.sh")
                continue
            yield from_catalogue(name, folder, ep, f"{release} {_PEER_PACKAGES}"), {"right": right}
    elif part != "helgrind":
        for name, one in planted.SUBJECTS.items():
            if not one.fixed and (one.verdict == "race") == (part == "races"):
                yield built.named(name), {"right": one.verdict, "held_out": one.held_out, "window_ns": one.window_ns}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5, help="for each tool on each subject")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable; default: all")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "detection.jsonl")
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder, arguments.out.open("a") as out:
        built = Planted(folder)
        for seed in range(1, arguments.seeds + 1):
            for part in arguments.part or PARTS:
                for subject, facts in subjects_of(part, built, folder):
                    for tool in TOOLS:
                        key = {"subject": subject.name, "tool": tool, "seed": seed, "budget": arguments.seconds}
                        if any(key.items() <= row.items() for row in rows):
                            continue
                        outcome = trial(tool, subject, arguments.seconds, seed)
                        rows.append({"part": part, **key, **facts, **asdict(outcome)})
                        print(json.dumps(rows[-1]), file=out, flush=True)
        for name in FOR_HELGRIND if "helgrind" in (arguments.part or PARTS) and shutil.which("valgrind") else ():
            seconds, reports, in_subject = helgrind(built.named(name), 1)
            print(f"Helgrind on {name}: {seconds:.0f} s, {reports} reports, {in_subject} of them in the operator")
    print(report([row for row in rows if row["budget"] == arguments.seconds], arguments.out.with_suffix(".svg")))


if __name__ == "__main__":
    main()
