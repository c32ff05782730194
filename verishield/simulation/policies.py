"""Policies that depend on the state alone, from the forms in which users have them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.io.sources import as_source
from verishield.io.tables import read_table
from verishield.model.arrays import Floats, Ints, Mask, owners, row_any, row_sums, shares
from verishield.model.assembly import bad_sum
from verishield.model.decimals import column_numbers
from verishield.model.decisions import read_decision
from verishield.model.mdp import MDP, ROW_TOLERANCE
from verishield.model.monitor import is_tracked
from verishield.model.pairs import read_choices
from verishield.model.product import Product
from verishield.model.rationals import Rationals, rationals_of

_ZERO_AND_ONE = Rationals.of([Fraction(0), Fraction(1)])


@dataclass(frozen=True, eq=False)
class Policy:
    """Choice c has the weight `weights[weight[c]]`. Its probability is, exactly, its share of its state's weight."""

    weight: Ints
    weights: Rationals

    @classmethod
    def uniform_on(cls, chosen: Mask) -> Policy:
        """Uniform on the marked choices of each state."""
        return cls(chosen.astype(np.int32), _ZERO_AND_ONE)

    @property
    def support(self) -> Mask:
        """The choices of positive probability."""
        return (self.weights.signs() > 0)[self.weight]

    def probabilities(self, mdp: MDP) -> Floats:
        """The probability of each choice, in doubles. It is positive wherever the exact one is."""
        return shares(mdp.layout.choice_start, np.maximum(self.weights.nearest[self.weight], 1e-300 * self.support))


def base_policy(mdp: MDP, given: Any) -> Policy:
    """The word "uniform", or what `read_policy` takes."""
    if isinstance(given, str) and given == "uniform":
        return Policy.uniform_on(np.ones(mdp.choices, bool))
    if isinstance(mdp, Product) and not any(map(is_tracked, _listed_states(given))):
        own = read_policy(mdp.base, given, "policy")  # it ignores the monitor
        weight = np.append(own.weight, np.int32(len(own.weights) + 1))[mdp.base_choice]
        return Policy(weight, own.weights.followed_by(_ZERO_AND_ONE))
    return read_policy(mdp, given, "policy")


def _listed_states(given: Any) -> Iterable[object]:
    if isinstance(given := as_source(given), str | os.PathLike):
        return read_table(os.fspath(given), ["state", "action"], ["probability"]).names("state")
    return given if isinstance(given, Mapping) else ()


def read_policy(mdp: MDP, given: Any, role: str, fallback: Policy | None = None) -> Policy:
    """A policy from a CSV file, a mapping, or an array. States that it leaves out follow `fallback`.

    A mapping or an array gives each state an action, or probabilities: by name, or in the order of the actions.
    """
    is_file = isinstance(given := as_source(given), str | os.PathLike)
    source = os.fspath(given) if is_file else role
    choices, weight, weights = _from_table(mdp, source) if is_file else _from_python(mdp, given, role)
    layout, start = mdp.layout, mdp.layout.choice_start
    state_of, uniform = owners(start), weights is None
    fallback_needed = fallback is None
    fallback = fallback or Policy.uniform_on(np.ones(mdp.choices, bool))
    weights = weights or Rationals.of([Fraction(1)])
    listed = np.bincount(choices, minlength=mdp.choices)

    def refuse(state: int, cause: str) -> InputError:
        return InputError(f"{source}: state {layout.states[state]}: {cause}")

    if not uniform and listed.max() > 1:
        raise refuse(
            state_of[np.argmax(listed)], f"the action {layout.action_name(int(np.argmax(listed)))} is listed twice"
        )
    if (negative := weights.signs()[weight] < 0).any():
        raise refuse(state_of[choices[np.argmax(negative)]], "a probability is negative")
    covered = row_any(start, listed > 0)
    if fallback_needed and (missing := ~covered & ~layout.terminal & (np.diff(start) > 1)).any():
        raise refuse(int(np.argmax(missing)), "the policy gives it no action")
    table = weights.followed_by(_ZERO_AND_ONE).followed_by(fallback.weights)
    codes = np.where(covered[state_of], len(weights), fallback.weight + len(weights) + 2).astype(np.int32)
    codes[choices] = weight
    sums = row_sums(start, np.minimum(table.nearest, 1e100)[codes])
    if not uniform and (wrong := covered & (np.abs(sums - 1) > ROW_TOLERANCE)).any():
        raise refuse(int(np.argmax(wrong)), bad_sum(sums[np.argmax(wrong)]))
    return Policy(codes, table)


def _from_table(mdp: MDP, path: str) -> tuple[Ints, Ints, Rationals | None]:
    """Without the column `probability`, the policy is uniform on each state's rows."""
    table = read_table(path, ["state", "action"], ["probability"])
    choices = read_choices(table, mdp.layout)
    used = choices >= 0
    if "probability" not in table.columns:
        if table.ignored and len(table.columns["state"].values) < len(table):
            hint = "name it probability, or remove it to weigh each state's rows equally"
            raise InputError(f"{path}:{table.header_line}: unknown column {table.ignored[-1]!r}; {hint}")
        return choices[used], np.zeros(np.count_nonzero(used), np.int32), None
    return choices[used], table.columns["probability"].codes[used], column_numbers(table, "probability")


def _from_python(mdp: MDP, given: Any, role: str) -> tuple[Ints, Ints, Rationals]:
    if not isinstance(given, Mapping | Sequence | np.ndarray):
        raise InputError(f"{role} must be a file, a mapping from states, or an array, not {given!r:.60}")
    rows = given if isinstance(given, Mapping) else dict(enumerate(given))
    pairs: list[tuple[int, object]] = []
    for state, decision in zip(mdp.layout.states.find_all(list(rows)), rows.values(), strict=True):
        if state is not None and not mdp.layout.terminal[state]:
            pairs += read_decision(mdp.layout, state, decision)
    choices, values = np.array([c for c, _ in pairs], np.int32), np.fromiter((p for _, p in pairs), object, len(pairs))
    kinds = set(map(type, values))
    values = (
        values.astype(np.float32 if kinds == {np.float32} else float)
        if kinds <= {float, np.float64, np.float32}
        else values
    )
    weights, weight = rationals_of(
        values, lambda row: f"{role}: state {mdp.layout.states[owners(mdp.layout.choice_start)[choices[row]]]}"
    )
    return choices, weight, weights
