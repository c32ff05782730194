"""Each enclosure, ours and the checker's, against flint's balls and against float32 and float64."""

import math
import operator
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import verishield as vs
from verishield.checking import continuous as checker
from verishield.checking import enclosures
from verishield.model import tape
from verishield.model.grid import Choices, Grid
from verishield.native.kernel import for_python
from verishield.runtime import enclosure, reach

BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "min": min, "max": max}
UNARY = "sin cos tan exp log sqrt arctan arcsin tanh sinh abs floor neg square cube power modulo".split()  # noqa: SIM905
CONSTANTS = 0, 1, -1, 0.1, 0.3, 2, -2.5, 7, 1e-3, 100, math.pi
LEAVES = st.sampled_from(["x", "y", "x", "y", "w"]) | st.sampled_from(CONSTANTS)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.sampled_from(list(BINARY)), inner, inner)
        | st.tuples(st.sampled_from(UNARY), inner)
        | st.tuples(st.sampled_from(["<", "<="]), inner, inner, inner, inner)
    ),
    max_leaves=9,
)
RANGES = st.tuples(
    st.sampled_from([0, 0.1, 0.3, 1, -1, -0.05, math.pi / 2, 2, -3, 0.5]), st.sampled_from([1e-6, 0.01, 0.1, 0.5, 3])
).map(lambda pair: (pair[0], pair[0] + pair[1]))


class UndecidedError(Exception):
    pass


def in_numpy(name, x):
    special = {"neg": lambda: -x, "cube": lambda: x**3, "power": lambda: x**1.3, "modulo": lambda: x % 0.7}
    return special[name]() if name in special else getattr(np, name)(x)


def in_balls(name, x):
    special = {"neg": lambda: -x, "cube": lambda: x * x * x, "square": lambda: x * x, "abs": lambda: abs(x)}
    special |= {"power": lambda: x ** arb(1.3), "modulo": lambda: x - arb(0.7) * (x / arb(0.7)).floor()}
    return special[name]() if name in special else getattr(x, name.replace("arc", "a"))()


def value(tree, names, number, function):
    if not isinstance(tree, tuple):
        return names[tree] if tree in names else number(tree) + 0 * names["x"]
    name, *parts = tree
    if name in UNARY:
        return function(name, value(parts[0], names, number, function))
    a, b = (value(part, names, number, function) for part in parts[:2])
    if number is arb and name in ("<", "<=", "min", "max") and not (a < b or a > b or a == b):
        raise UndecidedError
    if name in BINARY:
        return BINARY[name](a, b)
    return value(parts[2] if (a < b if name == "<" else a <= b) else parts[3], names, number, function)


def ours(system, box, steps, affine):
    """For each way, each variable's interval and form. None if a way fails."""
    t, ways = for_python(reach.machine_for(system, Choices.of(system), steps, affine)), []
    at, symbols = reach.working_box(t, 2), 3 * affine
    t.boxes[at : at + 4] = np.ravel(box).astype(float).data
    reach.enter(t, at, reach.state_after(t, 0), symbols)
    while all(reach.advance(t, 0, step, symbols) for step in range(steps)):
        rows = np.reshape(t.registers[reach.state_after(t, steps) :][: 2 * t.stride], (2, -1)).tolist()
        ways.append([(*row[:4], *row[5:7]) if affine else row[:2] for row in rows])
        if not enclosure.another_way(t, reach.STEP):
            return ways
    return None


def checkers(system, box, steps, _):
    dynamics, rooms = checker._linked(system, [()])
    d, v, route, ways = for_python(dynamics), for_python(rooms[0].values), for_python(rooms[0].route), []
    while True:
        for k in range(2):
            enclosures.put(v, k, *box[k], k, True)
        for _ in range(steps):
            for k in range(2):
                v.error[k], v.slope[3 * k + 2] = v.error[k] + abs(v.slope[3 * k + 2]), 0
                enclosures.same(v, d.tapes[1] + k, k, True)
            enclosures.put(v, d.tapes[1] + 2, *d.inputs, 2, True)
            if enclosures.walk(v, route, d.code, 0, 0, d.tapes[1], 0, True) != tape.YES:
                return None
        errors = [v.error[k] + abs(v.slope[3 * k + 2]) for k in range(2)]
        ways.append([(v.low[k], v.high[k], v.middle[k], errors[k], *v.slope[3 * k : 3 * k + 2]) for k in range(2)])
        if not enclosures.next_route(route):
            return ways


def holds(parts, result, symbols):
    """A ball need only meet the enclosure. It is some 60 digits narrower."""
    low, high, *form = parts
    if form:
        centre = arb(form[0]) + sum(arb(slope) * symbol for slope, symbol in zip(form[2:], symbols, strict=True))
        return not (result < low or result > high or abs(result - centre) > form[1])
    return not (result < low or result > high)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=400)
@given(TREES, TREES, RANGES, RANGES, RANGES, st.integers(1, 2), st.floats(0, 1))
def test_every_enclosure_holds_the_real_value_and_the_rounded_ones(first, second, xs, ys, ws, steps, share):
    def step(state, action, noise, number=float, function=in_numpy):
        names = {"x": state[0], "y": state[1], "w": noise[0]}
        return [value(tree, names, number, function) for tree in (first, second)]

    system = vs.from_dynamics(step, bounds={"x": (-1e4, 1e4), "y": (-1e4, 1e4)}, actions=[0], noise={"w": ws})
    box = [(lows[0], highs[0]) for _, lows, highs in Grid.even(system, [xs, ys], [1, 1]).sides(system)]
    found = [ours(system, box, steps, False), ours(system, box, steps, True), checkers(system, box, steps, True)]
    assume(any(found))
    lines = [(low, high, low + share * (high - low), min(max(0, low), high)) for low, high in box]
    with ctx.workprec(250), np.errstate(all="ignore"):
        for *start, noise, number in product(*lines, ws, (arb, np.float32, np.float64)):
            state = [number(x) for x in start]
            symbols = [
                (2 * arb(x if number is arb else float(x)) - low - high) / (arb(high) - low)
                for x, (low, high) in zip(state, box, strict=True)
            ]
            with suppress(UndecidedError):
                for turn in range(steps):
                    drawn = [number(ws[0] if turn else noise)]
                    state = step(state, 0, drawn, number, in_balls if number is arb else in_numpy)
                results = [x if number is arb else arb(float(x)) for x in state]
                for ways in filter(None, found):
                    assert number is arb or np.isfinite(state).all()
                    assert any(all(map(holds, way, results, [symbols] * 2)) for way in ways), (start, noise, number)


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log", "atan", "asin", "tanh", "sqrt"])
def test_the_libraries_are_as_accurate_as_is_trusted(name):
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, 600) * 10 ** random.uniform(-8, {"asin": 0, "exp": 1.8}.get(name, 5), 600)
    points = (
        np.abs(points)
        if name in ("log", "sqrt")
        else np.r_[points, np.arange(200) * math.pi / 2 * (name in ("sin", "cos"))]
    )
    of_arrays, floor = getattr(np, name), 1 if name == "cos" else 0
    with ctx.workprec(200):
        for x, single in zip(points.tolist(), points.astype(np.float32), strict=True):
            exact, near = getattr(arb(x), name)(), getattr(arb(float(single)), name)()
            least = min(abs(x), 1) if name == "sin" else floor
            assert abs(getattr(math, name)(x) - exact) <= 2.0**-44 * max(float(abs(exact)), least)
            assert abs(float(of_arrays(single)) - near) <= 2.0**-20 * max(float(abs(near)), least)


@given(RANGES, st.integers(1, 7), st.booleans())
def test_a_state_and_its_float32_are_in_one_cell_for_the_run_time_and_the_checker(ends, count, rests):
    assume(ends[1] - ends[0] > 1e-5)
    system = vs.from_dynamics(lambda state, _: state, bounds={"x": ends}, actions=[0])
    grid = Grid.even(system, [ends], [count], [0] * rests)
    (cuts, lows, highs), edges = grid.sides(system)[0], grid.edges[0]
    least, *own = checker._sides(edges, *checker._widened(ends))
    assert np.array_equal([lows, highs], np.array(own)[:, :-1])
    assert np.array_equal(cuts[1:-1], least[1:-1])
    for i, (low, high) in enumerate(zip(lows, highs, strict=True)):
        assert all(x == 0 or edges[i] <= np.float32(x) < edges[i + 1] for x in (low, high))
        assert i == 0 or low - highs[i - 1] <= np.spacing(abs(low))


def test_a_sum_in_another_order_is_held():
    terms = np.float32([1e4, -1e4 + 0.5, 1 / 3, 1 / 7, 3e-4, -0.2, 1e3, -1e3])
    system = vs.from_dynamics(
        lambda s, _, w: (sum(s[0] * float(term) for term in terms), s[1]),
        bounds={"x": (0, 2), "y": (0, 1)},
        actions=[0],
        noise={"w": 0},
    )
    x, random = np.float32(1.1), np.random.default_rng(0)
    sums = {float(np.cumsum(x * random.permutation(terms))[-1]) for _ in range(500)}
    assert len(sums) > 3
    for method in ours, checkers:
        ((low, high, *_), _), = method(system, [(float(x),) * 2, (0, 1)], 1, True)  # fmt: skip
        assert low <= min(sums) < max(sums) <= high
