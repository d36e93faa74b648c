"""Compiled kernels: their disk cache, Ctrl-C, threads, and running without the compiler."""

import importlib
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uom_lib as ul
from uom_lib.checks import frozen
from uom_lib.compiling import on_threads, progress, uninterrupted

TOUR = """
import numpy as np, uom_lib as ul
game = ul.domains.StarCraft()
rows = game.mdp.sample_episodes(game.options, game.h, 2, game.base, max_steps=30, seed=0)
tiles = ul.Tiles([1, 1], [11, 11], 2, n_tilings=2)
phi, next_phi, r = tiles(game.xy[rows.state]), tiles(game.xy[rows.next_state]), 1.0 * rows.action
found = [rows.state, ul.LMSReward().fit(phi, r).model_]
found.append(ul.TDLOEM(0.9).fit(phi, next_phi, r, rows.stopped).model_)
for learner in ul.TDUOM(0.9), ul.TDUOM(0.9, transient="run"), ul.LeastSquaresUOM(0.9):
    model = learner.fit(phi, next_phi, rows.stopped).model_
    found += [model.U, model.M]
moves = [game.mdp.model(move, 0.9) for move in game.mdp.primitive_options()]
found.append(ul.value_iteration(moves, game.rewards["Thor"]).values)
found.append(ul.Recommender(ul.synthetic_corpus(200, seed=0)).values("word0"))
env = ul.domains.MultiValley(max_steps=20)
steps = ul.collect(env, 200, seed=0)
graph = ul.fige(steps, 10, seed=0)
parts = ul.partition(graph)
box = env.observation_space
learner = ul.QLearner(env, ul.Tiles(box.low, box.high, 2), parts, seed=0)
found += [graph.nodes, parts.labels, learner.run(n_episodes=2).returns]
found = np.concatenate([np.ravel(x) for x in found])
"""


def python(code, folder, **env):
    env = os.environ | {"PYTHONPATH": str(Path(ul.__file__).parents[1])} | env
    return subprocess.check_output([sys.executable, "-Bc", code], cwd=folder, env=env).strip()


def test_an_edit_to_another_file_reaches_a_cached_kernel(tmp_path):
    (package := tmp_path / "uom_lib").mkdir()
    uses = "from uom_lib.compiling import compiled\nfrom uom_lib.{}\n@compiled\ndef {}(): return {}"
    for name, source in {
        "__init__": "",
        "compiling": Path(ul.__file__).with_name("compiling.py").read_text(encoding="utf-8"),
        "constants": "WIDTH = 2",
        "inner": uses.format("constants import WIDTH", "inner", "WIDTH"),
        "outer": uses.format("inner import inner", "outer", "10 * inner()"),
    }.items():
        (package / f"{name}.py").write_text(source, encoding="utf-8")
    code = "from uom_lib.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DISABLE_JIT": "0"}
    assert [python(code, tmp_path, **env) for _ in range(2)] == [b"20 0", b"20 1"]
    (package / "constants.py").write_text("WIDTH = 3")
    assert python(code, tmp_path, **env) == b"30 0"


@pytest.fixture(scope="module")
def tour():
    exec(TOUR, names := {})
    return names["found"]


def test_plain_python_gives_the_same_answers(tour, tmp_path):
    python(f"{TOUR}np.save('plain', found)", tmp_path, NUMBA_DISABLE_JIT="1")
    assert_allclose(np.load(tmp_path / "plain.npy"), tour, atol=1e-7)


def test_kernels_that_python_calls_return_no_array(tour):
    """Numba runs Python code to convert one, and Ctrl-C just then can crash the process."""
    seen = []
    for module in pkgutil.walk_packages(ul.__path__, "uom_lib."):
        if module.name.split(".")[1] not in ("cli", "book", "plot"):
            kernels = vars(importlib.import_module(module.name)).values()
            seen += [kernel for kernel in kernels if numba.extending.is_jitted(kernel)]
    assert any(kernel.signatures for kernel in seen)
    called_by_kernels = {name for kernel in seen for name in kernel.py_func.__code__.co_names}
    for kernel in seen:
        for signature in kernel.nopython_signatures:
            inner = kernel.__name__ in called_by_kernels
            assert inner or "array" not in str(signature.return_type), kernel


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no alarm signal")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_is_a_keyboard_interrupt(rng, three_threads):
    game, search = ul.domains.StarCraft(), ul.Recommender(ul.synthetic_corpus(5000, seed=0))
    models, phi = [game.mdp.model(option, 0.9) for option in game.options], rng.random((500, 9))
    calls = [
        lambda: game.mdp.sample_runs(game.options[0], 50, seed=0).state,
        lambda: ul.value_iteration(models, game.rewards["Thor"]).values,
        lambda: ul.TDUOM(0.9).fit(phi, phi, np.ones(500)).model_.U,
        lambda: search.values("word0"),
        lambda: on_threads(abs, range(5)),
    ]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for call in calls:
            expected = call()
            for delay in rng.uniform(0.001, 0.005, 40):
                with pytest.raises(KeyboardInterrupt):
                    try:
                        signal.setitimer(signal.ITIMER_REAL, delay, 0.5)
                        for _ in range(10**5):
                            call()
                    finally:
                        signal.setitimer(signal.ITIMER_REAL, 0)
            assert_array_equal(call(), expected)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_drops_the_waiting_items_and_leaves_none_running(three_threads, error):
    begun, ended = [], []

    def work(item):
        begun.append(item)
        time.sleep(0.01)
        ended.append(item)
        if item >= 4:
            raise error(item)

    with pytest.raises(error, match="4"):
        on_threads(work, range(1000))
    assert sorted(ended) == sorted(begun) and len(begun) < 1000


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_ctrl_c_waits_for_an_uninterrupted_call(ctrl_c):
    ended = []
    with pytest.raises(KeyboardInterrupt):
        uninterrupted(lambda: ended.append(ctrl_c()))
    assert ended


def test_a_call_can_be_uninterrupted_off_the_main_thread(three_threads):
    assert on_threads(lambda x: uninterrupted(abs, x), [-1, -2]) == [1, 2]


def test_ctrl_c_drops_the_waiting_items(three_threads, ctrl_c):
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.01)
        if item == 4:
            ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        on_threads(work, range(1000))
    assert len(begun) < 1000


def test_bars_and_frozen_arrays_die_without_python_code_that_could_swallow_ctrl_c():
    with progress("Waiting") as bar:
        array, calls = frozen(np.ones(3)), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del bar, array
    sys.setprofile(None)
    assert not calls


def test_threads_work_side_by_side_and_keep_the_order(three_threads):
    meeting = threading.Barrier(3, timeout=30)
    assert on_threads(lambda i: (meeting.wait(), -i)[1], range(3)) == [0, -1, -2]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_worker_that_dies_while_drawing_a_bar_blocks_nobody():
    lock = progress("Waiting").get_lock()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(lock.acquire() or 0)
    )
    worker.start()
    worker.join()
    drawing = threading.Thread(target=lambda: progress("Next").close(), daemon=True)
    drawing.start()
    drawing.join(10)
    assert not drawing.is_alive()


@pytest.mark.parametrize("name", ["sample_runs", "collect", "QLearner"])
def test_ctrl_c_while_numba_takes_over_a_generator_does_not_crash(name, tmp_path):
    """That is when Numba calls ``ctypes.cast``, so the signal is sent from there."""
    code = f"""
import ctypes, signal, uom_lib as ul
signal.signal(signal.SIGINT, signal.default_int_handler)
game, env = ul.domains.StarCraft(), ul.domains.MultiValley(max_steps=5)
tiles = ul.Tiles(env.observation_space.low, env.observation_space.high, 2)
sample_runs = lambda: game.mdp.sample_runs(game.options[0], 1)
collect = lambda: ul.collect(env, 5)
QLearner = lambda: ul.QLearner(env, tiles).run(n_episodes=1)
{name}()
cast = ctypes.cast
ctypes.cast = lambda *given: signal.raise_signal(signal.SIGINT) or cast(*given)
try:
    {name}()
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(code, tmp_path) == b"interrupted"
