"""The common axes of several scatter matrices."""

import numpy as np

from emstep.arrays import Array
from emstep.kernels.compiler import leaf


@leaf()
def turn_axes(scatter: Array, precisions: Array, axes: Array) -> None:
    """Lower sum(diagonal(scatter) * precisions) by turning each pair of axes once.

    `scatter` (k, d, d) is expressed on the columns of `axes`, and both are turned in place. In one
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
            for c in range(d):
                left, right = axes[c, a], axes[c, b]
                axes[c, a], axes[c, b] = cos * left + sin * right, cos * right - sin * left
            for j in range(k):
                matrix = scatter[j]
                for c in range(d):
                    left, right = matrix[a, c], matrix[b, c]
                    matrix[a, c], matrix[b, c] = cos * left + sin * right, cos * right - sin * left
                for c in range(d):
                    left, right = matrix[c, a], matrix[c, b]
                    matrix[c, a], matrix[c, b] = cos * left + sin * right, cos * right - sin * left
