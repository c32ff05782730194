"""Ties a continuous shield to one world."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium import spaces

from verishield.errors import InputError
from verishield.gym.plant import Plant
from verishield.gym.spaces import numbered_actions
from verishield.gym.worlds import World
from verishield.model.names import some
from verishield.model.system import System
from verishield.shields.continuous import ContinuousShield
from verishield.shields.obstacles import box_words
from verishield.shields.registry import Inquiry, kind_of, require_sound
from verishield.tracking.follower import Interface
from verishield.tracking.points import PointTracker


class _Terms(NamedTuple):
    actions: Mapping[int, Hashable]


class SystemTie:
    """What an enforcer asks of a `Tie`. Where the world has dynamics of its own, the certificate is checked on those.

    Nothing is foreseen, since the tracker compares each real step with the model.
    """

    told = asks_world = exact = unforeseen = doubtful = witnessed = settled = False
    doubts = None

    def __init__(
        self,
        shield: ContinuousShield,
        world: World,
        own: System | None,
        space: spaces.Space[Any],
        names: Sequence[Hashable] | None,
        reads: bool,
        moves: bool,
    ) -> None:
        require_sound(shield)
        self.shield, self.world, self.by_state, self.space = shield, world, own is not None, space
        self.difference: str | None = None
        self._moves = moves
        enforced = shield
        if own is not None and own.fingerprint != shield.fingerprint:
            enforced, self.difference = _rechecked(
                shield, own, strict=world.stepper is not None and own is getattr(world, "parameters", None)
            )
        if own is not None and own.initial is not None and not self.difference:
            starting = replace(enforced, origin=replace(enforced.system, initial=own.initial))
            if (missed := starting.uncovered_start) is not None:
                advice = "leave cells out, or narrow the starts with initial="
                self.difference = f"its region lacks the start {box_words(own, missed)}; {advice}"
        self.controller = enforced.compile(None, None)
        choices = _choices(enforced, space, names, by_place=own is not None)
        self.terms = _Terms({number: enforced.choices.names[choice] for number, choice in choices.items()})
        interface = Interface(self.terms.actions, enforced.system.point, not reads)
        self.tracker = PointTracker(enforced.chart, interface, choices)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        require_sound(self.shield)

    def note_reset(self, readable: bool) -> None:
        """A reset shows nothing new."""

    def seen(self, state: Any, shown: Any) -> Any:
        """What the tracker is given."""
        return shown

    def look(self, *_: object, **__: object) -> str | None:
        """Why the shield does not fit, if it does not."""
        return self.difference

    look_from = look

    def has_the_probabilities(self, foresee: object) -> bool:
        """No bound depends on any."""
        return True

    def assumptions(self, own_step: bool) -> tuple[str, ...]:
        """What the guarantee rests on that was not checked."""
        if isinstance(self.world, Plant):
            return ("the functions that were given say the same throughout an episode",) * self._moves
        return ("the environment moves as the system says, which is checked only after each step",)


def _rechecked(shield: ContinuousShield, own: System, strict: bool) -> tuple[ContinuousShield, str | None]:
    """The same certificate, with the environment's dynamics and hazards. If `strict`, its bounds count too."""
    ours = shield.system
    if len(own.names) != len(ours.names) or (own.names != ours.names and set(own.names) == set(ours.names)):
        raise InputError(
            f"the shield's variables are {', '.join(ours.names)}, and the environment's are {', '.join(own.names)}; "
            "give state= a function that reads the shield's"
        )
    if (len(own.actions), len(own.controls)) != (len(ours.actions), len(ours.controls)):
        raise InputError(f"the shield is for other actions than the environment's: {some(shield.action_names)}")
    for k, (mine, theirs) in enumerate(zip(ours.variables, own.variables, strict=True)):
        if (k in own.periodic or k in ours.periodic) and mine[1:] != theirs[1:]:
            return shield, f"it has {mine}, and the environment has {theirs}, which must be the same period"
        if strict and (mine.low < theirs.low or mine.high > theirs.high):
            return shield, f"it has {mine}, and the environment has only {theirs}"
    dynamics = {key: getattr(own, key) for key in ("step", "noise", "controls", "periodic", "terminal")}
    system = replace(ours, **dynamics, hazards=tuple(dict.fromkeys([*ours.hazards, *own.hazards])))
    verdict = kind_of(shield.kind).check(moved := replace(shield, origin=system), Inquiry())
    return (moved, None) if verdict.parts["invariant"] else (shield, f"under its dynamics, {verdict.reason[:-1]}")


def _choices(shield: ContinuousShield, space: Any, names: Sequence[Hashable] | None, by_place: bool) -> dict[int, int]:
    """The choice of each of the environment's actions. The ranges of a Box go by their own numbers."""
    system = shield.system
    if system.controls or isinstance(space, spaces.Box):
        ends = (
            zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            if isinstance(space, spaces.Box)
            else ()
        )
        pairs = list(zip(ends, system.controls, strict=False))
        fits = len(pairs) == len(system.controls) and all(low <= c.low and c.high <= high for (low, high), c in pairs)
        if (
            not pairs
            or not fits
            or space.low.size != len(pairs)
            or space.dtype.name not in ("float32", "float64")
            or names
        ):
            own = ", ".join(map(str, system.controls)) or some(system.actions)
            raise InputError(f"the environment's actions are {space}, and the shield's are {own}")
        return {choice: choice for choice in range(len(shield.choices))}
    if not isinstance(space, spaces.Discrete):
        raise InputError(f"a continuous shield needs a Discrete or a Box action space, not {space}")
    actions = numbered_actions(space, names)
    if not by_place and set(actions.values()) == set(system.actions):
        if names is None and tuple(actions.values()) != system.actions:
            raise InputError(
                f"the system's actions are {some(system.actions)}, so a number may stand for itself or for a place; "
                "give actions=[...], the system's action for each of the environment's"
            )
        return {number: system.actions.index(name) for number, name in actions.items()}
    if names is not None or len(actions) != len(system.actions):
        raise InputError(
            f"the environment has the actions {some(list(actions.values()))}, and the shield {some(system.actions)}"
        )
    return dict(zip(actions, range(len(actions)), strict=True))
