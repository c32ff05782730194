"""Writes PRISM's explicit files, or Storm's dialect of them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import Explicit
from verishield.formats.exchange.exporting import for_other_tools, label_sets
from verishield.formats.exchange.extras import extras_of, tokens
from verishield.formats.exchange.tra import OURS, beside, reward_files
from verishield.model.arrays import Floats, Ints, owners
from verishield.model.decimals import exact_texts, float_texts, rounded_text
from verishield.model.valuations import Valuations
from verishield.resources.files import replacing

_BLOCK = 1 << 16
_IDENTIFIER = "^A-Za-z0-9_", "0123456789"
_RESERVED = frozenset(
    "A C E F G I P R S U W X Pmax Pmin Rmax Rmin bool clock const ctmc ctmdp double dtmc endinit endinvariant "  # noqa: SIM905
    "endmodule endobservables endrewards endsystem false filter formula func global init int invariant label lts max "
    "mdp min module nondeterministic observable observables of pomdp popta prob probabilistic pta rate rewards "
    "stochastic system true".split()
)
"""PRISM takes none of its keywords for an action."""


def write(path: str, model: Explicit, storm: bool = False) -> list[str]:
    """No file is replaced until all are written. Parts of an older model of this name are removed."""
    if storm and model.upper is not None:
        raise InputError(f"{path}: Storm's dialect has no intervals; write .drn or .umb")
    actions, labels = tokens(model.actions, *_IDENTIFIER, _RESERVED), tokens(list(model.labels), *_IDENTIFIER)
    probabilities, exact = _decimals(model)
    sizes = {word: int(np.count_nonzero(mask)) for word, mask in zip(labels, model.labels.values(), strict=True)}
    extras = extras_of(model, actions, labels) | {"exact": exact, "sizes": sizes, "rewards": list(model.rewards)}
    counts = f"{model.states} {len(model.action)}"
    head = "mdp\n" if storm else f"{counts} {len(model.target)}\n"
    files: dict[Path, Iterable[str]] = {
        Path(path): chain([head], _transitions(model, probabilities, actions)),
        beside(path, ".lab"): _labels(model, labels, storm),
        beside(path, OURS): [json.dumps(extras)],
    }
    if isinstance(model.names, Valuations) and model.names.variables:
        files[beside(path, ".sta")] = _states(model.names)
    rewards = zip(tokens(list(model.rewards), *_IDENTIFIER), model.rewards.values(), strict=True)
    for number, (name, give) in enumerate(rewards, 1):
        values = give()
        head = f'# Reward structure "{name}"\n# Transition rewards\n{counts} {np.count_nonzero(values)}\n'
        file = Path(f"{beside(path, '')}{number if len(model.rewards) > 1 else ''}.trew")
        files[file] = chain([] if storm else [head], _rewards(model, values))
    old = [file for file in (beside(path, ".sta"), *chain(*reward_files(path))) if file.exists() and file not in files]
    _check_room(path, old, files)
    with ExitStack() as stack:
        for file, texts in files.items():
            stack.enter_context(replacing(file)).writelines(text.encode() for text in texts)
    for file in old:
        file.unlink()
    notes = for_other_tools(model)
    if exact:
        notes.append(
            f"a fraction such as {next(iter(exact.values()))[:30]} is rounded; {beside(path, OURS)} keeps it exact"
        )
    return notes


def _check_room(path: str, old: list[Path], files: Iterable[Path]) -> None:
    if old and not Path(path).exists():
        raise InputError(f"{path}: {old[0]} would be read as part of this model; move it, or choose another name")
    for file in files:
        if file.suffix == ".trew" and file.stem != Path(path).stem and file.with_suffix(".tra").exists():
            raise InputError(f"{path}: {file} belongs to another model; choose another name")


def _decimals(model: Explicit) -> tuple[list[str], dict[str, str]]:
    """Neither tool reads fractions here: each probability as a decimal, and what the rounded ones stand for."""
    exact, digits = exact_texts(model.weights), 20
    while True:
        texts = [rounded_text(model.weights[i], digits) if "/" in text else text for i, text in enumerate(exact)]
        if len(set(texts)) == len(set(exact)):
            return texts, {text: value for text, value in zip(texts, exact, strict=True) if text != value}
        digits *= 2


def _triples(model: Explicit, branches: Ints) -> Iterator[tuple[Ints, Ints, list[str]]]:
    """Blocks of branches, with their choices and the text of their state, choice and successor."""
    choices, states = owners(model.branch_start), owners(model.choice_start)
    for first in range(0, len(branches), _BLOCK):
        choice = choices[block := branches[first : first + _BLOCK]]
        columns = states[choice], choice - model.choice_start[states[choice]], model.target[block]
        yield block, choice, [f"{s} {c} {t}" for s, c, t in zip(*(c.tolist() for c in columns), strict=True)]


def _transitions(model: Explicit, probabilities: list[str], actions: list[str]) -> Iterator[str]:
    for block, choice, heads in _triples(model, np.arange(len(model.target))):
        rows = zip(heads, model.cells(probabilities, block, ","), model.action[choice].tolist(), strict=True)
        yield "".join([f"{head} {cell} {actions[action]}\n" for head, cell, action in rows])


def _rewards(model: Explicit, values: Floats) -> Iterator[str]:
    for block, _, heads in _triples(model, np.flatnonzero(values)):
        yield "".join([f"{head} {value}\n" for head, value in zip(heads, float_texts(values[block]), strict=True)])


def _labels(model: Explicit, labels: list[str], storm: bool) -> Iterator[str]:
    code, sets = label_sets(list(model.labels.values()), model.states)
    if storm:
        yield f"#DECLARATION\n{' '.join(labels)}\n#END\n"
    else:
        yield " ".join(f'{number}="{label}"' for number, label in enumerate(labels)) + "\n"
    tails = [":" * (not storm) + "".join(f" {labels[n] if storm else n}" for n in numbers) for numbers in sets]
    states = np.flatnonzero(code)
    yield "".join([f"{state}{tails[i]}\n" for state, i in zip(states.tolist(), code[states].tolist(), strict=True)])


def _states(names: Valuations) -> Iterator[str]:
    yield f"({','.join(variable.name for variable in names.variables)})\n"
    pattern = "%d:(" + ",".join(["%s"] * len(names.variables)) + ")\n"
    for first in range(0, len(names.words), _BLOCK):
        rows = np.arange(first, min(first + _BLOCK, len(names.words)))
        columns = [(v, names.column(v, rows)) for v in names.variables]
        cells = [(np.where(values, "true", "false") if v.boolean else values).tolist() for v, values in columns]
        yield "".join([pattern % row for row in zip(rows.tolist(), *cells, strict=True)])
