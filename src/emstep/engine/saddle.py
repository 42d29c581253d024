"""A test for the saddle that a symmetric start ends on, for a model whose parts are unknown."""

from dataclasses import replace

import numpy as np

from emstep.engine.run import Run
from emstep.errors import AscentError
from emstep.trees import flatten, unflatten

_NUDGE = 0.02
_STEPS = 100


def gain_from_breaking_ties(run: Run) -> float:
    """Return what a short run gains once the parameters that ended equal are moved apart."""
    problem, params = run.problem, run.point.params
    values = flatten(params, params)
    order = np.argsort(values)
    is_tied = np.isclose(values[order[1:]], values[order[:-1]], rtol=1e-9, atol=0)
    tied = order[1:][is_tied & (values[order[1:]] != 0)]
    if not len(tied):
        return 0.0
    values[tied] *= 1 - _NUDGE * np.random.default_rng(0).uniform(0.5, 1, len(tied))
    if not (point := problem.attempt(unflatten(values, params), params, settle=True)):
        return 0.0
    parted = Run(problem, point.params, replace(run.settings, max_iter=_STEPS, accelerate=True))
    try:
        parted.advance(run.settings.tol)
    except AscentError:  # The entries were equal by the model's design.
        return 0.0
    return parted.point.objective - run.point.objective
