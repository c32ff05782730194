"""A continuous system as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any, override

import gymnasium
import numpy as np
from gymnasium import spaces

from verishield.errors import InputError
from verishield.model.system import System, at_any_precision
from verishield.resources.limits import check_count

_TRIES = 10_000


class SystemEnv(gymnasium.Env[Any, Any]):
    """Observations are states, in float64. Noise is uniform, and so are the starts, over `initial` or else the bounds.

    A finite action goes by its place in the system's list. `reward` is a function of the state, the system's action
    and the next state; by default the goal pays 1. `starts` says which states may be drawn as starts, and
    `reset(options={"state": ...})` picks one. An unsafe step sets `info["unsafe"]` and ends the episode.
    """

    def __init__(
        self,
        system: System,
        *,
        reward: Callable[[Any, Any, Any], float] | None = None,
        max_episode_steps: int | None = None,
        starts: Callable[[Any], object] | None = None,
    ) -> None:
        if not isinstance(system, System):
            raise InputError(f"expected a system, such as from_dynamics gives, not {system!r:.60}")
        if max_episode_steps is not None:
            check_count("max_episode_steps", max_episode_steps, 1)
        self.system, self.max_episode_steps, self._reward, self._starts = system, max_episode_steps, reward, starts
        self._bounds = [at_any_precision(low, high) for _, low, high in system.variables]
        low, high = np.array(self._bounds).T
        self.observation_space = spaces.Box(low, high, dtype=np.float64)
        ends = np.array([each[1:] for each in system.controls]).T
        self.action_space = (
            spaces.Box(*ends, dtype=np.float64) if system.controls else spaces.Discrete(len(system.actions))
        )
        self.state, self._steps = low, 0

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        box, self._steps = np.array(self.system.initial or [each[1:] for each in self.system.variables]).T, 0
        drawn = (self.np_random.uniform(*box) for _ in range(_TRIES))
        state = (options or {}).get("state")
        if state is None and (state := next(filter(self._starts or np.size, drawn), None)) is None:
            raise InputError(f"none of {_TRIES:,} states that were drawn may be a start")
        self.state = np.array(self.system.point(state))
        return self._shown(), {"unsafe": self._is_unsafe(self.state.tolist(), False)}

    @override
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        system, before, self._steps = self.system, self.state, self._steps + 1
        if system.controls:
            entry, taken = 0, np.clip(np.ravel(action), self.action_space.low, self.action_space.high).tolist()  # type: ignore[attr-defined]
        elif 0 <= (entry := int(action)) < len(system.actions):
            taken = []
        else:
            raise InputError(f"an action is a whole number from 0 to {len(system.actions) - 1}, not {action!r:.60}")
        noise = [low + (high - low) * self.np_random.random() for _, low, high in system.noise]
        after = system.step.evaluate([*before.tolist(), *taken, *noise], entry)
        values = after if isinstance(after, list) else [np.nan] * len(before)
        ends, scores = (bool(after and tape and tape.evaluate(values)) for tape in (system.terminal, system.goal))
        self.state, unsafe = np.array(values, float), self._is_unsafe(values, ends)
        paid = float(
            self._reward(before, taken or system.actions[entry], self.state) if self._reward else scores and not unsafe
        )
        return self._shown(), paid, unsafe or ends, self._steps == self.max_episode_steps, {"unsafe": unsafe}

    def _is_unsafe(self, values: list[float], ends: bool) -> bool:
        within = all(low <= x <= high for x, (low, high) in zip(values, self._bounds, strict=True))
        return not (within or ends) or any(hazard.evaluate(values) is not False for hazard in self.system.hazards)

    def _shown(self) -> Any:
        return np.nan_to_num(self.state).clip(self.observation_space.low, self.observation_space.high)  # type: ignore[attr-defined]
