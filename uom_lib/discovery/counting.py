"""Steps that no regression describes are counted: jumps, endings, and all of a tabular problem."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.discovery.placing import Placed
from uom_lib.experience.transitions import Transitions

THIN = 10  # a count below this is topped up
UNEXPLAINED = 0.4  # chance picks a landing if its row leaves more than this share of the variance


class Events(NamedTuple):
    """Counted steps. Row ``action * n_nodes + node`` of a matrix is that action from there."""

    states: Floats
    actions: Any  # as the log labels them
    arrivals: Floats
    rewards: Floats
    landings: sparse.csr_array  # (events, nodes): a row is empty if the episode ended
    jumps: sparse.csr_array  # (rows, events): the chance of each, in place of a smooth step
    endings: sparse.csr_array  # (nodes, events): how an episode ends, if a smooth step ends it


def tally(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _over(counts: sparse.csr_array, totals: Floats) -> sparse.csr_array:
    return (sparse.diags_array(1 / np.maximum(totals, 1e-300)) @ counts).tocsr()


def _at_node(counts: Floats) -> sparse.csr_array:
    """The matrix that sums each node's rows, (nodes, rows)."""
    return sparse.hstack([sparse.eye_array(counts.shape[1])] * len(counts), format="csr")


def _tabular_chances(own: sparse.csr_array, counts: Floats) -> sparse.csr_array:
    """The chance of each event by row, from its ``own`` count, so that no plan rests on luck.

    A thin row gets made-up samples of what happened in its state under any action: the more, the
    more often two samples of one row disagree. So a deterministic problem gets none.
    """
    tries, at_node = counts.ravel(), _at_node(counts)
    pairs = (tries * (tries - 1)).sum()
    disagreement = 1 - (own.data * (own.data - 1)).sum() / pairs if pairs else 0.0
    extra = 4 * disagreement * (1 - tries / THIN).clip(0) * (tries > 0)
    usual = at_node.T @ _over(at_node @ own, counts.sum(axis=0))
    return _over(own + sparse.diags_array(extra) @ usual, tries + extra)


def _scatter(counts: sparse.csr_array, leaps: Floats) -> tuple[Floats, Floats]:
    """The squared distances between the ``leaps`` in each row, summed over pairs; and the pairs."""
    n, sums, squares = counts.sum(axis=1), counts @ leaps, counts @ (leaps**2).sum(axis=1)
    return n * squares - (sums**2).sum(axis=1), n * (n - 1) / 2


def _repeatable(own: sparse.csr_array, leaps: Floats, pool: sparse.csr_array) -> Flags:
    """Whether, in each ``pool`` of rows, a jump's row explains most of the variance of its leap."""
    (within, pairs), (overall, all_pairs) = _scatter(own, leaps), _scatter(pool @ own, leaps)
    within, pairs = pool @ within, pool @ pairs
    return np.asarray((pairs >= 5) & (within * all_pairs <= UNEXPLAINED * overall * pairs))


def _jump_chances(own: Any, counts: Floats, leaps: Floats, adjacent: Any) -> sparse.csr_array:
    """The same among continuous states: whether a step jumps, and then where it lands.

    Unless landings are repeatable, all jumps round the node count alike. A row's own would mislead,
    even if many: a driver who knew where a jump would land chose its action to suit, and a plan
    would take that action for the cause.
    """
    jumped, at_node = own.sum(axis=1), _at_node(counts)
    around = adjacent @ at_node
    trusted = at_node.T @ _repeatable(own, leaps, around)
    extra = THIN * at_node.T @ (at_node @ jumped / counts.sum(axis=0).clip(1))
    usual = at_node.T @ _over(around @ own, around @ jumped)
    borrowed = sparse.diags_array(extra + (1 - trusted) * jumped) @ usual
    return _over(sparse.diags_array(trusted) @ own + borrowed, counts.ravel() + THIN)


def count_events(
    steps: Transitions,
    placed: Placed,
    taken: Ints,
    counts: Floats,
    last_steps: tuple[Ints, Ints],
    adjacent: sparse.csr_array,
) -> Events:
    """Merge the counted rows that are alike, and list those that ended episodes near each node.

    ``taken`` holds each row's action, and ``last_steps`` nodes and rows.
    """
    cell, arrival, ended, n = placed.cell, placed.arrival, steps.terminated, counts.shape[1]
    jumped = np.flatnonzero(placed.counted)
    if not placed.tabular:  # a lone jump is a bad reading
        jumped = jumped[(adjacent @ np.bincount(cell[jumped], minlength=n))[cell[jumped]] > 2]
    pair = taken[jumped] * n + cell[jumped]
    keys = np.r_[(pair * n + arrival[jumped]) * 2 + ended[jumped], -1 - last_steps[1]]
    _, first, event = np.unique(keys, return_index=True, return_inverse=True)
    rows, n_events = np.r_[jumped, last_steps[1]], len(first)
    (jump, ending), first = np.split(event, [len(jumped)]), rows[first]

    own = tally(pair, jump, (counts.size, n_events))
    if placed.tabular:
        jumps = _tabular_chances(own, counts)
    else:
        jumps = _jump_chances(own, counts, placed.x_next[first] - placed.x[first], adjacent)
    endings, goes_on = tally(last_steps[0], ending, (n, n_events)), np.flatnonzero(~ended[first])
    rewards = np.zeros(len(rows)) if steps.rewards is None else steps.rewards[rows]
    actions: Any = np.zeros(n_events) if steps.actions is None else steps.actions[first]
    return Events(
        states=steps.states[first],
        actions=np.array(steps.action_labels)[actions] if steps.n_actions else actions,
        arrivals=steps.next_states[first],
        rewards=np.bincount(event, rewards, n_events) / np.bincount(event, minlength=n_events),
        landings=tally(goes_on, arrival[first][goes_on], (n_events, n)),
        jumps=jumps,
        endings=_over(endings, endings.sum(axis=1)),
    )
