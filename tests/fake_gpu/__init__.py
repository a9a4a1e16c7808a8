"""A machine that passes for one with a GPU: the simulated device on the library path, with a real machine's faults.

`--ep cuda` takes it for hardware. That proves how ortstress handles such a machine, and nothing about the provider.
"""

import ctypes.util
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ortstress.runtime.simulation.elf import forwarding_library
from ortstress.runtime.simulation.folder import DEVICE, LACKING

LIBRARIES = (
    *("libcudart.so.13", "libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13"),
    *("libcurand.so.10", "libcudnn.so.9", "libcufft.so.12"),
)
SWITCHES = {
    "echo": "outputs, which are zeros otherwise, depend on the calling thread's last upload",
    "error_700_at": "the context is poisoned from the first call of this function on",
    "error_700_on_overlap": "the same, once two threads are inside this function together",
    "only_when_lagging": "and only after a kernel of the caller's own has been launched",
    "error_700_beside_lag": "the context is poisoned by a call of this function while such a kernel runs",
    "device_mib": "the device's memory",
    "workspace_mib": "what each call of a recurrent layer needs of it",
    "devices": "how many there are",
    "start_seconds": "the first use of CUDA in a process sleeps this long",
    "first_call_seconds": "and so does the first convolution",
    "rounding_sessions": "with echo: one session in this many differs in the last place",
    "rounding_calls": "with echo: one call in this many does",
    "trace": "the names of the waits and graph launches go to this file",
}


@dataclass(frozen=True)
class FakeGpu:
    python: Path
    folder: Path

    @classmethod
    def build(cls, python: Path, device: Path, folder: Path) -> "FakeGpu":
        for name in (DEVICE, LACKING):
            shutil.copyfile(device / name, folder / name)
        linking = ["-Wl,-soname,libfaults.so,-rpath,$ORIGIN,--no-as-needed", folder / DEVICE, "-ldl"]
        command = ["cc", "-std=gnu11", "-O1", "-Wall", "-shared", "-fPIC", Path(__file__).with_name("faults.c")]
        subprocess.run([*command, *linking, "-o", folder / "libfaults.so"], check=True)
        for name in LIBRARIES:
            (folder / name).write_bytes(forwarding_library(name, ["libfaults.so", DEVICE, LACKING]))
        return cls(python, folder)

    def environment(self, without: str | None = None, **switches: object) -> dict[str, str]:
        assert switches.keys() <= SWITCHES.keys()
        folder = self.folder / f"without-{without}" if without else self.folder
        if not folder.exists():
            folder.mkdir()
            for library in self.folder.glob("lib*"):
                if library.name != without:
                    (folder / library.name).symlink_to(library)
            if ctypes.util.find_library(without.removeprefix("lib").partition(".")[0]):
                (folder / without).touch()  # An empty file keeps the loader from finding this machine's real one.
        chosen = {f"FAKE_{name.upper()}": str(value) for name, value in switches.items()}
        return {**os.environ, "LD_LIBRARY_PATH": str(folder), **chosen}
