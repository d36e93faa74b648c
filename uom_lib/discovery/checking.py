"""The ways in which a plan can be out of its depth, each with its symptom and its remedy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uom_lib.checks import Flags, Floats, Ints
from uom_lib.discovery.dynamics import Dynamics

MORE_STEPS = "explore for longer, with skills.update(env)"
CHECKS = {  # what is measured: its limit, what a larger value means, and what to do
    "newly found": (
        0.03,
        "exploration was still finding new states when it ended",
        MORE_STEPS,
    ),
    "promises broken": (
        0.25,
        "the returns differ from the predictions, so the model is wrong where the plan goes",
        "explore for longer, or drop or recode axes with transform=",
    ),
    "sudden ends": (
        0.1,
        "episodes end while the plan still expects much, although nothing is left to chance",
        "explore for longer, or try a longer hold",
    ),
    "unfamiliar states": (0.2, "the plan goes where the data do not", MORE_STEPS),
    "thin evidence": (
        0.05,
        "the plan rests on chancy actions that were tried only a few times",
        MORE_STEPS,
    ),
    "like random": (
        0.95,
        "the plan does no better than random actions",
        "check the reward, and explore until the rewarded states are reached",
    ),
    "behind the defaults": (
        0.1,
        "the same steps give a better plan when nothing is set by hand",
        "leave out n_nodes, hold, graph and transform",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What :meth:`Plan.check` found. Printed, it names each cause for doubt and its remedy.

    Attributes
    ----------
    table : DataFrame
        Each check's measurement, its limit, and whether it is ``ok``. One that does not apply
        is NaN.

    Examples
    --------
    >>> import gymnasium as gym
    >>> env = gym.make("FrozenLake-v1")
    >>> ul.discover(env, 20_000, gamma=0.99).plan().check(env).ok
    True
    """

    table: pd.DataFrame

    @property
    def ok(self) -> bool:
        """Whether every check passed. That shows the plan to be sound, not that it is the best."""
        return bool(self.table.ok.all())

    def __repr__(self) -> str:
        doubts = [
            f"- {name} ({row.measured:.2f}, limit {row.limit:g}): {CHECKS[name][1]}.\n"
            f"  Remedy: {CHECKS[name][2]}."
            for name, row in self.table[~self.table.ok].iterrows()
        ]
        passed = f"The plan passed all {self.table.measured.count()} checks that apply."
        return "\n".join(["Do not trust this plan yet.", *doubts]) if doubts else passed


def returns_to_go(rewards: Floats, continues: Flags, gamma: float) -> Floats:
    """The discounted sum of the rewards from each row to the end of its episode."""
    returns = np.array(rewards, dtype=np.float64)
    for row in np.flatnonzero(continues)[::-1]:
        returns[row] += gamma * returns[row + 1]
    return returns


def _beyond_chance(differences: Any) -> float:
    """The mean over episodes, less what two standard errors could explain; never negative."""
    error = np.std(differences, ddof=1) / np.sqrt(len(differences)) if len(differences) > 1 else 0
    return float(max(np.mean(differences) - 2 * error, 0))


def _broken_promises(along: pd.DataFrame, values: Floats) -> float:
    """The gap between prediction and outcome from every state on the way, beside their size.

    If both are next to nothing beside the plan's other ``values``, as when it shuns a penalty and
    earns 0, their ratio says nothing.
    """
    outcome = along.realised + along.remaining
    gaps = (along.predicted - outcome).groupby(along.episode).sum()
    least = 0.1 * abs(values).max() * len(along) + 1e-300
    size = max(along.predicted.abs().sum(), outcome.abs().sum(), least) / len(gaps)
    return max(_beyond_chance(gaps), _beyond_chance(-gaps)) / size


def _sudden_ends(along: pd.DataFrame) -> float:
    """The share of episodes that terminated with three quarters of a large promise unpaid."""
    large = along.predicted > along.predicted.abs().median() / 2
    unpaid = large & (along.remaining == 0) & (along.realised < along.predicted / 4)
    return float(unpaid.groupby(along.episode).any().mean())


def _thin_evidence(dynamics: Dynamics, cells: Ints) -> float:
    """In a chancy tabular problem, the share of actions on the way with under five samples."""
    counts = dynamics.counts[:, np.unique(cells)]
    return float(np.mean(counts < (5 if dynamics.chancy else 1))) if dynamics.tabular else np.nan


def report(
    dynamics: Dynamics,
    values: Floats,
    late: float,
    located: tuple[Floats, Ints],
    along: pd.DataFrame,
    scores: dict[str, Floats],
) -> Report:
    """Judge a plan by the states and returns ``along`` its episodes, and by its rivals' scores."""
    ours, random = scores["plan"], scores["random"]
    behind = np.nan
    if (default := scores.get("default")) is not None:
        behind = _beyond_chance(default - ours) / max(abs(default.mean() - random.mean()), 1e-300)
    measured = {
        "newly found": late,
        "promises broken": _broken_promises(along, values),
        "sudden ends": np.nan if dynamics.chancy else _sudden_ends(along),
        "unfamiliar states": 1 - dynamics.is_familiar(*located).mean(),
        "thin evidence": _thin_evidence(dynamics, located[1]),
        "like random": float(ours.mean() <= random.mean() + 1e-3 * abs(random.mean())),
        "behind the defaults": behind,
    }
    table = pd.DataFrame({"measured": measured, "limit": {k: v[0] for k, v in CHECKS.items()}})
    return Report(table.assign(ok=~(table.measured > table.limit)).rename_axis("check"))
