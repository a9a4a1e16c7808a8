"""Helpers that several test modules share."""

import json
import platform
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[1]
PLANTED_WRAPPERS = ROOT / "tests" / "planted" / "wrappers" / "app.py"

needs_interleaver = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the interleaving is chosen on Linux x86-64 only"
)


def ortstress_command(*words):
    return [sys.executable, "-m", "ortstress", *map(str, words)]


def heed_ctrl_c():
    """For ``preexec_fn``: a suite that a shell started in the background would pass on its deafness to signals."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def cli(*words, cwd, **keywords):
    """Run the real command in ``cwd``."""
    return subprocess.run(ortstress_command(*words), cwd=cwd, capture_output=True, text=True, timeout=900, **keywords)


def cli_json(*words, cwd, **keywords):
    """The exit status, and the document that ``--json`` printed."""
    done = cli(*words, "--json", cwd=cwd, **keywords)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def save_model(path, graph, opset=17):
    """Save a graph written in ONNX's text syntax."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{graph}'), path)
    return path


def defect(name):
    """A real defect's model and inputs, from the folder beside the checkout."""
    folder = ROOT.parent / "shared" / "defects" / name
    if not folder.is_dir():
        pytest.skip(f"{name} is not beside the checkout")
    return folder / "model.onnx", folder / "inputs"


def unzip(bundle, folder):
    shutil.unpack_archive(bundle, folder / "unzipped")
    return folder / "unzipped"


def repro(folder, *flags, python=sys.executable):
    done = subprocess.run([python, folder / "repro.py", *flags], capture_output=True, text=True, timeout=400)
    print(done.stdout, done.stderr[-2000:])
    assert ("REPRODUCED" in done.stdout) == (done.returncode == 1)
    return done.returncode


def manifest_of(bundle):
    return json.loads(zipfile.Path(bundle, "manifest.json").read_text())


def operators(bundle):
    return [node.op_type for node in onnx.load_from_string(zipfile.Path(bundle, "model.onnx").read_bytes()).graph.node]
