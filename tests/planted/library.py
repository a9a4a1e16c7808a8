"""Compiles the planted operators into one custom-operator library."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).parent / "native"

FLAGS = ["-std=gnu11", "-O2", "-g", "-Wall", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"]
if sys.platform == "linux":
    # ORT unloads a library along with its last session, which would reset the statics meant to last for the process.
    FLAGS.append("-Wl,-z,nodelete")


def build_library(folder: Path) -> Path:
    """Build the library in `folder` with `$CC`, or else `cc`, and return its path."""
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "libplanted.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *FLAGS, *sorted(SOURCES.glob("*.c")), "-o", library], check=True)
    return library
