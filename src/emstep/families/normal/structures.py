"""The fourteen covariance structures of Celeux and Govaert (1995).

A covariance is volume times axes @ diag(shape) @ axes.T. A code has a letter for the volume, the
shape and the axes: Equal in all components, Variable, or the Identity.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.moments import each
from emstep.kernels import covariances as leaves

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII", "E": "EEE", "V": "VVV"}
_KNOWN = {name: (NAMES.get(name, name),) for name in (*NAMES, *CODES)} | {"auto": CODES[::-1]}
_WIDE = 16
_LETTERS = {"I": leaves.IDENTITY, "E": leaves.EQUAL, "V": leaves.VARIABLE}


def codes_of(covariance: Any) -> tuple[str, ...]:
    """Return the codes that the option `covariance` asks for, the freest first."""
    if isinstance(covariance, str) and covariance in _KNOWN:
        return _KNOWN[covariance]
    names = covariance if isinstance(covariance, (list, tuple)) else ()
    if not names or not all(isinstance(name, str) and name in _KNOWN for name in names):
        raise ValueError(
            f"covariance must be one of {', '.join(_KNOWN)}, or a list of them, not {covariance!r}."
        )
    return tuple(code for code in CODES[::-1] if any(code in _KNOWN[name] for name in names))


def count_parameters(code: str, k: int, d: int) -> int:
    copies = {"E": 1, "V": k, "I": 0}
    sizes = 1, d - 1, d * (d - 1) // 2
    return sum(copies[letter] * size for letter, size in zip(code, sizes, strict=True))


def estimate(code: str, scatter: Array, counts: Array, previous: Array) -> Array:
    """Return covariances of this structure that fit `scatter` best, or better than `previous`."""
    if code in ("VVV", "VVI"):
        return scatter / each(counts, scatter)
    if code in ("EEE", "EEI"):
        return np.asarray(scatter.sum(0, keepdims=True) / counts.sum()).repeat(len(counts), 0)
    if code == "EVV":
        volumes = _roots(scatter)[1]
        return np.asarray(scatter * each(volumes.sum() / counts.sum() / volumes, scatter))
    if code in ("EVE", "VVE"):
        return _common_axes(code, scatter, counts, previous)
    if not code.startswith("VE"):
        volumes = np.ones(len(counts))
    elif code == "VEI":
        volumes = np.exp(np.log(previous).sum(1) / previous.shape[1])
    else:
        volumes = _roots(previous)[1]
    if code == "VEE":
        return _proportional(scatter, counts, volumes)
    if code[2] == "I":
        return _variances(code, scatter, counts, volumes)
    axes, spreads = principal(scatter)
    return assemble(axes, _variances(code, spreads, counts, volumes))


def _roots(stack: Array) -> tuple[Array, Array]:
    leaves.take_roots(roots := stack.copy(), volumes := np.empty(len(stack)))
    return roots, volumes


def principal(stack: Array) -> tuple[Array, Array]:
    """Return each matrix's axes, as rows, and its spreads along them, largest first."""
    axes, spreads = _roots(stack)[0], np.empty(stack.shape[:2])
    if stack.shape[1] > _WIDE:  # LAPACK is then quicker, but leaves the small spreads to mend.
        axes = np.linalg.eigh(-(axes @ axes.mT))[1].mT @ axes
    leaves.principal_axes(axes, spreads)
    return axes, spreads


def assemble(axes: Array, variances: Array) -> Array:
    roots = axes * np.sqrt(variances)[:, :, None]
    return np.asarray(roots.mT @ roots)


def _variances(code: str, spreads: Array, counts: Array, volumes: Array) -> Array:
    variances = np.empty(spreads.shape)
    leaves.fit_variances(_LETTERS[code[0]], _LETTERS[code[1]], spreads, counts, volumes, variances)
    return variances


def _proportional(scatter: Array, counts: Array, volumes: Array) -> Array:
    k, d, _ = scatter.shape
    flat, cells = scatter.reshape(k, -1), d * counts
    for _ in range(leaves.ROUNDS):
        common = (1 / volumes).dot(flat).reshape(d, d)
        volumes = flat.dot(np.linalg.inv(common).ravel()) / cells
    return np.asarray(volumes[:, None, None] * common)


def _common_axes(code: str, scatter: Array, counts: Array, previous: Array) -> Array:
    # The previous covariances share their axes with any blend of them that has no tied variances.
    k, d, _ = scatter.shape
    blend = np.sqrt(np.arange(2.0, k + 2)) / previous.trace(0, 1, 2)
    axes = principal(blend.dot(previous.reshape(k, -1)).reshape(1, d, d))[0][0]
    turned, volumes = axes @ scatter @ axes.T, np.empty(k)
    spreads = turned.diagonal(0, 1, 2)  # A view: it follows each turn.
    for _ in range(leaves.ROUNDS if d < _WIDE else 1):
        leaves.turn_axes(turned, 1 / _variances(code, spreads, counts, volumes), axes)
    return assemble(axes, _variances(code, spreads, counts, volumes))
