"""What requests carry in their headers, cookies and credentials, which no result may quote."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

#: Anything shorter is too likely to occur in an answer by chance.
_SHORTEST = 8
_PUBLIC_HEADERS = ("accept", "accept-encoding", "accept-language", "content-encoding", "content-type", "host")
#: Each has a stand-in of its own, so that an answer with another caller's secret is still a wrong one.
_stand_ins: dict[str, str] = {}


def remember(request: Mapping[str, Any]) -> None:
    for secret in _secrets_in(request):
        if len(secret) >= _SHORTEST:
            _stand_ins.setdefault(secret, f"<secret {len(_stand_ins) + 1}>")


def _secrets_in(request: Mapping[str, Any]) -> Iterator[str]:
    for name, value in (*_pairs(request.get("headers")), *_pairs(request.get("cookies"))):
        if name.lower() not in _PUBLIC_HEADERS:
            yield value
            yield from re.split(r"[\s;=]+", value)  # The token of "Bearer TOKEN", and each cookie.
    if isinstance(auth := request.get("auth"), (list, tuple)):
        yield from map(_text, auth[1:])
        yield base64.b64encode(":".join(map(_text, auth)).encode()).decode()


def _pairs(given: Any) -> list[tuple[str, str]]:
    items = given.items() if isinstance(given, Mapping) else given if isinstance(given, (list, tuple)) else ()
    return [(_text(one[0]), _text(one[1])) for one in items if isinstance(one, (list, tuple)) and len(one) == 2]


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def hidden(text: str) -> str:
    for secret in sorted((one for one in _stand_ins if one in text), key=len, reverse=True):
        text = text.replace(secret, _stand_ins[secret])
    return text
