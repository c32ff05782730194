"""`VectorShieldWrapper`: any shield, enforced on each copy of a vector environment."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate

from verishield.api.enforcement import Enforcement, Recipe
from verishield.errors import InputError
from verishield.gym.copies import Batch, flags
from verishield.gym.guard import Guard
from verishield.gym.listed_copies import copies_of
from verishield.gym.options import Beta, Replacement, Rules
from verishield.gym.sight import Extras
from verishield.gym.vector import reset_mask, with_masks
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.resources.files import StrPath
from verishield.shields.base import Certified, Shield
from verishield.shields.tracking.base import MismatchError

_Told = dict[int, dict[str, Any]]
_SAYING: dict[bool | None, dict[str, Any]] = {None: {}, False: {"unsafe": False}, True: {"unsafe": True}}
_OF_STEPS = {"proposed_action": np.int64, "executed_action": np.int64, "intervened": bool}


class VectorShieldWrapper(VectorWrapper):
    """As `ShieldWrapper`, under each autoreset mode. Each copy has its own budget, memory and random numbers.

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
        self._enforcement = Enforcement(Recipe(shield, model, options), env.single_action_space, decode, actions)
        self._copies = copies = copies_of(env, on_mismatch == "continue", modelled)
        self._worlds, self._guards = list(copies.worlds), list[Guard]()
        self._copy: int | None = None
        """The one that is being dealt with, for a message."""
        for i, world in enumerate(self._worlds):
            with self._naming_the_copy():
                self._copy = i
                self._guards.append(Guard(self._enforcement.tie(world), self._rules))
                self._guards[i].require_fit(copies.faults[i], partial(self._foresee, i))
        tracker = self._guards[0].tracker
        copies.horizon = tracker.horizon
        self._extras = Extras(observe_budget, observe_memory) if observe_budget or observe_memory else None
        if self._extras:
            widest = max((guard.tracker for guard in self._guards), key=lambda tracker: tracker.memories)
            self.single_observation_space = self._extras.space(env.single_observation_space, widest)
            self.observation_space = batch_space(self.single_observation_space, env.num_envs)

    @property
    def shields(self) -> tuple[Shield, ...]:
        """The shield of each copy. Copies that are alike share one."""
        return tuple(guard.tie.shield for guard in self._guards)

    @property
    def shield(self) -> Shield:
        """That of the first copy."""
        return self._guards[0].tie.shield

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the guarantee rests on that could not be checked, in any copy."""
        each = (guard.assumptions(own) for guard, own in zip(self._guards, self._copies.own_steps, strict=True))
        return tuple(dict.fromkeys(assumption for assumptions in each for assumption in assumptions))

    @property
    def guarantee(self) -> str:
        """What is promised of each episode of every copy, in words."""
        void = (guard for guard in self._guards if guard.void)
        return next(void, self._guards[0]).guarantee(self.assumptions)

    def action_masks(self) -> Mask:
        """Which actions each copy allows now. At least one is."""
        return np.array([guard.offer.mask for guard in self._guards], bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """One seed s stands for s, s + 1 and so on, as in Gymnasium."""
        for i in np.flatnonzero(reset_mask(options, self.num_envs)).tolist():
            self._guards[i].halt()
            if (own := seed if seed is None else seed[i] if np.ndim(seed) else seed + i) is not None:
                self._guards[i].seed(own)
        with self._naming_the_copy():
            result = self._copies.reset(seed=seed, options=options and dict(options))
            self._refuse_meddling()
            observations, info = result  # type: ignore[misc]
            told = self._begin(observations, info)
        return self._shown(observations), self._info(info, told, {})

    def step(self, actions: Any) -> Batch:
        """Take each action if it is allowed, and otherwise its replacement."""
        return self._take(Guard.choose, actions)

    def step_distribution(self, probabilities: Any) -> Batch:
        """As `ShieldWrapper.step_distribution`, with a row of probabilities for each copy."""
        try:
            return self._take(Guard.sample, probabilities)
        finally:
            for guard in self._guards:
                guard.tracker.withdraw()

    def _take(self, decide: Callable[[Guard, Any], int], decisions: Any) -> Batch:
        copies, guards = self._copies, self._guards
        taken = self._decide(decide, decisions)
        with self._naming_the_copy():
            result = copies.step(taken)
            self._refuse_meddling()
            observations, rewards, terminated, truncated, info = result  # type: ignore[misc]
            final = [i for i in copies.starts if i in copies.steps]
            shown, own = self._seen(observations), self._own(info)
            last = self._own(info["final_info"]) if final and "final_info" in info else own
            for i in final:
                shown[i], own[i] = self._is_blind(i) or self._decoded(info["final_obs"][i]), last[i]
            told, ended = {}, np.asarray(terminated).tolist()
            for i, report in copies.steps.items():
                self._copy = i
                report = report._replace(fault=copies.fault) if copies.fault else report
                told[i] = guards[i].record(report, shown[i], ended[i], own[i])
            if self._rules.penalty:
                replaced = [i in told and told[i]["intervened"] for i in range(len(guards))]
                rewards = rewards - self._rules.penalty * np.array(replaced)
            info = self._final(info, final, told) if final else info
            told |= self._begin(observations, info) if copies.starts else {}
        return self._shown(observations), rewards, terminated, truncated, self._info(info, told, _OF_STEPS)

    def _decide(self, decide: Callable[[Guard, Any], int], decisions: Any) -> list[int]:
        decisions, over = decisions.tolist() if hasattr(decisions, "tolist") else decisions, self._copies.over
        if not isinstance(decisions, Sequence) or len(decisions) != self.num_envs:
            raise InputError(f"expected a decision for each of the {self.num_envs} copies, not {decisions!r:.60}")
        if self._copies.mode is AutoresetMode.DISABLED and over.any():
            raise InputError(f"copy {np.argmax(over)} has ended its episode; reset it")
        rows = zip(self._guards, decisions, over.tolist(), strict=True)
        return [guard.idle() if idle else decide(guard, decision) for guard, decision, idle in rows]

    def _begin(self, observations: Any, info: dict[str, Any]) -> _Told:
        copies, guards, told = self._copies, self._guards, {}
        for i in copies.starts:
            if copies.worlds[i] is not self._worlds[i] or self._enforcement.volatile:
                guards[i].tie, self._worlds[i] = self._enforcement.tie(copies.worlds[i]), copies.worlds[i]
        shown, own = self._seen(observations), self._own(info)
        for i, report in copies.starts.items():
            self._copy = i
            told[i] = guards[i].begin(report, shown[i], own[i], partial(self._foresee, i))
        return told

    def _refuse_meddling(self) -> None:
        if fault := self._copies.fault:
            for guard in self._guards:
                guard.interfered(fault)

    @contextmanager
    def _naming_the_copy(self) -> Iterator[None]:
        """After any failure the copies have lost track, so each needs a reset."""
        self._copy = None
        try:
            yield
        except BaseException as error:
            for guard in self._guards:
                guard.halt()
            if isinstance(error, MismatchError) and self._copy is not None:
                raise MismatchError(f"copy {self._copy}: {error}") from None
            raise

    def _foresee(self, number: int, state: Any, observation: Any) -> Any:
        return self._decoded(self._copies.foresee(number, state, observation))

    def _decoded(self, observation: Any) -> Any:
        return observation if self._decode is None else self._decode(observation)

    def _is_blind(self, number: int) -> bool:
        """Whether a copy's shield does without its observations."""
        tie = self._guards[number].tie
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

    def _final(self, info: dict[str, Any], ended: list[int], told: _Told) -> dict[str, Any]:
        """`info`, with the last observation and step of each episode that has just ended."""
        shown, over = np.full(self.num_envs, None, object), np.isin(np.arange(self.num_envs), ended)
        for i in ended:
            tracker, own = self._guards[i].tracker, deepcopy(info["final_obs"][i])
            shown[i] = self._extras.shown(own, tracker.budget or 0.0, tracker.memory) if self._extras else own
        steps = self._info(info.get("final_info", {}), {i: told[i] for i in ended}, _OF_STEPS)
        return info | with_masks({"final_obs": shown, "final_info": steps}, over)

    def _shown(self, observations: Any) -> Any:
        if self._extras is None:
            return observations
        trackers = [guard.tracker for guard in self._guards]
        memories = np.array([tracker.memory for tracker in trackers]) if self._extras.memory else None
        return self._extras.shown(observations, [tracker.budget or 0.0 for tracker in trackers], memories)

    def _info(self, info: dict[str, Any], told: _Told, always: dict[str, Any]) -> dict[str, Any]:
        """Every copy has its mask, also one that a partial reset left alone. The keys in `always` are never absent."""
        info = info | with_masks({"action_mask": self.action_masks().view(np.int8)}, np.ones(self.num_envs, bool))
        kinds = {"guaranteed": bool, "unsafe": bool, "budget": float} | always
        for key, kind in kinds.items():
            copies = [i for i, said in told.items() if key in said]
            if copies or key in always:
                info[key], info[f"_{key}"] = np.zeros(self.num_envs, kind), np.zeros(self.num_envs, bool)
                where = np.array(copies, np.intp)
                info[key][where], info[f"_{key}"][where] = [told[i][key] for i in copies], True
        return info
