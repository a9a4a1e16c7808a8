"""Narrow terminals, full disks, small memories and impatient users."""

import errno
import os
import signal
import subprocess
import sys
import zipfile

import onnx
import pytest

from ortstress.followup.bundle.read import open_bundle
from ortstress.results.store import replacing
from ortstress.runtime.logs import folded
from real_models.miniatures import build
from support import ROOT, cli, heed_ctrl_c, ortstress_command, save_model

QUICK = ("--scenario", "values", "--time", "0.2s")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


def limited(kind, kibibytes):
    import resource

    return lambda: resource.setrlimit(getattr(resource, kind), (1024 * kibibytes,) * 2)


def test_names_neither_break_a_narrow_encoding_nor_steer_the_terminal(tmp_path):
    model = build("g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }", {})
    model.graph.input[0].name = model.graph.node[0].input[0] = "入力\x1b[2J\r"
    onnx.save(model, tmp_path / "模型\x1b[2J.onnx")
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(
        ortstress_command("run", "模型\x1b[2J.onnx", *QUICK), cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode in (0, 3), done.stderr
    assert rb"\u5165\u529b\x1b[2J\r" in done.stdout
    assert b"\x1b" not in done.stdout + done.stderr


@on_linux
def test_a_result_that_cannot_be_written_is_named(tmp_path):
    model = save_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    done = cli("run", model, "--time", "0.2s", cwd=tmp_path, preexec_fn=limited("RLIMIT_FSIZE", 8))
    assert "Traceback" not in done.stderr
    assert "could not write" in done.stdout or "Check the free space" in done.stderr or "short of disk" in done.stderr


@on_linux
def test_a_shape_that_memory_cannot_hold_is_refused_at_once(tmp_path):
    model = save_model(tmp_path / "m.onnx", "g (float[n, 64] x) => (float[n, 64] y) { y = Neg(x) }")
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = cli(
        "run",
        model,
        "--shape",
        "x=400000,64",
        cwd=tmp_path,
        env=environment,
        preexec_fn=limited("RLIMIT_AS", 4_000_000),
    )
    assert (done.returncode, "Give smaller sizes" in done.stderr) == (2, True), done.stderr


@on_linux
@pytest.mark.parametrize("signals", [["SIGHUP"], ["SIGINT"] * 20], ids=["hang-up", "many-ctrl-c"])
def test_an_interrupted_run_leaves_no_temporary_folder(tmp_path, signals):
    (tmp_path / "temporary").mkdir()
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "TMPDIR": str(tmp_path / "temporary")}
    command = ortstress_command("run", "lag-rfft", "matmul", "--time", "10m")
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, env=environment, preexec_fn=heed_ctrl_c
    ) as run:
        next(line for line in run.stdout if line.startswith(b"unsupported"))
        for name in signals:
            run.send_signal(getattr(signal, name))
            os.sched_yield()
        run.communicate(timeout=60)
    assert list((tmp_path / "temporary").iterdir()) == []


def test_a_bundle_opens_from_its_folder_and_from_a_zip_with_backslashes(tmp_path):
    stored = ROOT / "tests" / "stored" / "bundle-format-1.zip"
    with zipfile.ZipFile(stored) as original, zipfile.ZipFile(tmp_path / "windows.zip", "w") as again:
        original.extractall(tmp_path / "folder")
        for name in original.namelist():
            again.writestr("bundle\\" + name.replace("/", "\\"), original.read(name))
    manifests = []
    for path in (stored, tmp_path / "folder", tmp_path / "windows.zip"):
        with open_bundle(path, trust=False) as bundle:
            manifests.append(bundle.manifest)
    assert manifests[0] == manifests[1] == manifests[2]


def test_a_line_that_ort_repeats_is_folded():
    lines = [f"2026-01-01 10:00:0{second}.123 [W:onnxruntime:, frame.cc:870] shapes differ" for second in range(3)]
    assert folded("\n".join([lines[0], "  #0 a", "  #0 a", *lines[1:]])) == f"{lines[0]} [3 times]\n  #0 a\n  #0 a"


def test_a_failed_write_names_its_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*result\.json"), replacing(tmp_path / "result.json"):
        raise OSError(errno.ENOSPC, "No space left on device")
