"""Cubes: conjunctions of bounds on linear forms, such as `gap - 2*v <= 3 & v <= 5`.

The bounds come from the model's own formulas, so a cube can relate variables. What is not linear, such as a
remainder or a product, is an atom of the forms like any variable.
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import floor, gcd, lcm
from typing import Any

from verishield.model.notation import smtlib
from verishield.model.terms import BOOL, Term, Values, all_of, const, make, subterms
from verishield.model.valuations import Variable

Number = int | Fraction
Form = tuple[tuple[Term, int], ...]
"""Integer atoms and their coefficients, in a fixed order."""
Cube = dict[Form, int]
"""An upper bound on each form."""
Linear = dict[Term, Number]
"""Coefficients. The constant is that of ONE."""

ONE = const(1)
FEW = 32
"""A part that is not linear is split into cases if it has no more than these."""


def combined(*parts: tuple[Number, Mapping[Term, Number]]) -> Linear:
    """A weighted sum."""
    total: Linear = {}
    for weight, linear in parts:
        for atom, coefficient in linear.items():
            total[atom] = total.get(atom, 0) + weight * coefficient
    return {atom: coefficient for atom, coefficient in total.items() if coefficient}


def _order(atom: Term) -> tuple[int, str]:
    return (atom.value, "") if atom.op == "var" else (1 << 30, smtlib(atom))


def _integral(linear: Linear) -> tuple[Form, Number]:
    """The coprime form, and the positive factor that gives `linear` from it, but for the constant."""
    atoms = sorted((atom for atom in linear if atom is not ONE), key=_order)
    top, bottom = gcd(*[linear[a].numerator for a in atoms]), lcm(*[linear[a].denominator for a in atoms])
    form = tuple([(atom, linear[atom] * bottom // top) for atom in atoms])
    return form, top if bottom == 1 else Fraction(top, bottom)


def restrict(cube: Cube, linear: Linear, strict: bool = False) -> None:
    """Add `linear <= 0`, or `linear < 0`. A constant adds nothing."""
    form, scale = _integral(linear)
    if form:
        bound, rest = divmod(-linear.get(ONE, 0), scale)
        bound -= strict and not rest
        cube[form] = min(bound, cube.get(form, bound))


def sum_term(form: Sequence[tuple[Term, int]], constant: int = 0) -> Term:
    """A form plus a constant, as a person would write it."""
    total = None
    for atom, coefficient in sorted([*form, (ONE, constant)], key=lambda pair: pair[1] < 0):
        if coefficient:
            size = abs(coefficient) if total else coefficient
            part = atom if size == 1 else make("*", const(size), atom)
            total = make("+" if coefficient > 0 else "-", total, part) if total else part
    return total or const(0)


def quotient(form: Sequence[tuple[Term, int]], constant: int, divisor: int) -> Term:
    """(form + constant) / divisor, rounded down."""
    top = sum_term(form, constant)
    return top if divisor == 1 else make("floor", make("/", make("real", top), const(Fraction(divisor))))


def form_value(form: Iterable[tuple[Term, Number]], at: Values) -> Any:
    """A weighted sum's value in a state."""
    return sum([coefficient * at[atom] for atom, coefficient in form])


def opposite(form: Form) -> Form:
    """The form with its signs changed."""
    return tuple([(atom, -coefficient) for atom, coefficient in form])


def includes(outer: Cube, inner: Cube) -> bool:
    """Whether the bounds alone show that one cube holds the other."""
    return all(form in inner and inner[form] <= bound for form, bound in outer.items())


def span(form: Form, variables: Sequence[Variable]) -> tuple[int, int] | None:
    """The least and greatest value of a form whose atoms are all variables."""
    if any(atom.op != "var" for atom, _ in form):
        return None
    ends = [sorted((c * variables[atom.value].low, c * variables[atom.value].high)) for atom, c in form]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def cube_term(cube: Cube, variables: Sequence[Variable]) -> Term:
    """A cube as a formula that reads well."""
    parts = []
    for form in sorted(cube, key=lambda form: (len(form), [(_order(atom), c) for atom, c in form])):
        bound, ends = cube[form], span(form, variables)
        pinned = cube.get(opposite(form)) == -bound or (len(form) == 1 and ends is not None and ends[0] == bound)
        flipped = form[0][1] < 0
        if flipped:
            form, bound = opposite(form), -bound
        left, right = sum_term([p for p in form if p[1] > 0]), sum_term([p for p in opposite(form) if p[1] > 0], bound)
        parts.append(make("=", left, right) if pinned else make("<=", *((right, left) if flipped else (left, right))))
    return all_of(parts)


class Implicant:
    """Gathers a cube around one state, throughout which some formulas keep the values that they have there."""

    def __init__(self, at: Values, variables: Sequence[Variable]) -> None:
        self.at, self.variables, self.cube = at, variables, Cube()
        self._kept: set[Term] = set()
        self._linear: dict[Term, Linear] = {}

    def keep(self, term: Term) -> None:
        """Narrow the cube until a formula is constant on it."""
        if term in self._kept:
            return
        self._kept.add(term)
        op, args, value = term.op, term.args, self.at[term]
        if op in ("&", "|") and value == (op == "|"):
            deciding = [arg for arg in args if self.at[arg] == value]
            args = (min(deciding, key=lambda arg: (arg not in self._kept, arg.size)),)
        elif op == "?":
            args = args[0], args[1 if self.at[args[0]] else 2]
        elif args and args[0].sort != BOOL:
            left, right = self.at[args[0]], self.at[args[1]]
            if op == "=":
                sides = [args, args[::-1]] if value else [args if left < right else args[::-1]]
            else:
                sides = [args if value else args[::-1]]
            for below, above in sides:
                self._ordered(below, above, strict=value == (op == "<"))
            return
        for arg in args:
            self.keep(arg)

    def _ordered(self, below: Term, above: Term, strict: bool = False) -> None:
        restrict(self.cube, combined((1, self.linear(below)), (-1, self.linear(above))), strict)

    def linear(self, term: Term) -> Linear:
        """A number as a linear function, which it equals throughout the cube."""
        if term not in self._linear:
            self._linear[term] = self._linearised(term)
        return self._linear[term]

    def _linearised(self, term: Term) -> Linear:
        op, args = term.op, term.args
        if not args:
            return {term: 1} if op == "var" else {ONE: term.value}
        if op == "?":
            self.keep(args[0])
            return self.linear(args[1 if self.at[args[0]] else 2])
        if op in ("min", "max"):
            ordered = sorted(args, key=self.at.__getitem__)
            self._ordered(ordered[0], ordered[1])
            return self.linear(ordered[op == "max"])
        left = self.linear(args[0])
        if op in ("+", "-"):
            return combined((1, left), (1 if op == "+" else -1, self.linear(args[1])))
        if op == "*":
            return self._product(left, self.linear(args[1]))
        if op == "/":
            divisor = self._pinned(self.linear(args[1]))
            return combined((1 / Fraction(divisor), left)) if divisor else {}
        if op == "mod":
            modulus = int(self._pinned(self.linear(args[1])))
            return self._remainder(left, modulus) if modulus > 0 else {}
        return self._floor(left) if op == "floor" else left

    def _pinned(self, linear: Linear) -> Number:
        value: Number = form_value(linear.items(), self.at)
        for sign in 1, -1:
            restrict(self.cube, combined((sign, linear), (-sign * value, {ONE: 1})))
        return value

    def _width(self, linear: Linear) -> float:
        """How far a linear function can vary, as far as that is plain."""
        return sum([abs(float(c)) * self._atom_width(atom) for atom, c in linear.items() if atom is not ONE])

    def _atom_width(self, atom: Term) -> int:
        if atom.op == "mod":
            return int(atom.args[1].value) - 1
        read = [self.variables[part.value] for part in subterms([atom]) if part.op == "var"]
        return sum(v.high - v.low for v in read)

    def _product(self, left: Linear, right: Linear) -> Linear:
        narrow, wide = sorted((left, right), key=lambda f: self._width(dict(_integral(f)[0])))
        (form, scale), (other, other_scale) = _integral(narrow), _integral(wide)
        if self._width(dict(form)) <= FEW:
            return combined((self._pinned(narrow), wide))
        atom = make("*", sum_term(form), sum_term(other))
        return combined(
            (scale * other_scale, {atom: 1}), (narrow.get(ONE, 0), wide), (wide.get(ONE, 0) * scale, dict(form))
        )

    def _pinned_floor(self, linear: Linear) -> int:
        whole: int = floor(form_value(linear.items(), self.at))
        restrict(self.cube, combined((whole, {ONE: 1}), (-1, linear)))
        restrict(self.cube, combined((-whole - 1, {ONE: 1}), (1, linear)), strict=True)
        return whole

    def _floor(self, linear: Linear) -> Linear:
        divisor = lcm(*[coefficient.denominator for coefficient in linear.values()])
        if divisor == 1:
            return linear
        if self._width(linear) <= FEW:
            return {ONE: self._pinned_floor(linear)}
        form = [(atom, int(linear[atom] * divisor)) for atom, _ in _integral(linear)[0]]
        whole, rest = divmod(int(linear.get(ONE, 0) * divisor), divisor)
        return {quotient(form, rest, divisor): 1, ONE: whole}

    def _remainder(self, linear: Linear, modulus: int) -> Linear:
        if self._width(linear) > 4 * modulus:  # one atom serves for every shift of the same form
            form = [(atom, int(linear[atom]) % modulus) for atom, _ in _integral(linear)[0]]
            linear = combined((1, {make("mod", sum_term(form), const(modulus)): 1}), (linear.get(ONE, 0), {ONE: 1}))
        turns = self._pinned_floor(combined((Fraction(1, modulus), linear)))
        return combined((1, linear), (-turns * modulus, {ONE: 1}))


def implicant(formula: Term, at: Values, variables: Sequence[Variable]) -> Cube:
    """A cube that holds the state and lies within a formula that is true there."""
    gathered = Implicant(at, variables)
    gathered.keep(formula)
    spans = {form: span(form, variables) for form in gathered.cube}
    return {form: gathered.cube[form] for form, ends in spans.items() if not ends or gathered.cube[form] < ends[1]}


def simplest_last(cube: Cube) -> list[Form]:
    """The forms in the order in which one would rather be rid of them."""
    return sorted(cube, key=lambda form: (-sum(a.size * abs(c) for a, c in form), [(_order(a), c) for a, c in form]))
