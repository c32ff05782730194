"""The sure shield of a POMDP. It remembers the belief support: the states that the history leaves possible."""

from collections.abc import Hashable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np

from verishield.errors import InputError
from verishield.model.arrays import Ints, Mask, row_any
from verishield.model.conditions import as_observation
from verishield.model.mdp import MDP
from verishield.model.names import STAY, Listed, Names, canonical, some
from verishield.model.numbering import action_names
from verishield.model.pomdp import POMDP
from verishield.model.supports import FIRST, NONE, START, Support, Supports, node_name, support_of
from verishield.model.system import System
from verishield.shields.archive import shaped
from verishield.shields.base import CUT_OFF, FirstMasks, Shield
from verishield.shields.belief_episode import Belief
from verishield.shields.listed import failure
from verishield.shields.origin import Origin, restored_names
from verishield.shields.paths import Path, Step
lazy from verishield.runtime.controller import Controller
lazy from verishield.runtime.table import Table
lazy from verishield.shields.automata import over_supports
lazy from verishield.shields.encoding import columns_of

_ARRAYS = Supports._fields[1:]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BeliefShield(Shield):
    """`permitted` and `rank` are a sure shield on the graph of supports.

    `seeing` and `seeing_rank` are the sure shield of the fully observed model. What that blocks in one member of a
    support is blocked in the support, and was not explored.
    """

    kind: ClassVar[str] = "belief"
    certifies: ClassVar[str] = "closure, invariance and maximality"
    supports: Supports
    permitted: Mask
    rank: Ints
    seeing: Mask
    seeing_rank: Ints
    observations: Names
    observation_count: int
    sees_start: bool
    goal_reachable: bool | None = None
    """Whether some agent can reach the goal under this shield, with positive probability. None with no goal."""
    model: POMDP | None = None

    def __post_init__(self) -> None:
        for array in *self.supports[1:], self.permitted, self.rank, self.seeing, self.seeing_rank:
            array.flags.writeable = False

    @property
    def pomdp(self) -> POMDP:
        """The model."""
        if self.model is None:
            raise InputError("this needs the model; load the file with load_shield(path, pomdp)")
        return self.model

    @property
    @override
    def mdp(self) -> MDP:
        raise self.pomdp.refusal()

    @property
    @override
    def subject(self) -> POMDP | None:
        return self.model

    @property
    @override
    def observed(self) -> MDP:
        return self.pomdp.fully_observed

    @property
    @override
    def monitor(self) -> None:
        """The state of a rule's monitor is hidden too, and is tracked within the support."""

    @property
    @override
    def has_memory(self) -> bool:
        return True

    @cached_property
    @override
    def action_names(self) -> tuple[Hashable, ...]:
        return action_names(self.origin.layout)

    @override
    def compile(self, actions: Sequence[Hashable] | None, numbered: bool | None) -> Controller:
        names, supports = self._columns(actions, numbered), self.supports
        seen = self.observations, self.observation_count, self.sees_start, numbered
        encoder, graph = over_supports(supports, columns_of(self.origin.layout, names), *seen)
        table = Table(names, encoder, supports.choice_start, graph, [self.permitted])
        table.memories = supports.nodes
        return table

    @override
    def read_state(self, text: str) -> Support:
        return support_of(text)

    @override
    def on(self, mdp: MDP | POMDP | System, place: str = "the shield") -> Self:
        if mdp is self.model:
            return self
        if not isinstance(mdp, POMDP) or self.origin.fingerprint != mdp.fingerprint:
            raise InputError(
                f"{place} was made for another POMDP, or other observations, unsafe or initial states: "
                f"for {self.origin.specification}, and this is {mdp.specification}"
            )
        (ours, words), (theirs, others) = self.observations.stored(), mdp.observations.stored()
        alike = canonical(ours) == canonical(theirs) and np.array_equal(words, others)
        if not (alike and self.sees_start == mdp.sees_start and self.origin.layout.same_as(mdp.fully_observed.layout)):
            raise InputError(f"{place} is damaged: its names are not those of the model that it was made for")
        return replace(self, origin=origin_of(mdp), observations=mdp.observations, model=mdp)

    @cached_property
    def winning(self) -> Mask:
        """Whether each node of the graph has an allowed choice."""
        return row_any(self.supports.choice_start, self.permitted)

    @property
    def support_count(self) -> int:
        """The number of supports that were explored."""
        return self.supports.nodes - FIRST

    @property
    def winning_supports(self) -> int:
        """In how many of them an agent can stay safe."""
        return int(np.count_nonzero(self.winning[FIRST:]))

    @property
    def winning_states(self) -> int:
        """The number of states that are in a winning support, or are safe and terminal."""
        held = self.origin.layout.terminal & row_any(self.origin.layout.choice_start, self.seeing)
        held[self.supports.member[np.repeat(self.winning, np.diff(self.supports.member_start))]] = True
        return int(np.count_nonzero(held))

    @property
    @override
    def initial_winning(self) -> bool:
        """Whether every first observation leads to a winning support."""
        return bool(self.winning[START])

    def winning_region(self) -> list[Hashable]:
        """The winning supports."""
        return [self.name(node) for node in (FIRST + np.flatnonzero(self.winning[FIRST:])).tolist()]

    @override
    def allowed(self, state: object) -> tuple[Hashable, ...]:
        """The actions for a support, given as a set of states. There are none if it loses, or cannot be met."""
        node = self._find(state)
        return () if node is None else self.allowed_at(node)

    @override
    def actions(self, state: object) -> tuple[Hashable, ...]:
        """The actions that all the states of a support offer, allowed or not."""
        return tuple(self.origin.layout.actions[action] for action in self.choices(self._explored(state)))

    def episode(self, observation: object = None) -> Belief:
        """Begin to follow an episode. If the model observes nothing before the first action, this is not read."""
        return Belief(self, observation)

    @override
    def why(self, state: object, action: object = None) -> Path | None:
        """A path to failure that begins with a blocked action or in a losing support; None if there is none.

        It goes through supports, and then through states once even an agent that saw them could fail.
        """
        node = self._explored(state)
        return self._failure(node, None if action is None else self.choice(node, action))

    @override
    def why_not_initial(self, longest: int | None = None) -> Path | None:
        """The path to failure from the start, if there is one."""
        return self._failure(START, None)

    def name(self, node: int) -> Hashable:
        """The support that a node is."""
        return node_name(self.supports, self.origin.layout.states, node)

    def choices(self, node: int) -> dict[int, int]:
        """From the place of each action that a node offers to its choice."""
        first, end = self.supports.choice_start[node : node + 2].tolist()
        return {a: c for c, a in enumerate(self.supports.action[first:end].tolist(), first) if a != NONE}

    def choice(self, node: int, action: object) -> int:
        """The choice that an action is."""
        layout, choices = self.origin.layout, self.choices(node)
        place = layout.action_index.get(action if isinstance(action, Hashable) else None)
        if (choice := choices.get(layout.action_index.get(str(action), NONE) if place is None else place)) is None:
            offered = some([layout.actions[a] for a in choices], 20) or "none"
            raise InputError(f"the support {self.name(node)} has no action {action!r}; it has {offered}")
        return choice

    def allowed_at(self, node: int) -> tuple[Hashable, ...]:
        """The allowed actions of a node."""
        return tuple(self.origin.layout.actions[a] for a, c in self.choices(node).items() if self.permitted[c])

    def after(self, choice: int, observation: object) -> int | None:
        """The node that an observation leads to, or None if the model rules it out."""
        first, end = self.supports.branch_start[choice : choice + 2].tolist()
        labels: list[int] = self.supports.observation[first:end].tolist()
        if labels == [NONE] or (choice == START and not self.sees_start):
            return int(self.supports.target[first])
        seen = self.number_of(observation)
        return int(self.supports.target[first + labels.index(seen)]) if seen != NONE and seen in labels else None

    def number_of(self, observation: object) -> int:
        """The number of an observation, or NONE for one that the model does not have."""
        with suppress(InputError):
            found = None if observation is None else self.observations.find(as_observation(observation))
            return NONE if found is None else found
        return NONE

    def expected(self, choice: int) -> str:
        """The observations that can follow a choice, for a message."""
        labels = self.supports.observation[slice(*self.supports.branch_start[choice : choice + 2])]
        return some([self.observations[o] for o in np.sort(labels)[:9].tolist()])

    def _find(self, support: object) -> int | None:
        if not isinstance(support, Set):
            raise InputError(
                "a belief shield does not see the state; follow a run with shield.episode(), or give a set of states"
            )
        found = self.origin.layout.states.find_all(list(support))
        return None if None in found else self._nodes.get(np.unique(np.array(found, np.int32)).tobytes())

    def _explored(self, support: object) -> int:
        if (node := self._find(support)) is None:
            raise InputError(f"{support} is not among the supports that an agent can meet")
        return node

    @cached_property
    def _nodes(self) -> dict[bytes, int]:
        return {self.supports.members(node).tobytes(): node for node in range(FIRST, self.supports.nodes)}

    def _failure(self, node: int, choice: int | None) -> Path | None:
        mdp, graph = self.pomdp.fully_observed, self.supports
        if (path := failure(graph.game(mdp.specification, mdp.layout), self.rank, node, choice)) is None:
            return None
        steps = [step for step in path if isinstance(step.state, Support)]
        if not steps:
            return Path.of(mdp.layout, [], int(mdp.initial[np.argmax(mdp.unsafe[mdp.initial])]))
        last: Any = steps[-1].state
        if (action := steps[-1].action) == STAY:  # its members have no action in common
            return _SupportPath([*steps[:-1], Step(last, None)])
        members = sorted(map(mdp.layout.state_index, last))
        ways = (failure(mdp, self.seeing_rank, state, mdp.layout.choice_index(state, action)) for state in members)
        return _SupportPath([*steps, *next(filter(None, ways), ())[1:]])

    @override
    def _terms(self) -> dict[str, Any]:
        return {"sees": "every action and observation, from which it works out the states that are possible"}

    @override
    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names, words = self.observations.stored()
        header = {"kind": "belief", "engine": self.engine, "observations": names, "sees_start": self.sees_start}
        header |= {"observation_count": self.observation_count}
        arrays = {name: getattr(self, name) for name in ("permitted", "rank", "seeing", "seeing_rank")}
        return header, arrays | {f"supports_{name}": getattr(self.supports, name) for name in _ARRAYS} | {"seen": words}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        origin = Origin.restored(header, arrays)
        layout, count = origin.layout, int(header["observation_count"])
        supports = Supports(len(arrays["rank"]), *(arrays[f"supports_{name}"] for name in _ARRAYS))
        if not supports.is_well_formed(len(layout.terminal), len(layout.actions), count):
            raise ValueError("its supports are out of order or out of range")
        observations = restored_names(header["observations"], arrays["seen"], count)
        if isinstance(observations, Listed):  # JSON gives a mapping back as a dict, which is no key
            observations = Listed(list(map(as_observation, observations.names)))
        return cls(
            origin=origin,
            supports=supports,
            permitted=shaped(arrays["permitted"], bool, len(supports.action)),
            rank=shaped(arrays["rank"], np.int32, supports.nodes),
            seeing=shaped(arrays["seeing"], bool, len(layout.action)),
            seeing_rank=shaped(arrays["seeing_rank"], np.int32, len(layout.terminal)),
            observations=observations,
            observation_count=count,
            sees_start=bool(header["sees_start"]),
            engine=str(header["engine"]),
        )

    @override
    def to_json(self) -> dict[str, Any]:
        data = {**self.pomdp.counts(), **self._json(), "supports": self.support_count}
        data |= {"winning_supports": self.winning_supports, "winning_states": self.winning_states}
        data |= self.observed.caveats()
        if self.goal_reachable is None:
            return data
        return data | {"goal_reachable": self.goal_reachable, "best_goal": None if self.goal_reachable else 0.0}

    @override
    def first_masks(self) -> FirstMasks:
        game = self.supports.game(self.origin.specification, self.origin.layout)
        return FirstMasks(game, self.permitted, "support", FIRST)

    @override
    def describe(self) -> list[str]:
        return ["A sure shield on belief supports. A support is the set of states that the history leaves possible."]

    @override
    def summary(self) -> list[str]:
        return [f"Belief supports: {self.support_count:,} explored, of which {self.winning_supports:,} are winning."]

    @override
    def losing_words(self) -> tuple[str, str]:
        return (
            "NO SHIELD EXISTS from the start; this one protects only episodes whose first support is winning.",
            "Every policy that sees only observations can fail, for example:",
        )

    @override
    def goal_words(self) -> list[str]:
        reachable = self.goal_reachable
        return [] if reachable is None else ["The goal can be reached under the shield." if reachable else CUT_OFF]

    @override
    def _extent(self) -> list[str]:
        return [f"{self.winning_supports:,} of {self.support_count:,} supports winning"]


class _SupportPath(Path):
    @override
    def to_json(self) -> list[dict[str, object]]:
        """A support is the list of all its states."""
        listed = (tuple(state.in_order()) if isinstance(state, Support) else state for state, _ in self)
        return Path(Step(state, action) for state, (_, action) in zip(listed, self, strict=True)).to_json()


def origin_of(pomdp: POMDP) -> Origin:
    """What a shield keeps of its model."""
    return Origin(pomdp.specification, pomdp.fingerprint, pomdp.fully_observed.layout)
