"""Q-learning on FrozenLake under a 5% risk budget, in one jitted JAX loop. It needs `pip install '.[jax]'`.

python examples/jax_budget.py [STEPS]

The environment, the shield and the learner all run inside `lax.scan`, on 512 copies.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import verishield as vs

COPIES, RISK, LIMIT, LEVELS = 512, 0.05, 400, 8
HOLES, GOAL = np.array([5, 7, 11, 12]), 15


def train(controller, transitions, steps):
    """For each step: how many episodes ended, fell and won, and whether all had their guarantee."""

    def level(memory):  # the mask depends on the budget, so the learner sees that
        return jnp.minimum(memory.budget * 30, LEVELS - 1).astype(int)

    def step(carry, key):
        values, states, memory = carry
        explore, pick, slip, lottery = jax.random.split(key, 4)
        greedy = jax.random.uniform(explore, (COPIES, 1)) > 0.1
        scores = values[states, level(memory)] * greedy + 1e-9 * jax.random.uniform(pick, (COPIES, 4))
        actions = jnp.argmax(jnp.where(controller.mask(memory), scores, -1), axis=1)
        entered = jax.random.categorical(slip, jnp.log(transitions[states, actions]))
        after = controller.step(memory, actions, entered)
        fell, won = jnp.isin(entered, HOLES), entered == GOAL
        best = jnp.max(jnp.where(controller.mask(after), values[entered, level(after)], 0), axis=1)
        cell = states, level(memory), actions
        errors = won + 0.995 * best * ~(fell | won) - values[cell]
        visits = jnp.zeros_like(values).at[cell].add(1)
        values = values.at[cell].add(0.1 * errors / visits[cell])
        ended = fell | won | (after.steps == LIMIT)
        states = jnp.where(ended, 0, entered)
        memory = controller.restart(after, ended, states, jax.random.uniform(lottery, (COPIES,)))
        return (values, states, memory), (ended.sum(), fell.sum(), won.sum(), after.guaranteed.all())

    first, rest = jax.random.split(jax.random.key(0))
    states = jnp.zeros(COPIES, int)
    memory = controller.start(states, jax.random.uniform(first, (COPIES,)))
    return jax.lax.scan(step, (jnp.zeros((16, LEVELS, 4)), states, memory), jax.random.split(rest, steps))[1]


def main(steps):
    mdp = vs.load("gym:FrozenLake-v1")
    shield = vs.synthesise(mdp, risk=RISK, lottery=True)
    transitions = np.zeros((16, 4, 16))
    for state in set(range(16)) - {*HOLES, GOAL}:
        for action in range(4):
            for successor, probability in mdp.successors(state, action).items():
                transitions[state, action, successor] = probability
    with jax.enable_x64():  # a budget's arithmetic needs float64
        run = jax.jit(lambda: train(shield.controller(), jnp.asarray(transitions), steps))
        ended, fell, won, guaranteed = (np.asarray(column) for column in run())
    late = slice(steps // 2, None)
    print(shield.guarantee)
    begun = ended.sum() + COPIES
    share, margin = fell.sum() / begun, 2 * np.sqrt(fell.sum()) / begun
    print(f"Of {begun:,} episodes, {share:.1%} ± {margin:.1%} fell. All had the guarantee: {guaranteed.all()}.")
    print(f"In the second half, {won[late].sum() / ended[late].sum():.1%} won; the best is {shield.best_goal:.1%}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
