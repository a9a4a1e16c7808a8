"""Builds the stand-in libraries: the bodies in ``native/``, and a function that succeeds for every other symbol."""

import mmap
import re
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent / "native"
#: File name, the prefix of its functions (the longest match wins), and the status of a poisoned context.
LIBRARIES = {
    "libcudart.so.13": ("_*cuda", 700),
    "libcuda.so.1": ("cu", 700),
    "libcublas.so.13": ("cublas", 13),
    "libcublasLt.so.13": ("cublasLt", 13),
    "libcurand.so.10": ("curand", 201),
    "libcudnn.so.9": ("cudnn", 5000),
    "libcufft.so.12": ("cufft", 6),
}
#: What ortstress itself asks of the driver, for the caller's own streams.
_STREAM_FUNCTIONS = {"cuStreamCreate", "cuStreamSynchronize", "cuStreamDestroy_v2"}
_MAKES_A_HANDLE = re.compile(r"(?!cufft).*(Create|GraphInstantiate|GetKernel)")
_CC = ["cc", "-std=gnu11", "-O1", "-shared", "-fPIC", "-pthread", f"-I{SOURCES}"]


def build_libraries(provider_library: Path, folder: Path) -> None:
    subprocess.run([*_CC, SOURCES / "rig.c", "-o", folder / "librig.so"], check=True)
    wanted = _functions_used(provider_library) | _STREAM_FUNCTIONS
    for name, (_, poisoned) in LIBRARIES.items():
        stubs = [_stub(function, poisoned) for function in sorted(wanted) if _home(function) == name]
        (folder / "stubs.c").write_text('#include "rig.h"\n' + "\n".join(stubs))
        bodies = SOURCES.glob(f"{name.partition('.')[0]}.c")
        linking = [f"-Wl,-soname,{name},--default-symver,-rpath,{folder}", f"-L{folder}", "-lrig"]
        subprocess.run([*_CC, *bodies, folder / "stubs.c", *linking, "-o", folder / name], check=True)


def _functions_used(provider_library: Path) -> set[str]:
    """Those that it links with, and those that it looks up by name: either way the name is a string in the file."""
    with provider_library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = re.findall(rb"\0((?:__cuda|cu(?:da|blas|rand|dnn|fft)?)[A-Z]\w+)(?=\0)", content)
    # The linker stores cudaLaunchKernel as the tail of __cudaLaunchKernel.
    return {variant.decode() for name in names for variant in (name, name.lstrip(b"_"))}


def _home(function: str) -> str:
    return next(name for name, (prefix, _) in LIBRARIES.items() if re.match(rf"{prefix}(?!Lt)[A-Z]", function))


def _stub(function: str, poisoned: int) -> str:
    """Weak, so that a body of the same name replaces it."""
    handle = "*first = first;" if _MAKES_A_HANDLE.match(function) else ""
    return f"__attribute__((weak)) int {function}(void **first) {{ ENTER({poisoned}); {handle} return 0; }}"
