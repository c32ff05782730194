"""Writes a set of states as a few large cubes."""

from collections.abc import Iterator, Sequence

from verishield.errors import CertificateError
from verishield.model.symbolic import StateSolver
from verishield.model.terms import State, Term, Values, any_of, const, make
from verishield.model.valuations import Variable
from verishield.resources.deadline import Deadline
from verishield.synthesis.symbolic.cubes import Cube, Form, cube_term, form_value, implicant, simplest_last, sum_term
from verishield.synthesis.symbolic.table import Row, Table, TableSolver

READABLE = 200
"""Past this many cubes, a formula is left as it is."""


class Coverer:
    """Two solvers: one finds states that are still to be covered, and one states that a cube must not hold."""

    def __init__(self, variables: Sequence[Variable], deadline: Deadline, table: Table | None) -> None:
        self.variables, self.table = variables, table
        self.solver, self._outside = (
            StateSolver(variables, deadline) if table is None else TableSolver(table, deadline) for _ in range(2)
        )
        self._barred: list[_Sample] = []
        self._bounds: dict[tuple[Form, int], Term] = {}
        self._terms: dict[frozenset[tuple[Form, int]], Term] = {}

    def term(self, cube: Cube) -> Term:
        """A cube as a formula."""
        if (key := frozenset(cube.items())) not in self._terms:
            self._terms[key] = cube_term(cube, self.variables)
        return self._terms[key]

    def union(self, cubes: Sequence[Cube]) -> Term:
        """Some cubes as a formula."""
        return any_of(map(self.term, cubes))

    def cover(self, wanted: Term, care: Term, most: int) -> list[Cube] | None:
        """Cubes whose union agrees with `wanted` wherever `care` holds, or None if that takes more than `most`."""
        cubes: list[Cube] = []
        self._barred = []
        with self.solver.assuming(care & wanted), self._outside.assuming(care & ~wanted):
            while (state := self.solver.find()) is not None:
                if len(cubes) == most:
                    return None
                at = (
                    Row(self.solver.table, self.solver.states)
                    if isinstance(self.solver, TableSolver)
                    else Values(state)
                )
                cubes.append(self._widened(implicant(wanted, at, self.variables)))
                if not at[term := self.term(cubes[-1])]:
                    raise CertificateError("a cube lacks the state that it was made for; please report it")
                self.solver.assume(~term)
        return self.pruned(cubes, care) if len(cubes) > 1 else cubes

    def simplified(self, formula: Term, care: Term) -> Term:
        """A formula that agrees with this one wherever `care` holds: a few cubes, if they suffice."""
        cubes = self.cover(formula, care, READABLE)
        return formula if cubes is None else self.union(cubes)

    def pruned(self, cubes: Sequence[Cube], care: Term) -> list[Cube]:
        """`needed`, for cubes."""
        terms = {self.term(cube): cube for cube in cubes}
        return [terms[term] for term in self.needed(list(terms), care)]

    def needed(self, cases: Sequence[Term], care: Term) -> list[Term]:
        """The cases without those that the others cover wherever `care` holds."""
        with self.solver.assuming(care):
            kept = set(self._needed(sorted(cases, key=lambda term: -term.size)) if cases else ())
        return [case for case in cases if case in kept]

    def _needed(self, terms: list[Term]) -> Iterator[Term]:
        """By halves, so that each cube is handed to the solver a logarithmic number of times."""
        if len(terms) == 1:
            yield from terms * self.solver.possible(terms[0])
            return
        first, second = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        with self.solver.assuming(~any_of(second)):
            kept = list(self._needed(first))
        with self.solver.assuming(~any_of(kept)):
            kept += self._needed(second)
        yield from kept

    def _widened(self, cube: Cube) -> Cube:
        """Drop the bounds that are not needed, and then push out the rest."""
        for form in simplest_last(cube):
            if self._intruder(rest := {f: bound for f, bound in cube.items() if f != form}) is None:
                cube = rest
        for form in reversed(simplest_last(cube)):
            cube[form] = self._furthest(cube, form)
        return cube

    def _furthest(self, cube: Cube, form: Form) -> int:
        good, bad, step = cube[form], None, 1
        while bad is None or bad - good > 1:
            trial = good + step if bad is None else (good + bad) // 2
            intruder = self._intruder({**cube, form: trial})
            if intruder is None:
                good, step = trial, 4 * step
            else:
                bad = intruder[form]
        return good

    def _intruder(self, cube: Cube) -> "_Sample | None":
        """A state of the cube that must not be covered. Those found earlier often spare a query."""
        for sample in reversed(self._barred):
            for form, bound in cube.items():
                if sample[form] > bound:
                    break
            else:
                return sample
        if (state := self._outside.find_all_of(list(map(self._bound, cube.items())))) is None:
            return None
        self._barred = [*self._barred[-200 if self.table is None else -3 :], _Sample(state)]
        return self._barred[-1]

    def _bound(self, limit: tuple[Form, int]) -> Term:
        if limit not in self._bounds:
            self._bounds[limit] = make("<=", sum_term(limit[0]), const(limit[1]))
        return self._bounds[limit]


class _Sample(dict[Form, int]):
    """The value of any form in one state."""

    def __init__(self, state: State) -> None:
        self.at = Values(state)

    def __missing__(self, form: Form) -> int:
        value = self[form] = form_value(form, self.at)
        return value
