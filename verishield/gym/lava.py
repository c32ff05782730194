"""MiniGrid's worlds of walls, lava and a goal, as one model for each layout. MiniGrid itself is never imported."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, override

from verishield.formats.cautions import quietly
from verishield.formats.function import from_function
from verishield.gym.worlds import Outcome, World
from verishield.model.mdp import MDP

AHEAD = (1, 0), (0, 1), (-1, 0), (0, -1)
LEFT, _RIGHT, FORWARD, _ACTIONS = 0, 1, 2, 7
_FIXED = {None, "floor", "wall", "lava", "goal"}

Pose = tuple[int, int, int]


def minigrid_class(core: object, name: str = "MiniGridEnv") -> type | None:
    """One of MiniGrid's classes, by default its base class, if this is an environment of it."""
    return next((kind for kind in type(core).__mro__ if kind.__name__ == name), None)


class Layout(World):
    """The cells, row by row, and the start. A state is the agent's column, row and direction. Lava is unsafe.

    Until a reset has `drawn` a layout, one empty cell stands for it.
    """

    hazards: str | None = "lava"
    goal, shows_state, actions = "goal", True, _ACTIONS
    attributes = frozenset({"agent_pos", "agent_dir", "grid", "width", "height", "carrying"})

    def __init__(self, core: Any, drawn: bool) -> None:
        self.stepper, self.drawn = minigrid_class(core), drawn
        self.width, self.cells, self.first = self._key = self._read(core) if self.drawn else (1, (None,), (0, 0, 0))
        moving = min(map(str, set(self.cells) - _FIXED), default=None)
        super().__init__(moving and f"this MiniGrid world has a {moving}; only walls, lava and goals are modelled")
        self.size = 4 * _ACTIONS * len(self.cells)

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    @override
    def __hash__(self) -> int:
        return hash(self._key)

    @override
    def model(self, cut_off: bool = True) -> MDP:
        if self.unread:
            super().model()
        with quietly():  # a layout may well have no lava
            mdp = from_function(self.minigrid, self.first, unsafe=self.lava, goal=self.reached, terminal=self.reached)
        return replace(mdp, specification=replace(mdp.specification, unsafe=self.hazards, goal=self.goal))

    def minigrid(self, state: Pose) -> dict[int, dict[Pose, int]]:
        """The successor of each action. Besides turning and going forward, an action does nothing here."""
        x, y, facing = state
        ahead = x + AHEAD[facing][0], y + AHEAD[facing][1], facing
        moves = {LEFT: (x, y, (facing - 1) % 4), _RIGHT: (x, y, (facing + 1) % 4)}
        moves[FORWARD] = state if self._cell(ahead) == "wall" else ahead
        return {action: {moves.get(action, state): 1} for action in range(_ACTIONS)}

    def lava(self, state: Pose) -> bool:
        """Whether the agent stands in lava."""
        return self._cell(state) == "lava"

    def reached(self, state: Pose) -> bool:
        """Whether it stands on a goal."""
        return self._cell(state) == "goal"

    @property
    @override
    def names(self) -> Sequence[Hashable]:
        return list(product(range(self.width), range(len(self.cells) // self.width), range(4)))

    @override
    def starts(self) -> Sequence[Hashable]:
        return [self.first] * self.drawn

    @override
    def start(self, state: Pose) -> Outcome:
        ends = self._cell(state) in ("lava", "goal")
        return Outcome(state, self.harm(state, 0, state, 0), self.reached(state), ends)

    @override
    def outcomes(self, state: Pose, action: int) -> Sequence[Outcome]:
        return list(map(self.start, self.minigrid(state)[action]))

    @override
    def harm(self, state: Pose, action: int, successor: Pose, reward: Any) -> bool | None:
        return None if self.hazards is None else self.lava(successor)

    @override
    def describes(self, core: Any) -> bool:
        return self._read(core) == self._key

    @override
    def governs(self, core: Any, state: Pose, action: int) -> bool:
        x, y, facing = state
        cells = (x, y), (x + AHEAD[facing][0], y + AHEAD[facing][1])
        return all(getattr(core.grid.get(*cell), "type", None) == self._cell((*cell, facing)) for cell in cells)

    @override
    def state_of(self, core: Any, observation: Any) -> Pose:
        return int(core.agent_pos[0]), int(core.agent_pos[1]), int(core.agent_dir)

    @override
    def holding(self, core: Any, state: Pose) -> tuple[object, Mapping[str, Any]]:
        return core, {"agent_pos": state[:2], "agent_dir": state[2]}

    @override
    def observation(self, core: Any, state: Pose) -> Any:
        return core.gen_obs()

    def _read(self, core: Any) -> tuple[int, tuple[str | None, ...], Pose]:
        return core.grid.width, tuple([cell and cell.type for cell in core.grid.grid]), self.state_of(core, None)

    def _cell(self, state: Pose) -> str | None:
        x, y, _ = state
        return (
            self.cells[y * self.width + x] if 0 <= x < self.width and 0 <= y < len(self.cells) // self.width else "wall"
        )
