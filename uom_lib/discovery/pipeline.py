"""The whole way from an environment or a log to plans, in one call."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
import pandas as pd

from uom_lib.checks import Seed, as_count, as_generator, as_number
from uom_lib.discovery.callbacks import Reward, Transform
from uom_lib.discovery.checking import CHECKS
from uom_lib.discovery.exploring import explore
from uom_lib.discovery.library import On, OptionLibrary, check_settings
from uom_lib.discovery.plans import Plan, Using, run_episodes
from uom_lib.experience.collecting import collect
from uom_lib.experience.spaces import ARRAY_SPACES
from uom_lib.experience.transitions import Transitions
from uom_lib.graphs.graph import Graph


@dataclass(frozen=True, eq=False, repr=False)
class Skills(OptionLibrary):
    """What :func:`discover` returns: options and their models, which plan for any reward.

    The options are the primitive ones, which each hold an action for ``hold`` steps, and then the
    skills. One step of a model is one hold, so its discount is ``gamma ** hold``. ``save(path)``
    writes the parameters and the fitted models. ``dataclasses.replace(skills, hold=4)`` fits a
    variant without exploring again.

    Parameters
    ----------
    steps : Transitions
        The experience, untransformed.
    partition : Partition
        Of a graph of the transformed states, which is also ``skills.graph``.
    gamma, hold, transform
        As for :func:`discover`.
    settings
        The arguments of :func:`discover` that were set by hand, which :meth:`update` keeps.

    Examples
    --------
    >>> env = ul.domains.Rooms(["...#...", ".......", "...#..."])
    >>> skills = ul.discover(env, 10_000, n_nodes=60, n_clusters=2)
    >>> skills.names
    ('action 0', 'action 1', 'action 2', 'action 3', '0 → 1', '1 → 0')
    >>> skills.save("skills.npz")
    >>> round(float(ul.load("skills.npz").plan(lambda s: np.ones(len(s))).value([1.0, 1.0])))
    50
    """

    def __repr__(self) -> str:
        kind = f"{len(self.actions)} actions" if self.actions else "no actions"
        return (
            f"Skills(from {len(self.steps):,} steps, {self.steps.terminated.sum():,} of them "
            f"terminal; gamma={self.gamma:g}\n"
            f"  graph:   nodes={len(self.graph.nodes):,}, regions={self.partition.n_clusters}, "
            f"coverage={self.coverage:.0%}{', still growing' * self.still_exploring}\n"
            f"  options: {kind}, hold={self.hold}, skills={len(self.prototypes)})"
        )

    @property
    def still_exploring(self) -> bool:
        """Whether the last fifth of the steps was still finding new states."""
        return self.newly_found > CHECKS["newly found"][0]

    def plan(
        self,
        reward: Callable[..., Any] | None = None,
        *,
        on: On = "arrival",
        using: Using = "both",
        interrupt: bool = True,
    ) -> Plan:
        """The best policy over the options for a reward. It takes no steps, and reads no log.

        Parameters
        ----------
        reward
            By default, the reward that came with the steps. Otherwise a function from
            untransformed states, (m, dim), to (m,). It is paid on arrival in a state, a terminal
            one included, and nothing is earned afterwards. It is also asked about imagined states,
            which lie within the range of the logged ones.
        on
            With ``"transition"`` it is called as ``reward(states, actions, next_states)``.
        using
            ``"primitives"``, ``"skills"`` or ``"both"``. Skills cannot raise the best values, so
            ``"both"`` acts as ``"primitives"`` does. With skills only, primitive options still
            serve where no skill can start.
        interrupt
            Whether a skill gives way as soon as another option looks better. Values are those of
            running each skill to its end, so on the graph interrupting can only add to them.
        """
        return Plan.solve(self, Reward(reward, on), using, interrupt)

    def plan_many(self, rewards: Iterable[Callable[..., Any]], **options: Any) -> list[Plan]:
        """:meth:`plan` for each of ``rewards``, with the same ``options``."""
        if not np.iterable(rewards) or not (rewards := list(rewards)):
            raise ValueError(f"rewards is {rewards!r}; pass a list of one or more functions.")
        return [self.plan(reward, **options) for reward in rewards]

    def update(self, more: Any, n_steps: int = 100_000, seed: Seed = None) -> Self:
        """New skills, from these steps and ``more``: a log, or an environment to explore further.

        Arguments of :func:`discover` that were set by hand are kept, and the rest chosen afresh.
        The default seed is the number of steps so far, so that each update explores differently.
        What :meth:`Plan.rollouts` returns is added with the environment's rewards, if passed whole.
        """
        rng = as_generator(len(self.steps) if seed is None else seed)
        if isinstance(more, Transitions):
            return self.refitted(self.steps + vars(more).get("as_logged", more), rng)
        n_steps = as_count("n_steps", n_steps)
        env = _restarting(more, self.settings.get("restart", _usual_restart(n_steps)))
        return _warned(self.refitted(explore(env, n_steps, self.steps, self.transform, rng), rng))

    def success(
        self, env: Any, n_episodes: int = 10, max_steps: int | None = None, seed: Seed = 0
    ) -> pd.DataFrame:
        """How often each skill does its job in ``env``, in ``n_episodes`` episodes per skill.

        An episode heads for the skill's region and runs the skill on getting there, which counts
        in ``attempts``. ``success`` is the share of those that next enter the target region (or,
        for a terminal skill, terminate), and ``steps`` their mean length; NaN without any.
        """
        rng = as_generator(seed)
        rows = {s.name: self._attempts(s, env, n_episodes, max_steps, rng) for s in self.prototypes}
        table = pd.DataFrame.from_dict(rows, "index", columns=["attempts", "success", "steps"])
        return table.rename_axis("skill")

    def _attempts(self, aim: Any, env: Any, *limits: Any) -> tuple[int, float, float]:
        skill = self.options[aim.name]
        approach = self.heading_for(self.partition.labels != aim.source, aim.source)

        def act(state: Any) -> Any:
            if skill.initiation(state):
                return skill.policy(state)
            return self.actions[approach.choose(*approach.locate(state))]

        steps = run_episodes(self, act, approach.reset, env, *limits)
        before, after = self.regions(steps.states), self.regions(steps.next_states)
        stops = np.flatnonzero((after != aim.source) | ~steps.continues)
        inside, episode = np.flatnonzero(before == aim.source), (~steps.continues).cumsum()
        first = inside[np.unique((episode - ~steps.continues)[inside], return_index=True)[1]]
        last = stops[np.searchsorted(stops, first)]
        won = steps.terminated[last] if aim.target is None else after[last] == aim.target
        return len(first), pd.Series(won).mean(), pd.Series(last - first + 1).mean()


def _usual_restart(n_steps: int) -> int:
    return max(500, n_steps // 50)


def _restarting(env: Any, restart: int) -> Any:
    return gym.wrappers.TimeLimit(env, restart) if isinstance(env, gym.Env) else env


def _warned(skills: Any) -> Any:
    if skills.still_exploring:
        warnings.warn(
            f"Exploration was still finding new states when it ended: {skills.newly_found:.0%} of "
            "the nodes are from its last fifth. Raise n_steps, or go on with skills.update(env).",
            stacklevel=3,
        )
    return skills


def discover(
    env: Any,
    n_steps: int = 100_000,
    n_nodes: int | None = None,
    gamma: float = 0.98,
    seed: Seed = 0,
    *,
    policy: Callable[[Any], Any] | None = None,
    persistence: float | None = None,
    restart: int | None = None,
    hold: int | None = None,
    transform: Transform | None = None,
    graph: Graph | Callable[[Transitions], Graph] | None = None,
    threshold: float | None = None,
    n_clusters: int | None = None,
) -> Skills:
    """Explore without reward, and model the world so that any reward can be planned for.

    Experience becomes a graph (:func:`fige`) with a model of a step at each node. Holding an
    action is an option, and so is each way out of each region of the graph. One region is a
    normal result. It suits tabular problems, and states of up to about six axes that matter.
    :meth:`Plan.check` says when it is out of its depth.

    Parameters
    ----------
    env
        A Gymnasium environment or vector environment whose observations are numbers, with
        ``Discrete`` or ``Box`` actions; or :class:`Transitions`. A log without actions gives
        regions, and the occupancy and values of the logged behaviour, but no policy.
    n_steps
        All the steps taken in the environment. A log is used whole.
    n_nodes
        The size of the graph, at most 20,000. By default it grows with the dimension and the
        data, up to 5,000. A tabular problem with no more states than that gets a node on each.
    gamma
        The discount per step of the environment, below 1.
    seed
        For exploration and the graph.
    policy, persistence
        By default the explorer plans for novelty, and never reads the reward. In its place, follow
        a function from an observation to an action, or take random actions, each kept for
        ``persistence`` steps on average.
    restart
        Exploration of a single environment is reset after this many steps, if not before. By
        default the planning explorer restarts 50 times, but not within 500 steps; a random one
        after the larger of 500 and 2.5 / (1 − gamma); and a ``policy`` never.
    hold
        The steps for which a primitive option keeps its action. By default, enough for the choice
        of action to show on the graph, and at most 50. Acting chooses afresh at every step.
    transform
        A function from states, (m, dim), to the rows that the graph should see, such as sines and
        cosines in place of angles. Rewards still get the untransformed states.
    graph
        In place of FIGE's: a graph, or a function from the transformed steps to one.
    threshold
        Cut the graph with :func:`partition` at this threshold. By default regions come from
        the slowest modes of the logged motion, whatever the length of a step.
    n_clusters
        The number of regions, if you know it.

    Examples
    --------
    >>> skills = ul.discover(ul.domains.Rooms(), n_steps=30_000, n_nodes=200)
    >>> plan = skills.plan(lambda states: np.hypot(*(states - [9, 9]).T) < 1)
    >>> bool(plan.value([8.0, 8.0]) > plan.value([1.0, 1.0]) > 0)
    True
    """
    check_settings(gamma, hold, n_nodes, transform)
    n_steps, rng = as_count("n_steps", n_steps), as_generator(seed)
    as_number("threshold", 0 if threshold is None else threshold, -2, 0)
    as_number("persistence", 1 if persistence is None else persistence, 1)
    for name, count in ("n_clusters", n_clusters), ("restart", restart):
        as_count(name, 1 if count is None else count)
    if not (graph is None or isinstance(graph, Graph) or callable(graph)):
        raise ValueError(f"graph is a {type(graph).__name__}; pass a Graph or a function for one.")
    given: dict[str, Any] = {"n_nodes": n_nodes, "hold": hold, "restart": restart}
    given |= {"threshold": threshold, "n_clusters": n_clusters, "own_graph": graph and True}
    settings = {name: value for name, value in given.items() if value is not None}
    if isinstance(env, Transitions):
        if policy is not None:
            raise ValueError("policy is for exploring, but env is a log; leave policy out.")
        return Skills.from_steps(env, gamma, transform, rng, graph, **settings)

    if policy is not None:
        steps = collect(
            _restarting(env, restart) if restart else env, n_steps, policy=policy, seed=rng
        )
    elif persistence is not None:
        env = _restarting(env, restart or max(500, round(2.5 / (1 - gamma))))
        steps = collect(env, n_steps, hold=persistence, seed=rng)
    else:
        env = _restarting(env, restart or _usual_restart(n_steps))
        steps = explore(env, n_steps, None, transform, rng)
    space = getattr(env, "single_action_space", env.action_space)
    if isinstance(space, ARRAY_SPACES):
        settings["action_type"] = list(space.shape), str(space.dtype)
    skills: Skills = _warned(Skills.from_steps(steps, gamma, transform, rng, graph, **settings))
    return skills
