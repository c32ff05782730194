"""How a model's states are read off a live environment, and whether that is still the one that was explored."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from verishield.errors import InputError
from verishield.gym.extraction.constants import Constant, Watch, sharing
from verishield.gym.extraction.explorer import name_of
from verishield.gym.extraction.keys import Reader
from verishield.gym.extraction.plan import Plan, short
from verishield.gym.extraction.referee import Judge
from verishield.gym.extraction.scope import LAZY, Scope
from verishield.gym.extraction.session import constants_digest
from verishield.gym.extraction.values import MattersError
from verishield.resources.memo import Memo


class Live:
    """One environment under one plan, just after a reset. LookupError says that the plan is for another."""

    def __init__(self, env: Any, judge: Judge, plan: Plan) -> None:
        self.plan, self._judge, self.scope = plan, judge, Scope(env, judge.acting(env), judge.functions, plan)
        self.reader, self._names = Reader(self.scope, explored=False), Memo[Hashable, Hashable]()
        labels = [label for label in self.scope.labels(plan.constants) if not label.endswith(LAZY)]
        self._adopt({label: Constant(self.scope.slot(label), self.scope.pinned) for label in labels})
        self._present, self._known = self.scope.present() - plan.changing, self._attributes()
        self.digest = constants_digest(self.scope.digest, self._present, self.constants)

    def _attributes(self) -> list[tuple[set[str], Any]]:
        return [(set(holder.own), holder.own) for holder in self.scope.holders.values() if holder.names is None]

    def _has_its_code(self) -> bool:
        """Whether no function has been replaced, and no attribute been added that the code names."""
        if not all(known.issuperset(own) for known, own in self._known):
            if self.scope.present() - self.plan.changing != self._present:
                return False
            self._known = self._attributes()
        return self.scope.is_current()

    def _adopt(self, constants: dict[str, Constant]) -> None:
        large = {constant for constant in constants.values() if constant.is_large}
        self.constants, self._all = constants, Watch(constants.values(), (), large)
        self._reachable = set[int]().union(*(constant.snapshot.seen for constant in constants.values()))
        self._quick = Watch(constants.values(), large)

    def is_same(self) -> bool:
        """Whether the code and the constants have the values that they had. This is asked at each reset."""
        if not self._has_its_code():
            return False
        if self._all.holds():
            return True
        touched = self._all.touched()
        if any(each.slot.label in self.plan.helpers or not each.is_equal() for each in touched):
            return False
        now = self.constants | {each.slot.label: Constant(each.slot, self.scope.pinned) for each in touched}
        if sharing(now.values()) != sharing(self.constants.values()):
            return False
        self._adopt(now)
        return True

    def drift(self) -> str | None:
        """Why the model says nothing of the next step, if it does not."""
        if not (self._quick.holds() and self._has_its_code()) and not self.is_same():
            changed = [short(each.slot.label) for each in self._all.touched()] or ["a method or a default"]
            return f"{changed[0]} has changed since the reset, and the model was found for its old value"
        for label, value in self.reader.counts.items():
            if value not in self.plan.clocks[label].values:
                return f"{short(label)} is {value}, past where episodes are truncated; reset the environment"
        return None

    def key(self) -> Hashable:
        """That of the present state, or None if it does not fit the plan."""
        with suppress(MattersError, InputError):
            key = self.reader.state()
            return key if self._reachable.isdisjoint(self.reader.met) else None
        return None

    def name(self, place: Any) -> Hashable:
        """That of a key with any extras."""
        if (name := self._names.get(place)) is None:
            name = self._names.keep(place, name_of(self.reader, self._judge, place))
        return name
