"""Why a shield of any kind blocks an action, for a report. Each cause comes from a certificate that was checked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from verishield.errors import UndecidedError
from verishield.model.names import STAY
from verishield.reports.page.findings import Explanation
from verishield.reports.page.masks import LIMITED, OUTSIDE, View, action_text, spread
from verishield.resources.deadline import Deadline
from verishield.shields.base import Shield
from verishield.shields.paths import FAILS

EXAMPLES = 8
LONGEST = 5000
"""A longer path to failure is not worked out."""


def explain(shield: Shield, view: View | None, asked: Sequence[object], deadline: Deadline) -> list[Explanation]:
    """The state that was asked about, with its actions if any are given, and then some examples."""
    found = [_explained(shield, asked[0], action) for action in asked[1:] or shield.actions(asked[0])] if asked else []
    with suppress(UndecidedError):
        for state, action in islice(shield.examples(deadline) if view is None else _examples(view), EXAMPLES):
            found.append(_explained(shield, state, action))
            deadline.check("explaining")
    return found


def _explained(shield: Shield, state: object, action: object) -> Explanation:
    own = next((name for name in shield.actions(state) if str(name) == str(action)), action)
    words = str(state), action_text(shield.observed, own)
    try:
        path = shield.why_at_start(state, action, LONGEST)
    except UndecidedError:
        return Explanation(*words, f"{FAILS} The run is too long to show.")
    return Explanation(*words, "It is allowed." if path is None else path.cause, path if len(path or ()) > 1 else None)


def _examples(view: View) -> Iterator[tuple[object, object]]:
    """Initial states come first. Each state gives one blocked action, and the actions take turns."""
    layout, limited = view.mdp.layout, view.where(LIMITED)
    states = limited if len(limited) else view.where(OUTSIDE)
    first = np.intersect1d(view.mdp.initial, view.where(LIMITED, OUTSIDE))[:2]
    for turn, state in enumerate(dict.fromkeys([*first.tolist(), *spread(states, EXAMPLES).tolist()])):
        blocked = [choice for choice in layout.choices(state) if not view.permitted[choice]]
        if (action := layout.action_name(blocked[turn % len(blocked)])) != STAY:
            yield layout.states[state], action
