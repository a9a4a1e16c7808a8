"""The options that describe the simulated device, which are given among the CUDA provider's own."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ortstress.errors import SetupError
from ortstress.protocol.plan import CAPABILITY, DEVICE_COUNT

_MOST_DEVICES = 16


def check_hardware(provider_options: Mapping[str, str]) -> dict[str, str]:
    """Returns the other options, which are ORT's."""
    others = dict(provider_options)
    capability, devices = others.pop(CAPABILITY, None), others.pop(DEVICE_COUNT, None)
    if capability is not None and not re.fullmatch(r"([6-9]|1[0-9])\.[0-9]", capability):
        raise SetupError(f"--ep-option {CAPABILITY}={capability}: give a compute capability from 6.0 on, such as 8.6.")
    if devices is not None and not (re.fullmatch("[0-9]{1,2}", devices) and 1 <= int(devices) <= _MOST_DEVICES):
        raise SetupError(f"--ep-option {DEVICE_COUNT}={devices}: give a whole number from 1 to {_MOST_DEVICES}.")
    return others
