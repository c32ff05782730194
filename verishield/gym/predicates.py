"""The user's functions and containers that name states. They may follow the environment, so each reset asks anew."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from verishield.gym.table_world import Table, takes_steps
from verishield.gym.worlds import World

MOST_PAIRS = 20_000
"""In a world of more state-action pairs, asking takes longer than an episode does, so a function is asked only once."""


def is_volatile(given: object) -> bool:
    """Whether a selection can mean other states later."""
    return callable(given) or isinstance(given, list | set | dict | np.ndarray)


def answers(selections: Iterable[Any], world: World) -> Hashable:
    """It changes when what the selections mean in this world does."""
    return tuple(_answer(given, world) for given in selections if is_volatile(given))


def _answer(given: Any, world: World) -> Hashable:
    if not callable(given):
        return given.tobytes() if isinstance(given, np.ndarray) else repr(given)
    if world.unread or world.size > MOST_PAIRS:
        return None
    if isinstance(world, Table) and takes_steps(world.source, given):
        return bytes([_holds(given, *step) for step in world.steps])
    return bytes([_holds(given, name) for name in world.names])


def _holds(function: Callable[..., object], *arguments: object) -> bool:
    try:
        return bool(function(*arguments))
    except Exception:  # it need only know the states that are reached, and making the model asks it about those
        return False


def assumption(selections: Mapping[str, Any], world: World) -> str | None:
    """What is supposed of the functions among these."""
    if not (roles := [f"{role}=" for role, given in selections.items() if callable(given)]):
        return None
    within = " within an episode" * (not world.unread and world.size <= MOST_PAIRS)
    return f"the functions for {' and '.join(roles)} do not change their answers{within}"
