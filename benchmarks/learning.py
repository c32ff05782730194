"""Does a learned shield keep its promise, how much of the goal does it leave, and how fast is a large log learned?

promise  Repeats log, learn, shield on small random models, with each pair's log cut where it flatters
         most. The true risk is that of the worst agent under the shield, by exhaustive search on the true model.
goal     Logs FrozenLake 8x8, and measures how often the shield's own policy reaches the goal in the true environment.
size     Times the command on logs of 10 million transitions.
"""

import argparse
import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from measure import VERISHIELD, header, once, row

import verishield as vs
from verishield.runtime import ledger


def random_model(rng, states=5):
    """P[s, a, s'] with the last state unsafe. Hazards are about as rare as a log can just miss."""
    chances = np.zeros((states + 1, 2, states + 1))
    for state, action in np.ndindex(states, 2):
        hazard = rng.choice([0.0, 10 ** rng.uniform(-3.3, -1)], p=[0.2, 0.8])
        chances[state, action, rng.choice(states, 2, replace=False)] = (1 - hazard) * rng.dirichlet([2, 2])
        chances[state, action, states] = hazard
    chances[states, :, states] = 1
    return chances


def flattering_log(chances, rng, most=3000):
    """Each pair's log is cut, with hindsight, where its hazard looks smallest."""
    log = {"state": [], "action": [], "next_state": [], "count": []}
    hazard = len(chances) - 1
    for state, action in np.ndindex(hazard, 2):
        outcomes = rng.choice(len(chances), most, p=chances[state, action])
        tries = np.arange(1, most + 1)
        rate = (np.cumsum(outcomes == hazard) + 3) / tries
        for target, count in enumerate(np.bincount(outcomes[: rate.argmin() + 1], minlength=len(chances))):
            for column, value in zip(log.values(), (state, action, target, count), strict=True):
                column.append(value)
    return log | {"unsafe": np.equal(log["next_state"], hazard)}


def true_risk(shield, chances):
    """Of the worst agent. An episode that leaves the model counts as unsafe."""
    mdp, book, layout = shield.mdp, shield.arithmetic.book, shield.mdp.layout

    @cache
    def worst(state, budget, step):
        if step == shield.horizon:
            return 0.0
        risks = []
        for action in shield.allowed(layout.states[state], budget, step):
            choice, safe = layout.choice_index(state, action), 0.0
            for branch in mdp.branches(choice):
                if not mdp.unsafe[target := int(mdp.target[branch])]:
                    left = ledger.passed_on(book, shield.bounds.row(step), choice, branch, budget)
                    safe += chances[layout.states[state], action, layout.states[target]] * (
                        1 - worst(target, left, step + 1)
                    )
            risks.append(1 - safe)
        return max(risks)

    return worst(int(mdp.initial[0]), shield.start(None).low, 0)


def covers(mdp, chances):
    """Whether every true probability lies in its interval."""
    given, layout = mdp.intervals, mdp.layout
    for state in np.flatnonzero(~layout.terminal):
        for choice in layout.choices(state):
            truth, branches = chances[layout.states[state], layout.action_name(choice)], mdp.branches(choice)
            safe = {b: truth[layout.states[mdp.target[b]]] for b in branches if not mdp.unsafe[mdp.target[b]]}
            for branch, (low, high) in zip(branches, given.bounds(0, branches), strict=True):
                if not low - 1e-12 <= safe.get(branch, 1 - sum(safe.values())) <= high + 1e-12:
                    return False
    return True


def repetition(seed, delta, horizon=5):
    """Whether the intervals miss, the true risk over D, and that ratio for a shield that trusts the frequencies."""
    rng = np.random.default_rng(seed)
    chances = random_model(rng)
    log = flattering_log(chances, rng)
    learned = vs.learn(log, delta, initial=0)
    counts = np.zeros_like(chances)
    counts[log["state"], log["action"], log["next_state"]], counts[-1, :, -1] = log["count"], 1
    naive = vs.from_arrays(counts / counts.sum(axis=2, keepdims=True), "sas", unsafe=[len(chances) - 1], initial=0)
    ratios = []
    for model in learned, naive:
        budget = min(1.05 * vs.risk(model, horizon).upper + 1e-6, 1)
        ratios.append(true_risk(vs.synthesise(model, risk=budget, horizon=horizon), chances) / budget)
    return not covers(learned, chances), *ratios


def promise(options):
    header("δ", "repetitions", "intervals miss", "true risk over D", "largest true risk / D", "over D with frequencies")
    for delta in 0.05, 0.5:
        missed, ours, naive = np.transpose([repetition(options.seed + i, delta) for i in range(options.repetitions)])
        row(delta, len(ours), int(missed.sum()), (ours > 1).sum(), f"{ours.max():.2f}", (naive > 1).sum())


def lake_log(lake, tries, rng):
    """Counts for `tries` steps from each pair, as a simulator that can be reset anywhere gives them."""
    layout, chances, rows = lake.layout, lake.probabilities(), []
    for state in np.flatnonzero(~layout.terminal):
        for choice in layout.choices(state):
            branches = lake.branches(choice)
            for target, count in zip(lake.target[branches], rng.multinomial(tries, chances[branches]), strict=True):
                names = layout.states[state], layout.action_name(choice), layout.states[target]
                rows.append((*names, count, lake.unsafe[target], lake.goal[target], state == lake.initial[0]))
    columns = "state", "action", "next_state", "count", "unsafe", "goal", "initial"
    log = dict(zip(columns, zip(*rows, strict=True), strict=True))
    return log | {"terminal": np.logical_or(log["unsafe"], log["goal"])}


def play(shield, lake, episodes, rng):
    """The shares of episodes in which the shield's best policy reaches the goal, and falls, on the true lake."""
    layout, chances, ends = lake.layout, lake.probabilities(), []
    for _ in range(episodes):
        episode, state = shield.episode(seed=rng), int(lake.initial[0])
        while episode.step < shield.horizon:
            action = episode.best_action()
            branches = lake.branches(layout.choice_index(state, action))
            state = int(lake.target[branches[int(np.searchsorted(chances[branches].cumsum()[:-1], rng.random()))]])
            if layout.terminal[state]:
                break
            episode.advance(action, layout.states[state])
        ends.append(state)
    return lake.goal[ends].mean(), lake.unsafe[ends].mean()


def goal(options):
    lake, rng = vs.load("gym:FrozenLake8x8-v1"), np.random.default_rng(options.seed)
    settings = {"risk": options.risk, "horizon": 100}
    header("model", "tries a pair", "steps", "least risk", "goal reached", "fell")
    cases = [
        ("true", 0),
        *(("learned", n) for n in (10_000, 30_000, 100_000)),
        *(("with support", n) for n in (10, 100)),
    ]
    for kind, tries in cases:
        log = lake_log(lake, tries, rng)
        model = vs.learn(log, support=lake if kind == "with support" else None) if tries else lake
        least = vs.risk(model, 100).upper
        shares = "no shield", ""
        if least <= options.risk:
            shares = (f"{x:.3f}" for x in play(vs.synthesise(model, **settings), lake, options.episodes, rng))
        row(kind, f"{tries:,}", f"{sum(log['count']):,}", f"{least:.4f}", *shares)


def write_walks(path, states, steps, rng):
    """Moves on a ring, with slips and rare falls."""
    with open(path, "w") as stream:
        stream.write("state,action,next_state,unsafe\n")
        for _ in range(steps // 10**6):
            state, action = rng.integers(states, size=10**6), rng.integers(4, size=10**6)
            target = (state + action + rng.integers(-2, 1, size=10**6)) % states
            columns = state, action, target, (rng.random(10**6) < 0.001 * action).astype(int)
            stream.writelines(map("{},{},{},{}\n".format, *(column.tolist() for column in columns)))


def size(options):
    header("states", "steps", "seconds", "CPU seconds", "MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for states in options.states:
            write_walks(path, states, 10**7, np.random.default_rng(options.seed))
            command = [*VERISHIELD, "learn", str(path), "--initial", "0", "--json"]
            if states == options.states[0]:
                once(command)  # fills the cache of kernels
            before, run = sum(os.times()[2:4]), once(command)
            seconds = f"{run.seconds:.1f}", f"{sum(os.times()[2:4]) - before:.1f}"
            row(f"{states:,}", f"{run.answer['steps']:,}", *seconds, f"{run.megabytes:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["promise", "goal", "size"])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--repetitions", type=int, default=200)
    parser.add_argument("--risk", type=float, default=0.1)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--states", type=int, nargs="+", default=[100, 10_000, 100_000])
    options = parser.parse_args()
    {"promise": promise, "goal": goal, "size": size}[options.part](options)


if __name__ == "__main__":
    main()
