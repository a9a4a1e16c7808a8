"""A wrapper makes its own sessions and calls, which leaves the choice of detector, of age and of who shares it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from ortstress.config.scenarios import SCENARIOS
from ortstress.errors import SetupError
from ortstress.protocol.plan import Scenario
from ortstress.protocol.wrappers import WrapperGolden

_SHARED, _OWN_OBJECTS, _FORK = ("interleave", "values", "cold"), "per-thread", "fork"
_STREAMS = (
    replace(SCENARIOS["interleave"], name="interleave-streams", sharing="per-thread"),
    Scenario("streams", "an object each, and a sequence of calls on it", sharing="per-thread"),
)


def wrapper_scenarios(names: Sequence[str], golden: WrapperGolden, *, is_a_service: bool) -> list[Scenario]:
    for name in names:
        if name not in (*_SHARED, _OWN_OBJECTS, _FORK):
            raise SetupError(
                f"--scenario {name} is for models. Your own code takes interleave, values, cold, per-thread and fork."
            )
    if _FORK in names and not hasattr(os, "fork"):
        raise SetupError("--scenario fork needs a system that can fork. Leave it out here.")
    if is_a_service and _OWN_OBJECTS in names:
        raise SetupError("--scenario per-thread does not apply to a web app, which all requests share. Leave it out.")
    chosen = [name for name in _SHARED if name in names or not names] + [_FORK] * (_FORK in names)
    if golden.stateful and "values" in chosen and "cold" in chosen:
        chosen.remove("cold")  # Each of its rounds begins with a fresh object anyway.
    # Where one object per stream is our advice, it is tested too.
    has_streams = _OWN_OBJECTS in names or (not names and golden.stateful and not (golden.disturbance or is_a_service))
    return [*(SCENARIOS[name] for name in chosen), *(_STREAMS if has_streams else ())]
