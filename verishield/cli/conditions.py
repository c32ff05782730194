"""Side conditions on the command line."""

import argparse
from typing import Any

from verishield.cli.models import describe
from verishield.cli.outcome import Grid, Outcome
from verishield.model.mdp import MDP
from verishield.shields.constrained import OBJECTIVES, ConflictError, ConstrainedShield

SHOWN = 20


def add_condition_arguments(parser: argparse.ArgumentParser, solving: bool) -> None:
    """Each condition may be given several times."""
    add = parser.add_argument_group("side conditions").add_argument
    add("--observe", action="append", metavar="x,y", help="decide alike wherever these variables or expressions agree")
    add("--never-block", action="append", metavar="ACTIONS", help="allow these wherever they are offered")
    add("--keep-reachable", action="append", metavar="EXPR", help="let an agent reach a state like this")
    if solving:
        text = "most (default): the most state-action pairs; maximal: none can be added, which is quicker"
        add("--objective", choices=OBJECTIVES, default="most", help=text)


def conditions_of(options: argparse.Namespace) -> dict[str, Any]:
    """As keywords of `synthesise` and `verify`."""
    return {name: getattr(options, name) for name in ("observe", "never_block", "keep_reachable")}


def conflict_outcome(mdp: MDP, conflict: ConflictError) -> Outcome:
    """There is no shield, and nothing is written."""
    data = {**mdp.counts(), "winning_states": 0, "initial_winning": False, "engine": "maxsmt", "verified": False}
    return Outcome(data | conflict.to_json(), [describe(mdp), f"NO SHIELD EXISTS: {conflict}"], 1, mdp.warnings)


def constrained_summary(shield: ConstrainedShield) -> list[str | Grid]:
    """What was found, and what of that was checked."""
    better = "has more" if shield.objective == "most" else "has these and more"
    checked = "accepted by the independent checker" if shield.verified else "NOT CHECKED"
    text: list[str | Grid] = [
        f"The shield lets an agent reach {shield.winning_states:,} states and {shield.pairs:,} state-action pairs. "
        f"No shield that meets the conditions {better}.",
        f"Invariance and the side conditions: {checked}.",
        *[shield.promise()] * shield.verified,
    ]
    if shield.conditions.observations is not None:
        rows = [(str(seen), ", ".join(map(str, actions))) for seen, actions in shield.decisions().items()]
        text.append(Grid(("observation", "allowed"), rows[:SHOWN]))
        text += [f"... and {len(rows) - SHOWN:,} more, which --json lists."] * (len(rows) > SHOWN)
    return text
