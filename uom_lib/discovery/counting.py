"""Steps that no regression describes are counted: jumps, endings, and all of a tabular problem."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from uom_lib.checks import Floats, Ints
from uom_lib.experience.transitions import Transitions

THIN = 10  # a count below this is topped up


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


def _jump_chances(own: Any, counts: Floats, landings: Any, adjacent: Any) -> sparse.csr_array:
    """The same among continuous states: whether a step jumps, and then where it lands.

    If one action from one place has landed far apart, chance picks the landing, and all jumps round
    the node count alike. A row's own would mislead, even if many: a driver who knew where the jump
    would land chose its action to suit, and a plan would take that action for the cause.
    """
    jumped, at_node = own.sum(axis=1), _at_node(counts)
    around, cells = adjacent @ at_node, own @ landings
    both_ended = (jumped - cells.sum(axis=1)) ** 2
    close = (cells @ (adjacent @ adjacent > 0) * cells).sum(axis=1) + both_ended
    apart, pairs = around @ (jumped**2 - close), around @ (jumped**2 - jumped)
    trusted = at_node.T @ ((apart + 1) / (pairs + 1) < 0.05)
    extra = THIN * at_node.T @ (at_node @ jumped / counts.sum(axis=0).clip(1))
    usual = at_node.T @ _over(around @ own, around @ jumped)
    mixed = (
        sparse.diags_array(trusted) @ own
        + sparse.diags_array(extra + (1 - trusted) * jumped) @ usual
    )
    return _over(mixed, counts.ravel() + THIN)


def count_events(
    steps: Transitions,
    moves: tuple[Ints, Ints, Ints],
    counts: Floats,
    jumped: Ints,
    last_steps: tuple[Ints, Ints],
    adjacent: sparse.csr_array,
) -> Events:
    """Merge the rows that ``jumped`` alike, and list those that ended episodes near each node.

    ``moves`` holds each row's action, cell and next cell, and ``last_steps`` nodes and rows.
    """
    (taken, cell, arrival), n, ended = moves, counts.shape[1], steps.terminated
    tabular = len(jumped) == len(steps)
    if not tabular:  # a lone jump is a bad reading
        jumped = jumped[(adjacent @ np.bincount(cell[jumped], minlength=n))[cell[jumped]] > 2]
    pair = taken[jumped] * n + cell[jumped]
    keys = np.r_[(pair * n + arrival[jumped]) * 2 + ended[jumped], -1 - last_steps[1]]
    _, first, event = np.unique(keys, return_index=True, return_inverse=True)
    rows, n_events = np.r_[jumped, last_steps[1]], len(first)
    jump, ending = np.split(event, [len(jumped)])

    first = rows[first]
    goes_on = np.flatnonzero(~ended[first])
    landings = tally(goes_on, arrival[first][goes_on], (n_events, n))
    own, endings = (
        tally(pair, jump, (counts.size, n_events)),
        tally(last_steps[0], ending, (n, n_events)),
    )
    rewards = np.zeros(len(rows)) if steps.rewards is None else steps.rewards[rows]
    actions: Any = np.zeros(n_events) if steps.actions is None else steps.actions[first]
    return Events(
        steps.states[first],
        np.array(steps.action_labels)[actions] if steps.n_actions else actions,
        steps.next_states[first],
        np.bincount(event, rewards, n_events) / np.bincount(event, minlength=n_events),
        landings,
        _tabular_chances(own, counts)
        if tabular
        else _jump_chances(own, counts, landings, adjacent),
        _over(endings, endings.sum(axis=1)),
    )
