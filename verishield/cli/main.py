"""Parses the command line, runs one command, and turns its outcome or error into output and an exit status."""

import argparse
import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from typing import NoReturn, override

from verishield.cli import terminal
from verishield.cli.outcome import Outcome
from verishield.errors import INTERNAL, InputError, UndecidedError, VerishieldError
from verishield.resources import progress

COMMANDS = {
    "info": "count a model's states, choices and transitions",
    "shield": "synthesise a shield and check its certificate",
    "verify": "check that a shield keeps the model safe",
    "compare": "compare measured safety with the bounds of Theorem 1",
    "risk": "bound the least probability of being unsafe",
    "audit": "give the true risk of a mask, a policy or a threshold",
    "learn": "learn an interval model, with a stated confidence, from logged transitions",
    "convert": "write a model, or the model under a shield, in another format",
    "report": "write one HTML page for a reviewer",
    "prove": "machine-check the paper's statements",
    "reproduce": "run the paper's experiments, and write their tables and plots",
    "frontier": "give the paper's conditional bounds, from parameters or from a log",
}
INTERRUPTED = 130
_SIGHTED = "this is for an agent that sees the state, and is no guarantee for the POMDP."


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee '{self.prog} --help'.")


class _Version(argparse.Action):
    @override
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print("verishield", import_module("importlib.metadata").version("verishield"))
        parser.exit()


def _run(arguments: Sequence[str]) -> Outcome:
    parser = _Parser(
        prog="verishield",
        description="Shields for safe reinforcement learning, with checked certificates.",
        epilog="Exit status: 0 the claim holds, 1 it is false, 2 bad input, 3 undecided, 4 an internal error.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:  # import only the command that runs
            module = import_module(f"verishield.cli.{name}")
            module.configure(command)
            command.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
            command.add_argument("--traceback", action="store_true", help="show where in the code an error arose")
            options = command.parse_intermixed_args(arguments[1:])
            with redirect_stdout(sys.stderr), progress.shown():  # an environment may print
                outcome: Outcome = module.run(options)
            if getattr(options, "fully_observed", False):
                return replace(outcome, warnings=[*outcome.warnings, _SIGHTED])
            return outcome
    parser.parse_args(arguments)
    raise InputError("the command comes first")


def _failure(error: Exception) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, VerishieldError):
        return str(error), error.exit_status
    if isinstance(error, MemoryError):
        return "out of memory", UndecidedError.exit_status
    advice = "internal error, so nothing is claimed; please report it, with what --traceback shows"
    return f"{advice}: {type(error).__name__}: {error}", INTERNAL


def main(arguments: Sequence[str]) -> int:
    """Run a command and give its exit status."""
    as_json = "--json" in arguments
    try:
        outcome = _run(arguments)
        terminal.show((f"WARNING: {warning}" for warning in outcome.warnings), sys.stderr)
        if as_json:
            print(json.dumps({**outcome.data, "warnings": list(outcome.warnings)}, allow_nan=False))
        else:
            terminal.show(outcome.text, sys.stdout)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as cause:
        if "--traceback" in arguments:
            import_module("traceback").print_exception(cause)
        error, status = _failure(cause)
        terminal.show([f"error: {error}"], sys.stderr)
        if as_json:
            print(json.dumps({"error": error}))
        return status
    return outcome.status


def script() -> NoReturn:
    """The `verishield` program."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads takes longer than most commands' algebra
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(141)
    gc.freeze()  # spares the interpreter a last collection of everything that it is about to drop
    sys.exit(status)
