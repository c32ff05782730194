"""Why a shield of any kind blocks an action, for a report. Each cause comes from a certificate that was checked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from verishield.api.sure import sure_shield
from verishield.errors import UndecidedError
from verishield.io.numerals import float_below, text_above, text_below
from verishield.model.names import STAY
from verishield.model.terms import FALSE
from verishield.reports.page.findings import Explanation
from verishield.reports.page.masks import LIMITED, OUTSIDE, View, action_text, spread
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.shields.belief import BeliefShield
from verishield.shields.budget import BudgetShield
from verishield.shields.constrained import ConstrainedShield
from verishield.shields.paths import Path
from verishield.shields.reach_avoid import ReachAvoidShield
from verishield.shields.sure import SureShield
from verishield.shields.symbolic import SymbolicShield

EXAMPLES = 8
MAX_RANK = 5000
"""A path to failure from a state of a higher rank is not worked out."""
FAILS = "It can lead to an unsafe state, whatever the agent does afterwards."


def explain(shield: Any, view: View | None, asked: Sequence[object], deadline: Deadline) -> list[Explanation]:
    """The state that was asked about, with its actions if any are given, and then some examples."""
    explainer, found = _Explainer(shield, deadline), []
    if asked:
        offered = shield.actions if isinstance(shield, BeliefShield) else shield.mdp.actions
        found = [explainer.of(asked[0], action) for action in asked[1:] or offered(asked[0])]
    with suppress(UndecidedError):
        for state, action in islice(
            _symbolic_examples(shield, deadline) if view is None else _examples(view), EXAMPLES
        ):
            found.append(explainer.of(state, action))
            deadline.check("explaining")
    return found


def failing_run(shield: Any) -> Path | None:
    """A path to failure from an initial state, unless it is very long or the shield has none."""
    if isinstance(shield, ReachAvoidShield):
        return None
    if isinstance(shield, SureShield) and shield.rank is not None and shield.rank[shield.mdp.initial].max() > MAX_RANK:
        return None
    path: Path | None = shield.why_not_initial()
    return path


def _examples(view: View) -> Iterator[tuple[object, object]]:
    """Initial states come first. Each state gives one blocked action, and the actions take turns."""
    layout, limited = view.mdp.layout, view.where(LIMITED)
    states = limited if len(limited) else view.where(OUTSIDE)
    first = np.intersect1d(view.mdp.initial, view.where(LIMITED, OUTSIDE))[:2]
    for turn, state in enumerate(dict.fromkeys([*first.tolist(), *spread(states, EXAMPLES).tolist()])):
        blocked = [choice for choice in layout.choices(state) if not view.permitted[choice]]
        if (action := layout.action_name(blocked[turn % len(blocked)])) != STAY:
            yield layout.states[state], action


def _symbolic_examples(shield: SymbolicShield, deadline: Deadline) -> Iterator[tuple[object, object]]:
    from verishield.model.symbolic import StateSolver, valuation

    solver = StateSolver(shield.variables, deadline)
    solver.assume(shield.domain & shield.region)
    for choice in shield.model.choices:
        if (state := solver.find(choice.guard & ~shield.rules.get(choice.name, FALSE))) is not None:
            yield valuation(shield.variables, state), choice.name


class _Explainer:
    def __init__(self, shield: Any, deadline: Deadline) -> None:
        self.shield, self.deadline = shield, deadline

    @cached_property
    def widest(self) -> SureShield:
        """The most permissive sure shield, whose ranks the checker has accepted."""
        shield = self.shield
        if isinstance(shield, SureShield) and shield.rank is not None:
            return shield
        return sure_shield(shield.mdp, "graph", True, self.deadline, Limits())

    def of(self, state: Any, action: Any) -> Explanation:
        shield = self.shield
        if not isinstance(shield, SureShield | ReachAvoidShield | BudgetShield):
            return Explanation(str(state), str(action), *self._by_own_path(state, action))
        layout = shield.mdp.layout
        choice = layout.choice_index(layout.state_index(state), action)
        name = layout.action_name(choice)
        cause = ("It is allowed.", None) if name in self._at_first(state) else self._cause(state, name, choice)
        return Explanation(str(state), action_text(shield.mdp, name), *cause)

    def _at_first(self, state: Any) -> tuple[object, ...]:
        """The actions of an episode that starts there, with the whole of any budget."""
        shield = self.shield
        if isinstance(shield, BudgetShield):
            index = shield.mdp.layout.state_index(state)
            least = shield.bounds.above.values.item(index) * shield.covers(index)
            return shield.allowed(state, max(float_below(shield.risk), least), 0)
        return shield.allowed(state, False) if isinstance(shield, ReachAvoidShield) else shield.allowed(state)

    def _by_own_path(self, state: object, action: object) -> tuple[str, Path | None]:
        try:
            path = self.shield.why(state, action)
        except UndecidedError:
            return f"{FAILS} The run is too long to show.", None
        return ("It is allowed." if path is None else FAILS), path

    def _cause(self, state: object, action: object, choice: int) -> tuple[str, Path | None]:
        shield, mdp = self.shield, self.shield.mdp
        if isinstance(shield, BudgetShield):
            low, high = shield.bounds.of(state, action)
            risk = f"The least risk after it is between {text_below(low)} and {text_above(high)}"
            return f"{risk}, which a budget of {text_above(shield.risk)} is not proved to cover.", None
        if self.widest.permitted[choice]:
            if isinstance(shield, ReachAvoidShield):
                return "It is safe, but can lead out of the region in which the shield keeps the goal sure.", None
            if isinstance(shield, ConstrainedShield):
                cause, _, path = shield.blame(state, action)
                return cause, path if path and len(path) > 1 else None
            return "It is safe in itself: this shield blocks more than safety needs.", None
        ranks = np.asarray(self.widest.rank)[mdp.target[mdp.branches(choice)]]
        if ranks[ranks >= 0].min() > MAX_RANK:
            return f"{FAILS} The run may be too long to show.", None
        return FAILS, self.widest.why(state, action)
