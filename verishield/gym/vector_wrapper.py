"""`VectorShieldWrapper`: any shield, enforced on each copy of a vector environment."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import compress
from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space

from verishield.errors import InputError
from verishield.gym.batch import Batch, Plan
from verishield.gym.copies import Batched
from verishield.gym.each_copy import EachCopy, Said
from verishield.gym.enforcer import Enforcer
from verishield.gym.listed_copies import ListedCopies, copies_of
from verishield.gym.options import Beta, Replacement, Rules
from verishield.gym.shield_source import Recipe, ShieldSource
from verishield.gym.spaces import BoxActions, Extras, array_actions
from verishield.gym.tie import Tie
from verishield.gym.vector import reset_mask, with_masks
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.files import StrPath
from verishield.runtime.streams import Stream
from verishield.shields.base import Certified, Shield
from verishield.shields.guarantee import Guarantee


def _choose(enforcer: Enforcer, action: Any) -> int:
    return enforcer.choose(action)


class VectorShieldWrapper(VectorWrapper):
    """As `ShieldWrapper`, under each autoreset mode. Each copy has its own budget and memory.

    Each copy is tied to the shield, or gets one of its own. In the place of `state`, `decode` is a function from a
    copy's observation to the model's state. For copies that are explored, `state` is that of `from_env`.
    """

    def __init__(
        self,
        env: Any,
        shield: Certified | StrPath | None = None,
        *,
        model: MDP | POMDP | System | None = None,
        decode: Callable[[Any], object] | None = None,
        actions: Sequence[Hashable] | None = None,
        modelled: type | None = None,
        penalty: float = 0.0,
        replacement: Replacement = "safest",
        beta: Beta = None,
        on_mismatch: str = "raise",
        observe_budget: bool = False,
        observe_memory: bool = False,
        enforce: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(env)
        self._rules = Rules(penalty, replacement, beta, on_mismatch, Extras.of(observe_budget, observe_memory), enforce)
        source = ShieldSource(Recipe(shield, model, options), env.single_action_space, decode, actions)
        self._copies = copies_of(
            env, source.recipe.gates(self._rules.lenient, decode=decode, actions=actions), modelled
        )
        self._joint = array_actions(env.single_action_space)
        self._each = EachCopy(self._copies, source, self._rules, decode)
        self._batch: Batch | None = None
        """While there is one, it has the episodes, and the enforcers are out of date."""
        # Copies that are objects of their own would gain nothing by it.
        self._batches = not (isinstance(self._copies, ListedCopies) or source.volatile or callable(replacement))
        self._batches &= self._each.enforcers[0].replays
        self._plans: dict[Tie, Plan | None] = {}
        self._stream, self._copies.horizon = Stream(None), self.shield.horizon
        if extras := self._rules.extras:
            widest = max(enforcer.tie.controller.memories for enforcer in self._each.enforcers)
            self.single_observation_space = extras.space(env.single_observation_space, widest)
            self.observation_space = batch_space(self.single_observation_space, env.num_envs)

    @property
    def shields(self) -> tuple[Shield, ...]:
        """The shield of each copy. Copies that are alike share one."""
        return tuple(enforcer.tie.shield for enforcer in self._each.enforcers)

    @property
    def shield(self) -> Shield:
        """That of the first copy."""
        return self._each.enforcers[0].tie.shield

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the guarantee rests on that could not be checked, in any copy."""
        each = (
            enforcer.assumptions(own)
            for enforcer, own in zip(self._each.enforcers, self._copies.own_steps, strict=True)
        )
        return tuple(dict.fromkeys(assumption for assumptions in each for assumption in assumptions))

    @property
    def guarantee(self) -> Guarantee:
        """What is promised of each episode of every copy. It prints in words."""
        void = (enforcer for enforcer in self._each.enforcers if enforcer.void)
        return next(void, self._each.enforcers[0]).guarantee(self.assumptions)

    def action_masks(self) -> Mask:
        """Which actions each copy allows now. At least one is."""
        return (self._batch or self._each).masks.copy()

    @override
    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """One seed s stands for s, s + 1 and so on, as in Gymnasium."""
        copies, mask, world = self._copies, reset_mask(options, self.num_envs), self._copies.worlds[0]
        if seed is not None:
            self._hand_over()
            seeds = [seed[i] if np.ndim(seed) else seed + i for i in np.flatnonzero(mask).tolist()]
            for enforcer, own in zip(compress(self._each.enforcers, mask), seeds, strict=True):
                if own is not None:
                    enforcer.seed(own)
            self._stream = Stream(None if None in seeds else np.random.default_rng([*seeds, len(seeds)]))
        with self._halting():
            observations, info = self._passed(copies.reset(seed=seed, options=options and dict(options)))
            said = self._batch.restart(observations, info) if self._batch and copies.worlds[0] is world else None
            if said is None:
                self._hand_over()
                said = self._each.restart(observations, info)
                self._gather(observations)
        return self._shown(observations, said), info | said.info

    @override
    def step(self, actions: Any) -> Batched:
        """Take each action if it is allowed, and otherwise its replacement."""
        return self._take(_choose, self._joint.places(actions, (self.num_envs,)) if self._joint else actions)

    def step_distribution(self, probabilities: Any) -> Batched:
        """As `ShieldWrapper.step_distribution`, with a row of probabilities for each copy."""
        try:
            self._hand_over()
            return self._take(lambda enforcer, shares: enforcer.sample(shares), probabilities)
        finally:
            for enforcer in self._each.enforcers:
                enforcer.tracker.withdraw()

    def _take(self, decide: Callable[[Enforcer, Any], int], decisions: Any) -> Batched:
        copies = self._copies
        if copies.mode is AutoresetMode.DISABLED and copies.over.any():
            raise InputError(f"copy {np.argmax(copies.over)} has ended its episode; reset it")
        if self._batch is None or (taken := self._batch.choose(decisions)) is None:
            self._hand_over()
            taken = self._each.choose(decide, decisions)
        if isinstance(self._joint, BoxActions):
            taken = np.array(list(map(self._joint.given, taken)))
        with self._halting():
            observations, rewards, terminated, truncated, info = self._passed(copies.step(taken))
            if self._batch is None or (told := self._batch.record(observations, terminated, info)) is None:
                self._hand_over()
                told = self._each.record(observations, terminated, info)
                if decide is _choose:
                    self._gather(observations)
        last, said = told
        for part in filter(None, told) if self._joint else ():
            for key in "proposed_action", "executed_action":
                part.info[key] = np.array([self._joint.given(place) for place in part.info[key]])  # type: ignore[union-attr]
        if self._rules.penalty:
            rewards = rewards - self._rules.penalty * (said.info["intervened"] | (last or said).info["intervened"])
        info = info | said.info | (self._final(info, last) if last else {})
        return self._shown(observations, said), rewards, terminated, truncated, info

    def _final(self, info: dict[str, Any], last: Said) -> dict[str, Any]:
        """The last observation and step of each episode that has just ended."""
        shown, over, extras = info["final_obs"], last.info["_intervened"], self._rules.extras
        if extras or self._batch is None:
            shown = np.full(self.num_envs, None, object)
            for i in np.flatnonzero(over).tolist():
                own = deepcopy(info["final_obs"][i])
                shown[i] = extras.shown(own, last.budgets[i], int(last.memories[i])) if extras else own
        return with_masks({"final_obs": shown, "final_info": info.get("final_info", {}) | last.info}, over)

    def _shown(self, observations: Any, said: Said) -> Any:
        return self._rules.extras.shown(observations, *said[1:]) if self._rules.extras else observations

    def _gather(self, observations: Any) -> None:
        """Let a batch take the episodes over, if one can."""
        if self._batches:
            if (tie := self._each.enforcers[0].tie) not in self._plans:
                self._plans = {tie: Plan.of(tie)}
            if plan := self._plans[tie]:
                self._batch = Batch.of(plan, self._each, observations, self._stream)

    def _hand_over(self) -> None:
        if self._batch is not None:
            self._batch.hand_over()
        self._batch = None

    def _passed(self, result: Any) -> Any:
        """What the gate gave. If it stopped a wrapper there is nothing, and this raises the reason."""
        if fault := self._copies.fault:
            self._hand_over()
            for enforcer in self._each.enforcers:
                enforcer.interfered(fault)
        return result

    @contextmanager
    def _halting(self) -> Iterator[None]:
        with self._each.halting():
            try:
                yield
            except BaseException:
                self._batch = None
                raise
