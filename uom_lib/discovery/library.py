"""Options on a graph, with their universal models: held actions, and skills solved from those."""

from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from uom_lib.checks import Flags, Floats, Ints, as_count, as_number, as_states, frozen
from uom_lib.compiling import progress
from uom_lib.discovery.acting import Actor, Skill
from uom_lib.discovery.callbacks import Reward, Transform, transformed_states, transformed_steps
from uom_lib.discovery.dynamics import Dynamics
from uom_lib.discovery.fitting import fit_dynamics
from uom_lib.discovery.graphing import MAX_NODES, choose_graph
from uom_lib.discovery.holds import NodeHolds, Payments, primitive_models
from uom_lib.discovery.regions import find_regions
from uom_lib.experience.transitions import Transitions, check_steps
from uom_lib.graphs.graph import Graph, graph_from_nodes
from uom_lib.graphs.partition import Partition, check_partition, partition
from uom_lib.options.models import OptionModel, exact_model
from uom_lib.options.planning import Planner
from uom_lib.saving import Saveable
from uom_lib.skills.prototypes import SkillPrototype, skill_prototypes
from uom_lib.solvers import solve_discounted

On = Literal["arrival", "transition"]
MIN_SHARE = 0.02  # of the weight that leaves a region; less is a corner, not a passage
SKILL_DISCOUNT = 0.99  # per hold, so that a skill hurries whatever gamma is


def check_settings(gamma: float, hold: int | None, n_nodes: int | None, transform: Any) -> None:
    """Refuse bad settings, before any slow work."""
    if as_number("gamma", gamma, 0, 1) > 1 - 1e-6:
        raise ValueError(f"gamma is {gamma}; plans need a discount below 1, at most 0.999999.")
    if n_nodes is not None and as_count("n_nodes", n_nodes) > MAX_NODES:
        raise ValueError(f"n_nodes is {n_nodes:,}; pass at most {MAX_NODES:,}.")
    if hold is not None and as_count("hold", hold) > 1000:
        raise ValueError(f"hold is {hold:,}; pass at most 1,000.")
    if transform is not None and not callable(transform):
        raise ValueError(f"transform is {transform!r}; pass a function of states, (m, dim).")


def _nothing(states: Floats) -> Floats:
    return np.zeros(len(states))


@dataclass(frozen=True, eq=False, repr=False)
class OptionLibrary(Saveable):
    """The part of :class:`Skills` that knows nothing of plans."""

    steps: Transitions
    partition: Partition
    gamma: float = 0.98
    hold: int = None  # type: ignore[assignment]
    transform: Transform | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    fitted: InitVar[Any] = None
    holds: NodeHolds = field(init=False)

    def __post_init__(self, fitted: Any) -> None:
        check_steps(self.steps)
        check_partition(self.partition)
        check_settings(self.gamma, self.hold, len(self.graph.nodes), self.transform)
        if fitted is None:
            transformed = transformed_steps(self.steps, self.transform)
            check_steps(transformed, len(self.graph.span))
            dynamics, saved = fit_dynamics(self.steps, transformed, self.graph), []
        else:
            dynamics = Dynamics.from_dict(fitted["dynamics"])
            saved = [fitted["moves"], fitted.get("unseen_end", 0.0)]
        hold = int(self.hold or dynamics.choose_hold())
        vars(self).update(hold=hold, holds=NodeHolds(dynamics, hold, float(self.gamma), *saved))

    @classmethod
    def from_steps(
        cls,
        steps: Transitions,
        gamma: float,
        transform: Transform | None,
        rng: np.random.Generator,
        graph: Graph | Callable[[Transitions], Graph] | None = None,
        **settings: Any,
    ) -> Self:
        """Fit everything. ``settings`` are the arguments of ``discover`` that were given.

        :meta private:
        """
        transformed = transformed_steps(steps, transform)
        if graph is None:
            graph = choose_graph(transformed, settings.get("n_nodes"), rng)
        elif not isinstance(graph, Graph):
            graph = graph(transformed)
        if "threshold" in settings:
            parts = partition(graph, settings["threshold"], settings.get("n_clusters"))
        else:
            parts = find_regions(graph, transformed, settings.get("n_clusters"), rng)
        return cls(steps, parts, gamma, settings.get("hold"), transform, settings)  # type: ignore[arg-type]

    def refitted(self, steps: Transitions, rng: np.random.Generator) -> Self:
        """The same settings on other steps. A graph that the user gave keeps its nodes.

        :meta private:
        """

        def recounted(transformed: Transitions) -> Graph:
            old = self.graph
            starts, ends = transformed.states / old.span, transformed.next_states / old.span
            scaled = replace(transformed, states=starts, next_states=ends)
            new = graph_from_nodes(old.nodes / old.span, scaled, scale=False)
            return replace(new, nodes=old.nodes, low=old.low, span=old.span)

        graph = recounted if self.settings.get("own_graph") else None
        return self.from_steps(steps, self.gamma, self.transform, rng, graph, **self.settings)

    def saved_fields(self) -> dict[str, Any]:
        """What ``save`` writes: the parameters, and the fitted models.

        :meta private:
        """
        names = "steps", "partition", "gamma", "hold", "transform", "settings"
        fitted = {"dynamics": self.holds.dynamics.as_dict(), "moves": self.holds.moves}
        fitted["unseen_end"] = self.holds.unseen_end
        return {name: getattr(self, name) for name in names} | {"fitted": fitted}

    @property
    def graph(self) -> Graph:
        """The graph, whose nodes are in the units of the transformed states."""
        return self.partition.graph

    @property
    def counts(self) -> Floats:
        """The number of logged steps with each action from each node, (actions, nodes)."""
        return np.asarray(frozen(self.holds.dynamics.counts))

    @property
    def coverage(self) -> float:
        """The share of (action, node) pairs with a logged step, among nodes that were left."""
        return float((self.counts[:, self.counts.any(axis=0)] > 0).mean())

    @cached_property
    def actions(self) -> tuple[Any, ...]:
        """What each primitive option holds, as the environment takes it."""
        if self.steps.actions is None or self.steps.n_actions:
            return self.steps.action_labels or ()
        shape, dtype = self.settings.get("action_type", ([-1], "float64"))
        return tuple(row.astype(dtype).reshape(shape) for row in self.holds.dynamics.actions)

    def locate(self, states: ArrayLike) -> tuple[Floats, Ints]:
        """The scaled points of untransformed ``states``, (m, dim), and their nearest nodes.

        :meta private:
        """
        rows = as_states("states", states, self.steps.dim, least=1)
        return self.holds.dynamics.locate(transformed_states(rows, self.transform))

    def features(self, states: ArrayLike) -> sparse.csr_array:
        """Each of ``states``, (m, dim), shared among its nearest nodes: sparse (m, nodes).

        Rows sum to 1 over at most 16 nodes that are neighbours on the graph.
        """
        return self.holds.dynamics.features(*self.locate(states))

    def regions(self, states: ArrayLike) -> Ints:
        """The region of each of ``states``, (m, dim), which are untransformed."""
        return self.partition.labels[self.locate(states)[1]]

    def occupancy(self, states: ArrayLike) -> Floats:
        """The discounted steps that the logged behaviour spends at each node, (m, nodes).

        It starts from each of ``states``, (m, dim), and holds actions as often as the data do.
        """
        shares = self.counts / np.maximum(self.counts.sum(axis=0), 1e-300)
        choose = sparse.hstack([sparse.diags_array(share) for share in shares], format="csr")
        once = Payments.of(Reward(lambda states: np.ones(len(states))), self.holds.dynamics)
        lasts = (shares * self.holds.returns(once)).sum(axis=0)
        M = (choose @ self.holds.moves).T.tocsr()
        return np.asarray(solve_discounted(M, self.features(states).T.toarray()).T * lasts)

    @cached_property
    def newly_found(self) -> float:
        """The share of the nodes that lie in territory which only the last fifth of steps found."""
        return self.holds.dynamics.found_since(len(self.steps) * 4 // 5)

    def heading_for(self, inside: Flags, target: int | None) -> Actor:
        """The policy with the best discounted chance of going from ``inside`` into a region.

        With no ``target``, it is the chance of ending the episode there.

        :meta private:
        """
        holds, events, nodes = self.holds, self.holds.dynamics.events, np.flatnonzero(inside)
        values, ended = 1.0 * (self.partition.labels == target), 1 - events.landings.sum(axis=1)
        ended *= target is None
        payments = Payments(Reward(_nothing), events.jumps @ ended, events.endings @ ended)
        returns, tried = holds.returns(payments), holds.dynamics.tried[:, nodes]
        if len(nodes):
            moves = holds.moves[(nodes + len(inside) * np.arange(len(returns))[:, None]).ravel()]
            wins = returns[:, nodes] + (moves @ values).reshape(tried.shape)
            models = primitive_models(SKILL_DISCOUNT * moves[:, nodes], tried, SKILL_DISCOUNT)
            values[nodes] = SKILL_DISCOUNT * Planner(models, tried.T).solve(list(wins)).values
        return Actor(holds, self.transform, payments, returns, values, leaves=1)

    @cached_property
    def _solved_skills(self) -> dict[SkillPrototype, Actor]:
        aims = skill_prototypes(self.partition, min_share=MIN_SHARE) if self.actions else ()
        solved = {}
        for aim in progress("Solving skills", iterable=aims):
            actor = self.heading_for(inside := aim.initiation(self.partition.labels), aim.target)
            if actor.values[inside].max() > 1e-9:
                solved[aim] = actor
        return solved

    @property
    def prototypes(self) -> tuple[SkillPrototype, ...]:
        """Each skill's aim."""
        return tuple(self._solved_skills)

    @cached_property
    def skill_values(self) -> Floats:
        """Each skill's discounted chance of success, (skills, actions, nodes)."""
        values = [actor.Q for actor in self._solved_skills.values()]
        return np.asarray(frozen(np.reshape(values, (-1, *self.counts.shape))))

    @cached_property
    def primitive_names(self) -> tuple[str, ...]:
        """The names of the options that hold one action.

        :meta private:
        """
        labels = [a.round(3).tolist() if isinstance(a, np.ndarray) else a for a in self.actions]
        return tuple(f"action {label}" for label in labels) or ("as logged",)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the options: the primitive ones, and then the skills."""
        return (*self.primitive_names, *(skill.name for skill in self.prototypes))

    @cached_property
    def available(self) -> Flags:
        """Where each option may start, which for a skill is also where it goes on."""
        inside = [
            (self.partition.labels == skill.source) & (actor.values > 1e-9)
            for skill, actor in self._solved_skills.items()
        ]
        return np.asarray(frozen(np.array([*self.holds.dynamics.tried, *inside])))

    @cached_property
    def options(self) -> dict[str, Skill]:
        """The skills by name, as options on raw observations."""
        pairs = zip(self._solved_skills.items(), self.available[len(self.counts) :], strict=True)
        return {s.name: Skill(s.name, actor, at, self.actions) for (s, actor), at in pairs}

    @cached_property
    def models(self) -> tuple[OptionModel, ...]:
        """A sparse :class:`OptionModel` over the nodes for each option."""
        pairs = zip(self.skill_values, self.available[len(self.counts) :], strict=True)
        skills = [self._skill_model(values.argmax(axis=0), inside) for values, inside in pairs]
        return (*self.holds.models, *skills)

    def _skill_model(self, policy: Ints, inside: Flags) -> OptionModel:
        """The model of following ``policy`` until it leaves the nodes ``inside``."""
        n, gamma = len(inside), max(self.gamma, 1e-300)
        P = sparse.diags_array(inside / gamma) @ self.holds.moves[policy * n + np.arange(n)]
        near = np.flatnonzero(inside | (P.sum(axis=0) > 0))
        local = exact_model(P[near][:, near].toarray(), inside[near], gamma)

        def placed(block: Any) -> sparse.csr_array:
            entries = sparse.coo_array(np.where(inside[near] & (block > 1e-14), block, 0))
            return sparse.csr_array((entries.data, (near[entries.row], near[entries.col])), (n, n))

        return OptionModel(placed(local.U), placed(local.M), self.gamma**self.hold, ~inside)

    def by_option(self, returns: Floats) -> Floats:
        """From a number for each action and node to one for each option, by its action there.

        :meta private:
        """
        of_skills = np.take_along_axis(returns, self.skill_values.argmax(axis=1), axis=0)
        return np.vstack([returns, of_skills])

    def reward_weights(self, reward: Any = None, on: On = "arrival") -> Floats:
        """Each option's reward model f, (options, nodes): the mean return of its hold from a node.

        ``models[o].return_weights(f[o])`` is then the return of the whole option.
        """
        return self.by_option(self.priced(Reward(reward, on))[1])

    def priced(self, reward: Reward) -> tuple[Payments, Floats]:
        """What ``reward`` pays for the counted steps, and the return of each hold.

        :meta private:
        """
        if reward.function is None:
            reward(self.steps)  # refuses steps without rewards
        payments = Payments.of(reward, self.holds.dynamics)
        if not (returns := self.holds.returns(payments)).any():
            payments = payments._replace(by_cell=self._look_closer(reward))
            returns = self.holds.returns(payments)
        if not returns.any():
            raise ValueError(
                f"reward is zero on all {len(self.steps):,} stored steps and all round them, so "
                "there is nothing to plan for; check its units, widen it, or explore until the "
                "rewarded states are reached."
            )
        return payments, returns

    def _look_closer(self, reward: Reward) -> Floats:
        """The mean reward in each cell, over logged steps and a cloud: for a very small goal."""
        dynamics, n = self.holds.dynamics, len(self.graph.nodes)
        paid, arrivals = reward(self.steps), self.steps.next_states
        totals = np.zeros(n)
        if paid.any():
            totals += np.bincount(self.locate(arrivals[paid != 0])[1], paid[paid != 0], n)
            return np.asarray(totals / self.counts.sum(axis=0).clip(1))
        if reward.function is None or reward.on != "arrival" or dynamics.tabular:
            return totals
        cells, anchors = np.arange(n).repeat(each := 10**6 // n), dynamics.local.anchors
        offsets = np.random.default_rng(0).uniform(-1, 1, (len(cells), anchors.shape[1]))
        points = anchors[cells] + offsets * dynamics.cell_sizes[cells, None]
        paid = reward.of(None, None, dynamics.as_states(points, cells)) * dynamics.known[cells]
        return np.bincount(cells, paid, n) / each
