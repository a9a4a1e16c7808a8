"""From ``app.py:make`` to a wrapper that is ready to be called, with its samples stored."""

from __future__ import annotations

import itertools
import os
import pickle
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.cases.graphs.files import read_model
from ortstress.cases.graphs.randomness import find_randomness, random_operators_in_ort_format
from ortstress.cases.inputs.readers import DEFAULT_FUNCTIONS, natural_order, read_samples
from ortstress.cases.inputs.requests import read_requests
from ortstress.config.functions import named_function
from ortstress.config.settings import Settings
from ortstress.errors import SetupError
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import Port, Refused, Signature
from ortstress.protocol.requests import PICKLE_PROTOCOL, Reply
from ortstress.protocol.wrappers import (
    MAX_SAMPLES,
    Address,
    CollectSamples,
    Function,
    Opened,
    OpenWrapper,
    Wrapper,
    WrapperRequest,
)
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death

_ARRAY_FILES = (".npz", ".npy", ".json", ".pb")
_FOREIGN_FRAME = re.compile(
    r'^  File "(?:<|.*[\\/](?:ortstress[\\/]worker|onnxruntime|(?:python3[.\dt]+|Lib)(?![\\/]\w+-packages))[\\/]).*\n',
    re.MULTILINE,
)
_STAND_IN = "input"


def open_wrapper(
    workers: WorkerPool, make: Function | Address, settings: Settings, device: SessionSpec | None
) -> tuple[Wrapper, Opened, int]:
    """And how many samples were given."""
    compare = named_function(settings.compare) if settings.compare else None
    if compare and compare.is_in_a_file and not Path(compare.source).is_file():
        raise SetupError(f"--compare {settings.compare}: there is no such file. Check the path.")
    # A test suite finds its modules through entries that pytest has added, which another interpreter must not get.
    search_path = tuple(filter(None, sys.path)) if workers.runtime.takes_our_packages else ()
    wrapper = Wrapper(make, str(Path.cwd()), search_path, str(workers.new_folder()), compare, device)
    opened = ask_of_users_code(workers, OpenWrapper(wrapper))
    return wrapper, opened, ask_of_users_code(workers, _request_for_samples(wrapper, opened, settings.inputs))


def ask_of_users_code(workers: WorkerPool, request: WrapperRequest[Reply | Refused]) -> Reply:
    """For their set-up, whose failures are no findings."""
    reply = workers.ask(request)
    if isinstance(reply, Death):
        details = f"{users_frames(reply.failure.stacks)}\n{reply.failure.log[-1500:]}".strip()
        raise SetupError(
            f"While your code was setting up, {reply.failure.message}. Run it alone to see why.\n{details}"
        )
    return accepted(workers, reply)


def users_frames(stacks: str) -> str:
    """Each thread that is in their code, without our frames, ORT's and Python's own."""
    threads = [_FOREIGN_FRAME.sub("", thread + "\n").strip() for thread in stacks.split("\n\n")]
    return "\n\n".join(thread for thread in threads if '  File "' in thread)


def accepted(workers: WorkerPool, reply: Reply | Refused) -> Reply:
    if not isinstance(reply, Refused):
        return reply
    lacks_a_package = "ModuleNotFoundError" in reply.message.rpartition("\n")[2]
    remedy = f"\nIt ran in {workers.runtime.python}. Give --python the interpreter that has your packages."
    raise SetupError(reply.message + (remedy if lacks_a_package else ""))


def random_outputs(model: Path) -> tuple[str, ...] | None:
    """Of a model that a wrapper has loaded. None where any output may be."""
    try:
        graph = read_model(model).model
    except SetupError:  # It was a temporary file, say. Testing it alone reports that.
        return ()
    if graph is None:
        return None if random_operators_in_ort_format(model.read_bytes()) else ()
    return find_randomness(graph).outputs


def _request_for_samples(wrapper: Wrapper, opened: Opened, inputs: Any) -> CollectSamples:
    if inputs is None and opened.has_samples and isinstance(wrapper.make, Function):
        return CollectSamples(wrapper, (replace(wrapper.make, name="samples"),))
    if inputs is None and opened.is_a_service:
        raise SetupError(
            "Nothing says which requests to send. Give --inputs requests.json or --inputs FILE.py:FUNCTION, with "
            'requests such as {"method": "POST", "url": "/predict", "json": [1, 2]}.'
        )
    if inputs is None and opened.parameters == ():
        return CollectSamples(wrapper, given=(pickle.dumps(()),))
    if inputs is None:
        assert isinstance(wrapper.make, Function)
        raise SetupError(
            f"Nothing says what to send to the callable. Add a function `samples` beside {wrapper.make.name} that "
            "yields each call's arguments, or give --inputs."
        )
    if not isinstance(inputs, str | os.PathLike):
        made = inputs() if callable(inputs) else inputs
        is_one = isinstance(made, Mapping | np.ndarray | bytes) or not isinstance(made, Iterable)
        return CollectSamples(wrapper, given=_pickled([made] if is_one else made))
    path = Path(inputs)
    if function := named_function(os.fspath(inputs)):
        if function.is_in_a_file and not Path(function.source).is_file():
            raise SetupError(f"--inputs {inputs}: there is no such file. Check the path.")
        return CollectSamples(wrapper, (function,))
    if path.suffix.lower() == ".py" and path.is_file():
        return CollectSamples(
            wrapper, tuple(Function(str(path.absolute()), one) for one in ("samples", *DEFAULT_FUNCTIONS))
        )
    samples = read_requests(path) if opened.is_a_service else _from_files(path, opened.parameters)
    return CollectSamples(wrapper, given=_pickled(samples))


def _pickled(samples: Iterable[Any]) -> tuple[bytes, ...]:
    stored = []
    for sample in itertools.islice(samples, MAX_SAMPLES + 1):
        try:
            stored.append(pickle.dumps(_for_any_numpy(sample), PICKLE_PROTOCOL))
        except Exception as error:
            raise SetupError(
                f"Sample {len(stored)} cannot be copied ({error}). Give arrays, text, bytes or paths."
            ) from None
    if not stored:
        raise SetupError("The inputs hold no sample. Give each call's arguments.")
    return tuple(stored)


class _AnyNumpy:
    """Unpickles as an array. numpy 2's own pickles name a module that the user's numpy 1 lacks."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        if array.dtype == object:
            return np.array, (array.tolist(), "O")
        return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))


def _for_any_numpy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _for_any_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_for_any_numpy, value))
    return _AnyNumpy(value) if type(value) is np.ndarray and not value.dtype.names else value


def _from_files(path: Path, parameters: tuple[str, ...] | None) -> list[Any]:
    """Arrays are read as for a model whose inputs are the parameters. Any other file is sent as its path."""
    files = sorted(path.rglob("*"), key=natural_order) if path.is_dir() else [path]
    files = [one for one in files if one.is_file() and not one.name.startswith((".", "~")) and one.name != "Thumbs.db"]
    if files and not any(one.suffix.lower() in _ARRAY_FILES for one in files):
        return [str(one.absolute()) for one in files]
    names = parameters or (_STAND_IN,)
    ports = tuple(Port(name, "tensor(float)", ()) for name in names)
    return [_as_arguments(one.values, names) for one in read_samples(path, Signature(ports, (), (), 0.0))]


def _as_arguments(values: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    arrays = {name: _as_array(value) for name, value in values.items()}
    if len(arrays) == 1 and list(arrays) == [names[0]]:
        return tuple(arrays.values())
    if arrays.keys() >= set(names):
        return arrays
    if len(arrays) == 1 or all(name == f"arr_{at}" for at, name in enumerate(arrays)):
        is_a_feed = len(arrays) == 1 and "feed" in names[0]
        return (arrays,) if is_a_feed else tuple(arrays.values())
    return (arrays,) if len(names) == 1 and names != (_STAND_IN,) else arrays


def _as_array(value: Any) -> Any:
    """JSON has lists where the callable expects arrays, and no word on their type."""
    try:
        array = np.array(value) if isinstance(value, list) else None
    except ValueError:  # Ragged.
        array = None
    if array is None or array.dtype.kind not in "bif":
        return value
    return array.astype(np.float32) if array.dtype.kind == "f" else array
