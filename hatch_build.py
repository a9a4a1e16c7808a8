"""Builds the worker's native libraries into the wheel, with zig, so that users need no compiler."""

import platform
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

#: As old as any glibc that ORT's own wheels run on.
_ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.17", "-s"]


class NativeLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"):
            return
        building = runpy.run_path(str(Path(self.root, "harness/ortstress/worker/native/building.py")))
        folder = building["SHIPPED"]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in building["SOURCES"]:
            building["build"](name, _ZIG, folder / building["file_name"](name))
        build_data["artifacts"].append(f"/{folder.relative_to(self.root).as_posix()}/*.so")
        build_data.update(pure_python=False, tag="py3-none-manylinux_2_17_x86_64")
