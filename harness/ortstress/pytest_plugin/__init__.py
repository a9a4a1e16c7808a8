"""The pytest plugin. Pytest loads it into every run, so it imports nothing heavy until a test uses its fixture.

Its options carry the project's name, because an option that two plugins register aborts pytest.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ortstress.config.shards import Shard, parse_shard
from ortstress.errors import SetupError

if TYPE_CHECKING:
    from ortstress.pytest_plugin.ledger import Ledger
    from ortstress.results.records import RunResult

_SESSION = pytest.StashKey[dict[str, Any]]()
_SHARD = pytest.StashKey[Shard]()
_PARCELS = pytest.StashKey[list[dict[str, Any]]]()


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    if "ortstress.stress" in args:
        early_config.pluginmanager.import_plugin(f"{__name__}.stress_options")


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
    if (shard := config.getoption("ortstress_shard")) is not None:
        try:
            config.stash[_SHARD] = parse_shard(shard, "--ortstress-shard")
        except SetupError as error:
            raise pytest.UsageError(str(error)) from None
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Controller(config), "ortstress-controller")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if shard := config.stash.get(_SHARD, None):
        config.hook.pytest_deselected(items=[item for item in items if not shard.holds(item.nodeid)])
        items[:] = [item for item in items if shard.holds(item.nodeid)]


@pytest.fixture
def assert_thread_safe(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[..., RunResult]:
    """``assert_thread_safe("model.onnx", time=10)`` fails the test unless the verdict is clean.

    It takes the arguments of ``ortstress.run``, and skips the test when the provider cannot run the model.
    """
    from ortstress.pytest_plugin.checks import Checker

    parcels = request.node.stash.setdefault(_PARCELS, [])
    return Checker(request.session, request.config.stash[_SESSION], tmp_path, parcels.append)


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
        self._missing: set[str] = set()
        self._lost_tests: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ortstress"] = self._config.stash[_SESSION]

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._lost_tests.append(f"{crashitem} has no result: its pytest worker died")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps to the end and other plugins serialise.
        for parcel in vars(report).pop("ortstress", ()):
            if "result" in parcel:
                self._opened_ledger().add(parcel)
            elif parcel["problem"] in self._missing and report.failed:
                # Another xdist worker met the same missing provider before it heard of the stop.
                report.outcome, report.longrepr = "skipped", (report.location[0], 0, "the provider is missing")
            else:
                self._missing.update([parcel["problem"]] if parcel["missing"] and report.failed else [])
                self._lost_tests += [f"{report.nodeid} has no result: {parcel['problem']}"] * report.failed

    def _opened_ledger(self) -> Ledger:
        from ortstress.pytest_plugin.ledger import Ledger

        self._ledger = self._ledger or Ledger(self._config, self._config.stash[_SESSION])
        return self._ledger

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._missing:
            session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as for every fault of the set-up.
        if self._ledger:
            finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not session.shouldfail
            self._ledger.close(self._lost_tests, complete=finished)
            if self._ledger.gaps() and exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._ledger:
            terminalreporter.section("ortstress")
            for line in self._ledger.summary():
                terminalreporter.write_line(line)
