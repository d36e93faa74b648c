"""Exact search for one state, inside a compiled loop. Here it is the nodes that are indexed.

They are kept in packs, each of which is compared with the state by a few vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from uom_lib._checks import Floats, Ints
from uom_lib._compute import inlined
from uom_lib._lanes import (
    aligned,
    fence,
    first_lane,
    greater,
    lesser,
    load,
    padded,
    repeat,
    shifted,
    smallest,
    store,
    where,
)

PACK = 8  # nodes that are compared together
BOXES = 32  # boxes that are compared together
LISTED = 64  # neighbours that a search table holds for each node


class SearchTable(NamedTuple):
    """Lists of nodes, as :func:`packed` arranges them."""

    near: Floats  # a list for each node: itself, and the closest to it in order
    gaps: Floats  # (nodes, listed): the scaled distances to those
    everywhere: Floats  # one list of all nodes
    scale: Floats  # (dim,)


def packed(nodes: Floats, lists: Ints, width: int = PACK) -> Floats:
    """Lists of nodes, in packs that hold their coordinates and then their numbers.

    ``lists`` has shape (lists, packs * width), and the result (lists, packs, dim + 1, width).
    """
    rows = np.c_[nodes, np.arange(len(nodes))][lists.reshape(len(lists), -1, width)].swapaxes(2, 3)
    packs = aligned(rows.shape)
    packs[:] = rows
    return packs


def search_table(nodes: Floats, extent: Floats) -> SearchTable:
    """Arrange nodes for :func:`nearest_node`. Distances are in units of ``extent``."""
    from scipy.spatial import cKDTree

    scaled = (nodes - nodes[0]) / extent
    ranks = np.arange(padded(len(nodes), PACK)).clip(max=len(nodes) - 1)  # the last is repeated
    gaps, near = cKDTree(scaled).query(scaled, k=1 + ranks[:LISTED])
    return SearchTable(packed(nodes, near), gaps.copy(), packed(nodes, ranks[None]), 1 / extent)


@inlined
def distances(state: Floats, scale: Floats, packs: Floats, row: int, k: int) -> Any:
    """The squared, scaled distances from a state to the nodes in pack ``k`` of a list."""
    total = repeat(0.0, PACK)
    for axis in range(len(state)):
        gap = (load(packs, (row, k, axis, 0), PACK) - state[axis]) * scale[axis]
        total = total + gap * gap
        fence()
    return total


@inlined
def _try_pack(state: Floats, scale: Floats, packs: Floats, row: int, k: int, tally: Any) -> Any:
    """Each lane's least distance and its node, given those before this pack."""
    (least, best), found = tally, distances(state, scale, packs, row, k)
    numbers = load(packs, (row, k, len(state), 0), PACK)
    wins = (found < least) | ((found == least) & (numbers < best))
    return lesser(found, least), where(wins, numbers, best)


@inlined
def nearest_node(state: Floats, hint: int, table: SearchTable) -> int:
    """The node nearest to one unscaled state.

    Any node will do as ``hint``; the search is fastest from the previous step's answer. By the
    triangle inequality, it can stop at the first node that is farther from the hint than the way
    from the hint to the state and on to any other node.
    """
    (near, gaps, everywhere, scale), far = table, repeat(np.inf, PACK)
    tally = _try_pack(state, scale, near, hint, 0, (far, repeat(hint, PACK)))
    to_hint, to_any = smallest(where(1, tally[0], far)), smallest(tally[0])
    limit = (np.sqrt(to_hint) + np.sqrt(to_any)) * (1 + 1e-9)
    for k in range(1, near.shape[1]):
        if gaps[np.uint64(hint), np.uint64(k * PACK)] > limit:
            break
        tally = _try_pack(state, scale, near, hint, k, tally)
    else:
        for k in range(everywhere.shape[1]):
            tally = _try_pack(state, scale, everywhere, 0, k, tally)
    least, best = tally
    return int(smallest(where(least == smallest(least), best, far)))


class Leaves(NamedTuple):
    """Packs of nodes that lie close together, in groups of ``BOXES``, and the box around each."""

    packs: Floats  # one list, padded with nodes at infinity
    boxes: Floats  # low and high corners: those of each group's packs, and last those of the groups
    scale: Floats  # (dim,)


def leaves_of(nodes: Floats, extent: Floats) -> Leaves:
    """Arrange up to 8,192 nodes for :func:`nearest_few`, by halving them along the longest axis."""
    scaled, group = nodes / extent, BOXES * PACK
    assert len(nodes) <= BOXES * group

    def split(members: Ints) -> list[Ints]:
        if len(members) <= PACK:
            return [members]
        half = padded(len(members) // 2, group if len(members) > group else PACK)
        points = scaled[members]
        members = members[np.argsort(points[:, np.ptp(points, axis=0).argmax()])]
        return split(members[:half]) + split(members[half:])

    def listed(points: Floats, order: Ints, width: int) -> Floats:
        spare = np.full(-len(order) % width, len(points))
        return packed(np.vstack([points, np.inf * extent]), np.r_[order, spare][None], width)

    def corners(bound: np.ufunc, size: int) -> Floats:
        points = bound.reduceat(nodes[order], range(0, len(nodes), size))
        return listed(points, np.arange(len(points)), BOXES)

    order = np.concatenate(split(np.arange(len(nodes))))
    sides = [[corners(bound, PACK), corners(bound, group)] for bound in (np.minimum, np.maximum)]
    boxes = np.concatenate([np.concatenate(side, axis=1) for side in sides])
    return Leaves(listed(nodes, order, PACK), boxes, 1 / extent)


@inlined
def _to_boxes(state: Floats, leaves: Leaves, k: int) -> Any:
    """The squared, scaled distances from a state to the boxes of entry ``k``."""
    total = repeat(0.0, BOXES)
    for axis in range(len(state)):
        below = lesser(load(leaves.boxes, (1, k, axis, 0), BOXES), state[axis])
        inside = greater(load(leaves.boxes, (0, k, axis, 0), BOXES), below)
        gap = (inside - state[axis]) * leaves.scale[axis]
        total = total + gap * gap
        fence()
    return lesser(total, np.inf)  # a NaN state is far from all, and still leads to a real pack


@inlined
def _rank_pack(
    state: Floats, leaves: Leaves, k: int, count: int, ranks: Floats, bound: float
) -> float:
    """Merge the nodes of pack ``k`` into ``ranks``, and return the new distance to beat."""
    here = distances(state, leaves.scale, leaves.packs, 0, k)
    lanes = here <= bound
    if not lanes:
        return bound
    store(ranks, (3, 0), here)
    squares, numbers = load(ranks, (0, 0), PACK), load(ranks, (1, 0), PACK)
    later = load(ranks, (2, 0), PACK)
    while lanes:
        i, lanes = np.uint64(first_lane(lanes)), lanes & (lanes - 1)
        square, number = ranks[3, i], leaves.packs[0, np.uint64(k), np.uint64(len(state)), i]
        later = lesser(later, greater(squares, square))
        stay = (squares < square) | ((squares == square) & (numbers < number))
        squares = lesser(squares, greater(shifted(squares), square))
        numbers = where(stay, numbers, where(1, number, shifted(where(stay, number, numbers))))
    for row, values in enumerate((squares, numbers, later)):
        store(ranks, (row, 0), values)
    return min(bound, float(ranks[2, np.uint64(count - 1)]))


@inlined
def nearest_few(state: Floats, leaves: Leaves, count: int, ranks: Floats) -> float:
    """Rank the ``count`` nearest nodes, at most a pack, and return the next squared distance.

    ``ranks``, (4, PACK), gets their squared distances and their numbers in its first two rows; of
    equals, the lowest number comes first. Its third row is the first without the nearest node, so
    it reaches one rank further.
    """
    for row, value in enumerate((np.inf, 0.0, np.inf)):
        store(ranks, (row, 0), repeat(value, PACK))
    to_groups = _to_boxes(state, leaves, leaves.boxes.shape[1] - 1)
    group = first_lane(to_groups == smallest(to_groups))
    to_packs = _to_boxes(state, leaves, group)
    lane = first_lane(to_packs == smallest(to_packs))
    # The first bound is finite, to leave out the padding.
    bound = _rank_pack(state, leaves, group * BOXES + lane, count, ranks, 1e308)
    groups, packs = ~(1 << group), ~(1 << lane)  # a bit for each that is still to be tried
    while True:
        packs &= to_packs <= bound
        while packs:
            lane, packs = first_lane(packs), packs & (packs - 1)
            bound = _rank_pack(state, leaves, group * BOXES + lane, count, ranks, bound)
        groups &= to_groups <= bound
        if not groups:
            return float(ranks[2, np.uint64(count - 1)])
        group, groups = first_lane(groups), groups & (groups - 1)
        to_packs, packs = _to_boxes(state, leaves, group), -1
