"""Whether a service accepted the requests of its golden runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ortstress.worker.subjects.code.answers import Answer

_STATUS, _QUOTED = "result.status", 200


def refused(answers: Sequence[Answer]) -> dict[int, int]:
    """By sample, the statuses that are no success."""
    statuses = (int(answer[_STATUS]) for answer in answers)
    return {sample: status for sample, status in enumerate(statuses) if status >= 300}


def none_accepted(first: Answer) -> str:
    texts = {path: part for path, part in first.items() if part.dtype.kind == "U" and part.ndim == 0}
    words = ", ".join(": ".join([*re.findall(r"\['(.*?)'\]", path)[-1:], str(part)]) for path, part in texts.items())
    said = f"{first[_STATUS]} {' '.join(words.split())[:_QUOTED]}".strip()
    return f"the service accepted no request, and answered the first with {said}; correct its url, method and body"
