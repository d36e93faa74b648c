"""The learners and the feature maps, beside NumPy, SciPy and scikit-learn."""

from functools import lru_cache, partial

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel

import uom_lib as ul
from benchmarks.harness import WRAPPER, peak_memory, same

GAMMA, STEP = 0.9, 0.02
TILES = ul.Tiles([0, 0], [1, 1], 7, n_tilings=8)
KINDS = {
    "121 one-hot": lambda xy: ul.one_hot((xy * 11).astype(int) @ [11, 1], 121),
    "512 with 8 active": TILES,
    "1,444 one-hot": lambda xy: ul.one_hot((xy * 38).astype(int) @ [38, 1], 1444),
    "1 dense": lambda xy: waves(xy, 1),
    "6 dense": lambda xy: waves(xy, 6),
    "32 dense, float32, strided": lambda xy: waves(xy, 64).astype(np.float32)[:, ::2],
}


def waves(xy, n):
    return np.cos(xy @ np.random.default_rng(0).normal(0, 12, (2, n))) / np.sqrt(n)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@lru_cache(2)
def experience(kind, n_rows):
    """A random walk in the unit square, in runs of 20 steps on average."""
    rng = np.random.default_rng(0)
    walk = np.abs(rng.normal(0, 0.05, (n_rows + 1, 2)).cumsum(axis=0) % 2 - 1) * 0.999
    phi = KINDS[kind](walk)
    return phi[:-1], phi[1:], rng.random(n_rows) < 0.05


def matrices(model):
    return dense(model.U), dense(model.M)


def printed_rules(phi, next_phi, stopped, transient):
    U, M = np.zeros((2, phi.shape[1], phi.shape[1]))
    first, duration = phi[0], 1
    for x, y, stop in zip(phi, next_phi, stopped, strict=True):
        U += np.outer(STEP * (x - U @ (x if stop else x - GAMMA * y)), x)
        if transient == "step":
            M += np.outer(STEP * (GAMMA * y - M @ x if stop else M @ (GAMMA * y - x)), x)
        elif stop:
            M += np.outer(STEP * (GAMMA**duration * y - M @ first), first)
            first, duration = y, 0
        duration += 1
    return U, M


def indexed_rules(phi, next_phi, stopped):
    """The step rule in NumPy, touching only the active binary features."""
    n = phi.shape[1]
    W = np.zeros((n, 2 * n))
    active = (matrix.indices.reshape(len(stopped), -1) for matrix in (phi, next_phi))
    for x, y, stop in zip(*active, stopped, strict=True):
        error = -W[x].sum(axis=0)
        error[x] += 1
        if stop:
            error[n + y] += GAMMA
        else:
            error += GAMMA * W[y].sum(axis=0)
        W[x] += STEP * error
    return W[:, :n].T, W[:, n:].T


def td(phi, next_phi, stopped, transient="step"):
    return matrices(ul.TDUOM(GAMMA, STEP, transient).fit(phi, next_phi, stopped).model_)


def bench_td(bench):
    for kind, transient, n_rows, prefix in [
        ("121 one-hot", "run", 1_000_000, 10_000),
        ("121 one-hot", "step", 1_000_000, 10_000),
        ("512 with 8 active", "run", 100_000, 1000),
        ("512 with 8 active", "step", 100_000, 500),
        ("6 dense", "step", 1_000_000, 10_000),
        ("32 dense, float32, strided", "step", 100_000, 10_000),
    ]:
        n_rows, prefix = (200, 50) if bench.quick else (n_rows, prefix)
        rows = experience(kind, n_rows)
        first = [column[:prefix] for column in rows]
        plain = [dense(first[0]).astype(float), dense(first[1]).astype(float), first[2]]
        compare = partial(
            bench.compare,
            size=f"{n_rows:,} rows, {kind}",
            ours=partial(td, *rows, transient),
            agree=lambda _, theirs, expected=td(*first, transient): same(expected, theirs),  # noqa: B008
            peer_share=prefix / n_rows,
        )
        loop = {"NumPy loop of the printed rules": partial(printed_rules, *plain, transient)}
        is_sparse = sparse.issparse(rows[0])
        seconds = compare(f"TDUOM, {transient} rule", peers=loop, target=100 if is_sparse else 2)
        if is_sparse and transient == "step":
            loop = {"NumPy loop over active features": partial(indexed_rules, *first)}
            compare("TDUOM, against a sparse loop", peers=loop)
        if kind == "512 with 8 active" and transient == "step":
            # For each of U and M, 16 rows of weights are read and 8 are updated.
            rate = 2 * 24 * 512 * 2 * n_rows / seconds
            bench.measure("TDUOM arithmetic", kind, rate / 1e9, "GFLOP/s")
            bench.measure(
                "TDUOM weight traffic", kind, 2 * 32 * 512 * 8 * n_rows / seconds / 1e9, "GB/s"
            )


def scipy_sums(phi, next_phi, stopped):
    phi, next_phi = (matrix.astype(float, copy=False) for matrix in (phi, next_phi))
    left = phi.T.tocsr() if sparse.issparse(phi) else phi.T
    C = dense(left @ phi)
    B = GAMMA * dense(phi[stopped].T @ next_phi[stopped])
    return C - GAMMA * dense(left @ next_phi) + B, C, B


def scipy_solve(A, C, right):
    sizes, axes = linalg.eigh(C, driver="evd")
    span = axes[:, sizes > 1e-11 * sizes.max()]
    return span @ linalg.solve(span.T @ A @ span, span.T @ right)


def scipy_uom(phi, next_phi, stopped, redundant=False):
    A, C, B = scipy_sums(phi, next_phi, stopped)
    right, used = np.hstack([C, B]), np.flatnonzero(C.diagonal())
    both, block = np.zeros(right.shape), np.ix_(used, used)
    if redundant:
        both[used] = scipy_solve(A[block], C[block], right[used])
    else:
        both[used] = linalg.solve(A[block], right[used])
    return both[:, : len(C)].T, both[:, len(C) :].T


def least_squares(phi, next_phi, stopped):
    return matrices(ul.LeastSquaresUOM(GAMMA).fit(phi, next_phi, stopped).model_)


def close(ours, theirs):
    return np.allclose(ours, theirs, atol=1e-5)


def bench_least_squares(bench):
    for kind, n_rows in [
        ("121 one-hot", 1_000_000),
        ("512 with 8 active", 1_000_000),
        ("121 one-hot", 2000),
        ("512 with 8 active", 2000),
        ("6 dense", 2000),
        ("1 dense", 1_000_000),
        ("6 dense", 1_000_000),
        ("32 dense, float32, strided", 300_000),
    ]:
        rows = experience(kind, n_rows := 2000 if bench.quick else n_rows)
        peers = {"SciPy": partial(scipy_uom, *rows, redundant="active" in kind)}
        size, ours = f"{n_rows:,} rows, {kind}", partial(least_squares, *rows)
        bench.compare("LeastSquaresUOM", size, ours, peers, close)

    n_rows, n_options = (2000, 2) if bench.quick else (500_000, 20)
    phi, next_phi, stopped = experience("1,444 one-hot", n_rows)
    option = phi.indices * n_options // 1444

    def ours():
        models = ul.LeastSquaresUOM(GAMMA).fit(phi, next_phi, stopped, option=option).models_
        return [model.return_weights(np.ones(1444)) for model in models.values()]

    def peer():
        masks = (option == o for o in np.unique(option))
        return [scipy_uom(phi[at], next_phi[at], stopped[at])[0].sum(axis=0) for at in masks]

    size = f"{n_rows:,} rows, 1,444 one-hot, {n_options} options"
    bench.compare("LeastSquaresUOM", size, ours, {"SciPy": peer})


def bench_rewards(bench):
    n_rows, prefix = (2000, 100) if bench.quick else (500_000, 5000)
    phi, next_phi, stopped = experience("512 with 8 active", n_rows)
    rewards = np.random.default_rng(1).normal(size=(n_rows, 10))
    r, size = rewards[:, 0].copy(), f"{n_rows:,} rows, 512 with 8 active"
    settings = {"fit_intercept": False, "shuffle": False, "learning_rate": "constant"}
    sgd = partial(SGDRegressor, penalty=None, eta0=STEP, **settings)
    bench.compare(
        "LMSReward",
        size,
        lambda: ul.LMSReward(STEP).fit(phi, r).model_,
        {"scikit-learn": lambda: sgd().partial_fit(phi, r).coef_},
    )
    C = lambda: dense(phi.T @ phi)  # noqa: E731
    bench.compare(
        "fit_reward",
        f"{size}, 10 rewards",
        lambda: ul.fit_reward(phi, rewards),
        {"SciPy": lambda: scipy_solve(gram := C(), gram, phi.T @ rewards)},
        close,
    )
    x = experience("32 dense, float32, strided", n_rows // 5)[0].astype(float)
    y = r[: len(x)]
    bench.compare(
        "fit_reward",
        f"{len(x):,} rows, 32 dense",
        lambda: ul.fit_reward(x, y),
        {"scikit-learn": lambda: LinearRegression(fit_intercept=False).fit(x, y).coef_},
        close,
    )
    bench.compare(
        "LeastSquaresLOEM",
        f"{size}, 10 rewards",
        lambda: ul.LeastSquaresLOEM(GAMMA).fit(phi, next_phi, rewards, stopped).model_,
        {"SciPy": lambda: scipy_solve(*scipy_sums(phi, next_phi, stopped)[:2], phi.T @ rewards)},
        close,
    )

    def loem(n):
        return ul.TDLOEM(GAMMA, STEP).fit(phi[:n], next_phi[:n], rewards[:n], stopped[:n]).model_

    def loop():
        b, now, then = (
            np.zeros((512, 10)),
            phi.indices.reshape(-1, 8),
            next_phi.indices.reshape(-1, 8),
        )
        for x, y, reward, stop in zip(now[:prefix], then, rewards, stopped, strict=False):
            b[x] += STEP * (reward + (0 if stop else GAMMA * b[y].sum(axis=0)) - b[x].sum(axis=0))
        return b

    bench.compare(
        "TDLOEM",
        f"{size}, 10 rewards",
        partial(loem, n_rows),
        {"NumPy loop over active features": loop},
        lambda _, theirs: same(loem(prefix), theirs),
        peer_share=prefix / n_rows,
    )


def numpy_tiles(states, n_tiles, n_tilings):
    dim = states.shape[1]
    shifts = np.outer(range(n_tilings), range(1, 2 * dim, 2)) % n_tilings / n_tilings
    strides = (n_tiles + 1) ** np.arange(dim, -1, -1)
    cells = (states[:, None] * n_tiles + shifts).astype(np.int64).clip(0, n_tiles)
    active = cells @ strides[1:] + strides[0] * np.arange(n_tilings)
    starts = np.arange(0, active.size + 1, n_tilings)
    shape = len(states), strides[0] * n_tilings
    return sparse.csr_array((np.ones(active.size), active.ravel(), starts), shape=shape)


def bench_features(bench):
    n_rows, rng = 1000 if bench.quick else 200_000, np.random.default_rng(2)

    def equal(ours, theirs):
        return np.array_equal(ours.indices, theirs.indices)

    for dim in (1, 6):
        states, tiles = rng.random((n_rows, dim)), ul.Tiles(np.zeros(dim), np.ones(dim), 4, 8)
        peers = {"NumPy": partial(numpy_tiles, states, 4, 8)}
        bench.compare(
            "Tiles", f"{n_rows:,} states in {dim}-D", partial(tiles, states), peers, equal
        )
    for dim in (1, 6, 32):
        states, centres = rng.random((n_rows // 4, dim)), rng.random((100, dim))
        bench.compare(
            "radial_features",
            f"{len(states):,} states in {dim}-D, 100 centres",
            partial(ul.radial_features, states, centres, 1.0),
            {"scikit-learn": partial(rbf_kernel, states, centres, gamma=0.5)},
            target=WRAPPER,
        )
    cells, identity = rng.integers(121, size=5 * n_rows), sparse.eye_array(121, format="csr")
    peers = {"SciPy": lambda: identity[cells]}
    ours = partial(ul.one_hot, cells, 121)
    bench.compare("one_hot", f"{len(cells):,} states", ours, peers, equal, target=WRAPPER)


def bench_growth(bench):
    n_rows = 200 if bench.quick else 100_000
    both = [experience("121 one-hot", n) for n in (n_rows, 10 * n_rows)]
    for name, learn in (("TDUOM", td), ("LeastSquaresUOM", least_squares)):
        calls = [partial(learn, *rows) for rows in both]
        size = f"{n_rows:,} to {10 * n_rows:,} rows"
        small, large = (bench.time(call)[0] for call in calls)
        bench.measure(f"{name}, growth in time", size, large / small, "×", limit=15)
        small, large = map(peak_memory, calls)
        bench.measure(f"{name}, growth in memory", size, large / small, "×", limit=11)


def run(bench):
    for part in (bench_td, bench_least_squares, bench_rewards, bench_features, bench_growth):
        part(bench)
