"""How likely the goal is under a mask."""

from dataclasses import replace

import numpy as np

from verishield.model.arrays import Floats, Mask
from verishield.model.mdp import MDP
from verishield.synthesis.values.quotient import InfiniteHorizon
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.system import Bounds, System


def goal_system(mdp: MDP) -> tuple[System, Mask]:
    """The model's rows and goal states. A transition that reaches the goal leads to a copy of its target, S on."""
    system, count = System.of(mdp), mdp.states
    goal = np.zeros(count, bool) if mdp.goal is None else mdp.goal
    if mdp.goal_steps is None:
        return system, goal
    copies = count + np.arange(count)
    system = replace(system, target=(mdp.target + count * mdp.goal_steps).astype(np.int32)).with_dirac_choices(copies)
    choice_start = np.r_[system.choice_start, mdp.choices + 1 + np.arange(count)].astype(np.int32)
    return replace(system, choice_start=choice_start), np.r_[goal, np.ones(count, bool)]


def goal_bounds(mdp: MDP, usable: Mask, effort: Effort) -> Bounds:
    """The greatest probability of the goal from each state, for an agent that takes only the usable choices.

    With uncertainty it is nominal.
    """
    system, goal = goal_system(mdp)
    stopping = InfiniteHorizon(system.nominal, goal, np.r_[usable, np.zeros(system.states - mdp.states, bool)], effort)
    return stopping.optimum(goal.astype(float), 0.0, maximise=True)


def initial_mean(mdp: MDP, values: Floats) -> float:
    """The mean of one value for each initial state. It is exact where they agree."""
    return float(np.clip(mdp.initial_distribution @ values, values.min(), values.max()))
