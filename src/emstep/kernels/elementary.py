"""exp and log without library calls, so that the loops around them vectorise."""

from typing import Any

from numba import types
from numba.extending import intrinsic, register_jitable

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in a float's lowest bits.
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXACT = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}

# Smaller terms count as zero, since their products would be subnormal, and slow.
LOG_NEGLIGIBLE = -500.0


def _reinterpret(source: Any, target: Any) -> Any:
    def typer(_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typer)


bits_of = _reinterpret(types.float64, types.int64)
float_of = _reinterpret(types.int64, types.float64)


@register_jitable(**_EXACT)  # type: ignore[untyped-decorator]
def exp(x: float) -> float:
    """Return e**x for x below 709."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    power = shifted - _ROUNDER
    r = x - power * _LN2_HIGH - power * _LN2_LOW
    # Taylor's series, economised on |r| < ln(2) / 2, and in two halves that run side by side.
    s = r * r
    even = 2.4801521299750923e-05 + s * 2.7620086491464514e-07
    even = 0.5000000000000001 + s * (0.04166666666662413 + s * (0.001388888891721154 + s * even))
    odd = 0.00019841269874817515 + s * (2.75572554044176e-06 + s * 2.5105215165649368e-08)
    odd = 1.0 + s * (0.1666666666666667 + s * (0.008333333333326136 + s * odd))
    series = (1.0 + s * even) + r * odd
    value: float = series * float_of((bits_of(shifted) + 1023) << 52)
    return 0.0 if x < LOG_NEGLIGIBLE else value


@register_jitable(**_EXACT)  # type: ignore[untyped-decorator]
def log(x: float) -> float:
    """Return the logarithm of a positive, normal, finite x."""
    power = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(x) - (power << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    series = 1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * series))))
    scale = float_of(power + bits_of(_ROUNDER)) - _ROUNDER
    result: float = scale * 0.6931471805599453 + 2.0 * s * series
    return result


@register_jitable(**_EXACT)  # type: ignore[untyped-decorator]
def log1p(x: float) -> float:
    """Return log(1 + x), putting back what the sum rounds away."""
    whole = 1.0 + x
    result: float = log(whole) + (x - (whole - 1.0)) / whole
    return result
