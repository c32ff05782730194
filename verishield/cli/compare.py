"""`verishield compare`."""

import argparse
import re

from verishield.api.comparison import BETAS, compare
from verishield.cli.models import add_model_arguments, check_plot, count, describe, limits_of, load_model, shield_file
from verishield.cli.outcome import Grid, Outcome
from verishield.errors import InputError
from verishield.model.rationals import probability
from verishield.simulation.comparison import Comparison
from verishield.simulation.switching import RANDOM


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser, timed=False)
    add = parser.add_argument
    add("--shield", metavar="FILE", help="a .shield file or .csv table (default: synthesise one)")
    add("--policy", default="uniform", metavar="uniform|worst|best|FILE", help="the base policy (default: uniform)")
    add("--gamma", metavar="FILE", help="the shield's own policy, as a table (default: uniform on allowed actions)")
    add("--beta", metavar="0,0.5,1", help=f"how often the shield acts (default: {','.join(map(str, BETAS))})")
    add("--horizon", type=count, metavar="T", help="steps in an episode (default: the shield's, or 100)")
    add("--episodes", type=count, metavar="N", help="for each beta (default: 100,000, or 300 of a continuous system)")
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    add("--over", choices=["declared", "winning"], help="the set for alpha and sigma (default: winning, if it can be)")
    add("--switch", metavar="STEP:MODE,...", help="when modes change, or random (default: they take equal turns)")
    add("--target", metavar="0.99", help="also find the least beta that guarantees this probability")
    add("--scheduler", metavar="ADDRESS", help="simulate on this Dask cluster, with the same result")
    add("--plot", metavar="FILE", help="plot survival against time: .png, .svg or .pdf")


def _switching(text: str | None) -> object:
    if text is None or text == RANDOM:
        return text
    changes = [re.fullmatch(r"\s*(\d{1,15}):(.+)", item) for item in re.split(r",(?=\s*\d+:)", text)]
    switch = {int(change[1]): change[2].strip() for change in changes if change}
    if len(switch) < len(changes):
        raise InputError(f"--switch: expected {RANDOM}, or distinct steps with modes, as in 0:0,50:1; not {text!r:.60}")
    return switch


def run(options: argparse.Namespace) -> Outcome:
    """Exit status 1 says that the simulation contradicts a bound."""
    check_plot(options.plot, options.model, options.shield, options.policy, options.gamma)
    if options.target:
        probability("the target", options.target)
    mdp = load_model(options, lazy=True)
    settings = {key: getattr(options, key) for key in ("policy", "gamma", "horizon", "episodes", "seed", "over")}
    betas = None if options.beta is None else options.beta.split(",")
    result = compare(
        mdp,
        shield_file(options),
        betas=betas,
        executor=options.scheduler,
        switch=_switching(options.switch),
        limits=limits_of(options),
        **settings,
    )
    data = result.to_json()
    text: list[str | Grid] = [
        describe(mdp),
        *result.summary(),
        "",
        Grid(result.header, [row.cells() for row in result.rows]),
        "",
    ]
    text.append("Bounds hold for every base policy; what is computed or simulated is for this one.")
    if options.target:
        if not isinstance(result, Comparison):
            raise InputError(
                "--target is for Theorem 1's mixture on a finite model; a budget shield has its guarantee in --risk"
            )
        data["least_beta"] = least = result.least_beta(options.target)
        text.append(f"Least beta that guarantees {options.target}:")
        text += [
            f"  by the {name.replace('_', ' ')}: {'none does' if beta is None else beta}"
            for name, beta in least.items()
        ]
    if data["contradicted"]:
        text.append(f"THE SIMULATION CONTRADICTS THE BOUNDS at beta = {data['contradicted']}; please report it.")
    if options.plot:
        result.plot(options.plot)
        text.append(f"Wrote {options.plot}.")
    return Outcome(data, text, int(bool(data["contradicted"])), mdp.warnings)
