"""The simulated device in a bundle."""

from __future__ import annotations

import shutil
from pathlib import Path

from ortstress.runtime.simulation.folder import KERNELS
from ortstress.worker.native import building
from ortstress.worker.values.feed_files import load_arrays

DEVICE = "device"


def copy_device(simulator: Path, lessons: Path | None, bundle: Path) -> None:
    """Of a wheel's tens of thousands of kernels, the table keeps those that the worker had launched."""
    shutil.copytree(simulator, bundle / DEVICE)
    shutil.copytree(building.DEVICE_SOURCES, bundle / "libdevice")
    if lessons and lessons.exists():
        shutil.copyfile(lessons, bundle / DEVICE / "lessons.npz")
        table, starts = (simulator / KERNELS).read_bytes(), sorted(set(load_arrays(lessons)["kernels"].tolist()))
        (bundle / DEVICE / KERNELS).write_bytes(b"".join(table[at : table.index(b"\n", at) + 1] for at in starts))
