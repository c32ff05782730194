"""Compiles every kernel as an Arm with SVE would, and prints its name and the ELF machine of its code.

LLVM aborts the process when it cannot select an instruction. The code is never run: Python does the work.
"""

import os
import pkgutil
import sys
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from every_kind import CONTINUOUS, KINDS, lake
from llvmlite import binding

import verishield as vs
from verishield.native import cache, compiler
from verishield.native.kernel import Kernel


def pretend_to_be_an_arm():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: "aarch64-unknown-linux-gnu"
    binding.get_default_triple = binding.targets.get_default_triple = binding.get_process_triple
    binding.get_host_cpu_name = lambda: "neoverse-v1"
    binding.get_host_cpu_features = lambda: binding.targets.FeatureMap(neon=True, sve=True)


def use_every_kernel(folder):
    for load, make in KINDS.values():
        make(load())
    for load, make in CONTINUOUS.values():
        make(load()).allowed((0, 0))
    for mdp in lake(), vs.give_or_take(lake(), 0.02):
        vs.compare(mdp, horizon=3, episodes=5)
    walk = vs.from_function(lambda x: {"go": {x - 1: 0.5, x + 1: 0.5}}, 50, unsafe={0}, terminal={100})
    for mdp in walk, vs.give_or_take(walk, 1e-4), vs.give_or_take(walk, 0.5):
        vs.risk(mdp)
    vs.compare(lake(), vs.synthesise(lake(), risk=0.1), horizon=3, episodes=5)
    for name in "m.drn", "m.tra":
        vs.save(lake(), folder / name)
        vs.load(folder / name)
    vs.detect_structure(vs.random_ponmdp(rank=1, changes=1, horizon=16, observations=2).simulate(300, seed=0))


def main():
    pretend_to_be_an_arm()
    os.environ["VERISHIELD_KERNELS"] = "native"
    calls = defaultdict(dict)
    cache.machine_code = lambda function, arguments, kinds, _: calls[function].update({kinds: arguments})
    with tempfile.TemporaryDirectory() as folder:
        use_every_kernel(Path(folder))
    for module in pkgutil.walk_packages(vs.__path__, "verishield."):
        if not module.name.endswith(("__main__", ".sb3")):
            import_module(module.name)
    modules = [module for name, module in sys.modules.items() if name.startswith("verishield.")]
    for function in {x.function: 0 for module in modules for x in vars(module).values() if isinstance(x, Kernel)}:
        print(f"{function.__module__}.{function.__name__}", end=" ", flush=True)
        objects = [compiler.compile_kernel(function, arguments, kinds) for kinds, arguments in calls[function].items()]
        print(*{int.from_bytes(code[18:20], "little") for code in objects})


if __name__ == "__main__":
    main()
