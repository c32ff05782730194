"""Lists the initial states without going through every valuation: boxes that cannot hold one are cut away."""

from math import prod

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.arrays import Ints
from verishield.model.operators import Span
from verishield.model.valuations import Variable, word_count
from verishield.program.commands import Program
from verishield.program.expressions import Expression, conjuncts, span_within, variables_in
from verishield.program.runtime import evaluate_in
from verishield.resources import progress
from verishield.resources.limits import Limits

SMALL_BOX = 1024
"""The machine tries each state of a box this small."""
MAX_BOXES = 500_000
_BATCH = 1 << 20


def initial_states(program: Program, limits: Limits) -> Ints:
    """The packed states that satisfy the label "init"."""
    condition, variables = program.labels["init"], program.variables
    stack = [([(v.low, v.high) for v in variables], list(conjuncts(condition)))]
    found, waiting = [], list[Ints]()
    count = waiting_count = 0
    for step in range(MAX_BOXES):
        box, parts = stack.pop()
        size, undecided = _narrow(box, parts)
        if size > SMALL_BOX and undecided:
            v = max(variables_in(undecided[0]) or range(len(box)), key=lambda v: box[v][1] - box[v][0])
            if box[v][0] == box[v][1]:
                v = max(range(len(box)), key=lambda v: box[v][1] - box[v][0])
            (low, high), middle = box[v], sum(box[v]) // 2
            stack += [([*box[:v], half, *box[v + 1 :]], undecided) for half in ((middle + 1, high), (low, middle))]
        elif size:
            limits.check_model(f"{program.source}, initial states", count + (size if not undecided else 0), 0, 0)
            waiting.append(_states_of(variables, box))
            waiting_count += size
        if waiting and (waiting_count > _BATCH or not stack):
            states = np.concatenate(waiting)
            found.append(states[evaluate_in(program, condition, states, limits) > 0])
            count, waiting, waiting_count = count + len(found[-1]), [], 0
        if not stack:
            if not count:
                raise program.front_end.error(condition.at, "no state satisfies the init block")
            return np.concatenate(found)
        progress.report("Searching for initial states", step)
    raise UndecidedError(f"{program.source}: listing the init block takes more than the limit of {MAX_BOXES:,} steps")


def _narrow(box: list[Span], parts: list[Expression]) -> tuple[int, list[Expression]]:
    """Fix the variables that equal a constant, in place. Gives the box's size, or 0, and the parts still in doubt."""
    undecided = []
    for part in parts:
        low, high = span_within(part, box)
        if not high:
            return 0, []
        if part.op == "=" and [operand.op for operand in part.operands] == ["var", "const"]:
            box[int(part.operands[0].value)] = part.operands[1].span
        elif not low:
            undecided.append(part)
    return prod(high - low + 1 for low, high in box), undecided


def _states_of(variables: tuple[Variable, ...], box: list[Span]) -> Ints:
    states = np.zeros((1, word_count(variables)), np.int64)
    for variable, (low, high) in zip(variables, box, strict=True):
        bits = np.arange(low - variable.low, high - variable.low + 1) << variable.shift
        if low < high:
            bits, states = np.tile(bits, len(states)), np.repeat(states, len(bits), axis=0)
        states[:, variable.word] |= bits
    return states
