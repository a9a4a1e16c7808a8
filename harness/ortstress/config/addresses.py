"""Words that name a running service."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import urlsplit

from ortstress.errors import SetupError
from ortstress.protocol.wrappers import Address


def checked_address(word: str, *, allow_remote: bool) -> Address:
    """No error quotes the word, which may hold a password."""
    try:
        parts = urlsplit(word)
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or re.search(r"[\s\\]", word):
        raise SetupError("The URL is not that of an HTTP service. Write it as http://127.0.0.1:8000.")
    if "@" in word or parts.query or parts.fragment:
        raise SetupError(
            "The URL is printed and stored, so it must hold no password or query. Put those into each request, as "
            '"auth": ["name", "password"] and "params": {...}.'
        )
    if not allow_remote and not _is_loopback(host):
        raise SetupError(
            f"{host} is not a loopback address, and this test sends it requests as fast as it answers. For a service "
            "on this machine write 127.0.0.1. For another that is yours to put under load, add --allow-remote."
        )
    return Address(word)


def _is_loopback(host: str) -> bool:
    """No other name is looked up, as it may mean another machine by the time of the next request."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
