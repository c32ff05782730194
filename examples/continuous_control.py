"""Trains PPO on CartPole, and SAC on Pendulum under a speed limit, with and without a shield.

python examples/continuous_control.py [STEPS OF PPO]
"""

import sys

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO, SAC

import verishield as vs


class Record(gymnasium.Wrapper):
    """Each episode's last step, its return, and the violations so far."""

    def __init__(self, env):
        super().__init__(env)
        self.rows, self.steps, self.paid, self.violations = [], 0, 0.0, 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps, self.paid, self.violations = self.steps + 1, self.paid + reward, self.violations + info["unsafe"]
        if terminated or truncated:
            self.rows.append((self.steps, self.paid, self.violations))
            self.paid = 0.0
        return observation, reward, terminated, truncated, info


def main(steps):
    # A shielded CartPole always pays 500. The penalty teaches the agent to balance by itself.
    tasks = [
        ("CartPole-v1", PPO, steps, {}, {"n_steps": min(1024, steps)}),
        ("Pendulum-v1", SAC, steps // 4, {"unsafe": "abs(theta_dot)>6"}, {"learning_rate": 1e-3}),
    ]
    figure = Figure(figsize=(9, 5.5), dpi=120, layout="constrained")
    for (name, learner, length, hazard, settings), (upper, lower) in zip(tasks, figure.subplots(2, 2).T, strict=True):
        shielded = vs.ShieldWrapper(gymnasium.make(name), penalty=1.0, **hazard)
        for label, env in ("shielded", shielded), ("unshielded", shielded.around(gymnasium.make(name), enforce=False)):
            learner("MlpPolicy", record := Record(env), seed=0, device="cpu", **settings).learn(length)
            ends, returns, violations = np.reshape(record.rows, (-1, 3)).T
            upper.plot(ends, returns, ".", label=label, markersize=4)
            lower.plot(ends, violations, label=label)
            late = f"{returns[-10:].mean():.0f}" if len(returns) else "none yet"
            print(f"{name}, {label}: {record.violations} violations, and a return of {late} at the end")
        upper.set(title=f"{learner.__name__} on {name}", ylabel="return, less 1 for each replacement")
        lower.set(xlabel="step", ylabel="unsafe steps so far")
        lower.legend(frameon=False)
    figure.savefig("continuous_control.png")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40_000)
