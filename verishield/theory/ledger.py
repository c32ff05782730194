"""The results of checking several files of proofs: their statements, obligations and assumptions."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import override

from verishield.resources import progress
from verishield.theory.kernel.notation import plain
from verishield.theory.kernel.rules import UnprovedError
from verishield.theory.kernel.solvers import Obligation, Status
from verishield.theory.kernel.terms import RuleError
from verishield.theory.statements import Statement


@dataclass(frozen=True)
class Entry:
    """An obligation or an assumption, as it is reported."""

    name: str
    backend: str
    status: Status
    expected: bool
    """False for a step that failed. A refutation of the paper's claim is expected."""
    claim: str
    detail: str
    query: str = field(default="", repr=False)


@dataclass(frozen=True)
class Part:
    """One file of proofs. If a step failed, the statements from there on are missing: nothing is claimed of them."""

    title: str
    statements: tuple[Statement, ...]
    entries: tuple[Entry, ...]
    uses: tuple[tuple[Entry, ...], ...] = field(repr=False)
    """For each statement, the entries that it rests on."""


def _entry(name: str, obligation: Obligation, expected: bool) -> Entry:
    claim = plain(obligation.claim)
    return Entry(name, obligation.backend, obligation.status, expected, claim, obligation.detail, obligation.query)


def check_part(title: str, check: Callable[[], Iterable[Statement]]) -> Part:
    """Run the proofs of one file, as far as they go."""
    statements: list[Statement] = []
    failures: list[Entry] = []
    try:
        for statement in check():
            statements.append(statement)
            progress.report(title, len(statements))
    except UnprovedError as error:
        failures.append(_entry(f"{title}: {error.obligation.name}", error.obligation, expected=False))
    except RuleError as error:
        failures.append(Entry(f"{title}: a rule of the kernel", "kernel", "unknown", False, "", str(error)))

    entries: dict[object, Entry] = {}
    taken: Counter[str] = Counter()

    def unique(name: str) -> str:
        taken[name] += 1
        return f"{title}: {name}" + (f" ({taken[name]})" if taken[name] > 1 else "")

    uses = []
    for statement in statements:
        obligations = statement.obligations()
        for obligation in obligations:
            if obligation not in entries:
                entries[obligation] = _entry(unique(obligation.name), obligation, expected=True)
        for each in statement.assumptions:
            if each not in entries:
                entries[each] = Entry(unique(each.name), "none", "assumed", True, plain(each.claim), each.reason)
        uses.append(tuple(entries[key] for key in dict.fromkeys([*obligations, *statement.assumptions])))
    return Part(title, tuple(statements), (*entries.values(), *failures), tuple(uses))


@dataclass(frozen=True, repr=False)
class Ledger:
    """What `prove` gives: each statement with its verdict, and the obligations and assumptions that it rests on."""

    parts: tuple[Part, ...]

    @property
    def entries(self) -> tuple[Entry, ...]:
        """Every obligation and assumption, of all parts."""
        return tuple(entry for part in self.parts for entry in part.entries)

    @property
    def failures(self) -> tuple[Entry, ...]:
        """The steps that did not go through."""
        return tuple(entry for entry in self.entries if not entry.expected)

    @property
    def holds(self) -> bool:
        """Whether every verdict is the expected one, refutations included."""
        return not self.failures

    def assumptions(self) -> dict[str, str]:
        """The reason for each assumption, by name."""
        statements = (statement for part in self.parts for statement in part.statements)
        return {each.name: each.reason for statement in statements for each in statement.assumptions}

    def summary(self) -> str:
        """The counts of verdicts and of obligations, and any failure, in two sentences."""
        verdicts = Counter(statement.status for part in self.parts for statement in part.statements)
        backends = Counter(entry.backend for entry in self.entries if entry.expected)
        failed = "; ".join(f"{entry.name} is {entry.status}: {entry.detail}" for entry in self.failures)
        failure = failed and f"FAILED, and what follows in that part is unchecked: {failed}"
        return (
            f"{verdicts['proved']} statements proved and {verdicts['refuted']} refuted, by {backends['z3']} "
            f"obligations for z3 and {backends['sympy']} for sympy. {failure or 'Every verdict is as expected.'}"
        )

    @override
    def __repr__(self) -> str:
        lines = [f"{part.title}, {statement}" for part in self.parts for statement in part.statements]
        return "\n".join([*lines, self.summary()])

    def to_json(self) -> dict[str, object]:
        """As JSON data: what `verishield prove --json` prints."""
        return {
            "holds": self.holds,
            "statements": [
                {
                    "part": part.title,
                    "name": statement.name,
                    "status": statement.status,
                    "summary": statement.summary,
                    "claim": plain(statement.claim),
                    "hypotheses": [plain(hypothesis) for hypothesis in statement.hypotheses],
                    "assumptions": [assumption.name for assumption in statement.assumptions],
                    "example": [plain(equation) for equation in statement.equations],
                    "obligations": [entry.name for entry in used],
                }
                for part in self.parts
                for statement, used in zip(part.statements, part.uses, strict=True)
            ],
            "obligations": [{k: v for k, v in asdict(entry).items() if k != "query"} for entry in self.entries],
            "assumptions": self.assumptions(),
        }


def check_parts(checks: Mapping[str, Callable[[], Iterable[Statement]]]) -> Ledger:
    return Ledger(tuple(check_part(title, check) for title, check in checks.items()))
