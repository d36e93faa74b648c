"""Short vectors of numbers that live in registers, for kernels.

Numba vectorises only long loops over memory. A ``Lanes`` value is one of LLVM's portable vectors,
so any processor runs it with the widest instructions that it has. Arithmetic works lane
by lane, and a plain number on the right stands for itself in every lane. Comparisons give an
integer with one bit for each lane. Nothing checks bounds. Apart from ``aligned`` and ``padded``,
only kernels can call these functions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen

intrinsic: Any = extending.intrinsic(prefer_literal=True)
LINE = 64  # bytes in a cache line
#: Lanes in four of this processor's widest registers. Results must not depend on it.
WIDE = 32 if "+avx512f" in codegen.get_host_cpu_features() else 16


class Lanes(types.Type):
    """The type of ``width`` float64 numbers."""

    def __init__(self, width: int) -> None:
        self.width, self.vector = width, ir.VectorType(ir.DoubleType(), width)
        super().__init__(f"Lanes({width})")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An empty array that starts on a cache line, where vectors load fastest."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + LINE, np.uint8)
    skip = -buffer.ctypes.data % LINE
    return buffer[skip : skip + size].view(dtype).reshape(shape)


def padded(count: Any, width: int) -> Any:
    """``count``, rounded up to a whole number of vectors."""
    return count + -count % width


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    number, zero = context.cast(builder, value, given, types.float64), cgutils.int32_t(0)
    first = builder.insert_element(wanted.vector(None), number, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, wanted.width)(None))


def _address(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    """A pointer to ``width`` entries of the array ``args[0]``, from the index ``args[1]``."""
    kind, kinds = signature.args[:2]
    if kind.dtype not in (types.float64, types.int64) or kind.layout != "C":
        raise TypeError(f"Lanes need a C-ordered array of float64 or int64, not {kind}.")
    given = zip(cgutils.unpack_tuple(builder, args[1]), kinds, strict=True)
    index = [context.cast(builder, i, its, types.intp) for i, its in given]
    array = context.make_array(kind)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), width).as_pointer()
    )


@intrinsic
def repeat(_: Any, number: Any, width: Any) -> Any:
    """``number`` in each of ``width`` lanes, which must be a constant."""
    kind = Lanes(width.literal_value)
    return kind(number, width), lambda c, b, _, args: _as_lanes(c, b, args[0], number, kind)


@intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """``width`` entries of a C-ordered float64 or int64 array, from the tuple ``index`` onwards.

    Integers must fit in 32 bits, since many processors convert longer ones only one at a time.
    """
    kind = Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, signature, args, kind.width), align=8)
        if array.dtype == types.int64:
            value = builder.trunc(value, ir.VectorType(cgutils.int32_t, kind.width))
            value = builder.sitofp(value, kind.vector)
        return value

    return kind(array, index, width), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The inverse of :func:`load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, value = _address(context, builder, signature, args, lanes.width), args[2]
        if array.dtype == types.int64:
            value = builder.fptosi(value, ir.VectorType(cgutils.int32_t, lanes.width))
            value = builder.sext(value, address.type.pointee)
        builder.store(value, address, align=8)

    return types.void(array, index, lanes), generate


@intrinsic
def register(_: Any) -> Any:
    """Room for one number, at index 0, which unlike an array's entry need not go through memory."""
    kind = types.CPointer(types.float64)
    return kind(), lambda _, builder, *__: cgutils.alloca_once(builder, ir.DoubleType())


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an entry into the cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        read_and_keep_data = map(cgutils.int32_t, (0, 3, 1))
        _call(builder, "prefetch.p0", ir.VoidType(), address, *read_and_keep_data)

    return types.void(array, index), generate


@intrinsic
def fence(_: Any) -> Any:
    """Stop the compiler from overlapping the turns of a short loop.

    Unrolled, such a loop runs out of registers, or spends longer on setting up than it saves.
    """

    def generate(_: Any, builder: Any, *__: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


def _call(builder: Any, name: str, result: Any, *args: Any, flags: Any = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, args, fastmath=flags)


def _reduction(name: str, lanes: Lanes) -> Any:
    name = f"vector.reduce.{name}.v{lanes.width}f64"
    return types.float64(lanes), lambda _, builder, __, args: _call(
        builder, name, ir.DoubleType(), *args, flags=("nnan",)
    )


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest number in the lanes, none of which is NaN."""
    return _reduction("fmax", lanes)


@intrinsic
def smallest(_: Any, lanes: Any) -> Any:
    """The smallest number in the lanes, none of which is NaN."""
    return _reduction("fmin", lanes)


@intrinsic
def where(_: Any, bits: Any, a: Any, b: Any) -> Any:
    """``a`` in the lanes whose bit is set, and ``b``, which is not a plain number, in the rest."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        flags = ir.VectorType(ir.IntType(1), b.width)
        chosen = builder.bitcast(builder.trunc(args[0], ir.IntType(b.width)), flags)
        return builder.select(chosen, _as_lanes(context, builder, args[1], a, b), args[2])

    return b(types.int64, a, b), generate


@intrinsic
def floor(_: Any, lanes: Any) -> Any:
    """Each lane, rounded down."""
    name = f"floor.v{lanes.width}f64"
    return lanes(lanes), lambda _, builder, __, args: _call(builder, name, lanes.vector, *args)


@intrinsic
def shifted(_: Any, lanes: Any) -> Any:
    """Each number moved up by a lane. The first lane gets -inf, and the last number is lost."""
    order = ir.VectorType(cgutils.int32_t, lanes.width)([lanes.width, *range(lanes.width - 1)])
    fill = lanes.vector([-math.inf] * lanes.width)
    return lanes(lanes), lambda _, builder, __, args: builder.shuffle_vector(*args, fill, order)


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The number of the lowest bit that is set; there must be one."""
    return types.int64(types.int64), lambda _, b, __, args: b.cttz(args[0], cgutils.true_bit)


def lesser(a: Any, b: Any) -> Any:
    """In each lane, ``a if a < b else b``."""


def greater(a: Any, b: Any) -> Any:
    """In each lane, ``a if a > b else b``."""


def _extend(function: Any, build: Callable[..., Any], result: Any = None) -> None:
    """Teach an operator to take lanes on its left, and lanes or a number on its right."""

    @extending.type_callable(function)
    def typing(_: Any) -> Any:
        return lambda a, b: (result or a) if isinstance(a, Lanes) else None

    @extending.lower_builtin(function, Lanes, types.Any)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        return build(builder, args[0], _as_lanes(context, builder, args[1], right, left))


def _comparison(sign: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(sign, a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return build


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _function, _build in [
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
    (lesser, _choice("<")),
    (greater, _choice(">")),
]:
    _extend(_function, _build)
for _function, _sign in [(operator.lt, "<"), (operator.le, "<="), (operator.eq, "==")]:
    _extend(_function, _comparison(_sign), types.int64)
