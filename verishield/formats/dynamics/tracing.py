"""A user's step and conditions as tapes."""

import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.dynamics.libraries import SHARED
from verishield.formats.dynamics.reals import Real, Truth, greatest, least, node_of, number
from verishield.formats.dynamics.tracer import Outcome, Tracer, Untraceable
from verishield.formats.dynamics.trial import Stepping
from verishield.formats.dynamics.watch import is_users, watching
from verishield.model.system import SLACK, Quantity
from verishield.model.tape import Tape


@contextmanager
def located(role: str) -> Iterator[None]:
    """Turn any failure of the user's function into an error with its line."""
    try:
        yield
    except InputError:
        raise
    except (Untraceable, Exception) as error:
        frames = [
            pair for pair in traceback.walk_tb(error.__traceback__) if is_users(pair[0].f_globals.get("__name__"))
        ]
        cause = error if isinstance(error, Untraceable) else f"it raises {type(error).__name__}: {error}"
        cause = SHARED if isinstance(error, ValueError) and "read-only" in str(error) else cause
        if not frames:
            raise InputError(f"{role} cannot be traced: {cause}") from error
        place = traceback.StackSummary.extract(frames[-1:])[0]
        line = f"\n  {place.line}" * bool(place.line)
        raise InputError(f"{place.filename}:{place.lineno}: {role} cannot be traced: {cause}{line}") from error


def trace_step(
    step: Stepping,
    variables: Sequence[Quantity],
    actions: Sequence[Hashable],
    controls: Sequence[Quantity],
    noise: Sequence[Quantity],
    periodic: Sequence[int],
) -> tuple[Tape, Mapping[int, bool]]:
    """The tape, whose periodic outputs are within their bounds, and for each of those whether any turn is the same."""
    winds = dict.fromkeys(periodic, True)
    while True:
        periods = {k: variables[k].high - variables[k].low for k in winds if winds[k]}
        ranges = [_padded(each) for each in (*variables, *controls, *noise)]
        tracer = Tracer(ranges, periods)
        with located("step"), watching(tracer):
            for action in actions or [None]:
                tracer.trace(partial(_stepped, tracer, step, variables, winds, action, len(controls)))
        if not tracer.unwound:
            return tracer.tape(len(variables)), winds
        winds |= dict.fromkeys(tracer.unwound, False)


def _padded(quantity: Quantity) -> tuple[float, float]:
    margin = 1e-3 * max(-quantity.low, quantity.high)
    return quantity.low - margin, quantity.high + margin


def _stepped(
    tracer: Tracer, step: Stepping, variables: Sequence[Quantity], winds: Mapping[int, bool], action: Any, controls: int
) -> Outcome:
    inputs: list[Any] = [Real(tracer, node) for node in range(tracer.inputs)]
    count = len(variables)
    for k, turning in winds.items():
        slack = SLACK * (variables[k].high - variables[k].low)
        inputs[k] = Real(tracer, tracer.slackened(k, {k: 1.0}) if turning else tracer.widened(k, slack))
    given = step(tuple(inputs[:count]), inputs[count : count + controls] or action, tuple(inputs[count + controls :]))
    values = _flat(given)
    if len(values) != count or not all(type(value) is Real or number(value) is not None for value in values):
        raise tracer.refuse(f"it must return a number for each of {', '.join(each.name for each in variables)}")
    nodes = [node_of(tracer, value) for value in values]
    for k, node in enumerate(nodes):
        if not winds.get(k):
            tracer.unwound.update(tracer.winding.get(node, ()))
        if k not in winds:
            continue
        _, low, high = variables[k]
        value, slack = Real(tracer, node), SLACK * (high - low)
        if winds[k]:
            value = low + (value - low) % (high - low)
        elif value < low - slack / 2 or value > high + slack / 2:
            return None
        nodes[k] = least(greatest(value, low), high).node
    return nodes


def _flat(given: Any) -> list[Any]:
    if isinstance(given, np.ndarray):
        return given.ravel().tolist()
    if isinstance(given, list | tuple) or hasattr(given, "flat"):
        return [value for item in given for value in _flat(item)]
    return [given]


def trace_condition(role: str, condition: Callable[[Any], object], count: int) -> Tape:
    """It may be asked of states beyond the bounds too."""
    tracer = Tracer([None] * count, {})

    def answer() -> Outcome:
        given = condition(tuple(Real(tracer, node) for node in range(count)))
        if not isinstance(given, Truth | bool | np.bool):
            raise tracer.refuse("it must return True or False")
        return bool(given)

    with located(role), watching(tracer):
        tracer.trace(answer)
    return tracer.tape(0)
