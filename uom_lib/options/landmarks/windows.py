"""Windows: the few hundred states round each landmark, in which all local work is done."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from uom_lib.checks import Floats, Ints
from uom_lib.options.landmarks.kernels import MOST_SWEEPS, Rows, Workspace, improve
from uom_lib.options.landmarks.placing import membership, neighbours, two_way_moves
from uom_lib.options.mdp import FiniteMDP


class Windows(NamedTuple):
    """An MDP cut into regions. Region j's *window* is itself and the regions that it leads to.

    Row j of ``around`` lists those regions, and of ``mutual`` the ones that also lead back.
    ``members`` lists the region's states, and ``inside`` the window's. ``outline`` adds the states
    one step outside, and ``beside`` those of them from which the step can be undone. No move joins
    regions that differ in ``piece``.
    """

    gamma: float
    moves: Rows
    two_way: Rows
    region: Any
    piece: Ints
    around: Rows
    mutual: Rows
    members: Rows
    inside: Rows
    outline: Rows
    beside: Rows

    @classmethod
    def of(cls, mdp: FiniteMDP, gamma: float, region: Ints, trails: Any = None) -> "Windows":
        """The windows of an MDP, given the number of each state's region.

        ``trails`` (regions, states) marks the ways to each landmark. Where one skirts its window,
        the window widens, or else acting in it would not earn what the option promises.
        """
        alive, two_way = sparse.diags_array(1.0 * ~mdp.terminal), two_way_moves(mdp)
        by_state = np.arange(mdp.n_states * mdp.n_actions).reshape(mdp.n_actions, -1).T.ravel()
        moves = [sparse.csr_array(alive @ P) for P in mdp.transitions]
        graph, members = sparse.csr_array(sum(moves) > 0), membership(region)
        moves = sparse.vstack(moves, format="csr")[by_state]
        moves.data *= gamma
        around = neighbours(graph, members)
        piece = csgraph.connected_components(around, directed=False)[1]
        mutual, inside = around.multiply(around.T), around @ members
        if trails is not None:
            inside += trails @ two_way @ two_way + trails @ two_way
        outline, beside = inside + inside @ graph, inside @ two_way > inside
        tables = map(Rows.of, [around, mutual, members, inside, outline, beside])
        return cls(gamma, Rows.of(moves), Rows.of(two_way), np.uint32(region), piece, *tables)

    def workspace(self) -> Workspace:
        """Room for one thread's calculations."""
        n = len(self.region)
        floats, ints = (np.empty(n) for _ in range(4)), np.empty((2, n), np.int32)
        return Workspace(self.moves, (len(self.moves.bounds) - 1) // n, self.gamma, *floats, *ints)

    def head_for(self, work: Workspace, target: int, j: int, no_reward: Floats) -> Any:
        """Find the quickest ``policy`` to ``target`` in window ``j``, and return where it goes on.

        ``W`` becomes the expected discount on arrival.
        """
        states, W = self.inside.at(j), work.W
        states = states[np.isin(self.region[states], self.around.at(j))]  # as before it widened
        W[self.outline.at(j)], W[target] = 0, 1
        improve(work, states := states[states != target], no_reward, 0.0, MOST_SWEEPS)
        states = states[W[states] > 0]
        return states[np.argsort(-W[states])]
