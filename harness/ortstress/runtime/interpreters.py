"""The interpreter that a worker runs in: this one, the user's, or a cached environment for a release of ORT."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from platformdirs import user_cache_path

from ortstress.config.providers import Provider, wheel_for
from ortstress.errors import SetupError
from ortstress.runtime.cuda_libraries import with_cuda_libraries
from ortstress.runtime.installer import OTHER_PYTHONS, run_uv

_C_LIBRARIES = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")
#: Earlier wheels were built against numpy 1, and do not say so.
_FIRST_FOR_NUMPY_2 = Version("1.19")


@dataclass(frozen=True)
class Runtime:
    python: Path
    #: The environment is ours, so the user's PYTHONPATH must not put another ORT in front of it.
    isolated: bool = False
    #: ORT's C library, which is run in place of the interpreter's own ORT.
    library: Path | None = None

    @property
    def takes_our_packages(self) -> bool:
        """An environment of ours has only ORT and numpy. The user's code needs the rest of theirs, behind those."""
        ours = Path(sys.executable)
        return self.python == ours or (self.isolated and self.python.resolve() == ours.resolve())


def cache_folder() -> Path:
    return Path(os.environ.get("ORTSTRESS_CACHE") or user_cache_path("ortstress"))


def choose_runtime(ort: str | None, python: Path | None, providers: Sequence[Provider] = ()) -> Runtime:
    """``providers`` decide which wheel a bare version in ``ort`` stands for, and which libraries come with it."""
    interpreter = None
    if python is not None:
        found = shutil.which(python.absolute()) or shutil.which(python)  # A Path forgets that it began with "./".
        if found is None:
            raise SetupError(f"--python {python}: not an executable. Give the path of a Python interpreter.")
        interpreter = Path(found).absolute()  # Not resolved: a virtual environment's interpreter is a link.
    if ort is None and python is None and any(one.is_simulated for one in providers) and not _has_cuda_provider():
        ort = "latest"
    if ort is None:
        return Runtime(interpreter or Path(sys.executable))
    if library := _c_library(ort):
        if others := [one.name for one in providers if one.name != "cpu"]:
            raise SetupError(f"--ort {ort}: a bare C library is run on the CPU only. For {others[0]}, give a wheel.")
        return Runtime(interpreter or Path(sys.executable), library=library)
    requirements = requirements_for(ort, wheel_for(providers))
    if any(provider.needs_gpu for provider in providers) and not ort.endswith(".whl"):
        requirements = [needed for asked in requirements for needed in with_cuda_libraries(asked)]
    elif any(provider.needs_gpu for provider in providers):
        requirements = [f"{requirements[0]}[cuda,cudnn]"]
    return environment_for(requirements, interpreter)


def _has_cuda_provider() -> bool:
    package = importlib.util.find_spec("onnxruntime")
    return bool(package and package.origin and any(Path(package.origin).parent.glob("capi/*providers_cuda.*")))


def _c_library(spec: str) -> Path | None:
    """The library itself, or the one in a build's folder."""
    path = Path(spec)
    if os.path.isdir(spec) and (spec == "." or os.sep in spec or "onnxruntime" not in spec):  # noqa: PTH112
        found = [
            one for depth in ("", "*/", "*/*/") for name in _C_LIBRARIES for one in sorted(path.glob(depth + name))
        ]
        if not found:
            raise SetupError(f"--ort {spec}: that folder has no libonnxruntime. Build it with --build_shared_lib.")
        return found[0].absolute()
    if not {".so", ".dll", ".dylib"} & set(path.suffixes):
        return None
    if not path.is_file():
        raise SetupError(f"--ort {spec}: there is no such library. Check the path.")
    return path.absolute()


def write_bare_package(folder: Path) -> None:
    """What an interpreter needs on its path to take a bare C library for the onnxruntime package."""
    worker = Path(__file__).parents[1] / "worker"
    folder.mkdir(exist_ok=True)
    for module in (worker / "bare" / "onnxruntime.py", worker / "ort" / "c_api.py"):
        shutil.copyfile(module, folder / module.name)


def requirements_for(spec: str, package: str) -> list[str]:
    if spec.endswith(".whl"):
        if not Path(spec).is_file():
            raise SetupError(f"--ort {spec}: there is no such wheel. Check the path.")
        return [str(Path(spec).resolve())]
    requirements = []
    for word in re.split(r"\s+(?=[A-Za-z])", spec.strip()):
        text = f"{package}=={word}" if word[:1].isdigit() else package if word == "latest" else word
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise SetupError(
                f"--ort {spec}: give a version such as 1.19.2, a requirement such as onnxruntime-openvino==1.24.1, "
                "'latest', or the path of a wheel or of ORT's C library."
            ) from None
        requirements.append(str(requirement))
        if canonicalize_name(requirement.name).startswith("onnxruntime") and _needs_numpy_1(requirement):
            requirements.append("numpy<2")
    if all(canonicalize_name(Requirement(text).name).startswith("onnxruntime-ep-") for text in requirements):
        requirements.append("onnxruntime")  # A plugin provider needs a runtime to plug into.
    return requirements


def _needs_numpy_1(requirement: Requirement) -> bool:
    if requirement.name.startswith("onnxruntime-ep-"):
        return False
    return any(
        bound.operator in ("==", "<=", "<") and Version(bound.version.removesuffix(".*")) < _FIRST_FOR_NUMPY_2
        for bound in SpecifierSet(str(requirement.specifier))
    )


def environment_for(requirements: Sequence[str], interpreter: Path | None = None) -> Runtime:
    files = [text.removesuffix("[cuda,cudnn]") for text in requirements]
    wheels = [Path(text).stat().st_mtime_ns for text in files if text.endswith(".whl")]
    digest = hashlib.sha256(repr((requirements, wheels, interpreter)).encode()).hexdigest()[:10]
    label = re.sub(r"[^\w.]+", "-", Path(requirements[0]).name)[:60]
    folder = cache_folder() / "environments" / f"{label}-{digest}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    pinned = wheels or all("==" in text or text.startswith(("numpy<", "nvidia-")) for text in requirements)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not ((folder / "ready").exists() and python.exists()):
                _create(folder, python, requirements, [str(interpreter)] if interpreter else None)
            elif not pinned:
                # "The latest" changes. Offline, the one that is here will do: every result names its version.
                _install(python, requirements, "--upgrade")
    except OSError as error:
        raise SetupError(f"Cannot write to {folder.parent}: {error}. Set ORTSTRESS_CACHE to another folder.") from None
    return Runtime(python, isolated=True)


def _create(folder: Path, python: Path, requirements: Sequence[str], interpreters: list[str] | None) -> None:
    first_problem = None
    for interpreter in interpreters or [sys.executable, *OTHER_PYTHONS]:
        problem = run_uv("venv", "--clear", "--python", interpreter, str(folder)) or _install(python, requirements)
        if problem is None:
            (folder / "ready").touch()
            return
        first_problem = first_problem or problem
        if not re.search(r"ABI|Python|interpreter", problem):
            break
    shutil.rmtree(folder, ignore_errors=True)
    raise SetupError(
        f"Cannot install {' '.join(requirements)}. Check the name and version, or give --python an interpreter "
        f"that has it. uv said:\n{first_problem}"
    )


def _install(python: Path, requirements: Sequence[str], *flags: str) -> str | None:
    # Compiled, because a run starts many workers.
    common = ("--python", str(python), "--only-binary", ":all:", "--compile-bytecode")
    return run_uv("pip", "install", *common, *flags, "--", *requirements, "numpy")
