"""Making a worker's log and stacks readable, and finding a failure's place in them."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Frame
from ortstress.results.places import place
from ortstress.runtime.symbols import symbolised

_TIME = re.compile(r"^\d{4}-\d\d-\d\d [\d:.]+ (?=\[\w:onnxruntime)")
_FRAME = re.compile(r"^frame ([0-9a-f]+) (.*)\n", re.MULTILINE)
_INTERPRETER = re.compile(r"(^|/)(lib)?python[\d.t]*(\.so[\d.]*)?$")
_PYTHON_FRAME = re.compile(r'File "(?:.*[\\/])?(.+)", line (\d+) in (\S+)')
_SANITIZER_SUMMARY = re.compile(r"^SUMMARY: \w+Sanitizer: [\w -]+? (?:\S*/)?([^\s/]+:\d+)\S* in (.+)$", re.MULTILINE)


def with_log(failure: Failure, log: str) -> Failure:
    summary = _SANITIZER_SUMMARY.search(log)
    return replace(failure, log=log, place=Frame("", 0, summary[2], summary[1]) if summary else failure.place)


def first_python_frame(stacks: str) -> Frame | None:
    """``stacks`` are as faulthandler prints them, with the innermost frame first."""
    found = _PYTHON_FRAME.search(stacks)
    return Frame("", 0, found[3], f"{found[1]}:{found[2]}") if found else None


def folded(log: str) -> str:
    """A line of ORT's that differs from an earlier one only in its time is counted there."""
    lines = log.splitlines()
    counts, kept = Counter(_TIME.sub("", line) for line in lines if _TIME.match(line)), []
    for line in lines:
        times = counts.pop(_TIME.sub("", line), 0) if _TIME.match(line) else 1
        kept += [f"{line} [{times:,} times]" if times > 1 else line] * bool(times)
    return "\n".join(kept)


def with_crashing_thread_first(stacks: str) -> str:
    """Its native frames, as far as the interpreter's; its Python frames; and then the other threads."""
    frames = (Frame(library, int(offset, 16)) for offset, library in _FRAME.findall(stacks))
    native = symbolised(list(takewhile(lambda frame: not _INTERPRETER.search(frame.library), frames)))
    heading, *threads = _FRAME.sub("", stacks).removeprefix("Native frames\n").split("\n\n")
    lines = [
        heading,
        *(["Native stack of the crashing thread:"] if native else []),
        *(f"  {place(one)}" for one in native),
    ]
    return "\n\n".join(["\n".join(lines), *sorted(threads, key=lambda text: not text.startswith("Current"))]).strip()
