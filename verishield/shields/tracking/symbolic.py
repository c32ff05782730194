"""Episodes under a symbolic shield. The model is never listed: each step is checked against the program itself."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from verishield.errors import InputError
from verishield.model import notation
from verishield.model.names import DEADLOCK, STAY
from verishield.model.programs import no_states, program_of
from verishield.model.symbolic import valuation
from verishield.model.terms import FALSE, State
from verishield.resources.deadline import Deadline
from verishield.shields.symbolic import SymbolicShield
from verishield.shields.tracking.base import Interface, Memo, Offer, Tracker, Uniform


class _Place(NamedTuple):
    state: State | None
    offer: Offer
    successors: Mapping[int, Mapping[State, Fraction]]
    inside: bool = False
    unsafe: bool = False
    goal: bool = False


class SymbolicTracker(Tracker):
    """Outside the region there are no risks to go by, so it offers the actions most likely to be safe for a step."""

    def __init__(self, shield: SymbolicShield, interface: Interface) -> None:
        super().__init__(interface)
        self.shield, self.numbers = shield, {str(name): number for number, name in interface.actions.items()}
        if missing := shield.rules.keys() - self.numbers.keys() - {DEADLOCK, STAY}:
            raise interface.lacks(min(missing))
        self.place, self.scored = _Place(None, self.offer, {}), False
        self.places: Memo[Hashable, _Place] = Memo(20_000)
        self.code: Memo[None, Callable[..., list[Any]]] = Memo()

    @property
    def position(self) -> Hashable:
        return self.place.state

    def start(self, seen: Hashable, uniform: Uniform) -> str | None:
        self.guaranteed, self.scored = True, False
        self._enter(seen)
        if self.guaranteed:
            return None
        return f"the episode starts in {self.interface.name(seen)}, outside the shield's winning region"

    def advance(self, action: int, seen: Hashable, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        before = self.place
        self._enter(seen)
        now, lost = self.place, before.state is None or before.unsafe
        moved = not lost and now.state in before.successors.get(action, [before.state])
        stays = all(after.keys() == {now.state} for after in now.successors.values()) if terminated else True
        if moved and (stays or now.goal or harm is False):
            return None
        self.guaranteed, self.unsafe = False, True
        if moved or before.state is None or before.unsafe:
            return None
        where = (
            f"from state {valuation(self.shield.variables, before.state)} by action {self.interface.actions[action]}"
        )
        return f"{where}, the model cannot go to {self.interface.name(seen)}"

    def _enter(self, seen: Hashable) -> None:
        self.place = place = self.places.get(seen) or self.places.keep(seen, self._place(seen))
        self.offer, self.unsafe, self.scored = place.offer, place.unsafe, self.scored or place.goal
        self.guaranteed = self.guaranteed and place.inside

    def _place(self, seen: Hashable) -> _Place:
        with suppress(InputError):  # out of range, or a state in which the program has an error
            state = tuple(no_states(self.shield.variables).values_of(self.interface.name(seen)))
            unsafe, goal, checked = self._facts(state)
            choices = {} if unsafe else program_of(self.shield.mdp).choices(state)
            moves = {number: choices[name] for name, number in self.numbers.items() if name in choices}
            names = self.shield.allowed(state) if checked else ()
            allowed = [number for name, number in self.numbers.items() if name in names] or self._least_risky(moves)
            return _Place(state, self.interface.offer(allowed, moves), moves, bool(names), unsafe, goal and not unsafe)
        return _Place(None, self.interface.offer(), {}, unsafe=True)

    def _least_risky(self, moves: Mapping[int, Mapping[State, Fraction]]) -> list[int]:
        risks = {
            action: sum(p for state, p in after.items() if self._facts(state)[0]) for action, after in moves.items()
        }
        return [action for action, risk in risks.items() if risk == min(risks.values())]

    def _facts(self, state: State) -> list[bool]:
        """Whether a state is unsafe, a goal, and in the domain of the certificate."""
        if None not in self.code:
            shield, text = self.shield, self.shield.mdp.specification.goal
            goal = FALSE if text is None else program_of(shield.mdp).condition("--goal", text, Deadline())
            self.code[None] = notation.compiled([shield.model.unsafe, goal, shield.domain], shield.variables)
        return list(map(bool, self.code[None](*state)))
