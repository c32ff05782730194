"""Binary segmentation against likelihoods that are multiplied out in rationals."""

from fractions import Fraction
from itertools import pairwise
from math import log, prod

import numpy as np
import pytest

from verishield.theory.structure.segments import best_cut, contrast, cuts


def likelihood(counts, edges):
    """Each context of each segment has its own frequencies as its law."""
    rows = (row for a, b in pairwise(edges) for row in counts[a:b].sum(axis=0).astype(int).tolist())
    return prod(Fraction(n, sum(row)) ** n for row in rows for n in row if n)


def twice_log(ratio):
    return 2 * (log(ratio.numerator) - log(ratio.denominator))


def greedy(counts, shortest, penalty):
    """Add the one cut, anywhere, that makes the whole log likeliest, until none pays."""
    edges = [0, len(counts)]
    while free := [cut for cut in range(len(counts)) if min(abs(cut - edge) for edge in edges) >= shortest]:
        best = max((sorted([*edges, cut]) for cut in free), key=lambda more: likelihood(counts, more))
        if twice_log(likelihood(counts, best) / likelihood(counts, edges)) <= penalty:
            break
        edges = best
    return edges[1:-1]


def random_counts(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 7, rng.integers(1, 5))
    means = np.repeat(12 * rng.dirichlet(np.full(3, 0.6), (len(lengths), 3)), lengths, axis=0)
    return rng.poisson(means * [[1], [0], [1]]).astype(float)


@pytest.mark.parametrize("seed", range(30))
def test_the_cuts_are_those_of_a_greedy_search(seed):
    counts, shortest, penalty = random_counts(seed), 1 + seed % 3, [4, 12][seed % 2]
    assert cuts(counts, shortest, penalty) == greedy(counts, shortest, penalty)


@pytest.mark.parametrize("seed", range(10))
def test_a_contrast_is_a_likelihood_ratio_and_the_best_cut_has_the_greatest(seed):
    counts = random_counts(seed)
    whole = likelihood(counts, [0, len(counts)])
    falls = {cut: twice_log(likelihood(counts, [0, cut, len(counts)]) / whole) for cut in range(1, len(counts))}
    assert {cut: contrast(counts, cut) for cut in falls} == pytest.approx(falls, abs=1e-9)
    assert best_cut(counts, 1) == pytest.approx(max(falls.items(), key=lambda item: item[1]), abs=1e-9)


def test_a_cut_leaves_the_shortest_segment_on_each_side():
    counts = np.array([[[9.0, 0]], *[[[0, 9.0]]] * 5])
    assert [cuts(counts, shortest, 1) for shortest in (1, 2, 3, 4)] == [[1], [2], [3], []]
    assert [cuts(counts[::-1], shortest, 1) for shortest in (1, 2, 3, 4)] == [[5], [4], [3], []]
