"""Compiles expressions for the register machine."""

from collections.abc import Sequence
from fractions import Fraction

from verishield.errors import UndecidedError
from verishield.model.valuations import word_count
from verishield.program import machine as vm
from verishield.program.commands import Assignment, StateSpace
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, Place, in_turn

MAX_OPERATORS = 10_000_000
"""The most operators in a whole program, with its formulas written out."""

_ON_INTS = {"+": vm.ADD, "-": vm.SUBTRACT, "*": vm.MULTIPLY, "min": vm.MINIMUM, "max": vm.MAXIMUM, "mod": vm.MODULO}
ON_TERMS = {"+": vm.PLUS, "-": vm.MINUS, "*": vm.TIMES, "/": vm.OVER, "^": vm.POWER, "log": vm.LOGARITHM}

Jumps = list[int]
"""The cells of the code that wait for an address."""


class Bytecode:
    """Code for any number of expressions, with the first values of its registers and its constant terms."""

    def __init__(self, space: StateSpace) -> None:
        self.space = space
        self.code: list[int] = []
        self.registers = [0] * (len(space.variables) + word_count(space.variables))
        self.given: list[Fraction] = []
        self.sites: dict[int, Expression | Assignment] = {}
        """What the instruction at an address does, for those that can fail."""
        self._terms: dict[tuple[int, int], int] = {}
        self._constants: dict[int, int] = {}
        self._operators = 0
        self.term(Fraction(1))

    def term(self, value: Fraction) -> int:
        """The term for a constant."""
        number = self._terms.setdefault(value.as_integer_ratio(), len(self.given))
        if number == len(self.given):
            self.given.append(value)
        return number

    def fresh_term(self) -> int:
        """A term that stands for something other than a number."""
        self.given.append(Fraction())
        return len(self.given) - 1

    def function(self, expression: Expression) -> int:
        """The address of code that returns the value of a Boolean or a double."""
        address = self._begin([expression])
        if expression.type == BOOL:
            fails = self._jump_if(expression, False)
            self._emit(vm.RETURN, self._constant(1))
            self._land(fails)
            self._emit(vm.RETURN, self._constant(0))
        else:
            self._emit(vm.RETURN, self._value(expression))
        return address

    def interval(self, low: Expression, high: Expression, at: Place) -> int:
        """The address of code that returns the term for an interval."""
        address, site = self._begin([low, high]), Expression("interval", DOUBLE, at, (low, high), high.span)
        self._emit(vm.RETURN, self._compute(site, vm.INTERVAL, self._value(low), self._value(high)))
        return address

    def procedure(self, assignments: Sequence[Assignment]) -> int:
        """The address of code that checks and PUTs the new value of each variable."""
        address = self._begin([assignment.value for assignment in assignments])
        for assignment in assignments:
            highest = self._constant(self.space.variables[assignment.variable].high)
            self.sites[self._emit(vm.PUT, self._value(assignment.value), highest, assignment.variable)] = assignment
        self._emit(vm.RETURN, self._constant(0))
        return address

    def _begin(self, expressions: Sequence[Expression]) -> int:
        self._operators += sum(expression.size for expression in expressions)
        if self._operators > MAX_OPERATORS:
            limit = f"with formulas written out, the model is past the limit of {MAX_OPERATORS:,} operators"
            raise UndecidedError(f"{self.space.source}: {limit}")
        return len(self.code)

    def _emit(self, op: int, left: int = 0, right: int = 0, target: int = 0) -> int:
        self.code += op, left, right, target
        return len(self.code) - 4

    def _land(self, jumps: Jumps) -> None:
        for cell in jumps:
            self.code[cell] = len(self.code)

    def _register(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self._register(value)
        return self._constants[value]

    def _compute(self, site: Expression, op: int, left: int, right: int = 0) -> int:
        target = self._register()
        self.sites[self._emit(op, left, right, target)] = site
        return target

    def _value(self, e: Expression) -> int:
        """Emit code for an expression, and give the register that then holds its value."""
        if e.op == "var":
            return int(e.value)
        if e.op == "const":
            return self._constant(self.term(e.value) if isinstance(e.value, Fraction) else int(e.value))
        if e.op == "?":
            return self._select(self._jump_if(e.operands[0], False), *e.operands[1:])
        if e.type == BOOL:
            return self._select(self._jump_if(e, False), self._constant(1), self._constant(0))
        if e.op == "/" and e.operands[0].op == e.operands[1].op == "real":
            return self._compute(e, vm.RATIO, *[self._value(operand.operands[0]) for operand in e.operands])
        values = [self._value(operand) for operand in e.operands]
        if e.op == "real":
            return self._compute(e, vm.RATIO, values[0], self._constant(1))
        if e.op == "floor":
            return self._compute(e, vm.TO_INT, self._compute(e, vm.FLOOR, values[0], self._constant(vm.ONE)))
        if e.type == INT and e.op == "^":
            base, exponent = [self._compute(e, vm.RATIO, value, self._constant(1)) for value in values]
            negative = self._emit(vm.IF_AT_MOST, self._constant(0), values[1])
            self._compute(e, vm.MODULO, values[0], values[1])  # fails, as an integer power must with this exponent
            self._land([negative + 3])
            return self._compute(e, vm.TO_INT, self._compute(e, vm.POWER, base, exponent))
        if e.type == DOUBLE and e.op in ("min", "max"):
            less = self._emit(vm.IF_LESS, self._sign(e, *values), self._constant(0))
            return self._select([less + 3], *(values if e.op == "max" else values[::-1]))
        return self._compute(e, (_ON_INTS if e.type == INT else ON_TERMS)[e.op], *values)

    def _sign(self, site: Expression, left: int, right: int) -> int:
        return self._compute(site, vm.SIGN, self._compute(site, vm.MINUS, left, right))

    def _select(self, jumps: Jumps, first: Expression | int, second: Expression | int) -> int:
        """A register that gets the first value, or the second if one of the jumps is taken."""
        target = self._register()
        self._emit(vm.MOVE, first if isinstance(first, int) else self._value(first), 0, target)
        done = self._emit(vm.JUMP)
        self._land(jumps)
        self._emit(vm.MOVE, second if isinstance(second, int) else self._value(second), 0, target)
        self._land([done + 3])
        return target

    def _jump_if(self, e: Expression, truth: bool) -> Jumps:
        """Emit code that jumps if the expression has this truth value, and otherwise falls through."""
        if e.op == "!":
            return self._jump_if(e.operands[0], not truth)
        if e.op in ("&", "|"):
            decisive, early, operands = e.op == "|", Jumps(), in_turn(e)
            for operand in operands[:-1]:
                early += self._jump_if(operand, decisive)
            last = self._jump_if(operands[-1], truth)
            if truth == decisive:
                return early + last
            self._land(early)
            return last
        if e.op not in ("=", "<", "<="):
            return [self._emit(vm.IF_UNEQUAL if truth else vm.IF_EQUAL, self._value(e), self._constant(0)) + 3]
        left, right = self._value(e.operands[0]), self._value(e.operands[1])
        if e.operands[0].type == DOUBLE:
            left, right = self._sign(e, left, right), self._constant(0)
        if e.op == "=":
            return [self._emit(vm.IF_EQUAL if truth else vm.IF_UNEQUAL, left, right) + 3]
        op = vm.IF_LESS if (e.op == "<") == truth else vm.IF_AT_MOST
        return [self._emit(op, *((left, right) if truth else (right, left))) + 3]
