"""An operator that is built with a sanitizer, in an interpreter that has the sanitizer's runtime."""

import shlex
import subprocess
import sys

import pytest

import ortstress
import planted
from support import needs_interleaver

pytestmark = needs_interleaver


def sanitized(kind, runtime, folder, monkeypatch):
    """The planted operators, and an interpreter for them."""
    library = subprocess.check_output(["cc", f"-print-file-name={runtime}"], text=True).strip()
    if library == runtime:
        pytest.skip(f"the compiler has no {runtime}")
    monkeypatch.setenv("CC", f"cc -fsanitize={kind}")
    operators = planted.build_library(folder)
    monkeypatch.delenv("CC")
    python = folder / "python"
    # Older sanitizers cannot cope with the addresses that newer kernels choose.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={library}", sys.executable]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    python.chmod(0o755)
    return {"custom_ops": operators, "python": python, "out": folder, "seed": 1, "workarounds": False}


@pytest.mark.slow
def test_a_data_race_that_changes_no_result_is_a_finding_with_its_stacks(tmp_path, monkeypatch):
    settings = sanitized("thread", "libtsan.so", tmp_path, monkeypatch)
    models = [planted.write_model(name, tmp_path) for name in ("plain-counter", "guarded-counters")]
    racy, guarded = ortstress.run(*models, scenario=["interleave", "values"], time=20, **settings).cases
    assert (racy.verdict, racy.location) == ("race", "plain_counter (harmless_writes.c:11)")
    assert "WARNING: ThreadSanitizer: data race" in racy.finding.failure.log
    assert racy.scenarios[0].reason == "ThreadSanitizer watches this process instead"
    assert (guarded.finding, guarded.calls > 0) == (None, True)


@pytest.mark.slow
def test_a_use_after_free_is_a_finding_with_its_place(tmp_path, monkeypatch):
    settings = sanitized("address", "libasan.so", tmp_path, monkeypatch)
    (case,) = ortstress.run(planted.write_model("regrown-buffer", tmp_path), scenario="cold", time=30, **settings).cases
    assert (case.verdict, "heap-use-after-free" in case.finding.failure.log) == ("race", True)
    assert ".c:" in case.location
