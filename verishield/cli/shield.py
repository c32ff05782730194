"""`verishield shield`."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from verishield.api.sure import ENGINES
from verishield.api.synthesis import synthesise
from verishield.cli.conditions import add_condition_arguments, conditions_of, conflict_outcome, constrained_summary
from verishield.cli.models import (
    add_model_arguments,
    check_output,
    check_plot,
    checked,
    count,
    describe,
    limits_of,
    load_model,
    robustness,
)
from verishield.cli.outcome import Grid, Outcome
from verishield.errors import InfeasibleError, InputError
from verishield.io.numerals import text_below
from verishield.model.names import plain
from verishield.model.rationals import probability
from verishield.shields.constrained import ConflictError, ConstrainedShield
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.suffixes import check_name
from verishield.shields.sure import SureShield

if TYPE_CHECKING:
    from verishield.shields.symbolic import SymbolicShield

SHOWN = 80
"""Of a symbolic shield, only this many lines are printed."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_synthesis_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write x.shield, a table x.csv, or formulas as x.prism, x.smt2 or x.py")
    add("--plot", metavar="FILE", help="plot the best probability of the goal against risk")


def add_synthesis_arguments(parser: argparse.ArgumentParser) -> None:
    """The model, and which shield to make for it."""
    add_model_arguments(parser)
    add_condition_arguments(parser, solving=True)
    add = parser.add_argument
    add("--engine", choices=ENGINES, default="auto", help="auto picks graph, or symbolic for a model too large to list")
    add("--why", nargs="+", metavar=("STATE", "ACTION"), help="show why actions are blocked in a state")
    add("--no-check", action="store_true", help="skip the independent checker")
    add = parser.add_argument_group("other kinds of shield").add_argument
    add("--risk", metavar="D", help="keep every agent's probability of being unsafe at most D")
    add("--lottery", action="store_true", help="draw each episode's budget, with mean at most D")
    add("--horizon", type=count, metavar="T", help="episodes end after T steps")
    add("--reach-avoid", action="store_true", help="also keep the goal reachable with probability 1")


def synthesis_of(options: argparse.Namespace) -> dict[str, Any]:
    """Which shield is asked for, as keywords of `synthesise`."""
    keys = "engine", "risk", "lottery", "horizon", "reach_avoid", "objective"
    return {key: getattr(options, key) for key in keys} | conditions_of(options)


def run(options: argparse.Namespace) -> Outcome:
    """Exit status 1 says that some initial state has no shield."""
    _check_options(options)
    mdp = load_model(options, lazy=True)
    if options.plot:
        mdp.require_goal()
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
    if options.plot:
        from verishield.api.risk import goal_curve

        goal_curve(mdp, options.horizon, **effort).plot(options.plot, shield if "risk" in data else None)
    text += [f"Wrote {path}." for path in (options.output, options.plot) if path]
    return Outcome(data, text, int(not data.get("feasible", shield.initial_winning)), mdp.warnings)


def _check_options(options: argparse.Namespace) -> None:
    """Refuse before any work what would fail after it."""
    check_output(options.output, options.model)
    if options.output is not None:
        check_name(options.output)
    check_plot(options.plot, options.model, options.output)
    if options.risk is not None:
        probability("the risk", options.risk)
    if options.why and (options.risk is not None or options.horizon is not None or options.reach_avoid):
        raise InputError("--why explains the sure shield; for each action's risk, use: verishield risk --state STATE")


def _describe(shield: Any, options: argparse.Namespace, data: dict[str, Any]) -> Sequence[str | Grid]:
    """What to say of a shield. What is worked out on the way goes into `data` too."""
    if data.get("kind") == "belief":
        from verishield.cli.beliefs import describe_beliefs

        return describe_beliefs(shield, options.why, data)
    if isinstance(shield, ReachAvoidShield):
        return _describe_reach_avoid(shield)
    text: list[str | Grid]
    if data.get("engine") == "symbolic":
        text = [*_symbolic_summary(shield)]
    elif isinstance(shield, SureShield):
        text = [*(constrained_summary(shield) if isinstance(shield, ConstrainedShield) else _summary(shield))]
    else:
        from verishield.cli.budgets import describe_budget

        return describe_budget(shield)
    if path := shield.why_not_initial():
        data["counterexample"] = path.to_json()
        where = _losing(shield) if isinstance(shield, SureShield) else f"the initial state {path[0].state}"
        text.append(f"NO SHIELD EXISTS from {where}; this one protects the winning region only.")
        text += ["Every policy can fail (verishield risk says how likely). The one that holds out longest:", str(path)]
    if isinstance(shield, SureShield) and shield.mdp.goal is not None:
        text.append(_goal(shield))
    if options.why:
        data["why"], lines = _explain(shield, options.why[0], options.why[1:])
        text += lines
    return text


def _losing(shield: SureShield | ReachAvoidShield) -> str:
    initial = shield.mdp.initial
    losing = np.count_nonzero(~shield.winning[initial])
    return "the initial state" if len(initial) == 1 else f"{losing:,} of the {len(initial):,} initial states"


def _describe_reach_avoid(shield: ReachAvoidShield) -> list[str]:
    text = [f"Reach-avoid region: {shield.winning_states:,} states.", f"Certificate: {checked(shield)}."]
    if not shield.initial_winning:
        return [*text, f"NO SHIELD EXISTS from {_losing(shield)}: the goal cannot be made sure without risk."]
    return text + [shield.promise()] * shield.verified


def _summary(shield: SureShield) -> list[str]:
    mdp = shield.mdp
    allowed, offered = np.count_nonzero(shield.permitted), np.diff(mdp.layout.choice_start).sum(where=shield.winning)
    return [
        f"Winning region: {shield.winning_states:,} states, in which {allowed:,} of {offered:,} choices are allowed.",
        *_guarantee(shield),
    ]


def _symbolic_summary(shield: "SymbolicShield") -> list[str]:
    lines = [line if len(line) < 500 else f"{line[:500]} ..." for line in str(shield).splitlines()]
    if len(lines) > SHOWN:
        lines[SHOWN:] = [f"... and {len(lines) - SHOWN:,} more lines; --json has them all, as does -o x.prism"]
    return [*lines, *_guarantee(shield)]


def _guarantee(shield: "SureShield | SymbolicShield") -> list[str]:
    return [
        f"Certificate of invariance and maximality ({shield.engine} engine): {checked(shield)}.",
        *[shield.promise()] * (shield.initial_winning and shield.verified),
        *robustness(shield.mdp) * (shield.initial_winning and shield.verified),
    ]


def _goal(shield: SureShield) -> str:
    if shield.best_goal is None:
        return "The best probability of the goal was not found within the time limit."
    if shield.best_goal == 0:
        return "THE SHIELD CUTS OFF THE GOAL: no agent can reach it without some risk. Try --risk D."
    nominal = " (nominal)" if shield.mdp.uncertainty else ""
    return f"Best probability of the goal under the shield: {text_below(shield.best_goal)}{nominal}."


def _explain(shield: SureShield, state: str, actions: list[str]) -> tuple[list[dict[str, object]], list[str]]:
    data: list[dict[str, object]] = []
    text = []
    for action in actions or shield.mdp.actions(state):
        path = shield.why(state, action)
        data.append({"action": plain(action), "allowed": path is None, "path": path and path.to_json()})
        verdict = (
            "allowed: it stays in the winning region." if path is None else f"blocked: it can lead to failure.\n{path}"
        )
        if path is not None and isinstance(shield, ConstrainedShield):
            cause, conditions, _ = shield.blame(state, action)
            data[-1]["conditions"] = [condition.to_json() for condition in conditions]
            verdict = f"blocked. {cause}" + f"\n{path}" * (len(path) > 1)
        text.append(f"In {state}, the action {action} is {verdict}")
    return data, text
