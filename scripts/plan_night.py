"""Print tonight's seed, jobs and expected cells as NAME=VALUE lines, for GitHub Actions."""

import argparse
import json
import sys

from ortstress.config.settings import check_settings
from ortstress.config.shards import Shard
from ortstress.errors import SetupError
from ortstress.report.matrix import cell_folder_name, list_cells

HOSTED = {"linux": "ubuntu-latest", "macos": "macos-latest"}
SWEPT = ("py311-cpu-latest", "py312-cpu-pre", "py312-cuda-latest", "py312-cudasim-latest")


def plan(gpu_runner: str, windows_gpu_runner: str, shards: int, seed: str) -> dict[str, str]:
    if shards < 1:
        raise SetupError(f"--shards {shards}: give 1 or more.")
    # With no label the GPU cells still run, and fail: leaving them out has to be somebody's decision.
    runners = HOSTED if gpu_runner == "none" else {**HOSTED, "gpu": gpu_runner or HOSTED["linux"]}
    # No hosted Windows runner has a GPU, so DirectML runs only where its owner names one.
    runners = {**runners, "windows-gpu": windows_gpu_runner} if windows_gpu_runner else runners
    jobs = [
        {
            "cell": cell,
            "runner": runner,
            "shard": f"{n}/{shards}",
            "name": cell_folder_name(cell, Shard(n, shards)),
            # A software adapter would need hours for more than the core set.
            "models": "" if "lavapipe" in cell else "*",
            # Every kernel takes most of an hour, so only where new kernels arrive first.
            "operators": "*" if cell in SWEPT else "",
        }
        for label, runner in runners.items()
        for cell in list_cells(label)
        for n in range(1, shards + 1)
    ]
    return {
        "seed": str(check_settings({"seed": seed or None}).seed),
        "jobs": json.dumps(jobs),
        "expect": " ".join(f"--expect={job['name']}" for job in jobs),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-runner", default="", help="the label of the GPU runner, or 'none'")
    parser.add_argument("--windows-gpu-runner", default="", help="the label of a Windows runner with a GPU")
    parser.add_argument("--shards", type=int, default=1, help="jobs for each cell")
    parser.add_argument("--seed", default="", help="default: a new one")
    try:
        for name, value in plan(**vars(parser.parse_args())).items():
            print(f"{name}={value}")
    except SetupError as error:
        sys.exit(str(error))
