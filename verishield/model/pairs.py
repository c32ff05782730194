"""Tables whose rows are state-action pairs, as shields and policies are."""

from collections.abc import Sequence

import numpy as np

from verishield.errors import InputError
from verishield.io.tables import Table, write_table
from verishield.model.arrays import Ints, Mask, find_in_rows, owners
from verishield.model.layout import Layout
from verishield.resources.files import StrPath


def read_choices(table: Table, layout: Layout) -> Ints:
    """Each row's choice, or -1 if its state is terminal or never reached, so that the row decides nothing."""
    try:
        found = layout.states.find_all(table.names("state"))
    except InputError:
        found = table.parse("state", layout.states.find)  # fails likewise, and names the line
    state = np.array([-1 if index is None else index for index in found], np.int64)[table.columns["state"].codes]
    indices = [layout.action_index.get(name, -1) for name in table.names("action")]
    action = np.array(indices, np.int64)[table.columns["action"].codes]
    choice = find_in_rows(layout.choice_start, layout.action, state, action)
    idle = (state < 0) | layout.terminal[state]
    if (wrong := (choice < 0) & ~idle).any():
        row, column = int(np.argmax(wrong)), table.columns["action"]
        try:
            layout.choice_index(int(state[row]), column.values[column.codes[row]])
        except InputError as error:
            raise InputError(f"{table.place(row)}: {error}") from None
    return np.where(idle, -1, choice)


def write_choices(path: StrPath, layout: Layout, chosen: Mask, columns: Sequence[tuple[str, Ints]] = ()) -> None:
    """A row for each chosen choice of a state that is not terminal, with further columns indexed by choice."""
    state_of = owners(layout.choice_start)
    choices = np.flatnonzero(chosen & ~layout.terminal[state_of])
    actions = np.array([str(name) for name in layout.actions], object)
    blocks = (choices[first : first + (1 << 16)] for first in range(0, len(choices), 1 << 16))
    cells = (
        [layout.states.texts(state_of[b]), actions[layout.action[b]], *(values[b].tolist() for _, values in columns)]
        for b in blocks
    )
    header = ["state", "action", *(name for name, _ in columns)]
    write_table(path, header, (row for block in cells for row in zip(*block, strict=True)))
