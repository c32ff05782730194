"""In words: what a continuous shield's guarantee covers, why it blocks an action, and why it misses a start."""

from collections.abc import Sequence

import numpy as np

from verishield.model.grid import Choices, start_cells
from verishield.model.system import TURNS, Range, System
from verishield.runtime.pilot import Chart
lazy from verishield.runtime.probes import Probe, motion


def scope(system: System) -> tuple[str, ...]:
    """The sentences that follow the promise."""
    noise = f", and any noise with {', '.join(map(str, system.noise))} at each step" * bool(system.noise)
    said = [f"That holds for real states{noise}, also as float32 or float64 computes them."]
    if turning := [system.names[k] for k, winds in system.periodic.items() if winds]:
        said.append(
            f"If {' or '.join(turning)} is never wrapped, it is covered for {TURNS['float32']} turns in float32, and "
            f"{TURNS['float64']:,} in float64."
        )
    return *said, "It says nothing about the time between two steps."


def box_words(system: System, box: Sequence[Range]) -> str:
    """A box of states."""
    ends = [
        (f"{low + 0 if abs(low) > 1e-29 else 0:.5g}", f"{high if abs(high) > 1e-29 else 0:.5g}") for low, high in box
    ]
    pairs = zip(system.names, ends, strict=True)
    return ", ".join(f"{name}={low}" if low == high else f"{name} in [{low}, {high}]" for name, (low, high) in pairs)


def uncovered_start(chart: Chart) -> list[Range] | None:
    """Some starts that the region lacks. With no starts, an empty region lacks all the bounds."""
    system, region = chart.system, chart.alive.reshape(chart.grid.shape)
    if system.initial is None:
        return None if region.any() else [(low, high) for _, low, high in system.variables]
    ranges = start_cells(system, sides := chart.grid.sides(system)) or ()
    if any(part.start < 0 or part.stop > count for part, count in zip(ranges, region.shape, strict=True)):
        return list(system.initial)
    if not len(lost := np.argwhere(~region[ranges])):
        return None
    furthest = lost[np.argmax(np.abs(lost - (np.array(region[ranges].shape) - 1) / 2).sum(axis=1))]
    rows = zip(sides, ranges, furthest.tolist(), system.initial, strict=True)
    return [(max(lows[part][i], low), min(highs[part][i], high)) for (_, lows, highs), part, i, (low, high) in rows]


def prospects(chart: Chart, box: Sequence[Range]) -> str:
    """What threatens states from which no shield was found."""
    probe = Probe(chart.system, chart.choices)
    if harm := probe.harm(box):
        return f"It may already {harm}."
    if fate := probe.fate(box):
        when = (
            "Under any action, the next step"
            if fate[0] == 1
            else f"If any one action is held, within {fate[0]} steps it"
        )
        return f"{when} can {fate[1]}."
    return "No way to stay safe from there was proved, though there may be one."


def obstacle(chart: Chart) -> str:
    """Which start, and which variable, stood in the way."""
    system, box = chart.system, uncovered_start(chart) or []
    middle = [((low + high) / 2,) * 2 for low, high in box]
    start = f"The start {box_words(system, box)} is not covered." if system.initial else "The region is empty."
    said = [
        start,
        prospects(chart, middle)
        if system.initial
        else prospects(chart, middle).replace(" it ", " the middle of the bounds "),
    ]
    shares = [
        np.diff(edges).max() / (high - low)
        for edges, (_, low, high) in zip(chart.grid.edges, system.variables, strict=True)
    ]
    crossed = motion(system)[0] * len(chart.plans[0]) / shares
    if 0 < crossed[k := int(np.argmin(np.where(crossed > 0, crossed, np.inf)))] < 3:
        unit = "step" if len(chart.plans[0]) == 1 else "plan"
        moved = f"A {unit} moves {system.names[k]} by only {crossed[k]:.2g} of its cells"
        said.append(f"{moved}, so narrower bounds for it may help.")
    if kept := [system.names[k] for k, winds in system.periodic.items() if not winds]:
        said.append(f"The step is not the same on each turn of {kept[0]}, so it must wrap that itself.")
    return " ".join(said)


def blocked(chart: Chart, choices: Choices, box: Sequence[Range], choice: int, whole_cell: bool) -> str:
    """Why a choice is blocked in a state that is covered."""
    system, probe, lead = chart.system, Probe(chart.system, choices), "It"
    if whole_cell and len(chart.plans[0]) == 1:
        places = [
            (side, np.searchsorted(side[0], x, "right") - 1)
            for side, (x, _) in zip(chart.grid.sides(system), box, strict=True)
        ]
        box = [(lows[i], highs[i]) for (_, lows, highs), i in places]
        lead = f"From this state's cell, {box_words(system, box)}, it"
    image, harm = probe.step(box, choice)
    if harm:
        return f"{lead} can {harm}" + (f": the next state is within {box_words(system, image)}." if image else ".")
    where = (
        "which is not all in the shield's region"
        if len(chart.plans[0]) == 1
        else "from which no way back to the region was proved"
    )
    fate = probe.fate(image) if image else None
    ending = f" If any one action is then held, within {fate[0]} steps the state can {fate[1]}." if fate else ""
    return (
        f"{lead} leads to {box_words(system, image)}, {where}.{ending}"
        if image
        else f"{lead} has no proof in the certificate."
    )
