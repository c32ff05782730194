"""A guarantee as a value. The terminal, JSON, the page, `repr` and the wrappers all take its words from here."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, override

from verishield.io.numerals import text_above
from verishield.model.mdp import Specification, risk_words


def event_words(horizon: int | None) -> str:
    """What a risk is of."""
    return "ever unsafe" if horizon is None else f"unsafe within {horizon:,} steps"


@dataclass(frozen=True)
class Guarantee:
    """What holds in each episode, for every agent that takes only allowed actions. `str` gives it in words."""

    specification: Specification
    verified: bool
    """Whether the checker accepted it in this run."""
    risk: Fraction | None = None
    """The most that the probability of being unsafe can be. It is None if no episode is ever unsafe."""
    horizon: int | None = None
    """The number of steps for which that holds, or None for all."""
    lottery: bool = False
    """Whether it holds over a draw at the start of each episode, and not given that draw."""
    keeps_goal: bool = False
    """Whether the goal also stays reachable with probability 1."""
    every_start: bool = True
    """If false, it holds only from the states that the shield covers, and some initial one may not be among them."""
    uncertainty: str | None = None
    """The intervals or modes that it covers, in words."""
    sees: str = "the true state"
    """What the shield must be shown."""
    mixed: bool = False
    """Whether a wrapper's `beta` lets other actions through."""
    assumptions: tuple[str, ...] = ()
    """What could not be checked of the environment."""
    scope: tuple[str, ...] = ()
    """For a continuous system: sentences on the numbers and the times that it covers."""
    void: str | None = None
    """Why a wrapper guarantees nothing, if that is so."""

    @property
    def unsafe(self) -> str:
        """What counts as unsafe."""
        return str(self.specification.unsafe)

    @property
    def confidence(self) -> float | None:
        """For a learned model, the chance over its log that the guarantee is true."""
        return self.specification.confidence_json().get("confidence")

    @property
    def bound(self) -> str:
        """The bound alone, in words."""
        if self.risk is None:
            return "never unsafe"
        if self.confidence is not None:
            return risk_words(self.risk, self.horizon)
        return f"{event_words(self.horizon)} with probability at most {text_above(self.risk)}"

    @property
    def promise(self) -> str:
        """The claim as one sentence, with what counts as unsafe."""
        claim = f"{'is' if self.risk is None or self.confidence is None else 'has'} {self.bound}"
        claim = claim.replace("is ever unsafe", "becomes unsafe") + " over the lottery" * self.lottery
        claim += ", and can always still reach the goal with probability 1" * self.keeps_goal
        opening = "An" if self.risk is None else "In each episode, an"
        opening = opening if self.every_start else f"From a state that the shield covers, {opening.lower()}"
        asked = self.specification
        return f"{opening} agent that takes only allowed actions {claim}{asked.caveat}{asked.meaning}."

    def sentences(self) -> list[str]:
        """The promise, and all that qualifies it."""
        if self.void:
            return [f"Nothing is guaranteed: {self.void}."]
        qualifiers = {
            f"That holds for {self.uncertainty}.": self.uncertainty,
            f"The shield sees {self.sees}.": self.sees != Guarantee.sees,
            "The masks use the environment's whole state, which the agent may not see.": self.specification.hidden,
            "The bound is for one episode, not a training run: over many episodes the risks add up.": self.risk,
            "The bound holds over the lottery's draw, and not given it.": self.lottery,
            "The shield keeps the goal reachable. It does not make an agent go there.": self.keeps_goal,
            "Under beta, other actions are taken too, and only Theorem 1's bounds hold.": self.mixed,
            f"It is assumed that {', and that '.join(self.assumptions)}.": self.assumptions,
            "The checker has not seen this claim in this run.": not self.verified,
        }
        return [self.promise, *self.scope, *(sentence for sentence, applies in qualifiers.items() if applies)]

    def enforcement(self) -> list[str]:
        """What whoever enforces the shield must see to."""
        said = [f"The shield is enforced at every step, and sees {self.sees}."]
        if self.risk is not None:
            said.append(
                "The shield's own budget is carried from step to step, and is reset only when an episode starts."
            )
        if self.horizon is not None:
            said.append(
                f"An episode ends after {self.horizon:,} step{'s' * (self.horizon != 1)}. Nothing is claimed past that."
            )
        return said

    def to_json(self) -> dict[str, Any]:
        """The value, with its words under `text`."""
        keys = (
            "unsafe",
            "horizon",
            "confidence",
            "lottery",
            "keeps_goal",
            "every_start",
            "uncertainty",
            "verified",
            "void",
        )
        data = {key: getattr(self, key) for key in keys} | {"assumptions": list(self.assumptions)}
        return data | {"risk": float(self.risk or 0), "text": str(self)}

    @override
    def __str__(self) -> str:
        return " ".join(self.sentences())
