"""Policy iteration in doubles, by sparse LU. It suits components like grids, which have many eigenvalues near 1."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.subsystem import ABSOLUTE_SLACK, Subsystem, bellman_update

MAX_ROUNDS = 300
LOOKAHEAD = 60
"""Sweeps of value iteration after each evaluation. They cost less than the factorisations that they save."""


def policy_iteration(
    sub: Subsystem, delta: float, tolerance: float, x: Floats, policy: Ints, deadline: Deadline, warm: bool = False
) -> bool:
    """Solve x = (1 + `delta`)·B(x) in place, to within half of `tolerance`. False says that doubles cannot.

    It starts from `policy` if that is `warm`, and otherwise from the policy that is greedy for x.
    """
    size, used = sub.size, sub.branch_start[-1]
    rows: Any = sparse.csr_array(
        (sub.probability[:used], sub.column[:used], sub.branch_start), (len(sub.branch_start) - 1, len(x))
    )
    sweep, best, greedy = bellman_update.sized(LOOKAHEAD * used), np.empty(size), policy.copy()
    sweep(sub, delta, x, best, greedy, True)
    if not warm:
        policy[:] = greedy
    for round_ in range(MAX_ROUNDS):
        deadline.check("policy iteration")
        progress.report("Improving policies", round_)
        chosen = rows[policy] * (1 + delta)
        matrix = (sparse.eye_array(size) - chosen[:, :size]).tocsc()
        try:
            factors = splu(
                matrix,
                "MMD_AT_PLUS_A",
                diag_pivot_thresh=0,
                relax=1,
                panel_size=1,
                options={"SymmetricMode": True},
            )
        except RuntimeError:  # singular in doubles
            return False
        x[:size] = 0
        for _ in range(2):
            x[:size] += factors.solve(chosen @ x + np.sign(delta) * ABSOLUTE_SLACK - x[:size])
        if not np.all(x >= -1e-300):
            return False
        np.maximum(x, 0, out=x)
        sweep(sub, delta, x, best, greedy, True)
        if np.all(np.abs(best - x[:size]) <= tolerance / 2 * best + ABSOLUTE_SLACK):
            break
        for _ in range(LOOKAHEAD):
            sweep(sub, delta, x, x, greedy, False)
        sweep(sub, delta, x, best, greedy, True)
        better = np.abs(best - chosen @ x) > tolerance / 8 * best + ABSOLUTE_SLACK
        if not better.any():
            break
        policy[better] = greedy[better]
    return True
