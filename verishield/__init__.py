"""Shields for safe reinforcement learning. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "api.auditing": ["audit"],
    "api.comparison": ["compare"],
    "api.learning": ["learn", "study_log"],
    "api.reporting": ["Report", "report"],
    "api.risk": ["goal_curve", "risk"],
    "kinds.dispatch": ["synthesise"],
    "gym.vector_wrapper": ["VectorShieldWrapper"],
    "api.verification": ["verify"],
    "gym.wrapper": ["ShieldWrapper"],
    "checking.verdict": ["Verdict"],
    "errors": [
        "CertificateError",
        "InfeasibleError",
        "InputError",
        "MismatchError",
        "UndecidedError",
        "VerishieldError",
    ],
    "formats.arrays": ["from_arrays"],
    "formats.function": ["from_function"],
    "formats.observations": ["with_observations"],
    "formats.rules.compiler": ["with_spec"],
    "gym.environment": ["ModelEnv"],
    "gym.hidden": ["POMDPEnv"],
    "gym.tabular": ["from_gymnasium"],
    "gym.vector": ["ModelVectorEnv"],
    "resources.limits": ["Limits"],
    "api.loading": ["load"],
    "model.intervals": ["give_or_take"],
    "model.mdp": ["MDP"],
    "model.modes": ["from_modes"],
    "model.pomdp": ["POMDP"],
    "proofs.paper": ["prove"],
    "api.saving": ["save"],
    "shields.base": ["Shield"],
    "shields.belief": ["BeliefShield"],
    "shields.budget": ["BudgetShield"],
    "shields.constrained": ["ConflictError", "ConstrainedShield"],
    "shields.reach_avoid": ["ReachAvoidShield"],
    "shields.risk": ["RiskBounds"],
    "shields.storage": ["load_shield"],
    "shields.sure": ["SureShield"],
    "shields.symbolic": ["SymbolicShield"],
    "simulation.comparison": ["Comparison"],
    "simulation.evaluation": ["Evaluation"],
    "theory.frontier": ["frontier"],
    "theory.pomdp.controller": ["quantised_controller"],
    "theory.pomdp.episodes": ["Episodes", "read_episodes"],
    "theory.pomdp.hidden": ["from_ponmdp"],
    "theory.pomdp.instances": ["random_ponmdp"],
    "theory.pomdp.model": ["PONMDP"],
    "theory.structure.detect": ["NotEnoughDataError", "detect_structure"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from verishield.api.auditing import audit as audit
    from verishield.api.comparison import compare as compare
    from verishield.api.learning import learn as learn
    from verishield.api.learning import study_log as study_log
    from verishield.api.loading import load as load
    from verishield.api.reporting import Report as Report
    from verishield.api.reporting import report as report
    from verishield.api.risk import goal_curve as goal_curve
    from verishield.api.risk import risk as risk
    from verishield.api.saving import save as save
    from verishield.api.verification import verify as verify
    from verishield.checking.verdict import Verdict as Verdict
    from verishield.errors import CertificateError as CertificateError
    from verishield.errors import InfeasibleError as InfeasibleError
    from verishield.errors import InputError as InputError
    from verishield.errors import MismatchError as MismatchError
    from verishield.errors import UndecidedError as UndecidedError
    from verishield.errors import VerishieldError as VerishieldError
    from verishield.formats.arrays import from_arrays as from_arrays
    from verishield.formats.function import from_function as from_function
    from verishield.formats.observations import with_observations as with_observations
    from verishield.formats.rules.compiler import with_spec as with_spec
    from verishield.gym.environment import ModelEnv as ModelEnv
    from verishield.gym.hidden import POMDPEnv as POMDPEnv
    from verishield.gym.tabular import from_gymnasium as from_gymnasium
    from verishield.gym.vector import ModelVectorEnv as ModelVectorEnv
    from verishield.gym.vector_wrapper import VectorShieldWrapper as VectorShieldWrapper
    from verishield.gym.wrapper import ShieldWrapper as ShieldWrapper
    from verishield.kinds.dispatch import synthesise as synthesise
    from verishield.model.intervals import give_or_take as give_or_take
    from verishield.model.mdp import MDP as MDP
    from verishield.model.modes import from_modes as from_modes
    from verishield.model.pomdp import POMDP as POMDP
    from verishield.proofs.paper import prove as prove
    from verishield.resources.limits import Limits as Limits
    from verishield.shields.base import Shield as Shield
    from verishield.shields.belief import BeliefShield as BeliefShield
    from verishield.shields.budget import BudgetShield as BudgetShield
    from verishield.shields.constrained import ConflictError as ConflictError
    from verishield.shields.constrained import ConstrainedShield as ConstrainedShield
    from verishield.shields.reach_avoid import ReachAvoidShield as ReachAvoidShield
    from verishield.shields.risk import RiskBounds as RiskBounds
    from verishield.shields.storage import load_shield as load_shield
    from verishield.shields.sure import SureShield as SureShield
    from verishield.shields.symbolic import SymbolicShield as SymbolicShield
    from verishield.simulation.comparison import Comparison as Comparison
    from verishield.simulation.evaluation import Evaluation as Evaluation
    from verishield.theory.frontier import frontier as frontier
    from verishield.theory.pomdp.controller import quantised_controller as quantised_controller
    from verishield.theory.pomdp.episodes import Episodes as Episodes
    from verishield.theory.pomdp.episodes import read_episodes as read_episodes
    from verishield.theory.pomdp.hidden import from_ponmdp as from_ponmdp
    from verishield.theory.pomdp.instances import random_ponmdp as random_ponmdp
    from verishield.theory.pomdp.model import PONMDP as PONMDP
    from verishield.theory.structure.detect import NotEnoughDataError as NotEnoughDataError
    from verishield.theory.structure.detect import detect_structure as detect_structure
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'verishield' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"verishield.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
