"""The words for a model's hazards or goal, such as `x>=LIMIT`, read in a model with other labels and constants."""

from contextlib import suppress

import numpy as np

from verishield.errors import InputError
from verishield.formats.hazards import OR
from verishield.gym.embedding import places
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.product import Product, base_of


def other_meaning(model: MDP, other: MDP, role: str) -> Mask | None:
    """Where the words hold in `other`, if that adds a hazard or moves a goal. `role` is "unsafe" or "goal"."""
    ours, theirs = base_of(model), base_of(other)
    words, listed = getattr(ours.specification, role), getattr(ours, "is_listed", True)
    if words in (None, getattr(theirs.specification, role)) or not (theirs.program or theirs.labelled):
        return None
    if not (parts := _readings(theirs, role, words.split(OR))):
        return None
    meant: Mask = np.logical_or.reduce(parts)
    if listed:  # only states of one name are compared, since the model may be an abstraction
        place = places(ours, theirs)
        own = np.False_ if (mask := getattr(ours, role)) is None else mask[place]
        differs = ((meant != own) & (place >= 0) & ~ours.unsafe[place]).any()
    else:
        differs = role == "unsafe" and (meant & ~theirs.unsafe).any()
    return None if not differs else meant[other.monitor.state] if isinstance(other, Product) else meant


def _readings(mdp: MDP, role: str, texts: list[str]) -> list[Mask]:
    """Those of the texts that name nothing that the model lacks."""
    from verishield.formats.prism.syntax import deep_recursion
    from verishield.formats.questions import Questions

    found = []
    for text in texts:
        with suppress(InputError), deep_recursion():
            questions = Questions(mdp, role, text)
            mask = questions.holds(questions.program.question(role, text), questions.scope.tokens.add(role, text))
            found += [] if questions.notes else [mask]
    return found
