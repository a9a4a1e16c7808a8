"""The detection benchmark's tables and plot."""

import math
import statistics
from collections import Counter

from trials import OURS, TOOLS

_MARKERS = "ovsD^"
_FINDINGS = ("race", "serial-fault")
_LEGEND = (
    "A trial is one tool on one subject with one seed. A cell counts trials, and where it has a time, "
    "that is the median time to the first failure in the trials that found the fault."
)


def report(rows, plot_path):
    def of(part):
        return [row for row in rows if row["part"] == part]

    races, look_alikes = of("races"), of("look-alikes")
    groups = {
        "All planted races": races,
        "All held-out races": _by(races, held_out=True),
        **{
            f"Races {window}{', held out' * held_out}": [
                row for row in races if (bool(row["window_ns"]), row["held_out"]) == (wide, held_out)
            ]
            for wide, window in ((True, "with a window"), (False, "of a few instructions"))
            for held_out in (False, True)
        },
        "Real defects": of("real"),
        "Window family": of("windows"),
    }
    summary = [(name, group, _found) for name, group in groups.items()]
    summary += [
        ("Correct twins called faulty", of("twins"), _alarms),
        ("Sound look-alikes called faulty", [row for row in look_alikes if row["right"] not in _FINDINGS], _alarms),
        ("Serial faults blamed on threads", [row for row in look_alikes if row["right"] in _FINDINGS], _blamed),
    ]
    hunted = [*races, *of("real"), *of("windows")]
    names = dict.fromkeys(row["subject"] for row in hunted)
    each = [(name, [row for row in hunted if row["subject"] == name], _found) for name in names]
    tools = [tool for tool in TOOLS if _by(rows, tool=tool)]
    parts = (_LEGEND, _table(summary, tools), _extent(rows, tools), _table(each, tools), _calls(look_alikes))
    text = "\n\n".join(filter(None, parts))
    if of("windows"):
        _plot(of("windows"), plot_path)
        text += f"\n\n![The time to the first failure, by window]({plot_path.name})"
    return text


def code_report(rows):
    races, twins = _by(rows, part="code"), _by(rows, part="code-twins")
    kinds = (("tuned", False), ("held out", True))
    summary = [(f"Races, {kind}", _by(races, held_out=held_out), _found) for kind, held_out in kinds]
    summary += [(f"Twins blamed, {kind}", _by(twins, held_out=held_out), _alarms) for kind, held_out in kinds]
    summary += [
        (f"{name} without a verdict", group, _undecided) for name, group in (("Races", races), ("Twins", twins))
    ]
    each = [
        (name + ", held out" * held_out, _by(group, subject=name), _with_the_undecided(cell))
        for group, cell in ((races, _found), (twins, _alarms))
        for name, held_out in dict.fromkeys((row["subject"], row["held_out"]) for row in group)
    ]
    tools, racy = list(dict.fromkeys(row["tool"] for row in rows)), len({row["subject"] for row in races})
    tables = _table(summary, tools), _extent(rows, tools, "code"), _table(each[:racy], tools)
    blamed = _table(each[racy:], tools)
    return "\n\n".join(filter(None, (_LEGEND, *tables, blamed and "Twins blamed:", blamed)))


def _extent(rows, tools, part="races"):
    """What each column rests on, and how much the result owes to the seed."""
    lines = []
    for tool in tools:
        own = _by(rows, tool=tool)
        seeds, races = sorted({row["seed"] for row in own}), _by(own, part=part)
        line = f"- {tool}: {own[0]['budget']:g} s a trial"
        if races:
            found = ", ".join(str(sum(map(_is_found, _by(races, seed=seed)))) for seed in seeds)
            line += f"; planted races found with each seed, out of {len({row['subject'] for row in races})}: {found}"
        lines.append(f"{line}.")
    return "\n".join(lines)


def _table(lines, tools):
    text = [f"| | {' | '.join(tools)} |", "|---" * (1 + len(tools)) + "|"]
    for name, rows, cell in lines:
        if rows:
            text.append(f"| {name} | {' | '.join(cell(_by(rows, tool=tool)) for tool in tools)} |")
    return "\n".join(text) if any(rows for _, rows, _ in lines) else ""


def _by(rows, **wanted):
    return [row for row in rows if wanted.items() <= row.items()]


def _is_found(row):
    """ortstress must name the right verdict. A peer has only to fail."""
    return row["said"] == row["right"] if row["tool"] in OURS else row["said"] in _FINDINGS


def _found(rows):
    times = [row["seconds"] for row in rows if _is_found(row)]
    return f"{len(times)}/{len(rows)}" + (f", {statistics.median(times):.2f} s" if times else "")


def _alarms(rows):
    return f"{sum(row['said'] in _FINDINGS for row in rows)}/{len(rows)}"


def _blamed(rows):
    return f"{sum(row['said'] == 'race' for row in rows)}/{len(rows)}"


def _undecided(rows):
    """Such as a subject that a tool cannot run, which is neither a find nor a false alarm."""
    counts = Counter(row["said"] for row in rows if row["said"] not in (*_FINDINGS, "clean"))
    return ", ".join(f"{count} {said}" for said, count in sorted(counts.items())) or "0"


def _with_the_undecided(cell):
    return lambda rows: f"{cell(rows)} ({_undecided(rows)})".removesuffix(" (0)")


def _calls(rows):
    """Over all of ortstress's default scenarios, with its preparation and golden runs inside the time."""
    lines = []
    for name in dict.fromkeys(row["subject"] for row in rows if row["right"] == "clean"):
        ours, theirs = (
            sum(row["calls"] for row in _by(rows, subject=name, tool=tool)) for tool in ("ortstress", "script")
        )
        lines += [f"{name} {ours / theirs:.2f}"] if ours and theirs else []
    return f"Checked calls, ortstress over the script: {', '.join(lines)}" if lines else ""


def _plot(rows, path):
    from matplotlib.figure import Figure  # Only the part "windows" needs it.

    rarities, budget = sorted({row["rarity"] for row in rows}), rows[0]["budget"]
    windows, missed = sorted({row["window_ns"] for row in rows}), 2 * budget
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(rarities), sharey=True, squeeze=False)[0]
    for panel, rarity in zip(panels, rarities, strict=True):
        panel.axhspan(1.4 * budget, 3 * budget, color="0.92")
        for tool, marker in zip(TOOLS, _MARKERS, strict=True):
            groups = (_by(rows, tool=tool, rarity=rarity, window_ns=window) for window in windows)
            times = [[row["seconds"] if _is_found(row) else math.inf for row in group] for group in groups]
            medians = [min(missed, statistics.median(one)) if one else math.nan for one in times]
            panel.loglog(windows, medians, marker=marker, label=tool, fillstyle="none")
        title = "every call can be hurt" if rarity == 1 else f"1 call in {rarity:,} can be hurt"
        panel.set(title=title, xlabel="window (ns)", xlim=(2 * windows[-1], windows[0] / 2), ylim=(None, 3 * budget))
    ticks = [tick for tick in (0.01, 0.1, 1, 10, 100) if tick <= budget]
    panels[0].set_yticks([*ticks, missed], [*(f"{tick:g}" for tick in ticks), "not found"])
    panels[0].set_ylabel("median seconds to the first failure")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(TOOLS))
    figure.savefig(path)
