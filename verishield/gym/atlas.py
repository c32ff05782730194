"""The worlds that exploring has found for a wrapper, which all copies of its environment share."""

import json
from collections.abc import Hashable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple, override

import numpy as np

from verishield.errors import InputError
from verishield.formats.cautions import quietly
from verishield.formats.hazards import either
from verishield.gym.explored_world import Explored
from verishield.gym.extraction.asking import judge_of
from verishield.gym.extraction.extractor import Extractor, recorded
from verishield.gym.extraction.judge import When, condition
from verishield.gym.extraction.plan import Plan
from verishield.gym.extraction.reading import Live
from verishield.gym.extraction.referee import Judge, Referee
from verishield.gym.extraction.session import Start
from verishield.gym.predicates import other_environments
from verishield.gym.spaces import Actions
from verishield.model.mdp import MDP
from verishield.resources.deadline import TIME_LIMIT
from verishield.resources.limits import Limits

STATES = 5_000_000
"""How many states the worlds that are kept may have together."""
_PLANS = 8
_ASKED = "unsafe", "goal", "labels", "state", "only_unsafe"


class _Chart(NamedTuple):
    """The worlds that were found under one plan, by the digest of their constants."""

    plan: Plan
    everywhere: dict[str, Explored]
    """Those that serve for any start."""
    worlds: dict[tuple[str, Hashable], Explored]
    """The others, also by the name of each start."""


class Atlas:
    """`options` are the wrapper's. `model` is the one that it was given, and `whole` says that it has a shield without.

    A model that `from_env` made serves as it is, for an environment whose code and constants are those that it records.
    """

    def __init__(self, options: Mapping[str, Any], model: MDP | None, whole: bool) -> None:
        self.options, self._model, self._whole = options, model, whole
        self.judge: Judge | None = None
        self._extractor: Extractor | None = None
        self._charts: list[_Chart] = []
        """The latest comes first."""
        self._first: Explored | None = None

    @override
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_extractor": None}

    def judge_for(self, env: Any) -> Judge:
        """What is asked of each step."""
        if self.judge is None:
            found = self._model and self._model.extraction
            data = json.loads(found.data) if found else None
            options = self.options if not found or not data else _with_own(self.options, found.judge, data["judge"])
            self.judge = replace(judge_of(env.unwrapped, options), ruled="spec" in self.options)
            if self._model and found and data and self._is_as_found(self._model, data):
                self._first = self._world(env, self._model)
                self._charts = [_Chart(_stored_plan(self._model, data), {data["digest"]: self._first}, {})]
        for function in filter(callable, self.judge.functions):
            if other_environments(function, env.unwrapped):
                raise InputError(
                    "a function for unsafe=, goal=, labels= or state= holds another environment than the one that it "
                    "is to judge, as a closure does in a copy; have it read step.env, or its own argument"
                )
        return self.judge

    def _is_as_found(self, model: MDP, data: Any) -> bool:
        same = self.judge is not None and recorded(self.judge) == data["judge"]
        return same and model.extraction is not None and model.extraction.fingerprint == model.fingerprint

    def first(self, env: Any) -> Explored:
        """A world for an environment that has not been reset. Each reset then finds the right one."""
        self.judge_for(env)
        if self._first is None:
            self._first = self._explore(env, None)
        return self._first

    def locate(self, env: Any, referee: Referee, live: Live | None, start: Start) -> tuple[Explored, Live, Any]:
        """The world of an environment that has just been reset, with how it is read, and its key and extras."""
        extras = referee.has_extras and referee.extras(start.observation, None, 0, False, start.info)
        live, same = live if live is not None and live.is_same() else None, False
        for explored in False, True:
            for chart in sorted(self._charts, key=lambda chart: live is None or chart.plan is not live.plan):
                reading = live if live is not None and live.plan is chart.plan else self.read(env, chart.plan)
                if reading is not None and (key := reading.key()) is not None:
                    place = (key, extras) if extras else key
                    if world := self._known(chart, reading, place, explored and chart is self._charts[0]):
                        return world, reading, place
                    same |= self._extractor is not None and reading.digest == self._extractor.explorer.digest
            if not explored:
                self._extractor = self._extractor if same else None  # its guesses were for another environment
                self._explore(env, start)
        raise InputError("the environment's state cannot be read outside the search; please report this")

    def read(self, env: Any, plan: Plan) -> Live | None:
        """How an environment's states are read under a plan, if that fits."""
        with suppress(LookupError):
            return Live(env, self.judge_for(env), plan)
        return None

    def _known(self, chart: _Chart, live: Live, place: Any, explored: bool) -> Explored | None:
        """The world of a start. If that has just been `explored`, there is one."""
        explorer, digest = self._extractor and self._extractor.explorer, live.digest
        if explored and explorer and digest != explorer.digest:  # the survey of a sandbox can differ a little
            chart.everywhere.update({digest: chart.everywhere[explorer.digest]} if self._whole else {})
            chart.worlds.update(
                {(digest, name): x for (was, name), x in chart.worlds.items() if was == explorer.digest}
            )
        if world := chart.everywhere.get(digest):
            return world
        merges = self.judge is not None and self.judge.state is not None
        if explorer and explorer.digest == digest and not (explored or merges or explorer.is_done(place)):
            return None
        return chart.worlds.get((digest, live.name(place)))

    def _explore(self, env: Any, start: Start | None) -> Explored:
        options, judge = self.options, self.judge_for(env)
        if self._extractor is None:
            limits, seconds = options.get("limits") or Limits(), options.get("time_limit", TIME_LIMIT)
            needs_unsafe = "spec" not in options and self._model is None
            self._extractor = Extractor(env, judge, needs_unsafe, limits, seconds, options.get("executor"))
        extractor = self._extractor
        with quietly() if self._first is not None else nullcontext():  # a layout may well have no hazard
            found = extractor.whole(env) if self._whole else extractor.some(env, start)
        data, digest = extractor.session.plan.to_json(), extractor.explorer.digest
        kept = [chart for chart in self._charts if len(chart.worlds) <= STATES]
        chart = next((chart for chart in kept if chart.plan.to_json() == data), _Chart(Plan.from_json(data), {}, {}))
        self._charts = [chart, *(other for other in kept if other is not chart)][:_PLANS]
        world, names = self._world(env, found), found.layout.states
        self._first = self._first or world
        chart.everywhere.update({digest: world} if self._whole else {})
        starts = found.initial if "spec" in options else np.flatnonzero(~found.layout.terminal)
        chart.worlds.update({(digest, names[state]): world for state in starts.tolist()})
        return world

    @staticmethod
    def _world(env: Any, found: MDP) -> Explored:
        return Explored(found, Actions.of(env.action_space).names)


def _stored_plan(model: MDP, data: Any) -> Plan:
    try:
        return Plan.from_json(data["plan"])
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"{model.specification.source}: what it says of its environment is damaged") from error


def _with_own(options: Mapping[str, Any], judge: Judge | None, kept: Mapping[str, Any]) -> dict[str, Any]:
    """The wrapper's options, with those of its model for the rest. A hazard of the model's stays one."""
    own = dict(kept if judge is None else judge.asked)
    merged = {**options, **{key: own.get(key) for key in _ASKED if options.get(key) in (None, False)}}
    if dict(merged["labels"] or {}).keys() != kept["labels"].keys():
        has = ", ".join(kept["labels"]) or "none"
        raise InputError(f"labels of steps are part of a model's states, so give them when it is made; this has {has}")
    lost = [key for key in _ASKED[:-1] if merged[key] is True]
    if lost := lost + ["labels"] * (True in dict(merged["labels"] or {}).values()):
        raise InputError(f"the model was made with a function for {lost[0]}=, which no file keeps; give it here too")
    first, second = own.get("unsafe"), merged["unsafe"]
    if isinstance(first, str | When) and isinstance(second, str | When) and first != second:
        one, other = (condition("unsafe", given) for given in (first, second))
        if one and other and one.test != other.test:
            merged["unsafe"] = When(_Either(one.test, other.test), str(either(one.words, other.words)))
    return merged


class _Either:
    def __init__(self, *tests: Any) -> None:
        self.tests = tests

    def __call__(self, step: Any) -> bool:
        return any(test(step) for test in self.tests)
