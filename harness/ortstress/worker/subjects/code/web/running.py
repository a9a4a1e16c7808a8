"""A service that is already running, in any language, called over the network."""

from __future__ import annotations

import functools
import ssl
import time
from collections.abc import Callable
from typing import Any

from ortstress.worker.subjects.code.web.exchange import Response, Service, TurnedAwayError, result_of

#: A service that is busy, or that its supervisor is restarting, is asked again for this long, with growing pauses.
_PATIENCE, _FIRST_PAUSE = 5.0, 0.002


class RunningService(Service):
    def __init__(self, url: str, on_waiting: Callable[[], None]) -> None:
        super().__init__(url)
        self._on_waiting, self._gave_up = on_waiting, False

    def __call__(self, **sample: Any) -> Response:
        pause, deadline = _FIRST_PAUSE, time.perf_counter() + _PATIENCE
        while True:
            try:
                return self._ask(sample)
            except TurnedAwayError:
                self._gave_up |= time.perf_counter() + pause > deadline
                if self._gave_up:
                    raise
            self._on_waiting()
            time.sleep(pause)
            pause *= 2

    def _ask(self, sample: dict[str, Any]) -> Response:
        transport = self._httpx.HTTPTransport(verify=_certificates(), trust_env=False)
        try:
            return result_of(self._send(sample, transport))
        except self._httpx.ConnectError as error:
            raise TurnedAwayError(f"no connection to the service could be made ({error})") from None


@functools.cache
def _certificates() -> ssl.SSLContext:
    """The system's, or those that SSL_CERT_FILE names. Reading them takes longer than many requests."""
    return ssl.create_default_context()
