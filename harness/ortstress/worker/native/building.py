"""Compiling the libraries. The wheel's build loads this file too, so it imports nothing of ortstress."""

from __future__ import annotations

import hashlib
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path

_HERE = Path(__file__).parent
SHIPPED = _HERE / "built"
INTERLEAVER_SOURCES, DEVICE_SOURCES = _HERE / "interleave", _HERE / "device"
SOURCES = {"loop": "loop.c", "crash": "crash.c", "interleave": "interleave/*.[ch]", "device": "device/*.[ch]"}
#: The interleaver stands in front of malloc's kin, and runs in signal handlers, where no symbol can be looked up.
_FLAGS = {
    "crash": ["-ldl"],
    "interleave": ["-fvisibility=hidden", "-fno-builtin", "-pthread", "-Wl,-z,now", "-ldl"],
    "device": ["-fvisibility=hidden", "-pthread", "-Wl,-z,now", "-Wl,-Bsymbolic", "-Wl,-soname,libdevice.so", "-ldl"],
}


def file_name(name: str) -> str:
    """A library that is older than its sources, or is another machine's, has another name."""
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in _sources(name))).hexdigest()[:12]
    return f"lib{name}-{platform.system()}-{platform.machine()}-{digest}.so"


def build(name: str, compiler: Sequence[str], library: Path) -> None:
    sources = [str(source) for source in _sources(name) if source.suffix == ".c"]
    command = [*compiler, "-std=gnu11", "-O2", "-Wall", "-shared", "-fPIC", *sources, *_FLAGS.get(name, ()), "-o"]
    subprocess.run([*command, str(library)], capture_output=True, check=True)


def _sources(name: str) -> list[Path]:
    return sorted(_HERE.glob(SOURCES[name]))
