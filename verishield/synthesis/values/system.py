"""The Bellman equations that a solver works on, and the bounds that it gives."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from verishield.io.numerals import float_above, float_below
from verishield.model.arrays import Floats, Ints, Mask, code_type, owners, positions, starts
from verishield.model.expectation import NEGLIGIBLE
from verishield.model.mdp import MDP, BranchWeights, Graph
from verishield.model.rationals import Rationals
from verishield.model.uncertainty import Uncertainty

GAP = 1e-6
"""The default for how far apart bounds may be, relatively."""


@dataclass(frozen=True, eq=False)
class System:
    """An MDP in compressed rows, without names. A choice may list a successor twice."""

    choice_start: Ints
    branch_start: Ints
    target: Ints
    weight: Ints
    weights: Rationals
    uncertainty: Uncertainty | None = None
    """Intervals or modes. Nature, the adversary who resolves them, maximises the value."""

    @classmethod
    def of(cls, mdp: MDP) -> System:
        """The system of a model."""
        return cls(mdp.layout.choice_start, mdp.branch_start, mdp.target, mdp.weight, mdp.weights, mdp.uncertainty)

    @property
    def states(self) -> int:
        """The number of states."""
        return len(self.choice_start) - 1

    @property
    def graph(self) -> Graph:
        """The edges, for a kernel."""
        return Graph(self.states, self.choice_start, self.branch_start, self.target)

    @property
    def branch_weights(self) -> BranchWeights:
        """The weights, for a kernel."""
        return BranchWeights.of(self.weight, self.weights, self.uncertainty)

    @property
    def nominal(self) -> System:
        """The same system without uncertainty: the weights are its probabilities."""
        return replace(self, uncertainty=None)

    def with_dirac_choices(self, targets: Ints) -> System:
        """With one more choice for each target, which goes there with probability 1. They belong to no state yet."""
        ends = self.branch_start[-1] + np.arange(1, len(targets) + 1)
        return replace(
            self,
            branch_start=np.r_[self.branch_start, ends].astype(np.int32),
            target=np.r_[self.target, targets].astype(np.int32),
            weight=np.r_[
                self.weight,
                np.full(len(targets), self.weight[self.weights.nearest[self.weight[: self.branch_start[1]]].argmax()]),
            ],
            uncertainty=self.uncertainty
            and self.uncertainty.taken(np.minimum(np.arange(len(self.target) + len(targets)), len(self.target))),
        )

    def regrouped(self, choices: Ints, to: Ints, states: int) -> System:
        """The system in which the state `to[i]` has the choice `choices[i]`. `to` is sorted."""
        branches, branch_start = positions(self.branch_start, choices)
        choice_start = starts(np.bincount(to, minlength=states))
        given = self.uncertainty and self.uncertainty.taken(branches)
        return System(choice_start, branch_start, self.target[branches], self.weight[branches], self.weights, given)

    def following(self, weight: Ints, weights: Rationals, support: Mask) -> System:
        """The Markov chain that a randomised policy induces. Each choice gets a state, so no weights are multiplied."""
        chosen = np.flatnonzero(support)
        picks = starts(np.bincount(owners(self.choice_start)[chosen], minlength=self.states))
        branches, moves = positions(self.branch_start, chosen)
        table = self.weights.followed_by(weights)
        return System(
            np.arange(self.states + len(chosen) + 1, dtype=np.int32),
            np.r_[picks[:-1], picks[-1] + moves].astype(np.int32),
            np.r_[self.states + np.arange(len(chosen)), self.target[branches]].astype(np.int32),
            np.r_[len(self.weights) + weight[chosen], self.weight[branches]].astype(code_type(len(table))),
            table,
            self.uncertainty and self.uncertainty.taken(branches).after(weight[chosen], weights),
        )


@dataclass(eq=False)
class Bounds:
    """`lower` ≤ value ≤ `upper`, state by state. `choice` attains `upper` in a minimum and `lower` in a maximum.

    Except inside the solver, the arrays have a row for each step, or one row for all steps. Where doubles were not
    enough, `exact` holds a rational pair, and the doubles are that pair rounded outwards.
    """

    lower: Floats
    upper: Floats
    choice: Ints
    exact: dict[int, tuple[Fraction, Fraction]] = field(default_factory=dict)
    zeroed: set[int] = field(default_factory=set)
    """Branches of probability 0 under the strategy of nature that gives the lower bounds in `exact`."""

    def settle(self, index: int, choice: int, lower: Fraction, upper: Fraction) -> None:
        """Record rational bounds, and the choice that attains them, for the state at a flat index."""
        self.exact[index], self.choice.ravel()[index] = (lower, upper), choice
        self.lower.ravel()[index], self.upper.ravel()[index] = float_below(lower), float_above(upper)

    def widest(self, states: Ints) -> float:
        """The greatest relative gap among these states, as far as doubles reach."""
        lower, upper = self.lower[..., states], self.upper[..., states]
        return float(
            np.max((upper - lower) / np.maximum(lower, 1e-300 * upper + 1e-320), where=upper >= NEGLIGIBLE, initial=0)
        )

    def within(self, gap: float, states: Ints) -> bool:
        """Whether the bounds of these states are this close."""
        return self.widest(states) <= gap
