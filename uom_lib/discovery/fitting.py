"""From logged steps and a graph to their :class:`Dynamics`."""

from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.discovery import regression
from uom_lib.discovery.counting import count_events, tally
from uom_lib.discovery.dynamics import Dynamics
from uom_lib.discovery.graphing import has_no_arrival, thinned
from uom_lib.discovery.imagining import LocalModels
from uom_lib.discovery.placing import Placed, place
from uom_lib.experience.transitions import Transitions
from uom_lib.graphs.graph import Graph
from uom_lib.graphs.neighbours import Blocks

MAX_ACTIONS = 100  # unless the problem is tabular
NOISY = 0.1  # residuals are imagined too if they are larger than this share of a cell


class _Fit(NamedTuple):
    local: LocalModels
    cell_sizes: Floats
    tried: Flags
    adjacent: sparse.csr_array
    last_steps: tuple[Ints, Ints]  # nodes, and rows that ended an episode near each


def action_grid(low: Floats, high: Floats) -> Floats:
    """Actions spread over a box, ends included: a grid, or for many axes a star and 16 corners."""
    if (k := len(low)) <= 3:
        grid = np.array([*product(np.linspace(0, 1, 7 if k == 1 else 3), repeat=k)])
    else:
        corners = 2 * np.random.default_rng(0).integers(2, size=(16, k)) - 1
        grid = 0.5 + np.vstack([np.zeros(k), np.eye(k), -np.eye(k), corners]) / 2
    return np.unique(low + grid * (high - low), axis=0)


def _held_actions(steps: Transitions) -> tuple[Any, Ints]:
    """The actions that options hold, and the nearest of them to each logged one."""
    if steps.actions is None:
        return np.zeros(1), np.zeros(len(steps), np.int64)
    if steps.n_actions:
        return np.array(steps.action_labels), steps.actions
    sample = thinned(steps.actions, 10_000)
    if len(held := np.unique(sample, axis=0)) > 64:
        held = action_grid(*np.quantile(sample, [0.001, 0.999], axis=0))
    unit = np.ptp(held, axis=0) + 1e-9
    return held, Blocks(steps.actions / unit).nearest(held / unit)


def _action_terms(steps: Transitions, held: Any, rows: Ints) -> tuple[Floats, Floats]:
    """Regressors for the held actions, and for those of some logged rows."""
    if steps.actions is None:
        return np.empty((1, 0)), np.empty((len(rows), 0))
    if steps.n_actions:
        return np.eye(len(held)), np.eye(len(held))[steps.actions[rows]]
    half = np.ptp(held, axis=0) / 2
    middle, half = held.min(axis=0) + half, np.where(half > 0, half, np.inf)
    ours, logged = (held - middle) / half, (steps.actions[rows] - middle) / half
    return np.c_[ours, ours**2], np.c_[logged, logged**2]


def _neighbours(anchors: Floats, known: Flags, source: Ints, target: Ints) -> tuple[Any, Floats]:
    """Nodes are neighbours if a step joined them, or if they are close and three steps do.

    Also the distance from each to the closest other.
    """
    n, nodes = len(anchors), np.flatnonzero(known)
    steps = tally(source, target, (n, n))
    joined = 1.0 * ((steps + steps.T + sparse.eye_array(n)) > 0)
    count, spacing = min(6 * anchors.shape[1] + 4, len(nodes)), np.zeros(n)
    gaps, closest = KDTree(anchors[known]).query(anchors[known], np.arange(count) + 1)
    spacing[known] = gaps[:, min(1, count - 1)]
    close = tally(nodes.repeat(count), nodes[closest.ravel()], (n, n))
    return 1.0 * ((joined + close * (joined @ joined @ joined)) > 0).tocsr(), spacing


def _persistence(moves: Floats, continues: Flags) -> float:
    """The integrated autocorrelation time of the moves, were their correlation geometric."""
    rows = thinned(np.flatnonzero(continues))
    now, then = moves[rows], moves[rows + 1]
    correlation = (now * then).sum() / (np.sqrt((now**2).sum() * (then**2).sum()) + 1e-300)
    return float(max(1, (1 + correlation) / max(1 - correlation, 1e-9)))


def _samples(steps: Transitions, x: Floats, moves: Floats, rows: Ints) -> tuple[Floats, ...]:
    """The points, moves and rewards of some rows. What a last step lacks, its predecessor lends.

    That is its move if the arrival was not logged, and always its reward, which is counted.
    """
    before = np.where(steps.continues[rows - 1], rows - 1, rows)
    rewards = np.zeros(len(steps)) if steps.rewards is None else steps.rewards
    move = moves[np.where(has_no_arrival(steps)[rows], before, rows)]
    return x[rows], move, rewards[np.where(steps.terminated[rows], before, rows)]


def _shunned(taken: Ints, moved: Flags, n_actions: int) -> Flags:
    """The actions that none of a node's ten nearest moves per action took, (actions, nodes).

    Where the logged behaviour never does a thing, nothing is known of where it leads.
    """
    nearest = moved & (moved.cumsum(axis=1) <= 10 * n_actions)
    seen = np.array([(nearest & (taken == a)).any(axis=1) for a in range(n_actions)])
    return np.asarray(~seen & (moved.sum(axis=1) >= 10 * n_actions))


def _regressed(
    steps: Transitions, placed: Placed, actions: Any, taken: Ints, counts: Floats
) -> _Fit:
    """The local models of a problem whose states are continuous."""
    if len(actions) > MAX_ACTIONS:
        raise ValueError(f"there are {len(actions):,} actions; offer at most {MAX_ACTIONS}.")
    anchors, known, cell, ended = placed.anchors, placed.known, placed.cell, steps.terminated
    smooth = np.flatnonzero(~placed.counted)
    goes_on = smooth[~ended[smooth]]
    adjacent, spacing = _neighbours(anchors, known, cell[goes_on], placed.arrival[goes_on])
    cell_sizes = np.maximum(placed.cell_sizes(), 0.6 * spacing)

    rows, mass = regression.some_of_each_cell(cell[smooth], ended[smooth])
    rows = smooth[rows]
    action_terms, terms = _action_terms(steps, actions, rows)
    points, moves, rewards = _samples(steps, placed.x, placed.x_next - placed.x, rows)
    samples = regression.Samples(points, terms, moves, rewards, ended[rows], mass)
    near, reach = regression.nearest_samples(anchors, samples)
    weights, residuals = regression.fit_moves(anchors, samples, near, reach)
    errors = np.sqrt((residuals**2).sum(axis=2).mean(axis=1))
    noise = np.zeros((len(anchors), len(actions), 1, anchors.shape[1]))
    if len(actions) == 1 or np.median((errors - NOISY * cell_sizes)[known]) > 0:
        noise = regression.particles(residuals, taken[rows][near], len(actions))
    margin = 1 + 4 / np.sqrt(counts.sum(axis=0).clip(1))  # a few states span less than their cell
    local = LocalModels(
        anchors=anchors,
        first=adjacent.indptr.astype(np.int64),
        neighbours=adjacent.indices.astype(np.int64),
        radius=cell_sizes * margin,
        reach=reach,
        weights=weights,
        reward_range=np.c_[rewards[near].min(axis=1), rewards[near].max(axis=1)],
        noise=noise,
        ending=regression.fit_endings(anchors, samples, near, reach),
        action_terms=np.ascontiguousarray(action_terms),
    )

    tried = np.tile(known, (len(actions), 1))
    if steps.n_actions:
        shunned = _shunned(taken[rows][near], moves[near].any(axis=2), len(actions))  # type: ignore[arg-type, unused-ignore]
        tried &= (counts > 0) | (~shunned & counts.any(axis=1, keepdims=True))
    ends = samples.ended[near]
    node, rank = np.nonzero(ends & (ends.cumsum(axis=1) <= 3))  # the three nearest endings
    return _Fit(local, cell_sizes, tried, adjacent, (node, rows[near[node, rank]]))


def _only_counted(anchors: Floats, counts: Floats) -> _Fit:
    """A tabular problem has no local models, and its states no neighbours."""
    sizes, nothing = np.zeros(len(anchors)), cast(Any, np.empty(0, np.int64))
    local = LocalModels(anchors, nothing, nothing, sizes, *[nothing] * 6)
    alone = sparse.eye_array(len(anchors), format="csr")
    return _Fit(local, sizes, counts > 0, alone, (nothing, nothing))


def fit_dynamics(steps: Transitions, transformed: Transitions, graph: Graph) -> Dynamics:
    """Model ``steps`` on the ``graph`` of their ``transformed`` version."""
    placed, (actions, taken), n = place(transformed, graph), _held_actions(steps), len(graph.nodes)
    x, cell, counted, tabular = placed.x, placed.cell, placed.counted, placed.tabular
    counts: Any = np.bincount(taken * n + cell, minlength=len(actions) * n).reshape(-1, n) * 1.0
    if tabular:
        fit = _only_counted(placed.anchors, counts)
    else:
        fit = _regressed(steps, placed, actions, taken, counts)

    ordinary = np.flatnonzero(~counted | tabular)
    some, onward = thinned(ordinary, 20_000), steps.states[ordinary]
    centred = (states[some] - states[some].mean(axis=0) for states in (x, steps.states))
    first_visits = np.full(n, -1)
    first_visits[cell[::-1]] = np.arange(len(cell))[::-1]
    smooth_twice = steps.continues & ~counted & ~np.roll(counted, -1)
    return Dynamics(
        low=graph.low,
        span=graph.span,
        axes=placed.axes,
        local=fit.local,
        events=count_events(steps, placed, taken, counts, fit.last_steps, fit.adjacent),
        tabular=tabular,
        known=placed.known,
        states=steps.states[placed.anchor_rows],
        unscale=np.zeros((x.shape[1], steps.dim)) if tabular else np.linalg.lstsq(*centred)[0],
        bounds=np.array([(column.min(), column.max()) for column in onward.T]).T,
        cell_sizes=fit.cell_sizes,
        actions=actions,
        counts=counts,
        tried=fit.tried,
        first_visits=first_visits,
        persistence=_persistence(placed.x_next - x, smooth_twice),
    )
