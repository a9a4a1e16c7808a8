"""The little of ELF that the simulated device needs: reading sections, and writing a library with no compiler."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence

_HEADER, _SEGMENT, _SECTION = (
    struct.Struct("<16sHHIQQQIHHHHHH"),
    struct.Struct("<IIQQQQQQ"),
    struct.Struct("<IIQQQQIIQQ"),
)
_SYMBOL, _PAGE = struct.Struct("<IBBHQQ"), 4096
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_NEEDED, _HASH, _STRINGS, _SYMBOLS, _RELOCATIONS, _SONAME, _RUNPATH = 1, 4, 5, 6, 7, 14, 29
_RELOCATION_BYTES, _RELOCATION_SIZE, _STRING_BYTES, _SYMBOL_SIZE = 8, 9, 10, 11
_GLOBAL_FUNCTION, _ADDRESS_OF_SYMBOL = 0x12, 6
_JUMP = struct.Struct("<3si2si3x")


def sections(image: bytes | mmap.mmap, start: int = 0) -> dict[bytes, slice]:
    """Where each lies in ``image``. A wheel has 100,000 of them, which takes a general parser too long."""
    header = _HEADER.unpack_from(image, start)
    table, count, names_at = start + header[6], header[12], header[13]
    rows = list(_SECTION.iter_unpack(image[table : table + count * _SECTION.size]))
    if not rows:
        return {}
    names = image[start + rows[names_at][4] : start + rows[names_at][4] + rows[names_at][5]]
    return {
        names[name : names.index(b"\0", name)]: slice(start + offset, start + offset + size)
        for name, _, _, _, offset, size, *_ in rows
    }


def forwarding_library(soname: str, needed: Sequence[str], functions: Sequence[str] = (), handler: str = "") -> bytes:
    """A library for x86-64 that loads those ``needed`` beside it, and whose ``functions`` call ``handler(name)``."""
    texts = ["", soname, "$ORIGIN", handler, *needed, *functions]
    strings = "".join(f"{text}\0" for text in texts).encode()
    at = {text: strings.index(f"\0{text}\0".encode()) + 1 for text in texts if text}
    names = [handler, *functions] if functions else []
    # One bucket, whose chain holds every function.
    chain = [0, 0, *range(3, len(names) + 1), 0] if functions else [0]
    hash_table = struct.pack(f"<{3 + len(chain)}I", 1, len(chain), 2 if functions else 0, *chain)

    dynamic_at = _HEADER.size + 4 * _SEGMENT.size
    slot_at = dynamic_at + 16 * (len(needed) + 11)
    relocation_at, symbols_at = slot_at + 8, slot_at + 32
    hash_at = symbols_at + _SYMBOL.size * (1 + len(names))
    strings_at = hash_at + len(hash_table)
    code_at = -(-(strings_at + len(strings)) // _PAGE) * _PAGE
    starts = [code_at + _JUMP.size * position for position in range(len(functions))]
    # lea rdi, [name]; jmp [slot]
    code = b"".join(
        _JUMP.pack(b"\x48\x8d\x3d", strings_at + at[name] - start - 7, b"\xff\x25", slot_at - start - 13)
        for name, start in zip(functions, starts, strict=True)
    ).ljust(_JUMP.size, b"\0")
    symbols = bytes(_SYMBOL.size) + b"".join(
        _SYMBOL.pack(at[name], _GLOBAL_FUNCTION, 0, int(bool(start)), start, 0)
        for name, start in zip(names, [0, *starts], strict=False)
    )
    entries = [
        *((_NEEDED, at[name]) for name in needed),
        *((_SONAME, at[soname]), (_RUNPATH, at["$ORIGIN"]), (_HASH, hash_at)),
        *((_STRINGS, strings_at), (_STRING_BYTES, len(strings)), (_SYMBOLS, symbols_at), (_SYMBOL_SIZE, _SYMBOL.size)),
        *((_RELOCATIONS, relocation_at), (_RELOCATION_BYTES, 24 * bool(functions)), (_RELOCATION_SIZE, 24), (0, 0)),
    ]
    parts = [
        _HEADER.pack(b"\x7fELF\2\1\1", 3, 62, 1, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 4, 0, 0, 0),
        _SEGMENT.pack(_LOAD, 6, 0, 0, 0, code_at, code_at, _PAGE),
        _SEGMENT.pack(_LOAD, 5, code_at, code_at, code_at, len(code), len(code), _PAGE),
        _SEGMENT.pack(_DYNAMIC, 6, dynamic_at, dynamic_at, dynamic_at, slot_at - dynamic_at, slot_at - dynamic_at, 8),
        _SEGMENT.pack(_STACK, 6, 0, 0, 0, 0, 0, 16),
        *(struct.pack("<QQ", *entry) for entry in entries),
        struct.pack("<QQIIq", 0, slot_at, _ADDRESS_OF_SYMBOL, 1, 0),
        symbols,
        hash_table,
        strings,
    ]
    return b"".join(parts).ljust(code_at, b"\0") + code
