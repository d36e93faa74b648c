"""A Gymnasium environment whose actions are options."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from uom_lib.checks import as_count, as_number
from uom_lib.discovery.library import OptionLibrary
from uom_lib.options.mdp import Option
from uom_lib.options.sampling import Rollouts


def _one_action(a: Any) -> Any:
    return SimpleNamespace(initiation=lambda _: True, policy=lambda _: a, termination=lambda _: 1.0)


class _OnObservations:
    """An :class:`Option`, whose tables are read at the row that ``index`` gives an observation."""

    def __init__(self, option: Option, index: Callable[[Any], int], env: Any) -> None:
        space, n_actions = env.env.action_space, option.policy.shape[1]
        if not isinstance(space, gym.spaces.Discrete) or n_actions != space.n:
            raise ValueError(f"an option has {n_actions} actions, but env has {space}.")
        self.option, self.index, self.env, self.first = option, index, env, int(space.start)

    def _row(self, observation: Any) -> int:
        row = self.index(observation)
        if np.ndim(row) or row not in range(len(self.option.policy)):
            raise ValueError(
                f"the observation {observation!r:.60} names none of an option's "
                f"{len(self.option.policy)} states; pass index=, from an observation to its number."
            )
        return int(row)

    def initiation(self, observation: Any) -> bool:
        return bool(self.option.initiation[self._row(observation)])

    def policy(self, observation: Any) -> int:
        chances = self.option.policy[self._row(observation)]
        return self.first + int(self.env.np_random.choice(len(chances), p=chances / chances.sum()))

    def termination(self, observation: Any) -> float:
        return float(1 - self.option.continuation[self._row(observation)])


class OptionsAsActions(gym.Wrapper[Any, Any, Any, Any]):
    """Offer options as ``Discrete`` actions: one ``step`` runs an option until it stops.

    The reward is the option's discounted sum. ``info`` also holds its number of ``steps``, the
    ``discount`` for what follows, and the ``action_mask`` of the options that may start next.
    An option that may not start takes one step of its policy, so that no learner can stall.

    Parameters
    ----------
    env
        A Gymnasium environment.
    options
        :class:`Skills`, for its single actions and then its skills. Or a list of :class:`Skill`,
        :class:`Option`, or any objects with ``initiation``, ``policy`` and ``termination``
        methods on observations.
    gamma
        By default that of the skills, or else 1.
    index
        For an :class:`Option`: the number of the state of an observation, if it is not its own.
    max_steps
        An option is cut short after this many steps.

    Examples
    --------
    >>> import gymnasium as gym
    >>> right = ul.Option(np.eye(4)[[2] * 16], continuation=np.arange(16) != 3)
    >>> env = ul.OptionsAsActions(gym.make("FrozenLake-v1", is_slippery=False), [right])
    >>> _ = env.reset(seed=0)
    >>> observation, reward, terminated, truncated, info = env.step(0)
    >>> observation, info["steps"]
    (3, 3)
    >>> rows = env.rollouts()
    >>> rows.state, rows.stopped
    (array([0, 1, 2]), array([False, False,  True]))
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        options: OptionLibrary | Iterable[Any],
        gamma: float | None = None,
        index: Callable[[Any], int] = lambda observation: observation,
        max_steps: int = 1000,
    ) -> None:
        super().__init__(env)
        if isinstance(options, OptionLibrary):
            gamma = options.gamma if gamma is None else gamma
            options = [*map(_one_action, options.actions), *options.options.values()]
        self.options = [
            _OnObservations(o, index, self) if isinstance(o, Option) else o
            for o in (options.values() if isinstance(options, dict) else options)
        ]
        needed = "initiation", "policy", "termination"
        if not self.options or not all(hasattr(o, name) for o in self.options for name in needed):
            raise ValueError(f"options must be Skills, or a list of objects that have {needed}.")
        self.gamma = as_number("gamma", 1 if gamma is None else gamma, 0, 1)
        self.max_steps = as_count("max_steps", max_steps)
        self.action_space = gym.spaces.Discrete(len(self.options))
        self._rows: list[tuple[Any, ...]] = []
        self._observation: Any = None
        self._episode, self._time = -1, 0

    def action_masks(self) -> Any:
        """Which options may start now, as zeros and ones."""
        return np.array([o.initiation(self._observation) for o in self.options], np.int8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Begin an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation, self._episode, self._time = deepcopy(observation), self._episode + 1, 0
        return observation, {**info, "action_mask": self.action_masks()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Run the option with this number."""
        if np.ndim(action) or action not in range(len(self.options)):
            raise ValueError(f"action is {action!r}; pass one of {self.action_space}.")
        if self._episode < 0:
            raise gym.error.ResetNeeded("Call reset before the first step.")
        option, total = self.options[int(action)], 0.0
        limit = self.max_steps if option.initiation(self._observation) else 1
        for k in range(limit):
            before, taken = self._observation, option.policy(self._observation)
            observation, reward, ended, cut, info = self.env.step(taken)
            self._observation, total = deepcopy(observation), total + self.gamma**k * float(reward)
            stops = not ended and self.np_random.random() < option.termination(observation)
            flags = stops, ended, (cut or k + 1 == limit) and not (stops or ended)
            row = before, taken, self._observation, int(action), self._episode, self._time
            self._rows.append((*row, *flags, float(reward)))
            self._time += 1
            if any(flags) or cut:
                break
        info = {**info, "steps": k + 1, "discount": self.gamma ** (k + 1)}
        return observation, total, ended, cut, {**info, "action_mask": self.action_masks()}

    def rollouts(self) -> Rollouts:
        """Every step so far, as the rows that the learners take. States are the observations."""
        if not self._rows:
            raise ValueError("no option has run yet; call reset and step first.")
        return Rollouts(*(np.array(column) for column in [*zip(*self._rows, strict=True)][:-1]))

    @property
    def rewards(self) -> Any:
        """The environment's reward for each row of :meth:`rollouts`."""
        return np.array([row[-1] for row in self._rows])
