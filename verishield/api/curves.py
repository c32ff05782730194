"""`learning_curves`: one learner, with and without the shield, over several seeds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

import gymnasium
import numpy as np
lazy from matplotlib.figure import Figure

from verishield.errors import InputError
from verishield.gym.gate import Transition
from verishield.gym.wrapper import ShieldWrapper
from verishield.model.arrays import Floats, Ints
from verishield.resources import progress
from verishield.resources.files import StrPath
from verishield.simulation.spreading import executor_for, spread
lazy from verishield.plots.curves import plot_curves
lazy from verishield.plots.figures import image_format

POINTS, RECENT = 200, 0.1
"""A curve has up to so many points. A return is the mean over the episodes that ended in this share of all steps."""
ARMS = {"with the shield": True, "without": False}


@dataclass(frozen=True, eq=False)
class Curves:
    """Each array has a row for each seed, and a column for each of `steps`. A return is NaN before any episode ends."""

    source: str
    unsafe: str
    seeds: tuple[int, ...]
    steps: Ints
    returns: dict[str, Floats]
    violations: dict[str, Floats]
    """Both are by "with the shield" and "without". Returns are the environment's own, without any `penalty`."""

    def plot(self, path: StrPath | None = None) -> Figure:
        """Both against steps, with the mean and the range over the seeds. `path` ends in .png, .svg or .pdf."""
        title = f"{self.source}, {len(self.seeds)} seed{'s' * (len(self.seeds) > 1)} (unsafe: {self.unsafe:.80})"
        return plot_curves(title, self.steps, self.returns, self.violations, path)

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON data, with null for NaN."""
        curves = {
            key: {
                arm: np.where(np.isnan(rows), np.array(None), rows).tolist() for arm, rows in getattr(self, key).items()
            }
            for key in ("returns", "violations")
        }
        return {
            "source": self.source,
            "unsafe": self.unsafe,
            "seeds": list(self.seeds),
            "steps": self.steps.tolist(),
        } | curves

    @override
    def __repr__(self) -> str:
        ends = (
            f"{arm}, {self.violations[arm][:, -1].mean():,.1f} violations "
            f"and a return of {self.returns[arm][:, -1].mean():.3g}"
            for arm in ARMS
        )
        return f"<Curves of {self.source}, as means after {self.steps[-1]:,} steps: {'; '.join(ends)}>"


@dataclass
class _Record:
    """One run. The lists have the step at which each thing happened."""

    steps: int = 0
    violations: list[int] = field(default_factory=list)
    endings: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: ShieldWrapper, seed: int) -> None:
        super().__init__(env)
        self.record, self._penalty, self._paid = _Record(), env.rules.penalty, 0.0
        self._seed: int | None = seed
        self.action_masks = env.action_masks
        self.action_space.seed(seed)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        seed, self._seed, self._paid = self._seed if seed is None else seed, None, 0.0
        return self.env.reset(seed=seed, options=options)

    @override
    def step(self, action: Any) -> Transition:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        if "unsafe" not in info:
            raise InputError('this shield cannot see the state, so the environment must give info["unsafe"]')
        record = self.record
        record.steps, self._paid = record.steps + 1, self._paid + float(reward) + self._penalty * info["intervened"]
        record.violations += [record.steps] * bool(info["unsafe"])
        if terminated or truncated:
            record.endings.append(record.steps)
            record.returns.append(self._paid)
        return result


def _run(first: ShieldWrapper, make: Any, train: Any, runs: list[tuple[int, bool]], number: int) -> _Record:
    seed, enforce = runs[number]
    with _Recorder(first.around(make(), enforce), seed) as env:
        train(env, seed)
    return env.record


def learning_curves(
    make: Callable[[], gymnasium.Env[Any, Any]],
    train: Callable[[gymnasium.Env[Any, Any], int], object],
    *,
    seeds: int | Iterable[int] = 5,
    plot: StrPath | None = None,
    executor: Any = None,
    **options: Any,
) -> Curves:
    """Call `train(env, seed)` for each seed, under `ShieldWrapper(make(), **options)` and again with `enforce=False`.

    The first reset gets the seed, unless `train` gives one. The curves end where the shortest run does. `plot` names
    a file for the figure, and `executor` spreads the runs, as in `compare`.
    """
    listed = tuple(range(seeds) if isinstance(seeds, int) else map(int, seeds))
    if not listed or not callable(make) or not callable(train):
        raise InputError("give a function that makes the environment, one that trains in it, and at least one seed")
    if plot is not None:
        image_format(plot)
    runs, records = [(seed, enforce) for enforce in ARMS.values() for seed in listed], []
    with ShieldWrapper(make(), **options) as first, executor_for(executor) as pool, progress.shown():
        run, numbers = partial(_run, first, make, train, runs), range(len(runs))
        for record in map(run, numbers) if pool is None else spread(run, numbers, pool):
            records.append(record)
            progress.report("Training", len(records), len(runs))
    if not (last := min(record.steps for record in records)):
        raise InputError("train took no step in the environment that it was given")
    steps = np.unique(np.linspace(0, last, POINTS + 1).astype(np.int64))
    rows = {arm: records[place * len(listed) : (place + 1) * len(listed)] for place, arm in enumerate(ARMS)}
    curves = Curves(
        first.spec.id if first.spec else type(first.unwrapped).__name__,
        first.guarantee.unsafe,
        listed,
        steps,
        {arm: np.array([_recent(record, steps) for record in own]) for arm, own in rows.items()},
        {
            arm: np.array([np.searchsorted(r.violations, steps, "right") for r in own], float)
            for arm, own in rows.items()
        },
    )
    if plot is not None:
        curves.plot(plot)
    return curves


def _recent(record: _Record, steps: Ints) -> Floats:
    """Where no episode has ended lately, the last one counts."""
    end, sums = np.searchsorted(record.endings, steps, "right"), np.r_[0, np.cumsum(record.returns)]
    start = np.minimum(np.searchsorted(record.endings, steps - RECENT * steps[-1], "right"), np.maximum(end - 1, 0))
    means: Floats = np.divide(sums[end] - sums[start], end - start, out=np.full(len(steps), np.nan), where=end > 0)
    return means
