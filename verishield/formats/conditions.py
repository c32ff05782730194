"""Side conditions, from the user's words."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.masks import is_bit, settled
from verishield.formats.prism.syntax import Parser
from verishield.formats.selection import States, describe
from verishield.formats.state_expressions import StateExpressions, select
from verishield.model.arrays import Ints, Mask, owners
from verishield.model.conditions import Conditions, Observations, as_observation
from verishield.model.mdp import MDP
from verishield.model.names import some
from verishield.model.product import Product, base_of
from verishield.model.valuations import Valuation
from verishield.program.expressions import DOUBLE, deep_recursion

Observe = str | Iterable[str] | Callable[[Any], Hashable] | None
"""Variables or expressions, in a list or between commas; or a function from a state to what the agent sees."""

MONITOR = "monitor"


def read_conditions(mdp: MDP, observe: Observe, never_block: object, keep_reachable: object) -> Conditions | None:
    """None if there are none. `never_block` and `keep_reachable` are each one thing, or a list of them."""
    actions, targets = _several(never_block), _targets(keep_reachable)
    if observe is None and not actions and not targets:
        return None
    forced = {str(word): _choices(mdp, word) for given in actions for word in _words(mdp, given)}
    reachable: dict[str, Mask] = {}
    for place, target in enumerate(targets, 1):
        words = str(describe(target))
        reachable[f"{words} (number {place})" if words in reachable else words] = _states(mdp, target)
    return Conditions(None if observe is None else _observations(mdp, observe), forced, reachable)


def _several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list) else [given]


def _targets(given: Any) -> list[Any]:
    """A list is of several targets, unless it is a mask."""
    targets = [settled("--keep-reachable", target) for target in _several(given)]
    is_mask = any(isinstance(target, bool) for target in targets) or (len(targets) > 2 and all(map(is_bit, targets)))
    return [targets] if is_mask else targets


def _words(mdp: MDP, given: Any) -> list[object]:
    if isinstance(given, Hashable) and given in mdp.layout.action_index:
        return [given]
    if isinstance(given, str):
        return [part.strip() for part in given.split(",")]
    return list(given) if isinstance(given, Iterable) else [given]


def _choices(mdp: MDP, word: object) -> Mask:
    """A PRISM label also stands for each of the choices that share it."""
    layout = mdp.layout
    named = [str(word) in (str(name), str(name).partition("@")[0]) for name in layout.actions]
    if not any(named):
        raise InputError(f"--never-block: there is no action {word!r}; the actions are {some(layout.actions, 20)}")
    chosen: Mask = np.array(named)[layout.action] & ~layout.terminal[owners(layout.choice_start)]
    return chosen


def _states(mdp: MDP, given: States) -> Mask:
    if isinstance(mdp, Product):
        return _states(mdp.base, given)[mdp.monitor.state]
    return select(mdp, "--keep-reachable", given)


def _observations(mdp: MDP, observe: Observe) -> Observations:
    deciding, number = np.flatnonzero(~mdp.layout.terminal), np.full(mdp.states, -1, np.int32)
    if callable(observe):
        seen: dict[Hashable, int] = {}
        for state in deciding.tolist():
            number[state] = seen.setdefault(as_observation(observe(mdp.layout.states[state])), len(seen))
        return Observations(number, list(seen).__getitem__)
    if not isinstance(observe, Iterable):
        raise InputError(f"observe is variables, or a function of the state, not {observe!r:.60}")
    columns = _columns(mdp, observe if isinstance(observe, str) else ",".join(map(str, observe)))
    number[deciding], examples = 0, deciding[:1]
    for column in columns.values():
        values, code = np.unique(column[deciding], return_inverse=True)
        keys = number[deciding].astype(np.int64) * len(values) + code
        _, first, number[deciding] = np.unique(keys, return_index=True, return_inverse=True)
        examples = deciding[first]
    return Observations(number, partial(_seen, {text: column[examples] for text, column in columns.items()}))


def _seen(columns: dict[str, Ints], number: int) -> Valuation:
    return Valuation((text, column.item(number)) for text, column in columns.items())


@deep_recursion()
def _columns(mdp: MDP, text: str) -> dict[str, NDArray[Any]]:
    """The value of each observed expression in each state. Under a rule, the agent may be told the monitor's state."""
    expressions = StateExpressions(base_of(mdp), "--observe", text)
    scope, columns = expressions.scope, dict[str, NDArray[Any]]()
    for name, node in Parser(scope.tokens, "--observe", text).whole_list().items() if text.strip() else ():
        if isinstance(mdp, Product) and name == MONITOR and name not in scope.definitions:
            columns[name] = mdp.monitor.memory - 1
        elif (expression := scope.expression(node)).type == DOUBLE:
            raise scope.error(node[1], "an observation is an int or a Boolean; use floor, ceil or round")
        else:
            columns[name] = expressions.values(expression)[mdp.monitor.state if isinstance(mdp, Product) else ...]
    return columns
