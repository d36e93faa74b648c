"""Saving and loading, beside NumPy's own archives."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import uom_lib as ul
from benchmarks.harness import WRAPPER


def numpy_save(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())


def numpy_load(path):
    with np.load(path) as arrays:
        return dict(arrays)


def beside_numpy(bench, folder, size, thing, names):
    ours, theirs = folder / "ours.npz", folder / "theirs.npz"
    arrays = {name: getattr(thing, name) for name in names}

    def same(loaded, plain):
        return all(np.array_equal(getattr(loaded, name), plain[name]) for name in names)

    bench.compare(
        "save",
        size,
        partial(thing.save, ours),
        {"NumPy savez": partial(numpy_save, theirs, arrays)},
        lambda *_: same(ul.load(ours), numpy_load(theirs)),
        WRAPPER,
    )
    peers = {"NumPy load": partial(numpy_load, theirs)}
    bench.compare("load", size, partial(ul.load, ours), peers, same, WRAPPER)


def run(bench):
    n, n_steps, n_nodes = (20, 5000, 40) if bench.quick else (2000, 10**6, 400)
    model = ul.exact_model(np.random.default_rng(0).dirichlet(np.ones(n), n), 0.9, 0.9)
    steps = ul.collect(ul.domains.Rooms(), n_steps, hold=5, seed=0)
    columns = "states actions next_states rewards terminated truncated".split()
    skills = ul.discover(steps[:100_000], n_nodes=n_nodes)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        beside_numpy(bench, folder, f"a dense model of {n:,} states", model, ["U", "M"])
        beside_numpy(bench, folder, f"{n_steps:,} transitions", steps, columns)
        for thing in skills.graph, skills.partition, skills:
            path, size = folder / "thing.npz", f"{type(thing).__name__}, {n_nodes} nodes"
            bench.measure("save", size, bench.time(partial(thing.save, path))[0], "s")
            bench.measure("load", size, bench.time(partial(ul.load, path))[0], "s")
