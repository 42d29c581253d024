"""The straight lines along which parameters may move, and how far.

Parameters are one flat vector here. A built-in part declares its constraints, and those of a
user's own model are found from its parameters.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.families.spaces import Domain
from emstep.inference.local.lines import Lines
from emstep.models.composite import Slot
from emstep.trees import flatten, tree_map, unflatten

_EXACT = 1e-9
_MOST_SCATTERED = 12  # Among this few entries, every subset is tried as a simplex.


def positions(params: Any) -> Any:
    """Return `params` with each float replaced by its place in the flat vector."""
    return unflatten(np.arange(len(flatten(params, params)), dtype=np.float64), params)


def bounds_of(domain: Domain, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the least and the greatest value of each entry of an array."""
    is_signed = np.full(shape, domain is Domain.REAL)
    if domain is Domain.COVARIANCE and len(shape) == 3:
        is_signed |= ~np.eye(shape[1], dtype=bool)
    high = 1.0 if domain in (Domain.PROBABILITY, Domain.SIMPLEX) else np.inf
    return np.where(is_signed, -np.inf, 0.0), np.full(shape, high)


def declared_bounds(slot: Slot, params: Params) -> tuple[Array, Array]:
    pairs = {key: bounds_of(slot.part.spaces[key].domain, params[key].shape) for key in params}
    low, high = (flatten({key: pairs[key][end] for key in pairs}, params) for end in (0, 1))
    return low, high


def flat_projection(project: Callable[[Any], Any], like: Any) -> Callable[[Array], Array | None]:
    def flat(values: Array) -> Array | None:
        near = project(unflatten(values.copy(), like))
        return None if near is None else flatten(near, like)

    return flat


def projection_of(slot: Slot, params: Params) -> Callable[[Array], Array | None]:
    return flat_projection(lambda trial: slot.part.project(trial, params, slot.fixed), params)


def declared_axes(slot: Slot, params: Params) -> Lines:
    """Follow a part's spaces and ties. Any further structure is left to its `project`."""
    centre, names = flatten(params, params), _tied(slot, params, _declared_names(slot, params))
    pivots = np.full(len(centre), -1)  # By name, the entry that keeps its simplex's sum at 1.
    for key, places in positions(params).items():
        if slot.part.spaces[key].domain is Domain.SIMPLEX:
            for group in names[places.astype(np.intp).reshape(-1, places.shape[-1])]:
                if len(free := group[group >= 0]):
                    pivots[free] = free[centre[free].argmax()]  # The farthest from a bound.
    axes = Lines(len(centre))
    for name in np.unique(names[names >= 0]):
        if pivots[name] != name:
            axes.append(1.0 * (names == name) - (pivots[name] >= 0) * (names == pivots[name]))
    return axes


def _declared_names(slot: Slot, params: Params) -> Array:
    """Return for each entry the first of those that move with it, or -1 if it does not move."""
    names = {}
    for key, places in positions(params).items():
        space, is_free = slot.part.spaces[key], np.ones(places.shape, bool)
        if places.shape[1:] == space.shape:  # If not, only a diagonal is stored.
            is_free = space.free(slot.k, None)
            is_free = np.where(space.shared, is_free[0], is_free)
        if key in slot.fixed:
            is_free &= np.isnan(slot.fixed[key])
        own = np.where(space.shared, places[:1], places)
        if space.domain is Domain.COVARIANCE and places.ndim == 3:
            own = np.minimum(own, own.mT)
        names[key] = np.where(is_free, own, -1)
    return flatten(names, params).astype(np.intp)


def _tied(slot: Slot, params: Params, names: Array) -> Array:
    """Give one name to entries that `project` keeps equal, as in a tied covariance."""
    centre, scales = flatten(params, params), flatten(slot.part.scales(params), params)
    nudge = np.where(names < 0, 0, 1e-9 * scales[names] * np.cos(names))
    up, down = map(projection_of(slot, params), (centre + nudge, centre - nudge))
    if up is None or down is None:
        return names
    # Entries that a bound holds may be equal too, but they do not move both ways.
    is_steered = ((up - centre) * (down - centre) < 0) & (up != centre + nudge)
    moving = np.flatnonzero((names >= 0) & is_steered[names])
    marks = np.column_stack([centre, up, down])[names[moving]]
    _, firsts, groups = np.unique(marks, return_index=True, return_inverse=True, axis=0)
    tied = names.copy()
    tied[moving] = names[moving[firsts[groups.ravel()]]]
    return tied


def found_bounds(centre: Array, height: Callable[[Array], float]) -> tuple[Array, Array]:
    """Take 0 and 1 for bounds of the entries at which `height` is not finite just beyond them."""

    def ends_at(entry: int, beyond: float) -> bool:
        trial = centre.copy()
        trial[entry] = beyond
        return not np.isfinite(height(trial))

    low, high = np.full(len(centre), -np.inf), np.full(len(centre), np.inf)
    for entry, value in enumerate(centre):
        if value >= 0 and ends_at(entry, -1e-6 * max(value, 1e-3)):
            low[entry] = 0
        if 0 <= value <= 1 and ends_at(entry, 1 + 1e-6):
            high[entry] = 1
    return low, high


def found_axes(params: Any, is_peak_along: Callable[[Array], bool]) -> Lines:
    """Keep the symmetric matrices, equal entries and sums of 1 that `params` show.

    The last two can be chance. They are, if the objective peaks along a line that breaks them.
    """
    centre, leaves = flatten(params, params), _leaves(positions(params))
    axes = np.eye(len(centre))  # A column for each line.
    for places in leaves:
        if _is_symmetric(centre[places]):
            for a, b in zip(places.ravel(), places.mT.ravel(), strict=True):
                _keep_level(axes, axes[a] - axes[b], centre)
    order = np.argsort(centre)
    for a, b in pairwise(order):
        is_tied = centre[a] != 0 and abs(centre[a] - centre[b]) <= 1e-14 * abs(centre[a])
        if is_tied and (row := axes[a] - axes[b]).any():
            line = axes[:, abs(axes[a]).argmax()]
            if not is_peak_along(line):
                _keep_level(axes, row, centre)
    for group in _simplices(centre, leaves):
        if not is_peak_along(np.bincount(group, centre[group], len(centre))):
            _keep_level(axes, axes[group].sum(0), centre)
    return Lines(len(centre), axes.T[axes.any(0)])


def _keep_level(axes: Array, changes: Array, centre: Array) -> None:
    """Spend one axis to undo the `changes` that the others make in something. Its column empties.

    That axis is the one at the largest value, which is the farthest from a bound at 0.
    """
    if len(moving := np.flatnonzero(changes)):
        spent = moving[(abs(centre) @ (axes[:, moving] > 0)).argmax()]
        axes[:, moving] -= np.outer(axes[:, spent], changes[moving] / changes[spent])


def _leaves(places: Any) -> list[Array]:
    leaves: list[Array] = []
    tree_map(lambda leaf: leaves.append(np.asarray(leaf)), places)
    return [leaf.astype(np.intp) for leaf in leaves if leaf.dtype.kind == "f" and leaf.ndim > 1]


def _is_symmetric(values: Array) -> bool:
    if values.shape[-1] != values.shape[-2] or np.allclose(values.sum(-1), 1, 0, _EXACT):
        return False
    roots = np.sqrt(abs(values.diagonal(0, -1, -2)))
    sizes = roots[..., None] * roots[..., None, :]
    return bool((abs(values - values.mT) <= _EXACT * sizes).all())


def _simplices(centre: Array, leaves: list[Array]) -> Iterator[Array]:
    """Yield groups that sum to 1: along an array's axis, side by side, or scattered."""
    is_open = (centre >= 0) & (centre <= 1 + _EXACT)
    for group in _candidates(centre, leaves, is_open):
        if len(group) > 1 and is_open[group].all() and abs(centre[group].sum() - 1) < _EXACT:
            is_open[group] = False
            yield group


def _candidates(centre: Array, leaves: list[Array], is_open: Array) -> Iterator[Array]:
    for places in leaves:
        for axis in reversed(range(places.ndim)):
            if np.allclose(centre[places].sum(axis), 1, 0, _EXACT):
                yield from np.moveaxis(places, axis, -1).reshape(-1, places.shape[axis])
    for first in range(len(centre)):
        totals = np.cumsum(np.where(is_open[first:], centre[first:], 2))
        yield first + np.flatnonzero(totals < 1 + _EXACT)
    if len(rest := np.flatnonzero(is_open & (centre > _EXACT))) <= _MOST_SCATTERED:
        subsets = (np.arange(2 ** len(rest))[:, None] >> np.arange(len(rest))) & 1
        for subset in subsets[abs(subsets @ centre[rest] - 1) < _EXACT]:
            yield rest[subset == 1]
