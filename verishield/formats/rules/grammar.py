"""PRISM's path formulas. As in PRISM, a temporal operator binds more loosely than any other."""

from typing import NamedTuple, override

from verishield.formats.prism.syntax import Node, Parser
from verishield.formats.prism.tokens import END, Tokens

PREFIX, INFIX = ("X", "F", "G"), ("U", "W", "R")
MAX_NESTING = 200


class Bound(NamedTuple):
    """`relation` is "[" for an interval, with two ends, and otherwise a comparison, with one."""

    relation: str
    ends: tuple[Node, ...]


class RuleParser(Parser):
    """A temporal node is (operator, position, operands...), and its bound is kept under its position."""

    def __init__(self, tokens: Tokens, name: str, text: str) -> None:
        super().__init__(tokens, name, text)
        self.bounds: dict[int, Bound] = {}
        self._bare: list[int] = []
        """The prefix operators read so far within the innermost parentheses."""

    def whole_rule(self) -> Node:
        """The text as one formula."""
        if self.items[self.at] in ("P", "Pmax", "Pmin", "A") and "[" in self.items[self.at :]:
            raise self.tokens.error(self.at, "give only the path formula in the brackets; --risk bounds a probability")
        node = self._formula(0)
        self._expect(END)
        return node

    def _formula(self, depth: int) -> Node:
        left = self._expression(1, depth)
        if (operator := self.items[self.at]) not in INFIX:
            return left
        at = self._bounded(depth)
        right = self._expression(1, depth)
        if self.items[self.at] in INFIX:
            raise self.tokens.error(self.at, f"put parentheses round this operator, or round the {operator} before it")
        return operator, at, left, right

    def _bounded(self, depth: int) -> int:
        """Read an operator and its bound."""
        at, relation = self.at, self.items[self.at + 1]
        self.at += 1
        if self.items[at] == "X":
            return at
        if self._accept("["):
            self.bounds[at] = Bound(relation, (self._before(",", depth), self._before("]", depth)))
        elif relation in ("<", "<=", "=", ">=", ">"):
            self.at += 1
            self.bounds[at] = Bound(relation, (self._steps(depth),))
        return at

    def _steps(self, depth: int) -> Node:
        """In `F<=k (a)`, k is not a function."""
        if self.items[self.at] == "(":
            return self._operand(depth)
        if not (self.items[self.at].isidentifier() or self.items[self.at][-1:].isdecimal()):
            raise self._unexpected("a number of steps")
        self.at += 1
        return "atom", self.at - 1

    @override
    def _operand(self, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise self.tokens.error(self.at, f"the rule nests deeper than the limit of {MAX_NESTING}")
        if self._accept("("):
            outer, self._bare = self._bare, []
            inner = self._formula(depth)
            self._expect(")")
            self._bare = outer
            return inner
        if (operator := self.items[self.at]) not in PREFIX:
            return super()._operand(depth)
        at = self._bounded(depth)
        self._bare.append(at)
        first, seen = self.at, len(self._bare)
        operand = self._expression(1, depth)
        if self._bare[seen:] and self._bare[seen] != first and operand[0] != "!":
            cause = f"it is unclear whether the {operator} before reaches over this operator; add parentheses"
            raise self.tokens.error(self._bare[seen], cause)
        return operator, at, operand
