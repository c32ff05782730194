"""`ShieldWrapper`: any shield, enforced on a Gymnasium environment."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from verishield.api.enforcement import Enforcement, Recipe
from verishield.gym.foresight import Observer, through_reader
from verishield.gym.gate import Gate, Transition
from verishield.gym.guard import Guard
from verishield.gym.options import Beta, Replacement, Rules
from verishield.gym.predicates import stale
from verishield.gym.sight import Extras, Reader
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.resources.files import StrPath
from verishield.shields.base import Certified, Shield


class ShieldWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """`step` replaces a blocked action, whether or not the agent read `action_masks()`.

    `shield` is a shield or its file. With none, one is made for `model`, or else for the environment itself, from
    `options`: those of `synthesise`, and `unsafe`, `only_unsafe`, `goal`, `terminal`, `initial`, `spec` and `labels`.

    `state` is a function from the environment to the model's state, and `actions` the model's name for each action.
    `modelled` is the class of a wrapper that the model describes, together with all that it wraps.
    `penalty` is taken off the reward when an action is replaced. `replacement` is "safest", "random", "first", or a
    function of the state, the blocked action and the mask. `beta` turns enforcement into Theorem 1's mixture; it is a
    number, or a function of the steps taken so far. An environment, a wrapper, a start or a step that voids the
    guarantee raises `MismatchError`, unless `on_mismatch` is "continue".
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        shield: Certified | StrPath | None = None,
        *,
        model: MDP | POMDP | None = None,
        state: Reader | None = None,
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
        given = {key: value for key, value in locals().items() if key not in ("self", "env", "options")}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **given, **options)
        gymnasium.Wrapper.__init__(self, env)
        self.rules = Rules(penalty, replacement, beta, on_mismatch)
        self._enforcement = Enforcement(Recipe(shield, model, options), env.action_space, state, actions)
        self._gate = gate = Gate(env, on_mismatch == "continue", modelled)
        self._read, self._penalty, self._observer, self._world = state, penalty, Observer(), gate.world
        self._guard = guard = Guard(self._enforcement.tie(gate.world), self.rules)
        guard.require_fit(gate.standing, self._foresee)
        gate.horizon = guard.tracker.horizon
        self._extras = Extras(observe_budget, observe_memory) if observe_budget or observe_memory else None
        if self._extras:
            self.observation_space = self._extras.space(env.observation_space, guard.tracker)

    @property
    def shield(self) -> Shield:
        """The shield that is enforced. One that is made for the environment is made anew when a reset changes that."""
        return self._guard.tie.shield

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the guarantee rests on that could not be checked."""
        return self._guard.assumptions(self._gate.own_step, self._gate.masks)

    @property
    def guarantee(self) -> str:
        """What is promised of each episode, in words."""
        return self._guard.guarantee(self.assumptions)

    @property
    def reached_goal(self) -> bool:
        """Whether this episode has reached the model's goal."""
        return self._guard.tracker.reached

    @property
    def left_model(self) -> bool:
        """Whether this episode had a start or a step that voided the guarantee, and carried on."""
        return self._guard.left_model

    def has_the_probabilities(self) -> bool:
        """Whether each action has the probabilities of the shield's model, as far as the environment can be read."""
        return self._guard.tie.has_the_probabilities(self._foresee)

    @contextmanager
    def under(self, rules: Rules) -> Iterator[Guard]:
        """Run whole episodes under other rules. They do not move a schedule for β on."""
        own, self._guard = self._guard, Guard(self._guard.tie, rules)
        self._guard.interference = own.interference
        try:
            yield self._guard
        finally:
            own.tie, own.interference, self._guard = self._guard.tie, self._guard.interference, own
            own.halt()

    def action_masks(self) -> Mask:
        """Which actions are allowed now. At least one is."""
        mask: Mask = self._guard.offer.mask.astype(bool)
        return mask

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A seed also restarts the shield's random numbers, in a stream that is independent of the environment's."""
        guard, gate = self._guard, self._gate
        guard.halt()  # so that no step is taken under an old shield if this fails
        gate.env = self.env
        observation, info = gate.reset(seed=seed, options=options) or (None, {})
        if seed is not None:
            guard.seed(seed)
        if gate.world is not self._world or self._enforcement.volatile:
            guard.tie, self._world = self._enforcement.tie(gate.world), gate.world
        shown = observation if self._read is None else self._read(self.env)
        report, volatile = gate.report, self._enforcement.volatile
        if volatile and not report.fault:
            report = report._replace(fault=stale(volatile, self.unwrapped))
        info = guard.begin(report, shown, info, self._foresee)
        return self._shown(observation) if self._extras else observation, info

    def step(self, action: Any) -> Transition:
        """Take this action if it is allowed, and otherwise its replacement."""
        return self._take(self._guard.choose(action))

    def step_distribution(self, probabilities: Any) -> Transition:
        """Take an action drawn from these probabilities, changed no more than the guarantee needs.

        A sure shield conditions them on the allowed actions. A budget shield mixes in its safest action.
        """
        try:
            return self._take(self._guard.sample(probabilities))
        finally:
            self._guard.tracker.withdraw()

    def _take(self, action: int) -> Transition:
        guard, gate = self._guard, self._gate
        try:
            observation, reward, terminated, truncated, info = gate.step(action) or (None, 0.0, False, False, {})
            shown = observation if self._read is None else self._read(self.env)
            info = guard.record(gate.report, shown, terminated, info)
        except BaseException:  # the environment may have moved, and the shield has not followed
            guard.halt()
            raise
        if self._penalty and action != guard.proposed:
            reward = float(reward) - self._penalty
        return self._shown(observation) if self._extras else observation, reward, terminated, truncated, info

    def _foresee(self, state: Any, observation: Any) -> Any:
        if self._read is None:
            return self._observer.of_copy(self._gate, state, observation)
        return through_reader(self._gate, self._read, state, observation)

    def _shown(self, observation: Any) -> Any:
        tracker = self._guard.tracker
        return self._extras and self._extras.shown(observation, tracker.budget or 0.0, tracker.memory)
