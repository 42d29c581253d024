"""`em`: the engine for a model that a user wrote."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter, Model, Problem
from emstep.engine.race import Race
from emstep.engine.run import Settings, Status
from emstep.engine.saddle import gain_from_breaking_ties
from emstep.errors import warn
from emstep.executors.choice import executor_for, is_on_dask
from emstep.executors.threads import Workers
from emstep.inference.own import as_floats, entry_names, opaque_kinds
from emstep.trees import flatten, tree_map, unflatten

if TYPE_CHECKING:
    import pandas as pd

    from emstep.arrays import Array
    from emstep.inference.identifiability import Identifiability


@dataclass(repr=False, eq=False)
class Fit:
    """The result of [`em`][emstep.em]. Its pickle holds neither the model nor the data.

    Attributes:
        params: The estimates, in the form that the M-step gives them.
        log_likelihood: That of `params`, without any prior.
        status: "converged", "max_iter" or "degenerate".
        n_passes: The number of E-steps over the data, all starts included.
    """

    params: Any
    log_likelihood: float
    status: Status
    n_passes: int
    _outcome: Outcome
    _source: tuple[Model, Sequence[Any], int | None] | None  # The model, the chunks and n_jobs.

    @property
    def trace(self) -> "pd.DataFrame":
        """One row for each step: `kind`, `log_likelihood`, `objective`, and ΔL, ΔQ and ΔH."""
        return self._outcome.trace

    def std_errors(self) -> Any:
        """Return standard errors from the observed information, in the shape of `params`.

        A parameter that is fixed, on a boundary or not identified gets NaN.
        """
        blank = tree_map(lambda leaf: leaf if len(flatten(leaf, leaf)) else None, self.params)
        errors = unflatten(self._uncertainty[0].copy(), blank)
        return tree_map(lambda leaf: float(leaf) if isinstance(leaf, np.floating) else leaf, errors)

    def identifiability(self) -> "Identifiability":
        """Return the rank of the information, and what the data leaves free."""
        return self._uncertainty[1]

    @cached_property
    def _uncertainty(self) -> "tuple[Array, Identifiability]":
        # These bring SciPy in, which a fit does not need.
        from emstep.inference.identifiability import Identifiability
        from emstep.inference.information import Information
        from emstep.inference.limits import require_measurable
        from emstep.inference.local.summit import Summit

        if not self._source:
            raise ValueError("A pickled Fit has no data. Call std_errors() before pickling it.")
        model, chunks, n_jobs = self._source
        require_measurable(model, self.params)
        with Workers(n_jobs) as workers:
            problem = Problem(model, executor_for(chunks, workers), Meter())
            summit = Summit.above(problem, self.params, self.log_likelihood)
            information = Information(summit, lambda params: flatten(params, self.params))
            names, has_prior = entry_names(model, self.params), hasattr(model, "log_prior")
            verdict = Identifiability.of(information, names, summit.n_lines, has_prior=has_prior)
        if summit.complaint:
            warn(summit.complaint)
        return information.errors, verdict

    def __getstate__(self) -> dict[str, Any]:
        """Leave the user's rows out of a pickle."""
        return vars(self) | {"_source": None}

    def __repr__(self) -> str:
        return (
            f"Fit(params={self.params!r}, log_likelihood={self.log_likelihood:.6f}, "
            f"status='{self.status}', n_passes={self.n_passes})"
        )


def em(
    model: Model,
    data: Any = None,
    start: Any = None,
    *,
    starts: Sequence[Any] | None = None,
    chunks: Sequence[Any] | None = None,
    accelerate: bool = True,
    tol: float = Settings.tol,
    max_iter: int = Settings.max_iter,
    verify: bool = False,
    n_jobs: int | None = None,
) -> Fit:
    """Maximise a likelihood by EM, checking the proof of ascent on every plain step.

    Args:
        model: Has `e_step(params, data)` and `m_step(stats, params)`.
        data: Passed to `e_step` as it is; a Dask collection, a partition at a time.
        start: A float, an array, a Series or a DataFrame, or a tuple, list, dict, dataclass or
            `SimpleNamespace` of them.
        starts: In place of `start`, several; the best result is returned.
        chunks: In place of `data`, parts of it whose statistics add up. Threads share them,
            or Dask if they are delayed objects or futures.
        accelerate: Whether to try jumps between the plain steps.
        tol: Stop within this estimated distance of the limit, in total log-likelihood.
        max_iter: The most steps of one run.
        verify: Measure ΔH by the model's `delta_h`, and test that ΔL = ΔQ − ΔH.
        n_jobs: Threads for the chunks; by default one for each core.

    Returns:
        The best run's estimates, and how it went.

    Raises:
        AscentError: A plain step broke the proof.
    """
    if (start is None) == (starts is None):
        raise ValueError("Give either start or starts.")
    if chunks is not None and (data is not None or not len(chunks)):
        raise ValueError("Give either data or at least one chunk.")
    if verify and not hasattr(model, "delta_h"):
        raise ValueError("verify=True needs the model to have a delta_h(old, new, data) method.")
    settings, meter = Settings(tol, max_iter, accelerate, verify), Meter()
    if chunks is None:
        chunks = data if is_on_dask(data) else [data]
    with Workers(n_jobs) as workers:
        problem = Problem(model, executor_for(chunks, workers), meter)
        race = Race(problem, settings, tol)
        for given in [start] if starts is None else starts:
            params = as_floats(given)
            race.enter(problem.model.project(params, params) if problem.can_project else params)
        race.polish(tol)
        is_at_rest = race.optima and race.best.run.distance < tol and not race.best.flaw
        gain = gain_from_breaking_ties(race.best.run) if is_at_rest else 0.0
    if not race.optima:
        raise ValueError("The log-likelihood at the start is not finite.")
    outcome = replace(Outcome.of(race.best.run, race, tol), stats=None)
    if gain > max(10 * tol, 0.01):
        flaw = (
            "some parameters are equal, as the start left them. This is no maximum: parting them "
            f"gains {gain:.4g} in log-likelihood"
        )
        outcome = replace(outcome, status=Status.DEGENERATE, flaw=flaw)
    if accelerate and (kinds := opaque_kinds(outcome.params)):
        warn(
            f"Acceleration and standard errors cannot see numbers inside {' or '.join(kinds)}. "
            "Hold the parameters in a dict or a dataclass."
        )
    if outcome.complaint:
        warn(outcome.complaint)
    passes, source = math.ceil(meter.passes), (model, chunks, n_jobs)
    return Fit(outcome.params, outcome.log_likelihood, outcome.status, passes, outcome, source)
