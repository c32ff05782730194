"""A symbolic shield as text, for people and for other tools."""

import keyword
import re
from collections.abc import Mapping, Sequence

from verishield.model import notation
from verishield.model.terms import FALSE, TRUE, Term, all_of, subterms
from verishield.model.valuations import Variable

Rules = Mapping[str, Term]

_PYTHON_NAMES = "state", "rules", "min", "max", "Fraction", "int", "tuple"
_LONG = 500


def _conjuncts(term: Term) -> Sequence[Term]:
    return term.args if term.op == "&" else [term]


def readable(variables: Sequence[Variable], region: Term, rules: Rules, domain: Term) -> str:
    """Each formula as the cases in which it fails, one on a line. A long domain is only mentioned."""

    def cases(title: str, term: Term, always: str, never: str, unless: str) -> list[str]:
        if term in (TRUE, FALSE):
            return [f"{title} {always if term is TRUE else never}."]
        failing = [~part for part in _conjuncts(term)]
        flat = [case for part in failing for case in (part.args if part.op == "|" else [part])]
        return [f"{title} {unless}:", *(f"  {notation.prism(case, variables)}" for case in flat)]

    every = "every state"
    if domain.size > _LONG and (hidden := set(_conjuncts(domain))) <= set(_conjuncts(region)):
        every, region = "every reachable state", all_of(part for part in _conjuncts(region) if part not in hidden)
    lines = cases("The winning region is", region, every, "empty", f"{every} but those where")
    for name, rule in rules.items():
        lines += cases(f"In the region, {name} is", rule, "always allowed", "never allowed", "allowed except where")
    return "\n".join(lines)


def _identifiers(rules: Rules) -> list[str]:
    """A distinct name for each rule that is a name in any language."""
    names = ["allow_" + re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") for name in rules]
    return names if len(set(names)) == len(names) else [f"{name}_{i}" for i, name in enumerate(names)]


def _prism(variables: Sequence[Variable], region: Term, rules: Rules) -> str:
    lines = ["// A shield's winning region, and where it allows each action."]
    lines.append(f"formula shield_region = {notation.prism(region, variables)};")
    for identifier, (name, rule) in zip(_identifiers(rules), rules.items(), strict=True):
        lines.append(f"formula {identifier} = shield_region & ({notation.prism(rule, variables)}); // {name!a}")
    return "\n".join([*lines, ""])


def _smtlib(variables: Sequence[Variable], region: Term, rules: Rules) -> str:
    places = notation.places(len(variables))
    parameters = " ".join(f"({place} Int)" for place in places)
    inside = f"(shield_region {' '.join(places)})" if places else "shield_region"
    lines = ["; A shield's winning region, and where it allows each action. A Boolean variable is 0 or 1."]
    lines += [f"; {place} is {v.name}, in [{v.low}..{v.high}]" for place, v in zip(places, variables, strict=True)]
    lines.append(f"(define-fun shield_region ({parameters}) Bool {notation.smtlib(region)})")
    for identifier, (name, rule) in zip(_identifiers(rules), rules.items(), strict=True):
        lines.append(f"(define-fun {identifier} ({parameters}) Bool (and {inside} {notation.smtlib(rule)})) ; {name!a}")
    return "\n".join([*lines, ""])


def _python(variables: Sequence[Variable], region: Term, rules: Rules) -> str:
    names = [v.name for v in variables]
    if any(keyword.iskeyword(name) or name in _PYTHON_NAMES or name.startswith("_") for name in names):
        names = notation.places(len(names))
    parts = _conjuncts(region)
    roots = [*parts, *rules.values()]
    statements, texts = notation.python(roots, variables, names)
    body = ['"""The actions that may be taken in a state, which maps each variable\'s name to its value."""']
    for name, v in zip(names, variables, strict=True):
        body += [
            f"{name} = int(state[{v.name!a}])",
            f"if {name} != state[{v.name!a}] or not {v.low} <= {name} <= {v.high}:",
            "    return ()",
        ]
    body += [
        *statements,
        "if not (",
        *(f"    {'and ' * (i > 0)}({text})" for i, text in enumerate(texts[: len(parts)])),
    ]
    body += ["):", "    return ()", "rules = {"]
    body += [f"    {name!a}: {text}," for name, text in zip(rules, texts[len(parts) :], strict=True)]
    body += ["}", "return tuple(action for action in rules if rules[action])"]
    imports = "\nfrom fractions import Fraction\n" * any(term.sort == "Real" for term in subterms(roots))
    return f'"""A shield made by verishield."""\n{imports}\n\ndef allowed(state):\n' + "".join(
        f"    {s}\n" for s in body
    )


LANGUAGES = {"prism": _prism, "smtlib": _smtlib, "python": _python}
COMMENTS = {"prism": "//", "smtlib": ";", "python": "#"}
