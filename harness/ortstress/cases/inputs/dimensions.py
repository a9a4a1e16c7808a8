"""From a signature with free dimensions to concrete shapes."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ortstress.cases.graphs.agreement import is_unnamed
from ortstress.cases.graphs.hints import Hints
from ortstress.cases.inputs.expressions import evaluate
from ortstress.cases.inputs.ports import dtype_of, show
from ortstress.cases.inputs.values import roles_of
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.replies import Port

#: One input of float32 at this size is 1 GiB, and a case holds dozens of them.
MAX_ELEMENTS = 1 << 28
#: A larger one is more likely our misreading of the graph than what the model needs.
_LARGEST_STRIDE = 2048
Range = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """A guess at how the free dimensions relate. The defaults suit most models."""

    #: Treat a batch as any other axis, for models whose first axis is no batch.
    all_equal: bool = False
    single_batch: bool = False
    #: One new token at a time, as decoders with a cache may demand.
    single_step: bool = False
    empty_cache: bool = False
    #: The cache is a buffer that also holds the new steps, as writing it in place demands.
    cache_has_room: bool = False
    #: Free axes that turned out to take only one size, with that size.
    held: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Size:
    """One point on the ladder of sizes."""

    #: The size of an ordinary free axis, such as a sequence length or a height.
    extent: int
    batch: int = 2
    #: Where in the ranges of ``--shape``, from 0 to 1.
    position: float = 0.5


def parse_shapes(given: Mapping[str, str], ports: Sequence[Port]) -> dict[str, list[Range]]:
    by_name = {port.name: port for port in ports}
    parsed = {}
    for name, text in given.items():
        if name not in by_name:
            raise SetupError(
                f"--shape {name}: the model has no such input.{did_you_mean(name, by_name)} "
                f"Its inputs are: {', '.join(by_name)}."
            )
        parsed[name] = ranges = parse_ranges(name, text)
        dims = by_name[name].dims
        fixed = [(dim, span) for dim, span in zip(dims, ranges, strict=False) if isinstance(dim, int) and dim >= 0]
        if (dims and len(dims) != len(ranges)) or any(span != (dim, dim) for dim, span in fixed):
            raise SetupError(
                f"--shape {name}={text} does not fit the model, where {name} is {show(by_name[name])}. "
                "Give every axis, and change only the free ones."
            )
    return parsed


def parse_ranges(name: str, text: str) -> list[Range]:
    ranges = []
    for part in filter(None, re.split(r"\s*[,x]\s*", text.strip("[]() "))):
        found = re.fullmatch(r"([0-9]{1,12})(?:\s*\.\.\s*([0-9]{1,12}))?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise SetupError(
                f"--shape {name}={text}: {part!r} is neither a size nor a rising range. "
                f"Write it like {name}=1..8,3,224,224."
            )
        ranges.append((int(found[1]), int(found[2] or found[1])))
    if math.prod(high for _, high in ranges) > MAX_ELEMENTS:
        raise SetupError(f"--shape {name}={text} is past the limit of {MAX_ELEMENTS:,} elements. Give smaller sizes.")
    return ranges


class Dimensions:
    """A model's free dimensions, sorted by what they seem to be. Axes that share a name share a size."""

    def __init__(self, ports: Sequence[Port], hints: Hints, given: Mapping[str, Sequence[Range]]) -> None:
        self.axes: dict[str, list[int | str]] = {}
        self._uses: dict[str, list[tuple[Port, int]]] = defaultdict(list)
        self._ranges: dict[str, Range] = {}
        self._given = given
        # Half for the cache, and half for the new steps.
        self._longest = max(1, hints.positions // 2) if hints.positions else MAX_ELEMENTS
        for port in ports:
            dims = port.dims or (None,) * len(given.get(port.name, ()))
            self.axes[port.name] = [_axis(port, axis, dim) for axis, dim in enumerate(dims)]
        self._followers = {one for one, (name, axis) in hints.follows.items() if self.axes.get(name, [])[axis:]}
        for name, axis in self._followers:
            leader, position = hints.follows[name, axis]
            if self.axes.get(name, [])[axis:]:
                self.axes[name][axis] = self.axes[leader][position]
        for port in ports:
            axes = self.axes[port.name]
            for axis, symbol in enumerate(axes):
                if isinstance(symbol, int):
                    continue
                self._uses[symbol].append((port, axis))
                demanded = hints.sizes.get((port.name, axis)) or hints.sizes.get((port.name, axis - len(axes)))
                if port.name in given:
                    self._ranges[symbol] = given[port.name][axis]
                elif demanded:
                    self._ranges.setdefault(symbol, (demanded, demanded))
        self._caches = {symbol for symbol in self._uses if self._is_cache(symbol, hints)}
        masks = {name for name, role in roles_of(ports, hints).items() if role.kind == "mask"}
        self._totals = {symbol for symbol in self._uses if self._is_total(symbol, masks)}
        others = [symbol for symbol in self._uses if symbol not in self._totals | self._caches]
        self.batches = {symbol for symbol in others if self._is_batch(symbol)}
        self._ordinary = [symbol for symbol in others if symbol not in self.batches]
        #: Each ordinary axis is a multiple of its unit.
        self.units = {symbol: self._stride(symbol, hints) for symbol in self._ordinary if symbol not in self._ranges}
        self.unit = max(self.units.values(), default=1)

    @property
    def free(self) -> list[str]:
        return [symbol for symbol in self._uses if symbol not in self._ranges]

    @property
    def only_batches(self) -> bool:
        """No other axis is free, so a batch has to carry the size."""
        return set(self.free) <= self.batches

    @property
    def has_cache(self) -> bool:
        return bool(self._caches)

    def _stride(self, symbol: str, hints: Hints) -> int:
        spatial = [(port.name, axis) for port, axis in self._uses[symbol] if dtype_of(port).kind == "f"]
        strides = (hints.strides.get((name, one), 1) for name, axis in spatial for one in (axis, -1))
        return max((stride for stride in strides if stride <= _LARGEST_STRIDE), default=1)

    def _is_cache(self, symbol: str, hints: Hints) -> bool:
        if "+" in symbol or "total" in symbol.lower() or any(axis == 0 for _, axis in self._uses[symbol]):
            return False
        names = (port.name for port, _ in self._uses[symbol])
        return "past" in symbol.lower() or all(name in hints.caches or _names_a_cache(name) for name in names)

    def _is_total(self, symbol: str, masks: set[str]) -> bool:
        """The length of the cache and the new tokens together."""
        only_in_masks = all(axis > 0 and port.name in masks for port, axis in self._uses[symbol])
        return bool(self._caches) and ("+" in symbol or "total" in symbol.lower() or only_in_masks)

    def _is_batch(self, symbol: str) -> bool:
        named = [other for other in self._uses if "batch" in other.lower()]
        return (
            symbol in named
            if named
            else all(axis == 0 for port, axis in self._uses[symbol] if (port.name, axis) not in self._followers)
        )

    def resolve(self, layout: Layout, size: Size) -> tuple[dict[str, tuple[int, ...]], int, int]:
        """Every input's shape, the number of new steps, and that number together with the cache's."""
        sizes = {symbol: _within(span, size.position) for symbol, span in self._ranges.items()}
        sizes.update(layout.held)
        wanted = min(size.extent, self._longest)
        extent = self.unit * math.ceil(wanted / self.unit)
        for symbol, unit in self.units.items():
            sizes.setdefault(symbol, 1 if layout.single_step else unit * math.ceil(wanted / unit))
        # A batch carries the size when no other axis can.
        carries = layout.all_equal or self.only_batches
        for symbol in self.batches:
            sizes.setdefault(symbol, 1 if layout.single_batch else size.extent if carries else size.batch)
        for symbol in self._caches:
            sizes.setdefault(symbol, 0 if layout.empty_cache else extent)
        steps = min((sizes[symbol] for symbol in self._ordinary), default=0)
        total = (steps or 1) + max((sizes[symbol] for symbol in self._caches), default=0)
        if layout.cache_has_room:
            sizes.update({symbol: total for symbol in self._caches if symbol not in self._ranges})
            total = min(total, max((sizes[symbol] for symbol in self._caches), default=total))
        for symbol in self._totals:
            total = sizes.setdefault(symbol, total)
        # A total is left out: exporters write "past + 1" for it, however many new steps there are.
        for symbol in set(self.free) - self._totals:
            sizes[symbol] = evaluate(symbol, lambda name: sizes.get(name, extent)) or sizes[symbol]
        shapes = {
            name: tuple(axis if isinstance(axis, int) else sizes[axis] for axis in axes)
            for name, axes in self.axes.items()
        }
        shapes.update(
            {name: tuple(_within(span, size.position) for span in spans) for name, spans in self._given.items()}
        )
        if not steps:  # The sequence axis is fixed, or it is what we took for a batch.
            main = max(shapes.values(), key=math.prod, default=())
            steps = (main[-2] if len(main) > 2 else main[-1]) if main else 1
            total = total if self._caches else steps
        return shapes, steps, total


def _axis(port: Port, axis: int, dim: int | str | None) -> int | str:
    if isinstance(dim, int) and dim >= 0:
        return dim
    return f"{port.name}[{axis}]" if is_unnamed(dim) else str(dim)


def _names_a_cache(name: str) -> bool:
    return "past" in name.lower() or "cache" in name.lower()


def _within(span: Range, position: float) -> int:
    return round(span[0] + position * (span[1] - span[0]))
