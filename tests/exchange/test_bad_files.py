"""Files as people write them, and files that are cut short, altered, deep or oversized."""

import gzip
import io
import json
import random
import subprocess
import sys
import tarfile
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from known_models import ROOT

import verishield as vs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DRN = """// by hand
@type: MDP
@parameters

@placeholders
$0 : 1/4
@reward_models
cost
@nr_states
3
@nr_choices
4
@model
state 0 [1] init "two words"
\taction a [2]
\t\t2 : $0
\t\t1 : 0.5
\t\t2 : 0.25
\taction b
\t\t0 : 1
\t\t1 : 0
state 1 unsafe
\taction __NOLABEL__
\t\t0 : 1
state 2 terminal
\taction a
\t\t1 : 1
"""
TRA = {
    "m.tra": "# Transitions (MDP)\n4 3 4\n1 0 0 1\n0 1 3 1 b\n0 0 2 .5 a\n0 0 1 5e-1 a\n".replace("4 3 4", "4 4 5")
    + "2 0 1 1 a\n",
    "m.lab": '0="init" 1="deadlock" 2="unsafe"\n0: 0\n1: 2\n',
    "m.sta": "(x,on)\n0:(0,false)\n1:(-1,true)\n2:(2,true)\n3:(3,true)\n",
    "m.srew": '# Reward structure "cost"\n# State rewards\n4 1\n0 1\n',
    "m.trew": "4 4 1\n0 0 2 2.5\n",
}


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n").replace("\t", "  ")])
def test_drn_by_hand(write, saved):
    mdp = vs.load(write("m.drn", saved(DRN)))
    assert (mdp.successors(0, "a"), mdp.successors(0, "b")) == ({1: 0.5, 2: 0.5}, {0: 1})
    assert mdp.rewards("cost")[:3].tolist() == [3, 3, 1]
    assert vs.synthesise(mdp).winning_region() == [0], "the label terminal must not hide the way on to state 1"
    assert vs.load(mdp.specification.source, unsafe='"two words" | s=2').unsafe.tolist() == [True, True, True]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1 : 0.5", "1 : 0.4", r":1[678]: state 0, action a: probabilities sum to 0\.9"),
        ("1 : 0.5", "1 : half", ":17: 'half' is not a number"),
        ("1 : 0.5", "3 : 0.5", ":17: expected a successor from 0 to 2"),
        ("1 : 0.5", "1 0.5", ":17: expected ':'"),
        ("1 : 0\n", "1 : -1e-400\n", ":21: .* is negative"),
        ("1 : 0.5", "1 : [0.5,0.4]", ":17: .* is empty"),
        ("state 2", "state 1", ":25: the states must be numbered in order"),
        ("state 1 unsafe", "state 1 {0} unsafe", "partially observable"),
        ("\taction __NOLABEL__\n\t\t0 : 1", "\t\t0 : 1\n\taction c\n\t\t0 : 1", "before the first action"),
        ("\t\t1 : 1\n", "", ":26: this action has no successors"),
        ("@parameters\n", "@parameters\np", "has the parameters p"),
        ("\n3\n", "\n4\n", "is it cut short"),
        (" unsafe", "", 'nothing is named unsafe.*"two words"'),
        (" init", "", "no state is initial"),
    ],
)
def test_drn_refused_with_the_line(write, old, new, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.load(write("m.drn", DRN.replace(old, new)))


def test_prism_s_files_by_hand(write):
    path, *_ = (write(name, text) for name, text in TRA.items())
    mdp = vs.load(path)
    assert list(mdp.successors((0, False), "a").values()) == [Fraction(1, 2)] * 2
    assert mdp.actions((3, True)) == ("<deadlock>",)
    assert sorted(mdp.rewards("cost")[:3]) == [1, 1, 3.5]
    assert vs.synthesise(mdp).allowed({"x": 0, "on": False}) == ("b",)
    with pytest.raises(vs.InputError, match="not by numbers"):
        vs.load(path, unsafe="2")
    assert vs.load(path, unsafe="on & x>0").unsafe.tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("m.tra", "4 4 5", "4 4 6", "not what the first line says"),
        ("m.tra", "4 4 5", "4 4 5 2", "a POMDP with its observations"),
        ("m.tra", "(MDP)", "(CTMC)", "only an MDP"),
        ("m.tra", "0 1 3", "0 2 3", ":4: the choices of a state"),
        ("m.tra", ".5 a", ".5 c", "two different actions"),
        ("m.lab", "1: 2", "1: 3", "m.lab:3: the label 3 is not declared"),
        ("m.sta", "(2,true)", "(2)", "m.sta:4: expected a whole number"),
        ("m.sta", "3:(3,true)\n", "", "cut short"),
        ("m.trew", "0 0 2", "0 0 3", "m.trew:2: the model has no such transition"),
    ],
)
def test_prism_s_files_refused(write, name, old, new, cause):
    path, *_ = (write(file, text.replace(old, new) if file == name else text) for file, text in TRA.items())
    with pytest.raises(vs.InputError, match=cause):
        vs.load(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"0": {"0": [[1, 0, 0, false]], "0": [[1, 1, 0, false]]}}', "repeated"),
        ('{"0": {"0": [[1, 7, 0, false]]}, "1": {}}', "successor 7 has no transitions"),
        ('{"0": {"0": [[NaN, 0, 0, false]]}, "1": {}}', "expected a list of"),
        ('{"0": {"0": [[1, 0, 0, "false"]]}, "1": {}}', "expected a list of"),
        ('{"P": {"0": {"0": [[1, 0, 0, false]]}}, "usafe": [0]}', "unknown key 'usafe'"),
    ],
)
def test_json_refused(write, text, cause):
    with pytest.raises(vs.InputError, match=cause):
        vs.load(write("m.json", text), unsafe="1", initial="0")


def test_a_tiny_json_number_is_an_edge(write):
    path = write("m.json", "[[[[1.0, 0, 0, false], [1e-400, 1, 0, true]], [[1, 0, 0, false]]], []]")
    assert vs.synthesise(vs.load(path, unsafe="1", initial="0")).allowed(0) == (1,)


@pytest.mark.parametrize("name", ["m.parquet", "m.json", "m.npz", "m.drn", "m.umb", "m.tra", "m.lab", "m.sta"])
def test_cut_short_or_altered(tmp_path, name):
    """A cut is refused unless nothing is lost. Text has no checksum, so an altered byte may give another model."""
    file, draw = tmp_path / name, random.Random(0)
    path = file.with_suffix(".tra") if file.suffix in (".lab", ".sta") else file
    vs.save(vs.load(ROOT / "examples" / ("water_tank.prism" if name == "m.sta" else "bridge.csv")), path)
    whole, expected, refused = file.read_bytes(), vs.load(path).fingerprint, 0
    for trial in range(120):
        at, cut = draw.randrange(len(whole)), trial % 2
        file.write_bytes(
            whole[:at] if cut else whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :]
        )
        try:
            found = vs.load(path).fingerprint
        except vs.InputError, vs.UndecidedError:
            refused += 1
        else:
            assert found == expected or not (cut or file.suffix in (".umb", ".npz"))
    assert refused > 60


def members_of(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def write_tar(path, members, padded=None):
    """The member `padded` has 4 GB of zeros, which gzip members that repeat can hold in 4 MB."""
    with path.open("wb") as stream:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = 1 << 32 if name == padded else len(data)
            header.type = tarfile.XHDTYPE if name == "header" else tarfile.REGTYPE
            stream.write(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT) + data + bytes(-len(data) % 512)))
            stream.write(gzip.compress(bytes(1 << 22)) * 1024 if name == padded else b"")
        stream.write(gzip.compress(bytes(1024)))
    return path


def test_umb_whose_parts_disagree(tmp_path):
    vs.save(vs.load(ROOT / "examples" / "bridge.csv"), path := tmp_path / "m.umb")
    members = members_of(path)
    assert vs.load(write_tar(path, dict(reversed(members.items())))).states > 3
    for name, data in members.items():
        for changed in [data[:-1], b"\xff" * len(data)] if "annotations" not in name else [data[:-1]]:
            with pytest.raises(vs.InputError):
                vs.load(write_tar(path, members | {name: changed}))
    del members["annotations/aps/unsafe/states/values.bin"]
    with pytest.raises(vs.InputError, match="lacks"):
        vs.load(write_tar(path, members))


CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2_000_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from verishield.cli.main import main
print(json.dumps({path: main(["info", path]) for path in sys.argv[1:]}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_deep_and_oversized_files_under_a_cap_on_memory_and_time(write, tmp_path):
    vs.save(vs.load(ROOT / "examples" / "bridge.csv"), tmp_path / "m.umb")
    members, deep = members_of(tmp_path / "m.umb"), "[" * 200_000
    index = json.loads(members["index.json"])
    index["transition-system"]["#branches"] = 10**15
    paths = [write_tar(tmp_path / "counts.umb", members | {"index.json": json.dumps(index).encode()})]
    paths += [write_tar(tmp_path / "deep.umb", members | {"index.json": deep.encode()})]
    for number, name in enumerate(["index.json", "branch-to-target.bin", "other.bin", "header"]):
        paths.append(write_tar(tmp_path / f"bomb{number}.umb", members | {name: b""}, name))
    paths += [write("deep.json", deep), write("deep.drn", f"// verishield {deep}\n{DRN}")]
    paths += [write("rewards.drn", DRN.replace("[1]", deep)), write("vast.drn", DRN.replace("\n3\n", f"\n{10**12}\n"))]
    paths += [write("vast.tra", f"{10**12} 1 1\n0 0 0 1\n"), write("storm.tra", "mdp\n0 0 2000000000 1\n")]
    paths += [write("quote.csv", 'state,action,next_state,probability\n"' + "a,b,c,1\n" * 10_000)]
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 9, 10**5)})
    with zipfile.ZipFile(tmp_path / "vast.npz", "w") as archive:
        archive.writestr("P.npy", header.getvalue())
    np.savez(tmp_path / "pickle.npz", P=np.array([{}]))
    paths += [tmp_path / "vast.npz", tmp_path / "pickle.npz"]
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, check=True)
    assert {path: status for path, status in json.loads(done.stdout).items() if status not in (2, 3)} == {}
    assert "internal error" not in done.stderr
    assert done.stderr.count("out of memory") <= 1, "only numpy's own request for the vast array meets the cap"


def test_an_archive_is_measured_before_it_is_unpacked(tmp_path):
    np.savez_compressed(tmp_path / "m.npz", P=np.zeros((500, 4, 500)))
    with pytest.raises(vs.UndecidedError, match="memory limit"):
        vs.load(tmp_path / "m.npz", unsafe="0", limits=vs.Limits(memory=10**6))


def test_umb_s_signed_and_padded_variables(tmp_path):
    """The values are packed here by hand, with fields of other widths than ours."""
    vs.save(vs.from_arrays(np.eye(2)[:, None], unsafe=[1]), path := tmp_path / "m.umb")
    members = members_of(path)
    fields = [{"name": "a", "type": {"type": "uint", "size": 8}, "offset": -128}, {"padding": 3}]
    fields += [{"name": "b", "type": {"type": "int", "size": 19}}, {"name": "c", "type": {"type": "bool", "size": 2}}]
    index = json.loads(members["index.json"]) | {"valuations": {"states": {"classes": [{"variables": fields}]}}}
    values = [(56, -16897, 2), (-128, 5, 0)]
    data = b"".join((a + 128 | b % 2**19 << 11 | c << 30).to_bytes(4, "little") for a, b, c in values)
    members |= {"index.json": json.dumps(index).encode(), "valuations/states/valuations.bin": data}
    names = vs.load(write_tar(path, members)).layout.states
    assert [names[0], names[1]] == [{"a": 56, "b": -16897, "c": True}, {"a": -128, "b": 5, "c": False}]
