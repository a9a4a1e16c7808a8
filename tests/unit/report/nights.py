"""Stored results for the report's tests, derived from a real one."""

from dataclasses import replace

from ortstress.results.store import load_result, save_result
from support import ROOT

STORED = ROOT / "tests" / "stored" / "result-format-1"
REAL = load_result(STORED)
RACE, CLEAN = REAL.cases
HOSTILE = "<img src=x onerror=alert(1)></script>\"'|`*_[a](b) ]]> \x1b[31m\x00\udc80\n# é"


def clean(name, excluded_rate=1e-5, scenario="values", **fields):
    scenarios = (replace(CLEAN.scenarios[0], name=scenario, excluded_rate=excluded_rate),)
    return replace(CLEAN, name=name, excluded_rate=excluded_rate, scenarios=scenarios, **fields)


def without_verdict(name, verdict, **fields):
    return replace(CLEAN, name=name, verdict=verdict, reason="a reason", excluded_rate=None, scenarios=(), **fields)


def hostile_race():
    failure = replace(RACE.finding.failure, log=HOSTILE, stacks=HOSTILE)
    scenarios = (replace(RACE.finding, failure=failure),)
    return replace(RACE, name=HOSTILE, operator=HOSTILE, scenarios=scenarios, notes=(HOSTILE,))


def store(folder, *cases, release="1.19.2", **fields):
    environment = replace(REAL.environment, onnxruntime=release, packages={"onnxruntime": release})
    folder.mkdir(parents=True)
    save_result(folder, replace(REAL, environment=environment, cases=cases, **fields))
    return folder


def store_ten_thousand(folder):
    """Ten cells of a thousand cases with all their scenarios, one in fifty of them a finding."""
    for cell in range(10):
        cases = [replace(CLEAN if n % 50 else RACE, name=f"model-{n}", operator=f"Op{n}") for n in range(1000)]
        store(folder / f"cell-{cell}", *cases, release=f"1.{20 + cell}.0")
