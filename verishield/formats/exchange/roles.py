"""Which states are unsafe, goal, terminal and initial, in a file that has labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.hazards import either, unsafe_labels
from verishield.formats.selection import Selector, States, describe
from verishield.model.arrays import Floats, Mask
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Specification
from verishield.model.names import HIDDEN_END, HIDDEN_GOAL, STAY, Listed, Names, Numbered, idle, some
from verishield.model.rationals import ONE
lazy from verishield.formats.state_expressions import select


@dataclass(frozen=True)
class RoleReader:
    """Reads a label, names of states, or a PRISM expression over labels and variables."""

    source: str
    names: Names
    count: int
    labels: Mapping[str, Mask]
    notes: list[str] = field(default_factory=list)
    """What there is to say of the selections so far."""

    def mask(self, role: str, given: States) -> Mask:
        """The selected states."""
        if given is None:
            return np.zeros(self.count, bool)
        if isinstance(given, str) and given.strip().removeprefix('"').removesuffix('"') in self.labels:
            return self.labels[given.strip().strip('"')]
        if isinstance(self.names, Listed) or (isinstance(self.names, Numbered) and not isinstance(given, str)):
            try:
                return self._selector().mask(role, given)
            except InputError:
                if not isinstance(given, str) or not set(given) & set('"!&|'):
                    raise
        elif _is_numbers(given):
            if not isinstance(self.names, Numbered):
                how = f"by their variables, as in {self.names[0]}, not by numbers; give an expression"
                raise InputError(f"{self.source}: {role}: the states are named {how}")
            return self._selector().mask(role, given)
        return select(self._bare_states(), f"--{role}", given, self.notes.append)

    def goal(self, given: States) -> tuple[Mask, str | None]:
        """The goal states, which are by default those with that label, and words for them."""
        if given is None and "goal" in self.labels:
            given = '"goal"'
        return self.mask("goal", given), describe(given)

    def unsafe(self, given: States, with_labelled: bool, cut: Mask) -> tuple[Mask, str | None]:
        """`cut` are the states that have only the loop of a state that is cut off.

        One that was cut off as unsafe when the file was written has lost its future, so it can never count as safe.
        """
        named, words = self.mask("unsafe", given), describe(given)
        self.notes.extend(() if named.any() else idle(words))
        unsafe, labelled = named, np.zeros(self.count, bool)
        for name in reversed(unsafe_labels(self.labels)):
            labelled |= self.labels[name]
            own = self.labels[name] if with_labelled else self.labels[name] & cut
            if (own & ~named).any() or (with_labelled and given is None):
                part = "" if np.array_equal(own, self.labels[name]) else " where the file is cut off"
                unsafe, words = unsafe | own, either(f'"{name}"{part}', words)
        self._require_endings(named & ~labelled)
        return unsafe, words

    def _require_endings(self, added: Mask) -> None:
        """A file that was written with a hidden ending has forgotten in which states those episodes end."""
        if not added.any():
            return
        own = self.names.names if isinstance(self.names, Listed) else getattr(self.names, "hidden", ())
        ends = [self.count - len(own) + own.index(name) for name in (HIDDEN_END, HIDDEN_GOAL) if name in own]
        if lost := [state for state in ends if not added[state]]:
            raise InputError(
                f"{self.source}: some transitions lead to {self.names[lost[0]]}, and the file does not say in which "
                "state they end, so a further hazard could be missed; name it where the file was made, with convert "
                "or learn"
            )

    def start(self, given: Any, labelled: Mask | None, shares: Floats | None = None) -> Floats:
        """The initial distribution: the file's own, unless one is given."""
        floats = isinstance(given, np.ndarray | list) and np.asarray(given).dtype.kind == "f"
        if (floats or isinstance(given, Mapping)) and isinstance(self.names, Listed | Numbered):
            return self._selector().distribution(given)
        start = (self.mask("initial", given) if given is not None or labelled is None else labelled).astype(float)
        if not start.any():
            raise InputError(f"{self.source}: no state is initial; name one with --initial, such as {self.names[0]}")
        if given is None and shares is not None:
            start[start > 0] = shares
            return Selector(self.source, range(self.count)).distribution(start)
        return start

    def noted(self, mdp: MDP) -> MDP:
        """The model with the notes. One in which nothing at all is unsafe has a warning of its own instead."""
        return replace(mdp, notes=tuple(self.notes)) if self.notes and mdp.unsafe.any() else mdp

    def hint(self) -> str:
        """What can be named."""
        return (
            "the labels are " + some([f'"{name}"' for name in self.labels], 30) if self.labels else "it has no labels"
        )

    def _selector(self) -> Selector:
        return Selector(
            self.source, self.names.names if isinstance(self.names, Listed) else range(self.count), ordered=False
        )

    def _bare_states(self) -> MDP:
        """A model of just these states and labels, since questions are put to a model."""
        index, zeros = np.arange(self.count + 1, dtype=np.int32), np.zeros(self.count, np.uint8)
        return MDP(
            Specification(self.source, None),
            Layout(self.names, (STAY,), index, zeros, zeros > 0),
            index,
            index[:-1],
            zeros,
            ONE,
            unsafe=zeros > 0,
            initial=index[:0],
            initial_distribution=np.zeros(0),
            labelled=self.labels,
        )


def _is_numbers(given: States) -> bool:
    if isinstance(given, str):
        return all(part.strip().isdecimal() for part in given.split(","))
    items = given if isinstance(given, list | set | frozenset | range | np.ndarray) else [given]
    return any(isinstance(item, Integral) for item in items)
