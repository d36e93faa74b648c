"""Collecting and reading transitions, beside Gymnasium and pandas."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import uom_lib as ul
from benchmarks.harness import WRAPPER, peak_memory


def python_loop(env, n_steps):
    """The loop that Gymnasium's documentation shows, keeping each step."""
    env.action_space.seed(0)
    rows, (state, _) = [], env.reset(seed=0)
    for _ in range(n_steps):
        action = env.action_space.sample()
        arrival, reward, terminated, truncated, _ = env.step(action)
        rows.append((state, action, arrival, reward, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else arrival
    return [np.array(column) for column in zip(*rows, strict=True)]


def vector_loop(env, n_steps):
    """The same for a vector environment that resets on the step after an episode's end."""
    env.action_space.seed(0)
    rows, (states, _), resetting = [], env.reset(seed=0), np.zeros(env.num_envs, bool)
    while n_steps > 0:
        actions = env.action_space.sample()
        arrivals, rewards, terminated, truncated, _ = env.step(actions)
        row = states, actions, arrivals, rewards, terminated, truncated
        rows.append([column[~resetting] for column in row])
        n_steps -= len(rows[-1][0])
        states, resetting = arrivals, terminated | truncated
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def same_car(_, theirs):
    """The random streams differ, so replay Gymnasium's steps in our car."""
    states, actions, arrivals = (column[:500] for column in theirs[:3])
    env = ul.domains.MountainCar(start=states, max_steps=1)
    rest = iter(actions)
    ours = ul.collect(env, len(states), policy=lambda _: next(rest))
    return np.allclose(ours.next_states, arrivals, atol=1e-6)


def same_drift(ours, theirs):
    """The random streams differ, so compare the mean length of a step."""
    lengths = [
        np.linalg.norm(b - a, axis=1).mean()
        for a, b in [(ours.states, ours.next_states), (theirs[0], theirs[2])]
    ]
    return np.isclose(*lengths, rtol=0.5)


def collecting(bench):
    short = 1000 if bench.quick else 20_000
    car, theirs = ul.domains.MountainCar(), gym.make("MountainCar-v0")
    for n in [short] if bench.quick else [40_000, 1_000_000]:
        bench.compare(
            "collect, our mountain car",
            f"{n:,} steps",
            partial(ul.collect, car, n, seed=0),
            {"Python loop over MountainCar-v0": partial(python_loop, theirs, short)},
            agree=same_car,
            target=100,
            peer_share=short / n,
        )
    large = 10 * n
    seconds, _ = bench.time(partial(ul.collect, car, large, seed=0), warm=False)
    bench.measure("collect, our mountain car", f"{large:,} steps", seconds, "s")
    for size in (n, large):
        peak = peak_memory(partial(ul.collect, car, size, seed=0)) / size
        bench.measure("collect, peak memory", f"{size:,} steps", peak, "bytes a step")
    for env in (ul.domains.Rooms(), ul.domains.MultiValley()):
        seconds, _ = bench.time(partial(ul.collect, env, n, hold=10, seed=0))
        bench.measure(f"collect, {type(env).__name__}", f"{n:,} steps", seconds, "s")
    for name, env, loop, n in [
        ("Acrobot-v1", gym.make("Acrobot-v1"), python_loop, short // 4),
        ("Pendulum-v1", gym.make("Pendulum-v1"), python_loop, short // 4),
        ("64 × CartPole-v1", gym.make_vec("CartPole-v1", 64), vector_loop, 5 * short),
    ]:
        ours, peers = partial(ul.collect, env, n, seed=0), {"Python loop": partial(loop, env, n)}
        bench.compare(f"collect, {name}", f"{n:,} steps", ours, peers, same_drift, target=WRAPPER)


def with_pandas(load, columns):
    """The same arrays: each episode's steps together, none across a gap, with coded actions."""
    frame = load()
    if not frame["run"].is_monotonic_increasing:
        frame = frame.sort_values("run", kind="stable")
    track, run = frame[columns].to_numpy(float), frame["run"].to_numpy()
    moves = pd.factorize(frame["move"], sort=True)[0]
    seen = np.isfinite(track).all(axis=1)
    keep = np.append(seen[:-1] & seen[1:] & (run[:-1] == run[1:]) & (moves[:-1] >= 0), False)
    rows, track = np.flatnonzero(keep), np.ascontiguousarray(track)
    return track.take(rows, axis=0), moves[rows], track.take(rows + 1, axis=0), ~keep[rows + 1]


def same_steps(ours, theirs):
    columns = ours.states, ours.actions, ours.next_states, ours.truncated
    return all(map(np.allclose, columns, theirs))


def reading(bench, folder):
    rng = np.random.default_rng(0)
    cases = [(30_000, 1, "CSV"), (30_000, 6, "CSV"), (300_000, 6, "CSV"), (20_000, 32, "CSV")]
    cases += [(100_000, 2, kind) for kind in ("semicolon CSV", "gzipped CSV", "interleaved CSV")]
    cases += [(1_000_000, 2, kind) for kind in ("Parquet", "float32 DataFrame")]
    for n, dim, kind in cases:
        n = 500 if bench.quick else n
        columns = [f"x{axis}" for axis in range(dim)]
        frame = pd.DataFrame(rng.normal(size=(n, dim)), columns=columns)
        frame["run"] = np.arange(n) % 16 if kind == "interleaved CSV" else np.arange(n) // 200
        frame["move"] = rng.choice(["left", "right"], n)
        source = folder / "log"
        if kind == "Parquet":
            frame.to_parquet(source)
            loads = {"pandas": partial(pd.read_parquet, source)}
        elif kind == "float32 DataFrame":
            source = frame.astype(dict.fromkeys(columns, "float32"))
            loads = {"pandas": partial(source.copy, deep=False)}
        else:
            options = {"sep": ";", "decimal": ","} if kind == "semicolon CSV" else {}
            options |= {"compression": "gzip"} if kind == "gzipped CSV" else {}
            frame.to_csv(source, index=False, **options)
            loads = {
                f"pandas, {engine} engine": partial(pd.read_csv, source, engine=engine, **options)
                for engine in ("c", "pyarrow")
            }
        ours = partial(ul.read_transitions, source, columns, action="move", episode="run")
        job, size = f"read_transitions, {kind}", f"{n:,} rows × {dim}"
        peers = {name: partial(with_pandas, load, columns) for name, load in loads.items()}
        bench.compare(job, size, ours, peers, same_steps, target=WRAPPER)


def constructing(bench):
    n = 1000 if bench.quick else 10_000_000
    rng = np.random.default_rng(0)
    track, actions = rng.random((n + 1, 4)), rng.integers(3, size=n)
    track.flags.writeable = False
    build = partial(ul.Transitions, track[:-1], actions, track[1:])
    job, size = "Transitions from read-only states", f"{n:,} rows × 4"
    bench.measure(job, size, bench.time(build, warm=False)[0], "s")
    bench.measure(f"{job}, peak memory", size, peak_memory(build) / n, "bytes a step")


def run(bench):
    collecting(bench)
    with tempfile.TemporaryDirectory() as folder:
        reading(bench, Path(folder))
    constructing(bench)
