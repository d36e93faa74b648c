"""`discover` where luck could mislead it: random jumps, noisy moves, and ground seldom visited."""

import gymnasium as gym
import numpy as np
import pytest

import uom_lib as ul

SERPENT = ["." * 15, "#" * 14 + ".", "." * 15, "." + "#" * 14] * 3 + ["." * 15]


def lift_log(rng, destination):
    """Steps along 0 < x < 10. From beyond 9 one leads to `destination(action)`, for good."""
    x = rng.uniform(0, 10, 30_000)
    x = np.r_[
        x[(x < 9) | (rng.random(len(x)) < 0.3)], rng.uniform(20, 21, 999), rng.uniform(30, 31, 999)
    ]
    actions = rng.integers(2, size=len(x))
    arrivals = np.where(x < 10, x + 0.1 * (2 * actions - 1), x).clip(0)
    lifted = (x > 9) & (x < 10)
    arrivals[lifted] = destination(actions[lifted]) + rng.uniform(0.45, 0.55, lifted.sum())
    return ul.Transitions(x[:, None], actions, arrivals[:, None])


def value_of_the_lift(log):
    """As a share of the top floor's, which is all that pays."""
    plan = ul.discover(log, gamma=0.99).plan(lambda states: states[:, 0] > 25)
    return plan.value([9.5]) / plan.value([30.5])


def test_a_driver_who_foresaw_a_random_jump_did_not_cause_it(rng):
    def chance(actions):  # each floor is as likely, and the logged action often gives it away
        return 20 + 10 * (actions ^ (rng.random(len(actions)) < 0.25))

    assert value_of_the_lift(lift_log(rng, chance)) == pytest.approx(0.5, abs=0.12)


def test_a_jump_that_the_action_decides_can_be_steered(rng):
    assert value_of_the_lift(lift_log(rng, lambda actions: 20 + 10 * actions)) > 0.8


def test_noise_that_dwarfs_the_actions_does_not_hide_them(rng):
    moves = 0.2 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    states, actions = rng.uniform(0, 10, (40_000, 2)), rng.integers(4, size=40_000)
    arrivals = (states + moves[actions] + rng.normal(0, 0.5, states.shape)).clip(0, 10)
    skills = ul.discover(ul.Transitions(states, actions, arrivals), gamma=0.95)
    plan = skills.plan(lambda states: -np.hypot(*(states - 5).T))
    starts = np.c_[rng.uniform(1, 3, 100), rng.uniform(4.5, 5.5, 100)]
    assert np.mean([plan.act(start) == 0 for start in starts]) > 0.85


@pytest.mark.parametrize("seed", range(2))
def test_exploration_follows_a_long_continuous_corridor(seed):
    env = ul.domains.Rooms(SERPENT, start=[0.5, 12.5], max_steps=500)
    cells = np.unique(ul.discover(env, 25_000, seed=seed).steps.states.astype(int), axis=0)
    assert len(cells) == (~env.walls).sum()


@pytest.mark.parametrize("only_a_penalty", [False, True])
def test_a_balanced_pole_keeps_to_well_known_ground(only_a_penalty):
    env = gym.make("CartPole-v1", sutton_barto_reward=only_a_penalty)
    plan = ul.discover(env, 50_000, gamma=0.99).plan()
    left, right = np.quantile(plan.skills.steps.states[:, 0], [0.02, 0.98])
    assert 0.4 < right / -left < 2.5  # the world is symmetric, and both sides were explored
    steps = plan.rollouts(env, 3)
    assert not steps.terminated.any()
    assert abs(steps.states[:, 2]).mean() < 0.06  # it falls at 0.21
    assert plan.check(env, 3).table.ok["promises broken"]
