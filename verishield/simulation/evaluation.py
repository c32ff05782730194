"""What an agent did in a real environment, beside what is guaranteed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, override

lazy from matplotlib.figure import Figure

from verishield.model.arrays import Ints
from verishield.resources.files import StrPath
from verishield.simulation.comparison import Row, aligned, contradictions
from verishield.simulation.episodes import measured
lazy from verishield.plots.survival import plot_bands

HEADER = "shield", "guarantee", "empirical", "99% interval", "reached the goal", "mean return", "replaced", "off model"


@dataclass(frozen=True)
class EvaluationRow(Row):
    """`mode` is "enforced" or "mixture". `replaced` is a share of the steps, and `mismatches` counts episodes."""

    mode: str
    goal: float
    mean_return: float
    replaced: float
    mismatches: int

    @override
    def cells(self) -> list[str]:
        beta, _, _, guarantee, _, empirical, interval = super().cells()
        figures = (f"{figure:.6g}" for figure in (self.goal, self.mean_return, self.replaced))
        mode = self.mode if self.mode == "enforced" else f"beta = {beta}"
        return [mode, "void" if self.mismatches else guarantee, empirical, interval, *figures, f"{self.mismatches:,}"]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `compare` for an environment. A row in which it left the model has bounds of 0."""

    source: str
    policy: str
    horizon: int
    episodes: int
    seed: int
    rows: Sequence[EvaluationRow]
    survivors: Sequence[Ints]
    unsafe: str
    """What counts as unsafe in the shield's model. So do the environment's own hazards, and unexplained steps."""
    assumptions: Sequence[str]
    """What the guarantee rests on that could not be checked."""
    notes: Sequence[str] = ()
    header = HEADER

    @property
    def contradicted(self) -> list[float]:
        """The β of each row with too few survivors for its guarantee: the model's probabilities are then wrong."""
        return contradictions(self.rows, self.episodes)

    def plot(self, path: StrPath | None = None) -> Figure:
        """Survival against time, as a matplotlib figure. It is also saved, if a path is given."""
        pairs = zip(self.rows, self.survivors, strict=True)
        rows = [measured(row.cells()[0], survivors, self.episodes, 400) for row, survivors in pairs]
        guarantees = {f"guarantee: {row.cells()[0]}": row.worst_case for row in self.rows if not row.mismatches}
        return plot_bands(f"{self.source}, base policy {self.policy}", rows, guarantees, path)

    def to_json(self) -> dict[str, Any]:
        """The settings and the rows."""
        data = {key: getattr(self, key) for key in ("source", "policy", "horizon", "episodes", "seed", "contradicted")}
        data |= {"unsafe": self.unsafe, "assumptions": list(self.assumptions)}
        return {**data, "rows": [asdict(row) for row in self.rows]}

    def summary(self) -> list[str]:
        """What the table is of."""
        title = f"P(safe for {self.horizon:,} steps) in {self.source}, over {self.episodes:,} episodes of {self.policy}"
        return [f"{title} (unsafe: {self.unsafe}).", *self.notes]

    @override
    def __repr__(self) -> str:
        warning = ["THE EPISODES CONTRADICT THE GUARANTEE: the model is not this environment."] * bool(
            self.contradicted
        )
        notes = [f"It is assumed that {assumption}." for assumption in self.assumptions]
        return "\n".join([*self.summary(), aligned([HEADER, *(row.cells() for row in self.rows)]), *notes, *warning])
