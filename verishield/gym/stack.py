"""The wrappers between a shield and the environment that its model describes."""

from collections.abc import Callable, Collection
from functools import partial
from inspect import ismethod
from typing import Any, override

from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper, Wrapper
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from verishield.errors import InputError
from verishield.gym.environment import ModelEnv

OUTSIDE = "Put such a wrapper outside the shield, or name it in modelled= if the model describes it too"

_CHANGE_ACTIONS: dict[str, Callable[[Any], object]] = {
    "StickyAction": lambda wrapper: wrapper.repeat_action_probability,
    "RepeatAction": lambda wrapper: wrapper.num_repeats > 1,
    "MaxAndSkipObservation": lambda wrapper: True,
    "AtariPreprocessing": lambda wrapper: wrapper.frame_skip > 1 or wrapper.noop_max,
    "StochasticActionWrapper": lambda wrapper: wrapper.prob < 1,
    "MoveActionWrapper": lambda wrapper: True,
}
REMEMBER_OBSERVATIONS = "NormalizeObservation", "FrameStackObservation", "DelayObservation", "TimeAwareObservation"
REMEMBER_REWARDS = "NormalizeReward", "ActionBonus", "PositionBonus"
"""The libraries' wrappers that change nothing but observations, or rewards, and have a state of their own."""
STATISTICS = "RecordEpisodeStatistics", "Monitor"
_ONE_STEP = Wrapper, ActionWrapper, ObservationWrapper, RewardWrapper, TimeLimit
_BYSTANDERS = frozenset({"OrderEnforcing", "PassiveEnvChecker", *STATISTICS, "RecordVideo"})
_BYSTANDERS |= {"HumanRendering", "RenderCollection"}


def layers(env: Any, core: object = None) -> list[Any]:
    """The wrappers around `core`, or around the base environment, outermost first."""
    found = []
    while env is not core and isinstance(env, Wrapper | VectorWrapper):
        found.append(env)
        env = env.env
    return found


def core_of(env: Any, modelled: type | None) -> Any:
    """What the model describes: the outermost layer of the class `modelled`, or else the base environment."""
    if modelled is None:
        return env.unwrapped
    if not isinstance(modelled, type):
        raise InputError(f"modelled is the class of a wrapper or of the environment, not {modelled!r:.60}")
    return next((layer for layer in (*layers(env), env.unwrapped) if isinstance(layer, modelled)), None)


def no_layer(modelled: type) -> InputError:
    """The error for a class that `core_of` does not find."""
    return InputError(f"modelled: the environment has no layer of the class {modelled.__name__}")


def changes_actions(wrapper: object) -> bool:
    """Whether this is one of Gymnasium's or MiniGrid's wrappers that is bound to. Others are caught when they do."""
    ours = (kind for kind in type(wrapper).__mro__ if kind.__module__.partition(".")[0] in ("gymnasium", "minigrid"))
    return any(_CHANGE_ACTIONS[kind.__name__](wrapper) for kind in ours if kind.__name__ in _CHANGE_ACTIONS)


def is_plain(wrapper: object) -> bool:
    """Whether this is one that `gymnasium.make` adds, which hands on actions, observations and rewards as they are."""
    return type(wrapper) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) and not has_own_step(wrapper)


def repeats(layer: Any) -> bool:
    """Whether a wrapper may take more than one step for each of its own, or heed the end of an episode."""
    return has_own_step(layer) or not any(type(layer).step is kind.step for kind in _ONE_STEP)


def acting_layers(env: Any, unheeded: Collection[str] = ()) -> list[Any]:
    """The layers on which a step depends, outermost first: all but those that keep statistics, pictures or the time.

    Those of the libraries' wrappers that are `unheeded` are left out too, unless a wrapper outside may heed them.
    """
    found: list[Any] = []
    for layer in layers(env):
        timed = type(layer) is TimeLimit and not any(map(repeats, found))
        deaf = all(type(outer).step is ActionWrapper.step and not has_own_step(outer) for outer in found)
        idle = type(layer).__name__ in _BYSTANDERS or (deaf and type(layer).__name__ in unheeded)
        if has_own_step(layer) or not (timed or (idle and is_third_party(type(layer)))):
            found.append(layer)
    return [*found, env.unwrapped]


def has_own_step(layer: Any) -> bool:
    """Whether its `step` is other than that of its class. Asking `vars` would slow each use of its attributes."""
    step, kind = layer.step, layer.__class__
    return not (ismethod(step) and step.__self__ is layer and step.__func__ is kind.step)


def is_third_party(method: object) -> bool:
    """Whether a method is one of Gymnasium's, MiniGrid's or Stable-Baselines3's own."""
    return str(getattr(method, "__module__", "")).partition(".")[0] in ("gymnasium", "minigrid", "stable_baselines3")


def time_limit(env: Any) -> int | None:
    """The step after which every episode is truncated, if that can be seen."""
    core = env.unwrapped
    limits: list[int | None] = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    limits += [getattr(core, "max_steps", None)] if is_third_party(type(core).step) else []
    limits += [core.dynamics.max_episode_steps] if isinstance(core, ModelEnv) else []
    return min(filter(None, limits), default=None)


def _suspects(env: Any, core: object) -> str:
    """Who can have done something between the shield and the environment, for a message."""
    names = list(dict.fromkeys(type(layer).__name__ for layer in layers(env, core) if not is_plain(layer)))
    if not names:
        return f"the environment {type(core).__name__}"
    return f"the wrapper {names[0]}" if len(names) == 1 else f"one of the wrappers {', '.join(names)}"


class Patch:
    """Stands for a method of a layer. A deep copy of the environment, which a wrapper may make in order
    to look ahead, gets its own method back."""

    def __init__(self, handler: Callable[..., Any], core: object, name: str) -> None:
        self.handler, self.core, self.name, self.method = handler, core, name, getattr(core, name)
        self.stands_for_own = name in vars(core)
        self.__wrapped__ = self.method  # Gymnasium's checker reads the signature

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.handler(self.method, *arguments, **keywords)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (getattr(type(self.core), self.name), self.core)


class StoppedError(Exception):
    """Unwinds the wrappers, in the place of a step that the shield did not approve."""


class Checkpoint:
    """What stands between the wrappers of `env` and its base, `core`. One that is `lenient` only takes note."""

    def __init__(self, env: Any, core: Any, lenient: bool) -> None:
        self.env, self.core, self.lenient = env, core, lenient
        self.fault: str | None = None
        """What a wrapper did in the last call."""

    def _note(self, deed: str) -> None:
        self.fault = self.fault or f"{_suspects(self.env, self.core)} {deed}. {OUTSIDE}"

    def _stop(self, deed: str) -> None:
        self._note(deed)
        if not self.lenient:
            raise StoppedError(self.fault)
