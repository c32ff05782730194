"""`VectorShieldWrapper`: any shield, enforced on each copy of a vector environment."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from verishield.errors import InputError, MismatchError
from verishield.gym.batch import Batch, Columns, Plan
from verishield.gym.copies import Batched, flags
from verishield.gym.enforcer import Enforcer
from verishield.gym.listed_copies import ListedCopies, copies_of
from verishield.gym.options import Beta, Replacement, Rules
from verishield.gym.shield_source import Recipe, ShieldSource
from verishield.gym.spaces import Extras
from verishield.gym.tie import Tie
from verishield.gym.vector import reset_mask, with_masks
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.overrides import override
from verishield.resources.files import StrPath
from verishield.runtime.streams import Stream
from verishield.shields.base import Certified, Shield
from verishield.shields.guarantee import Guarantee

_Told = dict[int, dict[str, Any]]
_SAYING: dict[bool | None, dict[str, Any]] = {None: {}, False: {"unsafe": False}, True: {"unsafe": True}}
_TOTALS = {"episode_interventions": np.int64, "episode_violations": np.int64}
_SAID = "unsafe", "_unsafe", "final_info"
_OF_STEPS = {"proposed_action": np.int64, "executed_action": np.int64, "intervened": bool}


class VectorShieldWrapper(VectorWrapper):
    """As `ShieldWrapper`, under each autoreset mode. Each copy has its own budget and memory.

    Each copy is tied to the shield, or gets one of its own. In the place of `state`, `decode` is a function from a
    copy's observation to the model's state.
    """

    def __init__(
        self,
        env: Any,
        shield: Certified | StrPath | None = None,
        *,
        model: MDP | POMDP | None = None,
        decode: Callable[[Any], object] | None = None,
        actions: Sequence[Hashable] | None = None,
        modelled: type | None = None,
        penalty: float = 0.0,
        replacement: Replacement = "safest",
        beta: Beta = None,
        on_mismatch: str = "raise",
        observe_budget: bool = False,
        observe_memory: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(env)
        self._rules, self._decode = Rules(penalty, replacement, beta, on_mismatch), decode
        self._source = ShieldSource(Recipe(shield, model, options), env.single_action_space, decode, actions)
        self._copies = copies = copies_of(env, on_mismatch == "continue", modelled)
        self._worlds, self._enforcers = list(copies.worlds), list[Enforcer]()
        self._batch: Batch | None = None
        """While there is one, it has the episodes, and the enforcers are out of date."""
        self._plans: dict[Tie, Plan | None] = {}
        self._stream, self._every = Stream(None), np.ones(env.num_envs, bool)
        self._copy: int | None = None
        """The one that is being dealt with, for a message."""
        for i, world in enumerate(self._worlds):
            with self._naming_the_copy():
                self._copy = i
                self._enforcers.append(Enforcer(self._source.tie(world), self._rules))
                self._enforcers[i].require_fit(copies.faults[i], partial(self._foresee, i))
        tracker = self._enforcers[0].tracker
        copies.horizon = tracker.horizon
        self._extras = Extras(observe_budget, observe_memory) if observe_budget or observe_memory else None
        if self._extras:
            widest = max(enforcer.tie.controller.memories for enforcer in self._enforcers)
            self.single_observation_space = self._extras.space(env.single_observation_space, widest)
            self.observation_space = batch_space(self.single_observation_space, env.num_envs)

    @property
    def shields(self) -> tuple[Shield, ...]:
        """The shield of each copy. Copies that are alike share one."""
        return tuple(enforcer.tie.shield for enforcer in self._enforcers)

    @property
    def shield(self) -> Shield:
        """That of the first copy."""
        return self._enforcers[0].tie.shield

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the guarantee rests on that could not be checked, in any copy."""
        each = (
            enforcer.assumptions(own) for enforcer, own in zip(self._enforcers, self._copies.own_steps, strict=True)
        )
        return tuple(dict.fromkeys(assumption for assumptions in each for assumption in assumptions))

    @property
    def guarantee(self) -> Guarantee:
        """What is promised of each episode of every copy. It prints in words."""
        void = (enforcer for enforcer in self._enforcers if enforcer.void)
        return next(void, self._enforcers[0]).guarantee(self.assumptions)

    def action_masks(self) -> Mask:
        """Which actions each copy allows now. At least one is."""
        if self._batch is not None:
            return self._batch.masks.copy()
        return np.array([enforcer.offer.mask for enforcer in self._enforcers], bool)

    @override
    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """One seed s stands for s, s + 1 and so on, as in Gymnasium."""
        copies, mask, world = self._copies, reset_mask(options, self.num_envs), self._copies.worlds[0]
        if seed is not None:
            self._hand_over()
            seeds = [seed[i] if np.ndim(seed) else seed + i for i in np.flatnonzero(mask).tolist()]
            for enforcer, own in zip(compress(self._enforcers, mask), seeds, strict=True):
                if own is not None:
                    enforcer.seed(own)
            self._stream = Stream(None if None in seeds else np.random.default_rng([*seeds, len(seeds)]))
        with self._naming_the_copy():
            observations, info = self._passed(copies.reset(seed=seed, options=options and dict(options)))
            batch = self._batch if copies.worlds[0] is world else None
            if batch and (columns := batch.restart(copies, self._readable(observations), info)):
                return self._shown(observations), self._with(info, columns, mask)
            self._hand_over()
            copies.report()
            told = self._begin(observations, info)
            self._gather(observations)
        return self._shown(observations), self._info(info, told, {})

    @override
    def step(self, actions: Any) -> Batched:
        """Take each action if it is allowed, and otherwise its replacement."""
        copies, batch = self._copies, self._batch
        if copies.mode is AutoresetMode.DISABLED and copies.over.any():
            raise self._not_reset()
        if batch is None or (taken := batch.choose(actions)) is None:
            return self._take(Enforcer.choose, actions)
        with self._naming_the_copy():
            observations, rewards, terminated, truncated, info = result = self._passed(copies.step(taken))
            told = None if copies.fault else self._batch_record(batch, observations, terminated, info)
            if told is None:
                self._hand_over()
                return self._record(result, True)
        stepped, now = told
        final = copies.begun if copies.same_step and copies.begun.any() else None
        if final is not None:
            last = self._with(info["final_info"], stepped, final)
            shown = self._last_shown(info, final, *self._remembered(batch.last_memory))
            info = info | with_masks({"final_obs": shown, "final_info": last}, final)
        if self._rules.penalty:
            rewards = rewards - self._rules.penalty * (stepped["intervened"] & ~copies.idle)
        begun = np.flatnonzero(copies.begun)
        for key in _OF_STEPS:
            stepped[key][begun] = 0
        info = info | with_masks({key: stepped[key] for key in _OF_STEPS}, ~copies.begun)
        return self._shown(observations), rewards, terminated, truncated, self._with(info, now, self._every)

    def step_distribution(self, probabilities: Any) -> Batched:
        """As `ShieldWrapper.step_distribution`, with a row of probabilities for each copy."""
        try:
            return self._take(Enforcer.sample, probabilities)
        finally:
            for enforcer in self._enforcers:
                enforcer.tracker.withdraw()

    def _batch_record(
        self, batch: Batch, observations: Any, terminated: Any, info: Any
    ) -> tuple[Columns, Columns] | None:
        """None also if a wrapper hides or adds an ending, or hides what the base environment said."""
        copies, own = self._copies, self._copies.own_info
        if not np.array_equal(terminated, copies.terminated) or any(own.get(k) is not info.get(k) for k in _SAID):
            return None
        shown = entered = self._readable(observations)
        if not batch.plan.tie.world.unread:
            entered = copies.core.entered
        elif copies.same_step and copies.begun.any():
            entered = np.array(shown)
            entered[copies.begun] = info["final_obs"][copies.begun].tolist()
        return batch.record(copies, entered, shown, copies.terminated, info)

    def _readable(self, observations: Any) -> Any:
        """What a batch reads: the copies' own states, or else their observations."""
        return observations if self._copies.worlds[0].unread else self._copies.core.states

    def _gather(self, observations: Any) -> None:
        """Let a batch take the episodes over, if one can. Copies that are objects of their own gain nothing by it."""
        tie, rules = self._enforcers[0].tie, self._rules
        if isinstance(self._copies, ListedCopies) or self._source.volatile or callable(rules.replacement):
            return
        if tie not in self._plans:
            self._plans = {tie: Plan.of(tie)}
        if (plan := self._plans[tie]) and isinstance(shown := self._readable(observations), np.ndarray):
            self._batch = Batch.of(plan, self._enforcers, self._copies.over, shown, self._stream)

    def _hand_over(self) -> None:
        if self._batch is not None:
            self._batch.hand_over(self._enforcers)
        self._batch = None

    def _take(self, decide: Callable[[Enforcer, Any], int], decisions: Any) -> Batched:
        self._hand_over()
        taken = np.array(self._decide(decide, decisions))
        with self._naming_the_copy():
            return self._record(self._passed(self._copies.step(taken)), decide is Enforcer.choose)

    def _record(self, result: Batched, gather: bool) -> Batched:
        (observations, rewards, terminated, truncated, info), copies, enforcers = result, self._copies, self._enforcers
        copies.report()
        final = [i for i in copies.starts if i in copies.steps]
        shown, own = self._seen(observations), self._own(info)
        last = self._own(info["final_info"]) if final and "final_info" in info else own
        for i in final:
            shown[i], own[i] = self._is_blind(i) or self._decoded(info["final_obs"][i]), last[i]
        told, ended = {}, np.asarray(terminated).tolist()
        for i, report in copies.steps.items():
            self._copy = i
            report = report._replace(fault=copies.fault) if copies.fault else report
            told[i] = enforcers[i].record(report, shown[i], ended[i], own[i])
        if self._rules.penalty:
            replaced = [i in told and told[i]["intervened"] for i in range(len(enforcers))]
            rewards = rewards - self._rules.penalty * np.array(replaced)
        if final:
            over, steps = np.isin(np.arange(self.num_envs), final), {i: told[i] for i in final}
            ends = {"final_obs": self._last_shown(info, over, *self._remembered())}
            info = info | with_masks(
                ends | {"final_info": self._info(info.get("final_info", {}), steps, _OF_STEPS)}, over
            )
        told |= self._begin(observations, info) if copies.starts else {}
        if gather:
            self._gather(observations)
        return self._shown(observations), rewards, terminated, truncated, self._info(info, told, _OF_STEPS)

    def _decide(self, decide: Callable[[Enforcer, Any], int], decisions: Any) -> list[int]:
        decisions, over = decisions.tolist() if hasattr(decisions, "tolist") else decisions, self._copies.over
        if not isinstance(decisions, Sequence) or len(decisions) != self.num_envs:
            raise InputError(f"expected a decision for each of the {self.num_envs} copies, not {decisions!r:.60}")
        if self._copies.mode is AutoresetMode.DISABLED and over.any():
            raise self._not_reset()
        rows = zip(self._enforcers, decisions, over.tolist(), strict=True)
        return [enforcer.idle() if idle else decide(enforcer, decision) for enforcer, decision, idle in rows]

    def _not_reset(self) -> InputError:
        return InputError(f"copy {np.argmax(self._copies.over)} has ended its episode; reset it")

    def _begin(self, observations: Any, info: dict[str, Any]) -> _Told:
        copies, enforcers, told = self._copies, self._enforcers, {}
        for i in copies.starts:
            if copies.worlds[i] is not self._worlds[i] or self._source.volatile:
                enforcers[i].tie, self._worlds[i] = self._source.tie(copies.worlds[i]), copies.worlds[i]
        shown, own = self._seen(observations), self._own(info)
        for i, report in copies.starts.items():
            self._copy = i
            told[i] = enforcers[i].begin(report, shown[i], own[i], partial(self._foresee, i))
        return told

    def _passed(self, result: Any) -> Any:
        """What the gate gave. If it stopped a wrapper there is nothing, and this raises the reason."""
        if fault := self._copies.fault:
            self._hand_over()
            for enforcer in self._enforcers:
                enforcer.interfered(fault)
        return result

    @contextmanager
    def _naming_the_copy(self) -> Iterator[None]:
        """After any failure the copies have lost track, so each needs a reset."""
        self._copy = None
        try:
            yield
        except BaseException as error:
            self._batch = None
            for enforcer in self._enforcers:
                enforcer.halt()
            if isinstance(error, MismatchError) and self._copy is not None:
                raise MismatchError(f"copy {self._copy}: {error}") from None
            raise

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self._decoded(self._copies.foresee(number, state, observation))

    def _decoded(self, observation: Any) -> Any:
        return observation if self._decode is None else self._decode(observation)

    def _is_blind(self, number: int) -> bool:
        """Whether a copy's shield does without its observations."""
        tie = self._enforcers[number].tie
        return tie.by_state and not tie.told

    def _seen(self, observations: Any) -> list[Any]:
        if all(map(self._is_blind, range(self.num_envs))):
            return [None] * self.num_envs
        if self._decode is None and isinstance(observations, np.ndarray) and observations.ndim == 1:
            return list(observations.tolist())
        return list(map(self._decoded, iterate(self.env.observation_space, observations)))

    def _own(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        """What each copy's own `info` says that the shield's is combined with."""
        own: list[dict[str, Any]] = [{}] * self.num_envs
        if "unsafe" in info:
            own = list(map(_SAYING.__getitem__, flags(info, "unsafe", self.num_envs)))
        if "action_mask" in info:
            masks, given = info["action_mask"], np.asarray(info.get("_action_mask", np.ones(self.num_envs, bool)))
            if isinstance(masks, np.ndarray) and masks.ndim == 2:
                given = given & ~masks.all(axis=1)
            for i in np.flatnonzero(given).tolist():
                own[i] = {**own[i], "action_mask": masks[i]}
        return own

    def _remembered(self, memory: Any = None) -> tuple[Any, Any]:
        """Each copy's budget and memory, if observations are to have those."""
        if self._extras is None:
            return None, None
        if self._batch is not None:
            memory = memory or self._batch.memory
            return memory.budget, self._batch.controller.remembered(memory)
        trackers = [enforcer.tracker for enforcer in self._enforcers]
        return [tracker.budget or 0.0 for tracker in trackers], np.array([tracker.memory for tracker in trackers])

    def _last_shown(self, info: dict[str, Any], over: Mask, budgets: Any, memories: Any) -> Any:
        """The last observation of each episode that has just ended."""
        if self._extras is None and self._batch is not None:
            return info["final_obs"]
        shown = np.full(self.num_envs, None, object)
        for i in np.flatnonzero(over).tolist():
            own = deepcopy(info["final_obs"][i])
            shown[i] = self._extras.shown(own, budgets[i], int(memories[i])) if self._extras else own
        return shown

    def _shown(self, observations: Any) -> Any:
        return observations if self._extras is None else self._extras.shown(observations, *self._remembered())

    def _with(self, info: dict[str, Any], columns: Columns, present: Mask) -> dict[str, Any]:
        """As `_info`, from a batch."""
        if present is not self._every:
            columns = {
                key: column if key == "action_mask" else _only(present, column) for key, column in columns.items()
            }
        return info | with_masks(columns, present) | {"_action_mask": self._every.copy()}

    def _info(self, info: dict[str, Any], told: _Told, always: dict[str, Any]) -> dict[str, Any]:
        """Every copy has its mask, also one that a partial reset left alone. The keys in `always` are never absent."""
        info = info | with_masks({"action_mask": self.action_masks().view(np.int8)}, np.ones(self.num_envs, bool))
        kinds = {"guaranteed": bool, "unsafe": bool, "budget": float} | _TOTALS | always
        for key, kind in kinds.items():
            copies = [i for i, said in told.items() if key in said]
            if copies or key in always:
                info[key], info[f"_{key}"] = np.zeros(self.num_envs, kind), np.zeros(self.num_envs, bool)
                where = np.array(copies, np.intp)
                info[key][where], info[f"_{key}"][where] = [told[i][key] for i in copies], True
        return info


def _only(present: Mask, column: Any) -> Any:
    """As in any vector environment's `info`, a copy that has no value has 0."""
    return column & present if column.dtype == bool else column * present
