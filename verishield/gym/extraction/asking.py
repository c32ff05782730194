"""From the user's options to a `Judge`. The hazards that Gymnasium's and MiniGrid's environments have stay hazards."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from verishield.errors import InputError
from verishield.formats.selection import Selector, describe
from verishield.gym.extraction.judge import Text, When, condition, judges_steps
from verishield.gym.extraction.referee import BaseTest, Judge
from verishield.gym.lava import minigrid_class
from verishield.gym.predicates import answer_of
from verishield.gym.table_world import has_table, source_of, takes_steps
from verishield.model.assembly import GOAL, UNSAFE

_BUILT_IN = "init", "terminal", "unsafe", "goal", "deadlock"


def _cell_is(letter: bytes, core: Any, *_: object) -> object:
    return core.desc.flat[core.s] == letter


def _stands_on(kind: str, core: Any, *_: object) -> object:
    return getattr(core.grid.get(*core.agent_pos), "type", None) == kind


def _pays(amount: float, _core: object, _before: object, _action: object, reward: Any) -> object:
    return reward <= amount if amount == -100 else reward == amount


def _is_last(core: Any, *_: object) -> object:
    return core.s == core.nS - 1


def _is_tabular(core: Any) -> bool:
    """Whether it has states that can be named, as its attribute `s`."""
    numbered = has_table(core) and hasattr(core, "s") and getattr(core.observation_space, "n", None) == len(core.P)
    return numbered or isinstance(core, FrozenLakeEnv | CliffWalkingEnv | TaxiEnv)


def _own(core: Any) -> dict[int, tuple[str, BaseTest]]:
    """The words and the test for the hazard and the goal of a base environment."""
    if isinstance(core, FrozenLakeEnv):
        return {UNSAFE: ("hole", partial(_cell_is, b"H")), GOAL: ("goal", partial(_cell_is, b"G"))}
    if isinstance(core, CliffWalkingEnv):
        return {UNSAFE: ("cliff", partial(_pays, -100)), GOAL: ("goal", _is_last)}
    if isinstance(core, TaxiEnv):
        return {UNSAFE: ("illegal", partial(_pays, -10)), GOAL: ("delivered", partial(_pays, 20))}
    if minigrid_class(core) is None:
        return {}
    collides = minigrid_class(core, "DynamicObstaclesEnv") is not None
    hazard = ("collision", partial(_pays, -1)) if collides else ("lava", partial(_stands_on, "lava"))
    return {UNSAFE: hazard, GOAL: ("goal", partial(_stands_on, "goal"))}


def judge_of(core: Any, options: Mapping[str, Any]) -> Judge:
    """`options` may have `unsafe`, `only_unsafe`, `goal`, `labels` and `state`."""
    if named := [role for role in ("terminal", "initial") if options.get(role) is not None]:
        raise InputError(f"{named[0]}= is for a table P; here the environment's own step and reset say that")
    defaults, own, held = _own(core), list[tuple[int, str, BaseTest]](), list[object]()
    conditions: dict[str, When | None] = {}
    for role, mark in ("unsafe", UNSAFE), ("goal", GOAL):
        given, default = options.get(role), defaults.get(mark)
        means_default = default is not None and isinstance(given, str) and given.strip('"') in (role, default[0])
        replaced = options.get("only_unsafe") if mark == UNSAFE else given is not None
        if default is not None and (means_default or not replaced):
            own.append((mark, *default))
        if given is not None and not means_default and _is_tabular(core) and not judges_steps(given):
            own.append((mark, str(describe(given)), _of_states(core, role, given)))
            held.append(given)
        elif not means_default:
            conditions[role] = condition(role, given)
    labels = {name: _label(core, name, given, held) for name, given in dict(options.get("labels") or {}).items()}
    only, state = bool(options.get("only_unsafe")), options.get("state")
    asked = {key: options.get(key) for key in ("unsafe", "goal", "labels", "state", "only_unsafe")}
    judge = Judge(conditions.get("unsafe"), conditions.get("goal"), labels, state, only, tuple(own), tuple(held), asked)
    if taken := labels.keys() & {*_BUILT_IN, judge.words(UNSAFE), judge.words(GOAL)}:
        raise InputError(f"the label {min(taken)} has a meaning in rules already; give yours another name")
    return judge


def _label(core: Any, name: str, given: Any, held: list[object]) -> When:
    if judges_steps(given) or not _is_tabular(core):
        return condition(f"the label {name}", given) or When(Text("false"), "false")
    if takes_steps(source_of(core), given):
        raise InputError(f"the label {name}: give a function of a state, or vs.when(function)")
    test = _of_states(core, name, given)
    held.append(given)
    return When(partial(_of_step, test), str(describe(given)))


def _of_step(test: BaseTest, step: Any) -> object:
    return test(step.env, None, step.action, step.reward)


def _of_states(core: Any, role: str, given: Any) -> BaseTest:
    """A selection among the states of the base environment's table."""
    if callable(given):
        return partial(_asks, given, takes_steps(source_of(core), given))
    return partial(_asks, _Chosen(Selector(source_of(core), range(core.observation_space.n)), role, given), False)


class _Chosen:
    """Whether a state is selected. The user may change a container between episodes."""

    def __init__(self, selector: Selector, role: str, given: Any) -> None:
        self._selector, self._role, self._given = selector, role, given
        self._known = answer_of(given), selector.mask(role, given)

    def __call__(self, state: int) -> object:
        if (answer := answer_of(self._given)) != self._known[0]:
            self._known = answer, self._selector.mask(self._role, self._given)
        return self._known[1][state]


def _asks(test: Callable[..., object], of_steps: bool, core: Any, before: Any, action: Any, reward: Any) -> object:
    if not of_steps:
        return test(int(core.s))
    return before is not None and test(int(before), int(action), int(core.s), reward)
