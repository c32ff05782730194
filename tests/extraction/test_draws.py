"""The distribution of each kind of draw, against one that is worked out by hand."""

import math
import random
from fractions import Fraction as F
from itertools import permutations, product
from random import randint

import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from scipy import stats
from toys import distribution, uniform


def shuffled(shuffle, items):
    shuffle(items)
    return tuple(map(int, items))


def twice(env):
    u = env.np_random.random()
    return 0 if u < 0.25 else 1 if 2 * u - 1 < 0.2 else 2


EXACT = {
    "integers": (lambda e: int(e.np_random.integers(2, 5, endpoint=True)), uniform(range(2, 6))),
    "array of integers": (lambda e: tuple(e.np_random.integers([2, 3]).tolist()), uniform(product(range(2), range(3)))),
    "imported name": (lambda e: randint(1, 3), uniform([1, 2, 3])),
    "choice with repeats": (lambda e: int(np.random.choice([1, 1, 4])), uniform([1, 1, 4])),
    "choice of rows": (lambda e: tuple(e.np_random.choice([[0, 1], [2, 3]]).tolist()), uniform([(0, 1), (2, 3)])),
    "no probability": (lambda e: int(e.np_random.choice(3, p=[0.1, 0, 0.9])), {0: F(1, 10), 2: F(9, 10)}),
    "tiny probability": (lambda e: e.np_random.random() < 2.0**-200, {True: F(1, 2**200), False: 1 - F(1, 2**200)}),
    "without replacement": (
        lambda e: tuple(e.np_random.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25]).tolist()),
        {(0, 1): F(1, 4), (0, 2): F(1, 4), (1, 0): F(1, 6), (1, 2): F(1, 12), (2, 0): F(1, 6), (2, 1): F(1, 12)},
    ),
    "shuffle": (lambda e: shuffled(random.shuffle, [1, 1, 2, 3]), uniform(permutations([1, 1, 2, 3]))),
    "shuffle of an array": (lambda e: shuffled(np.random.shuffle, np.arange(3)), uniform(permutations(range(3)))),
    "binomial": (
        lambda e: int(e.np_random.binomial(3, 0.1)),
        {k: math.comb(3, k) * F(9 ** (3 - k), 1000) for k in range(4)},
    ),
    "hypergeometric": (lambda e: int(e.np_random.hypergeometric(2, 2, 2)), {0: F(1, 6), 1: F(2, 3), 2: F(1, 6)}),
    "one draw, twice": (twice, {0: F(1, 4), 1: F(7, 20), 2: F(2, 5)}),
    "array of draws": (lambda e: int((np.random.rand(2) < [0.5, 0.2]).sum()), {0: F(2, 5), 1: F(1, 2), 2: F(1, 10)}),
    "numpy's Booleans": (
        lambda e: int(((u := e.np_random.random(2))[0] < 0.5) + (u[1] < 0.5)),
        {0: F(1, 4), 1: F(3, 4)},
    ),
    "truncation": (lambda e: int(e.np_random.uniform(-1.5, 2)), {-1: F(1, 7), 0: F(4, 7), 1: F(2, 7)}),
    "rounding": (lambda e: round(random.uniform(0, 2)), {0: F(1, 4), 1: F(1, 2), 2: F(1, 4)}),
    "ceiling": (lambda e: math.ceil(1 - 2 * random.random()), uniform([0, 1])),
    "floor division": (lambda e: int(random.random() // 0.25), uniform(range(4))),
    "absolute value": (lambda e: abs(random.uniform(-1, 3)) < 0.5, {True: F(1, 4), False: F(3, 4)}),
    "space": (lambda e: int(Discrete(3, start=5).sample(np.array([1, 0, 1], np.int8))), uniform([5, 7])),
    "joint space": (lambda e: tuple(MultiDiscrete([2, 3]).sample().tolist()), uniform(product(range(2), range(3)))),
    "fresh generators": (
        lambda e: int(np.random.default_rng().integers(2)) + random.Random().randrange(2),
        uniform([0, 1, 1, 2]),
    ),
    "fixed seed": (lambda e: int(np.random.default_rng(3).integers(9)), {int(np.random.default_rng(3).integers(9)): 1}),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_draw_has_its_exact_distribution(name):
    assert distribution(EXACT[name][0]) == EXACT[name][1]


def test_an_outcome_that_only_a_floats_rounding_allows_is_kept():
    found = distribution(lambda env: env.np_random.random() > 1 - 3e-16)
    assert 0 < found[True] < 1e-15


def clipped(law, low, high):
    return {k: (law.cdf(k) if k < high else 1) - (law.cdf(k - 1) if k > low else 0) for k in range(low, high + 1)}


class Rounded:
    def __init__(self, law, shift):
        self.cdf = lambda k: law.cdf(k + shift)


NEARLY = {
    "Poisson": (lambda e: min(int(e.np_random.poisson(2.5)), 4), clipped(stats.poisson(2.5), 0, 4)),
    "what Poisson leaves": (lambda e: 4 - max(0, 4 - np.random.poisson(2.5)), clipped(stats.poisson(2.5), 0, 4)),
    "geometric": (lambda e: min(e.np_random.geometric(0.3), 3), clipped(stats.geom(0.3), 1, 3)),
    "Gaussian": (
        lambda e: int(np.clip(round(e.np_random.normal(1, 2)), -1, 3)),
        clipped(Rounded(stats.norm(1, 2), 0.5), -1, 3),
    ),
    "exponential": (lambda e: min(int(random.expovariate(0.5)), 2), clipped(Rounded(stats.expon(0, 2), 1), 0, 2)),
}


@pytest.mark.parametrize("name", NEARLY)
def test_an_unbounded_draw_with_a_bounded_effect_has_its_distribution_in_doubles(name):
    assert distribution(NEARLY[name][0]) == pytest.approx(NEARLY[name][1], rel=1e-12)


def until_free(env):
    place = (0, 0)
    while place in {(0, 0), (1, 1)}:
        place = (int(env.np_random.integers(2)), int(env.np_random.integers(3)))
    return place


def each_until_free(env):
    taken = []
    for _ in [None, None]:
        while (place := random.randrange(3)) in taken:
            continue
        taken.append(place)
    return tuple(taken)


def same_lanes(env):
    """The outer loop moves on with nothing else changed."""
    for _ in (1, 1):
        while (value := random.randrange(4)) == 3:
            continue
        if value == 0:
            return "crash"
    return "through"


def counted(env):
    tries = 0
    while True:
        if tries > 40:
            return "gave up"
        tries += 1
        if (value := random.randrange(4)) < 2:
            return value


def bounded(env):
    for _ in range(50):
        if (value := random.randrange(4)) < 2:
            break
    return value


def relenting(env):
    tries = 0
    while True:
        tries += 1
        if (value := random.randrange(3)) == 0 or (value == 1 and tries > 20):
            return value


def hits(env):
    count = 0
    for _ in range(14):
        if random.random() < 0.5:
            count += 1
            if count == 2:
                return True
    return False


def told(env):
    tries = 1
    while tries < 30 and random.random() < 0.5:
        tries += 1
    return tries


LOOPS = {
    until_free: uniform([(0, 1), (0, 2), (1, 0), (1, 2)]),
    each_until_free: uniform(permutations(range(3), 2)),
    same_lanes: {"crash": F(5, 9), "through": F(4, 9)},
    counted: {"gave up": F(1, 2**41), 0: (1 - F(1, 2**41)) / 2, 1: (1 - F(1, 2**41)) / 2},
    bounded: {2: F(1, 2**51), 3: F(1, 2**51), 0: (1 - F(1, 2**50)) / 2, 1: (1 - F(1, 2**50)) / 2},
    relenting: {1: F(2, 3) ** 20 / 2, 0: 1 - F(2, 3) ** 20 / 2},
    hits: {False: F(15, 2**14), True: 1 - F(15, 2**14)},
    told: {k: F(1, 2 ** min(k, 29)) for k in range(1, 31)},
}


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
def test_a_loop_that_retries_is_summed_exactly(loop):
    assert distribution(loop) == LOOPS[loop]
