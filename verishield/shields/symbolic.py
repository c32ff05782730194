"""A sure shield as formulas over a program's variables."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np

from verishield.errors import InputError, UndecidedError
from verishield.model import notation
from verishield.model.layout import Layout
from verishield.model.mdp import MDP, Specification
from verishield.model.names import DEADLOCK, STAY, some
from verishield.model.numbering import action_names
from verishield.model.programs import no_states, program_of
from verishield.model.symbolic import StateSolver, SymbolicModel, valuation
from verishield.model.terms import BOOL, FALSE, INT, State, Term, const, from_rows, to_rows
from verishield.model.valuations import Valuations, Variable, pack_variables
from verishield.resources.deadline import Deadline
from verishield.resources.files import StrPath, replacing
from verishield.shields import exports
from verishield.shields.base import FirstMasks, Shield
from verishield.shields.origin import Origin
from verishield.shields.paths import Path, Step
from verishield.shields.suffixes import EXPORTS
from verishield.shields.sure import SureShield
lazy from verishield.model.evaluation import evaluate_batch
lazy from verishield.runtime.arrays import Library
lazy from verishield.runtime.controller import Controller
lazy from verishield.runtime.formula import Formula
lazy from verishield.shields.encoding import lacking, rows_of

MAX_PATH = 20_000
"""The most steps in a path that explains a shield."""
_BLOCK = 1 << 16


class Layer(NamedTuple):
    """Each choice in `region` has a successor that is unsafe, in an earlier layer, or in this one with a lower rank."""

    region: Term
    rank: Term = const(0)


def depth_in(layers: Sequence[Layer], variables: Sequence[Variable]) -> Callable[[State], tuple[int, int]]:
    """A function from a state to its first layer and its rank there. Past the last layer come all other states."""
    values = notation.compiled([term for layer in layers for term in layer], variables)

    def depth(state: State) -> tuple[int, int]:
        found = values(*state)
        return next(((i, found[2 * i + 1]) for i in range(len(layers)) if found[2 * i]), (len(layers), 0))

    return depth


def symbolic_origin(specification: Specification, fingerprint: str, variables: tuple[Variable, ...]) -> Origin:
    """What a file keeps of a program. No state is listed in it."""
    nothing = np.zeros(0, np.int32)
    return Origin(specification, fingerprint, Layout(no_states(variables), (), nothing, nothing, nothing > 0))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SymbolicShield(Shield):
    """An action is allowed where both `region` and its rule hold.

    The certificate is `domain`, a set that no action leaves and in which the model has no error, and `layers`,
    which hold every safe state of the domain outside the region, and so prove that no shield could allow more.
    """

    kind: ClassVar[str] = "symbolic"
    certifies: ClassVar[str] = "invariance and maximality"
    trusts: ClassVar[tuple[str, ...]] = "its translation into formulas", "the solver z3"
    variables: tuple[Variable, ...]
    region: Term
    rules: Mapping[str, Term]
    domain: Term
    layers: tuple[Layer, ...]
    engine: str = "symbolic"
    winning_states: ClassVar[None] = None
    """They are not counted."""

    @override
    def allowed(self, state: object) -> tuple[Hashable, ...]:
        """G(s), which is empty outside W. It needs neither the model nor a solver."""
        inside, *verdicts = self._evaluate(*self._names.values_of(state))
        return tuple(compress(self.rules, verdicts)) if inside else ()

    @cached_property
    def _names(self) -> Valuations:
        return no_states(self.variables)

    @cached_property
    def _evaluate(self) -> Callable[..., list[Any]]:
        return notation.compiled([self.region, *self.rules.values()], self.variables)

    @property
    @override
    def action_names(self) -> tuple[Hashable, ...]:
        if not self._is_listed:
            raise InputError(
                "only listing a model puts its actions in the order of its environment; give actions=[...], the name "
                f"of each column of a mask, from {some(list(self.rules), 20)}"
            )
        return action_names(self.mdp.layout)

    @property
    def _is_listed(self) -> bool:
        return self.subject is not None and self.mdp.is_listed

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        """A listed model has risks and transitions, and its environment only the actions of its reachable states."""
        if numbered or self._is_listed:
            return self.listed().controller(actions=actions, numbered=numbered)
        texts = list(map(str, names := self.action_names if actions is None else actions))
        if missing := self.rules.keys() - {*texts, DEADLOCK, STAY}:
            raise lacking(min(missing))
        encoder = partial(rows_of, self._names, numbered)
        return Formula(names, encoder, partial(self._of_batch, texts), partial(self._of_one, texts))

    @property
    @override
    def _any_columns(self) -> Sequence[Hashable]:
        return list(self.rules)

    def _of_batch(self, actions: list[str], library: Library, values: Any) -> tuple[Any, Any]:
        xp, columns = library.xp, [library.xp.clip(values[:, i], v.low, v.high) for i, v in enumerate(self.variables)]
        clipped = xp.stack(columns, axis=1)
        terms = [self.region & self.domain, *(self.rules.get(action, FALSE) for action in actions)]
        inside, *masks = evaluate_batch(terms, self.variables, clipped, xp)
        inside = inside & xp.all(clipped == values, axis=1)
        return inside, xp.stack(masks, axis=1) & inside[:, None]

    def _of_one(self, actions: list[str], state: State) -> list[int] | None:
        allowed = self.allowed(state) if self._in_domain(*state)[0] else ()
        return [place for place, action in enumerate(actions) if action in allowed] if allowed else None

    @cached_property
    def _in_domain(self) -> Callable[..., list[Any]]:
        return notation.compiled([self.domain], self.variables)

    @override
    def as_enforced(self) -> Shield:
        """A listed model gives the least risky actions outside the region, and can be compared with an environment."""
        return self.listed() if self.mdp.is_listed else self

    @override
    def without_memory(self) -> SureShield:
        return self.listed()

    @property
    def model(self) -> SymbolicModel:
        """The model's formulas."""
        return program_of(self.mdp).symbolic(Deadline())

    @property
    @override
    def monitor(self) -> None:
        """A rule's product is always listed."""

    @override
    def _on(self, mdp: MDP, place: str) -> Self:
        """Nothing is listed for this."""
        model = program_of(mdp).symbolic(Deadline())
        if self.fingerprint != model.fingerprint:
            raise self._mismatch(mdp, place)
        if self.variables != model.variables:
            raise InputError(f"{place} is damaged: its variables are not those of the model that it was made for")
        return replace(self, origin=mdp)

    @property
    @override
    def fingerprint(self) -> str:
        """That of the model's formulas."""
        return self.model.fingerprint if isinstance(self.origin, MDP) else self.origin.fingerprint

    @cached_property
    def _losing_initial(self) -> State | None:
        return StateSolver(self.variables, Deadline()).find(self.model.initial & ~self.region)

    @property
    @override
    def initial_winning(self) -> bool:
        """Whether every initial state is in W. If not, the shield protects only the episodes that start in W."""
        return self._losing_initial is None

    @override
    def why(self, state: object, action: object = None) -> Path | None:
        """A path to an unsafe state that begins with a blocked action, or in a state outside W, if there is one."""
        here = self._names.values_of(state)
        if not self._in_domain(*here)[0]:
            claim = "is not reachable in this model" if self.verified else "is unreachable if the certificate is true"
            raise InputError(f"state {state} {claim}")
        if action is not None and str(action) not in (offered := list(program_of(self.mdp).choices(here))):
            raise InputError(f"state {state} has no action {action!r}; it has {some(offered, 20)}")
        allowed = self.allowed(here)
        if allowed and (action is None or str(action) in allowed):
            return None
        if (path := self._failure(here, None if action is None else str(action))) is None:
            raise UndecidedError(f"failure from {state} can be put off for more than the limit of {MAX_PATH:,} steps")
        return path

    @override
    def why_not_initial(self, longest: int | None = None) -> Path | None:
        """The path to failure from an initial state outside W, if there is one. Of a very long path, only its start."""
        if (state := self._losing_initial) is None:
            return None
        return self._failure(state, None) or Path([Step(valuation(self.variables, state), None)])

    def _failure(self, state: State, action: str | None) -> Path | None:
        model, steps = self.model, list[Step]()
        depth = depth_in([Layer(model.unsafe), *self.layers], self.variables)
        while depth(state)[0]:
            if len(steps) == MAX_PATH:
                return None
            worst = {name: min(successors, key=depth) for name, successors in model.moves(state).items()}
            action = action or max(worst, key=lambda name: depth(worst[name]))
            if steps and depth(worst[action]) >= depth(state):
                raise InputError("the shield's certificate is false; verify says where")
            steps.append(Step(valuation(self.variables, state), action))
            state, action = worst[action], None
        return Path([*steps, Step(valuation(self.variables, state), None)])

    def listed(self) -> SureShield:
        """The same shield over the model's listed states."""
        layout = self.mdp.listed().layout
        states, column = layout.states, {name: 1 + place for place, name in enumerate(self.rules)}
        if not isinstance(states, Valuations):
            raise InputError("a symbolic shield needs a model whose states are values of variables")
        columns = np.array([column.get(str(name), 0) for name in layout.actions])[layout.action]
        permitted = columns > 0
        for first in range(0, self.mdp.states, _BLOCK):
            block = np.arange(first, min(first + _BLOCK, self.mdp.states))
            values = [states.column(variable, block).tolist() for variable in self.variables]
            table = np.array([self._evaluate(*row) for _, *row in zip(block, *values, strict=True)], bool)
            start = layout.choice_start[first : block[-1] + 2]
            owner, choices = np.repeat(block - first, np.diff(start)), slice(start[0], start[-1])
            permitted[choices] &= table[owner, 0] & table[owner, columns[choices]]
        return SureShield(origin=self.mdp, permitted=permitted, engine=self.engine)

    @override
    def save(self, path: StrPath) -> None:
        """Write a .shield file, a .csv table, or for a name that ends in .prism, .smt2 or .py an export."""
        if language := EXPORTS.get(os.path.splitext(path)[1].lower()):
            with replacing(path) as stream:
                stream.write(self.export(language).encode())
        else:
            super().save(path)

    @override
    def write_table(self, path: StrPath) -> None:
        """This lists the model."""
        self.listed().write_table(path)

    def to_prism(self, action: str | None = None) -> str:
        """The winning region as a PRISM expression, or with an action the states in which it is allowed."""
        if action is not None and action not in self.rules:
            raise InputError(f"there is no action {action!r}; the actions are {some(list(self.rules), 20)}")
        return notation.prism(self.region if action is None else self.region & self.rules[action], self.variables)

    def export(self, language: str) -> str:
        """The region and the rules as "prism" formulas, "smtlib" definitions, or a "python" module."""
        if language not in exports.LANGUAGES:
            raise InputError(f"a shield is exported as one of {', '.join(exports.LANGUAGES)}, not {language!r}")
        hazard = f"{exports.COMMENTS[language]} Unsafe: {self.origin.specification.unsafe!a}\n"
        return hazard + exports.LANGUAGES[language](self.variables, self.region, self.rules)

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        parts = [self.region, self.domain, *self.rules.values(), *(term for layer in self.layers for term in layer)]
        rows, roots = to_rows(parts)
        header = {"kind": "symbolic", "variables": [v[:4] for v in self.variables], "rules": list(self.rules)}
        return header | {"terms": rows, "roots": roots}, {}

    @override
    def _stored_origin(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"fingerprint": self.fingerprint}, {}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        variables, names = pack_variables(header["variables"]), [str(name) for name in header["rules"]]
        if not all(v.name.isascii() and v.name.isidentifier() for v in variables):
            raise ValueError("a variable's name is not a name")
        terms = from_rows(header["terms"], len(variables))
        region, domain, *rest = (terms[row] for row in header["roots"])
        rules = dict(zip(names, rest[: len(names)], strict=True))
        layers = tuple(Layer(*pair) for pair in zip(rest[len(names) :: 2], rest[len(names) + 1 :: 2], strict=True))
        conditions = region, domain, *rules.values(), *(layer.region for layer in layers)
        if any(term.sort != BOOL for term in conditions) or any(layer.rank.sort != INT for layer in layers):
            raise ValueError("a formula has the wrong type")
        origin = symbolic_origin(Specification(**header["specification"]), str(header["fingerprint"]), variables)
        return cls(origin=origin, variables=variables, region=region, rules=rules, domain=domain, layers=layers)

    @override
    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = dict.fromkeys(["states", "choices", "transitions", "winning_states"])
        data |= self._json() | {"kind": "sure", "region": self.to_prism()}
        data["rules"] = {name: notation.prism(rule, self.variables) for name, rule in self.rules.items()}
        return data if self.origin.specification.goal is None else data | {"best_goal": None}

    @override
    def __str__(self) -> str:
        return exports.readable(self.variables, self.region, self.rules, self.domain)

    @override
    def first_masks(self) -> FirstMasks | None:
        return self.listed().first_masks() if self.mdp.is_listed else None

    @override
    def examples(self, deadline: Deadline) -> Iterator[tuple[object, object]]:
        solver = StateSolver(self.variables, deadline)
        solver.assume(self.domain & self.region)
        for choice in self.model.choices:
            if (state := solver.find(choice.guard & ~self.rules.get(choice.name, FALSE))) is not None:
                yield valuation(self.variables, state), choice.name

    @override
    def describe(self) -> list[str]:
        return ["A sure shield, as formulas over the model's variables."]

    @override
    def summary(self) -> list[str]:
        return []

    @override
    def decision_lines(self) -> list[str]:
        return str(self).splitlines()

    @override
    def _extent(self) -> list[str]:
        return [f"{len(self.rules):,} rules"]
