"""Whether inputs of the sizes that were asked for can be held at all."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence

import psutil

from ortstress.cases.inputs.dimensions import Range
from ortstress.cases.inputs.ports import dtype_of
from ortstress.errors import SetupError
from ortstress.protocol.replies import Port
from ortstress.wording import size

#: A worker holds four feeds and their answers, each with a spare copy and one in transit; and every thread holds
#: the answers of a stride, and ORT's working memory for one call.
_COPIES, _COPIES_PER_THREAD = 24, 5


def check_room_for(given: Mapping[str, Sequence[Range]], ports: Sequence[Port], threads: int) -> None:
    feed = sum(
        math.prod(high for _, high in given[one.name]) * dtype_of(one).itemsize for one in ports if one.name in given
    )
    needed, free = feed * (_COPIES + _COPIES_PER_THREAD * threads), _free_bytes()
    if needed > free:
        raise SetupError(
            f"--shape: inputs of {size(feed)} need about {size(needed)} of memory with {threads} threads, and this "
            f"process may use {size(free)}. Give smaller sizes, or fewer --threads."
        )


def _free_bytes() -> int:
    limits = [psutil.virtual_memory().available]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return int(min(limit for limit in limits if limit >= 0))
