"""Runs some work on an environment again and again, until its plan has all that the work shows to matter."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from verishield.errors import InputError
from verishield.gym.extraction.bytecode import flow_of
from verishield.gym.extraction.constants import Constant, sharing
from verishield.gym.extraction.draws import Laws
from verishield.gym.extraction.generators import Sampler
from verishield.gym.extraction.keys import digest
from verishield.gym.extraction.loops import Retries
from verishield.gym.extraction.patches import Randomness, shadow
from verishield.gym.extraction.pilot import Flight, find_clock, fly, sampled_reset
from verishield.gym.extraction.plan import CLOCK, STATE, Plan
from verishield.gym.extraction.referee import Judge
from verishield.gym.extraction.sandbox import Sandbox, SurveyAgainError
from verishield.gym.extraction.scope import LAZY
from verishield.gym.extraction.signals import LEARN, InexactError, is_ours, line_of
from verishield.gym.extraction.simulator import Arrival, Concrete, FailedError, Simulator
from verishield.gym.extraction.tree import Tree
from verishield.gym.extraction.values import LOG, NUMBER, NUMBERS, Drawn, MattersError
from verishield.gym.spaces import Actions
from verishield.gym.table_world import source_of
from verishield.model.assembly import UNSAFE
from verishield.resources.deadline import Deadline


class Start(NamedTuple):
    """What a reset gave."""

    observation: Any
    info: dict[str, Any]


class Attempt(NamedTuple):
    """One go at the work. The environment is at `start`, and was at `origin` before any reset of ours."""

    simulator: Simulator
    origin: Concrete
    start: Start
    constants: Callable[..., str]
    """Gives a digest of the code, and of the constants that steps are known to read, or of some others."""


class Session:
    """For environments that are alike. `forget` is called whenever what was found under the plan is void."""

    def __init__(self, judge: Judge, actions: Actions, needs_unsafe: bool, forget: Callable[[], None]) -> None:
        self.judge, self.actions, self.plan, self._forget = judge, actions, Plan(), forget
        self.deadline = Deadline()
        self.suspect: Callable[[], str] = str
        """Gives more words for the error at a limit."""
        self.flight: Flight | None = None
        self.tree = Tree(partial(Retries, lambda variables: self._simulator.fingerprint(variables)), self.tick)
        self.laws = Laws(self.tree)
        self.randomness, self._needs_unsafe = Randomness(self.tree, self.laws), needs_unsafe
        self.shadowed: set[str] = set()
        """The modules in which `int` and the like take abstract values."""
        self._simulator: Simulator
        self.source = ""

    def tick(self) -> None:
        """Give up if the time is over."""
        if not self.deadline.left:
            raise self.deadline.error(f"{self.source}: exploring{self.suspect()}")

    def run[T](self, env: Any, live: Start | None, arrive: Arrival, work: Callable[[Attempt], T]) -> T:
        """What the work gives. It begins where the environment is, if that is `live`, and otherwise after a reset."""
        self.source = source_of(env.unwrapped)
        try:
            while True:
                self.tick()
                box = Sandbox(env, self.judge, self.plan, self.tree, self.randomness, finds=self.flight is None)
                try:
                    with box.opened():
                        if self.flight is None:
                            self._fly(box)
                        else:
                            return self._refining(box, live, arrive, work)
                except SurveyAgainError:
                    self.plan.constants -= self.plan.changing
                    self._drop_helpers()
                    self._forget()
        except FailedError as error:
            raise self._failure(error) from error.__cause__
        except MattersError as error:  # with real values, only a foreign variable has a stand-in
            raise InexactError(f"{self.source}: {', '.join(error.sources)}; keep the state in Python") from None
        except InexactError as error:
            raise type(error)(f"{self.source}: {error}") from None

    def _fly(self, box: Sandbox) -> None:
        flight = fly(box, self.actions)
        if self._needs_unsafe and self.judge.words(UNSAFE, flight.flagged) is None:
            keys = f"; its info has {', '.join(sorted(map(str, flight.keys)))}" * bool(flight.keys)
            raise InputError(
                f"{self.source}: nothing is named unsafe. Give unsafe= text such as 'cost>0' or 'reward<-10', or "
                f"vs.when(lambda step: ...){keys}"
            )
        self.flight = flight

    def _drop_helpers(self) -> None:
        """A helper that is replaced is a value after all, and its attributes are no slots."""
        plan = self.plan
        if leads := tuple(f"{label}{mark}" for label in plan.helpers & plan.changing for mark in ".:"):
            plan.helpers -= plan.changing
            for name, known in vars(plan).items():
                if isinstance(known, set):
                    setattr(plan, name, {label for label in known if not label.startswith(leads)})
                elif isinstance(known, dict):
                    setattr(plan, name, {label: x for label, x in known.items() if not label.startswith(leads)})
            self.flight = None

    def _refining[T](self, box: Sandbox, live: Start | None, arrive: Arrival, work: Callable[[Attempt], T]) -> T:
        plan, scope, origin = self.plan, box.scope, Concrete(box)
        start = live or Start(*sampled_reset(box, Sampler(0)))
        slots = {slot.label: slot for slot in [*scope.slots(), *map(scope.slot, scope.labels(plan.constants))]}
        constants = {label: Constant(slot, scope.pinned) for label, slot in slots.items() if label not in plan.changing}
        at_start, present = Concrete(box), scope.present()
        self.tree.eager = any(flow_of(code).asks_identity for code in scope.code)

        def digest_now(labels: set[str] = plan.constants) -> str:
            return constants_digest(
                scope.digest, present - plan.changing, {x: constants[x] for x in labels if x in constants}
            )

        while True:
            self.tick()
            with ExitStack() as undo:
                for name in self.shadowed:
                    for module in scope.globals_of(name):
                        shadow(undo, module)
                self.randomness.sample(None)
                self._simulator = simulator = Simulator(box, constants, arrive)
                try:
                    result = work(Attempt(simulator, origin, start, digest_now))
                    if self.randomness.sampler is None:
                        self.randomness.require_unused()
                    return result
                except (MattersError, FailedError) as error:
                    unlocked, cause = isinstance(error, FailedError) and simulator.unlock(), error
                finally:
                    simulator.disarm()
            if isinstance(cause, MattersError):
                self._refine(box, at_start, cause)
            elif self.tree.tested:  # the error may be in a branch that no real value takes
                self._refine(box, at_start, MattersError(self.tree.tested))
            elif not unlocked:
                self._make_concrete(cause)
            self._forget()

    def _refine(self, box: Sandbox, start: Concrete, error: MattersError) -> None:
        plan = self.plan
        if error.scope is not None and (module := str(error.scope.get("__name__"))) not in self.shadowed:
            self.shadowed.add(module)
            return
        fields = sorted(source for source in error.sources if type(source) is not Drawn)
        if error.sources and not fields:
            if not self.laws.traces:
                self.laws.traces = True
                return
            raise InexactError(f"{min(error.sources)}, and what follows depends on its exact value; {LEARN}")
        if error.pays and plan.tallies.issuperset(fields):
            if not all(self._wound(box, start, label) for label in fields if plan.levels[label] == NUMBER) or any(
                plan.levels[label] in (NUMBERS, LOG) for label in fields
            ):
                plan.paying.update(fields)
            return
        for label in [label for label in fields if label not in plan.tallies] or fields:
            level, clock = plan.levels[label], plan.clocks.get(label)
            if level == CLOCK and clock and label in plan.strides and clock.period < clock.count:
                plan.clocks[label] = clock.telling(error.classes)
            elif level != NUMBER or not self._wound(box, start, label):
                plan.levels[label] = LOG if level == NUMBERS else STATE
            self.shadowed.clear()

    def _wound(self, box: Sandbox, start: Concrete, label: str) -> bool:
        """Make a field a clock, if it can be one."""
        if label not in self.plan.strides or (clock := find_clock(box, start, label, self.actions)) is None:
            return False
        self.plan.levels[label], self.plan.clocks[label] = CLOCK, clock
        self.plan.tallies.add(label)
        return True

    def _make_concrete(self, error: FailedError) -> None:
        """An error may have come from a stand-in, so it counts only once there are none."""
        levels = self.plan.levels
        abstract = [label for label, level in levels.items() if level != STATE]
        if not abstract:
            raise error
        levels |= dict.fromkeys([label for label in abstract if label not in self.plan.tallies] or abstract, STATE)

    def _failure(self, error: FailedError) -> InputError:
        cause: Any = error.__cause__
        frames = [(frame, line) for frame, line in traceback.walk_tb(cause.__traceback__) if not is_ours(frame)]
        place = line_of(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else "the environment"
        if isinstance(cause, InexactError):
            return InexactError(f"{self.source}: {cause}")
        if isinstance(cause, TypeError) and ("Draw" in str(cause) or "dtype('O')" in str(cause)):
            return InexactError(
                f"{self.source}: {place} needs the exact value of a real number that was drawn; {LEARN}"
            )
        return InexactError(f"{self.source}: {place} raised {type(cause).__name__}: {cause}{error}")


def constants_digest(code: str, present: set[str], constants: dict[str, Constant]) -> str:
    """It is the same in any process, for environments whose steps do the same. `present` has the unchanging slots."""
    values = [(label, constant.digest) for label, constant in constants.items() if not label.endswith(LAZY)]
    return digest([code, sorted(present), sorted(values), sharing(constants.values())])
