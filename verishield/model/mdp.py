"""The model that every reader makes and everything else reads."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.io.numerals import text_above
from verishield.model.arrays import Floats, Ints, Mask, owners, row_any, shares
from verishield.model.layout import Layout
from verishield.model.names import canonical
from verishield.model.rationals import Rationals
from verishield.model.uncertainty import NO_NATURE, Nature, Uncertainty
from verishield.native.kernel import Buffer

ROW_TOLERANCE = 1e-5 + 1e-13
"""How far from 1 a row may sum. The excess lets 3 × 0.33333 pass however its doubles round."""
_LONGEST = 500


class Graph(NamedTuple):
    """The edges of a model, as kernels take them."""

    states: int
    choice_start: Buffer
    branch_start: Buffer
    target: Buffer


class BranchWeights(NamedTuple):
    """Branch b has the weight `value[weight[b]]`, to the nearest double. If `nature` has modes, that is nominal."""

    weight: Buffer
    value: Buffer
    nature: Nature

    @classmethod
    def of(cls, weight: Ints, weights: Rationals, uncertainty: Uncertainty | None) -> BranchWeights:
        """From a model's fields."""
        return cls(weight, weights.nearest, uncertainty.nature if uncertainty else NO_NATURE)


def risk_words(risk: float | Fraction, horizon: int | None) -> str:
    """A bound on the risk, without what the model adds to any claim."""
    within = "for ever" if horizon is None else f"within {horizon:,} steps"
    return f"risk at most {text_above(risk)} {within}"


@dataclass(frozen=True)
class Specification:
    """What was asked for, in the user's words. `unsafe` is None if nothing was named unsafe."""

    source: str
    unsafe: str | None
    goal: str | None = None
    constants: Mapping[str, str] = field(default_factory=dict)
    confidence: str | None = None
    """For a learned model, a decimal: the chance that its intervals hold. A file that drops it overstates the model."""
    assumptions: tuple[str, ...] = ()
    """For the model of an explored environment: what it rests on that could not be shown."""
    hidden: bool = False
    """Whether that environment's observations are not known to determine its state."""

    def guarantee(self, risk: float | Fraction, horizon: int | None) -> str:
        """A bound on the risk, in words."""
        return risk_words(risk, horizon) + self.caveat

    @property
    def caveat(self) -> str:
        """What follows any claim about the model."""
        return "" if self.confidence is None else f", with confidence {self.confidence}"

    @property
    def meaning(self) -> str:
        """What ends any sentence that states a guarantee."""
        words = " ".join(str(self.unsafe).split())
        return f" (unsafe: {words[:_LONGEST]}{'...' * (len(words) > _LONGEST)})"

    def confidence_json(self) -> dict[str, float]:
        """The key `confidence`, if the model was learned."""
        return {} if self.confidence is None else {"confidence": float(self.confidence)}

    @override
    def __str__(self) -> str:
        constants = ",".join(f"{name}={value}" for name, value in self.constants.items())
        return f"{self.source}{f' with {constants}' if constants else ''} (unsafe: {self.unsafe})"


@dataclass(frozen=True)
class Extraction:
    """How a model was found from an environment, so that a wrapper need not explore that again."""

    data: str
    """As JSON, which files keep."""
    fingerprint: str
    """That of the model which was found. One that is made from it, as by widening, has another."""
    judge: Any = None
    """With the user's functions, which no file keeps."""

    @override
    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        return vars(self) | {"judge": cloudpickle.dumps(self.judge)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import pickle

        vars(self).update(state, judge=pickle.loads(state["judge"]))


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite MDP. Choice c has the branches `branch_start[c]` up to `branch_start[c + 1]`, at least one.

    Branch b leads to `target[b]` and has the positive weight `weights[weight[b]]`. Its probability is, exactly,
    its share of its choice's weight. No two branches of a choice have one target. Terminal states are absorbing.

    With `uncertainty`, the branches are those that can exist, and the weights are only one *nominal* distribution
    that has them all. That serves to simulate, and no guarantee rests on it.
    """

    specification: Specification
    layout: Layout
    branch_start: Ints
    target: Ints
    weight: Ints
    weights: Rationals
    unsafe: Mask
    initial: Ints
    initial_distribution: Floats
    goal: Mask | None = None
    goal_steps: Mask | None = None
    """Branches that reach the goal although their target is not a goal state."""
    labels: tuple[str, ...] = ()
    """The labels that the source defines."""
    reward_sources: Mapping[str, Callable[[], Floats]] = field(default_factory=dict)
    program: Callable[[], Any] | None = None
    """Gives the PRISM program that the model came from, for further questions about its states."""
    uncertainty: Uncertainty | None = None
    labelled: Mapping[str, Mask] = field(default_factory=dict)
    """The states that have each label, for a source that lists them."""
    lookalikes: Mapping[tuple[int, int, int], tuple[float, ...]] | None = None
    """By state, action and successor: the rewards of unsafe transitions that end where a safe one may too.

    They lead to the hidden unsafe state, which forgets where they end. It is None if the source has forgotten too.
    """
    doubts: Callable[[Any, Any, Any, float], object] | None = None
    """If hazards were told by rewards: whether a step may be unsafe, from its state, action, successor and reward."""
    hazard_of_steps: Callable[[Any, Any, Any, float], object] | None = None
    """The same, if the hazard is one of Gymnasium's own, and so is known for any reward."""
    notes: tuple[str, ...] = ()
    """What its reader found suspicious, such as a name that matches no state."""
    extraction: Extraction | None = None

    def __post_init__(self) -> None:
        for array in [*vars(self).values(), *vars(self.layout).values()]:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @property
    def states(self) -> int:
        """The number of states, terminal and hidden ones included."""
        return len(self.unsafe)

    @property
    def choices(self) -> int:
        """The number of state-action pairs."""
        return len(self.branch_start) - 1

    @property
    def transitions(self) -> int:
        """The number of branches."""
        return len(self.target)

    @property
    def graph(self) -> Graph:
        """The edges, for a kernel."""
        return Graph(self.states, self.layout.choice_start, self.branch_start, self.target)

    @property
    def branch_weights(self) -> BranchWeights:
        """The weights, for a kernel."""
        return BranchWeights.of(self.weight, self.weights, self.uncertainty)

    @cached_property
    def intervals(self) -> Uncertainty:
        """The uncertainty, or else the known probabilities as intervals of one point."""
        return self.uncertainty or Uncertainty.of(self.weight, self.weight, self.weights)

    @property
    def initial_states(self) -> list[Hashable]:
        """The names of the initial states."""
        return [self.layout.states[index] for index in self.initial.tolist()]

    @property
    def warnings(self) -> list[str]:
        """What is probably a mistake in the specification."""
        asked, found = self.specification, list(self.notes)
        if asked.unsafe is not None and not self.unsafe.any():
            found.append(f"no reachable state is unsafe ({asked.unsafe}), so any shield is vacuous. Is that a typo?")
        if self.goal is not None and not self.goal.any() and self.goal_steps is None:
            found.append(f"no reachable safe state is a goal ({asked.goal}). Is that a typo?")
        return found

    def counts(self) -> dict[str, int]:
        """The size of the model."""
        return {"states": self.listed().states, "choices": self.choices, "transitions": self.transitions}

    @override
    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {what}" for what, n in self.counts().items())
        return f"<MDP {self.specification.source}: {counts}{self.specification.caveat}>"

    @property
    def fully_observed(self) -> MDP:
        """Itself, as a `POMDP` has the model of an agent that sees the state."""
        return self

    @property
    def is_listed(self) -> bool:
        """Whether its states have been listed. Those of a vast PRISM model are not, until something needs them."""
        return True

    def listed(self) -> MDP:
        """The same model, once all its states are listed."""
        return self

    def require_unsafe(self) -> None:
        """Refuse a model in which nothing was named unsafe."""
        if self.specification.unsafe is None:
            raise InputError(f"{self.specification.source}: nothing is named unsafe; load the model with unsafe=...")

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing besides these fields, such as a monitor."""
        return len(fields(self)) == len(fields(MDP))

    def scope(self, lead: str) -> str:
        """`lead`, and the probabilities that a guarantee covers, in words. It is empty if they are known."""
        return f"{lead} {self.uncertainty}" if self.uncertainty else ""

    def caveats(self, *nominal: str) -> dict[str, Any]:
        """For JSON: what is uncertain, and which keys are only nominal. It is empty if the probabilities are known."""
        given = self.uncertainty
        if given is None:
            return {}
        modes = list(given.modes) if len(given.modes) > 1 else None
        uncertainty = {"intervals": given.has_intervals, "modes": modes, "nominal": list(nominal)}
        return {"uncertainty": uncertainty, **self.specification.confidence_json()}

    def require_steady_edges(self, task: str) -> None:
        """Refuse a model in which nature can take a transition away."""
        if self.uncertainty and self.uncertainty.edges_vanish:
            cause = "needs every transition to have a positive lower bound, in every mode"
            raise InputError(f"{self.specification.source}: {task} {cause}")

    def require_known(self, task: str) -> None:
        """Refuse a model with intervals or modes."""
        if self.uncertainty is not None:
            raise InputError(f"{self.specification.source}: {task} needs known probabilities, not intervals or modes")

    def require_goal(self) -> Mask:
        """The goal states. A model in which nothing was named the goal is refused."""
        if self.goal is None:
            raise InputError(f"{self.specification.source}: nothing is named the goal; give --goal")
        return self.goal

    def goal_branches(self) -> Mask:
        """Whether each branch reaches the goal."""
        scores = np.zeros(self.transitions, bool) if self.goal is None else self.goal[self.target]
        return scores if self.goal_steps is None else scores | self.goal_steps

    def branches(self, choice: int) -> range:
        """The branches of a choice."""
        return range(self.branch_start[choice], self.branch_start[choice + 1])

    def distribution(self, choice: int) -> dict[int, Fraction]:
        """The exact probability of each successor of a choice; with uncertainty, the nominal one."""
        weights = {int(self.target[b]): self.weights[int(self.weight[b])] for b in self.branches(choice)}
        total = sum(weights.values())
        return {target: weight / total for target, weight in weights.items()}

    def greatest_mean(self, choice: int, values: Sequence[Fraction]) -> Fraction:
        """The exact mean of a value for each of a choice's branches; with uncertainty, the greatest."""
        if self.uncertainty:
            return self.uncertainty.worst(self.branches(choice), values)[0]
        return sum(map(mul, self.distribution(choice).values(), values), Fraction())

    def probabilities(self) -> Floats:
        """The probability of each branch, in doubles; with uncertainty, the nominal one."""
        return shares(self.listed().branch_start, self.weights.nearest[self.weight])

    def actions(self, state: object) -> tuple[Hashable, ...]:
        """The actions of a state, by name."""
        return tuple(map(self.layout.action_name, self.layout.choices(self.layout.state_index(state))))

    def successors(self, state: object, action: object) -> dict[Hashable, Fraction]:
        """The exact probability of each successor, by name; with uncertainty, the nominal one."""
        choice = self.layout.choice_index(self.layout.state_index(state), action)
        return {self.layout.states[target]: p for target, p in self.distribution(choice).items()}

    def successor_intervals(
        self, state: object, action: object, mode: int = 0
    ) -> dict[Hashable, tuple[Fraction, Fraction]]:
        """The exact interval of each successor in one mode, by name."""
        branches = self.branches(self.listed().layout.choice_index(self.layout.state_index(state), action))
        if mode not in range(len(self.intervals.modes)):
            raise InputError(f"the modes are 0 to {len(self.intervals.modes) - 1}, not {mode!r}")
        names = (self.layout.states[target] for target in self.target[branches].tolist())
        return dict(zip(names, self.intervals.bounds(mode, branches), strict=True))

    def rewards(self, name: str | None = None) -> Floats:
        """The reward of each branch, under the named reward structure or the first. With none, rewards are 0."""
        if name is None and not self.listed().reward_sources:
            return np.zeros(self.transitions)
        if name is not None and name not in self.listed().reward_sources:
            raise InputError(f"no rewards named {name!r}; the model has {list(self.reward_sources) or 'none'}")
        return self.reward_sources[next(iter(self.reward_sources)) if name is None else name]()

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the names, the transitions with any intervals and modes, and the unsafe and initial states."""
        import hashlib

        names, arrays = self.layout.stored()
        given = self.uncertainty
        table, codes = (given.values, [given.low, given.high]) if given else (self.weights, [self.weight])
        wide = [(i, *map(hex, table.ratio(i))) for i in sorted(table.wide)]
        digest = hashlib.sha256(canonical([names, wide]))
        structure = *arrays.values(), self.branch_start, self.target, *(array.ravel() for array in codes)
        for array in *structure, table.numerator, table.denominator, self.unsafe, self.initial:
            digest.update(canonical([array.dtype.str, len(array)]))
            digest.update(array.data)
        return digest.hexdigest()


def only_loops(mdp: MDP) -> Mask:
    """The states whose every branch leads back to them."""
    start = mdp.branch_start[mdp.layout.choice_start]
    return ~row_any(start, mdp.target != owners(start))
