"""What every kind of shield has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, overload, override

from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.monitor import Monitored
from verishield.model.names import some
from verishield.model.numbering import action_names
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath
from verishield.shields.archive import write_archive
from verishield.shields.guarantee import Guarantee
from verishield.shields.origin import Origin
from verishield.shields.paths import Path
from verishield.shields.registry import require_sound
from verishield.shields.suffixes import EXPORTS, check_name, is_table
lazy from verishield.runtime.controller import Array, Controller

if TYPE_CHECKING:
    from verishield.shields.sure import SureShield

_Names = Sequence[Hashable] | None
CUT_OFF = "THE SHIELD CUTS OFF THE GOAL: under it, no way to reach the goal was found."
NOMINAL = "That is for the nominal probabilities only. Others that the model allows may do worse."

_OF_EXPLORED = "assumptions", "hidden"
"""A file has these fields of a specification only if they say something."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certified(ABC):
    """A claim about one model, with the evidence for it."""

    kind: ClassVar[str]
    """Its name in the registry."""
    origin: MDP | Origin
    verified: bool = False
    """True only if the checker accepted the certificate in this run. It is never read from a file."""

    @property
    def mdp(self) -> MDP:
        """The model."""
        if not isinstance(self.origin, MDP):
            raise InputError("this needs the model; load the file with load_shield(path, mdp)")
        return self.origin

    @property
    def subject(self) -> MDP | POMDP | None:
        """The model that the claim is about, if that is at hand."""
        return self.origin if isinstance(self.origin, MDP) else None

    @property
    def fingerprint(self) -> str:
        """That of the model."""
        return self.origin.fingerprint

    @property
    def observed(self) -> MDP:
        """The model, as it would be if its state were seen."""
        return self.mdp

    @property
    def monitor(self) -> Monitored | None:
        """What follows a run, if the model has a rule. A file holds it too."""
        names = self.origin.layout.states
        return names if isinstance(names, Monitored) else None

    def on(self, mdp: MDP | POMDP | System, place: str = "the shield") -> Self:
        """This claim with its model at hand. Any model but the one that it was made for is refused."""
        if isinstance(mdp, POMDP):
            raise mdp.refusal(place)
        if isinstance(mdp, System):
            raise InputError(f"{place} is for a finite model, and {mdp.specification.source} is a continuous system")
        return self if self.origin is mdp else self._on(mdp, place)

    def _on(self, mdp: MDP, place: str) -> Self:
        if self.origin.fingerprint != mdp.listed().fingerprint:
            raise self._mismatch(mdp, place)
        if not self.origin.layout.same_as(mdp.layout):
            raise InputError(f"{place} is damaged: its names are not those of the model that it was made for")
        return replace(self, origin=mdp)

    def _mismatch(self, mdp: MDP, place: str) -> InputError:
        ours, theirs = self.origin.specification, mdp.specification
        added = ours.unsafe is not None and ours.unsafe != theirs.unsafe and ours.unsafe in str(theirs.unsafe)
        return InputError(
            f"{place} was made for another model, or other unsafe or initial states, or another rule: "
            f"for {ours}, and this is {theirs}"
            + "; they differ in their transitions, or in the labels or state= that name their states"
            * (str(ours) == str(theirs))
            + "; --only-unsafe leaves out the source's own hazards" * added
        )

    def save(self, path: StrPath) -> None:
        """Write a versioned file, or for a name that ends in .csv a table. An old file survives any failure."""
        check_name(path)
        if is_table(path):
            self.write_table(path)
        elif PurePath(path).suffix.lower() in EXPORTS:
            raise InputError(
                f"{path}: only a symbolic shield is written as formulas; use --engine symbolic, or .shield"
            )
        else:
            (names, layout), (header, arrays) = self._stored_origin(), self.stored()
            asked = {key: x for key, x in asdict(self.origin.specification).items() if x or key not in _OF_EXPLORED}
            write_archive(path, header | names | {"specification": asked}, layout | arrays)

    def _stored_origin(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names, arrays = self.origin.layout.stored()
        return {"fingerprint": self.origin.fingerprint, **names}, arrays

    def write_table(self, path: StrPath) -> None:
        """Write as CSV, if a table can hold the claim."""
        raise InputError(
            f"{path}: this shield has memory, so a table of its first masks guarantees nothing; use .shield"
        )

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a file holds besides the origin: JSON data, with its "kind", and flat arrays."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The claim, as the command line reports it."""


class FirstMasks(NamedTuple):
    """The choices that are allowed at the start of an episode. States before `first` are bookkeeping."""

    mdp: MDP
    permitted: Mask
    noun: str = "state"
    first: int = 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shield(Certified):
    """Says which actions an agent may take."""

    certifies: ClassVar[str]
    """What its certificate proves."""
    trusts: ClassVar[tuple[str, ...]] = ()
    """What its check rests on, besides the reading of the model and the checker."""
    is_maximal: ClassVar[bool] = True
    """Whether the certificate shows that no shield covers a start that this one does not."""
    engine: str = "graph"
    """What made it."""
    best_goal: float | None = None
    """A lower bound, within 1e-6 of it, on the best probability of the goal under this shield, if that is known."""

    @abstractmethod
    def allowed(self, state: object) -> tuple[Hashable, ...]:
        """The actions that may be taken in a state. There are none where the shield guarantees nothing.

        A shield with memory needs that too.
        """

    @abstractmethod
    def why(self, state: object, action: object = None) -> Path | None:
        """None if the action is allowed, or with no action if any is. Otherwise the `cause`, with a path that shows it.

        A shield with memory needs that too.
        """

    def why_at_start(self, state: object, action: object, longest: int | None = None) -> Path | None:
        """`why`, for an episode that starts there. A path of more than `longest` steps may be left out."""
        return self.why(state, action)

    def why_not_initial(self, longest: int | None = None) -> Path | None:
        """A path to failure from an initial state that the shield does not cover, if its certificate has one."""
        return None

    @property
    @abstractmethod
    def initial_winning(self) -> bool:
        """Whether every initial state is in the winning region."""

    @property
    def has_memory(self) -> bool:
        """Whether its masks depend on more than the environment's present state."""
        return self.monitor is not None

    @property
    def horizon(self) -> int | None:
        """The step at which the guarantee ends, if it does."""
        return None

    @property
    def guarantee(self) -> Guarantee:
        """What it promises, as a value that prints in words."""
        at_hand = self.subject is not None
        given = self.observed.uncertainty if at_hand and self.observed.is_listed else None
        terms: dict[str, Any] = {
            "uncertainty": given and str(given),
            "assumptions": tuple(self.origin.specification.assumptions),
            "every_start": at_hand and self.initial_winning,
        } | self._terms()
        return Guarantee(self.origin.specification, self.verified, **terms)

    def _terms(self) -> dict[str, Any]:
        """The fields of the guarantee in which it differs from a sure shield's."""
        return {}

    @property
    @abstractmethod
    def action_names(self) -> tuple[Hashable, ...]:
        """The action of each column of a mask. They are those of the model's `ModelEnv`."""

    def controller(self, *, actions: _Names = None, numbered: bool | None = None) -> Controller:
        """The shield as pure functions on arrays, once the checker has accepted it.

        `actions` is the model's name for each column of a mask. `numbered` says whether a flat array of states has the
        observations of `ModelEnv` or `POMDPEnv`, rather than names; it is needed only where the two differ.
        """
        require_sound(self)
        return self._compiled(actions, numbered)

    @overload
    def masks(
        self, states: NDArray[Any] | Sequence[object], *, actions: _Names = None, numbered: bool | None = None
    ) -> Mask: ...
    @overload
    def masks(self, states: Array, *, actions: _Names = None, numbered: bool | None = None) -> Array: ...
    def masks(self, states: Any, *, actions: _Names = None, numbered: bool | None = None) -> Any:
        """For each state, whether each action is allowed. Outside the region, the least risky ones are.

        The keywords are those of `controller`.
        """
        if self.has_memory:
            raise InputError(
                "this shield has memory, and a mask that starts it afresh at each step guarantees nothing; follow the "
                "run with shield.controller() or a wrapper"
            )
        controller = self._for_batches(actions, numbered)
        return controller.mask(controller.start(states))

    @overload
    def covers(self, states: NDArray[Any] | Sequence[object], *, numbered: bool | None = None) -> Mask: ...
    @overload
    def covers(self, states: Array, *, numbered: bool | None = None) -> Array: ...
    def covers(self, states: Any, *, numbered: bool | None = None) -> Any:
        """For each state, whether an episode may start there under the guarantee."""
        compiled = (actions for actions, same in self._controllers if same == numbered)
        return self._for_batches(next(compiled, self._any_columns), numbered).covers(states)

    @property
    def _any_columns(self) -> _Names:
        """Actions for a controller whose masks are not asked for."""
        return self.action_names

    def _columns(self, actions: _Names, numbered: bool | None) -> Sequence[Hashable]:
        """A rule can cut an action off. The environments of the model with and without the rule then differ."""
        if actions is not None:
            return actions
        own, base = self.action_names, None if self.subject is None else getattr(self.observed, "base", None)
        if base is not None and not numbered and (others := action_names(base.layout))[: len(own)] != own:
            raise InputError(
                f"the actions are {some(own, 20)} with the rule, and {some(others, 20)} without it; "
                "give actions=[...], the name of each of your environment's actions in order"
            )
        return own

    def _for_batches(self, actions: _Names, numbered: bool | None) -> Controller:
        """The file of a shield without memory cannot be checked without its model, and answers all the same."""
        if self.subject is None and not self.has_memory:
            return self._compiled(actions, numbered)
        return self.controller(actions=actions, numbered=numbered)

    def _compiled(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        if (key := (None if actions is None else tuple(actions), numbered)) not in self._controllers:
            self._controllers[key] = self.compile(*key)
        return self._controllers[key]

    @cached_property
    def _controllers(self) -> dict[tuple[_Names, bool | None], Controller]:
        return {}

    @abstractmethod
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        """A new controller, which nothing has checked."""

    def as_enforced(self) -> Shield:
        """The form of it that a wrapper runs."""
        return self

    def without_memory(self) -> SureShield:
        """A sure shield on the listed states that keeps the guarantee, if there is one."""
        raise InputError("only a shield without memory is a mask; check this one with verify and compare")

    def actions(self, state: object) -> tuple[Hashable, ...]:
        """The actions that a state offers, allowed or not."""
        return self.mdp.actions(state)

    def read_state(self, text: str) -> object:
        """What `allowed` and `why` take, from the command line's text."""
        return text

    @abstractmethod
    def first_masks(self) -> FirstMasks | None:
        """What a picture of it shows. It is None if the states are not listed."""

    def examples(self, deadline: Deadline) -> Iterable[tuple[object, object]]:
        """Some states, each with an action that is blocked there, of a shield that has no `first_masks`."""
        return ()

    @abstractmethod
    def describe(self) -> list[str]:
        """What kind of shield it is, and how to read its picture."""

    @abstractmethod
    def summary(self) -> list[str]:
        """What synthesis found, in words."""

    def losing_words(self) -> tuple[str, str]:
        """What to say if it does not cover every initial state, and what introduces `why_not_initial`."""
        return (
            "NO SHIELD EXISTS from some initial state; this one protects the winning region only.",
            "Every policy can fail (verishield risk says how likely). The one that holds out longest:",
        )

    def decision_lines(self) -> list[str]:
        """The shield itself as text, if it has a short one."""
        return []

    def goal_words(self) -> list[str]:
        """What it leaves of the goal, if that is known. None of it is certified."""
        return []

    @abstractmethod
    def _extent(self) -> list[str]:
        """How much it covers, for `repr`."""

    def _json(self) -> dict[str, Any]:
        """The keys that every kind has."""
        data = {"kind": self.kind, "initial_winning": self.initial_winning, "engine": self.engine}
        data |= {"verified": self.verified, "unsafe": self.origin.specification.unsafe}
        return data | {"guarantee": self.guarantee.to_json() if self.verified else None}

    @override
    def __getstate__(self) -> dict[str, Any]:
        """What is worked out on demand is left out, so that the checker sees all that a copy runs on."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @override
    def __repr__(self) -> str:
        asked, promised = self.origin.specification, self.guarantee
        notes = [*self._extent(), promised.bound + " over a lottery" * promised.lottery + asked.caveat + asked.meaning]
        doubt = "from the states that it covers" if self.subject is None else "NOT from every initial state"
        notes += [doubt] * (not promised.every_start)
        notes += ["the goal is cut off"] * (self.subject is not None and CUT_OFF in self.goal_words())
        return f"<{type(self).__name__}: {', '.join(notes)}, {'' if self.verified else 'not '}verified>"
