"""A front end with no text at all gets a model, formulas and errors at its own places."""

from fractions import Fraction

import numpy as np
import pytest

import verishield as vs
from verishield.model.mdp import Specification
from verishield.program.builder import Builder
from verishield.program.commands import Assignment, Reward, Update
from verishield.program.expressions import constant
from verishield.program.operators import applied
from verishield.program.source import model_of
from verishield.resources.deadline import Deadline

TANK = """mdp
module tank
  level : [0..4] init 1;
  [fill] level<4 -> 1/3:(level'=level+1) + 2/3:(level'=min(4,level+2));
  [] level>0 -> (level'=level-1);
endmodule
module pump
  worn : bool;
  [fill] !worn -> 0.5:(worn'=true) + 0.5:true;
  [fill] level!=2 -> true;
endmodule
label "unsafe" = level=4 & worn;
rewards "cost" [fill] true : level; endrewards
"""


class Paths:
    """Its places are paths into a tree, and its only conditions are the names of labels."""

    def __init__(self):
        self.labels = {}

    def error(self, at, cause):
        return vs.InputError(f"tank#/{'/'.join(map(str, at or ()))}: {cause}")

    def condition(self, role, text):
        return self.labels[text.strip('"')]


class Sketch:
    """A builder with one variable, and short ways to write expressions."""

    def __init__(self):
        self.paths = Paths()
        self.builder = Builder("tank", self.paths)
        self.level = self.builder.variable(("level",), "level", (0, 4), 1)

    def op(self, op, *operands, at=("expression",)):
        return applied(self.paths, at, op, [constant(x, at) if isinstance(x, int) else x for x in operands])

    def command(self, module, guard, *updates):
        """An update is a probability, and then pairs of a variable and its new value."""
        made = [
            Update(constant(p, None), [Assignment((module, "update", n), v.value, value) for v, value in pairs])
            for n, (p, *pairs) in enumerate(updates)
        ]
        return self.builder.command((module,), module, guard, made)


TRUE = constant(True, None)


def tank(ceiling=4, divisor=None, lazy=False):
    sketch = Sketch()
    builder, level, op, command = sketch.builder, sketch.level, sketch.op, sketch.command
    worn, third, half = builder.variable(("worn",), "worn", None, False), Fraction(1, 3), Fraction(1, 2)
    rises = (third, (level, op("+", level, 1))), (2 * third, (level, op("min", ceiling, op("+", level, 2))))
    fill = command("tank", op("<", level, 4), *rises)
    wet = op(">", level if divisor is None else op("/", 1, op("-", level, divisor), at=("tank", "guard")), 0)
    drain = command("tank", wet, (1, (level, op("-", level, 1))))
    pump = [command("pump", op("!", worn), (half, (worn, TRUE)), (half,)), command("pump", op("!=", level, 2), (1,))]
    builder.action("fill", [[fill], pump])
    builder.action("", [[drain]])
    builder.label(("labels", 0), "unsafe", op("&", op("=", level, 4), worn))
    program = builder.program(rewards={"cost": [Reward("fill", level)]})
    sketch.paths.labels = program.labels
    return model_of(program, Specification("tank", '"unsafe"', None, {}), vs.Limits(), lazy=lazy)


def listing(mdp, states):
    return [{action: mdp.successors(state, action) for action in mdp.actions(state)} for state in states]


def test_it_is_the_model_that_prism_describes(write):
    built, read = tank(), vs.load(write("tank.prism", TANK))
    states = [read.layout.states[s] for s in range(read.states)]
    assert len(states) == 10
    assert built.fingerprint == read.fingerprint
    assert listing(built, states) == listing(tank(lazy=True), states) == listing(read, states)
    assert built.labels == read.labels
    assert np.array_equal(built.reward_sources["cost"](), read.reward_sources["cost"]())
    assert built.source.symbolic(Deadline()).fingerprint == read.source.symbolic(Deadline()).fingerprint
    for engine in "graph", "symbolic":
        ours, theirs = vs.synthesise(built, engine), vs.synthesise(read, engine)
        assert ours.verified
        assert list(map(ours.allowed, states)) == list(map(theirs.allowed, states))


def test_a_rule_can_name_its_variables_and_labels(write):
    rule = 'G (level=3 => X !worn | "deadlock")'
    assert vs.with_spec(tank(), rule).fingerprint == vs.with_spec(vs.load(write("t.prism", TANK)), rule).fingerprint


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"ceiling": 5}, r"tank#/tank/update/1: level would become 5, outside its range \[0..4\], in state \(level=3,"),
        ({"divisor": 2}, r"tank#/tank/guard: division by zero, in state \(level=2,"),
    ],
)
def test_each_engine_names_the_front_ends_own_place(fault, message):
    with pytest.raises(vs.InputError, match=message):
        tank(**fault)
    with pytest.raises(vs.InputError, match=message):
        vs.synthesise(tank(**fault, lazy=True), "symbolic")


def test_a_variable_with_no_start_takes_each_value_that_the_initial_condition_permits():
    sketch = Sketch()
    free = sketch.builder.variable(None, "free", (0, 9), None)
    sketch.builder.action("never", [[sketch.command("m", TRUE, (1,))], []])
    program = sketch.builder.program(sketch.op(">", free, 7))
    mdp = model_of(program, Specification("tank", None, None, {}), vs.Limits())
    assert mdp.initial_states == [{"level": 1, "free": 8}, {"level": 1, "free": 9}]
    assert mdp.layout.terminal.all()


def clash(s):
    s.builder.action("go", [[s.command(module, TRUE, (1, (s.level, s.level)))] for module in "ab"])


def twice(s):
    for module in "ab":
        s.builder.action("go", [[s.command(module, TRUE, (1,))]])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (clash, "#/b/update/0: two parts of the action go assign level"),
        (twice, "#/b: a second action named go"),
        (lambda s: s.command("m", TRUE), "#/m: a command needs an update"),
        (lambda s: s.command("m", s.level, (1,)), "#/m: type error: a guard must be a Boolean"),
        (lambda s: s.command("m", TRUE, (True,)), "#/m: type error: a probability must be a double"),
        (lambda s: s.command("m", TRUE, (1, (s.level, TRUE))), "#/m/update/0: type error: the value assigned to level"),
        (lambda s: s.command("m", TRUE, (1, *[(s.level, s.level)] * 2)), "#/m/update/0: level is assigned twice"),
        (lambda s: s.builder.variable(("v",), "level", None, None), "#/v: level is declared twice"),
        (lambda s: s.builder.variable(("v",), "v", (0, 2**31), 0), "#/v: the range of v does not fit in 32 bits"),
        (lambda s: s.builder.variable(("v",), "v", (1, 0), None), "#/v: v has the empty range"),
        (lambda s: s.builder.label(("l",), "init", TRUE), '#/l: the label "init" already exists'),
        (lambda s: s.op("+", s.level, TRUE), r"#/expression: type error: '\+' takes numbers, but got a Boolean"),
        (lambda s: s.op("sin", s.level), "#/expression: there is no operator sin that takes 1"),
        (lambda s: s.op("+", 1, 2, 3), r"#/expression: there is no operator \+ that takes 3"),
    ],
)
def test_what_the_engines_rely_on_is_checked(mistake, message):
    with pytest.raises(vs.InputError, match=message):
        mistake(Sketch())
