"""Exact models, planning and sampling, beside QuantEcon, SciPy and plain NumPy."""

from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import linalg, sparse, spatial
from scipy.sparse.linalg import bicgstab, splu

import uom_lib as ul
from benchmarks.harness import WRAPPER, peak_memory


def normalised(weights):
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def walk(kind, n, rng):
    """A random walk with uneven chances on a chain, a grid or a well-mixed graph."""
    if kind == "dense":
        return normalised(rng.random((n, n)))
    if kind == "mixed":
        links = sparse.csr_array(
            (np.ones(5 * n), (np.arange(5 * n) // 5, rng.integers(n, size=5 * n))), (n, n)
        )
    else:
        side = n if kind == "chain" else round(n**0.5)
        line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
        links = sparse.csr_array(line if kind == "chain" else sparse.kronsum(line, line))
    links.data = rng.uniform(0.5, 1, links.nnz)
    return normalised(links)


def decision_process(blocks, states, gamma):
    """QuantEcon's form of the discounted rows ``blocks``; stopped mass goes to a last state."""
    n, states = blocks[0].shape[1], np.concatenate(states)
    order = np.argsort(states, kind="stable")
    K = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")[order] / gamma
    Q = sparse.block_array([[K, (1 - K.sum(axis=1)).clip(0)[:, None]], [None, [[1.0]]]]).tocsr()
    Q = Q if sparse.issparse(blocks[0]) else Q.toarray()
    s = np.r_[states[order], n]
    a = np.arange(len(s)) - np.searchsorted(s, s)
    process = DiscreteDP(np.zeros(len(s)), Q, gamma, s, a)

    def paying(returns):
        process.R[:-1] = returns[order]
        return process

    return paying


def many_rewards(bench, rng):
    cases = [("dense", 1000, 10_000, 100), ("grid", 1024, 10_000, 2), ("chain", 1000, 10_000, 2)]
    for kind, n, k, target in [(c[0], 36, 20, 2) for c in cases] if bench.quick else cases:
        P, c, rewards = walk(kind, n, rng), rng.uniform(0.8, 1, n), rng.normal(size=(n, k))
        paying = decision_process([0.9 * P * c], [np.arange(n)], 0.9)

        def one_by_one(
            paying=paying,
            rewards=rewards,
        ):
            only = np.zeros(len(rewards) + 1, int)
            return np.transpose([paying(r).evaluate_policy(only)[:-1] for r in rewards.T[:10]])

        bench.compare(
            "exact_model and return_weights",
            f"{k:,} rewards, {kind} option on {n:,} states",
            lambda P=P, c=c, rewards=rewards: ul.exact_model(P, c, 0.9).return_weights(rewards),
            {"QuantEcon evaluate_policy": one_by_one},
            agree=lambda ours, theirs: np.allclose(ours[:, :10], theirs),
            target=target,
            peer_share=10 / k,
            warm=False,
        )


def returns(bench, rng, kind, n, k, single=False):
    P, c, rewards = walk(kind, n, rng), rng.uniform(0.9, 1, n), rng.normal(size=(n, 2 * k))
    rewards = rewards.astype(np.float32)[:, ::2] if single else rewards[:, :k].copy()

    def system():
        return sparse.eye_array(n) - P * (0.95 * c)

    def krylov():
        A = sparse.csr_array(system())
        return np.transpose([bicgstab(A, r.astype(float), rtol=1e-13)[0] for r in rewards.T])

    peers = {"SciPy bicgstab": krylov} if k < 10 and kind != "dense" else {}
    if kind == "dense":
        peers["SciPy solve"] = lambda: linalg.solve(system(), rewards)
    elif kind != "mixed":
        peers["SciPy splu"] = lambda: splu(system().tocsc()).solve(rewards.astype(float))

    def ours():
        return ul.option_returns(P, c, rewards, 0.95)

    size = f"{kind} of {n:,} states, {k} {'strided float32 ' * single}reward{'s' * (k > 1)}"
    return bench.compare("option_returns", size, ours, peers, target=WRAPPER), ours


def cells(rng, n, dim, n_actions, n_skills, gamma):
    """Models like those of a skill library: noisy moves among random cells, and local skills."""
    points = rng.random((n, dim))
    tree, models, available = spatial.KDTree(points), [], []
    for move in rng.normal(size=(n_actions, dim)):
        near = tree.query(points + 0.5 * n ** (-1 / dim) * move / linalg.norm(move), 5)[1]
        chances = rng.dirichlet([8, 4, 2, 1, 1], n).ravel()
        P = sparse.csr_array((chances, (np.arange(5 * n) // 5, near.ravel())), (n, n))
        models.append(ul.OptionModel(sparse.eye_array(n), gamma * P.T, gamma))
        available.append(np.ones(n, bool))
    for skill in range(n_skills):
        inside = np.sort(tree.query(rng.random(dim), min(n // 8, 150))[1])
        P = models[skill % n_actions].M.T.tocsr()[inside]
        u = linalg.inv(np.eye(len(inside)) - P[:, inside].toarray())
        available.append(np.isin(np.arange(n), inside))
        place = sparse.eye_array(n, format="csr")[inside]
        u = place.T @ sparse.csr_array(u * (u > 1e-12))
        models.append(ul.OptionModel((u @ place).T, (u @ (P * ~available[-1])).T, gamma))
    return models, np.transpose(available)


def planning(bench, size, models, available, f):
    gamma, states = models[0].gamma, [np.flatnonzero(column) for column in available.T]
    paying = decision_process(
        [m.M.T[at] for m, at in zip(models, states, strict=True)], states, gamma
    )
    rows = [m.U.T[at] for m, at in zip(models, states, strict=True)]
    planner = ul.Planner(models, available)
    epsilon = 2e-10 * np.abs(planner.solve(f).values).max()

    def quantecon(method, limit):
        returns = np.concatenate([u @ f for u in rows]).reshape(-1, f.size // len(f))
        solved = [paying(R).solve(method, epsilon=epsilon, max_iter=limit).v for R in returns.T]
        return np.transpose(solved)[:-1].reshape(f.shape)

    peers = {"QuantEcon modified policy iteration": lambda: quantecon("mpi", 2000)}
    if len(f) <= 5000:
        peers["QuantEcon policy iteration"] = lambda: quantecon("pi", 50)
    return bench.compare("Planner.solve", size, lambda: planner.solve(f).values, peers)


def all_planning(bench, rng):
    cases = [(400, 2, 4, 8, 0.98), (1500, 2, 4, 16, 0.995), (1000, 1, 2, 4, 0.99)]
    cases += [(1000, 6, 64, 0, 0.95), (500, 32, 4, 4, 0.9)]
    for n, dim, n_actions, n_skills, gamma in [(48, 2, 2, 2, 0.9)] if bench.quick else cases:
        models, available = cells(rng, n, dim, n_actions, n_skills, gamma)
        size = f"{n:,} cells in {dim}-D, {n_actions} actions, {n_skills} skills, γ = {gamma}"
        planning(bench, f"{size}, one goal", models, available, np.eye(1, n)[0])
        if dim == 2:
            planning(bench, f"{size}, 5 random rewards", models, available, rng.normal(size=(n, 5)))
            seconds = bench.time(lambda m=models, a=available: ul.Planner(m, a))[0]
            bench.measure("Planner, preparation", size, seconds, "s")
    n = 20 if bench.quick else 500
    models = [ul.exact_model(walk("dense", n, rng), 0, 0.95) for _ in range(4)]
    planning(bench, f"4 dense options on {n} states", models, np.ones((n, 4)), rng.normal(size=n))
    times, memory = [], []
    for n in (30, 300) if bench.quick else (1500, 15_000):
        models, f = cells(rng, n, 2, 4, 0, 0.95)[0], rng.normal(size=n)
        times.append(bench.time(lambda m=models, f=f: ul.value_iteration(m, f))[0])
        memory.append(peak_memory(lambda m=models, f=f: ul.value_iteration(m, f)))
    bench.measure("value_iteration, time", "ten times the states", times[1] / times[0], "×", 20)
    bench.measure("value_iteration, memory", "ten times the states", memory[1] / memory[0], "×", 12)


def evaluation(bench, rng, size, models, h, f):
    pairs = list(zip(h.T, models, strict=True))

    def quantecon():
        K = sum(sparse.diags_array(share) @ m.M.T for share, m in pairs)
        paying = decision_process([K], [np.arange(len(h))], models[0].gamma)
        R = sum(share[:, None] * (m.U.T @ f) for share, m in pairs)
        return np.transpose(
            [paying(r).evaluate_policy(np.zeros(len(h) + 1, int))[:-1] for r in R.T]
        )

    bench.compare(
        "evaluate_policy", size, lambda: ul.evaluate_policy(models, f, h), {"QuantEcon": quantecon}
    )


def linear(bench, rng):
    n, width = (49, 5) if bench.quick else (10_000, 200)
    P, c, Phi = walk("grid", n, rng), rng.uniform(0.8, 1, n), rng.normal(size=(n, width))
    mu = np.full(n, 1 / n)

    def plain():
        K, stops = sparse.csr_array(P * c), sparse.csr_array(P * (1 - c))
        left = Phi.T * splu(sparse.csc_array(sparse.eye_array(n) - K.T)).solve(mu)
        C = left @ Phi
        A, B = C - 0.9 * left @ (K @ Phi), 0.9 * left @ (stops @ Phi)
        return linalg.pinv(A) @ np.hstack([C, B])

    bench.compare(
        "exact_linear_model",
        f"{n:,} states, {width} features",
        lambda: ul.exact_linear_model(P, c, Phi, mu, 0.9),
        {"SciPy": plain},
        agree=lambda model, theirs: np.allclose(np.hstack([model.U.T, model.M.T]), theirs),
        target=WRAPPER,
    )
    model, phi, b = ul.exact_linear_model(P, c, Phi, mu, 0.9), Phi[0], Phi[1]
    seconds = bench.time(lambda: ul.planning_step(b, phi, model, b, 0.1))[0]
    bench.measure("planning_step", f"{width} features", seconds, "s")


def sampling(bench, rng, game):
    mdp, option, n_runs = game.mdp, game.options[0], 5000 if bench.quick else 20_000
    moves = np.array(mdp.transitions)
    targets = np.argsort(-moves, axis=2)[..., :4]
    totals, acts = np.take_along_axis(moves, targets, 2).cumsum(2), option.policy.cumsum(1)

    def all_runs_at_once():
        s, run, steps = np.full(n_runs, game.base), np.arange(n_runs), []
        while len(s):
            chance = rng.random((3, len(s), 1))
            a = (acts[s, :-1] <= chance[0]).sum(1)
            arrival = targets[a, s, (totals[a, s, :-1] <= chance[1]).sum(1)]
            going = (chance[2, :, 0] < option.continuation[arrival]) & ~mdp.terminal[arrival]
            steps.append((s, a, arrival, going, run))
            s, run = arrival[going], run[going]
        rows = np.hstack(steps)
        return rows[:, np.argsort(rows[-1], kind="stable")][0]

    bench.compare(
        "FiniteMDP.sample_runs",
        f"{n_runs:,} runs on the StarCraft map",
        lambda: mdp.sample_runs(option, n_runs, game.base, seed=0).state,
        {"NumPy, all runs at once": all_runs_at_once},
        agree=lambda ours, theirs: (
            np.isclose(ours.mean(), theirs.mean(), rtol=0.05)
            and np.isclose(len(ours), len(theirs), rtol=0.2)
        ),
    )
    seconds = bench.time(lambda: mdp.sample_episodes(game.options, game.h, 3000, game.base))[0]
    bench.measure("FiniteMDP.sample_episodes", "3,000 StarCraft missions", seconds, "s")


def small_calls(bench, game):
    mdp, option, rewards = game.mdp, game.options[0], game.rewards["Thor"]
    for call, arguments in [
        (mdp.option_matrix, [option]),
        (mdp.expected_reward, [option, rewards]),
        (mdp.primitive_options, []),
        (mdp.model, [option, game.gamma]),
        (mdp.model(option, game.gamma).traditional, [rewards]),
    ]:
        bench.measure(call.__qualname__, "StarCraft", bench.time(partial(call, *arguments))[0], "s")


def run(bench):
    rng, game, scale = np.random.default_rng(0), ul.domains.StarCraft(), 100 if bench.quick else 1
    many_rewards(bench, rng)
    returns(bench, rng, "dense", 1000 // scale, 100, single=True)
    returns(bench, rng, "grid", 10_000 // scale, 1)
    returns(bench, rng, "grid", 10_000 // scale, 100)
    returns(bench, rng, "chain", 100_000 // scale, 10, single=True)
    small, large = (returns(bench, rng, "mixed", n // scale, 1) for n in (20_000, 200_000))
    bench.measure("option_returns, time", "ten times the states", large[0] / small[0], "×", 20)
    growth = peak_memory(large[1]) / peak_memory(small[1])
    bench.measure("option_returns, memory", "ten times the states", growth, "×", 12)
    all_planning(bench, rng)
    models = [game.mdp.model(option, game.gamma) for option in game.options]
    evaluation(bench, rng, "StarCraft, 4 rewards", models, game.h, rng.normal(size=(121, 4)))
    n = 40 if bench.quick else 5000
    models, h = cells(rng, n, 2, 4, 0, 0.98)[0], rng.dirichlet(np.ones(4), n)
    evaluation(bench, rng, f"{n:,} cells, 10 rewards", models, h, rng.normal(size=(n, 10)))
    linear(bench, rng)
    sampling(bench, rng, game)
    small_calls(bench, game)
