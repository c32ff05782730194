"""Reads a JANI file as a model."""

from collections.abc import Mapping

from verishield.errors import InputError
from verishield.formats.hazards import Asked, unsafe_labels
from verishield.formats.jani.document import read_document
from verishield.formats.jani.expressions import JaniScope
from verishield.formats.jani.lowering import Lowering
from verishield.formats.prism.reader import model_from
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.program.expressions import deep_recursion


def read_jani(source: str, text: str, constants: Mapping[str, object], asked: Asked, lazy: bool = False) -> MDP | POMDP:
    """`unsafe` and `goal` are PRISM expressions, or name a transient Boolean or a property of reachability."""
    with deep_recursion():
        lowering = Lowering(scope := JaniScope(source), read_document(source, text))
        program = lowering.program(constants)
    named = [given.strip(' "') for given in (asked.unsafe, asked.goal) if isinstance(given, str)]
    for name in *named, *(unsafe_labels(lowering.unusable) if asked.cuts_at_label else ()):
        if name in lowering.unusable:
            raise InputError(f"the property {name} names no set of states: {lowering.unusable[name]}")
    return model_from(scope, program, constants, asked, lazy)
