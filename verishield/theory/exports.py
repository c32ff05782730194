"""A ledger as Markdown with LaTeX, for readers, and as SMT-LIB, for other solvers."""

import re
from collections.abc import Iterator, Sequence

from verishield.theory.kernel.notation import latex
from verishield.theory.kernel.terms import Term
from verishield.theory.ledger import Entry, Ledger
from verishield.theory.statements import Statement


def smtlib(ledger: Ledger) -> str:
    """One script, with a `(reset)` after each query. sympy's identities are included, and so is a step that failed."""
    blocks = ["; Every query should be unsat. For a refuted claim, unsat says that the refutation is right.\n"]
    for entry in ledger.entries:
        if entry.query:
            name = " ".join(entry.name.split())
            blocks.append(f"; {name} [{entry.backend}: {entry.status}]\n{entry.query}(reset)\n")
    return "\n".join(blocks)


def _text(words: str) -> str:
    return re.sub(r"([*_|$<\[])", r"\\\1", words)


def _formulas(heading: str, formulas: Sequence[Term]) -> Iterator[str]:
    if formulas:
        yield heading
        yield "\n".join(f"- $`{latex(formula)}`$" for formula in formulas)


def _statement(statement: Statement, used: Sequence[Entry]) -> Iterator[str]:
    yield f"### {_text(statement.name)}: {statement.status}"
    yield _text(statement.summary)
    yield "Claim:" if statement.status == "proved" else "This claim does not follow:"
    yield f"```math\n{latex(statement.claim)}\n```"
    yield from _formulas("Hypotheses:", statement.hypotheses)
    for assumption in statement.assumptions:
        yield from _formulas(f"Assumed, as **{_text(assumption.name)}**:", [assumption.claim])
    yield from _formulas("Checked in this example:", statement.equations)
    rows = (f"| {_text(entry.name)} | {entry.backend} | {entry.status} |" for entry in used)
    yield "\n".join(["| Obligation | Back end | Status |", "|---|---|---|", *rows])


def markdown(ledger: Ledger) -> str:
    blocks = ["# The paper, machine-checked", _text(ledger.summary())]
    blocks.append("Sums and products start at index 0. A condition in square brackets is 1 if it holds, and else 0.")
    if assumptions := ledger.assumptions():
        blocks.append("## Assumptions")
        blocks.append("\n".join(f"- **{_text(name)}.** {_text(reason)}" for name, reason in assumptions.items()))
    for part in ledger.parts:
        blocks.append(f"## {_text(part.title)}")
        for statement, used in zip(part.statements, part.uses, strict=True):
            blocks.extend(_statement(statement, used))
    return "\n\n".join(blocks) + "\n"
