"""Faults that look like races, and runs that look like proof."""

import os
import sys

import pytest

import ortstress
import planted
from support import cli_json, save_model

#: One call holds a temporary of 400 MB.
HUNGRY = """hungry (float[4,64] x) => (float[4,64] y) <int64[3] shape = {400000, 4, 64}, int64[1] axes = {0}> {
    many = Expand(x, shape)
    y = ReduceSum<keepdims = 0>(many, axes)
}"""


@pytest.mark.skipif(sys.platform != "linux", reason="Linux counts mappings towards the data limit")
@pytest.mark.parametrize(
    ("kibibytes", "who"), [pytest.param(4_000_000, "16 callers", marks=pytest.mark.slow), (450_000, "one caller")]
)
def test_running_out_of_memory_is_inconclusive_and_the_sweep_goes_on(kibibytes, who, tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * kibibytes,) * 2)

    words = (save_model(tmp_path / "hungry.onnx", HUNGRY), "matmul", "--threads", 16, "--scenario", "values")
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    status, result = cli_json(
        "run", *words, "--time", "12s" if who == "16 callers" else "4s", cwd=tmp_path, preexec_fn=limit, env=environment
    )
    hungry, other = result["cases"]
    assert (status, hungry["verdict"], hungry["bundle"], other["calls"] > 0) == (3, "inconclusive", None, True)
    assert f"memory ran out with {who}: a call needs at least 391 MiB" in hungry["reason"]


def test_calls_that_wait_for_a_lock_do_not_overlap(planted_library, tmp_path):
    model = planted.write_model("sleeps-under-a-lock", tmp_path)
    (case,) = ortstress.run(model, custom_ops=planted_library, scenario="values", time=2, seed=1, out=tmp_path).cases
    assert (case.verdict, case.calls > 100) == ("inconclusive", True)
    assert case.scenarios[0].overlap < 0.5
