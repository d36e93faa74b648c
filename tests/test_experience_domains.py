import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import uom_lib as ul
from uom_lib.compiling import compiled
from uom_lib.domains import MountainCar, MultiValley, Rooms
from uom_lib.experience.domain import reset, step
from uom_lib.experience.stepping import Stepper

DOMAINS = [
    MountainCar(max_steps=50),
    MountainCar(noise=1, max_steps=50),
    MultiValley(max_steps=50),
    MultiValley(tasks=False, max_steps=50),
    Rooms(max_steps=50),
    Rooms(goal=(1, 1), start=[[2.5, 1.5], [1.5, 2.5]], max_steps=50),
]


@compiled
def trace(world, actions):
    rows = np.zeros((len(actions), 6))
    task = reset(world)
    for i in range(len(actions)):
        reward, terminated, truncated, at_goal = step(world, actions[i])
        rows[i] = [task, reward, terminated, truncated, at_goal, world.state[0]]
        if terminated or truncated:
            task = reset(world)
    return rows


@pytest.mark.parametrize("env", DOMAINS)
def test_gymnasium_accepts_the_domain(env):
    check_env(copy.deepcopy(env), skip_render_check=True)
    steps = ul.collect(env, 20_000, hold=20, seed=0)
    box = env.observation_space
    assert ((box.low <= steps.next_states) & (steps.next_states <= box.high)).all()


@pytest.mark.parametrize("env", DOMAINS)
def test_compiled_and_interpreted_loops_agree(env, rng):
    actions, results = rng.integers(3, size=40).repeat(15), []
    for version, is_compiled in [(env, True), (gym.Wrapper(env), False)]:
        stepper = Stepper(version, seed=3)
        assert (stepper.is_compiled, stepper.max_steps) == (is_compiled, 50)
        results.append(stepper.run(trace, actions))
    assert_array_equal(*results)
    assert_array_equal(*(ul.collect(e, 450, seed=0).states for e in (env, gym.Wrapper(env))))


def test_wrappers_and_overrides_are_never_bypassed():
    class Generous(MountainCar):
        def step(self, action):
            state, _, *rest = super().step(action)
            return state, 7.0, *rest

    patched = MountainCar()
    patched.step = lambda action: (np.zeros(2), 7.0, False, False, {})
    for env in (Generous(), patched, gym.wrappers.TransformReward(MountainCar(), lambda _: 7)):
        assert (ul.collect(env, 10).rewards == 7).all()


@pytest.mark.parametrize("kind", [MountainCar, MultiValley, Rooms])
def test_a_domain_can_be_made_from_a_specification(kind):
    spec = gym.envs.registration.EnvSpec("Own-v0", kind, max_episode_steps=7)
    made, bare = (ul.collect(env, 21, seed=0) for env in (gym.make(spec), kind(max_steps=7)))
    assert_array_equal(made.states, bare.states)
    assert Stepper(gym.make(spec)).max_steps == 7
    assert ul.collect(gym.make_vec(spec, 2), 28, seed=0).truncated.sum() == 4


def test_a_second_process_compiles_nothing():
    script = (
        "import uom_lib as ul; from uom_lib.experience.collecting import _walk;"
        "ul.collect(ul.domains.Rooms(), 5); print(len(_walk.stats.cache_misses))"
    )
    ul.collect(MountainCar(), 5)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"


def test_mountain_car_is_gymnasiums():
    steps = ul.collect(MountainCar(), 5000, hold=15, seed=0)
    assert steps.terminated.any() and (steps.next_states[:, 0] == -1.2).any()
    oracle = gym.make("MountainCar-v0").unwrapped
    for i in range(len(steps)):
        oracle.state = steps.states[i]
        _, reward, terminated, _, _ = oracle.step(steps.actions[i])
        assert np.abs(oracle.state - steps.next_states[i]).max() < 1e-14
        assert (reward, terminated) == (steps.rewards[i], steps.terminated[i])


def test_noise_scales_each_axis_independently():
    start = np.array([-0.3, 0.02])
    clean, noisy = (
        ul.collect(MountainCar(noise, start=start, max_steps=1), 5000, seed=0).next_states - start
        for noise in (0, 0.5)
    )
    factors = noisy / clean
    assert_allclose(np.quantile(factors, [0, 0.25, 1], axis=0).T, [[0.5, 0.75, 1.5]] * 2, atol=0.02)
    assert abs(np.corrcoef(factors.T)[0, 1]) < 0.05


def test_multi_valley_follows_its_equations():
    steps = ul.collect(MultiValley(tasks=False), 50_000, hold=20, seed=0)
    push = 0.001 * np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])[steps.actions]
    x, v = np.hsplit(steps.states, 2)
    v = np.clip(v + push - 0.004 * np.cos(3 * x), -0.07, 0.07)
    bumped = (x + v <= -1.45) | (x + v >= 2.5)
    assert bumped.any() and not steps.terminated.any()
    expected = np.hstack([np.clip(x + v, -1.45, 2.5), np.where(bumped, 0, v)])
    assert_allclose(steps.next_states, expected, atol=1e-14)


def test_multi_valley_tasks(rng):
    env = MultiValley()
    stepper = Stepper(env, seed=0)
    rows = stepper.run(trace, rng.integers(4, size=60_000).repeat(10))
    tasks = env.task_valleys[rows[:, 0].astype(int)]
    ends = np.flatnonzero(rows[:-1, 2])
    assert set(rows[ends, 0]) == set(range(12))
    assert_array_equal(tasks[ends, 1], tasks[ends + 1, 0])
    assert rows[ends, 4].all() and rows[:, 4].sum() > len(ends)

    steps = ul.collect(env, 200_000, hold=10, seed=0)
    arrivals = steps.next_states[steps.terminated]
    assert np.abs(arrivals[:, :2] - env.centres[env.goal(arrivals)]).max() <= 2 * np.pi / 15
    assert np.linalg.norm(arrivals[:, 2:], axis=1).max() <= 0.03
    assert_array_equal(steps.states[1:], steps.next_states[:-1])
    assert env.valley(np.hstack([env.centres, np.zeros((4, 2))])).tolist() == [0, 1, 2, 3]
    assert env.goal([*env.centres[1], 0.025, 0.025]) == -1


def test_rooms():
    env = Rooms()
    steps = ul.collect(env, 50_000, hold=4, seed=0)
    assert set(env.room(steps.next_states)) == {0, 1, 2, 3}
    assert len(set(env.room([[1, 1], [1, 9], [9, 9], [9, 1]]))) == 4
    assert env.room([[0.5, 5.5], [-0.1, 1], [1, 11], [1e30, 1]]).tolist() == [-1] * 4
    moves = steps.next_states - steps.states
    moved = moves.any(axis=1)
    noise = (moves - 0.5 * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[steps.actions])[moved]
    assert 0.149 < np.abs(noise).max() <= 0.15 and not moved.all()
    assert Rooms("\n  # #\n  #..\n").walls.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert Rooms("...").room([1, 0.5]) == 0


def test_rooms_with_a_goal():
    steps = ul.collect(Rooms("...\n...", goal=(2.5, 0.1)), 2000, seed=0)
    assert_array_equal(steps.terminated, (steps.next_states // 1 == (2, 0)).all(axis=1))
    assert (steps.rewards == -1).all()


@pytest.mark.parametrize("kind", [MountainCar, MultiValley, Rooms])
def test_given_starts(kind):
    env = kind(max_steps=1)
    env.start = starts = ul.collect(kind(), 3, seed=0).next_states
    assert_array_equal(ul.collect(env, 6, seed=0).states, np.vstack([starts, starts]))
    assert_array_equal(env.reset(options={"state": starts[2]})[0], starts[2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MountainCar(noise=-1), "noise is -1"),
        (lambda: MountainCar(start=[2, 0]), "out of bounds"),
        (lambda: MountainCar().step(3), "action is 3"),
        (lambda: MountainCar().step(np.ones(2)), "action is"),
        (lambda: MultiValley().valley([[0, 0]]), "rows of 4 numbers"),
        (lambda: Rooms(start=[0.5, 5.5]), "in a wall"),
        (lambda: Rooms(goal=[0.5, 5.5]), "goal holds"),
        (lambda: Rooms("..\n..."), r"lengths \[2, 3\]"),
        (lambda: Rooms("##"), "no floor"),
        (lambda: Rooms(3), "layout is 3"),
        (lambda: Rooms(stride=1), "jump a wall"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_stepping_before_reset_is_refused():
    with pytest.raises(gym.error.ResetNeeded):
        Rooms().step(0)


def test_stepping_from_python_does_not_leak():
    env = Rooms()
    env.reset(seed=0)
    before = sys.getrefcount(env.np_random)
    env.step(0), env.reset()
    after = sys.getrefcount(env.np_random)
    assert after == before


INTERRUPTED = """
import signal, uom_lib as ul
signal.signal(signal.SIGALRM, signal.default_int_handler)
env = ul.domains.Rooms()
def for_ever():
    while True:
        ul.collect(env, 5)
ul.collect(env, 5)
for i in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001 + i / 300_000, 1)
        for_ever()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a timer signal")
def test_ctrl_c_never_crashes_a_compiled_loop():
    subprocess.run([sys.executable, "-c", INTERRUPTED], check=True, timeout=300)
