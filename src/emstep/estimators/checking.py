"""`check_model`: test the two steps of a user's model or family."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from emstep.engine.problem import Meter, Problem
from emstep.errors import FitWarning
from emstep.executors.threads import InMemory, Workers
from emstep.inference.check.steps import check_steps
from emstep.inference.own import as_floats


def check_model(
    model: Any,
    data: Any = None,
    start: Any = None,
    *,
    chunks: Sequence[Any] | None = None,
    **arguments: Any,
) -> None:
    """Test a model's E-step and M-step, and return only if they are right.

    Args:
        model: A model for [`em`][emstep.em], or an estimator, which is left as it is.
        data: As for `em`, or for the estimator's `fit`.
        start: As for `em`. An estimator needs none.
        chunks: In place of `data`, as for `em`.
        **arguments: Further arguments of the estimator's `fit`.

    Raises:
        AscentError: A test failed. The message names the faulty step.
    """
    if hasattr(model, "_observations"):
        model, chunks, start = _first_step(model, data, start, arguments)
    elif arguments:
        raise TypeError(f"check_model got an unexpected argument {next(iter(arguments))!r}.")
    elif start is None or (chunks is not None and (data is not None or not len(chunks))):
        raise ValueError("Give a start, and either data or at least one chunk.")
    with Workers(1) as workers, np.errstate(all="ignore"):
        executor = InMemory([data] if chunks is None else chunks, workers)
        check_steps(Problem(model, executor, Meter()), as_floats(start))


def _first_step(estimator: Any, data: Any, start: Any, arguments: dict[str, Any]) -> Any:
    """Return an estimator's model, its chunks, and parameters far from a maximum."""
    # A user's own model needs no scikit-learn.
    from sklearn.base import clone

    if data is None:
        evidence = estimator._evidence(None, arguments)
        data, arguments = evidence.X, evidence.arguments
    early = clone(estimator).set_params(n_init=1, max_iter=0, verbose=0)
    if start is not None:
        early.set_params(start=start)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        early.fit(data, **arguments)
    rows = early._observations(data, **arguments)
    return early._model, early._model.chunks(rows), early._outcome.params
