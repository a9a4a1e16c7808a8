"""Runs the commands of docs/test-your-model.md, on the files that it shows."""

import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest

from real_models.miniatures import GRAPHS, build
from support import ROOT, cli_json

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "test-your-model.md").read_text(), re.DOTALL)
COMMANDS = [line for language, text in BLOCKS if language == "sh" for line in text.splitlines()]


@pytest.fixture
def project(tmp_path):
    graph, weights = GRAPHS["tokens"]
    encoder = build(graph.replace("ids", "input_ids").replace("keep", "attention_mask"), weights)
    onnx.save(encoder, tmp_path / "model.onnx")
    onnx.save(build(*GRAPHS["decoder"]), tmp_path / "decoder.onnx")
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples" / "one.npz", input_ids=[[3, 4, 5]], attention_mask=[[1, 1, 1]])
    for language, text in BLOCKS:
        if language == "python":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
    return tmp_path


@pytest.mark.parametrize("command", [line for line in COMMANDS if not line.startswith("pytest")])
def test_a_command(command, project):
    words = shlex.split(command)[1:]
    if words == ["run"]:
        (project / "pyproject.toml").write_text(next(text for language, text in BLOCKS if language == "toml"))
    _, result = cli_json(*words, "--time", "0.3s", "--scenario", "values", "--seed", "1", cwd=project)
    assert result["cases"]
    for case in result["cases"]:
        assert case["name"].endswith(".onnx")
        assert case["calls"]
        assert case["verdict"] in ("clean", "inconclusive")  # So short a run may see too little overlap.


def test_the_fixture(project):
    (command,) = (line for line in COMMANDS if line.startswith("pytest"))
    words = [sys.executable, "-m", *shlex.split(command), "--ortstress-time=3s", "--ortstress-seed=1"]
    done = subprocess.run(words, cwd=project, capture_output=True, text=True, timeout=300)
    assert "1 passed" in done.stdout, done.stdout
