"""By how much a survey's design inflates the variance of a fit (Rao and Scott)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.inference.differences import log_likelihoods
from emstep.inference.sample import Portion, Sample, problem_of
from emstep.inference.sandwich import spread
from emstep.models.rows import Rows

_DIRECTIONS = 32
_SHAKE = 1e-3  # Of a unit's weight. It moves the fit by as many standard errors.
_PIECE = 8192


def design_effect(sample: Sample, params: Any) -> float:
    """Return the mean ratio of the score's variance to that under simple random sampling.

    The mean is over all directions, or over a random few for a model with many parameters. They
    come from M-steps on shaken weights, and so obey whatever constraints the model has.
    """
    model = sample.model

    def shaken(portion: Portion, workers: Workers) -> list[Any]:
        rng, weights = np.random.default_rng(0), portion.rows.unit_weights()
        each = (
            replace(portion.rows, weights=weights * (1 + size * rng.normal(size=len(weights))))
            for size in [0] + [_SHAKE] * _DIRECTIONS
        )
        return [problem_of(model, rows, workers).evaluate(params).stats for rows in each]

    ends = [model.ready(model.m_step(stats, params)) for stats in sample.total(shaken)]

    def scores(rows: Rows, _: Workers) -> Iterator[Array]:
        for piece in rows.pieces(_PIECE):
            values = np.array([log_likelihoods(model, end, piece) for end in ends])
            yield (values[1:] - values[0]).T

    sizes, axes = np.linalg.eigh(spread(replace(sample, survey=None), scores))
    kept = sizes > 1e-6 * sizes.max()
    effects = np.vecdot(axes.T @ spread(sample, scores), axes.T)[kept] / sizes[kept]
    return float(effects.mean()) if kept.any() else 1.0
