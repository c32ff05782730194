"""`compare` in a real environment, and on executors. Each cluster is local, and listens on loopback only."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from threading import Lock

import gymnasium
import numpy as np
import pytest
from environments import Opaque
from gymnasium.wrappers import RecordEpisodeStatistics

import verishield as vs


def lake(**keywords):
    return gymnasium.make("FrozenLake8x8-v1", **keywords)


def results(executor):
    mdp = vs.load("gym:FrozenLake-v1")
    budget = vs.synthesise(mdp, risk=0.1, lottery=True)
    settings = {"horizon": 12, "seed": 7, "executor": executor}
    return [
        vs.compare(lake(), betas=[0.5], episodes=450, **settings).to_json(),
        vs.compare(
            gymnasium.make("FrozenLake-v1"), budget, policy=lambda _: [0.25] * 4, episodes=250, **settings
        ).to_json(),
        vs.compare(mdp, betas=[0.5], episodes=9000, **settings).to_json(),
        vs.compare(mdp, betas=[0.5], policy="worst", episodes=9000, **settings).to_json(),
        vs.compare(mdp, betas=[0.5], policy=lambda _: 1, episodes=500, **settings).to_json(),
        vs.compare(mdp, budget, episodes=500, **settings).to_json(),
    ]


@pytest.fixture(scope="module")
def local():
    return results(None)


def test_the_real_environment_agrees_with_the_exact_survival(tmp_path):
    result = vs.compare(lake(), betas=[0.5, 0.9], horizon=50, episodes=400)
    for row, worst, exact in zip(result.rows, [0.088776161, 0.771059958], [0.433240134, 0.850899385], strict=True):
        assert row.ci_low < exact < row.ci_high
        assert row.worst_case == pytest.approx(worst)
    result.plot(tmp_path / "real.png")
    assert (tmp_path / "real.png").stat().st_size > 1000


def test_a_wrapped_environment_is_used_as_it_is_and_left_as_it_was():
    env = vs.ShieldWrapper(gymnasium.make("FrozenLake-v1", is_slippery=False), penalty=0.5)
    path = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    (row,) = vs.compare(RecordEpisodeStatistics(env), policy=lambda state, info: path[state], episodes=3).rows
    assert (row.mode, row.empirical, row.worst_case, row.goal, row.mean_return, row.replaced) == (
        "enforced",
        1,
        1,
        1,
        1,
        0,
    )
    assert vs.compare(env, policy=lambda state: 1, betas=[0], episodes=3).rows[0].empirical == 0
    env.reset()
    assert [env.step(1)[1] for _ in range(3)] == [0, 0, -0.5]


def test_a_wrong_model_is_never_reported_as_a_guarantee():
    dry = vs.synthesise(vs.load("gym:FrozenLake8x8-v1", {"is_slippery": False}))
    with pytest.raises(vs.MismatchError):
        vs.compare(lake(), dry, episodes=5)
    result = vs.compare(vs.ShieldWrapper(lake(), dry, on_mismatch="continue"), episodes=20)
    assert (result.rows[0].mismatches, result.rows[0].worst_case) == (20, 0)
    assert "void" in repr(result)
    hopeful = vs.load("gym:FrozenLake-v1", {"success_rate": 0.99})
    shield = vs.synthesise(hopeful, risk=0.05)
    path = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    assert vs.compare(
        Opaque(gymnasium.make("FrozenLake-v1")), shield, policy=lambda s: path.get(s, 0), episodes=300
    ).contradicted


def test_the_worst_case_is_claimed_only_from_the_models_own_start():
    shield = vs.synthesise(vs.load("gym:FrozenLake8x8-v1"))
    moved = lake()
    moved.unwrapped.initial_state_distrib = np.eye(64)[55]
    usual, other = (vs.compare(env, shield, betas=[0.5], horizon=3, episodes=50).rows[0] for env in (lake(), moved))
    assert other.worst_case == other.tight_bound == usual.tight_bound < other.empirical < usual.worst_case == 1


def test_failures_that_a_belief_shield_cannot_see_are_not_counted_as_safe():
    small = gymnasium.make("FrozenLake-v1")
    shield = vs.synthesise(vs.with_observations(vs.from_gymnasium(small), lambda cell: cell))
    with pytest.raises(vs.InputError, match="cannot see the state"):
        vs.compare(Opaque(small), shield, episodes=1)
    assert vs.compare(small, shield, episodes=20).rows[0].empirical == 1
    hidden = vs.VectorShieldWrapper(gymnasium.vector.SyncVectorEnv([lambda: vs.POMDPEnv(shield.pomdp)] * 2))
    hidden.reset(seed=0)
    assert not any(hidden.step([1, 2])[4]["unsafe"].any() for _ in range(50))


def test_threads_and_processes_give_the_local_result(local):
    for pool in ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("spawn")):
        with pool:
            assert results(pool) == local


def test_what_cannot_be_run_is_refused():
    lock = Lock()
    with ThreadPoolExecutor(1) as pool, pytest.raises(vs.InputError, match="picklable"):
        vs.compare(lake(), policy=lambda _: int(lock.locked()), executor=pool)
    for settings, message in [
        ({"executor": 2}, "executor"),
        ({"policy": "worst"}, "policy"),
        ({"over": "winning"}, "over"),
    ]:
        with pytest.raises(vs.InputError, match=message):
            vs.compare(lake(), **settings)
    with pytest.raises(vs.InputError, match="outermost"):
        vs.compare(RecordEpisodeStatistics(vs.ShieldWrapper(lake())), policy=lambda _: [1, 0, 0, 0])


def test_dask_gives_the_local_result_even_if_a_worker_is_killed(local, cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert results(client) == local
        line = "compare", "gym:FrozenLake-v1", "--horizon", 10, "--episodes", 20_000, "--beta", 0.5, "--json"
        assert cli(*line, "--scheduler", cluster.scheduler_address).json == cli(*line).json
        victim, busy = min(client.run(os.getpid).values()), tmp_path / "busy"

        def agent(state):
            if os.getpid() == victim and state == 9:
                busy.touch()
                time.sleep(60)
            return state % 3

        arguments = {"policy": agent, "betas": [0.5], "horizon": 20, "episodes": 1200}
        with ThreadPoolExecutor(1) as waiter:
            running = waiter.submit(vs.compare, lake(), executor=client, **arguments)
            while not busy.exists() and not running.done():
                time.sleep(0.01)
            assert not running.done()
            os.kill(victim, signal.SIGKILL)
            assert running.result().to_json() == vs.compare(lake(), **arguments).to_json()
