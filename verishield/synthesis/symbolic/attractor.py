"""The attractor of a target, as a least fixed point over formulas.

Updates are functions, so a preimage is a substitution, with no quantifier. Where rounds repeat, they are accelerated.
"""

from collections.abc import Callable, Iterator

from verishield.errors import UndecidedError
from verishield.model.symbolic import Choice, SymbolicModel
from verishield.model.terms import Substitution, Term, Values, all_of, any_of, balanced, make
from verishield.resources import progress
from verishield.shields.symbolic import Layer
from verishield.synthesis.symbolic.cover import Coverer
from verishield.synthesis.symbolic.cubes import Cube, includes
from verishield.synthesis.symbolic.progressions import NEVER, Progression, progressions

MAX_CUBES = 5000
MAX_PERIOD = 12
_LEAST_PERIODS = 4
"""An acceleration that covers fewer periods is not worth its queries."""
_NARROW = 64
"""Over variables with no more values than this, plain rounds on a table are cheaper than guesses."""


class Steps:
    """A model's predecessor operators, as formulas."""

    def __init__(self, model: SymbolicModel) -> None:
        self.model = model
        self._after = {b.values: Substitution(b.values) for choice in model.choices for b in choice.branches}

    def may(self, choice: Choice, good: Callable[[Substitution], Term]) -> Term:
        """Some successor of the choice is good. `good` is given what each formula becomes after the step."""
        return any_of(branch.possible & good(self._after[branch.values]) for branch in choice.branches)

    def every_choice_may(self, good: Callable[[Substitution], Term]) -> Term:
        """Whatever the agent does, the next state may be good."""
        return all_of(~choice.guard | self.may(choice, good) for choice in self.model.choices)

    def some_choice_may(self, good: Callable[[Substitution], Term]) -> Term:
        """The state is safe, and has a good successor."""
        return ~self.model.unsafe & any_of(choice.guard & self.may(choice, good) for choice in self.model.choices)


class Attractor:
    """The least set that has the target, and each state of `care` that is in `predecessors` of that set."""

    def __init__(
        self, target: Term, care: Term, predecessors: Callable[[Callable[[Substitution], Term]], Term], coverer: Coverer
    ) -> None:
        self.target, self.care, self.predecessors, self.coverer = target, care, predecessors, coverer
        self.cubes: list[Cube] = []
        self.found = target
        self._rounds: list[list[Cube]] = []
        self._tidy_at = 8
        self._accelerates = coverer.table is None or max(coverer.table.widths, default=0) > _NARROW

    def layers(self) -> Iterator[Layer]:
        """Grow `found` until nothing is left to add."""
        while cubes := self._round():
            self._rounds = [*self._rounds[-3 * MAX_PERIOD :], cubes]
            self._add(cubes)
            yield Layer(self.coverer.union(cubes))
            for period in range(1, len(self._rounds) // 3 + 1) if self._accelerates else ():
                if layer := self._accelerated(list(progressions(self._rounds, period)), period):
                    yield layer
                    break

    def _round(self) -> list[Cube]:
        progress.report("Finding cubes", len(self.cubes))
        new = self.predecessors(lambda after: after[self.found])
        cubes = self.coverer.cover(new, self.care & ~self.found, MAX_CUBES - len(self.cubes))
        if cubes is None:
            raise UndecidedError(f"the symbolic engine needs more than its limit of {MAX_CUBES:,} cubes")
        return cubes

    def _add(self, cubes: list[Cube]) -> None:
        self.cubes = [old for old in self.cubes if not any(includes(new, old) for new in cubes)] + cubes
        if len(self.cubes) >= self._tidy_at:
            self.cubes = self.coverer.pruned(self.cubes, self.care & ~self.target)
            self._tidy_at = 8 + 3 * len(self.cubes) // 2
        self.found = self.target | self.coverer.union(self.cubes)

    def _accelerated(self, guesses: list[Progression], period: int) -> Layer | None:
        """Add as many rounds of the guesses as the solver confirms, once those that fail early are dropped."""
        variables, solver = self.coverer.variables, self.coverer.solver
        while guesses:
            rounds = [guess.round(variables) for guess in guesses]
            rank = balanced("min", rounds)
            descends = self.predecessors(lambda after, rank=rank: after[self.found] | make("<", after[rank], rank))  # type: ignore[misc]
            with solver.assuming(self.care & ~self.found & ~descends):
                good, bad = _LEAST_PERIODS * period, NEVER + 1
                if (state := solver.find(self._until(guesses, good))) is not None:
                    at = Values(state)
                    guesses = [guess for guess, when in zip(guesses, rounds, strict=True) if at[when] > at[rank]]
                    continue
                while bad - good > 1:
                    trial = NEVER if bad > NEVER else (good + bad) // 2
                    state = solver.find(self._until(guesses, trial))
                    good, bad = (trial, bad) if state is None else (good, Values(state)[rank])
            self._rounds = []
            self._add([guess.until(good) for guess in guesses])
            return Layer(self._until(guesses, good), rank)
        return None

    def _until(self, guesses: list[Progression], last: int) -> Term:
        return self.coverer.union([guess.until(last) for guess in guesses])
