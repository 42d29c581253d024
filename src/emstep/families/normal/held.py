"""Conditional M-steps for normal components with some entries fixed. NaN marks a free entry."""

import numpy as np

from emstep.arrays import Array
from emstep.families.normal.density import factorise, q_terms


def best_mean(mean: Array, covariance: Array, fixed: Array) -> Array:
    """Return the mean that maximises Q at this covariance, given the unconstrained `mean`."""
    best = np.where(np.isnan(fixed), mean, fixed)
    for j, held in enumerate(~np.isnan(fixed)):
        if covariance.ndim == 3 and held.any():
            slopes = np.linalg.solve(covariance[j][np.ix_(held, held)], covariance[j][held])
            best[j, ~held] += ((fixed[j] - mean[j])[held] @ slopes)[~held]
    return best


def better_covariance(target: Array, current: Array, fixed: Array) -> Array:
    """Raise Q from `current` by a Fisher scoring step in the free entries of one (d, d) matrix."""
    a, b = np.nonzero(np.triu(np.isnan(fixed)))
    if len(a) == len(fixed) * (len(fixed) + 1) // 2:
        return target
    precision = np.linalg.inv(current)
    score = (precision @ (target - current) @ precision)[a, b]
    information = precision[a][:, a] * precision[b][:, b] + precision[a][:, b] * precision[b][:, a]
    step = np.zeros(current.shape)
    step[a, b] = np.linalg.solve(information, score)
    for length in 0.5 ** np.arange(30):
        trial = current + length * (step + step.T)
        before, after = q_terms(np.array([current, trial]), np.array([target] * 2), np.ones(2))
        if after >= before > -np.inf:
            return np.asarray(trial)
    return current


def completed(stack: Array, fixed: Array) -> Array | None:
    """Put the fixed entries into covariances, and bend the free ones until they are valid."""
    free = np.isnan(fixed)
    stack = np.where(free, stack, fixed)
    if stack.ndim == 2:
        return stack
    bend = np.where(free, np.where(np.eye(stack.shape[1]), 1.5, 0.5), 1.0)
    for j in range(len(stack)):
        for _ in range(60):
            if factorise(stack[j : j + 1]):
                break
            stack[j] *= bend[j]
    return stack if factorise(stack) else None
