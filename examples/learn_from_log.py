"""Learn a shield from logged steps, gathering more data where it helps most until the risk is low enough."""

import numpy as np

import verishield as vs

RISK, HORIZON, BATCH = 0.01, 20, 400
WORLD = {  # unknown to the learner
    ("depot", "ford"): {"market": 0.9, "river": 0.1},
    ("depot", "road"): {"bridge": 0.8, "depot": 0.2},
    ("bridge", "ford"): {"market": 0.7, "river": 0.3},
    ("bridge", "road"): {"market": 0.6, "bridge": 0.3999, "river": 0.0001},
}
rng = np.random.default_rng(0)
log = {"state": [], "action": [], "next_state": []}


def try_out(state, action, times):
    outcomes = WORLD[state, action]
    log["state"] += [state] * times
    log["action"] += [action] * times
    log["next_state"] += rng.choice(list(outcomes), times, p=list(outcomes.values())).tolist()


for pair in WORLD:
    try_out(*pair, BATCH)

while True:  # the confidence allows for stopping as soon as the bound looks good
    study = vs.study_log(log, delta=0.05, unsafe="river", goal="market", terminal="market", initial="depot")
    least = vs.risk(study.mdp, HORIZON).upper
    print(f"{len(log['state']):,} steps: {study.mdp.specification.guarantee(least, HORIZON)}")
    if least <= RISK:
        break
    (need, *_), _ = study.needs(HORIZON)
    print(f"  trying {need.action} at the {need.state} {need.tries:,} more times")
    try_out(need.state, need.action, need.tries)

shield = vs.synthesise(study.mdp, risk=RISK, horizon=HORIZON)
print(shield)
print("allowed at the depot:", shield.episode().allowed())
