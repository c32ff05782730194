"""A Gymnasium environment's table `P` as a model."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from verishield.errors import InputError
from verishield.formats.function import Outcome, Walk, entries
from verishield.formats.selection import Selector, States, describe, require_unsafe
from verishield.limits import Limits
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE
from verishield.model.mdp import MDP, Specification

_StepTest = Callable[[Any, Any, Any, float], object]

_CHANGES_DYNAMICS = gymnasium.ActionWrapper, gymnasium.wrappers.MaxAndSkipObservation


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
    core: Any = env.unwrapped
    source = f"gym:{env.spec.id if env.spec else type(core).__name__}"
    table = _table(source, env)
    every_state = (
        range(len(table)) if not isinstance(table, Mapping) or set(table) == set(range(len(table))) else list(table)
    )
    selector, defaults = Selector(source, every_state), _defaults(core)
    chosen, words = {}, {}
    for role, given in ("unsafe", unsafe), ("goal", goal):
        default, names = defaults.get(role, (None, []))
        named = given is None or (isinstance(given, str) and given.strip('"') in names)
        chosen[role], words[role] = (default, next(reversed(names), None)) if named else (given, describe(given))
    own, names = defaults.get("unsafe", (None, []))
    if only_unsafe and unsafe is None:
        chosen["unsafe"] = words["unsafe"] = None
    if only_unsafe or chosen["unsafe"] is own:
        own = None
    elif own is not None:
        words["unsafe"] = f"{names[-1]}, or {words['unsafe']}"
    if cut_off:
        require_unsafe(
            source, chosen["unsafe"], "give --unsafe state numbers, or unsafe=lambda s, a, next_s, reward: ..."
        )
    roles = {UNSAFE: chosen["unsafe"], GOAL: chosen["goal"], TERMINAL: terminal}
    on_steps = [(mark, roles[mark]) for mark in roles if _takes_steps(source, roles[mark])]
    on_states = roles | {mark: None for mark, _ in on_steps}
    marks = dict(zip(every_state, selector.marks(*on_states.values()).tolist(), strict=True))
    if _takes_steps(source, own):
        on_steps.append((UNSAFE, own))
    elif own is not None:
        marks |= {state: marks[state] | UNSAFE for state in np.flatnonzero(selector.mask("unsafe", own)).tolist()}

    def outcomes(state: Hashable) -> Iterator[Outcome]:
        for action, probability, successor, reward, ends in entries(source, state, table[state]):
            successor = successor.item() if isinstance(successor, np.generic) else successor
            if successor not in marks:
                raise InputError(f"{source}: state {state}, action {action}: the successor {successor} is not in P")
            step_marks = TERMINAL * ends
            for mark, test in on_steps:
                step_marks |= mark if test(state, action, successor, reward) else 0  # type: ignore[operator,misc]
            yield action, probability, successor, reward, step_marks

    if initial is None:
        initial = getattr(core, "initial_state_distrib", getattr(core, "isd", None))
        initial = None if initial is None else np.asarray(initial, float)
    shares = selector.distribution(initial)
    keywords = {name: str(value)[:80] for name, value in env.spec.kwargs.items()} if env.spec else {}
    walk = Walk(Specification(source, words["unsafe"], words["goal"], keywords), limits or Limits())
    return walk.model(
        {every_state[s]: shares[s] for s in np.flatnonzero(shares)}, outcomes, marks.__getitem__, every_state
    )


def _table(source: str, env: gymnasium.Env[Any, Any]) -> Any:
    """`P`, unless it is known not to be what the environment does."""
    core: Any = env.unwrapped
    if not isinstance(getattr(core, "P", None), Mapping | list):
        raise InputError(f"{source}: the environment has no table P of transitions; describe it with from_function")
    if getattr(core, "fickle_passenger", False) and getattr(core, "fickle_probability", 1):
        raise InputError(f"{source}: fickle_passenger changes the dynamics but not P, so P would prove nothing")
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, _CHANGES_DYNAMICS):
            raise InputError(f"{source}: the wrapper {type(env).__name__} changes what actions do, but not P")
        env = env.env
    return core.P


def _defaults(core: Any) -> dict[str, tuple[States, list[str]]]:
    """For each role: the selection, and the words that ask for it, of which the last describes it."""
    if isinstance(core, FrozenLakeEnv):
        cells = np.ravel(core.desc)
        return {"unsafe": (cells == b"H", ["unsafe", "hole"]), "goal": (cells == b"G", ["goal"])}
    if isinstance(core, CliffWalkingEnv):
        return {"unsafe": (_pays(-100), ["unsafe", "cliff"]), "goal": (len(core.P) - 1, ["goal"])}
    if isinstance(core, TaxiEnv):
        return {"unsafe": (_pays(-10), ["unsafe", "illegal"]), "goal": (_pays(20), ["goal", "delivered"])}
    return {}


def _pays(amount: float) -> _StepTest:
    return lambda _state, _action, _successor, reward: reward == amount


def _takes_steps(source: str, given: States) -> bool:
    """Whether this is a predicate on transitions. One that a state alone satisfies is on states."""
    if not callable(given):
        return False
    try:
        signature = inspect.signature(given)
    except ValueError:  # a built-in without a signature
        return False
    for count in 1, 4:
        with suppress(TypeError):
            signature.bind(*range(count))
            return count == 4
    raise InputError(f"{source}: a predicate takes (state) or (state, action, next_state, reward), not {signature}")
