"""All the copies of a vector environment under one controller on arrays, for as long as their steps are routine.

A step is routine if it is plainly a branch of the model. Anything else is left to each copy's
`Enforcer`, which takes the episodes over as they were before that step, and can hand them back after it.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.gym.copies import listed
from verishield.gym.each_copy import EachCopy, Said
from verishield.gym.spaces import frozen
from verishield.gym.tie import Tie
from verishield.gym.vector import with_masks
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.names import hidden_states
from verishield.model.product import base_of
from verishield.runtime.arrays import Numpy
from verishield.runtime.automaton import AutomatonController, padded
from verishield.runtime.controller import LOST, Memory, pick
from verishield.runtime.streams import Stream

MOST_CELLS = 20_000_000
"""A shield with more states times actions, or branches times steps, is followed copy by copy, which needs no tables."""

_SAFE, _UNSAFE, _UNSAFE_AND_GOING, _OTHER = range(4)
_SAID = "unsafe", "_unsafe", "final_info"


class Plan:
    """What a tie makes routine. The copies' states are read if the world has them, and else their observations."""

    def __init__(self, tie: Tie, controller: AutomatonController) -> None:
        self.tie, self.controller, self.library = tie, controller, Numpy()
        mdp, graph, names = tie.shield.mdp, controller.graph, tie.world.mdp and tie.world.mdp.layout.states
        self.symbols: Ints | None = getattr(names, "state", None)
        """Those of a world that runs a rule's monitor itself."""
        ends, can_end = mdp.layout.terminal, graph.can_end
        codes = np.where(mdp.unsafe[mdp.target], _UNSAFE, _SAFE).astype(np.int8)
        going, ending = np.where(ends[mdp.target], _OTHER, codes), np.where(np.asarray(can_end), codes, _OTHER)
        self.goes_on = tie.tracker.budget is not None and tie.shield.monitor is not None
        """Whether a budget lets an episode break a rule, after which the environment goes on."""
        going[mdp.unsafe[mdp.target] & self.goes_on] = _UNSAFE_AND_GOING
        self.verdicts = np.c_[padded(going, _OTHER), padded(ending, _OTHER)]
        """By branch, and by whether the environment ended the episode."""
        if tie.world.unread:  # it shows no hidden state, so only rewards can tell which branch such a choice took
            base = base_of(mdp)
            hidden = np.isin(graph.symbol, list(hidden_states(base.layout.states, base.states).values()))
            self.verdicts[:-1][row_any(mdp.branch_start, hidden)[owners(mdp.branch_start)]] = _OTHER
        self.starts = padded(~ends, False)

    @classmethod
    def of(cls, tie: Tie) -> Plan | None:
        """None unless the shield is over listed states, and the world runs its very graph or cannot be read."""
        shield, world = tie.shield, tie.world
        if tie.hidden or tie.doubts or tie.terms.reads or min(tie.terms.actions) or not shield.mdp.is_listed:
            return None
        if not (world.unread or (world.mdp is not None and tie.by_state and tie.likeness.same_labels and tie.settled)):
            return None
        mdp = shield.mdp
        if max(mdp.states * len(tie.terms.actions), mdp.transitions * (shield.horizon or 1)) > MOST_CELLS:
            return None
        controller: Any = tie.controller if tie.tracker.budget is not None else tie.controller.widest()
        return cls(tie, controller) if isinstance(controller, AutomatonController) else None

    def read(self, shown: Any) -> Any:
        """The symbols of states, or of observations."""
        if self.tie.world.unread:
            return self.controller.encode(self.library, shown)
        return shown if self.symbols is None else self.symbols.take(shown)


class Batch:
    """Call `choose`, then `record`. A method that gives None has changed nothing, and `hand_over` must follow."""

    def __init__(self, plan: Plan, each: EachCopy, shown: Any, stream: Stream) -> None:
        self.plan, self.controller, self.library, self._stream = plan, plan.controller, plan.library, stream
        self._enforcers, self._copies, self._rules, self._shown = (
            each.enforcers,
            each.copies,
            each.enforcers[0].rules,
            shown,
        )
        rows = (
            (t.place.node, t.guaranteed, e.step, t.place.reached, t.budget or 0.0, e.interventions, e.violations)
            for e in each.enforcers
            for t in [e.tracker]
        )
        nodes, *memory, interventions, violations = map(np.array, zip(*rows, strict=True))
        self.memory, self._totals = Memory(nodes % (self.controller.nodes + 1), *memory), (interventions, violations)
        self._proposed = self._executed = np.zeros(len(nodes), np.int64)
        self.masks: Mask = self.controller.mask(self.memory)
        self._rows, self._every = np.arange(0, self.masks.size, self.masks.shape[1]), np.ones(len(nodes), bool)

    @classmethod
    def of(cls, plan: Plan, each: EachCopy, observations: Any, stream: Stream) -> Batch | None:
        """The episodes of these copies, if each is routine and has no other mask."""
        for enforcer, ended in zip(each.enforcers, each.copies.over.tolist(), strict=True):
            own = enforcer.tie is plan.tie and enforcer.offer is enforcer.tracker.offer
            if not (own and enforcer.is_routine(ended)):
                return None
        with suppress(InputError):
            if isinstance(shown := observations if plan.tie.world.unread else each.copies.core.states, np.ndarray):
                plan.read(shown)
                return cls(plan, each, shown.copy(), stream)
        return None

    def hand_over(self) -> None:
        """Give each episode back to its enforcer, with the actions that were last chosen."""
        columns = np.where(self.memory.node < self.controller.nodes, self.memory.node, LOST), *self.memory[1:]
        memories: Any = map(Memory._make, zip(*(column.tolist() for column in columns), strict=True))
        counts = np.c_[*self._totals, self._proposed, self._executed].tolist()
        for enforcer, seen, memory, own in zip(self._enforcers, self._shown.tolist(), memories, counts, strict=True):
            enforcer.resume(frozen(seen), memory, *own)

    def choose(self, actions: Any) -> Ints | None:
        """The actions to take in the place of these."""
        proposed, masks = np.array(actions if isinstance(actions, np.ndarray) else listed(actions)), self.masks
        if proposed.shape != masks.shape[:1] or proposed.dtype.kind not in "iu":
            return None
        proposed = proposed.astype(np.int64, copy=False)
        if proposed.view(np.uint64).max() >= masks.shape[1]:
            return None
        executed = proposed.copy()
        if len(blocked := np.flatnonzero(~masks.ravel().take(self._rows + proposed))):
            uniforms = None if self._rules.replacement == "first" else self._stream.batch(len(blocked))
            if self._rules.replacement == "safest":
                memory = Memory(*(column.take(blocked) for column in self.memory))
                executed[blocked] = self.controller.safest(memory, uniforms)
            else:
                executed[blocked] = pick(self.library, masks[blocked], uniforms)
        self._proposed, self._executed = proposed, executed
        return executed

    def record(self, observations: Any, terminated: Any, info: Any) -> tuple[Said | None, Said] | None:
        """As `EachCopy.record`."""
        plan, memory, copies, controller = self.plan, self.memory, self._copies, self.controller
        if not np.array_equal(terminated, copies.terminated):
            return None
        idle, final = np.flatnonzero(copies.idle), copies.same_step and copies.begun.any()
        entered = observations if plan.tie.world.unread else copies.core.entered
        if final and plan.tie.world.unread:
            entered = np.array(observations)
            entered[copies.begun] = info["final_obs"][copies.begun].tolist()
        choices, branches, nodes = controller.follow(self.library, memory.node, self._executed, plan.read(entered))
        verdicts = plan.verdicts.ravel().take(2 * branches + copies.terminated)
        if plan.goes_on:  # the model has no state for where such an episode can get to
            lost = memory.node == controller.nodes
            verdicts[lost], choices[lost], branches[lost] = _UNSAFE_AND_GOING, 0, 0
        verdicts[idle] = choices[idle] = branches[idle] = 0
        unsafe, worst = verdicts != _SAFE, verdicts.max()
        if worst == _OTHER or (final and _flags_more(info.get("final_info", {}), unsafe)):
            return None
        after = controller.moved(self.library, memory, choices, branches, nodes)
        if worst == _UNSAFE_AND_GOING:  # it goes on without its guarantee
            astray = verdicts == worst
            nodes[astray] = controller.resumed(self.library, plan.read(entered)[astray])
            after = after._replace(guaranteed=after.guaranteed & ~astray)
        if not after.guaranteed.all():
            after = controller.forfeited(self.library, after)
        intervened, last = self._executed != self._proposed, None
        steps = {"proposed_action": self._proposed, "executed_action": self._executed, "intervened": intervened}
        totals = self._totals[0] + intervened, self._totals[1] + unsafe if worst else self._totals[1].copy()
        if final:
            last = self._said(after, controller.mask(after), unsafe, totals, copies.begun, steps)
        if (said := self._begin(after, unsafe, totals, observations, info, self._every)) is None:
            return None
        begun = np.flatnonzero(copies.begun)
        for column in steps.values():
            column[begun] = 0
        said.info.update(with_masks(steps, ~copies.begun))
        return last, said

    def restart(self, observations: Any, info: Any) -> Said | None:
        """As `EachCopy.restart`."""
        totals = self._totals[0].copy(), self._totals[1].copy()
        return self._begin(self.memory, ~self._every, totals, observations, info, self._copies.begun)

    def _begin(
        self, memory: Memory[Any], unsafe: Mask, totals: Any, observations: Any, info: Any, present: Mask
    ) -> Said | None:
        """Start the episodes that have begun, and keep the result. Only arrays that are not yet kept are changed."""
        copies, controller = self._copies, self.controller
        shown = observations if self.plan.tie.world.unread else copies.core.states
        if len(fresh := np.flatnonzero(copies.begun)):
            uniforms = self._stream.batch(len(fresh)) if controller.lottery else None
            start, unsafe[fresh] = controller.begin(self.library, self.plan.read(shown[fresh]), uniforms), False
            if not (start.guaranteed & self.plan.starts.take(start.node)).all():
                return None
            memory = Memory(*(new.copy() if new is old else new for new, old in zip(memory, self.memory, strict=True)))
            for column, values in zip((*memory, *totals), (*start, 0, 0), strict=True):
                column[fresh] = values
        masks, own = controller.mask(memory), info.get("action_mask")
        if own is not None and (np.shape(own) != masks.shape or (masks > (np.asarray(own) != 0)).any()):
            return None
        if _flags_more(info, unsafe) or any(copies.own_info.get(key) is not info.get(key) for key in _SAID):
            return None  # the latter if a wrapper hides or alters what the base environment said
        self.memory, self.masks, self._shown, self._totals = memory, masks, shown.copy(), totals
        return self._said(memory, masks, unsafe, totals, present, {})

    def _said(self, memory: Memory[Any], masks: Mask, unsafe: Mask, totals: Any, present: Mask, steps: Any) -> Said:
        """It shares no array with the batch. A copy that has no value has 0, as in any vector environment's `info`."""
        columns = {"guaranteed": memory.guaranteed, "unsafe": unsafe} | steps
        columns |= {"episode_interventions": totals[0], "episode_violations": totals[1]}
        columns |= {} if self.plan.tie.tracker.budget is None else {"budget": memory.budget}
        columns = {key: each.copy() if present is self._every else each * present for key, each in columns.items()}
        info = with_masks({"action_mask": masks.view(np.int8).copy()}, self._every) | with_masks(columns, present)
        return (
            Said(info, memory.budget.copy(), self.controller.remembered(memory)) if self._rules.extras else Said(info)
        )


def _flags_more(info: Any, unsafe: Mask) -> bool:
    """Whether the environment calls a step unsafe that the model does not."""
    return "unsafe" in info and bool(((np.asarray(info["unsafe"], bool) & info.get("_unsafe", True)) > unsafe).any())
