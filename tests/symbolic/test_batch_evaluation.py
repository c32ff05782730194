"""Terms on batches of states, in numpy, PyTorch and JAX: exactly what plain Python gives, or a refusal."""

import math
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest

import verishield as vs
from verishield.model.evaluation import evaluate_batch
from verishield.model.operators import enclosure
from verishield.model.terms import BOOL, FALSE, INT, REAL, TRUE, Values, const, make, var
from verishield.model.valuations import pack_variables

X, Y = var(0), var(1)
TOP = 2**31 - 1
RANGES = [(-3, 3), (0, 1), (4, 4), (-9, -2), (0, 100), (-50_000, 50_000), (-TOP - 1, TOP)]
PLAIN = {
    "/": lambda a, b: Fraction(a) / b if b else Fraction(),
    "//": lambda a, b: math.floor(Fraction(a, b)),
    "mod": lambda a, b: a - b * math.floor(Fraction(a, b)) if b > 0 else 0,
    "?": lambda c, a, b: a if c else b,
    "&": lambda *parts: all(parts),
    "|": lambda *parts: any(parts),
    "!": lambda a: not a,
    "=": lambda a, b: a == b,
    **{op: eval(f"lambda a, b: a {op} b") for op in ("+", "-", "*", "<", "<=")},
    "min": min,
    "max": max,
    "floor": math.floor,
    "real": Fraction,
}


def plain(term, state):
    if not term.args:
        return state[term.value] if term.op == "var" else term.value
    return PLAIN[term.op](*[plain(arg, state) for arg in term.args])


def random_term(rng, sort, depth):
    if sort == INT and (depth <= 0 or rng.random() < 0.15):
        return rng.choice([X, Y, var(2), X, Y, const(rng.choice([-7, -1, 0, 1, 2, 3, 10, 46341, 2**62]))])
    if sort == REAL and (depth <= 0 or rng.random() < 0.3):
        number = const(Fraction(rng.randint(-9, 9), rng.choice([1, 2, 3, 6, 10])))
        return rng.choice([number, make("real", random_term(rng, INT, depth - 1))])
    if sort == BOOL:
        shapes = [(op, kind, kind) for op in ("=", "<", "<=") for kind in (INT, REAL)]
        shapes += [("!", BOOL), ("?", BOOL, BOOL, BOOL), *[(op, BOOL, BOOL) for op in "&|="]] * (depth > 1)
    else:
        shapes = [(op, sort, sort) for op in ("+", "-", "*", "min", "max")] + [("?", BOOL, sort, sort)]
        shapes += [("mod", INT, INT), ("floor", REAL)] if sort == INT else [("/", REAL, REAL)] * 2
    op, *sorts = rng.choice(shapes)
    return make(op, *[random_term(rng, kind, depth - 1) for kind in sorts])


def variables_of(*ranges):
    return pack_variables([(f"v{place}", *ends, False) for place, ends in enumerate(ranges)])


def random_case(seed):
    """Some formulas that pin a number to its value in one state, so that a wrong number shows."""
    rng = Random(seed)
    ranges = rng.choices(RANGES[: len(RANGES) if seed % 2 else 4], k=3)
    states = [*product(*ranges), *(tuple(rng.randint(*ends) for ends in ranges) for _ in range(16))]
    numbers = [random_term(rng, sort, 3) for sort in (INT, REAL)]
    terms = [random_term(rng, BOOL, 3), *(make("=", n, const(plain(n, rng.choice(states)))) for n in numbers)]
    return terms, variables_of(*ranges), states


def on(library, dtype):
    """`evaluate_batch` from lists to lists."""
    name = {"torch": "array_api_compat.torch", "jax": "jax.numpy", "jit": "jax.numpy"}.get(library, library)
    xp = pytest.importorskip(name)
    wrap = pytest.importorskip("jax").jit if library == "jit" else lambda function: function

    def evaluate(terms, variables, states):
        values = xp.asarray(np.array(states, dtype).reshape(len(states), len(variables)))
        found = wrap(lambda rows: evaluate_batch(terms, variables, rows, xp))(values)
        assert all(type(mask) is type(values) and mask.dtype == xp.bool for mask in found)
        return [mask.tolist() for mask in found]

    return evaluate


@pytest.mark.parametrize(
    ("library", "dtype", "cases", "least_answered"),
    [
        ("numpy", "int32", 600, 1),
        ("array_api_compat.numpy", "int64", 100, 1),
        ("torch", "int64", 300, 0.8),
        ("torch", "int32", 300, 0.6),
        ("jax", "int32", 100, 0.6),
        ("jit", "int32", 25, 0.6),
    ],
)
def test_random_terms_have_their_exact_value_or_are_refused(library, dtype, cases, least_answered):
    evaluate, answered = on(library, dtype), 0
    for terms, variables, states in map(random_case, range(cases)):
        for term in terms:
            expected = [plain(term, state) for state in states]
            assert [Values(state)[term] for state in states] == expected
            try:
                found = evaluate([term], variables, states)
            except vs.InputError:
                continue
            assert found == [expected]
            answered += 1
    assert answered >= least_answered * 3 * cases


@pytest.mark.parametrize("op", ["+", "-", "*", "//", "mod", "min", "max", "=", "<", "<="])
def test_an_enclosure_holds_every_result(op):
    spans = [(low, high) for low in range(-4, 5) for high in range(low, 5)]
    for (a, b), (c, d) in product(spans, [span for span in spans if op != "//" or span[0] > 0]):
        low, high = enclosure(op, [(a, b), (c, d)])
        assert all(low <= PLAIN[op](x, y) <= high for x in range(a, b + 1) for y in range(c, d + 1))


@pytest.mark.parametrize("library", ["torch", "jax", "jit"])
@pytest.mark.parametrize(("dtype", "root"), [("int8", 11), ("uint8", 15), ("int32", 46340)])
def test_the_ranges_decide_a_refusal_and_not_the_data(library, dtype, root):
    evaluate, square = on(library, dtype), [make("<", const(100), make("*", X, X))]
    assert evaluate(square, variables_of((0, root)), [[3], [root]]) == [[False, True]]
    with pytest.raises(vs.InputError, match=f"{dtype} cannot hold"):
        evaluate(square, variables_of((0, root + 1)), [[3]])
    assert on("numpy", dtype)(square, variables_of((0, root + 1)), [[3], [root + 1]]) == [[False, True]]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_unsigned_type_cannot_hold_a_difference(library):
    with pytest.raises(vs.InputError, match="uint8 cannot hold"):
        on(library, "uint8")([make("<", make("-", X, Y), const(1))], variables_of((0, 5), (0, 5)), [[1, 2]])


def test_jax_is_judged_by_the_type_that_it_computes_in():
    jax = pytest.importorskip("jax")
    case = [make("<", make("*", X, X), const(9))], variables_of((0, 2**16)), np.array([[2**16]], np.int64), jax.numpy
    with pytest.raises(vs.InputError, match="int32 cannot hold"):
        evaluate_batch(*case)
    with jax.enable_x64():
        assert evaluate_batch(*case)[0].tolist() == [False]


@pytest.mark.parametrize("library", ["numpy", "torch", "jit"])
def test_tenths_share_a_denominator(library):
    total = const(Fraction())
    for _ in range(30):
        total = make("+", total, make("*", const(Fraction(1, 10)), make("real", X)))
    assert on(library, "int32")([make("=", total, const(Fraction(9)))], variables_of((0, 9)), [[3], [4]]) == [
        [True, False]
    ]


@pytest.mark.parametrize("library", ["numpy", "torch", "jit"])
def test_constants_and_empty_batches_have_a_row_for_each_state(library):
    evaluate, decided = on(library, "int32"), make("<", X, const(2**80))
    assert evaluate([TRUE, FALSE], (), [[], []]) == [[True, True], [False, False]]
    assert evaluate([decided], variables_of((0, 9)), [[1], [2]]) == [[True, True]]
    assert evaluate([decided, make("<", X, const(4))], variables_of((0, 9)), []) == [[], []]


@pytest.mark.parametrize("values", [[[0.5]], [[True]], [1], [[1, 2]]])
def test_only_integers_in_the_right_shape_are_states(values):
    with pytest.raises(vs.InputError, match=r"integers in the shape \(states, 1\)"):
        evaluate_batch([TRUE], variables_of((0, 9)), np.array(values), np)
