"""PRISM programs: what is refused, how choices are named, and the limits."""

from fractions import Fraction

import pytest

import verishield as vs


@pytest.fixture
def load(write):
    def program(text, unsafe="false", **options):
        return vs.load(write("m.prism", text), unsafe=unsafe, **options)

    return program


def module(body):
    return f"module m x : [0..3]; {body} endmodule"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(f"{kind} {module('')}", f"model type {kind} is not supported") for kind in ("ctmc", "popta", "pta", "smg")],
        (module("") + " system k endsystem", "unknown module k"),
        (module("c : clock;"), "clock is not supported"),
        (module("[] true -> [0.1,0.2]:true;"), "admit no distribution"),
        (module("[] sin(x)>0 -> true;"), "function sin is not supported"),
        (module("[] true -> (x'=1)"), "syntax error: expected ';'"),
        (module("") + " /* open", "never closed"),
        (module("[] y=0 -> true;"), "unknown name y"),
        (module("[] x -> true;"), "a guard must be a Boolean"),
        (module("[] true -> (x'=true);"), "must be an int"),
        (module("[] true -> (x'=4/2);"), "must be an int"),
        (module("[] true -> (x'=pow(2,0.0));"), "must be an int"),
        (module("[] true -> (x'=x=0 ? 1 : 1.0);"), "must be an int"),
        (module("[] true -> (x'=1)&(x'=2);"), "assigned twice"),
        (module("[] true -> (x'=x-1);"), "x would become -1"),
        (module("[] true -> (x'=4);"), "x would become 4"),
        (module("[] true -> 1e-400:(x'=9) + 1:true;"), "x would become 9"),
        (module("y : [5..5]; [] true -> (y'=6);"), "y would become 6"),
        (module("y : int init 2147483647; [] true -> (y'=y+1);"), "integer overflow"),
        (module("[] -(x-2147483647-1)>0 -> true;"), "integer overflow"),
        (module("[] pow(x+2,31)>0 -> true;"), "integer overflow"),
        (module("[] floor((x+1)*1e10)>0 -> true;"), "integer overflow"),
        (module("[] x<2147483648 -> true;"), "integer overflow"),
        (module("[] true -> 1/x:true;"), "division by zero, in state (x=0)"),
        (module("[] true -> 1.5:true + -0.5:(x'=1);"), "-0.5 is negative"),
        (module("[] true -> 1:true + -1e-400:(x'=1);"), "is negative"),
        (module("[] true -> 0:true;"), "sum to 0,"),
        (module("[] true -> 1e400:true;"), "probabilities sum to"),
        (module("[] true -> 0.9999:true;"), "sum to 0.9999,"),
        (module("[a] true -> 0.5:true;") + " module n [a] true -> 2:true; endmodule", "sum to 0.5,"),
        ("dtmc " + module("[] true -> 0.5:true; [] true -> 1.5:true;"), "sum to 0.5,"),
        (module("y : [2..1];"), "empty range"),
        (module("y : [0..1] init 2;"), "outside its range"),
        (module("y : [0..x];"), "constant"),
        (module("x : bool;"), "x is declared twice"),
        (module("") + " module n [] true -> (x'=1); endmodule", "belongs to m"),
        (module("") + " module n = m [a=b] endmodule", "must rename each variable"),
        (module("") + " module n = n [x=y] endmodule", "copy of itself"),
        ("global g : bool; module m [] true -> (g'=true); [a] true -> (g'=true); endmodule", "global variable g"),
        ("const N; " + module(""), "undefined constant N"),
        ("const N = 0.5; " + module(""), "must be an int"),
        ("const A = B; const B = A; " + module(""), "defined in terms of itself"),
        ("formula f = f; " + module(""), "defined in terms of itself"),
        (module("") + " init x>5 endinit", "no state satisfies"),
        (module("y : bool init true;") + " init x=0 endinit", "init block"),
        (module("") + ' label "a" = true; label "a" = false;', "already exists"),
        (module("") + " rewards [typo] true : 1; endrewards", "no command has the action typo"),
    ],
)
def test_refused_with_the_place(load, text, cause):
    with pytest.raises(vs.InputError, match=r"m\.prism:2:\d+: ") as refusal:
        load("// one line\n" + text)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unsafe": None}, 'nothing is named unsafe.*"crash"'),
        ({"unsafe": '"crsh"'}, 'unknown label "crsh".*"crash"'),
        ({"unsafe": "x"}, "must be a Boolean"),
        ({"unsafe": "x=1 x=2"}, "syntax error"),
        ({"constants": {"N": 1.5}}, "must be an integer"),
        ({"constants": {"N": True}}, "must be a number"),
        ({"constants": {"N": 1, "M": 1}}, "unknown constant M"),
        ({"initial": "x=1"}, "its own initial"),
    ],
)
def test_bad_questions(load, options, cause):
    with pytest.raises(vs.InputError, match=cause):
        load(f'const N; {module("")} label "crash" = x=N;', **{"constants": {"N": 1}} | options)


def test_what_is_never_reached_is_no_fault(load):
    text = module("[] x=0 -> (x'=1); [] x=1 -> (x'=9); [] x=2 -> 0.5:true; [a] true -> (x'=9);")
    assert load(text + " module n [a] false -> true; endmodule", unsafe="x=1").states == 2


def test_nearly_one_is_divided_by_its_sum(load):
    mdp = load(module("[a] x=0 -> 0.33333:(x'=1) + 0.33333:(x'=2) + 0.33333:(x'=2);"))
    assert list(mdp.successors({"x": 0}, "a").values()) == [Fraction(1, 3), Fraction(2, 3)]


def test_constants_are_exact(load):
    text = "const double p; const double q; " + module("[a] x=0 -> p:true + q:true + 1-p-q:(x'=1);")
    for p, q in ("0.7", "0.3"), (0.7, 0.3), ("1/3", 2 / 3):
        assert load(text, constants={"p": p, "q": q}).states == 1


def test_every_choice_has_its_own_name(load):
    text = module("[] x=0 -> (x'=1); [a] x=0 -> (x'=2); [a] x=0 -> (x'=3); [b] x=0 -> true;")
    mdp = load(text + " module n [a] true -> true; endmodule", unsafe="x=3")
    assert mdp.actions({"x": 0}) == ("m.1", "a@m.2+n.1", "a@m.3+n.1", "b")
    assert (mdp.actions({"x": 1}), mdp.actions({"x": 3})) == (("<deadlock>",), ("<stay>",))


def test_renaming_is_simultaneous_and_reaches_into_formulas(load):
    mdp = load("formula f = x<=y; module m x : [0..1]; [a] f -> (x'=1); endmodule module n = m [x=y,y=x,a=b] endmodule")
    assert (mdp.actions({"x": 1, "y": 0}), mdp.actions({"x": 0, "y": 1})) == (("b",), ("a",))


def test_a_state_can_be_named_in_several_ways(load):
    mdp = load(module("on : bool; [a] x=0 -> (x'=2)&(on'=true); [b] x=2 -> true;"))
    for name in {"on": True, "x": 2}, "(x=2,on=true)", "on=true & x=2", (2, True), "2,true", mdp.layout.states[1]:
        assert mdp.actions(name) == ("b",)
    for name in {"x": 2}, "x=9,on=true", "x=2,on=true,x=0", {"x": 2, "on": True, "y": 0}, "x=1,on=true":
        with pytest.raises(vs.InputError):
            mdp.actions(name)


@pytest.mark.parametrize(
    "nest",
    [
        lambda n: "(" * n + "x=0" + ")" * n,
        lambda n: "!!" * (n // 2) + "x=0",
        lambda n: "x" + "+x" * n + "=0",
        lambda n: "x=1 ? false : " * n + "x=0",
        lambda n: "max(0," * n + "x" + ")" * n + "=0",
        lambda n: "x=0 => " * n + "x=0",
    ],
)
def test_deep_nesting_works_or_is_refused(load, nest):
    assert load(module(f"[] {nest(1500)} -> (x'=1);")).states == 2
    with pytest.raises(vs.InputError, match="limit of 10,000"):
        load(module(f"[] {nest(25_000)} -> (x'=1);"))


def test_formulas_that_double_are_refused(load):
    formulas = "formula f0 = x;" + "".join(f"formula f{i + 1} = max(f{i},f{i});" for i in range(60))
    with pytest.raises(vs.InputError, match="past the limit"):
        load(formulas + module("[] f60=0 -> true;"))


@pytest.mark.parametrize("start", ["", "init true endinit"])
@pytest.mark.parametrize("limits", [vs.Limits(states=500), vs.Limits(memory=100_000)])
def test_limits_stop_an_endless_model(load, start, limits):
    with pytest.raises(vs.UndecidedError, match="limit"):
        load(f"module m x : int; [] true -> (x'=x+1); endmodule {start}", limits=limits)


def test_line_endings_marks_and_comments_change_nothing(load):
    lines = ["mdp // é /* not open", "module m x : [0..1]; /* // */", "[a] x=0 -> (x'=1);", "endmodule"]
    found = {load(mark + end.join(lines)).fingerprint for mark in ("", "\ufeff") for end in ("\n", "\r\n", "\r")}
    assert found == {load("module m x : [0..1]; [a] x=0 -> (x'=1); endmodule").fingerprint}
