"""Ties one shield to one world: how its states are read, whether it fits, and what is left to assume."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from verishield.errors import InputError
from verishield.gym.conformance import Conformance
from verishield.gym.foresight import Foresee
from verishield.gym.likeness import Likeness, Terms
from verishield.gym.routine import Routine
from verishield.gym.spaces import frozen
from verishield.gym.table_world import Table
from verishield.gym.worlds import Outcome, World
from verishield.model.pomdp import POMDP
from verishield.model.product import Product, base_of
from verishield.resources.memo import Memo
from verishield.runtime.controller import Controller
from verishield.shields.base import Shield
from verishield.shields.registry import kind_of, require_sound
from verishield.tracking.follower import Interface
from verishield.tracking.tracker import Tracker

_SAMPLE = 1000


class _UnforeseenError(Exception):
    """What the shield would be shown in some state cannot be told."""


class Tie:
    """`tracker` is a pattern, of which each copy of the environment takes a shallow copy.

    `made` says that the shield's model was read from this very world.
    """

    def __init__(self, shield: Shield, world: World, terms: Terms, made: bool) -> None:
        self.shield, self.world, self.terms, self._enforced = shield, world, terms, shield.as_enforced()
        require_sound(shield)
        require_sound(self._enforced)
        self.controller = self._enforced.compile(list(terms.actions.values()), False)
        self.likeness = Likeness(shield.subject or shield.mdp, world, terms, made)
        self.hidden = isinstance(shield.subject, POMDP) or world.pomdp is not None
        """Whether the shield goes by observations, even if the state can be read."""
        self._base = base_of(shield.observed) if not self.hidden and shield.observed.is_listed else None
        self.difference: str | None = None
        """Why the shield does not fit, once that is found."""
        self.unforeseen = False
        """Whether the world could not be compared, since it is not known what the shield is shown in each state."""
        self._foreseen: dict[Hashable, Hashable] = {}
        self.doubtful = callable(terms.selections.get("unsafe"))
        """Whether a hazard can move within an episode."""
        self._rows: Memo[Hashable, Sequence[Outcome]] = Memo()
        self._conformance: Conformance | None = None
        self._same_probabilities: bool | None = None
        self._looked = self._trusts = self._sighted = False
        self.told = False
        """Whether the user's function gives the world's state. A table of their own may show something else."""
        self._read(by_state=world.shows_state and not terms.reads and not self.hidden)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        require_sound(self.shield)

    def _read(self, by_state: bool, readable: bool = True) -> None:
        """The tracker is given the world's own state, or else what the user's function gives or the agent sees."""
        world, reads = self.world, self.terms.reads
        name_of = world.name if by_state else None if reads else world.observation_name
        self.by_state = by_state
        interface = Interface(self.terms.actions, name_of, not reads)
        follower = kind_of(self._enforced.kind).follower(self._enforced, interface)
        witness = follower.witnessing(world.name, world.starts()) if readable and not world.unread else None
        self.tracker, self.witnessed = Tracker(witness or follower, self.controller), witness is not None
        """Whether a belief shield's model, by the look of its starts, names its states as the world does."""
        self.routine = Routine(20_000)
        self.exact = by_state and not isinstance(self.likeness.model, Product) and self.likeness.same_labels
        """Whether the world's hazards are just the model's."""
        self.asks_world = not world.unread and not (self.exact and world.harms_on_entry)
        """Whether a step that the model calls safe can still meet a hazard of the world's."""

    @property
    def doubts(self) -> Callable[[Any, Any, Any, float], object] | None:
        """Where no table vouches for each step: whether its reward tells of one of the model's hazards, or may."""
        if (base := self._base) is None:
            return None
        given = isinstance(self.world, Table) and not self.likeness.made and "unsafe" not in self.terms.selections
        if self.world.unread or (given and (self.difference or self.world.stepper is None)):
            return base.doubts or base.hazard_of_steps
        return base.hazard_of_steps if self.world.stepper is None else None

    @property
    def settled(self) -> bool:
        """Whether the world is known to fit from any start."""
        return self._looked and self._conformance is None and not (self.difference or self.unforeseen or self.doubtful)

    def note_reset(self, readable: bool) -> None:
        """Only a reset shows whether the state of a table of the user's own can be read."""
        world = self.world
        if not readable and self.witnessed:
            self._read(by_state=False, readable=False)
        elif readable and not (self._sighted or world.shows_state or world.unread or self.terms.reads or self.hidden):
            self._read(by_state=True)
        else:
            return
        self._foreseen, self._conformance, self._looked, self._sighted = {}, None, False, True

    def seen(self, state: Any, shown: Any) -> Hashable:
        """What the tracker is given, unless that is the state."""
        seen = shown if type(shown) is int else frozen(shown)
        if self._foreseen.get(state, seen) != seen:
            self.unforeseen = True
        return (seen, state) if self.witnessed else seen

    def look(self, foresee: Foresee, running: bool) -> str | None:
        """Compare what episodes can reach from the world's own starts, once, and give the difference.

        What cannot be foreseen is tried again once the environment is `running`, and shows where its state is.
        """
        if self._looked or self.world.unread:
            return self.difference
        self.unforeseen = False
        if self.terms.reads and (self.told or not self.by_state):
            if (direct := self._gives_the_state(foresee)) != self.by_state:
                self._read(by_state=direct)
            self.told = direct and self.world.stepper is None
        if not self._needs_no_search(foresee):
            self._search(self._searcher(), self.world.starts(), foresee)
        if self.difference and self.by_state and not self.terms.reads and not self.likeness.same_graph:
            self._try_observations(foresee)
        if self.difference and self.world.stepper is None and not self.by_state:
            self.difference += "; if its observation is not its state, name the environment's class in modelled="
        self._looked = running or not (self.unforeseen or self.told)
        return self.difference

    def _try_observations(self, foresee: Foresee) -> None:
        """A model that does not fit the world's states may be one of what the wrappers show of them."""
        difference, self.difference = self.difference, None
        self._read(by_state=False)
        self._search(self._searcher(), self.world.starts(), foresee)
        if self.difference or (self.unforeseen and self.world.shows_state):
            self.difference, self.unforeseen, self._conformance = difference, False, None
            self._read(by_state=True)

    def look_from(self, start: Any, foresee: Foresee) -> str | None:
        """The same from the start of an episode, which need not be one of the world's own."""
        if self._conformance is not None and start is None:
            self.unforeseen = True
        elif self._conformance is not None and start not in self._conformance.started:
            self._search(self._conformance, [start], foresee)
        return self.difference

    def _gives_the_state(self, foresee: Foresee) -> bool:
        """Whether the model has the world's own states, and the user's function is not seen to give others."""
        world, self._trusts = self.world, False
        if self.hidden or not world.shows_state or not self.likeness.same_graph:
            return False
        try:
            if isinstance(world, Table):
                return all(self._foreseeing(foresee, state, None) == state for state in world.states)
            if world.mdp is not None:  # the function is not used from here on, so a sample will do
                sample = range(0, world.mdp.states, 1 + world.mdp.states // _SAMPLE)
                return all(self._foreseeing(foresee, state, None) == frozen(world.name(state)) for state in sample)
            return not [self._foreseeing(foresee, state, None) for state in world.starts()[:1]]
        except _UnforeseenError:
            self._trusts = world.stepper is None
            return True

    def _needs_no_search(self, foresee: Foresee) -> bool:
        """Whether the world is seen at once to fit. If it does not show its state, `state=` is trusted to give it."""
        likeness, model = self.likeness, self.likeness.model
        if isinstance(model, POMDP):
            if self.terms.reads or not self.witnessed or not (likeness.same_sensor and likeness.same_labels):
                return False
            start, shown = self.world.starts()[0], range(model.sensor.observations)
            try:
                return all(self._seeing(foresee, start, each) == (each, start) for each in shown)
            except _UnforeseenError:
                return False
        direct = self.by_state or (self.terms.reads and not self.world.shows_state)
        if direct and likeness.same_labels and (self.tracker.budget is None or likeness.same_probabilities):
            return True
        phases = self.controller.widest().phases
        return self.by_state and bool(phases) and likeness.embeds(phases, self.tracker.budget is not None)

    def _searcher(self, scout: Controller | None = None) -> Conformance:
        """Over the actions that the shield may let through, or else over those of a scout, with their probabilities."""
        tracker, weighs = self.tracker, scout is not None or self.tracker.budget is not None
        return Conformance(
            self.likeness, Tracker(tracker.follower, scout or self.controller.widest()), tracker.horizon, weighs
        )

    def _search(self, search: Conformance, starts: Sequence[Hashable], foresee: Foresee) -> None:
        """One that stops short has marked states that it never finished, so it is not kept."""
        self._conformance, looked, self._looked = None, self._looked, False
        try:
            self.difference = search.difference(starts, partial(self._seeing, foresee))
        except _UnforeseenError:
            self.unforeseen = True
        else:
            self._conformance = None if self.difference else search
        self._looked = looked

    def _seeing(self, foresee: Foresee, state: Hashable, observation: Any) -> Hashable:
        return state if self.by_state else self._foreseeing(foresee, state, observation)

    def _foreseeing(self, foresee: Foresee, state: Hashable, observation: Any) -> Hashable:
        if observation is not None or (seen := self._foreseen.get(state)) is None:
            try:
                hash(seen := frozen(foresee(state, observation)))
            except Exception as error:  # the user's function, or a wrapper, is given what it may not expect
                raise _UnforeseenError from error
            if observation is None:
                self._foreseen[state] = seen
        return (seen, state) if self.witnessed else seen

    def has_the_probabilities(self, foresee: Foresee) -> bool:
        """Whether every action has the model's probabilities, as Theorem 1's bounds need. Unread, that is assumed."""
        if self.world.unread or self.unforeseen:
            return bool(self.world.unread)
        if self._same_probabilities is None:
            self._same_probabilities = self.by_state and self.likeness.same_probabilities
            listed = self.controller.widest().phases and not isinstance(self.shield.subject, POMDP)
            if not self._same_probabilities and not self.difference and listed and self.world.starts():
                search = self._searcher(self.controller.widest(blocked_too=True))
                try:
                    self._same_probabilities = not search.difference(
                        self.world.starts(), partial(self._seeing, foresee)
                    )
                except _UnforeseenError, InputError:
                    self._same_probabilities = False
        return self._same_probabilities

    def threatens(self, state: Any, action: int) -> bool:
        """Whether a step can meet one of the world's hazards."""
        if state is None or self.world.unread:
            return False
        outcomes = self._rows.get(key := (state, action)) or self._rows.keep(key, self.world.outcomes(state, action))
        return any(self.world.harm(state, action, outcome.state, outcome.reward) for outcome in outcomes)

    def assumptions(self, own_step: bool) -> tuple[str, ...]:
        """What the guarantee rests on that was not checked."""
        as_modelled = "the environment behaves as the model says, since"
        asked = self.shield.origin.specification
        steadiness = *dict.fromkeys([*asked.assumptions, *self.world.assumptions]), *self.terms.steadiness
        if self.world.unread:
            return (f"{as_modelled} no model can be read from it", *steadiness)
        unmatched = isinstance(self.shield.subject, POMDP) and not self.witnessed
        shown = self.world.stepper is None and not self.terms.reads and not self.hidden
        found = {
            "the environment's own step does what its table, layout or model says": own_step,
            "its attribute s or state, or else its observation, is its state in that table": shown,
            "the labels and constants in the model's words mean the same in the environment": self.likeness.unclear,
            "the function for state= or decode= gives the state of the table": self._trusts,
            f"{as_modelled} what the shield is shown does not follow from its state alone": self.unforeseen,
            f"{as_modelled} only its observations and its own hazards could be compared": unmatched,
        }
        return (*(assumption for assumption, needed in found.items() if needed), *steadiness)
