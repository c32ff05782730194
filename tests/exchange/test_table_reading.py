"""Delimited text, through Python's csv module and through pyarrow, and Parquet as other programs write it."""

import csv
import os
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from known_models import ROOT

import verishield as vs
from verishield.io import regular, tables
from verishield.io.tables import read_table, write_table

NAMES = ["x", "é", "long name 1", "", "p,q;|\t", 'say "hi"', "\ufeffz"]
ENDINGS = ["\n", "\r\n", "\r"]


@pytest.fixture(params=["csv", "pyarrow"])
def splitter(request, monkeypatch):
    """What pyarrow made of each file. It is offered even the smallest, in many blocks, or else none."""
    results, read_rows = [], regular.read_rows
    monkeypatch.setattr(regular, "read_rows", lambda *given: results.append(read_rows(*given)) or results[-1])
    if request.param == "pyarrow":
        monkeypatch.setattr(tables, "LARGE", 0)
        monkeypatch.setattr(regular, "BLOCK", 16)
    return results


def messy(draw):
    """A file that is written from known rows, and the line and the outer cells of each."""
    separator, tidy = draw.choice(",;\t|"), draw.random() < 0.6
    ending = draw.choice(ENDINGS)
    text, rows = f"A title{ending}" * draw.randrange(3) + separator.join("abc") + ending, []
    for _ in range(draw.randrange(1, 8)):
        width = draw.choice([0, 3, 3, 3] if tidy else range(4))
        cells = draw.choices(NAMES if tidy else [*NAMES, f"r{ending}s"], k=width)
        if any(cells):
            padded = [*cells, "", ""]
            rows.append((text.count(ending) + 1, padded[0], padded[2]))
        spelled = [spell(draw, cell, tidy) for cell in cells] + [""] * (0 if tidy else draw.randrange(3))
        text += separator.join(spelled) + ending
    return text.removesuffix(draw.choice([ending, ""])), [(line, a.strip(), c.strip()) for line, a, c in rows]


def spell(draw, cell, tidy):
    if set(cell) & set(',"\r\n') or draw.random() < 0.3:
        return " " * (0 if tidy else draw.randrange(2)) + '"' + cell.replace('"', '""') + '"'
    return " " * draw.randrange(2) + cell + " " * draw.randrange(2)


def outcome(path):
    try:
        table = read_table(path, ["a", "c"])
    except vs.InputError as error:
        return str(error)
    cells = [[column.values[code] for code in column.codes] for column in table.columns.values()]
    assert [column.values for column in table.columns.values()] == [list(dict.fromkeys(c)) for c in cells]
    return list(zip(table.records, *cells, strict=True))


def test_rows_come_back_with_their_lines(write, splitter):
    draw = random.Random(0)
    for _ in range(300):
        text, rows = messy(draw)
        assert outcome(write("t.csv", text)) == rows
    assert not splitter or 150 < sum(map(bool, splitter)) < 250


def test_a_damaged_file_means_the_same_whatever_its_size(write, monkeypatch):
    monkeypatch.setattr(regular, "BLOCK", 16)
    draw, refused = random.Random(1), 0
    for _ in range(600):
        text = messy(draw)[0]
        at = draw.randrange(text.index("c") + 2, len(text) + 2)
        path = write("t.csv", text[:at] + draw.choice(['"', '""', " ", ",", "\n", "\r", ""]) + text[at + 1 :])
        monkeypatch.setattr(tables, "LARGE", 10**6)
        small = outcome(path)
        monkeypatch.setattr(tables, "LARGE", 0)
        assert outcome(path) == small
        refused += isinstance(small, str)
    assert 100 < refused < 500


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2,3,4", "more cells than the header's 3"),
        ('1,"2,3,', "the file ends inside a cell"),
        ('1,"2"x,3,', "there is text after a closing quote"),
        (",note,,", "column a: the cell is empty"),
    ],
)
@pytest.mark.parametrize("above", ["1,2,3,\n", '1,"2\n2",3,'])
@pytest.mark.usefixtures("splitter")
def test_an_error_names_the_physical_line(write, ending, above, row, cause):
    path = write("t.csv", f"Title\na,b,c,\n,,,\n{above}\n{row}\n1,2,3,\n".replace("\n", ending))
    with pytest.raises(vs.InputError, match=f"t.csv:6: {cause}"):
        read_table(path, ["a", "c"]).names("a")


@pytest.mark.usefixtures("splitter")
def test_an_ignored_column_may_hold_anything(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b"a,b\n1,caf\xe9\n2," + b"x" * 200_000)
    assert read_table(path, ["a"]).names("a") == ["1", "2"]
    assert csv.field_size_limit() < 200_000
    with pytest.raises(vs.InputError, match="not UTF-8"):
        read_table(path, ["b"])


@pytest.mark.usefixtures("splitter")
def test_rows_count_against_the_memory_limit(write):
    path = write("t.csv", "\n".join(["a", *map(str, range(2000))]))
    with pytest.raises(vs.UndecidedError, match="rows would need"):
        read_table(path, ["a"], limits=vs.Limits(memory=100_000))


def test_a_nul_among_long_cells_hides_no_quote(write, monkeypatch):
    monkeypatch.setattr(tables, "LARGE", 0)
    names = [*["a rather long name"] * 70_000, *(f'{"x" * i}\0"y and then some more' for i in range(1, 9))]
    text = "\n".join(["a", *('"' + name.replace('"', '""') + '"' for name in names)])
    assert read_table(write("t.csv", text), ["a"]).names("a") == names[-9:]


def test_many_rows_and_many_names(monkeypatch, write):
    monkeypatch.setattr(tables, "LARGE", 0)
    monkeypatch.setattr(regular, "BLOCK", 500_000)
    names = [f"{'state ' * (i % 2)}{i * 7919 % 90_001}" for i in range(200_000)]
    column = read_table(write("t.csv", "\n".join(["a", *names])), ["a"]).columns["a"]
    assert column.values == list(dict.fromkeys(names))
    assert [column.values[code] for code in column.codes.tolist()] == names


def test_long_decimals_stay_text_until_asked_for(write):
    odds = np.random.default_rng(0).random(300).tolist()
    rows = [f"a,{i},a,{p!r}\na,{i},pit,{1 - p!r}" for i, p in enumerate(odds)]
    mdp = vs.load(write("m.csv", "\n".join(["state,action,next_state,probability", *rows])), unsafe="pit", initial="a")
    assert len(mdp.weights.wide) > 100
    assert not any(isinstance(value, Fraction) for value in mdp.weights.wide.values())
    for i, p in enumerate(odds):
        assert mdp.successors("a", i)["a"] == Fraction(repr(p)) / (Fraction(repr(p)) + Fraction(repr(1 - p)))


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32()])
def test_parquet_with_typed_columns(tmp_path, kind):
    columns = {
        "State": pa.array([0, None, 0, 0], pa.int16()),
        "action": pa.array(["007", None, "007", "stay"]).dictionary_encode(),
        "next state": [0, None, 1, 0],
        "probability": pa.array([1 / 3, None, 2 / 3, 1], kind),
        "unsafe": [False, None, True, None],
        "notes": [[1], None, [], [2]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "m.parquet", row_group_size=2)
    mdp = vs.load(path, initial="0")
    assert mdp.successors("0", "007") == {"0": Fraction(1, 3), "<unsafe>": Fraction(2, 3)}
    pq.write_table(pa.table(columns | {"probability": pa.array([0.5, None, float("nan"), 1], kind)}), path)
    with pytest.raises(vs.InputError, match=r"m\.parquet: row 3: column probability: 'nan' is not a number"):
        vs.load(path, initial="0")


def test_an_accent_is_one_name_however_it_is_encoded(write):
    rows = "caf\u00e9,go,cafe\u0301,0.5\ncafe\u0301,go,pit,0.5"
    mdp = vs.load(write("m.csv", f"state,action,next_state,probability\n{rows}"), unsafe="pit", initial="cafe\u0301")
    assert mdp.successors("caf\u00e9", "go") == {"caf\u00e9": 0.5, "pit": 0.5}


def test_parquet_without_rows_or_with_an_empty_column(tmp_path):
    write_table(path := tmp_path / "t.parquet", ["a", "b"], [])
    assert len(read_table(path, ["a"])) == 0
    write_table(path, ["a", "b"], [("=x", None)])
    assert [column.values for column in read_table(path, ["a", "b"]).columns.values()] == [["=x"], [""]]


def test_a_small_model_imports_neither_pyarrow_nor_numba():
    examples = [str(ROOT / "examples" / name) for name in ("bridge.csv", "water_tank.prism")]
    code = f"import sys, verishield as vs; [vs.synthesise(vs.load(p)) for p in {examples}]; print(list(sys.modules))"
    environment = {name: value for name, value in os.environ.items() if name != "VERISHIELD_KERNELS"}
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env=environment)
    assert "pyarrow" not in modules.stdout
    assert "numba" not in modules.stdout
