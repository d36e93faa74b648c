"""A table of steps (s, a, s'): what graphs and skills are built from."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uom_lib.checks import Flags, Floats, as_flags, as_floats, as_states, frozen
from uom_lib.saving import Saveable


def _as_actions(actions: Any, labels: Any) -> tuple[NDArray[Any], tuple[Any, ...] | None]:
    """Codes and their labels, or continuous rows and ``None``."""
    try:
        raw = np.asarray(actions)
        if raw.dtype.kind == "U" and raw is not actions:  # NumPy would turn NaN into a word
            raw = np.asarray(actions, dtype=object)
        if raw.shape[1:] == (1,) and raw.dtype.kind != "f":
            raw = raw[:, 0]
        if raw.dtype.kind in "OT":  # objects, or strings of any length
            if any(item is None or item != item for item in raw.flat):
                raise ValueError("some are missing")
            raw = np.array(raw.tolist())
    except (TypeError, ValueError) as error:
        raise ValueError(f"actions must hold a label or a vector for every row: {error}.") from None
    if labels is not None:
        labels = tuple(np.asarray(labels).ravel().tolist())
        if len(set(labels)) < len(labels):
            raise ValueError(f"action_labels is {labels!r:.80}; name each action once.")
        are_codes = raw.ndim == 1 and raw.size and raw.dtype.kind in "iu"
        if not (are_codes and 0 <= raw.min() <= raw.max() < len(labels)):
            raise ValueError(
                f"action_labels has {len(labels)} entries, so actions must be integers from 0 to "
                f"{len(labels) - 1}; leave action_labels out to pass the labels themselves."
            )
        return frozen(np.ascontiguousarray(raw, dtype=np.int64)), labels
    if raw.dtype.kind == "S":
        raw = raw.astype(str)
    elif raw.ndim == 1 and raw.dtype.kind == "f" and _is_whole(raw):
        raw = raw.astype(np.int64)
    if raw.ndim != 1 or raw.dtype.kind not in "biuU":
        return frozen(as_states("actions", raw, least=1)), None
    distinct = np.unique(raw)
    codes = np.searchsorted(distinct, raw).astype(np.int64, copy=False)
    return frozen(codes, copy=False), tuple(distinct.tolist())


def _is_whole(values: Floats) -> bool:
    return bool(np.all((abs(values) < np.float64(2**53)) & (values == values.round())))


@dataclass(frozen=True, eq=False, repr=False)
class Transitions(Saveable):
    """Steps (s, a, s'), one a row, in time order.

    All arrays are read-only copies. ``steps[rows]`` selects by slice, mask or indices.

    ``first + second`` holds the rows of both, and no episode runs across the seam. Discrete actions
    are matched by their labels. The sum has rewards only if both parts have.

    Parameters
    ----------
    states, next_states
        Shape (n, dim), or (n,) for one dimension. Kept as float64 of shape (n, dim).
    actions
        ``None`` if unrecorded. Whole numbers or strings of shape (n,) are discrete, and are kept
        as int64 codes 0, 1, ... in the sorted order of their labels. Other numbers, and floats of
        shape (n, k), are continuous, and are kept as float64 of shape (n, k).
    rewards
        Shape (n,), or ``None``.
    terminated, truncated
        Shape (n,): the episode ended in the row's next state, or was only cut there, as by a time
        limit. Kept as bool arrays, false throughout by default.
    action_labels
        The label of each code; ``None`` unless actions are discrete. Pass it only if ``actions``
        already holds codes.

    Examples
    --------
    >>> steps = ul.Transitions([0, 1, 8], ["right", "left", "right"], [1, 0, 9])
    >>> steps
    Transitions(3 steps, 1 dimension, 2 actions, 2 episodes of which 0 terminated)
    >>> steps.actions, steps.action_labels
    (array([1, 0, 1]), ('left', 'right'))
    >>> steps.continues
    array([ True, False, False])
    """

    states: Floats
    actions: NDArray[Any] | None
    next_states: Floats
    _: KW_ONLY
    rewards: Floats | None = None
    terminated: Flags = None  # type: ignore[assignment]
    truncated: Flags = None  # type: ignore[assignment]
    action_labels: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        own = vars(self)
        for name in ("states", "next_states"):
            own[name] = frozen(as_states(name, own[name], least=1))
        if self.next_states.shape != self.states.shape:
            raise ValueError(
                f"next_states has shape {self.next_states.shape} but states has "
                f"{self.states.shape}; pass one next state for each state."
            )
        if self.actions is None:
            own["action_labels"] = None
        else:
            own["actions"], own["action_labels"] = _as_actions(self.actions, self.action_labels)
        if self.rewards is not None:
            own["rewards"] = frozen(as_floats("rewards", self.rewards, 1))
        for name in ("terminated", "truncated"):
            own[name] = frozen(as_flags(name, own[name], len(self)))
        for name in ("actions", "rewards"):
            if own[name] is not None and len(own[name]) != len(self):
                raise ValueError(
                    f"{name} has {len(own[name])} rows but states has {len(self)}; "
                    "pass one for each step."
                )

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: Any) -> Self:
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.ndim != 1 or rows.dtype.kind not in "biu":
                raise ValueError(f"rows is {rows!r:.60}; pass a slice, a mask or some indices.")
        arrays = {name: x for name, x in self._arguments().items() if isinstance(x, np.ndarray)}
        chosen = {name: frozen(array[rows], copy=False) for name, array in arrays.items()}
        return replace(self, **chosen)

    def __add__(self, other: "Transitions") -> "Transitions":
        if not isinstance(other, Transitions):
            return NotImplemented
        if other.dim != self.dim:
            raise ValueError(
                f"the states have {self.dim} and {other.dim} dimensions; add steps of one task."
            )
        columns = {}
        for name in ("states", "next_states", "rewards", "terminated", "truncated"):
            if getattr(self, name) is not None and getattr(other, name) is not None:
                columns[name] = np.concatenate([getattr(self, name), getattr(other, name)])
        columns["truncated"][len(self) - 1] |= ~self.terminated[-1]
        actions, labels = _joined_actions(self, other)
        return Transitions(actions=actions, action_labels=labels, **columns)

    def __radd__(self, other: int) -> Self:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickled arrays would be writeable, which costs every kernel a second compilation.
        return partial(Transitions, **self._arguments()), ()

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def dim(self) -> int:
        """The number of axes of a state."""
        return self.states.shape[1]

    @property
    def n_actions(self) -> int:
        """The number of discrete actions; 0 if actions are continuous or unrecorded."""
        return len(self.action_labels or ())

    @cached_property
    def continues(self) -> Flags:
        """Shape (n,): the episode goes on, and the next row starts where this one arrives."""
        flags = ~(self.terminated | self.truncated)
        flags[:-1] &= (self.next_states[:-1] == self.states[1:]).all(axis=1)
        flags[-1] = False
        return frozen(flags, copy=False)

    def __repr__(self) -> str:
        kind = "no actions" if self.actions is None else "continuous actions"
        return (
            f"Transitions({_counted(len(self), 'step')}, {_counted(self.dim, 'dimension')}, "
            f"{_counted(self.n_actions, 'action') if self.n_actions else kind}, "
            f"{_counted(len(self) - int(self.continues.sum()), 'episode')} of which "
            f"{self.terminated.sum():,} terminated)"
        )


def _joined_actions(first: Transitions, second: Transitions) -> tuple[Any, Any]:
    """The actions of both, and their labels."""
    parts = first, second
    if first.actions is None and second.actions is None:
        return None, None
    if len(kinds := {_action_kind(part) for part in parts}) > 1:
        raise ValueError(f"the actions are {' and '.join(sorted(kinds))}; add steps of one kind.")
    if first.action_labels and second.action_labels:
        labels = np.array(first.action_labels)
        if first.action_labels != second.action_labels:
            labels = np.union1d(labels, second.action_labels)
        code = {label: i for i, label in enumerate(labels.tolist())}
        codes = [np.array([code[a] for a in p.action_labels or ()])[p.actions] for p in parts]
        return np.concatenate(codes), labels
    # Continuous actions that all happened to be whole numbers were taken for discrete ones.
    rows: Any = [
        np.array(p.action_labels)[p.actions, None] if p.action_labels else p.actions for p in parts
    ]
    return np.concatenate(rows, dtype=float), None


def _action_kind(steps: Transitions) -> str:
    if steps.actions is None:
        return "unrecorded"
    if steps.action_labels and isinstance(steps.action_labels[0], str):
        return "names"
    return f"numbers ({steps.actions[0].size} a step)"


def check_steps(steps: Transitions, dim: int | None = None) -> int:
    """The dimension of the states of ``steps``, which must be ``dim`` if that is given."""
    if not isinstance(steps, Transitions):
        raise ValueError(
            f"steps is a {type(steps).__name__}; pass ul.Transitions, as ul.collect returns."
        )
    if dim not in (None, steps.dim):
        raise ValueError(f"steps has {steps.dim} dimensions but the graph has {dim}; match them.")
    return steps.dim


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
