"""A register machine that evaluates compiled expressions exactly.

Registers hold ints. A double is the index of a *term*: a hash-consed operation with its exact value. The machine works
out a term whose numerator and denominator stay under 2^53. For any other, a *wide* one, it stops and asks Python, once,
and the caller tries again.
"""

from typing import NamedTuple

from verishield.model.rationals import NARROW
from verishield.native.kernel import LOW_BITS, Buffer, Kernel, wrapped_product

# Instructions are four cells: an opcode, two source registers, and a target register or address.
RETURN, JUMP, IF_EQUAL, IF_UNEQUAL, IF_LESS, IF_AT_MOST, MOVE, PUT = range(8)
ADD, SUBTRACT, MULTIPLY, MINIMUM, MAXIMUM, MODULO, SIGN, TO_INT = range(8, 16)
# These opcodes make terms. RATIO takes two ints, and the others two terms. An INTERVAL has the value of its high.
RATIO, PLUS, MINUS, TIMES, OVER, POWER, LOGARITHM, FLOOR, INTERVAL = range(16, 25)
# These terms have no value: they name actions, or are constants that were never looked up.
GIVEN, WITH_COMMAND, MIXED = range(25, 28)

# A term's cells. A wide term has the denominator 0, and its sign for a numerator.
OP, LEFT, RIGHT, NUMERATOR, DENOMINATOR, CODE, TERM_CELLS = range(7)
ONE = 0
"""The term whose value is 1."""

# Why a kernel stopped.
ASK, NO_ROOM_FOR_TERMS, FAULT = -1, -2, -3

# Cells of `Machine.status`.
TERM_COUNT, ADDRESS, STATE, STATUS_CELLS = range(4)

INT_LIMIT = 2**31
MIXER = 0x2545F4914F6CDD1D


class Machine(NamedTuple):
    """The first registers hold the variables, and the next `words` the bits that PUT has set."""

    code: Buffer
    registers: Buffer
    variable_count: int
    fields: Buffer
    """For each variable: its word, shift, mask and lowest value."""
    words: int
    terms: Buffer
    nearest: Buffer
    term_slots: Buffer
    """A hash table, twice as long as there is room for terms. A slot holds a term's number plus 1."""
    term_room: int
    status: Buffer


def mix(key: int) -> int:
    """Scatters 63 bits over 63 bits."""
    key = wrapped_product(key ^ (key >> 31), MIXER)
    key = wrapped_product(key ^ (key >> 29), MIXER)
    return key ^ (key >> 32)


def term(m: Machine, op: int, left: int, right: int) -> int:
    """The term for an operation, or why the machine must stop."""
    last = 2 * m.term_room - 1
    slot = mix(((left << 30) + right * 31 + op) & LOW_BITS) & last
    while m.term_slots[slot] != 0:
        at = (m.term_slots[slot] - 1) * TERM_CELLS
        if m.terms[at + OP] == op and m.terms[at + LEFT] == left and m.terms[at + RIGHT] == right:
            return int(m.term_slots[slot] - 1)
        slot = (slot + 1) & last
    made: int = m.status[TERM_COUNT]
    if made == m.term_room:
        return NO_ROOM_FOR_TERMS
    m.status[TERM_COUNT] = made + 1
    m.term_slots[slot] = made + 1
    at = made * TERM_CELLS
    m.terms[at + OP], m.terms[at + LEFT], m.terms[at + RIGHT], m.terms[at + CODE] = op, left, right, -1
    return made if op >= GIVEN or _work_out(m, made, op, left, right) else ASK


def _work_out(m: Machine, made: int, op: int, left: int, right: int) -> bool:
    top, bottom = left, right
    if op != RATIO:
        a, b = m.terms[left * TERM_CELLS + NUMERATOR], m.terms[left * TERM_CELLS + DENOMINATOR]
        c, d = m.terms[right * TERM_CELLS + NUMERATOR], m.terms[right * TERM_CELLS + DENOMINATOR]
        if b == 0 or d == 0 or op == LOGARITHM or float(max(abs(a), b)) * float(max(abs(c), d)) > 2.0**61:
            return False
        if op == FLOOR:
            top, bottom = a // b, 1
        elif op == INTERVAL:
            if not 0 <= a * d <= c * b <= b * d:
                return False
            top, bottom = c, d
        elif op == POWER:
            if d != 1 or not 0 <= c < 64:
                return False
            top, bottom = 1, 1
            for _ in range(c):
                if float(max(abs(top), bottom)) * float(max(abs(a), b)) > 2.0**61:
                    return False
                top, bottom = top * a, bottom * b
        elif op == OVER:
            top, bottom = a * d, b * c
        else:
            top, bottom = a * c if op == TIMES else a * d + c * b if op == PLUS else a * d - c * b, b * d
    if bottom == 0:
        return False
    divisor, rest = abs(top), abs(bottom)
    while rest != 0:
        divisor, rest = rest, divisor % rest
    top, bottom = (top if bottom > 0 else -top) // divisor, abs(bottom) // divisor
    m.terms[made * TERM_CELLS + NUMERATOR], m.terms[made * TERM_CELLS + DENOMINATOR] = top, bottom
    m.nearest[made] = top / bottom
    return abs(top) < NARROW and bottom < NARROW


def unpack(m: Machine, states: Buffer, state: int) -> None:
    """Put a state's variables in the registers."""
    m.status[STATE] = state
    for v in range(m.variable_count):
        word = states[state * m.words + m.fields[4 * v]]
        m.registers[v] = ((word >> m.fields[4 * v + 1]) & m.fields[4 * v + 2]) + m.fields[4 * v + 3]


def run(m: Machine, address: int) -> int:
    """Run from `address` to a RETURN, which gives a Boolean or a term. A negative result says why it stopped."""
    code, registers = m.code, m.registers
    while True:
        op, target = code[address], code[address + 3]
        x, y = registers[code[address + 1]], registers[code[address + 2]]
        if op == RETURN:
            return int(x)
        if op <= IF_AT_MOST:
            # JUMP is always taken. Bits 2 to 5 say which of the conditions hold.
            holds = 2 + (4 if x == y else 8) + (16 if x < y else 0) + (32 if x <= y else 0)
            address = target if (holds >> op) & 1 else address + 4
            continue
        if op == PUT:  # y is the variable's highest value, and the target is the variable
            if not m.fields[4 * target + 3] <= x <= y:
                break
            registers[m.variable_count + m.fields[4 * target]] |= (x - m.fields[4 * target + 3]) << m.fields[
                4 * target + 1
            ]
            address += 4
            continue
        if op == ADD:
            x += y
        elif op == SUBTRACT:
            x -= y
        elif op == MINIMUM:
            x = min(x, y)
        elif op == MAXIMUM:
            x = max(x, y)
        elif op == MULTIPLY:
            x *= y
        elif op == MODULO:
            x = x % y if y > 0 else INT_LIMIT
        elif op == SIGN:
            x = max(-1, min(1, m.terms[x * TERM_CELLS + NUMERATOR]))
        elif op == TO_INT:
            x = m.terms[x * TERM_CELLS + NUMERATOR] if m.terms[x * TERM_CELLS + DENOMINATOR] == 1 else INT_LIMIT
        elif op != MOVE:
            x = term(m, op, x, y)
            if x < 0:
                m.status[ADDRESS] = address
                return int(x)
        if not -INT_LIMIT <= x < INT_LIMIT:
            break
        registers[target] = x
        address += 4
    m.status[ADDRESS] = address
    return FAULT


@Kernel
def evaluate(m: Machine, address: int, states: Buffer, first: int, end: int, results: Buffer) -> int:
    """Run one expression in each of these states. The result is 0, or why it stopped at `status[STATE]`."""
    for state in range(first, end):
        unpack(m, states, state)
        result = run(m, address)
        if result < 0:
            return result
        results[state] = result
    return 0
