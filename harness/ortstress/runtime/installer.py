"""Running uv, which both lists and installs releases, so that the two always use the same index."""

from __future__ import annotations

import ast
import functools
import os
import subprocess
import sys

from packaging.version import Version

from ortstress.errors import SetupError

#: Tried in turn when a release has no wheel for the Python that runs the harness.
OTHER_PYTHONS = ("3.12", "3.11", "3.10", "3.9")
_UV = ("uv", "--quiet", "--color", "never")
#: It resolves the requirements on its input, and neither downloads a wheel nor looks for another Python.
_RESOLVE = ("pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate", "--python", sys.executable)
_PYPI = "https://pypi.org/simple"
#: In pip's order of precedence.
_PIP_INDEX_KEYS = (":env:.index-url", "install.index-url", "global.index-url")


def run_uv(*arguments: str) -> str | None:
    """Its complaint, if any."""
    done = _run_module(*_UV, *arguments, **_index_from_pip())
    return (done.stderr.strip() or f"exit status {done.returncode}") if done.returncode else None


def installable_versions(package: str, oldest: Version) -> list[Version]:
    """uv has no command that lists versions, so it is asked for the newest that it has not yet named."""
    found: list[Version] = []
    for python in dict.fromkeys(["{}.{}".format(*sys.version_info), *OTHER_PYTHONS]):
        while (done := _resolve([f"{package}>={oldest}", *(f"!={one}" for one in found)], python)).returncode == 0:
            found.append(Version(done.stdout.partition("==")[2].split()[0]))
        if index_failed := "No solution found" not in done.stderr:
            break
    if index_failed or not found:
        raise SetupError(f"Cannot list the releases of {package}. Name them with --release. uv said:\n{done.stderr}")
    return sorted(found)


def _resolve(bounds: list[str], python: str) -> subprocess.CompletedProcess[str]:
    released_wheels = ("--python-version", python, "--only-binary", ":all:", "--prerelease", "disallow")
    return _run_module(*_UV, *_RESOLVE, *released_wheels, given=",".join(bounds), **_index_from_pip())


@functools.cache
def _index_from_pip() -> dict[str, str]:
    """uv reads none of pip's configuration. This hands it pip's index, unless it has been given one of its own."""
    listed = _run_module("pip", "config", "list").stdout  # Empty where there is no pip.
    settings = dict(line.split("=", 1) for line in listed.splitlines() if "=" in line)
    configured = (ast.literal_eval(settings[key]) for key in _PIP_INDEX_KEYS if key in settings)
    index = next(configured, os.environ.get("PIP_INDEX_URL"))
    if index and f"--index-url {_PYPI}" in _run_module(*_UV, *_RESOLVE, "--emit-index-url").stdout:
        return {"UV_DEFAULT_INDEX": index}
    return {}


def _run_module(*words: str, given: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    command, environment = [sys.executable, "-m", *words], {**os.environ, **variables}
    return subprocess.run(command, input=given, env=environment, capture_output=True, text=True, errors="replace")
