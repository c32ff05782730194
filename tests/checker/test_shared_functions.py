"""Records the functions that synthesis runs, and those that a checker runs. Those in both only hand over data."""

import sys
from functools import cache
from pathlib import Path

import pytest
from every_kind import CONTINUOUS, KINDS
from tampering import forget

import verishield as vs

PACKAGE = Path(vs.__file__).parent

HANDS_OVER_DATA = {
    "model/mdp.py: MDP.choices",
    "model/mdp.py: MDP.graph",
    "model/mdp.py: MDP.require_goal",
    "model/mdp.py: MDP.states",
    "model/mdp.py: MDP.transitions",
    "model/supports.py: Supports.graph",
    "model/supports.py: Supports.layout",
    "shields/base.py: Certified.mdp",
    # These pass arrays to a kernel.
    "native/kernel.py: Kernel._machine_code",
    "native/kernel.py: Kernel.bound",
    "native/kernel.py: Kernel.sized",
    "native/kernel.py: _kind",
    "native/kernel.py: _leaves",
    "native/kernel.py: for_python",
    "resources/threads.py: in_parts",
    # These pass on the user's limits, which can end a check but never pass one.
    "resources/deadline.py: Deadline.check",
    "resources/deadline.py: Deadline.left",
    "resources/deadline.py: Deadline.milliseconds",
    "resources/limits.py: Limits.__post_init__",
    "resources/limits.py: Limits.check_memory",
}
CLAIMS = {
    "shields/budget.py: BudgetShield.ledger",
    "shields/reach_avoid.py: ReachAvoidShield.winning",
    "shields/risk.py: RiskBounds.enclosure",
    "shields/risk.py: RiskBounds.lower",
    "shields/risk.py: RiskBounds.upper",
}
"""Parts of a claim that are made on demand. The checker believes none of them, and `test_faults` falsifies each."""
THREADS = {"resources/threads.py: cores"}
"""Synthesis asks this only of a large grid."""
WORDS = {
    "model/mdp.py: MDP.scope",
    "model/names.py: Listed.__getitem__",
    "model/names.py: Numbered.__getitem__",
    "model/uncertainty.py: Uncertainty.__str__",
    "model/uncertainty.py: Uncertainty.has_intervals",
    "io/numerals.py: _rounded",
    "io/numerals.py: fraction_text",
    "io/numerals.py: text_above",
    "io/numerals.py: text_below",
    "shields/guarantee.py: event_words",
    "shields/paths.py: Path.of",
    "shields/risk.py: RiskBounds.__str__",
    "shields/risk.py: RiskBounds.event",
    "shields/risk.py: RiskBounds.exact",
}
"""What puts a verdict into words, once it is reached."""
SHAPES = {f"model/supports.py: {name}" for name in ("Supports.is_well_formed", "_are_rows", "_within")}
"""What refuses damaged arrays, for the checker and for the reader of a shield's file."""


@cache
def name_of(code):
    """None outside the package. What is nested in a function counts as that function."""
    if code.co_filename.startswith(str(PACKAGE)):
        return f"{Path(code.co_filename).relative_to(PACKAGE).as_posix()}: {code.co_qualname.split('.<')[0]}"
    return None


def clear_caches():
    for name, module in list(sys.modules.items()):
        if name.startswith("verishield."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and not name.startswith("verishield.native"):
                    value.cache_clear()


def record(work):
    """What the work gives; the functions that it runs to make a claim; and those within a call to `checking/`."""
    outside, inside, checking = set(), set(), [False]

    def watch(frame, event, _):
        if event not in ("call", "return") or not (name := name_of(frame.f_code)):
            return
        if event == "return":
            checking.pop()
            return
        if "<module>" in name:
            checking.append(None)
            return
        if name.startswith("checking/") and checking[-1] is False:
            forget(list(frame.f_locals.values()))
            clear_caches()
            checking.append(True)
        else:
            checking.append(name not in CLAIMS and checking[-1])
        {True: inside, False: outside, None: set()}[checking[-1]].add(name)

    sys.setprofile(watch)
    try:
        return work(), outside, inside
    finally:
        sys.setprofile(None)


@pytest.fixture(scope="module")
def calls():
    """All that any synthesis runs, and for each kind what its checker runs."""
    synthesis, checkers = set(), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERISHIELD_KERNELS", "python")
        for kind, (load, make) in (KINDS | CONTINUOUS).items():
            model = load()
            forget(model)
            clear_caches()
            claim, outside, checkers[kind] = record(lambda model=model, make=make: make(model))
            assert claim.verified
            synthesis |= outside
            verdict, _, inside = record(lambda m=model, c=claim, k=kind: vs.verify(m, c, z3=k == "smt engine"))
            assert verdict.holds, kind
            checkers[kind] |= inside
    return synthesis, checkers


def test_what_synthesis_and_a_checker_both_run_only_hands_over_data(calls):
    synthesis, checkers = calls
    shared = {name for names in checkers.values() for name in names & synthesis}
    assert sorted(shared) == sorted(HANDS_OVER_DATA)


def test_a_checker_runs_nothing_else_from_outside_its_package(calls):
    """So it shares nothing with the paths of synthesis that these small models do not take, either."""
    borrowed = {name for name in set().union(*calls[1].values()) if not name.startswith("checking/")}
    assert borrowed - HANDS_OVER_DATA - WORDS - SHAPES - THREADS == set()


def test_every_module_of_the_checker_was_watched(calls):
    watched = {name.split(":")[0] for names in calls[1].values() for name in names}
    assert {f"checking/{path.name}" for path in (PACKAGE / "checking").glob("[!_]*.py")} - watched == set()
