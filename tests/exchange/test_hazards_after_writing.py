"""A written model takes no hazard that it can no longer place, and is always readable."""

import pytest
from known_models import ROOT

import verishield as vs

PARK = """state,action,next_state,probability,terminal,initial,unsafe
home,wait,home,1,0,1,0
home,drive,ice,1,0,0,0
home,park,ice,1,1,0,0
ice,back,home,1,0,0,0
"""


@pytest.mark.parametrize("suffix", ["csv", "json", "npz", "drn", "umb", "tra"])
def test_a_state_in_which_some_episodes_end_cannot_be_made_unsafe_afterwards(write, tmp_path, suffix):
    source, path = write("park.csv", PARK), tmp_path / f"out.{suffix}"
    vs.save(vs.load(source), path)
    with pytest.raises(vs.InputError, match="does not say in which state they end"):
        vs.load(path, unsafe="ice")
    vs.save(vs.load(source, unsafe="ice"), path)
    assert vs.synthesise(vs.load(path, unsafe="ice")).allowed("home") == ("wait",)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "drn", "umb", "tra"])
def test_an_action_that_always_failed_is_written_with_an_interval_up_to_1(tmp_path, suffix):
    log = {"state": [0, 0], "action": [0, 1], "next_state": [0, 1], "unsafe": [0, 1], "count": [9000, 100]}
    mdp = vs.learn(log, initial=0)
    vs.save(mdp, path := tmp_path / f"learned.{suffix}")
    assert vs.risk(vs.load(path), 5).upper == pytest.approx(vs.risk(mdp, 5).upper)


def test_such_an_npz_file_of_version_1_opens():
    mdp = vs.load(ROOT / "tests/exchange/version1/always_failed.npz")
    assert [high for _, high in mdp.successor_intervals(0, 1).values()] == [1]


@pytest.mark.parametrize(
    ("heading", "cell"), [("next_unsafe", "1"), ("unsafe (0/1)", "1"), ("state_labels", '"unsafe, wet"')]
)
def test_a_mark_that_is_nearly_unsafe_is_refused(write, heading, cell):
    table = f"state,action,next_state,probability,{heading}\na,go,b,1,\nb,go,c,1,{cell}\n"
    with pytest.raises(vs.InputError, match="unsafe"):
        vs.load(write("m.csv", table), unsafe="c", initial="a")


def test_a_bare_name_with_two_meanings_is_refused(write):
    program = 'module m crash : bool; x : [0..1]; [bump] true -> (crash\'=true); endmodule label "crash" = '
    with pytest.raises(vs.InputError, match=r'write "crash" or \(crash\)'):
        vs.load(write("m.prism", program + "crash & x=1;"), unsafe="crash")
    assert vs.load(write("m.prism", program + "crash;"), unsafe="crash").unsafe.any()


def test_a_logs_own_starts_are_held_to_those_of_the_support():
    log, lake = {"state": [6], "action": [1], "next_state": [10]}, vs.load("gym:FrozenLake-v1")
    with pytest.raises(vs.InputError, match="episodes start in 6, and those of the support only in 0"):
        vs.learn(log | {"initial": [1]}, support=lake)
    with pytest.warns(UserWarning, match="episodes start in 6"):
        assert vs.learn(log | {"episode": [1]}, support=lake).initial_states == [0]
