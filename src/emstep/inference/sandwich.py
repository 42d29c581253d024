"""The covariance of a weighted total, from its spread over the units or a survey's clusters."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.inference.sample import Portion, Sample
from emstep.inference.survey import Survey
from emstep.models.rows import Rows


def spread(sample: Sample, terms: Callable[[Rows, Workers], Iterator[Array]]) -> Array:
    """Return a (p, p) matrix. `terms` gives the (units, p) terms of rows, a piece at a time."""
    survey = sample.survey

    def job(portion: Portion, workers: Workers) -> Any:
        pieces = terms(portion.rows, workers)
        if survey and survey.is_clustered:
            return _cluster_totals(pieces, portion, survey)
        return _moments(_draws(pieces, portion, survey), survey)

    sums = sample.total(job)
    if survey and survey.is_clustered:
        sums = _moments(iter([(sums, np.ones(len(sums)), survey.strata)]), survey)
    products, totals, sizes = sums
    if survey:
        return np.asarray(products - (totals.T / (survey.sizes - 1)) @ totals)
    return np.asarray((sizes * products - totals.T @ totals) / (sizes - 1))


def _draws(
    pieces: Iterator[Array], portion: Portion, survey: Survey | None
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the terms of independent draws, how often each was drawn, and their strata."""
    first, weights = 0, portion.rows.unit_weights()
    for terms in pieces:
        units = slice(first, first := first + len(terms))
        if survey and portion.clusters is not None:
            strata = survey.strata[portion.clusters[units]]
            yield terms * weights[units, None], np.ones(len(terms)), strata
        else:
            yield terms, weights[units], np.zeros(len(terms), np.intp)


def _moments(draws: Iterator[tuple[Array, Array, Array]], survey: Survey | None) -> tuple[Any, ...]:
    """Return the sum of the draws' products, their sums by stratum, and their number."""
    factors = survey.sizes / (survey.sizes - 1) if survey else np.ones(1)
    products, totals, count = 0, 0, 0
    for terms, repeats, strata in draws:
        roots = terms * np.sqrt(repeats * factors[strata])[:, None]
        products += roots.T @ roots
        totals += _added(terms, repeats, strata, len(factors))  # type: ignore[assignment]
        count += repeats.sum()
    return products, totals, count


def _cluster_totals(pieces: Iterator[Array], portion: Portion, survey: Survey) -> Array:
    assert portion.clusters is not None
    first, weights, totals = 0, portion.rows.unit_weights(), np.empty(0)
    for terms in pieces:
        if not first:
            totals = np.zeros((len(survey.strata), terms.shape[1]))
        units = slice(first, first := first + len(terms))
        seen, places = np.unique(portion.clusters[units], return_inverse=True)
        totals[seen] += _added(terms, weights[units], places, len(seen))
    return totals


def _added(terms: Array, weights: Array, groups: Array, n_groups: int) -> Array:
    """Return the weighted sum of the terms in each group."""
    places = groups, np.arange(len(groups))
    members = scipy.sparse.csr_array((weights, places), (n_groups, len(groups)))
    return np.asarray(members @ terms)
