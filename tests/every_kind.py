"""A small model and a request for every kind of claim."""

from fractions import Fraction
from functools import partial

from known_models import ROOT
from small_systems import settling
from uncertain_models import random_case

import verishield as vs

EXAMPLES = ROOT / "examples"
lake = partial(vs.load, "gym:FrozenLake-v1")


def roughly(epsilon):
    return lambda: vs.give_or_take(lake(), epsilon)


def uncertain(seed):
    return lambda: random_case(seed).mdp


def ruled():
    return vs.with_spec(lake({"is_slippery": False}), 'G ("shore" => F<=2 !"shore")', labels={"shore": lambda s: s < 4})


def shield(**options):
    return partial(vs.synthesise, **options)


KINDS = {
    "sure": (lake, shield()),
    "smt engine": (lake, shield(engine="smt")),
    "constrained": (
        lambda: vs.load(EXAMPLES / "bridge.prism", {"LENGTH": 4}),
        shield(observe="lane", keep_reachable="goal"),
    ),
    "reach-avoid": (partial(vs.load, "gym:FrozenLake8x8-v1"), shield(reach_avoid=True)),
    "reach-avoid, intervals": (
        lambda: vs.give_or_take(vs.load("gym:FrozenLake8x8-v1"), 0.01),
        shield(reach_avoid=True),
    ),
    "risk": (lake, vs.risk),
    "risk, exact": (lake, partial(vs.risk, exact=True)),
    "horizon": (lake, partial(vs.risk, horizon=4, exact=True)),
    "budget": (lake, shield(risk=0.1, lottery=True)),
    "budget of the least risk": (partial(lake, initial=6), shield(risk=Fraction(11, 28))),
    "budget, horizon": (lake, shield(risk=0.01, horizon=8)),
    "intervals": (uncertain(12), shield(risk=0.1)),
    "intervals, exact": (roughly(0.02), partial(vs.risk, exact=True)),
    "intervals, horizon": (roughly(0.02), partial(vs.risk, horizon=3, exact=True)),
    "vanishing edges": (uncertain(6), partial(vs.risk, exact=True)),
    "modes": (uncertain(38), shield(risk=0.3)),
    "modes, exact": (uncertain(38), partial(vs.risk, exact=True)),
    "rule": (ruled, shield()),
    "rule, budget": (ruled, shield(risk=0.1)),
    "symbolic": (lambda: vs.load(EXAMPLES / "braking.prism", {"TRACK": 30}), shield(engine="symbolic")),
    "symbolic, vast": (lambda: vs.load(EXAMPLES / "battery.prism", {"RANGE": 10**7}), shield(engine="symbolic")),
    "belief": (lambda: vs.with_observations(lake(), lambda cell: cell // 4), shield()),
}
"""For each kind: what makes the model, and what makes the claim from it."""
CONTINUOUS = {"continuous": (settling, shield(cells=(5, 4)))}
