"""Planning over landmarks on large maps, beside the flat planners of chapter 14 and QuantEcon."""

import ast
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
from scipy import sparse

import uom_lib as ul
from benchmarks.harness import timed

CHAPTER = Path(__file__).parents[1] / "notebooks" / "14-large-maps.ipynb"
GAMMA, SLIP, SEED = 0.999, 1 / 3, 1414
KINDS = ["broad", "hazards", "small goal", "terrain"]


def protocol(grid, routes):
    """Chapter 14's own rewards, rivals and race, on another map: its imports and functions."""
    cells = nbformat.read(CHAPTER, 4).cells
    visible = [c.source for c in cells if c.cell_type == "code" and not c.metadata.get("tags")]
    kinds = ast.Import | ast.ImportFrom | ast.FunctionDef
    body = [node for node in ast.parse("\n".join(visible)).body if isinstance(node, kinds)]
    names = {"grid": grid, "routes": routes, "gamma": GAMMA, "slip": SLIP}
    exec(compile(ast.Module(body, []), CHAPTER.name, "exec"), names)
    return SimpleNamespace(**names)


def build(side):
    """A map, its options, and the seconds that they took once the kernels were loaded."""
    tiny, grid = (ul.domains.GridMap.caves(cells, SLIP, SEED) for cells in (20, side))
    ul.landmark_options(tiny.mdp, GAMMA)
    return grid, *timed(lambda: ul.landmark_options(grid.mdp, GAMMA, seed=SEED), 0)[::-1]


def at_scale(side):
    """Run in a process of its own, so that the peak memory is this job's."""
    grid, routes, seconds = build(side)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    chapter, rng = protocol(grid, routes), np.random.default_rng(SEED)
    plans = {}
    for kind in KINDS:
        rewards = [chapter.draw_reward(kind, rng) for _ in range(3)]
        plans[kind] = np.median(
            [ul.book.seconds(chapter.first_action, r, rng.integers(len(r))) for r in rewards]
        )
    return len(grid.xy), seconds, peak / (1e9 if sys.platform == "darwin" else 1e6), plans


def quantecon_solver(mdp):
    """Modified policy iteration, its fastest method here. The reward-free work is not timed."""
    from quantecon.markov import DiscreteDP

    states, actions = np.tile(np.arange(mdp.n_states), 4), np.arange(4).repeat(mdp.n_states)
    moves = sparse.csr_matrix(sparse.vstack(mdp.transitions))
    problem = DiscreteDP(np.zeros(len(states)), moves, GAMMA, states, actions)

    def solve(r):
        problem.R[:] = r[problem.s_indices]
        return problem.solve("mpi", epsilon=0.04 * np.ptp(r), max_iter=10_000).sigma

    return solve


def run(bench):
    grid, routes, seconds = build(40 if bench.quick else 500)
    chapter, rng = protocol(grid, routes), np.random.default_rng(SEED)
    size, job = f"{len(grid.xy):,} cells", "Landmarks: new reward to first action"
    bench.measure("landmark_options", size, seconds, "s")
    races = pd.DataFrame([chapter.time_to_match(chapter.race(k, rng)) for k in KINDS])
    bench.measure("Landmarks: share of the optimal gain", size, races.score.mean(), "", least=0.98)
    bench.measure(job, size, races.landmarks.mean(), "s")
    for rival, name, aim in [
        ("Dijkstra", "Dijkstra with sweeps, until as good", 100),
        ("value iteration", "value iteration, until as good", 100),
        ("converged", "value iteration, converged", None),
    ]:
        ratio = races[rival].sum() / races.landmarks.sum()
        bench.measure(f"{job}, against {name}", size, ratio, "×", least=aim)

    r = chapter.draw_reward("hazards", rng)
    for name, floor in [
        ("reading the reward", r.max),
        ("the product with U", lambda: routes.U @ r),
    ]:
        ratio = races.Dijkstra.mean() / bench.time(floor)[0]
        bench.measure(f"Dijkstra with sweeps, over the time of {name}", size, ratio, "×")
    afresh, stored = chapter.traditional_seconds(r, rng) / bench.time(lambda: routes.U @ r)[0]
    bench.measure("Option returns by U, against solving afresh", size, afresh, "×")
    bench.measure("Option returns by U, against stored LU factors", size, stored, "×")

    def as_good(_, theirs):
        policies = None, routes.plan(r).policy(), theirs
        random, ours, best = (chapter.exact_value(policy, r).mean() for policy in policies)
        return ours - random > 0.95 * (best - random)

    quantecon_solver(ul.domains.GridMap(["..."]).mdp)(np.arange(3.0))  # compiles it
    solve = quantecon_solver(grid.mdp)
    bench.compare(
        job, size, lambda: routes.plan(r).act(0), {"QuantEcon": lambda: solve(r)}, as_good
    )

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        cells, seconds, gigabytes, plans = pool.submit(
            at_scale, 40 if bench.quick else 1250
        ).result()
    size = f"{cells:,} cells"
    bench.measure("landmark_options", size, seconds, "s", limit=30)
    bench.measure("landmark_options: peak memory, map included", size, gigabytes, "GB", limit=2)
    bench.measure(f"{job}, slowest of four kinds", size, max(plans.values()), "s", limit=0.02)
    for kind, seconds in plans.items():
        bench.measure(f"{job}, {kind}", size, seconds, "s")
