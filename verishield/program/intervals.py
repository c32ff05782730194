"""The intervals of a program. The search works with their highs, and its terms remember how each was made.

Commands that synchronise multiply their intervals, and updates with one outcome add them.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verishield.model.arrays import Ints, owners
from verishield.model.intervals import with_intervals
from verishield.model.mdp import MDP
from verishield.model.rationals import Rationals
from verishield.program import machine as vm
from verishield.program.runtime import Runtime


def with_term_intervals(mdp: MDP, runtime: Runtime, terms: Ints, code: Ints, mixed: Sequence[int]) -> MDP:
    """Branch b has the term `terms[code[b]]`. In a chain, action a is the even mixture of `mixed[a]` choices."""
    lows = _lows(runtime)
    ends = [(lows[term] if term in lows else runtime.value(term), runtime.value(term)) for term in terms.tolist()]
    if max(mixed) > 1:
        parts = np.array(mixed)[mdp.layout.action][owners(mdp.branch_start)]
        pairs, code = np.unique(parts * len(terms) + code, return_inverse=True)
        scaled = (divmod(pair, len(terms)) for pair in pairs.tolist())
        ends = [(ends[index][0] / count, ends[index][1] / count) for count, index in scaled]
    low = 2 * code.astype(np.int32)
    return with_intervals(mdp, low, low + 1, Rationals.of([end for pair in ends for end in pair]))


def _lows(runtime: Runtime) -> dict[int, Fraction]:
    """The low of each term that has an interval in it. A term is made after its operands."""
    lows: dict[int, Fraction] = {}
    numbers = np.flatnonzero(np.isin(runtime.terms[:, vm.OP], [vm.INTERVAL, vm.PLUS, vm.TIMES]))
    for number, (op, left, right) in zip(numbers.tolist(), runtime.terms[numbers, :3].tolist(), strict=True):
        if op == vm.INTERVAL:
            lows[number] = runtime.value(left)
        elif left in lows or right in lows:
            one, other = (lows[term] if term in lows else runtime.value(term) for term in (left, right))
            lows[number] = one + other if op == vm.PLUS else one * other
    return lows
