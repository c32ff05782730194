"""Python's side of the register machine: it holds the memory, answers what the machine asks, and explains faults."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.model.arrays import Ints
from verishield.model.rationals import NARROW, Rationals, nearest_double
from verishield.model.valuations import word_count
from verishield.program import machine as vm
from verishield.program.arithmetic import UndefinedError, Value, apply
from verishield.program.bytecode import ON_TERMS, Bytecode
from verishield.program.commands import Assignment, StateSpace, out_of_range
from verishield.program.expressions import DOUBLE, INT, Expression, Place, deep_recursion
from verishield.resources.limits import Limits

_OPERATORS = {op: symbol for symbol, op in ON_TERMS.items()}
_BLOCK = 1 << 18
_RESUMPTIONS = 100


class Runtime:
    """A machine loaded with some bytecode."""

    def __init__(self, bytecode: Bytecode, limits: Limits) -> None:
        self.space, self.sites, self.limits = bytecode.space, bytecode.sites, limits
        self.wide: dict[int, Fraction] = {}
        self.wide_bytes = 0
        variables, room = self.space.variables, 1 << (len(bytecode.given) + 256).bit_length()
        self.machine = vm.Machine(
            code=np.array(bytecode.code, np.int32),
            registers=np.array(bytecode.registers, np.int64),
            variable_count=len(variables),
            fields=np.array([(v.word, v.shift, v.mask, v.low) for v in variables], np.int64).ravel(),
            words=word_count(variables),
            terms=np.full(room * vm.TERM_CELLS, -1, np.int64),
            nearest=np.zeros(room),
            term_slots=np.zeros(2 * room, np.int32),
            term_room=room,
            status=np.zeros(vm.STATUS_CELLS, np.int64),
        )
        self.machine.status[vm.TERM_COUNT] = len(bytecode.given)
        self.terms[:, vm.OP] = vm.GIVEN
        for number, value in enumerate(bytecode.given):
            self._set(number, value)

    @property
    def terms(self) -> Ints:
        """A row of cells for each term."""
        cells: Ints = self.machine.terms.reshape(-1, vm.TERM_CELLS)
        return cells[: self.machine.status[vm.TERM_COUNT]]

    @property
    def size(self) -> int:
        """About how many bytes the terms take, at their peak."""
        return 100 * self.machine.term_room + self.wide_bytes

    def value(self, number: int) -> Fraction:
        """The value of a term."""
        if number in self.wide:
            return self.wide[number]
        cells, at = self.machine.terms.data, number * vm.TERM_CELLS
        return Fraction(cells[at + vm.NUMERATOR], cells[at + vm.DENOMINATOR])

    def values(self, numbers: Ints) -> Rationals:
        """The values of these terms."""
        top, bottom = (self.terms[numbers, cell].astype(float) for cell in (vm.NUMERATOR, vm.DENOMINATOR))
        wide = np.flatnonzero(bottom == 0)
        top[wide], bottom[wide] = self.machine.nearest[numbers[wide]], 1
        return Rationals(top, bottom, {index: self.wide[numbers[index]] for index in wide.tolist()})

    def resuming(self, kernel: Callable[[], int]) -> int:
        """Run a kernel, and resume it each time that it asks for a value, up to a limit. Gives why it stopped last."""
        for _ in range(_RESUMPTIONS):
            if (stop := kernel()) != vm.ASK:
                return stop
            self.recover(stop)
        return kernel()

    def recover(self, stop: int) -> None:
        """Do what a stopped machine needs before it tries again, or raise the error that stopped it."""
        try:
            if stop == vm.NO_ROOM_FOR_TERMS:
                self._grow()
            elif stop == vm.ASK:
                self._answer()
            else:
                self._explain()
        except UndefinedError as error:
            site = self.sites.get(int(self.machine.status[vm.ADDRESS]))
            raise self.error(site and site.at, str(error)) from None

    def error(self, at: Place, cause: str) -> InputError:
        """An error in the state that the machine is in."""
        return self.space.error_in(self.machine.registers.tolist(), at, cause)

    def _set(self, number: int, value: Fraction) -> None:
        cells = value.as_integer_ratio()
        if max(abs(cells[0]), cells[1]) >= NARROW:
            self.wide_bytes += 200 + (cells[0].bit_length() + cells[1].bit_length()) // 8
            self.wide[number], cells = value, (1 if cells[0] > 0 else -1, 0)
        terms, at = self.machine.terms, number * vm.TERM_CELLS
        terms[at + vm.NUMERATOR], terms[at + vm.DENOMINATOR] = cells
        self.machine.nearest[number] = nearest_double(value)

    def _grow(self) -> None:
        """The hash table starts empty again. A term that is made twice has the same value twice."""
        old = self.machine
        room = 2 * old.term_room
        self.limits.check_memory(f"{self.space.source}: its exact probabilities", 2 * self.size)
        terms, nearest = np.empty(room * vm.TERM_CELLS, np.int64), np.empty(room)
        terms[: len(old.terms)], nearest[: old.term_room] = old.terms, old.nearest
        self.machine = old._replace(
            terms=terms, nearest=nearest, term_slots=np.zeros(2 * room, np.int32), term_room=room
        )

    def _answer(self) -> None:
        number = int(self.machine.status[vm.TERM_COUNT]) - 1
        op, left, right = self.machine.terms.data[number * vm.TERM_CELLS : number * vm.TERM_CELLS + vm.RIGHT + 1]
        site = self.sites.get(int(self.machine.status[vm.ADDRESS]))
        answer: Value
        if op == vm.RATIO:
            answer = apply("/", Fraction(left), Fraction(right))
        elif op == vm.INTERVAL:
            low, answer = self.value(left), self.value(right)
            if not 0 <= low <= answer <= 1:
                cause = "is negative" if low < 0 else "is empty" if low > answer else "goes above 1"
                ends = ", ".join(f"{nearest_double(end):.10g}" for end in (low, answer))
                raise UndefinedError(f"the interval [{ends}] {cause}")
        elif op == vm.FLOOR:
            answer = apply("floor", self.value(left))
        elif op == vm.POWER and isinstance(site, Expression) and site.type == INT:
            answer = apply("^", int(self.value(left)), int(self.value(right)))
        else:
            answer = apply(_OPERATORS[op], self.value(left), self.value(right))
        self._set(number, answer if isinstance(answer, Fraction) else Fraction(answer))
        self.limits.check_memory(f"{self.space.source}: its exact probabilities", self.size)

    def _explain(self) -> None:
        address = int(self.machine.status[vm.ADDRESS])
        left, right = self.machine.registers[self.machine.code[address + 1 : address + 3]].tolist()
        site = self.sites[address]
        if isinstance(site, Assignment):
            raise UndefinedError(out_of_range(self.space.variables[site.variable], left))
        if self.machine.code[address] == vm.TO_INT:
            apply("floor", self.value(left))
        apply(site.op, left, right)
        raise RuntimeError(f"the machine stopped at a valid {site.op}")


@deep_recursion()
def evaluate_in(space: StateSpace, expression: Expression, states: Ints, limits: Limits) -> NDArray[Any]:
    """A Boolean expression's value in each of these packed states, or a double's nearest float."""
    bytecode = Bytecode(space)
    address = bytecode.function(expression)
    runtime, results = Runtime(bytecode, limits), np.zeros(len(states), np.int32)
    for first in range(0, len(states), _BLOCK):
        end = min(first + _BLOCK, len(states))
        steps = (end - first) * (len(space.variables) + 10)
        while stop := vm.evaluate.sized(steps)(runtime.machine, address, states.ravel(), first, end, results):
            runtime.recover(stop)
            first, steps = int(runtime.machine.status[vm.STATE]), 500
    return runtime.machine.nearest[results] if expression.type == DOUBLE else results
