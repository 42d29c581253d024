"""How far to trust a fit."""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from emstep.arrays import Random
from emstep.engine.outcome import Outcome
from emstep.engine.run import Status
from emstep.errors import AscentError, DataError, FitWarning, warn
from emstep.estimators.common.evidence import SURVEY_ARGUMENTS, Evidence, Reader
from emstep.executors.threads import Workers
from emstep.inference.bootstrap import errors_of, refits
from emstep.inference.design_effect import design_effect
from emstep.inference.differences import unit_scores
from emstep.inference.identifiability import Identifiability
from emstep.inference.information import Information
from emstep.inference.intervals import intervals, quantile
from emstep.inference.limits import is_quick, n_rotations, require_measurable
from emstep.inference.listing import Listing
from emstep.inference.local.summit import Summit
from emstep.inference.sandwich import spread
from emstep.models.rows import Rows

_METHODS = ("observed", "sandwich", "bootstrap")


class Uncertainty:
    """The methods on uncertainty that every estimator has.

    What they work out is kept, as plain values, in `_estimates_` and `_identifiability_`. The
    estimator supplies the rest of what is declared here.
    """

    missing: Any
    n_jobs: int | None
    n_rows_: int
    n_parameters_: int
    status_: Status

    _is_sequential: ClassVar[bool] = False
    _can_stream: ClassVar[bool] = True
    _model: Any
    _outcome: Outcome
    _n: float
    _names: list[Hashable]
    _is_named: bool
    _training: tuple[Any, dict[str, Any]] | None
    _arguments: dict[str, Any]  # The name of each one's column, or None for an array.
    _estimates_: dict[str, dict[str, Any]]
    _fitted: Callable[[], Any]
    _rng: Callable[[], Random]

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        """Return the data as the fitted model's `e_step` and `chunks` take it, unit by unit."""
        raise NotImplementedError

    @property
    def _used(self) -> list[Hashable]:
        return self._names

    def estimates(
        self,
        data: Any = None,
        *,
        method: str | None = None,
        level: float = 0.95,
        n_boot: int = 200,
        **arguments: Any,
    ) -> pd.DataFrame:
        """Return each parameter with its standard error and an interval inside its range.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            method: "observed" information, the default; "sandwich", which holds if the model is
                wrong and is the default for a survey; or "bootstrap".
            level: The intervals' confidence.
            n_boot: The number of the bootstrap's refits.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            A row for each parameter of each component, with the columns `component`, `parameter`,
                `column`, `estimate`, `std_error`, `lower`, `upper` and `note`. The note of one
                that has no error says why: "fixed", "boundary" or "not identified".

        Raises:
            DataError: The data is not that of the fit.
            ValueError: The model has too many parameters. The message gives the limit.
        """
        self._fitted()
        method = self._checked_method(method)
        require_level(level)
        require_count(n_boot, 2)
        key = f"{method} {float(level)!r}" + f" {n_boot}" * (method == "bootstrap")
        if data is not None or arguments or key not in vars(self).get("_estimates_", ()):
            evidence = self._evidence(data, arguments)
            with self._workers() as workers:
                table = self._table_of(evidence, workers, method, level, n_boot)
            self._estimates_ = vars(self).get("_estimates_", {}) | {key: table}
        return pd.DataFrame(self._estimates_[key])

    def identifiability(self, data: Any = None, **arguments: Any) -> Identifiability:
        """Return the rank of the information, and what the data leaves free. Print it to read it.

        Args:
            data: The data of the fit, which a loaded or unpickled model no longer has.
            **arguments: With `data`, those arguments of `fit` that were arrays.
        """
        self._fitted()
        if data is not None or arguments or "_identifiability_" not in vars(self):
            with self._workers() as workers:
                self._information(self._evidence(data, arguments), workers)
        return self._identifiability_

    def _identifiability_if_cheap(self) -> Identifiability | None:
        """Return it if it is known, or if a converged fit's data is at hand and the work small."""
        model, fit = self._fitted(), self._outcome
        is_possible = self._training and self.status_ == "converged"
        is_wanted = is_possible and "_estimates_" not in vars(self)
        if is_wanted and is_quick(model, fit.params, self.n_rows_, len(fit.steps)):
            gone = suppress(AscentError, OSError, ValueError)  # The data may have changed since.
            with gone, warnings.catch_warnings(action="ignore", category=FitWarning):
                self.estimates()  # The same information matrix gives the standard errors.
        verdict: Identifiability | None = vars(self).get("_identifiability_")
        return verdict

    def _design_effect(self, model: Any, outcome: Outcome) -> float:
        """Return that of a candidate, while a fit chooses among several. It is 1 for no survey."""
        if SURVEY_ARGUMENTS.isdisjoint(self._arguments):
            return 1.0
        candidate = copy.copy(self)
        candidate._model, candidate._outcome, candidate._training = model, outcome, self._training
        with self._workers() as workers:
            sample = candidate._evidence(None, {}).sample(workers, by_design=True)
            return design_effect(sample, outcome.params)

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        with Workers(self.n_jobs) as workers, np.errstate(under="ignore"):
            yield workers

    def _evidence(self, data: Any, arguments: dict[str, Any]) -> Evidence:
        """Return the fit with its data: what is given, or else what was kept."""
        model = self._fitted()
        if data is None and not self._training:
            raise ValueError(
                "A loaded or unpickled model holds none of its rows. Pass the data of the fit."
            )
        X, kept = self._training or (None, self._arguments)
        arguments = {name: kept[name] for name in self._arguments} | arguments
        given = {name: value for name, value in arguments.items() if value is not None}
        for name in sorted(given.keys() ^ self._arguments.keys()):
            advice = "was not given it" if name in given else "was given it as an array: pass that"
            raise ValueError(f"The argument {name} must be as in the fit, which {advice}.")
        reader = Reader(
            copy.copy(self)._observations,  # A copy, like a pickle, holds no rows.
            self._used if self._is_named else None,
            self._can_stream,
            self._is_sequential,
            self.missing,
            self.n_jobs,
        )
        return Evidence(model, self._outcome, reader, X if data is None else data, given)

    def _information(self, evidence: Evidence, workers: Workers) -> tuple[Listing, Information]:
        """Return the information on the listed parameters, and keep its verdict."""
        model, outcome = evidence.model, self._outcome
        require_measurable(model, outcome.params)
        sample = evidence.sample(workers)
        summit = Summit.above(sample.problem(), outcome.params, outcome.log_likelihood)
        listing = Listing(model, outcome.params, sample)
        information = Information(summit, listing.values, sample)
        self._identifiability_ = Identifiability.of(
            information,
            listing.names,
            self.n_parameters_,
            n_rotations=sum(map(n_rotations, model.slots)),
            has_prior=any(slot.prior is not None for slot in model.slots),
        )
        if summit.complaint:
            warn(summit.complaint)
        return listing, information

    def _checked_method(self, method: str | None) -> str:
        if method is not None and method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}.")
        if method == "observed" and "survey_weight" in self._arguments:
            raise ValueError(
                "Under survey weights the likelihood is not that of the sample, so its curvature "
                "gives no standard errors. Use method='sandwich' or 'bootstrap'."
            )
        if method not in (None, "observed") and getattr(self, "n_sequences_", self._n) < 2:
            raise DataError(
                "The sandwich and the bootstrap compare independent units, such as rows or "
                "sequences, and this data has only one. Use method='observed'."
            )
        return method or ("sandwich" if SURVEY_ARGUMENTS & self._arguments.keys() else "observed")

    def _table_of(
        self, evidence: Evidence, workers: Workers, method: str, level: float, n_boot: int
    ) -> dict[str, Any]:
        listing, information = self._information(evidence, workers)
        values, errors = listing.values(params := self._outcome.params), information.errors
        notes, survey, limits = information.notes, None, None
        if method == "sandwich":
            sample = evidence.sample(workers, by_design=True)
            scores = partial(unit_scores, sample.model, information.summit.ahead)
            errors, survey = information.sandwich_errors(spread(sample, scores)), sample.survey
        elif method == "bootstrap":
            sample = evidence.sample(workers, by_design=True, whole=True)
            drawn, are_sound = refits(sample, params, listing.values, n_boot, self._rng())
            drawn[:, np.isnan(errors)] = np.nan
            errors, notes = errors_of(drawn, are_sound, abs(values) + errors, notes)
            limits = np.quantile(drawn, [0.5 - level / 2, 0.5 + level / 2], 0)
        if aside := getattr(self, "_aside", None):
            # The weights are shares of what the strays leave, which is a binomial estimate itself.
            kept = 1 - aside.strays.share * (np.array(listing.keys) == "weights")
            errors = np.hypot(errors * kept, values * np.sqrt(kept * (1 - kept) / self._n))
            values, limits = values * kept, None if limits is None else limits * kept
        if limits is None:
            ranges = listing.domains, listing.origins, information.seen_shares
            limits = intervals(values, errors, quantile(level, survey), *ranges)
        return {
            "component": listing.components,
            "parameter": listing.parameters,
            "column": listing.columns,
            "estimate": values,
            "std_error": errors,
            "lower": limits[0],
            "upper": limits[1],
            "note": notes.tolist(),
        }


def require_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, not {level!r}.")


def require_count(n_boot: int, least: int) -> None:
    if not (isinstance(n_boot, Integral) and n_boot >= least):
        raise ValueError(f"n_boot must be a whole number from {least}, not {n_boot!r}.")
