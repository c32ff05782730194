"""What a user gives a wrapper: its options for enforcement, and an agent's probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

from verishield.errors import InputError
from verishield.gym.spaces import Extras
from verishield.model.assembly import bad_sum
from verishield.model.mdp import ROW_TOLERANCE
from verishield.model.rationals import probability

Replacement = str | Callable[[Any, int, Any], int]
Beta = float | Callable[[int], float] | None

_RULES = "safest", "random", "first"


@dataclass(frozen=True)
class Rules:
    """A wrapper's options for enforcement."""

    penalty: float = 0.0
    replacement: Replacement = "safest"
    beta: Beta = None
    on_mismatch: str = "raise"
    extras: Extras | None = None
    enforce: bool = True

    @property
    def lenient(self) -> bool:
        """Whether an episode goes on once the guarantee is void."""
        return self.on_mismatch == "continue" or not self.enforce

    def __post_init__(self) -> None:
        if not isinstance(self.penalty, Real) or not isfinite(self.penalty) or self.penalty < 0:
            raise InputError(f"the penalty is taken off the reward, so it must be 0 or more, not {self.penalty!r}")
        if not callable(self.replacement) and self.replacement not in _RULES:
            raise InputError(f"the replacement is {', '.join(_RULES)} or a function, not {self.replacement!r}")
        if self.on_mismatch not in ("raise", "continue"):
            raise InputError(f"on_mismatch is 'raise' or 'continue', not {self.on_mismatch!r}")
        if self.beta is not None and not self.enforce:
            raise InputError("enforce=False replaces nothing, so it takes no beta")
        if self.beta is not None and not callable(self.beta):
            object.__setattr__(self, "beta", float(probability("beta", self.beta)))


def read_shares(actions: list[int], distribution: Any) -> dict[int, float]:
    """The probability of each action, from a list in their order or a mapping from them."""
    try:
        if isinstance(distribution, Mapping) and set(distribution) <= set(actions):
            distribution = [distribution.get(action, 0) for action in actions]
        listed = distribution.tolist() if hasattr(distribution, "tolist") else distribution[:]
        shares = dict(zip(actions, map(float, listed), strict=True))
    except TypeError, ValueError, KeyError:
        raise InputError(f"expected probabilities for {len(actions)} actions, not {distribution!r:.60}") from None
    if not all(share >= 0 for share in shares.values()):
        raise InputError("a probability is negative or NaN")
    if not abs(sum(shares.values()) - 1) <= ROW_TOLERANCE:
        raise InputError(bad_sum(sum(shares.values())))
    return shares
