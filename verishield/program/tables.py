"""Compiles a program's commands into the tables that the search reads.

A *filter* is a bitmap index on one variable: for each of its values, the commands whose guards that value permits.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate

import numpy as np

from verishield.model.arrays import Ints
from verishield.model.mdp import ROW_TOLERANCE
from verishield.model.names import DEADLOCK, STAY
from verishield.model.rationals import nearest_double
from verishield.model.valuations import WORD_BITS, Variable, word_count
from verishield.program import search
from verishield.program.bytecode import Bytecode
from verishield.program.commands import Action, Command, Program, Update
from verishield.program.expressions import Expression, conjuncts, junction

FILTER_BITS = 1 << 28
"""The most bits in one variable's filter: its values times the commands."""
FILTER_VALUES = 1 << 14
RESIDUES = 1 << 8
"""A variable with too many values for a filter gets one on its value modulo this."""


class CompiledCommands:
    """The tables, and what is needed to name the choices and the faults that the search reports."""

    def __init__(self, program: Program, unsafe: Expression | None, goal: Expression | None) -> None:
        self.bytecode = Bytecode(program)
        self.variables = program.variables
        self.commands = program.commands
        self.actions: dict[int, tuple[str, str | None]] = {}
        """For each term that names an action: the name, and the label that rewards go by."""
        self._filters: dict[int, list[tuple[int, int]]] = {}
        self._updates: list[int] = []
        self._bits: list[int] = []
        self._number = 0
        rows = [row for action in program.actions for row in self._commands_of(action)]
        mask_words = len(rows) // search.COMMAND_BITS + 1
        filtered, filters = self._filter_tables(mask_words)
        self.tables = search.Commands(
            commands=np.array(rows, np.int32).ravel(),
            updates=np.array(self._updates, np.int32),
            bits=np.array(self._bits, np.int64),
            mask_words=mask_words,
            filtered=np.array(filtered, np.int64),
            filters=filters,
            lowest_bit=np.array(_lowest_bit_table(), np.int32),
            unsafe=-1 if unsafe is None else self.bytecode.function(unsafe),
            goal=-1 if goal is None else self.bytecode.function(goal),
            stay=self._action(STAY, None),
            deadlock=self._action(DEADLOCK, None),
            is_chain=int(program.is_chain),
        )
        self.most_updates = max((len(command.updates) for command in self.commands), default=1)

    def _action(self, name: str, label: str | None) -> int:
        term = self.bytecode.fresh_term()
        self.actions[term] = name, label
        return term

    def _commands_of(self, action: Action) -> Iterator[tuple[int, ...]]:
        term = self._action(action.name, action.label)
        for part, commands in enumerate(action.parts):
            for command in commands:
                guard = self._residual_guard(command.guard)
                address = -1 if guard.op == "const" and guard.value else self.bytecode.function(guard)
                first = len(self._updates) // 2
                checked = self._add_updates(command)
                end = len(self._updates) // 2
                yield term, part, len(action.parts), address, guard.fallible, first, end, checked
                self._number += 1

    def _residual_guard(self, guard: Expression) -> Expression:
        """Move the conjuncts on one variable into filters, unless an earlier conjunct could fail first."""
        rest: list[Expression] = []
        may_fail = False
        for conjunct in conjuncts(guard):
            found = None if may_fail else self._satisfying(conjunct)
            if found is None:
                rest.append(conjunct)
                if not may_fail:
                    self._filter_by_residue(conjunct)
                may_fail |= conjunct.fallible
            else:
                self._filters.setdefault(found[0], []).append((self._number, found[1]))
        return junction("&", guard.at, rest)

    def _filter_by_residue(self, e: Expression) -> None:
        """Spares most of the guards in a generated program, which has commands for each value of one variable."""
        if e.op == "=" and {operand.op for operand in e.operands} == {"var", "const"}:
            value, number = (int(operand.value) for operand in sorted(e.operands, key=lambda operand: operand.op))
            self._filters.setdefault(number, []).append((self._number, 1 << value % RESIDUES))

    def _is_wide(self, variable: Variable) -> bool:
        count = _count(variable)
        return count > FILTER_VALUES or (count > RESIDUES and count * len(self.commands) > FILTER_BITS)

    def _satisfying(self, e: Expression) -> tuple[int, int] | None:
        """A variable and the set of its values, as bits, if the expression only compares it with constants."""
        if e.op in ("&", "|", "!"):
            found = self._satisfying(e.operands[0])
            for operand in e.operands[1:]:
                other = found and self._satisfying(operand)
                if not found or not other or other[0] != found[0]:
                    return None
                found = found[0], found[1] & other[1] if e.op == "&" else found[1] | other[1]
            return found and (found[0], ~found[1] if e.op == "!" else found[1])
        if e.op == "var":
            return int(e.value), 2
        if e.op not in ("=", "<", "<=") or {e.operands[0].op, e.operands[1].op} != {"var", "const"}:
            return None
        flipped = e.operands[0].op == "const"
        number, bound = int(e.operands[flipped].value), int(e.operands[not flipped].value)
        variable = self.variables[number]
        if self._is_wide(variable):
            return None
        bit = 1 << (bound - variable.low)  # a bound outside the range was folded away
        if e.op == "=":
            return number, bit
        below = (bit << ((e.op == "<=") != flipped)) - 1
        return number, ~below if flipped else below

    def _filter_tables(self, mask_words: int) -> tuple[list[int], Ints]:
        """The row of all commands, then for each value of each filtered variable the commands that it permits."""
        words, bits = np.divmod(np.arange(len(self.commands)), search.COMMAND_BITS)
        everything = np.zeros(mask_words, np.int64)
        np.bitwise_or.at(everything, words, 1 << bits)
        tables, offset = [everything], mask_words
        by_word: list[list[tuple[float, int, int, int]]] = [[] for _ in range(mask_words)]
        for number, constraints in self._filters.items():
            variable = self.variables[number]
            wide = self._is_wide(variable)
            count, low, mask = (RESIDUES, 0, RESIDUES - 1) if wide else (_count(variable), variable.low, -1)
            size = (count + 7) // 8
            table = np.tile(everything, (count, 1))
            for first in range(0, len(constraints), 256):
                commands, sets = zip(*constraints[first : first + 256], strict=True)
                raw = b"".join([(~values & ((1 << count) - 1)).to_bytes(size, "little") for values in sets])
                barred = np.unpackbits(np.frombuffer(raw, np.uint8).reshape(-1, size), 1, count, "little")
                word, bit = words[list(commands)], bits[list(commands)]
                runs = np.flatnonzero(np.diff(word, prepend=-1))
                table[:, word[runs]] &= ~np.bitwise_or.reduceat(barred.astype(np.int64) << bit[:, None], runs).T
            barring = np.bitwise_count(table ^ everything).mean(axis=0)
            for k in np.flatnonzero(barring).tolist():
                by_word[k].append((-barring[k], number, offset - low * mask_words + k, mask))
            tables.append(table.ravel())
            offset += table.size
        starts = accumulate((3 * len(filters) for filters in by_word), initial=mask_words + 1)
        cells = [cell for filters in by_word for each in sorted(filters) for cell in each[1:]]
        return [*starts, *cells], np.concatenate(tables)

    def _add_updates(self, command: Command) -> bool:
        """Whether the probabilities are known to be a distribution. If not, the search checks them in each state."""
        fixed = [Fraction(update.probability.value) for update in command.updates if update.probability.op == "const"]
        checked = len(fixed) == len(command.updates) and all(value.numerator >= 0 for value in fixed)
        checked = checked and abs(sum(map(nearest_double, fixed)) - 1) <= ROW_TOLERANCE
        for update in command.updates:
            probability = update.probability
            if update.low is not None:
                checked = False
                self._add_update(~self.bytecode.interval(update.low, probability, command.at), update)
            elif probability.op != "const":
                self._add_update(~self.bytecode.function(probability), update)
            elif probability.value:
                self._add_update(self.bytecode.term(Fraction(probability.value)), update)
        return checked

    def _add_update(self, weight: int, update: Update) -> None:
        bits, computed = [(1 << WORD_BITS) - 1, 0] * word_count(self.variables), []
        for assignment in update.assignments:
            variable, value = self.variables[assignment.variable], assignment.value
            if value.op == "var" and value.value == assignment.variable:
                continue
            bits[2 * variable.word] &= ~(variable.mask << variable.shift)
            if value.op == "const" and variable.low <= value.value <= variable.high:
                bits[2 * variable.word + 1] |= (int(value.value) - variable.low) << variable.shift
            else:
                computed.append(assignment)
        self._updates += weight, self.bytecode.procedure(computed) if computed else -1
        self._bits += bits


def _count(variable: Variable) -> int:
    return variable.high - variable.low + 1


def _lowest_bit_table() -> list[int]:
    """The position of a single bit, indexed by the top six bits of its product with a de Bruijn sequence."""
    table = [0] * 64
    for bit in range(search.COMMAND_BITS):
        table[((search.DE_BRUIJN << bit) >> 57) & 63] = bit
    return table
