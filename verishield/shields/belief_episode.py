"""One episode under a belief shield, in the user's own names."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from verishield.errors import InputError
from verishield.model.supports import ENDED, LOST, START, Support

if TYPE_CHECKING:
    from verishield.shields.belief import BeliefShield


class Belief:
    """One episode. Ask `allowed`, act, and then tell `advance` what was observed."""

    def __init__(self, shield: BeliefShield, observation: object) -> None:
        if shield.sees_start and observation is None:
            raise InputError("this model gives an observation before the first action; pass it to episode()")
        self.shield, self.step, self._node = shield, 0, LOST
        self._follow(START, observation, "at the start")
        if not shield.winning[self._node]:
            raise InputError(f"no action is safe from the first support, {shield.name(self._node)}")

    @property
    def support(self) -> Support:
        """The states in which the episode can be going on. There are none once it is surely over."""
        name = self.shield.name(self._node)
        return name if isinstance(name, Support) else Support()

    def allowed(self) -> tuple[Hashable, ...]:
        """The actions that may be taken now."""
        return self.shield.allowed_at(self._node)

    def advance(self, action: object, observation: object) -> Support:
        """Record a step, and give the new support. A step that the shield or the model rules out is an error."""
        if self._node <= ENDED:
            raise InputError(f"step {self.step}: the episode is over, or has lost its guarantee")
        choice, where = self.shield.choice(self._node, action), f"step {self.step}, after the action {action}"
        if not self.shield.permitted[choice]:
            self._node = LOST
            raise InputError(f"{where}: the shield did not allow this action, so the guarantee is void")
        self._follow(choice, observation, where)
        self.step += 1
        return self.support

    def _follow(self, choice: int, observation: object, where: str) -> None:
        node = self.shield.after(choice, observation)
        self._node = LOST if node is None else node
        if node is None:
            raise InputError(
                f"{where}: the model calls the observation {observation} impossible, so the guarantee is void; "
                f"it can give {self.shield.expected(choice)}"
            )
