"""The paper's formulas as plain arithmetic, so that using one does not load sympy.

They are generated from `verishield.theory.expressions` by `python -m verishield.theory.generate`.
Callers check that the arguments are in range.
"""

# fmt: off
# ruff: noqa: E501

from fractions import Fraction
from math import ceil, comb, floor, log


def _exact(x: Fraction | float) -> Fraction:
    """A float counts as the decimal that it prints as."""
    return Fraction(str(x)) if isinstance(x, float) else Fraction(x)


def ceil_log2(x: Fraction) -> int:
    """The least integer k >= 0 with 2**k >= x."""
    return max(ceil(x) - 1, 0).bit_length()


# Generated from here on. Do not edit.


def theorem_rate[Number: (Fraction, float)](alpha: Number, sigma: Number, beta: Number) -> Number:
    """Theorem 1's bound q on surviving one step."""
    return alpha * beta + sigma * (1 - beta)


def tight_rate[Number: (Fraction, float)](alpha: Number, sigma: Number, beta: Number) -> Number:
    """The tight bound q* on surviving one step: the shield's risky actions also survive with probability sigma."""
    return alpha * beta * (1 - sigma) + sigma


def theorem_bound[Number: (Fraction, float)](alpha: Number, sigma: Number, beta: Number, steps: int) -> Number:
    """Theorem 1's bound on being safe at all of the times 0..steps."""
    return (alpha * beta + sigma * (1 - beta)) ** steps


def tight_bound[Number: (Fraction, float)](alpha: Number, sigma: Number, beta: Number, steps: int) -> Number:
    """The tight bound on being safe at all of the times 0..steps. One MDP attains it for every number of steps."""
    return (alpha * beta * (1 - sigma) + sigma) ** steps


def segment_samples(c0: float, phi: float, delta: float) -> float:
    """Step 1's hypothesis: the samples that one segment of hardness phi needs for error delta. c0 is unknown."""
    return c0 * phi * log(1 / delta)


def paper_samples(c0: float, changes: int, phi: float, delta: float) -> float:
    """Proposition 1's lower bound on interactions as the paper states it, for K = changes. c0 is unknown."""
    return c0 * changes * phi * log(1 / delta)


def repaired_samples(c0: float, segments: int, phi: float, delta: float) -> float:
    """Proposition 1 over all K+1 segments, from each error being at most delta.

    phi is the hardness of one segment, which lasts H/segments steps and not H.
    """
    return c0 * phi * segments * log(1 / delta)


def factorised_samples(c0: float, segments: int, phi: float, delta: float) -> float:
    """Proposition 1 with the logarithm of the number of segments. It needs segments that succeed independently.

    phi is the hardness of one segment, which lasts H/segments steps and not H.
    """
    return c0 * phi * segments * log(segments * (1 - delta) / delta)


def additive_proxy(changes: int, phi: float) -> float:
    """Figure 3's additive curve, without constants. It is a yardstick and not a bound."""
    return changes + phi


def multiplicative_proxy(changes: int, phi: float) -> float:
    """Figure 3's multiplicative curve, without constants."""
    return changes * phi


def additive_samples(c0: float, changes: int, phi: float, delta: float) -> float:
    """The additive proxy on the scale of `paper_samples`. It is a yardstick and not a bound."""
    return c0 * (changes + phi) * log(1 / delta)


def paper_bits(rank: int, horizon: int, epsilon: float) -> float:
    """Proposition 2's memory as the paper states it, with its hidden factor set to 1. It does not hold in general."""
    return rank * log(horizon / epsilon) / log(2)


def error_growth(lipschitz: Fraction | float, steps: int) -> Fraction:
    """G = 1 + L + ... + L**(steps-1): the statistic's error after that many roundings, in half cell widths."""
    lipschitz = _exact(lipschitz)
    return Fraction(steps if lipschitz == 1 else Fraction(lipschitz ** steps - 1) / (lipschitz - 1))


def error_sum(lipschitz: Fraction | float, horizon: int) -> Fraction:
    """S: the sum of `error_growth` over steps 1..horizon."""
    lipschitz = _exact(lipschitz)
    return Fraction(Fraction(horizon * (horizon + 1)) / 2 if lipschitz == 1 else Fraction(-horizon + Fraction(lipschitz * (lipschitz ** horizon - 1)) / (lipschitz - 1)) / (lipschitz - 1))


def lipschitz_bits(rank: int, horizon: int, epsilon: Fraction | float, lipschitz: Fraction | float, value_lipschitz: Fraction | float, span: Fraction | float) -> int:
    """Repair A: bits that keep the loss within epsilon, not counting a clock.

    In the maximum norm the update is L-Lipschitz (lipschitz) and Q* is C-Lipschitz (value_lipschitz).
    Each coordinate has range D (span). The bits are logarithmic in the horizon if L <= 1, and linear if L > 1.
    """
    epsilon = _exact(epsilon)
    lipschitz = _exact(lipschitz)
    value_lipschitz = _exact(value_lipschitz)
    span = _exact(span)
    return rank * ceil_log2(Fraction(span * value_lipschitz * (Fraction(horizon * (horizon + 1)) / 2 if lipschitz == 1 else Fraction(-horizon + Fraction(lipschitz * (lipschitz ** horizon - 1)) / (lipschitz - 1)) / (lipschitz - 1))) / epsilon)


def belief_loss[Number: (Fraction, float)](tau: Number, horizon: int) -> Number:
    """Repair B: the most that is lost, with rewards in [0, 1], if rounding moves a belief by total variation tau."""
    return horizon * tau * (horizon + 1)


def belief_bits(rank: int, horizon: int, epsilon: Fraction | float) -> int:
    """Repair B: bits that keep the loss within epsilon for a belief over `rank` states, not counting a clock.

    All coordinates but one are rounded down to k bits, and the last takes the rest, so tau <= (rank-1)/2**k.
    """
    epsilon = _exact(epsilon)
    return (rank - 1) * ceil_log2(Fraction(horizon * (horizon + 1) * (rank - 1)) / epsilon)


def recall_bits(length: int, epsilon: float) -> float:
    """The rate-distortion bound on recalling `length` fair bits with 0 < epsilon <= length/2 expected mistakes."""
    return length * ((epsilon * log(epsilon / length) / length + (-epsilon / length + 1) * log(-epsilon / length + 1)) / log(2) + 1)


def n_explore(horizon: int, changes: int, explore_fraction: Fraction | float) -> int:
    """Table 1's exploring steps in each segment. The paper has horizon 600 and fraction 1/5."""
    explore_fraction = _exact(explore_fraction)
    return floor(Fraction(explore_fraction * horizon) / (changes + 1))


def table_mean(horizon: int, changes: int, explore: int, accuracy: Fraction | float) -> Fraction:
    """Table 1's mean reward, for uniformly random change-points that are announced.

    The agent guesses for `explore` steps of each segment, then follows a sensor of the given accuracy (7/8).
    """
    accuracy = _exact(accuracy)
    return Fraction(Fraction((accuracy - Fraction(1) / 2) * comb(-explore + horizon, changes + 1)) / comb(horizon, changes + 1) + Fraction(1) / 2)
