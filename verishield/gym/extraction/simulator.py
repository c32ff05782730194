"""Runs one step of a sandboxed environment from any state that has been met, with only the plan's fields in place."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np

from verishield.gym.extraction.clocks import Clocks
from verishield.gym.extraction.constants import LARGE_ARRAY, Constant, Watch, sharing
from verishield.gym.extraction.draws import Draw
from verishield.gym.extraction.heap import ABSENT, ATOMS, Snapshot, Unchanging
from verishield.gym.extraction.keys import Reader, Walker
from verishield.gym.extraction.plan import field_of, first_level, short
from verishield.gym.extraction.sandbox import Sandbox, SurveyAgainError
from verishield.gym.extraction.scope import Slot
from verishield.gym.extraction.signals import InexactError
from verishield.gym.extraction.states import Capturer, State, read_field
from verishield.gym.extraction.values import (
    ABSTRACT,
    NUMBER,
    REALS,
    Count,
    Drawn,
    MattersError,
    Opaque,
    within,
)
from verishield.model.assembly import TERMINAL, UNSAFE

ENDS = UNSAFE | TERMINAL

Arrival = Callable[[Hashable, Any, Any, bool], Hashable]
"""From a state's key, the observation, `info` and whether the episode goes on, to what the state is called."""


class FailedError(Exception):
    """The environment's own code, or the user's function, raised the error that is this one's cause."""


class Concrete:
    """The environment as it is, with real values."""

    def __init__(self, box: Sandbox) -> None:
        self._box, self._slots = box, box.slots_now()
        self._deep = Snapshot([box.scope.slot(label).value for label in box.plan.changing], box.scope.pinned)

    def restore(self) -> None:
        """Put it back."""
        self._box.put_back(self._slots)
        self._deep.restore()


class Simulator:
    """It is made in a concrete state, and is good until the plan's levels change. `arm` comes before any step."""

    def __init__(self, box: Sandbox, constants: dict[str, Constant], arrive: Arrival) -> None:
        self.box, self.plan, self.tree, self.scope = box, box.plan, box.tree, box.scope
        self._constants, self._arrive, self._referee = constants, arrive, box.referee
        for slot in map(self.scope.slot, self.plan.changing - self.plan.levels.keys()):
            if slot.holder.names is not None or not box.hide(type(slot.holder.owner), slot.name):
                read_field(self.plan, slot.label, slot.value)
        self.reader, self._walker = Reader(self.scope, explored=True), Walker(self.scope.pinned)
        self._cuts_short = not (box.referee.judge.labels or box.referee.judge.ruled)
        """Whether a step that truncates its episode may end anywhere, so long as it is no more dangerous."""
        self.unpaid = False
        """Whether some reward depends on what the model leaves out."""
        self._start, self._samples = Concrete(box), {s: self.scope.slot(s).value for s in self.plan.changing}
        self._guarded: dict[Constant, Any] = {}
        self._copies: dict[Constant, set[int]] = {}
        self._everything = self._watch = Watch(
            constants.values(), (), {each for each in constants.values() if each.is_large}
        )
        self._reachable = set[int]().union(*(constant.snapshot.seen for constant in constants.values()))
        self._clocks = Clocks(self.plan, self.tree)
        self.capture = Capturer(box, self.reader, self._clocks, self._reachable).capture
        self._carried: list[Slot] = []
        self._dropped: list[tuple[Any, str]] = []
        self._known: list[tuple[set[str], Any]] = []

    def arm(self) -> None:
        """Take from the environment all that no step is known to read."""
        box, plan, scope = self.box, self.plan, self.scope
        self._start.restore()
        for constant in self._constants.values():
            label, holder, name = constant.slot
            if label in plan.constants or holder.names is not None or not box.hide(type(holder.owner), name):
                plan.constants.add(label)
                self._guard(constant)
            else:
                holder.put(name, ABSENT)
        unread = list(map(scope.slot, plan.changing - plan.levels.keys()))
        self._dropped = [(slot.holder.own, slot.name) for slot in unread]
        self._rewatch()
        box.on_read, self.reader.stepping = self._read, True

    def disarm(self) -> None:
        """Put the environment back as it was when this was made."""
        self.box.on_read, self.reader.stepping, self._carried = None, False, []
        self._start.restore()
        for constant in self._guarded:
            for array, _ in constant.snapshot.arrays:
                array.flags.writeable = True
        self._reachable.difference_update(*self._copies.values())
        self._guarded, self._copies = {}, {}

    def _rewatch(self) -> None:
        read = [self._constants[label] for label in self.plan.constants if label in self._constants]
        self._watch, changing = Watch(read, self._guarded), list(map(self.scope.slot, self.plan.changing))
        names = {holder: {slot.name for slot in changing if slot.holder is holder} for holder in self.box.wholes}
        for slot in (constant.slot for constant in read):
            names.get(slot.holder, set()).update([slot.name] * (slot.value is not ABSENT))
        self._known = [(names[h] | self.scope.ignored(h) | {"_np_random"}, h.own) for h in self.box.wholes]

    def _guard(self, constant: Constant) -> None:
        """A large constant is made to tell of any write, so that it need not be compared after each run."""
        slot, snapshot = constant.slot, constant.snapshot
        if not constant.is_large or slot.label in self.plan.unguarded:
            return
        if type(constant.value) is np.ndarray and constant.value.nbytes > LARGE_ARRAY and not self.scope.catches:
            self._guarded[constant], constant.value.flags.writeable = constant.value, False
            return
        others = (other.snapshot.seen for other in self._constants.values() if other is not constant)
        if all(map(snapshot.seen.isdisjoint, others)):
            try:
                self._guarded[constant] = copy = Unchanging.of(constant.value, partial(self._written, slot))
            except TypeError:
                return
            self._copies[constant] = Unchanging.parts(copy)
            self._reachable |= self._copies[constant]
            slot.holder.put(slot.name, copy)

    def _written(self, slot: Slot) -> None:
        self.plan.changing.add(slot.label)
        self.tree.stop(SurveyAgainError())

    def _read(self, owner: object, name: str) -> Any:
        plan, holder = self.plan, self.box.holder_of.get(id(owner))
        label = field_of(type(owner), name) if holder is None else f"{holder.label}.{name}"
        if label in plan.levels or label in plan.constants or (holder is None and label not in plan.seen):
            return ABSENT
        if holder is None or label in plan.changing:
            read_field(plan, label, self._samples.get(label, ABSENT))
            self.tree.stop(MattersError([]))
        plan.constants.add(label)
        if (constant := self._constants.get(label)) is None:
            constant = self._constants[label] = Constant(Slot(label, holder, name), self.scope.pinned)
        if not Watch([constant]).is_untouched():  # it was reached in another way
            self._written(constant.slot)
        holder.put(name, constant.value)
        self._guard(constant)
        self._rewatch()
        return constant.slot.value

    def step(self, state: State, action: Callable[[], Any]) -> tuple[Any, ...]:
        """One run, for a tree. The outcome is a state, marks, a reward, and whether the episode is cut short."""
        tree, referee, reader = self.tree, self._referee, self.reader
        for own, name in self._dropped:
            own.pop(name, None)
        for own, values in state.updates:
            own.update(values)
        for holder, name, value in state.puts:
            holder.put(name, value)
        state.deep.restore()
        if state.counts:
            tree.scratch.update(state.counts)
        try:
            (observation, reward, terminated, truncated, info), marks = referee.step(given := action())
            extras = referee.has_extras and referee.extras(observation, given, reward, terminated, info)
        except Exception as error:
            raise FailedError from error
        tree.mute = True
        if not self._watch.holds():
            self._promote(self._watch.touched())
        tree.mute = False
        for known, own in self._known:
            if not known.issuperset(own):
                self._adopt(known, own)
        key, goes_on = reader.state(), not marks & ENDS
        if not self._reachable.isdisjoint(reader.met):
            self._share(self._constants.values())
        if state.clocks and goes_on:
            self._clocks.check(state.clocks, reader.counts, truncated)
        if type(reward) not in REALS:
            reward = self._paid(reward)
        last = None if marks & TERMINAL else (truncated is True or truncated is np.True_) and self._cuts_short
        return self._arrive((key, extras) if extras else key, observation, info, goes_on), marks, reward, last

    def reset(self, prepare: Callable[[], None]) -> Hashable:
        """One run of a reset, for a tree, with the environment not armed."""
        prepare()
        try:
            (observation, info), unsafe = self._referee.reset(self._referee.top.reset)
        except Exception as error:
            raise FailedError from error
        for slot in self._carried:
            getattr(slot.holder.owner, slot.name, None)
        if unsafe:
            raise InexactError("a wrapper takes steps within reset, and one can be unsafe before the agent has acted")
        self.tree.mute = True
        if not self._everything.holds():
            self._promote([constant for constant in self._everything.touched() if not constant.is_equal()])
        self.tree.mute = False
        return self.begin(observation, info), 0, 0, False

    def after_any_episode(self, kept: set[str]) -> Callable[[], None]:
        """What prepares a reset for which each changing number may have any value.

        Any other changing slot that the reset reads, or leaves as it is, is added to `kept`.
        """
        origin, slots = Concrete(self.box), list(map(self.scope.slot, sorted(self.plan.changing)))
        numbers = [slot for slot in slots if slot.value is not None and first_level(slot.value) == NUMBER]
        others = {slot.label: (slot, slot.value) for slot in slots if slot not in numbers and slot.value is not ABSENT}
        hidden = [
            s for s, _ in others.values() if s.holder.names is None and self.box.hide(type(s.holder.owner), s.name)
        ]
        kept.update(others.keys() & self.plan.levels.keys() - {slot.label for slot in hidden})

        def read(owner: object, name: str) -> Any:
            holder = self.box.holder_of.get(id(owner))
            if holder is None or (label := f"{holder.label}.{name}") not in others:
                return ABSENT
            kept.update({label} & self.plan.levels.keys())
            holder.put(name, others[label][1])
            return others[label][1]

        def prepare() -> None:
            origin.restore()
            for slot in numbers:
                slot.holder.put(slot.name, Opaque(self.tree, [slot.label]))
            for slot in hidden:
                slot.holder.put(slot.name, ABSENT)

        self.box.on_read, self._carried = read, [slot for slot in hidden if slot.label in self.plan.levels]
        return prepare

    def begin(self, observation: Any, info: Any) -> Hashable:
        """The start that the environment is in."""
        try:
            extras = self._referee.has_extras and self._referee.extras(observation, None, 0, False, info)
        except Exception as error:
            raise FailedError from error
        key, pinned = self.reader.state(), self.scope.pinned
        known = [each for each in self._constants.values() if type(each.value) not in ATOMS]
        rebuilt = {each.slot.label: Constant(each.slot, pinned) for each in known if each.slot.value is not each.value}
        now = [rebuilt.get(each.slot.label, each) for each in known]
        if rebuilt:  # another reset may share them in another way
            self._promote([rebuilt[label] for pair in sharing(now) for label in pair if label in rebuilt])
        if self.reader.met:
            self._share(now)
        return self._arrive((key, extras) if extras else key, observation, info, True)

    def _share(self, constants: Iterable[Constant]) -> None:
        """A constant of which the state holds a part joins the state. Only so does a key say which part that is."""
        met = self.reader.met
        self._promote(
            [
                each
                for each in constants
                if not (each.snapshot.seen.isdisjoint(met) and self._copies.get(each, set()).isdisjoint(met))
            ]
        )

    def fingerprint(self, variables: list[object]) -> Hashable:
        """A key for some variables and all that a step or a reset has changed so far."""
        self.tree.mute = True
        untouched = self._watch.holds() if self.reader.stepping else None
        self.tree.mute = False
        if self.reader.stepping:
            values = [self.scope.slot(label).value for label in self._samples]
            return untouched or object(), [tuple(own) for _, own in self._known], self._walker.whole(values + variables)
        small = [
            slot.value for slot in self.scope.slots() if not getattr(self._constants.get(slot.label), "is_large", 0)
        ]
        return self._walker.whole(small + variables)

    def has_its_constants(self) -> bool:
        """Whether a reset has left them as they were."""
        return self._everything.holds() or all(constant.is_equal() for constant in self._everything.touched())

    def require_untouched(self) -> None:
        """Look at the large constants too, which something may have written past their guards."""
        for constant, copy in self._guarded.items():
            if Walker(self.scope.pinned).whole([copy]) != constant.key or not Watch([constant]).is_untouched():
                self._promote([constant])

    def unlock(self) -> bool:
        """After an error, which may have come from a write to a read-only array: whether there was one."""
        locked = {constant.slot.label for constant, copy in self._guarded.items() if copy is constant.value}
        self.plan.unguarded |= locked
        return bool(locked)

    def _promote(self, constants: Sequence[Constant]) -> None:
        if edited := [constant.slot.label for constant in constants if not constant.has_its_spaces()]:
            raise InexactError(
                f"a space in {short(edited[0])} is edited in place; assign a new one, or keep that apart"
            )
        if constants:
            self.plan.changing.update(constant.slot.label for constant in constants)
            raise SurveyAgainError

    def _adopt(self, known: set[str], own: Any) -> None:
        holder = next(holder for holder in self.box.wholes if holder.own is own)
        self.plan.named |= own.keys() - known
        self.plan.changing |= {f"{holder.label}.{name}" for name in own.keys() - known}
        raise SurveyAgainError

    def _paid(self, reward: Any) -> Any:
        if type(reward) is Count:
            return reward.first
        if type(reward) is Draw and reward.is_finite:
            return reward.real()
        if type(reward) not in ABSTRACT:
            return float(reward) if not within(reward) else self._paid(Opaque.of(within(reward)))
        if fields := {source for source in reward.sources if type(source) is not Drawn} - self.plan.paying:
            raise MattersError(fields, pays=True)
        self.unpaid = True
        return 0

    def shown(self, observation: Any) -> Hashable:
        """A key for an observation, or None if it has more than the state."""
        if type(observation) is np.ndarray and not observation.dtype.hasobject:
            return data if len(data := observation.tobytes()) <= 64 else blake2b(data, digest_size=16).digest()
        if not (parts := within(observation)):
            return self._walker.whole([observation])
        fields = {
            source for part in parts if type(part) is Opaque for source in part.sources if type(source) is not Drawn
        }
        if fields - self.plan.tallies:
            raise MattersError(fields - self.plan.tallies)
        return None

    def own_mask(self, state: State) -> Any:
        """The actions that the environment itself offers in a state, if it says."""
        layer = self._referee.top
        if state.mask is not None or not layer.has_wrapper_attr("action_masks"):
            return state.mask

        def ask() -> tuple[Any, ...]:
            for own, values in state.updates:
                own.update(values)
            state.deep.restore()
            self.tree.scratch.update(state.counts)
            return (tuple(map(bool, layer.get_wrapper_attr("action_masks")())),)

        return next(iter(self.tree.outcomes(ask)))[0]
