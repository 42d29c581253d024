"""What a probe's moves do to the E-step and to each unit's likelihood, on some rows.

A move of one component's parameters leaves alone the units that the component does not reach, and
one of a rater's the items that they did not rate. So a model with many of either costs far less
than a whole pass for each parameter.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.inference.local.probe import Probe
from emstep.inference.sample import problem_of
from emstep.models.mixture.model import MixtureModel, normalised
from emstep.models.raters.model import RaterModel
from emstep.models.rows import Rows
from emstep.trees import flatten

_OUT_OF_REACH = 1e-10  # A posterior probability.
_MOST_MARKS = 2**26  # Components times units.
_PIECE = 8192


def slope_changes(model: Any, probe: Probe, rows: Rows, workers: Workers) -> Array:
    """Return (p, p): how the E-step changes the gradient of Q along each coordinate."""
    changes = np.zeros((len(probe), len(probe)))
    for coordinates, some in _moved_rows(model, probe, rows, workers):
        changes[coordinates] += probe.slope_changes(problem_of(model, some, workers), coordinates)
    return changes


def _moved_rows(
    model: Any, probe: Probe, rows: Rows, workers: Workers
) -> Iterator[tuple[list[int], Rows]]:
    """Yield groups of coordinates, each with rows whose posteriors it may move."""
    if isinstance(model, MixtureModel):
        for piece in rows.pieces(_MOST_MARKS // model.k):
            marks = _reach(model, probe.params, piece, workers)
            is_sure = marks.sum(0) == 1
            is_many = is_sure.mean() > 0.25
            if is_many and probe.is_idle(problem_of(model, _some(piece, is_sure), workers)):
                marks[:, is_sure] = False
            for coordinates, is_reached in _by_reach(model, probe, marks):
                yield coordinates, _some(piece, is_reached)
    elif isinstance(model, RaterModel):
        raters, items = (rows.blocks[0][:, 0] - 1) // model.k, rows.to_rows(np.arange(rows.n_units))
        rated = pd.Series(items).groupby(raters).unique()
        owners = np.indices(probe.params[0]["confusion"].shape)[1]
        for moved, coordinates in _by_owner(probe, np.append(owners, [-1] * model.k)).items():
            if -1 in moved or len(moved) > 1:
                yield coordinates, rows
            elif min(moved) in rated:
                yield coordinates, rows.take(rated[min(moved)])
    elif not probe.is_idle(problem_of(model, rows, workers)):
        yield [*range(len(probe))], rows


def unit_scores(model: Any, probe: Probe, rows: Rows, workers: Workers) -> Iterator[Array]:
    """Yield the (units, p) gradients of the units' log-likelihoods, a piece at a time."""
    has_likelihoods = hasattr(model, "log_joint") or hasattr(model, "log_densities")
    for piece in rows.pieces(_PIECE):
        if has_likelihoods:
            yield _by_differences(model, probe, piece, workers)
        else:
            prepared, once = model.ready(probe.params), replace(piece, weights=None)
            each = (once.take(np.array([unit])) for unit in range(piece.n_units))
            yield np.array([probe.slopes(model.e_step(prepared, unit)[1]) for unit in each])


def log_likelihoods(model: Any, params: Any, rows: Rows) -> Array:
    """Return that of each unit."""
    if hasattr(model, "log_joint"):
        return normalised(model.log_joint(params, rows))[1]
    return np.asarray(model.log_densities(params, rows))


def _by_differences(model: Any, probe: Probe, rows: Rows, workers: Workers) -> Array:
    scores = np.zeros((len(probe), rows.n_units))
    groups = [([*range(len(probe))], np.ones(rows.n_units, bool))]
    if isinstance(model, MixtureModel):
        groups = [*_by_reach(model, probe, _reach(model, probe.params, rows, workers))]
    for coordinates, is_reached in groups:
        some = _some(rows, is_reached)
        here, *there = workers.map(
            lambda params, some=some: log_likelihoods(model, params, some),  # type: ignore[misc]
            [probe.params, *map(probe.moved, coordinates)],
        )
        scores[np.ix_(coordinates, is_reached)] = np.subtract(there, here)
    return np.asarray(scores.T / probe.shares)


def _reach(model: MixtureModel, params: Any, rows: Rows, workers: Workers) -> Array:
    """Mark for each component the units that may be its own: (k, units)."""
    marks = np.empty((model.k, rows.n_units), bool)

    def keep(units: slice, resp: Array, _: Array) -> None:
        marks[:, units] = resp > _OUT_OF_REACH

    model.posterior(params, rows, workers, keep)
    return marks


def _by_reach(model: MixtureModel, probe: Probe, marks: Array) -> Iterator[tuple[list[int], Array]]:
    """Yield the coordinates that move the same components, with the units that those reach."""
    is_anyones, widespread = np.asarray(marks.any(0)), []
    for components, coordinates in _by_owner(probe, _owners(model, probe.params)).items():
        is_reached = is_anyones if -1 in components else np.asarray(marks[[*components]].any(0))
        if is_reached.sum() > 0.7 * is_anyones.sum():  # Too few to leave out to be worth a copy.
            widespread += coordinates
        elif is_reached.any():
            yield coordinates, is_reached
    if widespread:
        yield widespread, is_anyones


def _by_owner(probe: Probe, owners: Array) -> dict[frozenset[int], list[int]]:
    """Group the coordinates by the owners of the flat entries that they move."""
    groups = defaultdict(list)
    for coordinate, entries in enumerate(probe.moves.places):
        groups[frozenset(owners[entries].tolist())].append(coordinate)
    return groups


def _owners(model: MixtureModel, params: Any) -> Array:
    """Return each flat entry's component, or -1 for membership, which bears on all of them."""
    owners = [
        {key: np.indices(value.shape)[0] + slot.first for key, value in own.items()}
        for slot, own in zip(model.slots, params, strict=True)
    ]
    if not model.has_weights:
        owners[-1] = {key: np.full(value.shape, -1) for key, value in params[-1].items()}
    return flatten(owners, params).astype(np.intp)


def _some(rows: Rows, marks: Array) -> Rows:
    return rows if marks.all() else rows.take(np.flatnonzero(marks))
