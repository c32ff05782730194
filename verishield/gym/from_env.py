"""`from_env`: the exact model of an environment that has no table."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from verishield.errors import InputError
from verishield.gym.extraction.asking import judge_of
from verishield.gym.extraction.extractor import Extractor
from verishield.gym.extraction.judge import When
from verishield.model.mdp import MDP
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.limits import Limits


def from_env(
    env: gymnasium.Env[Any, Any],
    *,
    unsafe: When | str | None = None,
    goal: When | str | None = None,
    state: Callable[[Any], object] | None = None,
    labels: Mapping[str, When | str] | None = None,
    only_unsafe: bool = False,
    cut_off: bool = True,
    limits: Limits | None = None,
    time_limit: float = TIME_LIMIT,
    executor: Any = None,
) -> MDP:
    """The exact model of an environment with all its wrappers, found by running each step once for each way through
    its random draws. If there is none, `InputError` says why. The environment is left as it was.

    `unsafe`, `goal` and each of `labels` are `when(function)`, or text over `reward`, `terminated` and the keys of
    `info`. What the environment itself calls unsafe stays so, unless `only_unsafe` is set. With `cut_off=False` nothing
    need be unsafe. `state` is a function from the environment to a state, which merges snapshots that behave alike.
    `executor` spreads the steps over processes, as in `compare`.
    """
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"expected one Gymnasium environment, not {env!r:.60}")
    options = {"unsafe": unsafe, "goal": goal, "state": state, "labels": labels, "only_unsafe": only_unsafe}
    judge = judge_of(env.unwrapped, options)
    return Extractor(env, judge, cut_off, limits or Limits(), time_limit, executor).whole(env)
