"""Primitive options: each holds one action for some steps, as the dynamics imagine it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from uom_lib.checks import Flags, Floats, Ints, frozen
from uom_lib.discovery.callbacks import Reward
from uom_lib.discovery.dynamics import Dynamics
from uom_lib.options.models import OptionModel
from uom_lib.options.planning import Planner

UNSEEN_END = 1e-3  # the chance of an end that is allowed for in a step far beyond the data
THIN_GROUND = 0.2  # the share of that chance at a node with no visits; it falls as they grow


class Payments(NamedTuple):
    """A reward, with what it pays for the counted steps."""

    reward: Reward
    on_jumping: Floats  # (actions * nodes,): times the chance of jumping
    on_ending: Floats  # (nodes,): if a smooth step ends the episode
    by_cell: Floats | None = None  # (nodes,): on arrival, for a reward that imagined steps miss
    stakes: Floats | None = None  # (nodes,): the charge for a step far beyond the data

    @classmethod
    def of(cls, reward: Reward, dynamics: Dynamics) -> "Payments":
        """Ask ``reward`` about the counted steps."""
        events = dynamics.events
        paid = events.rewards
        if reward.function is not None and len(paid):
            paid = reward.of(events.states.copy(), events.actions.copy(), events.arrivals.copy())
        return cls(reward, events.jumps @ paid, events.endings @ paid)


class Holds:
    """Every action, held from each of some points. A jump ends a hold early.

    Arrays have the axes (points, actions, particles, steps), and results (points, actions).
    """

    def __init__(self, dynamics: Dynamics, points: Floats, cells: Ints, hold: int, gamma: float):
        self.dynamics, self.gamma = dynamics, gamma
        self.paths = paths = dynamics.imagine(points, cells, hold)
        self.last = paths.points[..., -1, :].reshape(-1, points.shape[1]).copy()
        self.last_cells, self.cells = paths.cells[..., -1].flatten(), paths.cells[..., :-1]
        n_actions, n_nodes = dynamics.counts.shape
        self.rows = self.cells + n_nodes * np.arange(n_actions)[:, None, None]
        smooth = 1 - dynamics.jump_chance[self.rows]
        # The discounted chances of being there to take each step, and of going on after it.
        survives = smooth * (1 - paths.ends)
        self.takes = np.full(survives.shape, 1 / survives.shape[2])
        self.takes[..., 1:] *= np.cumprod(gamma * survives[..., :-1], axis=-1)
        self.goes_on, self.ends = self.takes * survives, self.takes * smooth * paths.ends
        self.completes = gamma * self.goes_on[..., -1:]

    @cached_property
    def _shared(self) -> tuple[Any, ...]:
        """The nodes that share each hold's last point, and their shares."""
        parts = self.dynamics.share(self.last, self.last_cells)
        return tuple(part.reshape(*self.cells.shape[:3], -1) for part in parts)

    @cached_property
    def arrivals(self) -> Floats:
        """Where each step arrives, as untransformed states in rows."""
        states = self.dynamics.as_states(self.paths.points[..., 1:, :], self.paths.cells[..., 1:])
        return states.reshape(-1, states.shape[-1])

    def _step_rewards(self, reward: Reward) -> Floats:
        shape = self.cells.shape
        if reward.function is None:
            return self.paths.rewards
        if reward.on == "arrival":
            return reward.of(None, None, self.arrivals).reshape(shape)
        # The last step is paid as the model takes it, to the nodes. So a reward that sums to
        # nothing round every real loop, as progress does, sums to nothing on the graph too.
        (sharers, shares), hold, dynamics = self._shared, shape[-1], self.dynamics
        states = dynamics.as_states(self.paths.points, self.paths.cells)
        sources = states[..., np.r_[: hold - 1, [hold - 1] * shares.shape[-1]], :]
        targets = np.concatenate([states[..., 1:-1, :], dynamics.states[sharers]], axis=-2)
        codes = np.broadcast_to(np.arange(shape[1])[:, None, None], sources.shape[:-1]).ravel()
        sources, targets = (part.reshape(len(codes), -1) for part in (sources, targets))
        paid = reward.of(sources, dynamics.actions[codes], targets).reshape(*shape[:-1], -1)
        early, last = np.split(paid, [hold - 1], axis=-1)
        return np.concatenate([early, (last * shares).sum(axis=-1, keepdims=True)], axis=-1)

    def returns(self, payments: Payments) -> Floats:
        """The discounted reward of each hold."""
        total = self.goes_on * self._step_rewards(payments.reward)
        if payments.by_cell is not None:
            total += self.goes_on * payments.by_cell[self.paths.cells[..., 1:]]
        if len(self.dynamics.events.rewards):
            total += self.takes * payments.on_jumping[self.rows]
            total += self.ends * payments.on_ending[self.cells]
        return np.asarray(np.einsum("iapt->ia", total))

    @cached_property
    def _ignorance(self) -> Floats:
        """How little the log says of each step's arrival, times the step's discounted chance."""
        local, cells = self.dynamics.local, self.paths.cells[..., 1:]
        gaps = np.linalg.norm(self.paths.points[..., 1:, :] - local.anchors[cells], axis=-1)
        astray = (gaps / self.dynamics.cell_sizes[cells].clip(1e-12) - 1).clip(0, 1)
        return np.asarray(self.goes_on * (astray + THIN_GROUND / (self.dynamics.visits[cells] + 1)))

    def doubt(self, payments: Payments) -> Any:
        """The charge for going where the log has seldom or never been, if an end would cost.

        No end may have been logged there, and an imagined path that leaves the data is held back as
        by a wall. So such ground would look safer than any that is well known.
        """
        if payments.stakes is None:
            return 0.0
        return np.einsum("iapt->ia", self._ignorance * payments.stakes[self.cells])

    def last_values(self, values: Floats) -> Floats:
        """The value of each hold's last point, given those of the nodes."""
        sharers, shares = self._shared
        return np.asarray((shares * values[sharers]).sum(axis=-1))

    def _matrix(self, entries: Floats, columns: Ints, width: int) -> sparse.csr_array:
        n_points, n_actions = entries.shape[:2]
        point, action, *_ = kept = np.nonzero(entries > 1e-12)
        parts = entries[kept], (action * n_points + point, columns[kept])
        return sparse.csr_array(parts, (n_actions * n_points, width))

    def moves(self) -> sparse.csr_array:
        """The discounted chance of stopping at each node, (actions * points, nodes)."""
        (sharers, shares), events = self._shared, self.dynamics.events
        may_jump = self.takes * (self.dynamics.jump_chance[self.rows] > 0)
        jumping = self._matrix(may_jump, self.rows, events.jumps.shape[0])
        smooth = self._matrix(self.completes * shares, sharers, len(self.dynamics.known))
        return smooth + self.gamma * jumping @ (events.jumps @ events.landings)


class NodeHolds:
    """:class:`Holds` from every node. A reward is asked about these, however long the log."""

    def __init__(
        self,
        dynamics: Dynamics,
        hold: int,
        gamma: float,
        moves: Any = None,
        unseen_end: float = UNSEEN_END,
    ) -> None:
        self.dynamics, self.hold, self.gamma, self.unseen_end = dynamics, hold, gamma, unseen_end
        nodes, events = np.arange(len(dynamics.known)), dynamics.events
        self.imagined = None
        if not dynamics.tabular:
            self.imagined = Holds(dynamics, dynamics.local.anchors, nodes, hold, gamma)
            frozen(self.imagined.arrivals, copy=False)  # every reward function is shown these
            self.moves = self.imagined.moves() if moves is None else moves
            return
        self._step = gamma * events.jumps @ events.landings
        self.moves = self._step
        for _ in range(hold - 1):
            self.moves = self._after_a_step @ self.moves

    @cached_property
    def _after_a_step(self) -> sparse.csr_array:
        """In a tabular problem: from each row to those of the same action, one step later."""
        n = len(self.dynamics.known)
        blocks = [self._step[first : first + n] for first in range(0, self._step.shape[0], n)]
        return sparse.block_diag(blocks, format="csr")

    @cached_property
    def models(self) -> list[OptionModel]:
        """The universal model of each held action."""
        return primitive_models(self.moves, self.dynamics.tried, self.gamma**self.hold)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.models, self.dynamics.tried.T)

    def with_stakes(self, payments: Payments, returns: Floats) -> Payments:
        """Add what an end that was never logged would cost at each node, times its chance."""
        near_an_end = np.diff(self.dynamics.events.endings.indptr) > 0
        if not (self.unseen_end and near_an_end.any()):
            return payments
        going_on = returns.max(axis=0) / (1 - self.gamma**self.hold)
        stakes = (going_on - payments.on_ending[near_an_end].mean()).clip(0)
        return payments._replace(stakes=self.unseen_end * stakes) if stakes.any() else payments

    def best_values(self, returns: Floats) -> Floats:
        """The best value of each node, given the ``returns`` of the holds."""
        return self._planner.solve(list(returns), 1e-10 if self.dynamics.tabular else 1e-4).values

    def returns(self, payments: Payments) -> Floats:
        """The discounted reward of each hold, (actions, nodes)."""
        if self.imagined is not None:
            return self.imagined.returns(payments).T
        total = payments.on_jumping
        for _ in range(self.hold - 1):
            total = payments.on_jumping + self._after_a_step @ total
        return total.reshape(self.dynamics.counts.shape)


def primitive_models(moves: sparse.csr_array, starts: Flags, discount: float) -> list[OptionModel]:
    """Each held action as an option of one step on the graph, which may start at ``starts``."""
    n, models = starts.shape[1], []
    for a, here in enumerate(starts):
        U = sparse.diags_array(1.0 * here, format="csr")
        models.append(OptionModel(U, (U @ moves[a * n : (a + 1) * n]).T, discount, ~here))
    return models
