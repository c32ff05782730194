"""PRISM's explicit files: .tra, and beside it .lab, .sta, .srew and .trew. Storm has a dialect of them."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import NO_OBSERVATIONS, Explicit, read_bytes, spread
from verishield.formats.exchange.extras import with_extras
from verishield.formats.exchange.lines import BLANK, Lines, Words, masks_of
from verishield.formats.exchange.variables import MAX_VARIABLES, from_columns
from verishield.model.arrays import Floats, Ints, Mask, find_in_rows, owners, starts
from verishield.model.names import Names, Numbered
from verishield.resources.limits import MAX_INDEX, Limits

OURS = ".tra.json"
"""The file for what the others have no place for."""


def beside(path: str, suffix: str) -> Path:
    """Another file of the same model."""
    return Path(path).with_suffix(suffix)


def reward_files(path: str) -> list[tuple[Path, Path]]:
    """The state and transition rewards of each structure. PRISM numbers them from 1 if there are several."""
    found, stem = [], str(beside(path, ""))
    for number in range(1000):
        pair = Path(f"{stem}{number or ''}.srew"), Path(f"{stem}{number or ''}.trew")
        if (pair[0].exists() or pair[1].exists()) and not (number and Path(f"{stem}{number}.tra").exists()):
            found.append(pair)
        elif number:
            break
    return found


def _uncommented(lines: Lines) -> Lines:
    comments = lines.peek() == ord("#") if len(lines) else np.zeros(0, bool)
    return lines[~comments] if comments.any() else lines


def read(path: str, limits: Limits) -> Explicit:
    """An MDP or a Markov chain, with exact or interval probabilities."""
    extras = json.loads(read_bytes(beside(path, OURS), limits, 30)) if beside(path, OURS).exists() else {}
    is_chain, counts, lines = _header(Lines.of(path, limits))
    if extras and len(lines) and not re.search(rb"[\r\n]", lines.text[lines.end[-1] :]):
        raise InputError(f"{path}: its last line has no end; is the file cut short?")
    if not len(lines) or (counts and counts[-1] != len(lines)):
        raise InputError(f"{path}: there are {len(lines)} transitions, which is not what the first line says")
    source, place, target = _triples(lines, is_chain, counts[0] if counts else MAX_INDEX)
    count = counts[0] if counts else int(max(source.max(), target.max())) + 1
    limits.check_model(path, count, 0, len(lines), 60 * count)
    probabilities, names = _probabilities(lines), lines.words(BLANK)
    lines.finish()
    weights, weight, upper = probabilities.numbers(extras.get("exact"))
    keys = source.astype(np.int64) << 32 | place
    order = np.argsort(keys, kind="stable")
    keys, action = keys[order], names.codes[order] * (not is_chain)
    first = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    choice_start = starts(np.bincount(source[order[first]], minlength=count))
    branch_start = np.r_[first, len(keys)].astype(np.int32)
    in_turn = place[order[first]] == np.arange(len(first)) - choice_start[owners(choice_start)]
    lines[order[first]].require(in_turn, "the choices of a state must be numbered from 0, without gaps")
    lines[order].require(action == action[first][owners(branch_start)], "one choice has two different actions")
    if len(counts) == 3 and counts[1] != len(first):
        raise InputError(f"{path}: the first line says {counts[1]} choices, but there are {len(first)}")
    if not counts and not np.diff(choice_start).all():
        raise InputError(f"{path}: state {np.argmin(np.diff(choice_start))} has no transitions; is the file cut short?")
    model = Explicit(
        path,
        _states(beside(path, ".sta"), count, limits),
        choice_start,
        action[first],
        names.texts if not is_chain or len(names.texts) == 1 else [""],
        branch_start,
        target[order],
        weight[order],
        weights,
        _labels(beside(path, ".lab"), count, limits),
        None if upper is None else upper[order],
        line=lines.number[order],
    )
    for name, size in extras.get("sizes", {}).items():
        if name not in model.labels or np.count_nonzero(model.labels[name]) != size:
            cause = f"if that is meant, delete {beside(path, OURS)}"
            raise InputError(
                f'{beside(path, ".lab")}: the label "{name}" was written with {size} states, and has changed; {cause}'
            )
    rewards = {}
    for number, pair in enumerate(reward_files(path)):
        values, said = _rewards(model, pair, is_chain, bool(counts), limits)
        name = extras["rewards"][number] if "rewards" in extras else f"reward{number or ''}" if said is None else said
        rewards[str(name)] = partial(np.copy, values)
    return with_extras(replace(model, rewards=rewards), extras)


def _header(lines: Lines) -> tuple[bool, list[int], Lines]:
    """Whether it is a chain, PRISM's counts, and the transitions. Storm's dialect names the kind of model instead."""
    kind, lines = _said(lines, rb"#\s*Transitions\s*\((\w+)\)"), _uncommented(lines)
    head = lines.line(0).lower().split()
    if head in (["mdp"], ["dtmc"]):
        return head == ["dtmc"], [], lines[1:]
    if not all(word.isdecimal() for word in head) or len(head) not in (2, 3, 4):
        raise lines.error(0, "expected the numbers of states, choices and transitions, or the word mdp or dtmc")
    if len(head) == 4 or (kind and "PO" in kind):
        raise InputError(f"{lines.path}: {NO_OBSERVATIONS}")
    if kind not in (None, "MDP", "DTMC", "IMDP", "IDTMC"):
        raise InputError(f"{lines.path}: this is a {kind:.20}; only an MDP or a DTMC can be read")
    return len(head) == 2, list(map(int, head)), lines[1:]


def _said(lines: Lines, pattern: bytes) -> str | None:
    """What PRISM says of a file in one of the comments that open it."""
    return next((match[1].decode() for line in lines.opening(b"#") if (match := re.match(pattern, line))), None)


def _triples(lines: Lines, is_chain: bool, count: int) -> tuple[Ints, Ints, Ints]:
    count = min(count, MAX_INDEX)
    source = lines.indices("a state", count)
    place = np.zeros(len(lines), np.int32) if is_chain else lines.indices("a choice")
    return source, place, lines.indices("a successor", count)


def _probabilities(lines: Lines) -> Words:
    """An interval may have a blank inside."""
    if len(lines) and np.all(lines.peek() == ord("[")):
        words = lines.words(b"]")
        return replace(words, texts=[text + "]" for text in words.texts])
    return lines.words(BLANK)


def _labels(path: Path, count: int, limits: Limits) -> dict[str, Mask]:
    if not path.exists():
        return {}
    lines = Lines.of(str(path), limits)
    if storm := b"#DECLARATION" in lines.opening(b"#"):
        end = next((row for row in range(len(lines)) if lines.rest(row) == b"#END"), None)
        if end is None:
            raise InputError(f"{path}: there is no line #END after the names of the labels")
        declared, lines = _uncommented(lines[:end]), _uncommented(lines[end + 1 :])
        names = {name: name for row in range(len(declared)) for name in declared.line(row).split()}
    else:
        lines = _uncommented(lines)
        if not re.fullmatch(r'(?:\s*\d+="[^"]*")+', lines.line(0)):
            raise lines.error(0, 'expected the labels, as in 0="init" 1="deadlock"')
        names = dict(pairs := re.findall(r'(\d+)="([^"]*)"', lines.line(0)))
        if len(names) < len(pairs):
            raise lines.error(0, "two labels have one number")
        lines = lines[1:]
    state = lines.indices("a state", count)
    if not storm:
        lines.skip(b":")
    lines.require(np.bincount(state)[state] == 1, "this state is listed twice")

    def members(text: str) -> list[str]:
        if unknown := [word for word in text.split() if word not in names]:
            raise ValueError(f"the label {unknown[0][:40]} is not declared")
        return [names[word] for word in text.split()]

    words = lines.words()
    codes = np.full(count, len(words.texts))
    codes[state] = words.codes
    return masks_of(codes, [*words.parse(members), []], list(names.values()), limits)


def _states(path: Path, count: int, limits: Limits) -> Names:
    if not path.exists():
        return Numbered(count)
    lines = _uncommented(Lines.of(str(path), limits))
    head = re.fullmatch(r"\(([^()]+)\)", lines.line(0))
    if not head or head[1].count(",") >= MAX_VARIABLES:
        raise lines.error(0, "expected the variables, as in (x,y)")
    names, lines = [name.strip() for name in head[1].split(",")], lines[1:]
    if len(lines) != count or len(names) * count > len(lines.text):
        raise InputError(f"{path}: expected {len(names)} values for each of the {count} states; is the file cut short?")
    lines.require(lines.indices("a state", count) == np.arange(count), "the states must be numbered in order from 0")
    lines.skip(b":")
    lines.skip(b"(")
    lines.require(np.frombuffer(lines.text, np.uint8)[lines.end - 1] == ord(")"), "expected ')' at the end")
    columns = [(words.codes, words.parse(_value)) for words in lines.fields(b",)", len(names))]
    lines.finish()
    return from_columns(names, columns)


def _value(text: str) -> int:
    if text not in ("true", "false") and not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise ValueError(f"expected a whole number, true or false, not {text[:40]!r}")
    return text == "true" if text.isalpha() else int(text)


def _rewards(
    model: Explicit, pair: tuple[Path, Path], is_chain: bool, counted: bool, limits: Limits
) -> tuple[Floats, str | None]:
    """The reward of each branch, and the name that the files give it."""
    by_state, by_branch, name = np.zeros(model.states), np.zeros(len(model.target)), None
    for path, values in zip(pair, (by_state, by_branch), strict=True):
        if not path.exists():
            continue
        lines = Lines.of(str(path), limits)
        name, lines = name or _said(lines, rb'#\s*Reward structure:?\s*"(.*)"'), _uncommented(lines)
        if counted:
            if lines.line(0).split()[-1] != str(len(lines) - 1):
                raise lines.error(0, f"there are {len(lines) - 1} rewards, which is not what this line says")
            lines = lines[1:]
        where = lines.indices("a state", model.states) if values is by_state else _branches(model, lines, is_chain)
        table, lower, upper = lines.words().numbers()
        if upper is not None:
            lines.require(table.nearest[lower] == table.nearest[upper], "a reward cannot be an interval")
        values[where] = table.nearest[lower]
    return spread(model, by_state, None, by_branch), name


def _branches(model: Explicit, lines: Lines, is_chain: bool) -> Ints:
    source, place, target = _triples(lines, is_chain, model.states)
    lines.require(place < np.diff(model.choice_start)[source], "the model has no such choice")
    found = find_in_rows(model.branch_start, model.target, model.choice_start[source] + place, target)
    lines.require(found >= 0, "the model has no such transition")
    return found
