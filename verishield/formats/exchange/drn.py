"""Storm's explicit text format, DRN."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import NO_OBSERVATIONS, UNNAMED, Explicit, spread
from verishield.formats.exchange.exporting import choice_rewards, for_other_tools, label_sets
from verishield.formats.exchange.extras import extras_of, tokens, with_extras
from verishield.formats.exchange.lines import Lines, Words, interval, masks_of
from verishield.formats.exchange.variables import MAX_VARIABLES, from_columns
from verishield.io.numerals import parse_number
from verishield.model.arrays import Floats, Ints
from verishield.model.decimals import exact_texts, float_texts
from verishield.model.names import Names, Numbered
from verishield.model.rationals import nearest_double
from verishield.model.valuations import Valuations
from verishield.resources.files import replacing
from verishield.resources.limits import Limits

_OURS = "// verishield "
_END = "// end of model"
_NO_LABEL = "__NOLABEL__"
_ON_NEXT_LINE = "@parameters", "@reward_models", "@nr_states", "@nr_choices"
_REWARDS = re.compile(r"\[((?:[^\[\]]++|\[[^\[\]]*+\])*+)\]\s*")
_VALUE = re.compile(r"(!?)(\w*)(?:\s*=\s*(-?[0-9]{1,18}))?")


def write(path: str, model: Explicit) -> list[str]:
    """Valuations are comments, as Storm writes them. One more comment holds the names that DRN has no place for."""
    notes, probabilities = for_other_tools(model), exact_texts(model.weights)
    actions = [word + "_" * (word == _NO_LABEL) for word in tokens(model.actions, r"\s\x00-\x1f", "[")]
    labels = tokens(list(model.labels), r'"\x00-\x1f', "[{!")
    kind = "rational" if any("/" in text for text in probabilities) else "double"
    kind += "-interval" * (model.upper is not None)
    rewards = [choice_rewards(model, give()) for give in model.rewards.values()]
    if not all(exact for _, exact in rewards):
        notes.append(
            "DRN has one reward for a choice, so rewards that depend on the successor are written as their mean"
        )
    reward_names = tokens(list(model.rewards), r"\s\x00-\x1f", "@/")
    extras = extras_of(model, actions, labels) | {"all_labels": labels, "rewards": list(model.rewards)}
    head = [_OURS + json.dumps(extras), "@type: MDP", f"@value_type: {kind}", "@parameters", ""]
    head += ["@reward_models", " ".join(reward_names), "@nr_states", str(model.states)]
    head += ["@nr_choices", str(len(model.action)), "@model\n"]
    with replacing(path) as stream:
        stream.write("\n".join(head).encode())
        stream.writelines(map(str.encode, _body(model, probabilities, actions, labels, [mean for mean, _ in rewards])))
        stream.write(f"{_END}\n".encode())
    return notes


def _body(
    model: Explicit, probabilities: list[str], actions: list[str], labels: list[str], rewards: list[Floats]
) -> Iterator[str]:
    code, sets = label_sets(list(model.labels.values()), model.states)
    quoted = [f' "{label}"' if re.search(r"\s|//", label) else f" {label}" for label in labels]
    tails = ["".join(quoted[number] for number in numbers) for numbers in sets]
    for states, choices, branches in model.blocks():
        cells = zip(model.target[branches].tolist(), model.cells(probabilities, branches, ", "), strict=True)
        lines = np.array([f"\t\t{t} : {p}\n" for t, p in cells], object)
        heads = np.array([f"\taction {actions[i]}" for i in model.action[choices].tolist()], object)
        if rewards:
            paid = zip(*(float_texts(values[choices]) for values in rewards), strict=True)
            heads += np.array([f" [{', '.join(texts)}]" for texts in paid], object)
        heads += "\n"
        rows = zip(range(states.start, states.stop), code[states].tolist(), _comments(model.names, states), strict=True)
        tops = np.array([f"state {state}{tails[i]}\n{comment}" for state, i, comment in rows], object)
        at = model.choice_start[states] - choices.start
        heads[at] = tops + heads[at]
        at = model.branch_start[choices] - branches.start
        lines[at] = heads + lines[at]
        yield "".join(lines.tolist())


def _comments(names: Names, states: slice) -> list[str]:
    rows = np.arange(states.start, states.stop)
    if not isinstance(names, Valuations) or not all(v.name.isidentifier() for v in names.variables):
        return [""] * len(rows)
    columns = []
    for variable in names.variables:
        values, codes = np.unique(names.column(variable, rows), return_inverse=True)
        texts = ["!" * (not v) + variable.name if variable.boolean else f"{variable.name}={v}" for v in values.tolist()]
        columns.append(np.array(texts, object)[codes].tolist())
    return ["//[" + "\t& ".join(row) + "]\n" for row in zip(*columns, strict=True)] or [""] * len(rows)


def read(path: str, limits: Limits) -> Explicit:
    """An MDP or a Markov chain, with exact or interval probabilities."""
    header, lines = _header(Lines.of(path, limits))
    count, extras = int(header["@nr_states"]), header.get(_OURS, {})
    limits.check_model(path, count, 0, 0)
    if extras and _END.encode() not in lines[::-1].opening(b"//"):
        raise InputError(f"{path}: its last line, {_END!r}, is missing; is it cut short?")
    first = lines.peek()
    is_state, is_choice, is_comment = (first == ord(letter) for letter in "sa/")
    is_branch = ~(is_state | is_choice | is_comment)
    states, choices, branches = (lines[np.flatnonzero(mask)] for mask in (is_state, is_choice, is_branch))
    names = _valuations(lines[np.flatnonzero(is_comment)], states)
    del lines
    for what, found, key in ("states", states, "@nr_states"), ("choices", choices, "@nr_choices"):
        if not len(found) or len(found) != int(header.get(key, len(found))):
            raise InputError(f"{path}: {key} is {header.get(key)}, but there are {len(found)} {what}; is it cut short?")
    choice_start, branch_start = _starts(states, choices), _starts(choices, branches)
    states.require(np.diff(choice_start) > 0, "this state has no action")
    choices.require(np.diff(branch_start) > 0, "this action has no successors")
    if not np.array_equal(np.searchsorted(branches.number, states.number), branch_start[choice_start[:-1]]):
        raise InputError(f"{path}: a successor comes before the first action of its state")
    states.skip(b"state")
    states.require(states.indices("a state", count) == np.arange(count), "the states must be numbered in order from 0")
    choices.skip(b"action")
    target = branches.indices("a successor", count)
    branches.skip(b":")
    weights, weight, upper = _filled(branches.words(), header).numbers()
    marks, named, paid = states.words(), choices.words(b" \t"), choices.words()
    described, priced = marks.parse(partial(_rewards_and_labels, header)), paid.parse(partial(_rewards, header))
    actions = [UNNAMED if name == _NO_LABEL else name for name in named.texts]
    choices.require(np.array(list(map(bool, named.texts)))[named.codes], "this action has no name")
    model = Explicit(
        path,
        names,
        choice_start,
        named.codes,
        actions,
        branch_start,
        target,
        weight,
        weights,
        masks_of(marks.codes, [labels for _, labels in described], extras.get("all_labels", []), limits),
        upper,
        line=branches.number,
    )
    by_state, rewards = [values for values, _ in described], {}
    for number in range(max(map(len, by_state + priced))):
        own = extras.get("rewards", header.get("@reward_models", "").split(" "))
        name = str(own[number]) if number < len(own) else f"rew{number}"
        rewards[name] = partial(_reward, model, number, (by_state, marks.codes), (priced, paid.codes))
    return with_extras(replace(model, rewards=rewards), extras)


def _header(lines: Lines) -> tuple[dict[str, Any], Lines]:
    """The sections before `@model`, the placeholders under their own names, and the lines after."""
    header: dict[str, Any] = {}
    row = 0
    while (line := lines.line(row := _past_comments(lines, row))) != "@model":
        key, _, value = (part.strip() for part in line.partition(":"))
        if line.startswith(_OURS):
            header[_OURS] = json.loads(line.removeprefix(_OURS))
        elif key in header:
            raise lines.error(row, f"{key} is given twice")
        elif line in _ON_NEXT_LINE:
            if lines.line(after := _past_comments(lines, row + 1))[0] != "@":
                row, header[key] = after, lines.indented(after)  # blanks at the start stand for rewards without a name
        elif key in ("@type", "@value_type") or key[:1] == "$":
            header[key] = value
        elif line != "@placeholders":
            raise lines.error(row, f"{line[:40]!r} is not part of a DRN header")
        row += 1
    kind = header["@type"].upper()
    if kind not in ("MDP", "DTMC", "IMDP", "IDTMC"):
        cause = NO_OBSERVATIONS if kind == "POMDP" else f"this is a {kind[:20]}; only an MDP or a DTMC can be read"
        raise InputError(f"{lines.path}: {cause}")
    if "@parameters" in header:
        raise InputError(
            f"{lines.path}: the model has the parameters {header['@parameters'][:60]}; give them values first"
        )
    return header, lines[row + 1 :]


def _past_comments(lines: Lines, row: int) -> int:
    """The next row that is not a comment, or that is ours, which goes on in JSON."""
    ours = tuple(f"{_OURS}{bracket}".encode() for bracket in "{[")
    return row + len(list(takewhile(lambda line: not line.startswith(ours), lines[row:].opening(b"//"))))


def _starts(outer: Lines, inner: Lines) -> Ints:
    start: Ints = np.r_[np.searchsorted(inner.number, outer.number), len(inner)].astype(np.int32)
    if start[0]:
        raise inner.error(0, "this line belongs to no state or action")
    return start


def _filled(words: Words, header: dict[str, Any]) -> Words:
    return replace(words, texts=[header.get(text, text) if text[:1] == "$" else text for text in words.texts])


def _rewards(header: dict[str, Any], text: str) -> list[float]:
    """A reward that is a proper interval is NaN, which is refused if anyone asks for it."""
    if not text:
        return []
    if not (match := _REWARDS.fullmatch(text)):
        raise ValueError(f"expected rewards such as [1, 0.5], not {text[:40]!r}")
    parts = (part.strip() for part in re.findall(r"\s*\[[^\]]*\]|[^,]+", match[1]))
    bounds = [list(map(parse_number, interval(header.get(part, part) if part[:1] == "$" else part))) for part in parts]
    return [nearest_double(low) if low == high else np.nan for low, high in bounds]


def _rewards_and_labels(header: dict[str, Any], text: str) -> tuple[list[float], list[str]]:
    rewards = match[0] if (match := _REWARDS.match(text)) else ""
    text = text.removeprefix(rewards)
    if text[:1] == "{":
        raise ValueError(NO_OBSERVATIONS)
    if text[:1] in ("[", "!") or text.count('"') % 2:
        raise ValueError(f"expected labels, not {text[:40]!r}")
    labels = re.findall(r'"([^"]+)"|([^\s"]+)', text)
    if any("//" in bare for _, bare in labels):
        raise ValueError("a comment needs a line of its own")
    return _rewards(header, rewards), [quoted or bare for quoted, bare in labels]


def _reward(model: Explicit, number: int, *parts: tuple[list[list[float]], Ints]) -> Floats:
    state, choice = (np.array([row[number] if number < len(row) else 0.0 for row in rows])[c] for rows, c in parts)
    return spread(model, state, choice)


def _valuations(comments: Lines, states: Lines) -> Names:
    """They are only comments, so unless each state has one in Storm's form, the states keep their numbers."""
    count, bracketed = len(states), comments.peek(2) == ord("[")
    comments = comments if bracketed.all() else comments[bracketed]
    if not 0 < count <= len(comments):
        return Numbered(count)
    comments = comments[np.minimum(np.searchsorted(comments.number, states.number), len(comments) - 1)]
    width = comments.rest(0).count(b"&") + 1
    in_place = np.all(states.number < comments.number) and np.all(comments.number[:-1] < states.number[1:])
    if not in_place or width * count > len(states.text) or width > MAX_VARIABLES:
        return Numbered(count)
    try:
        comments.skip(b"//[")
        columns = [(words.codes, words.parse(_value)) for words in comments.fields(b"&]", width)]
        comments.finish()
    except InputError:
        return Numbered(count)
    names = [{name for name, _ in values} - {""} for _, values in columns]
    if any(len(found) > 1 for found in names):
        return Numbered(count)
    pairs = zip(names, columns, strict=True)
    named = {found.pop(): (codes, [v for _, v in values]) for found, (codes, values) in pairs if found}
    return from_columns(list(named), list(named.values())) if named else Numbered(count)


def _value(text: str) -> tuple[str, int]:
    """`x=3`, `on` or `!on`. Storm writes nothing at all for a Boolean that is true."""
    if not (match := _VALUE.fullmatch(text)):
        raise ValueError(text)
    return match[2], not match[1] if match[3] is None else int(match[3])
