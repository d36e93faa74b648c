"""How long Ctrl-C may have to wait during each kind of long call."""

import signal
import time
from functools import partial

import numpy as np

import uom_lib as ul
from benchmarks.bench_models import walk
from benchmarks.bench_skills import clumped_graph


def longest_wait(call):
    """The longest time for which Python answered no signal, as it must to notice Ctrl-C."""
    answered = [time.perf_counter()]
    previous = signal.signal(signal.SIGALRM, lambda *_: answered.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return np.diff([*answered, time.perf_counter()]).max()


def run(bench):
    if not hasattr(signal, "setitimer"):
        return
    rng, shrink = np.random.default_rng(0), 100 if bench.quick else 1
    n, n_steps, n_nodes = 4000 // shrink, 2_000_000 // shrink, 2000 // shrink
    P, grid = walk("dense", n, rng), walk("grid", 250_000 // shrink, rng)
    rewards, phi = rng.random((grid.shape[0], 30)), rng.random((3 * n + 1, n // 2))
    rows = phi[:-1], phi[1:], rng.random(3 * n) < 0.1
    env = ul.domains.MultiValley(tasks=False)
    steps = ul.collect(env, n_steps, hold=10, seed=0)
    tiles = ul.Tiles(env.observation_space.low, env.observation_space.high, 5, 10)
    graph, clumps = ul.fige(steps, n_nodes, n_iter=1), clumped_graph(25 * n_nodes, 4)
    size = f"{n_steps:,} steps, {n_nodes:,} nodes"
    calls = {
        ("exact_model", f"dense, {n:,} states"): partial(ul.exact_model, P, 0.9, 0.9),
        ("option_returns", f"grid of {len(rewards):,} states"): partial(
            ul.option_returns, grid, 1, rewards, 0.999
        ),
        ("LeastSquaresUOM", f"{n // 2:,} dense features"): lambda: (
            ul.LeastSquaresUOM(0.9).fit(*rows).model_
        ),
        ("TDUOM", f"{n // 20:,} dense features"): lambda: ul.TDUOM(0.9, 1 / n).fit(
            *(x[:, : n // 20] for x in rows[:2]), rows[2]
        ),
        ("QLearner.run", f"{5 * n_steps:,} steps"): lambda: ul.QLearner(env, tiles).run(
            n_steps=5 * n_steps
        ),
        ("fige", size): partial(ul.fige, steps, n_nodes),
        ("refine", size): partial(ul.refine, graph, steps, n_iter=2),
        ("partition", f"{len(clumps.nodes):,} nodes"): partial(ul.partition, clumps),
        ("discover", size): partial(ul.discover, steps, n_nodes=n_nodes),
    }
    for (job, size), call in calls.items():
        bench.measure(job, size, longest_wait(call), "s", limit=1)
