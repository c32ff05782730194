"""Models as tables, in the forms in which people save them."""

from fractions import Fraction

import pytest
from known_models import ROOT

import verishield as vs
from verishield.io.tables import read_table, write_table

BRIDGE = (ROOT / "examples" / "bridge.csv").read_text()
HEAD = "state,action,next_state,probability"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "Routes\n\n" + text.replace("\n", ",,\n,,,\n"),
        lambda text: text.replace("next_state", "Next State").replace("unsafe", "UNSAFE"),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
        lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())),
        lambda text: text.replace("0.9", "90%").replace("0.1", "1E-01").replace("0.5", "1/2"),
        lambda text: text.replace(",1,0,-100", ",TRUE,no,-100").replace(",0,1,10", ",0.00,1E+00,10"),
    ],
)
def test_the_way_of_saving_changes_nothing(write, saved):
    plain, other = vs.load(write("a.csv", BRIDGE)), vs.load(write("b.csv", saved(BRIDGE)))
    assert other.fingerprint == plain.fingerprint
    assert (other.goal.tolist(), other.rewards().tolist()) == (plain.goal.tolist(), plain.rewards().tolist())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.9", "0.8", r":[45]: state river, action wade: probabilities sum to 0\.9,"),
        ("0.9", "NaN", ":4: column probability: 'NaN' is not a number"),
        ("0.9", "", ":4: column probability: the cell is empty"),
        ("0.9", "1/0", ":4: .* divides by zero"),
        ("0.9", "1e999999", ":4: .* past the limit"),
        ("0.9", "0,9", ":4: more cells than the header"),
        ("0.1,", "-1e-400,", ":5: .* is negative"),
        ("ford,river", "ford,rivr", ":2: .*'rivr' has no transitions"),
        ("0.5,1,0", "0.5,0,0", ":7: .*'waterfall' has no transitions"),
        ("0.5,1,0", "0.5,2,0", ":7: column unsafe: '2' is neither"),
        ("-2,0", '"1,000",0', ":3: .* could be 1000 or 1;"),
        ("camp,climb", '"camp,climb', "is a quote left open"),
        ("unsafe", "usafe", ":1: unknown column 'usafe'; is unsafe meant"),
        ("reward", "done", ":1: unknown column 'done'; is terminal meant"),
        ("reward", "unsafe", ":1: two columns are named unsafe"),
        ("unsafe", "note", "nothing is named unsafe"),
        ("probability", "p", "no column named probability"),
        ("-1,1\n", "-1,0\n", "no state is initial"),
        ("rapids", "<unsafe>", "is reserved"),
    ],
)
def test_refused_with_the_line(write, old, new, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.load(write("m.csv", BRIDGE.replace(old, new)))


def test_names_serve_where_columns_are_absent(write):
    path = write("m.csv", f"{HEAD}\na,x,b,1\na,y,pit,1\nb,x,end,0.5\nb,x,won,0.5\n")
    shield = vs.synthesise(vs.load(path, unsafe="pit", goal="won", terminal="end", initial="a,b"))
    assert (shield.allowed("a"), shield.best_goal) == (("x",), pytest.approx(0.5))
    with pytest.raises(vs.InputError, match="unknown state 'pot'"):
        vs.load(path, unsafe="pit,pot", terminal="end,won", initial="a")


def test_whether_an_edge_exists_is_exact(write):
    path = write("m.csv", f"{HEAD}\na,leak,a,1\na,leak,pit,1e-400\na,hold,a,1\na,hold,pit,0.000\n")
    assert vs.synthesise(vs.load(path, unsafe="pit", initial="a")).allowed("a") == ("hold",)


def test_decimals_with_one_nearest_double_stay_apart(write):
    odds = ["0.3", "0.30000000000000000001", "0.300000000000000000010", "0.29999999999999999999", "0.12345678901234567"]
    rows = [f"a,{i},a,{p}\na,{i},pit,{1 - Fraction(p)}" for i, p in enumerate(odds)]
    mdp = vs.load(write("m.csv", "\n".join([HEAD, *rows])), unsafe="pit", initial="a")
    assert [mdp.successors("a", i)["a"] for i in range(5)] == list(map(Fraction, odds))
    again = vs.load(write("n.csv", "\n".join([HEAD, *rows[::-1]])), unsafe="pit", initial="a")
    assert (again.fingerprint, len(mdp.weights)) == (mdp.fingerprint, 9)


def test_an_action_may_have_the_name_of_our_self_loop(write):
    mdp = vs.load(write("m.csv", f"{HEAD}\na,<stay>,a,1\na,go,pit,1\n"), unsafe="pit", initial="a")
    assert mdp.successors("a", "<stay>") == {"a": 1}


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv", "\t")])
def test_written_text_comes_back_and_is_no_formula(tmp_path, name, separator):
    names = ["=1+1", "'=x", "-3", "-x", "@a", 'say "hi", twice', "two\nlines", "é"]
    write_table(tmp_path / name, ["name", "n"], [(text, 1) for text in names])
    table = read_table(tmp_path / name, ["name"])
    assert (table.names("name"), table.separator) == (names, separator)
    assert "\n=" not in (tmp_path / name).read_text()
