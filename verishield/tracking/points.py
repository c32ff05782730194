"""Drives a continuous shield through one episode of a real environment."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from verishield.errors import InputError
from verishield.resources.memo import Memo
from verishield.runtime.lookahead import FLAGS, HARMED, LOST, MAY_END, OVER, SCORED, SHORT, UNEXPLAINED
from verishield.runtime.pilot import Chart, Pilot
from verishield.shields.obstacles import box_words
from verishield.tracking.follower import Interface, Offer
from verishield.tracking.tracker import conditioned


class PointTracker:
    """What an enforcer asks of a `Tracker`, for states that never recur. `choices` has the choice of each action.

    Each real step is compared with its enclosure.
    """

    budget = horizon = None
    memory = 0
    follows_blocked_actions = True

    def __init__(self, chart: Chart, interface: Interface, choices: Mapping[int, int]) -> None:
        self.pilot, self.interface, self.choices = Pilot(chart), interface, choices
        self.guaranteed, self.offer = False, interface.offer()
        self.last, self.place = SimpleNamespace(unsafe=False), SimpleNamespace(reached=False, inside=False, node=None)
        self.offers: Memo[Hashable, Offer] = Memo(10_000)
        """By the pilot's bits, if those hold the whole mask."""
        self.taken: tuple[int, Any] | None = None
        """The bits and the earlier state of an allowed step that the pilot has followed already."""
        self._kind: object = None

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), pilot=copy(self.pilot), last=copy(self.last), place=copy(self.place), _kind=None)
        return twin

    @property
    def follower(self) -> Self:
        """It follows the steps itself."""
        return self

    def is_initial(self, node: Any) -> bool:
        """Bounds do not depend on the start."""
        return False

    def _see(self, seen: Any) -> None:
        """A state of Python's own floats is taken as exact. Any other may have been rounded to float32."""
        pilot, first = self.pilot, seen[0] if type(seen) is tuple and seen else seen
        if (kind := getattr(first, "dtype", float)) is not self._kind:
            if "float16" in str(kind):
                raise InputError("a state in float16 is too coarse for the shield's proofs; give float32 or float64")
            self._kind = kind
            pilot.read_as("float32" if "float32" in str(kind) else "float64")
        try:
            is_plain = (
                type(seen) in (tuple, np.ndarray)
                and len(seen) == pilot.count
                and isinstance(first, float | np.floating)
            )
            pilot.state[:] = seen if is_plain else pilot.chart.system.point(seen)
        except ValueError as error:
            raise InputError(f"{error}; give state= (or decode=) a function that reads it") from None

    def start(self, seen: Any, uniform: Callable[[], float]) -> str | None:
        """Begin an episode, and say why the guarantee does not hold, if it does not."""
        self._see(seen)
        bits, self.place.reached, self.taken = self.pilot.start(), False, None
        self.guaranteed = not bits & (LOST | HARMED)
        self._arrive(bits, bool(bits & HARMED))
        where = self.pilot.chart.system.point(self.pilot.state)
        return None if self.guaranteed else f"the episode starts in {where}, outside the shield's region"

    def advance(self, action: Any, seen: Any, reward: Any, terminated: bool, harm: bool | None) -> str | None:
        """Follow a step. An action of a Box has been given to the pilot already."""
        pilot, system = self.pilot, self.pilot.chart.system
        if self.taken is None:
            allowed, before = pilot.allows(choice := self.choices.get(action, pilot.spare)), pilot.state.tolist()
            self._see(seen)
            bits = pilot.step(choice)
        else:
            (bits, before), allowed, self.taken = self.taken, True, None
        fault, unsafe = None, bool(bits & HARMED)
        if bits & UNEXPLAINED:
            fault = f"where the model has {box_words(system, pilot.expected)}"
        elif terminated and not bits & (MAY_END | HARMED | SCORED) and harm is not False:
            unsafe = True
            if self.interface.models_endings and not harm:
                fault = "and ended the episode, which the model goes on with; give the system terminal= or unsafe="
        elif bits & LOST and self.guaranteed and allowed and not (bits & OVER or (terminated and bits & MAY_END)):
            fault = "which is outside the shield's region"
        unsafe = unsafe or bool(fault)
        self.guaranteed = self.guaranteed and not unsafe and (allowed or not bits & LOST)
        self._arrive(bits, unsafe)
        if fault is None:
            return None
        name = self.interface.actions.get(action, action)
        step = f"from {system.point(before)} by the action {name}"
        return f"{step}, the environment went to {system.point(pilot.state)}, {fault}"

    def _arrive(self, bits: int, unsafe: bool) -> None:
        self.last.unsafe, self.place.inside = unsafe, not bits & LOST
        self.place.reached = self.place.reached or bool(bits & SCORED)
        key = bits if len(self.choices) <= SHORT else (bits % (1 << FLAGS), self.pilot.mask.tobytes())
        if (offer := self.offers.get(key)) is None:
            mask = self.pilot.mask
            allowed = [action for action, choice in self.choices.items() if mask[choice]]
            offer = self.offers.keep(
                key, self.interface.offer(allowed, self.choices, ended=bool(bits & OVER and bits & LOST))
            )
        self.offer = offer

    def give_up(self) -> None:
        """The guarantee no longer covers the episode."""
        self.guaranteed = False

    def gamma(self) -> Sequence[int]:
        """The actions on which Theorem 1's Γ is uniform."""
        return self.offer.allowed

    def sample(self, shares: Mapping[int, float], uniform: Callable[[], float], offer: Offer) -> tuple[int, int | None]:
        """As `Tracker.sample`."""
        return conditioned(shares, uniform, offer)

    def withdraw(self) -> None:
        """Nothing is held between a sample and its step."""
