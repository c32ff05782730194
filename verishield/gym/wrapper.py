"""`ShieldWrapper`: any shield, enforced on a Gymnasium environment."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, override

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from verishield.gym.enforcer import Enforcer
from verishield.gym.foresight import Observer, through_reader
from verishield.gym.gate import Transition
from verishield.gym.options import Beta, Replacement, Rules
from verishield.gym.predicates import stale
from verishield.gym.routine import admitted
from verishield.gym.shield_source import Recipe, ShieldSource
from verishield.gym.spaces import Extras, Reader, array_actions
from verishield.gym.system_enforcer import enforcer_for
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.system import System
from verishield.resources.files import StrPath
from verishield.shields.base import Certified, Shield
from verishield.shields.guarantee import Guarantee
lazy from verishield.gym.glide import glide_for


class ShieldWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """`step` replaces a blocked action, whether or not the agent read `action_masks()`.

    `shield` is a shield or its file. With none, one is made for `model`, or else for the environment itself, from
    `options`: those of `synthesise`, and `unsafe`, `only_unsafe`, `goal`, `terminal`, `initial`, `spec` and `labels`.
    Where no table can be trusted, the environment is explored as by `from_env`, whose options then serve too.
    Gymnasium's classic control tasks, and a `System` as `model`, get a `ContinuousShield`. An action of a Box is then
    replaced by the nearest safe one.
    With `enforce=False` nothing is replaced or masked, and violations are counted all the same.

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
        model: MDP | POMDP | System | None = None,
        state: Reader | None = None,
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
        given = {key: value for key, value in locals().items() if key not in ("self", "env", "options")}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **given, **options)
        gymnasium.Wrapper.__init__(self, env)
        self.rules = Rules(penalty, replacement, beta, on_mismatch, Extras.of(observe_budget, observe_memory), enforce)
        self._source = ShieldSource(Recipe(shield, model, options), env.action_space, state, actions)
        self._gates = self._source.recipe.gates(self.rules.lenient, state=state, actions=actions)
        self._attach(state, modelled)

    def around(self, env: gymnasium.Env[Any, Any], enforce: bool = True) -> Self:
        """A wrapper with the same options for another copy of the environment. Nothing is explored or solved twice."""
        twin = object.__new__(type(self))
        RecordConstructorArgs.__init__(twin, _disable_deepcopy=True, **self._saved_kwargs | {"enforce": enforce})
        gymnasium.Wrapper.__init__(twin, env)
        twin.rules, twin._source = replace(self.rules, enforce=enforce), self._source
        twin._gates = self._gates.letting(twin.rules.lenient)
        twin._attach(self._read, self._gate.modelled)
        return twin

    def _attach(self, state: Reader | None, modelled: type | None) -> None:
        env, penalty, replacement = self.env, self.rules.penalty, self.rules.replacement
        self._gate = gate = self._gates.gate(env, modelled)
        self._joint = array_actions(env.action_space)
        self._read, self._penalty, self._observer, self._world = state, penalty, Observer(), gate.world
        self._enforcer = enforcer = enforcer_for(self._source.tie(gate.world), self.rules)
        self._bare, self._to_safest = False, replacement == "safest"
        enforcer.require_fit(gate.standing, self._foresee)
        gate.horizon = enforcer.tracker.horizon
        self._extras = self.rules.extras
        if self._extras:
            self.observation_space = self._extras.space(env.observation_space, enforcer.tie.controller.memories)

    @property
    def shield(self) -> Shield:
        """The shield that is enforced. One that is made for the environment is made anew when a reset changes that."""
        return self._enforcer.tie.shield

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the guarantee rests on that could not be checked."""
        return self._enforcer.assumptions(self._gate.own_step, self._gate.masks)

    @property
    def guarantee(self) -> Guarantee:
        """What is promised of each episode. It prints in words."""
        return self._enforcer.guarantee(self.assumptions)

    @property
    def model_state(self) -> Hashable:
        """The present state as the shield's model names it, for `shield.allowed` and `shield.why`."""
        return self._enforcer.name()

    @property
    def reached_goal(self) -> bool:
        """Whether this episode has reached the model's goal."""
        return self._enforcer.tracker.place.reached

    @property
    def left_model(self) -> bool:
        """Whether this episode had a start or a step that voided the guarantee, and carried on."""
        return self._enforcer.left_model

    def has_the_probabilities(self) -> bool:
        """Whether each action has the probabilities of the shield's model, as far as the environment can be read."""
        return self._enforcer.tie.has_the_probabilities(self._foresee)

    @contextmanager
    def under(self, rules: Rules) -> Iterator[Enforcer]:
        """Run whole episodes under other rules. They do not move a schedule for β on."""
        own, self._enforcer = self._enforcer, enforcer_for(self._enforcer.tie, rules)
        self._enforcer.interference = own.interference
        try:
            yield self._enforcer
        finally:
            own.tie, own.interference, self._enforcer = self._enforcer.tie, self._enforcer.interference, own
            own.halt()

    def action_masks(self) -> Mask:
        """Which actions are allowed now. At least one is."""
        mask: Mask = self._enforcer.offer.mask.astype(bool)
        return mask

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A seed also restarts the shield's random numbers, in a stream that is independent of the environment's."""
        enforcer, gate = self._enforcer, self._gate
        enforcer.halt()  # so that no step is taken under an old shield if this fails
        gate.env = self.env
        observation, info = gate.reset(seed=seed, options=options) or (None, {})
        if seed is not None:
            enforcer.seed(seed)
        if gate.world is not self._world or self._source.volatile:
            enforcer.tie, self._world = self._source.tie(gate.world), gate.world
        shown = observation if self._read is None or gate.world.judges else self._read(self.env)
        report, volatile = gate.report, self._source.volatile
        if volatile and not report.fault:
            report = report._replace(fault=stale(volatile, self.unwrapped))
        info = enforcer.begin(report, shown, info, self._foresee)
        self._check_bare()
        self._find_spot()
        return self._shown(observation) if self._extras else observation, info

    @override
    def step(self, action: Any) -> Transition:
        """Take this action if it is allowed, and otherwise its replacement."""
        enforcer = self._enforcer
        if (spot := enforcer.spot) is None:
            if enforcer.glide is not None and (result := enforcer.glide(action)) is not None:
                return result
            return self._take(enforcer.choose(action if self._joint is None else self._joint.places(action)))
        # What follows is `_take` for a routine step. Each further call here would cost 2% of a step in FrozenLake.
        gate, offer = self._gate, enforcer.offer
        if type(action) is int and action in offer.allowed:
            proposed = executed = action
        elif type(action) is int and action in offer.modelled and len(offer.safest) == 1 and self._to_safest:
            proposed, executed = action, offer.safest[0]
        else:
            executed, proposed = enforcer.choose(action), enforcer.proposed
        try:
            is_ready, moves, told = spot[executed]
        except KeyError:
            is_ready, moves, told = admitted(spot, gate.world, enforcer.state, executed, enforcer.tracker.budget)
        if not is_ready(gate.core):
            enforcer.proposed, enforcer.executed = proposed, executed
            return self._take(executed)
        try:
            observation, reward, terminated, truncated, info = gate.core.step(executed)
        except BaseException:
            enforcer.halt()
            raise
        if (timer := gate.timer) is not None:
            timer._elapsed_steps = elapsed = timer._elapsed_steps + 1
            truncated = truncated or elapsed >= timer._max_episode_steps
        key = observation if type(observation) is int else gate.world.entered(gate.core, observation), reward
        if terminated or (move := moves.get(key)) is None or info.get("unsafe"):
            enforcer.proposed, enforcer.executed = proposed, executed
            result = self._take(executed, (observation, reward, terminated, truncated, info))
            if enforcer.spot is not None and not terminated:
                moves[key] = enforcer.spot, enforcer.state, enforcer.tracker.last, enforcer.tracker.place
            return result
        tracker = enforcer.tracker
        enforcer.spot, state, tracker.last, tracker.place = move
        enforcer.state = enforcer.seen = gate.state = state
        enforcer.step = gate.steps = steps = enforcer.step + 1
        if steps == gate.horizon:
            enforcer.spot, truncated = None, True
        told = {**info, **told}
        if tracker.budget is None:
            tracker.offer = offer = move[3].offer
        else:
            tracker.pay(tracker.last)
            offer, told["budget"] = tracker.offer, tracker.budget
        enforcer.offer = offer = enforcer.combined(offer, info["action_mask"]) if "action_mask" in info else offer
        if executed != proposed:
            enforcer.interventions += 1
            told["proposed_action"], told["intervened"] = proposed, True
            reward = float(reward) - self._penalty if self._penalty else reward
        if enforcer.tally is not None:
            enforcer.tally.count(executed != proposed, tracker.place.reached)
        told["action_mask"], told["episode_interventions"] = offer.mask.copy(), enforcer.interventions
        return self._shown(observation) if self._extras else observation, reward, terminated, truncated, told

    def step_distribution(self, probabilities: Any) -> Transition:
        """Take an action drawn from these probabilities, changed no more than the guarantee needs.

        A sure shield conditions them on the allowed actions. A budget shield mixes in its safest action.
        """
        try:
            return self._take(self._enforcer.sample(probabilities))
        finally:
            self._enforcer.tracker.withdraw()

    def _take(self, action: int, taken: Transition | None = None) -> Transition:
        enforcer, gate = self._enforcer, self._gate
        try:
            observation, reward, terminated, truncated, info = gate.step(action, taken) or (None, 0.0, False, False, {})
            shown = observation if self._read is None or gate.world.judges else self._read(self.env)
            info = enforcer.record(gate.report, shown, terminated, info)
        except BaseException:  # the environment may have moved, and the shield has not followed
            enforcer.halt()
            raise
        if enforcer.step == 1 and not self._bare:  # Gymnasium's checker has now seen a step
            self._check_bare()
        self._find_spot()
        if self._joint is not None:
            info["proposed_action"], info["executed_action"] = map(self._joint.given, (enforcer.proposed, action))
        if self._penalty and action != enforcer.proposed:
            reward = float(reward) - self._penalty
        return self._shown(observation) if self._extras else observation, reward, terminated, truncated, info

    def _check_bare(self) -> None:
        enforcer = self._enforcer
        self._bare = self._gate.is_bare and enforcer.tie.by_state and self._read is None

    def _find_spot(self) -> None:
        enforcer, tracker = self._enforcer, self._enforcer.tracker
        routine = self._bare and tracker.guaranteed and enforcer.violations == 0 and enforcer.is_routine()
        if enforcer.replays:
            enforcer.spot = enforcer.tie.routine.spot(tracker.place, enforcer.state) if routine else None
        else:
            enforcer.glide = glide_for(enforcer, self._gate, self._take) if routine and not self._extras else None

    def _foresee(self, state: Any, observation: Any) -> Any:
        if self._read is None:
            return self._observer.of_copy(self._gate, state, observation)
        return through_reader(self._gate, self._read, state, observation)

    def _shown(self, observation: Any) -> Any:
        tracker = self._enforcer.tracker
        return self._extras and self._extras.shown(observation, tracker.budget or 0.0, tracker.memory)
