"""Fit each node's model of a smooth step to the logged steps that began nearest to it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.compiling import on_threads
from uom_lib.discovery.imagining import CURVED_AXES, design

STEPS_PER_CELL, STEPS_PER_WEIGHT = 40, 4
LEAST_PENALTY = 1e-3
PARTICLES = 8  # a power of two


class Samples(NamedTuple):
    """Logged steps, in scaled points."""

    points: Floats
    terms: Floats  # the action, as regressors
    moves: Floats
    rewards: Floats
    ended: Flags
    mass: Floats  # how many logged steps each stands for


def some_of_each_cell(cells: Ints, always: Flags) -> tuple[Ints, Floats]:
    """About equally many rows of each cell, with those marked ``always``; and their mass."""
    mass = np.where(always, 1, np.maximum(np.bincount(cells)[cells] / STEPS_PER_CELL, 1))
    rows = np.flatnonzero(np.random.default_rng(0).random(len(cells)) * mass < 1)
    return rows, mass[rows]


def _n_regressors(samples: Samples) -> int:
    dim, n_terms = samples.points.shape[1], samples.terms.shape[1]
    curved = min(dim, CURVED_AXES)
    return (n_terms + 1) * (dim + 1) + curved * (curved + 1) // 2


def nearest_samples(anchors: Floats, samples: Samples) -> tuple[Ints, Floats]:
    """For each anchor, enough of the nearest samples to fit its model, and how far they reach."""
    count = min(max(64, STEPS_PER_WEIGHT * _n_regressors(samples)), 400, len(samples.points))
    tree = KDTree(samples.points, balanced_tree=False)
    distances, rows = tree.query(anchors, np.arange(count) + 1, eps=0.5)
    return rows, np.maximum(distances[:, -1], 1e-9)


def _ridge(inputs: Floats, targets: Floats, penalty: Floats) -> Floats:
    """One ridge regression for each of a stack of problems."""
    turned = inputs.swapaxes(1, 2)
    gram = turned @ inputs + penalty[:, :, None] * np.eye(inputs.shape[2])
    return np.asarray(np.linalg.solve(gram, turned @ targets), np.float64)


def _shrunk(inputs: Floats, targets: Floats, errors: Floats) -> Floats:
    """Ridge regressions whose penalty is the ratio of noise to signal, as in empirical Bayes.

    ``errors`` are those of a fit with hardly any penalty. The first input, a constant, has none.
    """
    _, n_rows, n_inputs = inputs.shape
    left, total = (x.var(axis=1).sum(axis=1, keepdims=True) for x in (errors, targets))
    noise = left / (total + 1e-30) * n_rows / max(n_rows - n_inputs, 1)
    penalty = LEAST_PENALTY + noise / (1 - noise).clip(0.003)
    return _ridge(inputs, targets, np.where(np.arange(n_inputs) > 0, penalty, 1e-9))


def fit_moves(
    anchors: Floats, samples: Samples, near: Ints, reach: Floats
) -> tuple[Floats, Floats]:
    """Each node's weights for the move and the reward, and the residual moves of its samples.

    What one affine fit to all the moves leaves is fitted locally, and shrunk the more the noisier
    it is. So an action that was never tried near a node does there what it does elsewhere.
    """
    points, terms, dim = samples.points, samples.terms, anchors.shape[1]
    inputs = np.c_[np.ones(len(points)), points, terms]
    overall = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ samples.moves)[0]
    targets = np.c_[samples.moves - inputs @ overall, samples.rewards]

    def fit(nodes: slice) -> tuple[Floats, Floats]:
        rows = near[nodes]
        offsets = (points[rows] - anchors[nodes, None]) / reach[nodes, None, None]
        local = np.empty((*rows.shape, _n_regressors(samples)))
        design(offsets.reshape(-1, dim), terms[rows.ravel()], local.reshape(rows.size, -1))
        wanted = targets[rows]
        errors = wanted - local @ _ridge(local, wanted, np.full(local.shape[::2], LEAST_PENALTY))
        parts = slice(dim), slice(dim, None)  # the move, and the reward
        weights = np.dstack([_shrunk(local, wanted[..., k], errors[..., k]) for k in parts])
        return weights, (wanted - local @ weights)[..., :dim]

    parts = on_threads(fit, [slice(i, i + 64) for i in range(0, len(anchors), 64)])
    weights, residuals = (np.concatenate(part) for part in zip(*parts, strict=True))
    constant, slopes, effects = np.split(overall, [1, dim + 1])
    weights[:, 0, :dim] += constant + anchors @ slopes
    weights[:, 1 : dim + 1, :dim] += reach[:, None, None] * slopes
    weights[:, (dim + 1) * (1 + np.arange(len(effects))), :dim] += effects
    return weights, residuals


def fit_endings(anchors: Floats, samples: Samples, near: Ints, reach: Floats) -> Floats:
    """For each node, a logistic regression of termination on the arrival and the action."""
    dim, n_terms = anchors.shape[1], samples.terms.shape[1]
    result, risky = np.zeros((len(anchors), 1 + dim + n_terms)), samples.ended[near].any(axis=1)
    rows, reach = near[risky], reach[risky, None]
    arrivals, ended = (samples.points + samples.moves)[rows], samples.ended[rows]
    centre = arrivals.mean(axis=1)
    offsets = (arrivals - centre[:, None]) / reach[..., None]
    inputs = np.dstack([np.ones(rows.shape), offsets, samples.terms[rows]])
    penalty = np.tile(np.r_[1e-4, np.full(dim, 1e-3), np.full(n_terms, 0.1)], (len(rows), 1))
    weights = np.zeros((*penalty.shape, 1))
    for _ in range(12):  # iteratively reweighted least squares
        odds = (inputs @ weights)[..., 0]
        chance = expit(odds)
        slope = np.maximum(chance * (1 - chance), 1e-6)
        root = np.sqrt(samples.mass[rows] * slope)[..., None]
        weights = _ridge(
            root * inputs, root * (odds + (ended - chance) / slope)[..., None], penalty
        )
    weights = weights[..., 0]
    weights[:, 1 : dim + 1] /= reach
    weights[:, 0] += (weights[:, 1 : dim + 1] * (anchors[risky] - centre)).sum(axis=1)
    result[:, 0], result[risky] = -100.0, weights
    return result


def particles(residuals: Floats, taken: Ints, n_actions: int) -> Floats:
    """Noise to add to each node's and action's moves, (nodes, actions, PARTICLES, dim).

    It is the residuals of the nearest steps with that action, or failing that with any, centred.
    """
    others = taken[:, None, :] != np.arange(n_actions)[:, None]
    nearest = others.argsort(axis=2, kind="stable")[..., np.arange(PARTICLES) % taken.shape[1]]
    chosen = residuals[np.arange(len(taken))[:, None, None], nearest]
    return np.ascontiguousarray(chosen - chosen.mean(axis=2, keepdims=True))
