"""What CUDA needs beside ORT: its libraries, and streams of the caller's own."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort

_PARTS_OF_CUDNN = ("cudnn_graph", "cudnn_ops", "cudnn_*")


@functools.cache
def preload_cuda_libraries() -> None:
    """ORT does not look for the libraries that pip installed. From 1.21 it loads them when asked."""
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
        return
    # Those that others need come first. Release 1.20 links with every part of cuDNN.
    for name in ("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn", *_PARTS_OF_CUDNN):
        for library in Path(ort.__file__).parents[1].glob(f"nvidia/*/lib/lib{name}.so.*"):
            with contextlib.suppress(OSError):  # ORT then names what it lacks.
                ctypes.CDLL(str(library))


class Stream:
    """A CUDA stream, made through the driver, whose name and functions are the same for every CUDA version."""

    def __init__(self, device_id: int) -> None:
        self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self.device, self.context, self.handle = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(self.device), device_id)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), self.device)
        self.call("cuCtxSetCurrent", self.context)
        # Non-blocking, or copies on the default stream would wait for it and hide a race. It is never destroyed,
        # as ORT still uses it while the session ends.
        self.call("cuStreamCreate", ctypes.byref(self.handle), 1)

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.handle)

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {status}")
