"""`learn`: an interval model from a log, and what the log says of it."""

import os
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, override

from verishield.api.loading import load
from verishield.errors import InputError
from verishield.formats.cautions import ModelWarning, quietly, warn_of
from verishield.formats.exchange.explicit import LABELS
from verishield.formats.masks import settled
from verishield.formats.selection import States, is_own
from verishield.io.numerals import float_below, text_below
from verishield.learning.columns import OF_MODELS
from verishield.learning.log import Log, Starts, read_log
from verishield.learning.matching import branch_counts
from verishield.learning.models import Roles, listed_support, within_support, without_support
from verishield.model.arrays import Ints, owners, row_sums
from verishield.model.mdp import MDP
from verishield.model.names import plain, some
from verishield.model.rationals import probability
from verishield.resources.limits import Limits, check_count
from verishield.shields.suffixes import is_table
lazy from verishield.api.sampling import sampled_model
lazy from verishield.learning.advice import Need, data_needs

DELTA = 0.05
HORIZON = 100
_SHOWN = 20
_LEAST_DELTA = Fraction(1, 10**30)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A learned model beside the log that it came from."""

    mdp: MDP
    log: Log
    inferred_starts: tuple[Hashable, ...] = ()
    """The initial states, if nothing named them and they were worked out from the column `episode`."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is probably a mistake in the log, or in what was asked of it."""
        return tuple(self.mdp.warnings)

    @property
    def starts_text(self) -> str:
        """The states from which the guarantee holds, in a sentence."""
        initial, names = self.mdp.initial, self.mdp.layout.states
        shown = some([names[state] for state in initial[: _SHOWN + 1].tolist()], _SHOWN)
        count = f" ({len(initial):,} in all)" * (len(initial) > _SHOWN)
        how = ", inferred from the column episode" * bool(self.inferred_starts)
        return f"The guarantee is for episodes that start in {shown}{count}{how}."

    @cached_property
    def seen(self) -> Ints:
        """How often the log takes each branch of the model."""
        return branch_counts(self.log, self.mdp)

    def needs(self, horizon: int = HORIZON, most: int = 10) -> tuple[list[Need], list[Need]]:
        """Where more data would help most: the pairs whose uncertainty costs most, and those never tried."""
        check_count("the horizon", horizon, 0)
        check_count("the number of pairs", most, 0)
        return data_needs(self.mdp, self.seen, horizon, most)

    def to_json(self) -> dict[str, Any]:
        layout = self.mdp.layout
        visits = row_sums(self.mdp.branch_start, self.seen)[~layout.terminal[owners(layout.choice_start)]]
        return {
            **self.mdp.counts(),
            "steps": int(self.log.counts.sum()),
            "tried_pairs": int((visits > 0).sum()),
            "untried_pairs": int((visits == 0).sum()),
            "starts": list(map(plain, self.mdp.initial_states)),
            "starts_inferred": bool(self.inferred_starts),
            **self.mdp.specification.confidence_json(),
        }

    @override
    def __repr__(self) -> str:
        return f"<Study of {self.log.counts.sum():,} steps: {self.mdp!r}. {self.starts_text}>"


def study_log(
    log: Any,
    delta: object = DELTA,
    *,
    support: Any = None,
    unsafe: States = None,
    only_unsafe: bool = False,
    goal: States = None,
    terminal: States = None,
    initial: States = None,
    tried_only: bool = False,
    limits: Limits | None = None,
) -> Study:
    """As `learn`, but the result also has the counts, and says where more data would help most."""
    error, limits = _checked_delta(delta), limits or Limits()
    named = {"unsafe": unsafe, "goal": goal, "terminal": terminal, "initial": initial}
    roles = Roles(**{role: settled(role, given) for role, given in named.items()})
    if tried_only and support is not None:
        raise InputError("a support says which actions there are, so tried_only does not apply")
    if only_unsafe and unsafe is None and not isinstance(support, MDP):
        raise InputError("--only-unsafe drops the hazards that the log and the support mark, so give --unsafe with it")
    with_column = not only_unsafe or is_own(unsafe, "unsafe")
    counted = read_log(log, limits, with_column)
    if foreign := sorted(counted.columns.intersection(OF_MODELS)):
        raise InputError(f"{counted.source}: it has the column {foreign[0]}, so it looks like a model and not a log")
    starts: Callable[[], Starts] | None = counted.starts
    if support is None:
        mdp = without_support(counted, roles, float_below(error), tried_only, limits)
    else:
        known, starts = _support(support, roles, only_unsafe, with_column, counted, limits)
        mdp = within_support(counted, known, float_below(error))
        mdp = mdp if initial is not None else _with_other_starts(mdp, counted.starts())
    found = starts() if starts and initial is None else Starts([], [], None)
    if found.doubtful:
        note = (
            f"{counted.source}: the steps of some episodes do not tell where they began, so {some(found.doubtful)} "
            "count as initial too. Give --initial, or the column initial or step"
        )
        mdp = replace(mdp, notes=(*mdp.notes, note))
    specification = replace(mdp.specification, confidence=text_below(1 - error, 40 if _is_decimal(error) else 12))
    return Study(
        replace(mdp, specification=specification), counted, tuple(found.states) if found.column == "episode" else ()
    )


def _checked_delta(delta: object) -> Fraction:
    if not _LEAST_DELTA <= (error := probability("delta", delta)) < 1:
        raise InputError(f"delta must be at least 1e-30 and less than 1, not {delta}")
    return error


def _with_other_starts(mdp: MDP, logged: Starts) -> MDP:
    """A log may be gathered from anywhere. But one that marks an initial state contradicts a support without it."""
    sure = [name for name in logged.states if name not in logged.doubtful]
    initial = set(mdp.initial.tolist())
    if not (
        others := [name for name, s in zip(sure, mdp.layout.states.find_all(sure), strict=True) if s not in initial]
    ):
        return mdp
    source = mdp.specification.source
    cause = f"{source}: episodes start in {some(others)}, and those of the support only in {some(mdp.initial_states)}"
    if logged.column == "initial":
        raise InputError(f"{cause}; give the support those starts with --initial, or drop the column initial")
    return replace(mdp, notes=(*mdp.notes, f"{cause}, for which alone the guarantee is"))


def _is_decimal(value: Fraction) -> bool:
    return 10**40 % value.denominator == 0


def _support(
    support: Any, roles: Roles, only_unsafe: bool, with_column: bool, log: Log, limits: Limits
) -> tuple[MDP, Callable[[], Starts] | None]:
    """The support as a model, and what gives its initial states unless it is a model that has its own."""
    if isinstance(support, MDP):
        if named := [role for role, states in vars(roles).items() if states is not None]:
            raise InputError(f"the support is a model, which says what is {named[0]}; give that when you load it")
        return support.listed(), None
    is_file = isinstance(support, str | os.PathLike)
    if not is_file or is_table(support):
        listed = read_log(support, limits, with_column)
        if LABELS not in listed.columns:

            def starts() -> Starts:
                return listed.starts() if listed.starts().states else log.starts()

            return listed_support(listed, roles, starts, limits), starts
        if not is_file:
            raise InputError(f"the support has the column {LABELS}, which is read only from a file; give its path")
    with quietly():
        return load(support, **vars(roles), only_unsafe=only_unsafe, limits=limits).listed(), None


def learn(log: Any, delta: object = DELTA, **options: Any) -> MDP:
    """An interval model that holds the true one with probability 1 − `delta`, however the log's agent behaved.

    `log` is a table's path, or a mapping from column names to sequences. The columns are `state`, `action` and
    `next_state`, and optionally `unsafe`, `goal`, `terminal`, `initial`, `episode` and `count`. The options `unsafe`,
    `goal`, `terminal` and `initial` name states; `unsafe` adds to what is marked so, unless `only_unsafe` is set.
    Initial states that were inferred from `episode` are named in a warning.

    A successor that was never seen, and an action that was never tried, count as unsafe; with `tried_only` such an
    action is left out. With a `support`, which is a model or a table of transitions, only its transitions can occur.

    `log` can also be an environment, from whose snapshots `steps` steps (100,000) are then sampled with `seed`, mostly
    where they lower the bound on the risk within `horizon` steps (100). It takes `unsafe`, `goal`, `state`, `labels`,
    `only_unsafe`, `limits` and `time_limit` as `from_env` does.
    """
    if hasattr(log, "unwrapped"):
        warn_of(mdp := sampled_model(log, study_log, _checked_delta(delta), **options))
        return mdp
    study = study_log(log, delta, **options)
    warn_of(study.mdp)
    if study.inferred_starts:
        warnings.warn(study.starts_text, ModelWarning, stacklevel=2)
    return study.mdp
