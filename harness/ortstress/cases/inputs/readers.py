"""Reading the user's samples, from the files and folders that ``--inputs`` accepts."""

from __future__ import annotations

import base64
import contextlib
import io
import itertools
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortstress.cases.graphs.files import read_head
from ortstress.cases.inputs.ports import is_optional, is_sequence
from ortstress.errors import SetupError
from ortstress.protocol.replies import Port, Signature
from ortstress.protocol.wrappers import MAX_SAMPLES
from ortstress.worker.values.feed_files import load_feed

_FORMATS = ".npz, .npy, .json, test_data_set_* folders, or a Python file"
#: Polygraphy's name comes first, so that its data loader scripts work unchanged.
DEFAULT_FUNCTIONS = ("load_data", "feeds")


@dataclass(frozen=True)
class Sample:
    #: For messages: the file, and the position within it.
    origin: str
    values: Mapping[str, Any]


def read_samples(source: Any, signature: Signature, python: Path | None = None) -> list[Sample]:
    """At most one more than ``MAX_SAMPLES``, so that the caller can tell that some were left.

    ``python`` runs a Python file, where that is not this interpreter.
    """
    if isinstance(source, str | os.PathLike):
        samples = _from_path(Path(source), signature, python or Path(sys.executable))
    else:
        samples = _from_objects("inputs", source)
    found = list(itertools.islice(samples, MAX_SAMPLES + 1))
    if not found:
        raise SetupError(f"--inputs {source} holds no sample. Give {_FORMATS}.")
    return found


def split_function(path: Path) -> tuple[Path, str | None]:
    """``feeds.py:make`` is a file and a function."""
    found = re.fullmatch(r"(.*\.py):(\w+)", str(path), re.IGNORECASE)
    return (Path(found[1]), found[2]) if found else (path, None)


def _from_path(path: Path, signature: Signature, python: Path) -> Iterator[Sample]:
    file, function = split_function(path)
    if not file.exists():
        raise SetupError(f"--inputs {file}: there is no such file or folder. Check the path.")
    if file.is_dir():
        return _from_folder(file, signature)
    if file.suffix.lower() == ".py":
        return _from_script(file, function, python)
    if file.suffix.lower() not in (".npz", ".npy", ".json", ".pb"):
        raise SetupError(f"--inputs {file}: unknown kind of file. Give {_FORMATS}. Pickles are never read.")
    return _from_file(file, signature.inputs)


def _from_folder(folder: Path, signature: Signature) -> Iterator[Sample]:
    ports = signature.inputs
    expected_outputs = {port.name for port in signature.outputs} - {port.name for port in ports}
    with _reading(folder):
        # Dot files are the file manager's: .DS_Store, and the ._0.npz that macOS leaves in archives.
        entries = sorted((entry for entry in folder.iterdir() if entry.name[0] not in ".~"), key=natural_order)
    tensors = [entry for entry in entries if re.fullmatch(r"input_\d+\.pb", entry.name)]
    if tensors:
        yield _from_protos(folder, tensors, ports)
    archives = [one for one in entries if one.suffix.lower() in (".npy", ".npz") and zipfile.is_zipfile(one)]
    arrays = [one for one in entries if one.suffix.lower() == ".npy" and one not in archives]
    arrays = [one for one in arrays if one.stem not in expected_outputs]
    by_name = {entry.stem: entry for entry in arrays if entry.stem in {port.name for port in ports}}
    if by_name and len(ports) == 1:  # Labels may lie beside the input.
        own = _array(by_name[ports[0].name])
        loaded = ((file, _array(file)) for file in arrays)
        arrays = [file for file, array in loaded if (array.dtype.kind, array.ndim) == (own.dtype.kind, own.ndim)]
    if by_name and len(ports) > 1:
        yield Sample(str(folder), {name: _array(file) for name, file in by_name.items()})
    elif len(ports) == 1 or not (
        archives or any(entry.is_dir() or entry.suffix.lower() in (".npz", ".json") for entry in entries)
    ):
        yield from (sample for file in arrays for sample in _from_file(file, ports))
    for entry in entries:
        if entry.is_dir() and entry.name != "__MACOSX":
            yield from _from_folder(entry, signature)
        elif (
            entry in archives
            or entry.suffix.lower() == ".npz"
            or (entry.suffix.lower() == ".json" and _names_an_input(entry, ports))
        ):
            yield from _from_file(entry, ports)


def _names_an_input(file: Path, ports: Sequence[Port]) -> bool:
    """A config.json or a list of labels may lie among the samples, and a damaged sample must not pass for one."""
    with _reading(file):
        content = file.read_bytes()
    try:
        document = json.loads(content)
    except ValueError:
        return any(f'"{port.name}"'.encode() in content for port in ports)
    feeds = document if isinstance(document, list) else [document]
    return any(isinstance(feed, dict) and port.name in feed for feed in feeds for port in ports)


def natural_order(path: Path) -> list[tuple[int, str]]:
    return [(int(digits or 0), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", path.name)]


def _from_file(file: Path, ports: Sequence[Port]) -> Iterator[Sample]:
    kind = file.suffix.lower()
    if kind in (".npy", ".npz"):  # numpy reads either under either name.
        kind = {b"\x93N": ".npy", b"PK": ".npz"}.get(read_head(file)[:2], kind)
    if kind == ".pb":
        yield _from_protos(file, [file], ports)
    elif kind == ".npy":
        if len(ports) != 1:
            names = ", ".join(f"{port.name}.npy" for port in ports)
            raise SetupError(f"{file} is one array, and the model has {len(ports)} inputs. Give a folder with {names}.")
        yield Sample(str(file), {ports[0].name: _array(file)})
    elif kind == ".npz":
        with _reading(file):
            values = load_feed(file)
        yield Sample(str(file), values)
    else:
        with _reading(file):
            document = json.loads(file.read_bytes(), object_pairs_hook=_json_object)
        feeds = document if isinstance(document, list) else [document]
        if all(isinstance(feed, dict) for feed in feeds):
            yield from _from_objects(str(file), document)
        else:
            example = ports[0].name if ports else "input"
            raise SetupError(f'{file} must hold an object like {{"{example}": [...]}}, or a list of them.')


def _array(file: Path) -> Any:
    with _reading(file):
        return np.load(file, allow_pickle=False)


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"one object has {name!r} twice, where several feeds need a list of objects")
    kind = fields.get("polygraphy_class")
    if kind == "ndarray":
        return np.load(io.BytesIO(base64.b64decode(fields["array"])), allow_pickle=False)
    if kind is not None:
        raise ValueError(f"it holds a Polygraphy {kind}, where only numpy arrays can be read")
    return fields


def _from_protos(origin: Path, files: Sequence[Path], ports: Sequence[Port]) -> Sample:
    """ONNX's test data: the files are in the order of the model's inputs, and tensors may carry their names."""
    if len(files) > len(ports):
        raise SetupError(f"{origin} has {len(files)} input files, and the model has {len(ports)} inputs. Check both.")
    values: dict[str, Any] = {}
    for file, port in zip(files, ports, strict=False):
        with _reading(file):
            if is_optional(port):
                values[port.name] = onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
            elif is_sequence(port):
                values[port.name] = onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
            else:
                tensor = onnx.TensorProto.FromString(file.read_bytes())
                name = tensor.name if any(tensor.name == other.name for other in ports) else port.name
                values[name] = onnx.numpy_helper.to_array(tensor)
    return Sample(str(origin), values)


def _from_script(file: Path, function: str | None, python: Path) -> Iterator[Sample]:
    with tempfile.TemporaryDirectory(prefix="ortstress-") as folder:
        script, answer = Path(__file__).parents[2] / "worker" / "user_feeds.py", Path(folder, "feeds")
        command = [
            python,
            script,
            answer,
            file,
            str(MAX_SAMPLES + 1),
            *([function] if function else DEFAULT_FUNCTIONS),
        ]
        # What it prints must not end up in the JSON on stdout.
        done = subprocess.run(
            [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
        print(done.stdout, end="", file=sys.stderr)
        feeds = (
            pickle.loads(answer.read_bytes()) if answer.exists() else f"ended {python} with status {done.returncode}"
        )
    if feeds is None:
        wanted = function or " or ".join(DEFAULT_FUNCTIONS)
        raise SetupError(f"{file} has no function {wanted}. Name yours: --inputs {file}:FUNCTION")
    if isinstance(feeds, str):
        raise SetupError(f"{file} {feeds}. Run it with {python} to see where.")
    return _from_objects(str(file), feeds)


def _from_objects(origin: str, source: Any) -> Iterator[Sample]:
    feeds = source() if callable(source) else source
    if isinstance(feeds, Mapping):
        yield Sample(origin, feeds)
        return
    for number, feed in enumerate(feeds if isinstance(feeds, Iterable) else [feeds]):
        if not isinstance(feed, Mapping):
            raise SetupError(f"{origin} gave a {type(feed).__name__}. Each feed must be a dict from name to value.")
        # Copied now, as a generator may refill the same arrays for its next feed.
        copied = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in feed.items()}
        yield Sample(f"{origin}, feed {number}", copied)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, numpy, json and protobuf each raise their own.
        if path.is_file():
            read_head(path)  # Explains a Git LFS pointer.
        if isinstance(error, json.JSONDecodeError):
            raise SetupError(
                f"Cannot read {path} as JSON: {error}. Give one document, without comments or trailing commas."
            ) from None
        if "pickle" in str(error).lower():
            raise SetupError(
                f"{path} holds pickled objects, which are never read, or is no numpy file. "
                "Save plain arrays; for strings, array.astype(str)."
            ) from None
        raise SetupError(f"Cannot read {path}: {str(error).rstrip('.')}. Save it again, or move it away.") from None
