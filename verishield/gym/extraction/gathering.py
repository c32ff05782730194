"""Gathers a log from snapshots of a simulator, with its own real draws. Any state that was met can be tried again."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from verishield.gym.extraction.explorer import Explorer
from verishield.gym.extraction.generators import Sampler
from verishield.gym.extraction.pilot import sampled_reset
from verishield.gym.extraction.session import Attempt
from verishield.gym.extraction.simulator import ENDS
from verishield.gym.extraction.states import State
from verishield.gym.extraction.values import MattersError
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE
from verishield.resources import progress

Columns = dict[str, list[Any]]
Advice = Callable[[Columns, dict[Hashable, int]], Iterable[tuple[Hashable, Hashable, float]]]
"""From the log so far and the starts, to states and actions that are each worth a share of further tries."""

RESETS = 200
_FIRST_TRIES, _GROWTH = 3, 0.25
"""Each pair is first tried so often. Then each round adds this share to the log."""


class Gatherer:
    """One attempt at a log of `steps` steps."""

    def __init__(self, explorer: Explorer, attempt: Attempt, seed: Any, steps: int) -> None:
        self._explorer, self._attempt, self._sampler, self._steps = explorer, attempt, Sampler(seed), steps
        self._counts, self._taken = Counter[tuple[int, int, int, int]](), 0
        self._states: dict[int, list[State]] = {}
        """Snapshots of each state. There are several only if `state=` merges them."""
        self._fresh: list[int] = []
        self.starts = Counter[int]()

    def gather(self, advice: Advice) -> None:
        """Try every pair a little, and spend the rest where the advice says."""
        explorer, simulator = self._explorer, self._attempt.simulator
        explorer.forget()
        explorer.enter(self._attempt)
        simulator.box.randomness.sample(self._sampler)
        for _ in range(RESETS):
            start = sampled_reset(simulator.box, self._sampler)
            place = next(iter(explorer.session.tree.outcomes(partial(self._begin, start))))[0]
            self.starts[self._met(place)] += 1
        simulator.arm()
        numbers = {name: number for number, name in enumerate(explorer.actions.names)}
        while self._taken < self._steps:
            while self._fresh and self._taken < self._steps:
                state = self._fresh.pop(0)
                for action in numbers.values():
                    self._try(state, action, _FIRST_TRIES)
            explorer.check()
            if self._taken == self._steps:
                break
            tries, states = max(_GROWTH * self._taken, 100), explorer.transitions.numbers
            advised = [(states[state], numbers[action], share) for state, action, share in advice(*self.log())]
            for state, action, share in advised:
                self._try(state, action, max(round(share * tries), 1))
        explorer.leave(self._attempt)

    def _begin(self, start: Any) -> tuple[Hashable]:
        return (self._attempt.simulator.begin(*start),)

    def _met(self, place: int) -> int:
        explorer = self._explorer
        state = explorer.state_of[place]
        if (snapshot := explorer.waiting.pop(place, None)) is not None:
            self._fresh += [state] * (state not in self._states)
            (known := self._states.setdefault(state, [])).append(snapshot)
            if len(known) > 1 and explorer.judge.state is None:
                explorer.session.plan.tagged = True
                raise MattersError([])
            explorer.merges |= len(known) > 1
            del known[64:]
        return state

    def _try(self, state: int, action: int, times: int) -> None:
        explorer, bits = self._explorer, self._sampler.bits
        given, snapshots = partial(explorer.actions.given, action), self._states[state]

        def run(snapshot: State, drawn: Any) -> Hashable:
            if explorer.session.tree.nodes:  # each branch of a test of a counter gets the same draws
                bits.state = drawn
            return explorer.simulator.step(snapshot, given)

        for turn in range(min(times, self._steps - self._taken)):
            found = explorer.session.tree.outcomes(partial(run, snapshots[turn % len(snapshots)], bits.state))
            place, marks = next(iter(found))[:2]
            self._counts[state, action, explorer.state_of[place] if marks & ENDS else self._met(place), marks] += 1
            self._taken += 1
            if not self._taken % 1024:
                explorer.session.tick()
                progress.report("Sampling the environment", self._taken, self._steps)

    def log(self) -> tuple[Columns, dict[Hashable, int]]:
        """The columns of what has been gathered, and the starts."""
        names, actions = self._explorer.transitions.names, self._explorer.actions.names
        states, chosen, targets, marks = zip(*self._counts, strict=True)
        columns: Columns = {"state": [names[s] for s in states], "action": [actions[a] for a in chosen]}
        columns |= {"next_state": [names[s] for s in targets], "count": list(self._counts.values())}
        roles = {"unsafe": UNSAFE, "terminal": TERMINAL} | ({"goal": GOAL} if self._explorer.judge.words(GOAL) else {})
        columns |= {role: [bool(mark & bit) for mark in marks] for role, bit in roles.items()}
        return columns, {names[state]: times for state, times in self.starts.items()}
