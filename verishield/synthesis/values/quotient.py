"""Optimal values over an infinite horizon, on the quotient by the maximal end components."""

from dataclasses import replace

import numpy as np

from verishield.model.arrays import Floats, Ints, Mask, marked, owners, row_any
from verishield.synthesis.graph import distances, winning_region
from verishield.synthesis.values.components import OUTSIDE, end_components
from verishield.synthesis.values.solver import Effort, solve
from verishield.synthesis.values.system import Bounds, System


class InfiniteHorizon:
    """An episode stops in a `final` state, with that state's value; one that never does has the value `forever`.

    Each maximal end component collapses to a representative, with all its exits and a choice to stay for ever.
    Where nature can remove edges, the bounds hold only if `forever` is 0, for a maximum or for one policy.
    """

    def __init__(self, system: System, final: Mask, usable: Mask, effort: Effort) -> None:
        self.system, self.final, self.effort = system, final, effort
        count, choices = system.states, len(usable)
        self.state_of = owners(system.choice_start)
        usable = usable & ~final[self.state_of]
        self.representative, self.inner = end_components(system.graph, ~final, usable, effort.deadline)
        member = self.representative != OUTSIDE
        exits = np.flatnonzero(usable & ~self.inner)
        has_exit = marked(self.state_of[exits], count)
        redirected = np.r_[np.flatnonzero(member | ~has_exit), count]
        representative = np.r_[np.where(member, self.representative, np.arange(count)), count]
        dirac_targets = np.where(representative[redirected] == redirected, count, representative[redirected])
        to = np.r_[representative[self.state_of[exits]], redirected]
        order = np.argsort(to, kind="stable")
        self.original = np.r_[exits, np.full(len(redirected), -1)][order]
        regrouped = system.with_dirac_choices(dirac_targets).regrouped(
            np.r_[exits, choices + np.arange(len(redirected))][order], to[order], count + 1
        )
        self.quotient = replace(regrouped, target=representative[regrouped.target].astype(np.int32))

    def optimum(self, values: Floats, forever: float, maximise: bool) -> Bounds:
        """Bounds for every state, from the values of the final ones, and a policy that attains them."""
        quotient, final = self.quotient, np.r_[self.final, True]
        lower, upper = np.append(values, forever), np.append(values, forever)
        # Qualitative precomputation: iteration reaches the best value only in the limit, and graph search does at once.
        best = upper[final].max() if maximise else lower[final].min()
        loops = quotient.target.copy()
        loops[quotient.branch_start[quotient.choice_start[:-1][final]]] = np.flatnonzero(final)
        sure, rank = winning_region(quotient.graph._replace(target=loops), final & (lower != best))
        lower[rank < 0] = upper[rank < 0] = best
        bounds = solve(quotient, ~final & (rank >= 0), lower, upper, maximise, self.effort)
        bounds.choice[owners(quotient.choice_start)[sure]] = np.flatnonzero(sure)
        policy = self._policy(self.original[bounds.choice[:-1]])
        return Bounds(lower[None, :-1], upper[None, :-1], policy[None], bounds.exact)

    def _policy(self, chosen: Ints) -> Ints:
        """Lift the quotient's policy: in an end component, head for the chosen exit, or stay if none was chosen."""
        system, state_of = self.system, self.state_of
        policy = system.choice_start[:-1].copy()
        policy[state_of[self.inner]] = np.flatnonzero(self.inner)
        exits = chosen[chosen >= 0]
        steps = distances(system.graph, marked(state_of[exits], system.states), self.inner)
        after, source = steps[system.target], state_of[owners(system.branch_start)]
        nearer = self.inner & row_any(system.branch_start, (after >= 0) & (after < steps[source]))
        policy[state_of[nearer]] = np.flatnonzero(nearer)
        policy[state_of[exits]] = exits
        return policy
