"""Short vectors of floats as Numba values, for loops that must keep their sums in registers.

LLVM maps them to whatever vector instructions the processor has. Loads and stores take a
contiguous array and a position in its flattened form, and check nothing. A load also takes a row
and a column, in any array whose lanes lie side by side from there.
"""

import operator
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from emstep.arrays import Array
from emstep.kernels.compiler import leaf

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

NARROW = 8 if "+avx512f" in _FEATURES else 4  # One register.
WIDE = 4 * NARROW


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count = count


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.DoubleType(), lanes.count))


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, count: int) -> Any:
    array = context.make_array(kind)(context, builder, array)
    if isinstance(position.type, ir.IntType):
        first = builder.gep(array.data, [position])
    else:
        index = cgutils.unpack_tuple(builder, position)
        first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(first, ir.VectorType(ir.DoubleType(), count).as_pointer())


def _picked(builder: Any, left: Any, right: Any, places: Iterable[int]) -> Any:
    """Return the lanes at these places in `left` and `right` laid end to end."""
    places = list(places)
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(places))(places))


def _loader(count: int) -> Any:
    def typer(_context: Any, array: Any, position: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, array, arguments[0], arguments[1], count)
            return builder.load(address, typ=context.get_value_type(Lanes(count)), align=8)

        is_cell = isinstance(position, types.BaseTuple)
        return Lanes(count)(array, types.UniTuple(types.intp, 2) if is_cell else types.intp), emit

    return intrinsic(typer)


def _filler(count: int) -> Any:
    def typer(_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            blank = context.get_value_type(signature.return_type)(ir.Undefined)
            first = builder.insert_element(blank, arguments[0], ir.IntType(32)(0))
            return _picked(builder, first, blank, [0] * count)

        return Lanes(count)(types.float64), emit

    return intrinsic(typer)


def _store(_context: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], lanes.count)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.intp, lanes), emit


def _prefetch(_context: Any, array: Any, offset: Any) -> Any:
    """Ask for the memory this many bytes into an array. An address beyond it does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = cgutils.pointer_add(builder, data, arguments[1], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])  # Read, to L2, data.

    return types.void(array, types.intp), emit


def _total(_context: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double, arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [double(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float64(lanes), emit


def _larger(_context: Any, left: Any, right: Any) -> Any:
    """Take the larger in each lane, or `left` where either is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments[::-1])

    return left(left, right), emit


def _plus_products(_context: Any, sums: Any, array: Any, position: Any, factor: Any) -> Any:
    """Add to each of a tuple of registers its own from `array`, in turn, times `factor`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, results = _address(context, builder, array, arguments[1], arguments[2], NARROW), []
        for at, own in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            loaded = builder.load(cgutils.gep(builder, first, at), typ=own.type, align=8)
            product = builder.fmul(loaded, arguments[3], flags=["contract"])
            results.append(builder.fadd(own, product, flags=["contract"]))
        return context.make_tuple(builder, sums, results)

    return sums(sums, array, types.intp, factor), emit


def _add_totals(_context: Any, array: Any, position: Any, sums: Any) -> Any:
    """Add the total of each of a tuple of registers to its cell of `array`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        parts = cgutils.unpack_tuple(builder, arguments[2])
        for _ in range(NARROW.bit_length() - 1):  # Each round halves the lanes of every total.
            parts = [
                builder.fadd(*(_picked(builder, x, y, range(a, 2 * NARROW, 2)) for a in (0, 1)))
                for x, y in zip_longest(parts[::2], parts[1::2], fillvalue=parts[-1])
            ]
        totals = _picked(builder, parts[0], parts[0], range(len(sums)))
        address = _address(context, builder, array, arguments[0], arguments[1], len(sums))
        before = builder.load(address, typ=totals.type, align=8)
        builder.store(builder.fadd(before, totals), address, align=8)

    return types.void(array, types.intp, sums), emit


def _columns(_context: Any, rows: Any, i: Any, a: Any) -> Any:
    """Return the four columns of rows[i : i + NARROW, a : a + 4], whose rows are contiguous."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts, quad = [], ir.VectorType(ir.DoubleType(), 4)
        for step in range(NARROW):
            row = builder.add(arguments[1], arguments[1].type(step))
            place = cgutils.pack_array(builder, [row, arguments[2]])
            address = _address(context, builder, rows, arguments[0], place, 4)
            parts.append(builder.load(address, typ=quad, align=8))
        while len(parts) > 2:
            places = range(2 * parts[0].type.count)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_picked(builder, left, right, places) for left, right in pairs]
        columns = [_picked(builder, parts[0], parts[1], range(b, 4 * NARROW, 4)) for b in range(4)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Lanes(NARROW), 4)(rows, types.intp, types.intp), emit


load_narrow, load_wide = _loader(NARROW), _loader(WIDE)
all_narrow, all_wide = _filler(NARROW), _filler(WIDE)
store, total, larger, four_columns = map(intrinsic, (_store, _total, _larger, _columns))
plus_products, add_totals, prefetch = map(intrinsic, (_plus_products, _add_totals, _prefetch))


def _define(symbol: Any, instruction: str) -> None:
    def typer(_context: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return left(left, right), emit

    operation = intrinsic(typer)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if isinstance(left, Lanes) and left == right:
            return lambda left, right: operation(left, right)
        return None

    overload(symbol, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@leaf()
def aligned(shape: tuple[int, ...]) -> Array:
    """Return an empty array that begins on a cache line, so that no vector straddles two."""
    size = 1
    for length in shape:
        size *= length
    memory = np.empty(size + 8)
    skip = -np.intp(memory.ctypes.data) // 8 % 8
    return memory[skip : skip + size].reshape(shape)
