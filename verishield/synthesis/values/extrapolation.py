"""Gauss–Seidel value iteration with reduced-rank extrapolation. It suits components with few eigenvalues near 1."""

from itertools import pairwise

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.subsystem import ABSOLUTE_SLACK, Subsystem, bellman_update

ROUNDS = 14
MEMORY = 12
"""Iterates from which each round extrapolates."""
STRIDE = 3
"""Sweeps from one iterate to the next. They damp small eigenvalues, which leaves extrapolation the large ones."""
_SAMPLE = 4000  # states that the extrapolation is fitted to


def extrapolated_iteration(sub: Subsystem, delta: float, x: Floats, policy: Ints, deadline: Deadline) -> bool:
    """Solve x = (1 + `delta`)·B(x) in place, to a relative residual of |`delta`|/2. Say whether it converged."""
    feedback, sweep = np.flatnonzero(sub.feedback), bellman_update.sized(MEMORY * len(sub.column))
    history, sample = np.empty((MEMORY + 1, len(feedback))), slice(None, None, 1 + len(feedback) // _SAMPLE)
    for round_ in range(ROUNDS):
        deadline.check("solving")
        progress.report("Solving a large cycle", round_)
        np.take(x, feedback, out=history[0])
        for old, new in pairwise(history):
            for _ in range(STRIDE):
                sweep(sub, delta, x, x, policy, False)
            np.take(x, feedback, out=new)
            if _converged(old[sample], new[sample], delta) and _converged(old, new, delta):
                return True
        fitted = history[:, sample]
        steps = np.diff(fitted, axis=0) / np.maximum(np.maximum(fitted[0], fitted[-1]), 1e-300)
        weights = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-12)[0]
        guess = history[-1] - weights @ np.diff(history[1:], axis=0)
        x[feedback] = np.clip(guess, history[-1] / 8, x[sub.size :].max() * (1 + 1e-6))
    return False


def _converged(old: Floats, new: Floats, delta: float) -> bool:
    return bool(np.all(np.abs(new - old) <= abs(delta) / 2 * new + ABSOLUTE_SLACK / 4))
