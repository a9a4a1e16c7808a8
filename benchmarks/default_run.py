"""What a run shows in its time: the rates that it excludes, its switch points, and where the time goes.

python benchmarks/default_run.py [the words of `ortstress run`]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter

with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "ortstress", "run", "--seed", "1", "--out", folder, "--json", *sys.argv[1:]]
    start = time.monotonic()
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout)
    seconds = time.monotonic() - start

cases = result["cases"]
budget = "no --time" if result["open_ended"] else f"--time {result['time']:g}s"
print(f"{seconds:.0f} s with {budget}: {dict(Counter(case['verdict'] for case in cases))}")
for case in cases:
    if case["verdict"] not in ("clean", "unsupported") or case["suspects"]:
        print(f"  {case['name']}: {case['verdict']}, {case['reason']}", *(one["location"] for one in case["suspects"]))
points = [case["switch_points"] for case in cases if case["switch_points"]]
whole = sum(one["tried"] == one["total"] for one in points)
print(f"all switch points were tried in {whole} cases, {sum(one['tried'] for one in points):,} in all")
rates = sorted(round(1 / case["excluded_rate"]) for case in cases if case["excluded_rate"])
if rates:
    print(f"{len(rates)} cases exclude 1 in {rates[0]:,} to {rates[-1]:,}, median {statistics.median(rates):,.0f}")
    print(f"{sum(rate >= 1000 for rate in rates)} of them exclude 1 in 1,000")
spent = Counter()
for scenario in (one for case in cases for one in case["scenarios"]):
    spent["trials of schedules" if scenario["switch_points"] else "hammered calls"] += scenario["seconds"]
print(", ".join(f"{share / seconds:.0%} of the time in {name}" for name, share in spent.items()))
