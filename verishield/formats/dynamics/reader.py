"""`from_dynamics`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.dynamics.conditions import from_sympy, from_text, is_sympy
from verishield.formats.dynamics.tracing import located, trace_condition, trace_step
from verishield.formats.dynamics.trial import Stepping, compare_conditions, compare_steps, require_one_turn
from verishield.formats.dynamics.watch import picture
from verishield.formats.hazards import OR
from verishield.formats.selection import FUNCTION
from verishield.model import system as model
from verishield.model.mdp import Specification
from verishield.model.names import plain
from verishield.model.system import Quantity, Range, System
from verishield.model.tape import LARGEST
from verishield.resources.signatures import signature

type Condition = str | Callable[[Any], object] | None
type Bounds = Mapping[str, Sequence[float] | float]


def from_dynamics(
    step: Callable[..., Any] | Sequence[Any],
    *,
    bounds: Bounds,
    actions: Iterable[Hashable] | object,
    noise: Bounds | None = None,
    unsafe: Condition | Sequence[Condition] = None,
    initial: Bounds | None = None,
    goal: Condition = None,
    terminal: Condition = None,
    periodic: Iterable[str] = (),
    name: str | None = None,
) -> System:
    """A system with real-valued states, from `step(state, action, noise)` in ordinary Python, numpy or sympy.

    `state` and `noise` are tuples in the order of `bounds` and `noise`; with no `noise`, `step` takes two arguments.
    `actions` is a list, or a Gymnasium `Box` or `Discrete`. A noise or an uncertain parameter may be anything within
    its bounds, anew at each step. `unsafe`, `goal` and `terminal` are text such as `x<=1`, or functions of the state.
    A possible NaN is unsafe too, and so is leaving `bounds`, unless `terminal` holds there. `initial` is the box in
    which episodes start, and `periodic` names the variables whose bounds are one period apart.
    """
    variables, noises = (
        _quantities("bounds", bounds, model.MOST_VARIABLES),
        _quantities("noise", noise or {}, model.MOST_NOISES),
    )
    names = [variable.name for variable in variables]
    if not variables or any(variable.low == variable.high for variable in variables):
        raise InputError("bounds: give each variable a lower bound and a greater upper one, as in {'x': (0, 10)}")
    if shared := set(names).intersection(each.name for each in noises):
        raise InputError(f"noise: {min(shared)} is a variable already")
    turning = [periodic] if isinstance(periodic, str) else list(periodic)
    _require_known("periodic", turning, names)
    finite, controls = _actions(actions)
    starts = None if initial is None else _starts(initial, variables)
    stepping = _stepping(step, names, [each.name for each in noises], actions if controls else None)
    hazards = list(unsafe) if isinstance(unsafe, list | tuple) else [] if unsafe is None else [unsafe]
    given = [*(("unsafe", hazard) for hazard in hazards), ("terminal", terminal), ("goal", goal)]
    functions = [(role, _function(role, condition, names)) for role, condition in given]
    if not all(function for _, function in functions[:-2]):
        raise InputError("unsafe: a list of hazards may not hold None")

    middle = [tuple((each.low + each.high) / 2 for each in part) for part in (variables, controls, noises)]
    # Whatever it sets up on its first call is not memory. Tracing reports any error.
    with suppress(Exception), np.errstate(all="ignore"):
        stepping(middle[0], list(middle[1]) or finite[0], middle[2])
    before = picture([step, *(function for _, function in functions)])
    tape, winds = trace_step(stepping, variables, finite, controls, noises, sorted(map(names.index, set(turning))))
    *tapes, ending, target = (function and trace_condition(role, function, len(names)) for role, function in functions)
    bounded = ", ".join(str(variable) for k, variable in enumerate(variables) if not winds.get(k))
    words = OR.join([*map(_words, hazards), f"leaving {bounded}" if bounded else "NaN"])
    source = name or str(getattr(step, "__name__", "dynamics"))
    asked = Specification(source, words, None if goal is None else _words(goal))
    system = System(
        asked, variables, noises, finite, controls, tape, tuple(filter(None, tapes)), target, ending, starts, winds
    )
    compare_steps(system, stepping, "step")
    with located("a condition"):
        compare_conditions(system, functions)
    for (role, _), condition in zip(functions, [*tapes, ending, target], strict=True):
        if condition is not None:
            require_one_turn(system, role, condition)
    after = picture([step, *(function for _, function in functions)])
    if changed := [key for key in before | after if before.get(key) != after.get(key)]:
        raise InputError(
            f"step or a condition can change {changed[0].partition('.')[2].lstrip('.')}, so it may depend on earlier "
            "calls; make that a variable, or leave it alone"
        )
    return system


def _range(role: str, given: Any) -> Range:
    try:
        ends = np.asarray(given, float)
        low, high = (ends.item(), ends.item()) if ends.ndim == 0 else ends.tolist()
        if -LARGEST < low <= high < LARGEST:
            return low, high
    except TypeError, ValueError:
        pass
    raise InputError(f"{role}: expected finite bounds (low, high), not {given!r:.60}")


def _quantities(role: str, given: Any, most: int) -> tuple[Quantity, ...]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{role}: expected names with their bounds, as in {{'x': (0, 10)}}, not {given!r:.60}")
    if len(given) > most:
        raise InputError(f"{role}: {len(given)} names are more than the limit of {most}")
    return tuple(Quantity(name, *_range(f"{role}: {name}", ends)) for name, ends in given.items())


def _require_known(role: str, given: Iterable[str], names: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"{role}: there is no variable {unknown[0]!r}; there are {', '.join(names)}")


def _starts(initial: Bounds, variables: Sequence[Quantity]) -> tuple[Range, ...]:
    """A variable that is not named may start anywhere."""
    given = {start.name: start for start in _quantities("initial", initial, model.MOST_VARIABLES)}
    _require_known("initial", given, [variable.name for variable in variables])
    starts = [given.get(variable.name, variable) for variable in variables]
    for start, variable in zip(starts, variables, strict=True):
        if start.low < variable.low or start.high > variable.high:
            raise InputError(f"initial: {start} is not within the bounds, which are {variable}")
    return tuple((start.low, start.high) for start in starts)


def _actions(given: Any) -> tuple[tuple[Hashable, ...], tuple[Quantity, ...]]:
    if hasattr(given, "low") and hasattr(given, "high"):
        if np.asarray(given.low).dtype not in (np.float32, np.float64):
            raise InputError(f"actions: a Box must hold float32 or float64, not {given}; list whole numbers")
        ends = np.c_[np.ravel(given.low), np.ravel(given.high)]
        named = {"action" + f"[{k}]" * (len(ends) > 1): row for k, row in enumerate(ends.tolist())}
        if controls := _quantities("actions", named, model.MOST_CONTROLS):
            return (), controls
    if hasattr(given, "n") and hasattr(given, "start"):
        given = range(int(given.start), int(given.start + given.n))
    if (
        isinstance(given, str | set | Mapping)
        or not hasattr(given, "__len__")
        or not 0 < len(given) <= model.MOST_ACTIONS
    ):
        raise InputError(f"actions: expected a list of 1 to {model.MOST_ACTIONS} actions, or a Box, not {given!r:.60}")
    listed = tuple(map(_frozen, given))
    if len({repr(plain(action)) for action in listed}) < len(listed):
        raise InputError("actions: one is given twice")
    return listed, ()


def _frozen(action: Any) -> Any:
    action = action.tolist() if isinstance(action, np.ndarray | np.generic) else action
    return tuple(map(_frozen, action)) if isinstance(action, list | tuple) else action


def _stepping(step: Any, names: Sequence[str], noises: Sequence[str], box: Any) -> Stepping:
    if is_sympy(step):
        step = from_sympy("step", step, [names, 1 if box is None else np.size(box.low), *[noises] * bool(noises)])
    try:
        signature(step).bind(*range(2 + bool(noises)))
    except TypeError, ValueError:
        wanted = "(state, action, noise)" if noises else "(state, action), or give noise="
        raise InputError(f"step must be a function of {wanted}") from None

    def stepping(state: tuple[float, ...], action: Any, noise: tuple[float, ...]) -> Any:
        if box is not None:
            action = np.array(action, box.low.dtype if type(action[0]) is float else object).reshape(box.low.shape)
        return step(state, action, noise) if noises else step(state, action)

    return stepping


def _function(role: str, given: Any, names: Sequence[str]) -> Callable[[Any], object] | None:
    if isinstance(given, str):
        return from_text(role, given, names)
    if is_sympy(given):
        return from_sympy(role, given, [names])
    if given is not None and not callable(given):
        raise InputError(
            f"{role}: expected text such as '{names[0]}<=1', or a function of the state, not {given!r:.60}"
        )
    return given  # type: ignore[no-any-return]


def _words(condition: object) -> str:
    if isinstance(condition, str) or is_sympy(condition):
        return str(condition)
    return f"{FUNCTION} {getattr(condition, '__name__', type(condition).__name__)}"
