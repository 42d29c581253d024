"""Leaves for the M-step of normal components: their Q, and their volumes, shapes and axes."""

import numpy as np
from numba import types

from emstep.arrays import Array
from emstep.kernels.compiler import MATRIX, ROWS, VECTOR, inner, leaf
from emstep.kernels.quadratic import LEAST, cholesky

IDENTITY, EQUAL, VARIABLE = range(3)
ROUNDS = 4  # Each raises Q and starts from the last M-step's answer, so a few suffice.
_SWEEPS = 40  # Jacobi's method needs about ten.
_VALUES = types.Array(types.float64, 1, "A", readonly=True)


@leaf(ROWS, ROWS, ROWS, _VALUES, _VALUES, _VALUES, reorder=True)
def normal_q(
    precision: Array, scatter: Array, gap: Array, log_peak: Array, count: Array, rows: Array
) -> float:
    """Return Q, where `gap` leads from the components' means to those of their `count` rows.

    `precision` and `scatter` are (k, d²), or (k, d) for the diagonal alone.
    """
    (k, d), total = gap.shape, 0.0
    width = precision.shape[1] // d
    for j in range(k):
        spread = 0.0
        for a in range(d):
            pull = count[j] * gap[j, a]
            for b in range(width):
                at = a * width + b
                spread += precision[j, at] * (scatter[j, at] + pull * gap[j, b if width > 1 else a])
        total += rows[j] * log_peak[j] - 0.5 * spread
    return total


@leaf(types.intp, types.intp, ROWS, _VALUES, VECTOR, MATRIX)
def fit_variances(
    volume: int, shape: int, spreads: Array, counts: Array, volumes: Array, out: Array
) -> None:
    """Fill `out` with variances of this kind of volume and shape, given the (k, d) scatter along
    known axes. Shape and volume take turns, from the `volumes`, which are overwritten.
    """
    k, d = spreads.shape
    for _ in range(ROUNDS if volume == VARIABLE and shape == EQUAL else 1):
        for a in range(d if shape == EQUAL else 0):
            out[0, a] = 0.0
            for j in range(k):
                out[0, a] += max(abs(spreads[j, a]), LEAST) / volumes[j]
        total = n = 0.0
        for j in range(k):
            logs = load = 0.0
            for a in range(d if shape == VARIABLE else 0):
                logs += np.log(max(abs(spreads[j, a]), LEAST))
            size = np.exp(logs / d)
            for a in range(d):
                own = max(abs(spreads[j, a]), LEAST)
                out[j, a] = own / size if shape == VARIABLE else out[0, a] if shape == EQUAL else 1
                load += own / out[j, a] / d
            volumes[j], total, n = load / counts[j], total + load, n + counts[j]
    for j in range(k):
        for a in range(d):
            out[j, a] *= volumes[j] if volume == VARIABLE else total / n


@leaf(reorder=True)
def take_roots(stack: Array, volumes: Array) -> None:
    """Overwrite each matrix by the upper triangle U with U'U equal to it, and note its volume."""
    k, d, _ = stack.shape
    for j in range(k):
        volumes[j] = np.exp(cholesky(stack[j], True) / d)
        for a in range(d):
            for b in range(a):
                stack[j, a, b] = 0.0


@leaf(reorder=True)
def principal_axes(roots: Array, spreads: Array) -> None:
    """Turn the rows of each root R into the axes of R'R, and fill in its spreads, largest first.

    One-sided Jacobi rotations keep the digits of small spreads, whatever the columns' units.
    """
    k, d, _ = roots.shape
    for j in range(k):
        for _ in range(_SWEEPS):
            has_turned = False
            for a in range(d):
                for b in range(a + 1, d):
                    has_turned |= _turn(roots[j, a], roots[j, b])
            if not has_turned:
                break
        for a in range(d):
            axis, spread = roots[j, a], 0.0
            for c in range(d):
                spread += axis[c] * axis[c]
            spreads[j, a] = spread
            for c in range(d):
                axis[c] /= np.sqrt(spread)


@inner
def _turn(left: Array, right: Array) -> bool:
    """Rotate two rows until they are orthogonal, and the left is the longer. Say if that moved."""
    first = second = both = size = 0.0
    for i in range(len(left)):
        first, second = first + left[i] * left[i], second + right[i] * right[i]
        both, size = both + left[i] * right[i], size + abs(left[i] * right[i])
    gap, link = (first - second) / (first + second), 2 * both / (first + second)
    if gap > -1e-14 and abs(both) <= 1e-14 * size:
        return False
    tangent = link / (abs(gap) + np.sqrt(gap * gap + link * link))
    cos = 1 / np.sqrt(1 + tangent * tangent)
    cos, sin = (cos, cos * tangent) if gap >= 0 else (cos * tangent, cos)
    _rotate(left, right, cos, sin)
    return True


@inner
def _rotate(left: Array, right: Array, cos: float, sin: float) -> None:
    for i in range(len(left)):
        left[i], right[i] = cos * left[i] + sin * right[i], cos * right[i] - sin * left[i]


@leaf()
def turn_axes(scatter: Array, precisions: Array, axes: Array) -> None:
    """Lower sum(diagonal(scatter) * precisions) by turning each pair of axes once.

    `scatter` (k, d, d) is expressed on the rows of `axes`, and both are turned in place. In one
    plane the sum is a constant plus p cos(2t) + q sin(2t), so the best angle t is exact.
    """
    k, d, _ = scatter.shape
    for a in range(d):
        for b in range(a):
            p = q = 0.0
            for j in range(k):
                contrast = precisions[j, a] - precisions[j, b]
                p += 0.5 * contrast * (scatter[j, a, a] - scatter[j, b, b])
                q += contrast * scatter[j, a, b]
            angle = 0.5 * np.arctan2(-q, -p) if p != 0.0 or q != 0.0 else 0.0
            cos, sin = np.cos(angle), np.sin(angle)
            _rotate(axes[a], axes[b], cos, sin)
            for j in range(k):
                _rotate(scatter[j, a], scatter[j, b], cos, sin)
                _rotate(scatter[j, :, a], scatter[j, :, b], cos, sin)
