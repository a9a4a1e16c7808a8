"""What users bring along with their own code: its layouts, its samples, its mistakes, and ORT's."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import ortstress
import planted
from support import ROOT, cli, cli_json, needs_interleaver, save_model

QUICK = {"scenario": "interleave", "seed": 1}
ROWS = [np.full((8, 64), number, np.float32) for number in (0.25, 0.5, 1)]


def make_doubler():
    return lambda number, times=2: number * times


def test_the_manuals_first_example(project):
    code = (ROOT / "docs" / "test-your-code.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert len([line for line in code.splitlines() if line and not line.startswith("#")]) <= 10
    (project / "app.py").write_text(code)
    status, result = cli_json("run", "app.py:Model", "--time", "2s", "--no-workarounds", cwd=project)
    (case,) = result["cases"]
    assert (status, case["verdict"], case["blame"], case["bundle"]) == (1, "race", "code", None)
    assert "self.scale = " in code.splitlines()[int(case["location"].rstrip(")").rpartition(":")[2]) - 1]


def test_a_module_of_a_package_named_in_pyproject(project):
    (project / "shop").mkdir()
    (project / "shop" / "__init__.py").touch()
    shutil.move(project / "app.py", project / "shop" / "parts.py")
    (project / "shop" / "serve.py").write_text("from .parts import Plain as make, samples as rows\nprint('loaded')\n")
    (project / "pyproject.toml").write_text(
        '[tool.ortstress]\ntargets = [{ model = "shop.serve:make", inputs = "shop.serve:rows" }]'
    )
    _, result = cli_json("run", "--time", "0.3s", "--scenario", "interleave", cwd=project)
    assert [(case["name"], case["verdict"]) for case in result["cases"]] == [("shop.serve:make", "clean")]


@pytest.mark.parametrize("has_init", [True, False])
def test_modules_in_a_folder_are_imported_anew(project, has_init):
    (project / "shop").mkdir()
    shutil.move(project / "app.py", project / "shop" / "parts.py")
    (project / "shop" / "serve.py").write_text(
        "from shop import parts\nmake, samples = parts.lazy_global, parts.samples"
    )
    if has_init:
        (project / "shop" / "__init__.py").write_text("from .serve import make")
    (case,) = ortstress.run("shop/serve.py:make", workarounds=False, **QUICK).cases
    assert (case.verdict, case.finding.failure.shared_state[0]) == ("race", "_loaded")


def test_a_function_and_its_samples_can_be_given_themselves(assert_thread_safe, project):
    (case,) = assert_thread_safe(make_doubler, inputs=[1, (2, 3), {"number": 5}, "text"], out=project, **QUICK).cases
    assert case.name == "test_wrappers.py:make_doubler"
    assert "no call of an ORT session was seen" in case.notes[-1]


@pytest.mark.parametrize("form", ["npz", "npy", "json", "one"])
def test_samples_in_files_are_sent_as_arguments(project, form):
    (project / "samples").mkdir()
    for number, rows in enumerate(ROWS if form != "one" else [np.arange(512, dtype=np.float32).reshape(8, 64) / 512]):
        file = project / "samples" / f"{number}.{form}"
        if form == "json":
            file.write_text(json.dumps({"x": rows.tolist()}))
        else:
            np.save(file, rows) if form == "npy" else np.savez(file.with_suffix(".npz"), input=rows)
    (case,) = ortstress.run("app.py:StateOnSelf", inputs="samples", workarounds=False, **QUICK).cases
    assert case.verdict == "race"


def test_other_files_are_sent_as_paths(project):
    (project / "pages").mkdir()
    for text in ("one", "three"):
        (project / "pages" / f"{text}.txt").write_text(text)
    (project / "pages" / ".DS_Store").write_bytes(b"\xff")
    (project / "reader.py").write_text("def make():\n    return lambda path: open(path).read()\n")
    (case,) = ortstress.run("reader.py:make", inputs="pages", **QUICK).cases
    assert case.verdict == "clean"


@pytest.mark.parametrize("name", ["OwnBinding", "StateInLocals"])
def test_saved_inputs_are_what_the_session_was_sent(project, name):
    (project / "saved").mkdir()
    (project / "saved" / "0.npz").write_bytes(b"the user's own")
    for _ in range(2):
        ortstress.run(f"app.py:{name}", inputs=[*ROWS[1:], -ROWS[2]], save_inputs="saved", **QUICK)
    assert (project / "saved" / "0.npz").read_bytes() == b"the user's own"
    sent = [float(np.load(file)["x"][0, 0]) for file in sorted((project / "saved").iterdir())[1:]]
    assert sent == ([0.5, 1, -1] if name == "OwnBinding" else [1, -1])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def make():\n    return 1 / 0", ['bad.py", line 2, in make', "ZeroDivisionError"]),
        ("make = lambda: abs\ndef samples():\n    yield 1\n    raise KeyError('oops')", ["line 4, in samples", "oops"]),
        ("import not_installed", ["line 1", "--python"]),
        ("import sys\nsys.exit(3)", ["SystemExit: 3"]),
        ("import os\ndef make():\n    os.abort()", ["SIGABRT"]),
        ("def mak():\n    pass", ["has no function or class make"]),
        ("def make():\n    return 3", ["returned a int"]),
        ("class make:\n    def __init__(self, path, size=1): pass\nsamples = lambda: [1]", ["make needs path, but"]),
        ("make = lambda: abs", ["Add a function `samples`"]),
        ("make = lambda: abs\nsamples = lambda: [(1, 2)]", ["does not fit"]),
        ("make = lambda: abs\nsamples = lambda: []", ["yields no sample"]),
        ("make = lambda: abs\nsamples = lambda: [open(__file__)]", ["cannot be copied"]),
    ],
)
def test_a_fault_of_the_set_up_is_wrong_usage(tmp_path, code, words):
    (tmp_path / "bad.py").write_text(code)
    done = cli("run", "bad.py:make", cwd=tmp_path)
    assert done.returncode == 2
    assert all(word in done.stderr for word in words), done.stderr
    assert "ortstress/worker" not in done.stderr


def test_a_call_that_fails_alone_is_a_serial_fault(project):
    (project / "bad.py").write_text("def make():\n    return lambda x: 1 / x\n")
    (case,) = ortstress.run("bad.py:make", inputs=[1, 0], **QUICK).cases
    assert (case.verdict, case.symptom, case.blame) == ("serial-fault", "error", "code")
    assert "bad.py:2" in case.location


def test_a_crash_under_a_schedule_keeps_its_line(project):
    (project / "crash.py").write_text(
        "import os\n"
        "class make:\n"
        "    def __call__(self, x):\n"
        "        self.owner = x\n"
        "        return x if self.owner == x else os.abort()\n"
    )
    (case,) = ortstress.run("crash.py:make", inputs=[1, 2, 3], workarounds=False, **QUICK).cases
    assert (case.verdict, case.symptom, case.blame) == ("race", "crash", "code")
    assert "crash.py:4" in case.location


@pytest.mark.slow
def test_a_crash_while_no_call_is_stopped_is_no_race(project):
    """It dies as an object is made after two calls have met, when their trial is over."""
    (project / "crash.py").write_text(
        "import os, sys\n"
        "class make:\n"
        "    def __init__(self):\n"
        "        self.inside = []\n"
        "        if hasattr(sys, 'calls_have_met'):\n"
        "            os.abort()\n"
        "    def __call__(self, x):\n"
        "        self.inside.append(x)\n"
        "        if len(self.inside) > 1:\n"
        "            sys.calls_have_met = True\n"
        "        self.inside.pop()\n"
        "        return x\n"
    )
    (case,) = ortstress.run("crash.py:make", inputs=[1, 2, 3], workarounds=False, **QUICK).cases
    assert (case.verdict, case.location) == ("inconclusive", None)
    assert "while no call was stopped" in case.reason


def test_a_fault_of_ours_is_on_the_verdicts_line_and_not_the_users(project):
    (project / "broken.py").write_text(
        "from app import Plain as make, samples\n"
        "from ortstress.worker.scheduling.python import shared_state\n"
        "from ortstress.worker.subjects.code import recording\n"
        "shared_state.SharedState.changes = recording.save_feed = lambda *_, **__: 1 / 0\n"
    )
    (case,) = ortstress.run("broken.py:make", time=0.5, seed=1).cases
    assert (case.finding, case.blame) == (None, None)
    for words in ("detector could not run", "failed in following a call", "failed in watching a call of ORT"):
        assert words in case.reason
    assert sum("ZeroDivisionError" in note for note in case.notes) == 2


def test_a_result_that_cannot_be_read_is_not_the_users_error(project):
    (project / "odd.py").write_text(
        "class Lazy:\n    def __array__(self, *_, **__):\n        raise TypeError('not here')\n"
        "def make():\n    return lambda x: [x, Lazy()]\n"
    )
    (case,) = ortstress.run("odd.py:make", inputs=[1, 2], **QUICK).cases
    assert case.verdict == "inconclusive"
    assert "cannot read result[1] (TypeError: not here)" in case.reason


def test_a_bfloat16_value_is_watched_and_its_session_tested_alone(project):
    save_model(project / "narrow.onnx", "g (bfloat16[8] x) => (float[8] y) { y = Cast<to = 1>(x) }")
    (project / "narrow.py").write_text(
        "from app import *\n"
        "def make():\n"
        "    session = open_session('narrow.onnx')\n"
        "    def call(bits):\n"
        "        value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)\n"
        "        return value, session.run_with_ort_values(['y'], {'x': value})\n"
        "    return call\n"
    )
    ones_and_twos = [np.full(8, bits, np.uint16) for bits in (0x3F80, 0x4000)]
    (case,) = ortstress.run("narrow.py:make", inputs=ones_and_twos, save_inputs="saved", **QUICK).cases
    assert (case.verdict, case.notes[-1]) == ("clean", "narrow.onnx alone is clean")
    assert [np.load(file)["x"][0] for file in sorted((project / "saved").iterdir())] == [1, 2]


WITH_A_CUSTOM_OPERATOR = """
import threading
import onnxruntime as ort

def make():
    options = ort.SessionOptions()
    options.register_custom_ops_library({library!r})
    session = ort.InferenceSession("model.onnx", options)
    return lambda feed: session.run(None, feed)  # Secret of the trade.

def locked():
    call, lock = make(), threading.Lock()
    def guarded(feed):
        with lock:
            return call(feed)
    return guarded
"""


@needs_interleaver
@pytest.mark.parametrize(("name", "verdict"), [("make", "race"), ("locked", "clean")])
def test_a_race_in_a_kernel_is_ort_s_unless_the_code_keeps_calls_apart(project, planted_library, name, verdict):
    planted.write_model("shared-scratch", project).replace(project / "model.onnx")
    (project / "serve.py").write_text(WITH_A_CUSTOM_OPERATOR.format(library=str(planted_library)))
    feeds = [({"x": rows},) for rows in ROWS]
    (case,) = ortstress.run(
        f"serve.py:{name}", inputs=feeds, custom_ops=planted_library, workarounds=False, **QUICK
    ).cases
    assert (case.verdict, case.blame) == (verdict, "onnxruntime" if verdict == "race" else None)
    if verdict == "race":
        with zipfile.ZipFile(case.bundle) as bundle:
            assert not any(b"Secret of the trade" in bundle.read(member) for member in bundle.namelist())
    else:
        assert "which your code does not reach" in case.notes[-1]
