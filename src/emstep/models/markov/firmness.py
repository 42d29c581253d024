"""Whether an optimum can have no rival, which would give up one state to have another."""

import numpy as np

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.models.composite import AllParams
from emstep.models.markov.sequences import bounds_of
from emstep.models.markov.starts import MarkovProposer
from emstep.models.markov.states import States
from emstep.models.mixture.model import normalised
from emstep.models.mixture.trades import shortfall

_PURE = 0.85  # The least share of a state's steps that are its alone.
_FIRM = 11  # In 600 simulated searches, no optimum but the best had a ratio over 4.
_BANDS = 16


def is_firm(proposer: MarkovProposer, params: AllParams) -> bool:
    """Say whether the cheapest merger of two states loses far more than a further one could gain.

    That may take badly fitted steps, or half of a state, or what the past still says of a step.
    """
    steps, cloud, rng = proposer.model, proposer.cloud, np.random.default_rng(0)
    resp, scores = normalised(steps.log_joint(params, proposer.rows))
    if cloud.n <= 2 * _BANDS or not (np.vecdot(resp, resp) > _PURE * resp.sum(1)).all():
        return False
    bar = (scores.sum() - _best_merged(proposer, params, resp)) / _FIRM
    if not (gain := steps.markov.n_parameters / steps.k + shortfall(scores, cloud.weights)) < bar:
        return False
    now = States(steps.markov, params, steps.sequences, Workers(1)).filtered().T
    news = now - params[-1]["transition"].T @ np.roll(now, 1, 1)
    news[:, bounds_of(steps.sequences)[:-1]] = 0
    offsets = _within(cloud.points, resp, now)
    gain += _foreseeable(np.vstack([news, offsets, _within(abs(offsets), now, now)]))
    return gain < bar and all(
        gain + cloud.take(units).bisection(own[units], rng)[0] < bar
        for own in resp
        if len(units := np.flatnonzero(own > 0.01)) > 3
    )


def _within(values: Array, resp: Array, now: Array) -> Array:
    """Take off the states' means. Weighted by filtered chances, they leave no trace of the past."""
    return np.asarray(values - (values @ resp.T / resp.sum(1)) @ now)


def _foreseeable(series: Array) -> float:
    """Return what linear forecasts of each row gain beyond chance, by its spectrum's unevenness."""
    power = np.square(abs(np.fft.rfft(series)))
    width = (power.shape[1] - 1) // _BANDS
    bands = power[:, 1 : 1 + width * _BANDS].reshape(-1, _BANDS, width).mean(2) + 1e-100
    gains = series.shape[1] * (np.log(bands.mean(1)) - np.log(bands).mean(1))
    return float(np.maximum(gains - _BANDS, 0).sum() / 2)


def _best_merged(proposer: MarkovProposer, params: AllParams, resp: Array) -> float:
    """Return the highest L after a state is joined to the one that fits its steps next best."""
    steps, best = proposer.model, -np.inf
    fits = resp @ np.maximum(steps.log_densities(params), -1e6).T
    np.fill_diagonal(fits, -np.inf)
    fewer = steps.resized(steps.k - 1)
    for a, b in {(min(pair), max(pair)) for pair in enumerate(fits.argmax(1))}:
        merged = np.delete(resp, b, 0)
        merged[a] += resp[b]
        start = fewer.fitted_in_order(merged, proposer.rows, fewer.neutral(proposer.pooled))
        if not (start and (found := fewer.markov.e_step(start, steps.sequences))):
            return np.inf
        best = max(best, found[0])
    return best
