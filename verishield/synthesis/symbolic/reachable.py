"""The reachable states of a small protocol as a formula. Most valuations of its many variables are never met."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.programs import MANY_VARIABLES, Source
from verishield.model.terms import TRUE, State, Term, all_of, any_of, const, make, var
from verishield.model.valuations import Valuations
from verishield.synthesis.symbolic.table import Table

VARIABLES = range(MANY_VARIABLES, 65)
MAX_STATES = 25000


def few_reachable(source: Source) -> tuple[Table, Term] | None:
    """The reachable states, if there are many variables and few states. A reachable error is raised."""
    variables, listed = source.variables, None
    if len(variables) in VARIABLES:
        with suppress(UndecidedError):
            listed = source.listed(MAX_STATES)
    if listed is None or listed.states > MAX_STATES or not isinstance(states := listed.layout.states, Valuations):
        return None
    columns = [states.column(v, np.arange(listed.states)) for v in variables]
    return Table(columns), _diagram(sorted(map(tuple, np.transpose(columns).tolist())), len(variables))


def _diagram(states: Sequence[State], count: int, place: int = 0) -> Term:
    """Exactly these sorted states, as a reduced multi-valued decision diagram: equal remainders are one term."""
    if place == count:
        return TRUE
    cases: dict[Term, list[int]] = {}
    for value, group in groupby(states, lambda state: state[place]):
        cases.setdefault(_diagram(list(group), count, place + 1), []).append(value)
    return any_of(_among(tuple(values), place) & rest for rest, values in cases.items())


@lru_cache(4096)
def _among(values: tuple[int, ...], place: int) -> Term:
    """Only upper bounds occur, so that the solver meets each atom again and again."""
    runs = ([value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0]))
    return any_of(
        all_of([~make("<=", var(place), const(run[0] - 1)), make("<=", var(place), const(run[-1]))]) for run in runs
    )
