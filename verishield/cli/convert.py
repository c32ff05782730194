"""`verishield convert`."""

import argparse

from verishield.api.saving import write_model
from verishield.cli.models import add_model_arguments, check_output, load_model
from verishield.cli.outcome import Outcome
from verishield.formats.exchange.catalogue import DIALECTS, check_name
lazy from verishield.kinds.dispatch import synthesise
lazy from verishield.shields.storage import load_shield


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser, timed=False)
    parser.add_argument("output", metavar="OUT", help="a .csv, .tsv, .parquet, .json, .npz, .drn, .umb or .tra file")
    under = parser.add_mutually_exclusive_group().add_argument
    under("--shield", metavar="FILE", help="write only the actions that this sure shield allows")
    under("--shielded", action="store_true", help="likewise, for the model's own sure shield")
    parser.add_argument("--dialect", choices=DIALECTS, help="whose .tra and .lab files to write (default: prism)")


def run(options: argparse.Namespace) -> Outcome:
    """Without --unsafe or a shield, a model is converted whole."""
    check_name(options.output, options.dialect)
    check_output(options.output, options.model, options.shield)
    mdp, shield = load_model(options, cut_off=options.shielded or options.shield is not None), None
    if options.shield is not None:
        shield = load_shield(options.shield, mdp)
    elif options.shielded:
        shield = synthesise(mdp)
    saved = write_model(mdp, options.output, shield, options.dialect)
    return Outcome(saved.to_json(), [f"wrote {saved}"], warnings=[*mdp.warnings, *saved.notes])
