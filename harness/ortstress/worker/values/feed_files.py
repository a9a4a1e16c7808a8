"""Feeds on disk: an .npz with one member per tensor, ``name[0]`` for a sequence's, ``name[keys]`` for a map's."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]

#: Normalisations round differently when an input's alignment changes, so every copy gets the same.
_ALIGNMENT = 64


def save_arrays(path: Path | str, arrays: Mapping[str, Any]) -> None:
    # Not np.savez, whose own parameter names would clash with a tensor called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            # A ZipInfo has no date, so that equal arrays make equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                plain = array.astype(str) if array.dtype == object else array
                np.save(member, plain, allow_pickle=False)


def load_arrays(path: Path | str) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def save_feed(path: Path | str, feed: Feed) -> None:
    members = {}
    for name, value in feed.items():
        if isinstance(value, list):
            members[f"{name}[length]"] = np.array(len(value))
            members.update({f"{name}[{position}]": item for position, item in enumerate(value)})
        elif isinstance(value, dict):
            members[f"{name}[keys]"] = np.array(list(value))
            members[f"{name}[values]"] = np.array(list(value.values()))
        elif value is not None:
            members[name] = np.asarray(value)
    save_arrays(path, members)


def load_feed(path: Path | str) -> Feed:
    members = {name: aligned_copy(array) for name, array in load_arrays(path).items()}
    feed: Feed = {}
    for key in list(members):
        container = re.fullmatch(r"(.*)\[(length|keys)\]", key, re.DOTALL)
        if container is None:
            continue
        name, head = container[1], members.pop(key)
        if container[2] == "length":
            feed[name] = [members.pop(f"{name}[{position}]") for position in range(int(head))]
        else:
            feed[name] = dict(zip(head.tolist(), members.pop(f"{name}[values]").tolist()))
    return {**members, **feed}


def aligned_copy(array: Any) -> Any:
    if array.dtype.kind in "UO":
        return array.astype(object)
    if array.dtype.kind not in "biufc":
        return array
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, offset=-room.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return copy
