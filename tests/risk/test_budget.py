"""Budget shields against adversaries, and their goal against a linear program."""

import pickle
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import pairwise

import brute_force
import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import mdps
from scipy import sparse
from scipy.optimize import linprog

import verishield as vs
from verishield.runtime import ledger

LAKE = "gym:FrozenLake-v1"
models = mdps(most_states=5, tiny=True) | mdps(most_states=5, on_steps=("goal", "unsafe"))
spare = st.sampled_from([Fraction(0), Fraction(1, 10**18), Fraction(1, 100), Fraction(1, 3), Fraction(1)])


def shield_with(mdp, share, horizon, lottery):
    """A shield whose budget is the least risk and this share of the rest."""
    least = vs.risk(mdp, horizon, exact=True).exact
    return vs.synthesise(mdp, risk=least + share * (1 - least), horizon=horizon, lottery=lottery)


def least_risks(mdp, horizon):
    bounds = vs.risk(mdp, horizon, exact=True)
    return lambda step, state: bounds.above.at(step * (horizon is not None) * mdp.states + state)


@settings(max_examples=120)
@given(models, spare, st.none() | st.integers(0, 4), st.booleans())
def test_an_exhaustive_adversary_never_gets_past_the_budget(mdp, share, horizon, lottery):
    shield, depth = shield_with(mdp, share, horizon, lottery), 4 if horizon is None else horizon
    names, least = mdp.layout.states, least_risks(mdp, horizon)

    @cache
    def worst(step, state, budget):
        """In rationals. At the end of the search the agent still owes the least risk of where it is."""
        if step == depth or mdp.unsafe[state]:
            return least(step, state)
        allowed = shield.allowed(names[state], budget, step)
        assert shield.bounds.safest(names[state], step) in allowed
        assert shield.best_action(names[state], budget, step) in allowed
        return max(after(step, mdp.layout.choice_index(state, action), budget) for action in allowed)

    def after(step, choice, budget):
        pairs = zip(mdp.branches(choice), mdp.distribution(choice).items(), strict=True)
        return sum(
            p * worst(step + 1, t, ledger.passed_on(shield.arithmetic.book, step, choice, b, budget))
            for b, (t, p) in pairs
        )

    for state in mdp.initial.tolist():
        low, high, odds = shield.start(names[state])
        assert (1 - Fraction(odds)) * worst(0, state, low) + Fraction(odds) * worst(0, state, high) <= shield.risk


@settings(max_examples=120)
@given(models, spare, st.data())
def test_budgets_are_a_supermartingale_in_exact_arithmetic(mdp, share, data):
    shield = shield_with(mdp, share, None, False)
    book, state = shield.arithmetic.book, data.draw(st.integers(0, mdp.states - 1))
    floor, choices = float(shield.bounds.above.values[0, state]), mdp.layout.choices(state)
    budget = data.draw(st.floats(floor, 1) | st.just(floor))

    def real(place, amount):
        """A budget that is u rounded up stands for u."""
        assert shield.bounds.above.values[0, place] <= amount <= 1
        return shield.bounds.above.at(place) if amount == shield.bounds.above.values[0, place] else Fraction(amount)

    def mean(choice, handed):
        pairs = zip(mdp.branches(choice), mdp.distribution(choice).items(), strict=True)
        return sum(p * real(t, handed(b)) for b, (t, p) in pairs)

    for c in choices:
        if ledger.level_of(book, 0, c, budget) >= 0:
            assert mean(c, lambda b, c=c: ledger.passed_on(book, 0, c, b, budget)) <= real(state, budget)
    weights = st.sampled_from([0.0, 1e-30, 1e-9, 0.1, 1 / 3, 1.0])
    shares = data.draw(st.lists(weights, min_size=len(choices), max_size=len(choices)).filter(any))
    _, _, level, part = ledger.mix(book, 0, state, budget, shares, 0.0)
    assert sum(map(Fraction, shares)) == 1
    assert min(shares) >= 0
    means = [mean(c, lambda b: ledger.raised(book, 0, level, part, b)) for c in choices]
    assert sum(Fraction(p) * value for p, value in zip(shares, means, strict=True)) <= real(state, budget)


@given(models, spare)
def test_actions_of_no_risk_are_never_blocked(mdp, share):
    shield, (region, staying) = shield_with(mdp, share, None, False), brute_force.winning_region(mdp)
    for state in region:
        sure = {mdp.layout.action_name(c) for c in mdp.layout.choices(state) if c in staying}
        assert set(shield.allowed(mdp.layout.states[state], budget=0)) == sure
        shares = [float(c in staying) for c in mdp.layout.choices(state)]
        assert ledger.mix(shield.arithmetic.book, 0, state, 0.0, shares, 0.5)[1] == 0


def test_mixing_uses_the_least_beta_that_fits():
    rows = {"start": {"safe": {"end": 1}, "bold": {"end": 0.8, "pit": 0.2}}}
    shield = vs.synthesise(vs.from_function(rows.get, "start", unsafe={"pit"}, terminal={"end"}), risk=0.05)
    episodes = [shield.episode(seed=seed) for seed in range(2000)]
    bold = [episode.sample({"bold": 0.5, "safe": 0.5}) for episode in episodes].count("bold")
    assert episodes[0].beta == pytest.approx(0.5)
    assert 430 < bold < 570
    assert shield.episode().allowed() == ("safe",)
    with pytest.raises(vs.InputError, match="sampling again"):
        episodes[0].sample({"bold": 1})


def test_an_episode_refuses_blocked_actions_and_impossible_steps():
    shield = vs.synthesise(vs.load(LAKE), risk=0.01, horizon=100)
    episode = shield.episode(seed=0)
    with pytest.raises(vs.InputError, match="cannot go to 15"):
        episode.advance(3, 15)
    with pytest.raises(vs.InputError, match="did not allow"):
        vs.synthesise(vs.load(LAKE), risk=0).episode().advance(1, 4)
    for _ in range(100):
        episode.advance(3, 0)
    assert episode.allowed() == ()
    with pytest.raises(vs.InputError, match="over"):
        episode.advance(3, 0)


def test_the_lottery_draws_independently_of_an_environment_with_the_same_seed():
    shield = vs.synthesise(vs.load(LAKE), risk=0.1, lottery=True)
    low, high, odds = shield.start()
    assert (low, high, odds) == pytest.approx((0, 3 / 17, 1.7 / 3))
    won = [shield.episode(seed=seed).budget == high for seed in range(1500)]
    assert np.mean(won) == pytest.approx(odds, abs=0.05)
    assert abs(np.corrcoef(won, [np.random.default_rng(seed).random() for seed in range(1500)])[0, 1]) < 0.1


def optimum(mdp, risk):
    """The greatest P(goal) with P(unsafe) at most `risk`, by a linear program over expected visits.

    The goal must be terminal. In the winning region an agent may stop.
    """
    state_of = np.repeat(np.arange(mdp.states), np.diff(mdp.layout.choice_start))
    moves = sparse.csr_array((mdp.probabilities(), mdp.target, mdp.branch_start))[~mdp.layout.terminal[state_of]]
    net = (sparse.eye_array(mdp.states, format="csr")[state_of[~mdp.layout.terminal[state_of]]] - moves).T.tocsr()
    start = np.bincount(mdp.initial, minlength=mdp.states)
    winning = np.isin(np.arange(mdp.states), list(brute_force.winning_region(mdp)[0]))
    stops, goes = winning & ~mdp.layout.terminal, ~winning & ~mdp.layout.terminal
    limited = sparse.vstack([net[stops], sparse.csr_array((moves @ mdp.unsafe)[None])])
    return -linprog(-(moves @ mdp.goal), limited, np.r_[start[stops], risk], net[goes], start[goes]).fun


@pytest.mark.parametrize("seed", range(8))
def test_the_goal_on_random_maps_is_that_of_a_linear_program(seed):
    mdp = vs.from_gymnasium(gymnasium.make("FrozenLake-v1", desc=generate_random_map(5 + seed % 3, 0.85, seed=seed)))
    risk = min(vs.risk(mdp).upper + [0.01, 0.05, 0.2][seed % 3], 1)
    best, shield = optimum(mdp, risk), vs.synthesise(mdp, risk=risk, lottery=True)
    assert shield.best_goal == pytest.approx(best, abs=1e-5)
    assert shield.best_goal_possible == pytest.approx(best, abs=1e-5)
    assert vs.synthesise(mdp, risk=risk).best_goal <= best + 1e-6


@pytest.mark.parametrize("lottery", [False, True])
@pytest.mark.parametrize(("lake", "horizon", "best"), [(LAKE, None, 0.04667), ("gym:FrozenLake8x8-v1", 100, 0.56008)])
def test_the_best_policy_reaches_the_known_optimum_under_the_real_shield(lake, horizon, best, lottery):
    mdp = vs.load(lake)
    shield = vs.synthesise(mdp, risk=0.01, horizon=horizon, lottery=lottery)
    assert shield.best_goal == pytest.approx(best, abs=1e-5)
    assert shield.best_goal_possible == pytest.approx(best, abs=1e-5)
    (row,) = vs.compare(mdp, shield, policy="best", horizon=horizon or 400, episodes=20_000).rows
    assert row.goal == pytest.approx(best, abs=4 * (best * (1 - best) / 20_000) ** 0.5)
    assert row.ci_low <= 0.99 <= row.ci_high


@settings(max_examples=30)
@given(mdps(most_states=5, on_steps=("goal",)), spare, st.none() | st.integers(1, 5), st.booleans())
def test_best_goal_is_what_the_best_policy_gets_in_simulation(mdp, share, horizon, lottery):
    shield = shield_with(mdp, share, horizon, lottery)
    (row,) = vs.compare(mdp, shield, policy="best", horizon=horizon or 700, episodes=3000).rows
    assert row.goal == pytest.approx(shield.best_goal, abs=0.04)
    assert shield.best_goal <= shield.best_goal_possible <= max(brute_force.best_goal(mdp, [True] * mdp.choices)) + 1e-6


@pytest.mark.parametrize(
    ("name", "best"), [("FrozenLake-v1", 0), ("FrozenLake8x8-v1", 0.51425), ("CliffWalkingSlippery-v1", 0.91593)]
)
def test_the_best_goal_at_no_risk_within_100_steps(name, best):
    assert vs.synthesise(vs.load(f"gym:{name}"), horizon=100).best_goal == pytest.approx(best, abs=5e-6)


def test_where_chance_cannot_share_out_the_budget_the_command_recommends_the_lottery(cli, write):
    rows = ["state,action,next_state,probability", "s,stay,s,1", "s,dash,home,0.9", "s,dash,pit,0.1"]
    model = [write("dash.csv", "\n".join(rows)), "--initial", "s", "--goal", "home", "--unsafe", "pit", "--risk", "1%"]
    assert "--lottery would DO MUCH BETTER, and reach 0.0899999" in cli("shield", *model).out
    drawn = cli("shield", *model, "--lottery")
    assert "the budget 0.100001 with probability 0.1, and otherwise the budget 0" in drawn.out


def test_the_curve_of_goal_against_risk(tmp_path, cli):
    curve = vs.goal_curve(vs.load(LAKE))
    assert curve.reached == pytest.approx([min(14 / 3 * risk, 14 / 17) for risk in curve.risks], abs=1e-6)
    assert all(a <= b + 1e-9 for a, b in pairwise(curve.ceiling))
    assert cli("shield", LAKE, "--risk", 0.01, "--plot", tmp_path / "goal.svg").status == 0
    assert "<svg" in (tmp_path / "goal.svg").read_text()


@pytest.mark.parametrize(
    ("risk", "status"), [("11/28", 0), ("0.392857142857142857", 1), ("0.39285714285714286", 0), ("0.3", 1)]
)
def test_a_budget_at_the_least_risk_is_decided_exactly(cli, tmp_path, risk, status):
    run = cli("shield", LAKE, "--initial", 6, "--risk", risk, "--json", "-o", tmp_path / "b.shield")
    assert (run.status, run.json["feasible"], (tmp_path / "b.shield").exists()) == (status, not status, not status)
    assert run.json["lower"] <= 11 / 28 <= run.json["upper"]


def test_a_budget_that_cannot_be_decided_in_time_gets_no_shield(cli):
    run = cli("shield", LAKE, "--initial", 6, "--risk", "11/28", "--time-limit", 1e-9)
    assert run.status == 3
    assert "between" in run.err


@pytest.mark.parametrize(
    "options", [["--risk", 1.5], ["--risk=-0.1"], ["--risk", "nan"], ["--lottery"], ["--risk", 0.1, "--horizon", -1]]
)
def test_bad_budgets_are_refused(cli, options):
    assert cli("shield", LAKE, *options).status == 2


@pytest.mark.parametrize("options", [[], ["--lottery"], ["--horizon", 20]])
def test_files_verify_and_compare_but_tables_are_refused(cli, tmp_path, options):
    path = tmp_path / "b.shield"
    assert cli("shield", LAKE, "--risk", 0.05, "-o", tmp_path / "b.csv", *options).status == 2
    assert not (tmp_path / "b.csv").exists()
    assert cli("shield", LAKE, "--risk", 0.05, "-o", path, *options).status == 0
    assert cli("verify", LAKE, path).status == 0
    for policy in "uniform", "worst":
        run = cli("compare", LAKE, "--shield", path, "--episodes", 4000, "--policy", policy, "--json")
        assert run.status == 0
        assert all(row["ci_high"] >= row["worst_case"] > 0.9499 for row in run.json["rows"])


def test_the_simulator_sees_what_the_shield_prevents(tmp_path):
    mdp = vs.load(LAKE)
    shield = pickle.loads(pickle.dumps(vs.synthesise(mdp, risk=0.05)))
    for policy in "uniform", lambda state: [0.25] * 4:
        result = vs.compare(mdp, shield, policy=policy, betas=[0, 1], horizon=60, episodes=400)
        assert result.rows[0].empirical < 0.1 < 0.9 < result.rows[1].empirical
    assert result.plot(tmp_path / "survival.png").axes


def test_a_shield_whose_claim_was_altered_is_rejected():
    mdp = vs.load(LAKE, initial=4)
    shield = vs.synthesise(mdp, risk=0.1)
    assert "not proved to cover" in vs.verify(mdp, replace(shield, risk=Fraction(1, 29))).reason
    for value in 0.2, 0.4, 1.5, np.nan:
        guides = shield.guides.copy()
        guides[-1, 0, 6] = value
        assert "guide" in vs.verify(mdp, replace(shield, guides=guides)).reason
    cheap = replace(shield)
    cheap.ledger.price[mdp.layout.choice_index(4, 1)] /= 2
    assert "price is too low at state 4" in vs.verify(mdp, cheap).reason
    with pytest.raises(vs.InputError, match="no guarantee"):
        vs.compare(mdp, replace(shield, risk=Fraction(0), verified=False))


def test_the_goal_is_sought_even_where_nature_could_withhold_it():
    lake = vs.load("gym:FrozenLake8x8-v1")
    learned = vs.learn({"state": [0], "action": [1], "next_state": [1]}, support=lake)
    assert vs.synthesise(learned, risk=0.01).best_goal == pytest.approx(1, abs=1e-5)
