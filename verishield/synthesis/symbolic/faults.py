"""Shows that a model never reaches one of its own errors, or finds a state in which it does."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from verishield.errors import CertificateError
from verishield.model.programs import Source
from verishield.model.symbolic import StateSolver, SymbolicModel
from verishield.model.terms import TRUE, State, Substitution, Term, all_of, any_of, between, const, make, var
from verishield.model.valuations import pack_variables
from verishield.resources.deadline import Deadline
from verishield.shields.symbolic import Layer, depth_in
from verishield.synthesis.symbolic.attractor import MAX_PERIOD, Attractor, Steps
from verishield.synthesis.symbolic.cover import Coverer
from verishield.synthesis.symbolic.table import Table


def sound_domain(source: Source, deadline: Deadline) -> Term:
    """The states from which no error can be reached. If an initial state is not one, the error is raised."""
    model = source.symbolic(deadline)
    coverer = Coverer(model.variables, deadline, Table.grid(model.variables))
    if not coverer.solver.possible(model.fault):
        return TRUE
    search, layers = Attractor(model.fault, TRUE, Steps(model).some_choice_may, coverer), [Layer(model.fault)]
    more = search.layers()
    while (start := coverer.solver.find(model.initial & layers[-1].region)) is None:
        if (layer := next(more, None)) is None:
            return ~coverer.simplified(search.found, TRUE)
        layers.append(layer)
    source.choices(_fault_after(start, model, depth_in(layers, model.variables), deadline))
    raise CertificateError("the symbolic engine found an error that the model does not have; please report it")


def _fault_after(
    start: State, model: SymbolicModel, depth: Callable[[State], tuple[int, int]], deadline: Deadline
) -> State:
    """Walk down the layers. Where the walk repeats itself, skip ahead."""
    path = [start]
    while depth(path[-1])[0]:
        deadline.check("the search for a path to the model's error")
        path.append(min((s for successors in model.moves(path[-1]).values() for s in successors), key=depth))
        if len(path) > 4 * MAX_PERIOD:
            cycles = (
                path[-1 - p :] for p in range(1, MAX_PERIOD + 1) if _shift(path[-1 - p :]) == _shift(path[-2 - p : -1])
            )
            cycle = next(cycles, None)
            ahead = [] if cycle is None else _repeated(cycle, model, deadline)
            path = [min([path[-1], *ahead], key=depth)]
    return path[-1]


def _shift(path: Sequence[State]) -> list[int]:
    return [after - before for before, after in zip(path[0], path[-1], strict=True)]


def _repeated(cycle: Sequence[State], model: SymbolicModel, deadline: Deadline) -> list[State]:
    """States that are proved to be reached by taking the same steps again and again."""
    shift, turns = _shift(cycle), var(0)
    shifted = [[make("+", const(x), make("*", const(d), turns)) for x, d in zip(s, shift, strict=True)] for s in cycle]
    steps = []
    for before, after in pairwise(shifted):
        moves = any_of(
            Substitution(before)[choice.guard & branch.possible]
            & all_of(
                make("=", Substitution(before)[value], goal) for value, goal in zip(branch.values, after, strict=True)
            )
            for choice in model.choices
            for branch in choice.branches
        )
        steps.append(Substitution(before)[~model.unsafe & ~model.fault] & moves)
    good, bad = 1, 2**33  # every turn before `good` can be taken, and not every one before `bad`
    solver = StateSolver(pack_variables([("turns", 0, bad, False)]), deadline)
    solver.assume(~all_of(steps))
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if solver.possible(between(0, turns, middle - 1)) else (middle, bad)
    return [tuple(x + (good >> k) * d for x, d in zip(cycle[0], shift, strict=True)) for k in range(good.bit_length())]
