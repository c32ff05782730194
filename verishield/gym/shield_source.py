"""From an environment and any shield, or none, to a shield that the checker has accepted and that is tied to it."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import gymnasium

from verishield.errors import InputError
from verishield.formats.cautions import quietly
from verishield.gym.exploring_gate import Gates
from verishield.gym.lava import Layout
from verishield.gym.likeness import Terms
from verishield.gym.plant import Plant
from verishield.gym.predicates import answers, assumptions, is_volatile
from verishield.gym.spaces import Actions, numbered_actions
from verishield.gym.table_world import Table
from verishield.gym.tie import Tie
from verishield.gym.worlds import World
from verishield.kinds.dispatch import synthesise
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.files import StrPath
from verishield.resources.memo import Memo
from verishield.resources.signatures import signature
from verishield.shields.base import Certified, Shield
from verishield.shields.storage import shield_on, system_in
lazy from verishield.formats.dynamics.conditions import is_sympy
lazy from verishield.formats.rules.compiler import with_spec
lazy from verishield.gym.system_tie import SystemTie

WORLDS, PAIRS = 4096, 10_000_000
"""How many worlds keep their shields, and how many state-action pairs those may have together."""

SYSTEMS = 64
"""The same for continuous shields."""

_MODEL_OPTIONS = "unsafe", "only_unsafe", "goal", "terminal", "initial"
_OTHERS = "spec", "labels", "executor", "state"


@dataclass(frozen=True)
class Recipe:
    """How a wrapper comes by its shield. `options` are those of `synthesise`, and `spec`, `unsafe` and the like."""

    shield: Certified | StrPath | None = None
    model: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = {*signature(synthesise).parameters, *_MODEL_OPTIONS, *_OTHERS} - {"mdp", "check"}
        if unknown := sorted(self.options.keys() - known):
            raise InputError(f"there is no option {unknown[0]!r}")
        if self.shield is not None and (making := self._synthesis.keys() - {"limits", "time_limit"}):
            raise InputError(f"give a shield, or {min(making)}= to make one, but not both")

    @property
    def _synthesis(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key not in (*_MODEL_OPTIONS, *_OTHERS)}

    @property
    def selections(self) -> dict[str, Any]:
        """What the user says of the environment's own states."""
        given = {key: self.options.get(key) for key in _MODEL_OPTIONS}
        given["only_unsafe"] = given["only_unsafe"] or None
        return {key: value for key, value in given.items() if value is not None}

    @cached_property
    def system(self) -> System | None:
        """The continuous model that was given, or that the shield has."""
        return system_in(self.model or self.shield)

    def own_model(self, world: World) -> MDP | POMDP | None:
        """The model that was given, or that the shield has."""
        own = self.model or getattr(self.shield, "subject", None)
        return own if self.model is not None or isinstance(own, POMDP) or world.pomdp is None else None

    def gates(self, lenient: bool, **named: Any) -> Gates:
        """What makes the gate of each copy. `named` has the wrapper's other options."""
        model = self.model or getattr(self.shield, "subject", None)
        return Gates(lenient, {**self.options, **named}, model, self.shield is not None, self.system is not None)

    def made(self, model: Any, labelled: bool) -> Shield:
        """The shield, with its model at hand. One that is `labelled` has the labels of any rule already."""
        if "spec" in self.options:
            model = model.listed() if isinstance(model, System) else model
            model = with_spec(model, self.options["spec"], labels=None if labelled else self.options.get("labels"))
        return synthesise(model, **self._synthesis) if self.shield is None else shield_on(model, self.shield)


class ShieldSource:
    """Gives the tie for each world that an environment, or any of its copies, turns out to have.

    A shield or a model that was given serves all of them. Otherwise each world gets a shield of its own.
    """

    def __init__(
        self, recipe: Recipe, space: gymnasium.Space[Any], reader: object, actions: Sequence[Hashable] | None
    ) -> None:
        if reader is not None and not callable(reader):
            raise InputError(f"state and decode are functions that give the model's state, not {reader!r:.60}")
        if not isinstance(space, gymnasium.spaces.Box):
            numbered_actions(space, actions)
        self.recipe, self.space, self.reads, self.actions = recipe, space, reader is not None, actions
        self.selections, self.labels = recipe.selections, list(dict(recipe.options.get("labels") or {}).values())
        self.volatile = list(filter(is_volatile, [*self.selections.values(), *self.labels]))
        """The selections for which the same world can need another tie."""
        self.given: Shield | None = None
        self.ties: Memo[Hashable, Tie] = Memo(WORLDS)

    def tie(self, world: World) -> Tie:
        """It is not compared with the world until its `look` is called."""
        if isinstance(world, Plant) or self.recipe.system is not None:
            given = (each if isinstance(each, list | tuple) else [each] for each in self.selections.values())
            self.volatile, self.ties.room = (
                [each for each in chain(*given) if callable(each) and not is_sympy(each)],
                SYSTEMS,
            )
            moved = world, world.answers(self.volatile) if isinstance(world, Plant) else ()
            return self.ties.get(moved) or self.ties.keep(moved, self._tied_to_system(world))
        self.ties.room = max(1, min(WORLDS, PAIRS // max(world.size, 1)))
        key = world, answers(() if world.judges else self.volatile, world)
        return self.ties.get(key) or self.ties.keep(key, self._tied(world))

    def _tied_to_system(self, world: World) -> Any:
        recipe, plant = self.recipe, world if isinstance(world, Plant) else None
        if named := (recipe.options.keys() & {"labels", "state"}) | (set() if plant else self.selections.keys()):
            raise InputError(f"{min(named)}= does not apply here; give a continuous system's hazards to from_dynamics")
        own = plant.system(self.selections, needs_unsafe=recipe.system is None) if plant else None
        shield: Any = self.given or recipe.made(recipe.system or own, False)
        self.given = None if recipe.system is None else shield
        return SystemTie(shield, world, own, self.space, self.actions, self.reads, bool(self.volatile))

    def _tied(self, snapshot: World) -> Tie:
        recipe, selections = self.recipe, {} if snapshot.judges else self.selections
        if not snapshot.judges and Actions.of(self.space).are_joint:
            raise InputError(
                f"only an environment that is explored can have the actions {self.space}; make them Discrete"
            )
        if not snapshot.judges and recipe.options.get("state") is not None:
            raise InputError(
                "state= is for copies that are explored; for these, give decode= a function of an observation"
            )
        world, made = snapshot.judged(selections), False
        if (shield := self.given) is None:
            model = recipe.own_model(world)
            if made := model is None:
                if "only_unsafe" in selections and not isinstance(world, Table) and not world.unread:
                    raise InputError("only_unsafe= leaves no hazard to make a shield for; give a shield or model=")
                model = world.model(cut_off="spec" not in recipe.options)
            with quietly() if isinstance(world, Layout) and not world.drawn else nullcontext():
                shield = recipe.made(model, world.judges)
            self.given = None if (made and recipe.shield is None) or any(map(is_volatile, self.labels)) else shield
        model = shield.observed
        world, asked = world.rereading(model), selections | {"labels": next(filter(callable, self.labels), None)}
        steadiness = () if world.judges else assumptions(asked, world, None if made else model)
        actions = numbered_actions(self.space, world.action_names if self.actions is None else self.actions)
        terms = Terms(actions, self.reads and not world.judges, selections, steadiness)
        return Tie(shield, world, terms, made)
