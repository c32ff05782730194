"""How long a wrapper takes to tie a shield to a lake, beside the time to read the lake and make that shield.

python benchmarks/ties.py
"""

import time

import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from measure import header, row

import verishield as vs


def timed(call, *arguments, **options):
    began = time.process_time()
    return call(*arguments, **options), time.process_time() - began


def made(env):
    return vs.synthesise(vs.from_gymnasium(env))


def main():
    vs.ShieldWrapper(gymnasium.make("FrozenLake-v1"))
    header("side", "reading and synthesis, s", "the same lake, s", "a lake that does not slip, s")
    for side in 8, 40, 160:
        cells = generate_random_map(side, 0.98, 1)
        lake, dry = (gymnasium.make("FrozenLake-v1", desc=cells, is_slippery=slips) for slips in (True, False))
        shield, making = timed(made, lake)
        times = [timed(vs.ShieldWrapper, env, shield)[1] for env in (lake, dry)]
        row(side, *(f"{seconds:.3f}" for seconds in (making, *times)))


if __name__ == "__main__":
    main()
