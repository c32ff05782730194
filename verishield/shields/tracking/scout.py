"""Follows a listed model along every action that a shield may let through, to compare it with an environment."""

from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.rationals import exact
from verishield.shields.tracking.base import Memo, Offer, Tracker, Uniform
from verishield.shields.tracking.steps import LOST, Step, Steps

_exact = lru_cache(4096, typed=True)(exact)


class Scout(Tracker):
    """`phases` marks the choices before and after the goal. One that `weighs` compares probabilities too."""

    def __init__(self, steps: Steps, phases: tuple[Mask, Mask], weighs: bool = False) -> None:
        super().__init__(steps.interface)
        self.steps, self.phases, self.weighs = steps, phases, weighs
        self.seeks_goal = phases[0] is not phases[1]
        self.last = Step(-1, -1, LOST, False, False)
        self.offers: Memo[Hashable, Offer | None] = Memo()
        self.agreed: Memo[Hashable, bool] = Memo()

    @property
    def position(self) -> Hashable:
        return self.last.state, self.scored and self.seeks_goal

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        self.scored = False
        return self._enter(self.steps.first(seen))

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        return self._enter(self.steps.follow(self.last.state, action, seen, reward, terminated, harm))

    def _enter(self, step: Step) -> str | None:
        self.last, self.unsafe, self.scored = step, step.unsafe, self.scored or step.scores
        if (key := self.position) not in self.offers:
            permitted, ended = self.phases[self.scored], self.steps.has_ended(step.state)
            allowed = [action for action, choice in self.steps.choices(step.state).items() if permitted[choice]]
            self.offers.keep(key, self.interface.offer(allowed, ended=ended) if allowed or ended else None)
        offer = self.offers[key]
        self.guaranteed, self.offer = offer is not None and step.fault is None, offer or self.offer
        return step.fault

    def objection(self, action: int, followed: Sequence[tuple[Any, Tracker]]) -> str | None:
        if not self.weighs:
            return None
        steps: list[Step] = [there.last for _, there in followed]  # type: ignore[attr-defined]
        mdp, choice = self.steps.mdp, steps[0].choice
        branches = mdp.branches(choice)
        shares = tuple((p, type(p), s.branch - branches.start) for (p, _), s in zip(followed, steps, strict=True))
        key: Any = shares, intervals_key(mdp, branches)
        if key in self.agreed:
            return None
        weights = [Fraction()] * len(branches)
        for probability, _, offset in shares:
            weights[offset] += _exact(probability)
        if (place := stray(mdp, branches, weights)) is None:
            self.agreed.keep(key, True)
            return None
        low, high = mdp.intervals.bounds(0, branches)[place]
        target, share = mdp.layout.states[mdp.target[branches[place]]], _text(weights[place] / sum(weights))
        return (
            f"{self.steps.where(self.last.state, action)}, the environment goes to {target} with probability {share}, "
            f"and the model with {_text(low)}{f' to {_text(high)}' * (low < high)}"
        )


def _text(probability: Fraction) -> str:
    return str(probability) if probability.denominator < 1000 else repr(float(probability))


def intervals_key(mdp: MDP, branches: range) -> bytes:
    """The same for choices of one model that have the same probabilities, in the same order."""
    span, given = slice(branches.start, branches.stop), mdp.uncertainty
    return mdp.weight[span].tobytes() if given is None else given.low[:, span].tobytes() + given.high[:, span].tobytes()


def stray(mdp: MDP, branches: range, weights: Sequence[Fraction]) -> int | None:
    """None if some mode admits these weights for a choice. Else the place of a branch that the first mode does not."""
    total, strays = sum(weights), []
    for mode in range(len(mdp.intervals.modes)):
        bounds = enumerate(mdp.intervals.bounds(mode, branches))
        strays.append(next((i for i, (low, high) in bounds if not low * total <= weights[i] <= high * total), None))
    return None if None in strays else strays[0]
