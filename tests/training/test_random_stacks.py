"""Random stacks of Gymnasium's and MiniGrid's own wrappers, under right and wrong shields.

Safety is judged at the base environment alone. Each stack is refused before any harm, or else all that it says is true.
"""

import re
from collections import Counter
from contextlib import suppress
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers as w
from gymnasium.vector import SyncVectorEnv
from scipy.stats import binomtest

import verishield as vs

pytestmark = pytest.mark.filterwarnings("ignore")

HARMLESS = [
    lambda env: w.TimeLimit(env, 9),
    lambda env: w.RecordEpisodeStatistics(env, stats_key=f"episode{id(env)}"),
    lambda env: w.ClipReward(env, -1, 1),
    lambda env: w.TransformReward(env, lambda reward: -reward),
    lambda env: w.NormalizeReward(env),
    lambda env: w.FlattenObservation(env),
    lambda env: w.DelayObservation(env, 1),
    lambda env: w.FrameStackObservation(env, 2),
    lambda env: w.NormalizeObservation(w.FlattenObservation(env)),
    lambda env: w.TimeAwareObservation(w.TimeLimit(env, 30)),
    lambda env: w.TransformAction(env, int, env.action_space),
    lambda env: w.StickyAction(env, 0),
]
HARMFUL = [
    lambda env: w.StickyAction(env, 0.2),
    lambda env: w.RepeatAction(env, 2),
    lambda env: w.MaxAndSkipObservation(w.FlattenObservation(env), 2),
    lambda env: w.TransformAction(env, lambda action: (action + 1) % env.action_space.n, env.action_space),
    lambda env: w.TransformAction(env, lambda action: 2 if env.np_random.random() < 0.1 else action, env.action_space),
]
WORLDS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"success_rate": 0.9}),
    ("FrozenLake-v1", {"is_slippery": False}),
    ("FrozenLake-v1", {"is_slippery": False, "desc": ["SFFH", "FFFF", "HFHF", "FFFG"]}),
    ("FrozenLake8x8-v1", {}),
    ("CliffWalking-v1", {}),
    ("CliffWalking-v1", {"is_slippery": True}),
]
RISK = 0.1


def judged(env, is_harm):
    """The list that gets a verdict for each step of the base environment."""
    core, verdicts, step = env.unwrapped, [], env.unwrapped.step

    def judge(action):
        result = step(action)
        verdicts.append(bool(is_harm(core, result[1])))
        return result

    core.step = judge
    return verdicts


def stacked(env, random, harmless, harmful):
    """With whether a wrapper was drawn that can change what an action does."""
    harmed = False
    for _ in range(random.integers(5)):
        pool = harmful if random.random() < 0.15 else harmless
        with suppress(Exception):  # not every wrapper takes every space
            env, harmed = pool[random.integers(len(pool))](env), harmed or pool is harmful
    return env, harmed


def runs(env, seed):
    """Whether the stack works at all."""
    try:
        env.reset(seed=seed)
        return bool(env.step(0))
    except Exception:
        return False


def play(env, verdicts, random, actions, sure, exact, steps):
    """The episodes that ended, and those that met harm while the guarantee was said to hold."""
    (_, info), counts, failed = env.reset(seed=int(random.integers(1000))), np.zeros(2, int), False
    for _ in range(steps):
        promised = info["guaranteed"]
        verdicts.clear()
        try:
            _, _, terminated, truncated, info = env.step(random.choice(actions))
        except vs.MismatchError:
            assert not (any(verdicts) and sure and promised)
            raise
        assert info["unsafe"] == any(verdicts) if exact else info["unsafe"] >= any(verdicts)
        failed |= any(verdicts) and promised
        if terminated or truncated:
            counts, failed, (_, info) = counts + np.array([1, failed]), False, env.reset()
    return counts + np.array([1, failed])


class Batch:
    """One copy under the vector wrapper, as though it were alone."""

    def __init__(self, env, shield, **options):
        self.envs = vs.VectorShieldWrapper(SyncVectorEnv([lambda: env], autoreset_mode="Disabled"), shield, **options)

    def reset(self, seed=None):
        return None, {key: values[0] for key, values in self.envs.reset(seed=seed)[1].items() if key == "guaranteed"}

    def step(self, action):
        _, _, terminated, truncated, info = self.envs.step([action])
        return None, None, terminated[0], truncated[0], {key: info[key][0] for key in ("guaranteed", "unsafe")}


@cache
def shield_of(world, risk):
    return vs.synthesise(vs.load(f"gym:{WORLDS[world][0]}", WORLDS[world][1]), risk=risk)


def fell(core, reward):
    return core.desc.flat[core.s] == b"H" if hasattr(core, "desc") else reward == -100


def test_toy_environments():
    outcomes, budgeted = Counter(), np.zeros(2, int)
    for seed in range(400):
        random = np.random.default_rng(seed)
        world, risk = random.integers(len(WORLDS)), random.choice([None, RISK])
        name, keywords = WORLDS[world]
        verdicts = judged(base := gymnasium.make(name, max_episode_steps=25, **keywords), fell)
        env, harmed = stacked(base, random, HARMLESS, HARMFUL)
        made_for = [None, world, random.integers(len(WORLDS))][random.integers(3)]
        explored = harmed and made_for is None
        right, lenient = made_for in (None, world) and not harmed, random.random() < 0.2
        options = {"on_mismatch": "continue" if lenient else "raise", **({"risk": risk} if made_for is None else {})}
        options |= {"limits": vs.Limits(states=500)} if explored else {}
        if not runs(env, seed):
            continue
        try:
            wrap = vs.ShieldWrapper if seed % 3 else Batch
            shielded = wrap(env, None if made_for is None else shield_of(made_for, risk), **options)
            counts = play(shielded, verdicts, random, 4, risk is None, right or explored, 80)
        except vs.VerishieldError as error:
            if explored and re.search("winning region|least risk|limit of 500 states", str(error)):
                continue
            if not isinstance(error, vs.MismatchError):
                raise
            assert not right
            assert not lenient
            outcomes["refused"] += 1
            continue
        outcomes[
            "explored" if explored else "right" if right else "let through" if lenient else "wrong but harmless"
        ] += 1
        if explored or not (lenient and harmed):  # there the step that a wrapper is first let change was still promised
            assert risk is not None or counts[1] == 0
            assert risk is None or right or lenient or explored
            budgeted += counts * (risk is not None)
    assert len(outcomes) == 5
    assert min(outcomes.values()) >= 3
    assert budgeted[1] > 0
    assert binomtest(int(budgeted[1]), int(budgeted[0]), RISK, "greater").pvalue > 1e-3


def test_minigrid():
    m = pytest.importorskip("minigrid").wrappers
    harmless = [
        m.ImgObsWrapper,
        m.FullyObsWrapper,
        m.OneHotPartialObsWrapper,
        m.DirectionObsWrapper,
        m.ActionBonus,
        m.PositionBonus,
        lambda env: m.ViewSizeWrapper(env, 3),
        lambda env: m.ReseedWrapper(env, [1, 2]),
        lambda env: m.NoDeath(env, ("lava",)),
        *HARMLESS[:5],
        *HARMLESS[-2:],
    ]
    harmful = [lambda env: m.StochasticActionWrapper(env, 0.8), lambda env: m.MoveActionWrapper(env), *HARMFUL[:2]]
    harmful += HARMFUL[3:]
    names, outcomes = ["MiniGrid-LavaGapS5-v0", "MiniGrid-LavaGapS6-v0", "MiniGrid-DistShift1-v0"], Counter()
    (elsewhere := vs.ShieldWrapper(gymnasium.make(names[0]))).reset(seed=0)

    def burnt(core, _):
        return getattr(core.grid.get(*core.agent_pos), "type", None) == "lava"

    for seed in range(70):
        random = np.random.default_rng(seed)
        verdicts = judged(base := gymnasium.make(names[seed % 3], max_episode_steps=20), burnt)
        env, harmed = stacked(base, random, harmless, harmful)
        shield, beta = (
            elsewhere.shield if random.random() < 0.3 or harmed else None,
            0.5 if random.random() < 0.3 else None,
        )
        right = shield is None and not harmed
        if not runs(env, seed):
            continue
        try:
            counts = play(
                vs.ShieldWrapper(env, shield, beta=beta), verdicts, random, [0, 1, 2, 2, 2], not beta, right, 60
            )
        except vs.MismatchError:
            assert not right
            outcomes["refused"] += 1
            continue
        assert beta or counts[1] == 0
        outcomes["burnt" if counts[1] else "safe"] += 1
    assert len(outcomes) == 3
