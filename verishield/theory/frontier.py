"""The conditional frontier: the paper's sample, memory and safety bounds at a given structure and at the worst one."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import Literal, override

from verishield import formulas
from verishield.errors import InputError
from verishield.io.numerals import float_above, float_below, text_above, text_below
from verishield.resources.files import StrPath
from verishield.theory.arguments import between, whole
from verishield.theory.pomdp.episodes import Episodes, read_episodes
from verishield.theory.structure.detect import LEVEL, RESOLUTION, Structure, detect_structure

Real = float | Fraction
Source = Literal["given", "default", "counted", "estimated", "assumed"]

MAX_SIZE = 10**12
"""The limit on the horizon and on every count."""

_DEFAULTS = {"epsilon": Fraction(1, 10), "delta": Fraction(1, 20), "beta": Fraction(1)}
_SMALLEST = 1e-100


@dataclass(frozen=True)
class Input:
    """A parameter, and where its value came from."""

    value: int | Fraction
    source: Source

    @property
    def number(self) -> float:
        """The value as an int or a float."""
        return self.value if isinstance(self.value, int) else float(self.value)

    @override
    def __str__(self) -> str:
        return f"{self.number:.15g} ({self.source})"


@dataclass(frozen=True)
class Bound:
    """One formula at the given structure, and the figure that is left when that structure is not known."""

    topic: Literal["samples", "memory", "safety"]
    name: str
    conditional: Real
    worst_case: Real
    status: str
    estimated: tuple[str, ...] = ()
    """The inputs of this figure that are estimates or assumptions. With any, the figure is an estimate too."""

    @property
    def is_upper(self) -> bool:
        """Whether the figures are upper bounds, as for memory, or lower bounds."""
        return self.topic == "memory"

    def cells(self) -> tuple[str, str, str, str]:
        """Name, both figures rounded outwards, and status."""
        form = {"samples": "≥ {} c₀", "memory": "≤ {} bits", "safety": "≥ {}"}[self.topic]
        rounded = text_above if self.is_upper else text_below
        here, worst = (form.format(rounded(value, 5)) for value in (self.conditional, self.worst_case))
        caveat = f"; an estimate, since it rests on {', '.join(self.estimated)}" * bool(self.estimated)
        return f"{self.topic}, {self.name}", here, worst, self.status + caveat

    def to_json(self) -> dict[str, object]:
        """As JSON data, with the figures rounded outwards."""
        figures = {name: self._outwards(getattr(self, name)) for name in ("conditional", "worst_case")}
        return {**vars(self), **figures, "direction": "upper" if self.is_upper else "lower"}

    def _outwards(self, value: Real) -> float:
        return (float_above if self.is_upper else float_below)(value) if isinstance(value, Fraction) else value


@dataclass(frozen=True)
class Frontier:
    """Bounds, the inputs that they rest on, and the constants that nobody knows."""

    inputs: Mapping[str, Input]
    bounds: tuple[Bound, ...]
    unknown_constants: Mapping[str, str]
    notes: tuple[str, ...]
    structure: Structure | None = None

    def bound(self, topic: str, name: str) -> Bound:
        """One row, such as `bound("safety", "tight")`."""
        rows: dict[tuple[str, str], Bound] = {(bound.topic, bound.name): bound for bound in self.bounds}
        if (topic, name) not in rows:
            raise InputError(f"there is no bound {(topic, name)}; there are {', '.join(map(str, rows))}")
        return rows[topic, name]

    def preamble(self) -> list[str]:
        """The lines that go above the bounds."""
        inputs = "Inputs: " + ", ".join(f"{name} {given}" for name, given in self.inputs.items())
        return [str(self.structure), inputs] if self.structure else [inputs]

    def remarks(self) -> list[str]:
        """The lines that go below the bounds."""
        return [*(f"Unknown constant {name}: {what}" for name, what in self.unknown_constants.items()), *self.notes]

    def to_json(self) -> dict[str, object]:
        """As JSON data: what `verishield frontier --json` prints."""
        return {
            "inputs": {name: {"value": given.number, "source": given.source} for name, given in self.inputs.items()},
            "bounds": [bound.to_json() for bound in self.bounds],
            "unknown_constants": dict(self.unknown_constants),
            "notes": list(self.notes),
            "structure": self.structure and self.structure.to_json(),
        }

    @override
    def __str__(self) -> str:
        rows = ("{}: {}, worst case {} ({})".format(*bound.cells()) for bound in self.bounds)
        warnings = (f"Warning: {warning}." for warning in (self.structure.warnings if self.structure else ()))
        return "\n".join([*self.preamble(), *rows, *self.remarks(), *warnings])


def frontier(
    log: Episodes | StrPath | None = None,
    *,
    horizon: int | None = None,
    changes: int | None = None,
    rank: int | None = None,
    observations: int | None = None,
    states: int | None = None,
    epsilon: Real | None = None,
    delta: Real | None = None,
    phi: Real | None = None,
    alpha: Real | None = None,
    sigma: Real | None = None,
    beta: Real | None = None,
    level: float = LEVEL,
    resolution: float = RESOLUTION,
    settle: int = 0,
    seed: int = 0,
) -> Frontier:
    """The bounds for a log of episodes, or for a given `horizon`, `changes` and `rank`.

    `phi` is the hardness of one segment; without it, it is the paper's example, the segment's length over `epsilon`.
    `states` is the number of hidden states, taken to be `rank` if it is not given. A log cannot show `alpha` and
    `sigma`, so there are safety bounds only if they are given. The last four arguments go to `detect_structure`.
    """
    if (alpha is None) != (sigma is None):
        raise InputError("the safety bounds need both alpha and sigma")
    reals = _reals({"epsilon": epsilon, "delta": delta, "phi": phi, "alpha": alpha, "sigma": sigma, "beta": beta})
    sizes = {"horizon": horizon, "changes": changes, "rank": rank, "observations": observations}
    known = {name: value for name, value in sizes.items() if value is not None}
    structure = None
    if log is None:
        if missing := [name for name in ("horizon", "changes", "rank") if name not in known]:
            raise InputError(f"without a log, give {' and '.join(missing)}")
        inputs = {name: Input(whole(name, n, int(name != "changes"), MAX_SIZE), "given") for name, n in known.items()}
        inputs.setdefault("observations", Input(max(inputs["rank"].value, 2), "assumed"))
    elif known:
        raise InputError(f"{min(known)} comes from the log; give one or the other")
    else:
        episodes = log if isinstance(log, Episodes) else read_episodes(log)
        structure = detect_structure(episodes, level=level, resolution=resolution, settle=settle, seed=seed)
        estimates = "changes", "rank"
        inputs = {n: Input(getattr(structure, n), "estimated" if n in estimates else "counted") for n in sizes}
    if states is None:
        inputs["states"] = Input(inputs["rank"].value, "assumed")
    else:
        inputs["states"] = Input(whole("states", states, 1, MAX_SIZE), "given")
    _check_sizes(inputs)
    inputs |= reals
    bounds = (*_samples(inputs), *_memory(inputs), *_safety(inputs))
    constants = {
        "c₀": "the factor in Proposition 1's hardness hypothesis. Sample figures are multiples of it.",
        "Õ": "the factor that Proposition 2 hides. The paper's memory figure sets it to 1.",
    }
    if phi is None:
        constants["Φ"] = "one segment's hardness. The paper's example is used: the length in steps over ε."
    return Frontier(inputs, bounds, constants, _notes(inputs), structure)


def _reals(given: Mapping[str, Real | None]) -> dict[str, Input]:
    """The real parameters, checked against the ranges in the paper's statements."""
    open_ranges = {"epsilon": 1, "delta": 0.5, "phi": 1e100}
    inputs = {}
    for name, value in given.items():
        if value is not None and name in open_ranges:
            inputs[name] = Input(between(name, value, open_ranges[name], "()"), "given")
            if inputs[name].value < _SMALLEST:
                raise InputError(f"{name} must be at least {_SMALLEST}")
        elif value is not None:
            inputs[name] = Input(between(name, value, 1), "given")
        elif name in _DEFAULTS and (name != "beta" or "alpha" in inputs):
            inputs[name] = Input(_DEFAULTS[name], "default")
    return inputs


def _check_sizes(inputs: Mapping[str, Input]) -> None:
    if inputs["changes"].value >= inputs["horizon"].value:
        raise InputError(f"changes must be less than the horizon of {inputs['horizon'].value}")
    for name in "observations", "states":
        if inputs[name].value < inputs["rank"].value:
            raise InputError(f"{name} is {inputs[name]}, but cannot be less than the rank, {inputs['rank']}")


def _unsure(inputs: Mapping[str, Input], name: str) -> tuple[str, ...]:
    source = inputs[name].source
    return (f"the {source} {name}",) if source in ("estimated", "assumed") else ()


def _samples(inputs: Mapping[str, Input]) -> list[Bound]:
    horizon, changes = int(inputs["horizon"].value), int(inputs["changes"].value)
    epsilon, delta = inputs["epsilon"].number, inputs["delta"].number

    def hardness(segments: int) -> float:
        return inputs["phi"].number if "phi" in inputs else horizon / segments / epsilon

    def figures(k: int) -> tuple[float, float, float]:
        return (
            formulas.paper_samples(1, k, hardness(1), delta),
            formulas.repaired_samples(1, k + 1, hardness(k + 1), delta),
            formulas.factorised_samples(1, k + 1, hardness(k + 1), delta),
        )

    statuses = {
        "paper": "as printed, it gives every segment the whole horizon",
        "repaired": "holds under the hardness hypothesis",
        "factorised": "also needs segments that succeed independently",
    }
    rows = zip(statuses.items(), figures(changes), figures(horizon - 1), strict=True)
    unsure = _unsure(inputs, "changes")
    return [Bound("samples", name, here, worst, status, unsure) for (name, status), here, worst in rows]


def _memory(inputs: Mapping[str, Input]) -> list[Bound]:
    horizon, rank, states = (int(inputs[name].value) for name in ("horizon", "rank", "states"))
    epsilon = inputs["epsilon"]
    history = horizon * formulas.ceil_log2(Fraction(inputs["observations"].value))
    paper = formulas.paper_bits(rank, horizon, epsilon.number)
    repaired = formulas.belief_bits(states, horizon, epsilon.value)
    return [
        Bound("memory", "paper", paper, history, "false in general", _unsure(inputs, "rank")),
        Bound("memory", "repaired", repaired, history, "holds for a known model", _unsure(inputs, "states")),
    ]


def _safety(inputs: Mapping[str, Input]) -> list[Bound]:
    if "alpha" not in inputs:
        return []
    alpha, sigma, beta = (Fraction(inputs[name].value) for name in ("alpha", "sigma", "beta"))
    horizon = int(inputs["horizon"].value)
    rates = {"paper": (formulas.theorem_rate, "holds"), "tight": (formulas.tight_rate, "holds, and is attained")}
    bounds = []
    for name, (rate, status) in rates.items():
        here, worst = (_power_below(rate(alpha, sigma, shielded), horizon) for shielded in (beta, Fraction(0)))
        bounds.append(Bound("safety", name, here, worst, status))
    return bounds


def _power_below(base: Fraction, exponent: int) -> Fraction:
    """At most base**exponent. Exact powers have too many digits, so every product is rounded down to 50."""
    context = Context(prec=50, rounding=ROUND_FLOOR, Emin=-4000)
    factor, power = context.divide(base.numerator, base.denominator), Decimal(1)
    for bit in bin(exponent)[2:]:
        power = context.multiply(power, power)
        if bit == "1":
            power = context.multiply(power, factor)
    return Fraction(power)


def _notes(inputs: Mapping[str, Input]) -> tuple[str, ...]:
    samples = (
        "Samples: some PON-MDP with this structure needs that many interactions; yours may need fewer. "
        "The worst case changes at every step."
    )
    if "phi" not in inputs:
        samples += " With this Φ, shorter segments are easier, and K cancels from the repaired bound."
    memory = (
        "Memory: bits, besides a clock, that keep the loss within ε for rewards in [0, 1]. "
        "The worst case stores every observation."
    )
    if inputs["states"].source == "assumed":
        memory += " The repaired figure needs the number of hidden states, and the rank is only a lower limit on that."
    if "alpha" not in inputs:
        return samples, memory, "Safety: no bound, since alpha and sigma were not given."
    safety = (
        "Safety: the chance of staying safe for the whole horizon, from a safe start, if α and σ hold in every "
        "segment. The worst case has no shield."
    )
    if inputs["alpha"].value < inputs["sigma"].value:
        safety += " With α < σ the paper's bound falls as the shield acts more; the tight one never does."
    return samples, memory, safety
