"""Random expressions have the value that a plain evaluator gives them, whether folded or run on the machine."""

import math
from contextlib import suppress
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from random_models import seeds

import verishield as vs
from verishield.formats.prism.lowering import read_program
from verishield.formats.prism.scope import Scope
from verishield.model.valuations import pack_states
from verishield.program.runtime import evaluate_in

DECLARED = "x : [-2..2]; y : [0..3]; b : bool;"
STATES = [dict(zip("xyb", values, strict=True)) for values in product(range(-2, 3), range(4), [False, True])]
LEAVES = {
    "int": ["x", "y", "x", "y", "0", "1", "2", "7", "46341", "2147483647"],
    "double": ["0.1", "0.5", "2.0", "1e-30", "0.123456789012", "9007199254740993.0"],
    "bool": ["b", "b", "true", "false"],
}
LEVELS = [
    ["?"],
    ["=>"],
    ["<=>"],
    ["|"],
    ["&"],
    ["!"],
    ["=", "!="],
    ["<", "<=", ">", ">="],
    ["+", "-"],
    ["*", "/"],
    ["^"],
]
LEVEL = {op: level for level, ops in enumerate([*LEVELS, ["neg"]]) for op in ops}


def tree(rng, kind, depth):
    """(type, operator or text, operands...)"""
    kind = rng.choice(["int", "double"]) if kind == "number" else kind
    if not depth or rng.random() < 0.15:
        return kind, rng.choice(LEAVES[kind])
    shapes = [("?", "bool", kind, kind)]
    if kind == "bool":
        shapes += [(op, "bool", "bool") for op in ("&", "|", "=>", "<=>", "=")] + [("!", "bool")]
        shapes += [(op, "number", "number") for op in ("=", "!=", "<", "<=", ">", ">=")]
    else:
        other = "int" if kind == "int" else "number"
        shapes += [(op, *rng.sample([kind, other], 2)) for op in ("+", "-", "*", "min", "max")]
        shapes += [("neg", kind), (rng.choice(["^", "pow"]), kind, "exponent")]
    if kind == "int":
        shapes += [("mod", "int", "int"), (rng.choice(["floor", "ceil", "round"]), "number")]
    if kind == "double":
        shapes += [("/", "number", "number")] * 3
    op, *kinds = rng.choice(shapes)
    return kind, op, *(("int", rng.choice("xy2")) if k == "exponent" else tree(rng, k, depth - 1) for k in kinds)


def text(node, least=0):
    """With no more parentheses than precedence needs."""
    _, op, *parts = node
    if op not in LEVEL:
        return f"{op}({','.join(map(text, parts))})" if parts else op
    level, right = LEVEL[op], op in ("=>", "^")
    if op == "?":
        shown = f"{text(parts[0], 1)} ? {text(parts[1], 1)} : {text(parts[2])}"
    elif len(parts) == 1:
        shown = f"{'-' if op == 'neg' else op} {text(parts[0], level)}"
    else:
        shown = f"{text(parts[0], level + right)} {op} {text(parts[1], level + (not right))}"
    return shown if level >= least else f"({shown})"


def value(node, state, lenient=False):
    """Raises ArithmeticError where there is none. If `lenient`, either operand of a connective can decide it."""
    kind, op, *parts = node
    if lenient and op in ("&", "|", "=>"):
        with suppress(ArithmeticError):
            if value(parts[1], state, True) == (op != "&"):
                return op != "&"
    if not parts:
        return (state | {"true": True, "false": False}).get(op) if op.isalpha() else Fraction(op)
    a = value(parts[0], state, lenient)
    if op == "?":
        return value(parts[1 if a else 2], state, lenient)
    if op in ("&", "|", "=>"):
        return op != "&" if a == (op == "|") else value(parts[1], state, lenient)
    b = value(parts[-1], state, lenient)
    if (op == "mod" and b <= 0) or (op in ("^", "pow") and kind == "int" and b < 0):
        raise ArithmeticError
    meaning = {"=": "a == b", "<=>": "a == b", "!": "not a", "neg": "-a", "mod": "a % b", "/": "Fraction(a) / b"}
    meaning |= dict.fromkeys(["^", "pow"], "Fraction(a) ** int(b)") | {f: f"{f}(a, b)" for f in ("min", "max")}
    meaning |= {"floor": "math.floor(a)", "ceil": "math.ceil(a)", "round": "math.floor(a + Fraction(1, 2))"}
    result = eval(meaning.get(op, f"a {op} b"), {"a": a, "b": b, "math": math, "Fraction": Fraction})
    if kind == "int" and not -(2**31) <= result < 2**31:
        raise OverflowError
    return result


def claim(node, state, lenient=False):
    """An expression that holds exactly if the node has its value in this state, or None if it has none."""
    try:
        expected = value(node, state, lenient)
    except ArithmeticError:
        return None
    if node[0] == "bool":
        return f"({text(node)}) = {str(expected).lower()}"
    return f"({text(node)}) = {Fraction(expected).numerator}.0/{Fraction(expected).denominator}.0"


def holds(program, question, state):
    packed = pack_states(program.variables, np.array([[int(state[v.name]) for v in program.variables]]))
    return bool(evaluate_in(program, program.front_end.condition("it", question), packed, vs.Limits())[0])


@settings(max_examples=300)
@given(seeds)
def test_value(seed):
    rng = Random(seed)
    node = tree(rng, rng.choice(["bool", "int", "double"]), 4)
    for state in rng.sample(STATES, 3):
        fixed = f"const x = {state['x']}; const y = {state['y']}; const bool b = {str(state['b']).lower()};"
        for source in f"module m {DECLARED} endmodule", f"{fixed} module m endmodule":
            program = read_program(Scope("it"), source, {})
            if question := claim(node, state):
                assert holds(program, question, state), (question, state)
            elif question := claim(node, state, lenient=True):
                with suppress(vs.InputError):  # the deciding operand may be one that can fail too
                    assert holds(program, question, state), (question, state)
            else:
                with pytest.raises(vs.InputError, match=r"overflow|division by zero|modulus|negative exponent"):
                    holds(program, f"({text(node)}) = ({text(node)})", state)


@settings(max_examples=150)
@given(seeds)
def test_guards_and_init_blocks_select_the_states_that_satisfy_them(write, seed):
    """Guards are partly compiled into tables, and init blocks are searched by ranges."""
    node = tree(Random(seed), "bool", 3)
    try:
        expected = sorted(tuple(state.values()) for state in STATES if value(node, state, lenient=True))
    except ArithmeticError:
        expected = None
    declared = DECLARED.replace("[-2..2]", "[-70000..70000]") if seed % 2 else DECLARED
    guarded = write("guard.prism", f"module m {declared} [go] {text(node)} -> true; endmodule init x>-3 & x<3 endinit")
    if expected is None:
        with pytest.raises(vs.InputError):
            vs.load(guarded, cut_off=False)
        return
    try:
        mdp = vs.load(guarded, cut_off=False)
    except vs.InputError:
        assert None in [claim(node, state) for state in STATES]
        return
    assert sorted(tuple(s.values()) for s in mdp.initial_states if mdp.actions(s) == ("go",)) == expected
    if expected:
        wide = f"module m {DECLARED} z : [0..99999]; endmodule init ({text(node)}) & z*2=1554 endinit"
        found = vs.load(write("init.prism", wide), cut_off=False).initial_states
        assert sorted(tuple(s.values()) for s in found) == [(*state, 777) for state in expected]


@pytest.mark.parametrize(
    "fact",
    [
        "log(8*y, 2) = 3",
        "floor(log(1000*y, 10)) = 3",
        "pow(0.25*y, 0.5) = 0.5",
        "pow(2*y, 0.5) > 1.414 & pow(2*y, 0.5) < 1.415",
        "func(max, y, 5, 3) = 5",
        "min(4, y, 2.5) = 1",
        "0.1*y + 0.2 = 0.3",
        "1e-200*y*1e-200 > 0",
        "ceil(-2147483647.5*y) = -2147483647",
        "round(-0.5*y) = 0",
        ".5e1*y = 5",
        "1/x > 0 | y = 1",
        "!(mod(y, x) = 0 & b)",
    ],
)
def test_functions(fact):
    program = read_program(Scope("it"), f"module m {DECLARED} endmodule", {})
    assert holds(program, fact, {"x": 0, "y": 1, "b": False})
    assert not holds(program, f"!({fact})", {"x": 0, "y": 1, "b": False})
