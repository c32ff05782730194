"""The grammar of the PRISM language. Names and types are left to `scope` and `lowering`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from verishield.errors import InputError
from verishield.formats.prism.tokens import END, Tokens
from verishield.program.expressions import MAX_DEPTH

Node = tuple[Any, ...]
"""An expression: (operator, position, operands...). An "atom" is its token, and a "call" is named by its token."""

_POWER = {"?": 1, "=>": 2, "<=>": 3, "|": 4, "&": 5, "=": 7, "!=": 7, "<": 8, "<=": 8, ">": 8, ">=": 8}
_POWER |= {"+": 9, "-": 9, "*": 10, "/": 10, "^": 11}
_NOT, _MINUS = 6, 12
_KINDS = {"mdp": "mdp", "nondeterministic": "mdp", "dtmc": "dtmc", "probabilistic": "dtmc", "pomdp": "pomdp"}
_KINDS |= {"imdp": "mdp", "idtmc": "dtmc"}
_OTHER_KINDS = ["ctmc", "stochastic", "ctmdp", "pta", "popta", "smg", "csg", "tsg", "ma", "lts"]
_UNSUPPORTED = {kind: f"the model type {kind} is not supported; mdp, dtmc and pomdp are" for kind in _OTHER_KINDS}
_UNSUPPORTED |= {word: f"{word} is not supported" for word in ["player", "clock", "invariant", "array", "double"]}
KEYWORDS = {"bool", "const", "double", "endinit", "endmodule", "endrewards", "false", "formula", "func", "global"}
KEYWORDS |= {"init", "int", "label", "module", "rewards", "true", *_KINDS}


class Definition(NamedTuple):
    """A constant, formula or observable. Here and below, `at` is the position of the name."""

    at: int
    type: str
    body: Node | None


class Declaration(NamedTuple):
    """A variable. `span` is None for `bool` and `int`."""

    at: int
    type: str
    span: tuple[Node, Node] | None
    initial: Node | None


class Update(NamedTuple):
    """One branch of a command."""

    probability: Node | None
    assignments: list[tuple[int, Node]]
    low: Node | None = None
    """Of an interval, whose high is `probability`."""


class Command(NamedTuple):
    """`at` is the position of the opening bracket. An unlabelled command has the action ""."""

    at: int
    action: str
    guard: Node
    updates: list[Update]


class Module(NamedTuple):
    """A module with its own text, or a renaming of the module whose name is at `base`."""

    at: int
    variables: list[Declaration]
    commands: list[Command]
    base: int | None = None
    renames: tuple[tuple[int, int], ...] = ()


class Reward(NamedTuple):
    """One line of a reward structure. A state reward has the action None."""

    at: int
    action: str | None
    condition: Node
    value: Node


@dataclass(eq=False, repr=False)
class Syntax:
    """A whole file."""

    kind: str | None = None
    constants: list[Definition] = field(default_factory=list)
    formulas: list[Definition] = field(default_factory=list)
    labels: list[tuple[int, Node]] = field(default_factory=list)
    globals: list[Declaration] = field(default_factory=list)
    modules: list[Module] = field(default_factory=list)
    rewards: dict[str, list[Reward]] = field(default_factory=dict)
    initial: Node | None = None
    observables: list[Definition] = field(default_factory=list)
    """One with no body is a variable."""
    systems: dict[str, Node] = field(default_factory=dict)
    """By their names, in quotes. The first is the model's."""


class Parser:
    """Recursive descent over one text, with operator precedence for expressions."""

    def __init__(self, tokens: Tokens, name: str, text: str) -> None:
        self.tokens = tokens
        self.at = tokens.add(name, text)
        self.items = tokens.items

    def whole_expression(self) -> Node:
        """The text as one expression."""
        return self._before(END)

    def whole_list(self) -> dict[str, Node]:
        """The text as expressions between commas, each under its own text."""
        return dict(self._separated(self._spelled, ",", END))

    def whole_file(self) -> Syntax:
        """The text as a model."""
        syntax = Syntax()
        while (word := self.items[self.at]) != END:
            at = self.at
            self.at += 1
            if (word in _KINDS and syntax.kind) or (word == "init" and syntax.initial):
                raise self.tokens.error(at, f"a second {'init block' if word == 'init' else 'model type'}")
            if word in _KINDS:
                syntax.kind = _KINDS[word]
            elif word in ("const", "rate", "prob"):
                typed = (kind for kind in ("int", "double", "bool") if self._accept(kind))
                kind = next(typed, "int") if word == "const" else "double"
                syntax.constants.append(Definition(self._name(), kind, None if self._accept(";") else self._body()))
            elif word == "formula":
                syntax.formulas.append(Definition(self._name(), word, self._body()))
            elif word == "label":
                syntax.labels.append((self._label(), self._body()))
            elif word == "observable":
                syntax.observables.append(Definition(self._label(), word, self._body()))
            elif word == "observables":
                syntax.observables += self._observables()
            elif word == "global":
                syntax.globals.append(self._declaration())
            elif word == "module":
                syntax.modules.append(self._module())
            elif word == "rewards":
                self._rewards(syntax.rewards)
            elif word == "system":
                self._system(syntax.systems)
            elif word == "init":
                syntax.initial = self._before("endinit")
            else:
                self.at = at
                raise self._unexpected("a declaration, such as module, const, formula or label", unsupported=True)
        return syntax

    def _unexpected(self, wanted: str, unsupported: bool = False) -> InputError:
        found = self.items[self.at]
        if unsupported and found in _UNSUPPORTED:
            return self.tokens.error(self.at, _UNSUPPORTED[found])
        return self.tokens.error(self.at, f"syntax error: expected {wanted}, found {_shown(found)}")

    def _accept(self, token: str) -> bool:
        if self.items[self.at] != token:
            return False
        self.at += 1
        return True

    def _expect(self, token: str) -> None:
        if self.items[self.at] != token:
            raise self._unexpected(_shown(token))
        self.at += 1

    def _before(self, closer: str, depth: int = 0) -> Node:
        """An expression, and the token that must follow it."""
        node = self._expression(1, depth)
        self._expect(closer)
        return node

    def _separated[T](self, item: Callable[[], T], separator: str, closer: str | None = None) -> list[T]:
        """One or more items, and the token that must follow them, if any."""
        items = [item()]
        while self._accept(separator):
            items.append(item())
        if closer is not None:
            self._expect(closer)
        return items

    def _spelled(self) -> tuple[str, Node]:
        first, node = self.at, self._expression()
        return "".join(self.items[first : self.at]), node

    def _name(self) -> int:
        token = self.items[self.at]
        if not (token.isidentifier() and token.isascii()) or token in KEYWORDS:
            raise self._unexpected("a name")
        self.at += 1
        return self.at - 1

    def _quoted(self) -> bool:
        return len(self.items[self.at]) > 1 and self.items[self.at][0] == '"'

    def _label(self) -> int:
        if not self._quoted():
            raise self._unexpected("a label's name in double quotes")
        self.at += 1
        return self.at - 1

    def _body(self) -> Node:
        self._expect("=")
        return self._before(";")

    def _observables(self) -> list[Definition]:
        names: list[Definition] = []
        while not self._accept("endobservables"):
            if names and not self._accept(","):
                raise self._unexpected("',' or 'endobservables'")
            names.append(Definition(self._name(), "variable", None))
        return names

    def _declaration(self) -> Declaration:
        at, span = self._name(), None
        self._expect(":")
        kind = "bool" if self._accept("bool") else "int"
        if kind == "int" and not self._accept("int"):
            if not self._accept("["):
                raise self._unexpected("a range such as [0..3], bool or int", unsupported=True)
            span = self._before(".."), self._before("]")
        initial = self._expression() if self._accept("init") else None
        self._expect(";")
        return Declaration(at, kind, span, initial)

    def _module(self) -> Module:
        module = Module(self._name(), [], [])
        if self._accept("="):
            base = self._name()
            self._expect("[")
            renames = self._separated(self._renaming, ",", "]")
            self._expect("endmodule")
            return Module(module.at, [], [], base, tuple(renames))
        while not self._accept("endmodule"):
            if self.items[self.at] == "[":
                module.commands.append(self._command())
            elif self.items[self.at] != END and self.items[self.at + 1] == ":":
                module.variables.append(self._declaration())
            else:
                raise self._unexpected("a variable, a command or 'endmodule'", unsupported=True)
        return module

    def _renaming(self) -> tuple[int, int]:
        old = self._name()
        self._expect("=")
        return old, self._name()

    def _action(self) -> str:
        self._expect("[")
        action = "" if self.items[self.at] == "]" else self.items[self._name()]
        self._expect("]")
        return action

    def _command(self) -> Command:
        at, action, guard = self.at, self._action(), self._before("->")
        ahead = self.items[self.at : self.at + 3]
        if ahead[::2] == ["(", "'"] or ahead[:2] == ["true", ";"]:
            updates = [Update(None, self._assignments())]
        else:
            updates = self._separated(self._update, "+")
        self._expect(";")
        return Command(at, action, guard, updates)

    def _update(self) -> Update:
        low, probability = (self._before(","), self._before("]")) if self._accept("[") else (None, self._expression())
        self._expect(":")
        return Update(probability, self._assignments(), low)

    def _assignments(self) -> list[tuple[int, Node]]:
        return [] if self._accept("true") else self._separated(self._assignment, "&")

    def _assignment(self) -> tuple[int, Node]:
        self._expect("(")
        at = self._name()
        self._expect("'")
        self._expect("=")
        return at, self._before(")")

    def _rewards(self, structures: dict[str, list[Reward]]) -> None:
        name = str(len(structures) + 1)
        if self._quoted():
            name = self.items[self.at][1:-1]
            self.at += 1
        if name in structures:
            raise self.tokens.error(self.at - 1, f'a second reward structure named "{name}"')
        structures[name] = []
        while not self._accept("endrewards"):
            at = self.at
            action = self._action() if self.items[at] == "[" else None
            structures[name].append(Reward(at, action, self._before(":"), self._before(";")))

    def _system(self, systems: dict[str, Node]) -> None:
        named = self._quoted() and self.items[self.at + 1] not in ("|", "/", "{", "endsystem")
        if (name := self.items[self._label()] if named else "") in systems:
            raise self.tokens.error(self.at - 1, "a second system with this name, or with none")
        systems[name] = self._parallel(0, 0)
        self._expect("endsystem")

    def _parallel(self, level: int, depth: int) -> Node:
        """From the loosest: `||`, `|||`, `|[a,b]|`, and then hiding and renaming. Each bar is a token."""
        if depth > MAX_DEPTH // 4:
            raise self.tokens.error(self.at, f"the system nests deeper than the limit of {MAX_DEPTH // 4:,}")
        if level == 3:
            return self._process(depth)
        left = self._parallel(level + 1, depth)
        while self.items[self.at] == "|":
            at, bars = self.at, self.items[self.at : self.at + 3]
            if level != (2 if bars[1] == "[" else 1 if bars == ["|"] * 3 else 0):
                break
            self.at += 2 + (level == 1)
            shared = self._separated(self._name, ",", "]") if level == 2 else []
            if bars[1] != "|" and not (level == 2 and self._accept("|")):
                raise self.tokens.error(at, "syntax error: expected ||, ||| or |[a,b]|")
            left = "|" if level else "||", at, left, self._parallel(level + 1, depth), shared
        return left

    def _process(self, depth: int) -> Node:
        if self._accept("("):
            node = self._parallel(0, depth + 1)
            self._expect(")")
        else:
            node = ("system", self._label()) if self._quoted() else ("module", self._name())
        while self.items[at := self.at] in ("/", "{"):
            hides = self._accept("/")
            self._expect("{")
            node = "rename", at, node, self._separated(partial(self._new_label, hides), ",", "}")
        return node

    def _new_label(self, hides: bool) -> tuple[int, int | None]:
        old = self._name()
        for token in "" if hides else "<-":
            self._expect(token)
        return old, None if hides else self._name()

    def _expression(self, least: int = 1, depth: int = 0) -> Node:
        """An expression whose outermost operator binds at least as tightly as `least`."""
        if depth > MAX_DEPTH:
            raise self.tokens.error(self.at, f"the expression nests deeper than the limit of {MAX_DEPTH:,}")
        left = self._operand(depth + 1)
        while (power := _POWER.get(operator := self.items[self.at], 0)) >= least:
            at = self.at
            self.at += 1
            if operator == "?":
                left = operator, at, left, self._before(":", depth + 1), self._expression(1, depth + 1)
            elif operator in ("&", "|"):
                operands = [left, self._expression(power + 1, depth + 1)]
                while self._accept(operator):
                    operands.append(self._expression(power + 1, depth + 1))
                left = operator, at, *operands
            else:
                left = operator, at, left, self._expression(power + (operator not in ("=>", "^")), depth + 1)
        return left

    def _operand(self, depth: int) -> Node:
        at = self.at
        token = self.items[at]
        self.at += 1
        if token == "(":
            return self._before(")", depth)
        if token in ("!", "-"):
            return "!" if token == "!" else "negate", at, self._expression(_NOT if token == "!" else _MINUS, depth)
        if token.isdecimal():
            return "atom", at
        word = token.isidentifier() and (token not in KEYWORDS or token in ("true", "false", "func"))
        if not (word or token[-1:].isdecimal() or (len(token) > 1 and token[0] == '"')):
            self.at = at
            raise self._unexpected("an expression")
        if not word or self.items[at + 1] != "(":
            return "atom", at
        self.at += 1
        if token == "func":
            at = self._name()
            self._expect(",")
        return "call", at, *self._separated(lambda: self._expression(1, depth), ",", ")")


def _shown(token: str) -> str:
    return "the end" if token == END else repr(token[:40])
