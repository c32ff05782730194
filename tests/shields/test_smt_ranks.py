"""The SMT engine's ranks are a proof in whatever order z3 lists the losing states."""

from random import Random

import brute_force
import numpy as np
import pytest
from random_models import random_description

from verishield.checking.invariance import check_invariance
from verishield.synthesis.smt import _ranks


@pytest.mark.parametrize("seed", range(30))
def test_ranks_from_a_shuffled_list_prove_maximality(seed):
    mdp = random_description(seed, most_states=12).from_arrays()
    region, staying = brute_force.winning_region(mdp)
    losing = [s for s in range(mdp.states) if s not in region]
    Random(seed).shuffle(losing)
    assert check_invariance(mdp, np.isin(np.arange(mdp.choices), list(staying)), _ranks(mdp, losing)).parts["maximal"]
