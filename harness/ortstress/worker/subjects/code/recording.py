"""The sessions that a wrapper opens and the feeds that it sends, saved so that they can be tested without it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ortstress.protocol.plan import CPU, SessionSpec
from ortstress.protocol.wrappers import MAX_SAMPLES, Notebook, RecordedSession
from ortstress.worker.ort.hooks import Listener, Run, openings
from ortstress.worker.values.feed_files import save_feed

_ATTRIBUTES = (
    *("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse", "use_deterministic_compute"),
)
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
#: Provider options that hold an address in the user's process, or say that another does.
_ADDRESSES = (
    *("user_compute_stream", "has_user_compute_stream", "context"),
    *("gpu_external_alloc", "gpu_external_free", "gpu_external_empty_cache"),
)


class Recorder(Listener):
    """It saves feeds while it ``is_on``."""

    def __init__(self, folder: Path, notebook: Notebook, save: Callable[[], None]) -> None:
        self._folder, self._notebook, self._save = folder, notebook, save
        self._digests: set[tuple[str, bytes]] = set()
        self._recording = threading.Lock()
        self.is_on = False

    def running(self, run: Run) -> None:
        """Before ORT gets the feed, as the worker may not survive that."""
        if self.is_on and self.model_of(run.session):
            with self._recording:
                key = self._note(run)
                file = self._saved(key, copy_of_feed(run.session, run.feed()))
                self._save()
            run.when_done.append(functools.partial(self._drop_if_refused, key, file))

    def model_of(self, session: Any) -> str:
        """Its file; nothing for a session that was not made by the constructor."""
        model = openings[session].model
        if (
            isinstance(model, str)
            and self._notebook.created_files
            and os.path.realpath(model) in self._notebook.created_files
        ):
            with contextlib.suppress(OSError):  # The file is going to be removed.
                model = Path(model).read_bytes()
        if isinstance(model, bytes):  # Saved once, as it may be large.
            suffix = "ort" if model[4:8] == b"ORTM" else "onnx"
            file = self._folder / f"in-memory-{hashlib.sha256(model).hexdigest()[:6]}.{suffix}"
            if not file.exists():
                file.write_bytes(model)
            openings[session] = replace(openings[session], model=(model := str(file)))
        return model

    def spec_of(self, session: Any) -> SessionSpec:
        model, opening = self.model_of(session), openings[session]
        options, defaults = session.get_session_options(), ort.SessionOptions()
        chosen = {key: getattr(options, key) for key in _ATTRIBUTES if getattr(options, key) != getattr(defaults, key)}
        provider = next(one for one in session.get_providers() if one != "AzureExecutionProvider")
        return SessionSpec(
            model,
            provider,
            portable_options(provider, opening.provider_options.get(provider, {})),
            options={**{key: str(getattr(value, "name", value)) for key, value in chosen.items()}, **opening.entries},
            custom_ops=opening.libraries,
        )

    def _note(self, run: Run) -> str:
        spec, known = self.spec_of(run.session), self._notebook.sessions
        model = Path(spec.model)
        name, feeds = model.stem if model.parent == self._folder else model.name, self._folder / f"feeds-{len(known)}"
        recorded = known.get(repr(spec)) or RecordedSession(name, spec, str(feeds), 0)
        known[repr(spec)] = replace(
            recorded, runs_async=recorded.runs_async or run.is_async, is_bound=recorded.is_bound or bool(run.binding)
        )
        return repr(spec)

    def _saved(self, key: str, feed: dict[str, Any] | None) -> Path | None:
        recorded = self._notebook.sessions[key]
        if not feed or recorded.feed_count >= MAX_SAMPLES:
            return None
        file = Path(recorded.feeds, f"{len(self._digests)}.npz")
        file.parent.mkdir(exist_ok=True)
        save_feed(file, feed)
        digest = key, hashlib.sha256(file.read_bytes()).digest()
        if digest in self._digests:
            file.unlink()
            return None
        self._digests.add(digest)
        self._notebook.sessions[key] = replace(recorded, feed_count=recorded.feed_count + 1)
        return file

    def _drop_if_refused(self, key: str, file: Path | None, outputs: object) -> None:
        if file and outputs is None:
            with self._recording:
                file.unlink()
                recorded = self._notebook.sessions[key]
                self._notebook.sessions[key] = replace(recorded, feed_count=recorded.feed_count - 1)
                self._save()


def portable_options(provider: str, given: Mapping[Any, Any]) -> dict[str, str]:
    """From what the user gave, as what a session reports is not what it takes: TensorRT says 1 and wants True."""
    options = {str(key): str(value) for key, value in given.items() if key not in _ADDRESSES and provider != CPU}
    # On the user's stream, or with their allocator, all calls share one stream. This option does the same.
    has_one_stream = any(str(given.get(key, 0)) != "0" for key in ("user_compute_stream", "gpu_external_alloc"))
    if has_one_stream and provider == "CUDAExecutionProvider":
        options["use_ep_level_unified_stream"] = "1"
    return options


def copy_of_feed(session: Any, feed: dict[str, Any]) -> dict[str, Any] | None:
    """None when an input cannot be read."""
    types, copied = {port.name: port.type for port in session.get_inputs()}, dict[str, Any]()
    for name, value in feed.items():
        kind, _, element = types.get(name, "tensor()").removesuffix(")").partition("(")
        if value is None:
            return None
        try:
            if kind != "tensor" and not isinstance(value, np.ndarray):
                copied[name] = [np.array(one) for one in value] if isinstance(value, list) else value
            else:  # ORT takes nested lists too.
                listed = _NUMPY_NAMES.get(element, element) or None if isinstance(value, list) else None
                copied[name] = np.array(value, listed)
        except (TypeError, ValueError):  # It is no array, so ORT will refuse it.
            return None
    return copied
