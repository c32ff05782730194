"""The winning region by z3: "losing" is the least model of Horn clauses.

    unsafe(s) → losing(s);   each choice of s has a losing successor → losing(s)

The least model is what z3 derives by propagation alone; any other model would be a smaller shield. A losing
state is ranked after the successors from which it follows.
"""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np
import z3

from verishield.errors import CertificateError
from verishield.model.arrays import Ints, Mask, row_any
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.resources.solving import satisfiable
from verishield.shields.listed import WINNING


def winning_region(mdp: MDP, deadline: Deadline, limits: Limits) -> tuple[Mask, Ints]:
    """The admissible choices, and each state's rank."""
    limits.check_memory("the SMT engine", 2000 * mdp.states + 1000 * mdp.choices + 200 * mdp.transitions)
    solver = z3.SolverFor("QF_FD", ctx=z3.Context())
    solver.set(elim_vars=False)
    solver.from_string(_clauses(mdp))
    if not satisfiable(solver, "the SMT engine", deadline):
        raise CertificateError("z3 found definite clauses unsatisfiable")
    trail, levels = solver.trail_levels()
    forced = re.findall(r"(\(not )?s(\d+)", trail.sexpr())[: list(levels).count(0)]
    rank = _ranks(mdp, [int(state) for negated, state in forced if not negated])
    return ~row_any(mdp.branch_start, rank[mdp.target] != WINNING), rank


def _clauses(mdp: MDP) -> str:
    names = np.array([f"s{s}" for s in range(mdp.states)], object)
    successors, start = names[mdp.target].tolist(), mdp.layout.choice_start.tolist()
    loses = [f"(not (or {' '.join(successors[a:b])}))" for a, b in pairwise(mdp.branch_start.tolist())]
    lines = [f"(declare-const {name} Bool)" for name in names]
    lines += [f"(assert (or {names[s]} {' '.join(loses[a:b])}))" for s, (a, b) in enumerate(pairwise(start))]
    return "\n".join(lines + [f"(assert {name})" for name in names[mdp.unsafe]])


def _ranks(mdp: MDP, derived: list[int]) -> Ints:
    """A state waits until each of its choices has a successor with a rank. Not every z3 lists them in that order."""
    never = mdp.states
    rank = np.where(mdp.unsafe, 0, never).tolist()
    choice_start, start, target = mdp.layout.choice_start.tolist(), mdp.branch_start.tolist(), mdp.target.tolist()
    ready, waiting = derived[::-1], defaultdict[int, set[int]](set)
    while ready:
        if rank[s := ready.pop()] == never:
            rows = [target[start[c] : start[c + 1]] for c in range(choice_start[s], choice_start[s + 1])]
            least = [min([rank[t] for t in row]) for row in rows]
            if never in least:
                for t in rows[least.index(never)]:
                    waiting[t].add(s)
            else:
                rank[s] = 1 + max(least)
                ready += waiting.pop(s, ())
    ranks = np.array(rank, np.int32)
    return np.where(ranks == never, WINNING, ranks).astype(np.int32)
