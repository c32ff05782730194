"""Side conditions on the command line."""

import argparse
from typing import Any

from verishield.cli.models import describe
from verishield.cli.outcome import Outcome
from verishield.model.mdp import MDP
from verishield.shields.conflict import OBJECTIVES, ConflictError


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
