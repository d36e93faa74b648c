"""Explore with the planner itself: novelty is just another reward."""

from dataclasses import replace
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from uom_lib.checks import Floats, Ints
from uom_lib.compiling import progress
from uom_lib.discovery.callbacks import Transform, transformed_states, transformed_steps
from uom_lib.discovery.counting import tally
from uom_lib.discovery.dynamics import Dynamics
from uom_lib.discovery.fitting import action_grid, fit_dynamics
from uom_lib.discovery.graphing import choose_graph
from uom_lib.discovery.holds import NodeHolds, primitive_models
from uom_lib.experience.collecting import collect, random_actions
from uom_lib.experience.spaces import action_labels, flatten
from uom_lib.experience.transitions import Transitions
from uom_lib.options.planning import Planner

NODES, DISCOUNT = 1000, 0.995
REPLAN = 500  # steps between plans for the latest counts
WANDER = 0.05  # the chance of breaking off into a random action
BOREDOM = 10  # beyond the model, going back costs as much as this many steps


def _candidate_actions(space: Any, rng: np.random.Generator) -> list[Any]:
    if (labels := action_labels(space)) is not None:
        return list(labels)
    if not isinstance(space, gym.spaces.Box):
        return list(np.unique(random_actions(space, 1000, 1, rng), axis=0)[:64])
    if not space.is_bounded():
        raise ValueError(
            f"env has the action space {space}, which has no bounds to spread actions between; "
            "give it some, or explore with policy=."
        )
    grid = action_grid(space.low.ravel().astype(float), space.high.ravel().astype(float))
    return list(grid.astype(space.dtype))


def _endless_moves(dynamics: Dynamics, hold: int, starts: Ints) -> sparse.csr_array:
    """The moves of each hold, where an episode's end is only a way back to one of ``starts``.

    In a tabular problem, an action that was never tried is taken to stay put.
    """
    moves, (n_actions, n) = NodeHolds(dynamics, hold, DISCOUNT).moves, dynamics.counts.shape
    ending = (DISCOUNT**hold - moves.sum(axis=1)[:, None]).round(9).clip(0) * (1 - 1e-6)
    tried = (dynamics.tried | (not dynamics.tabular)).reshape(-1, 1)
    restart = sparse.csr_array(ending * tried) @ tally(0 * starts, starts, (1, n)) / len(starts)
    stay = sparse.vstack([sparse.eye_array(n)] * n_actions) * (ending * ~tried)
    return (moves + restart + stay).tocsr()


class Explorer:
    """A policy that heads for the least tried nodes and actions. Given no steps, it wanders."""

    def __init__(
        self, actions: list[Any], steps: Any, transform: Transform | None, rng: np.random.Generator
    ) -> None:
        self.actions, self.transform, self.rng = actions, transform, rng
        self.action, self.left, self.age, self.hold, self.seen = None, 0, REPLAN, 1, b""
        self.beyond: dict[bytes, Floats] = {}
        self.last: tuple[Floats, Any] | None = None
        self.modelled, self.at_a_frontier = steps is not None, True
        if steps is None:
            return
        steps = replace(steps, rewards=None)
        transformed = transformed_steps(steps, transform)
        dynamics = fit_dynamics(steps, transformed, choose_graph(transformed, None, rng, NODES))
        self.dynamics, self.counts, self.hold = dynamics, dynamics.counts, dynamics.choose_hold()
        self.grain = 2 * np.median(dynamics.cell_sizes) or 1e-9
        self.at_a_frontier = dynamics.found_since(len(steps) * 2 // 3) > 0.01
        firsts, starts = dynamics.locate(transformed.states[~np.roll(steps.continues, 1)][-5:])
        self.home = firsts.mean(axis=0)
        moves = _endless_moves(dynamics, self.hold, starts)
        allowed = np.broadcast_to(dynamics.tried.any(axis=0), dynamics.tried.shape)
        self.planner = Planner(primitive_models(moves, allowed, DISCOUNT**self.hold), allowed.T)

    def novelty(self) -> Floats:
        """The reward for each action at each node, which falls as it is tried.

        Where states are continuous, a node's neighbours count with it. Otherwise a tiny cell in
        well-trodden ground would look as new as the end of a corridor.
        """
        counts, local, by_node = self.counts, self.dynamics.local, 0
        if not self.dynamics.tabular:
            counts = np.add.reduceat(counts[:, local.neighbours], local.first[:-1], axis=1)
            by_node = 1 / (counts.sum(axis=0) + 1)  # type: ignore[assignment, unused-ignore]
        return np.asarray(by_node + 1 / (counts + 0.5) / len(counts))

    def _wanted(self) -> Any:
        """The nodes whose novelty counts in the next plan: in many axes, those on a random side.

        There one side's novelty is never used up, so the other would never get its turn.
        """
        anchors = self.dynamics.local.anchors
        if self.dynamics.tabular or anchors.shape[1] <= 2:
            return True
        axis, sign = self.rng.integers(anchors.shape[1]), self.rng.choice([-1, 1])
        return np.where(sign * (anchors[:, axis] - self.home[axis]) >= 0, 1, 0.01)

    def __call__(self, observation: Any) -> Any:
        state = flatten(observation)
        blocked, self.seen = state.tobytes() == self.seen, state.tobytes()
        if self.left == 0 or blocked:
            self.action, self.left = self._decide(transformed_states(state[None], self.transform))
        self.left, self.age = self.left - 1, self.age + 1
        return self.action

    def _decide(self, state: Floats) -> tuple[Any, int]:
        """An action, and for how long to hold it. Heavy-tailed times suit any momentum."""
        a_while = min(int(self.rng.zipf(2)), 50) * self.hold
        if not self.modelled or self.rng.random() < WANDER or not np.isfinite(state).all():
            self.last = None
            return self.actions[self.rng.integers(len(self.actions))], a_while
        a_while = 1 if self.dynamics.tabular else a_while
        point, cells = self.dynamics.locate(state)
        if self.dynamics.is_familiar(point, cells)[0]:
            self._note_arrival(-BOREDOM)
            action, arrived = self._planned(cells[0])
            return self.dynamics.actions[action], a_while if arrived else self.hold
        # Beyond the model, learn to avoid repetition and the way back (Koenig and Simmons 1993).
        place = np.floor(point / self.grain).tobytes()
        Q = self.beyond.setdefault(place, np.zeros(len(self.actions)))
        self._note_arrival(Q.max())
        self.last = Q, (choice := (Q + 1e-3 * self.rng.random(len(Q))).argmax())
        return self.actions[choice], a_while

    def _note_arrival(self, value: float) -> None:
        if self.last is not None:
            (Q, action), self.last = self.last, None
            Q[action] = value - 1

    def _planned(self, cell: int) -> tuple[int, bool]:
        """The way to the most novelty; or once there, the least tried action, and ``True``."""
        if self.age >= REPLAN:
            f, self.age = list(self.novelty() * self._wanted()), 0
            V = self.planner.solve(f, 1e-2).values
            Q = self.planner.option_values(f, V)
            self.policy = (Q + 1e-9 * self.rng.random(Q.shape)).argmax(axis=1)
            self.worth_staying = np.max(f, axis=0) / (1 - DISCOUNT**self.hold) >= 0.9 * V
        counts = self.counts[:, cell]
        arrived = counts.min() == 0 if self.dynamics.tabular else self.worth_staying[cell]
        action = counts.argmin() if arrived else self.policy[cell]
        counts[action] += self.hold
        return int(action), arrived


def explore(
    env: Any, n_steps: int, steps: Any, transform: Transform | None, rng: Any
) -> Transitions:
    """``steps``, if not ``None``, followed by ``n_steps`` new ones, in rounds."""
    space = getattr(env, "single_action_space", getattr(env, "action_space", None))
    if space is None:
        raise ValueError(f"env is {env!r}; pass an environment, as from gymnasium.make, or a log.")
    actions, taken = _candidate_actions(space, rng), 0
    with progress("Exploring", n_steps, unit="step") as bar:
        for n_rounds in count():
            explorer = Explorer(actions, steps, transform, rng)
            # At a frontier the model is soon out of date, so rounds are shorter there, for as
            # long as refitting stays cheap.
            hurry = (
                explorer.at_a_frontier
                and n_rounds < 150 / (1 if steps is None else steps.dim) ** 1.5
            )
            size = min(max(n_steps // (50 if hurry else 8), 500), n_steps - taken)
            new = collect(env, size, policy=explorer, seed=rng)
            steps, taken = new if steps is None else steps + new, taken + size
            bar.update(size)
            if taken == n_steps:
                break
    return steps
