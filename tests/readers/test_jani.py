"""JANI against the PRISM reader, against Storm, and against the benchmark set's answers."""

import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from known_models import OUTSIDE, answers
from random_programs import programs

import verishield as vs


def op(name, *operands):
    return {"op": name, **dict(zip(("left", "right") if len(operands) == 2 else ("exp",), operands, strict=True))}


def variable(name, high=9, start=0, **more):
    bounded = {"kind": "bounded", "base": "int", "lower-bound": 0, "upper-bound": high}
    return {"name": name, "type": bounded, "initial-value": start} | more


def edge(*assignments, action=None, guard=True, source="l", target="l"):
    writes = [
        {"ref": ref, "value": value, "index": index} for ref, value, index in ((*each, 0)[:3] for each in assignments)
    ]
    made = {"location": source, "guard": {"exp": guard}, "destinations": [{"location": target, "assignments": writes}]}
    return made | ({"action": action} if action else {})


def automaton(name, *edges, locations=("l",), **more):
    places = [place if isinstance(place, dict) else {"name": place} for place in locations]
    return {"name": name, "locations": places, "initial-locations": [places[0]["name"]], "edges": list(edges)} | more


def network(*automata, syncs=(), **more):
    elements = [{"automaton": each["name"]} for each in automata]
    vectors = [{"synchronise": list(vector), "result": result} for result, *vector in syncs]
    model = {"jani-version": 1, "name": "m", "type": "mdp", "actions": [{"name": name} for name in ("a", "b", "c")]}
    model |= {"variables": [variable("x"), variable("y")], "automata": list(automata)}
    return model | {"system": {"elements": elements, "syncs": vectors}} | more


@pytest.fixture
def load(write):
    return lambda model, *more, **options: vs.load(
        write("m.jani", json.dumps(model)), *more, **{"cut_off": False} | options
    )


def after(mdp, action):
    return {str(state): p for state, p in mdp.successors(mdp.initial_states[0], action).items()}


def states(mdp, paid):
    names, rewards = [tuple(sorted(mdp.layout.states[s].items())) for s in range(mdp.states)], mdp.rewards("r") * paid
    found = {}
    for s, name in enumerate(names):
        choices = [
            (
                "" if mdp.layout.terminal[s] else round(rewards[mdp.branch_start[c]], 9),
                sorted((names[t], round(float(p) + 1e-12 / 7, 10)) for t, p in mdp.distribution(c).items()),
            )
            for c in mdp.layout.choices(s)
        ]
        found[name] = sorted(choices), s in mdp.initial, bool(mdp.goal[s])
    return found


@settings(max_examples=60)
@given(programs())
def test_a_program_that_storm_translates_is_the_same_model(write, text):
    stormpy = pytest.importorskip("stormpy")
    path = write("random.prism", text)
    translated = stormpy.parse_prism_program(str(path), simplify=False).to_jani([])[0]
    jani = write("random.jani", str(translated))
    paid = "module three" not in text  # in a renamed module, Storm's translation renames a reward's formula too
    assert states(vs.load(jani, cut_off=False), paid) == states(vs.load(path, cut_off=False), paid)
    assert vs.load(jani).unsafe.sum() == vs.load(path).unsafe.sum()


@pytest.mark.parametrize("known", answers(OUTSIDE / "public/jani", "small"))
def test_the_benchmark_sets_answers(known):
    constants = dict(item.split("=") for item in known["const"].split(",") if item)
    mdp = vs.load(known["path"], constants, unsafe=known["unsafe"])
    assert mdp.listed().states == known["states"]
    if "min_risk" in known:
        bounds = vs.risk(mdp)
        assert bounds.lower * (1 - 1e-6) <= known["min_risk"] <= bounds.upper * (1 + 1e-6)
    else:
        assert vs.audit(mdp).worst_case.upper == pytest.approx(known["max_risk"], rel=1e-5)


def test_a_value_is_passed_through_a_transient_variable_at_a_higher_index(load):
    sender = automaton("s", edge(("wire", 3), ("x", 1), action="a"), edge(("wire", 5), action="a"))
    receiver = automaton("r", edge(("y", op("+", "wire", "x"), 1), action="b"))
    shared = [variable("x"), variable("y"), variable("wire", transient=True)]
    mdp = load(network(sender, receiver, syncs=[("c", "a", "b")], variables=shared))
    assert sorted(key for action in mdp.actions("x=0,y=0") for key in after(mdp, action)) == ["(x=0,y=5)", "(x=1,y=4)"]
    assert all(action.startswith("c@") for action in mdp.actions("x=0,y=0"))


def test_one_index_reads_the_old_state_and_a_higher_one_the_new(load):
    swap = edge(("x", "y"), ("y", "x"), ("x", op("min", 9, op("*", "x", 2)), 7))
    mdp = load(network(automaton("m", swap), variables=[variable("x", start=1), variable("y", start=4)]))
    assert after(mdp, "m.1") == {"(x=8,y=1)": 1}


def test_two_values_at_once_are_an_error_only_where_they_meet(load):
    def clash(guard):
        parts = (
            automaton("m", edge(("x", 1), action="a")),
            automaton("n", edge(("x", 2), action="a", guard=guard), edge(action="a")),
        )
        return load(network(*parts, syncs=[("a", "a", "a")]))

    assert clash(op("=", "y", 1)).states == 2
    with pytest.raises(vs.InputError, match=r"automata\['n'\].edges\[0\].*x is given two values at once, in state"):
        clash(True)


def test_vectors_decide_what_is_enabled_and_name_the_actions(load):
    one, two = (
        automaton("m", edge(("x", 1), action="a"), edge(("x", 2), action="b")),
        automaton("n", edge(("y", 1), action="a")),
    )
    assert load(network(one, two, syncs=[("c", "a", "a"), ("c", "a", None), (None, None, "a")])).actions("x=0,y=0") == (
        "c",
        "c#2",
        "a",
    )
    enabled = network(one, two, syncs=[("b", "b", "b")])
    assert load(enabled).states == 1
    enabled["system"]["elements"][1]["input-enable"] = ["b"]
    assert after(load(enabled), "b") == {"(x=2,y=0)": 1}


def test_locations_copies_and_transient_values_can_be_named(load):
    hot = {"name": "hot", "transient-values": [{"ref": "burning", "value": op(">", "n", 0)}]}
    burner = automaton(
        "oven",
        edge(("n", 1), source="cold", target="hot"),
        locations=["cold", hot],
        variables=[variable("n"), {"name": "burning", "type": "bool", "transient": True, "initial-value": False}],
    )
    model = network(burner, variables=[])
    model["system"]["elements"] *= 2
    assert str(load(model).initial_states[0]) == "(oven_1_n=0,oven_1=0,oven_2_n=0,oven_2=0)"
    for words in "oven_2_burning", "oven_2=oven_2_hot":
        assert vs.synthesise(load(model, unsafe=words)).why("oven_1_n=0,oven_1=0,oven_2_n=0,oven_2=0", "oven_2.1")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (op("abs", op("-", "x", 5)), 3),
        (op("+", op("sgn", op("-", "x", 5)), op("sgn", "x")), 0),
        (op("+", 3, op("trc", op("/", -5, "x"))), 1),
        (op("ceil", op("log", 9, "x")), 4),
        (op("%", op("pow", "x", 3), 5), 3),
        ({"op": "ite", "if": op("⇒", op("≥", "x", 2), op("¬", op("≠", "x", 2))), "then": 7, "else": 1}, 7),
        ({"op": "call", "function": "twice", "args": [op("+", "y", 1)]}, 4),
        (op("floor", op("*", 0.1, 30)), 3),
    ],
)
def test_operators(load, expression, value):
    twice = {
        "name": "twice",
        "type": "int",
        "parameters": [{"name": "y", "type": "int"}],
        "body": op("+", op("*", 2, "y"), "x"),
    }
    model = network(automaton("m", edge(("y", expression), guard=op("=", "y", 0))), functions=[twice])
    model["variables"][0]["initial-value"] = 2
    assert after(load(model), "m.1") == {f"(x=2,y={value})": 1}


def test_each_edge_pays_its_own_reward(load):
    coin = edge(action="a", guard=op("=", "x", 0))
    coin["destinations"] = [
        {
            "location": "l",
            "probability": {"exp": p},
            "assignments": [{"ref": "cost", "value": paid}, {"ref": "x", "value": x}],
        }
        for p, paid, x in ((0.25, 8, 1), (0.75, 0, 2))
    ]
    cost = {"name": "cost", "type": "real", "transient": True, "initial-value": 0}
    mdp = load(
        network(
            automaton("m", coin, edge(("cost", 5), ("x", 0), action="a")),
            syncs=[("a", "a")],
            variables=[variable("x"), cost],
        )
    )
    paid = {
        (s, mdp.layout.action_name(c)): mdp.rewards("cost")[mdp.branch_start[c]]
        for s in (0, 1)
        for c in mdp.layout.choices(s)
    }
    assert paid == {(0, "a@m.1"): 2, (0, "a@m.2"): 5, (1, "a"): 5}
    assert after(mdp, "a@m.1") == {"(x=1)": Fraction(1, 4), "(x=2)": Fraction(3, 4)}


def test_a_property_names_its_target_and_only_plain_reachability_does(load):
    def asked(name, path):
        return {
            "name": name,
            "expression": {"op": "filter", "fun": "max", "states": {"op": "initial"}, "values": op("Pmax", path)},
        }

    reach = op("F", op("=", "x", 1))
    properties = [
        asked("hit", reach),
        asked("soon", reach | {"step-bounds": {"upper": 3}}),
        asked("if", op("U", op("=", "y", 0), True)),
    ]
    model = network(automaton("m", edge(("x", 1))), properties=properties)
    assert load(model, unsafe="hit").unsafe.tolist() == [False, True]
    for name in "soon", "if":
        with pytest.raises(vs.InputError, match=f"the property {name} names no set of states"):
            load(model, unsafe=name)
    with pytest.raises(vs.InputError, match="the property Unsafe names no set"):
        load(model | {"properties": [asked("Unsafe", op("G", True))]}, unsafe="x=1")


PLAIN = network(automaton("m", edge(("x", 1))))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"type": "ctmc"}, "the model type ctmc is not supported"),
        ({"jani-version": 2}, "only version 1"),
        ({"datatypes": []}, '"datatypes" is not supported'),
        ({"variables": [{"name": "x", "type": "clock"}]}, r"variables\['x'\].type: the type clock is not supported"),
        ({"variables": [{"name": "x", "type": {"kind": "array", "base": "int"}}]}, "the type array"),
        ({"variables": [{"name": "x", "type": "real", "initial-value": 0}]}, "unless it is transient"),
        ({"variables": [variable("x"), variable("x")]}, "x is declared twice"),
        ({"variables": [variable("y")]}, "x is not a variable"),
        ({"variables": [variable("x", high=0)]}, r"would become 1, outside its range \[0..0\], in state \(x=0\)"),
        ({"constants": [{"name": "N", "type": "int"}]}, "undefined constant N; set it with --const N="),
        ({"automata": [automaton("m", edge() | {"rate": {"exp": 1}})]}, r"automata\['m'\].edges\[0\]: \"rate\" is not"),
        ({"automata": [automaton("m", edge(target="k"))]}, "unknown location k"),
        ({"automata": [automaton("m", edge(action="z"))]}, "the action z is not declared"),
        ({"automata": [automaton("m", edge(guard=op("sin", 1)))]}, "the operator sin is not supported"),
        ({"automata": [automaton("m", edge(guard="z"))]}, r"guard.exp: unknown name z"),
        ({"automata": [automaton("m", edge(guard=3))]}, "must be a Boolean"),
        ({"automata": [automaton("m", edge(("x", {"distribution": "Bernoulli", "args": [0.5]})))]}, "sampling"),
        ({"automata": {}}, "expected an array"),
        (
            {"system": {"elements": [{"automaton": "m"}], "syncs": [{"synchronise": ["a", "a"]}]}},
            "each of the 1 automata",
        ),
        ({"restrict-initial": {"exp": op("=", "x", 3)}}, "no state satisfies"),
    ],
)
def test_the_rest_is_refused_by_name(load, change, cause):
    with pytest.raises(vs.InputError, match=f"m.jani.*{cause}"):
        load(PLAIN | change)


def test_recursion_and_bad_json_are_refused(load, write):
    again = {"op": "call", "function": "f", "args": []}
    with pytest.raises(vs.InputError, match="f calls itself"):
        load(
            network(
                automaton("m", edge(guard=again)),
                functions=[{"name": "f", "type": "bool", "parameters": [], "body": again}],
            )
        )
    for text, cause in (
        ('{"type": }', "m.jani:1:10: this is not JSON"),
        ('{"type": 1, "type": 2}', "two members"),
        ("[" * 10**6, "deeply"),
    ):
        with pytest.raises(vs.InputError, match=cause):
            vs.load(write("m.jani", text))


def test_every_engine_and_command_takes_it(cli, write, tmp_path):
    path = write("m.jani", "\ufeff" + json.dumps(network(automaton("m", edge(("x", 1)), edge(("y", 1))))))
    for command in (
        ["shield", "--engine", "symbolic"],
        ["risk"],
        ["report", "-o", tmp_path / "r.html"],
        ["shield", "--spec", "G y<2"],
    ):
        assert cli(command[0], path, "--unsafe", "x=1", *command[1:]).status == 0


MODULES = "mdp\n" + "".join(
    f"module {name} {own}:[0..1]; [a] {own}=0 -> ({own}'=1); [{label}] {own}=1 -> ({own}'=0); endmodule\n"
    for name, own, label in (("M", "x", "b"), ("N", "y", "b"), ("O", "z", "c"))
)


@pytest.mark.parametrize(
    "system",
    [
        "M || N || O",
        "M ||| N ||| O",
        "(M |[a]| N) ||| O",
        "(M |[b]| N) || O",
        "M/{a} || N || O",
        "M || (N{a<-c} |[c]| O)",
        "(M ||| N) || O{c<-b}",
    ],
)
def test_prisms_system_is_composed_as_storm_does(write, system):
    stormpy = pytest.importorskip("stormpy")
    path = write("s.prism", f"{MODULES}system {system} endsystem")
    theirs = stormpy.build_symbolic_model(stormpy.parse_prism_program(str(path)))
    assert list(vs.load(path, cut_off=False).counts().values()) == [
        theirs.nr_states,
        theirs.nr_choices,
        theirs.nr_transitions,
    ]


def test_a_system_binds_as_prisms_does_and_uses_each_module_once(write):
    def load(text):
        return vs.load(write("s.prism", MODULES + text), cut_off=False)

    assert load("system M || N ||| O endsystem").fingerprint == load("system M || (N ||| O) endsystem").fingerprint
    assert load('system "all" "two" ||| O endsystem system "two" M || N endsystem').actions("x=0,y=0,z=0") == (
        "a",
        "a#2",
    )
    for text, cause in ("M || N", "O is not in the system"), ("M || N || O || M", "twice"), ("M | N", r"expected \|\|"):
        with pytest.raises(vs.InputError, match=cause):
            load(f"system {text} endsystem")
