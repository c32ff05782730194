"""The user's functions and containers that name states. They may follow the environment, so each reset asks anew."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from numbers import Number
from typing import Any

import gymnasium
import numpy as np

from verishield.formats.selection import FUNCTION, describe
from verishield.gym.table_world import Table, takes_steps
from verishield.gym.worlds import World
from verishield.model.mdp import MDP
from verishield.model.product import base_of

MOST_PAIRS = 20_000
"""In a world of more state-action pairs, asking takes longer than an episode does, so a function is asked only once."""
_FOLLOWED = 200


def is_volatile(given: object) -> bool:
    """Whether a selection can mean other states later."""
    return callable(given) or isinstance(given, list | set | dict | np.ndarray)


def answers(selections: Iterable[Any], world: World) -> Hashable:
    """It changes when what these volatile selections mean in this world does."""
    return tuple(_answer(given, world) for given in selections)


def answer_of(container: object) -> Hashable:
    """It changes when a container does."""
    return container.tobytes() if isinstance(container, np.ndarray) else repr(container)


def _answer(given: Any, world: World) -> Hashable:
    if not callable(given):
        return answer_of(given)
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


def assumptions(selections: Mapping[str, Any], world: World, model: MDP | None) -> tuple[str, ...]:
    """What is supposed of the functions among these, and of those that a model was made with, which are not kept."""
    found, roles = [], [role for role, given in selections.items() if callable(given)]
    if roles:
        within = " within an episode" * (not world.unread and world.size <= MOST_PAIRS)
        named = " and ".join(f"{role}=" for role in roles)
        found.append(f"the functions for {named} speak of this very environment, and keep their answers{within}")
    if model is not None and world.mdp is None and not world.unread:
        hazards = FUNCTION in str(base_of(model).specification.unsafe) and "unsafe" not in roles
        if hazards or (getattr(model, "labels_were_asked", False) and "labels" not in roles):
            found.append("the functions that the model was made with would give the same answers now")
    return tuple(found)


def stale(selections: Iterable[Any], core: object) -> str | None:
    """Why a function is not about this environment. In a copy, a closure or a global still holds the original."""
    for function in filter(callable, selections):
        others, names = _reach(function, core)
        for other in others:
            for name in sorted(names & (vars(other).keys() | vars(core).keys())):
                if _differ(getattr(core, name, None), getattr(other, name, None)):
                    return (
                        f"{describe(function)} reads {name} from another environment, where it has another value; "
                        "give a method of this environment, which is copied with it"
                    )
    return None


def other_environments(function: object, core: object) -> list[object]:
    """Those of this one's class that a function holds."""
    return _reach(function, core)[0]


def _reach(function: object, core: object) -> tuple[list[object], set[str]]:
    """The other environments of this class that a function holds, and the names in its code and in what that calls."""
    found, names, others = {id(function): function}, set[str](), list[object]()
    queue = [function]
    for item in islice(queue, _FOLLOWED):
        held: list[object] = []
        if isinstance(item, gymnasium.Env):
            others += [item.unwrapped] * (item.unwrapped is not core and type(item.unwrapped) is type(core))
        elif inspect.ismethod(item):
            held = [item.__self__, item.__func__]
        elif isinstance(item, partial):
            held = [item.func, *item.args, *item.keywords.values()]
        elif inspect.iscode(item):
            names.update(item.co_names)
            held = list(filter(inspect.iscode, item.co_consts))
        elif inspect.isfunction(item):
            with suppress(ValueError):  # a variable that is not yet assigned
                scope = inspect.getclosurevars(item)
                held = [item.__code__, *scope.nonlocals.values(), *scope.globals.values(), *(item.__defaults__ or ())]
                held += [getattr(type(core), name, None) for name in item.__code__.co_names]
        queue += [found.setdefault(id(each), each) for each in held if id(each) not in found]
    return others, names


def _differ(left: Any, right: Any) -> bool:
    """Objects that are equal only to themselves are not known to."""
    if isinstance(left, np.ndarray | np.generic) or isinstance(right, np.ndarray):
        return not np.array_equal(left, right)
    with suppress(ValueError):  # a container of arrays
        return isinstance(left, Number | str | bytes | tuple | list | Set | dict) and bool(left != right)
    return False
