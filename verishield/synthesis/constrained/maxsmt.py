"""What graph search leaves open, for z3.

wS says that state S is in W, and dK that decision K allows its action. A choice is *taken* if both of its own hold.

    hard:  a state of W has a taken choice, none that is impossible, and a taken choice that leads to it
           the successors of a taken choice are in W;   each set that must stay reachable meets W
    soft:  each choice is taken

These clauses also let W hold cycles that nothing leads to. Such a model is cut off by further clauses, and z3 is asked
again. No true solution is ever cut off, so the first optimum with no such cycle is the optimum.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import z3

from verishield.errors import CertificateError
from verishield.model.arrays import Ints, Mask, owners
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.resources.solving import satisfiable
from verishield.synthesis.constrained.problem import WHAT, Problem

_NAME = re.compile(r"[a-z]+\d+")
_TRUE = re.compile(r"\(define-fun (\w+) \(\) Bool\s+true\)")


class Encoding:
    """The clauses of a narrowed problem, as text. They hold numbers only, and none of the user's names."""

    def __init__(self, problem: Problem, deadline: Deadline, limits: Limits) -> None:
        mdp, self.problem, self.deadline = problem.mdp, problem, deadline
        self.inside = problem.states_of(problem.possible)
        choice = owners(mdp.branch_start)
        live = problem.possible[choice]
        limits.check_memory(WHAT, int(4000 * problem.possible.sum() + 500 * live.sum()))
        self.choice, self.target = choice[live], mdp.target[live]
        self.source = problem.owner[self.choice]
        self.state, self.taken = np.full(mdp.states, "false", object), np.full(mdp.choices, "false", object)
        """The literals for being in W, and for being taken."""
        self.links = list(self._name_literals())
        self.cuts = 0

    def _name_literals(self) -> Iterator[str]:
        """Gives the clauses that tie choices to decisions. A state with one way in shares the literal of that way."""
        problem, state, taken = self.problem, self.state, self.taken
        needed, entering = problem.forced | problem.only(), self.source != self.target
        contested = problem.alike(self.inside[problem.owner] & ~(needed & problem.possible))
        ways_in = dict(_grouped(self.target[entering], self.choice[entering]))
        start, conjunctions = problem.mdp.layout.choice_start.tolist(), dict[tuple[str, str], str]()
        for s in np.flatnonzero(self.inside).tolist():
            ways = {"true"} if problem.certain[s] else set(taken[ways_in[s]].tolist())
            state[s] = w = ways.pop() if len(ways) == 1 and "false" not in ways else f"w{s}"
            for c in range(start[s], start[s + 1]):
                d = f"d{problem.decision[c]}"
                if not problem.possible[c]:
                    yield f"(=> {w} (not {d}))"
                elif needed[c]:
                    taken[c] = w
                    yield f"(=> {w} {d})" if contested[c] else "true"
                elif w in ("true", d):
                    taken[c] = d
                else:
                    taken[c] = conjunctions.setdefault((w, d), f"p{c}")
                    yield f"(= {taken[c]} (and {w} {d}))"

    def clauses(self) -> str:
        """The hard clauses."""
        problem, lines = self.problem, list(self.links)
        chosen, entering = np.flatnonzero(problem.possible), ~problem.certain[self.target]
        lines += self._needs(problem.owner[chosen], chosen)
        steps = zip(self.taken[self.choice[entering]], self.state[self.target[entering]], strict=True)
        lines += [f"(=> {taken} {successor})" for taken, successor in steps if taken != successor]
        entering &= self.source != self.target
        lines += self._needs(self.target[entering], self.choice[entering])
        lines += [_any(self.state[target & self.inside]) for target in problem.targets]
        return "".join([f"(assert {clause})\n" for clause in dict.fromkeys(lines)])

    def _needs(self, states: Ints, choices: Ints) -> Iterator[str]:
        """Each of the states needs one of the choices that are paired with it."""
        for state, paired in _grouped(states, choices):
            if self.state[state] not in (literals := self.taken[paired].tolist()):
                yield f"(=> {self.state[state]} {_any(literals)})"

    def softs(self) -> str:
        """One for each choice, gathered by literal. Terminal states decide nothing, and do not count."""
        problem = self.problem
        weights = Counter(self.taken[problem.possible & ~problem.mdp.layout.terminal[problem.owner]].tolist())
        return "".join(f"(assert-soft {literal} :weight {weight})\n" for literal, weight in weights.items())

    def solution(self, solver: Any, exact: bool) -> Mask | None:
        """The reachable part of a model. Unless it must be `exact`, cycles that no condition leans on are dropped."""
        problem = self.problem
        while satisfiable(solver, WHAT, self.deadline):
            holds = {"true", *_TRUE.findall(solver.model().sexpr())}.__contains__
            taken: Mask = np.fromiter(map(holds, self.taken), bool, len(self.taken))
            reached = problem.reached(taken)
            stray = problem.states_of(taken) & ~reached
            if not stray.any() or (not exact and problem.hits_targets(reached)):
                return taken & reached[problem.owner]
            _add(solver, self._cuts(taken, reached, stray))
            progress.report("Solving the side conditions", self.cuts)
        return None

    def _cuts(self, taken: Mask, reached: Mask, stray: Mask) -> list[str]:
        """If W meets a set that has no initial state, a taken choice enters that set."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        edge, count = taken[self.choice] & stray[self.source] & stray[self.target], len(stray)
        graph = coo_array(
            (np.ones(np.count_nonzero(edge), bool), (self.source[edge], self.target[edge])), (count, count)
        )
        part = connected_components(graph, connection="strong")[1]
        entering = stray[self.target] & (part[self.source] != part[self.target])
        ways = dict(_grouped(part[self.target[entering]], self.choice[entering]))
        sets = [(members, ways[number]) for number, members in _grouped(part[stray], np.flatnonzero(stray))]
        sets = [(members, way) for members, way in sets if not taken[way].any()]
        sets.append((np.flatnonzero(self.inside & ~reached), self.choice[reached[self.source] & ~reached[self.target]]))
        names = [f"cut{self.cuts + number}" for number in range(len(sets))]
        self.cuts += len(sets)
        lines = []
        for name, (members, way) in zip(names, sets, strict=True):
            lines += [f"(=> {_any(self.state[members])} {name})", f"(=> {name} {_any(self.taken[way])})"]
        return lines


def _grouped(keys: Ints, values: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(keys, kind="stable")
    distinct, first = np.unique(keys[order], return_index=True)
    rows = pairwise([*first.tolist(), len(keys)])
    return zip(distinct.tolist(), (ordered[a:b] for ordered in [values[order]] for a, b in rows), strict=True)


def _any(literals: Iterable[str]) -> str:
    return f"(or false {' '.join(dict.fromkeys(literals))})"


def _declared(text: str) -> str:
    return "".join([f"(declare-const {name} Bool)\n" for name in dict.fromkeys(_NAME.findall(text))]) + text


def _add(solver: Any, clauses: Iterable[str]) -> None:
    solver.add(z3.parse_smt2_string(_declared(f"(assert (and {' '.join(clauses)}))"), ctx=solver.ctx))


def some_shield(problem: Problem, deadline: Deadline, limits: Limits, maximal: bool = False) -> Mask | None:
    """A solution, if there is one. If `maximal`, no other solution allows all that it does."""
    encoding, solver = Encoding(problem, deadline, limits), z3.SolverFor("QF_FD", ctx=z3.Context())
    solver.set(phase="always_true")
    solver.from_string(_declared(encoding.clauses()))
    best, found = None, encoding.solution(solver, exact=False)
    while maximal and found is not None:
        best, beside = found, problem.possible & ~found & problem.states_of(found)[problem.owner]
        _add(solver, [*dict.fromkeys(encoding.taken[found]), _any(encoding.taken[beside])])
        found = encoding.solution(solver, exact=False)
    return best if maximal else found


def best_shield(problem: Problem, deadline: Deadline, limits: Limits) -> Mask:
    """The solution with the most choices, of a problem that has one."""
    encoding, solver = Encoding(problem, deadline, limits), z3.Optimize(ctx=z3.Context())
    solver.set(**{"maxsat_engine": "rc2", "maxres.hill_climb": False})
    solver.from_string(_declared(encoding.clauses() + encoding.softs()))
    if (found := encoding.solution(solver, exact=True)) is None:
        raise CertificateError("z3 found the side conditions both satisfiable and not; please report it")
    return found
