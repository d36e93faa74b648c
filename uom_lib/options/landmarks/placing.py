"""Scatter landmarks over an MDP, from its transitions alone, and give each a region."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from uom_lib.checks import Ints
from uom_lib.options.landmarks.kernels import Rows, search
from uom_lib.options.mdp import FiniteMDP

LIKELY = 0.6  # of the chance of an action's likeliest move
CENTRING_ROUNDS = 2


def two_way_moves(mdp: FiniteMDP) -> sparse.csr_array:
    """The graph of moves that some action is likely to make, and some action likely to undo."""
    likely = sparse.csr_array((mdp.n_states,) * 2, dtype=bool)
    for P in map(sparse.csr_array, mdp.transitions):
        moves = P - sparse.diags_array(P.diagonal())
        likeliest = np.maximum(moves.max(axis=1).toarray(), 1e-300)
        likely += sparse.diags_array(~mdp.terminal / likeliest) @ moves >= LIKELY
    return sparse.csr_array(likely.multiply(likely.T))


def membership(region: Ints) -> sparse.csr_array:
    """(regions, states): which states each region holds."""
    return sparse.csr_array((np.ones(len(region), bool), (region, np.arange(len(region)))))


def neighbours(graph: sparse.csr_array, members: sparse.csr_array) -> sparse.csr_array:
    """(regions, regions): each region, and those that an edge leads to from it."""
    return members @ graph @ members.T + members @ members.T


def place_landmarks(graph: sparse.csr_array, size: int, order: Ints) -> tuple[Ints, Ints]:
    """A landmark for about every ``size`` states, and the number of each state's nearest one.

    Distances follow two-way moves, so each region can be crossed in any direction. A state that
    has no such move, as on a conveyor belt or at the end of an episode, is a region by itself.
    """
    n, moves = len(order), Rows.of(graph)
    found, depth = np.empty(n, np.uint32), np.zeros(n, np.int32)

    def near(start: int, count: int) -> tuple[Any, Any]:
        states = found[: search(moves, int(start), count, int(start), found, depth)[1]]
        steps, depth[states] = depth[states] - 1, 0
        return states[:count], steps[:count]

    def nearest(landmarks: Ints) -> Ints:
        options = {"unweighted": True, "min_only": True, "return_predecessors": True}
        return np.searchsorted(landmarks, csgraph.dijkstra(graph, indices=landmarks, **options)[2])

    covered, chosen = np.zeros(n, bool), []
    for s in order.tolist():
        if not covered[s]:
            chosen.append(s)
            covered[near(s, 2 * size)[0]] = True
    region = nearest(landmarks := np.sort(chosen))

    # Each landmark moves to the state with the least squared distance to the landmarks round it.
    # That takes it out of corners and dead ends, which every route through it would have to visit.
    for _ in range(CENTRING_ROUNDS):
        members, (distance, spread) = membership(region), np.zeros((2, n))
        windows = Rows.of(neighbours(graph, members) @ members)
        for j, landmark in enumerate(landmarks):
            states, steps = near(landmark, 2 * len(window := windows.at(j)))
            distance[window], distance[states] = steps[-1] + 1, steps
            spread[window] += distance[window] ** 2
        best_first = np.lexsort((spread, region))
        region = nearest(landmarks := np.sort(best_first[members.indptr[:-1]]))
    return landmarks, region
