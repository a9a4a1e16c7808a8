"""From a scenario's choices to the functions that carry them out."""

from __future__ import annotations

import pkgutil
from typing import Any

from ortstress.protocol.choices import DISTURBANCE_MAKERS, SENDING_OTHER_WORK, call_maker
from ortstress.protocol.plan import CallStyle, Meanwhile, SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.ort.calls import Call, Caller
from ortstress.worker.ort.disturbances import Bystander, Disturbance


def caller_of(session: Any, spec: SessionSpec, in_place: dict[str, str], thread: int = 0, **more: Any) -> Caller:
    outputs = [output.name for output in session.get_outputs()]
    return Caller(
        session, outputs, thread, spec.device, spec.device_id, in_place, is_simulated=bool(spec.simulator), **more
    )


def make_call(style: CallStyle, caller: Caller) -> Call:
    call: Call = pkgutil.resolve_name(f"{__package__}.{call_maker(style, in_place=bool(caller.in_place))}")(caller)
    return simulator.watched(call, is_comparable=style not in SENDING_OTHER_WORK) if caller.is_simulated else call


def make_disturbance(meanwhile: Meanwhile, bystander: Bystander) -> Disturbance:
    disturbance: Disturbance = pkgutil.resolve_name(f"{__package__}.{DISTURBANCE_MAKERS[meanwhile]}")(bystander)
    return disturbance
