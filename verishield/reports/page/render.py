"""From findings to HTML."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from verishield.model.names import STAY, some
from verishield.model.product import base_of
from verishield.model.programs import program_of
from verishield.model.system import System
from verishield.reports.page import charts, wording
from verishield.reports.page.findings import Findings
from verishield.reports.page.goals import goal_of
from verishield.reports.page.graphs import graph_of
from verishield.reports.page.listing import listing
from verishield.reports.page.maps import map_of
from verishield.reports.page.masks import KINDS, View, action_text
from verishield.reports.page.text import clipped, counted, visible
from verishield.shields.base import Shield
from verishield.shields.paths import Path
lazy from verishield.reports.page.regions import panels_of
lazy from verishield.shields.obstacles import box_words

MAX_LINES = 120
PATH_ENDS = 6


@dataclass(frozen=True)
class Recipe:
    """How to check it all again: in "shell" or "python". `digests` are the input files, each with its SHA-256."""

    language: str
    text: str
    digests: Sequence[tuple[str, str]] = ()


def render(found: Findings, view: View | None, recipe: Recipe) -> str:
    """The whole page."""
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters |= {"clipped": clipped, "counted": counted, "commas": "{:,}".format}
    environment.filters["steps"] = lambda path: _steps(found.model, path)
    drawn = view is not None and not view.first
    picture = map_of(view) if view and drawn else None
    return environment.get_template("page.html").render(
        found=found,
        words=wording.verdict_words(found),
        assumptions=wording.assumptions(found),
        parts=_parts(found),
        fingerprint=(fingerprint := _fingerprint(found)),
        facts=_facts(found.model) + [("Fingerprint", fingerprint)] * bool(fingerprint),
        about=([] if found.shield is None else found.shield.describe()) + wording.name_words(found.model),
        view=view,
        region=panels_of(found.shield) if isinstance(found.model, System) and found.shield is not None else None,
        kinds=KINDS,
        map=picture,
        graph=graph_of(view) if view and drawn and not picture else None,
        table=view and listing(view),
        formulas=_formulas(found.shield),
        survival=found.comparison and charts.survival_chart(found.comparison),
        budgeted=found.shield is not None and found.shield.guarantee.risk is not None,
        goal=goal_of(found),
        frame=charts,
        recipe=recipe,
        version=version("verishield"),
        script_hash=base64.b64encode(hashlib.sha256(_asset("search.js").encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8").rstrip("\n")


def _steps(model: Any, path: Path) -> list[tuple[str, str | None] | int]:
    """A number stands for that many steps that are left out."""
    hidden = len(path) - 2 * PATH_ENDS
    shown = [*path[:PATH_ENDS], *path[-PATH_ENDS:]] if hidden > 1 else path
    steps: list[tuple[str, str | None] | int] = [
        (clipped(state), None if action is None else clipped(action_text(model, action), 60)) for state, action in shown
    ]
    return [*steps[:PATH_ENDS], hidden, *steps[PATH_ENDS:]] if hidden > 1 else steps


def _parts(found: Findings) -> list[tuple[str, bool]]:
    parts = {} if found.verdict is None else found.verdict.parts
    return [(wording.PARTS.get(name, name), holds) for name, holds in parts.items() if holds is not None]


def _fingerprint(found: Findings) -> str:
    if found.shield is not None:
        return str(found.shield.fingerprint)
    return str(found.model.fingerprint) if found.model is not None and found.model.fully_observed.is_listed else ""


def _facts(model: Any) -> list[tuple[str, str]]:
    if model is None:
        return []
    asked, mdp = model.specification, model.fully_observed
    constants = ", ".join(f"{name}={value}" for name, value in asked.constants.items())
    facts = [("Source", asked.source), ("Constants", constants)]
    facts += [("Unsafe", wording.spelled_out(model, asked.unsafe)), ("Goal", wording.spelled_out(model, asked.goal))]
    if isinstance(model, System):
        return [(name, clipped(value, 2000)) for name, value in facts + _of_system(model) if value]
    if mdp.is_listed:
        variables = getattr(base_of(mdp).layout.states, "variables", ())
        starts = [mdp.layout.states[state] for state in mdp.initial[:5].tolist()]
        actions = [action_text(mdp, a) for a in mdp.layout.actions if a != STAY]
        facts += [
            ("Size", ", ".join(counted(number, what[:-1]) for what, number in model.counts().items())),
            ("Unsafe states", f"{mdp.unsafe.sum():,}"),
            (
                "Starts in",
                "state " * (len(starts) == 1)
                + some(starts, 4)
                + f" ({len(mdp.initial):,} in all)" * (len(mdp.initial) > 4),
            ),
            ("Actions", some(actions, 20) + f" ({len(actions):,} in all)" * (len(actions) > 20)),
            ("Uncertainty", mdp.uncertainty and f"covers {mdp.uncertainty}"),
            ("Modes", mdp.uncertainty and len(mdp.uncertainty.modes) > 1 and some(mdp.uncertainty.modes, 20)),
        ]
    else:
        variables = program_of(mdp).variables
        facts.append(("Size", "the states are not listed"))
    ranges = [f"{v.name}: {'bool' if v.boolean else f'{v.low}..{v.high}'}" for v in variables]
    facts += [("Variables", some(ranges, 40)), ("Confidence", asked.confidence)]
    return [(name, clipped(value, 2000)) for name, value in facts if value]


def _of_system(system: System) -> list[tuple[str, str]]:
    return [
        ("Variables", some(system.variables)),
        ("Periodic", some([system.names[k] for k in system.periodic])),
        ("Actions", some(system.actions or system.controls, 20)),
        ("Noise", some(system.noise, 20)),
        ("Starts in", box_words(system, system.initial) if system.initial else "any state that the shield covers"),
    ]


def _formulas(shield: Shield | None) -> str:
    """A symbolic shield's rules, or the decisions of one that sees only part of the state."""
    lines = [] if shield is None else shield.decision_lines()
    more = [f"… and {len(lines) - MAX_LINES:,} more lines, which `verishield shield --json` gives."]
    return "\n".join([clipped(line, 500) for line in lines[:MAX_LINES]] + more * (len(lines) > MAX_LINES))
