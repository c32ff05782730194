"""An exact adversary plays a budget's controller, on each array library."""

from fractions import Fraction

import numpy as np
import pytest
from every_kind import lake
from libraries import every_library, using
from random_models import random_description
from uncertain_models import greatest, random_case

import verishield as vs

WIDTH = 512
"""Every call has this many rows, so that JAX compiles it once."""


def in_blocks(library, function, *columns):
    """A function of arrays, applied to any number of rows."""
    count, results = len(columns[0]), []
    for first in range(0, count, WIDTH):
        block = [library.array(np.resize(column[first : first + WIDTH], WIDTH)) for column in columns]
        results.append([np.asarray(result) for result in function(*block)])
    return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]


def worst_risk(library, shield, depth, distributions, owed):
    """The greatest risk of any agent that keeps to the masks, in rationals, from each initial state.

    It sees every memory that the controller can reach. At the end of the search it still has the risk `owed(state)`.
    """
    controller, mdp = shield.controller(numbered=False), shield.mdp
    mask = library.compiled(lambda *memory: [controller.mask(vs.Memory(*memory))])
    step = library.compiled(lambda action, state, *memory: controller.step(vs.Memory(*memory), action, state))
    unsafe = {mdp.layout.states[state] for state in np.flatnonzero(mdp.unsafe)}
    ended = {mdp.layout.states[state] for state in np.flatnonzero(mdp.layout.terminal)}

    def rows(memory):
        return list(zip(*(column.tolist() for column in memory), strict=True))

    def columns(listed):
        return [np.array(column) for column in zip(*listed, strict=True)]

    def values(layer, left):
        """For each pair of a state and a memory."""
        found = {pair: Fraction(pair[0] in unsafe) if pair[0] in ended else owed(pair[0]) for pair in layer}
        if not left or not (going := [pair for pair in layer if pair[0] not in ended]):
            return found
        (masks,) = in_blocks(library, mask, *columns([memory for _, memory in going]))
        allowed = [(pair, action) for pair, row in zip(going, masks, strict=True) for action in np.flatnonzero(row)]
        named = {a: controller.action_names[a] for _, a in allowed}
        moves = [(pair, a, after) for pair, a in allowed for after in mdp.successors(pair[0], named[a])]
        later = rows(in_blocks(library, step, *columns([(a, after, *pair[1]) for pair, a, after in moves])))
        assert all(memory[1] for memory in later)
        reached = {move: (move[2], memory) for move, memory in zip(moves, later, strict=True)}
        below = values(set(reached.values()), left - 1)
        found |= dict.fromkeys(going, Fraction(0))
        for pair, a in allowed:
            risk = greatest(
                distributions(pair[0], named[a]), lambda t, p=pair, a=a: below.get(reached.get((p, a, t)), 0)
            )
            found[pair] = max(found[pair], risk)
        return found

    risks = []
    for state in mdp.initial_states:
        odds = Fraction(shield.start(state).odds)
        drawn = library.array([float(odds), 0.0])  # the first number that loses the lottery, and one that wins it
        low, high = ((state, row) for row in rows(controller.start(library.array([state] * 2), drawn)))
        worst = values({low, high}, depth)
        risks.append((1 - odds) * worst[low] + odds * worst[high])
    return max(risks)


def attack(library, mdp, depth, horizon=None, **options):
    shield, least = vs.synthesise(mdp, horizon=horizon, **options), vs.risk(mdp, exact=True)

    def owed(state):
        return least.below.at(mdp.layout.state_index(state)) * (horizon is None)

    return worst_risk(library, shield, depth, lambda *pair: [mdp.successors(*pair)], owed), shield.risk


@every_library
@pytest.mark.parametrize("options", [{}, {"lottery": True}, {"horizon": 7}], ids=str)
def test_on_the_lake_it_spends_the_budget_and_no_more(name, options):
    with using(name) as library:
        worst, risk = attack(library, lake(), 7, risk=0.15, **options)
    assert 0.4 * risk < worst <= risk


@every_library
@pytest.mark.parametrize("seed", range(8))
def test_on_random_models(name, seed):
    mdp, horizon = random_description(seed, tiny=seed % 2 == 0).from_arrays(), [None, None, 3][seed % 3]
    least = vs.risk(mdp, horizon, exact=True).exact
    with using(name) as library:
        worst, risk = attack(library, mdp, 3, horizon, risk=least + (1 - least) * (seed % 4) / 5, lottery=seed > 5)
    assert least <= worst <= risk


@every_library
@pytest.mark.parametrize("seed", [12, 38])
def test_with_nature_on_its_side(name, seed):
    case = random_case(seed)
    shield, least = vs.synthesise(case.mdp, risk=0.4), vs.risk(case.mdp, exact=True)
    owed = lambda state: least.below.at(case.mdp.layout.state_index(state))  # noqa: E731
    with using(name) as library:
        assert worst_risk(library, shield, 3, lambda state, action: case.corners[state][action], owed) <= shield.risk


@every_library
def test_a_risk_too_small_for_a_normal_double_is_not_free(name):
    rows = {0: {"stay": {0: 1}, "lean": {0: 1 - Fraction(1, 10**315), 1: Fraction(1, 10**315)}}}
    controller = vs.synthesise(vs.from_function(rows.get, 0, unsafe={1}), risk=0).controller()
    with using(name) as library:
        masks = library.compiled(controller.mask)(controller.start(library.array([0])))
        assert dict(zip(controller.action_names, masks.tolist()[0], strict=True)) == {"stay": True, "lean": False}
