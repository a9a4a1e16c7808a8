"""ASGI and WSGI apps, called in this process through httpx's transports."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
from collections.abc import Callable, MutableMapping
from typing import Any

from ortstress.protocol.replies import UsersError
from ortstress.worker.subjects.code.answers import finished
from ortstress.worker.subjects.code.web.exchange import Response, Service, result_of

#: Frameworks that check the host's name allow this one while they are being developed.
_ROOT = "http://localhost"
_SHUTDOWN_SECONDS = 2.0


def kind_of_app(candidate: object) -> Callable[[Any], Service] | None:
    """By the names that both standards give the parameters. Their number alone fits any callable."""
    if inspect.isclass(candidate) or not callable(candidate):
        return None
    try:
        names = [name.lstrip("_") for name in inspect.signature(candidate).parameters]
    except (TypeError, ValueError):
        return None
    if names[:1] == ["scope"] and names[2:3] == ["send"]:
        return AsgiApp
    return WsgiApp if names[1:2] == ["start_response"] or (names[:1] == ["environ"] and names[1:]) else None


class WsgiApp(Service):
    def __init__(self, app: Any) -> None:
        super().__init__(_ROOT)
        self.app = app

    def __call__(self, **sample: Any) -> Response:
        return result_of(self._send(sample, self._httpx.WSGITransport(self.app)))


class AsgiApp(Service):
    def __init__(self, app: Any) -> None:
        super().__init__(_ROOT)
        self.app, self._lifespan = app, _Lifespan()

    def start(self) -> None:
        finished(self._lifespan.start(self.app))

    async def __call__(self, **sample: Any) -> Response:
        return result_of(await self._send_async(sample, self._httpx.ASGITransport(self._with_state)))

    async def _with_state(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        await self.app({**scope, "state": dict(self._lifespan.state)}, receive, send)

    def close(self) -> None:
        if self._lifespan.process == os.getpid():  # It may have begun in a forked child instead.
            finished(self._lifespan.end())


class _Lifespan:
    """A server's side of the protocol, which httpx leaves out."""

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.process: int | None = None

    async def start(self, app: Any) -> None:
        self._events: asyncio.Queue[dict[str, str]] = asyncio.Queue()
        replies: asyncio.Queue[dict[str, str]] = asyncio.Queue()
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": self.state}

        async def live() -> None:
            # An app that has no lifespan says so by raising. One whose start fails has sent the reason first.
            with contextlib.suppress(Exception, SystemExit):
                await app(scope, self._events.get, replies.put)
            await replies.put({"type": "ended"})

        self._events.put_nowait({"type": "lifespan.startup"})
        self.process = os.getpid()
        self._task = asyncio.ensure_future(live())
        if (reply := await replies.get())["type"] == "lifespan.startup.failed":
            raise UsersError(f"The app's lifespan failed to start:\n{reply.get('message', '')}".strip())

    async def end(self) -> None:
        self._events.put_nowait({"type": "lifespan.shutdown"})
        await asyncio.wait([self._task], timeout=_SHUTDOWN_SECONDS)
        self._task.cancel()
