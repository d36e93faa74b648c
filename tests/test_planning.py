"""Policy evaluation and value iteration against QuantEcon, closed forms and Theorem 3."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from quantecon.markov import DiscreteDP
from scipy import sparse

import uom_lib as ul

STAY, SWAP = (ul.exact_model(P, 0, 0.5) for P in (np.eye(2), np.eye(2)[::-1]))
ENDLESS = ul.exact_model(np.eye(2), 0, 1)


def random_options(rng, n, gamma, n_next=3):
    moves = np.zeros((3, n, n))
    for row in moves.reshape(-1, n):
        row[rng.choice(n, n_next, replace=False)] = rng.dirichlet(np.ones(n_next))
    mdp = ul.FiniteMDP(moves)
    longer = [ul.Option(rng.dirichlet(np.ones(3), n), rng.random(n)) for _ in range(2)]
    options = [*mdp.primitive_options(), *longer]
    return mdp, options, [mdp.model(option, gamma) for option in options]


def best_by_quantecon(models, rewards, available):
    n, gamma = len(available), models[0].gamma
    R, Q = np.zeros((n + 1, len(models))), np.zeros((n + 1, len(models), n + 1))
    for o, (model, r) in enumerate(zip(models, rewards, strict=True)):
        R[:n, o] = np.where(available[:, o], model.U.T @ r, -np.inf)
        Q[:n, o, :n] = model.M.T / gamma
    Q[..., n] = (1 - Q.sum(axis=2)).clip(0)
    return DiscreteDP(R, Q, gamma).solve("policy_iteration")


@pytest.mark.parametrize("seed", range(16))
def test_value_iteration_against_quantecon(seed):
    rng = np.random.default_rng(seed)
    gamma, n_next = (0.5, 0.9, 0.995, 0.9999)[seed % 4], (1, 2, 5, 30)[seed // 4]
    mdp, options, models = random_options(rng, 30, gamma, n_next)
    reward = rng.normal(size=(30, 3, 30))
    f = [mdp.expected_reward(option, reward) for option in options]
    available = rng.random((30, 5)) < 0.6
    available[np.arange(30), rng.integers(5, size=30)] = True
    best = best_by_quantecon(models, f, available)
    if seed % 3:
        models = [ul.OptionModel(*map(sparse.csr_array, (m.U, m.M)), gamma) for m in models]
    planner = ul.Planner(models, available)
    values, policy = planner.solve(f)
    assert_allclose(values, best.v[:30], atol=1e-9 * np.abs(best.v).max())
    assert_array_equal(policy, best.sigma[:30])
    assert_allclose(ul.evaluate_policy(models, f, policy), best.v[:30])
    Q = planner.option_values(f, values)
    assert_array_equal(np.isfinite(Q), available)
    assert_allclose(Q.max(axis=1), values)


@pytest.mark.parametrize("sign", [1, -1])
def test_no_skipped_choice_was_the_best(rng, sign):
    n, n_actions = 60, 40
    P = rng.dirichlet(np.full(n, 0.02), (n_actions, n))
    f = sign * (rng.random(n) + 1e-3 * rng.random((n_actions, n)))
    planner = ul.Planner([ul.exact_model(moves, 0, 0.99) for moves in P])
    exact = DiscreteDP(f.T, P.swapaxes(0, 1), 0.99).solve("pi")
    assert_allclose(planner.solve(list(f)).values, exact.v, rtol=1e-9)
    assert_allclose(planner.option_values(list(f)), (f + 0.99 * P @ exact.v).T, rtol=1e-9)


def test_full_rows_against_quantecon(rng):
    models, f = random_options(rng, 210, 0.9, n_next=150)[2], list(rng.normal(size=(5, 210)))
    best = best_by_quantecon(models, f, np.ones((210, 5), bool))
    assert_allclose(ul.value_iteration(models, f).values, best.v[:210])


def test_a_batch_equals_its_rewards_one_by_one_at_any_scale(rng):
    models, f = random_options(rng, 20, 0.9)[2], rng.normal(size=20)
    scales = np.array([1, 1e-200, 1e200, 0])
    batch, single = ul.value_iteration(models, np.outer(f, scales)), ul.value_iteration(models, f)
    assert_allclose(batch.values, np.outer(single.values, scales))
    assert_array_equal(batch.policy[:, 2], single.policy)


def test_sparse_rewards_are_not_taken_for_a_dict_of_options():
    assert_allclose(ul.value_iteration([STAY], sparse.dok_array(np.eye(2))).values, 2 * np.eye(2))


def test_a_long_shuffled_ring(rng):
    n, gamma = 2000, 0.999
    order = rng.permutation(n)
    P = sparse.csr_array((np.full(n, gamma), (order, np.roll(order, 1))))
    models = [ul.OptionModel(sparse.eye_array(n), M, gamma) for M in (P, P.T)]
    values = ul.value_iteration(models, np.eye(1, n, order[0])[0]).values
    distance = np.minimum(np.arange(n), n - np.arange(n))
    assert_allclose(values[order], gamma**distance / (1 - gamma**2))


def test_a_discount_very_near_one(rng):
    n, gamma = 300, 1 - 1e-6
    order, f = rng.permutation(n), rng.normal(size=n)
    P = sparse.csr_array((np.full(n, gamma), (np.roll(order, -1), order)))
    model = ul.OptionModel(sparse.eye_array(n), P, gamma)
    first = gamma ** np.arange(n) @ f[order] / (1 - gamma**n)
    assert_allclose(ul.value_iteration([model], f).values[order[0]], first, rtol=1e-6)


def test_options_start_only_where_they_were_seen_and_keep_their_numbers():
    partial = ul.OptionModel([[1, 0], [0, 0]], [[0, 0], [0.5, 0]], 0.5, never_left=[0, 1])
    values, policy = ul.value_iteration({3: partial}, [-1, -1])
    assert (values.tolist(), policy.tolist()) == ([-1, 0], [3, -1])
    assert_allclose(ul.value_iteration({3: partial, 1: STAY}, [-1, -1]).values, [-2, -2])
    assert_allclose(ul.evaluate_policy({3: partial}, {3: [-1, -1]}, policy), values)
    assert ul.value_iteration([STAY], [1, 1], np.zeros((2, 1))).policy.tolist() == [-1, -1]


@pytest.mark.parametrize("seed", range(5))
def test_evaluation_equals_the_flattened_policy_on_state_option_pairs(seed):
    rng = np.random.default_rng(seed)
    mdp, options, models = random_options(rng, 8, 0.9)
    h, r = rng.dirichlet(np.ones(5), 8), rng.normal(size=8)
    P = np.array([mdp.option_matrix(option) for option in options])
    c = np.array([option.continuation for option in options])
    chain = np.einsum("ost,ot,op->ospt", P, c, np.eye(5)) + np.einsum(
        "ost,ot,tp->ospt", P, 1 - c, h
    )
    flat = DiscreteDP(np.tile(r, 5)[:, None], chain.reshape(40, 1, 40), 0.9)
    Q = flat.evaluate_policy(np.zeros(40, int)).reshape(5, 8)
    assert_allclose(ul.evaluate_policy(models, r, h), (h * Q.T).sum(axis=1))
    assert_allclose(ul.evaluate_policy(models, r, h, np.eye(8)), (h * Q.T).sum(axis=1))


@pytest.mark.parametrize("seed", range(8))
def test_theorem_3(seed):
    rng = np.random.default_rng(seed)
    mdp, options, tables = random_options(rng, 10, 0.9, n_next=10)
    h, r, Phi = rng.dirichlet(np.ones(5), 10), rng.normal(size=10), rng.normal(size=(10, 4))
    mu = rng.dirichlet(np.ones(10))
    models, fs = [], []
    for o, option in enumerate(options):
        P, starts = mdp.option_matrix(option), mu * h[:, o]
        M = ul.exact_linear_model(P, option.continuation, Phi, starts, 0.9, "run").M
        left = Phi.T * starts
        models.append(ul.OptionModel(np.eye(4), M, 0.9))
        fs.append(np.linalg.solve(left @ Phi, left @ tables[o].return_weights(r)))
    theta = ul.evaluate_policy(models, fs, h, Phi, mu)
    V = Phi @ theta
    target = sum(h[:, o] * (m.return_weights(r) + m.M.T @ V) for o, m in enumerate(tables))
    assert_allclose(Phi.T @ (mu * (target - V)), 0, atol=1e-11)
    steps = [
        mu[s] * h[s, o] * (ul.planning_step(theta, Phi[s], models[o], fs[o], 1) - theta)
        for s, o in np.ndindex(h.shape)
    ]
    assert np.abs(steps).max() > 1e-6
    assert_allclose(np.sum(steps, axis=0), 0, atol=1e-11)


LEARNERS = [ul.LeastSquaresUOM, ul.TDUOM]


def learned(kind, Phi, rule="step", n_episodes=30):
    game = ul.domains.StarCraft()
    rows = game.mdp.sample_episodes(game.options, game.h, n_episodes, game.base, seed=0)
    learner = kind(0.9, transient=rule)
    phi, next_phi = Phi[rows.state], Phi[rows.next_state]
    learner.fit(phi, next_phi, rows.stopped, rows.terminated, option=rows.option)
    return learner.models_, rows


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("rule", ["step", "run"])
def test_learned_options_are_not_started_where_they_have_no_data(kind, rule):
    """With costs everywhere, a column of zeros would look like a free way out."""
    models, rows = learned(kind, np.eye(121), rule)
    counted = np.r_[True, (rows.stopped | rows.terminated)[:-1]] | (rule == "step")
    known = np.zeros((121, 9), bool)
    known[rows.state[counted], rows.option[counted]] = True
    V, f = np.zeros(121), -np.ones(121)
    for _ in range(300):
        Q = [np.where(known[:, o], m.U.T @ f + m.M.T @ V, -np.inf) for o, m in models.items()]
        V = np.nan_to_num(np.max(Q, axis=0), neginf=0)
    for available in (None, np.ones((121, 9))):
        values, policy = ul.value_iteration(models, f, available)
        assert_allclose(values, V, atol=1e-9)
        assert_array_equal(policy >= 0, known.any(axis=1))
        assert_allclose(ul.evaluate_policy(models, f, policy), V, atol=1e-9)


@pytest.mark.parametrize("kind", LEARNERS)
def test_overlapping_features_are_not_taken_for_states(kind, tmp_path):
    xy = ul.domains.StarCraft().xy
    single, double = (ul.Tiles([1, 1], [11, 11], 4, k)(xy) / 10 for k in (1, 2))
    models = learned(kind, single)[0]
    assert ul.value_iteration(models, np.ones(single.shape[1])).values.max() > 0
    learned(kind, double)[0][0].save(tmp_path / "model.npz")
    models, f = [ul.load(tmp_path / "model.npz")], np.ones(double.shape[1])
    with pytest.raises(ValueError, match="overlap; value iteration needs one-hot"):
        ul.value_iteration(models, f)
    with pytest.raises(ValueError, match="overlap; pass each state's features"):
        ul.evaluate_policy(models, f, np.zeros(len(f)))


@pytest.mark.parametrize("seed", range(4))
def test_an_endless_policy_is_refused_despite_rounding(seed):
    rng = np.random.default_rng(seed)
    model = ul.exact_model(rng.dirichlet(np.ones(6), 6), rng.random(6), 1)
    with pytest.raises(ValueError, match="never ends"):
        ul.evaluate_policy([model], np.ones(6), np.zeros(6), features=rng.normal(size=(6, 6)))


@pytest.mark.parametrize("features", [None, np.eye(2)])
def test_a_policy_that_starts_nothing_is_worth_nothing(features):
    assert_array_equal(ul.evaluate_policy({2: SWAP}, np.ones((2, 3)), [-1, -1], features), 0)


def test_an_undiscounted_policy_that_ends():
    onward = ul.exact_model(np.eye(3, k=1), 0, 1)
    assert_allclose(ul.evaluate_policy([onward], np.ones(3), [0, 0, 0]), [3, 2, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ul.value_iteration([], [0, 1]), r"models is \[\]"),
        (lambda: ul.value_iteration(STAY, [0, 1]), "pass a list or dict"),
        (lambda: ul.value_iteration([np.eye(2)], [0, 1]), "with a ndarray"),
        (lambda: ul.value_iteration({"north": STAY}, [0, 1]), "key 'north'"),
        (lambda: ul.value_iteration([STAY], list(np.eye(2))), "list of 2 arrays"),
        (lambda: ul.evaluate_policy([ul.OptionModel([[1]], [[2]], 0.5)], [1], [0]), "sum 2"),
        (lambda: ul.value_iteration([STAY, ENDLESS], [0, 1]), "models differ"),
        (lambda: ul.value_iteration([ENDLESS], [0, 1]), "gamma below 1"),
        (lambda: ul.value_iteration([ul.OptionModel([[1]], [[-1]], 0.5)], [1]), "one-hot"),
        (lambda: ul.value_iteration([STAY], [0, 1, 2]), r"f has shape \(3,\)"),
        (lambda: ul.value_iteration([STAY], [0, np.nan]), "f holds 1 NaN"),
        (lambda: ul.value_iteration([STAY], [1e308, 1e308]), "too large"),
        (lambda: ul.value_iteration([STAY, SWAP], {0: [0, 1]}), "nothing for option 1"),
        (lambda: ul.value_iteration([STAY, SWAP], [np.ones(2), np.eye(2)]), "f holds shapes"),
        (lambda: ul.value_iteration([STAY], [0, 1], np.ones((2, 2))), "available has shape"),
        (lambda: ul.value_iteration([STAY], [0, 1], [[2], [1]]), "available holds 2"),
        (lambda: ul.value_iteration([STAY], [0, 1], tolerance=-1), "tolerance is -1"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], [0, 1]), "policy holds 1"),
        (lambda: ul.evaluate_policy({0: STAY}, [0, 1], [0, 1]), "option 1, which has no model"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], np.eye(2)), "policy has shape"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], [[0.5], [1]]), "row 0 of policy sums to 0.5"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], [[-1], [1]]), "policy holds -1"),
        (lambda: ul.evaluate_policy([ENDLESS], [0, 1], [0, 0]), "the policy never ends"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], [0, 0], np.eye(3)), "features has shape"),
        (lambda: ul.evaluate_policy([STAY], [0, 1], [0, 0], start=0), "without features"),
        (lambda: ul.planning_step([0, 0], [1], STAY, [0, 0], 0.1), r"phi \(1,\)"),
        (lambda: ul.planning_step([0, 0], [1, 0], STAY, [0, 0], -1), "step_size is -1"),
        (lambda: ul.planning_step([0, 0], [1, 0], STAY.M, [0, 0], 1), "pass an OptionModel"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("cost", [0, -0.01])
def test_a_goal_that_is_never_left_pays_on_arrival_or_is_refused(cost):
    lake = ul.FiniteMDP.from_env(gym.make("FrozenLake-v1"))
    moves, goal = lake.primitive_options(), np.eye(16)[15] + cost
    rows = lake.sample_episodes(moves, np.full((16, 4), 0.25), 30_000, seed=0)
    phi, next_phi = ul.one_hot(rows.state, 16), ul.one_hot(rows.next_state, 16)
    learner = ul.LeastSquaresUOM(0.99).fit(
        phi, next_phi, rows.stopped, rows.terminated, option=rows.option
    )
    exact = [lake.model(move, 0.99) for move in moves]
    for models in exact, learner.models_:
        with pytest.raises(ValueError, match=r"leaving state 15.*on arrival"):
            ul.value_iteration(models, goal)
        with pytest.raises(ValueError, match="leaving state 15"):
            ul.evaluate_policy(models, np.c_[np.ones(16), goal], np.zeros(16))
    assert ul.evaluate_policy(exact, np.eye(16), np.zeros(16))[0, 0] > 1  # its occupancy
    best = ul.value_iteration(exact, lake.expected_reward(moves, goal, on="arrival")).values
    learned = ul.value_iteration(learner.models_, ul.fit_reward(phi, next_phi @ goal, rows.option))
    assert_allclose(learned.values, best, atol=0.05)
    assert cost or best[0] == pytest.approx(0.542026)
