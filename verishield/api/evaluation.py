"""`compare` for an agent in a real environment."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, field, replace
from fractions import Fraction
from functools import partial
from operator import add
from typing import Any

import gymnasium
import numpy as np

from verishield.errors import InputError
from verishield.formulas import theorem_rate, tight_rate
from verishield.gym.agents import Act, acting
from verishield.gym.enforcer import Enforcer, Tally
from verishield.gym.options import Rules
from verishield.gym.stack import time_limit
from verishield.gym.system_env import SystemEnv
from verishield.gym.wrapper import ShieldWrapper
from verishield.io.numerals import float_below
from verishield.kinds.dispatch import synthesise
from verishield.model.arrays import Ints
from verishield.model.rationals import probability
from verishield.model.system import System
from verishield.resources import progress
from verishield.resources.limits import Limits
from verishield.shields.base import Shield
from verishield.shields.storage import shield_on
from verishield.shields.sure import SureShield
from verishield.simulation.comparison import ERROR, Mixing, policy_name
from verishield.simulation.episodes import clopper_pearson
from verishield.simulation.evaluation import Evaluation, EvaluationRow
from verishield.simulation.spreading import spread
from verishield.simulation.terms import power_below

BLOCK = 100
"""Episodes that share one seed. The result does not depend on who runs which block."""
HORIZON = 100


@dataclass
class _Block:
    """Totals over some episodes."""

    failures: list[int] = field(default_factory=list)
    """The step of each."""
    assumptions: list[str] = field(default_factory=list)
    goals: int = 0
    paid: float = 0.0
    steps: int = 0
    replaced: int = 0
    mismatches: int = 0
    elsewhere: int = 0
    """Episodes that did not start in one of the model's initial states."""
    other_probabilities: int = 0
    """Episodes in which the probabilities were not those of the model that the bounds are worked out for."""


@dataclass(frozen=True)
class _Run:
    """One row's episodes. `wrapper` is `env`, or is inside it. `shield` is the one that it had at first."""

    env: gymnasium.Env[Any, Any]
    wrapper: ShieldWrapper
    shield: Shield
    rules: Rules
    agent: Any
    horizon: int
    episodes: int
    seed: int

    def __call__(self, first: int) -> _Block:
        """One block of episodes."""
        for_env, for_agent = np.random.SeedSequence(self.seed, spawn_key=(first,)).generate_state(2).tolist()
        act, block = acting(self.agent, self.env.action_space, for_agent), _Block()
        with self.wrapper.under(self.rules) as enforcer:
            for episode in range(min(BLOCK, self.episodes - first)):
                self._episode(enforcer, act, None if episode else for_env, block)
        return block

    def _episode(self, enforcer: Enforcer, act: Act, seed: int | None, block: _Block) -> None:
        """Steps and failures are those that the shield saw, whatever a wrapper outside it makes of them."""
        getattr(self.agent, "reset", tuple)()
        enforcer.tally = tally = Tally()
        observation, info = self.env.reset(seed=seed)
        block.elsewhere += not enforcer.tracker.follower.is_initial(enforcer.tracker.place.node)
        block.other_probabilities += self.rules.beta is not None and not (
            enforcer.tie.shield is self.shield and self.wrapper.has_the_probabilities()
        )
        turns, over = 0, False
        while True:
            if tally.uncounted:
                raise InputError('this shield cannot see the state, so the environment must give info["unsafe"]')
            if tally.failed_at is None and info.get("unsafe"):
                tally.failed_at = tally.steps
            if over or tally.renewed or max(turns, tally.steps) >= self.horizon:
                break
            observation, reward, terminated, truncated, info = self._step(act(observation, info))
            turns, over = turns + 1, terminated or truncated
            block.paid += float(reward)
        if tally.failed_at is not None and tally.failed_at <= self.horizon:
            block.failures.append(tally.failed_at)
        block.goals += tally.reached
        block.steps, block.replaced = block.steps + tally.steps, block.replaced + tally.replaced
        block.mismatches += tally.left_model
        block.assumptions += [
            assumption for assumption in self.wrapper.assumptions if assumption not in block.assumptions
        ]

    def _step(self, decision: Any) -> Any:
        if (
            type(decision) is int
            or isinstance(self.env.action_space, gymnasium.spaces.Box)
            or (
                np.shape(decision) == self.env.action_space.shape
                and np.issubdtype(np.asarray(decision).dtype, np.integer)
            )
            or not (isinstance(decision, Mapping) or np.ndim(decision))
        ):
            return self.env.step(decision)
        if self.env is not self.wrapper:
            raise InputError("an agent that gives probabilities needs ShieldWrapper to be the outermost wrapper")
        return self.wrapper.step_distribution(decision)


def evaluate(
    env: gymnasium.Env[Any, Any],
    shield: Any,
    agent: Any,
    betas: Sequence[object] | None,
    horizon: int | None,
    episodes: int,
    seed: int,
    executor: Executor | None,
) -> Evaluation:
    """One row for each β, or else one with the shield enforced."""
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"expected a model or one Gymnasium environment, not {env!r:.60}")
    wrapper: Any = env
    while isinstance(wrapper, gymnasium.Wrapper) and not isinstance(wrapper, ShieldWrapper):
        wrapper = wrapper.env
    if not isinstance(wrapper, ShieldWrapper):
        env = wrapper = ShieldWrapper(env, shield)
    elif shield is not None and shield is not wrapper.shield:
        raise InputError("the environment has a shield already")
    spec, own = wrapper.env.spec, wrapper.shield.horizon
    steps = next(int(x) for x in (horizon, own, time_limit(env), HORIZON) if x is not None)
    if own is not None and steps > own:
        raise InputError(f"the shield's guarantee ends after {own:,} steps, before the horizon {steps:,}")
    values = [None] if betas is None else [probability("beta", beta) for beta in betas]
    rows, curves, first, assumptions = [], [], wrapper.shield, dict[str, None]()
    for beta in values:
        rules = replace(wrapper.rules, beta=None if beta is None else float(beta))
        survivors, totals = _totals(_Run(env, wrapper, first, rules, agent, steps, episodes, seed), executor)
        assumptions |= dict.fromkeys(totals.assumptions)
        low, high = clopper_pearson(survivors[-1], episodes, ERROR / len(values))
        bounds = (0.0, 0.0, 0.0) if totals.mismatches or not rules.enforce else _bounds(first, beta, steps, totals)
        seen = int(survivors[-1]) / episodes, float(low), float(high)
        share, mode = (1.0, "enforced") if beta is None else (float(beta), "mixture")
        share, mode = (share, mode) if rules.enforce else (0.0, "unshielded")
        rates = totals.goals / episodes, totals.paid / episodes, totals.replaced / max(totals.steps, 1)
        rows.append(EvaluationRow(share, *bounds, None, *seen, mode, *rates, totals.mismatches))
        curves.append(survivors)
    source = spec.id if spec else type(env.unwrapped).__name__
    unsafe = str(first.origin.specification.unsafe)
    return Evaluation(source, policy_name(agent), steps, episodes, seed, rows, curves, unsafe, tuple(assumptions))


def evaluate_system(
    system: System, shield: Any, agent: Any, betas: Sequence[object], horizon: int | None, *run: Any
) -> Evaluation:
    """In the system's own environment. Over the region α is 1, and σ is taken as 0, since the noise has no law."""
    claim = synthesise(system) if shield is None else shield_on(system, shield)
    if system.initial is not None and not claim.initial_winning:
        raise InputError(f"Theorem 1 does not apply. {claim.losing_words()[0]}")
    env = SystemEnv(system, starts=None if system.initial else partial(_is_covered, claim))
    theorem = "Over the shield's region alpha = 1, and sigma is taken as 0, so Theorem 1 guarantees beta^T."
    found = evaluate(env, claim, agent, betas, horizon, *run)
    return replace(found, source=system.specification.source, notes=(theorem, "Noise and starts are drawn uniformly."))


def _is_covered(shield: Any, state: Any) -> bool:
    return bool(shield.allowed(state, plan=()))


def _totals(run: _Run, executor: Executor | None) -> tuple[Ints, _Block]:
    blocks, failed, totals = range(0, run.episodes, BLOCK), np.zeros(run.horizon + 1, np.int64), _Block()
    results = map(run, blocks) if executor is None else spread(run, blocks, executor)
    for first, block in zip(blocks, results, strict=True):
        np.add.at(failed, np.array(block.failures, int), 1)
        block.failures, block.assumptions = [], [a for a in block.assumptions if a not in totals.assumptions]
        totals = _Block(*map(add, astuple(totals), astuple(block)))
        progress.report("Running episodes", min(first + BLOCK, run.episodes), run.episodes)
    return run.episodes - np.cumsum(failed), totals


def _bounds(shield: Shield, beta: Fraction | None, horizon: int, totals: _Block) -> tuple[float, float, float]:
    """Theorem 1's, where one listed model has them. Any shield keeps its guarantee while Γ takes every step."""
    plain = float_below(
        (1 - (shield.guarantee.risk or 0)) * Fraction(1 if beta is None else power_below(beta, horizon))
    )
    if beta is None or not isinstance(shield, SureShield) or totals.other_probabilities:
        return plain, plain, plain
    mixing = Mixing(shield.mdp, shield, horizon, None, None, Limits())
    tight = mixing.bound(tight_rate, beta)
    worst = (
        float(mixing.worst(beta)[0][-1]) if not totals.elsewhere else 0.0
    )  # the other two hold from all of the region
    return mixing.bound(theorem_rate, beta), tight, max(tight, worst)
