"""Branch and bound by graph search. With few decisions in dispute it is quick, however many states there are."""

from dataclasses import replace

import numpy as np

from verishield.model.arrays import Mask
from verishield.resources.deadline import Deadline
from verishield.synthesis.constrained.problem import Problem

MAX_DISPUTED = 40
MAX_NODES = 300
"""About as many as can be searched in the time that z3 takes to read the problem and answer once or twice."""


def branch_and_bound(problem: Problem, best: bool, deadline: Deadline) -> tuple[bool, Mask | None]:
    """Whether the search came to its end, and then a solution if there is one: the `best`, or any."""
    if len(np.unique(problem.decision[problem.disputed()])) > MAX_DISPUTED:
        return False, None
    counted = ~problem.mdp.layout.terminal[problem.owner]
    found, most, waiting = None, -1, [problem]
    for _ in range(MAX_NODES):
        node = waiting.pop().narrowed(deadline)
        if node is not None and (bound := int(np.count_nonzero(node.possible & counted))) > most:
            if (disputed := node.disputed()).any():
                alike = node.decision == np.argmax(np.bincount(node.decision[disputed]))
                waiting += [replace(node, forced=node.forced | alike), replace(node, possible=node.possible & ~alike)]
            else:
                found, most = node.possible, bound
        if not waiting or (found is not None and not best):
            return True, found
    return False, None
