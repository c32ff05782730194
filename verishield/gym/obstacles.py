"""MiniGrid's Dynamic-Obstacles, as a model that does not follow the obstacles.

Its exact model has some 130,000 states on the 6x6 grid already, each with over a hundred successors. But a step is a
collision just if the agent goes forward while something is in front of it. So a state here is the agent's column, row
and direction, and whether its way is blocked. How often it is next blocked is left open: any probability will do.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, override

from verishield.errors import InputError
from verishield.formats import function
from verishield.formats.function import Walk
from verishield.formats.hazards import either
from verishield.gym.extraction.judge import Step, Text, condition
from verishield.gym.lava import AHEAD, FORWARD, LEFT, Layout, minigrid_class
from verishield.gym.worlds import Outcome, World
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE
from verishield.model.intervals import give_or_take
from verishield.model.mdp import MDP, Specification
from verishield.resources.limits import Limits

_SAFE_TO_ASK = frozenset({"reward", "terminated", "bool", "float"})


class Obstacles(Layout):
    """The cells are those without the obstacles."""

    hazards: str | None = "collision"
    harms_on_entry, actions = False, 3

    def __init__(self, core: Any, drawn: bool) -> None:
        super().__init__(core, drawn)
        self.stepper, self._steps = minigrid_class(core, "DynamicObstaclesEnv"), int(core.max_steps)
        self.unread = self.unread or ("lava" in self.cells and "only its collisions are modelled") or None

    @override
    def covers(self, unsafe: Any) -> bool:
        """That is so if it reads only the reward and the ending, and holds of none that a safe step can have."""
        test: Any = (given := condition("unsafe", unsafe)) and given.test
        code = getattr(test, "__code__", None)
        plain = (
            not test.keys
            if isinstance(test, Text)
            else code and not code.co_freevars and _SAFE_TO_ASK.issuperset(code.co_names)
        )
        paid = [(0, False), *((1 - 0.9 * (step / self._steps), True) for step in range(1, self._steps + 1))]
        return bool(plain) and not any(test(Step(None, None, None, reward, ends, {})) for reward, ends in paid)

    @override
    def judged(self, selections: Mapping[str, Any]) -> Self:
        """A hazard that it `covers` adds nothing but words."""
        if "unsafe" in selections and not self.covers(selections["unsafe"]):
            raise InputError(
                "unsafe= here may read only the reward and the ending, and hold of no step but a collision"
            )
        world = super().judged({key: given for key, given in selections.items() if key != "unsafe"})
        world.hazards = either(world.hazards, str(selections.get("unsafe") or ""))
        return world

    @override
    def model(self, cut_off: bool = True) -> MDP:
        if self.unread:
            World.model(self)
        walk = Walk(Specification("minigrid", self.hazards, self.goal), Limits())
        starts = dict.fromkeys(self.starts() or [(0, 0, 0, True)], 1 / max(len(self.starts()), 1))
        mdp = walk.model(starts, self._row, lambda state: (GOAL | TERMINAL) * self.reached(state[:3]))  # type: ignore[index]
        return replace(give_or_take(mdp, 1), notes=())

    def _row(self, state: Any) -> Iterator[function.Outcome]:
        for action in range(self.actions):
            outcomes = self.outcomes(state, action)
            for outcome in outcomes:
                yield (
                    action,
                    1 / len(outcomes),
                    outcome.state,
                    outcome.reward,
                    (UNSAFE | TERMINAL) * bool(outcome.unsafe),
                )

    def _seen_from(self, x: int, y: int, facing: int) -> list[tuple[int, int, int, bool]]:
        ahead = self._cell((x + AHEAD[facing][0], y + AHEAD[facing][1], facing))
        return [(x, y, facing, blocked) for blocked in ([False, True] if ahead is None else [ahead != "goal"])]

    @override
    def starts(self) -> Sequence[Hashable]:
        return self._seen_from(*self.first[:3]) * self.drawn

    @override
    def start(self, state: Any) -> Outcome:
        return Outcome(state, False, self.reached(state[:3]), self.reached(state[:3]))

    @override
    def outcomes(self, state: Any, action: int) -> Sequence[Outcome]:
        x, y, facing, blocked = state
        if action != FORWARD:
            return list(map(self.start, self._seen_from(x, y, (facing + (-1 if action == LEFT else 1)) % 4)))
        if blocked:
            return [Outcome(state, True, False, True, -1.0)]
        ahead = x + AHEAD[facing][0], y + AHEAD[facing][1], facing
        stopped = [] if self.reached(ahead) else [(x, y, facing, True)]  # an obstacle moves first
        return list(map(self.start, [*self._seen_from(*ahead), *stopped]))

    @override
    def harm(self, state: Any, action: int, successor: Any, reward: Any) -> bool | None:
        return bool(reward == -1)

    @override
    def governs(self, core: Any, state: Any, action: int) -> bool:
        return bool(self._read(core)[1] == self.cells)

    @override
    def state_of(self, core: Any, observation: Any) -> Any:
        front = core.grid.get(*core.front_pos)
        return *super().state_of(core, observation), front is not None and front.type != "goal"

    @override
    def holding(self, core: Any, state: Any) -> tuple[object, Mapping[str, Any]]:
        raise LookupError(state)

    @override
    def _read(self, core: Any) -> Any:
        moving = set(map(id, core.obstacles))
        cells = tuple([None if cell is None or id(cell) in moving else cell.type for cell in core.grid.grid])
        return core.grid.width, cells, self.state_of(core, None)[:3]
