"""From bounds on the least risk to a budget shield that leaves the goal as likely as it can."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from heapq import nlargest

import numpy as np

from verishield.errors import UndecidedError
from verishield.io.numerals import float_below
from verishield.model.arrays import Floats
from verishield.runtime import ledger
from verishield.shields.budget import BudgetShield
from verishield.shields.risk import RiskBounds
from verishield.synthesis.goal import initial_mean
from verishield.synthesis.tradeoff import Tradeoff
from verishield.synthesis.values.solver import Effort

MAX_GUIDES = 6
_FOLLOWED = 2000  # of the episodes whose budget is between two guides, the likeliest


def budget_shield(bounds: RiskBounds, risk: Fraction, lottery: bool, engine: str, effort: Effort) -> BudgetShield:
    """The budget must cover every initial state. If time runs out the shield is as safe, but serves the goal less."""
    mdp, none = bounds.mdp, (0, *bounds.choice.shape)
    shield = BudgetShield(
        origin=mdp,
        risk=risk,
        bounds=bounds,
        lottery=lottery,
        engine=engine,
        guides=np.zeros(none),
        guide_choices=np.zeros(none, np.int32),
    )
    if mdp.goal is not None:
        with suppress(UndecidedError):
            return _guided(shield, Tradeoff(bounds, effort))
    return shield


def _guided(shield: BudgetShield, tradeoff: Tradeoff) -> BudgetShield:
    mdp, risk = shield.mdp, float_below(shield.risk)
    tradeoff.refine(risk)
    mixture = tradeoff.mixture(risk)
    uses = np.bincount(np.r_[mixture.low, mixture.high], np.tile(mdp.initial_distribution, 2))
    plans = [tradeoff.plans[k] for k in sorted(nlargest(MAX_GUIDES, np.flatnonzero(uses[1:]) + 1, uses.__getitem__))]
    shape = (len(plans), *tradeoff.least.shape)
    shield = replace(
        shield,
        guides=np.reshape([plan.risk for plan in plans], shape).astype(float),
        guide_choices=np.reshape([plan.choice for plan in plans], shape).astype(np.int32),
        handover=mdp.goal_steps,
    )
    goals = np.array([plan.goal for plan in (tradeoff.plans[0], *plans)])
    plain, drawn = (_best_goal(replace(shield, lottery=lottery), goals) for lottery in (False, True))
    possible = None if mdp.uncertainty else max(initial_mean(mdp, tradeoff.possible(risk)), plain, drawn)
    return replace(
        shield, best_goal=drawn if shield.lottery else plain, best_goal_lottery=drawn, best_goal_possible=possible
    )


def _best_goal(shield: BudgetShield, goals: Floats) -> float:
    """What the shield's best policy attains, by running the shield's own arithmetic on the distribution of episodes.

    An episode whose budget is at a guide, or past the last, is worth that guide's goal and is followed no further.
    """
    mdp, book = shield.mdp, shield.arithmetic.book
    episodes: dict[tuple[int, float], float] = defaultdict(float)
    for state, share, low, high, odds in zip(
        mdp.initial.tolist(), mdp.initial_distribution, *shield.arithmetic.starts(mdp.initial), strict=True
    ):
        episodes[state, float(low)] += share * (1 - odds)
        episodes[state, float(high)] += share * odds
    total, probability = 0.0, mdp.probabilities()
    last = ledger.EXPLORING_STEPS if shield.horizon is None else min(shield.horizon, ledger.EXPLORING_STEPS)
    for step in range(last + 1):
        followed, later = (
            set(nlargest(_FOLLOWED, episodes, episodes.__getitem__)),
            defaultdict[tuple[int, float], float](float),
        )
        for (place, budget), mass in episodes.items():
            level, row = ledger.covered_level(book, step, place, budget), step * book.timed
            at = (level * book.rows + row) * book.places + place
            undecided = book.choice[at + book.rows * book.places] >= 0 and budget > book.value[at]
            if step == last or not undecided or mass < 1e-13 or (place, budget) not in followed:
                total += mass * goals[level, row, place]
                continue
            choice = ledger.best_choice(book, step, place, budget)
            for branch in mdp.branches(choice):
                later[book.place[branch], ledger.passed_on(book, step, choice, branch, budget)] += (
                    mass * probability[branch]
                )
        episodes = later
    return min(float(total), 1.0)
