"""Puts stand-ins in the place of every source of randomness, for as long as an environment is explored.

What is shared with the rest of the process answers other threads as it always did.
"""

import builtins
import math
import os
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from types import ModuleType
from typing import Any, override

import numpy as np
from gymnasium import Space
from gymnasium.envs.toy_text import utils as toy_text
from gymnasium.utils import seeding

from verishield.gym.extraction import generators
from verishield.gym.extraction.draws import Draw, Laws
from verishield.gym.extraction.heap import ABSENT, Kind, kind_of
from verishield.gym.extraction.signals import LEARN, InexactError
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import ABSTRACT, LOG, MARK, MATHS, Opaque, combine, within

_CLOCKS = [f"{name}{unit}" for name in ("time", "perf_counter", "monotonic", "process_time") for unit in ("", "_ns")]


def assign(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Give a dict an item, or a class or a module an attribute, until `undo` is closed."""
    if isinstance(owner, dict):
        undo.callback(owner.update, {name: owner[name]}) if name in owner else undo.callback(owner.pop, name, None)
        owner[name] = value
    else:
        undo.callback(setattr, owner, name, vars(owner)[name]) if name in vars(owner) else undo.callback(
            delattr, owner, name
        )
        setattr(owner, name, value)


class _Shadow(type):
    """The type of a class's stand-in, which differs from the class only when it is called."""

    real: type
    call: Callable[..., Any]

    @override
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls.call(*arguments, **keywords)

    @override
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.real)

    @override
    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    @override
    def __hash__(cls) -> int:
        return hash(cls.real)

    def __getattr__(cls, name: str) -> Any:
        return np.dtype(cls.real) if name == "dtype" else getattr(cls.real, name)

    def __getitem__(cls, item: object) -> Any:
        return cls.real[item]  # type: ignore[index]


def _shadow(real: Any, call: Callable[..., Any]) -> Any:
    return _Shadow(real.__name__, (), {"real": real, "call": staticmethod(call)}) if isinstance(real, type) else call


def _proxy(module: ModuleType, **changes: Any) -> ModuleType:
    proxy = ModuleType(module.__name__)
    vars(proxy).update(vars(module), __getattr__=partial(getattr, module), **changes)
    return proxy


def shadow(undo: ExitStack, scope: dict[str, Any]) -> None:
    """In one module, let `int`, `np.array` and the like take an abstract value, and give another."""

    def converting(real: Any) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) != 1 or type(value := arguments[0]) not in ABSTRACT:
                return real(*arguments, **keywords)
            if real in (int, float) or real.__name__ in MATHS:
                return combine(real, value)
            if type(value) is not Opaque or keywords or (value.kind is LOG and real in (sum, min, max)):
                return real(value, **keywords)
            return value.like(LOG) if real in (list, tuple) else Opaque.of([value])

        return _shadow(real, call)

    def listing(real: Any, values: Any, *arguments: Any, **keywords: Any) -> Any:
        endless = [value for value in within(values) if type(value) is not Draw or not value.is_finite]
        return Opaque.of(endless) if endless else real(values, *arguments, **keywords)

    arrays = {name: partial(listing, getattr(np, name)) for name in ("array", "asarray")}
    assign(undo, scope, MARK, True)
    for name in {"int", "float", "len", "sum", "min", "max", "list", "tuple"} - scope.keys():
        assign(undo, scope, name, converting(getattr(builtins, name)))
    for name, value in list(scope.items()):
        if isinstance(value, ModuleType) and value.__name__ == "numpy":
            assign(undo, scope, name, _proxy(value, **arrays))
        elif value is math:
            assign(undo, scope, name, _proxy(math, **{name: converting(getattr(math, name)) for name in MATHS}))


class Randomness:
    """The three stand-ins of one tree. They branch, or else `sample` from real generators."""

    def __init__(self, tree: Tree, laws: Laws) -> None:
        self._tree, self._laws, self._thread = tree, laws, 0
        self.generator, self.legacy = generators.Generator(tree, laws), generators.RandomState(tree, laws)
        self.python = generators.Random(tree, laws)
        self.sampler: generators.Sampler | None = None
        self._swaps: dict[int, Any] = {}
        self._real: list[tuple[Callable[[], Any], Callable[[Any], object], Any]] = []

    def sample(self, sampler: generators.Sampler | None) -> None:
        """From now on draw from these, or with None branch."""
        if sampler is not self.sampler:
            self.sampler = sampler
            for name in "generator", "legacy", "python":
                getattr(self, name).sample_from(getattr(sampler, name, None))

    def install(self, undo: ExitStack, modules: Iterable[dict[str, Any]]) -> None:
        """Replace the global sources, also under the names that these modules have for them."""
        self._thread, self._swaps, self._real = get_ident(), {}, []
        undo.callback(setattr, self, "_thread", 0)
        self._keep(undo, random.getstate, random.setstate)
        self._keep(undo, np.random.get_state, np.random.set_state)
        if torch := sys.modules.get("torch"):
            self._keep(undo, lambda: torch.get_rng_state().numpy(), lambda s: torch.set_rng_state(torch.from_numpy(s)))
        for module, kind, stand_in in (
            (random, random.Random, self.python),
            (np.random, np.random.RandomState, self.legacy),
        ):
            for name in module.__all__:
                if not isinstance(getattr(module, name), type) and (hasattr(kind, name) or name in ("sample", "ranf")):
                    self._patch(undo, module, name, partial(_call, stand_in, name.replace("ranf", "random")))
        self._patch(undo, np.random, "default_rng", partial(self._fresh, self.generator, np.random.default_rng))
        self._patch(undo, seeding, "np_random", partial(self._fresh, (self.generator, 0), seeding.np_random))
        self._patch(undo, toy_text, "categorical_sample", partial(self._categorical, toy_text.categorical_sample))
        self._patch(undo, Space, "seed", lambda _, seed=None: self.generator.seed(seed))
        assign(undo, Space, "np_random", property(self._switch(Space.np_random.fget, lambda _: self.generator)))  # type: ignore[attr-defined]
        for owner, name in (os, "urandom"), (random, "_urandom"), (random.Random, "seed"):
            self._patch(undo, owner, name, partial(self._entropy, getattr(owner, name), name == "seed"))
        own = {id(scope) for scope in modules}
        for name in _CLOCKS:
            self._patch(undo, time, name, partial(self._time, getattr(time, name), own))
        self._proxies()
        for scope in modules:
            for name, value in list(scope.items()):
                if (other := self._swaps.get(id(value))) is not None:
                    assign(undo, scope, name, other)

    def _proxies(self) -> None:
        """A class cannot be replaced for the whole process, since a module that is imported meanwhile would keep it."""
        kinds: Any = {random.Random: self.python, random.SystemRandom: self.python, np.random.RandomState: self.legacy}
        shadows: Any = {
            kind: _shadow(kind, self._switch(kind, partial(self._fresh, x, kind))) for kind, x in kinds.items()
        }
        numpy = _proxy(np.random, RandomState=shadows[np.random.RandomState])
        python = _proxy(random, Random=shadows[random.Random], SystemRandom=shadows[random.SystemRandom])
        swaps: dict[Any, Any] = {**shadows, np.random: numpy, random: python, np: _proxy(np, random=numpy)}
        self._swaps |= {id(real): other for real, other in swaps.items()}

    def replacement(self, undo: ExitStack, value: Any) -> Any:
        """The stand-in for a generator or one of its methods, or else ABSENT. A generator is watched from now on."""
        real = getattr(value, "__self__", None) if kind_of(type(value)) is Kind.CALLABLE else value
        if kind_of(type(real)) is not Kind.GENERATOR or isinstance(real, generators.StandIn):
            return self._swaps.get(id(value), ABSENT)
        kinds = {np.random.Generator: self.generator, np.random.RandomState: self.legacy}
        stand_in = (kinds | dict.fromkeys([random.Random, random.SystemRandom], self.python)).get(type(real), ABSENT)
        return (
            stand_in
            if real is value or stand_in is ABSENT
            else self._switch(value, partial(_call, stand_in, value.__name__))
        )

    def watch(self, undo: ExitStack, generator: Any) -> None:
        """Keep the state of a real generator."""
        if isinstance(generator, np.random.RandomState):
            self._keep(undo, partial(generator.get_state, legacy=False), generator.set_state)
        elif isinstance(generator, np.random.Generator | np.random.BitGenerator):
            bits = getattr(generator, "bit_generator", generator)
            self._keep(undo, partial(getattr, bits, "state"), partial(setattr, bits, "state"))
        elif not isinstance(generator, random.SystemRandom):
            self._keep(undo, generator.getstate, generator.setstate)

    def _keep(self, undo: ExitStack, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        self._real.append((get, put, state := get()))
        undo.callback(put, state)

    def require_unused(self) -> None:
        """Refuse if any real generator has drawn."""
        if any(pickle.dumps(get()) != pickle.dumps(state) for get, _, state in self._real):
            raise InexactError(
                "the environment draws from a generator for which no stand-in could be put, as in torch, scipy, "
                f"a thread or a subclass. Draw from self.np_random; {LEARN}"
            )

    def _switch(self, real: Any, ours: Callable[..., Any]) -> Any:
        def switch(*arguments: Any, **keywords: Any) -> Any:
            return (ours if get_ident() == self._thread else real)(*arguments, **keywords)

        switch.__name__, switch.stands_for = real.__name__, real  # type: ignore[attr-defined]
        return switch

    def _patch(self, undo: ExitStack, owner: Any, name: str, ours: Callable[..., Any]) -> None:
        real = getattr(owner, name)
        self._swaps[id(real)] = switch = self._switch(real, ours)
        assign(undo, owner, name, switch)

    def _fresh(self, stand_in: Any, real: Any, seed: Any = None, **named: Any) -> Any:
        """A generator with a fixed seed is a fixed list of numbers."""
        seed = next(iter(named.values()), seed)
        return stand_in if seed is None or isinstance(seed, generators.StandIn) else real(seed)

    def _categorical(self, real: Any, prob_n: Any, np_random: Any) -> Any:
        ours = self.sampler is None and isinstance(np_random, generators.Generator)
        return np_random.categorical(prob_n) if ours else real(prob_n, np_random)

    def _entropy(self, real: Any, seeds: bool, *arguments: Any, **keywords: Any) -> Any:
        fixed = seeds and any(given is not None for given in [*arguments[1:2], *keywords.values()])
        if self.sampler is None and not fixed and not _is_importing():
            self._tree.refuse("takes randomness from the system", f"draw from self.np_random; {LEARN}")
        return real(*arguments, **keywords)

    def _time(self, real: Callable[[], float], own: set[int]) -> Any:
        theirs = self.sampler is None and id(sys._getframe(2).f_globals) in own
        return self._laws.unknown("reads the time") if theirs and self._tree.running else real()


def _call(stand_in: object, name: str, *arguments: Any, **keywords: Any) -> Any:
    return getattr(stand_in, name)(*arguments, **keywords)


def _is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not Tree._enumerate.__code__:
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return frame is None
