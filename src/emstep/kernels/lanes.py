"""Short vectors of floats as Numba values, for loops that must keep their sums in registers.

LLVM maps them to whatever vector instructions the processor has. Loads and stores take a
contiguous array and a position in its flattened form, and check nothing.
"""

import operator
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


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _loader(count: int) -> Any:
    def typer(_context: Any, array: Any, position: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = context.get_value_type(signature.return_type)
            address = _address(context, builder, signature, arguments, vector)
            return builder.load(address, typ=vector, align=8)

        return Lanes(count)(array, types.intp), emit

    return intrinsic(typer)


def _filler(count: int) -> Any:
    def typer(_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            blank = context.get_value_type(signature.return_type)(ir.Undefined)
            first = builder.insert_element(blank, arguments[0], ir.IntType(32)(0))
            return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), count)(None))

        return Lanes(count)(types.float64), emit

    return intrinsic(typer)


load_narrow, load_wide = _loader(NARROW), _loader(WIDE)
all_narrow, all_wide = _filler(NARROW), _filler(WIDE)


def _store(_context: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.intp, lanes), emit


def _total(_context: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double, arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [double(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float64(lanes), emit


store, total = intrinsic(_store), intrinsic(_total)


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
