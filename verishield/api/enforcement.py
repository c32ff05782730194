"""From an environment and any shield, or none, to a shield that the checker has accepted and that is tied to it."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any
from weakref import WeakSet

import gymnasium
import numpy as np

from verishield.api.risk import risk
from verishield.api.synthesis import synthesise
from verishield.api.verification import claim_on, verify
from verishield.errors import InputError
from verishield.formats.cautions import quietly
from verishield.gym.lava import Layout
from verishield.gym.likeness import Terms
from verishield.gym.predicates import answers, assumptions, is_volatile
from verishield.gym.sight import numbered_actions
from verishield.gym.table_world import Table
from verishield.gym.tie import Tie
from verishield.gym.worlds import World
from verishield.model.arrays import Mask, owners
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.resources.files import StrPath
from verishield.shields.base import Certified
from verishield.shields.belief import BeliefShield
from verishield.shields.budget import BudgetShield
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.sure import SureShield
from verishield.shields.symbolic import SymbolicShield
from verishield.shields.tracking.base import Interface, Memo, Tracker
from verishield.shields.tracking.belief import BeliefTracker
from verishield.shields.tracking.budget import BudgetTracker
from verishield.shields.tracking.sure import SureTracker
from verishield.shields.tracking.symbolic import SymbolicTracker
from verishield.simulation.terms import default_gamma

WORLDS, PAIRS = 4096, 10_000_000
"""How many worlds keep their shields, and how many state-action pairs those may have together."""

_MODEL_OPTIONS = "unsafe", "only_unsafe", "goal", "terminal", "initial"
_checked: WeakSet[Certified] = WeakSet()


def require_sound(shield: Certified) -> None:
    """Have the checker accept a shield, once in each process. Its own `verified` is not trusted: a copy keeps that.

    It need not cover every initial state, since each start is checked.
    """
    if shield in _checked:
        return
    verdict = verify(shield.pomdp if isinstance(shield, BeliefShield) else shield.mdp, shield)
    failed = {part for part, holds in verdict.parts.items() if holds is not None and not holds}
    if not verdict.holds and failed != {"covers_initial"}:
        raise InputError(f"the checker rejects this shield, so it is not enforced: {verdict.reason}")
    _checked.add(shield)


def tracker_for(shield: Certified, interface: Interface) -> Tracker:
    """What follows episodes under this kind of shield."""
    require_sound(shield)
    if isinstance(shield, SymbolicShield):
        listed = getattr(shield.mdp, "is_listed", False)
        return tracker_for(shield.listed(), interface) if listed else SymbolicTracker(shield, interface)
    if isinstance(shield, BeliefShield):
        return BeliefTracker(shield, interface)
    if isinstance(shield, BudgetShield):
        if shield.horizon == 0:
            raise InputError("a shield with the horizon 0 guarantees no step")
        return BudgetTracker(shield, interface)
    if isinstance(shield, SureShield | ReachAvoidShield):
        outside = _Outside(shield.mdp)
        return SureTracker(shield, interface, outside.least_risky, outside.gamma)
    raise InputError("this is a certificate of risk, not a shield; make one with: verishield shield --risk D")


@dataclass
class _Outside:
    """What to do outside a sure shield's region. Most runs never ask."""

    mdp: MDP

    def least_risky(self) -> Mask:
        return self._least_risky

    def gamma(self) -> Mask:
        return self._gamma

    @cached_property
    def _least_risky(self) -> Mask:
        (lower, upper), start = risk(self.mdp).of_choices(), self.mdp.layout.choice_start
        least: Mask = lower <= np.minimum.reduceat(upper, start[:-1])[owners(start)]
        return least

    @cached_property
    def _gamma(self) -> Mask:
        return default_gamma(self.mdp, np.zeros(self.mdp.choices, bool)).probabilities(self.mdp) > 0


@dataclass(frozen=True)
class Recipe:
    """How a wrapper comes by its shield. `options` are those of `synthesise`, and `spec`, `unsafe` and the like."""

    shield: Certified | StrPath | None = None
    model: MDP | POMDP | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = {*signature(synthesise).parameters, *_MODEL_OPTIONS, "spec", "labels"} - {"mdp", "check"}
        if unknown := sorted(self.options.keys() - known):
            raise InputError(f"there is no option {unknown[0]!r}")
        if self.shield is not None and self._synthesis:
            raise InputError(f"give a shield, or {min(self._synthesis)}= to make one, but not both")

    @property
    def _synthesis(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key not in (*_MODEL_OPTIONS, "spec", "labels")}

    @property
    def selections(self) -> dict[str, Any]:
        """What the user says of the environment's own states."""
        given = {key: self.options.get(key) for key in _MODEL_OPTIONS}
        given["only_unsafe"] = given["only_unsafe"] or None
        return {key: value for key, value in given.items() if value is not None}

    def own_model(self, world: World) -> MDP | POMDP | None:
        """The model that was given, or that the shield has."""
        origin = getattr(self.shield, "origin", None)
        if self.model is not None or isinstance(self.shield, BeliefShield):
            return self.model or getattr(self.shield, "model", None)
        return origin if isinstance(origin, MDP) and world.pomdp is None else None

    def made(self, model: MDP | POMDP) -> Any:
        """The shield, with its model at hand."""
        if "spec" in self.options:
            from verishield.formats.rules.compiler import with_spec

            model = with_spec(model, self.options["spec"], labels=self.options.get("labels"))
        return synthesise(model, **self._synthesis) if self.shield is None else claim_on(model, self.shield)


class Enforcement:
    """Gives the tie for each world that an environment, or any of its copies, turns out to have.

    A shield or a model that was given serves all of them. Otherwise each world gets a shield of its own.
    """

    def __init__(
        self, recipe: Recipe, space: gymnasium.Space[Any], reader: object, actions: Sequence[Hashable] | None
    ) -> None:
        if reader is not None and not callable(reader):
            raise InputError(f"state and decode are functions that give the model's state, not {reader!r:.60}")
        numbered_actions(space, actions)
        self.recipe, self.space, self.reads, self.actions = recipe, space, reader is not None, actions
        self.selections, self.labels = recipe.selections, list(dict(recipe.options.get("labels") or {}).values())
        self.volatile = list(filter(is_volatile, [*self.selections.values(), *self.labels]))
        """The selections for which the same world can need another tie."""
        self.given: Any = None
        self.ties: Memo[Hashable, Tie] = Memo(WORLDS)

    def tie(self, world: World) -> Tie:
        """It is not compared with the world until its `look` is called."""
        self.ties.room = max(1, min(WORLDS, PAIRS // max(world.size, 1)))
        key = world, answers(self.volatile, world)
        return self.ties.get(key) or self.ties.keep(key, self._tied(world))

    def _tied(self, snapshot: World) -> Tie:
        recipe, selections = self.recipe, self.selections
        world, made = snapshot.judged(selections), False
        if (shield := self.given) is None:
            model = recipe.own_model(world)
            if made := model is None:
                if "only_unsafe" in selections and not isinstance(world, Table) and not world.unread:
                    raise InputError("only_unsafe= leaves no hazard to make a shield for; give a shield or model=")
                model = world.model(cut_off="spec" not in recipe.options)
            with quietly() if isinstance(world, Layout) and not world.drawn else nullcontext():
                shield = recipe.made(model)
            self.given = None if (made and recipe.shield is None) or any(map(is_volatile, self.labels)) else shield
        model = shield.pomdp.fully_observed if isinstance(shield, BeliefShield) else shield.mdp
        world, asked = world.rereading(model), selections | {"labels": next(filter(callable, self.labels), None)}
        steadiness = assumptions(asked, world, None if made else model)
        actions = numbered_actions(self.space, world.action_names if self.actions is None else self.actions)
        terms = Terms(actions, self.reads, selections, steadiness)
        return Tie(shield, world, terms, made, tracker_for)
