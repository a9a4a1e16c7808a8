"""Each file of the native scheduler uses only those that its header declares before it."""

import re
import subprocess

from ortstress.worker.native.building import INTERLEAVER_SOURCES
from support import needs_interleaver


@needs_interleaver
def test_no_file_uses_one_that_comes_after_it(tmp_path):
    declared = re.findall(r"^/\* (\w+\.c)\b", (INTERLEAVER_SOURCES / "interleave.h").read_text(), re.MULTILINE)
    sources = sorted(INTERLEAVER_SOURCES.glob("*.c"))
    subprocess.run(["cc", "-c", "-fvisibility=hidden", *sources], cwd=tmp_path, check=True)
    order = {name: position for position, name in enumerate(declared)}
    definers, uses = {}, []
    for source in sources:
        listed = subprocess.run(
            ["readelf", "-sW", tmp_path / f"{source.stem}.o"], capture_output=True, text=True
        ).stdout
        # What is exported stands in front of the C library, and is called as that.
        definers |= dict.fromkeys(re.findall(r"GLOBAL HIDDEN +\d+ (\w+)", listed), source.name)
        uses += [(source.name, name) for name in re.findall(r"UND (\w+)", listed)]
    edges = {(user, definers[name]) for user, name in uses if name in definers}
    assert len(edges) > len(sources)
    assert [(user, used) for user, used in edges if order.get(user, len(order)) <= order.get(used, len(order))] == []
