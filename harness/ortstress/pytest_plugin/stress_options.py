"""The stress suite's own options. They are added only for it, as users' suites often have an --ep of their own."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--ep", action="append", metavar="NAME", help="provider for the stress suite; repeatable")
    parser.addoption("--models", action="append", metavar="GLOB", help="models for the stress suite; repeatable")
    parser.addoption("--op", action="append", metavar="NAME", help="operators for the stress suite; repeatable")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "stress: hammers a catalogue model on the providers given with --ep")
