"""What a skill is for, before it has a policy (Metzen 2014, section 5.3.3)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uom_lib.checks import Flags, Floats, as_count, as_number
from uom_lib.compiling import compiled
from uom_lib.graphs.partition import Partition, check_partition

TERMINAL = -(2**31)  # in compiled code, the target of a terminal skill: no cluster's label


@compiled
def skill_reward(source: int, target: int, penalty: float, cluster: int, ended: bool) -> float:
    """R_A→B for a step that arrives in ``cluster``: −1 within A ∪ B, and otherwise r_p − 1.

    Ending the episode inside A is a terminal skill's success and any other's failure; otherwise
    the quickest way to stop paying −1 would be to run into a nearby terminal state.
    """
    inside = cluster == source and (target == TERMINAL or not ended)
    return -1.0 if inside or cluster == target else penalty - 1.0


@dataclass(frozen=True)
class SkillPrototype:
    """A skill that starts anywhere in one cluster and runs until it leaves it.

    The methods take cluster labels, as from ``parts.assign(states)`` or ``parts.labels``.

    Attributes
    ----------
    source : int
        The cluster in which the skill runs.
    target : int or None
        The cluster that it should leave into. ``None`` marks a *terminal* skill, which should end
        the episode without leaving.
    penalty : float
        r_p, added to the last reward of a run that ends in any other way.

    Examples
    --------
    >>> skill = ul.SkillPrototype(source=0, target=1, penalty=-1000)
    >>> skill.continuation([0, 1, 2]).tolist(), skill.reward([0, 1, 2]).tolist()
    ([1.0, 0.0, 0.0], [-1.0, -1.0, -1001.0])
    """

    source: int
    target: int | None
    penalty: float = -1000.0

    def __post_init__(self) -> None:
        as_count("source", self.source, 0)
        as_number("penalty", self.penalty, high=0)
        if self.target is not None and as_count("target", self.target, 0) == self.source:
            raise ValueError(f"target is {self.target}, the source; pass another cluster or None.")

    @property
    def name(self) -> str:
        """Such as ``0 → 1``, or ``0 → end`` for a terminal skill."""
        return f"{self.source} → {'end' if self.target is None else self.target}"

    def initiation(self, clusters: Any) -> Flags:
        """Whether the skill may start in each of ``clusters``."""
        return np.asarray(clusters) == self.source

    def continuation(self, clusters: Any) -> Floats:
        """The chance of going on after arriving in each of ``clusters``: 1 or 0."""
        return self.initiation(clusters).astype(np.float64)

    def reward(self, clusters: Any, terminated: Any = False) -> Floats:
        """The skill's own reward for steps that arrive in ``clusters``, and may end the episode.

        It is −1, plus the penalty for arriving in a third cluster. Ending the episode inside the
        source is a terminal skill's success and any other's failure.
        """
        reward = np.vectorize(partial(skill_reward, *as_numbers(self)), otypes=[float])
        return reward(clusters, np.asarray(terminated, bool))


def as_numbers(skill: SkillPrototype) -> tuple[int, int, float]:
    """A prototype as the first three arguments of :func:`skill_reward`."""
    target = TERMINAL if skill.target is None else int(skill.target)
    return int(skill.source), target, float(skill.penalty)


def skill_prototypes(
    parts: Partition, penalty: float = -1000.0, min_share: float = 0.0
) -> tuple[SkillPrototype, ...]:
    """One skill for each way out of each cluster.

    There is a skill from A to B if an edge leads from A to B, so a one-way passage gets one skill
    and not two, and a terminal skill for each cluster in which an episode terminated. A single
    cluster in which nothing terminated has no skills.

    Parameters
    ----------
    parts : Partition
    penalty : float
        r_p, at most 0. It should outweigh the steps that the longest successful run takes.
    min_share : float
        Leave out A to B if it carries less than this share of the weight that leaves A, as when
        two clusters touch only at a corner. The source keeps every pair, as 0 does.

    Returns
    -------
    tuple of SkillPrototype
        Ordered by source and target, with the terminal skills last.

    Examples
    --------
    >>> steps = ul.Transitions([0.0, 1.0], None, [1.0, 1.2], terminated=[False, True])
    >>> parts = ul.Partition(ul.graph_from_nodes([[0.0], [1.0]], steps), labels=[0, 1])
    >>> [skill.name for skill in ul.skill_prototypes(parts)]
    ['0 → 1', '1 → end']
    """
    check_partition(parts)
    penalty = as_number("penalty", penalty, high=0)
    min_share = as_number("min_share", min_share, 0, 1)
    flow = parts.flow.tocoo()
    crossing = np.where(flow.row != flow.col, flow.data, 0)
    leaving = np.bincount(flow.row, crossing)
    kept = (crossing > 0) & (crossing >= min_share * leaving[flow.row])
    pairs = zip(flow.row[kept].tolist(), flow.col[kept].tolist(), strict=True)
    ends = np.unique(parts.labels[parts.graph.terminations > 0]).tolist()
    return (
        *(SkillPrototype(source, target, penalty) for source, target in pairs),
        *(SkillPrototype(source, None, penalty) for source in ends),
    )
