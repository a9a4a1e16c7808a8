"""The pytest plugin, in pytest runs of their own."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ortstress_models
import planted
from ortstress.config.providers import find_provider
from ortstress.report.build import build_report
from ortstress.runtime.reservation import core_groups, reserved
from support import ROOT

XDIST = pytest.param(["-n", "2"], marks=pytest.mark.slow, id="xdist")
SERIAL = pytest.param([], id="serial")


def gateways(folder):
    return ["--dist=load", "--rsyncdir=.", *(f"--tx=popen//chdir={folder / name}" for name in ("one", "two"))]


def stress_suite(*words):
    command = [sys.executable, "-m", "pytest", ROOT / "tests" / "stress", "-m", "stress", "-q", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def entries(folder):
    return [entry for cell in build_report([folder], []).cells.values() for entry in cell]


def test_unused_it_imports_nothing_heavy_and_leaves_ep_free(pytester, monkeypatch):
    pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--ep')")
    pytester.makepyfile(
        """
        import sys
        def test_light(request):
            assert request.config.getoption("ep") == "theirs"
            assert "ortstress.pytest_plugin" in sys.modules
            assert not {"numpy", "onnx", "onnxruntime", "pydantic"} & set(sys.modules)
        """
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Other plugins import numpy.
    pytester.runpytest_subprocess("-p", "ortstress", "--ep", "theirs").assert_outcomes(passed=1)
    assert not (pytester.path / "results").exists()


@pytest.mark.parametrize("spread", [SERIAL, XDIST])
def test_a_missing_provider_fails_once_with_its_remedy(pytester, spread):
    pytester.makepyfile(
        """
        import pytest
        @pytest.mark.parametrize("n", range(30))
        def test_model(assert_thread_safe, n):
            assert_thread_safe("matmul")
        """
    )
    run = pytester.runpytest_subprocess("--ortstress-ep", "dml", *spread)
    assert (run.ret != 0, run.parseoutcomes()["failed"], run.parseoutcomes().get("skipped", 0) < 2) == (True, 1, True)
    run.stdout.fnmatch_lines(["*has no DmlExecutionProvider*--ortstress-ort onnxruntime-directml*"])


def test_a_bad_model_fails_its_own_test_and_the_stored_result_says_so(pytester):
    pytester.makepyfile(
        """
        import contextlib, pytest
        def test_bad(assert_thread_safe):
            assert_thread_safe("none.onnx")
        def test_elsewhere(assert_thread_safe, monkeypatch, tmp_path):
            monkeypatch.chdir(tmp_path)
            with contextlib.suppress(pytest.fail.Exception):  # A busy machine may leave it inconclusive.
                assert_thread_safe("matmul", time=0.1, scenario="values")
        """
    )
    pytester.runpytest_subprocess("--ortstress-seed", "5").assert_outcomes(passed=1, failed=1)
    (run,) = build_report([pytester.path / "results"], []).runs
    assert (run.result.seed, len(run.result.cases)) == (5, 1)
    assert "test_bad has no result: There is no file none.onnx" in run.result.problems[0]


def test_shards_hold_every_model_and_provider_once():
    def collected(shard):
        done = stress_suite("--collect-only", "--ep=cpu", "--ep=cuda", f"--ortstress-shard={shard}")
        return [line.partition("[")[2] for line in done.stdout.splitlines() if "::" in line]

    first, second = collected("1/2"), collected("2/2")
    assert first
    assert second
    every = [f"{entry.name}-{ep}]" for entry in ortstress_models.core() for ep in ("cpu", "cuda")]
    assert sorted(first + second) == sorted(one.replace("gqa-rotary-cuda", "gqa-rotary-fp16-cuda") for one in every)


def test_a_bad_shard_is_wrong_usage(pytester):
    pytester.runpytest("--ortstress-shard", "3/2").stderr.fnmatch_lines(["*write I/N*"])


@pytest.mark.slow
def test_the_stress_suite_gives_the_same_verdicts_however_it_is_spread(tmp_path):
    verdicts = {}
    for name, spread in {"serial": [], "xdist": ["-n", 2], "gateways": gateways(tmp_path)}.items():
        models = ("--models=gemm", "--models=conv-2d", "--ortstress-seed=1")
        done = stress_suite("--ep=cpu", *models, f"--ortstress-out={tmp_path / name}", *spread)
        assert "2 passed" in done.stdout, done.stdout
        verdicts[name] = sorted((entry.case.name, entry.case.verdict) for entry in entries(tmp_path / name))
    assert verdicts["serial"] == verdicts["xdist"] == verdicts["gateways"] == [("conv-2d", "clean"), ("gemm", "clean")]


@pytest.mark.slow
def test_results_and_bundles_come_back_through_gateways(pytester, tmp_path, planted_library):
    model = planted.write_model("shared-scratch", tmp_path)
    pytester.makepyfile(
        f"""
        import pytest
        @pytest.mark.parametrize("n", range(2))
        def test_model(assert_thread_safe, n):
            quick = dict(scenario="values", workarounds=False)
            assert_thread_safe({str(model)!r}, custom_ops={str(planted_library)!r}, **quick)
        """
    )
    run = pytester.runpytest_subprocess(*gateways(tmp_path), "--ortstress-seed=1")
    run.assert_outcomes(failed=2)
    bundles = {entry.run.bundle_of(entry.case) for entry in entries(pytester.path / "results")}
    assert [bundle.is_relative_to(pytester.path) for bundle in bundles] == [True, True]


@pytest.mark.parametrize(("cores", "sizes"), [(1, [1]), (2, [2]), (3, [3]), (4, [2, 2]), (9, [4, 5]), (16, [4] * 4)])
def test_every_group_of_cores_can_overlap_calls(cores, sizes):
    groups = core_groups(range(cores))
    assert ([len(group) for group in groups], [core for group in groups for core in group]) == (sizes, [*range(cores)])


def test_a_device_is_held_by_one_check_at_a_time(monkeypatch, tmp_path):
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with reserved([find_provider("cuda")]):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"

    entered = threading.Event()

    def second():
        with reserved([find_provider("dml")]):
            entered.set()

    with ThreadPoolExecutor() as pool, reserved([find_provider("dml")]):
        pool.submit(second)
        assert not entered.wait(0.2)
    assert entered.is_set()
