"""Running out of memory, which more callers bring about without any race."""

from __future__ import annotations

import re

from ortstress.protocol.evidence import Failure
from ortstress.wording import count, size

#: The words of ORT, C++, Python, and CUDA and its libraries.
_OUT_OF_MEMORY = re.compile(
    r"Failed to allocate memory|Available memory of \d+ is smaller|bad_alloc|bad allocation|MemoryError"
    r"|Unable to allocate|out of memory|OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED|can't start new thread"
    r"|[Cc]annot allocate memory"
)
_ASKED_FOR = re.compile(r"(?:requested (?:buffer of size|bytes of)|with size) (\d+)")


def is_out_of_memory(message: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(message))


def ran_out_of_memory(failure: Failure) -> bool:
    return (failure.killed or is_out_of_memory(_last_words(failure))) and not failure.impossible_size


def memory_reason(failure: Failure, callers: int, call_bytes: int) -> str:
    asked = _ASKED_FOR.search(_last_words(failure))
    needed = max(call_bytes, int(asked[1]) if asked else 0)
    who, remedy = "one caller", "free some, or give a smaller --shape"
    if callers > 1:
        who, remedy = count(callers, "caller"), "free some, or use fewer --threads or a smaller --shape"
    in_all = f", so {size(needed * callers)} in all" if callers > 1 else ""
    needs = f": a call needs at least {size(needed)}{in_all}" if needed else ""
    return f"memory ran out with {who}{needs}; {remedy}"


def _last_words(failure: Failure) -> str:
    """An uncaught bad_alloc aborts the process, and only the end of the log says so."""
    return failure.message + (failure.log[-600:] if failure.symptom == "crash" else "")
