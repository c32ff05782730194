"""Kernels give the same results as plain Python and as machine code."""

from fractions import Fraction

import numpy as np
import pytest
from known_models import EDGE
from random_models import random_description
from random_programs import random_program

import verishield as vs
from verishield.native.kernel import Kernel


@pytest.fixture
def both_ways(monkeypatch):
    def run(work):
        results = []
        for mode in "python", "native":
            monkeypatch.setenv("VERISHIELD_KERNELS", mode)
            try:
                results.append(work())
            except vs.InputError as error:
                results.append(str(error))
        assert results[0] == results[1]
        return results[0]

    return run


def digest(path):
    mdp = vs.load(path)
    return mdp.counts(), mdp.fingerprint, vs.synthesise(mdp).rank.tolist(), mdp.rewards().tolist(), str(vs.verify(mdp))


def coins(count):
    first = "module c0 x0 : [0..1]; [toss] x0=0 & fresh -> 0.25:(x0'=1) + 0.75:true; endmodule"
    copies = "".join(f"module c{i} = c0 [x0=x{i}] endmodule " for i in range(1, count))
    return f"module m fresh : bool init true; [toss] true -> (fresh'=false); endmodule {first} {copies}"


def counter(top, body):
    return f"module m x : [0..{top}]; {body} endmodule"


STRESSES = {
    "the hash table grows": (counter(3000, "[] x<3000 -> 0.5:(x'=x+1) + 0.5:(x'=floor(x/2));"), 3001, 6001),
    "many terms": (counter(700, "[] x<700 -> 1/(x+2):(x'=x+1) + 1-1/(x+2):(x'=0);"), 701, 1401),
    "long fractions": (counter(300, "[] x<300 -> pow(0.99,x+1):(x'=x+1) + 1-pow(0.99,x+1):true;"), 301, 601),
    "several words": (
        counter(9, "a : int; b : int; c : int; [] x<9 -> 0.5:(x'=x+1)&(c'=c-99999) + 0.5:(x'=x+1)&(a'=a+1);"),
        55,
        100,
    ),
    "many actions": (counter(2, "".join(f"[a{i}] x<2 -> (x'={1 + i % 2});" for i in range(300))), 3, 601),
    "many choices of one label": (
        counter(400, "[a] x<400 -> 1/(x+2):(x'=x+1) + 1-1/(x+2):true; [a] x<400 -> true;"),
        401,
        1201,
    ),
    "a command for each value of a wide variable": (
        "module m x : [-99999..99999] init -384; "
        + "".join(f"[a] x={i} -> (x'={i + 64}); [b] {i}=x & x>0 -> true;" for i in range(-384, 2176, 64))
        + " endmodule",
        41,
        74,
    ),
    "a wide choice": (coins(10), 1025, 2048),
}


@pytest.mark.parametrize("name", STRESSES)
def test_exploring(both_ways, write, name):
    text, states, transitions = STRESSES[name]
    path = write("m.prism", f'{text} label "unsafe" = false;')
    counts = both_ways(lambda: digest(path))[0]
    assert (counts["states"], counts["transitions"]) == (states, transitions)


def test_a_choice_wider_than_the_output_buffer(write, monkeypatch):
    monkeypatch.setenv("VERISHIELD_KERNELS", "native")
    mdp = vs.load(write("m.prism", coins(17)), unsafe="false")
    assert (mdp.states, len(mdp.branches(0))) == (2**17 + 1, 2**17)
    for branch in 0, 1, 70_000, 2**17 - 1:
        heads = sum(mdp.layout.states[mdp.target[branch]].values())
        assert mdp.weights[mdp.weight[branch]] == Fraction(3 ** (17 - heads), 4**17)


def test_edge_models_and_random_programs(both_ways, write):
    for path in [*EDGE.glob("*.prism"), *(write(f"{seed}.prism", random_program(seed)) for seed in range(15))]:
        both_ways(lambda path=path: digest(path))


@pytest.mark.parametrize("policy", ["uniform", "worst"])
def test_comparing(both_ways, policy):
    for seed in range(8):
        mdp = random_description(seed).from_arrays()
        both_ways(lambda mdp=mdp: vs.compare(mdp, policy=policy, betas=[0.3], horizon=9, episodes=200).rows)


def test_an_array_with_strides_is_refused():
    with pytest.raises(TypeError, match="contiguous"):
        Kernel(lambda values: 0).sized(1)(np.arange(10)[::2])
