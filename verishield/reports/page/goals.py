"""What a shield leaves of the goal. None of it is certified."""

from dataclasses import dataclass, field

import numpy as np

from verishield.io.numerals import text_above, text_below
from verishield.reports.page.charts import Chart, goal_chart
from verishield.reports.page.findings import Findings
from verishield.reports.page.masks import spread
from verishield.reports.page.wording import uncertainty_of
from verishield.shields.belief import BeliefShield
from verishield.shields.budget import BudgetShield

CUT_OFF = "The shield cuts off the goal: under it, no way to reach the goal was found."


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
    curve, said = found.curve, _of_shield(found) if found.sound else []
    if curve is None:
        return Goal(said)
    if curve.ceiling[-1] - curve.reached[0] < 1e-6:
        least, reached = text_above(curve.risks[0]), text_below(curve.reached[0])
        flat = f"At the least risk, {least}, some policy reaches the goal with probability {reached}."
        return Goal([*said, f"{flat} More risk gains nothing."])
    best = getattr(found.shield, "best_goal", None) if found.standing.status == 0 else None
    own = None if best is None else (float(getattr(found.shield, "risk", 0)), best)
    places = spread(np.arange(len(curve.risks)), 6).tolist()
    rows = [(text_above(curve.risks[i], 4), text_below(curve.reached[i], 4)) for i in places]
    return Goal(said, goal_chart(curve, own), rows)


def _of_shield(found: Findings) -> list[str]:
    shield = found.shield
    if isinstance(shield, BeliefShield):
        reachable = shield.goal_reachable
        return [] if reachable is None else ["Under this shield, the goal can be reached." if reachable else CUT_OFF]
    if (best := getattr(shield, "best_goal", None)) is None:
        return []
    reaches = f"Under this shield, some agent reaches the goal with probability at least {text_below(best)}."
    said = [reaches if best else CUT_OFF]
    if isinstance(shield, BudgetShield):
        if shield.best_goal_possible is not None:
            said.append(f"No policy of this risk does better than {text_above(shield.best_goal_possible)}.")
        if not shield.lottery and (drawn := shield.best_goal_lottery or 0) > 1.1 * best + 1e-9:
            said.append(f"With a lottery for the budget, the shield would reach {text_below(drawn)}.")
    nominal = "That is for the nominal probabilities only. Others that the model allows may do worse."
    return said + [nominal] * (uncertainty_of(found.model) is not None)
