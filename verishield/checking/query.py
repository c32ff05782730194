"""Invariance as an SMT-LIB query, which is unsatisfiable exactly if the shield keeps the initial states safe."""

from collections.abc import Iterator

from verishield.checking.smt import refuted
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits

_PREAMBLE = """\
; Invariance of a shield. unsat: every initial state is in W, no state of W is unsafe, and no allowed choice leaves W.
; States and choices are numbered as in the model. aC: choice C is allowed. wS: state S has an allowed choice.
(set-logic QF_UF)
"""


def invariance_query(mdp: MDP, permitted: Mask) -> Iterator[str]:
    """The lines of the query. It holds numbers only, and none of the user's names."""
    choice_start, start, target = mdp.layout.choice_start.data, mdp.branch_start.data, mdp.target.data
    yield _PREAMBLE
    for c, allowed in enumerate(permitted.data):
        yield f"(define-fun a{c} () Bool {'true' if allowed else 'false'})\n"
    for s in range(mdp.states):
        choices = " ".join([f"a{c}" for c in range(choice_start[s], choice_start[s + 1])])
        yield f"(define-fun w{s} () Bool (or false {choices}))\n"
    yield "(assert (or\n"
    yield from (f" (not w{s})\n" for s in mdp.initial.tolist())
    yield from (f" w{s}\n" for s in mdp.unsafe.nonzero()[0].tolist())
    for c in range(mdp.choices):
        yield f" (and a{c} (not (and true {' '.join([f'w{t}' for t in target[start[c] : start[c + 1]]])})))\n"
    yield "))\n(check-sat)\n"


def z3_proves(mdp: MDP, permitted: Mask, deadline: Deadline) -> bool:
    """Whether z3 finds the query unsatisfiable."""
    import z3

    Limits().check_memory("the query for z3", 1000 * (mdp.states + mdp.choices) + 50 * mdp.transitions)
    solver = z3.Solver(ctx=z3.Context())
    solver.from_string("".join(invariance_query(mdp, permitted)))
    return refuted(solver, "the invariance query", deadline)
