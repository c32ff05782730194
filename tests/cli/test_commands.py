"""`info`, `shield`, `verify` and `compare`: exit statuses, JSON, and output files."""

import pytest
from known_models import EDGE, ROOT

BRIDGE, ROVER = ROOT / "examples" / "bridge.csv", ROOT / "examples" / "rover.prism"
COUNTS = {"states", "choices", "transitions"}


@pytest.mark.parametrize(
    ("arguments", "status", "keys"),
    [
        (["info", ROVER, "--const", "N=2"], 0, COUNTS),
        (["shield", BRIDGE], 0, COUNTS | {"winning_states", "initial_winning", "engine", "verified", "best_goal"}),
        (["shield", EDGE / "leak_tiny.prism"], 1, {"initial_winning", "counterexample"}),
        (["shield", ROVER, "--const", "N=2", "--why", "x=1,charge=2"], 0, {"why"}),
        (["verify", BRIDGE], 1, {"holds", "counterexample"}),
        (["compare", BRIDGE, "--episodes", "1e2", "--target", "0.99"], 0, {"alpha", "sigma", "over", "rows"}),
    ],
)
def test_status_and_json(cli, arguments, status, keys):
    as_json, as_text = cli(*arguments, "--json"), cli(*arguments)
    assert (as_json.status, as_text.status, as_json.err) == (status, status, "")
    assert keys <= as_json.json.keys()
    assert "states" in as_text.out


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["shield", "missing.prism"], 2, "cannot read"),
        (["shield", ROOT / "examples"], 2, "cannot read"),
        (["shield", "gym:Nowhere-v0"], 2, "Nowhere"),
        (["shield", "gym:FrozenLake-v1", "--const", "wind=1"], 2, "wind"),
        (["shield", ROVER], 2, "undefined constant N"),
        (["shield", ROVER, "--const", "N"], 2, "NAME=VALUE"),
        (["shield", ROVER, "--const", "N=2,N=3"], 2, "set twice"),
        (["shield", BRIDGE, "--unsafe", "camp", "--unsafe", "ridge"], 2, "given twice"),
        (["shield", BRIDGE, "--why", "moon"], 2, "unknown state"),
        (["shield", BRIDGE, "--engine", "magic"], 2, "magic"),
        (["shield", BRIDGE, "--time-limit", "nan"], 2, "time limit"),
        (["shield", BRIDGE, "--max-states", "inf"], 2, "max-states"),
        (["verify", BRIDGE, ROVER], 2, "not a shield file"),
        (["compare", BRIDGE, "--beta", "0,,1"], 2, "beta"),
        (["compare", BRIDGE, "--plot", "x.doc"], 2, "image format"),
        (["compare", BRIDGE, "--policy", "best"], 2, "best"),
        (["shield", ROVER, "--const", "N=9", "--engine", "graph", "--max-states", "50"], 3, "limit of 50 states"),
        (["shield", ROVER, "--const", "N=9", "--engine", "graph", "--max-memory", "1K"], 3, "memory limit"),
        (["shield", BRIDGE, "--engine", "smt", "--time-limit", "1e-9"], 3, "time limit"),
        (["compare", BRIDGE, "--horizon", "1e12"], 3, "limit"),
    ],
)
def test_refusals(cli, arguments, status, cause):
    run = cli(*arguments, "--json")
    assert (run.status, list(run.json)) == (status, ["error"])
    assert cause in run.err
    assert "internal error" not in run.err


@pytest.mark.parametrize("name", ["m.prism", "m.csv"])
@pytest.mark.parametrize("data", [b"", bytes(range(256)) * 9, "state,action".encode("utf-16"), b"x" * 300_000])
def test_a_file_of_rubbish_is_bad_input(cli, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    run = cli("info", tmp_path / name)
    assert (run.status, name in run.err, len(run.err) < 1000) == (2, True, True)


def test_an_oversized_program_is_refused_unread(cli, tmp_path):
    with (tmp_path / "m.prism").open("wb") as stream:
        stream.truncate(200_000_000)
    assert cli("info", tmp_path / "m.prism").status == 3


def test_what_must_be_said_is_said(cli):
    assert "CUTS OFF THE GOAL" in cli("shield", "gym:FrozenLake-v1").out
    assert "NO SHIELD EXISTS" in cli("shield", EDGE / "leak_tiny.prism").out
    assert "vacuous" in cli("shield", ROVER, "--const", "N=2", "--unsafe", "x>N", "--only-unsafe").err
    assert cli("shield", BRIDGE, "--no-check", "--json").json["verified"] is False


def test_names_cannot_steer_the_terminal(cli, write):
    run = cli("shield", write("m.csv", BRIDGE.read_text().replace("rapids", "\x1b[2J")), "--why", "camp")
    assert "\\x1b[2J" in run.out
    assert "\x1b" not in run.out


@pytest.mark.parametrize("name", ["out.shield", "out.csv"])
def test_a_failure_leaves_the_old_output_whole(cli, write, name, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    output = write(name, "old")
    assert cli("shield", EDGE / "bad_sum_below_one.prism", "-o", output).status == 2
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert "No space left" in cli("shield", BRIDGE, "-o", output).err
    assert (output.read_text(), list(output.parent.iterdir())) == ("old", [output])
    assert (cli("shield", BRIDGE, "-o", output).status, cli("verify", BRIDGE, output).status) == (0, 0)


def test_an_input_is_never_the_output(cli, write):
    model = write("m.csv", BRIDGE.read_text())
    assert (cli("shield", model, "-o", model).status, model.read_text()) == (2, BRIDGE.read_text())


def test_the_plot_is_written(cli, tmp_path):
    assert cli("compare", BRIDGE, "--beta", "0.5", "--episodes", 10, "--plot", tmp_path / "p.svg").status == 0
    assert "worst case" in (tmp_path / "p.svg").read_text()
