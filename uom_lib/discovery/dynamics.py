"""A model of single steps: regressed where they are smooth, and counted where they are not."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.discovery.counting import Events
from uom_lib.discovery.graphing import thinned
from uom_lib.discovery.imagining import LocalModels, Paths, imagine, share
from uom_lib.graphs.neighbours import Blocks, nearest_node

LONGEST_HOLD = 50
SHIFT = 0.6  # by how much of a cell's radius the choice of action should move a state in one hold


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics:
    """What one step does, as :func:`~uom_lib.discovery.fitting.fit_dynamics` finds it."""

    low: Floats  # a transformed state's point is ((state - low) / span)[axes]
    span: Floats
    axes: Flags
    local: LocalModels
    events: Events
    tabular: bool  # every step is counted, and ``local`` holds only anchors
    known: Flags  # (nodes,): those to which a state may belong
    states: Floats  # (nodes, dim): the anchors as untransformed states
    unscale: Floats  # (axes, dim): from an offset between points to one between states
    bounds: Floats  # (2, dim): of the states from which episodes went on
    cell_sizes: Floats  # (nodes,): how far from its anchor each cell has held a logged state
    actions: Any  # (actions,) labels, or (actions, k) vectors
    counts: Floats  # (actions, nodes): the logged steps
    tried: Flags  # (actions, nodes): where the model knows what an action does
    first_visits: Ints  # (nodes,): the first row in each cell, or −1
    persistence: float  # the steps for which the logged behaviour keeps its direction

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain dicts, for saving."""
        saved = {field.name: getattr(self, field.name) for field in fields(self)}
        return saved | {"local": self.local._asdict(), "events": self.events._asdict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The inverse of :meth:`as_dict`."""
        local = LocalModels(**{name: np.array(part) for name, part in saved["local"].items()})
        parts: dict[str, Any] = {"local": local, "events": Events(**saved["events"])}
        return cls(**saved | parts)

    @cached_property
    def jump_chance(self) -> Floats:
        """The chance that a step is a counted one, by row of ``events.jumps``."""
        return np.asarray(np.minimum(self.events.jumps.sum(axis=1), 1))

    @cached_property
    def visits(self) -> Floats:
        """The number of logged steps from each node."""
        return np.asarray(self.counts.sum(axis=0))

    @property
    def chancy(self) -> bool:
        """Whether the same action in the same state has differing outcomes."""
        if self.tabular:
            return bool((np.diff(self.events.jumps.indptr) > 1).any())
        return self.local.noise.shape[2] > 1

    @cached_property
    def _searched(self) -> tuple[Ints, Floats]:
        return np.flatnonzero(self.known), self.local.anchors[self.known].T.copy()

    def locate(self, transformed: Floats) -> tuple[Floats, Ints]:
        """The points of some transformed states, and their cells."""
        scaled = ((transformed - self.low) / self.span)[:, self.axes]
        points, (nodes, columns) = np.ascontiguousarray(scaled.clip(-1e9, 1e9)), self._searched
        if len(points) == 1:
            return points, nodes[[nearest_node(points[0], columns, np.empty(len(nodes)))]]
        return points, nodes[Blocks(points).nearest(self.local.anchors[nodes])]

    def is_familiar(self, points: Floats, cells: Ints) -> Flags:
        """Whether each point lies as near to its anchor as logged states did, or nearly."""
        gaps = np.sqrt(((points - self.local.anchors[cells]) ** 2).sum(axis=1))
        return np.asarray(gaps <= self.local.radius[cells] + 1e-9)

    def as_states(self, points: Floats, cells: Ints) -> Floats:
        """Imagined points as a reward function expects them."""
        offsets = points - self.local.anchors[cells]
        return np.asarray((self.states[cells] + offsets @ self.unscale).clip(*self.bounds))

    def share(self, points: Floats, cells: Ints) -> tuple[Ints, Floats]:
        """The nodes that share each point, and their shares."""
        if self.tabular:
            return cells[:, None], np.ones((len(cells), 1))
        shape = len(points), min(2 * points.shape[1] + 1, 16)
        sharers, shares = np.empty(shape, np.int64), np.empty(shape)
        share(points, cells, self.local, sharers, shares)
        return sharers, shares

    def features(self, points: Floats, cells: Ints) -> sparse.csr_array:
        """:meth:`share` as a matrix, (points, nodes)."""
        sharers, shares = self.share(points, cells)
        rows, columns = np.nonzero(shares > 1e-14)
        parts = shares[rows, columns], (rows, sharers[rows, columns])
        return sparse.csr_array(parts, (len(points), len(self.known)))

    def imagine(self, points: Floats, cells: Ints, hold: int) -> Paths:
        """Hold each action for ``hold`` smooth steps from each point."""
        shape, dim = (len(points), *self.local.noise.shape[1:3]), points.shape[1]
        visited = np.empty((*shape, hold + 1), np.int64)
        rewards, ends = np.empty((2, *shape, hold))
        paths = Paths(np.empty((*visited.shape, dim)), visited, rewards, ends)
        imagine(points, cells, self.local, paths)
        return paths

    def found_since(self, row: int) -> float:
        """The share of the nodes that no step before ``row`` visited, or came near.

        Where states are continuous the edge always creeps outwards, so the three layers of nodes
        next to the old ones do not count.
        """
        visited = self.first_visits >= 0
        old = visited & (self.first_visits <= row)
        for _ in range(0 if self.tabular else 3):
            old = np.logical_or.reduceat(old[self.local.neighbours], self.local.first[:-1])
        return float(np.mean(~old[visited]))

    def choose_hold(self) -> int:
        """The steps after which the choice of action shows on the graph."""
        if self.tabular:
            return 1
        if len(self.actions) == 1:
            return round(min(self.persistence, LONGEST_HOLD))
        nodes = thinned(np.flatnonzero(self.known), 100).copy()
        points = self.imagine(self.local.anchors[nodes], nodes, LONGEST_HOLD).points.mean(axis=2)
        apart = np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=3).max(axis=1)
        shift = np.median(apart / self.cell_sizes[nodes, None].clip(1e-12), axis=0)
        # Each hold ends in a blur. If steps can be foreseen, take one more where they are short,
        # and one more beyond a plane, whose cells are coarse. Long ones would overshoot in a maze.
        least = 1 if self.chancy else 1 + int(shift[1] < 1.5) + int(points.shape[-1] > 2)
        return max(least, int(np.argmax(shift >= min(SHIFT, 0.9 * shift.max()))))
