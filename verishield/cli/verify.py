"""`verishield verify`."""

import argparse

from verishield.api.verification import verify
from verishield.cli.conditions import add_condition_arguments, conditions_of
from verishield.cli.models import add_model_arguments, check_output, describe, load_model, shield_file
from verishield.cli.outcome import Outcome


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    add_condition_arguments(parser, solving=False)
    parser.add_argument("shield", nargs="?", metavar="SHIELD", help="a .shield file or .csv table (default: allow all)")
    parser.add_argument("--invariant", metavar="EXPR", help="instead, prove that this set is safe and can be kept")
    parser.add_argument("--z3", action="store_true", help="have z3 prove invariance too")
    parser.add_argument("--smtlib", metavar="FILE", help="write the invariance query, which is unsat if it holds")


def run(options: argparse.Namespace) -> Outcome:
    """Exit status 1 says that the shield does not hold."""
    check_output(options.smtlib, options.model, options.shield)
    mdp = load_model(options, lazy=True)
    options.shield = shield_file(options)
    verdict = verify(
        mdp,
        options.shield,
        invariant=options.invariant,
        z3=options.z3,
        smtlib=options.smtlib,
        time_limit=options.time_limit,
        **conditions_of(options),
    )
    unshielded = options.shield is None and options.invariant is None
    text = [describe(mdp), *["No shield is given, so every action is allowed."] * unshielded, str(verdict)]
    text += ["z3 agrees."] * ("z3" in verdict.parts) + [f"Wrote {options.smtlib}."] * bool(options.smtlib)
    data = {**verdict.to_json(), "unsafe": mdp.specification.unsafe, **mdp.specification.confidence_json()}
    return Outcome(data, text, int(not verdict.holds), mdp.warnings)
