"""A model that keeps the program it came from, and need not list its states."""

from collections.abc import Hashable
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP, Specification
from verishield.model.names import idle, some
from verishield.model.valuations import Valuations, Variable
from verishield.resources.deadline import Deadline
lazy from verishield.model.symbolic import SymbolicModel, valuation
lazy from verishield.model.terms import State, Term

GLANCE = 2000
"""So few states are listed without machine code, and hint at whether a model is vast."""
PROBE = 1_000_000
"""A model with no more states than this is listed, however large it looks, unless formulas answer at once."""
VAST = 50_000_000
"""A model that seems to have more states than this is better not listed."""
MANY_VARIABLES = 8
"""With so many, a program is more likely a protocol than a few wide quantities, and rarely has short formulas."""


class Source(Protocol):
    """What a reader can say about its program."""

    variables: tuple[Variable, ...]
    added: str | None
    """What the user named unsafe, if the program has hazards of its own besides."""

    def parsed(self) -> Any:
        """The program itself."""

    def listed(self, most: float) -> MDP | None:
        """Go on listing. The result is None if it stopped for now, with more than `most` states."""

    def estimate(self) -> int:
        """A guess at the number of states, from those listed so far."""

    def symbolic(self, deadline: Deadline) -> SymbolicModel:
        """The program as formulas."""

    def condition(self, role: str, text: str, deadline: Deadline) -> Term:
        """A user's expression as a formula. One that can have no value is refused."""

    def choices(self, state: State) -> dict[str, dict[State, Fraction]]:
        """The distribution of each action, or the InputError that the model has in this state."""


class NotListedError(InputError, AttributeError):
    """Reading an attribute never starts an exploration."""


class ProgramMDP(MDP):
    """Its arrays and counts exist once it is `listed`. `actions`, `successors` and `initial_states` do without them."""

    source: Source | None = None
    """None in a copy made by `dataclasses.replace`, which the program may no longer describe."""

    @classmethod
    def unlisted(cls, source: Source, specification: Specification, labels: tuple[str, ...]) -> ProgramMDP:
        """A model of which nothing is listed yet."""
        mdp = object.__new__(cls)
        vars(mdp).update(source=source, specification=specification, labels=labels, program=source.parsed)
        return mdp

    @property
    @override
    def is_listed(self) -> bool:
        """Whether the arrays exist."""
        return "target" in vars(self)

    def list_states(self, most: float = float("inf")) -> bool:
        """Go on listing until there are more than `most` states, and say whether that was all of them."""
        if not self.is_listed and (listed := program_of(self).listed(most)) is not None:
            vars(self).update(vars(listed) | vars(self))
        return self.is_listed

    @override
    def listed(self) -> MDP:
        self.list_states()
        return self

    def is_vast(self, probe: int = PROBE) -> bool:
        """Whether, after listing this many states, the rest seem too many."""
        return not self.list_states(probe) and program_of(self).estimate() > VAST

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if self.is_listed or not (hasattr(MDP, name) or name in MDP.__dataclass_fields__):
                raise AttributeError(f"a model has no attribute {name!r}")
            raise NotListedError(
                f"{self.specification.source}: {name} needs the states, which are not listed, since the model seems "
                f"vast or was loaded with lazy=True; mdp.listed().{name} lists them first"
            )

        @cached_property
        def goal(self) -> Mask | None:
            """The field's default would otherwise stand in for it until the model is listed."""
            return None if self.specification.goal is None else self.__getattr__("goal")

    @override
    def __repr__(self) -> str:
        return super().__repr__() if self.is_listed else f"<MDP {self.specification.source}: not listed>"

    @property
    @override
    def warnings(self) -> list[str]:
        """Until the model is listed, only an unsafe set that is empty within the variables' ranges is noticed."""
        if self.is_listed or self.specification.unsafe is None:
            return super().warnings
        source = program_of(self)
        model = source.symbolic(Deadline())
        vacuous = f"no state is unsafe ({self.specification.unsafe}), so any shield is vacuous. Is that a typo?"
        if model.states_where(model.unsafe, 0, Deadline()) == []:
            return [vacuous]
        with suppress(InputError):  # it need have no value where the label holds
            if (
                source.added
                and model.states_where(source.condition("--unsafe", source.added, Deadline()), 0, Deadline()) == []
            ):
                return list(idle(source.added))
        return []

    @property
    @override
    def initial_states(self) -> list[Hashable]:
        if not self.is_listed and self.specification.unsafe is not None:
            model = program_of(self).symbolic(Deadline())
            if states := model.states_where(model.initial, 100, Deadline()):
                return [valuation(model.variables, state) for state in states]
        return super().initial_states

    @override
    def actions(self, state: object) -> tuple[Hashable, ...]:
        return super().actions(state) if self.is_listed else tuple(self._choices(state))

    @override
    def successors(self, state: object, action: object) -> dict[Hashable, Fraction]:
        if self.is_listed:
            return super().successors(state, action)
        choices = self._choices(state)
        if str(action) not in choices:
            raise InputError(f"state {state} has no action {action!r}; it has {some(list(choices), 20)}")
        return {valuation(program_of(self).variables, target): p for target, p in choices[str(action)].items()}

    def _choices(self, state: object) -> dict[str, dict[State, Fraction]]:
        source = program_of(self)
        return source.choices(no_states(source.variables).values_of(state))


def no_states(variables: tuple[Variable, ...]) -> Valuations:
    """Names that list nothing, but read any state."""
    return Valuations(variables, np.zeros((0, 1), np.int64))


def program_of(mdp: MDP) -> Source:
    """The program behind a model."""
    if not isinstance(mdp, ProgramMDP) or mdp.source is None:
        raise InputError(f"{mdp.specification.source}: this needs a PRISM program, with no --spec, intervals or modes")
    return mdp.source
