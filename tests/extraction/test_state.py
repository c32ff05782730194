"""What is left out of the state does not matter, what matters is found, and the environment is left as it was."""

import itertools
import pickle
import random
import threading
import time
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction as F
from functools import cache

import gymnasium
import numpy as np
import pytest
from toys import Toy, model

import verishield as vs

FUEL = {"left": 0}
CALLS = 0
TICKETS = itertools.count()


def walk(env, action):
    env.x = min(max(env.x + (1 if action else -1), 0), 3)
    return env.x == 3


def noting(note, start=None):
    def move(env, action):
        said = note(env, action)
        return {"cost": walk(env, action)} | (said if type(said) is dict else {})

    return move, start


def setting(**values):
    return lambda env: [setattr(env, name, deepcopy(value)) for name, value in values.items()]


@dataclass
class Meter:
    total: float = 0.0
    best: float = 0.0


def metered(env, action):
    env.meter.total += 0.1 * action
    env.meter.best = max(env.meter.best, env.meter.total)


def calling(env, action):
    global CALLS
    CALLS += 1


def counting(env, action):
    env.visits[env.x] += 1
    env.table[env.x] += 1
    env.stats["steps"] += 1


def keeping(env, action):
    env.log.append((env.t, env.x))
    if len(env.log) > 1000:
        env.log.pop(0)


def printing(env, action):
    print(f"step {env.t}")  # noqa: T201


IDLE = {
    "truncation": noting(lambda env, _: {"late": bool(env.t >= 50)}),
    "a penalty at the end": noting(lambda env, _: {"late": True, "reward": -5} if env.t >= 50 else {}),
    "a reward for haste": noting(lambda env, _: {"late": env.t >= 50, "reward": 1 - env.t / 50}),
    "totals in an object": noting(metered, setting(meter=Meter())),
    "a global": noting(calling),
    "counts": noting(counting, setting(visits=defaultdict(int), table=np.zeros(4), stats={"steps": 0})),
    "a log": noting(keeping, setting(log=[])),
    "printing": noting(printing),
    "a cache": noting(lambda env, a: setattr(env, "picture", np.full(9, env.np_random.normal(), object))),
    "the time": noting(lambda env, _: setattr(env, "took", time.time() - env.took), setting(took=0.0)),
    "a noisy reward": noting(lambda env, _: {"reward": float(env.np_random.beta(1, 2))}),
}


@pytest.mark.parametrize("name", IDLE)
def test_what_cannot_matter_is_left_out(name, capsys):
    mdp = model(*IDLE[name])
    assert [mdp.successors(x, 1) for x in range(3)] == [{1: 1}, {2: 1}, {3: 1}]
    assert (mdp.states, capsys.readouterr().out) == (4, "")


def first_harm(mdp):
    """The number of steps with action 0 up to the first unsafe one, in a model without chance."""
    (state,) = mdp.initial_states
    for step in range(1, 200):
        (state,) = mdp.successors(state, 0)
        if mdp.unsafe[mdp.layout.state_index(state)]:
            return step
    return None


def fuelled(env, _):
    FUEL["left"] -= 1
    return FUEL["left"] < 0


def closed_over():
    left = 0

    def start(_):
        nonlocal left
        left = 6

    def move(env, _):
        nonlocal left
        left -= 1
        return left < 0

    return move, start


class Tank:
    level = 0


def draining(env, _):
    Tank.level -= 1
    return Tank.level < 0


def popping(env, _):
    try:
        env.lives.pop()
    except IndexError:
        return True
    return False


def filling(env, _):
    if env.slots[-1] is not None:
        return True
    env.slots[env.slots.index(None)] = 1
    return False


def aliased(env):
    env.first = env.second = []


def viewed(env):
    env.whole = np.zeros(4)
    env.part = env.whole[2:]


def through_view(env, _):
    env.part += 1
    return env.whole[3] == 7


def late_attribute(env, _):
    env.x += 1
    if env.x == 60:
        env.broken = True
        return False
    return hasattr(env, "broken") and env.x > 60


def late_write(env, _):
    env.x += 1
    env.map[70][70] += env.x == 60
    return env.x > 60 and env.map[70][70] == 1


MATTER = {
    "a deadline": (lambda env, _: {"cost": env.t == 77, "late": env.t >= 100}, None, 77),
    "a deadline at the truncation": (lambda env, _: {"cost": env.t >= 60, "late": env.t >= 60}, None, 60),
    "a counter as text": (lambda env, _: {"cost": f"{env.t}" == "55", "late": env.t >= 60}, None, 55),
    "a counter as a float": (lambda env, _: {"cost": 50 < float(env.t) < 52, "late": env.t >= 60}, None, 51),
    "a counter in an array": (lambda env, _: {"cost": np.array([env.t])[0] == 45, "late": env.t >= 60}, None, 45),
    "a test of identity": (lambda env, _: (env.t > 70) is True, None, 71),
    "a global dict": (fuelled, lambda _: FUEL.update(left=6), 7),
    "a closure": (*closed_over(), 7),
    "a class": (draining, lambda _: setattr(Tank, "level", 6), 7),
    "an error": (popping, setting(lives=[1] * 60), 61),
    "a list with None": (filling, setting(slots=[None] * 6), 7),
    "an alias": (lambda env, _: env.first.append(1) or len(env.second) == 7, aliased, 7),
    "a view": (through_view, viewed, 7),
    "a full queue": (lambda env, _: env.q.append(1) or sum(env.q) == 7, setting(q=deque(maxlen=7)), 7),
    "a new attribute": (late_attribute, lambda env: hasattr(env, "broken") and delattr(env, "broken"), 61),
    "a large constant": (late_write, lambda env: env.map[70].__setitem__(70, 0), 61),
}


@pytest.mark.parametrize("name", MATTER)
def test_what_matters_is_found(name):
    move, start, step = MATTER[name]
    large = {"map": [[0] * 80 for _ in range(80)]} if move is late_write else {}
    assert first_harm(model(move, start, 1, **large)) == step


@pytest.mark.parametrize("outer", [False, True])
def test_only_the_phase_of_a_counter_is_kept(outer):
    def move(env, action):
        return {"cost": action == 0 and env.t % 7 == 3, "late": not outer and env.t >= 365}

    env = gymnasium.wrappers.TimeLimit(Toy(move), 365) if outer else Toy(move)
    shield = vs.synthesise(mdp := vs.from_env(env, unsafe="cost"))
    assert [shield.allowed(phase) for phase in range(7)] == [(1,) if phase == 2 else (0, 1) for phase in range(7)]
    assert mdp.states == 8


def test_truncation_is_not_an_ending():
    def move(env, _):
        env.x += 1
        return {"cost": env.x == 9, "late": env.t >= 5}

    assert first_harm(model(move, None, 1)) == 9


def test_everything_is_left_as_it_was():
    def move(env, action):
        env.log.append(random.random() < 0.5 and np.random.rand() < 0.5 and env.own.random() < 0.5)
        calling(env, action)
        return walk(env, env.action_space.sample())

    def seen():
        states = random.getstate(), np.random.get_state(), env.np_random, env.action_space.np_random, CALLS
        return pickle.dumps([states, [item for item in vars(core).items() if not callable(item[1])]]), [
            {name: id(value) for name, value in own.items()} for own in (vars(env), vars(Toy), globals(), vars(random))
        ]

    env = gymnasium.wrappers.TimeLimit(core := Toy(move, own=random.Random(1), log=[], render_mode="ansi"), 9)
    env.reset(seed=1), env.step(1)
    before = seen()
    assert vs.from_env(env, unsafe="cost").successors(0, 0) == {0: F(1, 2), 1: F(1, 2)}
    assert seen() == before
    with pytest.raises(vs.UndecidedError):
        vs.from_env(env, unsafe="cost", limits=vs.Limits(states=2))
    assert seen() == before


def test_other_threads_keep_their_generators():
    drawn, inside, done = [], threading.Event(), threading.Event()

    def other():
        inside.wait(30)
        drawn.append((np.random.default_rng().random(), time.time()))
        done.set()

    (thread := threading.Thread(target=other)).start()
    from verishield.resources import progress

    with progress.listening(lambda *_: inside.set() or done.wait(30)):
        model(lambda env, _: setattr(env, "x", env.x + 1) or env.x > 99, None, 1)
    thread.join()
    assert list(map(type, drawn[0])) == [float, float]


def gaussian(env, _):
    env.x += env.np_random.normal()
    return env.x > 3


def remembering(env):
    env.x = env.turn = 1 - env.turn


class Biased(random.Random):
    def random(self):
        return super().random() ** 2


REFUSED = {
    r"test_state.py:\d+ \(env.x \+= env.np_random.normal\(\)\) draws a Gaussian": (gaussian, {}),
    "x takes over 20,000 values": (lambda env, a: setattr(env, "x", env.x + 2 * a - 1) or env.x % 5 == -1, {}),
    "log grows past": (lambda env, a: env.log.append("a") or "b" in "".join(env.log), {"log": []}),
    "attribute turns holds a itertools.cycle": (lambda env, _: next(env.turns), {"turns": itertools.cycle([0, 0, 1])}),
    "no stand-in": (lambda env, _: env.own.random() < 1e-9, {"own": Biased()}),
    "no stand-in could": (lambda env, _: env.pair[0].random() < 1e-9, {"pair": (np.random.default_rng(),)}),
    "from the system": (lambda env, _: __import__("os").urandom(3) == b"abc", {}),
    "seeds a generator": (lambda env, _: random.seed(1) or random.random() < 0.5, {}),
    "seeds itself": (lambda e, _: e.own.random() < 0.5, {"start": lambda e: setattr(e, "own", random.Random(1))}),
    "reads the time": (lambda env, _: time.time() % 2 < 1e-9, {}),
    "over 1,000,000 ways": (lambda env, _: env.np_random.integers(10**9) == 0, {}),
    "for ever": (lambda env, action: spin(env, action), {}),
    "depends on the episodes before": (walk, {"start": remembering, "turn": 0}),
    "raised ZeroDivisionError": (lambda env, a: walk(env, a) and 1 // 0, {}),
}


def spin(env, action):
    env.x += action
    while env.x > 50 and random.randrange(2) < 2:
        continue
    return env.x > 99


@pytest.mark.parametrize("words", REFUSED)
def test_what_has_no_exact_model_is_refused_with_its_cause(words):
    move, more = REFUSED[words]
    with pytest.raises(vs.InputError, match=words):
        model(move, **more)


def test_a_draw_of_torch_is_not_taken_for_determinism():
    torch = pytest.importorskip("torch")
    with pytest.raises(vs.InputError, match="no stand-in"):
        model(lambda env, _: torch.rand(1).item() < 1e-12)


def test_a_foreign_attribute_that_no_step_reads_is_no_obstacle():
    assert model(walk, window=itertools.count()).states == 4
    assert model(lambda env, action: walk(env, action) or (env.x > 9 and next(TICKETS))).states == 4


def test_state_is_tested_and_named():
    def move(env, action):
        env.wear = min(env.wear + action, 30)
        return walk(env, action) or (env.wear == 30 and env.fragile)

    options = {"state": lambda env: env.x}
    merged = model(move, setting(wear=0), fragile=False, options=options)
    assert merged.states == 4
    assert "state= gives one state" in str(vs.synthesise(merged).guarantee)
    with pytest.raises(
        vs.InputError, match=r"two snapshots that differ: \(wear=\d+, x=\d\), and \(wear=(29|30), x=\d\)"
    ):
        model(move, setting(wear=0), fragile=True, options=options)


def test_the_time_limit_names_the_attribute_with_most_values():
    with pytest.raises(vs.UndecidedError, match=r"x has [\d,]+ values.*time limit"):
        model(REFUSED["x takes over 20,000 values"][0], options={"time_limit": 1, "limits": vs.Limits(values=10**9)})


@pytest.mark.parametrize(
    ("text", "words"),
    [("cots>0", "names cots, which no step's info has"), ("cost.real", "give vs.when"), ("cost>", "not an expression")],
)
def test_a_hazard_that_means_nothing_is_refused(text, words):
    with pytest.raises(vs.InputError, match=words):
        vs.from_env(Toy(walk), unsafe=text)


@pytest.mark.parametrize("text", ["cost", "cost=true & !terminated", "cost != 0 or reward > 0", "2*cost-1>=1 | false"])
def test_both_notations_are_read(text):
    assert vs.from_env(Toy(walk), unsafe=text).unsafe.tolist() == [False, False, False, True]


def test_an_action_that_raises_is_left_out_only_if_the_environment_masks_it():
    class Strict(Toy):
        def action_masks(self):
            return [self.x > 0, True]

    def move(env, action):
        if env.x == 0 == action:
            raise ValueError("illegal")
        return walk(env, action)

    assert vs.from_env(Strict(move), unsafe="cost").actions(0) == (1,)
    with pytest.raises(vs.InputError, match="raised ValueError: illegal"):
        model(move)


IDLE_MODE, ARMED = object(), object()


class Room:
    pass


def arming(env, action):
    """The last of twelve actions in a row changes something that looks the same afterwards."""
    env.x = min(env.x + 1, 12) if action == env.x % 2 else 0
    if env.x == 12:
        env.x = 0
        env.arm(env)
    return env.is_armed(env)


def rotate(env):
    env.order["a"] = env.order.pop("a")


ALIKE = {
    "sentinels": (lambda e: setattr(e, "at", IDLE_MODE), lambda e: setattr(e, "at", ARMED), lambda e: e.at is ARMED),
    "objects": (
        lambda e: setattr(e, "at", e.rooms[0]),
        lambda e: setattr(e, "at", e.rooms[1]),
        lambda e: e.at in e.rooms[1:],
    ),
    "lists": (
        lambda e: setattr(e, "at", e.pair[0]),
        lambda e: setattr(e, "at", e.pair[1]),
        lambda e: e.at is e.pair[1],
    ),
    "a list that is written through": (
        lambda e: [setattr(e, name, [0]) for name in "lr"] and setattr(e, "at", e.l),
        lambda e: setattr(e, "at", e.r),
        lambda e: e.at.__setitem__(0, 1) or (e.r[0], e.at.__setitem__(0, 0))[0],
    ),
    "a dict's order": (lambda e: setattr(e, "order", {"a": 1, "b": 1}), rotate, lambda e: next(iter(e.order)) == "b"),
}


@pytest.mark.parametrize("name", ALIKE)
def test_things_that_look_alike_are_told_apart(name):
    start, arm, is_armed = ALIKE[name]
    mdp = model(arming, start, arm=arm, is_armed=is_armed, rooms=[Room(), Room()], pair=[[0], [0]])
    shield, going = vs.synthesise(mdp), np.flatnonzero(~mdp.unsafe).tolist()
    assert sorted(len(shield.allowed(mdp.layout.states[state])) for state in going) == [1] + [2] * 11


def carrying(env, action):
    env.x = min(env.x + 1, 12) if action == env.x % 2 else 0
    env.carry = int(env.x == 12)
    return env.x == -1


def test_a_reset_that_reads_what_an_episode_left_is_refused_or_named():
    with pytest.raises(vs.InputError, match="episodes before it, through carry"):
        model(carrying, lambda env: setattr(env, "x", -2 * env.carry), carry=0)
    cleared = model(lambda env, a: env.queue.append(a) or len(env.queue) == 3, lambda env: env.queue.clear(), queue=[])
    assert cleared.specification.assumptions == ("what reset finds in queue does not change where an episode starts",)


def test_a_change_of_class_is_refused_and_a_cache_is_named():
    def turning(env, action):
        env.room.__class__ = Tank

    with pytest.raises(vs.InputError, match="assigns __class__"):
        model(turning, room=Room())
    assert "functools.cache" in model(lambda env, a: walk(env, cached(a))).specification.assumptions[0]


@cache
def cached(action):
    return action


class Level(Enum):
    EASY = {"trap": False}  # noqa: RUF012


def test_what_a_member_of_an_enum_holds_is_state():
    def arm(_):
        Level.EASY.value["trap"] = True

    def start(_):
        Level.EASY.value["trap"] = False

    assert model(arming, start, arm=arm, is_armed=lambda _: Level.EASY.value["trap"]).unsafe.any()


def test_a_space_that_is_edited_and_a_global_iterator_are_refused():
    box = gymnasium.spaces.Box(0, 1, (1,))
    with pytest.raises(vs.InputError, match="space in box is edited"):
        model(arming, arm=lambda env: env.box.high.fill(2), is_armed=lambda env: env.box.high[0] == 2, box=box)
    with pytest.raises(vs.InputError, match="TICKETS holds a count"):
        model(lambda env, _: next(TICKETS) == 20)


def test_a_hazard_cannot_read_a_wrapper_that_is_left_out():
    env = gymnasium.wrappers.RecordEpisodeStatistics(Toy(walk))
    with pytest.raises(vs.InputError, match="adds to info is read"):
        vs.from_env(env, unsafe=vs.when(lambda step: step.info.get("episode", {}).get("l", 0) > 500))
    with pytest.raises(vs.InputError, match=r"RecordEpisodeStatistics\.episode_lengths is read"):
        vs.from_env(env, unsafe=vs.when(lambda _: env.episode_lengths > 500))
    assert vs.from_env(env, unsafe="cost").states == 4
    assert env.episode_lengths == 0
