"""The pytest plugin. Pytest loads it into every run, so it imports nothing heavy until a test uses its fixture.

Its options carry the project's name, because an option that two plugins register aborts pytest.
"""

from __future__ import annotations

import secrets
import zlib
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ortstress.pytest_checks import Ledger
    from ortstress.results import RunResult

_SESSION = pytest.StashKey[dict[str, Any]]()
_PARCELS = pytest.StashKey[list[dict[str, Any]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ortstress", "concurrency checks of ONNX Runtime (ortstress)")
    group.addoption("--ortstress-ep", action="append", metavar="NAME", help="execution provider; repeatable")
    group.addoption("--ortstress-time", metavar="20s", help="hunting budget of each check")
    group.addoption("--ortstress-seed", type=int, metavar="N", help="seed of every check")
    group.addoption("--ortstress-ort", metavar="SPEC", help="run this ORT, in a cached environment")
    group.addoption("--ortstress-python", metavar="PATH", help="run ORT in this interpreter")
    group.addoption("--ortstress-out", metavar="DIR", help="where results and bundles go (default: results)")
    group.addoption("--ortstress-shard", metavar="I/N", help="run only the I-th of N stable shards of the tests")


def pytest_configure(config: pytest.Config) -> None:
    from_controller = getattr(config, "workerinput", {}).get("ortstress")
    seed = config.getoption("ortstress_seed")
    config.stash[_SESSION] = from_controller or {
        "seed": secrets.randbelow(10**6) if seed is None else seed,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "tag": secrets.token_hex(3),
    }
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Controller(config), "ortstress-controller")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    shard = config.getoption("ortstress_shard")
    if shard is None:
        return
    number, _, total = shard.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise pytest.UsageError(f"--ortstress-shard {shard}: write I/N with I from 1 to N, such as 2/4.")
    # By name and not by position, so that a new test moves no other to another shard.
    others = {item for item in items if zlib.crc32(item.nodeid.encode()) % int(total) != int(number) - 1}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


@pytest.fixture
def assert_thread_safe(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[..., RunResult]:
    """``assert_thread_safe("model.onnx", time=10)`` fails the test unless the verdict is clean.

    It takes the arguments of ``ortstress.run``, and skips the test when the provider cannot run the model.
    """
    from ortstress.pytest_checks import Checker

    parcels = request.node.stash.setdefault(_PARCELS, [])
    return Checker(request.config, request.config.stash[_SESSION], tmp_path, parcels.append)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if parcels := item.stash.get(_PARCELS, None):
        # xdist carries a report's extra attributes to the controller, from other machines too.
        report.ortstress = list(parcels)  # type: ignore[attr-defined]
        parcels.clear()
    return report


class _Controller:
    """Gathers every test's cases into one result, wherever the test ran."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ledger: Ledger | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ortstress"] = self._config.stash[_SESSION]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for parcel in getattr(report, "ortstress", ()):
            from ortstress.pytest_checks import Ledger

            self._ledger = self._ledger or Ledger()
            self._ledger.add(parcel)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._ledger:
            self._ledger.close(complete=exitstatus != pytest.ExitCode.INTERRUPTED and not session.shouldfail)
            if self._ledger.idle_providers() and exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._ledger:
            terminalreporter.section("ortstress")
            for line in self._ledger.summary():
                terminalreporter.write_line(line)
