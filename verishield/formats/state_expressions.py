"""State predicates and other expressions, in PRISM's notation, over a model that is already built from any source."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verishield.errors import InputError
from verishield.formats.cautions import unmatched, warn
from verishield.formats.masks import as_mask, entry, flagged, refuse_bits, settled
from verishield.formats.prism.scope import Scope
from verishield.formats.prism.tokens import split
from verishield.formats.selection import States
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.names import HIDDEN, HIDDEN_END, HIDDEN_GOAL, Listed, Numbered, from_plain, hidden_states, some
from verishield.model.valuations import Valuations, pack_variables, word_count
from verishield.program.arithmetic import INT_MAX
from verishield.program.commands import StateSpace
from verishield.program.expressions import BOOL, Expression, variables_in
from verishield.program.runtime import evaluate_in
from verishield.resources.limits import Limits


class StateExpressions:
    """Gives the expressions in one text a scope, and evaluates them in every state of a model.

    A program has its own names. Any other model has the labels "unsafe", "goal", "terminal" and "init", a label for
    each state, its file's labels and variables, and the variable `s` if its states are numbers. Those labels, and the
    user's `labels`, become further variables.
    """

    def __init__(self, mdp: MDP, role: str, text: str, labels: Mapping[str, States] | None = None) -> None:
        self.mdp, self._unknown, self.notes = mdp, dict[str, str](), list[str]()
        given = (labels or {}).items()
        masks = {name: select(mdp, f"the label {name}", states, self.notes.append) for name, states in given}
        self.named = dict(masks)
        self._unknown |= dict.fromkeys(masks, self._lost_end())
        names, self._role, self._text = mdp.layout.states, role, text
        program = mdp.program() if mdp.program is not None and isinstance(names, Valuations) else None
        names = names if isinstance(names, Valuations) else self._numbers("s" in split(text))
        scope, own = Scope.over(role, names.variables), {}
        if program is None:
            masks = self._labels(role, [token for token in split(text) if token.strip('"') not in masks]) | masks
        elif isinstance(program.front_end, Scope):
            scope, own = program.front_end, program.labels
        else:  # only the front end of another language can say where one of its labels fails
            masks = {n: evaluate_in(program, e, names.words, Limits()) > 0 for n, e in program.labels.items()} | masks
        self._states, first = _with_flags(names, masks), len(names.variables)
        flags = {name: Expression("var", BOOL, None, (), (0, 1), number) for number, name in enumerate(masks, first)}
        self.scope = scope.with_labels({**own, **flags})

    def values(self, expression: Expression) -> NDArray[Any]:
        """The value in each state."""
        space = StateSpace(self.scope.source, self.scope, self._states.variables)
        values = evaluate_in(space, expression, self._states.words, Limits())
        return values > 0 if expression.type == BOOL else values

    def holds(self, expression: Expression, at: int) -> Mask:
        """Where a predicate holds. It is refused if the model does not know that for every safe state."""
        for number in variables_in(expression):
            if cause := self._unknown.get(self._states.variables[number].name):
                raise self.scope.error(at, cause)
        return self.values(expression)

    def where(self) -> Mask:
        """Where the whole text holds."""
        at = self.scope.tokens.add(self._role, self._text)
        return self.holds(self.scope.condition(self._role, self._text), at)

    def _lost_end(self) -> str:
        """Why nothing can be asked about which state an episode ends in, if that is so."""
        if hidden_states(self.mdp.layout.states, self.mdp.states).keys().isdisjoint((HIDDEN_GOAL, HIDDEN_END)):
            return ""
        return (
            "some transitions end the episode in a state from which others go on, and the model does not keep which; "
            'use only "goal", "terminal" and "unsafe", or give each ending a terminal state of its own'
        )

    def _numbers(self, wanted: bool) -> Valuations:
        """The states as values of `s`, if that is wanted and they are numbers, and otherwise of no variable."""
        names, count = self.mdp.layout.states, self.mdp.states
        numbers: NDArray[Any] = np.arange(count, dtype=np.int64)
        if wanted and not isinstance(names, Numbered):
            texts = ["0" if text in HIDDEN else text for text in names.texts(numbers)]
            wanted = all(text.isascii() and text.isdecimal() and len(text) < len(str(INT_MAX)) for text in texts)
            numbers = np.array(texts, np.int64) if wanted else numbers
        if not wanted:
            return Valuations((), np.zeros((count, 1), np.int64))
        self._unknown["s"] = self._lost_end()
        return Valuations(pack_variables([("s", 0, int(numbers.max()), False)]), numbers[:, None])

    def _labels(self, place: str, tokens: list[str]) -> dict[str, Mask]:
        """The built-in labels, and those states that the tokens name."""
        mdp, index = self.mdp, np.arange(self.mdp.states)
        masks = {"unsafe": mdp.unsafe, "terminal": mdp.layout.terminal, "init": np.isin(index, mdp.initial)}
        if "unsafe" in mdp.labelled:  # it may have been dropped as a hazard, for a rule to speak of
            masks["unsafe"] = mdp.unsafe | mdp.labelled["unsafe"]
        elif mdp.specification.unsafe is None:
            del masks["unsafe"]
        if mdp.goal is not None:
            masks["goal"] = mdp.goal
        masks = {**mdp.labelled, **masks} if len(mdp.initial) else dict(mdp.labelled)  # the latter while it is read
        for role, words in ("unsafe", mdp.specification.unsafe), ("goal", mdp.specification.goal):
            if words and words.isidentifier() and role in masks:  # such as FrozenLake's "hole"
                masks[words] = masks[role]
        if mdp.goal_steps is not None:
            cause = "the goal of this model is a transition, and only states can be named here; give the goal a state"
            self._unknown |= {name: cause for name, mask in masks.items() if mask is mdp.goal}
        for token in dict.fromkeys(tokens):
            quoted, name = token.startswith('"'), token.strip('"')
            try:
                state = mdp.layout.states.find(name) if quoted or token.isidentifier() else None
            except InputError:  # it names no state; the parser will say so if it names nothing else
                continue
            if state is None and quoted and name not in masks:
                self.notes += _unmatched(mdp, place, [name], index < 0)
            if (state is not None and name not in mdp.labelled) or (quoted and name not in masks):
                masks[name], self._unknown[name] = index == state, self._lost_end()
        return masks


def _with_flags(states: Valuations, masks: Mapping[str, Mask]) -> Valuations:
    """The states with a further Boolean variable for each mask."""
    if not masks:
        return states
    variables = pack_variables([*(v[:4] for v in states.variables), *((name, 0, 1, True) for name in masks)])
    words = np.pad(states.words, [(0, 0), (0, word_count(variables) - states.words.shape[1])])
    for flag, mask in zip(variables[len(states.variables) :], masks.values(), strict=True):
        words[:, flag.word] |= mask.astype(np.int64) << flag.shift
    return Valuations(variables, words)


def select(mdp: MDP, role: str, given: States, note: Callable[[str], None] = warn) -> Mask:
    """The states that an expression, a predicate, a name, a collection of names or a mask selects.

    `note` is told of names that no state has.
    """
    names, every = mdp.layout.states, np.arange(mdp.states)
    if isinstance(given, str):
        with suppress(InputError):
            if mdp.program is None and (state := names.find(given)) is not None:
                return np.equal(every, state)
        return StateExpressions(mdp, role, given).where()
    if callable(given):
        return np.array([(name := names[state]) not in HIDDEN and bool(given(name)) for state in range(mdp.states)])
    example, items = names[0], settled(role, given)
    if isinstance(example, Mapping) and isinstance(items, Mapping) and items.keys() == example.keys():
        items = [items]
    items, example = flagged(role, items), tuple(example.values()) if isinstance(example, Mapping) else example
    if (mask := as_mask(role, items, example)) is not None:
        if not isinstance(names, Numbered):
            return np.array([entry(role, mask, names[state]) for state in range(mdp.states)])
        if mask.shape != (names.count,):
            raise InputError(f"{role} has the shape {mask.shape}, for {names.count} states")
        return np.pad(mask, (0, len(names.hidden)))
    several = isinstance(items, Iterable) and not (isinstance(items, tuple) and isinstance(example, tuple))
    if several:
        refuse_bits(role, items, mdp.states)
    listed = (items.tolist() if isinstance(items, np.ndarray) else list(items)) if several else [items]
    found = names.find_all(listed)
    chosen = np.isin(every, [state for state in found if state is not None])
    for text in _unmatched(
        mdp, role, [name for name, state in zip(listed, found, strict=True) if state is None], chosen
    ):
        note(text)
    return chosen


def _unmatched(mdp: MDP, role: str, missing: list[Any], chosen: Mask) -> tuple[str, ...]:
    """Where the source lists its unreached states too, a name that was found among those is no mistake."""
    names, absent = mdp.layout.states, "no episode reaches the states"
    if not isinstance(names, Listed):
        return tuple(f"{role}: {absent} {some(missing)}. Is that a typo?" for _ in missing[:1])
    others = (name for name, taken in zip(names.names, chosen.tolist(), strict=True) if not taken)
    return unmatched(role, list(map(from_plain, missing)), others, absent) if names.unreached is None else ()
