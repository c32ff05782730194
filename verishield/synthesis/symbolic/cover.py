"""Covers a set of states with a few large cubes: each is an implicant around one state, which is then generalised."""

from collections.abc import Iterator, Sequence
from functools import cache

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
        self._counterexamples: list[_Sample] = []
        self._bound = cache(lambda form, bound: make("<=", sum_term(form), const(bound)))
        self._term = cache(lambda bounds: cube_term(dict(bounds), variables))

    def term(self, cube: Cube) -> Term:
        """A cube as a formula."""
        return self._term(frozenset(cube.items()))

    def union(self, cubes: Sequence[Cube]) -> Term:
        """Some cubes as a formula."""
        return any_of(map(self.term, cubes))

    def cover(self, wanted: Term, care: Term, most: int) -> list[Cube] | None:
        """Cubes whose union agrees with `wanted` wherever `care` holds, or None if that takes more than `most`."""
        cubes: list[Cube] = []
        self._counterexamples = []
        with self.solver.assuming(care & wanted), self._outside.assuming(care & ~wanted):
            while (state := self.solver.find()) is not None:
                if len(cubes) == most:
                    return None
                at = Row(self.solver) if isinstance(self.solver, TableSolver) else Values(state)
                cubes.append(self._generalised(implicant(wanted, at, self.variables)))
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

    def _generalised(self, cube: Cube) -> Cube:
        """Drop the bounds that are not needed, and then push out the rest."""
        for form in simplest_last(cube):
            if self._counterexample(rest := {f: bound for f, bound in cube.items() if f != form}) is None:
                cube = rest
        for form in reversed(simplest_last(cube)):
            cube[form] = self._furthest(cube, form)
        return cube

    def _furthest(self, cube: Cube, form: Form) -> int:
        good, bad, step = cube[form], None, 1
        while bad is None or bad - good > 1:
            trial = good + step if bad is None else (good + bad) // 2
            counterexample = self._counterexample({**cube, form: trial})
            if counterexample is None:
                good, step = trial, 4 * step
            else:
                bad = counterexample[form]
        return good

    def _counterexample(self, cube: Cube) -> _Sample | None:
        """A state of the cube that must not be covered. Those found earlier often spare a query."""
        for sample in reversed(self._counterexamples):
            for form, bound in cube.items():
                if sample[form] > bound:
                    break
            else:
                return sample
        if (state := self._outside.find_all_of([self._bound(*limit) for limit in cube.items()])) is None:
            return None
        self._counterexamples = [*self._counterexamples[-200 if self.table is None else -3 :], _Sample(state)]
        return self._counterexamples[-1]


class _Sample(dict[Form, int]):
    """The value of any form in one state."""

    def __init__(self, state: State) -> None:
        self.at = Values(state)

    def __missing__(self, form: Form) -> int:
        self[form] = form_value(form, self.at)
        return self[form]
