"""How far to trust a fit."""

import warnings
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import clone

from emstep.arrays import Array
from emstep.errors import AscentError, DataError, FitWarning
from emstep.executors.threads import Workers
from emstep.inference.bootstrap import problem_of, replicates
from emstep.inference.identifiability import Identifiability
from emstep.inference.information import Information
from emstep.inference.listing import Listing
from emstep.inference.sampling import Survey
from emstep.inference.sandwich import score_spread
from emstep.inference.summit import Summit
from emstep.models.rows import Rows

_METHODS = ("observed", "sandwich", "bootstrap")
_MOST_PARAMETERS = 5000
_CHEAP_PARAMETERS = 120
_CHEAP_WORK = 1e9  # Rows times parameters times passes.


class Uncertainty:
    """The methods on uncertainty that every estimator has.

    What they work out is kept, as plain values, in `_estimates_` and `_identifiability_`.
    """

    def estimates(
        self: Any,
        data: Any = None,
        *,
        method: str | None = None,
        level: float = 0.95,
        n_boot: int = 200,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Return each parameter with its standard error and an interval inside its range.

        The `note` of one that has neither says why: "fixed", "boundary" or "not identified".

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            method: "observed" information; "sandwich", which holds if the model is wrong and is
                the default for a survey; or "bootstrap".
            level: The intervals' confidence.
            n_boot: The number of the bootstrap's refits.
            **arguments: With `data`, those arguments of `fit` that were arrays.
        """
        self._fitted()
        method = self._checked(method, level, n_boot)
        key = f"{method} {float(level)!r}" + f" {n_boot}" * (method == "bootstrap")
        if data is not None or arguments or key not in vars(self).get("_estimates_", ()):
            table = self._estimate(*self._data(data, arguments), method, level, n_boot)
            self._estimates_ = vars(self).get("_estimates_", {}) | {key: table}
        return pd.DataFrame(self._estimates_[key])

    def identifiability(self: Any, data: Any = None, **arguments: Any) -> Identifiability:
        """Return the rank of the information, and what the data leaves free. Print it to read it.

        `data` and `arguments` are as for `estimates`.
        """
        self._fitted()
        if data is not None or arguments or "_identifiability_" not in vars(self):
            X, arguments = self._data(data, arguments)
            with Workers(self.n_jobs) as workers:
                self._information(self._observations(X, **arguments), workers)
        verdict: Identifiability = self._identifiability_
        return verdict

    def _identifiability_if_cheap(self: Any) -> Identifiability | None:
        """Return it if it is known, or if a converged fit's data is at hand and the work small."""
        p = self._fitted().n_parameters
        passes = 2 * p + 100 + 5 * len(self._outcome.steps)  # A slow fit is slow to polish.
        is_cheap = p <= _CHEAP_PARAMETERS and self.n_rows_ * p * passes <= _CHEAP_WORK
        is_possible = self._training and self.status_ == "converged"
        if is_cheap and is_possible and "_estimates_" not in vars(self):
            gone = suppress(AscentError, OSError, ValueError)  # The data may have changed since.
            with gone, warnings.catch_warnings(action="ignore", category=FitWarning):
                self.estimates()  # The same information matrix gives the standard errors.
        verdict: Identifiability | None = vars(self).get("_identifiability_")
        return verdict

    def _first_step(self: Any, data: Any, start: Any, arguments: dict[str, Any]) -> Any:
        """Return the model, its chunks and parameters far from a maximum, for `check_model`."""
        if data is None:
            self._fitted()
            data, arguments = self._data(data, arguments)
        early = clone(self).set_params(n_init=1, max_iter=0, verbose=0)
        if start is not None:
            early.set_params(start=start)
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            early.fit(data, **arguments)
        rows = early._observations(data, **arguments)
        return early._model, early._model.chunks(rows), early._outcome.params

    def _checked(self: Any, method: str | None, level: float, n_boot: int) -> str:
        if method is not None and method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}.")
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, not {level!r}.")
        if not (isinstance(n_boot, Integral) and n_boot >= 2):
            raise ValueError(f"n_boot must be a whole number from 2, not {n_boot!r}.")
        if method == "observed" and "survey_weight" in self._arguments:
            raise ValueError(
                "Under survey weights the likelihood is not that of the sample, so its curvature "
                "gives no standard errors. Use method='sandwich' or 'bootstrap'."
            )
        return method or ("sandwich" if getattr(self, "_is_survey", False) else "observed")

    def _data(self: Any, data: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the data of the fit and its arguments, from what is given and what was kept."""
        if data is None and not self._training:
            raise ValueError(
                "A loaded or unpickled model holds none of its rows. Pass the data of the fit."
            )
        X, kept = self._training or (None, self._arguments)
        arguments = {name: kept[name] for name in self._arguments} | arguments
        given = {name for name, value in arguments.items() if value is not None}
        for name in sorted(given ^ set(self._arguments)):
            advice = "was not given it" if name in given else "was given it as an array: pass that"
            raise ValueError(f"The argument {name} must be as in the fit, which {advice}.")
        return X if data is None else data, arguments

    def _information(self: Any, rows: Rows, workers: Workers) -> tuple[Listing, Information]:
        model, outcome = self._model, self._outcome
        if model.n_parameters > _MOST_PARAMETERS:
            raise ValueError(
                f"The model has {model.n_parameters:,} parameters. Its information is a full "
                f"matrix, which is worked out for at most {_MOST_PARAMETERS:,}."
            )
        problem = problem_of(model, rows.without_repeats(), workers)
        with np.errstate(under="ignore"):
            summit = Summit.above(problem, outcome.params, outcome.log_likelihood)
            listing = Listing(model, outcome.params, rows)
            information = Information(summit, listing.values)
        rotations = sum(
            slot.part.n_redundant(slot.k, slot.fixed)
            for slot in model.slots
            if hasattr(slot.part, "n_redundant")
        )
        has_prior = any(slot.prior is not None for slot in model.slots)
        self._identifiability_ = Identifiability.of(
            information, listing.names, self.n_parameters_, rotations, has_prior
        )
        if summit.complaint:
            warnings.warn(summit.complaint, FitWarning, stacklevel=4)
        return listing, information

    def _estimate(
        self: Any, X: Any, arguments: dict[str, Any], method: str, level: float, n_boot: int
    ) -> dict[str, Any]:
        rows = self._observations(X, **arguments)
        survey = None if method == "observed" else self._survey(X, arguments, rows)
        rows = rows if survey else rows.without_repeats()
        tails, limits = np.array([1 - level, 1 + level]) / 2, None
        with Workers(self.n_jobs) as workers:
            listing, information = self._information(rows, workers)
            values, errors = listing.values(self._outcome.params), information.errors()
            if method == "sandwich":
                errors = information.errors(score_spread(information.summit, rows, survey, workers))
            elif method == "bootstrap":
                refits = self._refits(rows, survey, listing, n_boot, workers)
                refits[:, np.isnan(errors)] = np.nan
                errors, limits = refits.std(0, ddof=1), np.quantile(refits, tails, 0)
        if aside := getattr(self, "_aside", None):
            # The weights are shares of what the strays leave, which is a binomial estimate itself.
            share = aside.strays.share * (np.array(listing.keys) == "weights")
            errors = np.hypot(errors * (1 - share), values * np.sqrt(share * (1 - share) / self._n))
            values, limits = values * (1 - share), None if limits is None else limits * (1 - share)
        if limits is None:
            quantile = stdtrit(survey.degrees_of_freedom if survey else 1e15, tails[1])
            limits = listing.intervals(values, quantile * errors)
        return {
            "component": listing.components,
            "parameter": listing.parameters,
            "column": listing.columns,
            "estimate": values,
            "std_error": errors,
            "lower": limits[0],
            "upper": limits[1],
            "note": information.notes.tolist(),
        }

    def _survey(self: Any, X: Any, arguments: dict[str, Any], rows: Rows) -> Survey | None:
        """Return the design, for a method that learns from the differences between units."""
        if rows.total < 2:
            raise DataError(
                "The sandwich and the bootstrap compare independent units, such as rows or "
                "sequences, and this data has only one. Use method='observed'."
            )
        if not getattr(self, "_is_survey", False):
            return None
        table, units = self._read(X, **arguments)
        n_rows = table.n_rows
        if units.groups is not None:
            firsts = np.unique(units.groups, return_index=True)[1]
            units, n_rows = units.select(firsts), len(firsts)
        weights = np.ones(n_rows) if units.weights is None else units.weights
        return Survey.of(units.clusters, units.strata, weights)

    def _refits(
        self: Any, rows: Rows, survey: Survey | None, listing: Listing, count: int, workers: Workers
    ) -> Array:
        model, params, rng = self._model, self._outcome.params, self._rng()
        with np.errstate(under="ignore"):
            refits = replicates(model, params, rows, survey, listing.values, count, rng, workers)
        if (lost := count - len(refits)) > count - 2:
            raise DataError(f"{lost} of {count} refits were degenerate. Use method='observed'.")
        if lost:
            message = f"{lost} of {count} refits were degenerate, and are left out of the errors."
            warnings.warn(message, FitWarning, stacklevel=4)
        return refits
