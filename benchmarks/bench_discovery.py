"""Discovery, and planning for a new reward, beside QuantEcon and SciPy."""

from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.spatial import cKDTree

import uom_lib as ul
from benchmarks.harness import peak_memory


def bumps(states):
    x, y = states[:, 0], states[:, -1]
    return np.exp(-((x - 9) ** 2 + (y - 9) ** 2) / 2) - np.exp(-((x - 3) ** 2 + (y - 8) ** 2) / 2)


def quantecon_solvers(skills, allowed):
    """Functions from reward weights to values. The reward-free work is done here, untimed.

    QuantEcon has one discount, so what a long option loses to discounting goes to a dead state.
    """
    n, discount = allowed.shape[1], skills.gamma**skills.hold
    nodes, options = np.nonzero(allowed.T)
    rows = options * n + nodes
    U = sparse.block_diag([model.U.T for model in skills.models], format="csr")[rows]
    P = sparse.vstack([model.M.T for model in skills.models], format="csr")[rows] / discount
    P = sparse.block_array([[P, (1 - P.sum(axis=1)).clip(0)[:, None]], [None, np.ones((1, 1))]])
    pairs = np.r_[nodes, n], np.r_[options, 0]
    problem = DiscreteDP(np.zeros(len(rows) + 1), sparse.csr_matrix(P), discount, *pairs)

    def solve(method, f):
        problem.R[:-1] = U @ f.ravel()
        return problem.solve(method, epsilon=1e-6, max_iter=100_000).v[:n]

    methods = "value_iteration", "policy_iteration", "modified_policy_iteration"
    return {f"QuantEcon {name.replace('_', ' ')}": partial(solve, name) for name in methods}


def close(ours, theirs):
    return np.allclose(ours, theirs, atol=1e-5)


def planning(bench, name, skills, reward, using):
    """Both sides fit the reward model to the stored samples, and solve the same options."""
    paid = reward(skills.steps.next_states)
    solvers = quantecon_solvers(skills, skills.plan(reward, using=using).option_values > -np.inf)

    def peer(solve):
        return solve(skills.reward_weights(lambda _: paid))

    bench.compare(
        "Skills.plan, given each step's reward",
        f"{name}, {len(skills.graph.nodes):,} nodes, using {using}",
        lambda: skills.plan(lambda _: paid, using=using).values,
        {label: partial(peer, solve) for label, solve in solvers.items()},
        close,
    )


def random_log(dim, n_actions, n_steps):
    """A held-action walk that drifts towards the origin, as non-contiguous float32."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(dim)
    actions = rng.integers(n_actions, size=n_steps // 10).repeat(10)
    pushes = rng.normal(size=(n_actions, dim))[actions] + rng.normal(size=(n_steps, dim))
    walk = np.asfortranarray(lfilter([1], [1, -0.95], pushes, axis=0), np.float32)
    return ul.Transitions(walk[:-1], actions[1:], walk[1:])


def tree_features(skills, states):
    graph, width = skills.graph, min(states.shape[1] + 1, 8)
    used = np.flatnonzero(skills.counts.any(axis=0))
    tree = cKDTree(graph.nodes[used] / graph.span)
    gaps, nodes = tree.query(states / graph.span, width + 1, workers=-1)
    weights = 1 / np.maximum(gaps[:, :-1], 1e-30) - 1 / gaps[:, -1:]
    weights /= weights.sum(axis=1, keepdims=True)
    parts = weights.ravel(), used[nodes[:, :-1]].ravel(), np.arange(len(states) + 1) * width
    return sparse.csr_array(parts, (len(states), len(graph.nodes)))


def placing(bench, skills, order):
    states, n_nodes = skills.steps.states, len(skills.graph.nodes)
    states = np.random.default_rng(0).permutation(states) if order == "shuffled" else states
    bench.compare(
        "Skills.features",
        f"{len(states):,} states {order}, {states.shape[1]} axes, {n_nodes:,} nodes",
        partial(skills.features, states),
        {"SciPy k-d tree": partial(tree_features, skills, states)},
        lambda ours, theirs: abs(ours - theirs).max() < 1e-6,
    )


def by_hand(plan, env, runs):
    """The same episodes, as a user's own loop would take them."""
    total, starts = 0.0, runs.states[:: env.max_steps]
    for start in starts:
        state, path = env.reset(options={"state": start})[0], []
        plan.reset()
        for _ in range(env.max_steps):
            path.append(state := env.step(plan.act(state))[0])
        total += bumps(np.array(path)) @ 0.98 ** np.arange(env.max_steps)
    return total / len(starts)


def run(bench):
    n_steps, n_nodes = (5000, 40) if bench.quick else (100_000, 400)
    size = f"rooms, {n_steps:,} steps, {n_nodes} nodes"
    discover = partial(ul.discover, ul.domains.Rooms(), n_nodes=n_nodes, n_clusters=4)
    seconds, skills = bench.time(partial(discover, n_steps))
    bench.measure("discover", size, seconds, "s", limit=5)
    longer = bench.time(partial(discover, 10 * n_steps), warm=False)[0]
    bench.measure("discover, time", "ten times the steps", longer / seconds, "×", limit=15)
    small, large = (peak_memory(partial(discover, n)) for n in (n_steps, 10 * n_steps))
    bench.measure("discover, memory", "ten times the steps", large / small, "×", limit=12)

    for using in ("both", "primitives"):
        planning(bench, "rooms", skills, bumps, using)
    seconds = bench.time(lambda: skills.plan(bumps))[0]
    bench.measure("Skills.plan, evaluating the reward too", size, seconds, "s")
    seconds = bench.time(lambda: skills.plan_many([bumps] * 50))[0]
    bench.measure("Skills.plan_many, per reward", size, seconds / 50, "s")
    valleys = ul.domains.MultiValley(tasks=False, max_steps=500)
    far = ul.discover(valleys, n_steps, 100 if bench.quick else 1500, 0.995)
    planning(
        bench, "multi-valley", far, lambda s: np.exp(-3 * ((s[:, :2] - 1.57) ** 2).sum(1)), "both"
    )

    for dim, n_actions in ((1, 2), (6, 30), (32, 4)):
        log, name = random_log(dim, n_actions, n_steps // 2), f"{dim} axes, {n_actions} actions"
        seconds, found = bench.time(partial(ul.discover, log, n_nodes=n_nodes))
        bench.measure("discover", f"a log of {len(log):,} steps, {name}", seconds, "s", limit=5)
        planning(bench, name, found, lambda s: np.sin(s[:, 0] / 10), "both")
        placing(bench, found, "in order")
        placing(bench, ul.discover(log, n_nodes=10 * n_nodes), "shuffled")

    plan, env = skills.plan(bumps), ul.domains.Rooms(noise=0, max_steps=200)
    bench.compare(
        "Plan.evaluate",
        "rooms, 20 episodes of 200 steps",
        lambda: plan.evaluate(env).realised.mean(),
        {"a Python loop": partial(by_hand, plan, env, plan.rollouts(env))},
    )
    bench.measure("Plan.act", size, bench.time(partial(plan.act, np.ones(2)))[0], "s")
    for call in plan.value, skills.regions:
        seconds = bench.time(partial(call, skills.steps.states))[0]
        bench.measure(f"{call.__qualname__}, of every state", size, seconds, "s")
    bench.measure("Skills.success", size, bench.time(partial(skills.success, env))[0], "s")
    seconds = bench.time(partial(skills.occupancy, np.ones((1, 2))))[0]
    bench.measure("Skills.occupancy", size, seconds, "s")
