"""A Gymnasium environment's table `P` as a model."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium

from verishield.errors import InputError
from verishield.formats.selection import States
from verishield.gym.extraction.judge import judges_steps
from verishield.gym.plant import plant_of
from verishield.gym.stack import changes_actions, layers
from verishield.gym.table_world import Table, has_table, no_table, source_of
from verishield.model.mdp import MDP
from verishield.model.system import System
from verishield.resources.limits import Limits
lazy from verishield.gym.extraction.asking import judge_of
lazy from verishield.gym.extraction.extractor import Extractor


def make_environment(name: str, keywords: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """`gymnasium.make`, with its failures as ours."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(name, **keywords)
    except Exception as error:  # the environment's own constructor may raise anything
        raise InputError(f"gym:{name}: {error}") from error


def from_gymnasium(
    env: gymnasium.Env[Any, Any],
    *,
    unsafe: States = None,
    goal: States = None,
    terminal: States = None,
    initial: States | Mapping[Any, Any] = None,
    only_unsafe: bool = False,
    cut_off: bool = True,
    limits: Limits | None = None,
) -> MDP:
    """The part of an environment that its episodes can reach. Time limits are not part of the model.

    `unsafe`, `goal` and `terminal` select states, or are predicates on `(state, action, next_state, reward)`.
    FrozenLake, CliffWalking and Taxi have hazards of their own, to which `unsafe` adds unless `only_unsafe` is set,
    and a goal, which `goal` replaces.
    """
    core = env.unwrapped
    if not has_table(core):
        raise InputError(no_table(core))
    for layer in layers(env, core):
        if _moves_actions(layer):
            raise InputError(
                f"{source_of(core)}: the wrapper {type(layer).__name__} changes actions, but not P; use from_env"
            )
    selections = {"unsafe": unsafe, "goal": goal, "terminal": terminal, "only_unsafe": only_unsafe}
    return Table(core).judged(selections).model(cut_off, initial, limits)


def model_of(
    env: gymnasium.Env[Any, Any], selections: Mapping[str, Any], cut_off: bool, limits: Limits, seconds: float
) -> MDP | System:
    """From the table or the dynamics if those can be trusted, and otherwise by exploring."""
    if (plant := plant_of(env.unwrapped, refuse=True)) is not None:
        return plant.system(selections, cut_off)
    core, named = env.unwrapped, [selections[role] for role in ("unsafe", "goal")]
    trusted = has_table(core) and not Table(core).unread and not any(map(_moves_actions, layers(env, core)))
    if trusted and not any(map(judges_steps, named)):
        return from_gymnasium(env, **selections, cut_off=cut_off, limits=limits)
    return Extractor(env, judge_of(core, selections), cut_off, limits, seconds, None).whole(env)


def _moves_actions(layer: object) -> bool:
    return isinstance(layer, gymnasium.ActionWrapper) or changes_actions(layer)
