"""The verdict and its assumptions in plain words. A guarantee is stated only where the checker accepted it."""

from dataclasses import dataclass, replace
from typing import Any

from verishield.errors import InfeasibleError
from verishield.model.names import HIDDEN_UNSAFE
from verishield.model.pomdp import POMDP
from verishield.model.product import Product, base_of
from verishield.model.system import System
from verishield.reports.page.findings import Findings, Standing
from verishield.reports.page.text import clipped
from verishield.shields.conflict import ConflictError

PARTS = {
    "covers_initial": "The shield covers every initial state",
    "invariant": "Allowed actions never lead out of the safe region that the shield covers",
    "maximal": "No shield that is surely safe can allow more",
    "keeps_goal": "The goal stays reachable with probability 1 within the region",
    "no_model_error": "No agent reaches an error in the model",
    "closed": "The belief supports include all that can occur",
    "observe": "States that look alike get the same decision",
    "never_block": "The actions that must never be blocked are not",
    "keep_reachable": "The states that must stay reachable do",
}
_LABELS = {
    Standing.HOLDS: "Holds",
    Standing.VACUOUS: "Vacuous",
    Standing.NO_SHIELD: "No shield exists",
    Standing.REFUTED: "Does not hold",
    Standing.CONTRADICTED: "Contradicted",
    Standing.UNCHECKED: "Not checked",
    Standing.UNDECIDED: "Undecided",
}


@dataclass(frozen=True)
class Words:
    """`label` and `headline` are the verdict, which `details` qualify."""

    label: str
    headline: str
    details: list[str]


def verdict_words(found: Findings) -> Words:
    """What a reviewer reads first."""
    headline, *details = _sentences(found)
    unproved = found.standing is Standing.NO_SHIELD and (
        (found.shield is not None and not found.shield.is_maximal) or isinstance(found.obstacle, ConflictError)
    )
    return Words("No shield found" if unproved else _LABELS[found.standing], headline, details)


def sentence(text: object) -> str:
    """A message as a sentence."""
    words = clipped(text, 3000).rstrip(":")
    return words[:1].upper() + words[1:] + "." * (not words.endswith("."))


def _sentences(found: Findings) -> list[str]:
    match found.standing:
        case Standing.HOLDS:
            promised = replace(found.shield.guarantee, verified=True)
            return [
                *promised.sentences(),
                *(() if promised.risk is None else found.shield.summary()),
                "The independent checker accepted the certificate in this run.",
            ]
        case Standing.VACUOUS:
            return [
                "No state that can be reached is unsafe, so this report shows nothing about safety.",
                "Any shield would pass. Check what is named unsafe: this is usually a typo.",
            ]
        case Standing.NO_SHIELD:
            return _impossibility(found)
        case Standing.REFUTED:
            reason = sentence(found.verdict.reason) if found.verdict is not None else ""
            return ["The independent checker rejected this shield. Do not rely on it.", reason]
        case Standing.CONTRADICTED:
            return [
                "The simulation contradicts the proved bounds. Do not rely on this shield.",
                "That points to an error in verishield; please report it.",
            ]
        case Standing.UNCHECKED:
            said = [] if found.obstacle is None else [f"The solver says, unchecked: {found.obstacle}"]
            if found.shield is not None and not found.shield.guarantee.every_start:
                said.append("The solver found no shield from some initial state.")
            return ["The independent checker was not run, so nothing here is guaranteed.", *said]
        case Standing.UNDECIDED:
            return ["No answer was reached. The model is not known to be safe, or unsafe.", f"{found.obstacle}"]


def _impossibility(found: Findings) -> list[str]:
    if isinstance(found.obstacle, InfeasibleError):
        return [
            f"No policy can be guaranteed to keep within this risk{_in_model(found)}.",
            sentence(found.obstacle),
            "The independent checker accepted those bounds in this run.",
        ]
    if isinstance(found.obstacle, ConflictError):
        told = "That is the solver's answer. It has no certificate, so the checker has not seen it."
        return ["No safe shield was found that meets the side conditions.", sentence(found.obstacle), told]
    if isinstance(found.model, System):
        return ["This shield protects only episodes that start in its region.", found.shield.losing_words()[0]]
    if not found.shield.is_maximal:
        return [
            "From some initial state, this shield cannot make the goal sure without risk.",
            "It protects only episodes that start in its region. That no shield could do more is not certified.",
        ]
    blind = " that sees only observations" * isinstance(found.model, POMDP)
    return [
        f"From some initial state, every policy{blind} can become unsafe{_in_model(found)}.",
        "The independent checker accepted the proof of that. The shield below protects only episodes that start where "
        "it allows an action.",
    ]


def _in_model(found: Findings) -> str:
    given = uncertainty_of(found.model)
    return "" if given is None else ", in the worst case that the model's uncertainty allows"


def uncertainty_of(model: Any) -> Any:
    """A model's intervals and modes, or None."""
    return model.fully_observed.uncertainty if model.fully_observed.is_listed else None


def spelled_out(model: Any, words: str | None) -> str | None:
    """What was named unsafe or the goal, with the definition of each PRISM label in it."""
    mdp = model.fully_observed
    program = None if isinstance(mdp, System) else base_of(mdp).program
    if words is None or program is None:
        return words
    tokens, meanings = program().front_end.tokens.items, []
    for at in (at for at, token in enumerate(tokens) if token == "label"):
        if tokens[at + 1] in words or tokens[at + 1] == f'"{words}"':
            meanings.append(f"{tokens[at + 1]} is {' '.join(tokens[at + 3 : tokens.index(';', at)])}")
    return f"{words}, where {'; '.join(meanings)}" if meanings else words


def assumptions(found: Findings) -> list[str]:
    """What the verdict rests on."""
    model, shield = found.model, found.shield
    if model is None:
        return []
    unsafe = clipped(spelled_out(model, model.specification.unsafe), 2000)
    said = [f"Unsafe means: {unsafe}. No other hazard is considered."]
    said += _of_model(
        model, (shield and shield.guarantee.risk is not None) or isinstance(found.obstacle, InfeasibleError)
    )
    free = isinstance(model, System) and model.initial is None
    said.append(
        f"Every episode starts in one of the {'states that the shield covers' if free else "model's initial states"}."
    )
    if shield is not None:
        said += shield.guarantee.enforcement()
        said += ["The rule's monitor follows each episode from its first state."] * isinstance(model, Product)
    trusted = ["the reading of the model", *["the rule's monitor"] * isinstance(model.fully_observed, Product)]
    trusted += () if shield is None else shield.trusts
    if found.verdict is not None:
        said.append(f"These are trusted, and not themselves checked: {', '.join(trusted)}, and the checker.")
    if not model.fully_observed.is_listed and not isinstance(model, System):
        said.append("The states were not listed, so it is not known whether an unsafe one can be reached at all.")
    return said


def _of_model(model: Any, numeric: bool) -> list[str]:
    given, confidence = uncertainty_of(model), model.specification.confidence
    if isinstance(model, System):
        said = ["The real system moves as the step function says, and its noise stays within the bounds."]
    elif given is not None:
        said = [f"The real system stays within the model, which covers {given}. They may change at every step."]
    elif numeric:
        said = ["The real system moves with exactly the model's probabilities."]
    else:
        said = ["The real system makes no transition that the model lacks, however rarely."]
    said += ["It gives no observation that the model rules out."] * isinstance(model, POMDP)
    if confidence is not None:
        said.append(
            f"The model was learned from a log. Its intervals hold with confidence {confidence}, over the drawing of "
            "that log, if the system did not change. If they do not hold, nothing is guaranteed."
        )
    return said


def name_words(model: Any) -> list[str]:
    """What the names mean that are not the user's own."""
    if model is None or not model.fully_observed.is_listed:
        return []
    mdp = model.fully_observed
    base = base_of(mdp)
    last = [base.layout.states[state] for state in range(max(base.states - 3, 0), base.states)]
    said = ["In a state's name, what follows @ is the state of the rule's monitor."] * isinstance(mdp, Product)
    return said + [f"The state {HIDDEN_UNSAFE} stands for having made an unsafe transition."] * (HIDDEN_UNSAFE in last)
