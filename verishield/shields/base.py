"""What every kind of shield has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

from verishield.errors import InputError
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Specification
from verishield.model.monitor import Monitored
from verishield.resources.files import StrPath


@dataclass(frozen=True, eq=False)
class Origin:
    """What a file keeps of the model that it was made for."""

    specification: Specification
    fingerprint: str
    layout: Layout


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certified(ABC):
    """A claim about one model, with the evidence for it."""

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
    def monitor(self) -> Monitored | None:
        """What follows a run, if the model has a rule. A file holds it too."""
        names = self.origin.layout.states
        return names if isinstance(names, Monitored) else None

    def on(self, mdp: MDP, place: str = "the shield") -> Self:
        """This claim with its model at hand. Any model but the one that it was made for is refused."""
        if self.origin is mdp:
            return self
        if self.origin.fingerprint != mdp.fingerprint:
            raise self._mismatch(mdp, place)
        if not self.origin.layout.same_as(mdp.layout):
            raise InputError(f"{place} is damaged: its names are not those of the model that it was made for")
        return replace(self, origin=mdp)

    def _mismatch(self, mdp: MDP, place: str) -> InputError:
        ours, theirs = self.origin.specification, mdp.specification
        added = ours.unsafe is not None and ours.unsafe != theirs.unsafe and ours.unsafe in str(theirs.unsafe)
        return InputError(
            f"{place} was made for another model, or other unsafe or initial states, or another rule: "
            f"for {ours}, and this is {theirs}" + "; --only-unsafe leaves out the source's own hazards" * added
        )

    def save(self, path: StrPath) -> None:
        """Write a versioned file, or for a name that ends in .csv a table. An old file survives any failure."""
        from verishield.shields.storage import save

        save(self, path)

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shield(Certified):
    """Says which actions an agent may take."""

    @abstractmethod
    def allowed(self, state: object) -> tuple[Hashable, ...]:
        """The actions that may be taken in a state. There are none where the shield guarantees nothing.

        A shield with memory needs that too.
        """

    def promise(self) -> str:
        """The guarantee as a sentence. It is true of a verified shield, from the states that it covers."""
        asked = self.origin.specification
        return f"{self._promise()}{asked.caveat}{asked.meaning}."

    def _promise(self) -> str:
        return "An agent that takes only allowed actions is never unsafe"
