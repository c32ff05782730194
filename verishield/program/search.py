"""Breadth-first search of a program's states, as one kernel.

It expands a batch of states, prefetching each successor's slot in the hash table, and then numbers the successors.
A state is expanded whole or not at all, so the search can stop for any reason and go on later.
"""

from typing import NamedTuple

from verishield.model.mdp import ROW_TOLERANCE
from verishield.native.kernel import Buffer, Kernel, prefetch, wrapped_product
from verishield.program.machine import (
    ADDRESS,
    CODE,
    INTERVAL,
    LEFT,
    MIXED,
    NUMERATOR,
    ONE,
    OP,
    PLUS,
    TERM_CELLS,
    TIMES,
    WITH_COMMAND,
    Machine,
    mix,
    run,
    term,
    unpack,
)

COMMAND_BITS = 62
DE_BRUIJN = 0x03F79D71B4CB0A89
BATCH = 192
"""About how many successors a batch has: enough for their prefetches to finish before they are looked up."""

# A command's cells. It is in part PART of the PARTS that share its ACTION. A GUARD of -1 always holds.
ACTION, PART, PARTS, GUARD, FALLIBLE, FIRST_UPDATE, END_UPDATE, CHECKED, COMMAND_CELLS = range(9)

# Cells of `Search.counts`. The OUT counts are of what this call wrote, and the BASE counts of what came before.
FOUND, INDEXED, EXPANDED, OUT_STATES, OUT_CHOICES, OUT_BRANCHES, BASE_CHOICES, BASE_BRANCHES = range(8)
WEIGHT_CODES, ACTION_CODES, STAMP, CULPRIT, CULPRIT_COUNT, COUNT_CELLS = range(8, 14)

# Why the search stopped, besides the machine's reasons.
NO_ROOM_FOR_OUTPUT, NO_ROOM_FOR_STATES, BAD_DISTRIBUTION = -4, -5, -6

IS_UNSAFE, IS_GOAL, IS_TERMINAL = 1, 2, 4


class Commands(NamedTuple):
    """A program. Commands are in order of action, and then of part."""

    commands: Buffer
    updates: Buffer
    """For each update: its weight's term, or the complement of an address; and the address of its PUTs, or -1."""
    bits: Buffer
    """For each update and word: the bits that it keeps, and the constant bits that it sets."""
    mask_words: int
    filtered: Buffer
    """For each word of commands, where its filters begin, and then the filters, the strictest of a word first.

    A filter has its variable, where in `filters` the word for the value 0 would be, and a mask for the value.
    """
    filters: Buffer
    lowest_bit: Buffer
    unsafe: int
    goal: int
    stay: int
    deadlock: int
    is_chain: int


class Search(NamedTuple):
    """The states found so far. A slot holds a state's number plus 1 in its low bits, under a tag from the hash."""

    counts: Buffer
    states: Buffer
    state_room: int
    slots: Buffer
    last_slot: int
    enabled: Buffer
    picks: Buffer
    """For each part of the current action: its first, current and end place in `enabled`."""
    weights: Buffer
    """For each update of the current command: its number and its weight."""


class Output(NamedTuple):
    """The rows that one call adds to the model. Each array has room for `room` entries."""

    room: int
    flags: Buffer
    choice_end: Buffer
    action: Buffer
    branch_end: Buffer
    target: Buffer
    weight: Buffer
    successors: Buffer
    hashes: Buffer
    seen: Buffer
    """A hash table of twice the room, for the successors of one choice."""


@Kernel
def advance(m: Machine, p: Commands, s: Search, out: Output, most: int) -> int:
    """Expand up to about `most` states. The result is 0, or why it stopped."""
    counts = s.counts
    _index_found(m, s)
    stop = 0
    while stop == 0 and counts[EXPANDED] < counts[FOUND] and counts[OUT_STATES] < most:
        states, choices, branches = counts[OUT_STATES], counts[OUT_CHOICES], counts[OUT_BRANCHES]
        first_state, first_choice, first = states, choices, branches
        state = counts[EXPANDED]
        while stop == 0 and state < counts[FOUND] and branches - first < BATCH:
            stop = _expand(m, p, s, out, state, states, first)
            if stop == 0:
                state, states, choices, branches = state + 1, states + 1, counts[OUT_CHOICES], counts[OUT_BRANCHES]
        if counts[FOUND] + branches - first > s.state_room:
            counts[OUT_CHOICES], counts[OUT_BRANCHES] = first_choice, first
            return stop if stop != 0 and stop != NO_ROOM_FOR_OUTPUT else NO_ROOM_FOR_STATES
        for b in range(first, branches):
            out.target[b] = _number(m, s, out, b - first)
            out.weight[b] = _code(m, s, out.weight[b], WEIGHT_CODES)
        for c in range(first_choice, choices):
            out.action[c] = _code(m, s, out.action[c], ACTION_CODES)
        counts[INDEXED] = counts[FOUND]
        counts[EXPANDED] += states - first_state
        counts[OUT_STATES], counts[OUT_CHOICES], counts[OUT_BRANCHES] = states, choices, branches
    return stop


def _hash(words: Buffer, row: int, width: int) -> int:
    key = mix(words[row * width])
    for k in range(1, width):
        key = mix(key ^ words[row * width + k])
    return key


def _same(left: Buffer, i: int, right: Buffer, j: int, width: int) -> bool:
    k = 0
    while k < width and left[i * width + k] == right[j * width + k]:
        k += 1
    return k == width


def _tag(key: int, last_slot: int) -> int:
    return (key >> 32) & ~last_slot


def _index_found(m: Machine, s: Search) -> None:
    """Enter the states that the hash table lacks: the initial ones, or all once it has grown."""
    for state in range(s.counts[INDEXED], s.counts[FOUND]):
        prefetch(s.slots, _hash(s.states, min(state + 24, s.counts[FOUND] - 1), m.words) & s.last_slot)
        key = _hash(s.states, state, m.words)
        slot = key & s.last_slot
        while s.slots[slot] != 0:
            slot = (slot + 1) & s.last_slot
        s.slots[slot] = _tag(key, s.last_slot) | (state + 1)
    s.counts[INDEXED] = s.counts[FOUND]


def _number(m: Machine, s: Search, out: Output, row: int) -> int:
    """The number of a successor, which is the next free one if it is new."""
    tag, slot = _tag(out.hashes[row], s.last_slot), out.hashes[row] & s.last_slot
    while s.slots[slot] != 0:
        state: int = (s.slots[slot] ^ tag) - 1
        if state < s.last_slot and _same(s.states, state, out.successors, row, m.words):
            return state
        slot = (slot + 1) & s.last_slot
    found: int = s.counts[FOUND]
    s.counts[FOUND] = found + 1
    s.slots[slot] = tag | (found + 1)
    for k in range(m.words):
        s.states[found * m.words + k] = out.successors[row * m.words + k]
    return found


def _code(m: Machine, s: Search, number: int, counter: int) -> int:
    """Terms that the model uses are numbered again from 0, so that they mostly fit in a byte."""
    if m.terms[number * TERM_CELLS + CODE] < 0:
        m.terms[number * TERM_CELLS + CODE] = s.counts[counter]
        s.counts[counter] += 1
    return int(m.terms[number * TERM_CELLS + CODE])


def _expand(m: Machine, p: Commands, s: Search, out: Output, state: int, row: int, first: int) -> int:
    """Write a state's choices. Branch b's successor goes in row `b - first` of `out.successors`."""
    counts = s.counts
    unpack(m, s.states, state)
    flags = run(m, p.unsafe) if p.unsafe >= 0 else 0
    scores = run(m, p.goal) if p.goal >= 0 and flags == 0 else 0
    enabled = _find_enabled(m, p, s) if flags == 0 and scores >= 0 else 0
    if min(flags, scores, enabled) < 0:
        return min(flags, scores, enabled)
    out_of_choices = enabled == 0
    action = p.stay if flags else p.deadlock
    begin = end = counts[OUT_BRANCHES]
    at, parts, shared, mixture = 0, 0, False, -1
    while True:
        if parts == 0 and not out_of_choices:  # the first choice of the next action
            parts = _split_parts(p, s, at, enabled)
            shared = s.picks[3 * parts - 1] - at > parts
            at = s.picks[3 * parts - 1]
        if end >= out.room:
            return NO_ROOM_FOR_OUTPUT
        for k in range(m.words):
            out.successors[(end - first) * m.words + k] = s.states[state * m.words + k]
        out.weight[end] = ONE
        size = 1
        if not out_of_choices:
            action = p.commands[s.enabled[s.picks[1]] * COMMAND_CELLS + ACTION]
        for part in range(parts):
            command = s.enabled[s.picks[3 * part + 1]]
            size = _apply(m, p, s, out, command, end, size, first)
            if shared and size >= 0:
                action = term(m, WITH_COMMAND, action, command)
            if size < 0 or action < 0:
                return min(size, action)
        end += size
        if p.is_chain:  # a chain mixes its choices evenly: their weights are simply put together
            action = mixture = action if mixture < 0 else term(m, MIXED, mixture, action)
            if action < 0:
                return int(action)
        parts = _next_picks(s, parts)
        finished = parts == 0 and at == enabled
        if finished or not p.is_chain:
            begin = end = _merge(m, s, out, begin, end, first)
            if end < 0:
                return int(end)
            out.action[counts[OUT_CHOICES]] = action
            out.branch_end[counts[OUT_CHOICES]] = counts[BASE_BRANCHES] + end
            counts[OUT_CHOICES] += 1
        if finished:
            counts[OUT_BRANCHES] = end
            out.flags[row] = flags * IS_UNSAFE + scores * IS_GOAL + (IS_TERMINAL if out_of_choices else 0)
            out.choice_end[row] = counts[BASE_CHOICES] + counts[OUT_CHOICES]
            return 0


def _find_enabled(m: Machine, p: Commands, s: Search) -> int:
    """List the enabled commands of the actions that have one in every part, and count them."""
    count = begin = have = need = 0
    action = -1
    for k in range(p.mask_words):
        candidates = p.filters[k]
        f = p.filtered[k]
        while f < p.filtered[k + 1] and candidates != 0:
            value = m.registers[p.filtered[f]] & p.filtered[f + 2]
            candidates &= p.filters[p.filtered[f + 1] + value * p.mask_words]
            f += 3
        while candidates != 0:
            bit = candidates & -candidates
            candidates ^= bit
            command = k * COMMAND_BITS + p.lowest_bit[wrapped_product(bit, DE_BRUIJN) >> 57]
            at = command * COMMAND_CELLS
            if p.commands[at + ACTION] != action:
                count = begin = count if have == need else begin
                action, have, need = p.commands[at + ACTION], 0, p.commands[at + PARTS]
            blocked = p.commands[at + PART] > have
            holds = 1
            if p.commands[at + GUARD] >= 0 and (not blocked or p.commands[at + FALLIBLE] != 0):
                holds = run(m, p.commands[at + GUARD])
                if holds < 0:
                    return holds
            if holds and not blocked:
                have = p.commands[at + PART] + 1
                s.enabled[count] = command
                count += 1
    return count if have == need else begin


def _split_parts(p: Commands, s: Search, at: int, enabled: int) -> int:
    """Set `picks` to the first choice of the action whose commands begin at `at`, and count its parts."""
    action = p.commands[s.enabled[at] * COMMAND_CELLS + ACTION]
    part = -1
    while at < enabled and p.commands[s.enabled[at] * COMMAND_CELLS + ACTION] == action:
        if p.commands[s.enabled[at] * COMMAND_CELLS + PART] != part:
            part += 1
            s.picks[3 * part] = s.picks[3 * part + 1] = at
        at += 1
        s.picks[3 * part + 2] = at
    return part + 1


def _next_picks(s: Search, parts: int) -> int:
    """Turn `picks` like an odometer. The result is `parts`, or 0 once it has gone round."""
    for part in range(parts - 1, -1, -1):
        s.picks[3 * part + 1] += 1
        if s.picks[3 * part + 1] < s.picks[3 * part + 2]:
            return parts
        s.picks[3 * part + 1] = s.picks[3 * part]
    return 0


def _apply(m: Machine, p: Commands, s: Search, out: Output, command: int, begin: int, size: int, first: int) -> int:
    """Multiply the `size` branches from `begin` by a command's updates, in place, and give their new number."""
    at = command * COMMAND_CELLS
    lowest, count = p.commands[at + FIRST_UPDATE], p.commands[at + END_UPDATE] - p.commands[at + FIRST_UPDATE]
    checked = p.commands[at + CHECKED] != 0
    if not checked:
        count = _weigh(m, p, s, command)
        if count < 0:
            return int(count)
    if begin + size * count > out.room:
        return NO_ROOM_FOR_OUTPUT
    for j in range(count - 1, -1, -1):
        update = lowest + j if checked else s.weights[2 * j]
        weight = p.updates[2 * update] if checked else s.weights[2 * j + 1]
        for k in range(m.words):
            m.registers[m.variable_count + k] = p.bits[2 * (update * m.words + k) + 1]
        if p.updates[2 * update + 1] >= 0:
            stop = run(m, p.updates[2 * update + 1])
            if stop < 0:
                return stop
        for old in range(begin, begin + size):
            new = old + j * size
            for k in range(m.words):
                kept = out.successors[(old - first) * m.words + k] & p.bits[2 * (update * m.words + k)]
                out.successors[(new - first) * m.words + k] = kept | m.registers[m.variable_count + k]
            product = weight + out.weight[old]  # ONE is 0
            if weight != ONE and out.weight[old] != ONE:
                product = _combine(m, TIMES, out.weight[old], weight)
                if product < 0:
                    return int(product)
            out.weight[new] = product
    return int(size * count)


def _combine(m: Machine, op: int, left: int, right: int) -> int:
    m.status[ADDRESS] = -1
    return term(m, op, left, right)


def _weigh(m: Machine, p: Commands, s: Search, command: int) -> int:
    """List and count a command's updates of positive probability, if its probabilities are a distribution."""
    at = command * COMMAND_CELLS
    count, least, most, negative = 0, 0.0, 0.0, False
    for update in range(p.commands[at + FIRST_UPDATE], p.commands[at + END_UPDATE]):
        weight = p.updates[2 * update] if p.updates[2 * update] >= 0 else run(m, ~p.updates[2 * update])
        if weight < 0:
            return int(weight)
        if m.terms[weight * TERM_CELLS + NUMERATOR] != 0:
            s.weights[2 * count], s.weights[2 * count + 1] = update, weight
            count += 1
            is_interval = m.terms[weight * TERM_CELLS + OP] == INTERVAL
            least += m.nearest[m.terms[weight * TERM_CELLS + LEFT] if is_interval else weight]
            most += m.nearest[weight]
            negative = negative or m.terms[weight * TERM_CELLS + NUMERATOR] < 0
    if negative or not (least - 1 <= ROW_TOLERANCE and 1 - most <= ROW_TOLERANCE):
        s.counts[CULPRIT], s.counts[CULPRIT_COUNT] = command, count
        return BAD_DISTRIBUTION
    return count


def _merge(m: Machine, s: Search, out: Output, begin: int, end: int, first: int) -> int:
    """Hash a choice's successors, add up the weights of repeated ones, and give the new end of its branches."""
    stamp = s.counts[STAMP]  # what earlier choices left in `seen` is below this
    s.counts[STAMP] += end - begin
    last = 63
    while last < 2 * (end - begin) - 1:
        last = 2 * last + 1
    kept = begin
    for b in range(begin, end):
        key = _hash(out.successors, b - first, m.words)
        prefetch(s.slots, key & s.last_slot)
        twin = kept
        if end - begin > 1:
            slot = key & last
            while twin == kept and out.seen[slot] >= stamp:
                if _same(out.successors, begin + out.seen[slot] - stamp - first, out.successors, b - first, m.words):
                    twin = begin + out.seen[slot] - stamp
                slot = (slot + 1) & last
            if twin == kept:
                out.seen[slot] = stamp + kept - begin
        weight = out.weight[b] if twin == kept else _combine(m, PLUS, out.weight[twin], out.weight[b])
        if weight < 0:
            return int(weight)
        out.weight[twin] = weight
        if twin == kept:
            for k in range(m.words):
                out.successors[(kept - first) * m.words + k] = out.successors[(b - first) * m.words + k]
            out.hashes[kept - first] = key
            kept += 1
    return kept
