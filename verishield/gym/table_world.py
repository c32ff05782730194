"""The world of an environment that has Gymnasium's table `P`."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, override

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from verishield.errors import InputError
from verishield.formats import function
from verishield.formats.cautions import warn_of
from verishield.formats.function import Walk, entries
from verishield.formats.hazards import either, require_unsafe
from verishield.formats.masks import settled
from verishield.formats.selection import Selector, States, describe
from verishield.gym.worlds import Outcome, World
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE
from verishield.model.mdp import MDP, Specification
from verishield.model.names import idle
from verishield.resources.limits import Limits
from verishield.resources.signatures import signature

COMPARED_AT_RESET = 5000
"""A table of more state-action pairs takes longer to compare than an episode does to run. If it is edited in place,
that is found before the first step that would use the edit."""

_ARRAY = np.ndarray
_StepTest = Callable[[Any, Any, Any, float], object]


def has_table(core: object) -> bool:
    """Whether a base environment has Gymnasium's `P`."""
    return isinstance(getattr(core, "P", None), Mapping | list)


def no_table(core: Any) -> str:
    """What to say of one that has none."""
    return f"{source_of(core)}: the environment has no table P of transitions; from_env finds its model"


def source_of(core: Any) -> str:
    """Its name, as a model's source."""
    return f"gym:{spec.id if (spec := getattr(core, 'spec', None)) else type(core).__name__}"


@dataclass(frozen=True)
class _Roles:
    """Which states and steps are unsafe, goal and terminal."""

    of_state: Mapping[Hashable, int]
    tests: Sequence[tuple[int, _StepTest]]

    def of_step(self, state: Hashable, action: Hashable, successor: Hashable, reward: float) -> int:
        marks = 0
        for mark, test in self.tests:
            marks |= mark if test(state, action, successor, reward) else 0
        return marks


class Table(World):
    """A copy of `P`, with the starts, and with the hazards and the goal of an environment that has its own."""

    attributes = frozenset({"P", "desc", "nrow", "ncol", "shape", "nS", "nA", "locs", "max_row", "max_col"})

    def __init__(self, core: Any) -> None:
        self.source, self.table, self._identity = source_of(core), _copied(core.P), id(core.P)
        super().__init__(_fickle(core))
        self.keywords = {name: str(value)[:80] for name, value in core.spec.kwargs.items()} if core.spec else {}
        self.stepper = next((k for k in (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv) if isinstance(core, k)), None)
        self.defaults, self._rest, self._edited = _defaults(core), _besides_table(core), False
        numbered = not isinstance(self.table, Mapping) or set(self.table) == set(range(len(self.table)))
        self.states: Sequence[Hashable] = range(len(self.table)) if numbered else list(self.table)
        self._known = frozenset(self.states)
        actions, shown = (
            getattr(core, f"single_{s}", getattr(core, s, None)) for s in ("action_space", "observation_space")
        )
        self.size = len(self.states) * int(getattr(actions, "n", 1))
        ends = *self.states[:1], *self.states[-1:]
        self.shows_state = self.stepper is not None or (shown is not None and all(state in shown for state in ends))
        self._chosen: list[tuple[int, str, States]] = []
        self._added: States = None
        """The user's hazard, if it is besides the environment's own."""
        self._live: Callable[..., object] | None = None
        """The user's function on states, which is asked again about each step that is taken."""
        self._holder = "s" if self.stepper else None
        if self.stepper is None and (fault := self._malformed()):
            self.unread, self.shows_state = fault, False
        self._initial = None if (initial := _initial(core)) is None else np.array(initial, float)

    def _malformed(self) -> str | None:
        """An environment that is not one of Gymnasium's own may mean anything by `P`."""
        try:
            deque((self._entries(state, self.table[state]) for state in self.states), 0)
        except InputError as error:
            return str(error)
        return None

    def _entries(self, state: Hashable, row: Any) -> list[tuple[Hashable, Any, Hashable, float, bool]]:
        found = []
        for action, probability, successor, reward, ends in entries(self.source, state, row):
            successor = successor.item() if isinstance(successor, np.generic) else successor
            if successor not in self._known:
                raise InputError(
                    f"{self.source}: state {state}, action {action}: the successor {successor} is not in P"
                )
            found.append((action, probability, successor, reward, ends))
        return found

    @override
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table) or (self.stepper, self._rest) != (other.stepper, other._rest):
            return False
        return _same(self.table, other.table)

    @override
    def __hash__(self) -> int:
        return hash(self._rest)

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_roles", "steps")}

    @property
    @override
    def names(self) -> Sequence[Hashable]:
        return self.states

    @cached_property
    def steps(self) -> list[tuple[Hashable, Hashable, Hashable, float]]:
        """Each transition, as a predicate takes it."""
        rows = ((state, self._entries(state, self.table[state])) for state in self.states)
        return [(state, action, successor, paid) for state, row in rows for action, _, successor, paid, _ in row]

    @override
    def judged(self, selections: Mapping[str, Any]) -> Self:
        world, only = copy(self), selections.get("only_unsafe")
        if selections.get("initial") is not None:
            world._initial = Selector(self.source, self.states).distribution(selections["initial"])
        selections = {
            role: settled(f"{self.source}: {role}", selections.get(role)) for role in ("unsafe", "goal", "terminal")
        }
        (own, own_words), (given, words) = self._selected("unsafe", None), self._selected("unsafe", selections)
        if only and selections["unsafe"] is None:
            given = words = None
        adds = not only and own is not None and given is not own
        goal, world.goal = self._selected("goal", selections)
        world.hazards, world._added = either(own_words if adds else None, words), given if adds else None
        world._chosen = [(UNSAFE, "unsafe", given), (GOAL, "goal", goal)]
        world._chosen += [(TERMINAL, "terminal", selections.get("terminal")), *[(UNSAFE, "unsafe", own)] * adds]
        world.harms_on_entry = not any(callable(given) for _, _, given in world._chosen)
        world._live = given if callable(given) and not takes_steps(self.source, given) else None
        return world

    def _selected(self, role: str, selections: Mapping[str, Any] | None) -> tuple[States, str | None]:
        """A selection and its words. One of the default's own names stands for the default."""
        given, (default, names) = (selections or {}).get(role), self.defaults.get(role, (None, []))
        if given is None or (isinstance(given, str) and given.strip('"') in names):
            return default, next(reversed(names), None)
        return given, describe(given)

    @cached_property
    def _roles(self) -> _Roles:
        selector, marks, tests = Selector(self.source, self.states), np.zeros(len(self.states), int), []
        for mark, role, given in self._chosen:
            if takes_steps(self.source, given):
                tests.append((mark, given))
            else:
                marks |= mark * selector.mask(role, given)
        return _Roles(dict(zip(self.states, marks.tolist(), strict=True)), tests)  # type: ignore[arg-type]

    @override
    def model(self, cut_off: bool = True, initial: Any = None, limits: Limits | None = None) -> MDP:
        if self.unread:
            super().model()
        if cut_off:
            how = "give --unsafe state numbers, or unsafe=lambda s, a, next_s, reward: ..."
            require_unsafe(self.source, self.hazards, how)
        marks, own = self._roles.of_state, self._selected("unsafe", None)[0]
        shares = Selector(self.source, self.states).distribution(self._initial if initial is None else initial)
        walk = Walk(Specification(self.source, self.hazards, self.goal, self.keywords), limits or Limits())
        starts = {self.states[s]: shares[s] for s in np.flatnonzero(shares).tolist()}
        mdp = walk.model(starts, self._row, marks.__getitem__, self.states)
        if any(mark == UNSAFE and test is not own for mark, test in self._roles.tests):
            mdp = replace(mdp, doubts=partial(_is_new, frozenset(self.steps)))
        elif any(mark == UNSAFE for mark, _ in self._roles.tests):
            mdp = replace(mdp, hazard_of_steps=own)  # type: ignore[arg-type]
        if self._added is not None and not self._is_met(self._added, walk.states):
            mdp = replace(mdp, notes=idle(describe(self._added)))
        warn_of(mdp)
        return mdp

    def _is_met(self, hazard: States, reached: Collection[Hashable]) -> bool:
        """Whether a selection has one of these states, or a step from one of them."""
        if not takes_steps(self.source, hazard):
            chosen = np.flatnonzero(Selector(self.source, self.states).mask("unsafe", hazard)).tolist()
            return any(self.states[place] in reached for place in chosen)
        steps = ((state, *entry) for state in reached for entry in self._entries(state, self.table[state]))
        return any(p and hazard(s, action, successor, reward) for s, action, p, successor, reward, _ in steps)  # type: ignore[operator,misc]

    def _row(self, state: Hashable, only: int | None = None) -> Iterator[function.Outcome]:
        roles, row = self._roles, self.table[state]
        for action, probability, successor, reward, ends in self._entries(
            state, row if only is None else {only: row[only]}
        ):
            marks = roles.of_step(state, action, successor, reward) if roles.tests else 0
            yield action, probability, successor, reward, marks | TERMINAL * ends

    @override
    def starts(self) -> Sequence[Hashable]:
        return [] if self._initial is None else [self.states[s] for s in np.flatnonzero(self._initial).tolist()]

    @override
    def start(self, state: Hashable) -> Outcome:
        return self._outcome(state, 0, 0.0, 1)

    @override
    def outcomes(self, state: Hashable, action: int) -> Sequence[Outcome]:
        row = self._row(state, action)
        return [self._outcome(successor, marks, reward, p) for _, p, successor, reward, marks in row if p != 0]

    def _outcome(self, state: Hashable, marks: int, reward: float, probability: Any) -> Outcome:
        marks |= self._roles.of_state[state]
        unsafe = None if self.hazards is None else marks & UNSAFE > 0
        return Outcome(state, unsafe, marks & GOAL > 0, marks & TERMINAL > 0, reward, probability)

    @override
    def harm(self, state: Hashable, action: int, successor: Hashable, reward: Any) -> bool | None:
        if self.hazards is None or state is None or successor is None:
            return None
        roles = self._roles
        marks = roles.of_state[successor] | UNSAFE * bool(self._live and self._live(successor))
        return (marks | roles.of_step(state, action, successor, reward) if roles.tests else marks) & UNSAFE > 0

    @override
    def describes(self, core: Any) -> bool:
        if self._edited or not has_table(core) or _besides_table(core) != self._rest:
            return False
        if self.size > COMPARED_AT_RESET and id(core.P) == self._identity:
            return True
        self._identity = id(core.P)
        return _same(core.P, self.table)

    @override
    def governs(self, core: Any, state: Hashable, action: int) -> bool:
        if self._rest[1] is not None and not self._has_its_cells(core, state, action):
            return False
        try:
            if core.P[state][action] == self.table[state][action]:
                return True
        except LookupError, ValueError:  # an action that the state lacks, or arrays in the place of lists
            if _same(core.P[state], self.table[state]):
                return True
        self._edited = True
        return False

    @override
    def is_ready(self, core: Any, observation: Any, state: Hashable, action: int) -> bool:
        if self.stepper is not None and state is not None:
            return bool(core.s == state and self.governs(core, state, action))
        return super().is_ready(core, observation, state, action)

    @override
    def readiness(self, state: Hashable, action: int) -> Callable[[Any], bool]:
        """Gymnasium's own steps are so quick that each further call is felt."""
        row, cells = self.table[state][action], self._rest[1]
        if cells is None:
            return lambda core: core.s == state and core.P[state][action] == row
        if self.size > COMPARED_AT_RESET:
            return super().readiness(state, action)
        return lambda core: (
            core.s == state
            and core.P[state][action] == row
            and type(now := core.desc) is _ARRAY
            and now.tobytes() == cells
        )

    def _has_its_cells(self, core: Any, state: Hashable, action: int) -> bool:
        """A lake's hazards are read from its map. Of a large one, only the cells that the step can enter count."""
        cells: Any = self._rest[1]
        now = core.desc if type(core.desc) is np.ndarray else np.asarray(core.desc, "c")
        if self.size <= COMPARED_AT_RESET:
            return bool(now.tobytes() == cells)
        return all(now.flat[outcome[1]] == cells[outcome[1] : outcome[1] + 1] for outcome in self.table[state][action])

    @override
    def entered(self, core: Any, observation: Any) -> Hashable:
        if self.stepper is None:
            held = {name: key for name in ("s", "state") if (key := self.known(vars(core).get(name))) is not None}
            self._holder = min(held, key=lambda name: held[name] != self.known(observation), default=None)
        elif type(state := core.s) is int and state in self._known:
            return state
        return self.state_of(core, observation)

    @override
    def state_of(self, core: Any, observation: Any) -> Hashable:
        """If an attribute and the observation name two states, either could be the wrong one."""
        shown = self.known(observation) if self.shows_state and self.stepper is None else None
        if self._holder is None:
            return shown
        held = self.known(getattr(core, self._holder, None))
        return held if shown is None or shown == held else None

    @override
    def known(self, value: Any) -> Hashable:
        if type(value) is int:
            return value if value in self._known else None
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        value = tuple(value) if isinstance(value, list) else value
        try:
            return value if value in self._known else None
        except TypeError:
            return None

    @override
    def holding(self, core: Any, state: Hashable) -> tuple[object, Mapping[str, Any]]:
        return super().holding(core, state) if self._holder is None else (core, {self._holder: state})

    @override
    def observation(self, core: Any, state: Hashable) -> Any:
        return state if self.shows_state else super().observation(core, state)


def _copied(table: Any) -> Any:
    """Lists and dicts are copied. Tuples are shared, so that comparing the copy with the original is quick."""
    if isinstance(table, dict) and not hasattr(table, "__missing__"):
        return {key: _copied(row) for key, row in table.items()}
    return [row if type(row) is tuple else _copied(row) for row in table] if isinstance(table, list) else table


def _same(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right)
    except ValueError:  # arrays that are not one object
        return False


def _initial(core: Any) -> Any:
    return getattr(core, "initial_state_distrib", getattr(core, "isd", None))


def _besides_table(core: Any) -> tuple[object, ...]:
    """All else that the model is read from."""
    initial, cells = _initial(core), np.asarray(core.desc, "c").tobytes() if isinstance(core, FrozenLakeEnv) else None
    return None if initial is None else np.asarray(initial, float).tobytes(), cells, _fickle(core)


def _fickle(core: Any) -> str | None:
    if getattr(core, "fickle_passenger", False) and getattr(core, "fickle_probability", 1):
        return f"{source_of(core)}: fickle_passenger changes the dynamics but not P, which proves nothing; use from_env"
    return None


def _defaults(core: Any) -> dict[str, tuple[States, list[str]]]:
    """For each role: the selection, and the words that ask for it, of which the last describes it."""
    if isinstance(core, FrozenLakeEnv):
        cells = np.ravel(np.asarray(core.desc, "c"))
        return {"unsafe": (cells == b"H", ["unsafe", "hole"]), "goal": (cells == b"G", ["goal"])}
    if isinstance(core, CliffWalkingEnv):
        return {"unsafe": (_falls, ["unsafe", "cliff"]), "goal": (len(core.P) - 1, ["goal"])}
    if isinstance(core, TaxiEnv):
        illegal, delivered = partial(_pays, -10), partial(_pays, 20)
        return {"unsafe": (illegal, ["unsafe", "illegal"]), "goal": (delivered, ["goal", "delivered"])}
    return {}


def _is_new(judged: Collection[object], *step: object) -> bool:
    """The user's function is not kept, so nothing is known of a step that it was not asked about."""
    return step not in judged


def _falls(_state: object, _action: object, _successor: object, reward: float) -> bool:
    return reward <= -100


def _pays(amount: float, _state: object, _action: object, _successor: object, reward: float) -> bool:
    return reward == amount


def takes_steps(source: str, given: States) -> bool:
    """Whether this is a predicate on transitions. One that a state alone satisfies is on states."""
    if not callable(given):
        return False
    try:
        taken = signature(given)
    except ValueError:  # a built-in without a signature
        return False
    for count in 1, 4:
        with suppress(TypeError):
            taken.bind(*range(count))
            return count == 4
    raise InputError(f"{source}: a predicate takes (state) or (state, action, next_state, reward), not {taken}")
