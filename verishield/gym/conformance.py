"""Compares a world with a shield's model, over all that the shield lets an agent reach.

Each outcome that the world has is put to a tracker, just as a real step would be. So what is shown is that no episode
can surprise the tracker, whatever the agent does.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from copy import copy
from typing import Any

from verishield.gym.likeness import Likeness
from verishield.gym.probabilities import misweighted
from verishield.gym.worlds import Outcome, World
from verishield.resources import progress
from verishield.resources.memo import Memo
from verishield.tracking.tracker import Tracker

Seeing = Callable[[Any, Any], Hashable]
"""From a world's state, and what the base environment shows in it, to what the tracker is given."""

_Node = tuple[Hashable, Hashable]


class Conformance:
    """The search goes on from each new start, and keeps what it has seen.

    `scout` offers every action that the shield may let through. A search that `weighs` compares probabilities too.
    """

    def __init__(self, likeness: Likeness, scout: Tracker, horizon: int | None, weighs: bool) -> None:
        self.likeness, self.world, self.scout, self.horizon = likeness, likeness.world, scout, horizon
        self.seeks_goal, self.weighs, self._agreed = scout.controller.seeks_goal, weighs, Memo[Hashable, bool]()
        self.depth: dict[_Node, int] = {}
        self.started: set[Hashable] = set()

    def difference(self, starts: Iterable[Hashable], seeing: Seeing) -> str | None:
        """The first that an episode from these states can meet. A losing start is left to the reset that meets it."""
        queue, fresh = deque[tuple[Hashable, Tracker, int]](), [state for state in starts if state not in self.started]
        for state in fresh:
            start = self.world.start(state)
            for observation in start.observations:
                here = copy(self.scout)
                here.start(seeing(state, observation), lambda: 0.0)
                if here.last.fault:
                    return here.last.fault
                if not here.guaranteed or here.last.unsafe:
                    continue
                if fault := self._mislabelled(start, here):
                    return f"at the start in {self.world.name(state)}, {fault}"
                self._push(queue, state, here, 0)
        entered_from: dict[_Node, list[_Node]] = {}
        expanded, hopeful = list[_Node](), list[_Node]()
        seeking = self.seeks_goal
        while queue:
            state, here, depth = queue.popleft()
            node = state, self._position(here)
            for action in () if here.offer.ended else here.offer.allowed:
                followed = self._follow(state, here, action, seeing)
                if isinstance(followed, str):
                    return followed
                for outcome, there in followed:
                    if seeking and not here.place.reached:
                        entered_from.setdefault((outcome.state, self._position(there)), []).append(node)
                        hopeful += [node] * there.place.reached
                    if not outcome.ends and not there.last.unsafe:
                        self._push(queue, outcome.state, there, depth + 1)
            expanded += [node] * (seeking and not here.place.reached)
            if len(self.depth) % 256 == 0:
                progress.report("Comparing the environment with the model", len(self.depth))
        self.started.update(fresh)
        return self._cut_off(expanded, hopeful, entered_from)

    def _position(self, tracker: Tracker) -> Hashable:
        """All that its next offers depend on."""
        return tracker.place.key if self.seeks_goal else tracker.place.key[:-1]

    def _push(self, queue: deque[tuple[Hashable, Tracker, int]], state: Hashable, here: Tracker, depth: int) -> None:
        node, depth = (state, self._position(here)), 0 if self.horizon is None else depth
        if depth < self.depth.get(node, self.horizon or 1):
            self.depth[node] = depth
            queue.append((state, here, depth))

    def _follow(self, state: Any, here: Tracker, action: int, seeing: Seeing) -> list[tuple[Outcome, Tracker]] | str:
        """Each outcome of an action with the tracker after it, or else the difference."""
        followed, name = [], self.world.name
        try:
            outcomes = self.world.outcomes(state, action)
        except LookupError:
            return f"in state {name(state)}, the environment has no action {here.interface.actions[action]}"
        for outcome in outcomes:
            for observation in outcome.observations:
                there, seen = copy(here), seeing(outcome.state, observation)
                if fault := there.advance(action, seen, outcome.reward, outcome.ends, outcome.unsafe):
                    return fault
                if fault := self._mislabelled(outcome, there):
                    step = f"from state {name(state)} by action {here.interface.actions[action]}"
                    return f"{step}, the environment can go to {name(outcome.state)}, where {fault}"
                followed.append((outcome, there))
        if self.weighs and (listed := here.follower.in_states(here.last)):
            steps = [(outcome.probability, there.last) for outcome, there in followed]
            if fault := misweighted(listed[0].mdp, steps, self._agreed):
                return f"{listed[0].where(here.last.node, action)}, {fault}"
        return followed

    def _mislabelled(self, outcome: Outcome, there: Tracker) -> str | None:
        paid_for = there.last.unsafe and self.weighs and there.last.branch >= 0
        if outcome.unsafe and not paid_for:
            if self.world.reread:
                return f"it is unsafe ({self.world.hazards}) under its own labels and constants, and the model is not"
            return (
                f"it is unsafe ({self.world.hazards}) and the model is not; if that hazard is not to count, "
                "give only_unsafe=True"
            )
        if there.last.unsafe and not paid_for:
            ending = "it ends the episode, which the model does not explain; say with unsafe= whether that is a hazard"
            return ending if outcome.ends and outcome.unsafe is None else "the model calls the step unsafe"
        if there.offer.ended and not outcome.ends and not stays(self.world, outcome.state, there.interface.actions):
            return "it goes on, and the model ends the episode; if that is meant, give terminal="
        if there.last.unsafe or (listed := there.follower.in_states(there.last)) is None:
            return None
        return self.likeness.mislabelled(outcome, *listed, self.seeks_goal)

    def _cut_off(
        self, expanded: list[_Node], hopeful: list[_Node], entered_from: dict[_Node, list[_Node]]
    ) -> str | None:
        """Under reach-avoid: a state from which the allowed actions never lead to the goal in this world."""
        pending = set(expanded)
        hopeful += [
            before
            for node, nodes in entered_from.items()
            if node not in pending and node in self.depth
            for before in nodes
        ]
        while hopeful:
            if (node := hopeful.pop()) in pending:
                pending.remove(node)
                hopeful += entered_from.get(node, ())
        stuck = next((node for node in expanded if node in pending), None)
        return stuck and f"from state {self.world.name(stuck[0])}, no allowed action ever leads to the goal here"


def stays(world: World, state: Any, actions: Iterable[int]) -> bool:
    """Whether nothing more can happen in a state, were an agent to go on there."""
    for action in actions:
        with suppress(LookupError):  # a table need have no actions for a state in which episodes end
            if any(outcome.state != state or outcome.unsafe for outcome in world.outcomes(state, action)):
                return False
    return True
