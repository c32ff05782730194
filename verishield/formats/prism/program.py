"""A PRISM program with its constants set, its modules renamed and its types checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verishield.errors import InputError
from verishield.formats.prism import syntax
from verishield.formats.prism.arithmetic import INT_MAX, INT_MIN, Value
from verishield.formats.prism.expressions import BOOL, DOUBLE, INT, Expression, constant, junction, negation, operation
from verishield.formats.prism.scope import Scope
from verishield.formats.prism.syntax import Declaration, Definition, Parser, Syntax
from verishield.formats.prism.tokens import Tokens, without_comments
from verishield.io.numerals import ungrouped
from verishield.model.rationals import exact
from verishield.model.valuations import Variable, pack_variables


class Assignment(NamedTuple):
    """`variable` is a place in `Program.variables`."""

    at: int
    variable: int
    value: Expression


class Update(NamedTuple):
    """One branch of a command."""

    probability: Expression
    assignments: list[Assignment]
    low: Expression | None = None
    """Of an interval, whose high is `probability`."""


class Command(NamedTuple):
    """`name` is the module's name and the command's number in it, such as `pump.2`."""

    at: int
    name: str
    guard: Expression
    updates: list[Update]


class Group(NamedTuple):
    """A choice takes one enabled command from each part. An unlabelled command is a group by itself."""

    label: str
    parts: list[list[Command]]


class Reward(NamedTuple):
    """What a state pays, or a choice with this label if it is not None."""

    label: str | None
    value: Expression


@dataclass(frozen=True)
class Program:
    """`labels` includes PRISM's own "init" and "deadlock"."""

    source: str
    is_chain: bool
    variables: tuple[Variable, ...]
    groups: list[Group]
    labels: Mapping[str, Expression]
    rewards: Mapping[str, list[Reward]]
    scope: Scope
    observables: Mapping[str, Expression] | None = None
    """None unless the model is a pomdp."""

    @property
    def has_intervals(self) -> bool:
        """Whether any probability is written as an interval."""
        commands = (command for group in self.groups for part in group.parts for command in part)
        return any(update.low is not None for command in commands for update in command.updates)

    def bare_label(self, text: str) -> str | None:
        """The label whose name is all that the text says, if there is one."""
        name = next((name for name in (text.strip(), without_comments(text)) if name in self.labels), None)
        other = self.scope.known.get(name or "")
        if name is not None and other is not None and other.type == BOOL and not _alike(other, self.labels[name]):
            raise InputError(
                f'{self.source}: {name} is a label, and names something else too; write "{name}" or ({name})'
            )
        return name

    def question(self, role: str, text: str) -> Expression:
        """A Boolean expression over the variables, formulas and labels. A label's bare name stands for the label."""
        if (label := self.bare_label(text)) is not None:
            return self.labels[label]
        return self.scope.typed(Parser(self.scope.tokens, role, text).whole_expression(), BOOL, role)


def _alike(left: Expression, right: Expression) -> bool:
    if left is right:
        return True
    same = (left.op, left.value, len(left.operands)) == (right.op, right.value, len(right.operands))
    return same and all(map(_alike, left.operands, right.operands))


def read_program(source: str, text: str, constants: Mapping[str, object]) -> Program:
    """Parse and check a program. Call this, and work on its expressions, under `deep_recursion`."""
    tokens = Tokens()
    tree = Parser(tokens, source, text).whole_file()
    if not tree.modules:
        raise InputError(f"{source}: there is no module in this file")
    scope = Scope(tokens)
    modules = _modules(tree, scope)
    declared = [(scope, "", declaration) for declaration in tree.globals]
    declared += [
        (inner, name, declaration) for name, (inner, body) in modules.items() for declaration in body.variables
    ]
    _define(tree, scope, declared)
    _set_constants(source, tree, scope, constants)
    variables, starts = _variables(tree, scope, declared)
    for definition in tree.formulas:
        scope.atom(definition.at)
    groups = _groups(modules, {inner.name(declaration.at): owner for inner, owner, declaration in declared})
    labels = _labels(tree, scope, groups, starts)
    rewards = {name: [_reward(scope, groups, item) for item in items] for name, items in tree.rewards.items()}
    observables = _observables(tree, scope)
    named = {scope.name(at)[1:-1] for at, _, body in tree.observables if body} - labels.keys()
    labels |= {name: seen for name, seen in observables.items() if name in named and seen.type == BOOL}
    scope.labels = labels | {name: seen for name, seen in observables.items() if name in named}
    return Program(
        source,
        tree.kind == "dtmc",
        variables,
        groups,
        labels,
        rewards,
        scope,
        observables if tree.kind == "pomdp" else None,
    )


def _modules(tree: Syntax, scope: Scope) -> dict[str, tuple[Scope, syntax.Module]]:
    """For each module, its scope and the module whose text it has."""
    error, written = scope.tokens.error, dict[str, syntax.Module]()
    for module in tree.modules:
        if written.setdefault(scope.name(module.at), module) is not module:
            raise error(module.at, f"a second module named {scope.name(module.at)}")
    formulas = {scope.name(definition.at) for definition in tree.formulas}
    modules = {}
    for name, module in written.items():
        renames, chain = dict[str, str](), {name}
        while module.base is not None:
            step: dict[str, str] = {}
            for old, new in module.renames:
                if scope.name(old) in formulas:
                    raise error(old, "a formula cannot be renamed, since formulas are written out before renaming")
                if scope.name(old) in step:
                    raise error(old, f"{scope.name(old)} is renamed twice")
                step[scope.name(old)] = renames.get(scope.name(new), scope.name(new))
            renames |= step
            base = scope.name(module.base)
            if base not in written or base in chain:
                raise error(module.base, f"{base} is a copy of itself" if base in chain else f"unknown module {base}")
            chain.add(base)
            module = written[base]
        modules[name] = Scope(scope.tokens, scope, renames) if renames else scope, module
    return modules


def _define(tree: Syntax, scope: Scope, declared: list[tuple[Scope, str, Declaration]]) -> None:
    named = [(scope, "", definition) for definition in (*tree.constants, *tree.formulas)]
    named += [(inner, owner, Definition(declaration.at, "variable", None)) for inner, owner, declaration in declared]
    for inner, owner, definition in named:
        name = inner.name(definition.at)
        if name in scope.definitions:
            hint = f"; the module {owner} must rename each variable of the module that it copies" * bool(inner.renames)
            raise scope.tokens.error(definition.at, f"{name} is declared twice{hint}")
        scope.definitions[name] = definition


def _set_constants(source: str, tree: Syntax, scope: Scope, given: Mapping[str, object]) -> None:
    undefined = {scope.name(definition.at): definition for definition in tree.constants if definition.body is None}
    for name in given.keys() - undefined.keys():
        if name in scope.definitions:
            raise scope.tokens.error(scope.definitions[name].at, f"{name} is defined in the file, so it cannot be set")
        raise InputError(f"{source}: unknown constant {name}; those to set are: {', '.join(undefined) or 'none'}")
    if missing := [name for name in undefined if name not in given]:
        cause = f"undefined constant {', '.join(missing)}; set it with --const {','.join(f'{n}=...' for n in missing)}"
        raise scope.tokens.error(undefined[missing[0]].at, cause)
    for name, definition in undefined.items():
        try:
            scope.known[name] = constant(_given_value(given[name], definition.type), definition.at)
        except ValueError as error:
            raise scope.tokens.error(definition.at, f"{name} cannot be {given[name]!r}: {error}") from None
    for definition in tree.constants:
        scope.atom(definition.at)


def _given_value(given: object, kind: str) -> Value:
    if kind == BOOL:
        if str(given).strip().lower() not in ("true", "false"):
            raise ValueError("it must be true or false")
        return str(given).strip().lower() == "true"
    if isinstance(given, bool | np.bool_):
        raise ValueError("it must be a number")
    value = exact(ungrouped(given) if kind == INT and isinstance(given, str) else given)
    if kind == INT and (value.denominator > 1 or not INT_MIN <= value <= INT_MAX):
        raise ValueError("it must be an integer of 32 bits")
    return int(value) if kind == INT else value


def _variables(
    tree: Syntax, scope: Scope, declared: list[tuple[Scope, str, Declaration]]
) -> tuple[tuple[Variable, ...], list[Expression]]:
    """The variables, and for each the condition that it has its initial value."""
    ranges, starts = [], []
    for number, (inner, _, (at, kind, span, initial)) in enumerate(declared):
        name = inner.name(at)
        low, high = (0, 1) if kind == BOOL else (INT_MIN, INT_MAX)
        if span:
            low, high = (int(inner.value(end, INT, f"the range of {name}")) for end in span)
        if initial and tree.initial:
            raise scope.tokens.error(at, f"{name} cannot have an initial value, since the model has an init block")
        start = inner.value(initial, kind, f"the initial value of {name}") if initial else low if span else 0
        if not low <= start <= high:
            cause = f"{name} starts at {start}, outside its range" if low <= high else f"{name} has the empty range"
            raise scope.tokens.error(at, f"{cause} [{low}..{high}]")
        ranges.append((name, low, high, kind == BOOL))
        scope.known[name] = Expression("var", kind, at, (), (low, high), number)
        starts.append(operation("=", BOOL, at, scope.known[name], constant(bool(start) if kind == BOOL else start, at)))
    return pack_variables(ranges), starts


def _groups(modules: Mapping[str, tuple[Scope, syntax.Module]], owners: Mapping[str, str]) -> list[Group]:
    parts: dict[tuple[str, str], dict[str, list[Command]]] = {}
    for module, (scope, body) in modules.items():
        for number, command in enumerate(body.commands, 1):
            label, name = scope.renames.get(command.action, command.action), f"{module}.{number}"
            guard = scope.typed(command.guard, BOOL, "a guard")
            updates = [_update(scope, update, command.at, module, label, owners) for update in command.updates]
            part = parts.setdefault((label, "" if label else name), {}).setdefault(module, [])
            part.append(Command(command.at, name, guard, updates))
    return [Group(label, list(by_module.values())) for (label, _), by_module in parts.items()]


def _update(scope: Scope, update: syntax.Update, at: int, module: str, label: str, owners: Mapping[str, str]) -> Update:
    error, assignments = scope.tokens.error, dict[str, Assignment]()
    for target, node in update.assignments:
        name = scope.name(target)
        if name not in owners:
            raise error(target, f"{name} is not a variable")
        if owners[name] not in ("", module):
            raise error(target, f"the module {module} cannot assign {name}, which belongs to {owners[name]}")
        if label and not owners[name]:
            raise error(
                target, f"a command with an action label, here {label}, cannot assign the global variable {name}"
            )
        if name in assignments:
            raise error(target, f"{name} is assigned twice in one update")
        variable = scope.outer.known[name]
        value = scope.typed(node, variable.type, f"the value assigned to {name}")
        assignments[name] = Assignment(target, int(variable.value), value)
    probability = scope.typed(update.probability, DOUBLE, "a probability") if update.probability else constant(_ONE, at)
    low = scope.typed(update.low, DOUBLE, "a probability") if update.low else None
    return Update(probability, list(assignments.values()), low)


_ONE = Fraction(1)


def _labels(tree: Syntax, scope: Scope, groups: list[Group], starts: list[Expression]) -> dict[str, Expression]:
    labels: dict[str, Expression] = {}
    for at, _, body in tree.labels:
        name = scope.name(at)[1:-1]
        if name in (*labels, "init", "deadlock") or body is None:
            raise scope.tokens.error(at, f'the label "{name}" already exists')
        labels[name] = scope.typed(body, BOOL, "a label")
    labels["init"] = scope.typed(tree.initial, BOOL, "an init block") if tree.initial else junction("&", 0, starts)
    enabled = [junction("&", 0, [junction("|", 0, [c.guard for c in part]) for part in g.parts]) for g in groups]
    labels["deadlock"] = negation(junction("|", 0, enabled))
    return labels


def _observables(tree: Syntax, scope: Scope) -> dict[str, Expression]:
    observables: dict[str, Expression] = {}
    for at, _, body in tree.observables:
        name = scope.name(at).strip('"')
        if tree.kind != "pomdp":
            raise scope.tokens.error(at, "only a pomdp has observables")
        if name in observables:
            raise scope.tokens.error(at, f"{name} is observable twice")
        observables[name] = seen = scope.atom(at) if body is None else scope.expression(body)
        if body is None and scope.definitions.get(name, Definition(at, "", None)).type != "variable":
            raise scope.tokens.error(at, f'{name} is not a variable; write observable "{name}" = {name};')
        if seen.type == DOUBLE:
            raise scope.tokens.error(at, "an observable is an int or a Boolean; use floor, ceil or round")
    return observables


def _reward(scope: Scope, groups: list[Group], item: syntax.Reward) -> Reward:
    if item.action and all(group.label != item.action for group in groups):
        raise scope.tokens.error(item.at + 1, f"no command has the action {item.action}")
    guard, value = scope.typed(item.guard, BOOL, "a reward's guard"), scope.typed(item.value, DOUBLE, "a reward")
    return Reward(item.action, operation("?", DOUBLE, item.at, guard, value, constant(Fraction(), item.at)))
