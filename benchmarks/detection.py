"""How soon ortstress, its hammer alone and three peers expose planted and real faults, and how often they cry wolf.

    pip install -e '.[cpu,bench]'
    python benchmarks/detection.py --part races --part real --publish

Each trial is appended to a file as it ends, so a run that was interrupted goes on where it stopped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path

from detection_report import report
from trials import TOOLS, Planted, from_catalogue, helgrind, planted, trial

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "results" / "published" / "detection.jsonl"
#: Every planted subject is in one of the first three.
PARTS = ("races", "twins", "look-alikes", "real", "windows", "helgrind")
#: A hammer finds a rare race by luck, so one seed says little.
FEWEST_SEEDS = 5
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
            if part == ("twins" if one.fixed else "races" if one.verdict == "race" else "look-alikes"):
                yield built.named(name), {"right": one.verdict, "held_out": one.held_out, "window_ns": one.window_ns}


def parse_arguments(description, parts, tools, published):
    """The first part is the one without which nothing is published."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each tool on each subject")
    parser.add_argument("--seeds", type=int, default=FEWEST_SEEDS)
    parser.add_argument("--part", action="append", choices=parts, help="repeatable; default: all")
    parser.add_argument("--tool", action="append", choices=tools, help="repeatable; default: all")
    parser.add_argument("--subject", action="append", help="only this subject of the parts; repeatable")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / published.name)
    parser.add_argument("--publish", action="store_true", help="replace these tools' trials in results/published/")
    arguments = parser.parse_args()
    arguments.part, arguments.tool = arguments.part or parts, arguments.tool or tools
    if arguments.publish and (arguments.subject or arguments.seeds < FEWEST_SEEDS or parts[0] not in arguments.part):
        parser.error(f"--publish needs the part {parts[0]}, at least {FEWEST_SEEDS} seeds, and no --subject")
    return arguments


def measured_commit():
    """The last commit that could change a trial. The trials of any other are made again."""
    command = ["git", "log", "-1", "--format=%H", "--", "harness", "models_gen", "tests/planted", "benchmarks"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout[:12]


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def chosen(subjects, arguments):
    names = [subject.name for _, subject, _ in subjects]
    if unknown := sorted(set(arguments.subject or ()) - set(names)):
        sys.exit(f"These parts have no subject {', '.join(unknown)}. They have: {', '.join(names)}")
    return [one for one in subjects if one[1].name in (arguments.subject or names)]


def run_trials(trial, subjects, arguments):
    """The trials that were asked for, of which those in the file are not made again."""
    stored, rows, commit = read_rows(arguments.out), [], measured_commit()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    wanted = list(product(range(1, arguments.seeds + 1), subjects, arguments.tool))
    with arguments.out.open("a") as out:
        for seed, (part, subject, facts), tool in wanted:
            key = {"subject": subject.name, "tool": tool, "seed": seed, "budget": arguments.seconds, "commit": commit}
            row = next((row for row in stored if key.items() <= row.items()), None)
            if row is None:
                row = {"part": part, **key, **facts, **asdict(trial(tool, subject, arguments.seconds, seed))}
                print(json.dumps(row), file=out, flush=True)
            rows.append(row)
            print(f"{len(rows)}/{len(wanted)} {subject.name}, seed {seed}, {tool}: {row['said']}", file=sys.stderr)
    return rows


def publish(rows, path, title, report):
    """The published trials of a tool that did not run are kept, if it was given the same time."""
    tools = {row["tool"] for row in rows}
    rows = rows + [row for row in read_rows(path) if row["tool"] not in tools and row["budget"] == rows[0]["budget"]]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    path.with_suffix(".md").write_text(f"# {title}\n\n{report(rows)}\n")


def main():
    arguments = parse_arguments(__doc__, PARTS, TOOLS, PUBLISHED)
    with tempfile.TemporaryDirectory() as folder:
        built = Planted(folder)
        subjects = [(part, *one) for part in arguments.part for one in subjects_of(part, built, folder)]
        rows = run_trials(trial, chosen(subjects, arguments), arguments)
        for name in FOR_HELGRIND if "helgrind" in arguments.part and shutil.which("valgrind") else ():
            seconds, reports, in_subject = helgrind(built.named(name), 1)
            print(f"Helgrind on {name}: {seconds:.0f} s, {reports} reports, {in_subject} of them in the operator")
    if arguments.publish:
        publish(rows, PUBLISHED, "Detection", lambda rows: report(rows, PUBLISHED.with_suffix(".svg")))
    print(report(rows, arguments.out.with_suffix(".svg")))


if __name__ == "__main__":
    main()
