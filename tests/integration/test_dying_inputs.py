"""Releases whose Python binding goes on using what the caller has let go of. That is ORT's fault."""

import shutil

import pytest

import ortstress
from support import PLANTED_WRAPPERS, repro, save_model, unzip

pytestmark = pytest.mark.slow

KEEPS_NO_PASSED_INPUT, KEEPS_NOTHING_FOR_ASYNC = "1.19.2", "1.20.0"


@pytest.fixture(autouse=True)
def lenders(tmp_path, monkeypatch, verdict_only):
    shutil.copy(PLANTED_WRAPPERS.with_name("lenders.py"), tmp_path)
    save_model(tmp_path / "echo.onnx", "g (float[n,64] x) => (float[n,64] y, float[n,64] x) { y = Softmax(x) }")
    monkeypatch.chdir(tmp_path)


def hunt(target, release):
    (case,) = ortstress.run(target, ort=release, seed=1, workarounds=False).cases
    return case


@pytest.mark.parametrize(
    ("target", "release", "scenario"),
    [
        ("echo.onnx", KEEPS_NO_PASSED_INPUT, "temporaries"),
        ("lenders.py:returns_the_echo", KEEPS_NO_PASSED_INPUT, "temporaries"),
        ("lenders.py:sends_a_temporary", KEEPS_NOTHING_FOR_ASYNC, "async-temporaries"),
    ],
)
def test_an_input_that_is_used_after_its_death_is_orts_serial_fault(target, release, scenario, tmp_path):
    case = hunt(target, release)
    assert (case.verdict, case.finding.name) == ("serial-fault", scenario)
    assert case.blame == (None if target.endswith(".onnx") else "onnxruntime")
    assert "showed the failure" in "".join(case.notes)
    assert repro(unzip(case.bundle, tmp_path), "--seconds", "1") == 0  # This release has mended it.


@pytest.mark.parametrize(
    ("target", "release"),
    [
        ("lenders.py:ignores_the_echo", KEEPS_NO_PASSED_INPUT),
        ("lenders.py:holds_its_input", KEEPS_NOTHING_FOR_ASYNC),
        ("lenders.py:returns_the_echo", None),
        ("lenders.py:sends_a_temporary", None),
    ],
)
def test_a_wrapper_that_never_reads_a_dead_input_is_clean(target, release):
    case = hunt(target, release)
    assert (case.verdict, case.left_out) == ("clean", ())
    assert case.notes[-1].startswith("echo.onnx alone is")


def test_a_crash_of_ort_in_the_first_call_is_orts(tmp_path):
    save_model(
        tmp_path / "sum.onnx",
        'g (float[n,k] a, float[k,m] b) => (float[n,m] y) { y = Einsum<equation = "ij,jk->ik">(a, b) }',
    )
    (tmp_path / "empty.py").write_text(
        "import numpy as np, onnxruntime as ort\n"
        "def make():\n"
        "    session = ort.InferenceSession('sum.onnx')\n"
        "    return lambda k: session.run(None, {'a': np.ones((2, k), 'f4'), 'b': np.ones((k, 2), 'f4')})\n"
        "samples = lambda: [3, 4, 0]\n"
    )
    case = hunt("empty.py:make", KEEPS_NO_PASSED_INPUT)
    assert (case.verdict, case.symptom, case.blame) == ("serial-fault", "crash", "onnxruntime")


def test_a_deadlock_in_destroying_a_session_under_its_callback_is_orts():
    case = hunt("lenders.py:drops_its_session", KEEPS_NOTHING_FOR_ASYNC)
    assert (case.verdict, case.symptom, case.blame) == ("serial-fault", "hang", "onnxruntime")
