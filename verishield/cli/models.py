"""The arguments that every command with a MODEL shares."""

import argparse
import ast
import os
import re
from typing import override

from verishield.errors import InputError
from verishield.io.numerals import ungrouped
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.limits import Limits
lazy from verishield.api.loading import load
lazy from verishield.formats.cautions import quietly
lazy from verishield.model.mdp import MDP
lazy from verishield.model.system import System
lazy from verishield.plots.figures import image_format
lazy from verishield.shields.base import Certified

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def add_model_arguments(
    parser: argparse.ArgumentParser,
    timed: bool = True,
    metavar: str = "MODEL",
    what: str = "a PRISM or JANI file, .csv, .parquet, .drn, .umb, .tra, .json, .npz, .pomdp, or gym:ID",
) -> None:
    """MODEL, what it means, and the limits on it."""
    parser.add_argument("model", metavar=metavar, help=what)
    add = parser.add_argument_group("the model").add_argument
    add(
        "--const",
        action="append",
        default=[],
        metavar="N=3,p=0.5",
        help="PRISM constants, or gymnasium.make's keywords",
    )
    add("--unsafe", action=_Once, metavar="EXPR", help="a further hazard: a PRISM expression, a label, or state names")
    add("--only-unsafe", action="store_true", help='drop the source\'s own hazards, such as its label "unsafe"')
    add("--spec", action=_Once, metavar="RULE", help='a safety rule in LTL, such as \'G ("low" => F<=3 "charging")\'')
    add("--goal", action=_Once, metavar="EXPR", help='written as --unsafe is (default: "goal", if there is one)')
    add("--terminal", action=_Once, metavar="NAMES", help="states of a table in which the episode ends")
    add("--initial", action=_Once, metavar="NAMES", help="the initial states of a table")
    add("--columns", metavar="state=from,next_state=to", help="a table's own headings")
    add("--fully-observed", action="store_true", help="take a POMDP as though the agent saw its state")
    add("--epsilon", metavar="E", help="each probability may be off by up to E, differently at each step")
    add(
        "--mode",
        action="append",
        default=[],
        metavar="FILE|p=0.3",
        help="another file, or other constants, to which the model may switch at any step",
    )
    add = parser.add_argument_group("limits (past one, the exit status is 3)").add_argument
    add("--max-states", type=count, default=Limits.states, metavar="N", help=f"default: {Limits.states:,}")
    add("--max-supports", type=count, default=Limits.supports, metavar="N", help=f"default: {Limits.supports:,}")
    add(
        "--max-values",
        type=count,
        default=Limits.values,
        metavar="N",
        help=f"of one number in an explored environment (default: {Limits.values:,})",
    )
    add("--max-memory", type=size, metavar="SIZE", help="such as 500M or 8G (default: 80%% of what is free)")
    add(
        "--time-limit",
        type=float,
        default=TIME_LIMIT,
        metavar="SECONDS",
        help=f"for {'solving, and for ' * timed}exploring an environment (default: %(default)g)",
    )


class _Once(argparse.Action):
    """argparse would keep the last of several values, and so drop a hazard in silence."""

    @override
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: object, *_: object) -> None:
        if getattr(options, self.dest) is not None:
            how = "rules as (one) & (other)" if self.dest == "spec" else "expressions with |, and names with commas"
            parser.error(f"--{self.dest} is given twice; join {how}")
        setattr(options, self.dest, value)


def count(text: str) -> int:
    """A whole number, such as 100000, 100_000 or 1e5."""
    try:
        ungrouped(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def size(text: str) -> int:
    """Bytes, with K, M, G or T after the number."""
    match = re.fullmatch(r"(\d{1,20}\.?\d*)\s*([KMGT]?)I?B?", text.strip().upper())
    if not match:
        raise ValueError(text)
    return int(float(match[1]) * _UNITS[match[2]])


def limits_of(options: argparse.Namespace) -> Limits:
    """The limits on size."""
    return Limits(options.max_states, options.max_memory, options.max_supports, options.max_values)


def constants_of(options: argparse.Namespace, texts: list[str] | None = None) -> dict[str, object]:
    """PRISM's constants stay text, so that they are exact. Gymnasium's keywords become Python values."""
    constants: dict[str, object] = {}
    for item in (
        item for text in texts or options.const if text.strip() for item in re.split(r",(?=\s*\w+\s*=)", text)
    ):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals or name in constants:
            raise InputError(
                f"--const: {name} is set twice" if equals else f"--const: expected NAME=VALUE, not {item!r}"
            )
        constants[name] = _keyword(value) if options.model.startswith("gym:") else value
    return constants


def _keyword(text: str) -> object:
    if re.fullmatch(r"\d{1,15}/[1-9]\d{0,14}", text):
        return int(text.partition("/")[0]) / int(text.partition("/")[2])
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except ValueError, SyntaxError, TypeError, RecursionError:
        return text


def _columns(text: str | None) -> dict[str, str] | None:
    pairs = [item.partition("=") for item in re.split(r",(?=\s*\w+\s*=)", text)] if text else []
    if len(columns := {name.strip(): heading.strip() for name, _, heading in pairs if heading.strip()}) < len(pairs):
        raise InputError(f"--columns: expected each column once, as in state=from,next_state=to, not {text!r:.60}")
    return columns or None


def load_model(options: argparse.Namespace, cut_off: bool = True, lazy: bool = False) -> MDP:
    """The model that the arguments describe."""
    selections = {role: getattr(options, role) for role in ("unsafe", "goal", "terminal", "initial", "spec", "epsilon")}
    check_output(getattr(options, "output", None), *options.mode)
    selections["modes"] = [constants_of(options, [x]) if re.match(r"\s*\w+\s*=", x) else x for x in options.mode]
    selections |= {"only_unsafe": options.only_unsafe, "cut_off": cut_off, "limits": limits_of(options), "lazy": lazy}
    selections |= {"time_limit": options.time_limit, "columns": _columns(options.columns)}
    with quietly():
        model: MDP = load(options.model, constants_of(options), **selections)
    if not lazy:
        model.fully_observed.listed()
    options.fully_observed = options.fully_observed and model is not model.fully_observed
    return model.fully_observed if options.fully_observed else model


def shield_file(options: argparse.Namespace) -> str | None:
    """The shield that is given. The file of a continuous one may stand for the model too."""
    is_both = options.model.lower().endswith(".shield") and getattr(options, "cells", None) is None
    given: str | None = options.shield or (options.model if is_both else None)
    return given


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any work, an output that has no folder or would replace an input."""
    if path is None:
        return
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InputError(f"{path}: cannot write: there is no such folder")
    if os.path.exists(path) and any(name and os.path.exists(name) and os.path.samefile(path, name) for name in inputs):
        raise InputError(f"{path}: this is one of the inputs, and would be lost; choose another name")


def check_plot(path: str | None, *inputs: str | None) -> None:
    """As `check_output`, for an image."""
    check_output(path, *inputs)
    if path is not None:
        image_format(path)


def checked(claim: Certified) -> str:
    """Whether the checker has seen a certificate, in words."""
    return "accepted by the independent checker" if claim.verified else "NOT CHECKED"


def robustness(mdp: MDP, lead: str = "That holds for") -> list[str]:
    """A line on the probabilities that a guarantee covers, unless they are known."""
    return [f"{mdp.scope(lead)}."] if mdp.uncertainty else []


def describe(mdp: MDP | System) -> str:
    """One line on a model."""
    if isinstance(mdp, System):
        return str(mdp)
    if not mdp.fully_observed.is_listed:
        return f"{mdp.specification.source}: its states are not listed"
    asked, counts = mdp.specification, ", ".join(f"{number:,} {what}" for what, number in mdp.counts().items())
    learned = f". It was learned, so every claim holds with confidence {asked.confidence}." * bool(asked.confidence)
    return f"{asked.source}: {counts}{learned}"
