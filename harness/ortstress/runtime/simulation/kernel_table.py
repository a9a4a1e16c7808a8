"""The table from which the simulated device knows what a kernel's parameters are.

A line holds a kernel's symbol, its short name and its parameters, between tabs, and the lines are sorted.
A parameter is written ``<code><offset>:<bytes>:<detail>``:

    r, w   a pointer that is const, or is not
    R, W   a pointer to a table of such pointers
    n      numbers
    a      an array of numbers in ORT's TArray, with the size of an element as its detail
    c, d   a TArray of pointers that are const, or are not
    s      a struct, with a digit for every eight bytes: 1 if the code reads the first four, plus 2 for the others
    x      nothing that matters, such as an empty functor
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Iterable

from ortstress.runtime.simulation.machine_code import Kernel

_INNERMOST_TEMPLATE = re.compile(r"<[^<>]*>")
_NUMBER = re.compile(
    r"((un)?signed )?(char|short|int|long|long long)|bool|float|double|(\w+::)*(fast_divmod|DivMod<int>)"
)
_ARRAY = re.compile(r"onnxruntime::cuda::TArray<(.+), (\d+)>")


def kernel_table(kernels: Iterable[Kernel]) -> bytes:
    lines = {kernel.symbol: _line(kernel) for kernel in kernels}
    return "".join(sorted(lines.values())).encode()


def _line(kernel: Kernel) -> str:
    name, types = _signature(kernel.symbol)
    if len(types) != len(kernel.parameters):
        types = [""] * len(kernel.parameters)
    codes = [_code(kind, size) for kind, (_, size) in zip(types, kernel.parameters, strict=True)]
    read = kernel.offsets_read() if "s" in codes else None
    words = []
    for code, kind, (offset, size) in zip(codes, types, kernel.parameters, strict=True):
        detail = (
            _halves_read(offset, size, read) if code == "s" else _element_bytes(kind, size) if code in "acd" else ""
        )
        words.append(f"{code}{offset}:{size}:{detail}")
    return f"{kernel.symbol}\t{name}\t{' '.join(words)}\n"


def _code(kind: str, size: int) -> str:
    if pointer := re.fullmatch(r"(.*?)( const)?\*( const)?(\*)?", kind):
        return ("wr" if pointer[4] is None else "WR")[bool(pointer[2])]
    if array := _ARRAY.fullmatch(kind):
        code = {"r": "c", "w": "d", "n": "a"}.get(_code(array[1], 8), "s")
        return code if _element_bytes(kind, size) * int(array[2]) + 8 >= size else "s"
    # What is this small has no room for padding: an enum, a half, or a functor with one number.
    if _NUMBER.fullmatch(kind) or size in (2, 4):
        return "n"
    return "x" if size == 1 or kind.endswith("&") else "s"


def _element_bytes(array: str, size: int) -> int:
    """The count takes four bytes, or eight before elements that are aligned so."""
    capacity = int(array.rpartition(" ")[2].rstrip(">"))
    return (size - 8 if size > 8 and (size - 8) % (8 * capacity) == 0 else size - 4) // capacity


def _halves_read(offset: int, size: int, read: set[int] | None) -> str:
    starts = range(offset, offset + size, 8)
    return "".join(
        "3" if read is None else str((at in read) + 2 * (at + 4 in read and at + 4 < offset + size)) for at in starts
    )


def _signature(symbol: str) -> tuple[str, list[str]]:
    """A kernel's name without its namespaces and template arguments, and the types of its parameters."""
    text = _demangled(symbol).replace("(anonymous namespace)::", "")
    depth, ends, start = 0, [len(text) - 1], 0
    for at in range(len(text) - 1, 0, -1) if text.endswith(")") else ():
        depth += (text[at] in ")>") - (text[at] in "(<")
        if not depth:
            start = at
            break
        if depth == 1 and text[at] == ",":
            ends.insert(0, at)
    if not start:
        return symbol, []
    head = text[:start]
    while (shorter := _INNERMOST_TEMPLATE.sub("", head)) != head:
        head = shorter
    types = (text[before + 1 : end].strip() for before, end in zip([start, *ends], ends, strict=False))
    return re.split(r"::| ", head)[-1] or symbol, [kind.replace(" >", ">") for kind in types if kind]


def _demangled(symbol: str) -> str:
    demangle, free = _demangler()
    address = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    text = ctypes.string_at(address).decode() if address else symbol
    free(ctypes.c_void_p(address))
    return text


@functools.cache
def _demangler() -> tuple[ctypes._NamedFuncPointer, ctypes._NamedFuncPointer]:
    """C++'s runtime is wherever ORT runs, which c++filt is not."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    return demangle, ctypes.CDLL(None)["free"]
