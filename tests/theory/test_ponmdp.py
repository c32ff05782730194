import itertools
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import chisquare

from verishield.errors import InputError, UndecidedError
from verishield.theory.pomdp.instances import random_ponmdp
from verishield.theory.pomdp.model import PONMDP

ID = "verishield.gym:PONMDP-v0"
P = [[[[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7], [0.5, 0.5]]], [[[0.1, 0.9], [0.6, 0.4]], [[0.8, 0.2], [0.3, 0.7]]]]
SENSOR = [[[0.8, 0.2], [0.1, 0.9]], [[0.3, 0.7], [0.9, 0.1]]]
GOOD = {
    "transitions": P,
    "emissions": SENSOR,
    "rewards": [[1, 0], [0, 0.5]],
    "horizon": 3,
    "change_points": [1],
    "initial": [0.3, 0.7],
}


def law_of_observations():
    """Definition 1 written out, for the policy that plays what it sees."""
    law = np.zeros((2, 2, 2))
    for s0, s1, s2, o0, o1, o2 in itertools.product(range(2), repeat=6):
        first = GOOD["initial"][s0] * SENSOR[0][s0][o0] * P[0][s0][o0][s1]
        law[o0, o1, o2] += first * SENSOR[1][s1][o1] * P[1][s1][o1][s2] * SENSOR[1][s2][o2]
    return law.ravel()


def fits_the_law(observations):
    counts = np.bincount(np.asarray(observations) @ [4, 2, 1], minlength=8)
    return chisquare(counts, law_of_observations() * counts.sum()).pvalue > 1e-3


def test_simulation_follows_the_definition():
    log = PONMDP(**GOOD).simulate(50_000, lambda step, seen, rng: seen)
    assert fits_the_law(log.observations)
    assert (log.rewards == np.array(GOOD["rewards"])[log.states, log.actions]).all()


def test_environment_follows_the_definition():
    env = gymnasium.make(ID, model=PONMDP(**GOOD))
    env.reset(seed=0)
    episodes = []
    for _ in range(2000):
        seen, info = env.reset()
        episodes.append([])
        for step in range(3):
            episodes[-1].append(seen)
            expected = GOOD["rewards"][info["state"]][seen]
            seen, reward, terminated, truncated, info = env.step(seen)
            assert (reward, terminated, truncated) == (expected, False, step == 2)
    assert fits_the_law(episodes)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("tuning", [{}, {"rank": 1, "changes": 0}, {"rank": 6, "noise": 0.9, "changes": 119}])
def test_check_env_has_no_complaint(tuning):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gymnasium.make(ID, **tuning).unwrapped
        check_env(env)
    assert env.model.rank == tuning.get("rank", 3)
    assert len(env.model.change_points) == tuning.get("changes", 2)


def test_noise_is_the_only_thing_that_its_knob_moves():
    clean, noisy = random_ponmdp(noise=0), random_ponmdp(noise=0.5)
    assert np.allclose(noisy.emissions, clean.emissions / 2 + 1 / 16)
    assert (noisy.transitions == clean.transitions).all()
    assert noisy.change_points == clean.change_points


@pytest.mark.parametrize(("changing", "still"), [("transitions", "emissions"), ("emissions", "transitions")])
def test_only_the_named_part_changes(changing, still):
    model = random_ponmdp(changing=changing)
    assert not np.diff(getattr(model, still), axis=0).any()
    assert np.diff(getattr(model, changing), axis=0).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"emissions": [[0.5, 0.4], [0, 1]]}, r"emissions\[0\] sums to 0.9"),
        ({"emissions": [[1.5, -0.5], [0, 1]]}, r"emissions\[0, 1\] is negative"),
        ({"emissions": [[1.0]]}, "2 rows of emissions"),
        ({"emissions": [[1], [0, 1]]}, "not a rectangular array"),
        ({"rewards": [[0, np.nan], [0, 0]]}, r"rewards\[0, 1\] is not a finite"),
        ({"change_points": [1, 2]}, "one segment more"),
        ({"change_points": [3]}, "from 1 to 2"),
        ({"change_points": 1}, "must list the steps"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"initial": 2}, "state from 0 to 1"),
        ({"initial": [1, 1]}, "initial sums to 2"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        PONMDP(**GOOD | change)


def test_bad_use_is_refused():
    model = PONMDP(**GOOD)
    with pytest.raises(InputError, match="step 0: the policy chose -1"):
        model.simulate(3, lambda *_: -1)
    with pytest.raises(UndecidedError, match="past the limit"):
        model.simulate(10**9)
    with pytest.raises(InputError, match="unknown keyword ranks"):
        gymnasium.make(ID, ranks=2)
    with pytest.raises(InputError, match=r"noise must lie in \[0, 1\)"):
        gymnasium.make(ID, noise=1)


def test_heavy_libraries_wait_until_they_are_used():
    code = (
        "import sys, verishield.theory.pomdp.controller, verishield.cli.frontier, verishield.cli.reproduce;"
        "print({'gymnasium', 'scipy', 'sympy', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
