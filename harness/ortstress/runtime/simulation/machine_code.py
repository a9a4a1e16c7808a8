"""The GPU code in a library: each kernel's parameters, and which words of them its instructions read."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import lz4.block
import numpy as np
import zstandard

from ortstress.runtime.simulation.elf import sections

_FAT_BINARY = b"\x50\xed\x55\xba\x01\x00\x10\x00"
#: An ELF file whose machine is a GPU. Kernels that are loaded at run time lie about like that.
_BARE_CODE = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)
_MACHINE_CODE, _ZSTANDARD = 2, b"\x28\xb5\x2f\xfd"
#: In a kernel's ``.nv.info``: where its parameters begin, and one parameter in the old form and in the new.
_PARAMETER_BANK, _PARAMETER, _LARGE_PARAMETER, _HAS_LENGTH = 0x0A, 0x17, 0x45, 4
#: The generations whose instructions we can read, by compute capability.
_READABLE = range(70, 91)
_CONSTANT_FORMS, _LOADS_OF_CONSTANTS, _WHOLE_WORD = (3, 5), (0xAB9, 0xB82), 4


@dataclass(frozen=True)
class Kernel:
    symbol: str
    #: The offset and the size of each.
    parameters: tuple[tuple[int, int], ...]
    _code: bytes | None
    _first_parameter: int

    def offsets_read(self) -> set[int] | None:
        """Of the four-byte words that some instruction takes whole from the parameters. None when that is unknown."""
        if self._code is None:
            return None
        low, high = np.frombuffer(self._code, np.uint64).reshape(-1, 2).astype(np.int64).T
        opcode = low & 0xFFF
        # A narrower load is of a flag, whose neighbours are padding.
        is_whole = ~np.isin(opcode, _LOADS_OF_CONSTANTS) | ((high >> 9 & 7) >= _WHOLE_WORD)
        is_parameter = np.isin(opcode >> 9, _CONSTANT_FORMS) & (low >> 54 & 31 == 0) & is_whole
        return set((4 * (low[is_parameter] >> 40 & 0x3FFF) - self._first_parameter).tolist())


def kernels_in(library: mmap.mmap, capability: int) -> Iterator[Kernel]:
    start = 0
    while (found := library.find(_FAT_BINARY, start)) >= 0:
        yield from _bare_kernels(library, start, found)
        start = found + 16 + struct.unpack_from("<Q", library, found + 8)[0]
        generations = dict(_entries(library, found + 16, min(start, len(library))))
        # Every generation lays the parameters out alike, but a kernel's body may be empty in an older one.
        suitable = [one for one in generations if one in _READABLE and one <= capability]
        if generations:
            chosen = max(suitable) if suitable else min(generations)
            yield from _kernels(_unpacked(library, generations[chosen]), 0, is_readable=chosen in _READABLE)
    yield from _bare_kernels(library, start, len(library))


def _bare_kernels(library: mmap.mmap, start: int, end: int) -> Iterator[Kernel]:
    for found in _BARE_CODE.finditer(library, start, end):
        generation = library[found.start() + 48]  # The low byte of the header's flags.
        yield from _kernels(library, found.start(), is_readable=generation in _READABLE)


def _entries(library: mmap.mmap, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The compute capability and the position of each piece of machine code in a fat binary."""
    while start + 64 <= end:
        kind, _, header, size, _, _, _, generation = struct.unpack_from("<HHIQIIII", library, start)
        if kind == _MACHINE_CODE:
            yield generation, start
        start += max(64, header) + size


def _unpacked(library: mmap.mmap, entry: int) -> bytes:
    header, size, packed = struct.unpack_from("<IQI", library, entry + 4)
    data, whole = (
        library[entry + header : entry + header + (packed or size)],
        struct.unpack_from("<Q", library, entry + 56)[0],
    )
    if data.startswith(_ZSTANDARD):
        return zstandard.decompress(data, whole)
    return bytes(lz4.block.decompress(data, uncompressed_size=whole)) if packed else data


def _kernels(image: bytes | mmap.mmap, start: int, *, is_readable: bool) -> Iterator[Kernel]:
    found = sections(image, start)
    for name, where in found.items():
        symbol = name.removeprefix(b".nv.info.")
        if symbol == name or b".text." + symbol not in found:
            continue
        parameters, first = {}, 0
        for attribute, value in _attributes(image[where]):
            if attribute in (_PARAMETER, _LARGE_PARAMETER):
                ordinal, offset, bits = struct.unpack_from("<HHI", value, 4)
                parameters[ordinal] = offset, bits >> 18 if attribute == _PARAMETER else bits & 0xFFFF
            elif attribute == _PARAMETER_BANK:
                first = struct.unpack_from("<H", value, 4)[0]
        code = image[found[b".text." + symbol]] if is_readable else None
        yield Kernel(symbol.decode(), tuple(parameters[ordinal] for ordinal in sorted(parameters)), code, first)


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        end = at + 4 + (length if form == _HAS_LENGTH else 0)
        yield attribute, info[at + 4 : end]
        at = end
