"""A PRISM export means the same with 32-bit integers. The explorer, which refuses an overflow, reads it back."""

from itertools import product
from random import Random

import pytest
from every_kind import EXAMPLES

import verishield as vs
from verishield.model import notation
from verishield.model.terms import Values, const, make, var
from verishield.model.valuations import pack_variables

TOP = 2**31 - 1


def holds(write, expression, **state):
    declared = " ".join(f"{name} : [{-TOP}..{TOP}] init {value};" for name, value in state.items())
    return bool(
        vs.load(write("m.prism", f"mdp module m {declared} [] true -> true; endmodule"), unsafe=expression).unsafe[0]
    )


def test_a_battery_of_two_billion(write):
    shield = vs.synthesise(vs.load(EXAMPLES / "battery.prism", {"RANGE": 2 * 10**9}, lazy=True), "symbolic")
    for away, charge in product([7, 999_999_998, 1_500_000_000], [20, 2 * 10**9]):
        assert holds(write, shield.to_prism("out"), away=away, charge=charge) == (charge > 2 * away + 2)


@pytest.mark.parametrize("seed", range(40))
def test_random_wide_arithmetic(write, seed):
    random, variables = Random(seed), pack_variables([(name, -TOP, TOP, False) for name in "xy"])

    def number(depth):
        if not depth:
            return random.choice([var(0), var(1), const(random.choice([-5, 3, TOP]))])
        op, a, b = random.choice(["+", "-", "*", "min", "max", "mod", "?"]), number(depth - 1), number(depth - 1)
        if op == "?":
            return make(op, make("<", a, b), a, b)
        return make(op, a, {"*": const(3), "mod": const(1000)}.get(op, b))

    term = number(3)
    for x, y in product([-TOP, 5, TOP], repeat=2):
        equal = make("=", term, const(Values((x, y))[term]))
        assert holds(write, notation.prism(equal, variables), x=x, y=y)
