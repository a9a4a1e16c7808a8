"""Work on the simulated device, in words."""

from __future__ import annotations

from ortstress.protocol.evidence import DeviceStep, Failure
from ortstress.results.places import in_columns, place

_THE_HOST = "the host"


def device_rows(failure: Failure) -> list[tuple[str, str]]:
    if failure.symptom != "unordered":
        return [
            ("step", " ".join([f"the first that differs is {one.name}", *_node(one)])) for one in failure.device_steps
        ]
    earlier, later = failure.device_steps
    heading = f"two uses of one piece of {earlier.memory} memory, with nothing to order them"
    rows = [(earlier.stream, later.stream), *((line, "") for line in _lines(earlier))]
    rows += [("  and may still be queued", ""), *(("", line) for line in _lines(later))]
    waiter = "the host must wait" if later.stream == _THE_HOST else f"{later.stream} must wait"
    function = "cudaEventSynchronize" if later.stream == _THE_HOST else "cudaStreamWaitEvent"
    missing = f"{waiter} ({function}) for an event that {earlier.stream} records after {earlier.name}"
    if later.sent_from:
        missing = f"a wait before {place(later.sent_from)}, such as an IOBinding's synchronize_outputs; or {missing}"
    return [("unordered", f"{heading}\n{in_columns(rows)}"), ("missing", missing)]


def _lines(step: DeviceStep) -> list[str]:
    details = [*_node(step), *([f"from {place(step.sent_from)}"] if step.sent_from else [])]
    return [f"{step.name} {'writes' if step.writes else 'reads'} it", *(f"  {line}" for line in details)]


def _node(step: DeviceStep) -> list[str]:
    return [f"in {step.operator}" + (f" {step.node!r}" if step.node else "")] if step.operator else []
