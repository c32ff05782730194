"""The winning region of a program, and each action's rule, as formulas."""

from verishield.model.mdp import MDP
from verishield.model.programs import program_of
from verishield.model.terms import FALSE, TRUE, Term, all_of
from verishield.resources.deadline import Deadline
from verishield.shields.symbolic import SymbolicShield
from verishield.synthesis.symbolic.attractor import Attractor, Steps
from verishield.synthesis.symbolic.cover import Coverer
from verishield.synthesis.symbolic.faults import sound_domain
from verishield.synthesis.symbolic.reachable import few_reachable
from verishield.synthesis.symbolic.table import Table


def symbolic_shield(mdp: MDP, deadline: Deadline) -> SymbolicShield:
    """A state loses if it is unsafe, or if each of its choices has a successor that loses."""
    source = program_of(mdp)
    model, table = source.symbolic(deadline), Table.grid(source.variables)
    if table is None and (reachable := few_reachable(source)):
        (table, domain), care = reachable, TRUE
    else:
        domain = care = sound_domain(source, deadline)
    coverer, steps = Coverer(model.variables, deadline, table), Steps(model)
    losing = Attractor(model.unsafe, care, steps.every_choice_may, coverer)
    layers = tuple(losing.layers())
    cases = [*(model.unsafe.args if model.unsafe.op == "|" else [model.unsafe]), *map(coverer.term, losing.cubes)]
    winning = all_of(~case for case in coverer.needed(cases, care))
    allowed: dict[str, Term] = {}
    for choice in model.choices:
        stays = choice.guard & ~steps.may(choice, lambda after: ~after[winning])  # no action leaves the domain
        allowed[choice.name] = allowed.get(choice.name, FALSE) | stays
    rules = {name: _none_of(coverer.simplified(~rule, care & winning)) for name, rule in allowed.items()}
    return SymbolicShield(
        origin=mdp, variables=model.variables, region=domain & winning, rules=rules, domain=domain, layers=layers
    )


def _none_of(cases: Term) -> Term:
    return all_of(~case for case in cases.args) if cases.op == "|" else ~cases
