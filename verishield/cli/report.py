"""`verishield report`."""

import argparse
import hashlib
import os
from typing import Any

from verishield.api.reporting import EPISODES, check_page_name, report, undecided_report
from verishield.cli.models import check_output, count, limits_of, load_model, shield_file
from verishield.cli.outcome import Outcome
from verishield.cli.shield import add_synthesis_arguments, synthesis_of
from verishield.errors import UndecidedError
from verishield.model.pomdp import POMDP
from verishield.model.rationals import probability
from verishield.model.supports import support_of
from verishield.reports.page.render import Recipe
from verishield.reports.page.text import shell_line

_NOT_REPEATED = "model", "output", "no_check", "json", "traceback"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_synthesis_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE.html", help="the page to write")
    add("--shield", metavar="FILE", help="verify this .shield file or .csv table (default: synthesise one)")
    add("--episodes", type=count, default=EPISODES, metavar="N", help=f"for each simulation (default: {EPISODES:,})")
    add("--seed", type=int, default=0, metavar="S", help="default: 0")
    add("--full", action="store_true", help="keep the simulation and the goal's curve, however large the model")


def run(options: argparse.Namespace) -> Outcome:
    """The exit status is the claim's. Only bad input leaves no page."""
    check_page_name(options.output)
    check_output(options.output, options.model, options.shield)
    if options.risk is not None:
        probability("the risk", options.risk)
    changed = _changed(options)
    recipe = _recipe(options, changed)
    try:
        mdp = load_model(options, lazy=True)
    except UndecidedError as error:
        made = undecided_report(options.model, error, recipe)
    else:
        keywords = {name: value for name, value in synthesis_of(options).items() if name in changed}
        keywords |= {name: getattr(options, name) for name in ("episodes", "seed", "full", "time_limit")}
        why = options.why or []
        why = [support_of(why[0]), *why[1:]] if why and isinstance(mdp, POMDP) else why
        keywords |= {"why": why, "check": not options.no_check, "limits": limits_of(options)}
        made = report(mdp, shield_file(options), recipe=recipe, **keywords)
    made.save(options.output)
    data, found = made.to_json() | {"output": options.output}, made.findings
    return Outcome(data, [str(made), f"Wrote {options.output}."], found.standing.status, found.warnings)


def _changed(options: argparse.Namespace) -> dict[str, Any]:
    """The options that differ from their defaults."""
    parser = argparse.ArgumentParser()
    configure(parser)
    return {name: value for name, value in vars(options).items() if value != parser.get_default(name)}


def _recipe(options: argparse.Namespace, changed: dict[str, Any]) -> Recipe:
    """This command again, with the checker on, and with another page so that the two can be compared."""
    page = f"{os.path.splitext(os.path.basename(options.output))[0]}-again.html"
    words = ["verishield", "report", _as_operand(options.model)]
    for name, value in changed.items():
        if name not in _NOT_REPEATED:
            words += _words(f"--{name.replace('_', '-')}", value)
    inputs = [name for name in (options.model, *options.mode, options.shield) if name and os.path.isfile(name)]
    digests = [(name, _digest(name)) for name in inputs if os.access(name, os.R_OK)]
    return Recipe("shell", shell_line([*words, "-o", _as_operand(page)]), digests)


def _words(flag: str, value: Any) -> list[str]:
    if value is True:
        return [flag]
    if flag == "--cells" and isinstance(value, list):
        return [flag, ",".join(map(str, value))]
    if flag == "--why" and len(value) > 1:
        return [flag, *value]
    texts = map(str, value if isinstance(value, list) else [value])
    return [word for text in texts for word in ([f"{flag}={text}"] if text.startswith("-") else [flag, text])]


def _as_operand(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _digest(path: str) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
