"""What `from_dynamics` takes, and what it refuses."""

import itertools
import math
import random
import re
import time
from datetime import datetime
from math import cos, sin

import numpy as np
import pytest
import sympy
from gymnasium.spaces import Box, Discrete
from small_systems import anywhere, cart

import verishield as vs

BOUNDS = {"x": (-2, 2), "v": (-1, 1)}
A = np.array([[1, 0.1], [-0.2, 0.9]])
GENERATOR = np.random.default_rng(0)
CALLS = []


def traced(step, **options):
    return vs.from_dynamics(step, **{"bounds": BOUNDS, "actions": [-1, 1]} | options)


def filled(state, a):
    result = np.zeros(2, np.float32)
    result[0], result[1] = state[0] + 0.1 * state[1], np.clip(state[1] + a, -0.5, np.inf)
    return result


def runge_kutta(state, a):
    def slope(s):
        return np.array([s[1], -np.sin(s[0]) + a])

    s = np.asarray(state, dtype=float)
    for _ in range(3):
        k1 = slope(s)
        k2 = slope(s + 0.02 * k1)
        s = s + 0.02 * (k1 + k2)
    return s


def wound_by_loops(state, a):
    x = 3 * state[0]
    while x > 1:
        x -= 2
    while x < -1:
        x += 2
    return x, state[1]


class Plant:
    gain = 0.3

    def step(self, state, a):
        return [state[0] * self.gain, state[1] * a if np.isscalar(state[1]) else 0]


STEPS = {
    "names from math": lambda s, a: (sin(s[0]) * cos(s[1]), math.tanh(a * s[0]) + math.exp(s[1]) / math.hypot(s[0], 2)),
    "matrices": lambda s, a: A @ np.array(s) + np.linalg.inv(A).dot([0, a]),
    "an array that is filled": filled,
    "substeps": runge_kutta,
    "loops": wound_by_loops,
    "a method": Plant().step,
    "builtins": lambda s, a: (max(-1, min(s[0], s[1], 1)), abs(s[0]) ** 1.5 - max(s) + round(s[1], 1)),
    "selections": lambda s, a: np.where(~(np.array(s) > 0), np.maximum(s, -0.5), np.sign(s) * np.square(s)),
    "truth as a number": lambda s, a: ((s[0] > 0) * 2 - ((s[0] > 1) & (s[1] < 0)), math.copysign(s[0], s[1])),
    "angles": lambda s, a: (math.atan2(s[1], s[0]), np.arccos(s[1] / 2) + math.fmod(s[0], 0.7) + s[0] // 0.3),
    "a norm": lambda s, a: (np.linalg.norm(np.array([s[0], s[1], 1.0])), 2 ** s[1] + np.float64(2) / (3 + s[0])),
    "the least item": lambda s, a: (
        (d := [abs(s[0]), abs(s[1])]).index(min(d)),
        (min(d) is d[0]) + 2 * math.isclose(*d, abs_tol=0.3),
    ),
    "tables": lambda s, a: (np.interp(s[0], [-1, 0, 1], [0, 2, 1]), np.select([s[0] > 1, s[0] > 0], [s[1], 2], a)),
    "casts": lambda s, a: (np.array([np.float32(s[0]), np.round(s[1], 1)]) * np.isfinite(s[0])).astype(np.float32),
    "whole parts": lambda s, a: (math.trunc(s[0]) + divmod(s[0], 0.3)[1], np.heaviside(s[1], 0.5) + np.rint(s[0])),
    "sympy's functions": lambda s, a: (sympy.sin(s[0]) * sympy.pi, sympy.Piecewise((s[0], s[1] > 0), (a, True))),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_tape_computes_what_the_function_does(name):
    system = traced(STEPS[name])
    for state in anywhere(system, 40, seed=7).tolist():
        for entry, action in enumerate(system.actions):
            wanted = np.array(STEPS[name](tuple(state), action), float)
            assert system.step.evaluate(state, entry) == pytest.approx(wanted, abs=2e-6)
    assert (type(np), sin.__module__, "min" in globals()) == (type(math), "math", False)


def test_sympy_expressions_are_a_step_and_a_hazard():
    x, v, u, w = sympy.symbols("x v u w")
    step = sympy.Matrix([x + v / 10, sympy.Max(v + u * sympy.cos(x) + w, -1)])
    system = traced(step, actions=Box(-1, 1, (1,)), noise={"w": (0, 0.1)}, unsafe=(x > 1) & (v > 0))
    assert system.step.evaluate([1, 0.5, 0.25, 0.1]) == pytest.approx([1.05, 0.6 + math.cos(1) / 4])
    assert [system.hazards[0].evaluate(s) for s in ([1.5, 1], [1.5, -1])] == [True, False]
    with pytest.raises(vs.InputError, match=r"has the symbols \[u, w\]"):
        traced(step)
    with pytest.raises(vs.InputError, match="no symbol wind"):
        traced([x + w, v], noise={"wind": (0, 1)})


def counts(state, a):
    CALLS.append(a)
    return state[0] + (len(CALLS) > 10**6), state[1]


def swallows(state, a):
    try:
        return float(state[0]), 0
    except BaseException:
        return 0, 0


REFUSED = {
    r"float\(\)": lambda s, a: (float(s[0]), s[1]),
    r"int\(\)": lambda s, a: ([0, 1][int(s[0] > 0) + int(s[1])], s[1]),
    "float": lambda s, a: (math.erf(s[0]), s[1]),
    "needs a known value": lambda s, a: np.array(s, np.int64),
    "uses float16": lambda s, a: (s[0] * np.float16(0.3), s[1]),
    "uses int8": lambda s, a: (np.int8(100) * (s[0] > 1.9999) * 2, s[1]),
    "may hold whole numbers": lambda s, a: np.array([max(0, s[0] + 1.9999), 0]).__setitem__(1, -0.9),
    "whole numbers": lambda s, a: np.zeros_like(np.array([2 * math.floor(s[0]), 0])).__setitem__(1, -0.9),
    "a key": lambda s, a: ({0.5: 1}.get(s[0], 0), s[1]),
    "solvers": lambda s, a: np.linalg.solve(A, s),
    "draws a random": lambda s, a: (s[0] + (GENERATOR.random() < 1e-9), s[1]),
    "a random number": lambda s, a: (s[0] + (s[1] > 0.9999 and random.random() < 1e-9), s[1]),
    "random": lambda s, a: (s[0] + (np.random.default_rng().normal() > 9), s[1]),
    "the time": lambda s, a: (s[0] + (time.time() < 0), s[1]),
    "reads the time": lambda s, a: (s[0] + (datetime.now().year < 2000), s[1]),
    "1 in numpy": lambda s, a: (s[0] + ((np.abs(s[0]) > 1) + (np.abs(s[0]) > 1.9999)), s[1]),
    "write not": lambda s, a: (s[0] + (s[1] > 0.9999 and ~(s[0] > 0)), s[1]),
    "tests the type": lambda s, a: (s[0] + (s[1] > 0.9999 and type(s[0]) is float), s[1]),
    "type of a number": lambda s, a: (s[0] + (s[1] > 0.9999 and isinstance(s[0], np.floating)), s[1]),
    "or an array": lambda s, a: (s[0] + (s[1] > 0.9999 and np.array(s).dtype == np.float64), s[1]),
    "is True": lambda s, a: (s[0] + ((s[1] > 0.9999) is True), s[1]),
    "asarray may or may not copy": lambda s, a: np.asarray(np.array(s), np.float64).__iadd__(1),
    "no stand-in with out=": lambda s, a: np.sin(np.array(s), out=np.zeros(2)),
    "leave it out": swallows,
    "raises KeyError": lambda s, a: ({}[a], 0),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_traced_is_refused_with_its_line(cause):
    with pytest.raises(vs.InputError, match=cause) as raised:
        traced(REFUSED[cause])
    line = int(re.search(r"test_tracing\.py:(\d+): step cannot be traced", str(raised.value))[1])
    assert line - REFUSED[cause].__code__.co_firstlineno in (0, 2)
    assert type(np) is type(math)


def test_memory_is_refused_before_it_shows():
    with pytest.raises(vs.InputError, match="can change CALLS, so it may depend on earlier calls"):
        traced(counts)
    clock = itertools.count()
    with pytest.raises(vs.InputError, match="can change clock"):
        traced(lambda s, a: (s[0] + (next(clock) > 10**6), s[1]))
    with pytest.raises(vs.InputError, match="can change seen"):
        traced(lambda s, a, seen=[]: seen.append(a) or s)


def caught(state, a):
    try:
        math.sqrt(abs(state[0] - 1) - 1e-5)
    except ValueError:
        return 9, 9
    return 0, 0


def single(state, a):
    filled = np.zeros_like(np.array(state, np.float32))
    filled[1] = 0.1
    made = np.array([state[0], 0.1], np.float32)
    return 9 * (abs(state[0] - 1) < 1e-5 and (made, filled)[a > 0][1] > np.float64(0.1)), 0


@pytest.mark.parametrize("step", [caught, single, lambda s, a: (1 / (s[0] - 1), 0, 0)[1:]])
def test_what_is_worked_out_counts_even_if_it_is_rounded_away_or_not_used(step):
    assert vs.synthesise(traced(step), cells=(21, 1)).covers(np.array([[1, 0], [0, 0]])).tolist() == [False, True]


def test_an_error_that_only_a_stand_in_raises_cannot_be_caught():
    def step(state, a):
        try:
            return 9 * (abs(state[0] - 1) < 1e-5 and not state[0].is_integer()), 0
        except Exception:
            return 0, 0

    with pytest.raises(vs.InputError, match=r"at line \d+ of .*test_tracing.py it catches AttributeError"):
        traced(step)


def test_a_nan_that_numpy_discards_does_not_count():
    system = traced(lambda s, a: (np.where(s[0] > 0, np.sqrt(s[0]), 0), 0))
    assert vs.synthesise(system, cells=(21, 1)).share == 1


@pytest.mark.parametrize("text", ["x>4", "x>4 & x<4.0001", "abs(x-4.5)<1e-6", "abs(x-3)<0.5", "v>0.9 | x<-3.5"])
def test_a_hazard_on_another_turn_is_refused(text):
    turning = {"bounds": BOUNDS | {"x": (-math.pi, math.pi)}, "periodic": ["x"]}
    assert traced(lambda s, a: s, unsafe=["abs(x)>2", "x>2", "cos(x-3)>0.9", "abs(x)<0.3 & v>0"], **turning).hazards
    with pytest.raises(vs.InputError, match=r"unsafe: it speaks of x beyond \[-3.14159, 3.14159\]"):
        traced(lambda s, a: s, unsafe=text, **turning)


def test_a_function_that_treats_floats_otherwise_is_found_out():
    with pytest.raises(vs.InputError, match=r"it gives x=.*what was traced gives"):
        traced(lambda s, a: (s[0] + (next(map(type, s)) is float), s[1]))
    with pytest.raises(vs.InputError, match=r"unsafe: in x=.*not give what was traced"):
        traced(lambda s, a: s, unsafe=lambda s: next(map(type, s)) is float)


def test_too_many_ways_are_refused():
    with pytest.raises(vs.InputError, match="limit of 4,096 ways"):
        traced(lambda s, a: (sum(sin(k * s[0]) > 0 for k in range(1, 20)), 0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unsafe": "y<=1"}, "there is no y"),
        ({"unsafe": "x-1"}, "needs a comparison"),
        ({"unsafe": "x<1 | v"}, "needs a comparison"),
        ({"unsafe": "x.__class__<1"}, "give a function"),
        ({"unsafe": "__import__('os')<1"}, "is not a condition"),
        ({"unsafe": "x<"}, "is not a condition on x, v"),
        ({"unsafe": lambda s: s[0] - 1}, "True or False"),
        ({"unsafe": ["x<1", None]}, "may not hold None"),
        ({"unsafe": vs.when(lambda step: True)}, "a function of the state"),
        ({"bounds": {"x": (1, 0), "v": (0, 1)}}, "bounds: x: expected finite bounds"),
        ({"bounds": {"x": (0, math.inf), "v": (0, 1)}}, "finite bounds"),
        ({"bounds": {f"x{k}": (0, 1) for k in range(9)}}, "limit of 8"),
        ({"initial": {"x": (4, 11)}}, r"x in \[4, 11\] is not within the bounds"),
        ({"initial": {"X": 4}}, "no variable 'X'"),
        ({"periodic": ["angle"]}, "no variable 'angle'"),
        ({"actions": []}, "1 to 256 actions"),
        ({"actions": [1, 1]}, "given twice"),
        ({"actions": Box(-np.inf, np.inf, (1,))}, "finite bounds"),
        ({"noise": None}, r"a function of \(state, action\), or give noise="),
        ({"noise": {"x": (0, 1)}}, "a variable already"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(vs.InputError, match=cause):
        cart(**options)


@pytest.mark.parametrize("text", ["x<=1 & !(v>0)", "x <= 1 and not v > 0", "(x<=1)&&(v<=0)", "max(x-1,v)^1<=0"])
def test_a_hazard_is_read_in_either_notation(text):
    hazard = cart(unsafe=text, actions=Discrete(3, start=-1)).hazards[0]
    assert [hazard.evaluate(s) for s in ([0.5, -1], [0.5, 1], [2, -1])] == [True, False, False]


@pytest.mark.parametrize(
    ("step", "winds"),
    [
        (lambda s, a: (s[0] + s[1], s[1] + sin(2 * s[0])), True),
        (lambda s, a: ((s[0] + s[1] + math.pi) % math.tau - math.pi, s[1]), True),
        (lambda s, a: (s[0] + s[1], s[1] + sin(s[0] / 2)), False),
        (lambda s, a: (s[0] + s[1], s[1] - 0.1 * s[0]), False),
        (lambda s, a: (0.9 * s[0], s[1]), False),
        (lambda s, a: (s[0] + s[1] - math.tau * (s[0] + s[1] > math.pi), s[1]), False),
    ],
)
def test_a_variable_may_wind_only_if_every_turn_is_the_same(step, winds):
    assert traced(step, bounds=BOUNDS | {"x": (-math.pi, math.pi)}, periodic=["x"]).periodic == {0: winds}


def test_a_period_that_is_nearly_right_is_refused():
    with pytest.raises(vs.InputError, match="nearly, but not quite"):
        traced(lambda s, a: (s[0] + s[1], sin(s[0])), bounds=BOUNDS | {"x": (-3.1416, 3.1416)}, periodic=["x"])
