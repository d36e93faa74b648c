"""The loops of learning: TD updates, and sums of sparse or dense outer products."""

from typing import Any, TypeAlias

import numpy as np

from uom_lib._checks import Flags, Floats, Ints, Matrix
from uom_lib._compute import compiled, read_only
from uom_lib._lanes import register

#: Values, column indices, row starts and width, as in CSR. A dense matrix has no indices or starts.
Packed: TypeAlias = tuple[Any, Any, Any, np.uint64]
#: A list of row numbers; or else an empty one, and the first row of a stretch. Then their count.
Chosen: TypeAlias = tuple[Ints, int, int]

#: TD has diverged once an error is this many times the largest return that the signals allow.
DIVERGED = 1000.0
#: Rows that ``dense_products`` holds in the processor's cache at once.
BATCH = 256


def pack(matrix: Matrix) -> Packed:
    """Read-only arrays of fixed types, so that each kernel is compiled once."""
    none = np.empty(0)
    values, *indices = (
        (matrix.ravel(), none, none)
        if isinstance(matrix, np.ndarray)
        else (matrix.data, matrix.indices, matrix.indptr)
    )
    columns, starts = (np.ascontiguousarray(i, np.int32).view(np.uint32) for i in indices)
    values = np.ascontiguousarray(values)
    return read_only(values), read_only(columns), read_only(starts), np.uint64(matrix.shape[1])


def choose(rows: Ints | range) -> Chosen:
    if isinstance(rows, range):
        return np.empty(0, np.int64), rows.start, len(rows)
    return rows, 0, len(rows)


@compiled(inline="always")
def _row(rows: Chosen, i: int) -> Any:
    numbers, first, _ = rows
    return np.uint64(numbers[np.uint64(i)] if len(numbers) else first + i)


@compiled
def marked(rows: Chosen, where: Flags) -> Chosen:
    """Those of the rows that ``where`` marks."""
    kept, count = np.empty(rows[2], np.int64), 0
    for i in range(rows[2]):
        kept[np.uint64(count)] = row = _row(rows, i)
        count += where[row]
    return kept[:count], 0, count


@compiled(inline="always")
def _span(matrix: Packed, row: int) -> tuple[Any, Any]:
    _, _, starts, width = matrix
    if len(starts):
        return np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])
    return row * width, row * width + width


@compiled(inline="always")
def _entry(matrix: Packed, position: Any, first: Any) -> tuple[Any, float]:
    values, columns, starts, _ = matrix
    return (np.uint64(columns[position]) if len(starts) else position - first), values[position]


@compiled(inline="always")
def _add_prediction(
    error: Floats, width: int, matrix: Packed, row: int, by: float, W: Floats
) -> float:
    """``error += by * matrix[row] @ W``. Returns the row's squared norm."""
    first, last = _span(matrix, row)
    size = even = odd = 0.0  # at width 1, two sums in registers halve the wait for the result
    for position in range(first, last):
        j, x = _entry(matrix, position, first)
        size += x * x
        if width == 1:
            even, odd = odd, even + x * W[j]
        elif x != 0:
            for k in range(width):
                error[k] += by * x * W[j * np.uint64(width) + np.uint64(k)]
    error[0] += by * (even + odd)
    return size


@compiled(inline="always")
def _td_updates(estimate: Any, job: Any, step_sizes: Floats, error: Floats, width: int) -> Any:
    W, left, updates, peak = estimate
    rows, phi, (signal, paid, scale), (next_phi, goes_on, gamma) = job
    horizon = 1 / (1 - gamma) if gamma < 1 else np.inf
    for i in range(rows[2]):
        row = _row(rows, i)
        for k in range(width):
            error[k] = 0.0
        if paid[row]:
            first, last = _span(signal, row)
            size = 0.0
            for position in range(first, last):
                column, x = _entry(signal, position, first)
                error[column if width > 1 else np.uint64(0)] = scale * x
                size += x * x
            peak = max(peak, size)
        if goes_on[row]:
            _add_prediction(error, width, next_phi, row, gamma, W)
        step_size = step_sizes[np.uint64(min(i, len(step_sizes) - 1))]
        gain = step_size * _add_prediction(error, width, phi, row, -1.0, W)
        size = 0.0
        for k in range(width):
            size += error[k] * error[k]
        limit = peak * (DIVERGED * min(horizon, updates + i + 1.0)) ** 2
        if not size * max(gain, 1.0) ** 2 <= limit < np.inf:
            return i, peak
        first, last = _span(phi, row)
        for position in range(first, last):
            j, x = _entry(phi, position, first)
            if x != 0:
                left[j] = True
                for k in range(width):
                    W[j * np.uint64(width) + np.uint64(k)] += step_size * x * error[k]
    return rows[2], peak


@compiled(fastmath={"contract"}, _nrt=False)
def _one_column(estimate: Any, job: Any, step_sizes: Floats) -> Any:
    # A constant width removes the inner loops.
    return _td_updates(estimate, job, step_sizes, register(), 1)


@compiled(fastmath={"contract", "reassoc"}, _nrt=False)
def _many_columns(estimate: Any, job: Any, step_sizes: Floats, error: Floats) -> Any:
    return _td_updates(estimate, job, step_sizes, error, len(error))


def td_updates(estimate: Any, job: Any, step_sizes: Floats) -> Any:
    """TD(0) on all columns of the estimate's weights, in place.

    Its ``peak`` is the largest squared norm of a signal so far, which bounds every return.
    Returns the number of updates made before diverging, and the new peak.
    """
    width, estimate = estimate[0].shape[1], (estimate[0].reshape(-1), *estimate[1:])
    if width == 1:
        return _one_column(estimate, job, step_sizes)
    return _many_columns(estimate, job, step_sizes, np.empty(width))


@compiled(_nrt=False)
def add_outer_products(
    total: Floats, rows: Chosen, left: Packed, right: Packed, where: Flags
) -> None:
    """``total += outer(left[row], right[row])`` over the marked ``rows`` of two sparse matrices."""
    left_values, left_columns, left_starts, _ = left
    right_values, right_columns, right_starts, _ = right
    for i in range(rows[2]):
        row = _row(rows, i)
        after = row + np.uint64(1)
        if where[row]:
            for p in range(left_starts[row], left_starts[after]):
                j, x = left_columns[p], left_values[p]
                for q in range(right_starts[row], right_starts[after]):
                    total[j, right_columns[q]] += x * right_values[q]


@compiled(inline="always")
def _add_four(sums: Any, x: float, y: Any) -> Any:
    return sums[0] + x * y[0], sums[1] + x * y[1], sums[2] + x * y[2], sums[3] + x * y[3]


@compiled(fastmath={"contract", "reassoc"}, _nrt=False)
def _add_upper_products(total: Floats, Z: Floats, length: int) -> None:
    """``total += Z[:len(total), :length] @ Z[:, :length].T``, on and above the diagonal.

    Two by four sums stay in registers, and share their loads. More would not fit in sixteen.
    """
    for i in range(0, total.shape[0], 2):
        for j in range(i - i % 4, total.shape[1], 4):
            a = b = (0.0, 0.0, 0.0, 0.0)
            for t in range(length):
                y = Z[j, t], Z[j + 1, t], Z[j + 2, t], Z[j + 3, t]
                a, b = _add_four(a, Z[i, t], y), _add_four(b, Z[i + 1, t], y)
            for k, sums in enumerate((a, b)):
                for m in range(4):
                    total[i + k, j + m] += sums[m]


@compiled(_nrt=False)
def _transpose(Z: Floats, matrix: Any, rows: Chosen, start: int, count: int, where: Any) -> None:
    """Copy ``count`` of the rows, from ``start``, into the columns of ``Z``; zeros if unmarked."""
    if matrix.shape[1] < 16:  # too few columns for the inner loop
        for j in range(matrix.shape[1]):
            for t in range(count):
                row = _row(rows, start + t)
                Z[j, t] = matrix[row, j] * (True if where is None else where[row])
    else:
        for t in range(count):
            row = _row(rows, start + t)
            factor = 1.0 if where is None else np.float64(where[row])
            for j in range(matrix.shape[1]):
                Z[j, t] = matrix[row, j] * factor


@compiled
def dense_products(rows: Chosen, left: Any, right: Any, where: Flags) -> Floats:
    """``Σ outer(x, [x, y])`` over ``rows``: x is ``left[row]``, and y is ``right[row]`` if marked.

    The matrices may be float32 or strided, and are read once.
    A NaN or infinity anywhere in the rows, marked or not, shows in the result.
    """
    n, width, n_rows = left.shape[1], left.shape[1] + right.shape[1], rows[2]
    total = np.zeros((n + n % 2, width + -width % 4))
    Z = np.zeros((total.shape[1], BATCH + 8))  # a stride of 2ᵏ would crowd the cache's sets
    for start in range(0, n_rows, BATCH):
        count = min(BATCH, n_rows - start)
        _transpose(Z, left, rows, start, count, None)
        _transpose(Z[n:], right, rows, start, count, where)
        _add_upper_products(total, Z, count)
    for i in range(n):
        for j in range(i):
            total[i, j] = total[j, i]
    return total[:n, :width]
