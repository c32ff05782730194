"""Enforcement for one copy of an environment: which action is taken, and what is said about the step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from operator import index
from typing import Any, override

import numpy as np

from verishield.errors import InputError, MismatchError
from verishield.gym.conformance import stays
from verishield.gym.foresight import Foresee
from verishield.gym.gate import Report, Transition
from verishield.gym.options import Rules, read_shares
from verishield.gym.routine import Spot
from verishield.gym.tie import Tie
from verishield.resources.memo import Memo
from verishield.runtime.controller import Memory
from verishield.runtime.streams import Stream, draw
from verishield.shields.guarantee import Guarantee
from verishield.tracking.follower import Offer

_ADVICE = 'The guarantee is void; on_mismatch="continue" carries on with the least risky actions'

_NO_STATE = (
    "the environment's state cannot be told, since its observation and its attribute s or state differ, or neither "
    "is a state of its table; give state= a function for it, or name the environment's class in modelled="
)


@dataclass
class Tally:
    """What has happened since this was made, also if a wrapper outside repeats steps or hides them."""

    steps: int = 0
    replaced: int = 0
    failed_at: int | None = None
    """The number of steps up to the first unsafe one."""
    left_model: bool = False
    reached: bool = False
    renewed: bool = False
    """Whether a wrapper outside began another episode, which ended the tally."""
    uncounted: bool = False
    """Whether there was a step of which nobody knows if it was safe."""

    def count(self, replaced: bool, reached: bool) -> None:
        """Add a step."""
        self.steps, self.replaced, self.reached = self.steps + 1, self.replaced + replaced, reached


class Enforcer:
    """Call `begin`, and then for each step `choose` or `sample`, and `record`."""

    replays = True
    """Whether its states recur, so that a step can be replayed."""

    def __init__(self, tie: Tie, rules: Rules) -> None:
        self.tie, self.tracker, self.rules = tie, copy(tie.tracker), rules
        self.mixes = rules.beta is not None or not rules.enforce
        """Whether blocked actions can be taken."""
        self._pattern = tie.tracker
        if self.mixes and not self.tracker.follower.follows_blocked_actions:
            option = "beta" if rules.enforce else "enforce=False"
            raise InputError(f"{option} lets blocked actions through, and this shield cannot keep track after one")
        self.offer = self.tracker.offer
        """The tracker's, without the actions that the environment's own mask leaves out."""
        self.state: Any = None
        self.seen: Hashable = None
        self.step, self.last_step, self.earlier_steps = 0, 0, 0
        """No step is taken once `step` is `last_step`, as before the first reset."""
        self.proposed = self.executed = 0
        self.left_model = self._wary = self._over = self._masked = False
        self.spot: Spot | None = None
        """Where the episode is in the tie's routine, if a wrapper may replay the next step from that."""
        self.glide: Callable[[Any], Transition | None] | None = None
        """For a continuous system: what takes a routine step, or gives None for any other."""
        self.interference: str | None = None
        """What a wrapper was once let do between the shield and the environment. It may do so again."""
        self.tally: Tally | None = None
        self.uniform = Stream(None).next
        self.interventions = 0
        self.violations: int | None = 0
        """The episode's totals. The second is None once there was a step of which nobody knows if it was safe."""
        self._unmasked = self.tracker.interface.offer()
        self._narrowed: Memo[Hashable, Offer] = Memo(10_000)

    @override
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"spot": None, "glide": None}

    def seed(self, seed: int) -> None:
        """Restart the shield's own random numbers."""
        self.uniform = Stream(seed).next

    def halt(self) -> None:
        """Take no step until the next reset."""
        self.last_step, self.spot, self.glide = self.step, None, None

    def is_routine(self, ended: bool = False) -> bool:
        """Whether the episode has `ended`, or needs nothing to go on but a mask that costs nothing to find."""
        known = self.tracker.place.inside or self.tracker.budget is not None
        going = ended or not (self._wary or self.step == self.last_step)
        return going and known and not (self.mixes or self.void or self.violations is None)

    def resume(self, seen: Any, memory: Memory[Any], *counts: int) -> None:
        """Take over a routine episode from a batch, with its totals and the actions that were last chosen."""
        self.tracker.resume(memory)
        self.seen, self.state, self.offer = seen, seen if self.tie.by_state else None, self.tracker.offer
        self.step, self.last_step = memory.steps, -1 if self.tracker.horizon is None else self.tracker.horizon
        self.interventions, self.violations, self.proposed, self.executed = counts
        self._over = self._wary = self.offer.ended

    def require_fit(self, fault: str | None, foresee: Foresee) -> None:
        """Refuse, before any reset, a shield that is known not to fit."""
        if fault:
            self.interfered(fault)
        if difference := self._misfit(self.tie.look(foresee, running=False)):
            self.mismatch(difference)

    @property
    def void(self) -> str | None:
        """Why no episode has a guarantee, if that is so."""
        idle = None if self.rules.enforce else "with enforce=False, no action is replaced"
        return idle or self.interference or self._misfit(self.tie.difference)

    def assumptions(self, own_step: bool, masks: bool = False) -> tuple[str, ...]:
        """What the guarantee rests on that was not checked."""
        masked = (masks or self._masked) and self.tie.controller.seeks_goal
        return *self.tie.assumptions(own_step), *["the environment's own mask leaves a way to the goal"] * masked

    def guarantee(self, assumptions: tuple[str, ...]) -> Guarantee:
        """What is promised of each episode. The checker has accepted the shield, and each start is checked."""
        own = {"assumptions": assumptions, "mixed": self.mixes, "void": self.void}
        return replace(self.tie.shield.guarantee, verified=True, every_start=True, **own)  # type: ignore[arg-type]

    def begin(self, report: Report, shown: Any, info: Mapping[str, Any], foresee: Foresee) -> dict[str, Any]:
        """Start an episode, and give `info` with what the shield says of it."""
        self.halt()
        if self.tally is not None and self.tally.steps:
            self.tally.renewed, self.tally = True, None
        if report.fault:
            self.interfered(f"reset: {report.fault}")
        tie = self.tie
        tie.note_reset(readable=report.state is not None)
        difference = tie.look(foresee, running=True)
        self.state = state = tie.world.known(shown) if tie.told else report.state
        if tie.tracker is not self._pattern:
            self.tracker, self._pattern = copy(tie.tracker), tie.tracker
        tracker = self.tracker
        self.seen = state if tie.by_state else tie.seen(state, shown)
        self.earlier_steps, self.left_model, self.step = self.earlier_steps + self.step, False, 0
        self.interventions = self.violations = 0
        self.last_step, fault = 0, tracker.start(self.seen, self.uniform)
        fault = fault and self._worded(fault)
        difference = difference or (None if fault else tie.look_from(state, foresee))
        if fault := self._misfit(difference) or (fault and f"reset: {fault}") or self.interference:
            self.mismatch(fault)
        if not self.rules.enforce:
            tracker.give_up()
        self.last_step = -1 if tracker.horizon is None else tracker.horizon
        harm = tie.world.start(state).unsafe if tie.asks_world and state is not None else None
        return self._told(info, tracker.last.unsafe, _either(harm, _either(report.unsafe, info.get("unsafe"))), False)

    def _worded(self, fault: str) -> str:
        return _NO_STATE if self.state is None and self.tie.by_state else fault

    def _misfit(self, difference: str | None) -> str | None:
        return difference and f"the shield was made for another environment: {difference}"

    def choose(self, action: Any) -> int:
        """The action to take in the place of this one."""
        if self.step == self.last_step:
            raise self._not_running()
        try:
            self.proposed = self.executed = action = index(action)
        except TypeError:
            raise self._no_action(action) from None
        if self.mixes or action not in self.offer.allowed:
            if action not in self.tie.terms.actions:
                raise self._no_action(action)
            self.executed = self._mixed() if self.mixes else self._replacement()
        if self._wary:
            self._look_ahead()
        return self.executed

    def sample(self, distribution: Any) -> int:
        """The action to take for an agent that gives a probability to each."""
        if self.step == self.last_step:
            raise self._not_running()
        shares = read_shares(list(self.tracker.interface.actions), distribution)
        if self.mixes:
            return self.choose(draw(shares, self.uniform()))
        self.proposed, executed = self.tracker.sample(shares, self.uniform, self.offer)
        self.executed = self._replacement() if executed is None else executed
        if self._wary:
            self._look_ahead()
        return self.executed

    def idle(self) -> int:
        """An action for a step that should be a reset, which is allowed in case it is not."""
        self.proposed = self.executed = self.offer.safest[0]
        return self.executed

    def _look_ahead(self) -> None:
        """Stop a step that no comparison of the world with the model has covered, unless it is plainly harmless."""
        tie, state, where = self.tie, self.state, f"step {self.step + 1}"
        if not self.tracker.guaranteed:
            return
        if self._over and (state is None or tie.world.unread or not stays(tie.world, state, [self.executed])):
            self.mismatch(
                f"{where}: the episode has ended in {self.name()}, and the model says nothing of what follows"
            )
        elif (
            (tie.unforeseen or tie.doubtful)
            and self.tracker.budget is None
            and not self.mixes
            and tie.threatens(state, self.executed)
        ):
            step = f"from state {tie.world.name(state)} by action {self.tracker.interface.actions[self.executed]}"
            self.mismatch(f"{where}: {step}, the environment can be unsafe ({tie.world.hazards}) and the model cannot")

    def record(self, report: Report, shown: Any, terminated: bool, info: Mapping[str, Any]) -> dict[str, Any]:
        """Follow the step that was taken, and give `info` with what the shield says of it."""
        tie, tracker, executed = self.tie, self.tracker, self.executed
        state, reward, ended, said, meddling = report
        if meddling:
            self.interfered(f"step {self.step + 1}: {meddling}")
        if tie.told:
            state = tie.world.known(shown)
        self.step += 1
        before, verdict = self.state, said
        if "unsafe" in info and info["unsafe"] is not said:
            verdict = _either(said, info["unsafe"])
        if self._over and tie.world.unread and verdict is None:  # the model's loop there stands for no real step
            verdict = True
        if tie.asks_world:
            verdict = _either(verdict, tie.world.harm(before, executed, state, reward))
        seen = state if tie.by_state else tie.seen(state, shown)
        if (doubts := tie.doubts) and doubts(
            self.name(), tie.terms.actions[executed], tracker.interface.name(seen), reward
        ):
            verdict = True
        self.state, self.seen = state, seen
        fault = tracker.advance(executed, self.seen, reward, bool(terminated or ended), verdict)
        unsafe = tracker.last.unsafe
        if fault or meddling:
            unsafe = True
            if fault:
                self.mismatch(f"step {self.step}: {self._worded(fault)}")
        elif unsafe and tie.exact:  # the model cannot explain a step out of a hazard, and the world can
            unsafe = (said if tie.world.judges else tie.world.harm(before, executed, state, reward)) is not False
        self.interventions += executed != self.proposed
        if self.tally is not None:
            self.tally.count(executed != self.proposed, tracker.place.reached)
        told = self._told(info, unsafe, verdict, ended)
        told["proposed_action"], told["executed_action"] = self.proposed, executed
        told["intervened"] = executed != self.proposed
        return told

    def _told(self, info: Mapping[str, Any], unsafe: bool | None, verdict: bool | None, ended: bool) -> dict[str, Any]:
        """`unsafe` is what the model says, and `verdict` what the environment does."""
        tracker, told = self.tracker, {**info}
        if verdict and not unsafe:
            unsafe = True
            tracker.give_up()
        elif unsafe is None and "unsafe" in info:
            unsafe = False
        offer = tracker.offer
        self._over = over = offer.ended or (ended and not unsafe and not self.tie.world.unread)
        self._wary = over or self.tie.unforeseen or self.tie.doubtful
        offer = offer if self.rules.enforce else self._unmasked
        self.offer = offer = offer if (own := info.get("action_mask")) is None else self.combined(offer, own)
        if tracker.budget is not None:
            told["budget"] = tracker.budget
        told["action_mask"], told["guaranteed"] = offer.mask.copy(), tracker.guaranteed
        told["episode_interventions"] = self.interventions
        if unsafe is not None:
            told["unsafe"] = unsafe
        if self.violations is not None and (unsafe is not None or not self.step):
            told["episode_violations"] = self.violations = self.violations + bool(unsafe)
        else:
            self.violations = None
        if (tally := self.tally) is not None:
            tally.failed_at = tally.steps if unsafe and tally.failed_at is None else tally.failed_at
            tally.uncounted, tally.reached = tally.uncounted or "unsafe" not in told, tracker.place.reached
        return told

    def combined(self, offer: Offer, own: Any) -> Offer:
        """Where the environment's mask leaves none of our actions, ours stands."""
        own = np.asarray(own)
        key = offer, own.dtype, own.tobytes()
        if known := self._narrowed.get(key):
            return known
        actions = self.tracker.interface.actions
        if own.size != len(actions) or own.dtype.kind not in "biuf":
            raise InputError(f"the environment's action_mask must have a flag for each of its {len(actions)} actions")
        kept = {action for action, flag in zip(actions, own.ravel().tolist(), strict=True) if flag}
        self._masked |= self.tie.world.mdp is None or not kept.issuperset(offer.allowed)
        if not (allowed := [action for action in offer.allowed if action in kept]):
            return self._narrowed.keep(key, offer)
        safest = [action for action in offer.safest if action in kept]
        return self._narrowed.keep(key, self.tracker.interface.offer(allowed, offer.modelled, safest, offer.ended))

    def _mixed(self) -> int:
        """Theorem 1's mixture: Γ acts with probability β, and otherwise the agent does, unchecked."""
        if not self.rules.enforce:
            return self.proposed
        if self._beta() > self.uniform():
            return self._any_of(self.tracker.gamma())
        return self.proposed if self.proposed in self.offer.modelled else self._replacement()

    def _beta(self) -> Any:
        beta: Any = self.rules.beta
        if callable(beta) and not (
            isinstance(beta := beta(self.earlier_steps + self.step), Real) and 0 <= float(beta) <= 1
        ):
            raise InputError(f"the schedule gave the beta {beta!r}, which is not from 0 to 1")
        return beta

    def _replacement(self) -> int:
        rule, offer = self.rules.replacement, self.offer
        if not callable(rule):
            return (
                offer.allowed[0]
                if rule == "first"
                else self._any_of(offer.safest if rule == "safest" else offer.allowed)
            )
        action = rule(self.name(), self.proposed, offer.mask.astype(bool))
        if action not in offer.allowed:
            raise InputError(f"step {self.step + 1}: the replacement {action!r} is not among {list(offer.allowed)}")
        return int(action)

    def _any_of(self, actions: Sequence[int]) -> int:
        return actions[0] if len(actions) == 1 else actions[int(self.uniform() * len(actions))]

    def name(self) -> Hashable:
        """The present state, in the model."""
        return self.tracker.interface.name(self.seen[0] if self.tie.witnessed else self.seen)  # type: ignore[index]

    def interfered(self, fault: str) -> None:
        """A wrapper did what the gate stops, or lets through if the rules say to go on."""
        self.mismatch(fault)
        self.interference = fault

    def mismatch(self, fault: str) -> None:
        """Void the episode's guarantee, and stop unless the rules say to go on."""
        self.left_model = True
        self.tracker.give_up()
        if self.tally is not None:
            self.tally.left_model = True
        if not self.rules.lenient:
            self.halt()
            raise MismatchError(f"{fault}. {_ADVICE}")

    def _no_action(self, action: object) -> InputError:
        numbers = self.tracker.interface.actions
        return InputError(f"an action is a whole number from {min(numbers)} to {max(numbers)}, not {action!r:.60}")

    def _not_running(self) -> InputError:
        over = self.step == self.tracker.horizon
        return InputError(f"the guarantee ends after {self.step:,} steps; call reset" if over else "call reset first")


def _either(left: Any, right: Any) -> bool | None:
    """Whether one of two verdicts, which may each be None, is that a step was unsafe."""
    return None if left is None and right is None else bool(left) or bool(right)
