"""`audit`: the true risk of any mask or policy, Tempest's thresholds among them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import text_above, text_below
from verishield.io.sources import as_source
from verishield.kinds.risk import FINE_GAP, unchecked_risk
from verishield.model.arrays import Floats, Mask, owners, row_any
from verishield.model.decisions import read_decision
from verishield.model.expectation import NEGLIGIBLE
from verishield.model.mdp import MDP
from verishield.model.rationals import probability
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.limits import Limits, check_count, check_horizon
from verishield.shields.base import Certified
from verishield.shields.guarantee import event_words
from verishield.shields.storage import shield_on
from verishield.shields.sure import SureShield
from verishield.simulation import episodes as simulate
from verishield.simulation.policies import Policy, base_policy
from verishield.simulation.survival import Survival
from verishield.simulation.switching import Schedule
from verishield.synthesis.goal import initial_mean
from verishield.synthesis.thresholds import threshold_mask
from verishield.synthesis.values.solver import Effort
from verishield.synthesis.values.stages import check_room, planner
from verishield.synthesis.values.system import GAP, System

SIMULATED_STEPS = 1000
"""Where there is no horizon, a simulation must still end."""


class Between(NamedTuple):
    """Bounds on a probability."""

    lower: float
    upper: float

    @override
    def __str__(self) -> str:
        low, high = text_below(self.lower, 7), text_above(self.upper, 7)
        return low if low == high else f"{low} to {high}"


@dataclass(frozen=True, repr=False)
class Audit:
    """Probabilities of being unsafe. They describe a mask or a policy; they are not a shield's guarantee.

    With intervals or modes, `worst_case` and `exact` are nature's worst, and the others are nominal.
    """

    subject: str
    horizon: int | None
    worst_case: Between
    """Over all agents that keep to the mask, or to the policy's support, from the worst initial state."""
    exact: Between
    """Of the policy, which for a mask is uniform on it, from the initial distribution."""
    steps: int
    exact_within_steps: float
    empirical: float
    ci_low: float
    ci_high: float
    episodes: int
    unmasked_states: int
    """Safe states in which the mask allows nothing, and so is taken to allow everything."""
    mask: SureShield = field(compare=False)
    """The mask itself, to ask or to save. It is not verified."""

    @property
    def converged(self) -> bool:
        """Whether the bounds are within 1e-6, relatively."""
        return all(high - low <= 1e-6 * low or high < NEGLIGIBLE for low, high in (self.worst_case, self.exact))

    def to_json(self) -> dict[str, Any]:
        """As `audit --json` prints it. A bare key has the upper bound."""
        data = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "mask"} | {"converged": self.converged}
        data["unsafe"] = self.mask.mdp.specification.unsafe
        data |= self.mask.mdp.caveats("exact_within_steps", "empirical", "ci_low", "ci_high")
        pairs = {key: value for key, value in data.items() if isinstance(value, Between)}
        return data | {key: x.upper for key, x in pairs.items()} | {f"{key}_lower": x.lower for key, x in pairs.items()}

    @override
    def __repr__(self) -> str:
        event = event_words(self.horizon)
        interval = f"99% interval {text_below(self.ci_low, 5)} to {text_above(self.ci_high, 5)}"
        lines = [
            f"Probability of being {event}, under {self.subject}{self.mask.mdp.specification.meaning}:",
            f"  worst agent that keeps to it: {self.worst_case}",
            f"  the policy itself, which for a mask is uniform on it: {self.exact}",
            *[f"  the same within {self.steps:,} steps: {self.exact_within_steps:.6g}"] * (self.horizon is None),
            f"  simulated, {self.episodes:,} episodes of {self.steps:,} steps: {self.empirical:.6g} ({interval})",
        ]
        unmasked = f"The mask allows nothing in {self.unmasked_states:,} safe states; there every action was counted."
        if scope := self.mask.mdp.scope("The first two are at worst over"):
            lines.append(f"{scope}. The rest is nominal.")
        return "\n".join(lines + [unmasked] * bool(self.unmasked_states))


def audit(
    mdp: MDP,
    mask: Any = None,
    *,
    policy: Any = None,
    absolute: object = None,
    relative: object = None,
    horizon: int | None = None,
    episodes: int = 20_000,
    seed: int = 0,
    time_limit: float = TIME_LIMIT,
    limits: Limits | None = None,
) -> Audit:
    """The risk of one of these, or with none of acting freely.

    `mask` is a memoryless shield, its file, a table, a mapping from states to actions, or a Boolean array [s, a].
    `policy` is as in `compare`. `absolute` and `relative` are Tempest's γ and λ, over the least risk with no horizon.
    """
    mdp.require_unsafe()
    mdp.listed()
    check_horizon(horizon)
    check_count("the number of episodes", episodes, 1)
    check_count("the seed", seed, 0)
    effort, limits = (
        Effort(GAP / 2 if mdp.uncertainty else FINE_GAP, Deadline(time_limit), enough=GAP / 2),
        limits or Limits(),
    )
    steps = SIMULATED_STEPS if horizon is None else int(horizon)
    check_room(limits, horizon, 8 * (mdp.states + mdp.choices))
    subject, permitted, chosen = _subject(mdp, mask, policy, absolute, relative, effort, limits)
    offers = row_any(mdp.layout.choice_start, permitted)
    usable = permitted | ~offers[owners(mdp.layout.choice_start)]
    chosen = chosen or Policy.uniform_on(usable)
    system = System.of(mdp)
    lower, upper = _risks(mdp, system, usable, horizon, effort)
    chain = system.following(chosen.weight, chosen.weights, chosen.support)
    own = _risks(mdp, chain, np.ones(chain.states, bool), None if horizon is None else 2 * horizon, effort)
    exact, probabilities = Between(*(initial_mean(mdp, side) for side in own)), chosen.probabilities(mdp)
    block = simulate.stationary(Schedule.nominal(mdp), probabilities, steps)
    failures = episodes - int(simulate.count_survivors(block, steps, episodes, (seed,), threads=True)[-1])
    low, high = simulate.clopper_pearson(failures, episodes, 0.01)
    return Audit(
        subject,
        horizon,
        Between(float(lower.max()), float(upper.max())),
        exact,
        steps,
        1 - float(Survival(mdp, steps, limits).exact(probabilities)[-1]),
        failures / episodes,
        float(low),
        float(high),
        episodes,
        int(np.count_nonzero(~offers & ~mdp.layout.terminal)),
        SureShield(origin=mdp, permitted=permitted & ~mdp.unsafe[owners(mdp.layout.choice_start)]),
    )


def _risks(mdp: MDP, system: System, usable: Mask, horizon: int | None, effort: Effort) -> tuple[Floats, Floats]:
    """Bounds on the greatest risk from each initial state."""
    unsafe = np.r_[mdp.unsafe, np.zeros(system.states - mdp.states, bool)]
    bounds = planner(system, unsafe, usable, horizon, effort).optimum(unsafe.astype(float), 0.0, maximise=True)
    return bounds.lower[0, mdp.initial], bounds.upper[0, mdp.initial]


def _subject(
    mdp: MDP, mask: Any, policy: Any, absolute: object, relative: object, effort: Effort, limits: Limits
) -> tuple[str, Mask, Policy | None]:
    """What is audited: in words, as a mask, and as a policy if it is one."""
    if sum(given is not None for given in (mask, policy, absolute, relative)) > 1:
        raise InputError("audit one thing at a time: a mask, a policy, or one threshold")
    if policy is not None:
        chosen = base_policy(mdp, policy)
        return "this policy", chosen.support, chosen
    if mask is not None:
        return "this mask", _mask(mdp, mask), None
    if absolute is None and relative is None:
        return "no mask", np.ones(mdp.choices, bool), None
    kind, given = ("absolute", absolute) if relative is None else ("relative", relative)
    threshold = float(probability("a threshold", given))
    permitted = threshold_mask(unchecked_risk(mdp, None, "graph", effort, limits), threshold, relative is not None)
    return f"the {kind} threshold {given}", permitted, None


def _mask(mdp: MDP, given: Any) -> Mask:
    if isinstance(given := as_source(given), Certified | str | os.PathLike):
        return shield_on(mdp, given).without_memory().permitted
    layout, permitted = mdp.layout, np.zeros(mdp.choices, bool)
    rows = given if isinstance(given, Mapping) else dict(enumerate(np.asarray(given, bool).astype(float)))
    for state, actions in zip(layout.states.find_all(list(rows)), rows.values(), strict=True):
        if state is not None and not layout.terminal[state]:
            decision = dict.fromkeys(actions, 1) if isinstance(given, Mapping) else actions if np.any(actions) else {}
            permitted[[choice for choice, _ in read_decision(layout, state, decision)] if len(decision) else []] = True
    return permitted
