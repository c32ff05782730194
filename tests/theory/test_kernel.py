"""The kernel must say no. Each test is a way of deriving a falsehood, or a check of what a term means."""

import dataclasses
import math
import operator
import random
from fractions import Fraction
from types import SimpleNamespace

import pytest
import sympy

from verishield.theory import expressions
from verishield.theory.kernel import rules
from verishield.theory.kernel.notation import latex, plain
from verishield.theory.kernel.rules import (
    Theorem,
    UnprovedError,
    algebra,
    assume,
    discharge,
    generalise,
    induct,
    logarithm,
    modus_ponens,
    solve,
    split,
    suppose,
    unfold,
)
from verishield.theory.kernel.terms import (
    BOOL,
    INT,
    REAL,
    RuleError,
    Symbol,
    Term,
    all_of,
    eq,
    forall,
    implies,
    ite,
    lift,
    log,
    make,
    product,
    replace,
    substitute,
    total,
    variables,
)
from verishield.theory.tactics import induction, over_terms, show
from verishield.theory.translate import at

x, y = variables("x y", REAL)
i, j, n = variables("i j n", INT)
f = Symbol("f", (INT,), REAL)
FALSE, ZERO = lift(0) > 0, lift(0)


def test_a_theorem_cannot_be_built_edited_or_subclassed():
    true = solve("true", x <= x)
    with pytest.raises(RuleError):
        Theorem(FALSE, (), (), "z3", (), None)
    with pytest.raises(RuleError):
        dataclasses.replace(true, claim=FALSE)
    with pytest.raises(dataclasses.FrozenInstanceError):
        true.claim = FALSE
    for base in Theorem, Term:
        with pytest.raises(RuleError):
            type("Forged", (base,), {})


@pytest.mark.parametrize(
    "use",
    [
        lambda fake: solve("false", FALSE, fake),
        lambda fake: rules.specialise(fake),
        lambda fake: generalise([], fake),
        lambda fake: discharge(x > 0, fake),
        lambda fake: split(fake),
        lambda fake: modus_ponens(discharge(fake.claim, suppose(fake.claim)), fake),
        lambda fake: induct(n, fake.claim, fake, fake),
    ],
)
def test_no_rule_takes_a_look_alike(use):
    with pytest.raises(RuleError, match="not a theorem"):
        use(SimpleNamespace(claim=all_of(FALSE), hypotheses=(), assumptions=()))


@pytest.mark.parametrize(
    "build",
    [
        lambda: x + 0.1,
        lambda: 0 <= x <= 1,
        lambda: implies(x == y, FALSE),
        lambda: x ** Fraction(1, 2),
        lambda: x**y,
        lambda: f(x),
        lambda: f(n / 1),
        lambda: f(i, j),
        lambda: total(x, n, x),
        lambda: total(i, x, i),
        lambda: forall([f(i)], FALSE),
        lambda: replace(f(n), n, Fraction(1, 2)),
        lambda: Symbol("x () Real) (assert false) (declare-fun y", (), REAL),
        lambda: Term("assert", (FALSE,)),
        lambda: Term("number", (), 0.5),
        lambda: Term("forall", (Term("bound", (), (0, INT)) >= 0,), REAL),
        lambda: suppose(x),
        lambda: suppose(forall([x], x > 0).args[0]),
        lambda: forall([y], forall([x], x > y).args[0]),
        lambda: unfold(total(i, n, x**i).args[1]),
        lambda: unfold(log(x)),
    ],
)
def test_ill_formed_terms_are_refused(build):
    with pytest.raises(RuleError):
        build()


@pytest.mark.parametrize(
    "claim",
    [
        FALSE,
        eq(x / x, 1),
        eq(0 / x, 0),
        eq(x / 0, 0),
        eq(ZERO / 0, 0),
        eq(x * (1 / x), 1),
        eq(ZERO**0, 0),
        eq(0**n, 0),
        eq(x**-1 * x, 1),
        eq(lift(1) / 2, 0),
        implies(x > 0, x >= 1),
        implies(eq(2 * (n / 2), n) & eq(n, 1), FALSE),
        eq(n, Symbol("n", (), REAL)()),
        eq(total(i, n, f(i)), total(i, n, f(j))),
        eq(total(i, n, f(i)), product(i, n, f(i))),
        eq(total(i, n, total(j, n, i)), total(i, n, total(j, i, j))),
        eq(total(i, n, i - x), total(i, n, x - i)),
        implies(forall([n], n * n >= n), forall([x], x * x >= x)),
    ],
    ids=plain,
)
def test_z3_does_not_prove(claim):
    with pytest.raises(UnprovedError) as failure:
        solve("false", claim)
    assert failure.value.obligation.status == "refuted"


def test_unknown_is_not_proved():
    cubes = implies(all_of(i > 0, j > 0, n > 0), ~eq(i**3 + j**3, n**3))
    with pytest.raises(UnprovedError) as failure:
        solve("Fermat", cubes, seconds=0.05)
    assert (failure.value.obligation.status, failure.value.exit_status) == ("unknown", 3)


@pytest.mark.parametrize(
    "sides",
    [
        (x / 0, x / 0),
        (1 / (x - x), 0),
        (1 / (1 / ((x + 1) * (x - 1) - x * x + 1)), 0),
        (0**n, 0),
        (x**n * x ** (0 - n), 1),
        (log(x * y), log(x) + log(y)),
        (abs(x), x),
        (n, Symbol("n", (), REAL)()),
        (x + Fraction(1, 10**30), x),
    ],
    ids=str,
)
def test_sympy_does_not_prove(sides):
    with pytest.raises(UnprovedError):
        algebra("false", *sides)


def test_sympy_keeps_the_divisors_that_it_cancels():
    cancelled = algebra("cancel", x / x + 0 * (1 / y), 1)
    assert cancelled.claim.args[0] == all_of(~eq(x, 0), ~eq(y, 0))
    with pytest.raises(UnprovedError):
        solve("false", FALSE, generalise([x, y], cancelled)(0, 0), generalise([x], algebra("zero", 0 / x, 0))(0))


def test_definitions_say_nothing_outside_their_domains():
    adds, under = logarithm()
    powers = [unfold(ZERO**k) for k in (-1, 0, 1)] + [unfold(ZERO ** (lift(-1) + 1))]
    sums = [unfold(total(i, k, 1)) for k in (-1, 0, lift(-1) + 1, 17)]
    ceilings = [unfold(make("ceil_log2", k)) for k in (-1, 0, 1, 2)]
    with pytest.raises(UnprovedError, match="refuted"):
        solve("false", FALSE, adds(0, 2), adds(-1, -1), adds(1, 1), under(0), under(-1), *powers, *sums, *ceilings)


@pytest.mark.parametrize("given", [suppose(x > 0), assume("positive", "", x > 0), suppose(forall([y], y * y + x > 0))])
def test_a_constrained_variable_is_not_generalised(given):
    with pytest.raises(RuleError, match="cannot generalise x"):
        generalise([x], solve("same", given.claim, given))


def test_an_assumption_is_never_discharged():
    assert [each.name for each in discharge(FALSE, assume("absurd", "", FALSE)).assumptions] == ["absurd"]


def test_hypotheses_are_inherited_until_discharged():
    both = solve("sum", x + y > 0, suppose(x > 0), suppose(y > 0))
    assert discharge(x > 0, both).hypotheses == (y > 0,)
    assert modus_ponens(discharge(x > 0, both), suppose(x > 0)).hypotheses == (y > 0, x > 0)
    with pytest.raises(RuleError):
        modus_ponens(discharge(x > 0, both), suppose(x >= 0))
    with pytest.raises(RuleError):
        split(suppose((x > 0) | FALSE))


def test_instantiation_does_not_capture():
    instance = suppose(forall([x], ~forall([y], eq(x, y))))(y).claim
    assert instance == ~forall([x], eq(y, x))
    assert plain(instance) == "¬(∀y':Real. y = y')"
    nested = substitute(total(i, n, f(i)), {f: ([j], total(i, j, i * j))})
    assert nested == total(j, n, total(i, j, i * j))


def test_a_fact_about_integers_is_not_instantiated_at_a_real():
    gap = show("no integer between", forall([n], (n <= 0) | (n >= 1)))
    for value in Fraction(1, 2), x, n / 2:
        with pytest.raises(RuleError):
            gap(value)


def step_for(claim, following, variable=n):
    return show("step", forall([variable], implies(variable >= 0, implies(claim, following))))


def test_induction_checks_its_premises():
    claim = n <= 0
    base = solve("base", ZERO <= 0)
    with pytest.raises(RuleError, match="step must be"):
        induct(n, claim, base, step_for(claim, claim))
    even = ~eq(n, 1)
    with pytest.raises(RuleError, match="step must be"):
        induct(n, even, solve("base", ~eq(0, 1)), step_for(even, ~eq(n + 2, 1)))
    with pytest.raises(RuleError, match="base must be"):
        induct(n, n >= 1, solve("base", lift(1) >= 1), step_for(n >= 1, n + 1 >= 1))
    half = ~eq(2 * x, 1)
    with pytest.raises(RuleError, match="integer"):
        induct(x, half, solve("base", replace(half, x, 0)), step_for(half, replace(half, x, x + 1), x))


def test_induction_says_nothing_below_zero():
    with pytest.raises(UnprovedError):
        solve("false", FALSE, induction("natural", n, n >= 0)(-1))


def test_induction_over_the_terms_of_a_sum():
    assert over_terms("Gauss", i, n, eq(2 * total(i, n, i), n * (n - 1)), suppose(n >= 0)).hypotheses == (n >= 0,)
    with pytest.raises(UnprovedError, match="step"):
        over_terms("wrong", i, n, eq(2 * total(i, n, i), n * (n + 1)), suppose(n >= 0))
    with pytest.raises(UnprovedError):
        over_terms("no size", i, n, eq(total(i, n, 1), n))
    with pytest.raises(RuleError, match="cannot generalise i"):
        over_terms("one term only", i, n, total(i, n, f(i)) >= 0, suppose(f(i) >= 0), suppose(n >= 0))


def random_term(rng, depth):
    """A term, and independently its value as a function of the variables. Indices are reused, so they shadow."""
    kind = rng.choice(["number", "variable"] if depth == 0 else ["field", "field", "binder", "binder", "power", "ite"])
    if kind == "number":
        number = Fraction(rng.randint(-3, 3), rng.randint(1, 2))
        return lift(number), lambda env: number
    if kind == "variable":
        variable = rng.choice([x, i, j])
        return variable, lambda env: env[variable]
    (left, one), (right, two) = random_term(rng, depth - 1), random_term(rng, depth - 1)
    if kind == "field":
        op = rng.choice([operator.add, operator.sub, operator.mul, lambda p, q: p / (abs(q) + Fraction(1))])
        return op(left, right), lambda env: op(one(env), two(env))
    if kind == "ite":
        return ite(left < right, left, right), lambda env: min(one(env), two(env))
    count = rng.choice([i, j, lift(0), lift(2)])
    if kind == "power":
        return left**count, lambda env: one(env) ** env[count]
    index, (binder, fold) = rng.choice([i, j]), rng.choice([(total, sum), (product, math.prod)])
    return binder(index, count, left), lambda env: fold(one({**env, index: k}) for k in range(env[count]))


@pytest.mark.parametrize("seed", range(40))
def test_substitution_and_encoding_agree_with_python(seed):
    term, value = random_term(random.Random(seed), 4)
    # i becomes j, under binders that are themselves named j.
    ground = replace(replace(replace(term, i, j), x, Fraction(-3, 2)), j, 3)
    expected = value({x: Fraction(-3, 2), i: 3, j: 3, lift(0): 0, lift(2): 2})
    assert solve("value", eq(ground, expected)).obligation.status == "proved"
    with pytest.raises(UnprovedError):
        solve("another value", ~eq(ground, expected))


@pytest.mark.parametrize("formula", expressions.FORMULAS, ids=lambda formula: formula.name)
def test_translation_keeps_a_formula_or_refuses_it(formula):
    arguments = [Symbol(symbol.name, (), INT if symbol.is_integer else REAL)() for symbol in formula.arguments]
    if formula.expression.has(sympy.floor, sympy.binomial):
        with pytest.raises(RuleError, match="no exact counterpart"):
            at(formula, *arguments)
        return
    back = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "power": operator.pow}
    back |= {"log": sympy.log, "ceil_log2": expressions.ceil_log2, "=": sympy.Eq}
    back["ite"] = lambda condition, then, otherwise: sympy.Piecewise((then, condition), (otherwise, True))

    def value(term, point):
        if term.op in back:
            return back[term.op](*(value(part, point) for part in term.args))
        return sympy.Rational(term.data) if term.op == "number" else point[formula.arguments[arguments.index(term)]]

    point = {s: sympy.Rational(k + 3, 1 if s.is_integer else 13) for k, s in enumerate(formula.arguments)}
    assert sympy.expand(value(at(formula, *arguments), point) - formula.expression.subs(point)) == 0


def test_notation_keeps_the_brackets_that_matter():
    (p,) = variables("p", BOOL)
    assert plain((x - (y - 1)) / (x * y) * (x + 1) ** (n + 1)) == "(x - (y - 1))/(x·y)·(x + 1)^(n + 1)"
    assert plain(implies(implies(p, p), (p | p) & ~p)) == "(p ⇒ p) ⇒ (p or p) ∧ ¬p"
    assert plain(total(i, n, f(i) + 1) * 2) == "(Σ[i<n] (f(i) + 1))·2"
    assert latex((x / 2) ** n <= total(i, n, f(i))) == r"{\left(\frac{x}{2}\right)}^{n} \leq \sum_{i < n} f(i)"
