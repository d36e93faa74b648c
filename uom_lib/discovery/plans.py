"""A policy over discovered options, and how it fares in the real environment."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uom_lib.checks import Floats, Seed, as_count, as_generator, frozen
from uom_lib.compiling import progress
from uom_lib.discovery.acting import Actor
from uom_lib.discovery.callbacks import Reward
from uom_lib.discovery.checking import Report, report, returns_to_go
from uom_lib.discovery.holds import Payments
from uom_lib.discovery.library import OptionLibrary
from uom_lib.experience.spaces import flatten
from uom_lib.experience.stepping import Stepper
from uom_lib.experience.transitions import Transitions
from uom_lib.options.planning import Planner

Using = Literal["both", "primitives", "skills"]
MAX_NUMBERS = 10**8


def allowed_options(skills: OptionLibrary, using: str) -> Any:
    """Where each option may start, (options, nodes). Primitives serve where no skill can."""
    if using not in ("both", "primitives", "skills"):
        raise ValueError(f"using is {using!r}; pass 'both', 'primitives' or 'skills'.")
    allowed = skills.available.copy()
    primitives, others = np.split(allowed, [len(skills.counts)])
    others &= using != "primitives"
    primitives &= ~others.any(axis=0) | (using != "skills")
    return allowed


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What :meth:`Skills.plan` returns: values for one reward, and a policy that can act.

    Attributes
    ----------
    skills : Skills
    reward : callable
        From ``Transitions`` to the reward of each row. It scores :meth:`rollouts`.
    values : ndarray, shape (nodes,)
        The value of each node; 0 for one that was never left.
    using, interrupt
        As for :meth:`Skills.plan`.

    Examples
    --------
    >>> env = ul.domains.Rooms(["....."], start=[0.5, 0.5], max_steps=100)
    >>> skills = ul.discover(ul.domains.Rooms(["....."]), 5000, n_nodes=30, gamma=0.9)
    >>> plan = skills.plan(lambda states: states[:, 0] > 4)
    >>> plan.act([0.5, 0.5])  # to the right
    1
    >>> plan.evaluate(env)[["predicted", "realised"]].mean().round().tolist()
    [5.0, 5.0]
    """

    skills: OptionLibrary
    reward: Callable[[Transitions], Floats]
    values: Floats
    _payments: Payments
    _returns: Floats
    using: Using = "both"
    interrupt: bool = True

    def __post_init__(self) -> None:
        values = np.asarray(self.values, dtype=np.float64)
        if values.shape != self._returns.shape[1:] or not np.isfinite(values).all():
            raise ValueError(
                f"values has shape {values.shape}; pass {self._returns.shape[1:]} finite numbers."
            )
        vars(self).update(values=frozen(values), _running=None)

    @classmethod
    def solve(
        cls, skills: OptionLibrary, reward: Reward, using: Using = "both", interrupt: bool = True
    ) -> Self:
        """Value iteration over the options, for ``reward``.

        :meta private:
        """
        payments, returns = skills.priced(reward)
        if (imagined := skills.holds.imagined) is not None:
            payments = skills.holds.with_stakes(payments, returns)
            returns = returns - np.transpose(imagined.doubt(payments))
        if using in ("both", "primitives"):  # on the graph, a skill can do nothing that they cannot
            values = skills.holds.best_values(returns)
        else:
            planner = Planner(skills.models, allowed_options(skills, using).T)
            values = planner.solve(list(skills.by_option(returns))).values
        return cls(skills, reward, values, payments, returns, using, interrupt)

    def __repr__(self) -> str:
        low, high = self.values.min(), self.values.max()
        return f"Plan({len(self.values):,} nodes, values from {low:z.3g} to {high:z.3g})"

    @cached_property
    def option_values(self) -> Floats:
        """The value of starting each option at each node, (options, nodes); -inf if it cannot."""
        planner = Planner(self.skills.models, allowed_options(self.skills, self.using).T)
        f = list(self.skills.by_option(self._returns))
        return np.asarray(frozen(planner.option_values(f, self.values).T))

    def value(self, states: ArrayLike) -> Floats:
        """The predicted return from ``states``: (m, dim) gives (m,), and one state a number."""
        states = flatten(states) if isinstance(states, dict) or np.ndim(states) == 0 else states
        values = self.skills.features(states) @ self.values
        return values[0] if np.shape(states) == (self.skills.steps.dim,) else values

    @cached_property
    def _actor(self) -> Actor:
        if self.skills.steps.actions is None:
            raise ValueError(
                "this plan cannot act: the log has no actions, so it shows where the logged "
                "behaviour goes but not how to steer. Use plan.value, or log the actions."
            )
        holds, transform = self.skills.holds, self.skills.transform
        return Actor(holds, transform, self._payments, self._returns, self.values)

    @property
    def option(self) -> str | None:
        """The name of the option that chose the last action; ``None`` after :meth:`reset`."""
        running: str | None = vars(self)["_running"]
        return running

    def reset(self) -> None:
        """Forget the episode so far. Call it when an episode begins."""
        vars(self)["_running"] = None
        self._actor.reset()
        for skill in self.skills.options.values() if self.using == "skills" else ():
            skill.reset()

    def act(self, observation: ArrayLike) -> Any:
        """The action for one raw observation, as the environment takes it or the log labels it."""
        skills, place = self.skills, self._actor.locate(observation)
        if self.using == "skills":
            skill = None if self.interrupt else skills.options.get(self.option or "")
            if skill is None or skill.termination(observation):
                best = self.option_values[:, place[2][0]].argmax()
                skill = skills.options.get(skills.names[best])
            if skill is not None:
                vars(self)["_running"] = skill.name
                return skill.policy(observation)
        action = self._actor.choose(*place)
        vars(self)["_running"] = skills.primitive_names[action]
        chosen = skills.actions[action]
        return chosen.copy() if isinstance(chosen, np.ndarray) else chosen

    def rollouts(
        self, env: Any, n_episodes: int = 20, max_steps: int | None = None, seed: Seed = 0
    ) -> Transitions:
        """Follow the plan in ``env``. The rows' ``rewards`` are those that it planned for.

        An episode is cut after ``max_steps``: by default the environment's own limit up to 10,000,
        or 1,000 if it has none. Episodes times steps times axes may be at most 10⁸.
        """
        steps = run_episodes(self.skills, self.act, self.reset, env, n_episodes, max_steps, seed)
        scored = replace(steps, rewards=self.reward(steps))
        vars(scored)["as_logged"] = steps  # Skills.update wants the environment's rewards
        return scored

    def evaluate(
        self, env: Any, n_episodes: int = 20, max_steps: int | None = None, seed: Seed = 0
    ) -> pd.DataFrame:
        """Predicted against realised return, with a row for each episode of :meth:`rollouts`.

        ``predicted`` is the value of the start, and ``realised`` the discounted sum of the plan's
        reward. ``remaining`` is the discounted value of the state where the episode was cut, if it
        was; a sound model has ``predicted`` near ``realised + remaining`` on average. ``total`` is
        the undiscounted sum, and ``steps`` and ``terminated`` say how the episode ended.
        """
        steps = self.rollouts(env, n_episodes, max_steps, seed)
        rows = self._along(steps).groupby("episode")
        ends = {"steps": rows.size(), "terminated": steps.terminated[~steps.continues]}
        table = rows[["predicted", "realised", "remaining"]].first().assign(**ends)
        return table.assign(total=rows.reward.sum()).rename_axis(None)

    def _along(self, steps: Transitions) -> pd.DataFrame:
        """The predicted, realised and remaining return from each row of ``steps``."""
        rewards, last, gamma = self.reward(steps), ~steps.continues, self.skills.gamma
        cut = np.zeros(len(steps))
        cut[last] = gamma * self.value(steps.next_states[last]) * ~steps.terminated[last]
        columns = {
            "episode": last.cumsum() - last,
            "reward": rewards,
            "predicted": self.value(steps.states),
            "realised": returns_to_go(rewards, steps.continues, gamma),
            "remaining": returns_to_go(cut, steps.continues, gamma),
        }
        return pd.DataFrame(columns)

    def check(
        self, env: Any, n_episodes: int = 20, max_steps: int | None = None, seed: Seed = 0
    ) -> Report:
        """Try the plan in ``env``, and say whether to trust it and what to do if not.

        It is compared with its own predictions, with random actions, and, if the graph or the
        hold was set by hand, with a plan from the same steps and the defaults.
        """
        skills, rng = self.skills, as_generator(seed)
        trial = env, n_episodes, max_steps, int(rng.integers(2**31))  # the same starts for all

        def at_random(observation: Any) -> Any:
            return skills.actions[rng.integers(len(skills.actions))]

        runs = {
            "plan": self.rollouts(*trial),
            "random": run_episodes(skills, at_random, list, *trial),
        }
        by_hand = skills.transform or {"n_nodes", "hold", "own_graph"} & skills.settings.keys()
        if by_hand or skills.hold != skills.holds.dynamics.choose_hold():
            with suppress(ValueError):  # the defaults may refuse what was made to work by hand
                plain = type(skills).from_steps(skills.steps, skills.gamma, None, rng)
                runs["default"] = self.solve(plain, self._payments.reward).rollouts(*trial)
        along = {name: self._along(steps) for name, steps in runs.items()}
        scores = {
            k: rows.groupby("episode").realised.first().to_numpy() for k, rows in along.items()
        }
        located = skills.locate(runs["plan"].states)
        dynamics, late = skills.holds.dynamics, skills.newly_found
        return report(dynamics, self.values, late, located, along["plan"], scores)


def run_episodes(
    skills: OptionLibrary,
    act: Callable[[Any], Any],
    reset: Callable[[], Any],
    env: Any,
    n_episodes: int,
    max_steps: int | None,
    seed: Seed,
) -> Transitions:
    """Whole episodes of ``act`` in ``env``, which must be like the one behind ``skills``."""
    stepper, known = Stepper(env, seed, interpret=True), skills.steps
    labels, theirs = known.action_labels, stepper.action_labels
    if stepper.dim != known.dim or (theirs is not None and not set(labels or ()) <= {*theirs}):
        raise ValueError(
            f"env has {stepper.dim} axes and the actions {env.action_space}, but the skills "
            f"have {known.dim} and {labels}; pass the environment that they came from."
        )
    n = as_count("n_episodes", n_episodes)
    limit = min(stepper.max_steps or 1000, 10_000) if max_steps is None else max_steps
    if n * (limit := as_count("max_steps", limit)) * known.dim > MAX_NUMBERS:
        raise ValueError(
            f"n_episodes is {n:,} and max_steps is {limit:,}, which is more than "
            f"{MAX_NUMBERS:,} numbers; lower one of them."
        )
    rows = []
    for _ in progress("Following the plan", iterable=range(n), unit="episode"):
        state, _ = stepper.reset(), reset()
        for time in range(1, limit + 1):
            arrival, reward, ended, cut = stepper.step(action := act(state))
            cut = not ended and (cut or time == limit)
            code = labels.index(action) if labels else np.ravel(action)
            rows.append((state, code, arrival, reward, ended, cut))
            state = arrival
            if ended or cut:
                break
    states, actions, arrivals, rewards, ends, cuts = map(np.array, zip(*rows, strict=True))
    return Transitions(
        states,
        actions if labels else actions.astype(float),
        arrivals,
        rewards=rewards if stepper.has_rewards else None,
        terminated=ends,
        truncated=cuts,
        action_labels=labels,
    )
