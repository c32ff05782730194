"""Awkward arithmetic means the same to the explorer, the formulas, z3, the table and the exports."""

from itertools import product
from random import Random

import pytest

import verishield as vs
from verishield.model import notation
from verishield.model.symbolic import StateSolver
from verishield.model.terms import BOOL, Values, all_of, between, const, make, subterms, var
from verishield.resources.deadline import Deadline
from verishield.synthesis.symbolic.table import Table

STATES = list(product(range(-3, 3), range(-1, 2), range(2)))
SEEDS = range(40)


def awkward_program(seed):
    """Divisors that can be 0, remainders and floors of negatives, overflow, and short circuits that hide them."""
    pick = (rng := Random(seed)).choice

    def expression(kind, depth):
        leaves, forms = {
            "i": (
                ["x", "x", "y", "y", "2", "(-3)", "(x-1)"],
                "(i+i) (i-i) (i*i) min(i,i) mod(i,3) mod(i,i) floor(r) ceil(r) round(r) (c?i:i) pow(i,2) pow(2,i) "
                "mod(i*1000000000,7) min(2,pow(i*128,8))",
            ),
            "r": (["(x/2)", "(y/(-3))", "0.1", "x/3"], "(i/i) (r/r) (r*r) (r-i) max(r,r) (c?r:i) pow(r,3) log(i+4,2)"),
            "c": (
                ["b", "(x<y)", "(y!=0)", "(x>0)"],
                "(i<i) (i=i) (r<=r) (r=i) (c&c) (c|c) (c=>c) (c<=>c) (!c) (c?c:c)",
            ),
        }[kind]
        if not depth or rng.random() < 0.2:
            return pick(leaves)
        form = pick(forms.split())
        lone = [k in "irc" and not (form[n - 1].isalpha() or form[n + 1].isalpha()) for n, k in enumerate(form)]
        return "".join(expression(k, depth - 1) if hole else k for k, hole in zip(form, lone, strict=True))

    def update():
        x, y = (expression("i", 2) for _ in range(2))
        return pick([f"(x'=mod({x},6)-3)", f"(x'=max(-3,min(2,{x})))&(b'={expression('c', 1)})", f"(y'=min(1,{y}))"])

    def command():
        p = pick(["0.5", "0", "(y+1)/2", "y", f"({expression('c', 1)}?1:0)", "1e-400"])
        return f"[{pick(['', 'a', 'a', 'go'])}] {expression('c', 2)} -> {p}:{update()} + 1-{p}:{update()};"

    return f"""{pick(["mdp", "mdp", "dtmc"])} module m x:[-3..2]; y:[-1..1]; b:bool;
    {command()} {command()} {command()} endmodule
    module n [a] {expression("c", 1)} -> true; [a] {expression("c", 1)} -> true; endmodule
    label "unsafe" = x={rng.randint(-3, 2)} & {expression("c", 2)};"""


def started_at(path, text, state):
    x, y, b = state
    path.write_text(f"{text} init x={x} & y={y} & {'' if b else '!'}b endinit")
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_formulas_have_the_steps_and_errors_of_the_program(tmp_path, seed):
    (path := tmp_path / "m.prism").write_text(awkward_program(seed))
    source = vs.load(path, lazy=True).source
    model = source.symbolic(Deadline())
    for state in STATES:
        at = Values(state)
        if at[model.fault]:
            with pytest.raises(vs.InputError):
                source.choices(state)
        elif (choices := source.choices(state)) and not at[model.unsafe]:
            assert {a: set(s) for a, s in model.moves(state).items()} == {a: set(s) for a, s in choices.items()}


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_each_notation_gives_a_formula_the_same_value(tmp_path, seed):
    (path := tmp_path / "m.prism").write_text(awkward_program(seed))
    model = vs.load(path, lazy=True).source.symbolic(Deadline())
    terms = [term for term in subterms([model.fault, *(c.guard for c in model.choices)]) if term.sort == BOOL]
    function, table = notation.compiled(terms, model.variables), Table.grid(model.variables)
    solver = StateSolver(model.variables, Deadline())
    for state in STATES[seed % 5 :: 5]:
        at, here = Values(state), all_of(between(value, var(place), value) for place, value in enumerate(state))
        expected = [at[term] for term in terms]
        assert list(map(bool, function(*state))) == expected
        assert [bool(table.where(term) & table.where(here)) for term in terms] == expected
        assert not solver.possible(here & ~all_of(make("=", term, const(at[term])) for term in terms))


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("seed", SEEDS[:12])
def test_engines_and_exports_agree(tmp_path, seed):
    text, path = awkward_program(seed), tmp_path / "m.prism"
    for start in Random(seed).sample(STATES, 3):
        try:
            mdp = vs.load(started_at(path, text, start))
        except vs.InputError:
            with pytest.raises(vs.InputError, match="in state"):
                vs.synthesise(vs.load(path, lazy=True), "symbolic")
            continue
        graph, shield, module = vs.synthesise(mdp, "graph"), vs.synthesise(mdp, "symbolic"), {}
        states = [mdp.layout.states[index] for index in range(mdp.states)]
        assert [shield.allowed(state) for state in states] == [graph.allowed(state) for state in states]
        exec(shield.export("python"), module)
        assert all(module["allowed"](dict(zip("xyb", s, strict=True))) == shield.allowed(s) for s in STATES)
        for action in shield.rules:
            marked = vs.load(path, goal=shield.to_prism(action)).goal
            assert marked.tolist() == [action in graph.allowed(state) for state in states]
        break


def test_the_python_export_takes_any_name_and_only_whole_values(tmp_path):
    (path := tmp_path / "m.prism").write_text(
        "mdp module m tuple:[0..9]; [up] tuple<9 -> (tuple'=tuple+1); [rest] true -> true; endmodule"
    )
    exec(vs.synthesise(vs.load(path, unsafe="tuple=5"), "symbolic").export("python"), module := {})
    assert module["allowed"]({"tuple": 3}) == module["allowed"]({"tuple": 3.0}) == ("up", "rest")
    assert module["allowed"]({"tuple": 3.9}) == module["allowed"]({"tuple": -0.5}) == ()
