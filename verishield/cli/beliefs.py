"""What `verishield shield` says of a POMDP's shield."""

import re
from typing import Any

from verishield.cli.models import checked
from verishield.model.names import plain
from verishield.model.supports import Support
from verishield.shields.belief import BeliefShield

_MEMBER = re.compile(r"(?:\([^()]*\)|[^,(){}])+")


def describe_beliefs(shield: BeliefShield, why: list[str] | None, data: dict[str, Any]) -> list[str]:
    """What is worked out on the way goes into `data` too."""
    text = [
        f"Belief supports: {shield.support_count:,} explored, of which {shield.winning_supports:,} are winning.",
        f"Certificate of closure, invariance and maximality ({shield.engine} engine): {checked(shield)}.",
    ]
    if path := shield.why_not_initial():
        data["counterexample"] = path.to_json()
        text.append("NO SHIELD EXISTS from the start; this one protects only episodes whose first support is winning.")
        text += ["Every policy that sees only observations can fail, for example:", str(path)]
    elif shield.verified:
        text.append(shield.promise())
    if shield.goal_reachable is not None:
        cut_off = "THE SHIELD CUTS OFF THE GOAL: no agent can reach it without some risk."
        text.append("The goal can be reached under the shield." if shield.goal_reachable else cut_off)
    if why:
        data["why"], lines = _explain(shield, why[0], why[1:])
        text += lines
    return text


def support_of(text: str) -> Support:
    """A support is written as it is printed: states between commas, with or without braces."""
    return Support(name.strip() for name in _MEMBER.findall(text) if name.strip())


def _explain(shield: BeliefShield, given: str, actions: list[str]) -> tuple[list[object], list[str]]:
    support = support_of(given)
    paths = {action: shield.why(support, action) for action in actions or shield.actions(support)}
    data: list[object] = [
        {"action": plain(a), "allowed": p is None, "path": p and p.to_json()} for a, p in paths.items()
    ]
    verdicts = {a: "allowed." if p is None else f"blocked: it can lead to failure.\n{p}" for a, p in paths.items()}
    return data, [f"In {support}, the action {action} is {verdict}" for action, verdict in verdicts.items()]
