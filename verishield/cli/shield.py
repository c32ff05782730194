"""`verishield shield`."""

import argparse
import re
from typing import Any

from verishield.cli.conditions import add_condition_arguments, conditions_of, conflict_outcome
from verishield.cli.models import (
    add_model_arguments,
    check_output,
    check_plot,
    checked,
    count,
    describe,
    limits_of,
    load_model,
)
from verishield.cli.outcome import Outcome
from verishield.errors import InfeasibleError
from verishield.kinds.dispatch import synthesise
from verishield.kinds.sure import ENGINES
from verishield.model.names import plain
from verishield.model.rationals import probability
from verishield.model.system import System
from verishield.shields.base import Shield
from verishield.shields.conflict import ConflictError
from verishield.shields.paths import FAILS, Path
from verishield.shields.suffixes import check_name
lazy from verishield.api.risk import goal_curve

SHOWN = 80
"""Of a shield as text, only this many lines are printed."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_synthesis_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write x.shield, a table x.csv, or formulas as x.prism, x.smt2 or x.py")
    add("--plot", metavar="FILE", help="plot the best probability of the goal against risk, or a continuous region")


def add_synthesis_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, and which shield to make for it."""
    add_model_arguments(parser)
    add_condition_arguments(parser, solving=True)
    add = parser.add_argument
    add("--engine", choices=ENGINES, default="auto", help="auto picks graph, or symbolic for a model too large to list")
    add("--cells", type=_cells, metavar="400,400", help="of each variable of a continuous system (default: search)")
    add("--why", nargs="+", metavar=("STATE", "ACTION"), help="show why actions are blocked in a state")
    add("--no-check", action="store_true", help="skip the independent checker")
    add = parser.add_argument_group("other kinds of shield").add_argument
    add("--risk", metavar="D", help="keep every agent's probability of being unsafe at most D")
    add("--lottery", action="store_true", help="draw each episode's budget, with mean at most D")
    add("--horizon", type=count, metavar="T", help="episodes end after T steps")
    add("--reach-avoid", action="store_true", help="also keep the goal reachable with probability 1")


def _cells(text: str) -> int | list[int]:
    counts = list(map(count, re.split(r"\s*[,x]\s*", text.strip())))
    return counts[0] if len(counts) == 1 else counts


def synthesis_of(options: argparse.Namespace) -> dict[str, Any]:
    """Which shield is asked for, as keywords of `synthesise`."""
    keys = "engine", "cells", "risk", "lottery", "horizon", "reach_avoid", "objective"
    return {key: getattr(options, key) for key in keys} | conditions_of(options)


def run(options: argparse.Namespace) -> Outcome:
    """Exit status 1 says that some initial state has no shield."""
    _check_options(options)
    mdp = load_model(options, lazy=True)
    if options.plot and not isinstance(mdp, System):
        (mdp if mdp.specification.goal is None else mdp.listed()).require_goal()
    effort = {"time_limit": options.time_limit, "limits": limits_of(options)}
    try:
        shield = synthesise(mdp, check=not options.no_check, **synthesis_of(options), **effort)
    except ConflictError as conflict:
        return conflict_outcome(mdp, conflict)
    except InfeasibleError as error:
        data = error.bounds.to_json() | {"feasible": False, "initial_winning": False, "engine": options.engine}
        return Outcome(data, [describe(mdp), f"NO SHIELD EXISTS: {error}."], 1, mdp.warnings)
    data = shield.to_json()
    text = [describe(mdp), *_describe(shield, options, data)]
    if options.output:
        shield.save(options.output)
    if options.plot and isinstance(mdp, System):
        shield.plot(options.plot)
    elif options.plot:
        goal_curve(mdp, options.horizon, **effort).plot(options.plot, shield if "risk" in data else None)
    text += [f"Wrote {path}." for path in (options.output, options.plot) if path]
    return Outcome(data, text, int(not shield.guarantee.every_start), mdp.warnings)


def _check_options(options: argparse.Namespace) -> None:
    """Refuse before any work what would fail after it."""
    check_output(options.output, options.model)
    if options.output is not None:
        check_name(options.output)
    check_plot(options.plot, options.model, options.output)
    if options.risk is not None:
        probability("the risk", options.risk)


def _describe(shield: Shield, options: argparse.Namespace, data: dict[str, Any]) -> list[str]:
    """What to say of a shield. What is worked out on the way goes into `data` too."""
    lines = [line if len(line) < 500 else f"{line[:500]} ..." for line in shield.decision_lines()]
    lines[SHOWN:] = [f"... and {len(lines) - SHOWN:,} more lines, which --json has."] * (len(lines) > SHOWN)
    text = [
        *shield.summary(),
        *lines,
        f"Certificate of {shield.certifies} ({shield.engine} engine): {checked(shield)}.",
    ]
    if shield.guarantee.every_start:
        text += shield.guarantee.sentences() * shield.verified
    else:
        headline, lead = shield.losing_words()
        text.append(headline)
        if path := shield.why_not_initial():
            data["counterexample"] = path.to_json()
            text += [lead, str(path)]
    if shield.observed.specification.goal is not None:
        text += shield.goal_words() or [
            "The best probability of the goal was not found: that needs listed states, and time."
        ]
    if options.why:
        state, data["why"] = shield.read_state(options.why[0]), []
        for action in options.why[1:] or shield.actions(state):
            path = shield.why_at_start(state, action)
            data["why"].append({"action": plain(action), "allowed": path is None, **_reason(path)})
            blocked = "blocked: it can lead to failure.\n" if path and path.cause == FAILS else "blocked. "
            text.append(f"In {state}, the action {action} is {'allowed.' if path is None else f'{blocked}{path}'}")
    return text


def _reason(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {"path": None}
    return {"path": path.to_json(), "cause": path.cause, "conditions": [each.to_json() for each in path.conditions]}
