"""Terms as plain text and as LaTeX."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from verishield.theory.kernel.terms import Term

_GREEK = {"alpha": "α", "beta": "β", "delta": "δ", "epsilon": "ε", "eta": "η", "sigma": "σ", "tau": "τ"}
_GREEK |= {"Gamma": "Γ", "Phi": "Φ", "pi": "π"}

_LEVELS = {"forall": 0, "=>": 1, "or": 2, "and": 3, "not": 4, "+": 6, "-": 6, "sum": 6, "product": 6, "*": 7, "/": 7}
_LEVELS |= dict.fromkeys(("=", "<=", "<", ">=", ">"), 5) | {"power": 8}
_ATOM = 9
_INSIDE = {"=>": (2, 1), "not": (_ATOM,), "+": (6, 6), "-": (6, 7), "*": (7, 7), "/": (7, 8), "power": (_ATOM, _ATOM)}
_INSIDE |= {"sum": (6, 7), "product": (6, 7)}
"""The least level at which each argument needs no brackets."""


@dataclass(frozen=True)
class _Dialect:
    forms: Mapping[str, str]
    latex: bool

    def name(self, name: str) -> str:
        stem = name.rstrip("'")
        if not self.latex:
            return _GREEK.get(stem, stem) + name[len(stem) :]
        text = "\\" + stem if stem in _GREEK else stem if len(stem) == 1 else rf"\mathrm{{{stem}}}"
        return text.replace("_", r"\_") + name[len(stem) :]

    def write(self, term: Term, bound: tuple[str, ...] = (), least: int = 0) -> str:
        fraction = isinstance(term.data, Fraction) and (term.data < 0 or term.data.denominator != 1)
        text = self._bare(term, bound)
        return self.forms["()"].format(text) if (6 if fraction else _LEVELS.get(term.op, _ATOM)) < least else text

    def _bare(self, term: Term, bound: tuple[str, ...]) -> str:
        op, data = term.op, term.data
        if isinstance(data, Fraction):
            return str(data)
        if isinstance(data, tuple):
            return self.name(bound[data[0]]) if data[0] < len(bound) else f"#{data[0]}"
        if data is not None and not isinstance(data, Enum):  # a symbol
            arguments = ", ".join(self.write(argument, bound) for argument in term.args)
            return self.name(data.name) + (f"({arguments})" if arguments else "")
        if op in ("and", "or"):
            parts = [self.write(argument, bound, _LEVELS[op]) for argument in term.args]
            return self.forms[op].join(parts) or ("true" if op == "and" else "false")
        if op == "ite" and [argument.data for argument in term.args[1:]] == [1, 0]:
            return f"[{self.write(term.args[0], bound)}]"
        inside = _INSIDE.get(op, (0,) * len(term.args))
        if self.latex and op in ("/", "power"):
            inside = (0 if op == "/" else _ATOM, 0)
        scopes, variable, sort = [bound] * len(term.args), "", ""
        if data is not None:  # the sort that a binder binds
            variable, sort = term.label or "x", self.forms[data.value]
            while variable in bound or variable in {symbol.name for symbol in term.args[-1].symbols}:
                variable += "'"
            scopes[-1] = (variable, *bound)
        return self.forms[op].format(*map(self.write, term.args, scopes, inside), x=self.name(variable), sort=sort)


_SHARED = {"+": "{} + {}", "-": "{} - {}", "=": "{} = {}"}
_PLAIN = _Dialect(
    _SHARED
    | {"()": "({})", "*": "{}·{}", "/": "{}/{}", "power": "{}^{}", "abs": "|{}|", "ite": "(if {} then {} else {})"}
    | {"<": "{} < {}", ">": "{} > {}", "<=": "{} ≤ {}", ">=": "{} ≥ {}"}
    | {"=>": "{} ⇒ {}", "not": "¬{}", "and": " ∧ ", "or": " or "}
    | {"log": "log({})", "ceil_log2": "ceil_log2({})", "sum": "Σ[{x}<{}] {}", "product": "Π[{x}<{}] {}"}
    | {"forall": "∀{x}:{sort}. {}", "Int": "Int", "Real": "Real", "Bool": "Bool"},
    latex=False,
)
_LATEX = _Dialect(
    _SHARED
    | {"()": r"\left({}\right)", "*": r"{} \cdot {}", "/": r"\frac{{{}}}{{{}}}", "power": "{{{}}}^{{{}}}"}
    | {"abs": r"\left|{}\right|", "ite": r"\left(\text{{if }} {} \text{{ then }} {} \text{{ else }} {}\right)"}
    | {"<": "{} < {}", ">": "{} > {}", "<=": r"{} \leq {}", ">=": r"{} \geq {}"}
    | {"=>": r"{} \Rightarrow {}", "not": r"\neg {}", "and": r" \wedge ", "or": r" \vee "}
    | {"log": r"\log\left({}\right)", "ceil_log2": r"\left\lceil\log_2 {}\right\rceil_+"}
    | {"sum": r"\sum_{{{x} < {}}} {}", "product": r"\prod_{{{x} < {}}} {}", "forall": r"\forall {x} \in {sort}.\; {}"}
    | {"Int": r"\mathbb{Z}", "Real": r"\mathbb{R}", "Bool": r"\mathbb{B}"},
    latex=True,
)


def plain(term: Term) -> str:
    return _PLAIN.write(term)


def latex(term: Term) -> str:
    return _LATEX.write(term)
