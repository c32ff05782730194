"""PRISM's explicit files: .tra with .lab, .sta, .srew and .trew, or all in one .pexp. Storm has a dialect."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, Explicit, spread
from verishield.formats.exchange.extras import with_extras
from verishield.formats.exchange.lines import BLANK, Lines, Words, masks_of
from verishield.formats.exchange.variables import MAX_VARIABLES, from_columns
from verishield.io.sources import PACKED, read_bytes, unpacked_name
from verishield.model.arrays import Floats, Ints, Mask, find_in_rows, marked, owners, starts
from verishield.model.names import Names, Numbered
from verishield.resources.limits import MAX_INDEX, Limits

OURS = ".tra.json"
"""The file for what the others have no place for."""
_SECTION = re.compile(rb"#\s*(Transitions|States|Labels|Observations|Reward structure)\b")


def beside(path: str, suffix: str) -> Path:
    """Another file of the same model."""
    return unpacked_name(path).with_suffix(suffix)


def _found(path: Path) -> Path | None:
    """A file, which may have been compressed."""
    return next((each for suffix in ("", *PACKED) if (each := Path(f"{path}{suffix}")).exists()), None)


def reward_files(path: str) -> list[tuple[Path, Path]]:
    """The state and transition rewards of each structure. PRISM numbers them from 1 if there are several."""
    found, stem = [], str(beside(path, ""))
    for number in range(1000):
        pair = Path(f"{stem}{number or ''}.srew"), Path(f"{stem}{number or ''}.trew")
        if any(map(_found, pair)) and not (number and _found(Path(f"{stem}{number}.tra"))):
            found.append(pair)
        elif number:
            break
    return found


class _Parts(NamedTuple):
    """The lines of each file of a model, or of each section of one .pexp file."""

    transitions: Lines
    states: Lines | None
    labels: Lines | None
    rewards: Iterable[Sequence[Lines | None]]
    """For each structure, those of states and of transitions."""


def _files(path: str, limits: Limits) -> _Parts:
    def lines(file: Path) -> Lines | None:
        return None if (found := _found(file)) is None else Lines.of(str(found), limits)

    rewards = (list(map(lines, pair)) for pair in reward_files(path))
    return _Parts(Lines.of(path, limits), lines(beside(path, ".sta")), lines(beside(path, ".lab")), rewards)


def _sections(lines: Lines) -> _Parts:
    comments = np.flatnonzero(lines.peek() == ord("#")).tolist()
    titled = [(row, match[1]) for row in comments if (match := _SECTION.match(lines.rest(row)))]
    ends, found, rewards = [row for row, _ in titled[1:]] + [len(lines)], dict[bytes, Lines](), list[list[Any]]()
    if not titled or titled[0] != (0, b"Transitions"):
        raise lines.error(0, "expected '# Transitions', with which a .pexp file begins")
    for (row, title), end in zip(titled, ends, strict=True):
        if title.startswith(b"Reward"):
            of_steps = any(line.startswith(b"# Transition rewards") for line in lines[row:end].opening(b"#"))
            rewards += [[None, None]] * (not (of_steps and rewards) or rewards[-1][1] is not None)
            rewards[-1][of_steps] = lines[row:end]
        elif found.setdefault(title, section := lines[row:end]) is not section:
            raise lines.error(row, "a second section with this title")
    return _Parts(found[b"Transitions"], found.get(b"States"), found.get(b"Labels"), rewards)


def _uncommented(lines: Lines) -> Lines:
    comments = lines.peek() == ord("#") if len(lines) else np.zeros(0, bool)
    return lines[~comments] if comments.any() else lines


def read(path: str, limits: Limits) -> Explicit:
    """An MDP, a POMDP or a Markov chain, with exact or interval probabilities."""
    joined = unpacked_name(path).suffix.lower() == ".pexp"
    ours = None if joined else _found(beside(path, OURS))
    extras = json.loads(read_bytes(ours, limits, 30)) if ours else {}
    parts = _sections(Lines.of(path, limits)) if joined else _files(path, limits)
    is_chain, counts, lines = _header(parts.transitions)
    if extras and len(lines) and not re.search(rb"[\r\n]", lines.text[lines.end[-1] :]):
        raise InputError(f"{path}: its last line has no end; is the file cut short?")
    counts, observable, opening = counts[:3], counts[3:], lines.peek() == ord("-")
    firsts, lines = (lines[opening], lines[~opening]) if observable else (None, lines)
    if len(lines) and b":" in b"".join(lines.rest(0).split()[1:2]):
        lines = _from_rows(lines, is_chain, limits)
    if not len(lines) or (counts and counts[-1] != len(lines)):
        raise InputError(f"{path}: there are {len(lines)} transitions, which is not what the first line says")
    source, place, target = _triples(lines, is_chain, counts[0] if counts else MAX_INDEX)
    count = counts[0] if counts else int(max(source.max(), target.max())) + 1
    limits.check_model(path, count, 0, len(lines), 60 * count)
    probabilities = _probabilities(lines)
    shown = None if firsts is None else _observations(lines, target, firsts, count, observable[0])
    names = lines.words(BLANK)
    lines.finish()
    weights, weight, upper = probabilities.numbers(extras.get("exact"))
    keys = source.astype(np.int64) << 32 | place
    order = np.argsort(keys, kind="stable")
    keys, action, actions = keys[order], names.codes[order], names.texts
    first = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    choice_start = starts(np.bincount(source[order[first]], minlength=count))
    branch_start = np.r_[first, len(keys)].astype(np.int32)
    in_turn = place[order[first]] == np.arange(len(first)) - choice_start[owners(choice_start)]
    lines[order[first]].require(in_turn, "the choices of a state must be numbered from 0, without gaps")
    if is_chain:
        action, actions = _joined(action, actions, branch_start)
    lines[order].require(action == action[first][owners(branch_start)], "one choice has two different actions")
    if len(counts) == 3 and counts[1] != len(first):
        raise InputError(f"{path}: the first line says {counts[1]} choices, but there are {len(first)}")
    if not counts and not np.diff(choice_start).all():
        raise InputError(f"{path}: state {np.argmin(np.diff(choice_start))} has no transitions; is the file cut short?")
    model = Explicit(
        path,
        _states(parts.states, count),
        choice_start,
        action[first],
        actions,
        branch_start,
        target[order],
        weight[order],
        weights,
        _labels(parts.labels, count, limits),
        None if upper is None else upper[order],
        observations=None if shown is None else shown[0],
        line=lines.number[order],
    )
    if shown is not None and not np.array_equal(model.labels.get(INIT, shown[1]), shown[1]):
        raise InputError(f'{path}: the lines that begin with - - and the label "init" give different initial states')
    model = model if shown is None else replace(model, labels={**model.labels, INIT: shown[1]})
    for name, size in extras.get("sizes", {}).items():
        if name not in model.labels or np.count_nonzero(model.labels[name]) != size:
            cause = f"if that is meant, delete {beside(path, OURS)}"
            raise InputError(
                f'{beside(path, ".lab")}: the label "{name}" was written with {size} states, and has changed; {cause}'
            )
    rewards = {}
    for number, pair in enumerate(parts.rewards):
        values, said = _rewards(model, pair, is_chain, bool(counts))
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
    if kind not in ((None, "POMDP") if len(head) == 4 else (None, "MDP", "DTMC", "IMDP", "IDTMC")):
        raise InputError(
            f"{lines.path}: this is a {kind:.20}; only an MDP, a DTMC or a POMDP with its observations is read"
        )
    return len(head) == 2, list(map(int, head)), lines[1:]


def _from_rows(lines: Lines, is_chain: bool, limits: Limits) -> Lines:
    """PRISM's other layout, in which a line is a whole choice: `state p:successor ... action`."""
    written, numbers, choices = list[bytes](), list[int](), Counter[bytes]()
    for row, number in enumerate(lines.number.tolist()):
        state, *cells = lines.rest(row).split()
        action = cells.pop() if cells and b":" not in cells[-1] else b""
        if not cells or any(cell.count(b":") != 1 for cell in cells):
            raise lines.error(row, "expected a state, and then each probability:successor")
        head, choices[state] = state if is_chain else b"%s %d" % (state, choices[state]), choices[state] + 1
        written += (b" ".join([head, *cell.split(b":")[::-1], action]) for cell in cells)
        numbers += [number] * len(cells)
    return replace(Lines.within(lines.path, b"\n".join(written), limits), number=np.array(numbers, np.int32))


def _joined(action: Ints, actions: list[str], branch_start: Ints) -> tuple[Ints, list[str]]:
    """A state of a chain has one choice, which is named for the actions of all its branches."""
    known, firsts = {name: code for code, name in enumerate(actions)}, branch_start[:-1]
    mixed = np.minimum.reduceat(action, firsts) < np.maximum.reduceat(action, firsts)
    for first, end in zip(firsts[mixed].tolist(), branch_start[1:][mixed].tolist(), strict=True):
        name = "&".join(sorted({actions[code] for code in action[first:end].tolist()} - {""}))
        action[first:end] = known.setdefault(name, len(known))
    return action, list(known)


def _observations(lines: Lines, target: Ints, firsts: Lines, count: int, observations: int) -> tuple[Ints, Mask]:
    """What each state shows, and which are initial. An initial state has a line `- - state - observation`."""
    firsts.skip(b"-")
    firsts.skip(b"-")
    initial = firsts.indices("a state", count)
    firsts.skip(b"-")
    shown, seen = (
        np.full(count, observations),
        [each.indices("an observation", observations) for each in (lines, firsts)],
    )
    firsts.finish()
    shown[target], shown[initial] = seen
    lines.require(shown[target] == seen[0], "a state has two observations")
    firsts.require(shown[initial] == seen[1], "a state has two observations")
    return shown, marked(initial, count)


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


def _labels(lines: Lines | None, count: int, limits: Limits) -> dict[str, Mask]:
    if lines is None:
        return {}
    if storm := b"#DECLARATION" in lines.opening(b"#"):
        end = next((row for row in range(len(lines)) if lines.rest(row) == b"#END"), None)
        if end is None:
            raise InputError(f"{lines.path}: there is no line #END after the names of the labels")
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


def _states(lines: Lines | None, count: int) -> Names:
    if lines is None:
        return Numbered(count)
    lines, path = _uncommented(lines), lines.path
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


def _rewards(model: Explicit, pair: Sequence[Lines | None], is_chain: bool, counted: bool) -> tuple[Floats, str | None]:
    """The reward of each branch, and the name that the files give it."""
    by_state, by_branch, name = np.zeros(model.states), np.zeros(len(model.target)), None
    for lines, values in zip(pair, (by_state, by_branch), strict=True):
        if lines is None:
            continue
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
