"""A controller on arrays, against the single form that a wrapper runs, step for step."""

import gymnasium
import numpy as np
import pytest
from every_kind import EXAMPLES, KINDS, lake, ruled
from libraries import every_library, using
from random_models import random_description

import verishield as vs

COPIES, STEPS = 12, 14
SHIELDS = {name: pair for name, pair in KINDS.items() if getattr(pair[1], "func", None) is vs.synthesise}
del SHIELDS["symbolic, vast"], SHIELDS["smt engine"]
SHIELDS["budget, no lottery"] = lake, lambda mdp: vs.synthesise(mdp, risk=0.07)
SHIELDS["rule, reach-avoid"] = ruled, lambda mdp: vs.synthesise(mdp, reach_avoid=True)
SHIELDS["tiger"] = lambda: vs.load(EXAMPLES / "doors.pomdp", unsafe="reward<=-100"), vs.synthesise


def episodes(envs, seed):
    """What the wrappers did with random actions: for each step, a row for each copy that had not ended."""
    random, width = np.random.default_rng(seed), envs[0].action_space.n
    firsts = [env.reset(seed=seed + i) for i, env in enumerate(envs)]
    going, steps = np.ones(len(envs), bool), []
    for _ in range(STEPS):
        steps.append({i: envs[i].step(random.integers(width)) for i in np.flatnonzero(going)})
        going[[i for i, step in steps[-1].items() if step[2] or step[3]]] = False
    return firsts, steps


def assert_agree(library, controller, envs, seed=0):
    firsts, steps = episodes(envs, seed)
    states = np.array([observation["observation"] for observation, _ in firsts])
    # The wrapper drew its own lottery, so the controller is given numbers that come out the same way.
    budgets = np.array([info.get("budget", 0) for _, info in firsts])
    won = budgets > np.asarray(controller.start(states, np.full(len(envs), 1 - 2.0**-53)).budget)
    memory = controller.start(library.array(states), library.array(np.where(won, 0.0, 1 - 2.0**-53)))
    both = library.compiled(
        lambda m, a, *to: (controller.replace(m, a), controller.step(m, controller.replace(m, a), *to))
    )
    shown, told, actions = dict(enumerate(o for o, _ in firsts)), dict(enumerate(i for _, i in firsts)), [0] * len(envs)
    for step in [*steps, {}]:
        masks, remembered = np.asarray(controller.mask(memory)), np.asarray(controller.remembered(memory))
        for i, info in told.items():
            assert info["guaranteed"] == bool(memory.guaranteed[i]) or info.get("unsafe")
            assert info.get("unsafe") or masks[i].tolist() == (info["action_mask"] > 0).tolist()
            assert remembered[i] == shown[i]["memory"] or info.get("unsafe")
            if "budget" in info and not info["unsafe"]:
                slack = 1e-13 * (library.name == "jax")  # its compiler may fuse a product with a sum
                assert float(memory.budget[i]) == pytest.approx(info["budget"], rel=slack, abs=slack)
        for i, (observation, *_, info) in step.items():
            states[i], actions[i] = observation["observation"], info["proposed_action"]
        ended = [i in step and bool(step[i][2]) for i in range(len(envs))]
        executed, memory = both(memory, *map(library.array, (actions, states, ended)))
        assert [int(executed[i]) for i in step] == [row[4]["executed_action"] for row in step.values()]
        shown, told = {i: row[0] for i, row in step.items()}, {i: row[4] for i, row in step.items()}


def wrapped(make, shield, **options):
    rule = "safest" if shield.guarantee.risk is not None else "first"
    return [vs.ShieldWrapper(make(), shield, replacement=rule, observe_memory=True, **options) for _ in range(COPIES)]


@every_library
@pytest.mark.parametrize("kind", SHIELDS)
def test_each_kind_on_its_own_model(kind, name):
    model = SHIELDS[kind][0]()
    shield = SHIELDS[kind][1](model)
    if shield.kind == "symbolic":
        shield = SHIELDS[kind][1](vs.load(model.specification.source, model.specification.constants, lazy=True))
        make = lambda: vs.ModelEnv(model, observation="values")  # noqa: E731
        controller = shield.controller(actions=make().action_names)
    else:
        controller = shield.controller(numbered=True)
        make = lambda: (vs.POMDPEnv if isinstance(model, vs.POMDP) else vs.ModelEnv)(model)  # noqa: E731
    with using(name) as library:
        assert_agree(library, controller, wrapped(make, shield, actions=controller.action_names))


@every_library
@pytest.mark.parametrize(
    ("source", "options"),
    [("FrozenLake8x8-v1", {"risk": 0.2}), ("CliffWalkingSlippery-v1", {"risk": 0.5}), ("CliffWalking-v1", {})],
    ids=str,
)
def test_on_gymnasiums_own_environments(source, options, name):
    shield = vs.synthesise(vs.load(f"gym:{source}"), **options)
    envs = wrapped(lambda: Halting(gymnasium.make(source)), shield)
    with using(name) as library:
        assert_agree(library, shield.controller(), envs)


class Halting(gymnasium.Wrapper):
    """Truncates an episode at a fall, which only its reward can show."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated or reward <= -100, info


@pytest.mark.parametrize("seed", range(60))
def test_budgets_on_random_models_to_the_last_bit(seed):
    mdp = random_description(seed, tiny=seed % 5 == 0).from_arrays()
    horizon = [None, 6][seed % 2]
    least = vs.risk(mdp, horizon).upper
    shield = vs.synthesise(
        mdp, risk=min(1, least + (1 - least) * (seed % 7) / 9), horizon=horizon, lottery=seed % 3 == 0
    )
    with using("numpy") as library:
        assert_agree(library, shield.controller(numbered=True), wrapped(lambda: vs.ModelEnv(mdp), shield), seed)
