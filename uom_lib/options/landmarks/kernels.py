"""The compiled loops over a list of states, which never touch the whole MDP."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from uom_lib.checks import Floats
from uom_lib.compiling import compiled, inlined

SETTLED = 0.2  # values have settled once none moves by this share of what a step changes it by
MOST_SWEEPS = 200
NEGLIGIBLE = 1e-4  # a chance


class Rows(NamedTuple):
    """A CSR matrix as kernels take it. Unsigned indices spare them a test at every look-up."""

    bounds: Any
    columns: Any
    weights: Any

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        """A sparse matrix's rows, each in order."""
        rows = sparse.csr_array(matrix).sorted_indices()
        return cls(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data)

    def at(self, i: Any) -> Any:
        """The columns of the entries in row ``i``."""
        return self.columns[self.bounds[i] : self.bounds[i + 1]]


row = compiled(Rows.at)  # kernels cannot call methods


class Workspace(NamedTuple):
    """Arrays with an entry for every state, of which each calculation sets and reads only a few.

    Row ``s * n_actions + a`` of ``moves`` is γ P(· | s, a).
    """

    moves: Rows
    n_actions: int
    gamma: float
    W: Floats
    Q: Floats
    u: Floats
    p: Floats
    policy: Any
    depth: Any


@compiled
def search(graph: Rows, start: int, size: int, goal: int, found: Any, depth: Any) -> Any:
    """Search breadth first from the ``size`` states nearest to ``start``, and on past ``goal``.

    Returns how many states it searched from, and how many it found. They go in ``found``, nearest
    first. ``depth`` is 1 at the start, and 0 until a state is found. A state that is marked -1
    lies out of bounds: it gets a depth, but is not listed or searched from.
    """
    found[0], depth[start], done, count = start, 1, 0, 1
    while done < count and (done < size or not 0 < depth[goal] < depth[found[done]] - 1):
        s, done = found[done], done + 1
        for t in graph.columns[graph.bounds[s] : graph.bounds[s + 1]]:
            if depth[t] == 0:
                found[count], count = t, count + 1
            if depth[t] <= 0:
                depth[t] = depth[s] + 1
    return done, count


@compiled(fastmath={"contract"})
def expected(rows: Rows, i: int, values: Floats) -> float:
    """Row ``i`` times ``values``."""
    total = 0.0
    for k in range(rows.bounds[i], rows.bounds[i + 1]):
        total += rows.weights[k] * values[rows.columns[k]]
    return total


@inlined
def best_action(moves: Rows, s: int, n_actions: int, values: Floats) -> tuple[float, int]:
    """The greatest discounted next value from ``s``, and the action that has it."""
    best, action = -np.inf, 0
    for a in range(n_actions):
        onward = expected(moves, s * n_actions + a, values)
        if onward > best:
            best, action = onward, a
    return best, action


@compiled
def improve(work: Workspace, states: Any, r: Floats, slack: float, sweeps: int) -> None:
    """Value iteration on ``states``, to and fro. ``W`` is a lower bound, and only rises.

    ``Q`` gets the last backup, and ``policy`` its action.
    """
    moves, n_actions, gamma, W, Q = work.moves, work.n_actions, work.gamma, work.W, work.Q
    for sweep in range(sweeps):
        settled = True
        for i in range(len(states)):
            s = states[-1 - i if sweep % 2 else i]
            best, work.policy[s] = best_action(moves, s, n_actions, W)
            Q[s] = r[s] + best
            settled &= Q[s] - W[s] <= SETTLED * abs(r[s] - (1 - gamma) * W[s]) + slack
            W[s] = max(W[s], Q[s])
        if settled:
            break


@compiled
def occupy(work: Workspace, start: int, states: Any, outline: Any, rest: float) -> None:
    """Follow ``policy`` from ``start`` until it steps out of ``states`` (Yao et al., Definition 1).

    ``p`` is the discounted chance of being in each state of ``outline``, and ``u`` adds up what has
    left them, until only ``rest`` still moves.
    """
    moves, u, p = work.moves, work.u, work.p

    def leave(s: int) -> Any:
        chance, i = p[s], s * work.n_actions + work.policy[s]
        u[s], p[s] = u[s] + chance, 0
        for k in range(moves.bounds[i], moves.bounds[i + 1]):
            p[moves.columns[k]] += chance * moves.weights[k]
        return chance

    for s in outline:
        u[s] = p[s] = 0
    p[start] = 1
    leave(start)
    for sweep in range(MOST_SWEEPS):
        moved = 0.0
        for i in range(len(states)):
            s = states[i if sweep % 2 else -1 - i]
            if p[s] > rest / 100:
                moved += leave(s)
        if moved < rest:
            break
