"""All the copies of a vector environment under one controller on arrays, for as long as their steps are routine.

A step is routine if it is plainly a branch of the model. Anything else is left to each copy's
`Enforcer`, which takes the episodes over as they were before that step, and can hand them back after it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.gym.copies import Copies
from verishield.gym.enforcer import Enforcer
from verishield.gym.spaces import frozen
from verishield.gym.tie import Tie
from verishield.model.arrays import Ints, Mask, owners, row_any
from verishield.model.names import HIDDEN
from verishield.runtime.arrays import Numpy
from verishield.runtime.automaton import AutomatonController, padded
from verishield.runtime.controller import LOST, Memory, pick
from verishield.runtime.streams import Stream

MOST_CELLS = 20_000_000
"""A shield with more states times actions, or branches times steps, is followed copy by copy, which needs no tables."""

_SAFE, _UNSAFE, _UNSAFE_AND_GOING, _OTHER = range(4)
Columns = dict[str, Any]


class Plan:
    """What a tie makes routine. The copies' states are read if the world has them, and else their observations."""

    def __init__(self, tie: Tie, controller: AutomatonController) -> None:
        self.tie, self.controller, self.library = tie, controller, Numpy()
        mdp, graph, names = tie.shield.mdp, controller.graph, tie.world.mdp and tie.world.mdp.layout.states
        self.symbols: Ints | None = getattr(names, "state", None)
        """Those of a world that runs a rule's monitor itself."""
        ends, start = mdp.layout.terminal, mdp.branch_start[mdp.layout.choice_start]
        may_end = graph.scores | ~row_any(start, mdp.target != owners(start))[mdp.target]
        may_end &= tie.shield.monitor is None
        codes = np.where(mdp.unsafe[mdp.target], _UNSAFE, _SAFE).astype(np.int8)
        going, ending = np.where(ends[mdp.target], _OTHER, codes), np.where(ends[mdp.target] | may_end, codes, _OTHER)
        self.goes_on = tie.tracker.budget is not None and tie.shield.monitor is not None
        """Whether a budget lets an episode break a rule, after which the environment goes on."""
        going[mdp.unsafe[mdp.target] & self.goes_on] = _UNSAFE_AND_GOING
        self.verdicts = np.c_[padded(going, _OTHER), padded(ending, _OTHER)]
        """By branch, and by whether the environment ended the episode."""
        if tie.world.unread:  # it shows no hidden state, so only rewards can tell which branch such a choice took
            base = getattr(mdp, "base", mdp).layout
            hidden = [state for state in range(len(base.terminal))[-len(HIDDEN) :] if base.states[state] in HIDDEN]
            self.verdicts[:-1][row_any(mdp.branch_start, np.isin(graph.symbol, hidden))[owners(mdp.branch_start)]] = (
                _OTHER
            )
        self.starts = padded(~ends, False)

    @classmethod
    def of(cls, tie: Tie) -> "Plan | None":
        """None unless the shield is over listed states, and the world runs its very graph or cannot be read."""
        shield, world = tie.shield, tie.world
        if tie.hidden or tie.terms.reads or min(tie.terms.actions) or not shield.mdp.is_listed:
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

    def __init__(self, plan: Plan, enforcers: Sequence[Enforcer], shown: Any, stream: Stream) -> None:
        self.plan, self.controller, self.library, self._stream = plan, plan.controller, plan.library, stream
        self._rule, self._shown, self._budgeted = (
            enforcers[0].rules.replacement,
            shown,
            plan.tie.tracker.budget is not None,
        )
        rows = (
            (t.place.node, t.guaranteed, e.step, t.place.reached, t.budget or 0.0, e.interventions, e.violations)
            for e in enforcers
            for t in [e.tracker]
        )
        *memory, self._interventions, self._violations = map(np.array, zip(*rows, strict=True))
        self.memory = Memory(memory[0] % (self.controller.nodes + 1), *memory[1:])
        self._proposed = self._executed = np.zeros(len(enforcers), np.int64)
        self.last_memory = self.memory
        """As it was at the end of the episodes that the last step both ended and began again."""
        self.masks: Mask = self.controller.mask(self.memory)
        self._rows = np.arange(0, self.masks.size, self.masks.shape[1])

    @classmethod
    def of(cls, plan: Plan, enforcers: Sequence[Enforcer], over: Mask, shown: Any, stream: Stream) -> "Batch | None":
        """The episodes of these enforcers, if each is routine and has no other mask."""
        for enforcer, ended in zip(enforcers, over.tolist(), strict=True):
            if not (
                enforcer.tie is plan.tie and enforcer.offer is enforcer.tracker.offer and enforcer.is_routine(ended)
            ):
                return None
        try:
            plan.read(shown)
        except InputError:
            return None
        return cls(plan, enforcers, np.array(shown), stream)

    def hand_over(self, enforcers: Sequence[Enforcer]) -> None:
        """Give each episode to its enforcer, with the actions that were last chosen."""
        columns = np.where(self.memory.node < self.controller.nodes, self.memory.node, LOST), *self.memory[1:]
        memories: Any = map(Memory._make, zip(*(column.tolist() for column in columns), strict=True))
        counts = np.c_[self._interventions, self._violations, self._proposed, self._executed].tolist()
        for enforcer, seen, memory, own in zip(enforcers, self._shown.tolist(), memories, counts, strict=True):
            enforcer.resume(frozen(seen), memory, *own)

    def choose(self, actions: Any) -> Ints | None:
        """The actions to take in the place of these."""
        proposed, masks = np.array(actions), self.masks
        if proposed.shape != masks.shape[:1] or proposed.dtype.kind not in "iu":
            return None
        proposed = proposed.astype(np.int64, copy=False)
        if proposed.view(np.uint64).max() >= masks.shape[1]:
            return None
        executed = proposed.copy()
        if len(blocked := np.flatnonzero(~masks.ravel().take(self._rows + proposed))):
            uniforms = None if self._rule == "first" else self._stream.batch(len(blocked))
            if self._rule == "safest":
                memory = Memory(*(column.take(blocked) for column in self.memory))
                executed[blocked] = self.controller.safest(memory, uniforms)
            else:
                executed[blocked] = pick(self.library, masks[blocked], uniforms)
        self._proposed, self._executed = proposed, executed
        return executed

    def record(
        self, copies: Copies, entered: Any, shown: Any, terminated: Any, info: Any
    ) -> tuple[Columns, Columns] | None:
        """What to say of each copy's step, and of where it now is. Those differ where it has begun another episode."""
        plan, memory, idle = self.plan, self.memory, np.flatnonzero(copies.idle)
        choices, branches, nodes = self.controller.follow(self.library, memory.node, self._executed, plan.read(entered))
        verdicts = plan.verdicts.ravel().take(2 * branches + terminated)
        if plan.goes_on:  # the model has no state for where such an episode can get to
            lost = memory.node == self.controller.nodes
            verdicts[lost], choices[lost], branches[lost] = _UNSAFE_AND_GOING, 0, 0
        verdicts[idle] = choices[idle] = branches[idle] = 0
        unsafe, worst, last = verdicts != _SAFE, verdicts.max(), info.get("final_info") if copies.same_step else None
        if worst == _OTHER or _flags_more(info, unsafe) or (last and _flags_more(last, unsafe)):
            return None
        after = self.controller.moved(self.library, memory, choices, branches, nodes)
        if worst == _UNSAFE_AND_GOING:  # it goes on without its guarantee
            astray = verdicts == worst
            nodes[astray] = self.controller.resumed(self.library, plan.read(entered)[astray])
            after = after._replace(guaranteed=after.guaranteed & ~astray)
        if not after.guaranteed.all():
            after = self.controller.forfeited(self.library, after)
        intervened = self._executed != self._proposed
        totals = self._interventions + intervened, self._violations + unsafe if worst else self._violations.copy()
        stepped = {
            "proposed_action": self._proposed,
            "executed_action": self._executed,
            "intervened": intervened,
        }
        if last:
            stepped |= self._columns(after, self.controller.mask(after), unsafe.copy(), *totals)
            self.last_memory, after = after, Memory(*map(np.copy, after))
        now = self._restarted(after, unsafe, totals, copies.begun, shown, info)
        return None if now is None else (stepped, now)

    def restart(self, copies: Copies, shown: Any, info: Any) -> Columns | None:
        """What to say after a reset of some copies."""
        totals = self._interventions.copy(), self._violations.copy()
        return self._restarted(self.memory, np.zeros(len(shown), bool), totals, copies.begun, shown, info)

    def _restarted(
        self, memory: Memory[Any], unsafe: Mask, totals: Any, begun: Mask, shown: Any, info: Any
    ) -> Columns | None:
        """These arrays are changed where an episode has begun, but for those that are still the batch's own."""
        if len(fresh := np.flatnonzero(begun)):
            uniforms = self._stream.batch(len(fresh)) if self.controller.lottery else None
            start = self.controller.begin(self.library, self.plan.read(shown[fresh]), uniforms)
            unsafe[fresh] = False
            if not (start.guaranteed & self.plan.starts.take(start.node)).all() or _flags_more(info, unsafe):
                return None
            memory = Memory(*(new.copy() if new is old else new for new, old in zip(memory, self.memory, strict=True)))
            for column, values in zip((*memory, *totals), (*start, 0, 0), strict=True):
                column[fresh] = values
        masks, own = self.controller.mask(memory), info.get("action_mask")
        if own is not None and (np.shape(own) != masks.shape or (masks > (np.asarray(own) != 0)).any()):
            return None
        self.memory, self.masks, self._shown = memory, masks, shown.copy()
        self._interventions, self._violations = totals
        return self._columns(memory, masks, unsafe, *totals)

    def _columns(
        self, memory: Memory[Any], masks: Mask, unsafe: Mask, interventions: Ints, violations: Ints
    ) -> Columns:
        columns = {"action_mask": masks.view(np.int8).copy(), "guaranteed": memory.guaranteed.copy(), "unsafe": unsafe}
        columns |= {"episode_interventions": interventions.copy(), "episode_violations": violations.copy()}
        return columns | {"budget": memory.budget.copy()} if self._budgeted else columns


def _flags_more(info: Any, unsafe: Mask) -> bool:
    """Whether the environment calls a step unsafe that the model does not."""
    return "unsafe" in info and bool(((np.asarray(info["unsafe"], bool) & info.get("_unsafe", True)) > unsafe).any())
