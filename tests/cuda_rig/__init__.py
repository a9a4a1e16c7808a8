"""The released onnxruntime-gpu wheel over stand-in CUDA libraries, so that ORT's CUDA host code runs with no GPU.

Placement, the arena, streams, locks and error paths are real. Kernels compute nothing, so the rig proves how ortstress
handles the provider, and never the provider itself.
"""

import ctypes.util
import os
from dataclasses import dataclass
from pathlib import Path

from cuda_rig.libraries import LIBRARIES, build_libraries
from ortstress.runtime.interpreters import choose_runtime

WHEEL = "onnxruntime-gpu==1.32.0"
SWITCHES = {
    "echo": "outputs, which are zeros otherwise, depend on the calling thread's last upload",
    "error_700_at": "the context is poisoned from the first call of this function on",
    "error_700_on_overlap": "the same, once two threads are inside this function together",
    "device_mib": "the device's memory",
    "workspace_mib": "what each call of a recurrent layer needs of it",
    "devices": "how many there are",
    "start_seconds": "the first use of CUDA in a process sleeps this long",
    "first_call_seconds": "and so does the first convolution",
    "rounding_sessions": "with echo: one session in this many differs in the last place",
    "rounding_calls": "with echo: one call in this many does",
    "trace": "the names of the functions called go to this file",
}

__all__ = ["LIBRARIES", "SWITCHES", "Rig"]


@dataclass(frozen=True)
class Rig:
    python: Path
    folder: Path

    @classmethod
    def build(cls, folder: Path) -> "Rig":
        python = choose_runtime(WHEEL, None).python
        build_libraries(next(python.parents[1].rglob("libonnxruntime_providers_cuda.so")), folder)
        return cls(python, folder)

    def environment(self, without: str | None = None, **switches: object) -> dict[str, str]:
        assert switches.keys() <= SWITCHES.keys()
        folder = self.folder / f"without-{without}" if without else self.folder
        if not folder.exists():
            folder.mkdir()
            for name in LIBRARIES.keys() - {without}:
                (folder / name).symlink_to(self.folder / name)
            if ctypes.util.find_library(without.removeprefix("lib").partition(".")[0]):
                (folder / without).touch()  # An empty file keeps the loader from finding this machine's real one.
        chosen = {f"RIG_{name.upper()}": str(value) for name, value in switches.items()}
        return {**os.environ, "LD_LIBRARY_PATH": str(folder), **chosen}
