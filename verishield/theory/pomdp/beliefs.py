"""Beliefs on a grid, the finite graph of those that can be reached, and backward induction on it.

A grid point is a belief whose partial sums are multiples of 1/(2**bits - 1). With r states, r-1 of the sums are
free, so a point takes (r-1)·bits bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from verishield.errors import UndecidedError
from verishield.resources import progress
from verishield.theory.pomdp.model import PONMDP, Floats

FINEST = 40
"""The most bits in a coordinate. Rounding to this grid still moves a belief far more than floating point does."""

LIMIT = 20_000_000
"""The default limit on a graph's size: its edges times the number of states."""

_LAYER = 500  # what a layer's own overhead counts for, so that the limit also bounds the horizon

Gain = Callable[[Floats], Floats]
"""The expected reward of each action, indexed by [belief, action]."""


@dataclass(frozen=True)
class Layer:
    """The grid points held just after one step's observation, and the edges into them.

    Edges are indexed by [point of the step before, action, observation, corner]. Step 0 has one point before it,
    the initial distribution, and one action.
    """

    beliefs: Floats
    targets: NDArray[np.int32]
    chances: Floats


def rounding_distance(states: int, bits: int) -> Fraction:
    """The most total variation between a belief and its grid point: each free partial sum moves by half a cell."""
    return min(Fraction(states - 1, 2 * (2**bits - 1)), Fraction(1))


def _nearest(sums: Floats) -> tuple[Floats, Floats]:
    return np.rint(sums)[..., None, :], np.ones((*sums.shape[:-1], 1))


def _corners(sums: Floats) -> tuple[Floats, Floats]:
    """The corners of the Freudenthal simplex around each belief, and weights with which they average to it.

    They are the values of floor(sums + u) as u runs over [0, 1), which has mean `sums`.
    """
    low = np.floor(sums)
    cuts = np.concatenate([np.zeros((*sums.shape[:-1], 1)), np.sort(sums - low), np.ones((*sums.shape[:-1], 1))], -1)
    return low[..., None, :] + ((sums - low)[..., None, :] > cuts[..., :-1, None]), np.diff(cuts)


def belief_graph(model: PONMDP, bits: int, *, spread: bool = False, limit: int = LIMIT) -> list[Layer]:
    """The points reached by Bayes' rule when every new belief is rounded, or is `spread` over the corners around it."""
    cells = 2**bits - 1
    layers: list[Layer] = []
    beliefs, size = model.initial[None], 0
    for step in range(model.horizon):
        edges = len(beliefs) * (model.actions if step else 1) * model.observations * (model.states if spread else 1)
        size += edges * model.states
        if size + _LAYER * model.horizon > limit:
            raise UndecidedError(
                f"with {bits} bits a coordinate, the beliefs pass the size limit of {limit:,} at step {step} of "
                f"{model.horizon}; use fewer bits or a shorter horizon, or raise the limit"
            )
        prior = np.tensordot(beliefs, model.transitions[model.segment(step - 1)], 1) if step else beliefs[:, None]
        sensor = model.emissions[model.segment(step)].T
        joint = prior[:, :, None] * sensor
        chance = joint.sum(axis=-1, keepdims=True)
        # Rounding can rule out what then happens. Starting afresh from that observation is one of many sound replies.
        joint = np.where(chance > 0, joint, sensor + ~sensor.any(axis=1, keepdims=True))
        sums = joint.cumsum(axis=-1)
        points, weights = (_corners if spread else _nearest)(sums[..., :-1] / sums[..., -1:] * cells)
        distinct, targets = _distinct(points.reshape(edges, model.states - 1))
        beliefs = np.diff(distinct, prepend=0, append=cells) / cells
        layers.append(Layer(beliefs, targets.reshape(weights.shape), chance * weights))
        progress.report("Following beliefs", step + 1, model.horizon)
    return layers


def _distinct(rows: Floats) -> tuple[Floats, NDArray[np.int32]]:
    """What `np.unique(rows, axis=0, return_inverse=True)` gives, without its slow comparison of records."""
    order = np.lexsort(rows.T) if rows.size else np.arange(len(rows))
    ordered = rows[order]
    new = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    index = np.empty(len(rows), np.int32)
    index[order] = new.cumsum() - 1
    return ordered[new], index


def plan(layers: Sequence[Layer], gain: Gain) -> tuple[float, list[NDArray[np.intp]]]:
    """The best return if the graph were the truth, and the action that earns it at each step and point.

    The optimal value is convex in the belief, so on a spread graph this return is at least the POMDP's optimum.
    """
    ahead: Floats | float = 0.0
    choices = []
    for layer in reversed(layers):
        worth = gain(layer.beliefs) + ahead
        choices.append(worth.argmax(axis=1))
        ahead = (layer.chances * worth.max(axis=1)[layer.targets]).sum(axis=(2, 3))
    return float(np.sum(ahead)), choices[::-1]


def true_return(
    model: PONMDP, layers: Sequence[Layer], choices: Sequence[NDArray[np.intp]], pay: Callable[[int], Floats]
) -> float:
    """The expected return in the real model of following a rounded graph, by recursion over point and hidden state.

    `pay(step)` is the reward, indexed by [point, state].
    """
    total = 0.0
    mass, taken = model.initial[None], np.zeros(1, np.intp)
    for step, (layer, actions) in enumerate(zip(layers, choices, strict=True)):
        targets = layer.targets[np.arange(len(taken)), taken].ravel()
        sensor = model.emissions[model.segment(step)]
        arrivals = (np.outer(mass[:, state], sensor[state]).ravel() for state in range(model.states))
        mass = np.stack([np.bincount(targets, weights, len(actions)) for weights in arrivals], axis=1, dtype=np.float64)
        total += float((mass * pay(step)).sum())
        for action in np.unique(actions):
            mass[actions == action] @= model.transitions[model.segment(step), :, action]
        taken = actions
    return total
