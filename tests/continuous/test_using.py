"""A continuous shield's answers, controllers, files, pictures and commands."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from small_systems import anywhere, boxed, cart, creep, plain, planned, thrust

import verishield as vs

SAMPLE = Path(__file__).with_name("slow-v1.shield")


def test_batches_agree_with_single_states_also_on_edges_and_off_the_grid():
    shield = plain()
    edges = np.array([(x, v) for x in shield.edges[0][::17] for v in shield.edges[1][::11]])
    odd = [[np.nan, 0], [5, np.inf], [-1, 0], [10.001, 0], [10, -1]]
    states = np.r_[anywhere(shield.system, 100), edges, np.nextafter(edges, -np.inf), odd]
    for batch in states, states.astype(np.float32):
        allowed = [shield.allowed(state) for state in batch]
        assert shield.covers(batch).tolist() == list(map(bool, allowed))
        assert shield.masks(batch).tolist() == [[a in own or not own for a in (-1, 0, 1)] for own in allowed]
    assert shield.covers(np.array(odd)).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_other_libraries_give_the_same(library):
    module, shield, states = pytest.importorskip(library), plain(), anywhere(plain().system, 300).astype(np.float32)
    given, masks = (
        (module.as_tensor(states), shield.masks)
        if library == "torch"
        else (module.numpy.asarray(states), module.jit(shield.masks))
    )
    assert type(masks(given)) is type(given)
    assert np.array_equal(masks(given), shield.masks(states))
    if library == "torch":
        assert np.array_equal(planned().covers(given / 3), planned().covers(states / 3))
    else:
        with pytest.raises(vs.InputError, match="float64"):
            planned().covers(given)


def test_look_ahead_needs_its_memory_and_covers_more_than_its_cells():
    shield = planned()
    for ask in lambda: shield.allowed((0, 0)), lambda: shield.masks(np.zeros((1, 2))), lambda: shield.why((0, 0), 1):
        with pytest.raises(vs.InputError, match="has memory"):
            ask()
    assert shield.allowed((0, 0), plan=()) == (-1, 1)
    assert shield.covers(anywhere(shield.system, 2000)).mean() > 1.1 * shield.share


def test_look_ahead_is_never_stuck_and_notices_a_step_that_the_model_lacks():
    controller, states = planned().controller(), anywhere(planned().system, 100)
    memory = controller.start(states := states[controller.covers(states)])
    for _ in range(300):
        actions = controller.replace(memory, (states[:, 0] > 0).astype(int))
        states = np.array([creep(state, 2 * action - 1) for state, action in zip(states, actions, strict=True)])
        memory = controller.step(memory, actions, states)
        assert memory.guaranteed.all()
    assert 1.9 < np.abs(states).max() <= 2
    assert not controller.step(memory, controller.safest(memory), states * 0.9).guaranteed.any()


def test_a_safe_action_of_a_box_is_kept_and_any_other_moves_no_further_than_it_must():
    shield, moved = boxed(), 0
    states = anywhere(shield.system, 1500)
    for state in states[shield.covers(states) & ~shield.masks(states).all(axis=1)][:25]:
        tried = np.linspace(-1, 1, 201)
        safe = tried[shield.covers(np.array([thrust(state, [u]) for u in tried]))]
        for wanted in -1, 0.37, 1:
            (found,) = shield.nearest(state, [wanted])
            assert shield.covers(np.array([thrust(state, [found])]))[0]
            assert abs(found - wanted) <= np.abs(safe - wanted).min() + 0.011
            assert (found == wanted) == (shield.why(state, [wanted]) is None)
            moved += found != wanted
    assert moved > 10
    assert shield.nearest((9.99, 3), [0]) is None


def test_why_names_the_cause():
    shield = plain()
    assert shield.why("x=5,v=0", 1) is None
    state = next(s for s in anywhere(shield.system, 500) if shield.allowed(s) == (-1,) and s[0] > 6)
    assert "not all in the shield's region" in str(shield.why(state, 1))
    assert "can leave the bounds of x" in str(shield.why((9.99, 2)))
    assert "outside the shield's region. It may already be unsafe" in str(shield.why((0.5, 0)))
    with pytest.raises(vs.InputError, match="no action 7"):
        shield.why((5, 0), 7)
    with pytest.raises(vs.InputError, match="a number for each of x, v"):
        shield.allowed({"x": 1})


@pytest.mark.parametrize("make", [plain, planned, boxed])
def test_a_file_and_a_pickle_hold_everything(make, tmp_path):
    shield, states = make(), anywhere(make().system, 200)
    shield.save(path := tmp_path / "s.shield")
    assert vs.verify(path).holds
    assert not vs.load_shield(path).verified
    for twin in vs.load_shield(path), vs.load_shield(path, shield.system), pickle.loads(pickle.dumps(shield)):
        assert (twin.fingerprint, twin.action_names) == (shield.fingerprint, shield.action_names)
        assert np.array_equal(twin.covers(states), shield.covers(states))
    with pytest.raises(vs.InputError, match="made for another system"):
        vs.load_shield(path, cart(unsafe="x<=2"))
    with pytest.raises(vs.InputError, match="use .shield"):  # noqa: RUF043
        shield.save(tmp_path / "s.csv")


def test_a_stored_sample_opens():
    shield = vs.load_shield(SAMPLE)
    assert (vs.verify(SAMPLE).holds, shield.has_memory, shield.allowed((0, 0), plan=())) == (True, True, (-1, 1))


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h["system"]["step"][3][0].__setitem__(1, 10**6),
        lambda h: h["system"]["step"][3][0].__setitem__(0, 99),
        lambda h: h["system"]["step"][3].pop(),
        lambda h: h["system"]["step"][4].__setitem__(1, 1),
        lambda h: h["system"]["variables"].pop(),
        lambda h: h["system"]["step"][2][0].reverse() or h["system"]["step"][2][0].__setitem__(0, 9.0),
        lambda h: h["plans"][0].__setitem__(0, 2),
        lambda h: h["plans"][0].pop(),
        lambda h: h["system"].__setitem__("periodic", [[5, True]]),
    ],
)
def test_a_damaged_file_is_refused_before_any_kernel_sees_it(change, tmp_path):
    with zipfile.ZipFile(SAMPLE) as source, zipfile.ZipFile(tmp_path / "s.shield", "w") as target:
        change(header := json.loads(source.read("header.json")))
        for name in source.namelist():
            target.writestr(name, json.dumps(header) if name == "header.json" else source.read(name))
    with pytest.raises(vs.InputError, match="damaged"):
        vs.verify(tmp_path / "s.shield")


def test_theorem_1_stands_beside_the_simulation():
    result = vs.compare(plain().system, plain(), betas=[0, 0.99, 1], horizon=60, episodes=60)
    assert [row.theorem_bound for row in result.rows] == pytest.approx([0, 0.99**60, 1])
    assert result.rows[0].empirical < 0.7 < result.rows[1].empirical <= result.rows[2].empirical == 1
    assert (result.rows[0].replaced, result.contradicted) == (0, [])
    without_starts = vs.compare(boxed().system, boxed(), betas=[0, 1], episodes=20)
    assert without_starts.rows[0].empirical < without_starts.rows[1].empirical == 1


def test_pictures_show_the_masks_and_keep_names_as_text():
    def step(state, action):
        return [0.5 * x + 0.6 * (action == "<b>$go$") for x in state]

    bounds = dict.fromkeys(["<i>", "$x$", "z"], (0, 1))
    shield = vs.synthesise(vs.from_dynamics(step, bounds=bounds, actions=["<b>$go$", "<u>stay"]), cells=10)
    figure = shield.plot(axes=["z", "<i>"], at={"$x$": 0.1})
    pixels, legend = figure.axes[0].images[0].get_array(), figure.legends[0]
    colours = {
        text.get_text(): patch.get_facecolor() for text, patch in zip(legend.texts, legend.legend_handles, strict=True)
    }
    assert (tuple(pixels[5, 5]), tuple(pixels[5, -5])) == (colours["every action"], colours["only <u>stay"])
    page = vs.report(shield.system, shield, episodes=3)
    assert (page.verdict, page.html.count('class="slice"'), "<u>" in page.html, "<i>" in page.html) == (
        "holds",
        3,
        False,
        False,
    )


def test_the_commands(cli, tmp_path):
    path, car = tmp_path / "car.shield", ("gym:MountainCar-v0", "--unsafe", "position<=-1.1")
    made = cli("shield", *car, "--cells", "300x300", "-o", path, "--why", "position=-0.5,velocity=0", "--json")
    assert (made.status, made.json["verified"], made.json["cells"], made.json["kind"]) == (
        0,
        True,
        [300, 301],
        "continuous",
    )
    assert [why["allowed"] for why in made.json["why"]] == [True] * 3
    assert [cli("verify", *given).status for given in ([path], [*car, path], [*car[:2], "position<=-1", path])] == [
        0,
        0,
        2,
    ]
    assert cli("compare", path, "--episodes", 3, "--beta", "1", "--json").json["rows"][0]["empirical"] == 1
    assert cli("report", path, "-o", tmp_path / "car.html", "--episodes", 2).status == 0
    missed = cli("shield", *car, "--cells", 3)
    assert (missed.status, "THIS SHIELD MISSES THE STARTS" in missed.out) == (1, True)
    assert "No shield found" in vs.report(vs.load(path), cells=3).html
    for command in (
        ["risk"],
        ["info"],
        ["audit"],
        ["convert", tmp_path / "x.drn"],
        ["shield", "--epsilon", 0.1],
        ["shield", "--spec", "G true"],
    ):
        assert cli(command[0], path, *command[1:]).status == 2
    assert "a condition on position, velocity" in cli("shield", car[0]).err
    assert "cells are for a continuous system" in cli("shield", "gym:FrozenLake-v1", "--cells", 3).err
