"""The one list of the kinds of claim. Each is joined to its solver, checker, codec and follower in `kinds/`.

A kind's module is imported by name when it is first needed, so a command loads only the engines that it runs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from weakref import WeakSet

from verishield.errors import CertificateError, InputError
from verishield.resources.deadline import TIME_LIMIT, Deadline
from verishield.resources.files import StrPath
from verishield.resources.limits import Limits

KINDS = {
    "continuous": ("continuous system", "cells"),
    "belief": ("POMDP",),
    "symbolic": ("symbolic engine",),
    "constrained": ("observe", "never_block", "keep_reachable"),
    "budget": ("risk", "horizon", "lottery"),
    "reach-avoid": ("reach_avoid",),
    "sure": (),
    "risk": (),
}
"""For each kind, what asks `synthesise` for it. The first that is asked for is made, and with none the sure shield."""


@dataclass(frozen=True)
class Request:
    """What a solver is told. `options` are those of the kind's own that were given."""

    options: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "graph"
    check: bool = True
    time_limit: float = TIME_LIMIT
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Inquiry:
    """What a checker is asked besides the claim itself: side conditions by name, z3's word, and a query's file."""

    conditions: Mapping[str, Any] = field(default_factory=dict)
    z3: bool = False
    smtlib: StrPath | None = None
    deadline: Deadline = field(default_factory=Deadline)

    def require_plain(self) -> None:
        """Refuse what only a sure shield can be asked."""
        if self.conditions or self.z3 or self.smtlib is not None:
            raise InputError("side conditions and the query for z3 need a sure shield of a fully observed model")


@dataclass(frozen=True)
class Kind:
    """The parts of one kind of claim."""

    solve: Callable[[Any, Request], Any]
    """From a model to the claim."""
    check: Callable[[Any, Inquiry], Any]
    """From the claim, with its model at hand, to a `Verdict`."""
    restore: Callable[[dict[str, Any], dict[str, Any]], Any]
    """The inverse of the claim's `stored`. Damaged data raises anything."""
    follower: Callable[[Any, Any], Any] = NotImplemented
    """From a shield and an `Interface` to the `Follower` of real steps."""


def is_given(option: object) -> bool:
    """Whether an option says anything. An empty list of conditions does not."""
    return option is not None and not (isinstance(option, list | tuple) and not option)


def kind_of(name: str) -> Kind:
    """The parts of the kind with this name."""
    if name not in KINDS:
        raise ValueError(f"it holds the unknown kind {name!r:.40}")
    kind: Kind = import_module(f"verishield.kinds.{name.replace('-', '_')}").KIND
    return kind


def require_accepted(verdict: Any, *parts: str) -> None:
    """Withhold a result of synthesis unless the checker accepts these parts of it, or else the whole."""
    if not (all(verdict.parts.get(part) for part in parts) if parts else verdict.holds):
        raise CertificateError(f"the checker rejected our own certificate; please report it. {verdict}")


_accepted: WeakSet[Any] = WeakSet()


def note_accepted[T](shield: T) -> T:
    """For a shield that the checker has just accepted, and that cannot change: `require_sound` need not ask again."""
    _accepted.add(shield)
    return shield


def require_sound(shield: Any) -> None:
    """Have the checker accept a shield, once in each process. Its own `verified` is not trusted: a copy keeps that.

    It need not cover every initial state, since each start is checked.
    """
    if shield in _accepted:
        return
    shield.observed.require_unsafe()
    if shield.horizon == 0:
        raise InputError("a shield with the horizon 0 guarantees no step")
    verdict = kind_of(shield.kind).check(shield, Inquiry())
    if not verdict.holds and not verdict.only_misses_starts:
        raise InputError(f"the checker rejects this shield, so it is not enforced: {verdict.reason}")
    _accepted.add(shield)
