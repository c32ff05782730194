"""The copies of a vector environment, shielded one after another by an `Enforcer` each. This serves any step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector.utils import iterate

from verishield.errors import InputError, MismatchError
from verishield.gym.copies import Copies, flags, listed
from verishield.gym.enforcer import Enforcer
from verishield.gym.options import Rules
from verishield.gym.shield_source import ShieldSource
from verishield.gym.system_enforcer import enforcer_for
from verishield.gym.vector import with_masks
from verishield.model.arrays import Mask

OF_STEPS = {"proposed_action": np.int64, "executed_action": np.int64, "intervened": bool}
"""The keys of `info` that a start lacks, with their types."""
OF_STATES: dict[str, type] = {"guaranteed": bool, "unsafe": bool, "budget": float}
OF_STATES |= {"episode_interventions": np.int64, "episode_violations": np.int64}

_Told = dict[int, dict[str, Any]]
_SAYING: dict[bool | None, dict[str, Any]] = {None: {}, False: {"unsafe": False}, True: {"unsafe": True}}


class Said(NamedTuple):
    """The shield's keys of a vector environment's `info`, and the budgets and memories that observations may have."""

    info: dict[str, Any]
    budgets: Any = None
    memories: Any = None


class EachCopy:
    """Call `choose`, then `record`. Each copy is tied to the shield, or gets one of its own."""

    def __init__(
        self, copies: Copies, source: ShieldSource, rules: Rules, decode: Callable[[Any], object] | None
    ) -> None:
        self.copies, self._source, self._decode = copies, source, decode
        self._worlds, self.enforcers = list(copies.worlds), list[Enforcer]()
        self._copy: int | None = None
        """The one that is being dealt with, for a message."""
        with self.halting():
            for i, world in enumerate(self._worlds):
                self._copy = i
                self.enforcers.append(enforcer_for(source.tie(world), rules))
                self.enforcers[i].require_fit(copies.faults[i], partial(self._foresee, i))

    @property
    def masks(self) -> Mask:
        """Which actions each copy allows now."""
        return np.array([enforcer.offer.mask for enforcer in self.enforcers], bool)

    def choose(self, decide: Callable[[Enforcer, Any], int], decisions: Any) -> Any:
        """The actions to take, for actions or for distributions."""
        decisions, count = listed(decisions), self.copies.count
        if not isinstance(decisions, Sequence) or len(decisions) != count:
            raise InputError(f"expected a decision for each of the {count} copies, not {decisions!r:.60}")
        rows = zip(self.enforcers, decisions, self.copies.over.tolist(), strict=True)
        return np.array([enforcer.idle() if idle else decide(enforcer, decision) for enforcer, decision, idle in rows])

    def record(self, observations: Any, terminated: Any, info: dict[str, Any]) -> tuple[Said | None, Said]:
        """What to say of the episodes that the step ended and began again, if there are any, and of all copies."""
        copies = self.copies
        copies.report()
        final = [i for i in copies.starts if i in copies.steps]
        shown, own = self._seen(observations), self._own(info)
        last = self._own(info["final_info"]) if final and "final_info" in info else own
        for i in final:
            shown[i], own[i] = self._is_blind(i) or self._decoded(info["final_obs"][i]), last[i]
        told, ended = {}, np.asarray(terminated).tolist()
        for i, report in copies.steps.items():
            self._copy, report = i, report._replace(fault=copies.fault) if copies.fault else report
            told[i] = self.enforcers[i].record(report, shown[i], ended[i], own[i])
        ends = self._said({i: told[i] for i in final}, OF_STEPS) if final else None
        return ends, self._said(told | self._begin(observations, info) if copies.starts else told, OF_STEPS)

    def restart(self, observations: Any, info: dict[str, Any]) -> Said:
        """What to say after a reset."""
        self.copies.report()
        return self._said(self._begin(observations, info), {})

    @contextmanager
    def halting(self) -> Iterator[None]:
        """After any failure the copies have lost track, so each needs a reset."""
        self._copy = None
        try:
            yield
        except BaseException as error:
            for enforcer in self.enforcers:
                enforcer.halt()
            if isinstance(error, MismatchError) and self._copy is not None:
                raise MismatchError(f"copy {self._copy}: {error}") from None
            raise

    def _begin(self, observations: Any, info: dict[str, Any]) -> _Told:
        copies, enforcers, told = self.copies, self.enforcers, {}
        for i in copies.starts:
            if copies.worlds[i] is not self._worlds[i] or self._source.volatile:
                enforcers[i].tie, self._worlds[i] = self._source.tie(copies.worlds[i]), copies.worlds[i]
        shown, own = self._seen(observations), self._own(info)
        for i, report in copies.starts.items():
            self._copy = i
            told[i] = enforcers[i].begin(report, shown[i], own[i], partial(self._foresee, i))
        return told

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self._decoded(self.copies.foresee(number, state, observation))

    def _decoded(self, observation: Any) -> Any:
        return observation if self._decode is None else self._decode(observation)

    def _is_blind(self, number: int) -> bool:
        """Whether a copy's shield does without its observations."""
        tie = self.enforcers[number].tie
        return tie.by_state and not tie.told

    def _seen(self, observations: Any) -> list[Any]:
        if all(map(self._is_blind, range(self.copies.count))):
            return [None] * self.copies.count
        if self._decode is None and isinstance(observations, np.ndarray) and observations.ndim == 1:
            return list(observations.tolist())
        return list(map(self._decoded, iterate(self.copies.env.observation_space, observations)))

    def _own(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        """What each copy's own `info` says that the shield's is combined with."""
        count = self.copies.count
        own = list(map(_SAYING.__getitem__, flags(info, "unsafe", count)))
        if "action_mask" in info:
            masks, given = info["action_mask"], np.asarray(info.get("_action_mask", np.ones(count, bool)))
            if isinstance(masks, np.ndarray) and masks.ndim == 2:
                given = given & ~masks.all(axis=1)
            for i in np.flatnonzero(given).tolist():
                own[i] = {**own[i], "action_mask": masks[i]}
        return own

    def _said(self, told: _Told, always: dict[str, Any]) -> Said:
        """Every copy has its mask, also one that a partial reset left alone. The keys in `always` are never absent."""
        count = self.copies.count
        info = with_masks({"action_mask": self.masks.view(np.int8)}, np.ones(count, bool))
        for key, kind in (OF_STATES | always).items():
            if (copies := [i for i, said in told.items() if key in said]) or key in always:
                values, where = [told[i][key] for i in copies], np.array(copies, int)
                of_box = bool(values) and type(values[0]) is tuple
                info[key] = np.zeros((count, len(values[0]))) if of_box else np.zeros(count, kind)
                info[f"_{key}"] = np.zeros(count, bool)
                info[key][where], info[f"_{key}"][where] = values, True
        trackers = [enforcer.tracker for enforcer in self.enforcers] if self.enforcers[0].rules.extras else []
        return Said(info, [each.budget or 0.0 for each in trackers], np.array([each.memory for each in trackers]))
