"""Gauss–Seidel, sped up by reduced-rank extrapolation. It suits components with few slow modes."""

from itertools import pairwise

import numpy as np

from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.synthesis.values.local import DUST, Local, relax

ROUNDS = 14
MEMORY = 12
"""Iterates from which each round extrapolates."""
STRIDE = 3
"""Sweeps from one iterate to the next. They damp the fast modes, so that the extrapolation is spent on slow ones."""
_SAMPLE = 4000  # states that the extrapolation is fitted to


def iterate(local: Local, nudge: float, x: Floats, policy: Ints, deadline: Deadline) -> bool:
    """Bring x, in place, to within half the nudge of solving the nudged equations. Say whether that worked."""
    feedback, sweep = np.flatnonzero(local.feedback), relax.sized(MEMORY * len(local.column))
    history, sample = np.empty((MEMORY + 1, len(feedback))), slice(None, None, 1 + len(feedback) // _SAMPLE)
    for round_ in range(ROUNDS):
        deadline.check("solving")
        progress.report("Solving a large cycle", round_)
        np.take(x, feedback, out=history[0])
        for old, new in pairwise(history):
            for _ in range(STRIDE):
                sweep(local, nudge, x, x, policy, False)
            np.take(x, feedback, out=new)
            if _settled(old[sample], new[sample], nudge) and _settled(old, new, nudge):
                return True
        fitted = history[:, sample]
        steps = np.diff(fitted, axis=0) / np.maximum(np.maximum(fitted[0], fitted[-1]), 1e-300)
        weights = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-12)[0]
        guess = history[-1] - weights @ np.diff(history[1:], axis=0)
        x[feedback] = np.clip(guess, history[-1] / 8, x[local.size :].max() * (1 + 1e-6))
    return False


def _settled(old: Floats, new: Floats, nudge: float) -> bool:
    return bool(np.all(np.abs(new - old) <= abs(nudge) / 2 * new + DUST / 4))
