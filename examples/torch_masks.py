"""REINFORCE in torch on 256 copies of CliffWalking, with the shield's masks on the policy's logits.

python examples/torch_masks.py [UPDATES]

The environment has no wrapper: the masks alone keep every copy off the cliff.
"""

import sys

import torch

import verishield as vs

COPIES, STEPS = 256, 40


def main(updates):
    torch.manual_seed(0)
    mdp = vs.load("gym:CliffWalking-v1")
    shield, envs = vs.synthesise(mdp), vs.ModelVectorEnv(mdp, COPIES)
    logits = torch.nn.Embedding.from_pretrained(torch.zeros(envs.single_observation_space.n, 4), freeze=False)
    optimiser, falls = torch.optim.Adam(logits.parameters(), 0.2), 0
    for update in range(updates):
        states = torch.from_numpy(envs.reset(seed=update)[0])
        if not shield.covers(states).all():
            raise SystemExit("an episode starts where the shield guarantees nothing")
        going, surprise, returns = torch.ones(COPIES, dtype=torch.bool), torch.zeros(COPIES), torch.zeros(COPIES)
        for _ in range(STEPS):
            policy = torch.distributions.Categorical(
                logits=logits(states).masked_fill(~shield.masks(states), -torch.inf)
            )
            actions = policy.sample()
            observations, rewards, terminated, _, info = envs.step(actions.numpy())
            surprise, returns = surprise - going * policy.log_prob(actions), returns + going * torch.from_numpy(rewards)
            falls += int(info["unsafe"].sum())
            states, going = torch.from_numpy(observations), going & ~torch.from_numpy(terminated)
            returns += going * (states % 12) * 0.02  # a hint that the goal lies to the right
        optimiser.zero_grad()
        ((returns - returns.mean()) * surprise).mean().backward()
        optimiser.step()
    print(shield.guarantee)
    print(f"{falls} falls in {updates * COPIES * STEPS:,} steps. Now {1 - going.float().mean():.0%} reach the goal.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
