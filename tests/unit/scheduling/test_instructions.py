"""How far an instruction reaches, which decides whether it touches a watched word."""

import ctypes
import subprocess

import pytest

from ortstress.worker.native import building
from support import needs_interleaver

pytestmark = needs_interleaver


@pytest.fixture(scope="module")
def accessed_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instructions")
    source = building.INTERLEAVER_SOURCES / "instructions.c"
    (folder / "reach.c").write_text(
        f'#include "{source}"\nEXPORT size_t reach(uintptr_t pc) {{ return accessed_bytes(pc); }}'
    )
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "reach.c", "-o", "reach.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "reach.so")).reach


@pytest.mark.parametrize(
    ("code", "size"),
    [
        pytest.param("8907", 4, id="mov"),
        pytest.param("488907", 8, id="mov-quadword"),
        pytest.param("f0480fc107", 8, id="lock-xadd"),
        pytest.param("f0480fc70f", 16, id="cmpxchg16b"),
        pytest.param("f30f1107", 4, id="movss"),
        pytest.param("f20f1107", 8, id="movsd"),
        pytest.param("660fd607", 8, id="movq"),
        pytest.param("0f1107", 16, id="movups"),
        pytest.param("f30f7f07", 16, id="movdqu"),
        pytest.param("c5fa1107", 4, id="vmovss"),
        pytest.param("c5fc1107", 32, id="vmovups-ymm"),
        pytest.param("c4c17e7f00", 32, id="vmovdqu-ymm"),
        pytest.param("c4e2752e07", 32, id="vmaskmovps"),
        pytest.param("62f17c481107", 64, id="vmovups-zmm"),
        pytest.param("62e1fe287f07", 32, id="vmovdqu64-ymm"),
    ],
)
def test_an_access_is_as_wide_as_its_operand(accessed_bytes, code, size):
    assert accessed_bytes(bytes.fromhex(code)) == size
