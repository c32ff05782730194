"""Drives the search: gives it memory, collects its rows, and makes the model."""

from fractions import Fraction
from functools import partial

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.model.arrays import Ints, code_type
from verishield.model.assembly import bad_sum
from verishield.model.intervals import no_distribution
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Specification
from verishield.model.rationals import nearest_double
from verishield.model.valuations import Valuations
from verishield.program import machine as vm
from verishield.program import search
from verishield.program.commands import Program, Taken, choice_name
from verishield.program.expressions import Expression
from verishield.program.initial import initial_states
from verishield.program.intervals import with_term_intervals
from verishield.program.rewards import branch_rewards
from verishield.program.runtime import Runtime
from verishield.program.tables import CompiledCommands
from verishield.resources import progress
from verishield.resources.limits import Limits

MAX_BRANCHES = 1 << 24
"""The most branches that the choices of one state may have together, before repeated successors are merged."""
_ROOM = 1 << 16


class _Column:
    """An array that grows at its end, without a second copy."""

    def __init__(self, kind: type[np.integer], first: tuple[int, ...] = ()) -> None:
        self.kind, self.data = kind, bytearray(np.array(first, kind).data)

    def extend(self, values: Ints, kind: type[np.integer] | None = None) -> None:
        if kind not in (None, self.kind):
            self.kind, self.data = kind or self.kind, bytearray(self.array().astype(kind).data)
        self.data += values.astype(self.kind, copy=False).data

    def array(self) -> Ints:
        return np.frombuffer(self.data, self.kind)


class Explorer:
    """Explores breadth first from the initial states. An unsafe state is made absorbing."""

    def __init__(self, program: Program, unsafe: Expression | None, goal: Expression | None, limits: Limits) -> None:
        self.program, self.limits = program, limits
        self.compiled = CompiledCommands(program, unsafe, goal)
        self.runtime = Runtime(self.compiled.bytecode, limits)
        initial = initial_states(program, limits)
        self.initial_count, self.words = initial.shape
        self.counts = np.zeros(search.COUNT_CELLS, np.int64)
        self.counts[[search.FOUND, search.STAMP]] = len(initial), 1
        commands = len(self.compiled.commands)
        enabled, picks = np.zeros(commands, np.int64), np.zeros(3 * commands, np.int64)
        weights = np.zeros(2 * self.compiled.most_updates, np.int64)
        self.search = search.Search(self.counts, initial.ravel(), 0, None, 255, enabled, picks, weights)
        self._grow_states()
        self.output = self._new_output(_ROOM)
        self.flags, self.action, self.weight = _Column(np.uint8), _Column(np.uint8), _Column(np.uint8)
        self.choice_start, self.branch_start = _Column(np.int32, (0,)), _Column(np.int32, (0,))
        self.target = _Column(np.int32)
        self._charged = 0

    def states(self) -> Valuations:
        """The states found so far."""
        found = int(self.counts[search.FOUND])
        return Valuations(self.program.variables, self.search.states[: found * self.words].reshape(found, self.words))

    def advance(self, pause_after: float) -> bool:
        """Go on until more than this many states are found, and say whether the search is over."""
        counts, tables = self.counts, self.compiled.tables
        steps_per_state = 150 + len(self.program.variables) + len(tables.filtered) // 3
        steps_per_state += len(self.compiled.bytecode.code) // 200
        while counts[search.EXPANDED] < counts[search.FOUND] <= pause_after:
            # The work to come is unknown, so charge for the states just expanded and for those now waiting.
            most = min(max(int(counts[search.EXPANDED]), 64), 1 << 14)
            steps = 500 + steps_per_state * (int(counts[search.FOUND]) - self._charged)
            self._charged = int(counts[search.FOUND])
            stop = self.runtime.resuming(
                search.advance.bound(steps, self.runtime.machine, tables, self.search, self.output, most)
            )
            if stop == search.NO_ROOM_FOR_STATES:
                self._grow_states()
            elif stop == search.BAD_DISTRIBUTION:
                raise self._bad_distribution()
            elif stop == search.NO_ROOM_FOR_OUTPUT and not counts[search.OUT_STATES]:
                self.output = self._new_output(4 * self.output.room)
            elif stop in (0, search.NO_ROOM_FOR_OUTPUT):
                self._collect()
            else:
                self.runtime.recover(stop)
        return bool(counts[search.EXPANDED] == counts[search.FOUND])

    def _check_size(self) -> None:
        found, choices, branches = self.counts[[search.FOUND, search.BASE_CHOICES, search.BASE_BRANCHES]].tolist()
        extra = 16 * self.words * found + self.runtime.size
        self.limits.check_model(self.program.source, found, choices, branches, extra)

    def _grow_states(self) -> None:
        self._check_size()
        found, slots = int(self.counts[search.FOUND]), self.search.last_slot + 1
        slots *= 4 if slots < 1 << 22 else 2
        while 5 * slots <= 8 * found:
            slots *= 2
        states = np.empty(5 * slots // 8 * self.words, np.int64)
        states[: found * self.words] = self.search.states[: found * self.words]
        self.search = self.search._replace(states=states, state_room=5 * slots // 8, slots=None, last_slot=slots - 1)
        self.search = self.search._replace(slots=np.zeros(slots, np.int32))  # only now that the old table is gone
        self.counts[search.INDEXED] = 0

    def _new_output(self, room: int) -> search.Output:
        source = self.program.source
        if room > MAX_BRANCHES:
            raise UndecidedError(f"{source}: one state has more than the limit of {MAX_BRANCHES:,} branches")
        self.limits.check_memory(f"{source}: the branches of one state", room * (44 + 8 * self.words) * (room > _ROOM))
        rows = [np.empty(room, np.int32) for _ in range(5)]
        scratch = np.empty(room * self.words, np.int64), np.empty(room, np.int64), np.zeros(2 * room, np.int64)
        return search.Output._make([room, np.empty(room, np.uint8), *rows, *scratch])

    def _collect(self) -> None:
        counts, out = self.counts, self.output
        states, choices, branches = counts[search.OUT_STATES : search.OUT_BRANCHES + 1].tolist()
        self.flags.extend(out.flags[:states])
        self.choice_start.extend(out.choice_end[:states])
        self.action.extend(out.action[:choices], code_type(counts[search.ACTION_CODES]))
        self.branch_start.extend(out.branch_end[:choices])
        self.target.extend(out.target[:branches])
        self.weight.extend(out.weight[:branches], code_type(counts[search.WEIGHT_CODES]))
        counts[[search.BASE_CHOICES, search.BASE_BRANCHES]] += choices, branches
        counts[search.OUT_STATES : search.OUT_BRANCHES + 1] = 0
        self._check_size()
        progress.report("Exploring states", int(counts[search.EXPANDED]))

    def _bad_distribution(self) -> InputError:
        command, count = self.counts[[search.CULPRIT, search.CULPRIT_COUNT]].tolist()
        numbers, terms = self.search.weights[1 : 2 * count : 2], self.runtime.terms
        values = list(map(self.runtime.value, numbers.tolist()))
        cause = bad_sum(nearest_double(sum(values, Fraction())))
        if (intervals := terms[numbers, vm.OP] == vm.INTERVAL).any():
            ends = self.runtime.machine.nearest[[np.where(intervals, terms[numbers, vm.LEFT], numbers), numbers]]
            cause = no_distribution(*ends.sum(axis=1))
        if values and min(values) < 0:
            cause = f"the probability {nearest_double(min(values)):.10g} is negative"
        return self.runtime.error(self.compiled.commands[command].at, cause)

    def _describe(self, number: int) -> tuple[str, list[Taken]]:
        """An action's name, and each choice that is mixed in it."""
        terms, names, labels = self.runtime.terms, [], []
        choices = [number]
        while terms[choices[-1], vm.OP] == vm.MIXED:
            choices[-1:] = terms[choices[-1], [vm.RIGHT, vm.LEFT]].tolist()
        for choice in reversed(choices):
            commands = []
            while terms[choice, vm.OP] == vm.WITH_COMMAND:
                choice, command = terms[choice, [vm.LEFT, vm.RIGHT]].tolist()
                commands.append(self.compiled.commands[command])
            name, label = self.compiled.actions[choice]
            names.append(choice_name(name, commands[::-1]))
            labels.append(Taken(label, name, tuple(command.name for command in commands)))
        return "&".join(names), labels

    def model(self, specification: Specification) -> MDP:
        """The model, once the search is over."""
        self._collect()
        states = self.states()
        del self.search, self.output
        terms = self.runtime.terms
        used = np.flatnonzero(terms[:, vm.CODE] >= 0)
        used = used[np.argsort(terms[used, vm.CODE], kind="stable")]
        is_action = (terms[used, vm.OP] > vm.GIVEN) | np.isin(used, list(self.compiled.actions), kind="table")
        described = [self._describe(number) for number in used[is_action].tolist()]
        labels = dict(described)
        action = self.action.array()
        if len(labels) < len(described):  # a term was made again after its table grew
            place = {name: index for index, name in enumerate(labels)}
            action = np.array([place[name] for name, _ in described], code_type(len(labels)))[action]
        weights, renumber = self.runtime.values(used[~is_action]).compacted(np.arange(np.sum(~is_action)))
        weight = _renumbered(self.weight.array(), renumber)
        flags, branch_start = self.flags.array(), self.branch_start.array()
        layout = Layout(states, tuple(labels), self.choice_start.array(), action, flags >= search.IS_TERMINAL)
        rewards = partial(branch_rewards, self.program, layout, list(labels.values()), branch_start)
        mdp = MDP(
            specification,
            layout,
            branch_start,
            self.target.array(),
            weight,
            weights,
            unsafe=flags & search.IS_UNSAFE > 0,
            initial=np.arange(self.initial_count, dtype=np.int32),
            initial_distribution=np.full(self.initial_count, 1 / self.initial_count),
            goal=None if specification.goal is None else flags & search.IS_GOAL > 0,
            labels=tuple(self.program.labels),
            reward_sources={name: partial(rewards, name) for name in self.program.rewards},
        )
        if not self.program.has_intervals:
            return mdp
        mixed = list(map(len, labels.values()))
        return with_term_intervals(mdp, self.runtime, used[~is_action], self.weight.array(), mixed)


def _renumbered(codes: Ints, renumber: Ints) -> Ints:
    if codes.dtype != np.uint8:
        return renumber[codes]
    return np.frombuffer(codes.tobytes().translate(renumber.tobytes().ljust(256, b"\0")), np.uint8)
