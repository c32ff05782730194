"""The checker's arithmetic against listed corners and plain Python, and a ledger that is false in one entry."""

from dataclasses import replace
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest
from uncertain_models import greatest, random_case

import verishield as vs
from verishield.checking import doubles, exact, rows, smt
from verishield.model.operators import OPERATIONS
from verishield.model.rationals import Rationals
from verishield.model.terms import REAL, Values, const, make, var
from verishield.model.valuations import pack_variables
from verishield.native.kernel import for_python
from verishield.resources.deadline import Deadline
from verishield.shields.risk import Vector


def enclosure(mdp, choice, values):
    graph, chances = for_python(mdp.graph), for_python(doubles.Chances.of(mdp))
    low = doubles.lower_mean(graph, chances, doubles.Progress(0, None), values, 0, choice, -1)
    return low, doubles.upper_mean(graph, chances, values, 0, choice, -1)


@pytest.mark.parametrize("seed", range(40))
def test_the_greatest_mean_is_that_of_the_best_corner(seed):
    (mdp, corners), random = random_case(seed), Random(seed)
    for state, action in product(range(2, mdp.states), range(2)):
        values = [random.choice([0.0, 0.25, 1.0, random.random()]) for _ in corners]
        choice, truth = (
            mdp.layout.choice_index(state, action),
            greatest(corners[state][action], lambda t, v=values: Fraction(v[t])),
        )
        assert (
            exact.greatest_mean(mdp, choice, [Fraction(values[t]) for t in mdp.target[mdp.branches(choice)]]) == truth
        )
        low, high = enclosure(mdp, choice, values)
        assert low <= truth <= high <= low + 1e-13


@pytest.mark.parametrize("size", [8, 9, 10, 31, 200])
def test_a_wide_choice_gives_the_best_successors_their_highs(size):
    """Each interval is from 1/2 to 3/2 of an even share, so the upper half gets its highs."""
    ends = np.full((size, 1, size), Fraction(1, 2 * size), object)
    mdp, random = vs.from_arrays(ends, "sas", high=3 * ends, unsafe=[], initial=0), Random(size)
    values = [random.randrange(size) / size for _ in range(size)]
    shares = [1] * (size // 2) + [2] * (size % 2) + [3] * (size // 2)
    truth = sum(share * Fraction(x) for share, x in zip(shares, sorted(values), strict=True)) / (2 * size)
    assert exact.greatest_mean(mdp, 0, [Fraction(values[t]) for t in mdp.target[mdp.branches(0)]]) == truth
    low, high = enclosure(mdp, 0, values)
    assert low <= truth <= high <= low + 1e-11


@pytest.mark.parametrize("mode", ["python", "native"])
def test_a_bound_over_a_wide_choice_that_is_a_little_off_is_rejected(monkeypatch, mode):
    """Twenty states have the risks 0 to 19/20, in no order, and the initial state may go to any of them."""
    monkeypatch.setenv("VERISHIELD_KERNELS", mode)
    ends = np.zeros((2, 23, 1, 23), object)
    for s, i in enumerate(Random(0).sample(range(20), 20)):
        ends[:, s, 0, 21:] = Fraction(i, 20), 1 - Fraction(i, 20)
    ends[:, 20, 0, :20] = [Fraction(1, 40)], [Fraction(3, 40)]
    ends[:, 21, 0, 21] = ends[:, 22, 0, 22] = 1
    mdp = vs.from_arrays(ends[0], "sas", high=ends[1], unsafe=[21], initial=20)
    bounds, truth = vs.risk(mdp), (sum(range(10)) + 3 * sum(range(10, 20))) / 800
    for side, outwards in ("below", -1e-9), ("above", 1e-9):
        for shift in outwards, -outwards:
            values = getattr(bounds, side).values.copy()
            values[0, mdp.initial] = truth + shift
            assert vs.verify(mdp, replace(bounds, **{side: Vector(values)})).holds == (shift == outwards)


def test_a_table_is_read_exactly_however_small_or_long_its_numbers():
    numbers = [Fraction(0), Fraction(1, 3), Fraction(1, 10**400), Fraction(3**80, 5**60)]
    table = Rationals.of(numbers).followed_by(Rationals(np.array([0.1, 0.1]), np.ones(2), {1: "0.1" + "0" * 30 + "1"}))
    assert exact.entries(table, np.arange(6)) == [*numbers, Fraction(0.1), Fraction(10**31 + 1, 10**32)]
    assert exact.positive(table).tolist() == [False] + [True] * 5


@pytest.mark.parametrize("seed", range(5))
def test_rows(seed):
    rng = np.random.default_rng(seed)
    listed = [(rng.random(size) < 0.3).tolist() for size in rng.integers(1, 4, 1 + 3 * seed)]
    start = np.cumsum([0, *map(len, listed)])
    assert rows.row_of(start).tolist() == [i for i, row in enumerate(listed) for _ in row]
    assert rows.marked_rows(start, np.concatenate(listed)).tolist() == list(map(any, listed))


def test_each_operation_means_to_z3_what_it_means_in_python():
    x, y = var(0), var(1)
    half, third = (make("*", make("real", v), const(Fraction(-1, n))) for v, n in ((x, 2), (y, 3)))
    whole = [make(op, x, y) for op in OPERATIONS if op not in ("/", "floor", "real", "!")]
    real = [make(op, half, third) for op in OPERATIONS if op not in ("mod", "floor", "real", "!")]
    less, nested = make("<", x, y), make("max", make("min", x, make("mod", y, x)), make("mod", x, const(-2)))
    others = [
        make("floor", half),
        make("?", less, y, nested),
        ~less & make("=", x, y) | less,
        make("-", nested, nested),
    ]
    variables = pack_variables([[name, -2, 2, False] for name in "xy"])
    search = smt.Search(smt.any_state(variables), 2, Deadline())
    assert search.find("(or (< v0 (- 2)) (> v1 2))") is None
    for state in product(range(-2, 3), repeat=2):
        at = Values(state)
        known = [(term, const(Fraction(at[term]) if term.sort == REAL else at[term])) for term in whole + real + others]
        agree = " ".join(f"(= {smt.text(term)} {smt.text(value)})" for term, value in known)
        here = " ".join(f"(= v{i} {smt.text(const(value))})" for i, value in enumerate(state))
        assert search.find(f"(and {here} {agree})") == state
        assert search.find(f"(and {here} (not (and {agree})))") is None


def with_entry(shield, table, index, value):
    book = shield.ledger
    array = getattr(book, table).copy()
    array[index] = value
    copy = object.__new__(type(shield))
    vars(copy).update(vars(shield), ledger=book._replace(**{table: array}))
    return copy


@pytest.mark.parametrize("seed", [12, 38])
def test_a_ledger_that_is_false_in_one_entry_is_rejected(seed):
    mdp, corners = random_case(seed)
    shield = vs.synthesise(mdp, risk=0.3)
    book, hair = shield.ledger, 1 - 1e-12
    assert vs.verify(mdp, with_entry(shield, "price", 0, book.price[0])).holds
    false = [(table, i, x + 1) for table in ("value", "choice", "place") for i, x in enumerate(getattr(book, table))]
    for state, action in product(range(2, mdp.states), range(2)):
        choice, own = mdp.layout.choice_index(state, action), corners[state][action]
        for b in mdp.branches(choice):
            false.append(("likeliest", b, hair * max(row.get(mdp.target[b], 0) for row in own) - 1e-300))
        for level, values in enumerate(book.value.reshape(book.levels, -1).tolist()):
            false.append(("price", level * mdp.choices + choice, hair * greatest(own, values.__getitem__) - 1e-300))
    false.append(("price", book.choice[2], 2.0))
    assert [entry for entry in false if vs.verify(mdp, with_entry(shield, *entry)).holds] == []
