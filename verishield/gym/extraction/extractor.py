"""Gives the models of an environment: from all its starts, or from the one that it is in."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from verishield.errors import InputError
from verishield.formats.cautions import warn_of
from verishield.gym.extraction.explorer import Explorer, name_of
from verishield.gym.extraction.generators import Sampler
from verishield.gym.extraction.judge import Text, text_keys
from verishield.gym.extraction.pilot import STEPS, any_action, sampled, sampled_reset
from verishield.gym.extraction.plan import short
from verishield.gym.extraction.referee import Judge
from verishield.gym.extraction.session import Attempt, Start
from verishield.gym.extraction.signals import InexactError, TooManyError
from verishield.gym.extraction.simulator import ENDS, FailedError, Simulator
from verishield.gym.extraction.spreading import explore_on, packed
from verishield.gym.extraction.tree import MOST_WAYS, Found
from verishield.gym.extraction.values import MattersError, equal, merged
from verishield.gym.spaces import Actions
from verishield.model.assembly import GOAL, UNSAFE
from verishield.model.mdp import MDP, Extraction, Specification
from verishield.model.names import HIDDEN, some
from verishield.model.rationals import nearest_double
from verishield.resources import progress
from verishield.resources.deadline import Deadline
from verishield.resources.limits import Limits
from verishield.simulation.spreading import executor_for

FEW_WAYS, FEW_RUNS = 5000, 20_000
"""A wrapper takes all starts at once if a reset goes no more ways than the first, and the others take few more runs."""


class Extractor:
    """For environments that are alike. What it has explored is kept, for as long as their constants are the same."""

    def __init__(
        self, env: Any, judge: Judge, needs_unsafe: bool, limits: Limits, seconds: float, executor: Any
    ) -> None:
        self.judge, self.actions, self.limits = judge, Actions.of(env.action_space), limits
        self._seconds, self._executor, space = seconds, executor, env.observation_space
        self._numbered = range(int(space.start), int(space.start + space.n)) if isinstance(space, Discrete) else None
        values = max(limits.values, len(self._numbered or ()))
        self.explorer = Explorer(judge, self.actions, needs_unsafe, limits, values)
        self.session, self._tested = self.explorer.session, ""

    def whole(self, env: Any) -> MDP:
        """With every start."""
        return self._model(env, None, partial(self._work, every=True, live=False))

    def some(self, env: Any, live: Start | None) -> MDP:
        """From the start that the environment is in, or else from one that is drawn and any others that cost little."""
        return self._model(env, live, partial(self._work, every=False, live=live is not None))

    def _model(self, env: Any, live: Start | None, work: Any) -> MDP:
        self.session.deadline = Deadline(self._seconds)
        with progress.shown(), executor_for(self._executor) as executor:
            while executor is not None and not self._spread(env, live, executor, work.keywords["every"]):
                continue
            starts = self.session.run(env, live, self.explorer.arrive, work)
            mdp = self.explorer.transitions.model(
                self.specification(env),
                starts,
                self.actions.names,
                not self.explorer.unpaid,
                self._numbered,
                self.limits,
            )
        mdp = self.finished(env, mdp)
        warn_of(mdp)
        return mdp

    def _spread(self, env: Any, live: Start | None, executor: Executor, every: bool) -> bool:
        """Have workers explore from the starts, so that little is left. It is false if the plan had to change."""
        explorer = self.explorer

        def starting(attempt: Attempt) -> dict[int, bytes]:
            simulator = attempt.simulator
            explorer.enter(attempt)
            places = [next(iter(self.session.tree.outcomes(lambda: (simulator.begin(*attempt.start),))))[0]]
            places += self._starts(attempt, MOST_WAYS, True) or () if every else ()
            simulator.arm()
            for place in places:
                explorer.visit(place)
            explorer.leave(attempt)
            return {place: packed(simulator, state) for place, state in explorer.waiting.items()}

        states = self.session.run(env, live, explorer.arrive, starting)
        try:
            return explore_on(executor, explorer, env, states)
        except MattersError:  # names need a digest
            explorer.forget()
            return False
        except InexactError as error:
            raise InexactError(
                f"{self.session.source}: {str(error).removeprefix(f'{self.session.source}: ')}"
            ) from None

    def _work(self, attempt: Attempt, every: bool, live: bool) -> dict[int, float]:
        explorer, simulator, tree = self.explorer, attempt.simulator, self.session.tree
        explorer.enter(attempt)
        if every:
            self._starts(attempt, 50)  # a reset that cannot be exact is refused at once
            simulator.disarm()
        first, runs = next(iter(tree.outcomes(lambda: (simulator.begin(*attempt.start),))))[0], tree.runs
        self._explore(attempt, [first])
        starts = None if live else self._starts(attempt, MOST_WAYS if every else FEW_WAYS, strict=every)
        if starts is not None and not self._explore(
            attempt, list(starts), None if every else FEW_RUNS + 2 * (tree.runs - runs)
        ):
            starts = None
        by_name = merged(starts or {first: (1, 1)}, explorer.state_of.__getitem__)
        explorer.leave(attempt)
        if self._tested != explorer.digest:
            self._test(attempt, by_name if every else None)
            self._tested = explorer.digest
        return {state: max(nearest_double(Fraction(*share)), 5e-324) for state, share in by_name.items()}

    def _starts(self, attempt: Attempt, most: int, strict: bool = False) -> Found | None:
        """The probability of each place after a reset. It is None if that cannot be had, unless it must be."""
        try:
            return self._resets(attempt.simulator, attempt.origin.restore, most)
        except (InexactError, MattersError, FailedError) as error:
            drawn = not isinstance(error, MattersError) or (
                error.sources and not error.sources & self.session.plan.levels.keys()
            )
            if strict or not drawn or (most < FEW_WAYS and not isinstance(error, TooManyError)):
                if isinstance(error, TooManyError):
                    raise TooManyError(f"{error}. ShieldWrapper explores each start as it comes") from None
                raise
            return None

    def _resets(self, simulator: Simulator, prepare: Callable[[], None], most: int = MOST_WAYS) -> Found:
        found = self.explorer.completed(partial(simulator.reset, prepare), most)
        return merged(found, lambda outcome: outcome[0])

    def _explore(self, attempt: Attempt, places: list[int], most_runs: int | None = None) -> bool:
        """This says whether all of them were, within so many runs."""
        explorer, tree, runs = self.explorer, self.session.tree, self.session.tree.runs
        attempt.simulator.arm()
        for place in places:
            explorer.visit(place)
            if explorer.stack and most_runs is not None and tree.runs - runs > most_runs:
                attempt.simulator.disarm()
                return False
            explorer.explore()
        attempt.simulator.require_untouched()
        attempt.simulator.disarm()
        return True

    def _test(self, attempt: Attempt, starts: Found | None) -> None:
        """Real episodes, with real values and real draws, must stay within what was found."""
        explorer, simulator, sampler, steps = self.explorer, attempt.simulator, Sampler(1), 0
        box, table = simulator.box, explorer.transitions
        simulator.disarm()
        simulator.reader.explored = False

        def state_now(*step: Any) -> int | None:
            key, extras = simulator.reader.state(), box.referee.has_extras and box.referee.extras(*step)
            return table.numbers.get(name_of(simulator.reader, self.judge, (key, extras) if extras else key))

        for episode in range(STEPS // 5):
            observation, info = sampled_reset(box, sampler) if episode else attempt.start
            if not simulator.has_its_constants():  # they came from a seed or from options
                simulator.disarm()
                observation, info = attempt.start
            state = state_now(observation, None, 0, False, info)
            if starts is not None and state not in starts:
                raise self._remembers()
            while state in table.spans and steps < STEPS:
                number, steps = any_action(box, sampler, self.actions, info), steps + 1
                action = self.actions.given(number)
                (observation, reward, ended, late, info), marks = sampled(
                    box, sampler, partial(box.referee.step, action)
                )
                if late:
                    break
                after, row = (
                    state_now(observation, action, reward, ended, info),
                    table.row(state, len(self.actions.names)),
                )
                if all(outcome[:2] != (after, marks) for outcome in row[number]):
                    raise self._surprise(table.names[state], self.actions.names[number])
                state = None if marks & ENDS else after
            if steps == STEPS:
                break
        simulator.reader.explored = True
        if starts is not None:
            self._require_forgetful(attempt, starts)

    def _require_forgetful(self, attempt: Attempt, starts: Found) -> None:
        """A reset after an episode must have the same starts, whatever numbers that left behind."""
        explorer, simulator, kept = self.explorer, attempt.simulator, set[str]()
        try:
            again = self._resets(simulator, simulator.after_any_episode(kept))
        except (MattersError, FailedError) as error:
            if getattr(error, "scope", None) is not None or getattr(error, "sources", None) == frozenset():
                raise
            raise self._remembers(getattr(error, "sources", ())) from None
        if not equal(merged(again, explorer.state_of.__getitem__), starts):
            raise self._remembers(kept)
        if kept:
            names = ", ".join(sorted(map(short, kept)))
            explorer.assumptions[f"what reset finds in {names} does not change where an episode starts"] = None

    @staticmethod
    def _remembers(labels: Iterable[str] = ()) -> InexactError:
        through = ", ".join(sorted(map(short, labels)))
        return InexactError(
            f"where an episode starts depends on the episodes before it{f', through {through}' * bool(through)}. "
            "Have reset assign all of the state, or use ShieldWrapper, which explores each start as it comes"
        )

    def _surprise(self, state: Hashable, action: Hashable) -> InexactError:
        cause = (
            "state= merges snapshots that differ"
            if self.judge.state
            else "it has randomness or state that cannot be seen"
        )
        return InexactError(
            f"from {state!r:.200} by the action {action}, a real step did what no explored one does, so {cause}"
        )

    def specification(self, env: Any, tested: bool = True) -> Specification:
        """What was asked for, with all that the model rests on."""
        explorer, flight, judge = self.explorer, self.session.flight, self.judge
        known = explorer.info_keys | (flight.keys if flight else set())
        for key, text in text_keys(judge.conditions).items():
            if key not in known:
                raise InputError(
                    f"{self.session.source}: {text!r:.80} names {key}, which no step's info has; there are "
                    f"{some(['reward', 'terminated', *sorted(map(str, known))], 20)}"
                )
        compared = ", as all that were compared do" * tested
        outside = ", ".join(sorted(explorer.simulator.scope.outside))
        assumed = {
            f"snapshots for which state= gives one state behave alike{compared}": explorer.merges,
            "no step depends on the order in which it goes through a set": explorer.has_sets,
            f"what the environment gets from {outside} depends only on what it gives": outside,
        }
        flagged, spec = explorer.flagged or bool(flight and flight.flagged), getattr(env.unwrapped, "spec", None)
        return Specification(
            self.session.source,
            judge.words(UNSAFE, flagged),
            judge.words(GOAL),
            {name: str(value)[:80] for name, value in spec.kwargs.items()} if spec else {},
            assumptions=(*(words for words, applies in assumed.items() if applies), *explorer.assumptions),
            hidden=explorer.shown is None,
        )

    def finished(self, env: Any, mdp: MDP) -> MDP:
        """With its labels, and with what a wrapper needs to read its states."""
        judge, names = self.judge, [mdp.layout.states[state] for state in range(mdp.states if self.judge.labels else 0)]
        first = -len(judge.labels) - 1 - self.session.plan.tagged
        labelled = {
            label: np.array([name not in HIDDEN and name[first + place] for name in names], np.bool_)  # type: ignore[index]
            for place, label in enumerate(judge.labels)
        }
        data = {"plan": self.session.plan.to_json(), "digest": self.explorer.digest, "judge": recorded(judge)}
        return replace(
            mdp,
            labels=tuple(labelled),
            labelled=labelled,
            extraction=Extraction(json.dumps(data), mdp.fingerprint, judge),
        )


def recorded(judge: Judge) -> Mapping[str, Any]:
    """A file keeps the text of a condition. Of a function, it keeps only that there was one."""

    def kept(given: Any) -> Any:
        return given and (given.test.text if isinstance(given.test, Text) else True)

    return {
        "unsafe": True if judge.held else kept(judge.unsafe),
        "goal": kept(judge.goal),
        "labels": {name: kept(given) for name, given in judge.labels.items()},
        "state": judge.state and True,
        "only_unsafe": judge.only_unsafe,
    }
