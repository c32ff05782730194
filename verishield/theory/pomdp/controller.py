"""Proposition 2's finite-state controller: a clock, and a belief that is rounded again after every observation."""

from dataclasses import asdict, dataclass, field
from fractions import Fraction
from math import comb, inf
from typing import override

import numpy as np
from numpy.typing import NDArray

from verishield import formulas
from verishield.errors import InputError, UndecidedError
from verishield.io.numerals import float_above, text_above, text_below
from verishield.theory.arguments import between, whole
from verishield.theory.pomdp.beliefs import FINEST, LIMIT, belief_graph, plan, rounding_distance, true_return
from verishield.theory.pomdp.model import PONMDP, Indices, Policy


@dataclass(frozen=True)
class Loss:
    """How far a controller's expected return lies below the best that any policy earns.

    `lower` and `upper` enclose it. They come from recursions in floating point, with no sampling.
    `bound` is what Proposition 2, repaired, promises for every POMDP of this size and range of rewards.
    """

    bits: int
    value: float
    lower: float
    upper: float
    bound: float

    def to_json(self) -> dict[str, object]:
        """The fields as JSON data."""
        return asdict(self)

    @override
    def __str__(self) -> str:
        return (
            f"{self.bits} bits: return {self.value:.6g}, measured loss from {text_below(self.lower, 3)} to "
            f"{text_above(self.upper, 3)}, bound {text_above(self.bound, 3)}"
        )


@dataclass(frozen=True, eq=False)
class Controller:
    """At step t in node n it plays `actions[t][n]`. On seeing o at step t it moves from n to `successors[t][n, o]`.

    It starts in node 0, before the first observation.
    """

    model: PONMDP
    coordinate_bits: int
    value: float
    """The expected return in the real model."""
    actions: tuple[NDArray[np.intp], ...] = field(repr=False)
    successors: tuple[NDArray[np.int32], ...] = field(repr=False)

    @property
    def bits(self) -> int:
        """The bits of the rounded belief. The clock takes `clock_bits` more."""
        return (self.model.states - 1) * self.coordinate_bits

    @property
    def clock_bits(self) -> int:
        """The bits that count the steps."""
        return formulas.ceil_log2(Fraction(self.model.horizon))

    @property
    def nodes(self) -> int:
        """The most nodes at any one step, which is often far below 2**bits."""
        return max(map(len, self.actions))

    @property
    def loss_bound(self) -> float:
        """Proposition 2's bound on the loss, for rewards of this model's range."""
        tau = rounding_distance(self.model.states, self.coordinate_bits)
        return float_above(_span(self.model) * formulas.belief_loss(tau, self.model.horizon))

    @override
    def __str__(self) -> str:
        return (
            f"Controller with {self.bits} bits and a clock of {self.clock_bits}, at most {self.nodes:,} nodes a step: "
            f"return {self.value:.6g}, loss at most {text_above(self.loss_bound, 3)}"
        )

    def policy(self) -> Policy:
        """A running copy for `PONMDP.simulate`, or to call with one observation at a time. Step 0 resets it."""
        nodes: Indices | int = 0
        expected = 0

        def act(step: int, observations: Indices, rng: np.random.Generator | None = None) -> Indices:
            nonlocal nodes, expected
            if step not in (0, expected) or step >= self.model.horizon:
                raise InputError(f"step {step} is out of turn; steps run in order from 0 to {self.model.horizon - 1}")
            if np.min(observations) < 0 or np.max(observations) >= self.model.observations:
                raise InputError(f"step {step}: observations run from 0 to {self.model.observations - 1}")
            nodes, expected = self.successors[step][nodes if step else 0, observations].astype(np.intp), step + 1
            chosen: Indices = self.actions[step][nodes]
            return chosen

        return act

    def loss(self, *, limit: int = LIMIT) -> Loss:
        """Measure the loss. The interval closes if every exact belief fits in `limit`, and widens as fewer do."""
        model = self.model
        try:
            reach = quantised_controller(model, bits=FINEST, limit=limit)
            low, high = reach.value, reach.value + reach.loss_bound
        except UndecidedError:
            bits = _finest_grid(model, limit)
            low = quantised_controller(model, bits=bits, limit=limit).value
            layers = belief_graph(model, bits, spread=True, limit=limit)
            high, _ = plan(layers, lambda beliefs: beliefs @ model.rewards)
        slack = 1e-12 * model.horizon * float(abs(model.rewards).max())  # an allowance for round-off
        lower, upper = max(low - self.value - slack, 0.0), max(high - self.value + slack, 0.0)
        return Loss(self.bits, self.value, lower, upper, self.loss_bound)


def quantised_controller(
    model: PONMDP, *, bits: int | None = None, epsilon: float | None = None, limit: int = LIMIT
) -> Controller:
    """The controller with `bits` in each coordinate of its belief, or with enough to lose at most `epsilon`.

    It plans as if its rounded belief were the true one. The value of any controller, like the optimal value, is
    Lipschitz in total variation with the number of steps left. So a rounding by τ at each step puts the planned
    value within τH(H+1)/2 of both, and the loss is at most τH(H+1). The controller knows the change-points.
    """
    if (bits is None) == (epsilon is None):
        raise InputError("give either bits or epsilon")
    if bits is None:
        allowed, span = between("epsilon", epsilon, inf, "()"), _span(model)
        total = formulas.belief_bits(model.states, model.horizon, allowed / span) if span else 0
        bits = total // (model.states - 1) if total else 1
    bits = whole("bits in a coordinate", bits, 1, FINEST)
    layers = belief_graph(model, bits, limit=whole("limit", limit, 1))
    _, actions = plan(layers, lambda beliefs: beliefs @ model.rewards)
    value = true_return(model, layers, actions, lambda step: model.rewards.T[actions[step]])
    before = [np.zeros(1, np.intp), *actions[:-1]]
    successors = (layer.targets[np.arange(len(a)), a, :, 0] for layer, a in zip(layers, before, strict=True))
    return Controller(model, bits, value, tuple(actions), tuple(successors))


def _span(model: PONMDP) -> Fraction:
    return Fraction(float(model.rewards.max())) - Fraction(float(model.rewards.min()))


def _finest_grid(model: PONMDP, limit: int) -> int:
    """The most bits with which a spread graph stays well inside the limit, even if it reaches every grid point."""
    per_point = model.horizon * model.actions * model.observations * model.states**2
    points = {bits: comb(2**bits + model.states - 2, model.states - 1) for bits in range(1, FINEST)}
    return max((bits for bits, count in points.items() if 2 * count * per_point <= limit), default=1)
