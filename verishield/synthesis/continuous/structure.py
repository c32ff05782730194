"""What the form of a system's step says about its variables. It decides how to search, and no claim rests on it."""

from verishield.model import tape as op
from verishield.model.system import System


def linear(system: System) -> list[int]:
    """The variables that are only ever added, or scaled by constants, however many steps are taken."""
    count, tape = len(system.variables), system.step
    reads, bent, flows = {k: 1 << k for k in range(tape.inputs)}, 0, [0] * count
    for operation, a, b, c in (line for line in tape.code if line[0] <= op.OUTPUT):
        both = reads.get(a, 0) | reads.get(b, 0)
        if operation == op.OUTPUT:
            flows[c] |= both
            continue
        if operation < op.BELOW:
            reads[c] = both
        if operation not in (op.ADD, op.SUBTRACT, op.NEGATE) and not (operation == op.MULTIPLY and min(a, b) < 0):
            bent |= both
    for k in [*range(count)] * count:
        bent |= flows[k] * (bent >> k & 1)
    return [k for k in range(count) if not bent >> k & 1]


def resting(system: System) -> list[int]:
    """The variables that a step can set, or clip, to exactly 0."""
    tape, found = system.step, set()
    zero = {~k: ends == (0, 0) for k, ends in enumerate(tape.constants)}
    for operation, a, b, c in tape.code:
        if operation == op.OUTPUT and zero.get(a):
            found.add(c)
        elif operation < op.BELOW:
            zero[c] = operation in (op.LEAST, op.GREATEST, op.MULTIPLY, op.NEGATE) and bool(zero.get(a) or zero.get(b))
    return sorted(found - system.periodic.keys())
