"""Record the steps of a Gymnasium environment."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from uom_lib.checks import Flags, Floats, Seed, as_count, as_generator, as_number, frozen
from uom_lib.compiling import compiled, progress
from uom_lib.experience.domain import TASK, World, reset, tick
from uom_lib.experience.spaces import action_labels, as_action, flatten, state_size
from uom_lib.experience.stepping import Stepper, seed_actions, seeded_reset
from uom_lib.experience.transitions import Transitions

MAX_NUMBERS = 10**9


class Columns(NamedTuple):
    """Transitions that are still being written. Actions are as the environment takes them."""

    states: Floats
    actions: NDArray[Any]
    next_states: Floats
    rewards: Floats
    terminated: Flags
    truncated: Flags

    @classmethod
    def empty(cls, n_steps: int, dim: int, space: Any) -> "Columns":
        """Room for ``n_steps`` rows, with actions from ``space``."""
        if n_steps * dim > MAX_NUMBERS:
            raise ValueError(
                f"n_steps is {n_steps:,} and a state has {dim:,} axes, which is more than "
                f"{MAX_NUMBERS:,} numbers; take fewer steps or shrink the observation."
            )
        states, next_states = np.empty((n_steps, dim)), np.empty((n_steps, dim))
        actions = np.empty((n_steps, *space.shape), float if space.shape else space.dtype)
        terminated, truncated = np.empty(n_steps, bool), np.empty(n_steps, bool)
        return cls(states, actions, next_states, np.empty(n_steps), terminated, truncated)

    def finish(self, labels: range | None, has_rewards: bool = True) -> Transitions:
        """The rows as they stand, uncopied. The last ends an episode, or else cuts it."""
        self.truncated[-1] |= ~self.terminated[-1]
        if labels is None:
            actions = self.actions.reshape(len(self.actions), -1).astype(float, copy=False)
        else:
            actions = self.actions - labels.start if labels.start else self.actions
        arrays = self._replace(actions=actions)._asdict()
        columns = {name: frozen(array, copy=False) for name, array in arrays.items()}
        if not has_rewards:
            columns["rewards"] = None
        try:
            return Transitions(**columns, action_labels=None if labels is None else tuple(labels))
        except ValueError as error:
            raise ValueError(f"env or policy gave values that are not finite: {error}") from None


def collect(
    env: gym.Env[Any, Any] | VectorEnv,
    n_steps: int,
    *,
    policy: Callable[[Any], Any] | None = None,
    hold: float = 1,
    seed: Seed = None,
) -> Transitions:
    """Run an environment for ``n_steps`` steps, resetting it whenever an episode ends.

    Random actions on a bare domain of this library run as compiled code. Anything else, a
    wrapped domain included, is stepped through its own methods. ``env`` is left open.

    Parameters
    ----------
    env
        A Gymnasium environment, or a vector environment in any autoreset mode. Observations are
        flattened: a ``Discrete`` one is one number, and the parts of a ``Dict`` follow its sorted
        keys. ``Discrete`` actions, up to 10⁶, are recorded as discrete; ``Box``, ``MultiDiscrete``
        and ``MultiBinary`` ones as continuous.
    n_steps
        The exact number of rows, over all environments. Rows times axes may be at most 10⁹.
    policy
        A function from one raw observation to one action. By default actions are uniform.
    hold
        Each random action is kept for a geometric number of steps with this mean. Systems with
        momentum are explored much further with a hold of about 10.
    seed
        Seeds the first reset, the random actions, and the action space (a policy may sample it).

    Returns
    -------
    Transitions
        The rows of each environment together and in time order. Its last row is marked as
        truncated, unless it terminated. ``rewards`` is ``None`` if a reward is not one number, as
        with several objectives.

    Examples
    --------
    >>> import gymnasium as gym
    >>> ul.collect(gym.make("MountainCar-v0"), n_steps=500, seed=0)
    Transitions(500 steps, 2 dimensions, 3 actions, 3 episodes of which 0 terminated)
    """
    n_steps, hold = as_count("n_steps", n_steps), as_number("hold", hold, 1)
    if policy is not None and not callable(policy):
        raise ValueError(f"policy is {policy!r}; pass a function from an observation to an action.")
    if policy is not None and hold != 1:
        raise ValueError(f"hold is {hold:g}, but it is for random actions; drop hold or policy.")
    record = _record_many if isinstance(env, VectorEnv) else _record_one
    return record(env, n_steps, policy, hold, as_generator(seed))


def random_actions(space: Any, n: int, hold: float, rng: np.random.Generator) -> NDArray[Any]:
    """``n`` uniform actions in a row, each kept for a geometric time with mean ``hold``."""
    turn = np.cumsum(rng.random(n) < 1 / hold) if hold > 1 else None
    n_draws = n if turn is None else int(turn[-1]) + 1
    if isinstance(space, gym.spaces.Discrete):
        draws = rng.integers(space.start, space.start + space.n, n_draws)
    else:
        batch = batch_space(space, n_draws)
        batch.seed(int(rng.integers(2**31)))
        draws = batch.sample()
    return draws if turn is None else draws[turn]


def _record_one(env: Any, n_steps: int, policy: Any, hold: float, rng: Any) -> Transitions:
    stepper = Stepper(env, rng, interpret=policy is not None)
    out = Columns.empty(n_steps, stepper.dim, stepper.action_space)
    if policy is None:
        out.actions[:] = random_actions(stepper.action_space, n_steps, hold, rng)

    def choose() -> Any:
        return as_action(policy(stepper.raw_observation), stepper.action_space)

    piece = 1_000_000 if stepper.is_compiled else 200
    with progress("Collecting", n_steps, unit="step") as bar:
        for first in range(0, n_steps, piece):
            last = min(first + piece, n_steps)
            stepper.run(_walk, None if policy is None else choose, first, last, out)
            bar.update(last - first)
    return out.finish(stepper.action_labels, stepper.has_rewards)


@compiled
def _walk(world: World, choose: Any, first: int, last: int, out: Columns) -> None:
    """Fill some rows. Without ``choose``, their actions are there already."""
    state, settings, _, clock, rng, move, _ = world
    states, actions, next_states, rewards, terminated, truncated = out
    for row in range(first, last):
        if row == 0 or terminated[row - 1] or truncated[row - 1]:
            reset(world)
        if choose is not None:
            actions[row] = choose()
        for axis in range(len(state)):
            states[row, axis] = state[axis]
        # This is ``step``, spelled out: unpacking the world each time costs more than the physics.
        rewards[row], terminated[row], _ = move(state, actions[row], clock[TASK], settings, rng)
        truncated[row] = tick(clock)
        for axis in range(len(state)):
            next_states[row, axis] = state[axis]


def _record_many(env: Any, n_steps: int, policy: Any, hold: float, rng: Any) -> Transitions:
    labels = action_labels(env.single_action_space)
    out = Columns.empty(n_steps, state_size(env.single_observation_space), env.single_action_space)
    streams, filled, has_rewards = np.empty(n_steps, np.min_scalar_type(env.num_envs)), 0, True
    with progress("Collecting", n_steps, unit="step") as bar:
        for moving, batch in _vector_steps(env, n_steps, policy, hold, rng):
            taken = moving[: n_steps - filled]
            rows = slice(filled, filled := filled + len(taken))
            streams[rows] = taken
            has_rewards &= batch.rewards.shape[1] == 1
            batch = batch._replace(rewards=batch.rewards[:, 0])
            for column, values in zip(out, batch, strict=True):
                column[rows] = np.take(values, taken, axis=0)
            bar.update(len(taken))
            if filled == n_steps:
                break
    if filled < n_steps:
        raise ValueError("env ends episodes while it resets; set its metadata['autoreset_mode'].")
    order = np.argsort(streams, kind="stable")
    for column in out:
        column[:] = column.take(order, axis=0)
    out.truncated[:-1] |= (np.diff(streams[order]) > 0) & ~out.terminated[:-1]
    return out.finish(labels, has_rewards)


def _vector_steps(env: Any, n_steps: int, policy: Any, hold: float, rng: Any) -> Iterator[Any]:
    """For each call of ``step``: the environments that really moved, and a row for every one."""
    # In older Gymnasium, vector environments share their metadata, so the attribute is safer.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
    width, space = env.num_envs, env.single_action_space
    observations, _ = seeded_reset(env, seed_actions(space, rng))
    n_calls = 2 * (n_steps // width + 1)  # at worst every other call is spent on a reset
    drawn = random_actions(space, width * n_calls, hold, rng).reshape(width, n_calls, *space.shape)
    moving = np.arange(width)
    for call in range(n_calls):
        states, actions = flatten(observations, width), drawn[:, call].copy()
        if policy is not None:
            each = list(iterate(env.observation_space, observations))
            for i in moving:
                actions[i] = as_action(policy(each[i]), space)
        observations, rewards, terminated, truncated, info = env.step(actions.copy())
        arrivals, ended = flatten(observations, width), np.logical_or(terminated, truncated)
        if mode is AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(ended):
                # The DictInfoToList wrapper turns the information inside out.
                final = info[i]["final_obs"] if isinstance(info, list) else info["final_obs"][i]
                arrivals[i] = flatten(final)
        rewards = np.reshape(rewards, (width, -1))
        yield moving, Columns(states, actions, arrivals, rewards, terminated, truncated)
        if mode is AutoresetMode.NEXT_STEP:
            moving = np.flatnonzero(~ended)
        elif mode is AutoresetMode.DISABLED and ended.any():
            observations, _ = env.reset(options={"reset_mask": ended})
