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
    return _build(folder / "libplanted.so", *sorted(SOURCES.glob("*.c")))


def build_cuda_library(folder: Path, *more_words: object) -> Path:
    """On the simulated device it links with nothing: CUDA's functions are there by the time that it is loaded."""
    sources = SOURCES / "glue.c", SOURCES.parent / "cuda" / "operators.c"
    return _build(folder / "libplanted-cuda.so", "-DFOR_CUDA", *sources, "-Wl,--no-as-needed", *more_words)


def _build(library: Path, *words: object) -> Path:
    library.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *FLAGS, *words, "-o", library], check=True)
    return library
