"""What the landmarks are worth under one reward: value iteration over options, and over peaks."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from uom_lib.checks import Floats, Ints
from uom_lib.compiling import compiled
from uom_lib.options.landmarks import kernels
from uom_lib.options.landmarks.kernels import Rows, Workspace, row
from uom_lib.options.landmarks.windows import Windows

PEAK_STATES, PEAK_SWEEPS = 40, 6
# A peak must add a share of its height to its landmark's value. The more peaks there are, the fewer
# states each one serves, so that share grows with every peak.
FIRST_SHARE, SHARE_PER_PEAK, MOST_SHARE = 0.005, 0.002, 0.08
DETOUR_SHARE = 0.014  # what neighbours may lose if they reach a peak through its landmark


class Network(NamedTuple):
    """Parts of ``LandmarkOptions``. Row j of ``into`` lists the options that stop in region j."""

    landmarks: Ints
    homing: Floats
    starts: Ints
    M: Rows
    into: Rows


class Known(NamedTuple):
    """A reward, the options' returns, and what is known of each region.

    ``least`` and ``most`` are the values of earning its worst and best reward for ever. ``height``
    is the scale of what can be gained there. ``V`` and ``peak_value`` are lower bounds on the
    values of its landmark and of its ``peak``, which is -1 if none was needed.
    """

    r: Floats
    returns: Floats
    least: Floats
    most: Floats
    height: Floats
    V: Floats
    peak: Ints
    peak_value: Floats


@compiled
def read_reward(reward: Floats, region: Any, r: Floats, least: Floats, most: Floats) -> float:
    """In one pass: copy it to ``r``, find its extremes in each region, and return its mean."""
    total = 0.0
    for s, j in enumerate(region):
        pay = r[s] = reward[s]
        least[j], most[j], total = min(least[j], pay), max(most[j], pay), total + pay
    return total / len(r)


@compiled
def set_floors(net: Network, windows: Windows, W: Floats, known: Known, window: int) -> None:
    """Bound each state's value from below: it can walk to its landmark, at the worst pay nearby."""
    V, least, around, j, worst = known.V, known.least, windows.around, -1, 0.0
    for s in row(windows.outline, window):
        if windows.region[s] != j:
            j, worst = windows.region[s], np.inf
            for i in range(around.bounds[j], around.bounds[j + 1]):
                worst = min(worst, least[around.columns[i]], V[around.columns[i]])
        W[s] = worst + net.homing[s] * (V[j] - worst)
        if s == known.peak[j]:
            W[s] = max(W[s], known.peak_value[j])


@compiled
def solve(
    net: Network, windows: Windows, work: Workspace, known: Known, j: int, slack: float
) -> None:
    """Value iteration in window ``j``, upwards from what the landmarks and peaks are worth."""
    set_floors(net, windows, work.W, known, j)
    kernels.improve(work, row(windows.inside, j), known.r, slack, kernels.MOST_SWEEPS)


@compiled
def find_peak(windows: Windows, work: Workspace, known: Known, j: int) -> Any:
    """The state of region ``j`` with about the best mean reward over the next four steps."""
    r, Q, mutual, members = known.r, work.Q, row(windows.mutual, j), row(windows.members, j)
    for s in row(windows.outline, j):
        Q[s] = r[s]
    for k in row(windows.around, j):
        if k not in mutual:  # a step that cannot be undone forfeits the peak
            for s in row(windows.members, k):
                Q[s] -= max(known.most[j] - work.W[s], 0) / 4
    for _ in range(4):
        for k in mutual:
            for s in row(windows.members, k):
                Q[s] = (r[s] + 3 * kernels.best_action(work.moves, s, work.n_actions, Q)[0]) / 4
    return members[Q[members].argmax()]


@compiled
def go_to_peak(
    windows: Windows, work: Workspace, known: Known, j: int, start: int, value: float
) -> float:
    """The value of an option from ``start`` to region ``j``'s peak, which is worth about ``value``.

    From the peak itself, the option leaves and comes back for ever.
    """
    r, W, depth, peak, outline = known.r, work.W, work.depth, known.peak[j], row(windows.outline, j)
    for s in outline:
        depth[s] = -1
    for s in row(windows.inside, j):
        depth[s] = 0
    found = np.empty_like(outline)
    near = found[: kernels.search(windows.two_way, peak, PEAK_STATES, start, found, depth)[0]]

    # A guess at what each step away costs. It stands if the option strays, and is improved if not.
    step_cost = 2 * abs((1 - work.gamma) * value - r[near].min())
    for s in outline:
        if depth[s] > 0:
            W[s] = value - step_cost * (depth[s] - 1)
    kernels.improve(work, near[1:], r, 0.0, PEAK_SWEEPS if start == peak else 1)
    work.policy[start] = kernels.best_action(work.moves, start, work.n_actions, W)[1]
    kernels.occupy(work, start, near[1:], outline, 10 * kernels.NEGLIGIBLE)
    gain, again = -value, 0.0
    for s in outline:
        gain += work.u[s] * r[s] + work.p[s] * W[s]
        again += work.p[s] * (start == peak and depth[s] > 0)
    return value + gain / (1 - again)


@compiled
def spread(net: Network, known: Known, heap: Any, down_to: float, margin: float) -> bool:
    """Value iteration over the options, until no value above ``down_to`` is left to pass on.

    ``heap`` holds the landmarks that have risen. The best goes first, as in Dijkstra's algorithm,
    so that most are taken up only once. Where chance makes them all depend on each other that is
    slow, so it gives up and returns False.
    """
    V, returns, M, into, starts = known.V, known.returns, net.M, net.into, net.starts
    for _ in range(10 * len(starts) + 1000):
        if not heap or -heap[0][0] < down_to:
            return True
        key, j = heapq.heappop(heap)
        if -key < V[j]:
            continue
        for k in range(into.bounds[j], into.bounds[j + 1]):
            o = np.int64(into.columns[k])
            i, value = starts[o], returns[o] + kernels.expected(M, o, V)
            # Going round in circles would creep up to what a peak gives at once.
            if value > V[i] + (margin / 10 if value > V[j] else 1e-6 * abs(value)):
                V[i] = value
                heapq.heappush(heap, (-value, i))
    return False


@compiled
def settle(
    net: Network, windows: Windows, work: Workspace, known: Known, regions: Ints, risen: Ints
) -> bool:
    """No option lingers, so add the peaks of those ``regions`` that need one, highest first.

    Returns False if ``spread`` gives up. Call it again once the landmarks' values are solved.
    """
    V, share, margin = known.V, FIRST_SHARE, 0.0
    heap = [(-V[j], j) for j in risen]
    for j in regions:
        margin = share * known.height[j]
        hope = known.most[j] - margin
        if hope <= V[j] or known.peak[j] >= 0:
            continue
        # Values below the peak's own can wait, unless a step near it cannot be undone.
        closed = len(row(windows.mutual, j)) == len(row(windows.around, j))
        if not spread(net, known, heap, hope if closed else -np.inf, margin):
            return False
        if hope <= V[j]:
            continue
        share = min(share + SHARE_PER_PEAK, MOST_SHARE)
        set_floors(net, windows, work.W, known, j)
        place, members = (windows, work, known, j), row(windows.members, j)
        known.peak[j] = members[known.r[members].argmax()]
        value = go_to_peak(*place, known.peak[j], known.most[j])
        if value < hope:  # the best reward is no easy place to stay
            known.peak[j] = find_peak(*place)
            value = go_to_peak(*place, known.peak[j], known.most[j])
            value = go_to_peak(*place, known.peak[j], value)
        known.peak_value[j] = value
        enough = value - max(share - DETOUR_SHARE, 0) * known.height[j]
        if V[j] < enough < value:  # an option from its own landmark may do, or a way elsewhere
            V[j] = max(V[j], go_to_peak(*place, net.landmarks[j], value))
            heapq.heappush(heap, (-V[j], j))
            if V[j] < enough:
                spread(net, known, heap, enough, margin)
        if V[j] < enough:  # the way matters, so find it from every side
            solve(net, *place, margin / 10)
            for k in row(windows.around, j):
                V[k] = max(V[k], work.W[net.landmarks[k]])
                heapq.heappush(heap, (-V[k], np.int64(k)))
    return spread(net, known, heap, -np.inf, margin)
