"""What can be read of a live environment's dynamics, in one form for tables, models and MiniGrid's layouts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

from verishield.errors import InputError
from verishield.model.mdp import MDP
from verishield.model.pomdp import POMDP

_ABSENT = object()


class Outcome(NamedTuple):
    """One way in which a step, or a reset, can turn out."""

    state: Any
    unsafe: bool | None
    """None in a world that names no hazard."""
    goal: bool = False
    ends: bool = False
    reward: float = 0.0
    probability: Any = 1
    observations: Sequence[Any] = (None,)
    """What the base environment may then show. None stands for what it always shows in this state."""


class World:
    """A snapshot, which can be pickled. Equal ones have the same dynamics. This class is for what cannot be read.

    The methods that take `core`, the base environment, are for the process in which that lives.
    """

    unread: str | None
    """Why no model can be read, or None if one can."""
    hazards: str | None = None
    goal: str | None = None
    stepper: type | None = None
    """The class whose `step` is known to follow the snapshot."""
    attributes: frozenset[str] = frozenset()
    """Those of the base environment that are constant, or follow from its state."""
    harms_on_entry = True
    """Whether a step's hazard is fixed by the state that it enters."""
    shows_state = False
    """Whether a model's states are by default this world's own, rather than the observations."""
    judges = False
    """Whether each real step is judged as it is taken, so that its report says for sure if it was unsafe."""
    assumptions: tuple[str, ...] = ()
    action_names: Sequence[Hashable] | None = None
    mdp: MDP | None = None
    pomdp: POMDP | None = None
    """These two are the model that the environment runs, if it runs one of ours."""
    reread = False
    """Whether `rereading` found that the words mean more here, or something else."""
    unclear = False
    """Whether it could not read some of them."""
    size = 1
    """About how many state-action pairs it has."""

    def __init__(self, unread: str | None) -> None:
        self.unread = unread

    def judged(self, selections: Mapping[str, Any]) -> Self:
        """With the user's `unsafe`, `only_unsafe`, `goal` and `terminal`."""
        if named := selections.keys() - {"only_unsafe"}:
            raise InputError(f"{min(named)}= is for a table P that the wrapper reads; here, give it to the model")
        world = copy(self)
        world.hazards = None if selections else self.hazards
        return world

    def covers(self, unsafe: Any) -> bool:
        """Whether a condition on real steps is known to hold of none but this world's own hazards."""
        return False

    def rereading(self, model: MDP) -> Self:
        """With what the words for a model's hazards and goal mean under this world's own labels and constants."""
        return self

    def model(self, cut_off: bool = True) -> MDP | POMDP:
        """The part that episodes can reach. Without `cut_off`, nothing need be unsafe."""
        raise InputError(str(self.unread))

    @property
    def names(self) -> Sequence[Hashable]:
        """Those of all its states."""
        return ()

    def starts(self) -> Sequence[Hashable]:
        """The states in which a plain reset can start, as far as they are known."""
        return ()

    def start(self, state: Any) -> Outcome:
        """An episode's start."""
        raise NotImplementedError

    def outcomes(self, state: Any, action: int) -> Sequence[Outcome]:
        """Those of positive probability."""
        raise NotImplementedError

    def harm(self, state: Any, action: int, successor: Any, reward: Any) -> bool | None:
        """Whether a step that was taken met one of this world's hazards, if that is known."""
        return None

    def name(self, state: Hashable) -> Hashable:
        """What this world's own model calls a state."""
        return state

    def observation_name(self, observation: Hashable) -> Hashable:
        """What it calls an observation."""
        return observation

    def describes(self, core: Any) -> bool:
        """Whether the snapshot is still true. This is asked at each reset."""
        return True

    def governs(self, core: Any, state: Any, action: int) -> bool:
        """Whether it is still true of the step that is about to be taken."""
        return True

    def is_ready(self, core: Any, observation: Any, state: Any, action: int) -> bool:
        """Whether the environment is still in this state, and the snapshot still governs the step."""
        if state is None:
            return True
        return self.state_of(core, observation) == state and (bool(self.unread) or self.governs(core, state, action))

    def readiness(self, state: Any, action: int) -> Callable[[Any], bool]:
        """`is_ready` for one step, as a function of a base environment whose state is not its observation."""
        return lambda core: self.is_ready(core, None, state, action)

    def entered(self, core: Any, observation: Any) -> Any:
        """`state_of`, just after the base environment has given this observation."""
        return self.state_of(core, observation)

    def state_of(self, core: Any, observation: Any) -> Any:
        """The live state, or None. `observation` is the last one that the base environment gave."""
        return None

    def known(self, value: Any) -> Any:
        """The state that a value stands for, or None."""
        return None

    def holding(self, core: Any, state: Any) -> tuple[object, Mapping[str, Any]]:
        """The object and the attributes that put the environment in a state. LookupError says that none are known."""
        raise LookupError(state)

    def observation(self, core: Any, state: Any) -> Any:
        """What the base environment shows while it holds this state. LookupError says that this is not known."""
        raise LookupError(state)


class Assigned:
    """Within a `with` block, an object has these attributes of its own. Then it is as it was."""

    __slots__ = "before", "own", "values"

    def __init__(self, holder: object, values: Mapping[str, Any]) -> None:
        self.own, self.values = vars(holder), values

    def __enter__(self) -> None:
        self.before = {}
        for name, value in self.values.items():
            self.before[name], self.own[name] = self.own.get(name, _ABSENT), value

    def __exit__(self, *_: object) -> None:
        for name, value in self.before.items():
            if value is _ABSENT:
                self.own.pop(name, None)
            else:
                self.own[name] = value
