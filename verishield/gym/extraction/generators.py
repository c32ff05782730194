"""Stand-ins for numpy's `Generator` and `RandomState` and for `random.Random`, whose draws are branches of a tree."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from random import Random as _Standard
from typing import Any, override

import numpy as np

from verishield.gym.extraction.draws import Draw, Laws, point, weighed
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import ABSTRACT, REALS, real

_PLAIN = frozenset({int, str, np.int64})
_SCALARS = REALS | ABSTRACT
_SEEDED = "its draws are the same each time, and so not random. Seed a generator only with the seed of reset"


class Sampler:
    """Real generators of the three kinds, which share one stream."""

    def __init__(self, seed: Any) -> None:
        self.bits = np.random.PCG64(seed)
        self.generator, self.legacy = np.random.Generator(self.bits), np.random.RandomState(self.bits)
        self.python = _Python(self.generator)


class _Python(_Standard):
    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    @override
    def random(self) -> float:
        return self._generator.random()

    @override
    def getrandbits(self, k: int) -> int:
        return int.from_bytes(self._generator.bytes(-(-k // 8))) >> (-k % 8)

    gauss = _Standard.normalvariate  # which keeps no second value for the next call


class StandIn:
    """What the three kinds have in common. Methods are those of the tree, or else of a real generator that samples."""

    def __init__(self, tree: Tree, laws: Laws) -> None:
        self._tree, self._laws = tree, laws

    def sample_from(self, generator: Any) -> None:
        """From now on draw from a real generator, or with None branch again."""
        for name in [name for name in vars(self) if name[0] != "_"]:
            delattr(self, name)
        for name in () if generator is None else dir(generator):
            if name[0] != "_" and name not in ("seed", "spawn", "bit_generator") and "state" not in name:
                setattr(self, name, getattr(generator, name))

    def seed(self, seed: object = None, *_: object, **__: object) -> None:
        """Seeding from the system changes nothing."""
        if seed is not None:
            self._tree.refuse("seeds a generator", _SEEDED)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if "state" in name or name == "bit_generator":
            self._tree.refuse("uses the state of a generator", "only its draws can be enumerated")
        return lambda *_, **__: self._laws.unknown(f"draws with {name}, whose values cannot be listed")

    @override
    def __reduce__(self) -> Any:
        self._tree.refuse("copies a generator", "the copy would know the draws to come")

    def _among(self, values: Sequence[Any], shares: Any = None) -> int:
        """The place of a value that is drawn. Equal numbers and texts are one branch."""
        tree = self._tree
        if shares is None and (type(values) is range or not _PLAIN.issuperset(map(type, values))):
            tree.require_few(len(values))
            return tree.pick(len(values))
        keys = tuple(values) if type(values) is not range and _PLAIN.issuperset(map(type, values)) else len(values)
        places, weights = _grouped(keys, shares)
        return places[tree.pick(len(places), weights)]

    def _order(self, values: Any) -> list[int]:
        """The places of values in a random order."""
        groups: dict[Hashable, list[int]] = {}
        for place, value in enumerate(values):
            groups.setdefault((value,) if type(value) in _PLAIN else place, []).append(place)
        left, order = list(groups.values()), list[int]()
        self._tree.require_few(math.factorial(len(values)) // math.prod(map(math.factorial, map(len, left))))
        while left:
            group = left[self._tree.pick(len(left), (*map(len, left), len(values) - len(order)))]
            order.append(group.pop())
            left = [group for group in left if group]
        return order

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """In place."""
        if type(x) is np.ndarray:
            x[...] = np.take(x, self._order(np.moveaxis(x, axis, 0)), axis)
        else:
            for place, value in enumerate([x[place] for place in self._order(x)]):
                x[place] = value

    def _binomial(self, n: Any, p: Any) -> int:
        self._tree.require_few(n := operator.index(n))
        values, weights = _binomial(n, p if type(p) is Fraction else point(real(p))[0], _read(p))
        return values[self._tree.pick(len(values), weights)]

    def _normal(self, mean: Any = 0.0, deviation: Any = 1.0) -> Any:
        draw = self._laws.of("a Gaussian", -math.inf, _normal_cdf)
        plain = type(mean) in REALS and type(deviation) in REALS and deviation
        return draw.affine(deviation, mean) if plain else mean + deviation * draw

    def _exponential(self, scale: Any = 1.0) -> Any:
        return scale * self._laws.of("an exponential number", 0, _exponential_cdf)


def _read(p: Any) -> Fraction:
    return p if type(p) is Fraction else point(real(p))[1]


def _shares(p: Any) -> tuple[bytes, str] | tuple[Any, ...]:
    """Probabilities or weights, as a key."""
    return (p.tobytes(), p.dtype.str) if type(p) is np.ndarray and p.dtype != object else tuple(map(real, p))


def _listed(shares: Any) -> list[Fraction]:
    numbers = np.frombuffer(*shares) if type(shares[0]) is bytes else shares
    found = [point(number)[1] for number in numbers]
    if min(found) < 0 or not any(found):
        raise ValueError("probabilities must not be negative, nor all 0")
    return found


@lru_cache(1 << 14)
def _grouped(keys: tuple[Any, ...] | int, shares: Any) -> tuple[list[int], tuple[int, ...] | None]:
    values = range(keys) if isinstance(keys, int) else keys
    first, totals = dict[Any, int](), defaultdict[int, Fraction](Fraction)
    given = [Fraction(1)] * len(values) if shares is None else _listed(shares)
    for place, (value, share) in enumerate(zip(values, given, strict=True)):
        if share:
            totals[first.setdefault(value, place)] += share
    return list(totals), weighed(list(totals.values()))


@lru_cache(1 << 12)
def _binomial(n: int, raw: Fraction, p: Fraction) -> tuple[list[int], tuple[int, ...] | None]:
    if n < 0 or not 0 <= raw <= 1:
        raise ValueError(f"there is no binomial distribution with n={n} and p={float(raw)}")
    values = list(range(n + 1)) if 0 < raw < 1 else [n * int(raw)]
    return values, weighed([math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in values])


def _normal_cdf(x: float) -> tuple[float, float]:
    return math.erfc(-x / math.sqrt(2)) / 2, math.erfc(x / math.sqrt(2)) / 2


def _exponential_cdf(x: float) -> tuple[float, float]:
    return -math.expm1(-x), math.exp(-x)


def _poisson_cdf(x: float, mean: float) -> tuple[float, float]:
    from scipy.special import pdtr, pdtrc

    return float(pdtr(math.ceil(x) - 1, mean)), float(pdtrc(math.ceil(x) - 1, mean))


def _geometric_cdf(x: float, p: float) -> tuple[float, float]:
    return _exponential_cdf(-(math.ceil(x) - 1) * math.log1p(-p))


def _each(draw: Callable[..., Any], size: Any, dtype: Any, *parameters: Any) -> Any:
    """One draw, or an array of them, for parameters that broadcast."""
    if size is None and _SCALARS.issuperset(map(type, parameters)):
        return draw(*parameters)
    arrays = [np.asarray(real(parameter)) for parameter in parameters]
    result = np.empty(np.broadcast_shapes(*(a.shape for a in arrays)) if size is None else size, dtype)
    arrays = [np.broadcast_to(array, result.shape) for array in arrays]
    for place in np.ndindex(result.shape):
        drawn = draw(*(array[place] for array in arrays))
        result[place] = drawn.as_numpy() if type(drawn) is Draw else drawn
    return result if result.ndim else result[()]


class Generator(StandIn):
    """For numpy's. An array of draws that cannot be listed is an array of objects."""

    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = 0) -> Any:
        """As numpy's."""
        low, high = (0, low) if high is None else (low, high)
        if size is None and type(low) is int is type(high):  # the usual case, sooner
            number = self._integer(low, high + endpoint)
            return np.int64(number) if dtype is np.int64 else np.array(number, dtype)[()]
        drawn = _each(lambda low, high: self._integer(int(low), int(high) + endpoint), size, dtype, low, high)
        return np.asarray(drawn, dtype)[()]

    def _integer(self, low: int, high: int) -> int:
        if high <= low:
            raise ValueError("low >= high")
        return low + self._tree.pick(high - low)

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """As numpy's."""
        if out is not None:
            self._tree.refuse("draws real numbers into an array of floats", "leave out= out")
        return self._laws.uniform() if size is None else _each(self._laws.uniform, size, object)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """As numpy's."""
        return _each(self._uniform, size, object, low, high)

    def _uniform(self, low: Any, high: Any) -> Any:
        if type(low) in REALS and type(high) in REALS and low != high:  # the usual case, sooner
            return self._laws.uniform().affine(high - low, low)
        return low + (high - low) * self._laws.uniform()

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, **_: Any) -> Any:
        """As numpy's."""
        counted = type(a := real(a)) in REALS or (type(a) is np.ndarray and not a.ndim)
        array = a if counted else np.moveaxis(a, axis, 0) if axis else np.asarray(a)
        values: Any = range(a) if counted else array.tolist() if array.ndim == 1 else range(len(array))
        if not len(values) and (size is None or np.prod(size)):
            raise ValueError("a cannot be empty unless no samples are taken")
        if (shares := None if p is None else _shares(p)) is not None and not _sums_to_one(shares):
            raise ValueError("probabilities do not sum to 1")
        if size is None:
            place = self._among(values, shares)
            return place if counted else array[place]
        places, left = np.empty(size, np.int64), list(range(len(values)))
        if not replace and places.size > len(left):
            raise ValueError("cannot take a larger sample than the population when replace is False")
        for at in np.ndindex(places.shape):
            if shares is None or replace:
                chosen = self._among([values[i] for i in left], shares)
            else:  # equal values differ in what they leave behind
                chosen = self._among(range(len(left)), tuple(_listed(shares)[i] for i in left))
            places[at] = left[chosen] if replace else left.pop(chosen)
        return places if counted else np.take(a, places, axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """As numpy's."""
        array = np.arange(x) if type(x := real(x)) in REALS else np.array(x)
        self.shuffle(array, axis)
        return array

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """As numpy's."""
        return _each(self._binomial, size, np.int64, n, p)

    def multinomial(self, n: int, pvals: Any, size: Any = None) -> Any:
        """As numpy's."""
        if size is not None:
            return np.reshape([self.multinomial(n, pvals) for _ in range(np.prod(size))], (*np.ravel(size), -1))
        counts, rest = list[int](), Fraction(1)
        for share in _listed(_shares(pvals))[:-1]:
            counts.append(self._binomial(n - sum(counts), min(share / rest, Fraction(1)) if rest > 0 else 0))
            rest -= share
        return np.array([*counts, n - sum(counts)])

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        """As numpy's."""

        def draw(good: int, bad: int, n: int) -> int:
            return self._among(range(n + 1), tuple(math.comb(good, k) * math.comb(bad, n - k) for k in range(n + 1)))

        return _each(draw, size, np.int64, ngood, nbad, nsample)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """As numpy's."""

        def draw(mean: Any) -> Any:
            return self._laws.of("a Poisson number", 0, _poisson_cdf, float(mean)).floor() if mean else 0

        return _each(draw, size, object, lam)

    def geometric(self, p: Any, size: Any = None) -> Any:
        """As numpy's."""

        def draw(p: Any) -> Any:
            return self._laws.of("a geometric number", 1, _geometric_cdf, float(p)).floor() if p < 1 else 1

        return _each(draw, size, object, p)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """As numpy's."""
        return _each(self._normal, size, object, loc, scale)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Any:
        """As numpy's."""
        return self.normal(size=size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        """As numpy's."""
        return _each(self._exponential, size, object, scale)

    def spawn(self, n_children: int) -> list[Generator]:
        """As numpy's."""
        return [self] * n_children

    def categorical(self, probabilities: Any) -> Any:
        """As Gymnasium's `categorical_sample`, which stands for a choice with these probabilities."""
        return np.int64(self._among(range(len(probabilities)), _shares(probabilities)))

    __class__ = np.random.Generator  # type: ignore[assignment]


@lru_cache(1 << 14)
def _sums_to_one(shares: Any) -> bool:
    return abs(float(sum(_listed(shares))) - 1) < 1e-3


class RandomState(Generator):
    """For numpy's older kind, and the functions of `numpy.random`."""

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        """As numpy's."""
        drawn = self.integers(low, high, size, np.int64 if dtype is int else dtype)
        return int(drawn) if dtype is int and type(drawn) is np.int64 else drawn

    def rand(self, *shape: int) -> Any:
        """As numpy's."""
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        """As numpy's."""
        return self.normal(size=shape or None)

    random_sample = sample = ranf = Generator.random
    __class__ = np.random.RandomState  # type: ignore[assignment]


class Random(StandIn):
    """For Python's, and the functions of `random`."""

    def random(self) -> Any:
        """As Python's."""
        return self._laws.uniform()

    def _randbelow(self, n: int) -> int:
        return self._tree.pick(n)

    def getrandbits(self, k: int) -> int:
        """As Python's."""
        return self._tree.pick(1 << k)

    def choice(self, seq: Sequence[Any]) -> Any:
        """As Python's."""
        if not len(seq):
            raise IndexError("Cannot choose from an empty sequence")
        return seq[self._among(seq)]

    def choices(self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> list[Any]:
        """As Python's."""
        if cum_weights is not None:
            weights = [high - low for low, high in pairwise([Fraction(), *map(_read, cum_weights)])]
        shares = None if weights is None else _shares(weights)
        return [population[self._among(population, shares)] for _ in range(k)]

    def sample(self, population: Any, k: int, *, counts: Any = None) -> list[Any]:
        """As Python's."""
        times = counts or [1] * len(population)
        left = [value for value, count in zip(population, times, strict=True) for _ in range(count)]
        if not 0 <= k <= len(left):
            raise ValueError("Sample larger than population or is negative")
        return [left.pop(self._among(left)) for _ in range(k)]

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        """As Python's."""
        return self._normal(mu, sigma)

    def expovariate(self, lambd: Any = 1.0) -> Any:
        """As Python's."""
        return self._exponential() / lambd

    def binomialvariate(self, n: int = 1, p: Any = 0.5) -> int:
        """As Python's."""
        return self._binomial(n, p)

    normalvariate = gauss
    randrange, randint, uniform = _Standard.randrange, _Standard.randint, _Standard.uniform
    __class__ = _Standard  # type: ignore[assignment]
