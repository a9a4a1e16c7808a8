"""A simulated device's folder: our library, libraries with CUDA's names that lead to it, and the kernel table."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from ortstress.config.providers import Provider
from ortstress.config.simulation import check_hardware
from ortstress.errors import SetupError
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import Installation
from ortstress.runtime.interpreters import cache_folder
from ortstress.runtime.native import native_library, why_missing
from ortstress.runtime.simulation import elf

DEVICE, LACKING, KERNELS = "libdevice.so", "liblacking.so", "kernels.txt"
_FUNCTION = re.compile(rb"(?<=\0)(?:__cuda|nvrtc|cu(?:da|blas|rand|dnn|fft|sparse|solver)?)[A-Z]\w+(?=\0)")
_LINKED_LIBRARY = re.compile(rb"(?<=\0)lib(?:cu(?:da|blas|rand|dnn|fft|sparse|solver)|nvrtc)\w*\.so[.\d]*(?=\0)")
#: Those that ORT opens when an operator first needs them, by the major version of CUDA.
_OPENED_LATE = {11: ("libcudnn.so.8", "libcufft.so.10"), 12: ("libcudnn.so.9", "libcufft.so.11")}
_OPENED_LATE_SINCE = ("libcudnn.so.9", "libcufft.so.12")


def why_no_simulation(installation: Installation) -> str | None:
    if not installation.platform.startswith("Linux") or installation.machine != "x86_64":
        return "the simulated device works only on Linux x86-64"
    if not installation.cuda_library:
        return "this build of ORT has no libonnxruntime_providers_cuda.so"
    return why_missing("device")


def with_device(provider: Provider, installation: Installation) -> Provider:
    """Any provider but the simulated one is returned as it is."""
    if not provider.is_simulated:
        return provider
    if reason := why_no_simulation(installation):
        raise SetupError(f"--ep {provider.name}: {reason}.")
    return replace(provider, simulator=_folder_for([Path(installation.cuda_library)], SessionSpec("").hardware[0]))


def on_own_device(session: SessionSpec, installation: Installation) -> SessionSpec:
    """With a device that also knows the kernels of its custom operators, and those of its compute capability."""
    if not session.simulator:
        return session
    check_hardware(session.provider_options)
    custom = [Path(file) for file in session.custom_ops if not file.endswith(".py")]
    libraries = [Path(installation.cuda_library), *(one for one in custom if _linked_names(one)[1])]
    return replace(session, simulator=_folder_for(libraries, session.hardware[0]))


def _folder_for(libraries: Sequence[Path], capability: int) -> str:
    device = Path(str(native_library("device")))
    ours = [source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py"))]
    theirs = [(str(one), one.stat().st_size, one.stat().st_mtime_ns) for one in libraries]
    digest = hashlib.sha256(repr((device.name, ours, theirs, capability)).encode()).hexdigest()[:16]
    folder = cache_folder() / "devices" / digest
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                    _write(Path(partial, digest), device, libraries, capability)
                    Path(partial, digest).rename(folder)
    except OSError as error:
        raise SetupError(f"Cannot write to {folder.parent}: {error}. Set ORTSTRESS_CACHE to another folder.") from None
    return str(folder.absolute())


def _write(folder: Path, device: Path, libraries: Sequence[Path], capability: int) -> None:
    from ortstress.runtime.simulation.kernel_table import kernel_table  # Slow to load, and needed once for each wheel.
    from ortstress.runtime.simulation.machine_code import kernels_in

    folder.mkdir()
    shutil.copyfile(device, folder / DEVICE)
    with contextlib.ExitStack() as stack:
        images = [stack.enter_context(_mapped(one)) for one in libraries]
        (folder / KERNELS).write_bytes(kernel_table(one for image in images for one in kernels_in(image, capability)))
    linked = [_linked_names(one) for one in libraries]
    lacking = set().union(*(functions for _, functions in linked)) - _linked_names(device)[1]
    (folder / LACKING).write_bytes(elf.forwarding_library(LACKING, [DEVICE], sorted(lacking), "device_lacks"))
    major = min(int(name.split(".")[2]) for name in linked[0][0] if name.startswith("libcudart.so."))
    (folder / f"cuda-{major}").touch()
    for name in set().union(
        *(names for names, _ in linked), ["libcuda.so.1"], _OPENED_LATE.get(major, _OPENED_LATE_SINCE)
    ):
        (folder / name).write_bytes(elf.forwarding_library(name, [DEVICE, LACKING]))


def _linked_names(library: Path) -> tuple[set[str], set[str]]:
    """The CUDA libraries that it links with, and the functions that it links with or looks up by name."""
    with _mapped(library) as image:
        found = elf.sections(image) if image[:5] == b"\x7fELF\2" else {}
        linked, texts = (b"\0" + image[found.get(name, slice(0))] for name in (b".dynstr", b".rodata"))
    functions = {name.decode() for name in _FUNCTION.findall(linked + texts)}
    # The linker stores cudaLaunchKernel as the tail of __cudaLaunchKernel.
    return {name.decode() for name in _LINKED_LIBRARY.findall(linked)}, functions | {
        name.lstrip("_") for name in functions
    }


@contextlib.contextmanager
def _mapped(library: Path) -> Iterator[mmap.mmap]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        yield image
