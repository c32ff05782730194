"""`verishield learn`."""

import argparse
from typing import Any

from verishield.api.learning import DELTA, HORIZON, Study, study_log
from verishield.api.risk import risk
from verishield.api.saving import write_model
from verishield.cli.models import add_model_arguments, check_output, checked, count, describe, limits_of, load_model
from verishield.cli.outcome import Grid, Outcome
from verishield.errors import InputError
from verishield.formats.exchange.catalogue import check_name
from verishield.io.numerals import text_below
from verishield.model.rationals import probability
from verishield.shields.suffixes import is_table

_SHOWN = 8


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser, metavar="LOG", what="a table with the columns state, action and next_state")
    add = parser.add_argument
    add("--delta", default=str(DELTA), metavar="X", help="the chance that the model is wrong (default: %(default)s)")
    add("--support", metavar="MODEL", help="a table or a model that has every possible transition")
    add("--tried-only", action="store_true", help="leave out actions that were never tried in a state")
    add("--horizon", type=count, default=HORIZON, metavar="T", help="steps in the guarantee (default: %(default)s)")
    add("--risk", metavar="D", help="exit with status 1 unless the log is enough for a shield of this risk")
    add("-o", "--output", metavar="FILE", help="write the model, with its confidence")


def run(options: argparse.Namespace) -> Outcome:
    """Learn, and bound the least risk that a shield can guarantee."""
    check_output(options.output, options.model, options.support)
    if options.output:
        check_name(options.output, None)
    wanted = None if options.risk is None else probability("the risk", options.risk)
    study = _study(options)
    mdp, data = study.mdp, study.to_json()
    notes = write_model(mdp, options.output, None, None).notes if options.output else ()
    bounds = risk(mdp, options.horizon, time_limit=options.time_limit, limits=limits_of(options))
    costly, untried = study.needs(options.horizon, _SHOWN)
    low, high = bounds.enclosure
    guarantee = mdp.specification.guarantee(high if wanted is None else max(high, wanted), options.horizon)
    data |= {**bounds.to_json(), "guarantee": guarantee}
    data |= {"more_data": [need.to_json() for need in costly], "never_tried": [need.to_json() for need in untried]}
    text: list[str | Grid] = [
        describe(mdp),
        f"Learned from {data['steps']:,} steps: {data['tried_pairs']:,} state-action pairs were tried, "
        f"and {data['untried_pairs']:,} were not.",
        "Only the support's transitions are taken to be possible."
        if options.support
        else "Whatever the log never showed counts as unsafe; --support can rule it out.",
        f"A shield can guarantee {guarantee}{mdp.specification.meaning}."
        if high < 1
        else "THE LOG IS TOO THIN for a shield to guarantee anything.",
        study.starts_text,
        f"Certificate: {checked(bounds)}.",
    ]
    status = 0 if wanted is None or high <= wanted else 1 if wanted < low else 3
    if wanted is not None and status:
        text.append(f"The risk {text_below(wanted)} is {'NOT MET' if status == 1 else 'UNDECIDED'} on this log.")
    if costly:
        rows = [[str(n.state), str(n.action), f"{n.tries:,}", f"{n.uses:.3g}", f"{n.share:.0%}"] for n in costly]
        header = ["state", "action", "tried", "uses an episode", "share of the uncertainty"]
        text += ["", "More data would help most here:", Grid(header, rows)]
    if untried:
        text.append("Never tried, on the likely route: " + "; ".join(f"{n.action} in {n.state}" for n in untried) + ".")
    text += [f"Wrote {options.output}."] * bool(options.output)
    return Outcome(data, text, status, [*study.warnings, *notes])


def _study(options: argparse.Namespace) -> Study:
    if options.spec is not None:
        raise InputError("learn the model first, and give --spec when you shield it")
    given: dict[str, Any] = {"tried_only": options.tried_only, "limits": limits_of(options)}
    given["only_unsafe"] = options.only_unsafe
    if options.support is not None and not is_table(options.support):
        given["support"] = load_model(argparse.Namespace(**vars(options) | {"model": options.support}))
    elif options.const:
        raise InputError("--const is for a --support that is a PRISM program or gym:ID")
    else:
        given |= {role: getattr(options, role) for role in ("support", "unsafe", "goal", "terminal", "initial")}
    return study_log(options.model, options.delta, **given)
