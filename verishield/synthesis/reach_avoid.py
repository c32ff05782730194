"""The states from which the goal can be reached with probability 1 and no risk."""

import numpy as np

from verishield.model.arrays import Ints, Mask, owners
from verishield.resources.deadline import Deadline
from verishield.shields.sure import SureShield
from verishield.synthesis.goal import goal_system
from verishield.synthesis.graph import distances, winning_region


def reach_avoid(sure: SureShield, deadline: Deadline) -> tuple[Mask, Ints]:
    """The choices allowed before the goal, and each state's distance from it.

    Remove the states that cannot reach the goal, then those that cannot surely avoid them, until none is left.
    """
    mdp, (system, goal) = sure.mdp, goal_system(sure.mdp)
    mdp.require_steady_edges("reach-avoid")
    source = owners(system.choice_start)[owners(system.branch_start)]
    graph = system.graph._replace(target=np.where(goal[source], source, system.target))  # the sure shield takes over
    usable = np.r_[sure.permitted, np.ones(system.states - mdp.states, bool)]
    goal = goal & np.tile(sure.winning, system.states // mdp.states)
    while True:
        deadline.check("the reach-avoid region")
        distance = distances(graph, goal, usable)
        kept = winning_region(graph, distance < 0, usable)[0]
        if np.array_equal(kept, usable):
            return usable[: mdp.choices], distance[: mdp.states]
        usable = kept
