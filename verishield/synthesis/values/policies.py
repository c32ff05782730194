"""Policy iteration in doubles, by sparse LU. It suits components like grids, which have many slow modes."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.local import DUST, Local, relax

MAX_ROUNDS = 300
LOOKAHEAD = 60
"""Sweeps after each evaluation. They cost less than a factorisation, and carry an improvement far."""


def improve(
    local: Local, nudge: float, noise: float, x: Floats, policy: Ints, deadline: Deadline, warm: bool = False
) -> bool:
    """Solve the nudged equations in place, to within half of `noise`. False says that doubles cannot.

    It starts from `policy` if that is `warm`, and otherwise from the policy that is greedy for x.
    """
    size, used = local.size, local.branch_start[-1]
    rows: Any = sparse.csr_array(
        (local.probability[:used], local.column[:used], local.branch_start), (len(local.branch_start) - 1, len(x))
    )
    sweep, best, greedy = relax.sized(LOOKAHEAD * used), np.empty(size), policy.copy()
    sweep(local, nudge, x, best, greedy, True)
    if not warm:
        policy[:] = greedy
    for round_ in range(MAX_ROUNDS):
        deadline.check("policy iteration")
        progress.report("Improving policies", round_)
        chosen = rows[policy] * (1 + nudge)
        matrix = (sparse.eye_array(size) - chosen[:, :size]).tocsc()
        try:
            factors = splu(
                matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=1, options={"SymmetricMode": True}
            )
        except RuntimeError:  # singular in doubles
            return False
        x[:size] = 0
        for _ in range(2):
            x[:size] += factors.solve(chosen @ x + np.sign(nudge) * DUST - x[:size])
        if not np.all(x >= -1e-300):
            return False
        np.maximum(x, 0, out=x)
        sweep(local, nudge, x, best, greedy, True)
        if np.all(np.abs(best - x[:size]) <= noise / 2 * best + DUST):
            break
        for _ in range(LOOKAHEAD):
            sweep(local, nudge, x, x, greedy, False)
        sweep(local, nudge, x, best, greedy, True)
        better = np.abs(best - chosen @ x) > noise / 8 * best + DUST
        if not better.any():
            break
        policy[better] = greedy[better]
    return True
