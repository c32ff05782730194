"""Sequences of choices to try where one step is too short to cross a cell."""

from itertools import combinations

import numpy as np

from verishield.model.grid import Choices, Plan
from verishield.model.system import System

MOST = 64


def plans_of(system: System, choices: Choices, length: int) -> list[Plan]:
    """Each choice held, and for pairs of the extreme ones each even duty cycle and each single switch."""
    held = [(choice,) * length for choice in range(len(choices))]
    pairs = list(combinations(_extremes(system, choices), 2))
    room = max((MOST - len(held)) // (3 * max(len(pairs), 1)), 1)
    counts = np.unique(np.linspace(0, length, min(room, 9) + 2).round().astype(int))[1:-1].tolist()
    cycles, switches = list[Plan](), list[Plan]()
    for count in sorted(counts, key=lambda count: abs(2 * count - length)):
        for a, b in pairs:
            cycles.append(
                tuple(
                    b if (2 * i + 1) * count // (2 * length) != (2 * i + 3) * count // (2 * length) else a
                    for i in range(length)
                )
            )
            switches += (a,) * count + (b,) * (length - count), (b,) * count + (a,) * (length - count)
    return list(dict.fromkeys([*cycles, *held, *switches]))[: max(MOST, len(held) + len(cycles))]


def _extremes(system: System, choices: Choices) -> list[int]:
    """The first and the last of actions that are numbers on a line. Any others are all extreme, up to a few."""
    values = [box[0][0] for box in choices.boxes] if len(system.controls) == 1 else list(choices.names)
    if all(isinstance(value, int | float) for value in values) and (len(values) > 3 or system.controls):
        return sorted({int(np.argmin(np.array(values))), int(np.argmax(np.array(values)))})
    corners = [
        c
        for c, box in enumerate(choices.boxes)
        if all(low in each[1:] for (low, _), each in zip(box, system.controls, strict=True))
    ]
    return corners[:: -(-len(corners) // 5)]
