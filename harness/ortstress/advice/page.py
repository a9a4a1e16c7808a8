"""Advice as a table's cells, and as an HTML page that stands alone."""

from __future__ import annotations

import math
from typing import Any

import jinja2

from ortstress.advice.data import Advice, Costs, ModelAdvice

HEADINGS = ("calls/s", "spread", "p50 ms", "p99 ms", "load MiB", "+session", "peak MiB", "threads", "load s")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 400, 60, 820, 24, 360
_LABEL_WIDTH, _LABEL_HEIGHT = 17, 12


def cells(costs: Costs) -> tuple[str, ...]:
    spread = (max(costs.throughputs) - min(costs.throughputs)) / 2 / costs.throughput
    return (
        _figure(costs.throughput),
        f"±{spread:.0%}" if len(costs.throughputs) > 1 else "-",
        _figure(costs.p50_ms),
        _figure(costs.p99_ms),
        f"{costs.load_mib:,.0f}",
        "-" if costs.extra_session_mib is None else f"{costs.extra_session_mib:,.1f}",
        f"{costs.peak_mib:,.0f}" + (f" + {costs.gpu_mib:,.0f} GPU" if costs.gpu_mib else ""),
        str(costs.os_threads),
        f"{costs.load_seconds:.2f}",
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def render_page(advice: Advice) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ortstress.advice"), autoescape=True, trim_blocks=True)
    return templates.get_template("page.html.j2").render(
        advice=advice, charts=list(map(_chart, advice.models)), headings=HEADINGS, cells=cells
    )


def _chart(model: ModelAdvice) -> dict[str, Any]:
    rows = [(number, row, row.costs) for number, row in enumerate(model.arrangements, 1) if row.costs]
    if not rows:
        return {"points": []}
    octaves = [math.log2(max(1.0, costs.peak_mib)) for *_, costs in rows]
    low, high = math.floor(min(octaves) - 0.1), math.ceil(max(octaves) + 0.1)
    fastest = max(max(costs.throughputs) for *_, costs in rows)
    magnitude = 10 ** math.floor(math.log10(fastest / 4))
    step = next(size * magnitude for size in (1, 2, 5, 10) if 6 * size * magnitude >= fastest)
    steps = math.ceil(fastest / step)

    def x(octave: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * (octave - low) / (high - low))

    def y(throughput: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * throughput / float(steps * step))

    places = [(x(octave), y(costs.throughput)) for octave, (*_, costs) in zip(octaves, rows, strict=True)]
    taken = [(across - 5, down) for across, down in places]
    points = []
    for (across, down), (number, row, costs) in zip(places, rows, strict=True):
        label = across + 8
        while any(
            -_LABEL_WIDTH < other - label < _LABEL_WIDTH and other != across - 5 and abs(at - down) < _LABEL_HEIGHT
            for other, at in taken
        ):
            label += 4
        taken.append((label, down))
        chosen = row.name == model.recommendation.arrangement
        kind = "pick" if chosen else "safe" if row.verdict == "clean" else "unsafe"
        bar = {"low": y(min(costs.throughputs)), "high": y(max(costs.throughputs))}
        points.append(
            {"number": number, "name": row.name, "x": across, "y": down, "label_x": label, "kind": kind, **bar}
        )
    frame = {"width": _WIDTH, "height": _HEIGHT, "left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM}
    return {
        **frame,
        "points": points,
        "x_ticks": [(x(octave), f"{2.0**octave:,g}") for octave in range(low, high + 1)],
        "y_ticks": [(y(number * step), _figure(number * step)) for number in range(steps + 1)],
    }
