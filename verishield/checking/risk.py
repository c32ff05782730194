"""Checks bounds on risk, one inequality at a time: in doubles with an error bound, or else in rationals.

Upper: if u is 1 on unsafe states, and the policy's step never raises the mean of u, that policy's risk is at most u.
Lower: if l is 0 on W and at most 1, and no step lowers its mean, every policy's risk is at least l. That needs
every policy to end in W or an unsafe state, which the ranks prove, or else a horizon at which l is 0 on safe states.

With intervals or modes, a mean is the greatest that nature can bring about. If edges can vanish, nature could then
keep l up by never letting the episode end. So a mode counts for l only if it has a successor of greater l, or of
equal l and lower rank; nature loses nothing by giving that one some probability, and then no cycle can last.
"""

from fractions import Fraction

import numpy as np

from verishield.checking.doubles import Chances, Progress, lower_mean, upper_mean
from verishield.checking.exact import edges_vanish, greatest_mean, number
from verishield.checking.invariance import check_invariance
from verishield.checking.ledger import ledger_fault
from verishield.checking.verdict import Verdict
from verishield.io.numerals import text_above
from verishield.model.arrays import Ints, Mask
from verishield.model.mdp import MDP, Graph
from verishield.native.kernel import Buffer, Kernel
from verishield.shields.risk import RiskBounds, Vector
lazy from verishield.shields.budget import BudgetShield


def check_risk(claim: RiskBounds) -> Verdict:
    """Whether the bounds enclose the least risk of every state, and the policy's risk is at most the upper one."""
    mdp = claim.mdp
    inside = claim.rank < 0
    permitted = np.empty(mdp.choices, bool)
    _staying.sized(mdp.transitions)(mdp.graph, inside, permitted)
    region = check_invariance(mdp, permitted, claim.rank)
    if not (region.parts["invariant"] and region.parts["maximal"]):
        return Verdict(False, "the ranks do not prove the winning region.")
    fault = _lower_fault(claim, inside) or _upper_fault(claim) or _summary_fault(claim)
    return Verdict(
        not fault, fault or f"the least probability of being {claim.event()} is {claim}{mdp.scope(', at worst over')}."
    )


def check_budget(shield: BudgetShield) -> Verdict:
    """Whether the budget covers the risk of every initial state, and every price covers what its level hands out."""
    bounds, mdp = shield.bounds, shield.mdp
    if not (verdict := check_risk(bounds)):
        return verdict
    if not _at_worst_start(mdp, bounds.above) <= shield.risk <= 1:
        return Verdict(False, f"the budget {text_above(shield.risk)} is not proved to cover the least risk, {bounds}.")
    graph, places = mdp.graph, mdp.states * (1 if shield.handover is None else 2)
    if shield.guides.shape[1:] != (len(bounds.choice), places) or shield.guide_choices.shape != shield.guides.shape:
        return Verdict(False, "the guides have not the size of the model.")
    if shield.handover is not None:
        graph = graph._replace(target=(mdp.target + mdp.states * shield.handover).astype(np.int32))
    floor = np.tile(bounds.above.values, places // mdp.states)
    for guide, (values, choices) in enumerate(zip(shield.guides, shield.guide_choices, strict=True), 1):
        fault = _first(mdp, ~((floor <= values) & (values <= 1)), "is not between the least risk and 1")
        if fault := fault or _step_fault(mdp, graph, Vector(values), choices, bounds.horizon):
            return Verdict(False, f"guide {guide} {fault}")
    if fault := ledger_fault(shield, graph):
        return Verdict(False, fault)
    draw = ", counting the lottery's draw" * shield.lottery
    claim = (
        f"every agent is {bounds.event()} with probability at most {text_above(shield.risk)}{draw}{mdp.scope(', for')}."
    )
    return Verdict(True, claim)


def _at_worst_start(mdp: MDP, vector: Vector) -> Fraction:
    """The greatest number at an initial state. Rounding keeps order, so it is among those of the greatest double."""
    doubles = vector.values[0, mdp.initial]
    tied = mdp.initial[doubles == doubles.max()]
    return max(number(vector, s) for s in (tied if vector.exact else tied[:1]).tolist())


def _summary_fault(claim: RiskBounds) -> str:
    """What a user is told must be what the vectors say."""
    mdp, sides = claim.mdp, (claim.below, claim.above)
    doubles = tuple(side.values[0, mdp.initial].max() for side in sides)
    if claim.enclosure != tuple(_at_worst_start(mdp, side) for side in sides) or (claim.lower, claim.upper) != doubles:
        return "the bounds that are reported are not those of the worst initial state."
    return ""


def _first(mdp: MDP, wrong: Mask, what: str) -> str:
    if not wrong.any():
        return ""
    row, place = divmod(int(np.argmax(wrong)), wrong.shape[1])
    return f"{what} at state {mdp.layout.states[place % mdp.states]}{f', step {row}' * (len(wrong) > 1)}."


def _misrounded(vector: Vector, sign: int) -> Mask:
    """Marks what is not in [0, 1], NaN included, and each rational whose double is not the next one outwards."""
    wrong = ~((vector.values >= 0) & (vector.values <= 1))
    for index, value in vector.exact.items():
        outer = vector.values.item(index)
        inner = float(np.nextafter(outer, -sign * np.inf))
        wrong.ravel()[index] |= (
            not (inner < value <= outer if sign > 0 else outer <= value < inner) or not 0 <= value <= 1
        )
    return wrong


def _lower_fault(claim: RiskBounds, inside: Mask) -> str:
    mdp, values = claim.mdp, claim.below.values
    positive = values > 0
    positive.ravel()[[index for index, value in claim.below.exact.items() if value > 0]] = True
    positive[: -1 if claim.horizon is not None else None] &= inside
    wrong = _misrounded(claim.below, -1) | (positive & ~mdp.unsafe)
    fault = _first(mdp, wrong, "is out of range") or _step_fault(
        mdp, mdp.graph, claim.below, claim.choice, claim.horizon, claim.rank
    )
    return fault and f"the lower bound {fault}"


def _upper_fault(claim: RiskBounds) -> str:
    mdp = claim.mdp
    short = claim.above.values < 1
    short.ravel()[[index for index, value in claim.above.exact.items() if value < 1]] = True
    fault = _first(mdp, _misrounded(claim.above, 1) | (short & mdp.unsafe) | (claim.choice < 0), "is out of range")
    fault = fault or _step_fault(mdp, mdp.graph, claim.above, claim.choice, claim.horizon)
    return fault and f"the upper bound {fault}"


def _step_fault(
    mdp: MDP, graph: Graph, vector: Vector, choice: Ints, horizon: int | None, rank: Ints | None = None
) -> str:
    """Checks every choice for a lower bound, which comes with ranks, and the policy's for an upper one.

    A policy of -1 claims nothing.
    """
    lower, chances = rank is not None, Chances.of(mdp)
    ranks = rank if lower and horizon is None and edges_vanish(mdp) else None
    (rows, width), timed, start = vector.values.shape, int(horizon is not None), mdp.layout.choice_start
    own = choice[:, : mdp.states]
    if fault := _first(mdp, choice[:, mdp.states :] >= 0, "has a choice after the goal"):
        return fault
    if fault := _first(mdp, (own >= 0) & ((own < start[:-1]) | (own >= start[1:])), "has another state's choice"):
        return fault
    unsure = np.zeros((rows, width), bool)
    run = _screen.sized((4 + 8 * chances.modes) * rows * (mdp.transitions if lower else mdp.states))
    progress = Progress(ranks is not None, np.zeros(1, np.int32) if ranks is None else ranks.astype(np.int32))
    flat = vector.values.ravel()
    run(graph, chances, progress, rows - timed, timed, width, flat, choice.ravel(), lower, unsure.ravel())
    unsure.ravel()[[index for index in vector.exact if index < (rows - timed) * width]] = True
    for index in np.flatnonzero(unsure).tolist():
        row, s = divmod(index, width)
        value, after = number(vector, index), (row + timed) * width
        for c in range(start[s], start[s + 1]) if lower else [choice[row, s]]:
            targets = graph.target[graph.branch_start[c] : graph.branch_start[c + 1]].tolist()
            values, ahead = [number(vector, after + t) for t in targets], None
            if ranks is not None and not mdp.unsafe[s]:
                ahead = [(x, -ranks[t]) > (value, -ranks[s]) for x, t in zip(values, targets, strict=True)]
            mean = greatest_mean(mdp, c, values, ahead)
            if mean < value if lower else mean > value:
                unsure.ravel()[:index] = False
                return _first(mdp, unsure, f"fails for the action {mdp.layout.action_name(c)}")
    return ""


@Kernel
def _staying(g: Graph, inside: Buffer, permitted: Buffer) -> int:
    for s in range(g.states):
        for c in range(g.choice_start[s], g.choice_start[s + 1]):
            stays = inside[s]
            for b in range(g.branch_start[c], g.branch_start[c + 1]):
                stays &= inside[g.target[b]]
            permitted[c] = stays
    return 0


@Kernel
def _screen(
    g: Graph,
    chances: Chances,
    progress: Progress,
    rows: int,
    timed: int,
    width: int,
    values: Buffer,
    choice: Buffer,
    lower: int,
    unsure: Buffer,
) -> int:
    """Mark the inequalities that doubles do not prove. With no horizon a known loop is on both sides, and drops out."""
    for row in range(rows):
        for s in range(g.states):
            at, after, loop = row * width + s, (row + timed) * width, -1 if timed else s
            if lower and values[at] > 0:
                for c in range(g.choice_start[s], g.choice_start[s + 1]):
                    if not lower_mean(g, chances, progress, values, after, c, loop) >= values[at]:
                        unsure[at] = 1
            elif (
                not lower
                and choice[at] >= 0
                and not upper_mean(g, chances, values, after, choice[at], loop) <= values[at]
            ):
                unsure[at] = 1
    return 0
