"""A rule in negation normal form, with two temporal operators. Only a safety rule has one.

    a U[l,h] b:  b holds at some step in l..h, and a at every step before that one. h is finite.
    a R[l,h] b:  !(!a U[l,h] !b). h may be infinite.

X b is true U[1,1] b; F b is true U b; G b is false R b; a W b is b R (a | b).
"""

from dataclasses import dataclass
from math import inf

from verishield.errors import InputError, UndecidedError
from verishield.formats.prism.scope import Scope
from verishield.formats.prism.syntax import Node
from verishield.formats.rules.grammar import INFIX, MAX_NESTING, PREFIX, RuleParser
from verishield.program.expressions import BOOL, INT, Expression

MAX_STEPS = 100_000
"""The largest bound on a temporal operator."""
MAX_ATOMS = 1000

_DUAL = {"&": "|", "|": "&", "U": "R", "R": "U"}


@dataclass(frozen=True, eq=False)
class Formula:
    """`op` is "&", "|", "U", "R", or "atom": atom number `atom` has the value `value`. Equals are one object."""

    op: str
    operands: tuple[Formula, ...] = ()
    low: int = 0
    high: float = inf
    atom: int = 0
    value: bool = True


TRUE, FALSE = Formula("&"), Formula("|")


class Rule:
    """A parsed rule. Its atoms are its largest parts that have no temporal operator."""

    def __init__(self, scope: Scope, role: str, text: str) -> None:
        self._scope, self._parser = scope, RuleParser(scope.tokens, role, text)
        self.atoms: list[Expression] = []
        self.places: list[int] = []
        self._numbers: dict[object, int] = {}
        self._made: dict[object, Formula] = {}
        self._normal_forms: dict[tuple[int, bool], Formula] = {}
        self._temporal: set[int] = set()
        tree = self._parser.whole_rule()
        if not self._mark(tree, 0):
            raise self._error(tree, "with no temporal operator this speaks of the first state only; put G before it")
        self.formula = self._normal(tree, True)

    @property
    def shape(self) -> list[tuple[object, ...]]:
        """Its operators with their bounds, to compare two readings of one text."""
        return [(part.op, part.low, part.high, part.atom, part.value) for part in self._made.values()]

    def _error(self, node: Node, cause: str) -> InputError:
        return self._scope.error(node[1], cause)

    def _mark(self, node: Node, depth: int) -> bool:
        """Note the nodes that hold a temporal operator."""
        if depth > MAX_NESTING:
            raise self._error(node, f"the rule nests deeper than the limit of {MAX_NESTING}")
        inner = [self._mark(operand, depth + 1) for operand in node[2:]]
        if any(inner) or node[0] in PREFIX + INFIX:
            self._temporal.add(node[1])
        return node[1] in self._temporal

    def _make(self, op: str, positive: bool, *operands: Formula, steps: tuple[int, float] = (0, inf)) -> Formula:
        op = op if positive else _DUAL[op]
        return self._made.setdefault((op, operands, steps), Formula(op, operands, *steps))

    def _normal(self, node: Node, positive: bool) -> Formula:
        """The node, or its negation."""
        if (key := (node[1], positive)) not in self._normal_forms:
            translate = self._atom if node[1] not in self._temporal else self._connective
            self._normal_forms[key] = (self._operator if node[0] in PREFIX + INFIX else translate)(node, positive)
        return self._normal_forms[key]

    def _atom(self, node: Node, positive: bool) -> Formula:
        if node[0] == "!":
            return self._atom(node[2], not positive)
        number = self._numbers.setdefault(self._shape(node), len(self.atoms))
        if number >= MAX_ATOMS:
            raise self._error(node, f"the rule has more than the limit of {MAX_ATOMS:,} atoms")
        if number == len(self.atoms):
            self.atoms.append(self._scope.typed(node, BOOL, "a part of a rule"))
            self.places.append(node[1])
        return self._made.setdefault((number, positive), Formula("atom", atom=number, value=positive))

    def _shape(self, node: Node) -> object:
        return node[0], self._scope.name(node[1]), *map(self._shape, node[2:])

    def _connective(self, node: Node, positive: bool) -> Formula:
        op, _, *operands = node
        if op == "!":
            return self._normal(operands[0], not positive)
        if op in ("&", "|"):
            return self._make(op, positive, *[self._normal(operand, positive) for operand in operands])
        if op == "=>":
            premise = self._normal(operands[0], not positive)
            return self._make("|", positive, premise, self._normal(operands[1], positive))
        if op not in ("<=>", "?"):
            raise self._error(node, "a temporal formula can be an operand of ! & | => <=> and ?: only")
        then = self._make("&", True, self._normal(operands[0], True), self._normal(operands[1], positive))
        otherwise = self._normal(operands[-1], positive == (op == "?"))
        return self._make("|", True, then, self._make("&", True, self._normal(operands[0], False), otherwise))

    def _operator(self, node: Node, positive: bool) -> Formula:
        op, steps = node[0], self._steps(node)
        core = "U" if op in "XFU" else "R"
        if steps[1] == inf and (core == "U") == positive:
            how = "" if positive else "is negated here (by !, <=> or the left of =>), so it "
            raise self._error(
                node,
                f"not a safety property: this {op} {how}waits for something with no deadline, and no finite run can "
                f"show that it never comes; give it a bound, as in {op}<=10{', or use W' * (op == 'U')}",
            )
        operands = [self._normal(operand, positive) for operand in node[2:]]
        if op in PREFIX:
            operands.insert(0, TRUE if (core == "U") == positive else FALSE)
        elif op == "W":
            operands = [operands[1], self._make("|", positive, *operands)]
        return self._make(core, positive, *operands, steps=steps)

    def _steps(self, node: Node) -> tuple[int, float]:
        if (bound := self._parser.bounds.get(node[1])) is None:
            return (1, 1) if node[0] == "X" else (0, inf)
        ends = [int(self._scope.value(end, INT, "a number of steps")) for end in bound.ends]
        k = ends[0]
        spans = {"<": (0, k - 1), "<=": (0, k), ">": (k + 1, inf), ">=": (k, inf)}
        low, high = spans.get(bound.relation, (k, ends[-1]))
        if k < 0 or high < low:
            raise self._error(node, "this bound is negative, or holds no step")
        if max(ends) > MAX_STEPS:
            raise UndecidedError(str(self._error(node, f"this bound is past the limit of {MAX_STEPS:,} steps")))
        if node[0] == "W" and low:
            raise self._error(node, "W takes only an upper bound; write what is meant with U and G")
        return low, high
