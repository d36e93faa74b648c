"""Routes over landmarks come close to the exact optimum, on maps and on other MDPs."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import uom_lib as ul
from uom_lib.domains import GridMap


def exact_value(mdp, chances, r, gamma):
    P = sum(sparse.diags_array(c) @ P for c, P in zip(chances.T, mdp.transitions, strict=True))
    P = sparse.diags_array(gamma * ~mdp.terminal) @ sparse.csr_array(P)
    return spsolve(sparse.csc_array(sparse.eye_array(len(r)) - P), r * ~mdp.terminal)


def three_values(mdp, policy, r, gamma):
    """The values of acting at random, of `policy`, and of the best policy, by policy iteration."""
    one_hot = np.eye(mdp.n_actions)
    random = exact_value(mdp, np.full((len(r), mdp.n_actions), 1 / mdp.n_actions), r, gamma)
    ours = best = exact_value(mdp, one_hot[policy], r, gamma)
    while True:
        ahead = best
        for _ in range(30):
            Q = np.array([r + gamma * (P @ ahead) for P in mdp.transitions]) * ~mdp.terminal
            ahead = Q.max(axis=0)
        best, before = exact_value(mdp, one_hot[Q.argmax(axis=0)], r, gamma), best
        if (best - before).mean() <= 1e-5 * abs(best - random).mean():
            return random, ours, best


def share(routes, r):
    policy = routes.plan(r).policy()
    random, ours, best = three_values(routes.mdp, policy, r, routes.gamma)
    return (ours - random).mean() / (best - random).mean()


def drawn(free, **options):
    return GridMap(["".join(row) for row in np.where(free, ".", "@")], **options)


def maze(rng, cells=27):
    free, trail = np.zeros((2 * cells + 1,) * 2, bool), [np.array([1, 1])]
    while trail:
        here = trail[-1]
        free[*here] = True
        steps = rng.permutation([[1, 0], [0, 1], [-1, 0], [0, -1]])
        steps = [d for d in steps if min(here + 2 * d) > 0 and max(here + 2 * d) < 2 * cells]
        if steps := [d for d in steps if not free[*here + 2 * d]]:
            free[*here + steps[0]] = True
            trail.append(here + 2 * steps[0])
        else:
            trail.pop()
    return drawn(free)


def world(name, rng):
    """A grid, and an MDP on its cells."""
    if name == "maze":
        return (grid := maze(rng)), grid.mdp
    if name == "pieces":
        return (grid := drawn(rng.random((55, 55)) > 0.38)), grid.mdp
    grid = drawn(rng.random((45, 45)) > 0.12, slip=0 if name == "no slip" else 1 / 3)
    (x, y), n, ahead = grid.xy.T, len(grid.xy), grid.ahead.copy()
    if name == "ledges":
        ahead[y % 12 == 0, 0] = np.flatnonzero(y % 12 == 0)
    if name == "belts":
        ahead[y % 15 == 7] = ahead[y % 15 == 7, 1:2]
    if name == "cliff":  # as in cliff walking, a fall leads back to the first state
        ahead[(y == 20) & (x > 5)] = 0
    chances = np.where(np.eye(4), 1 - grid.slip, grid.slip / 3)
    places = np.arange(n).repeat(4), ahead.ravel()
    moves = [sparse.csr_array((np.tile(p, n), places), (n, n)) for p in chances]
    return grid, ul.FiniteMDP(moves, rng.random(n) < (0.004 if name == "pits" else 0))


def rewards(grid, rng):
    def bump(width):
        return ul.book.bump(rng.choice(grid.xy), width)(grid.xy)

    terrain = ndimage.gaussian_filter(rng.normal(size=grid.free.shape), 3)[grid.free]
    corner = grid.xy - rng.choice(grid.xy)
    return {
        "broad": bump(8) - bump(8) - bump(8),
        "competing peaks": sum(rng.uniform(0.8, 1) * bump(width) for width in (1, 1, 2, 2, 3)),
        "small goal": ((corner >= 0) & (corner < 2)).all(axis=1) - 3 * sum(map(bump, [1.5] * 12)),
        "terrain": -np.exp(terrain / terrain.std() / 2),
    }


@pytest.mark.parametrize(
    "name", ["open", "no slip", "maze", "pieces", "ledges", "belts", "cliff", "pits"]
)
def test_routes_are_nearly_optimal(name, rng):
    grid, mdp = world(name, rng)
    routes = ul.landmark_options(mdp, 0.999, seed=0)
    shares = {kind: share(routes, r * ~mdp.terminal) for kind, r in rewards(grid, rng).items()}
    assert min(shares.values()) > 0.95 and np.mean([*shares.values()]) > 0.98, shares


@pytest.mark.parametrize("gamma", [0.5, 0.9, 0.99, 0.99999])
def test_other_discounts(gamma, rng):
    grid, mdp = world("open", rng)
    routes = ul.landmark_options(mdp, gamma, seed=0)
    shares = {kind: share(routes, r) for kind, r in rewards(grid, rng).items()}
    assert min(shares.values()) > 0.97, shares


def other_mdp(name, rng, n=300):
    if name in gym.registry:
        return ul.FiniteMDP.from_env(gym.make(name))
    if name == "one-way ring":
        return ul.FiniteMDP([np.roll(np.eye(n), step, axis=1) for step in (1, 3)])
    if name == "mortal":  # any step may end the episode
        moves = GridMap(["." * 20] * 15).mdp.transitions
        blocks = [[[0.995 * P, np.full((n, 1), 0.005)], [None, np.ones((1, 1))]] for P in moves]
        return ul.FiniteMDP(list(map(sparse.block_array, blocks)), np.arange(n + 1) == n)
    if name == "shuffled":
        order = rng.permutation(n)
        return ul.FiniteMDP([P[order][:, order] for P in GridMap(["." * 20] * 15).mdp.transitions])
    places = [(np.arange(n).repeat(3), rng.integers(n, size=3 * n)) for _ in range(3)]
    chances = rng.dirichlet(np.ones(3), (3, n)).reshape(3, -1)
    return ul.FiniteMDP([sparse.csr_array(P, (n, n)) for P in zip(chances, places, strict=True)])


TOY_TEXT = [
    name for name in gym.registry if name.startswith(("Taxi", "FrozenLake8", "CliffWalking"))
]


@pytest.mark.parametrize("name", [*TOY_TEXT, "one-way ring", "mortal", "shuffled", "random"])
def test_mdps_that_are_not_maps(name, rng):
    mdp = other_mdp(name, rng)
    routes, live = ul.landmark_options(mdp, 0.99, seed=0), ~mdp.terminal
    spikes = np.isin(np.arange(len(live)), rng.choice(np.flatnonzero(live), 3))
    shares = [share(routes, r * live) for r in (spikes, rng.normal(size=len(live)), spikes - 0.5)]
    assert min(shares) > 0.95, shares


def test_a_step_cost_leads_to_the_end_and_a_wage_away_from_it():
    corridor = GridMap(["." * 400], slip=0)
    mdp = ul.FiniteMDP(corridor.mdp.transitions, np.arange(400) == 399)
    routes = ul.landmark_options(mdp, 0.999, seed=0)
    hurried = routes.plan(-np.ones(400))
    assert (hurried.policy()[:-1] == 1).all()
    assert hurried.value(0) == pytest.approx(-(1 - 0.999**399) / 0.001)
    assert routes.plan(np.ones(400)).act(398) != 1
    with pytest.raises(ValueError, match="never be paid"):
        routes.plan(np.arange(400) == 399)


@pytest.mark.parametrize("seed", range(4))
def test_a_distant_hazard_does_not_lower_a_peak_that_lies_near_its_windows_edge(seed):
    grid = GridMap(["." * 30] * 30)
    routes = ul.landmark_options(grid.mdp, 0.999, region_size=10, seed=seed)
    r = np.zeros(900)
    r[goal := grid.state(8, 8)], r[-1] = 1, -1000
    route = routes.plan(r)
    best = three_values(grid.mdp, route.policy(), r, 0.999)[2]
    assert route.value(goal) == pytest.approx(best[goal], rel=0.05)


def test_a_window_leaves_room_to_slip_beside_the_ways_to_its_landmark(rng):
    grid = drawn(rng.random((60, 60)) > 0.3)
    routes = ul.landmark_options(grid.mdp, 0.999, seed=0)
    for trail, j in zip(routes.U.tolil().rows, routes.targets, strict=True):
        assert np.isin(grid.ahead[grid.ahead[trail]], routes._windows.inside.at(j)).all()


def test_hundreds_of_peaks_are_served_though_the_later_ones_roughly(rng):
    grid = GridMap.caves(130, seed=3)
    hills = ndimage.gaussian_filter(rng.normal(size=grid.free.shape), 2)[grid.free]
    routes = ul.landmark_options(grid.mdp, 0.98, region_size=2, seed=0)
    assert len(routes.landmarks) > 4096  # more than one call of the kernel takes
    assert share(routes, -np.exp(hills / hills.std() / 2)) > 0.97


@pytest.fixture(scope="module")
def small():
    grid = GridMap.caves(36, seed=1)
    return grid, ul.landmark_options(grid.mdp, 0.999, seed=0)


def test_the_models_are_those_of_the_options(small):
    grid, routes = small
    for o in range(0, len(routes.starts), 7):
        start, target = routes.landmarks[[routes.starts[o], routes.targets[o]]]
        model, u = grid.mdp.model(routes.option(o), 0.999), routes.U[[o]].toarray()[0]
        attempts = 1 / (1 - np.delete(model.M[:, start], target).sum())  # if it strays, it retries
        exact = attempts * model.U[:, start]
        assert exact[u == 0].max() < 0.051  # rare visits are shared out among the others
        assert_allclose(u[u > 0], exact[u > 0] * exact.sum() / exact[u > 0].sum(), rtol=0.01)
        assert routes.M[[o]].sum() == pytest.approx(attempts * model.M[target, start], abs=1e-4)
    assert_allclose((1 - 0.999) * routes.U.sum(axis=1) + routes.M.sum(axis=1), 1)


def test_acting_earns_what_the_plan_promises(small, rng):
    grid, routes = small
    for r in rewards(grid, rng).values():
        route = routes.plan(r)
        random, ours, best = three_values(grid.mdp, route.policy(), r, 0.999)
        promised, slack = np.array([*map(route.value, range(len(r)))]), (best - random).mean() / 50
        assert (promised < ours + slack).all() and (promised > ours - 5 * slack).mean() > 0.9
        assert (route.values < ours[routes.landmarks] + slack).all()


def test_actions_depend_on_nothing_but_the_reward_as_it_was_given(small, rng):
    grid, routes = small
    r = rewards(grid, rng)["competing peaks"]
    policy, route, order = routes.plan(r).policy(), routes.plan(r), rng.permutation(len(r))
    assert share(routes, 1e-9 * r) > 0.98 and share(routes, 50 * r - 500) > 0.98
    r[:] = 0
    assert_array_equal([route.act(s) for s in order], policy[order])


def test_saving(small, rng, tmp_path):
    grid, routes = small
    routes.save(tmp_path / "routes.npz")
    r = rewards(grid, rng)["terrain"]
    assert_array_equal(ul.load(tmp_path / "routes.npz").plan(r).policy(), routes.plan(r).policy())
    for name in ("region", "starts", "landmarks"):
        with pytest.raises(ValueError, match=name):
            dataclasses.replace(routes, **{name: getattr(routes, name) + 10**6})


@pytest.mark.parametrize("gamma", [0, 0.9])
@pytest.mark.parametrize("rows", [["."], [".@."], ["." * 200]])
def test_tiny_worlds_and_flat_rewards(rows, gamma):
    grid = GridMap(rows)
    routes = ul.landmark_options(grid.mdp, gamma, seed=0)
    for pay in (0, -2, 3):
        route = routes.plan(np.full(len(grid.xy), pay))
        assert route.value(0) == pytest.approx(pay / (1 - gamma)) and route.act(0) in range(4)


def test_bad_arguments(small):
    grid, routes = small
    zeros = np.zeros(len(grid.xy))
    for call, message in [
        (lambda: ul.landmark_options(grid, 0.9), "grid.mdp"),
        (lambda: ul.landmark_options(grid.mdp, 1), "below 1"),
        (lambda: ul.landmark_options(grid.mdp, 0.9, region_size=0), "region_size"),
        (lambda: routes.plan(zeros[1:]), "one per state"),
        (lambda: routes.plan(zeros + np.nan), "NaN"),
        (lambda: routes.plan(zeros + 1e308), "too large"),
        (lambda: routes.plan(zeros).act(-1), "state"),
        (lambda: routes.plan(zeros).act(len(zeros)), "state"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
