"""The table reader against Python's csv module, and Parquet as other programs write it."""

import csv
import io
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
from verishield.io.tables import read_table, write_table


def by_the_csv_module(text):
    reader, rows, line = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True), [], 1
    for row in reader:
        cells = [cell.strip() for cell in [*row, "", "", ""]]
        if any(cells[3:]):
            raise csv.Error("overlong")
        if any(cells):
            rows.append((line, cells[0], cells[2]))
        line = reader.line_num + 1
    return rows[1:]


@pytest.mark.parametrize("kernels", ["python", "native"])
def test_cells_and_lines_are_those_of_the_csv_module(monkeypatch, write, kernels):
    monkeypatch.setenv("VERISHIELD_KERNELS", kernels)
    pieces = [
        "x",
        "é",
        "long name 1",
        "long name 2",
        " ",
        ",",
        ",",
        '"',
        '""',
        '"p,q"',
        '"r\r\ns"',
        "\n",
        "\n",
        "\r\n",
        "\r",
    ]
    draw, read = random.Random(0), 0
    for _ in range(600):
        path = write("t.csv", text := "a,b,c\n" + "".join(draw.choices(pieces, k=draw.randrange(14))))
        try:
            expected = by_the_csv_module(text)
        except csv.Error:
            with pytest.raises(vs.InputError):
                read_table(path, ["a", "c"])
            continue
        table, read = read_table(path, ["a", "c"]), read + 1
        cells = [[column.values[code] for code in column.codes] for column in table.columns.values()]
        assert list(zip(table.records, *cells, strict=True)) == expected
    assert 200 < read < 550


def test_many_rows_and_many_names(monkeypatch, write):
    monkeypatch.setenv("VERISHIELD_KERNELS", "native")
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


def test_only_parquet_imports_pyarrow():
    examples = [str(ROOT / "examples" / name) for name in ("bridge.csv", "water_tank.prism")]
    code = f"import sys, verishield as vs; [vs.synthesise(vs.load(p)) for p in {examples}]; print(list(sys.modules))"
    environment = {name: value for name, value in os.environ.items() if name != "VERISHIELD_KERNELS"}
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env=environment)
    assert "pyarrow" not in modules.stdout
    assert "numba" not in modules.stdout
