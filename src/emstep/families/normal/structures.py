"""The fourteen covariance structures of Celeux and Govaert (1995).

A covariance is volume times axes @ diag(shape) @ axes.T. A code has a letter for the volume, the
shape and the axes: Equal in all components, Variable, or the Identity.
"""

from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.moments import diagonal, each
from emstep.kernels.rotation import turn_axes

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
NAMES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII", "E": "EEE", "V": "VVV"}
_KNOWN = {name: (NAMES.get(name, name),) for name in (*NAMES, *CODES)} | {"auto": CODES[::-1]}
_INNER_ROUNDS = 4  # Each raises Q and starts from the last M-step's answer, so a few suffice.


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
        return np.asarray(scatter / each(counts, scatter))
    if code in ("EEE", "EEI"):
        return np.repeat(scatter.sum(0, keepdims=True) / counts.sum(), len(counts), 0)
    if code[2] == "I":
        return _variances(code, scatter, counts, _volumes(previous))
    if code == "EVV":
        volumes = _volumes(scatter)
        return np.asarray(scatter * each(volumes.sum() / counts.sum() / volumes, scatter))
    if code == "VEE":
        return _proportional(scatter, counts, _volumes(previous))
    if code[2] == "E":
        return _common_axes(code, scatter, counts, previous)
    # By the root, since the scatter itself has the square of its range of sizes.
    units = np.sqrt(abs(scatter.diagonal(axis1=1, axis2=2)) + 1e-290)[:, :, None]
    sizes, turn = np.linalg.eigh(scatter / units / units.mT)
    axes, roots, _ = np.linalg.svd(units * turn * np.sqrt(np.maximum(sizes, 1e-15))[:, None, :])
    return _assemble(axes, _variances(code, roots**2, counts, _volumes(previous)))


def _volumes(stack: Array) -> Array:
    logs = np.log(stack).sum(1) if stack.ndim == 2 else np.linalg.slogdet(stack)[1]
    if not np.isfinite(logs).all():  # Singular to rounding error, so its diagonal stands in.
        logs = np.where(np.isfinite(logs), logs, np.log(abs(diagonal(stack)) + 1e-290).sum(1))
    return np.asarray(np.exp(logs / stack.shape[1]))


def _assemble(axes: Array, variances: Array) -> Array:
    roots = axes * np.sqrt(variances)[:, None, :]
    return np.asarray(roots @ roots.mT)


def _variances(code: str, spreads: Array, counts: Array, volumes: Array) -> Array:
    """Solve for volume and shape, given the (k, d) scatter along known axes."""
    ones, spreads = np.ones(spreads.shape), np.maximum(abs(spreads), 1e-290)
    match code[:2]:
        case "EI":
            return np.asarray(ones * spreads.mean(1).sum() / counts.sum())
        case "VI":
            return np.asarray(ones * (spreads.mean(1) / counts)[:, None])
        case "EE":
            return np.asarray(ones * spreads.sum(0) / counts.sum())
        case "EV":
            sizes = _volumes(spreads)
            return np.asarray(spreads * (sizes.sum() / counts.sum() / sizes)[:, None])
        case "VE":
            for _ in range(_INNER_ROUNDS):
                shape = (1 / volumes) @ spreads / counts.sum()
                volumes = spreads @ (1 / shape) / (len(shape) * counts)
            return np.asarray(volumes[:, None] * shape)
    return np.asarray(spreads / counts[:, None])


def _proportional(scatter: Array, counts: Array, volumes: Array) -> Array:
    k, d, _ = scatter.shape
    flat = scatter.reshape(k, -1)
    for _ in range(_INNER_ROUNDS):
        common = ((1 / volumes) @ flat).reshape(d, d) / counts.sum()
        volumes = flat @ np.linalg.inv(common).ravel() / (d * counts)
    return np.asarray(volumes[:, None, None] * common)


def _common_axes(code: str, scatter: Array, counts: Array, previous: Array) -> Array:
    # The previous covariances share their axes with any blend of them that has no tied variances.
    blend = np.sqrt(np.arange(2, len(counts) + 2)) / previous.trace(axis1=1, axis2=2)
    axes = np.ascontiguousarray(np.linalg.eigh((previous * each(blend, previous)).sum(0))[1])
    turned = axes.T @ scatter @ axes
    spreads = turned.diagonal(axis1=1, axis2=2)  # A view: it follows each turn.
    for _ in range(_INNER_ROUNDS if len(axes) < 16 else 1):
        turn_axes(turned, 1 / _variances(code, spreads, counts, counts), axes)
    return _assemble(axes, _variances(code, spreads, counts, counts))
