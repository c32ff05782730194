"""A model whose state the agent does not see: an MDP, and which observations each of its branches can emit."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Floats, Ints, positions, shares, starts
from verishield.model.mdp import MDP, Specification
from verishield.model.names import Names, canonical
from verishield.native.kernel import Buffer
lazy from verishield.model.product import Product


class Sensor(NamedTuple):
    """Row r is the observations `emitted[start[r]]` up to `emitted[start[r + 1]]`, at least one.

    Branch b can emit the row `row[b]`, and the i-th initial state the row `first[i]`.
    """

    observations: int
    start: Buffer
    emitted: Buffer
    row: Buffer
    first: Buffer


class PartlyHiddenError(InputError, AttributeError):
    """A POMDP was used as though its state were seen."""


@dataclass(frozen=True, eq=False, repr=False)
class POMDP:
    """This is not an `MDP`, so that nothing can take it for one and give a guarantee that needs the state."""

    fully_observed: MDP
    """The same model for an agent that sees the state. What holds of it need not hold of this one."""
    observations: Names
    sensor: Sensor
    chances: Floats
    """The probability of each entry of `sensor.emitted`. That serves to simulate, and no guarantee rests on it."""
    sees_start: bool = True
    """If false, nothing is observed before the first action, and `sensor.first` gives observation 0 throughout."""

    @property
    def specification(self) -> Specification:
        """What was asked for."""
        return self.fully_observed.specification

    @property
    def warnings(self) -> list[str]:
        """What is probably a mistake in the specification."""
        return self.fully_observed.warnings

    def counts(self) -> dict[str, int]:
        """The size of the model."""
        return self.fully_observed.counts() | {"observations": self.sensor.observations}

    @override
    def __repr__(self) -> str:
        sizes = ", ".join(f"{number:,} {what}" for what, number in self.counts().items())
        return f"<POMDP {self.specification.source}: {sizes}>"

    def emits(self, state: object, action: object, next_state: object) -> tuple[Hashable, ...]:
        """The observations that can follow a step. There are none if the model has no such step."""
        mdp, sensor = self.fully_observed, self.sensor
        choice = mdp.layout.choice_index(mdp.layout.state_index(state), action)
        target = mdp.layout.states.find(next_state)
        rows = np.array([sensor.row[b] for b in mdp.branches(choice) if mdp.target[b] == target], np.int32)
        return tuple(self.observations[o] for o in sensor.emitted[positions(sensor.start, rows)[0]].tolist())

    def over(self, product: Product) -> POMDP:
        """With the monitor of a rule, whose state is hidden too. `product` is that of `fully_observed`."""
        base = self.fully_observed
        start = np.r_[base.branch_start, base.transitions + 1]  # the loop of an unsafe state is one more choice
        row = np.r_[self.sensor.row, np.int32(0)][positions(start, product.base_choice)[0]]
        return replace(self, fully_observed=product, sensor=self.sensor._replace(row=row))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the fully observed model and of the observations."""
        import hashlib

        names, words = self.observations.stored()
        digest = hashlib.sha256(canonical([self.fully_observed.fingerprint, names, self.sees_start]))
        for array in words, *self.sensor[1:]:
            digest.update(canonical([array.dtype.str, len(array)]))
            digest.update(array.data)
        return digest.hexdigest()

    def refusal(self, what: str = "this") -> PartlyHiddenError:
        """The error for work that would have the agent see the state."""
        return PartlyHiddenError(
            f"{self.specification.source} is a POMDP, and {what} needs an agent that sees the state, so the result "
            "would be no guarantee. A POMDP has the sure shield over belief supports; to study an agent that sees "
            "everything, give --fully-observed (in Python, pomdp.fully_observed)"
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and (hasattr(MDP, name) or any(field.name == name for field in fields(MDP))):
                raise self.refusal()
            raise AttributeError(f"a POMDP has no attribute {name!r}")


class Emissions(NamedTuple):
    """A sparse table with `rows` rows: entry i gives `observation[i]` of row `row[i]` the weight `weight[i]`.

    The entries are in order of row, and no row is empty.
    """

    names: Names
    observations: int
    rows: int
    row: Ints
    observation: Ints
    weight: Floats


def observed(mdp: MDP, table: Emissions, row: Ints, first: Ints | None) -> POMDP:
    """Each branch, and each initial state, with a row of the table or -1 for every observation.

    With no `first`, nothing is seen at the start.
    """
    count, rows = table.observations, table.rows
    start = starts(np.r_[np.bincount(table.row, minlength=rows), count, 1])
    emitted = np.r_[table.observation, np.arange(count), 0].astype(np.int32)
    chances = shares(start, np.r_[np.maximum(table.weight, 1e-300), np.ones(count + 1)])
    opening = np.full(len(mdp.initial), rows + 1) if first is None else first
    sensor = Sensor(count, start, emitted, *(np.where(r < 0, rows, r).astype(np.int32) for r in (row, opening)))
    for array in sensor[1:]:
        array.flags.writeable = False
    return POMDP(mdp, table.names, sensor, chances, first is not None)
