"""`verishield risk`."""

import argparse

from verishield.api.risk import risk
from verishield.cli.models import (
    add_model_arguments,
    check_output,
    checked,
    count,
    describe,
    limits_of,
    load_model,
    robustness,
)
from verishield.cli.outcome import Grid, Outcome
from verishield.io.numerals import text_above, text_below
from verishield.model.names import plain
from verishield.shields.risk import RiskBounds
from verishield.shields.suffixes import check_name
from verishield.synthesis.values.system import GAP


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("--horizon", type=count, metavar="T", help="count only steps 0 to T (default: for ever)")
    add("--exact", action="store_true", help="give the risk as a fraction")
    add("--gap", type=float, default=GAP, help="how far apart the bounds may be, relatively (default: %(default)g)")
    add("--state", metavar="STATE", help="also show the risk of each action in this state")
    add("-o", "--output", metavar="FILE", help="write the certificate (x.shield), or each action's bounds (x.csv)")
    add("--no-check", action="store_true", help="skip the independent checker")


def run(options: argparse.Namespace) -> Outcome:
    """Exit status 3 says that the bounds are sound, but not as close as was asked."""
    check_output(options.output, options.model)
    if options.output is not None:
        check_name(options.output)
    mdp = load_model(options)
    settings = {"exact": options.exact, "gap": options.gap, "check": not options.no_check}
    bounds = risk(mdp, options.horizon, time_limit=options.time_limit, limits=limits_of(options), **settings)
    data, settled = bounds.to_json(), bounds.converged and not (options.exact and bounds.exact is None)
    text: list[str | Grid] = [describe(mdp), *_describe(bounds)]
    if not settled:
        text.append("UNDECIDED: the gap did not close in time. The bounds hold; --time-limit allows longer.")
    if options.state:
        data["actions"], grid = _actions(bounds, options.state)
        text += ["", grid]
    if options.output:
        bounds.save(options.output)
        text.append(f"Wrote {options.output}.")
    return Outcome(data, text, 0 if settled else 3, mdp.warnings)


def _describe(bounds: RiskBounds) -> list[str]:
    """The least risk, and how far to trust it."""
    where = ", from the worst initial state," * (len(bounds.mdp.initial) > 1)
    return [
        f"The least probability of being {bounds.event()}{where} is {bounds}{bounds.mdp.specification.meaning}.",
        *robustness(bounds.mdp, "That is the worst case over"),
        f"{bounds.winning_states:,} states can be kept safe for ever.",
        f"Certificate of the bounds and of a safest policy: {checked(bounds)}.",
    ]


def _actions(bounds: RiskBounds, state: str) -> tuple[list[object], Grid]:
    rows = [(a, *bounds.of(state, a), a == bounds.safest(state)) for a in bounds.mdp.actions(state)]
    data: list[object] = [
        {"action": plain(a), "lower": low, "upper": high, "safest": best} for a, low, high, best in rows
    ]
    cells = [[str(a), text_below(low, 8), text_above(high, 8), "safest" * best] for a, low, high, best in rows]
    return data, Grid([f"action in {state}", "risk at least", "at most", ""], cells)
