"""Exact search, the readers and the linear model, on synthetic corpora up to the paper's size."""

import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.linalg import bicgstab

import uom_lib as ul
from benchmarks.harness import WRAPPER, peak_memory

DAMPING = 0.9 * 0.75
QUERIES = {
    "a rare word": "word20000",
    "a middling word": "word200",
    "an author": 'author:"Author 5"',
    "the commonest word": "word0",
    "three common words": "word0 word2 word4",
}


def power_iteration(K, r, tolerance=1e-9):
    v = r
    while True:
        v, before = K @ v, v
        v += r
        if (v - before).max() < tolerance:
            return v


def top_ten(v):
    rows = np.flatnonzero(v > 1e-12)
    return -np.sort(-np.partition(v[rows], -min(10, len(rows)))[-10:]) if len(rows) else v[:0]


def same_scores(found, theirs):
    return np.allclose(found.score, theirs[: len(found)], atol=1e-6) and all(
        theirs[len(found) :] < 1e-6
    )


def searches(bench, recommender, size, queries, target, tolerance=1e-9):
    """The peers get their matrices and rewards ready made, and stop at ``tolerance``."""
    K = DAMPING * recommender.P
    A = (sparse.eye_array(K.shape[0]) - K).tocsr()
    for name in queries:
        r = recommender.corpus.features(QUERIES[name]).toarray().ravel()
        if not r.any():
            continue
        peers = {"SciPy power iteration": lambda r=r: top_ten(power_iteration(K, r, tolerance))}
        if np.allclose(A @ bicgstab(A, r, rtol=tolerance)[0], r, atol=1e-6):  # it can break down
            peers["SciPy bicgstab"] = lambda r=r: top_ten(bicgstab(A, r, rtol=tolerance)[0])
        ours = partial(recommender.search, QUERIES[name])
        bench.compare(f"Exact top ten, {name}", size, ours, peers, same_scores, target)


def reference_lists(corpus):
    ids = pa.array(corpus.articles.id, pa.large_string())
    cited = ids.take(corpus.citations.indices)
    return pa.LargeListArray.from_arrays(
        corpus.citations.indptr, pa.chunked_array(cited).combine_chunks()
    )


def write_aminer(corpus, path):
    """AMiner text, with an abstract of 1,000 characters for one article in three."""
    articles, references = corpus.articles, reference_lists(corpus)
    abstract = f"#!{'lorem ipsum ' * 84}\n"
    with path.open("w") as file:
        file.write(f"{len(corpus)}\n")
        for start in range(0, len(corpus), 30_000):
            part = pa.Table.from_pandas(articles[start : start + 30_000])
            authors = pc.binary_join(part["authors"], pa.scalar(",", pa.large_string()))
            cited = pc.binary_join(
                references[start : start + 30_000], pa.scalar("\n#%", pa.large_string())
            )
            columns = part["title"], authors, part["year"], part["venue"], part["id"], cited
            rows = enumerate(zip(*(column.to_pylist() for column in columns), strict=True))
            file.writelines(
                f"#*{title}\n#@{names}\n#t{year}\n#c{venue}\n#index{key}\n#%{refs}\n"
                f"{'' if i % 3 else abstract}\n"
                for i, (title, names, year, venue, key, refs) in rows
            )


def read_and_build(path):
    """Run in a new process, so that its peak memory is its own."""
    read, recommender = ul.read_corpus, ul.Recommender
    start = time.perf_counter()
    corpus = read(path)
    middle = time.perf_counter()
    recommender(corpus)
    end = time.perf_counter()
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss is inherited from the parent
        peak = 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return middle - start, end - middle, peak / 1e9, (len(corpus), corpus.citations.nnz)


def at_scale(bench, corpus, size, share, folder):
    write_aminer(corpus, path := folder / "aminer.txt")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        reading, building, peak, counts = pool.submit(read_and_build, path).result()
    assert counts == (len(corpus), corpus.citations.nnz)
    size = f"{size}, {path.stat().st_size / 1e6:,.0f} MB"
    bench.measure("Read AMiner text and build", size, reading + building, "s", limit=60 * share)
    bench.measure("Read AMiner text and build, peak memory", size, peak, "GB", limit=4)
    bench.measure("Build the search index", size, building, "s")


def with_pandas(read, path):
    """What a pandas user would write: load, split the lists, and look the references up."""
    frame = read(path)
    if isinstance(frame.references.dropna().iloc[0], str):
        for name in "authors", "references":
            frame[name] = frame[name].str.split(";")
    cited = frame.references.explode().dropna()
    rows = pd.Index(frame.id).get_indexer(cited)
    entries = np.ones((rows >= 0).sum()), (cited.index[rows >= 0], rows[rows >= 0])
    return sparse.csr_array(entries, shape=(len(frame),) * 2)


def readers(bench, corpus, folder):
    table = pa.Table.from_pandas(corpus.articles).append_column(
        "references", reference_lists(corpus)
    )
    records = table.to_pylist()
    frame = pd.DataFrame(records)
    (folder / "JSON Lines").write_text("\n".join(map(json.dumps, records)))
    (folder / "JSON array").write_text(json.dumps(records))
    frame.to_parquet(folder / "Parquet")
    frame.map(lambda x: ";".join(x) if isinstance(x, list) else x).to_csv(
        folder / "CSV", index=False
    )
    for name, read in {
        "JSON Lines": partial(pd.read_json, lines=True),
        "JSON array": pd.read_json,
        "CSV": pd.read_csv,
        "Parquet": pd.read_parquet,
    }.items():
        bench.compare(
            f"read_corpus, {name}",
            f"{len(corpus):,} synthetic articles",
            partial(ul.read_corpus, folder / name),
            {"pandas, unchecked": partial(with_pandas, read, folder / name)},
            lambda ours, theirs: (ours.citations != theirs).nnz == 0,
            target=WRAPPER,
        )


def other_calls(bench, corpus, size):
    def seconds(job, call):
        bench.measure(job, size, bench.time(call)[0], "s")

    recommender, query = ul.Recommender(corpus), QUERIES["three common words"]
    for walk in "author", "keyword":
        seconds(f"Add the {walk} walk", partial(ul.Recommender, corpus, walk))
    model = recommender.learn()
    batch = [f"word{2 * i}" for i in range(100)]
    seconds("Exact top ten, batch of 100", lambda: recommender.search(batch))
    seconds("Exact values of all articles", lambda: recommender.values(query))
    seconds("Explain a score", partial(recommender.explain, query, corpus.articles.id.iloc[-1]))
    seconds("List the 58 commonest terms", partial(corpus.common_terms, 58))
    seconds("Sample 3,000 walks", recommender.sample)
    seconds("Learn a linear ranking, 58 terms", recommender.learn)
    seconds("Linear top ten", lambda: recommender.search(query, model=model))
    bench.measure(
        "Exact top ten, memory", size, peak_memory(lambda: recommender.search(query)) / 1e6, "MB"
    )


def run(bench):
    paper = 15_000 if bench.quick else 1_500_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for share in 1, 0.1:
            n = int(paper * share)
            size, start = f"{n:,} synthetic articles", time.perf_counter()
            corpus = ul.synthetic_corpus(n, seed=0)
            bench.measure("synthetic_corpus", size, time.perf_counter() - start, "s")
            if share == 1 or not bench.quick:
                at_scale(bench, corpus, size, share, folder)
            searches(bench, ul.Recommender(corpus), size, QUERIES, 20 if share == 1 else 2)
        other_calls(bench, corpus, size)
        readers(bench, ul.synthetic_corpus(paper // 30, seed=1), folder)

    # Inputs that the sweep was not made for: many more references, and one giant cycle.
    rng, cites = np.random.default_rng(0), corpus.citations
    citing = rng.integers(1, n, 15 * n)
    dense = sparse.csr_array((np.ones(15 * n), (citing, rng.integers(citing))), shape=(n, n))
    back = dense.T.tocsr()
    back.data *= rng.random(back.nnz) < 0.02
    # On a cycle the sweep iterates too, to rounding error, so there the peers do the same.
    for name, graph, tolerance in (
        ("15 references each", dense + cites, 1e-9),
        ("2% cite back, both to rounding error", dense + back, 1e-15),
    ):
        recommender = ul.Recommender(ul.Corpus(corpus.articles, graph))
        searches(bench, recommender, f"{size}, {name}", ["three common words"], 2, tolerance)
    real = ul.Recommender(ul.read_corpus(ul.book.data_path("corpus", "motor-learning.jsonl.gz")))
    K, r = DAMPING * real.P, real.corpus.features("motor adaptation").toarray().ravel()

    def with_table():
        v = power_iteration(K, r)
        rows = np.argsort(-v)[:10]
        return real.corpus.articles.take(rows).assign(score=v[rows])

    bench.compare(
        "Exact top ten, as a table",
        "3,925 real articles",
        lambda: real.search("motor adaptation"),
        {"SciPy power iteration": with_table},
        lambda ours, theirs: np.allclose(ours.score, theirs.score),
    )
