"""`report`: makes or loads a shield, has it checked, and puts what was found on one page."""

import html
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, override

from verishield.api.comparison import HORIZON, compare
from verishield.api.explaining import LONGEST, explain
from verishield.api.risk import goal_curve
from verishield.api.verification import require_model, verify
from verishield.errors import CertificateError, InfeasibleError, InputError, UndecidedError
from verishield.kinds.dispatch import synthesise
from verishield.kinds.sure import with_best_goal
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.programs import ProgramMDP
from verishield.model.system import System
from verishield.reports.page.findings import Findings, Standing
from verishield.reports.page.masks import View, view_of
from verishield.reports.page.render import Recipe, render
from verishield.reports.page.wording import verdict_words
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath, replacing
from verishield.resources.limits import Limits, check_count
from verishield.shields.base import Certified
from verishield.shields.conflict import ConflictError
from verishield.shields.paths import FAILS
from verishield.shields.registry import KINDS
from verishield.shields.storage import shield_on
from verishield.shields.sure import SureShield

EPISODES = 10_000
CONTINUOUS_EPISODES = 100
MAX_LISTED = 20_000
"""A symbolic shield's model is listed, for the map and the simulation, if it has no more states than this."""
MAX_SIMULATION = 10**8
"""Transitions and episodes, times steps."""
MAX_CURVE = 300_000
"""Transitions, times a tenth of the steps of any horizon."""
EXTRA_TIME = 10.0
"""The seconds for each part of the page that the verdict does not need."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A page, with its verdict."""

    findings: Findings
    html: str
    recipe: Recipe

    @property
    def verdict(self) -> str:
        """One of "holds", "vacuous", "no shield", "refuted", "contradicted", "unchecked" and "undecided"."""
        return str(self.findings.standing)

    @property
    def holds(self) -> bool:
        """Whether the checker accepted the claim in this run. It may be vacuous: see `verdict`."""
        return self.findings.standing.status == 0

    def __bool__(self) -> bool:
        return self.holds

    def save(self, path: StrPath) -> None:
        """Write the page. An old file survives any failure."""
        check_page_name(path)
        with replacing(path) as stream:
            stream.write(self.html.encode())

    def to_json(self) -> dict[str, Any]:
        """As `report --json` prints it."""
        found, words = self.findings, verdict_words(self.findings)
        data = {"verdict": self.verdict, "holds": self.holds, "claim": words.headline, "details": words.details}
        data |= {"verified": found.verdict is not None and (found.sound or found.verdict.holds)}
        return data | {"left_out": dict(found.left_out), "command": self.recipe.text}

    @override
    def __str__(self) -> str:
        words = verdict_words(self.findings)
        return "\n".join([f"{words.label.upper()}: {words.headline}", *words.details])

    @override
    def __repr__(self) -> str:
        return f"<Report on {self.findings.source}: {self.verdict}>"

    def _repr_html_(self) -> str:
        return f'<iframe sandbox="allow-scripts" width="100%" height="700" srcdoc="{html.escape(self.html)}"></iframe>'


def check_page_name(path: StrPath) -> None:
    """Refuse a name under which a browser would not open the page, and which is likely some other file's."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is an HTML page; end the name in .html")


def report(
    mdp: MDP | POMDP | System,
    shield: Certified | StrPath | None = None,
    path: StrPath | None = None,
    *,
    why: Sequence[object] = (),
    episodes: int = EPISODES,
    seed: int = 0,
    full: bool = False,
    check: bool = True,
    time_limit: float = TIME_LIMIT,
    limits: Limits | None = None,
    recipe: Recipe | None = None,
    **synthesis: Any,
) -> Report:
    """One page for a reviewer, which is written to `path` if that is given.

    A shield, or its file, is verified in this run. With none, one is made with the other keywords of `synthesise`.
    A claim that is false or undecided raises nothing: the page and `verdict` say so. `why` is a state to explain,
    and then any of its actions. `full` keeps the simulation and the goal's curve however long they take.
    """
    require_model(mdp)
    check_count("the number of episodes", episodes, 1)
    check_count("the seed", seed, 0)
    if path is not None:
        check_page_name(path)
    if isinstance(why, str):
        raise InputError(f"why is a list of a state and any actions, such as [{why!r}]")
    if shield is not None:
        _check_given(shield, check, synthesis)
    found = _judged(mdp, shield, check, time_limit, limits, synthesis)
    view = view_of(found.shield)
    found = _Extras(view, why, episodes, seed, full, time_limit, limits, synthesis.get("horizon")).added_to(found)
    recipe = recipe or _python_recipe(shield, synthesis | {"episodes": episodes, "seed": seed, "full": full or None})
    made = Report(found, render(found, view, recipe), recipe)
    if path is not None:
        made.save(path)
    return made


def undecided_report(source: str, error: UndecidedError, recipe: Recipe) -> Report:
    """The page for a model that could not be read within the limits."""
    found = Findings(source, Standing.UNDECIDED, obstacle=error)
    return Report(found, render(found, None, recipe), recipe)


def _check_given(shield: object, check: bool, synthesis: Mapping[str, Any]) -> None:
    if isinstance(shield, str | os.PathLike) and Path(shield).suffix.lower() in (".html", ".htm"):
        raise InputError(f"{shield}: this is in the place of the shield; give the page's name as path= or -o")
    if not check:
        raise InputError("a shield that is given is always checked")
    if extra := [name for name in synthesis if name not in KINDS["constrained"]]:
        raise InputError(f"{', '.join(extra)}: that is for making a shield, and one is given already")


def _judged(
    mdp: MDP | POMDP | System,
    given: Any,
    check: bool,
    time_limit: float,
    limits: Limits | None,
    synthesis: Mapping[str, Any],
) -> Findings:
    """Synthesis is told not to check, so that the checker runs once, here, whatever the shield's source."""
    found = Findings(mdp.specification.source, Standing.UNCHECKED, mdp, given=given is not None)
    try:
        try:
            if given is None:
                shield = synthesise(mdp, check=False, time_limit=time_limit, limits=limits, **synthesis)
            else:
                shield = shield_on(mdp, given)
            found = replace(found, shield=shield)
        except (ConflictError, InfeasibleError) as error:
            found = replace(found, obstacle=error)
        if check:
            found = _checked(found, time_limit, synthesis if found.given else {})
        if isinstance(mdp, ProgramMDP) and found.sound:
            with suppress(UndecidedError):
                mdp.list_states(MAX_LISTED)
        return _with_warnings(found)
    except (UndecidedError, CertificateError) as error:
        return Findings(found.source, Standing.UNDECIDED, mdp, obstacle=error, given=found.given)


def _checked(found: Findings, time_limit: float, conditions: Mapping[str, Any]) -> Findings:
    if isinstance(found.obstacle, ConflictError):
        return replace(found, standing=Standing.NO_SHIELD)
    claim = found.obstacle.bounds if isinstance(found.obstacle, InfeasibleError) else found.shield
    verdict = verify(found.model, claim, time_limit=time_limit, **conditions)
    found = replace(found, verdict=verdict)
    if verdict.holds:
        return replace(found, standing=Standing.HOLDS if found.obstacle is None else Standing.NO_SHIELD)
    if verdict.only_misses_starts and (verdict.parts.get("maximal") or not found.given):
        witness = claim.why_not_initial(LONGEST)
        return replace(
            found, standing=Standing.NO_SHIELD, witness=witness if witness and witness.cause == FAILS else None
        )
    if not found.given:
        raise CertificateError(f"the checker rejected our own certificate; please report it. {verdict}")
    return replace(found, standing=Standing.REFUTED, witness=verdict.counterexample)


def _with_warnings(found: Findings) -> Findings:
    mdp, warnings = found.model.fully_observed, found.model.warnings
    vacuous = not mdp.unsafe.any() if mdp.is_listed else bool(warnings)
    standing = Standing.VACUOUS if vacuous and found.standing is Standing.HOLDS else found.standing
    return replace(found, standing=standing, warnings=warnings)


class _LeftOutError(Exception):
    """Why the page does without a section."""


@dataclass
class _Extras:
    """The sections that the verdict does not need. One that cannot be had is left out, with the reason."""

    view: View | None
    why: Sequence[object]
    episodes: int
    seed: int
    full: bool
    time_limit: float
    limits: Limits | None
    horizon: int | None
    left_out: dict[str, str] = field(default_factory=dict)

    def added_to(self, found: Findings) -> Findings:
        if found.shield is not None:
            found = self._attempt("why", self._explained, found)
            found = self._attempt("simulation", self._simulated, found)
        return replace(self._attempt("goal", self._with_curve, self._with_goal(found)), left_out=self.left_out)

    def _attempt(self, section: str, add: Callable[[Findings], Findings], found: Findings) -> Findings:
        try:
            return add(found)
        except (_LeftOutError, UndecidedError) as error:
            self.left_out[section] = f"{error}."
        except CertificateError as error:
            return Findings(found.source, Standing.UNDECIDED, found.model, obstacle=error, given=found.given)
        return found

    @property
    def _seconds(self) -> float:
        return self.time_limit if self.full else min(self.time_limit, EXTRA_TIME)

    def _explained(self, found: Findings) -> Findings:
        if not found.sound:
            raise _LeftOutError("the reasons come from a certificate that the checker has accepted, and there is none")
        if not (explanations := explain(found.shield, self.view, self.why, Deadline(self._seconds))):
            raise _LeftOutError("the shield blocks nothing" if self.view else "no blocked action was found")
        return replace(found, explanations=explanations)

    def _simulated(self, found: Findings) -> Findings:
        if not found.sound:
            raise _LeftOutError("there is no checked shield to simulate")
        if isinstance(found.model, System):
            if not found.shield.initial_winning:
                raise _LeftOutError("the shield misses the starts")
            episodes = self.episodes if self.full else min(self.episodes, CONTINUOUS_EPISODES)
            return _compared(found, compare(found.model, found.shield, episodes=episodes, seed=self.seed))
        mdp, horizon = _known(found.model), found.shield.horizon
        edges = mdp.transitions * (5 * len(mdp.uncertainty.modes) if mdp.uncertainty else 1)
        self._afford((edges + min(self.episodes, EPISODES)) * (HORIZON if horizon is None else horizon), MAX_SIMULATION)
        if mdp.unsafe[mdp.initial].any():
            raise _LeftOutError("an initial state is already unsafe")
        shield = replace(found.shield, verified=True)
        return _compared(found, compare(mdp, shield, episodes=self.episodes, seed=self.seed, limits=self.limits))

    def _with_goal(self, found: Findings) -> Findings:
        if found.given and found.sound and isinstance(found.shield, SureShield):
            return replace(found, shield=with_best_goal(replace(found.shield, best_goal=None), Deadline(self._seconds)))
        return found

    def _with_curve(self, found: Findings) -> Findings:
        if found.model.specification.goal is None:
            raise _LeftOutError("nothing is named the goal")
        if found.standing is Standing.UNDECIDED:
            raise _LeftOutError("there is no verdict")
        mdp, horizon = _known(found.model), self.horizon if found.shield is None else found.shield.horizon
        if mdp.uncertainty is not None:
            raise _LeftOutError("the curve needs known probabilities, and the model has intervals or modes")
        self._afford(mdp.transitions * max((horizon or 0) // 10, 1), MAX_CURVE)
        return replace(found, curve=goal_curve(mdp, horizon, time_limit=self._seconds, limits=self.limits))

    def _afford(self, work: int, most: int) -> None:
        if work > most and not self.full:
            raise _LeftOutError("at this size it would make the report slow; --full (full=True) includes it")


def _compared(found: Findings, comparison: Any) -> Findings:
    standing = Standing.CONTRADICTED if comparison.contradicted else found.standing
    return replace(found, comparison=comparison, standing=standing)


def _known(model: Any) -> MDP:
    """A model that can be simulated and solved as it stands."""
    if isinstance(model, System):
        raise _LeftOutError("this needs a finite model")
    if not isinstance(model, MDP):
        raise _LeftOutError("this needs a model whose state is seen")
    if not model.is_listed:
        raise _LeftOutError("this needs the states, which are not listed")
    return model


def _python_recipe(shield: object, keywords: Mapping[str, Any]) -> Recipe:
    """What cannot be written as a literal goes by its keyword's name."""

    def literal(name: str, value: object) -> str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        items = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, Fraction):
            return repr(str(value))
        return repr(value) if all(type(item) in (str, int, float, bool) for item in items) else name

    given = {"shield": shield, "path": "again.html", **keywords}
    arguments = "".join(f", {name}={literal(name, value)}" for name, value in given.items() if value is not None)
    return Recipe("python", f"import verishield as vs\n\nprint(vs.report(mdp{arguments}))")
