"""The covariance of the score, from its spread over the units or a survey's clusters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.inference.sampling import Survey
from emstep.inference.summit import Summit
from emstep.models.mixture import normalised
from emstep.models.rows import Rows

_PIECE = 8192


def score_spread(summit: Summit, rows: Rows, survey: Survey | None, workers: Workers) -> Array:
    """Return a (p, p) matrix in the summit's coordinates."""
    return spread(unit_scores(summit, rows, workers), rows, survey)


def spread(pieces: Iterator[Array], rows: Rows, survey: Survey | None) -> Array:
    """Return the covariance of a weighted total, from its (units, p) terms a piece at a time."""
    sizes = survey.sizes if survey else np.array([rows.total])
    factors = sizes / (sizes - 1)
    products: Any = 0
    sums: Any = 0
    for scores, repeats, strata in _draws(pieces, rows, survey):
        products += (scores.T * repeats * factors[strata]) @ scores
        sums += _added(scores, repeats, strata, len(sizes))
    return np.asarray(products - (sums.T * factors / sizes) @ sums)


def _draws(
    pieces: Iterator[Array], rows: Rows, survey: Survey | None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the scores of independent draws, how often each was drawn, and their strata."""
    totals: Any = 0
    first, weights = 0, rows.unit_weights()
    is_clustered = survey and np.bincount(survey.clusters).max() > 1
    for scores in pieces:
        units = slice(first, first := first + len(scores))
        if not survey:
            yield scores, weights[units], np.zeros(len(scores), np.intp)
        elif not is_clustered:
            strata = survey.strata[survey.clusters[units]]
            yield scores * weights[units, None], np.ones(len(scores)), strata
        else:
            totals += _added(scores, weights[units], survey.clusters[units], len(survey.strata))
    if survey and is_clustered:
        yield totals, np.ones(len(totals)), survey.strata


def _added(scores: Array, weights: Array, groups: Array, n_groups: int) -> Array:
    """Return the weighted sum of the scores in each group."""
    members = csr_array((weights, (groups, np.arange(len(groups)))), (n_groups, len(groups)))
    return np.asarray(members @ scores)


def unit_scores(summit: Summit, rows: Rows, workers: Workers) -> Iterator[Array]:
    """Yield the (units, p) gradients of the units' log-likelihoods, a piece at a time."""
    model, params = summit.problem.model, summit.point.params
    if not hasattr(model, "log_joint") and not hasattr(model, "log_densities"):
        prepared, once = model.ready(params), replace(rows, weights=None)
        each = (once.take(np.array([unit])) for unit in range(rows.n_units))
        scores = np.array([summit.slopes(params, model.e_step(prepared, u)[1]) for u in each])
        yield scores - rows.unit_weights() @ scores / rows.total  # Each holds any prior's slope.
        return
    ahead = [model.ready(there) for there, _ in summit.ahead]
    shares = np.array([share for _, share in summit.ahead])
    for piece in rows.pieces(_PIECE):
        here, *there = workers.map(partial(_log_likelihoods, model, piece), [params, *ahead])
        yield (np.reshape(there, (len(ahead), piece.n_units)) - here).T / shares


def _log_likelihoods(model: Any, rows: Rows, params: Any) -> Array:
    if hasattr(model, "log_joint"):
        return normalised(model.log_joint(params, rows))[1]
    return np.asarray(model.log_densities(params, rows))
