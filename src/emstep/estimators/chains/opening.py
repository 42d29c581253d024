"""How a fitted chain opens: as estimated on the fit's own data, and more freely on any other.

A model keeps no rows, so it knows its own data by the size and the likelihood.
"""

import copy
import functools
import math
from typing import Any, cast

import numpy as np

from emstep.arrays import Array
from emstep.data.sources import open_source
from emstep.estimators.chains.fit import MarkovFit
from emstep.estimators.inputs.batchwise import Method
from emstep.executors.threads import Workers
from emstep.models.markov.states import States
from emstep.models.rows import Rows


def raised_opening(fit: MarkovFit) -> Array | None:
    """Return the chances of a new sequence's first state, or None if they are the estimates."""
    slot, initial = fit._fitted().slots[-2], fit._outcome.params[-2]["initial"]
    if slot.prior is not None or not fit._outcome.steps:
        return None
    raised = np.maximum(initial, fit.occupancy_ * (initial > 0) / fit.n_sequences_)
    if "initial" in slot.fixed:
        raised = np.where(np.isnan(slot.fixed["initial"]), raised, initial)
    if (total := raised.sum()) < initial.sum() + 1e-12:
        return None
    return np.asarray(slot.part.hold({"initial": raised / total}, slot.fixed)["initial"])


def states_of(fit: MarkovFit, rows: Rows, workers: Workers) -> States:
    model, params, opening = fit._model, fit._outcome.params, raised_opening(fit)
    if opening is not None and (rows.n_rows, rows.n_units) == (fit.n_rows_, fit.n_sequences_):
        found = States(model, params, rows, workers).log_likelihood()
        opening = None if _is_same(found, fit._outcome.log_likelihood) else opening
    if opening is not None:
        params = [*params[:-2], {"initial": opening}, params[-1]]
    return States(model, params, rows, workers)


def knowing_its_data(method: Method) -> Method:
    """Look for the fit's data in a large source, of which `states_of` sees only one batch."""

    @functools.wraps(method)
    def wrapped(fit: MarkovFit, X: Any, **arguments: Any) -> Any:
        source = open_source(X)
        is_open = source and source.is_large and raised_opening(fit) is not None
        if source and is_open and source.n_rows == fit.n_rows_:
            estimated = copy.copy(fit)
            estimated.occupancy_ = 0 * fit.occupancy_  # So that no opening is raised.
            if _is_same(estimated._log_likelihood(source, **arguments)[0], fit.log_likelihood_):
                fit = estimated
        return method(fit, source or X, **arguments)

    return cast(Method, wrapped)


def _is_same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)
