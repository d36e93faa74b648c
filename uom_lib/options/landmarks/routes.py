"""Options between landmarks, and the routes that their universal models plan for any reward."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from uom_lib.checks import (
    Floats,
    Ints,
    Seed,
    as_count,
    as_floats,
    as_generator,
    as_matrix,
    as_number,
    frozen,
)
from uom_lib.compiling import progress
from uom_lib.options.bellman import Choices
from uom_lib.options.landmarks import planner
from uom_lib.options.landmarks.kernels import NEGLIGIBLE, Rows, occupy
from uom_lib.options.landmarks.placing import place_landmarks, two_way_moves
from uom_lib.options.landmarks.windows import Windows
from uom_lib.options.mdp import FiniteMDP, Option
from uom_lib.options.planning import require_payable
from uom_lib.saving import Saveable

RARE_VISIT = 0.05  # smaller entries of U are shared out among the others
AT_ONCE = 4096  # regions in one call of a kernel, which Ctrl-C cannot interrupt


def _as_indices(name: str, value: Any, count: int, below: int) -> Ints:
    array = np.asarray(value)
    if array.shape != (count,) or array.dtype.kind != "i" or ((array < 0) | (array >= below)).any():
        raise ValueError(f"{name} must hold {count} whole numbers from 0 to {below - 1}.")
    return np.asarray(frozen(array.astype(np.int64)))


@dataclass(frozen=True, eq=False, repr=False)
class LandmarkOptions(Saveable):
    """What :func:`landmark_options` returns. It cannot be changed, and has ``save(path)``.

    Attributes
    ----------
    landmarks : (landmarks,)
        Their states. ``region`` (states,) holds the number of each state's own landmark, and
        ``homing`` (states,) the expected discount on reaching it.
    starts, targets : (options,)
        The numbers of the landmarks that each option leads from and to.
    U : sparse (options, states)
        Each option's occupancy from its start, so that ``U @ reward`` holds their returns. Rare
        visits are left out, and an option that strays is taken to begin again.
    M : sparse (options, landmarks)
        The discounted chance that it stops in each region.

    Examples
    --------
    >>> corridor = ul.domains.GridMap(["." * 30], slip=0)
    >>> routes = ul.landmark_options(corridor.mdp, gamma=0.9, region_size=5, seed=0)
    >>> bool(np.allclose(routes.U @ np.ones(30), (1 - routes.M.sum(axis=1)) / (1 - 0.9)))
    True
    """

    mdp: FiniteMDP
    gamma: float
    landmarks: Ints
    region: Ints
    homing: Floats
    starts: Ints
    targets: Ints
    U: sparse.csr_array
    M: sparse.csr_array
    _U: sparse.coo_array = field(init=False)
    _network: planner.Network = field(init=False)
    _windows: Windows = field(init=False)

    def __post_init__(self) -> None:
        U, M = (frozen(sparse.csr_array(as_matrix(name, vars(self)[name]))) for name in "UM")
        n, (n_options, k), homing = self.mdp.n_states, M.shape, as_floats("homing", self.homing, 1)
        sizes = {"landmarks": (k, n), "region": (n, k), "starts": M.shape, "targets": M.shape}
        for name, size in sizes.items():
            vars(self)[name] = _as_indices(name, vars(self)[name], *size)
        at_home = (self.region[self.landmarks] == np.arange(k)).all()
        if not at_home or U.shape != (n_options, n) or len(homing) != n:
            raise ValueError("the arrays do not fit each other; make them with landmark_options.")
        vars(self).update(U=U, M=M, homing=(homing := frozen(homing)))
        network = planner.Network(self.landmarks, homing, self.starts, Rows.of(M), Rows.of(M.T))
        arrivals = np.ones(n_options, bool), (self.targets, np.arange(n_options))
        trails = sparse.csr_array(arrivals, (k, n_options)) @ (U > 0)
        windows = Windows.of(self.mdp, self.gamma, self.region, trails)
        vars(self).update(_network=network, _windows=windows)
        vars(self).update(_U=U.tocsc().tocoo())  # in this order, it reads a reward straight through

    def __repr__(self) -> str:
        return f"LandmarkOptions({len(self.landmarks):,} landmarks, {len(self.starts):,} options)"

    def option(self, number: int) -> Option:
        """One of the options. It stops at its target, or on straying from the regions near it."""
        i, j, n = self.starts[number], self.targets[number], self.mdp.n_states
        work, everywhere = self._windows.workspace(), np.arange(n)
        host = j if i in self._windows.mutual.at(j) else i
        going = self._windows.head_for(work, self.landmarks[j], host, np.zeros(n))
        going = np.isin(everywhere, going)
        policy = np.eye(self.mdp.n_actions)[np.where(going, work.policy, 0)]
        return Option(policy, going.astype(float), everywhere == self.landmarks[i])

    def plan(self, reward: Any) -> "Route":
        """The route for ``reward``, (states,): the expected reward of the step from each state."""
        return Route(self, reward)


class Route:
    """A plan for one reward, from :meth:`LandmarkOptions.plan`.

    It works out each part of itself when that is first needed, so give each thread its own.

    Examples
    --------
    >>> corridor = ul.domains.GridMap(["." * 300])
    >>> route = ul.landmark_options(corridor.mdp, gamma=0.999, seed=0).plan(np.eye(300)[200])
    >>> route.act(0), route.act(299)
    (1, 3)
    """

    def __init__(self, options: LandmarkOptions, reward: Any) -> None:
        reward, terminal = as_floats("reward", reward, 1), options.mdp.terminal
        if reward.shape != terminal.shape:
            raise ValueError(
                f"reward has shape {reward.shape}; pass one per state, {terminal.shape}."
            )
        if terminal.any():
            require_payable(reward, ~terminal)
            reward = np.where(terminal, 0, reward)
        self._options, self._windows, k = options, options._windows, len(options.landmarks)
        least, most = extremes = np.full((2, k), [[np.inf], [-np.inf]])
        r = np.empty_like(reward)
        usual = planner.read_reward(reward, self._windows.region, r, least, most)
        if abs(extremes).max() > 1e280:
            raise ValueError(f"reward reaches {abs(extremes).max():g}, which is too large.")
        height = abs(most - usual) + abs(most.mean() - usual) + 2e-3 * abs(most)
        least, most, height = np.array([least, most, height]) / (1 - options.gamma)  # for ever
        returns = np.atleast_1d(options._U @ r)  # Theorem 1, for every option at once
        V = np.where(terminal[options.landmarks], 0, least.min())
        peak, peak_value = np.full(k, -1), np.zeros(k)
        self._known = planner.Known(r, returns, least, most, height, V, peak, peak_value)
        self._planned = set[int]()
        self._solved: dict[int, tuple[Floats, Ints]] = {}

    def __repr__(self) -> str:
        return f"Route({len(self._known.V):,} landmarks)"

    @property
    def values(self) -> Floats:
        """Each landmark's value by options alone. Acting cuts their corners, and earns more."""
        for piece in np.unique(self._windows.piece):
            self._plan(piece)
        return self._known.V.copy()

    def _plan(self, piece: int) -> None:
        """Find the values of the landmarks in one piece of the MDP, unless that is done."""
        if piece in self._planned:
            return
        options, known, V = self._options, self._known, self._known.V
        regions = np.flatnonzero(self._windows.piece == piece)
        regions = regions[np.argsort(-known.most[regions], kind="stable")]
        risen = regions[options.mdp.terminal[options.landmarks[regions]]]
        problem = options._network, self._windows, self._windows.workspace(), known
        for start in range(0, len(regions), AT_ONCE):
            while not planner.settle(*problem, regions[start : start + AT_ONCE], risen):
                # Policy iteration, in which one more choice ends with what a landmark is worth now.
                K = sparse.vstack([options.M, sparse.csr_array((len(V), len(V)))], format="csr")
                order = np.argsort(starts := np.r_[options.starts, : len(V)])
                pay, risen = np.r_[known.returns, V][order], risen[:0]
                V[:] = Choices(K[order], starts[order]).solve(pay, 1e-6)[0]
        self._planned.add(piece)

    def _best_in(self, region: int) -> tuple[Floats, Ints]:
        """The values and actions of a region's states, each from the window that promises most."""
        windows, known = self._windows, self._known
        self._plan(windows.piece[region])
        choices, work = [], windows.workspace()
        for j in windows.mutual.at(region).tolist():
            inside = windows.inside.at(j)
            if j not in self._solved:
                # Without slack, values creep up for ever towards a peak that was not worth adding.
                near = windows.around.at(j)
                missed = np.where(known.peak[near] < 0, known.most[near] - known.V[near], 0)
                slack = (1 - windows.gamma) * (5 * missed.max(initial=0) + 1e-3 * known.height[j])
                planner.solve(self._options._network, windows, work, known, j, slack)
                self._solved[j] = work.Q[inside], work.policy[inside]
            places = inside.searchsorted(windows.members.at(region))
            choices.append([part[places] for part in self._solved[j]])
        Q, actions = map(np.array, zip(*choices, strict=True))
        return Q.max(axis=0), actions[Q.argmax(axis=0), np.arange(Q.shape[1])]

    def _best_at(self, state: int) -> tuple[float, int]:
        if (s := as_count("state", state, 0)) >= len(self._known.r):
            raise ValueError(f"state is {s}; pass one below {len(self._known.r)}.")
        Q, actions = self._best_in(region := self._options.region[s])
        place = self._windows.members.at(region).searchsorted(s)
        return float(Q[place]), int(actions[place])

    def act(self, state: int) -> int:
        """The action to take. Only the few hundred states round ``state`` are looked at."""
        return self._best_at(state)[1]

    def value(self, state: int) -> float:
        """A cautious estimate of what acting from ``state`` earns."""
        return self._best_at(state)[0]

    def policy(self) -> Ints:
        """Every state's action, (states,). It costs as much as acting once in every region."""
        policy = np.empty(len(self._known.r), np.int64)
        for j in progress("Acting", iterable=range(len(self._known.V))):
            policy[self._windows.members.at(j)] = self._best_in(j)[1]
        return policy


def _stacked(rows: list[tuple[Any, Any]], width: int) -> sparse.csr_array:
    """A matrix from each row's columns and entries. Repeated columns add up."""
    columns, entries = zip(([0], [0.0]), *rows, strict=True)  # a spare row, in case there are none
    bounds = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    parts = np.concatenate(entries), np.concatenate(columns).astype(np.int32), bounds
    return sparse.csr_array(parts, (len(columns), width))[1:]


def landmark_options(
    mdp: FiniteMDP, gamma: float, region_size: int | None = None, seed: Seed = None
) -> LandmarkOptions:
    """Options between neighbouring landmarks, with universal models that plan for any reward.

    It suits large MDPs whose moves are local, such as maps, and needs no coordinates. States
    that only one-way moves join each become a landmark, which is right but saves no time.

    Parameters
    ----------
    mdp
        Any :class:`FiniteMDP`; large ones should be sparse.
    gamma
        The discount, below 1.
    region_size
        About how many states share a landmark. With more, plans are quicker and actions slower.
        By default it is 64, rising to 120 at a million states.
    seed
        It decides where the landmarks lie.

    Examples
    --------
    >>> grid = ul.domains.GridMap(["." * 50] * 50)
    >>> routes = ul.landmark_options(grid.mdp, gamma=0.999, seed=0)
    >>> routes.plan(reward=-np.abs(grid.xy - (40, 10)).sum(axis=1)).act(grid.state(5, 10))
    1
    """
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(f"mdp is a {type(mdp).__name__}; pass a FiniteMDP, such as grid.mdp.")
    if (gamma := as_number("gamma", gamma, 0, 1)) == 1:
        raise ValueError("gamma is 1; pass one below 1, such as 0.9999.")
    usual = max(64, round(1.2 * (n := mdp.n_states) ** (1 / 3)))
    size = usual if region_size is None else as_count("region_size", region_size)
    landmarks, region = place_landmarks(two_way_moves(mdp), size, as_generator(seed).permutation(n))
    work = (windows := Windows.of(mdp, gamma, region)).workspace()
    (homing, no_reward), ends, U, M = np.zeros((2, n)), [], [], []
    for host in progress("Modelling options", iterable=range(len(landmarks))):
        # A window holds the options into its own landmark, and those out of it by one-way moves.
        mutual, outline = set(windows.mutual.at(host).tolist()), windows.outline.at(host)
        exits = set(windows.around.at(host).tolist()) - mutual
        strayed = np.isin(outline, windows.beside.at(host))
        for j, origins in [(host, mutual - {host}), *((j, {host}) for j in exits)]:
            going = windows.head_for(work, landmarks[j], host, no_reward)
            if j == host:
                homing[windows.members.at(j)] = work.W[windows.members.at(j)]
            for i in (i for i in origins if work.W[landmarks[i]] > 0):
                occupy(work, landmarks[i], going, outline, NEGLIGIBLE)
                attempts = 1 / (1 - work.p[outline] @ strayed)
                u, p = attempts * work.u[outline], attempts * work.p[outline] * ~strayed
                often, stops = u > RARE_VISIT, p > NEGLIGIBLE
                U.append((outline[often], u[often] * u.sum() / u[often].sum()))
                M.append((region[outline[stops]], p[stops] * p.sum() / p[stops].sum()))
                ends.append((i, j))
    starts, targets = np.array(ends, np.int64).reshape(-1, 2).T
    models = _stacked(U, n), _stacked(M, len(landmarks))
    del work, windows, U, M
    return LandmarkOptions(mdp, gamma, landmarks, region, homing, starts, targets, *models)
