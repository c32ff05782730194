"""The region against known answers and the user's own function, and the checker against false certificates."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_systems import BENCHMARKS, anywhere, boxed, cart, creep, plain, planned, push, slow, thrust

import verishield as vs
from verishield.synthesis.continuous import region


@pytest.mark.parametrize("name", BENCHMARKS["PUBLISHED"])
def test_published_systems_have_their_regions(name):
    make, cells, winning = BENCHMARKS["PUBLISHED"][name]
    shield = vs.synthesise(make(), cells=cells)
    assert (shield.verified, shield.initial_winning, shield.has_memory) == (True, True, False)
    assert 0.99 * winning < shield.region.sum() < 1.01 * winning


def test_a_car_brakes_to_rest_on_a_grid_that_is_searched_for():
    make, is_winning = BENCHMARKS["SOLVED"]["braking car"]
    shield = vs.synthesise(make())
    states = anywhere(shield.system, 1500)
    true, covered = np.array(list(map(is_winning, states.tolist()))), shield.covers(states)
    assert not (covered & ~true).any()
    assert covered.sum() > 0.95 * true.sum()
    assert shield.allowed((99.9, 0)) == (-4, 0, 2)


def test_what_cannot_go_backwards_does_not_creep():
    def step(state, action, noise):
        return min(state[0] + 0.3 * noise[0], 10), state[1]

    system = vs.from_dynamics(
        step, bounds={"gap": (0, 10), "y": (0, 1)}, actions=[0], noise={"lead": (0, 1)}, unsafe="gap<2.05"
    )
    assert vs.synthesise(system, cells=(100, 3)).share == pytest.approx(0.79)


def test_the_result_does_not_depend_on_the_number_of_cores(monkeypatch):
    shields = []
    for count in 1, 5:
        monkeypatch.setattr(region, "cores", lambda count=count: count)
        shields.append(vs.synthesise(slow(), cells=(40, 40), check=False))
    assert shields[0].has_memory
    assert np.array_equal(shields[0].marks, shields[1].marks)


@pytest.mark.parametrize("where", [2.5, 2.5371, 2.6 - 1e-7])
def test_a_hazard_a_millionth_of_a_cell_wide_is_found(where):
    def step(state, action):
        return (99 if action and where <= state[0] <= where + 1e-7 else 5,)

    shield = vs.synthesise(vs.from_dynamics(step, bounds={"x": (0, 10)}, actions=[0, 1]), cells=100)
    assert (shield.allowed([where + 5e-8]), shield.allowed([2.8])) == ((0,), (0, 1))
    thin = vs.from_dynamics(step, bounds={"x": (0, 10)}, actions=[0], unsafe=f"abs(x-{where})<5e-8")
    assert vs.synthesise(thin, cells=100).covers(np.array([[where], [2.8]])).tolist() == [False, True]


def test_a_possible_nan_is_unsafe_and_an_ending_excuses_only_the_bounds():
    def allowed(step, x, **options):
        return vs.synthesise(vs.from_dynamics(step, bounds={"x": (0, 4)}, actions=[0, 1], **options), cells=40).allowed(
            [x]
        )

    assert allowed(lambda s, a: (1 + 0 * np.sqrt(s[0] - 2 * a),), 1.5) == (0,)
    assert allowed(lambda s, a: (2 + 9 * a,), 1) == (0,)
    assert allowed(lambda s, a: (2 + 9 * a,), 1, terminal="x>10") == (0, 1)
    assert allowed(lambda s, a: (2 + 9 * a,), 1, goal="x>10") == (0,)
    assert allowed(lambda s, a: (2 + 9 * a,), 1, terminal="x>10", unsafe="x>=11") == (0,)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_no_agent_fails_in_a_random_system(seed):
    random = np.random.default_rng(seed)
    dt, spring, drag, wall, kick = random.choice([0.03, 0.1, 0.3]), *random.uniform(0, 1, 4).tolist()
    dt, bend = float(dt), ["sin", "tanh", "abs", "square"][seed % 4]

    def step(state, action, noise):
        x, v = state
        v = v + dt * (2 * action + spring * getattr(np, bend)(x / 2) - drag * v * noise[0])
        if x > 1 + wall and v > 0:
            v = -kick * v
        return x + dt * v, v

    system = vs.from_dynamics(
        step,
        bounds={"x": (-2, 2), "v": (-2, 2)},
        actions=[-1, 0, 1],
        noise={"drag": (0.8, 1.2)},
        unsafe="x^2+(v-1)^2<0.1",
        initial={"x": -0.5, "v": 0},
    )
    shield = vs.synthesise(system, cells=(50, 50))
    controller, states = shield.controller(), anywhere(system, 60, seed).astype([np.float32, np.float64][seed // 4 % 2])
    memory = controller.start(states := states[shield.covers(states)])
    for _ in range(40 if len(states) else 0):
        actions = controller.replace(
            memory, np.where(random.random(len(states)) < 0.9, 2 * (np.arange(len(states)) % 2), 1)
        )
        noises = random.choice([0.8, 1.2], len(states)).tolist()
        states = np.array(
            [step(s, int(a) - 1, [w]) for s, a, w in zip(states, actions, noises, strict=True)], states.dtype
        )
        memory = controller.step(memory, actions, states)
        assert (np.abs(states) <= 2).all()
        assert (states[:, 0] ** 2 + (states[:, 1] - 1) ** 2 >= 0.1).all()
        assert memory.guaranteed.all()


def corners(shield, cell):
    places = np.unravel_index(cell, shield.region.shape)
    ends = [(edges[i], edges[i + 1] - 1e-6) for edges, i in zip(shield.edges, places, strict=True)]
    return [(x, v) for x in ends[0] for v in ends[1]]


def is_in_region(shield, state):
    places = [np.searchsorted(edges, x, "right") - 1 for edges, x in zip(shield.edges, state, strict=True)]
    return all(0 <= i < n for i, n in zip(places, shield.region.shape, strict=True)) and shield.region[tuple(places)]


def follows_out(shield, step, cell, plan):
    """Whether the user's own function shows that a plan does not hold of a cell."""
    for state in corners(shield, cell):
        for choice in shield.plans[plan]:
            state = step(state, shield.action_names[choice])
        if not is_in_region(shield, state):
            return True
    return False


@pytest.mark.parametrize(
    ("make", "step"),
    [(plain, lambda s, a: push(s, a, [0.1])), (planned, creep), (boxed, lambda s, ends: thrust(s, ends[1:]))],
)
def test_a_certificate_with_one_wrong_cell_or_plan_is_rejected(make, step):
    shield, random, rejected = make(), np.random.default_rng(0), {False: 0, True: 0}
    assert vs.verify(shield.system, shield).holds
    while min(rejected.values()) < 4:
        cell, plan = random.integers(len(shield.marks)), random.integers(len(shield.plans))
        if rejected[inside := bool(shield.marks[cell].any())] < 4:
            marks = shield.marks.copy()
            marks[cell, plan // 8] |= 1 << plan % 8
            if follows_out(forged := replace(shield, marks=marks), step, cell, plan):
                verdict = vs.verify(shield.system, forged)
                assert (verdict.holds, verdict.parts["invariant"], "in the cell x in [" in verdict.reason) == (
                    False,
                    False,
                    True,
                )
                with pytest.raises(vs.InputError, match="the checker rejects"):
                    forged.controller()
                rejected[inside] += 1


def test_other_forgeries_are_rejected():
    shield, looking = plain(), planned()
    hole, unknown = shield.marks.copy(), shield.marks.copy()
    hole[len(hole) // 2 + 50], unknown[0] = 0, 8
    forgeries = [
        replace(shield, marks=hole),
        replace(shield, marks=unknown),
        replace(shield, plans=((2,), (1,), (0,))),
        replace(shield, origin=cart(unsafe="x<=1.2")),
        replace(shield, origin=cart(noise={"w": (-0.3, 0.3)})),
        replace(shield, origin=cart(initial={"x": (4, 9.9), "v": 1})),
        replace(looking, plans=tuple((*plan[:-1], 1 - plan[-1]) for plan in looking.plans)),
    ]
    assert [vs.verify(forged.system, forged).holds for forged in forgeries] == [False] * len(forgeries)
    with pytest.raises(ValueError, match="read-only"):
        shield.marks[0] = 1


def test_a_fault_in_synthesis_is_withheld(monkeypatch):
    monkeypatch.setattr(region.Region, "shrink", lambda self, needs_starts=False: self._run(0) or True)
    with pytest.raises(vs.CertificateError, match="the checker rejected our own certificate"):
        vs.synthesise(cart(), cells=(120, 100))


def test_a_search_that_fails_is_undecided_and_names_the_obstacle(monkeypatch):
    for name in "MOST", "LAST_RESORT", "MOST_WITH_PLANS":
        monkeypatch.setattr(f"verishield.synthesis.continuous.search.{name}", 2**13)
    doomed = cart(initial={"x": 9.9, "v": 2})
    with pytest.raises(vs.UndecidedError, match=r"one may exist. The start x=9.9, v=2 .* leave the bounds of x"):
        vs.synthesise(doomed)
    shield = vs.synthesise(doomed, cells=(120, 100))
    assert (shield.verified, shield.initial_winning, shield.guarantee.every_start) == (True, False, False)
    assert vs.verify(doomed, shield).only_misses_starts


def test_limits_hold():
    with pytest.raises(vs.UndecidedError, match="time limit"):
        vs.synthesise(cart(), cells=2000, time_limit=0.01)
    with pytest.raises(vs.UndecidedError, match="more than the limit"):
        vs.synthesise(cart(), cells=10**5)
    with pytest.raises(vs.UndecidedError, match="memory limit"):
        vs.synthesise(cart(), cells=1000, limits=vs.Limits(memory=10**6))
    for options, cause in ({"cells": (3,)}, "each of x, v"), ({"cells": 0}, "at least 1"), ({"risk": 0.1}, "combined"):
        with pytest.raises(vs.InputError, match=cause):
            vs.synthesise(cart(), **options)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_an_angle_is_covered_on_every_turn_up_to_its_limit(kind):
    shield = vs.synthesise(BENCHMARKS["pendulum"](), cells=150)
    states = anywhere(shield.system, 2000)
    near, far = ((states + np.array([turns * math.tau, 0])).astype(kind) for turns in (-15, 2**29))
    assert (shield.covers(near) == shield.covers(states)).mean() > 0.998
    assert not shield.covers(far).any()
    assert [bool(shield.allowed(state)) for state in near[:50]] == shield.covers(near[:50]).tolist()
