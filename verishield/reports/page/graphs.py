"""A small model as a graph: states in rows by distance from the start, each with its actions beneath it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from verishield.io.numerals import fraction_text
from verishield.reports.page.masks import STYLES, View, action_text
from verishield.reports.page.text import clipped, visible

MAX_STATES, MAX_BRANCHES, MAX_WIDTH = 20, 70, 1100
ROW, DROP, HALF, GAP, MARGIN = 170, 62, 15, 16, 50


class Node(NamedTuple):
    """A state or an action, by its centre."""

    x: float
    y: float
    width: float
    label: str
    title: str
    style: str
    initial: bool = False


class Edge(NamedTuple):
    """An SVG path, with a label at `x` and `y`. Only an edge into a state has an arrowhead."""

    path: str
    style: str
    head: bool = False
    label: str = ""
    x: float = 0
    y: float = 0


@dataclass(frozen=True)
class Drawing:
    """In pixels."""

    width: float
    height: float
    states: list[Node]
    actions: list[Node]
    edges: list[Edge]


def graph_of(view: View) -> Drawing | None:
    """None if it would be too crowded to read."""
    mdp, layout = view.mdp, view.mdp.layout
    if mdp.states > MAX_STATES or mdp.transitions - np.count_nonzero(layout.terminal) > MAX_BRANCHES:
        return None
    rows = _rows(view)
    width = max(sum(_room(view, state) for state in row) for row in rows) + 2 * MARGIN
    if width > MAX_WIDTH:
        return None
    states, actions = dict[int, Node](), dict[int, Node]()
    for depth, row in enumerate(rows):
        spare = (width - 2 * MARGIN - sum(_room(view, state) for state in row)) / len(row)
        left, y = float(MARGIN), 40 + depth * ROW
        for state in row:
            middle = left + (_room(view, state) + spare) / 2
            node = _node(str(layout.states[state]), STYLES[view.kind[state]])
            states[state] = node._replace(x=middle, y=y, initial=state in mdp.initial)
            own = _actions(view, state)
            x = middle - sum(node.width + GAP for node in own.values()) / 2
            for choice, node in own.items():
                actions[choice] = node._replace(x=x + (node.width + GAP) / 2, y=y + DROP)
                x += node.width + GAP
            left += _room(view, state) + spare
    height = max(node.y for node in [*states.values(), *actions.values()]) + 60
    return Drawing(width, height, list(states.values()), list(actions.values()), _edges(view, states, actions))


def _rows(view: View) -> list[list[int]]:
    mdp, rows = view.mdp, list[list[int]]()
    row, seen = mdp.initial.tolist(), set(mdp.initial.tolist())
    while row:
        rows.append(row)
        after = (int(mdp.target[b]) for state in row for c in mdp.layout.choices(state) for b in mdp.branches(c))
        row = [state for state in dict.fromkeys(after) if state not in seen]
        row = row or [state for state in range(mdp.states) if state not in seen]
        seen.update(row)
    return rows


def _node(name: str, style: str) -> Node:
    label = clipped(visible(name), 24)
    return Node(0, 0, 22 + sum(8 if c < "\u1100" else 14 for c in label), label, clipped(name), style)


def _actions(view: View, state: int) -> dict[int, Node]:
    layout = view.mdp.layout
    return {
        c: _node(action_text(view.mdp, layout.action_name(c)), "allowed" if view.permitted[c] else "blocked")
        for c in layout.choices(state)
        if not layout.terminal[state]
    }


def _room(view: View, state: int) -> float:
    below = sum(node.width + GAP for node in _actions(view, state).values())
    return max(_node(str(view.mdp.layout.states[state]), "").width + GAP, below) + GAP


def _edges(view: View, states: dict[int, Node], actions: dict[int, Node]) -> list[Edge]:
    mdp, edges = view.mdp, []
    for state, source in states.items():
        for choice in (c for c in mdp.layout.choices(state) if c in actions):
            via, chances = actions[choice], mdp.distribution(choice)
            edges.append(Edge(f"M{source.x:.0f} {source.y + HALF}L{via.x:.0f} {via.y - 11}", via.style))
            for target, chance in chances.items():
                label = fraction_text(chance) if chance.denominator < 1000 else f"≈{float(chance):.3g}"
                edges.append(_edge(via, states[target], "" if chance == 1 or mdp.uncertainty else label))
    return edges


def _edge(via: Node, to: Node, label: str) -> Edge:
    """An edge leaves the foot of an action, and goes down into the top of a state or swings up into its side."""
    if to.y > via.y:
        end = to.x + np.clip((via.x - to.x) / 5, -to.width / 3, to.width / 3)
        points = [(via.x, via.y + 11), (via.x, via.y + 50), ((3 * end + via.x) / 4, to.y - 55), (end, to.y - HALF)]
    else:
        side = 1 if via.x >= to.x else -1
        end, swing = to.x + side * to.width / 2, 70 * side if abs(via.x - to.x) < to.width + 30 else -30 * side
        points = [(via.x, via.y + 11), (via.x + swing, via.y + 75), (end + 75 * side, to.y + 35), (end, to.y + 5)]
    x, y = np.array([1, 3, 3, 1]) @ np.array(points) / 8
    first, *rest = (f"{a:.0f} {b:.0f}" for a, b in points)
    return Edge(f"M{first}C{' '.join(rest)}", via.style, True, label, round(x), round(y))
