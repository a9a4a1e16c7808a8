"""A thin binding to the C library in ORT's wheel (1.19 on), for what its Python binding cannot do.

The library is a second copy of the runtime, with the CPU provider. This file imports nothing of ortstress, so that
a bundle can carry it.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

#: The function table only grows, so asking for an old version works with every later release.
_API_VERSION = 16
_PATH: Any = ctypes.c_wchar_p if sys.platform == "win32" else c_char_p
_P = c_void_p
#: Name to slot in ``OrtApi`` and argument types. All but the last group return a status.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "CreateEnv": (3, c_int, c_char_p, _P),
    "DisableTelemetryEvents": (6, _P),
    "CreateSession": (7, _P, _PATH, _P, _P),
    "CreateSessionFromArray": (8, _P, _P, c_size_t, _P, _P),
    "Run": (9, _P, _P, _P, _P, c_size_t, _P, c_size_t, _P),
    "CreateSessionOptions": (10, _P),
    "SetOptimizedModelFilePath": (11, _P, _PATH),
    "SetSessionExecutionMode": (13, _P, c_int),
    "EnableProfiling": (14, _P, _PATH),
    "DisableMemPattern": (17, _P),
    "DisableCpuMemArena": (19, _P),
    "SetSessionLogSeverityLevel": (22, _P, c_int),
    "SetSessionGraphOptimizationLevel": (23, _P, c_int),
    "SetIntraOpNumThreads": (24, _P, c_int),
    "SetInterOpNumThreads": (25, _P, c_int),
    "SessionGetInputCount": (30, _P, _P),
    "SessionGetOutputCount": (31, _P, _P),
    "SessionGetInputTypeInfo": (33, _P, c_size_t, _P),
    "SessionGetOutputTypeInfo": (34, _P, c_size_t, _P),
    "SessionGetInputName": (36, _P, c_size_t, _P, _P),
    "SessionGetOutputName": (37, _P, c_size_t, _P, _P),
    "CreateTensorWithDataAsOrtValue": (49, _P, _P, c_size_t, _P, c_size_t, c_int, _P),
    "GetTensorMutableData": (51, _P, _P),
    "CastTypeInfoToTensorInfo": (55, _P, _P),
    "GetTensorElementType": (60, _P, _P),
    "GetDimensionsCount": (61, _P, _P),
    "GetDimensions": (62, _P, _P, c_size_t),
    "GetSymbolicDimensions": (63, _P, _P, c_size_t),
    "GetTensorTypeAndShape": (65, _P, _P),
    "CreateCpuMemoryInfo": (69, c_int, c_int, _P),
    "AllocatorFree": (76, _P, _P),
    "GetAllocatorWithDefaultOptions": (78, _P),
    "AddFreeDimensionOverride": (79, _P, c_char_p, c_int64),
    "SessionEndProfiling": (110, _P, _P, _P),
    "AddFreeDimensionOverrideByName": (124, _P, c_char_p, c_int64),
    "AddSessionConfigEntry": (130, _P, c_char_p, c_char_p),
    "SessionGetProfilingStartTimeNs": (146, _P, _P),
    "AddInitializer": (150, _P, c_char_p, _P),
    "CreatePrepackedWeightsContainer": (166, _P),
    "CreateSessionWithPrepackedWeightsContainer": (168, _P, _PATH, _P, _P, _P),
    "RegisterCustomOpsLibrary_V2": (228, _P, _PATH),
    #
    "GetErrorCode": (1, _P),
    "GetErrorMessage": (2, _P),
    "ReleaseStatus": (93, _P),
    "ReleaseSession": (95, _P),
    "ReleaseValue": (96, _P),
    "ReleaseTypeInfo": (98, _P),
    "ReleaseTensorTypeAndShapeInfo": (99, _P),
    "ReleaseSessionOptions": (100, _P),
}
_RETURNS: dict[str, Any] = {"GetErrorCode": c_int, "GetErrorMessage": c_char_p}
#: Those that the harness tells apart, in the Python binding's words.
_CODES = {2: "INVALID_ARGUMENT", 7: "INVALID_PROTOBUF", 9: "NOT_IMPLEMENTED", 10: "INVALID_GRAPH"}
#: numpy's types, at their numbers in ONNX.
DTYPES = (None, "f4", "u1", "i1", "u2", "i2", "i4", "i8", None, "?", "f2", "f8", "u4", "u8")
_LEVELS = {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_LAYOUT": 3}
_SETTERS: dict[str, Any] = {
    "intra_op_num_threads": lambda api, to, text: api.SetIntraOpNumThreads(to, int(text)),
    "inter_op_num_threads": lambda api, to, text: api.SetInterOpNumThreads(to, int(text)),
    "log_severity_level": lambda api, to, text: api.SetSessionLogSeverityLevel(to, int(text)),
    "execution_mode": lambda api, to, text: api.SetSessionExecutionMode(to, text == "ORT_PARALLEL"),
    "graph_optimization_level": lambda api, to, text: api.SetSessionGraphOptimizationLevel(to, _LEVELS.get(text, 99)),
    "enable_cpu_mem_arena": lambda api, to, text: text == "True" or api.DisableCpuMemArena(to),
    "enable_mem_pattern": lambda api, to, text: text == "True" or api.DisableMemPattern(to),
    "optimized_model_filepath": lambda api, to, text: api.SetOptimizedModelFilePath(to, _path(text)),
    "enable_profiling": lambda api, to, text: None,  # The prefix turns it on.
    "profile_file_prefix": lambda api, to, text: api.EnableProfiling(to, _path(text)),
}
FREE_DIMENSION_FUNCTIONS = {
    "free_dimension": "AddFreeDimensionOverrideByName",
    "free_dimension_denotation": "AddFreeDimensionOverride",
}
#: The attributes of Python's ``SessionOptions`` that this binding can set.
ATTRIBUTES = tuple(_SETTERS)


def find_library() -> Path | None:
    if chosen := os.environ.get("ORT_LIBRARY"):
        return Path(chosen)
    spec = importlib.util.find_spec("onnxruntime")
    folder = Path(spec.origin or "").parent / "capi" if spec else Path()
    names = ("libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll")
    return next((path for name in names for path in folder.glob(name)), None)


class Api:
    """Each function of ``_FUNCTIONS`` as an attribute, raising on a bad status."""

    def __init__(self) -> None:
        library = ctypes.CDLL(str(find_library()))
        library.OrtGetApiBase.restype = POINTER(c_void_p)
        get_table, get_version = library.OrtGetApiBase()[:2]
        self.table = ctypes.CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)(get_table)(_API_VERSION)
        self.version = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
        if not self.table:
            raise RuntimeError(f"its version is {self.version}, and the oldest that works is 1.{_API_VERSION}")
        for name, (slot, *arguments) in _FUNCTIONS.items():
            returns = None if name.startswith("Release") else _RETURNS.get(name, c_void_p)
            # Only the slow ones give up the GIL: for the rest, taking it back would cost more than the call.
            kind = ctypes.CFUNCTYPE if name == "Run" or "Session" in name else ctypes.PYFUNCTYPE
            function = kind(returns, *arguments)(self.table[slot])
            if returns is c_void_p:
                function.errcheck = lambda status, *_: self.check(status)  # type: ignore[assignment]
            setattr(self, name, function)
        self.environment = self.new("CreateEnv", 2, b"ortstress")
        self.DisableTelemetryEvents(self.environment)
        self.memory = self.new("CreateCpuMemoryInfo", 0, 0)
        self.allocator = self.new("GetAllocatorWithDefaultOptions")
        self.prepacked_container = self.new("CreatePrepackedWeightsContainer")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def check(self, status: int | None) -> None:
        if status:
            message = self.GetErrorMessage(status).decode(errors="replace")
            message = f"{_CODES.get(self.GetErrorCode(status), 'FAIL')} : {message}"
            self.ReleaseStatus(status)
            raise RuntimeError(message)

    def new(self, function: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """Call a function whose last argument receives its result."""
        result = kind()
        getattr(self, function)(*arguments, byref(result))
        return result.value

    def take_text(self, pointer: int) -> str:
        text = ctypes.string_at(pointer).decode(errors="replace")
        self.AllocatorFree(self.allocator, pointer)
        return text

    def take_array(self, value: int | None) -> Any:
        """A copy of a tensor, which is released."""
        info = self.new("GetTensorTypeAndShape", value)
        shape = (c_int64 * self.new("GetDimensionsCount", info, kind=c_size_t))()
        self.GetDimensions(info, shape, len(shape))
        array = np.empty(tuple(shape), DTYPES[self.new("GetTensorElementType", info, kind=c_int)])
        if array.size:
            ctypes.memmove(array.ctypes.data, self.new("GetTensorMutableData", value), array.nbytes)
        self.ReleaseTensorTypeAndShapeInfo(info)
        self.ReleaseValue(value)
        return array


_FIRST_USE = threading.RLock()
_api = functools.cache(Api)


def api() -> Api:
    with _FIRST_USE:
        return _api()


def element_type(dtype: Any) -> int:
    return next(number for number, name in enumerate(DTYPES) if name and np.dtype(name) == dtype)


def _path(text: str) -> Any:
    return text if sys.platform == "win32" else text.encode(errors="surrogateescape")


def _names(names: Sequence[str]) -> Any:
    return (c_char_p * len(names))(*(name.encode() for name in names))


class Tensors:
    """ORT's view of some arrays, by name. It keeps them alive, as ORT does not."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays, self.names = dict(arrays), _names(list(arrays))
        self.values = (c_void_p * len(arrays))(*map(self._view, arrays.values()))
        for value in self.values:
            weakref.finalize(self, api().ReleaseValue, value)

    @staticmethod
    def _view(array: Any) -> Any:
        layout = (array.nbytes, (c_int64 * array.ndim)(*array.shape), array.ndim, element_type(array.dtype))
        return api().new("CreateTensorWithDataAsOrtValue", api().memory, array.ctypes.data, *layout)


class Session:
    """Answers to as much of ``InferenceSession`` as ortstress uses."""

    def __init__(
        self,
        model: Any,
        options: Mapping[str, str],
        custom_ops: Sequence[str] = (),
        initializers: Mapping[str, Any] | None = None,
        *,
        share_prepacked: bool = False,
    ) -> None:
        """``model`` is a path, or an array of the model's bytes that ORT may go on using."""
        c = api()
        self._kept = model, Tensors(initializers or {})
        settings = c.new("CreateSessionOptions")
        try:
            for key, text in options.items():
                prefix, _, dimension = key.partition(".")
                if prefix in FREE_DIMENSION_FUNCTIONS:
                    getattr(c, FREE_DIMENSION_FUNCTIONS[prefix])(settings, dimension.encode(), int(text))
                elif "." in key:
                    c.AddSessionConfigEntry(settings, key.encode(), text.encode())
                else:
                    _SETTERS[key](c, settings, text)
            for library in custom_ops:
                c.RegisterCustomOpsLibrary_V2(settings, _path(library))
            for name, value in zip(self._kept[1].names, self._kept[1].values):
                c.AddInitializer(settings, name, value)
            if not isinstance(model, str):
                self.handle = c.new("CreateSessionFromArray", c.environment, model.ctypes.data, model.nbytes, settings)
            elif share_prepacked:
                create = "CreateSessionWithPrepackedWeightsContainer"
                self.handle = c.new(create, c.environment, _path(model), settings, c.prepacked_container)
            else:
                self.handle = c.new("CreateSession", c.environment, _path(model), settings)
        finally:
            c.ReleaseSessionOptions(settings)
        weakref.finalize(self, c.ReleaseSession, self.handle)
        numbers = range(c.new("SessionGetOutputCount", self.handle, kind=c_size_t))
        self._outputs = [c.take_text(c.new("SessionGetOutputName", self.handle, n, c.allocator)) for n in numbers]
        self.output_names = _names(self._outputs)

    def get_outputs(self) -> list[Any]:
        return [SimpleNamespace(name=name) for name in self._outputs]

    def ports(self, side: str) -> Iterator[Any]:
        """The inputs or outputs as the Python binding describes them. ``side`` is "Input" or "Output"."""
        c = api()
        for number in range(c.new(f"SessionGet{side}Count", self.handle, kind=c_size_t)):
            name = c.take_text(c.new(f"SessionGet{side}Name", self.handle, number, c.allocator))
            info = c.new(f"SessionGet{side}TypeInfo", self.handle, number)
            tensor = c.new("CastTypeInfoToTensorInfo", info)
            dtype = dict(enumerate(DTYPES)).get(c.new("GetTensorElementType", tensor, kind=c_int)) if tensor else None
            if dtype is None:
                raise RuntimeError(
                    f"NOT_IMPLEMENTED: {name!r} is no numeric tensor, and the C API is driven with those only"
                )
            rank = c.new("GetDimensionsCount", tensor, kind=c_size_t)
            sizes, symbols = (c_int64 * rank)(), (c_char_p * rank)()
            c.GetDimensions(tensor, sizes, rank)
            c.GetSymbolicDimensions(tensor, symbols, rank)
            shape = [size if size >= 0 else (symbol or b"").decode() or None for size, symbol in zip(sizes, symbols)]
            c.ReleaseTypeInfo(info)
            element = {"f4": "float", "f8": "double"}.get(dtype, np.dtype(dtype).name)
            yield SimpleNamespace(name=name, type=f"tensor({element})", shape=shape)

    def run(self, names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
        inputs, asked = Tensors(feed), _names(names or self._outputs)
        values = (c_void_p * len(asked))()
        api().Run(self.handle, None, inputs.names, inputs.values, len(feed), asked, len(asked), values)
        return [api().take_array(value) for value in values]

    def get_profiling_start_time_ns(self) -> int:
        return int(api().new("SessionGetProfilingStartTimeNs", self.handle, kind=c_uint64))

    def end_profiling(self) -> str:
        return api().take_text(api().new("SessionEndProfiling", self.handle, api().allocator))
