"""What `verishield shield` says of a budget shield."""

from verishield.cli.models import checked, robustness
from verishield.io.numerals import text_above, text_below
from verishield.shields.budget import BudgetShield

_SHOWN = 4


def describe_budget(shield: BudgetShield) -> list[str]:
    """The guarantee, the lottery, and how much of the goal is left."""
    text = [f"The least risk is {shield.bounds}.", f"Certificate: {checked(shield)}."]
    if shield.verified:
        text += [shield.promise(), *robustness(shield.mdp)]
    if shield.lottery:
        starts = shield.distinct_starts()
        text.append("That holds over the lottery's draw, and not given it. An episode starts with:")
        for low, high, odds in starts[:_SHOWN]:
            drawn = f"the budget {text_above(high)} with probability {text_above(odds)}, and otherwise " * (odds > 0)
            text.append(f"  {drawn}the budget {text_above(low)}")
        text += [f"  ... or one of {len(starts) - _SHOWN:,} more, by initial state"] * (len(starts) > _SHOWN)
    return text + (_goal(shield) if shield.mdp.goal is not None else [])


def _goal(shield: BudgetShield) -> list[str]:
    if shield.best_goal is None or shield.best_goal_lottery is None:
        return ["The best probability of the goal was not found within the time limit."]
    possible = shield.best_goal_possible
    rest = " (nominal)" if possible is None else f"; for any policy of this risk: {text_above(possible)}"
    text = [f"Best probability of the goal under the shield: {text_below(shield.best_goal)}{rest}."]
    if shield.best_goal == 0:
        text.append(
            "NO POLICY WAS FOUND THAT REACHES THE GOAL." if possible is None else "THE SHIELD CUTS OFF THE GOAL."
        )
    if not shield.lottery:
        much = shield.best_goal_lottery > 1.1 * shield.best_goal + 1e-9
        text.append(f"--lottery would {'DO MUCH BETTER, and ' * much}reach {text_below(shield.best_goal_lottery)}.")
    return text
