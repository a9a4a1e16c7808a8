"""Which bundles may run code. A stranger's is data; one that this user's own runs wrote here is their own."""

from __future__ import annotations

import contextlib
import hashlib
import re
from pathlib import Path

import onnx

from ortstress.cases.graphs.walk import model_nodes
from ortstress.followup.bundle.manifest import Manifest
from ortstress.protocol.plan import CPU
from ortstress.runtime.interpreters import cache_folder

#: Wheels that ORT's makers publish. A look-alike name could be anybody's.
ORT_PACKAGES = (
    "onnxruntime",
    "onnxruntime-gpu",
    "onnxruntime-directml",
    "onnxruntime-openvino",
    "onnxruntime-webgpu",
    "onnxruntime-qnn",
    "onnxruntime-ep-webgpu",
)
#: Options by which ORT and its providers read, write or load files.
_FILE_OPTION = re.compile(r"path|file|dir|folder|lib|plugin|config|cache_prefix|table|dump", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w:,;.+= -]*")
#: Lists of tensor names, which often hold slashes.
_NAME_LISTS = ("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes")


def remember_as_own(bundle: Path) -> None:
    with contextlib.suppress(OSError):  # Without the record, its owner is only asked for --trust.
        _record(bundle).parent.mkdir(parents=True, exist_ok=True)
        _record(bundle).touch()


def is_own(bundle: Path) -> bool:
    return _record(bundle).exists()


def _record(bundle: Path) -> Path:
    with bundle.open("rb") as file:
        return cache_folder() / "own-bundles" / hashlib.file_digest(file, "sha256").hexdigest()


def needs_trust(manifest: Manifest, model: onnx.ModelProto | None) -> str | None:
    """What in this bundle could run code or touch files, or None when it is only data."""
    libraries = [*manifest.custom_ops, *filter(None, [manifest.plugin_library])]
    if libraries:
        return f"the {'Python file' if libraries[0].endswith('.py') else 'native library'} {libraries[0]}"
    for key, value in (*manifest.options.items(), *manifest.provider_options.items()):
        names_a_file = _FILE_OPTION.search(key.replace("profile", "")) and value != "."
        if key not in _NAME_LISTS and (names_a_file or not _PLAIN_VALUE.fullmatch(value)):
            return f"the option {key}, which can make ORT load or write files"
    if model and any(node.op_type == "EPContext" for node in model_nodes(model)):
        return "a model with compiled code in an EPContext node"
    if model is None and manifest.provider != CPU:
        return "an .ort model, which may hold compiled code for its provider"
    return None
