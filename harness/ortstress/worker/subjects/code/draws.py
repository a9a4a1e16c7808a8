"""Making a model's random outputs repeat, so that what a wrapper does before and after it can be compared.

ORT runs every call. A feed that has been sent before then gets the draw that it got the first time. A feed that a
race has spoiled is new, and so gets another answer.
"""

from __future__ import annotations

import contextvars
import copy
import hashlib
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import onnxruntime as ort

from ortstress.worker.ort.hooks import Listener, Run
from ortstress.worker.ort.ort_values import is_an_ort_value, readable
from ortstress.worker.values.compare import as_value

#: By the model, the digest of a feed, how often the call has sent that before, and the output.
Drawn = dict[tuple[str, bytes, int, str], Any]

#: A call that sends one feed again and again wants a new draw each time. A context also follows it into a coroutine.
_sent: contextvars.ContextVar[Counter[object]] = contextvars.ContextVar("sent")


def new_call() -> None:
    _sent.set(Counter())


class Draws(Listener):
    def __init__(self, random_outputs_of: Callable[[Any], tuple[str, Collection[str]]]) -> None:
        """``random_outputs_of`` gives a session's model, and the outputs that descend from a random operator."""
        self._random_outputs_of = random_outputs_of
        self.drawn: Drawn = {}
        self.keeps_new_draws = False
        #: Some draw could not be repeated.
        self.missed_one = False

    def running(self, run: Run) -> None:
        model, random = self._random_outputs_of(run.session)
        if not random:
            return
        digest, names, sent = _digest(run), run.output_names(), _sent.get(Counter())
        nth = sent[model, digest]
        sent[model, digest] += 1
        returning = None if run.is_async else run

        def repeat(outputs: list[Any] | None) -> None:
            # A repeated draw would hide that the feed was changed under the run.
            if outputs is None or (returning and _digest(returning) != digest):
                return
            binding = returning and returning.binding
            outputs = binding.get_outputs() if binding else outputs
            self.missed_one |= digest is None or len(outputs) != len(names)
            for at, name in enumerate(names[: len(outputs)]):
                if name in random and digest is not None:
                    outputs[at] = self._repeated((model, digest, nth, name), outputs[at], is_bound=bool(binding))

        run.when_done.append(repeat)

    def _repeated(self, key: tuple[str, bytes, int, str], output: Any, *, is_bound: bool) -> Any:
        new = readable(output)
        if self.keeps_new_draws and new is not None and key not in self.drawn:
            self.drawn.setdefault(key, copy.deepcopy(new))
        first = copy.deepcopy(self.drawn.get(key))
        if first is None or not is_an_ort_value(output):
            self.missed_one |= new is None
            return output if first is None else first
        if "bfloat" in output.data_type() or (is_bound and first.shape != new.shape):
            self.missed_one = True
            return output
        if first.shape != new.shape:  # In ORT's own memory, which a view of it keeps alive.
            output = ort.OrtValue.ortvalue_from_shape_and_type(first.shape, first.dtype.type)
        output.update_inplace(first)
        return output


def _digest(run: Run) -> bytes | None:
    """None when an input cannot be read."""
    digest = hashlib.blake2b()
    for name, value in sorted(run.feed().items()):
        if value is None:
            return None
        is_arrays = hasattr(value, "dtype") or (isinstance(value, list) and all(hasattr(one, "dtype") for one in value))
        digest.update(name.encode())
        for part in as_value(value).parts if is_arrays else ():
            digest.update(repr(part.shape).encode() + part.tobytes())
        digest.update(b"" if is_arrays else repr(value).encode())
    return digest.digest()
