"""A program as formulas: what each expression is worth, where it fails, and what choices there are."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial, reduce
from itertools import compress, product
from math import prod

from verishield.errors import CertificateError, InputError, UndecidedError
from verishield.model.mdp import ROW_TOLERANCE
from verishield.model.names import DEADLOCK
from verishield.model.symbolic import Branch, Choice, StateSolver, SymbolicModel
from verishield.model.terms import FALSE, TRUE, Term, Values, all_of, any_of, balanced, between, const, make, var
from verishield.program.arithmetic import INT_MAX, INT_MIN
from verishield.program.commands import Action, Command, Program, Update, choice_name
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, deep_recursion, in_turn, variables_in
from verishield.program.stepping import Stepper
from verishield.resources.deadline import Deadline

MAX_BRANCHES = 20_000
"""The most branches in all the ways in which commands can synchronise."""
MAX_TABLE = 4096
"""The most values of a logarithm, or of a power with a variable or fractional exponent: solvers know neither."""

_ZERO = const(Fraction())


class Translation:
    """Translates each expression of one program into two terms: its value, and the condition that it has none."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._known: dict[Expression, tuple[Term, Term]] = {}

    def value(self, e: Expression) -> Term:
        """The expression's value, wherever it has one."""
        return self._translated(e)[0]

    def fails(self, e: Expression) -> Term:
        """Where evaluating the expression is an error. What a short circuit skips does not count."""
        return self._translated(e)[1]

    @deep_recursion()
    def total(self, e: Expression, deadline: Deadline) -> Term:
        """The value of an expression that must have one in every state."""
        if e.fallible and (state := StateSolver(self.program.variables, deadline).find(self.fails(e))) is not None:
            Stepper(self.program, state).value(e)
            raise CertificateError("the symbolic engine found an error that the model does not have; please report it")
        return self.value(e)

    def _translated(self, e: Expression) -> tuple[Term, Term]:
        if e not in self._known:
            self._known[e] = self._operation(e)
        return self._known[e]

    def _operation(self, e: Expression) -> tuple[Term, Term]:
        if e.op == "const":
            return const(e.value), FALSE
        if e.op == "var":
            return make("<=", const(1), var(int(e.value))) if e.type == BOOL else var(int(e.value)), FALSE
        if e.op == "log" or (e.op == "^" and (e.operands[1].op != "const" or e.operands[1].value not in range(1, 9))):
            return self._table(e, sorted(variables_in(e)), [(v.low, v.high) for v in self.program.variables])
        args, fails = zip(*[self._translated(operand) for operand in e.operands], strict=True)
        value = reduce(partial(make, "*"), args[:1] * int(e.operands[1].value)) if e.op == "^" else make(e.op, *args)
        if not e.fallible:
            return value, FALSE
        if e.op == "?":
            return value, fails[0] | (args[0] & fails[1]) | (~args[0] & fails[2])
        if e.op in ("&", "|"):
            args, fails = zip(*map(self._translated, in_turn(e)), strict=True)
            passes = args if e.op == "&" else [~arg for arg in args]
            return value, any_of(all_of([*passes[:i], fail]) for i, fail in enumerate(fails) if fail is not FALSE)
        own = FALSE
        if e.op in ("/", "mod"):
            own = make("=", args[1], _ZERO) if e.op == "/" else make("<=", args[1], const(0))
        elif e.type == INT:
            own = ~between(INT_MIN, value, INT_MAX)
        return value, any_of([*fails, own])

    def _table(self, e: Expression, read: list[int], box: list[tuple[int, int]]) -> tuple[Term, Term]:
        """An expression as a decision tree over the variables that it reads."""
        if prod(box[place][1] - box[place][0] + 1 for place in read) > MAX_TABLE:
            cause = f"the symbolic engine takes this power or logarithm only over at most {MAX_TABLE:,} valuations"
            raise UndecidedError(str(self.program.front_end.error(e.at, cause)))
        for place in read:
            (low, high), middle = box[place], sum(box[place]) // 2
            if low < high:
                halves = ([*box[:place], half, *box[place + 1 :]] for half in ((low, middle), (middle + 1, high)))
                below, above = (self._table(e, read, half) for half in halves)
                test = make("<=", var(place), const(middle))
                return make("?", test, below[0], above[0]), make("?", test, below[1], above[1])
        try:
            return const(Stepper(self.program, [low for low, _ in box]).value(e)), FALSE
        except InputError:
            return _ZERO if e.type == DOUBLE else const(0), TRUE

    @deep_recursion()
    def model(self, unsafe: Expression, goal: Expression | None, deadline: Deadline) -> SymbolicModel:
        """The program, cut off at its unsafe states."""
        program, safe = self.program, ~self.value(unsafe)
        solver = StateSolver(program.variables, deadline)
        init = program.labels["init"]
        if not solver.possible(self.total(init, deadline)):
            raise program.front_end.error(init.at, "no state satisfies the init block")
        solver.assume(safe)
        choices = self._limited(choice for action in program.actions for choice in self._choices(action, solver))
        if program.is_chain:
            choices = self._limited(_mixtures(choices, solver))
        if solver.possible(stuck := ~any_of(map(self._enabled, program.actions))):
            choices.append(Choice(DEADLOCK, stuck, (self._branch([]),)))
        faults = any_of([FALSE if goal is None else self.fails(goal), *map(self._fault, program.actions)])
        weights = tuple(self.value(update.probability) for command in program.commands for update in command.updates)
        fault = self.fails(unsafe) | (safe & faults)
        return SymbolicModel(program.variables, self.value(init), ~safe, fault, tuple(choices), weights)

    def _limited(self, choices: Iterator[Choice]) -> list[Choice]:
        kept, branches = [], 0
        for choice in choices:
            kept.append(choice)
            self._check_branches(branches := branches + len(choice.branches))
        return kept

    def _check_branches(self, count: int) -> None:
        if count > MAX_BRANCHES:
            limit = f"the symbolic engine's limit of {MAX_BRANCHES:,} branches"
            raise UndecidedError(f"{self.program.source}: its commands combine into more than {limit}")

    def _enabled(self, action: Action) -> Term:
        return all_of(any_of(self.value(command.guard) for command in part) for part in action.parts)

    def _choices(self, action: Action, solver: StateSolver) -> Iterator[Choice]:
        picks: list[tuple[tuple[Command, ...], Term]] = [((), TRUE)]
        for part in action.parts:
            self._check_branches(len(picks) * len(part))
            picks = [((*taken, c), guard & self.value(c.guard)) for taken, guard in picks for c in part]
            picks = [(taken, guard) for taken, guard in picks if solver.possible(guard)]
        for commands, guard in picks:
            self._check_branches(prod(len(command.updates) for command in commands))
            made = dict.fromkeys(map(self._branch, product(*[command.updates for command in commands])))
            branches = tuple(branch for branch in made if branch.possible is not FALSE)
            others = (c for part, taken in zip(action.parts, commands, strict=True) for c in part if c is not taken)
            shared = any_of(self.value(command.guard) for command in others)
            if not solver.possible(guard & shared):  # no other choice of this action is ever offered with it
                yield Choice(action.name, guard, branches)
                continue
            if solver.possible(guard & ~shared):
                yield Choice(action.name, guard & ~shared, branches)
            yield Choice(choice_name(action.name, commands), guard & shared, branches)

    def _branch(self, updates: Sequence[Update]) -> Branch:
        values = [var(place) for place in range(len(self.program.variables))]
        for update in updates:
            for _, place, value in update.assignments:
                term = self.value(value)
                values[place] = make("?", term, const(1), const(0)) if value.type == BOOL else term
        return Branch(all_of(map(self._positive, updates)), tuple(values))

    def _positive(self, update: Update) -> Term:
        return make("<", _ZERO, self.value(update.probability))

    def _fault(self, action: Action) -> Term:
        """Every guard is evaluated, but only the updates of commands that take part in a choice."""
        commands = [command for part in action.parts for command in part]
        inner = any_of(self.value(command.guard) & self._command_fault(command) for command in commands)
        return any_of(self.fails(command.guard) for command in commands) | (self._enabled(action) & inner)

    def _command_fault(self, command: Command) -> Term:
        weights, slack = [self.value(update.probability) for update in command.updates], Fraction(ROW_TOLERANCE)
        total = balanced("+", weights)
        faults = [make("<", total, const(1 - slack)), make("<", const(1 + slack), total)]
        for update, weight in zip(command.updates, weights, strict=True):
            faults += self.fails(update.probability), make("<", weight, _ZERO)
            for _, place, value in update.assignments:
                v = self.program.variables[place]
                fits = TRUE if value.type == BOOL else between(v.low, self.value(value), v.high)
                faults.append(self._positive(update) & (self.fails(value) | ~fits))
        return any_of(faults)


def _mixtures(choices: list[Choice], solver: StateSolver) -> Iterator[Choice]:
    """A Markov chain has one choice in each state, which mixes all that are enabled."""
    found: dict[tuple[bool, ...], Term] = {}
    branches = 0
    with solver.assuming(any_of(choice.guard for choice in choices)):
        while branches <= MAX_BRANCHES and (state := solver.find()) is not None:
            at = Values(state)
            enabled = tuple(at[choice.guard] for choice in choices)
            found[enabled] = all_of(choice.guard if at[choice.guard] else ~choice.guard for choice in choices)
            branches += sum(len(choice.branches) for choice in compress(choices, enabled))
            solver.assume(~found[enabled])
    for enabled in sorted(found):  # the fingerprint must not depend on the solver's order
        mixed = list(compress(choices, enabled))
        yield Choice("&".join(c.name for c in mixed), found[enabled], tuple(b for c in mixed for b in c.branches))
