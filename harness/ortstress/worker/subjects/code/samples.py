"""Each call's arguments. They are kept pickled, so that every call gets a copy of its own to change."""

from __future__ import annotations

import inspect
import itertools
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ortstress.protocol.replies import UsersError
from ortstress.protocol.requests import PICKLE_PROTOCOL
from ortstress.protocol.wrappers import MAX_SAMPLES, CollectSamples
from ortstress.worker.subjects.code.files import FileWatch
from ortstress.worker.subjects.code.loading import UsersCode, as_the_users_error
from ortstress.worker.subjects.code.web import secrets
from ortstress.worker.subjects.code.web.exchange import Service

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
#: How many are made from a lone sample, as threads that all send the same would hide a mix-up.
_DERIVED = 3


def arguments_of(stored: bytes) -> Arguments:
    sample = pickle.loads(stored)
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return (tuple(sample), {}) if type(sample) is tuple else ((sample,), {})


def required_parameters(call: Callable[..., Any]) -> tuple[str, ...] | None:
    try:
        parameters = inspect.signature(call).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    required = tuple(one.name for one in named if one.default is one.empty)
    return required if required or not parameters else tuple(one.name for one in named[:1]) or None


def collect(request: CollectSamples, code: UsersCode, call: Callable[..., Any], files: FileWatch) -> int:
    stored = list(request.given) or _yielded(request, code)
    for number, one in enumerate(stored):
        with as_the_users_error(f"Unpickling sample {number}"):
            arguments = arguments_of(one)
        if isinstance(call, Service):
            secrets.remember(arguments[1])
            call.check(pickle.loads(one), number)
        else:
            _check_fit(call, arguments, number)
    count = len(stored)
    if count == 1 and not isinstance(call, Service):
        with files.watching():
            stored += _derived(stored[0], call)
    request.wrapper.samples_file.write_bytes(pickle.dumps(stored[:MAX_SAMPLES], PICKLE_PROTOCOL))
    return count


def _yielded(request: CollectSamples, code: UsersCode) -> list[bytes]:
    function, produce = next(((one, found) for one in request.functions if (found := code.find(one))), (None, None))
    if function is None or produce is None:
        wanted = request.functions[0]
        raise UsersError(f"{wanted.source} has no function {wanted.name}. Name yours: --inputs FILE.py:FUNCTION")
    stored = []
    with as_the_users_error(f"{function.name}()"):
        made = produce()
        is_one = isinstance(made, (str, bytes, Mapping, np.ndarray)) or not isinstance(made, Iterable)
        for sample in itertools.islice([made] if is_one else made, MAX_SAMPLES + 1) if made is not None else ():
            try:
                stored.append(pickle.dumps(sample, PICKLE_PROTOCOL))  # Now, as the next may refill its arrays.
            except Exception as error:
                raise UsersError(
                    f"Sample {len(stored)} of {function.name}() cannot be copied ({error}). "
                    "Yield arrays, text, bytes or paths, and open or wrap them inside your callable."
                ) from None
    if not stored:
        raise UsersError(f"{function.name}() yields no sample. Let it yield each call's arguments.")
    return stored


def _check_fit(call: Callable[..., Any], arguments: Arguments, number: int) -> None:
    try:
        signature = inspect.signature(call)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*arguments[0], **arguments[1])
    except TypeError as error:
        raise UsersError(
            f"Sample {number} does not fit the callable's parameters {signature}: {error}. A tuple is several "
            "arguments and a dict is keywords, so put a dict or tuple that is one argument into a tuple: (value,)"
        ) from None


def _derived(stored: bytes, call: Callable[..., Any]) -> list[bytes]:
    """Its arrays rolled, which keeps their values valid. One that the callable refuses is dropped."""

    def rolled(value: Any, steps: int) -> Any:
        if isinstance(value, dict):
            return {key: rolled(item, steps) for key, item in value.items()}
        if type(value) is tuple:
            return tuple(rolled(item, steps) for item in value)
        if not isinstance(value, np.ndarray) or not value.ndim:
            return value
        moved = np.roll(value, steps, -1)
        return (moved * (1 - steps / 8)).astype(value.dtype) if value.dtype.kind == "f" else moved

    accepted = []
    for steps in range(1, 1 + _DERIVED):
        other = pickle.dumps(rolled(pickle.loads(stored), steps), PICKLE_PROTOCOL)
        positional, keywords = arguments_of(other)
        try:
            call(*positional, **keywords)
        except Exception:
            continue
        accepted.append(other)
    return [one for one in dict.fromkeys(accepted) if one != stored]
