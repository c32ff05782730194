"""What every shield compiles to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from verishield.runtime.arrays import Libraries, Library

Array = TypeVar("Array")
"""An array of numpy, torch or JAX. Results are of the library, and on the device, of what was given."""

Encoder = Callable[[Library, Any], Any]
"""From a caller's states to the numbers that a controller reads."""

LOST = -1
"""In the place of one episode's node: the shield has none for where the environment is."""


class Memory[Array](NamedTuple):
    """All that a controller knows of a batch of episodes, with one row for each. JAX takes it as a pytree."""

    node: Array
    """Where each episode is, in the controller's own terms."""
    guaranteed: Array
    """False from the moment that the guarantee no longer covers the episode."""
    steps: Array
    """How many steps it has taken."""
    reached: Array
    """Whether it has reached the goal, under a reach-avoid shield. It stays false under any other."""
    budget: Array
    """What is left, in float64, under a budget shield. It stays 0 under any other."""


class Options(NamedTuple):
    """What one episode may do at a node."""

    prices: Mapping[int, float]
    """The choices that can be allowed, each with the least budget that allows it."""
    safest: Sequence[int]


class Controller(ABC):
    """A shield as pure functions of a `Memory` and of arrays, with one row for each episode.

    Action i is `action_names[i]`. Where the guarantee does not hold, masks have the least risky actions.
    """

    horizon: int | None = None
    """The number of steps after which each episode must end, if there is one."""
    lottery = False
    """Whether `start` draws each episode's budget, and so needs `uniforms`."""
    phases: Sequence[Any] = ()
    """For a table: which choices it allows, before and after the goal if that differs."""
    seeks_goal = False
    """Whether its masks change once the goal is reached."""
    memories = 1
    """How many values `remembered` has."""

    def __init__(self, action_names: Sequence[Hashable], encode: Encoder) -> None:
        self.action_names, self.encode, self._libraries = tuple(action_names), encode, Libraries()

    def start(self, states: Array, uniforms: Array | None = None) -> Memory[Array]:
        """Begin an episode in each state. A lottery needs a fresh uniform number in [0, 1), in float64, for each."""
        library = self._libraries.of(states)
        return self.begin(library, self.encode(library, states), uniforms)

    def covers(self, states: Array) -> Array:
        """Whether the guarantee holds for an episode that starts in each state."""
        library = self._libraries.of(states)
        covered: Array = self._covers(library, self.encode(library, states))
        return covered

    def mask(self, memory: Memory[Array]) -> Array:
        """Which actions each episode may take now, as Booleans of the shape [episodes, actions]. No row is empty."""
        masks: Array = self._mask(self._libraries.of(memory.node), memory)
        return masks

    def replace(self, memory: Memory[Array], actions: Array, uniforms: Array | None = None) -> Array:
        """Each action if it is allowed, and otherwise the `safest`."""
        library = self._libraries.of(memory.node)
        actions = library.integers("actions", actions, memory.node)
        replaced: Array = library.xp.where(
            self._allows(library, memory, actions), actions, self.safest(memory, uniforms)
        )
        return replaced

    def safest(self, memory: Memory[Array], uniforms: Array | None = None) -> Array:
        """A least risky action for each episode: the first, or one that `uniforms` draws."""
        library = self._libraries.of(memory.node)
        drawn = None if uniforms is None else library.reals("uniforms", uniforms, memory.node)
        actions: Array = self._safest(library, memory, drawn)
        return actions

    def step(
        self, memory: Memory[Array], actions: Array, states: Array, terminated: Array | None = None
    ) -> Memory[Array]:
        """Follow the actions that were executed into the states that they led to, before any reset.

        A blocked action, a transition that the model lacks, or a step past the horizon ends the episode's guarantee.
        A transition that ends the episode, in a state that need not, is known only by `terminated`.
        """
        library = self._libraries.of(memory.node)
        actions, read = library.integers("actions", actions, memory.node), self.encode(library, states)
        library.flags("states", read if read.ndim == 1 else read[:, 0], memory.node)
        over = library.full(actions, False) if terminated is None else library.flags("terminated", terminated, actions)
        return self._step(library, memory, actions, read, over)

    def restart(
        self, memory: Memory[Array], ended: Array, states: Array, uniforms: Array | None = None
    ) -> Memory[Array]:
        """As `start` where an episode has `ended`. The others go on."""
        library = self._libraries.of(memory.node)
        over, fresh = library.flags("ended", ended, memory.node), self.start(states, uniforms)
        library.flags("states", fresh.guaranteed, memory.node)
        pairs: Any = zip(fresh, memory, strict=True)
        return Memory(*(library.xp.where(over if new.ndim == 1 else over[:, None], new, old) for new, old in pairs))

    def remembered(self, memory: Memory[Array]) -> Array:
        """What masks depend on besides the state, the budget and the step, as a number that a policy can be given."""
        zeros: Array = self._libraries.of(memory.node).full(memory.node, 0)
        return zeros

    @abstractmethod
    def inside(self, node: Any, reached: bool) -> bool:
        """Whether one episode's guarantee can hold at a node."""

    @abstractmethod
    def options(self, node: Any, reached: bool, row: int) -> Options:
        """The masks of one episode. `row` is its step, or the last one of a horizon, or 0 with none."""

    def widest(self, blocked_too: bool = False) -> Controller:
        """One whose masks hold every action that this one can ever let an agent take there, and that has no budget."""
        return self

    @abstractmethod
    def begin(self, library: Library, states: Any, uniforms: Any) -> Memory[Any]:
        """`start`, for states that are encoded."""

    @abstractmethod
    def _mask(self, library: Library, memory: Memory[Any]) -> Any: ...

    @abstractmethod
    def _step(
        self, library: Library, memory: Memory[Any], actions: Any, states: Any, terminated: Any
    ) -> Memory[Any]: ...

    def _covers(self, library: Library, states: Any) -> Any:
        return self.begin(library, states, None).guaranteed

    def _allows(self, library: Library, memory: Memory[Any], actions: Any) -> Any:
        columns = library.xp.arange(len(self.action_names), device=library.device)
        return library.xp.any(self._mask(library, memory) & (columns == actions[:, None]), axis=1)

    def _safest(self, library: Library, memory: Memory[Any], uniforms: Any) -> Any:
        return pick(library, self._mask(library, memory), uniforms)


def pick(library: Library, masks: Any, uniforms: Any) -> Any:
    """The first column that each row allows, or the one that a uniform number draws among those."""
    xp = library.xp
    counts = xp.cumulative_sum(xp.astype(masks, library.integer), axis=1)
    rank = library.full(masks, 0) if uniforms is None else drawn_rank(library, uniforms, counts[:, -1])
    return xp.sum(xp.astype(counts <= rank[:, None], library.integer), axis=1)


def drawn_rank(library: Library, uniforms: Any, counts: Any) -> Any:
    """A whole number from 0 and below each count, even for a number that is not in [0, 1)."""
    xp = library.xp
    return xp.astype(uniforms * counts, library.integer) % counts
