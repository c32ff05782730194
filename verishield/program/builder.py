"""How a front end makes a program: it declares variables, writes commands, and synchronises them into actions.

The engines rely on what is checked here. An automaton's location is one more variable, a synchronisation vector is
an action, and a transient variable is an expression that is written out where it is read.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from verishield.model.operators import Span
from verishield.model.valuations import pack_variables
from verishield.program.arithmetic import INT_MAX, INT_MIN
from verishield.program.commands import Action, Command, Program, Reward, Update
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, FrontEnd, Place, constant, junction, negation
from verishield.program.operators import applied, typed


class Builder:
    """Gathers the parts of one program. Expressions come from `variable`, `constant` and `operators.applied`."""

    def __init__(self, source: str, front_end: FrontEnd) -> None:
        self.source, self.front_end = source, front_end
        self._ranges: list[tuple[str, int, int, bool]] = []
        self._names: set[str] = set()
        self._starts: list[Expression] = []
        self._written = Counter[str]()
        self._actions: dict[str, Action] = {}
        self._labels: dict[str, Expression] = {}

    def variable(self, at: Place, name: str, span: Span | None, start: int | None) -> Expression:
        """A new int, or with no span a Boolean. With no start, it may start at any value. Its index is `.value`."""
        low, high = span or (0, 1)
        if name in self._names:
            raise self.front_end.error(at, f"{name} is declared twice")
        if low > high or not (start is None or low <= start <= high):
            cause = f"{name} starts at {start}, outside its range" if low <= high else f"{name} has the empty range"
            raise self.front_end.error(at, f"{cause} [{low}..{high}]")
        if low < INT_MIN or high > INT_MAX:
            raise self.front_end.error(at, f"the range of {name} does not fit in 32 bits")
        made = Expression("var", INT if span else BOOL, at, (), (low, high), len(self._ranges))
        self._names.add(name)
        self._ranges.append((name, low, high, not span))
        if start is not None:
            self._starts.append(applied(self.front_end, at, "=", [made, constant(start if span else bool(start), at)]))
        return made

    def command(self, at: Place, module: str, guard: Expression, updates: Iterable[Update]) -> Command:
        """A module's next command. It does nothing until it is part of an action."""
        self._written[module] += 1
        guard, checked = typed(self.front_end, at, guard, BOOL, "a guard"), [self._update(at, u) for u in updates]
        if not checked:
            raise self.front_end.error(at, "a command needs an update")
        return Command(at, f"{module}.{self._written[module]}", guard, checked)

    def _update(self, at: Place, update: Update) -> Update:
        assigned: set[int] = set()
        for place, variable, value in update.assignments:
            name, _, _, boolean = self._ranges[variable]
            if variable in assigned:
                raise self.front_end.error(place, f"{name} is assigned twice in one update")
            typed(self.front_end, place, value, BOOL if boolean else INT, f"the value assigned to {name}")
            assigned.add(variable)
        high = typed(self.front_end, at, update.probability, DOUBLE, "a probability")
        low = update.low and typed(self.front_end, at, update.low, DOUBLE, "a probability")
        return Update(high, update.assignments, low)

    def action(self, label: str, parts: list[list[Command]], name: str | None = None) -> str:
        """Synchronise one command of each part, and give the action's name.

        That is its label, or else that of its first command. A `name` that is given gets a number if it is taken.
        """
        if not parts or not all(parts):  # it is never enabled
            return ""
        numbered = (name if k == 1 else f"{name}#{k}" for k in count(1))
        name = next(n for n in numbered if n not in self._actions) if name else label or parts[0][0].name
        if name is None or name in self._actions:
            raise self.front_end.error(parts[0][0].at, f"a second action named {name}")
        writer: dict[int, int] = {}
        for number, part in enumerate(parts if len(parts) > 1 else ()):
            for at, variable, _ in (a for command in part for update in command.updates for a in update.assignments):
                if writer.setdefault(variable, number) != number:
                    raise self.front_end.error(at, f"two parts of the action {name} assign {self._ranges[variable][0]}")
        self._actions[name] = Action(name, label, parts)
        return name

    def label(self, at: Place, name: str, condition: Expression) -> None:
        """Name the states in which a condition holds."""
        if name in self._labels or name in ("init", "deadlock"):
            raise self.front_end.error(at, f'the label "{name}" already exists')
        self._labels[name] = typed(self.front_end, at, condition, BOOL, "a label")

    def program(
        self, initial: Expression | None = None, rewards: dict[str, list[Reward]] | None = None, is_chain: bool = False
    ) -> Program:
        """An initial state satisfies `initial`, besides giving each variable its start."""
        front_end, actions = self.front_end, list(self._actions.values())
        starts = [*self._starts, typed(front_end, initial.at, initial, BOOL, "a start")] if initial else self._starts
        parts = ([junction("|", None, [command.guard for command in part]) for part in a.parts] for a in actions)
        enabled = junction("|", None, [junction("&", None, each) for each in parts])
        labels = self._labels | {"init": junction("&", initial and initial.at, starts), "deadlock": negation(enabled)}
        paid = {
            name: [
                item._replace(value=typed(front_end, item.value.at, item.value, DOUBLE, "a reward")) for item in items
            ]
            for name, items in (rewards or {}).items()
        }
        return Program(self.source, front_end, pack_variables(self._ranges), actions, labels, paid, is_chain)
