"""`compare`: from any shield to its simulation."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, TypedDict, Unpack, overload

lazy from gymnasium import Env

from verishield.checking.risk import check_budget
from verishield.errors import InputError
from verishield.kinds.sure import sure_shield
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits, check_count, check_horizon
from verishield.shields.base import Certified
from verishield.shields.budget import BudgetShield
from verishield.shields.registry import Request
from verishield.shields.storage import shield_on
from verishield.simulation.budgets import BudgetComparison, compare_budget
from verishield.simulation.comparison import Comparison, Mixing, compare_mixtures
from verishield.simulation.spreading import executor_for
lazy from verishield.api.evaluation import evaluate, evaluate_system
lazy from verishield.shields.reach_avoid import ReachAvoidShield
lazy from verishield.shields.sure import SureShield
lazy from verishield.shields.symbolic import SymbolicShield
lazy from verishield.simulation.evaluation import Evaluation

BETAS = 0, 0.5, 0.9, 0.99, 1
HORIZON = 100


class _Options(TypedDict, total=False):
    policy: Any
    gamma: Any
    betas: Sequence[object] | None
    horizon: int | None
    episodes: int | None
    seed: int
    over: str | None
    switch: Any
    limits: Limits | None
    executor: Any


@overload
def compare(mdp: System, shield: Certified | StrPath | None = None, **options: Unpack[_Options]) -> Evaluation: ...
@overload
def compare(mdp: MDP, shield: BudgetShield, **options: Unpack[_Options]) -> BudgetComparison: ...
@overload
def compare(
    mdp: MDP, shield: SureShield | SymbolicShield | ReachAvoidShield | None = None, **options: Unpack[_Options]
) -> Comparison: ...
@overload
def compare(
    mdp: MDP, shield: Certified | StrPath | None, **options: Unpack[_Options]
) -> Comparison | BudgetComparison: ...
@overload
def compare(
    mdp: Env[Any, Any], shield: Certified | StrPath | None = None, **options: Unpack[_Options]
) -> Evaluation: ...
def compare(
    mdp: MDP | System | Env[Any, Any],
    shield: Certified | StrPath | None = None,
    *,
    policy: Any = "uniform",
    gamma: Any = None,
    betas: Sequence[object] | None = None,
    horizon: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    over: str | None = None,
    switch: Any = None,
    limits: Limits | None = None,
    executor: Any = None,
) -> Comparison | BudgetComparison | Evaluation:
    """Theorem 1's bounds beside the true and the simulated safety of βΓ + (1−β)·policy, as a `Comparison`.

    `policy` is "uniform", "worst", a CSV file, a mapping or array over states, or a callable on states. `gamma` is
    a file, mapping or array; by default it is uniform on the shield's actions. With no shield, one is synthesised.
    The horizon is the shield's own, or 100. A budget shield gives a `BudgetComparison`, and takes the policy "best".

    With modes, bounds hold under any switching, and the other columns follow `switch`: a mapping from each step at
    which the mode changes to the new mode, or "random". By default the modes take equal turns.

    In the place of the model, a Gymnasium environment gives an `Evaluation` of a trained agent in it, over 1,000
    episodes by default. So does a `System`, for each β, over 300.
    `executor` is a `concurrent.futures` executor, a Dask client or a scheduler's address.
    """
    if isinstance(mdp, POMDP):
        raise mdp.refusal("Theorem 1's comparison")
    check_horizon(horizon)
    episodes = (
        (100_000 if isinstance(mdp, MDP) else 300 if isinstance(mdp, System) else 1000)
        if episodes is None
        else episodes
    )
    check_count("the number of episodes", episodes, 1)
    check_count("the seed", seed, 0)
    limits, values = limits or Limits(), None if betas is None else list(betas)
    if values == []:
        raise InputError("give at least one beta")
    with executor_for(executor) as pool:
        if isinstance(mdp, MDP):
            return _in_model(
                mdp, shield, policy, gamma, values, horizon, int(episodes), int(seed), over, switch, limits, pool
            )
        if gamma is not None or over is not None or switch is not None:
            raise InputError("gamma, over and switch are for a finite model, not an environment or a continuous system")
        if isinstance(mdp, System):
            return evaluate_system(mdp, shield, policy, values or BETAS, horizon, int(episodes), int(seed), pool)
        return evaluate(mdp, shield, policy, values, horizon, int(episodes), int(seed), pool)


def _in_model(
    mdp: MDP,
    shield: Certified | StrPath | None,
    policy: Any,
    gamma: Any,
    values: list[object] | None,
    horizon: int | None,
    episodes: int,
    seed: int,
    over: str | None,
    switch: Any,
    limits: Limits,
    executor: Executor | None,
) -> Comparison | BudgetComparison:
    mdp.require_unsafe()
    mdp.listed()
    claim = sure_shield(mdp, Request(limits=limits), Deadline()) if shield is None else shield_on(mdp, shield)
    steps = next(int(x) for x in (horizon, claim.horizon, HORIZON) if x is not None)
    limits.check_model(
        mdp.specification.source, mdp.states, mdp.choices, mdp.transitions, 64 * (mdp.transitions + steps)
    )
    if isinstance(claim, BudgetShield):
        if gamma is not None or over is not None:
            raise InputError("gamma and over belong to Theorem 1, which a budget shield does not use")
        if not claim.verified and not (verdict := check_budget(claim)):
            raise InputError(f"the shield has no guarantee to compare with: {verdict.reason}")
        return compare_budget(claim, policy, values, steps, episodes, seed, switch, executor)
    mixing = Mixing(mdp, claim.without_memory(), steps, gamma, over, limits, switch)
    return compare_mixtures(mdp, mixing, policy, values or BETAS, episodes, seed, executor)
