"""`learn` for an environment: it gathers its own log, and spends that where the bound is loosest."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.cautions import quietly
from verishield.gym.extraction.asking import judge_of
from verishield.gym.extraction.extractor import Extractor
from verishield.gym.extraction.gathering import Columns, Gatherer
from verishield.gym.extraction.session import Attempt
from verishield.model.arrays import owners, row_sums
from verishield.model.mdp import MDP
from verishield.resources import progress
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.limits import Limits, check_count

STEPS = 100_000
_WARM_UP, _EVERYWHERE, _ADVISED = 1000, 0.15, 500
"""The steps that only find the plan; the share of the others for the pairs tried least; and the pairs of one round."""


def sampled_model(
    env: Any,
    study: Callable[..., Any],
    delta: Fraction,
    *,
    steps: int = STEPS,
    horizon: int = 100,
    seed: int = 0,
    unsafe: Any = None,
    goal: Any = None,
    state: Any = None,
    labels: Any = None,
    only_unsafe: bool = False,
    limits: Limits | None = None,
    time_limit: float = TIME_LIMIT,
    **others: Any,
) -> MDP:
    """`study` is `study_log`. A log is dropped if it shows that more attributes matter, so each has a share of δ."""
    if others:
        raise InputError(f"learn takes no option {min(others)!r} for an environment")
    check_count("steps", steps, 1)
    check_count("the seed", seed, 0)
    asked = {"unsafe": unsafe, "goal": goal, "state": state, "labels": labels, "only_unsafe": only_unsafe}
    extractor = Extractor(env, judge_of(env.unwrapped, asked), True, limits or Limits(), time_limit, None)
    explorer, attempts = extractor.explorer, count(1)

    def studied(columns: Columns, starts: dict[Hashable, int], error: Fraction) -> Any:
        tried = set(columns["state"])
        seen = {name: times for name, times in starts.items() if name in tried}
        initial = {name: Fraction(times, sum(seen.values())) for name, times in seen.items()}
        return study(columns, error, initial=initial, limits=limits)

    def advice(columns: Columns, starts: dict[Hashable, int]) -> list[tuple[Hashable, Hashable, float]]:
        found = studied(columns, starts, delta)
        layout, costly = found.mdp.layout, found.needs(horizon, _ADVISED)[0]
        state_of, tries = owners(layout.choice_start), row_sums(found.mdp.branch_start, found.seen)
        open_ = np.flatnonzero(~layout.terminal[state_of])
        rare = open_[np.argsort(tries[open_], kind="stable")[:_ADVISED]].tolist()
        share = (_EVERYWHERE if costly else 1) / len(rare)
        everywhere = [(layout.states[state_of[choice]], layout.action_name(choice), share) for choice in rare]
        return [(need.state, need.action, (1 - _EVERYWHERE) * need.share) for need in costly] + everywhere

    def work(most: int, counted: bool, attempt: Attempt) -> tuple[Gatherer, int]:
        number = next(attempts) if counted else 0
        gatherer = Gatherer(explorer, attempt, [seed, number], most)
        gatherer.gather(advice)
        return gatherer, number

    extractor.session.deadline = Deadline(time_limit)
    with progress.shown(), quietly():
        extractor.session.run(env, None, explorer.arrive, partial(work, min(_WARM_UP, steps), False))
        gatherer, number = extractor.session.run(env, None, explorer.arrive, partial(work, steps, True))
        share = Fraction(9, 10) if number == 1 else Fraction(1, 10 * number * (number - 1))
        mdp, whole = (studied(*gatherer.log(), error).mdp for error in (delta * share, delta))
    words = replace(extractor.specification(env, tested=False), confidence=whole.specification.confidence)
    return extractor.finished(env, replace(mdp, specification=words))
