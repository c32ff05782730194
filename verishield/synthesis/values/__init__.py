"""Sound bounds on optimal reachability values: risk, the probability of the goal, and mixtures of the two."""
