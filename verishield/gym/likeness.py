"""How a shield's model stands to a world's own model. Where they are alike, nothing need be searched."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.cautions import quietly
from verishield.gym.embedding import admits, embeds, places
from verishield.gym.meanings import shares_names
from verishield.gym.model_world import ModelWorld
from verishield.gym.table_world import Table
from verishield.gym.worlds import Outcome, World
from verishield.model.arrays import Mask
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP
from verishield.model.product import Product, base_of
from verishield.tracking.follower import Step
from verishield.tracking.listed import StateFollower
lazy from verishield.formats.rules.compiler import atoms_in_both


@dataclass(frozen=True)
class Terms:
    """What the user said of the environment."""

    actions: Mapping[int, Hashable]
    reads: bool
    """Whether a function of the user's gives the model's state, or its observation."""
    selections: Mapping[str, Any]
    steadiness: tuple[str, ...] = ()
    """What is assumed of the functions that name states."""


@dataclass(frozen=True, eq=False)
class Likeness:
    """`made` says that the model was read from this very world."""

    model: MDP | POMDP
    world: World
    terms: Terms
    made: bool

    @property
    def _ours(self) -> MDP:
        """The model, without a rule that the world does not run."""
        whole = self.model.fully_observed
        return whole.base if isinstance(whole, Product) and not isinstance(self.world.mdp, Product) else whole

    @cached_property
    def _theirs(self) -> MDP | None:
        """The world's own model, if it has the same states, actions, transitions, hazards and goal."""
        world, ours = self.world, self._ours
        if world.unread or not self._own_actions:
            return None
        if self.made:
            return ours
        if not ours.is_listed:
            return None
        try:
            with quietly():
                theirs: Any = world.mdp or world.model(cut_off=False)
        except InputError:  # it may say nothing of its starts, or have a fault in a row that the shield never reaches
            return None
        arrays = "branch_start", "target", "unsafe", "goal", "goal_steps"
        alike = theirs is ours or (
            all(np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in arrays)
            and ours.layout.same_as(theirs.layout)
        )
        return theirs if alike else None

    @property
    def same_graph(self) -> bool:
        """Whether the two differ in nothing but probabilities, rewards, labels, observations and starts."""
        return self._theirs is not None

    @property
    def same_labels(self) -> bool:
        """Whether they also agree on all that the hazards and the rule can depend on."""
        if self._theirs is None or self._theirs is self._ours:
            return self.same_graph
        if self.world.reread or not self._pays_alike:
            return False
        return self._atoms is None or all(map(np.array_equal, *self._atoms))

    @property
    def same_sensor(self) -> bool:
        """Whether both are POMDPs with the same observations."""
        ours, theirs = self.model, self.world.pomdp
        if not isinstance(ours, POMDP) or theirs is None:
            return False
        return self.made or ours is theirs or ours.fingerprint == theirs.fingerprint

    @cached_property
    def same_probabilities(self) -> bool:
        """Whether the graph is the same, and the model admits each distribution that the world draws from."""
        ours, theirs = self._ours, self._theirs
        if theirs is None or theirs is ours or ours.fingerprint == theirs.fingerprint:
            return self.same_graph
        return admits(ours, np.arange(ours.choices), theirs, theirs.weight)

    def embeds(self, phases: Sequence[Mask], weighs: bool) -> bool:
        """Whether a world that runs another model is seen at once to fit the choices of all phases."""
        world, ours, ruled = self.world, self._ours, self._ours is not self.model.fully_observed
        if not isinstance(world, ModelWorld) or isinstance(world.mdp, Product) or not self._own_actions:
            return False
        if world.reread or self._doubts is not None:
            return False
        place = places(ours, world.mdp)
        known = (place >= 0) & ~ours.unsafe[place]
        if self._atoms and any((a[place] != b)[known].any() for a, b in zip(*self._atoms, strict=True)):
            return False
        choices = np.ones(ours.choices, bool) if ruled else phases[0] | phases[-1]
        return embeds(ours, choices, world.dynamics, place, ruled or len(phases) > 1 or weighs, weighs)

    @property
    def _own_actions(self) -> bool:
        names = self.world.action_names or self.terms.actions.keys()
        return list(map(str, self.terms.actions.values())) == list(map(str, names))

    @property
    def _doubts(self) -> Callable[[Any, Any, Any, float], object] | None:
        """The model's, unless the world is told its hazards by the user."""
        return None if self.made or "unsafe" in self.terms.selections else base_of(self.model.fully_observed).doubts

    @cached_property
    def _pays_alike(self) -> bool:
        """Whether no reward of a world with the same graph can make a safe step unsafe."""
        if self._doubts is None:
            return True
        if isinstance(self.world, Table):
            return not any(starmap(self._doubts, self.world.steps))
        return self._theirs is not None and np.array_equal(self._ours.rewards(), self._theirs.rewards())

    def _is_doubted(self, outcome: Outcome, steps: StateFollower, step: Step) -> bool:
        """Whether the reward may make a step unsafe. The environment of a model pays each branch's mean."""
        if self._doubts is None or step.branch < 0:
            return False
        if self.world.mdp is not None and outcome.reward == steps.rewards[step.branch]:
            return False
        layout, entered = steps.mdp.layout, steps.source(step.node)
        state = steps.source(int(np.searchsorted(layout.choice_start, step.choice, "right")) - 1)
        successor = self.world.name(outcome.state) if entered in steps.hidden else steps.names[entered]
        action = layout.actions[layout.action.item(step.choice)]
        return bool(self._doubts(steps.names[state], action, successor, outcome.reward))

    @cached_property
    def _atoms(self) -> tuple[Sequence[Mask], Sequence[Mask]] | None:
        """Where each atom of the rule holds, in the model and in a world that has labels and constants of its own."""
        if self._rule_and_other is None:
            return None
        return atoms_in_both(*self._rule_and_other)

    @property
    def _rule_and_other(self) -> tuple[Product, MDP] | None:
        """The model, if it has a rule, and the world's, if that is another in which the rule must be read."""
        ours, theirs = self.model.fully_observed, self.world.mdp
        if not isinstance(ours, Product) or theirs is None or self.made or theirs in (ours, ours.base):
            return None
        return ours, base_of(theirs)

    @cached_property
    def unclear(self) -> bool:
        """Whether the world has labels or constants of the model's words, and they could not be read there."""
        if self.world.unclear or self._rule_and_other is None:
            return self.world.unclear
        ours, theirs = self._rule_and_other
        return self._atoms is None and shares_names(ours.rule, ours.base, theirs)

    def mislabelled(self, outcome: Outcome, steps: StateFollower, step: Step, seeks_goal: bool) -> str | None:
        """A goal matters only to reach-avoid and to a rule, and only if the world means the same goal by it."""
        asked, theirs = self.model.specification, self.world.mdp
        matters = seeks_goal or (steps.monitor is not None and asked.goal is not None)
        if (
            matters
            and ("goal" in self.terms.selections or asked.goal == self.world.goal)
            and outcome.goal != step.scores
        ):
            return "it has a goal that the model lacks" if outcome.goal else "only the model has a goal"
        if self._is_doubted(outcome, steps, step):
            return (
                f"it pays {outcome.reward:g} and the model {steps.rewards[step.branch]:g}, which may make the step "
                f"unsafe ({asked.unsafe}); make the shield for these rewards, or for a table give unsafe= here too"
            )
        if self._atoms is not None:
            own = theirs.monitor.state[outcome.state] if isinstance(theirs, Product) else outcome.state
            if any(ours[steps.source(step.node)] != other[own] for ours, other in zip(*self._atoms, strict=True)):
                return "a label or a constant in the rule has another value than in the model"
        return None
