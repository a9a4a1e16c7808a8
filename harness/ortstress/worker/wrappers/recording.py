"""The sessions that a wrapper opens and the feeds that it sends, saved so that they can be tested without it."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ortstress.protocol.plan import CPU, SessionSpec
from ortstress.protocol.wrappers import MAX_SAMPLES, RecordedSession
from ortstress.worker.feed_files import save_feed
from ortstress.worker.wrappers.ort_hooks import Listener

_ATTRIBUTES = (
    *("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse", "use_deterministic_compute"),
)
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class Recorder(Listener):
    """It hears of every session from the start, as one may be opened on import, and saves feeds while it ``is_on``."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: dict[str, RecordedSession] = {}
        self._saved: set[tuple[str, bytes]] = set()
        self.is_on = False

    def sessions(self) -> tuple[RecordedSession, ...]:
        return tuple(self._sessions.values())

    def opened(self, session: Any, model: Any, entries: Mapping[str, str], libraries: list[str]) -> None:
        source = model if isinstance(model, bytes) else os.path.abspath(os.fsdecode(model))  # noqa: PTH100
        vars(session)["_ortstress_opened"] = source, dict(entries), [os.path.abspath(one) for one in libraries]  # noqa: PTH100

    @contextlib.contextmanager
    def running(self, session: Any, feed: Callable[[], dict[str, Any]], binding: Any) -> Iterator[None]:
        sent = self._copied(session, feed()) if self.is_on and hasattr(session, "_ortstress_opened") else None
        yield
        if sent is not None:  # Only a feed that ORT took.
            self._save(self._recorded(session), sent)

    def _copied(self, session: Any, feed: dict[str, Any]) -> dict[str, Any] | None:
        """None when an input is on a device."""
        types, copied = {port.name: port.type for port in session.get_inputs()}, dict[str, Any]()
        for name, value in feed.items():
            kind, _, element = types.get(name, "tensor()").removesuffix(")").partition("(")
            if kind != "tensor":
                copied[name] = [np.array(one) for one in value] if isinstance(value, list) else value
            elif value is None:
                return None
            else:  # ORT takes nested lists too.
                copied[name] = np.array(
                    value, _NUMPY_NAMES.get(element, element) or None if isinstance(value, list) else None
                )
        return copied

    def _recorded(self, session: Any) -> str:
        source, entries, libraries = session._ortstress_opened
        if isinstance(source, bytes):  # Saved once, as the model may be large.
            source = self._saved_model(source)
            vars(session)["_ortstress_opened"] = source, entries, libraries
        name = Path(source).stem if Path(source).parent == self._folder else Path(source).name
        options, defaults = session.get_session_options(), ort.SessionOptions()
        chosen = {key: getattr(options, key) for key in _ATTRIBUTES if getattr(options, key) != getattr(defaults, key)}
        providers = [one for one in session.get_providers() if one != "AzureExecutionProvider"]
        own = session.get_provider_options().get(providers[0], {}) if providers[0] != CPU else {}
        spec = SessionSpec(
            source,
            providers[0],
            {key: value for key, value in own.items() if value and "stream" not in key and "external" not in key},
            options={**{key: str(getattr(value, "name", value)) for key, value in chosen.items()}, **entries},
            custom_ops=tuple(libraries),
        )
        if repr(spec) not in self._sessions:
            folder = self._folder / f"feeds-{len(self._sessions)}"
            folder.mkdir(exist_ok=True)
            self._sessions[repr(spec)] = RecordedSession(name, spec, str(folder), 0)
        return repr(spec)

    def _saved_model(self, model: bytes) -> str:
        suffix = "ort" if model[4:8] == b"ORTM" else "onnx"
        file = self._folder / f"in-memory-{hashlib.sha256(model).hexdigest()[:6]}.{suffix}"
        if not file.exists():
            file.write_bytes(model)
        return str(file)

    def _save(self, key: str, feed: dict[str, Any]) -> None:
        recorded = self._sessions[key]
        if not feed or recorded.feed_count >= MAX_SAMPLES:
            return
        file = Path(recorded.feeds, f"{recorded.feed_count}.npz")
        save_feed(file, feed)
        digest = key, hashlib.sha256(file.read_bytes()).digest()
        if digest in self._saved:
            file.unlink()
        else:
            self._saved.add(digest)
            self._sessions[key] = replace(recorded, feed_count=recorded.feed_count + 1)
