"""From a sample to a request that stays at its target, and from the response to a result."""

from __future__ import annotations

import contextlib
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from ortstress.protocol.replies import UsersError
from ortstress.worker.subjects.code.web.secrets import hidden

if TYPE_CHECKING:
    import httpx

_BODIES = ("content", "data", "files", "json")
_OF_THE_REQUEST = ("method", "url", "params", "headers", "cookies", *_BODIES)
#: A timeout is accepted and not applied: a hang is told from a slow call by the golden runs.
_KEYWORDS = (*_OF_THE_REQUEST, "auth", "follow_redirects", "timeout")
_EXAMPLE = '{"method": "POST", "url": "/predict", "json": [1, 2]}'
_MOST_REDIRECTS, _QUOTED = 10, 300
#: By these a service asks for less load, which is no fault.
BUSY = (429, 503)


class Response(NamedTuple):
    """A request's result, as ``--compare`` gets it."""

    status: int
    #: Parsed JSON, text or bytes.
    body: Any


class ServerError(Exception):
    pass


class TurnedAwayError(Exception):
    """A request got no answer, for a reason that says nothing of races."""


def require_httpx() -> Any:
    try:
        import httpx
    except ImportError:
        raise UsersError(
            f"Testing a web service takes httpx, which {sys.executable} lacks. "
            f"Install it there: {sys.executable} -m pip install httpx"
        ) from None
    return httpx


class Service(ABC):
    """It is called with the keywords of ``httpx.request``. No call leaves cookies or a connection for another."""

    def __init__(self, root: str) -> None:
        self._httpx, self._root = require_httpx(), root

    @abstractmethod
    def __call__(self, **sample: Any) -> Any: ...

    def start(self) -> None:  # noqa: B027 - only an app has a lifespan.
        pass

    def close(self) -> None:  # noqa: B027
        pass

    def check(self, sample: object, number: int) -> None:
        if not isinstance(sample, Mapping):
            raise UsersError(f"Sample {number} is a {type(sample).__name__}. Give a request, such as {_EXAMPLE}")
        if unknown := [key for key in sample if key not in _KEYWORDS]:
            raise UsersError(
                f"Sample {number} has the key {hidden(repr(unknown[0]))}. A request takes {', '.join(_KEYWORDS)}, "
                f"as in {_EXAMPLE}"
            )
        try:
            request, _ = self._request(sample), self._auth(sample)
            request.read()
        except Exception as error:
            raise UsersError(f"Sample {number} is no request: {hidden(str(error))}. One is {_EXAMPLE}") from None
        if not self._is_at_home(request):
            raise UsersError(f"Sample {number} has a url outside the target. Give only its path, such as /predict.")
        if not request.method.isalpha():
            raise UsersError(f"Sample {number} has the method {request.method!r}. Give one such as GET or POST.")
        for name, value in request.headers.items():
            if not value.isprintable() or value != value.strip():
                raise UsersError(f"In sample {number}, the header {name} has a line break or outer spaces. Strip it.")

    def _request(self, sample: Mapping[str, Any]) -> httpx.Request:
        given = {key: sample[key] for key in _OF_THE_REQUEST if sample.get(key) is not None}
        method, url = given.pop("method", "POST" if given.keys() & set(_BODIES) else "GET"), str(given.pop("url", ""))
        if not urlsplit(url).netloc:
            url = f"{self._root.rstrip('/')}/{url.lstrip('/')}" if url else self._root
        request: httpx.Request = self._httpx.Request(method, url, **given)
        # A server with a thread for each connection would stall behind those that we keep open.
        request.headers["connection"] = "close"
        request.headers.setdefault("accept", "*/*")
        return request

    def _auth(self, sample: Mapping[str, Any]) -> Any:
        auth = sample.get("auth")
        if auth is None or isinstance(auth, self._httpx.Auth):
            return auth
        if not isinstance(auth, (list, tuple)) or len(auth) != 2:
            raise TypeError("auth must be a name and a password")
        return self._httpx.BasicAuth(*auth)

    def _is_at_home(self, request: httpx.Request) -> bool:
        url, root = request.url, self._httpx.URL(self._root)
        return bool((url.scheme, url.host, url.port) == (root.scheme, root.host, root.port))

    def _redirect(self, sample: Mapping[str, Any], response: httpx.Response, followed: int) -> httpx.Request | None:
        """One that leads elsewhere is the result."""
        wanted = response.next_request if sample.get("follow_redirects") and followed < _MOST_REDIRECTS else None
        return wanted if wanted and self._is_at_home(wanted) else None

    def _send(self, sample: Mapping[str, Any], transport: httpx.BaseTransport) -> httpx.Response:
        with self._httpx.Client(transport=transport, auth=self._auth(sample), trust_env=False, timeout=None) as client:
            responses: list[httpx.Response] = [client.send(self._request(sample))]
            while request := self._redirect(sample, responses[-1], len(responses)):
                responses.append(client.send(request))
        return responses[-1]

    async def _send_async(self, sample: Mapping[str, Any], transport: httpx.AsyncBaseTransport) -> httpx.Response:
        client = self._httpx.AsyncClient(transport=transport, auth=self._auth(sample), trust_env=False, timeout=None)
        responses: list[httpx.Response] = [await client.send(self._request(sample))]
        while request := self._redirect(sample, responses[-1], len(responses)):
            responses.append(await client.send(request))
        return responses[-1]


def result_of(response: httpx.Response) -> Response:
    if response.status_code in BUSY:
        raise TurnedAwayError(f"the service answered {quoted(response)}")
    if response.is_server_error:
        raise ServerError(quoted(response))
    return Response(response.status_code, _body(response))


def quoted(response: httpx.Response) -> str:
    return f"{response.status_code} {' '.join(hidden(response.text).split())[:_QUOTED]}".strip()


def _body(response: httpx.Response) -> Any:
    """By what it holds, as servers often name the wrong type."""
    try:
        text = response.content.decode()
    except UnicodeDecodeError:
        return response.content
    with contextlib.suppress(ValueError, RecursionError):
        return _without_secrets(json.loads(text))
    return response.content if "\0" in text else hidden(text)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {hidden(key): _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) is float else _without_secrets(item) for item in value]
    return hidden(value) if isinstance(value, str) else value
