"""Other tools must see the values of variables that we mean."""

import json
import tarfile

import pytest
from known_models import ROOT

import verishield as vs

RANGES = [(1, 3), (0, 7), (-2, 3), (-4, -3), (-1, 0), (5, 5), (250, 257), (-(2**31) + 1, 2**31 - 1)]


@pytest.fixture
def program(write):
    """Each variable steps from the low end of its range to the high end."""
    declared = " ".join(f"v{i} : [{low}..{high}] init {low};" for i, (low, high) in enumerate(RANGES))
    moves = "&".join(f"(v{i}'={high})" for i, (_, high) in enumerate(RANGES))
    return vs.load(write("m.prism", f"module m {declared} b : bool; [] !b -> (b'=true)&{moves}; endmodule"), unsafe="b")


def test_values_are_stored_as_they_are(cli, tmp_path):
    assert cli("convert", ROOT / "tests" / "cases" / "offset.prism", tmp_path / "m.umb").status == 0
    with tarfile.open(tmp_path / "m.umb") as archive:
        (described,) = json.load(archive.extractfile("index.json"))["valuations"]["states"]["classes"]
        assert described["variables"] == [{"name": "x", "type": {"type": "uint", "size": 2}}, {"padding": 6}]
        assert list(archive.extractfile("valuations/states/valuations.bin").read()) == [1, 2, 3]


def test_we_read_them_back_with_their_ranges(program, tmp_path):
    vs.save(program, tmp_path / "m.umb")
    assert vs.load(tmp_path / "m.umb").layout.states.stored()[0] == program.layout.states.stored()[0]
    assert (vs.load(tmp_path / "m.umb").layout.states.words == program.layout.states.words).all()


def test_umbi_reads_them(program, tmp_path):
    umbi = pytest.importorskip("umbi")
    vs.save(program, tmp_path / "m.umb")
    theirs = umbi.umb.read(tmp_path / "m.umb").valuations["states"]
    assert theirs == [program.layout.states[0], program.layout.states[1]]


def test_storm_reads_them(program, tmp_path):
    stormpy = pytest.importorskip("stormpy")
    vs.save(program, tmp_path / "m.umb")
    theirs = stormpy.build_model_from_umb(tmp_path / "m.umb").state_valuations
    assert [json.loads(str(theirs.to_json(state))) for state in (0, 1)] == [program.layout.states[s] for s in (0, 1)]
