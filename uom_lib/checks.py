"""Arguments are converted and checked here, once, at the boundary of the library."""

import weakref
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Floats | sparse.csr_array
Seed: TypeAlias = int | np.random.Generator | None

MAX_DENSE = 10_000
SLACK = 1e-6  # probabilities that were held in float32 miss their sum by about 1e-7

# The memory that ``frozen`` has taken over. A read-only flag alone proves nothing, since the
# owner of an array may still hold a writeable view of it.
_FROZEN: dict[int, Any] = {}


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


def frozen(array: Any, copy: bool = True) -> Any:
    """A dense or CSR array that nobody can change: a read-only copy, unless it is frozen already.

    Pass ``copy=False`` for an array that you have just made and that nobody else holds.
    """
    if sparse.issparse(array):
        parts = tuple(frozen(part, copy) for part in (array.data, array.indices, array.indptr))
        array = sparse.csr_array(parts, array.shape)
        for part in array.data, array.indices, array.indptr:  # SciPy may have converted one
            frozen(part, copy=False)
        return array
    array = np.asarray(array)
    if copy and (array.flags.writeable or id(_owner(array)) not in _FROZEN):
        array = array.copy()
    owner = _owner(array)
    # Unlike a WeakValueDictionary, this forgets without running Python code, which can lose Ctrl-C.
    _FROZEN[id(owner)] = weakref.ref(owner, partial(_FROZEN.pop, id(owner)))
    array.flags.writeable = owner.flags.writeable = False
    return array


def _checked_indices(name: str, matrix: Any) -> Any:
    """SciPy trusts the indices of a sparse matrix, and one out of range corrupts memory."""
    try:
        if matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
        if not hasattr(matrix, "check_format"):
            matrix = matrix.tocsr()
        matrix.check_format()
    except ValueError as error:
        raise ValueError(
            f"{name} is not a valid sparse matrix of shape {matrix.shape}: {error}. "
            "Number its rows and columns from 0, and give it a shape that holds them all."
        ) from None
    return matrix


def _require_finite(name: str, values: Floats) -> None:
    if count := values.size - np.count_nonzero(np.isfinite(values)):
        raise ValueError(f"{name} holds {count} NaN or infinite values; remove or replace them.")


def as_floats(name: str, value: Any, ndim: int | tuple[int, ...]) -> Floats:
    """A finite, dense, C-ordered float64 array. It may share memory with ``value``."""
    if sparse.issparse(value):
        value = _checked_indices(name, value).toarray()
    try:
        raw = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError("some of its entries are masked")
        if raw.dtype.kind == "c":
            raise TypeError("it is complex")
        array = np.asarray(raw, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.ndim not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(f"{name} has shape {array.shape}; pass an array with {wanted} axes.")
    _require_finite(name, array)
    return array


def as_states(name: str, value: Any, dim: int | None = None, least: int = 0) -> Floats:
    """At least ``least`` states, as rows of ``dim`` numbers, or of any one length if it is None.

    A flat array is a single state if ``dim`` is above 1, and otherwise one number for each state.
    """
    given = as_floats(name, value, (1, 2))
    rows = given if given.ndim == 2 else given[:, None] if dim in (None, 1) else given[None]
    if not rows.shape[1] or dim not in (None, rows.shape[1]):
        wanted = f"{dim} numbers, (m, {dim})" if dim else "one or more numbers"
        raise ValueError(f"{name} has shape {given.shape}; pass rows of {wanted}.")
    if len(rows) < least:
        raise ValueError(f"{name} has shape {given.shape}; pass {least} or more rows.")
    return rows


def as_matrix(name: str, value: Any) -> Matrix:
    """A finite float64 matrix: dense if ``value`` is, else CSR without repeated entries."""
    if not sparse.issparse(value) or value.ndim != 2 or value.dtype.kind == "c":
        return as_floats(name, value, 2)
    matrix = sparse.csr_array(_checked_indices(name, value), dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    _require_finite(name, matrix.data)
    return matrix


def as_flags(name: str, value: Any, n_rows: int) -> Flags:
    """One truth value for each row; ``None`` means false throughout."""
    if value is None:
        return np.zeros(n_rows, dtype=bool)
    try:
        array = np.asarray(value)
        valid = None if array.dtype == bool else np.isin(array, (0, 1))
    except (TypeError, ValueError):
        raise ValueError(f"{name} is ragged or has gaps; give each row True or False.") from None
    if array.shape != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}; pass one flag per row, ({n_rows},).")
    if valid is not None and not valid.all():
        raise ValueError(f"{name} holds {array[~valid].tolist()[0]!r}; use True/False or 1/0.")
    return np.ascontiguousarray(array, dtype=bool)


def as_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number no smaller than ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} is {value!r}; pass an integer of at least {least}.")
    return int(value)


def as_number(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> float:
    """A finite number in the closed interval from ``low`` to ``high``."""
    if not isinstance(value, Real) or not (np.isfinite(x := float(value)) and low <= x <= high):
        raise ValueError(f"{name} is {value!r}; pass a finite number in [{low:g}, {high:g}].")
    return x


def as_generator(seed: Seed) -> np.random.Generator:
    """The generator for a ``seed`` argument."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(
            f"seed is {seed!r}; pass a non-negative integer or a NumPy generator."
        ) from None


def require_small(name: str, size: int, remedy: str) -> None:
    """Refuse to form a dense ``size`` by ``size`` matrix above the limit."""
    if size > MAX_DENSE:
        raise ValueError(
            f"{name} needs dense {size:,} by {size:,} matrices, above the limit of "
            f"{MAX_DENSE:,}; {remedy}."
        )


def as_stochastic(name: str, value: Any) -> Matrix:
    """A matrix of probabilities whose rows sum to at most one."""
    matrix = as_matrix(name, value)
    if 0 in matrix.shape:
        raise ValueError(f"{name} has shape {matrix.shape}; pass at least one row and column.")
    if (least := matrix.min()) < 0:
        raise ValueError(f"{name} holds {least:g}; probabilities cannot be negative.")
    totals = matrix.sum(axis=1)
    if (most := totals.max()) > 1 + SLACK:
        raise ValueError(f"row {totals.argmax()} of {name} sums to {most:.7g}; make it at most 1.")
    return sparse.diags_array(1 / totals.clip(1)) @ matrix if most > 1 + 1e-12 else matrix


def as_chances(name: str, value: Any, n_states: int) -> Floats:
    """One probability for each state; a single number stands for all."""
    chances = as_floats(name, value, (0, 1))
    if chances.shape not in ((), (n_states,)):
        raise ValueError(f"{name} has shape {chances.shape}; pass one per state, ({n_states},).")
    if (outside := (chances < 0) | (chances > 1)).any():
        raise ValueError(f"{name} holds {chances[outside][0]:g}; pass probabilities in [0, 1].")
    return np.broadcast_to(chances, n_states)


def as_distribution(name: str, value: Any, n_states: int) -> Floats:
    """A distribution over states, from one state's number or from a weight for each state."""
    if isinstance(value, int | np.integer):
        if not 0 <= value < n_states:
            raise ValueError(f"{name} is {value}; pass a state from 0 to {n_states - 1}.")
        return np.eye(1, n_states, int(value))[0]
    weights = as_floats(name, value, 1)
    if len(weights) != n_states or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"{name} has shape {weights.shape} and least entry {weights.min(initial=0):g}; pass "
            f"a state, or {n_states} non-negative weights that are not all zero."
        )
    return weights / weights.sum()


def as_policy(value: Any, n_states: int, n_options: int | None = None) -> Floats:
    """A policy over options as (states, options), whose rows sum to one, or to zero for none."""
    h = as_floats("policy", value, (1, 2))
    if h.ndim == 1:
        width = n_options or int(h.clip(0, MAX_DENSE).max(initial=0)) + 1
        if (unknown := ~np.isin(h, np.arange(-1, width))).any():
            raise ValueError(f"policy holds {h[unknown][0]:g}; pass an option's number, or -1.")
        h = 1.0 * (h[:, None] == np.arange(width))
    if h.shape != (wanted := (n_states, n_options or h.shape[1])):
        raise ValueError(f"policy has shape {np.shape(value)}; pass {wanted} or ({n_states},).")
    totals = as_stochastic("policy", h).sum(axis=1)
    if (short := (totals > 0) & (totals < 1 - SLACK)).any():
        row = short.argmax()
        raise ValueError(f"row {row} of policy sums to {totals[row]:.7g}; make it sum to 1 or 0.")
    return h / h.sum(axis=1, keepdims=True).clip(SLACK)


def as_columns(name: str, value: Any, n_rows: int) -> Floats:
    """One vector of length ``n_rows``, or several as the columns of a matrix."""
    array = as_floats(name, value, (1, 2))
    if len(array) != n_rows or not array.size:
        raise ValueError(f"{name} has shape {array.shape}; pass ({n_rows},) or ({n_rows}, k).")
    return array
