"""What a shield leaves of the goal. None of it is certified."""

from dataclasses import dataclass, field

import numpy as np

from verishield.io.numerals import text_above, text_below
from verishield.reports.page.charts import Chart, goal_chart
from verishield.reports.page.findings import Findings
from verishield.reports.page.masks import spread
from verishield.shields.base import CUT_OFF


@dataclass(frozen=True)
class Goal:
    """Each row is a risk, and a probability of the goal that some policy reaches with it."""

    said: list[str]
    chart: Chart | None = None
    rows: list[tuple[str, str]] = field(default_factory=list)

    @property
    def cut_off(self) -> bool:
        """Whether the first sentence belongs beside the verdict."""
        return CUT_OFF in self.said


def goal_of(found: Findings) -> Goal:
    """A flat curve becomes a sentence."""
    curve, said = found.curve, found.shield.goal_words() if found.sound else []
    if curve is None:
        return Goal(said)
    if curve.ceiling[-1] - curve.reached[0] < 1e-6:
        least, reached = text_above(curve.risks[0]), text_below(curve.reached[0])
        flat = f"At the least risk, {least}, some policy reaches the goal with probability {reached}."
        return Goal([*said, f"{flat} More risk gains nothing."])
    best = getattr(found.shield, "best_goal", None) if found.standing.status == 0 else None
    own = None if best is None else (float(found.shield.guarantee.risk or 0), best)
    places = spread(np.arange(len(curve.risks)), 6).tolist()
    rows = [(text_above(curve.risks[i], 4), text_below(curve.reached[i], 4)) for i in places]
    return Goal(said, goal_chart(curve, own), rows)
