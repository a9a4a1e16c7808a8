"""Running out of memory, which more callers bring about without any race."""

from __future__ import annotations

import re

from ortstress.protocol.evidence import Failure
from ortstress.wording import count, size

#: The words of ORT, C++, Python, CUDA and its libraries, and of the supervisor for a worker that was killed.
_OUT_OF_MEMORY = re.compile(
    r"Failed to allocate memory|Available memory of \d+ is smaller|bad_alloc|bad allocation|MemoryError"
    r"|Unable to allocate|out of memory|OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED|can't start new thread"
    r"|[Cc]annot allocate memory"
)
#: The interleaving detector's words for a size that was read wrongly. The same call alone asks for no such thing.
_WILD_SIZE = re.compile(r"asked for [\d,]+ bytes at once, more than this machine has")
_ASKED_FOR = re.compile(r"(?:requested (?:buffer of size|bytes of)|with size) (\d+)")


def is_out_of_memory(message: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(message))


def ran_out_of_memory(failure: Failure) -> bool:
    return is_out_of_memory(_last_words(failure)) and not _WILD_SIZE.search(failure.message)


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
