"""Model files on disk: reading them, and telling the user what is wrong with one."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError

from ortstress.cases.graphs.walk import all_tensors
from ortstress.errors import SetupError
from ortstress.wording import size

_LFS_POINTER = b"version https://git-lfs"
_ORT_FORMAT = b"ORTM"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    #: Without external weights. None for the ``.ort`` format, which only ORT reads.
    model: onnx.ModelProto | None
    #: The files of external weights, by the relative name that the model gives them.
    external: dict[str, Path]

    @property
    def total_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.path, *self.external.values()))


def read_model(path: Path) -> ModelFile:
    path = path.absolute()  # Not resolved: in a Hugging Face cache, only the link has its weights beside it.
    if read_head(path)[4:8] == _ORT_FORMAT:
        return ModelFile(path, None, {})
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise SetupError(
            f"{path} ({size(path.stat().st_size)}) is not a whole ONNX or ORT model: it is cut short, damaged or "
            "another kind of file. Export or download it again."
        )
    return ModelFile(path, model, _external_files(path, model))


def read_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if head == _LFS_POINTER:
        raise SetupError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it.")
    return head


def _external_files(path: Path, model: onnx.ModelProto) -> dict[str, Path]:
    needed: dict[str, int] = {}
    for tensor in all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            end = int(where.get("offset", 0)) + int(where.get("length", 0))
            needed[where.get("location", "")] = max(end, needed.get(where.get("location", ""), 0))
    files = {}
    for location, end in needed.items():
        if not stays_inside(location):
            raise SetupError(
                f"{path} keeps weights at {location!r}, outside its own folder, which ORT refuses. "
                "Save the model again with its external data beside it."
            )
        beside = (folder / location for folder in (path.parent, path.resolve().parent))
        file = next((one for one in beside if one.is_file()), None)
        if file is None:
            raise SetupError(f"{path} keeps its weights in {location}, which is missing. Put it beside the model.")
        read_head(file)
        if file.stat().st_size < end:
            raise SetupError(
                f"{file} is cut short: the model needs {end:,} bytes of it, and it has {file.stat().st_size:,}. "
                "Copy or download it again."
            )
        files[location] = file
    return files


def stays_inside(relative: str) -> bool:
    """Whether a path from a file that we did not write stays within its folder, on every platform."""
    path = PurePosixPath(relative.replace("\\", "/"))
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and ":" not in path.parts[0]


def stage(source: ModelFile, folder: Path, rewritten: onnx.ModelProto | None = None) -> Path:
    """Put a model, or a rewritten form of it, in ``folder`` as real files, since ORT distrusts links to weights."""
    for location, file in source.external.items():
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        _link_or_copy(file, folder / location)
    target = folder / ("model.onnx" if source.model is not None else "model.ort")
    if rewritten is None:
        _link_or_copy(source.path, target)
    else:
        target.write_bytes(rewritten.SerializeToString())
    return target


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # Another file system.
        shutil.copyfile(source, target)
