"""The base of the library's worlds, whose dynamics serve Gymnasium and compiled loops alike."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import typeof, types
from numba.extending import register_jitable

from uom_lib.checks import Floats, Ints, as_count, as_states

ELAPSED, LIMIT, TASK, EPISODES = range(4)  # the entries of a world's clock


class World(NamedTuple):
    """An environment as a loop sees it. :class:`Domain` describes ``move`` and ``begin``."""

    state: Floats
    settings: Floats
    starts: Floats
    clock: Ints
    rng: Any
    move: Any
    begin: Any


# The two kernels are typed by their signatures alone, so one compiled loop serves every domain.
_VECTOR, _FLAG, _INT = types.float64[::1], types.boolean, types.int64
_RNG = typeof(np.random.default_rng(0))
_MOVE = types.Tuple((types.float64, _FLAG, _FLAG))(_VECTOR, _INT, _INT, _VECTOR, _RNG)
_KERNELS = map(types.FunctionType, (_MOVE, _INT(_VECTOR, _FLAG, _VECTOR, _RNG)))
_FIELDS = _VECTOR, _VECTOR, types.float64[:, ::1], _INT[::1], _RNG, *_KERNELS
WORLD_TYPE = types.NamedTuple(_FIELDS, World)


@register_jitable
def reset(world: World) -> int:
    """Begin an episode in ``world.state``, and return its task, counted from 0."""
    state, settings, starts, clock, rng, _, begin = world
    for axis in range(len(state) if len(starts) else 0):
        state[axis] = starts[clock[EPISODES] % len(starts), axis]
    clock[TASK], clock[ELAPSED] = begin(state, len(starts) > 0, settings, rng), 0
    clock[EPISODES] += 1
    return clock[TASK]


@register_jitable(forceinline=True)
def step(world: World, action: Any) -> tuple[float, bool, bool, bool]:
    """Move ``world.state``, and return the reward, terminated, truncated and at_goal.

    The last says that the new state would end *some* task. With one task it equals terminated.
    """
    state, settings, _, clock, rng, move, _ = world
    reward, terminated, at_goal = move(state, action, clock[TASK], settings, rng)
    return reward, terminated, tick(clock), at_goal


@register_jitable(forceinline=True)
def tick(clock: Ints) -> bool:
    """Count a move, and tell whether the episode's time is up."""
    clock[ELAPSED] += 1
    return clock[ELAPSED] >= clock[LIMIT]


def as_python(kernel: Any) -> Any:
    """The function that a kernel was compiled from; under ``NUMBA_DISABLE_JIT``, itself."""
    return getattr(kernel, "py_func", kernel)


class Domain(gym.Env[Floats, Any]):
    """A Gymnasium environment whose dynamics are two kernels, shared with compiled loops.

    A subclass sets two static methods, each ``@compiled``, that change ``state`` in place.
    ``_move(state, action, task, settings, rng)`` returns (reward, terminated, at_goal).
    ``_begin(state, placed, settings, rng)`` draws a start, unless one has been ``placed``, and
    returns the task; ``state`` is where the last episode ended, or NaN just after seeding.
    """

    n_tasks = 1
    observation_space: Any
    action_space: gym.spaces.Discrete[Any]
    _move: Any
    _begin: Any

    def __init__(
        self, low: Any, high: Any, n_actions: int, settings: Any, max_steps: int, start: Any
    ) -> None:
        self.observation_space = gym.spaces.Box(np.array(low), np.array(high), dtype=np.float64)
        self.action_space = gym.spaces.Discrete(n_actions)
        self._settings = np.array(settings, dtype=np.float64)
        self._state = np.full(len(low), np.nan)
        self._clock = np.array([0, as_count("max_steps", max_steps), 0, 0], dtype=np.int64)
        self.start = start

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # joblib hands its workers read-only maps of arrays, and kernels write to these.
        vars(self).update(attributes)
        for name in ("_settings", "_state", "_clock", "_starts"):
            setattr(self, name, np.array(attributes[name]))

    @property
    def max_steps(self) -> int:
        """The time limit: an episode is truncated after this many steps."""
        return int(self._clock[LIMIT])

    @property
    def start(self) -> Floats | None:
        """States, (m, dim), from which episodes start in turn, or ``None``. It can be set."""
        return self._starts.copy() if len(self._starts) else None

    @start.setter
    def start(self, states: Any) -> None:
        dim = len(self._state)
        self._starts = np.empty((0, dim)) if states is None else self._as_starts("start", states)
        self._clock[EPISODES] = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Begin an episode, in ``options["state"]`` if that is given. ``info`` holds ``task``."""
        starts = self._starts
        if options and "state" in options:
            starts = self._as_starts("options['state']", options["state"])
        if seed is not None:
            self._seed(seed)
        task = int(reset(self._world()._replace(starts=starts)))
        return self._state.copy(), {"task": task}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """Take one action. ``info`` holds ``at_goal``: the new state would end some task."""
        if getattr(action, "ndim", 0) or action not in range(self.action_space.n):
            raise ValueError(f"action is {action!r}; pass one of {self.action_space}.")
        if math.isnan(self._state[0]):
            raise gym.error.ResetNeeded("Call reset before the first step.")
        reward, ended, cut, at_goal = step(self._world(), int(action))
        return self._state.copy(), reward, bool(ended), bool(cut), {"at_goal": bool(at_goal)}

    def _world(self, interpret: bool = True) -> World:
        # For a single step, handing the generator to machine code costs more than the physics.
        move, begin = self._move, self._begin
        kernels = (as_python(move), as_python(begin)) if interpret else (move, begin)
        arrays = self._state, self._settings, self._starts, self._clock
        return World(*arrays, self.np_random, *kernels)

    def _seed(self, seed: int) -> None:
        super().reset(seed=seed)
        self._state[:] = np.nan
        self._clock[EPISODES] = 0

    def _as_states(self, states: Any) -> Floats:
        """Checked states, in the shape that they came in: (m, dim), or (dim,) for one."""
        return as_states("states", states, len(self._state)).reshape(np.shape(states))

    def _as_starts(self, name: str, states: Any) -> Floats:
        starts = as_states(name, states, len(self._state)).copy()
        if not (allowed := self._allows(starts)).all():
            raise ValueError(
                f"{name} holds {starts[~allowed][0].tolist()}, which is out of bounds or in a "
                f"wall; pass free states within {self.observation_space}."
            )
        return starts

    def _allows(self, states: Floats) -> Any:
        box = self.observation_space
        return ((box.low <= states) & (states <= box.high)).all(axis=-1)
