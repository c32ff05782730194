"""From PRISM's syntax to a program: constants are set, modules renamed, and commands with one label synchronised."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.prism import syntax
from verishield.formats.prism.scope import Scope
from verishield.formats.prism.syntax import Declaration, Definition, Parser, Syntax
from verishield.io.numerals import ungrouped
from verishield.model.rationals import exact
from verishield.program.arithmetic import INT_MAX, INT_MIN, Value
from verishield.program.builder import Builder
from verishield.program.commands import Assignment, Command, Program, Reward, Update
from verishield.program.expressions import BOOL, DOUBLE, INT, Expression, constant, deep_recursion, operation
lazy from verishield.formats.prism.composition import vectors_of

_ONE = Fraction(1)


@deep_recursion()
def read_program(scope: Scope, text: str, constants: Mapping[str, object]) -> Program:
    """Parse and check a program. Its names go into the scope, which must be new."""
    tree, builder = Parser(scope.tokens, scope.source, text).whole_file(), Builder(scope.source, scope)
    if not tree.modules:
        raise InputError(f"{scope.source}: there is no module in this file")
    modules = _modules(tree, scope)
    declared = [(scope, "", declaration) for declaration in tree.globals]
    declared += [(inner, name, variable) for name, (inner, body) in modules.items() for variable in body.variables]
    _define(tree, scope, declared)
    _set_constants(tree, scope, constants)
    for inner, _, declaration in declared:
        scope.known[inner.name(declaration.at)] = _variable(builder, inner, declaration, tree.initial is not None)
    for definition in tree.formulas:
        scope.atom(definition.at)
    owners = {inner.name(variable.at): owner for inner, owner, variable in declared}
    actions = _actions(builder, modules, owners, tree.systems)
    for at, body in tree.labels:
        builder.label(at, scope.name(at)[1:-1], scope.typed(body, BOOL, "a label"))
    initial = scope.typed(tree.initial, BOOL, "an init block") if tree.initial else None
    rewards = {name: [_reward(scope, actions, item) for item in items] for name, items in tree.rewards.items()}
    program, observables = builder.program(initial, rewards, tree.kind == "dtmc"), _observables(tree, scope)
    named = {scope.name(at)[1:-1] for at, _, body in tree.observables if body} - program.labels.keys()
    labels = {**program.labels, **{name: e for name, e in observables.items() if name in named and e.type == BOOL}}
    scope.labels = labels | {name: seen for name, seen in observables.items() if name in named}
    return replace(program, labels=labels, observables=observables if tree.kind == "pomdp" else None)


def _modules(tree: Syntax, scope: Scope) -> dict[str, tuple[Scope, syntax.Module]]:
    """For each module, its scope and the module whose text it has."""
    error, written = scope.error, dict[str, syntax.Module]()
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
        modules[name] = Scope(scope.source, scope, renames) if renames else scope, module
    return modules


def _define(tree: Syntax, scope: Scope, declared: list[tuple[Scope, str, Declaration]]) -> None:
    named = [(scope, "", definition) for definition in (*tree.constants, *tree.formulas)]
    named += [(inner, owner, Definition(declaration.at, "variable", None)) for inner, owner, declaration in declared]
    for inner, owner, definition in named:
        name = inner.name(definition.at)
        if name in scope.definitions:
            hint = f"; the module {owner} must rename each variable of the module that it copies" * bool(inner.renames)
            raise scope.error(definition.at, f"{name} is declared twice{hint}")
        scope.definitions[name] = definition


def require_constants(
    scope: Scope, undefined: Mapping[str, Any], declared: Mapping[str, Any], given: Mapping[str, object]
) -> None:
    """Refuse unless just the undefined constants are given. The mappings have the place of each name."""
    for name in given.keys() - undefined.keys():
        if name in declared:
            raise scope.error(declared[name], f"{name} is defined in the file, so it cannot be set")
        raise InputError(f"{scope.source}: unknown constant {name}; those to set are: {', '.join(undefined) or 'none'}")
    if missing := [name for name in undefined if name not in given]:
        cause = f"undefined constant {', '.join(missing)}; set it with --const {','.join(f'{n}=...' for n in missing)}"
        raise scope.error(undefined[missing[0]], cause)


def _set_constants(tree: Syntax, scope: Scope, given: Mapping[str, object]) -> None:
    undefined = {scope.name(definition.at): definition for definition in tree.constants if definition.body is None}
    places = {name: definition.at for name, definition in scope.definitions.items()}
    require_constants(scope, {name: places[name] for name in undefined}, places, given)
    for name, definition in undefined.items():
        try:
            scope.known[name] = constant(given_value(given[name], definition.type), definition.at)
        except ValueError as error:
            raise scope.error(definition.at, f"{name} cannot be {given[name]!r}: {error}") from None
    for definition in tree.constants:
        scope.atom(definition.at)


def given_value(given: object, kind: str) -> Value:
    """What a user gave for a constant of a type. Raises ValueError."""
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


def _variable(builder: Builder, scope: Scope, declaration: Declaration, has_init_block: bool) -> Expression:
    at, kind, ends, initial = declaration
    name, span = scope.name(at), None if kind == BOOL else (INT_MIN, INT_MAX)
    start = 0
    if ends:
        start, high = (int(scope.value(end, INT, f"the range of {name}")) for end in ends)
        span = start, high
    if initial and has_init_block:
        raise scope.error(at, f"{name} cannot have an initial value, since the model has an init block")
    if initial:
        start = int(scope.value(initial, kind, f"the initial value of {name}"))
    return builder.variable(at, name, span, None if has_init_block else start)


def _actions(
    builder: Builder,
    modules: Mapping[str, tuple[Scope, syntax.Module]],
    owners: Mapping[str, str],
    systems: Mapping[str, syntax.Node],
) -> set[str]:
    """Gives the labels. With no system, each module that uses a label takes part in its action."""
    parts: dict[tuple[str, str], dict[str, list[Command]]] = {}
    for module, (scope, body) in modules.items():
        for at, action, condition, written in body.commands:
            label, guard = scope.renames.get(action, action), scope.typed(condition, BOOL, "a guard")
            updates = (_update(scope, update, at, module, label, owners) for update in written)
            command = builder.command(at, module, guard, updates)
            parts.setdefault((label, "" if label else command.name), {}).setdefault(module, []).append(command)
    for (label, _), by_module in parts.items():
        if not (label and systems):
            builder.action(label, list(by_module.values()))
    if not systems:
        return {label for label, _ in parts}
    used = {module: [label for (label, _), own in parts.items() if label and module in own] for module in modules}
    vectors = vectors_of(next(iter(modules.values()))[0].outer, systems, used)
    for label, name, members in vectors:
        builder.action(label, [parts[own, ""][module] for module, own in members], name)
    return {label for label, _ in parts} | {vector.label for vector in vectors}


def _update(scope: Scope, update: syntax.Update, at: int, module: str, label: str, owners: Mapping[str, str]) -> Update:
    error, assignments = scope.error, []
    for target, node in update.assignments:
        name = scope.name(target)
        if name not in owners:
            raise error(target, f"{name} is not a variable")
        if owners[name] not in ("", module):
            raise error(target, f"the module {module} cannot assign {name}, which belongs to {owners[name]}")
        if label and not owners[name]:
            cause = f"a command with an action label, here {label}, cannot assign the global variable {name}"
            raise error(target, cause)
        variable = scope.outer.known[name]
        value = scope.typed(node, variable.type, f"the value assigned to {name}")
        assignments.append(Assignment(target, int(variable.value), value))
    probability = scope.typed(update.probability, DOUBLE, "a probability") if update.probability else constant(_ONE, at)
    low = scope.typed(update.low, DOUBLE, "a probability") if update.low else None
    return Update(probability, assignments, low)


def _observables(tree: Syntax, scope: Scope) -> dict[str, Expression]:
    observables: dict[str, Expression] = {}
    for at, _, body in tree.observables:
        name = scope.name(at).strip('"')
        if tree.kind != "pomdp":
            raise scope.error(at, "only a pomdp has observables")
        if name in observables:
            raise scope.error(at, f"{name} is observable twice")
        observables[name] = seen = scope.atom(at) if body is None else scope.expression(body)
        if body is None and scope.definitions.get(name, Definition(at, "", None)).type != "variable":
            raise scope.error(at, f'{name} is not a variable; write observable "{name}" = {name};')
        if seen.type == DOUBLE:
            raise scope.error(at, "an observable is an int or a Boolean; use floor, ceil or round")
    return observables


def _reward(scope: Scope, actions: set[str], item: syntax.Reward) -> Reward:
    if item.action and item.action not in actions:
        raise scope.error(item.at + 1, f"no command has the action {item.action}")
    paid, value = scope.typed(item.condition, BOOL, "a reward's guard"), scope.typed(item.value, DOUBLE, "a reward")
    return Reward(item.action, operation("?", DOUBLE, item.at, paid, value, constant(Fraction(), item.at)))
