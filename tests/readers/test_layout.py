"""Comments, blank lines and spaces, wherever a format allows them, and the order of a table's rows change nothing."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import ROOT
from random_models import random_description, seeds

import verishield as vs
from verishield.simulation.policies import read_policy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CASES, EXAMPLES = ROOT / "tests" / "cases", ROOT / "examples"
RAMP = ROOT / "tests" / "exchange" / "version1" / "ramp.prism"
REMARKS = [
    "",
    "/*",
    "*/",
    "**** x ****",
    "//",
    "#",
    '"',
    "'",
    " (draft)",
    " state 0 unsafe",
    " @model",
    " verishield 1",
]
REMARKS += [" é", "\f a", "\x85 a", "\u2028 a", "\\", " endmodule", " 0: 1", " T: * identity", " a & b"]
ENDINGS = "\n", "\r\n", "\r"
PRISM_TOKEN = re.compile(r'"[^"]*"|\d+\.\d+|\w+|<=>|[-=]>|[<>!]=|\.\.|\S')

randoms = st.randoms(use_true_random=True)
quick = settings(max_examples=40)


def meaning(model):
    mdp = getattr(model, "fully_observed", model)
    goal = None if mdp.goal is None else mdp.goal.tolist()
    rewards = {name: mdp.rewards(name).round(12).tolist() for name in mdp.reward_sources}
    labels = {name: mask.tolist() for name, mask in mdp.labelled.items()}
    return model.fingerprint, goal, mdp.labels, labels, rewards, mdp.initial_distribution.tolist()


def remark(rng):
    return "".join(rng.choices(REMARKS, k=rng.randint(0, 3)))


def spread(tokens, rng, line, block=False):
    """The tokens with blanks and comments between them."""

    def gap():
        comments = [f" {line}{remark(rng)}{rng.choice(ENDINGS)}"]
        comments += [f" /*{remark(rng).replace('*/', '* /')} {rng.choice(['', *ENDINGS])}*/"] * block
        return "".join(rng.choices([" ", " ", "\t", "\f", *ENDINGS, *comments], k=rng.randint(1, 2)))

    return gap() + "".join(token + gap() for token in tokens) + rng.choice(["", f" {line}{remark(rng)}"])


def padded(text, rng, comment, gaps, rigid=()):
    """The lines with blank ones and comments between them, and blanks round them and in the places `gaps`."""

    def blanks(*_):
        return "".join(rng.choices(" \t", k=rng.randint(0, 2)))

    def filler():
        return [blanks() + rng.choice(["", comment + remark(rng)]) for _ in range(rng.randint(0, 2))]

    lines = filler()
    for line in text.splitlines():
        loose = not line.startswith(("#", "// ", *rigid))
        lines += [blanks() + re.sub(gaps, blanks, line) + blanks() if loose else line, *filler()]
    return "".join(line + rng.choice(ENDINGS) for line in lines) + blanks()


def test_a_banner_hides_nothing(cli):
    assert cli("risk", CASES / "banner_drops_module.prism", "--exact", "--json").json["exact"] == "1"
    for name, states in ("banner_drops_module", 6), ("banner_syntax_error", 2):
        assert cli("info", CASES / f"{name}.prism", "--json").json["states"] == states


def test_a_label_may_hold_what_begins_a_comment(write):
    text = 'module m x:[0..2]; [] x<2 -> (x\'=x+1); endmodule label "a/*" = x=1; label "b//" = x=2; label "*/" = false;'
    assert vs.load(write("m.prism", text), unsafe='"b//" | "*/"', goal='"a/*"').states == 3


@pytest.mark.parametrize("rest", ["/*/", "/* a // */ /* b", "/* " * 200_000])
def test_an_unclosed_comment_is_refused_with_its_place(write, rest):
    with pytest.raises(vs.InputError, match=r"m.prism:2:\d+: this comment is never closed"):
        vs.load(write("m.prism", f"module m x:[0..1]; endmodule // */\n{rest}\n"), unsafe="x=1")


@pytest.mark.parametrize("path", [RAMP, EXAMPLES / "ford.prism", CASES / "banner_drops_module.prism"], ids=str)
@quick
@given(randoms)
def test_prism(write, path, rng):
    tokens = PRISM_TOKEN.findall(re.sub("//.*", "", path.read_text()))
    assert meaning(vs.load(write("m.prism", spread(tokens, rng, "//", block=True)))) == meaning(vs.load(path))


@pytest.mark.parametrize("path", [RAMP, RAMP.with_suffix(".umb")], ids=str)
@quick
@given(randoms)
def test_rules_and_expressions(path, rng):
    texts = {"unsafe": 'x=3 & !wet | x/2>1.5 => "goal"', "goal": "slow", "spec": 'G ("slow" => F[0,2] wet | x<=1)'}
    texts["unsafe"] = f"!({texts['unsafe']})"
    loose = {role: spread(PRISM_TOKEN.findall(text), rng, "//", block=True) for role, text in texts.items()}
    assert meaning(vs.load(path, **loose)) == meaning(vs.load(path, **texts))


@quick
@given(randoms)
def test_cassandra(write, rng):
    path = EXAMPLES / "doors.pomdp"
    tokens = re.findall(r"[:*]|-(?=\d)|[^\s:*]+", re.sub("#.*", "", path.read_text()))
    models = (vs.load(file, unsafe="reward<=-100") for file in (path, write("m.pomdp", spread(tokens, rng, "#"))))
    assert meaning(next(models)) == meaning(next(models))


@pytest.mark.parametrize("source", [RAMP, EXAMPLES / "ford.prism"], ids=str)
@pytest.mark.parametrize("ours", [True, False])
@quick
@given(randoms)
def test_drn(write, tmp_path, source, ours, rng):
    vs.save(vs.load(source), path := tmp_path / "a.drn")
    text = path.read_text() if ours else re.sub("// .*\n", "", path.read_text())
    changed = padded(text, rng, "//", r"(?= )|(?<=[:,&])|(?=[:,&])", rigid=["time"])
    assert meaning(vs.load(write("b.drn", changed))) == meaning(vs.load(write("a.drn", text)))


@pytest.mark.parametrize("dialect", ["prism", "storm"])
@pytest.mark.parametrize("ours", [True, False])
@quick
@given(randoms)
def test_explicit_files(write, tmp_path, dialect, ours, rng):
    vs.save(vs.load(RAMP), path := tmp_path / "m.tra", dialect=dialect)
    write("m.srew", "# State rewards\n" + f"{vs.load(RAMP).states} 1\n" * (dialect == "prism") + "0 7\n")
    if not ours:
        (tmp_path / "m.tra.json").unlink()
    before = meaning(vs.load(path))
    for name in "m.tra", "m.lab", "m.sta", "m.srew", "m.trew":
        write(name, padded((tmp_path / name).read_text(), rng, "#", r"(?= )|(?<=[:,(])|(?=[:,)])"))
    assert meaning(vs.load(path)) == before


def test_a_comment_does_not_hide_the_kind_of_model(write):
    with pytest.raises(vs.InputError, match="this is a CTMC"):
        vs.load(write("m.tra", "\n# mine\n# Transitions (CTMC)\n1 1\n0 0 1\n"), unsafe="0", initial="0")


def test_a_comment_after_a_label_is_not_taken_for_part_of_it(write, tmp_path):
    vs.save(vs.load(RAMP), path := tmp_path / "m.drn")
    with pytest.raises(vs.InputError, match=r"m.drn:\d+: a comment needs a line of its own"):
        vs.load(write("m.drn", path.read_text().replace(" unsafe", " unsafe// ditch", 1)))


@quick
@given(randoms)
def test_json(write, tmp_path, rng):
    vs.save(vs.load(RAMP), path := tmp_path / "a.json")
    tokens = re.findall(r'"[^"]*"|[][{}:,]|[^][{}:,\s]+', path.read_text())
    text = "".join(token + "".join(rng.choices(" \t\r\n", k=rng.randint(0, 2))) for token in tokens)
    data = json.loads(text)
    data["P"] = dict(rng.sample(list(data["P"].items()), len(data["P"])))
    for changed in text, json.dumps(data):
        assert meaning(vs.load(write("b.json", changed))) == meaning(vs.load(path))


def loosened(text, rng):
    """A table with its rows and columns in another order, spaces round its cells, and empty rows."""
    header, *rows = (line.split(",") for line in text.splitlines())
    order = rng.sample(range(len(header)), len(header))

    def line(cells):
        blank = rng.choice(["", "", " \n", "\n", "," * len(header) + "\n"]).replace("\n", rng.choice(ENDINGS))
        spaced = (" " * rng.randint(0, 2) + cells[i] + rng.choice(["", " ", "\t", "\xa0"]) for i in order)
        return blank + ",".join(spaced) + rng.choice(ENDINGS)

    return "".join(map(line, [header, *rng.sample(rows, len(rows))]))


def or_refusal(read):
    try:
        return meaning(read())
    except vs.InputError:
        return None


@settings(max_examples=100)
@given(seeds, randoms)
def test_tables_of_models(write, seed, rng):
    d = random_description(seed, on_steps=("unsafe", "goal", "terminal"), repeats=True)
    rows = [
        f"{s},{a},{o.target},{o.probability},{o.unsafe},{o.goal},{o.terminal},{s in d.initial},{rng.randint(-3, 3)}"
        for s, a, o in d.listed()
    ]
    text = "\n".join(["state,action,next_state,probability,unsafe,goal,terminal,initial,reward", *rows])
    plain, changed = write("a.csv", text), write("b.csv", loosened(text, rng))
    assert or_refusal(lambda: vs.load(changed)) == or_refusal(lambda: vs.load(plain))


@quick
@given(randoms)
def test_tables_of_shields_and_policies(write, tmp_path, rng):
    lake = vs.load("gym:FrozenLake-v1")
    (shield := vs.synthesise(lake)).save(tmp_path / "a.csv")
    again = vs.load_shield(write("b.csv", loosened((tmp_path / "a.csv").read_text(), rng)), lake)
    assert np.array_equal(again.permitted, shield.permitted)
    text = "\n".join(["state,action,probability", *(f"{s},{a},0.{(s + a) % 4 + 1}" for s, a in np.ndindex(16, 4))])
    policies = [read_policy(lake, write("p.csv", table), "the policy") for table in (text, loosened(text, rng))]
    first, second = ([policy.weights[code] for code in policy.weight.tolist()] for policy in policies)
    assert first == second


@settings(max_examples=150)
@given(randoms, st.booleans(), st.booleans())
def test_logs(write, rng, with_clock, with_gaps):
    rows, starts = [], set()
    for episode in range(rng.randint(1, 4)):
        starts.add(state := rng.randrange(5))
        for step in range(length := rng.randint(1, 6)):
            ends = step + 1 == length and rng.random() < 0.5
            target = rng.randrange(5)
            if not (with_gaps and step and rng.random() < 0.2):
                rows.append(f"{episode},{step},{state},{rng.randrange(2)},{target},{rng.random() < 0.1},{ends}")
            state = target
    text = "\n".join([f"episode,{'step' if with_clock else 'note'},state,action,next_state,unsafe,terminal", *rows])
    plain, changed = write("a.csv", text), write("b.csv", loosened(text, rng))
    found = or_refusal(lambda: vs.learn(changed))
    assert found == or_refusal(lambda: vs.learn(plain))
    if found and not with_gaps:
        inferred = set(map(int, vs.learn(changed).initial_states))
        assert inferred == starts if with_clock else inferred >= starts
