"""`verishield audit`."""

import argparse

from verishield.api.auditing import audit
from verishield.cli.models import add_model_arguments, check_output, count, describe, limits_of, load_model
from verishield.cli.outcome import Outcome
from verishield.shields.suffixes import check_name


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser)
    add = parser.add_argument_group("what to audit (default: acting freely)").add_argument
    add("--mask", "--shield", metavar="FILE", help="a table of allowed pairs, or a shield without memory")
    add("--policy", metavar="FILE", help="a table of state, action and perhaps probability")
    add("--absolute", metavar="GAMMA", help="Tempest's rule: allow an action whose least risk is at most this")
    add("--relative", metavar="LAMBDA", help="Tempest's rule: allow one that keeps this share of the best safety")
    add = parser.add_argument
    add("--horizon", type=count, metavar="T", help="count only steps 0 to T (default: for ever)")
    add("--episodes", type=count, default=20_000, metavar="N", help="default: 20,000")
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    add("-o", "--output", metavar="FILE", help="write the mask, as x.csv")


def run(options: argparse.Namespace) -> Outcome:
    """An audit claims nothing, so its exit status is 0 whatever the risk, and 3 if that was not pinned down."""
    check_output(options.output, options.model, options.mask, options.policy)
    if options.output is not None:
        check_name(options.output)
    mdp = load_model(options)
    settings = {key: getattr(options, key) for key in ("policy", "absolute", "relative", "horizon", "episodes", "seed")}
    result = audit(mdp, options.mask, time_limit=options.time_limit, limits=limits_of(options), **settings)
    text = [describe(mdp), str(result)]
    if options.absolute or options.relative:
        text.append("A threshold does not bound an episode's risk. For a bound, use: verishield shield --risk D")
    if options.output:
        result.mask.save(options.output)
        text.append(f"Wrote {options.output}.")
    return Outcome(result.to_json(), text, 0 if result.converged else 3, mdp.warnings)
