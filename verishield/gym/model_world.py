"""The world of an environment that runs one of our own models."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from verishield.formats.hazards import either
from verishield.gym.dynamics import Dynamics
from verishield.gym.environment import ModelEnv
from verishield.gym.hidden import POMDPEnv, observation_name
from verishield.gym.meanings import other_meaning
from verishield.gym.vector import ModelVectorEnv
from verishield.gym.worlds import Outcome, World
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP


class ModelWorld(World):
    """A state is its number in the model."""

    mdp: MDP
    shows_state = True
    attributes = frozenset({"index", "mdp", "pomdp", "hidden", "dynamics", "action_names"})

    def __init__(self, core: ModelEnv | ModelVectorEnv | POMDPEnv) -> None:
        super().__init__(None)
        self.dynamics: Dynamics = _runner(core).dynamics
        self.action_names = core.action_names
        self.pomdp = core.pomdp if isinstance(core, POMDPEnv) else None
        self.stepper = next(kind for kind in (ModelEnv, ModelVectorEnv, POMDPEnv) if isinstance(core, kind))
        self.mdp = self.dynamics.mdp
        self._unsafe, self._goal = self.mdp.unsafe, self.mdp.goal
        self.hazards, self.goal, self.size = (
            self.mdp.specification.unsafe,
            self.mdp.specification.goal,
            self.mdp.choices,
        )

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelWorld) and self.model() is other.model()

    @override
    def __hash__(self) -> int:
        return id(self.model())

    @override
    def rereading(self, model: MDP) -> Self:
        asked, own, world = model.specification, self.hazards, copy(self)
        hazards, goal = (other_meaning(model, self.mdp, role) for role in ("unsafe", "goal"))
        world.unclear = hazards.unclear or goal.unclear
        if (meant := hazards.holds) is not None:
            world._unsafe = meant if own is None else meant | self._unsafe
            world.hazards, world.reread = either(None if str(own) in str(asked.unsafe) else own, asked.unsafe), True
        if (meant := goal.holds) is not None:
            world._goal, world.goal, world.reread = meant, asked.goal, True
        return world

    @override
    def model(self, cut_off: bool = True) -> MDP | POMDP:
        return self.pomdp or self.mdp

    @cached_property
    @override
    def names(self) -> Sequence[Hashable]:
        return list(map(self.name, range(self.mdp.states)))

    @override
    def starts(self) -> Sequence[Hashable]:
        return self.mdp.initial.tolist()  # type: ignore[no-any-return]

    @override
    def start(self, state: int) -> Outcome:
        start = Outcome(state, self.harm(state, 0, state, 0), self._is_goal(state))
        if self.pomdp is None:
            return start
        if not self.pomdp.sees_start:
            return start._replace(observations=[self.pomdp.sensor.observations])
        return start._replace(observations=self._emitted(self.pomdp.sensor.first[np.argmax(self.mdp.initial == state)]))

    @override
    def outcomes(self, state: int, action: int) -> Sequence[Outcome]:
        mdp, tables, found = self.mdp, self.dynamics.tables, []
        for branch in mdp.branches(tables.choice[state * tables.actions + action]):
            target = mdp.target.item(branch)
            found.append(
                Outcome(
                    target,
                    self.harm(state, action, target, 0),
                    self._is_goal(target) or (mdp.goal_steps is not None and mdp.goal_steps.item(branch)),
                    tables.ends.item(target),
                    tables.reward.item(branch),
                    mdp.weights[mdp.weight.item(branch)],
                    (None,) if self.pomdp is None else self._emitted(self.pomdp.sensor.row[branch]),
                )
            )
        return found

    @override
    def harm(self, state: int, action: int, successor: int, reward: Any) -> bool | None:
        return None if self.hazards is None else self._unsafe.item(successor)

    @override
    def name(self, state: Any) -> Hashable:
        return self.dynamics.name_of(state)

    @override
    def observation_name(self, observation: Any) -> Hashable:
        return (
            super().observation_name(observation) if self.pomdp is None else observation_name(self.pomdp, observation)
        )

    @override
    def describes(self, core: Any) -> bool:
        return _runner(core).dynamics is self.dynamics and getattr(core, "pomdp", None) is self.pomdp

    @override
    def governs(self, core: Any, state: int, action: int) -> bool:
        return self.describes(core)

    @override
    def is_ready(self, core: Any, observation: Any, state: int, action: int) -> bool:
        if self.pomdp is None:
            return bool(core.index == state and core.dynamics is self.dynamics)
        return super().is_ready(core, observation, state, action)

    @override
    def state_of(self, core: Any, observation: Any) -> int:
        return (core if self.pomdp is None else core.hidden).index  # type: ignore[no-any-return]

    @override
    def holding(self, core: Any, state: int) -> tuple[object, Mapping[str, Any]]:
        return _runner(core), {"index": state}

    @override
    def observation(self, core: Any, state: int) -> Any:
        return self.dynamics.shown(state)

    def _is_goal(self, state: int) -> bool:
        return self._goal is not None and self._goal.item(state)

    def _emitted(self, row: int) -> list[int]:
        sensor: Any = self.pomdp and self.pomdp.sensor
        return sensor.emitted[sensor.start[row] : sensor.start[row + 1]].tolist()  # type: ignore[no-any-return]


def _runner(core: Any) -> Any:
    return core.hidden if isinstance(core, POMDPEnv) else core
