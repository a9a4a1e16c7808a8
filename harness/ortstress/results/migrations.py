"""Reading what earlier releases stored."""

from __future__ import annotations

from typing import Any


def current_form(stored: dict[str, Any]) -> dict[str, Any]:
    """An ``object_hook`` for JSON. At first a schedule had exactly two calls, and a stop for one or both."""
    if stored.keys() >= {"first", "second", "own_session"}:
        stops = stored["stops"] if isinstance(stored.get("stops"), list) else []
        calls = [
            {"input": stored["first"]},
            {"input": stored["second"], "instance": int(stored["own_session"] is True)},
        ]
        choices = [{"task": task, "until": stop} for task, stop in enumerate([*stops, None][:2])]
        return {"history": stored.get("history"), "calls": calls, "choices": choices if stops else []}
    return stored
