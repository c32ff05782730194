"""JSON in the shape of Gymnasium's `P[state][action] = [[probability, next_state, reward, terminated], ...]`."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from verishield.errors import InputError
from verishield.formats.exchange.explicit import INIT, Explicit, spread
from verishield.formats.exchange.extras import extras_of, tokens, with_extras
from verishield.formats.exchange.importing import assemble_labelled
from verishield.formats.exchange.roles import RoleReader
from verishield.formats.exchange.variables import valuations
from verishield.formats.hazards import Asked, require_unsafe
from verishield.formats.masks import as_mask
from verishield.io.numerals import parse_number
from verishield.io.sources import read_bytes
from verishield.model.arrays import Floats, Ints, Mask, starts
from verishield.model.assembly import GOAL, TERMINAL, UNSAFE, Listing
from verishield.model.decimals import as_doubles, exact_texts, float_texts, read_decimals
from verishield.model.mdp import MDP, Specification
from verishield.model.names import Listed, Names, Numbered, some
from verishield.model.rationals import Rationals
from verishield.model.valuations import Valuations
from verishield.resources.files import replacing

_ROLES = {"unsafe": "unsafe", "goal": "goal", "terminal": "terminal", "initial": INIT}
_KEYS = "P", *_ROLES, "labels", "rewards", "verishield"


def write(path: str, model: Explicit) -> list[str]:
    """A probability is a number if it comes back exactly from that, and otherwise text."""
    if model.upper is not None:
        raise InputError(f"{path}: Gymnasium's P has no intervals; write .csv, .parquet, .npz, .drn, .umb or .tra")
    actions, names = tokens(model.actions, "\0"), model.names
    probabilities = np.array([f'"{text}"' for text in exact_texts(model.weights)], object)
    doubles = as_doubles(model.weights)
    probabilities[doubles] = list(map(repr, model.weights.nearest[doubles].tolist()))
    rewards = {name: give() for name, give in model.rewards.items()}
    first = next(iter(rewards), None)
    reward = np.zeros(len(model.target)) if first is None else rewards[first]
    members = {name: np.flatnonzero(mask).tolist() for name, mask in model.labels.items()}
    rest: dict[str, Any] = {key: members.pop(label) for key, label in _ROLES.items() if label in members}
    rest |= {"labels": members, "rewards": {name: None if name == first else r.tolist() for name, r in rewards.items()}}
    rest["verishield"] = extras_of(model, actions)
    if isinstance(names, Valuations):
        rest["verishield"]["values"] = [names.column(v, slice(None)).tolist() for v in names.variables]
    with replacing(path) as stream:
        stream.write(b'{"P": {\n')
        stream.writelines(text.encode() for text in _rows(model, actions, probabilities, reward))
        stream.write(("}" + "".join(f',\n"{key}": {json.dumps(data)}' for key, data in rest.items()) + "}\n").encode())
    if len(doubles) < len(probabilities):
        return ['some probabilities are written as text, such as "1e-400", since no float gives them exactly']
    return []


def _rows(model: Explicit, actions: list[str], probabilities: Any, reward: Floats) -> Iterator[str]:
    keys, ends = list(map(json.dumps, actions)), model.ends("terminal", "unsafe")
    for states, choices, branches in model.blocks():
        target, paid = model.target[branches], float_texts(reward[branches])
        cells = probabilities[model.weight[branches]], target.tolist(), paid, ends[target].tolist()
        entries = [f"[{p}, {t}, {r}, {'true' if e else 'false'}]" for p, t, r, e in zip(*cells, strict=True)]
        at = (model.branch_start[choices.start : choices.stop + 1] - branches.start).tolist()
        codes = model.action[choices].tolist()
        lists = [f"{keys[code]}: [{', '.join(entries[at[i] : at[i + 1]])}]" for i, code in enumerate(codes)]
        at = (model.choice_start[states.start : states.stop + 1] - choices.start).tolist()
        for i, state in enumerate(range(states.start, states.stop)):
            yield f'"{state}": {{{", ".join(lists[at[i] : at[i + 1]])}}}{"," * (state + 1 < model.states)}\n'


class _Literal(str):
    """A JSON number with a point or an exponent, as it was written."""


def _pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError(f"a key is repeated among {some([key for key, _ in pairs])}")
    return data


def _items(data: Any, what: str) -> list[tuple[str, Any]]:
    if not isinstance(data, dict | list):
        raise ValueError(f"{what} must be an object or a list")
    if isinstance(data, list):
        return [(str(key), item) for key, item in enumerate(data)]
    return sorted(data.items(), key=lambda item: (len(item[0]), item[0]))  # the order of keys must not matter


def _name(key: str) -> int | str:
    """JSON has turned Gymnasium's integers into text."""
    return int(key) if key.isascii() and key.isdecimal() and len(key) < 19 and str(int(key)) == key else key


@contextmanager
def _without_collection() -> Iterator[None]:
    """Parsed JSON is millions of lists with no cycle among them, which the collector would search again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def load(path: str, asked: Asked) -> MDP:
    """The file is P itself, or an object with P and lists of states."""
    data = json.loads(read_bytes(path, asked.limits, 30), parse_float=_Literal, object_pairs_hook=_pairs)
    if not isinstance(data, dict) or "P" not in data:
        data = {"P": data}
    if unknown := [key for key in data if key not in _KEYS]:
        raise InputError(f"{path}: unknown key {unknown[0]!r}; beside P there may be {some(_KEYS[1:])}")
    model, done = _read(path, data)
    roles_of = RoleReader(path, model.names, model.states, model.labels)
    words: dict[str, str | None] = {}
    unsafe, words["unsafe"] = roles_of.unsafe(asked.unsafe, not asked.only_unsafe, model.cut)
    goal, words["goal"] = roles_of.goal(asked.goal)
    terminal = roles_of.mask("terminal", asked.terminal) | model.labels.get("terminal", False)
    marks = UNSAFE * unsafe + GOAL * goal + TERMINAL * terminal
    if asked.needs_unsafe:
        require_unsafe(path, words["unsafe"], f"give --unsafe states or an expression ({roles_of.hint()})")
    steps = (TERMINAL * done).astype(np.uint8)
    if model.goal_steps is not None and words["goal"] == '"goal"':
        steps[model.goal_steps] |= GOAL
    listing = Listing(
        Specification(path, words["unsafe"], words["goal"]),
        model.names.names if isinstance(model.names, Listed) else range(model.states),
        model.actions,
        model.rows(steps),
        model.weights,
        marks,
        roles_of.start(asked.initial, model.labels.get(INIT), model.shares),
        model.place,
    )
    mdp = roles_of.noted(assemble_labelled(listing, model.labels, model.rewards, asked.limits))
    numbered = isinstance(mdp.layout.states, Numbered) and not mdp.layout.states.hidden
    return replace(mdp, layout=replace(mdp.layout, states=model.names)) if numbered else mdp


def _read(path: str, data: dict[str, Any]) -> tuple[Explicit, Mask]:
    """The model, and whether each branch ends the episode."""
    table = _items(data["P"], "P")
    if not table:
        raise InputError(f"{path}: the model has no transitions")
    index = {key: number for number, (key, _) in enumerate(table)}
    numbered = set(index) == set(map(str, range(len(table))))
    actions: dict[str, int] = {}
    choices, action, lengths, entries = [], [], [], []
    for key, offered in table:
        choices.append(len(offers := _items(offered, f"P[{key}]")))
        for name, listed in offers:
            if not isinstance(listed, list) or not listed or not all(map(_is_entry, listed)):
                shape = "a list of [probability, next_state, reward, terminated]"
                raise InputError(f"{path}: state {key:.60}, action {name:.60}: expected {shape}")
            action.append(actions.setdefault(name, len(actions)))
            lengths.append(len(listed))
            entries += listed
    target = [index.setdefault(str(entry[1]), len(index)) for entry in entries]  # one without rows must be an end
    names: Names = Numbered(len(table)) if numbered and len(index) == len(table) else Listed(list(map(_name, index)))
    extras = data.get("verishield", {})
    if "values" in extras:
        values = np.array(extras["values"], np.int64).reshape(-1, len(index))
        names = valuations(extras.get("variables", []), len(index), lambda number, rows: values[number, rows])
    members = {label: data[key] for key, label in _ROLES.items() if key in data}
    for label, states in data.get("labels", {}).items():
        if members.setdefault(label, states) != states:
            raise InputError(f"{path}: {label} is given twice, once under labels, with different states")
    model = Explicit(
        path,
        names,
        starts(np.array(choices + [0] * (len(index) - len(table)), np.int32)),
        np.array(action, np.int32),
        list(actions) if "verishield" in data else list(map(_name, actions)),
        starts(np.array(lengths, np.int32)),
        np.array(target, np.int32),
        *_probabilities([entry[0] for entry in entries]),
        {label: _members(path, label, states, index) for label, states in members.items()},
    )
    rewards = {}
    for name, listed in data.get("rewards", {"reward": None}).items():
        paid = np.array(list(map(float, [entry[2] for entry in entries] if listed is None else listed)))
        rewards[name] = partial(spread, model, None, None, paid.reshape(len(entries)))
    return with_extras(replace(model, rewards=rewards), extras), np.array([entry[3] for entry in entries], bool)


def _is_entry(entry: Any) -> bool:
    if not isinstance(entry, list) or len(entry) != 4:
        return False
    return type(entry[0]) in (int, _Literal, str) and type(entry[1]) in (int, str) and entry[3] in (0, 1)


def _members(path: str, label: str, states: Any, index: dict[str, int]) -> Mask:
    mask = np.zeros(len(index), bool)
    listed = states if isinstance(states, list) else [states]
    if as_mask(f"{path}: {label}", listed, 0) is not None:
        raise InputError(f"{path}: {label} must list states, not give true or false for each")
    for state in listed:
        if str(state) not in index:
            raise InputError(f"{path}: {label}: unknown state {state!r:.60}")
        mask[index[str(state)]] = True
    return mask


def _probabilities(given: list[Any]) -> tuple[Ints, Rationals]:
    """A number that is written as a float prints is that float, as in `P` itself. Any other is exactly as written."""
    index: dict[tuple[bool, str], int] = {}
    codes = np.array([index.setdefault((type(p) is _Literal, str(p)), len(index)) for p in given], np.int32)
    is_float = np.array([literal and repr(float(text)) == text for literal, text in index], bool)
    texts = np.array([text for _, text in index], object)
    others = texts[~is_float].tolist()
    floats = Rationals.of_floats(texts[is_float].astype(float))
    place = np.where(is_float, np.cumsum(is_float), len(floats) + np.cumsum(~is_float)) - 1
    return place.astype(np.int32)[codes], floats.followed_by(read_decimals(others, lambda i: parse_number(others[i])))
