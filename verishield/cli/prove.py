"""`verishield prove`: machine-check the paper, and show what each statement rests on."""

import argparse
import os
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator

from verishield.cli.outcome import Grid, Outcome
from verishield.errors import InputError
from verishield.proofs.paper import PARTS, prove
from verishield.resources.files import replacing
from verishield.theory import exports
from verishield.theory.ledger import Ledger, Part


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--obligations", action="store_true", help="list every obligation as well")
    parser.add_argument("--markdown", metavar="FILE", help="write the statements in full, as Markdown with LaTeX")
    parser.add_argument("--smtlib", metavar="FILE", help="write every query as one SMT-LIB script")


def _rows(part: Part) -> Iterator[list[str]]:
    for statement, used in zip(part.statements, part.uses, strict=True):
        backends = Counter(entry.backend for entry in used if entry.status != "assumed")
        counts = ", ".join(f"{count} {backend}" for backend, count in backends.most_common())
        assumed = ", ".join(assumption.name for assumption in statement.assumptions)
        if assumed and statement.theorem is None:
            assumed = f"nothing; it fails even with {assumed}"
        yield [statement.name, statement.status, counts, assumed or "nothing"]


def _text(ledger: Ledger, obligations: bool) -> Iterator[str | Grid]:
    width = min(shutil.get_terminal_size().columns, 120)
    for part in ledger.parts:
        yield Grid([part.title, "Verdict", "Obligations", "Assumes"], list(_rows(part)))
        yield ""
        for statement in part.statements:
            yield textwrap.fill(f"{statement.name}: {statement.summary}", width, subsequent_indent="    ")
        yield ""
        if obligations:
            yield Grid(["Obligation", "Back end", "Status"], [[e.name, e.backend, e.status] for e in part.entries])
            yield ""
    if assumptions := ledger.assumptions():
        yield Grid(["Assumption", "Meaning"], list(assumptions.items()))
        yield ""
    yield ledger.summary()


def run(options: argparse.Namespace) -> Outcome:
    wanted = [(options.markdown, exports.markdown), (options.smtlib, exports.smtlib)]
    files = [(path, export) for path, export in wanted if path is not None]
    if len({os.path.realpath(path) for path, _ in files}) < len(files):
        raise InputError(f"{options.smtlib}: --markdown and --smtlib name the same file")
    ledger = prove(*options.parts)
    for path, export in files:
        with replacing(path) as stream:
            stream.write(export(ledger).encode())
    false = any(entry.status == "refuted" for entry in ledger.failures)
    text = [*_text(ledger, options.obligations), *(f"Wrote {path}" for path, _ in files)]
    return Outcome(ledger.to_json(), text, status=0 if ledger.holds else 1 if false else 3)
