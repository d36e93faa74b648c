"""Put logged steps on a graph: an anchor for each node, and the cells of each step."""

from typing import NamedTuple

import numpy as np

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.discovery.graphing import jumps
from uom_lib.experience.transitions import Transitions
from uom_lib.graphs.graph import Graph
from uom_lib.graphs.neighbours import Blocks


class Placed(NamedTuple):
    """Steps from ``x`` to ``x_next``, which are scaled and have only the ``axes`` that count."""

    axes: Flags
    x: Floats
    x_next: Floats
    cell: Ints  # (steps,): the nodes of x
    arrival: Ints  # (steps,): those of x_next
    counted: Flags  # (steps,): those that no regression describes
    tabular: bool  # every state lies on a node
    anchors: (
        Floats  # (nodes, axes): the nearest logged states, so that imagining starts at real ones
    )
    anchor_rows: Ints
    known: Flags  # (nodes,): those to which a state may belong

    def cell_sizes(self) -> Floats:
        """How far from each anchor a smooth step has begun."""
        sizes = np.zeros(len(self.anchors))
        gaps = np.linalg.norm(self.x - self.anchors[self.cell], axis=1)
        np.maximum.at(sizes, self.cell, gaps * ~self.counted)
        return sizes


def _nearest_rows(gaps: Floats, cells: Ints, n_nodes: int) -> tuple[Ints, Flags]:
    """The row with the least gap in each cell, and whether there is one with a finite gap."""
    least, rows = np.full(n_nodes, np.inf), np.zeros(n_nodes, np.int64)
    np.minimum.at(least, cells, gaps)
    best = np.flatnonzero(gaps == least[cells])
    rows[cells[best]] = best
    return rows, least < np.inf


def place(steps: Transitions, graph: Graph) -> Placed:
    """Find the anchors, and then the cells, which are those of the anchors."""
    axes = np.ptp(graph.nodes, axis=0) > 0
    axes |= ~axes.any()
    x, x_next, nodes = (
        np.ascontiguousarray(((states - graph.low) / graph.span)[:, axes])
        for states in (steps.states, steps.next_states, graph.nodes)
    )
    blocks = Blocks(x)
    gaps = np.linalg.norm(x - nodes[cell := blocks.nearest(nodes)], axis=1)
    tabular = bool(gaps.max() < 1e-9)
    counted = np.full(len(x), True) if tabular else jumps(x, x_next)
    gaps[counted & (not tabular)] = np.inf
    rows, left = _nearest_rows(gaps, cell, len(nodes))
    anchors = np.where(left[:, None], x[rows], nodes)
    known = left | (tabular & (graph.terminations > 0))

    numbers, loose = np.flatnonzero(known), np.flatnonzero(~steps.continues)
    cell = numbers[blocks.nearest(anchors[known])]
    arrival = np.roll(cell, -1)
    arrival[loose] = numbers[Blocks(x_next[loose]).nearest(anchors[known])]
    if tabular:  # nothing is known of a state that was never left, so the step to it goes nowhere
        unknown = (abs(x_next - anchors[arrival]).max(axis=1) > 1e-9) | ~left[arrival]
        arrival = np.where(unknown & ~steps.terminated, cell, arrival)
    return Placed(axes, x, x_next, cell, arrival, counted, tabular, anchors, rows, known)
