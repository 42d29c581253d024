"""What latent class papers report."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.engine.problem import Meter
from emstep.engine.run import Run, Settings
from emstep.errors import DataError, FitWarning
from emstep.estimators.replicates import Simulator, bootstrap
from emstep.estimators.units import Units, require_constant
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.gaussian import Gaussian
from emstep.families.inferred import infer_families
from emstep.inference.bootstrap import problem_of
from emstep.inference.classification import Classification
from emstep.inference.likelihood_ratio import LikelihoodRatioTest, Nested, p_value, p_values
from emstep.inference.summit import require_same_data
from emstep.models.composite import AllParams, Slot
from emstep.models.rows import Rows
from emstep.models.samples import Samples

if TYPE_CHECKING:
    from emstep.inference.goodness import GoodnessOfFit
    from emstep.inference.three_step import ThreeStep

_MISSED = 0.05  # A gain in log-likelihood that shows that the fit was not at the maximum.


class ClassStatistics:
    """Statistics of a fitted mixture.

    Each method uses the data of the fit. A loaded or unpickled model needs it as `data`, with those
    further arguments of `fit` that were arrays.
    """

    def relative_entropy(self: Any, data: Any = None, **arguments: Any) -> float:
        """Return 1 − (mean entropy of the posteriors) / log(k): 1 if every class is certain."""
        classes: Classification = self._classification(*self._own(data, arguments))
        return classes.relative_entropy()

    def classification_table(
        self: Any, data: Any = None, *, by: str = "assigned", **arguments: Any
    ) -> pd.DataFrame:
        """Return the mean posteriors of the units assigned to each class, and their count.

        With `by="true"` a row is a true class instead, and holds the chances of each assignment.
        """
        classes: Classification = self._classification(*self._own(data, arguments))
        return classes.table(by)

    def likelihood_ratio_test(
        self: Any, data: Any = None, *, n_boot: int = 99, **arguments: Any
    ) -> LikelihoodRatioTest:
        """Test this model's k against k + 1, on `n_boot` data sets drawn from the fit."""
        table, units, rows = self._tested("The likelihood-ratio test", data, arguments, n_boot, 1)
        if self._design.is_unlike or self.fixed:
            raise ValueError("With components or fixed, nothing says what a further component is.")
        settings = Settings(self.tol, self.max_iter, self.accelerate, self.verify)
        k, rng, fit = self._model.k, self._rng(), self._outcome

        def nested(rows: Rows, start: Any, how: Settings, rng: Random, workers: Workers) -> Nested:
            samples, slots = Samples(rows, rng, workers, Meter()), self._model.slots
            tasks = [self._task([Slot(s.part, n) for s in slots], n, samples) for n in (k, k + 1)]
            return Nested(tasks, start, how, self._n_starts(), rng)

        with Workers(self.n_jobs) as workers, np.errstate(under="ignore"):
            (both := nested(rows, fit.params, settings, rng, workers)).explore()
            (null, larger), statistic = both.outcomes(), both.statistic()
        if not null:
            raise DataError(f"Every fit with k = {k} is degenerate, so there is nothing to test.")
        if (gain := null.log_likelihood - fit.log_likelihood) > _MISSED:
            _warn(f"The test uses a fit with k = {k} that is {gain:.3g} better than this one.")
        if not larger:
            _warn(f"Every fit with k = {k + 1} is degenerate, so the statistic is 0.")

        def replicate(rows: Rows, rng: Random, workers: Workers) -> float:
            own = nested(rows, null.params, Nested.rough(settings), rng, workers)
            return own.against(statistic)

        replicates = self._bootstrap(null.params, table, units, replicate, n_boot, rng)
        value = self.log_likelihood_ + gain
        return LikelihoodRatioTest(
            k, (value, value + statistic / 2), statistic, p_value(statistic, replicates), replicates
        )

    def goodness_of_fit(
        self: Any, data: Any = None, *, n_boot: int = 0, **arguments: Any
    ) -> "GoodnessOfFit":
        """Return G² for categorical items. With `n_boot` its p-value is from the bootstrap."""
        from emstep.inference.goodness import Items

        table, units, rows = self._tested("G²", data, arguments, n_boot)
        items, design, params = Items(self._model), self._design, self._outcome.params
        is_plain = units.groups is None and units.labels is None and not design.inputs
        if not is_plain or len(items.names) < len(design.columns):
            raise ValueError(
                "G² needs one table of independent rows: only Categorical or Bernoulli columns, "
                "and no membership, group or labels. bivariate_residuals() allows those."
            )
        result = items.goodness(params, rows)
        if not n_boot:
            return result
        replicates = self._refitted(
            table, units, lambda *own: items.goodness(*own).g_squared, n_boot
        )
        return replace(result, p_value=p_value(result.g_squared, replicates))

    def bivariate_residuals(
        self: Any, data: Any = None, *, n_boot: int = 0, **arguments: Any
    ) -> pd.DataFrame:
        """Return the association that the classes leave in each pair of categorical items.

        `residual` is Pearson's statistic over `df`, largest first. It is not chi-squared, so a
        `p_value` needs `n_boot`.
        """
        from emstep.inference.goodness import Items

        table, units, rows = self._tested("A bivariate residual", data, arguments, n_boot)
        pairs = (items := Items(self._model)).pairs()
        values = items.pair_statistics(self._outcome.params, rows)
        pairs["residual"] = values / pairs["df"].clip(lower=1)
        if n_boot:
            replicates = self._refitted(table, units, items.pair_statistics, n_boot)
            pairs["p_value"] = p_values(values, replicates)
        return pairs.sort_values("residual", ascending=False, kind="stable", ignore_index=True)

    def three_step(
        self: Any,
        data: Any = None,
        *,
        covariates: str | None = None,
        outcomes: Any = None,
        method: str | None = None,
        assignment: str = "modal",
        extra: Any = None,
        level: float = 0.95,
        **arguments: Any,
    ) -> "ThreeStep":
        """Relate the classes to columns that had no say in them, corrected for misclassification.

        Args:
            data: The data of the fit, perhaps with more columns.
            covariates: A formula on which the log odds of the classes depend.
            outcomes: In place of `covariates`, columns that depend on the class, each by itself.
                A family may stand for a column, to say of what kind it is.
            method: "ml", the default for covariates, or "bch", the default for outcomes.
            assignment: "modal", to the likeliest class, or "proportional" to the posterior.
            extra: A table with the same rows, if the covariates or outcomes are not in `data`.
            level: The intervals' confidence.
            **arguments: With `data`, those arguments of `fit` that were arrays.
        """
        from emstep.families.membership import Membership
        from emstep.inference.three_step import Assignment

        self._check_three_step(covariates, outcomes, method, assignment, level)
        X, arguments = self._data(data, arguments)
        is_ml = method == "ml" or (method is None and outcomes is None)
        parts = [Membership(covariates)] if covariates is not None else []
        listed = outcomes if isinstance(outcomes, (list, tuple, pd.Index)) else [outcomes]
        beside = self._beside(X, extra, parts or listed, arguments)
        rows = self._observations(X, **arguments)
        with Workers(self.n_jobs) as workers, np.errstate(under="ignore"):
            information = self._information(rows, workers)[1]
            if not self._identifiability_.identified:
                raise DataError("The classes are not identified, so neither are their errors.")
            classes = self._classification(*self._counted(X, **arguments))
            step = Assignment(information, rows, classes, assignment == "modal", workers)
            relations = [step.covariates(part, beside, is_ml) for part in parts]
            for outcome in () if parts else listed:
                family = _family_for(outcome, beside, classes.weights, is_ml)
                relations.append(
                    step.outcome_by_ml(family, beside)
                    if is_ml
                    else step.outcome_by_bch(family, beside)
                )
            return step.conclude(relations, self._survey(X, arguments, rows), level)

    def _own(self: Any, data: Any, arguments: dict[str, Any]) -> tuple[Table, Units]:
        self._fitted()
        X, arguments = self._data(data, arguments)
        counted: tuple[Table, Units] = self._counted(X, **arguments)
        return counted

    def _classification(self: Any, table: Table, units: Units) -> Classification:
        """A stray row is in no class, and does not count."""
        counted = ~self._aside.marks(table) if self._aside else np.ones(table.n_rows, bool)
        each = units.rows([counted])
        resp = self._probabilities(table, units)
        return Classification(resp, each.unit_weights(), each.to_units(each.blocks[0]) > 0)

    def _tested(
        self: Any, what: str, data: Any, arguments: dict[str, Any], n_boot: int, least: int = 0
    ) -> tuple[Table, Units, Rows]:
        """Return the data of the fit, for a test that takes its units to be a simple sample."""
        table, units = self._own(data, arguments)
        if not (isinstance(n_boot, Integral) and n_boot >= least):
            raise ValueError(f"n_boot must be a whole number from {least}, not {n_boot!r}.")
        if self._is_survey:
            raise ValueError(
                f"{what} does not hold under survey weights, clusters or strata: it takes the rows "
                "to be independent draws from the model, which those of a survey are not."
            )
        table = self._ordinary(table)
        rows, fit = self._design.read(table, units).without_repeats(), self._outcome
        with Workers(self.n_jobs) as workers, np.errstate(under="ignore"):
            require_same_data(
                problem_of(self._model, rows, workers), fit.params, fit.log_likelihood
            )
        return table, units, rows

    def _bootstrap(
        self: Any,
        params: AllParams,
        table: Table,
        units: Units,
        statistic: Callable[[Rows, Random, Workers], Any],
        count: int,
        rng: Random,
    ) -> Array:
        simulator = Simulator(self._design, self._model, params, table, units)
        values = bootstrap(simulator, statistic, count, rng, self.n_jobs, self.verbose)
        is_lost = np.isnan(values).reshape(count, -1).any(1)
        if is_lost.any():
            _warn(f"{is_lost.sum()} of {count} replicates had no sound fit, and are left out.", 4)
        return np.asarray(values[~is_lost])

    def _refitted(
        self: Any, table: Table, units: Units, statistic: Callable[..., Any], count: int
    ) -> Array:
        """Return `statistic(params, rows)` for replicates, each fitted from this model."""
        model, params = self._model, self._outcome.params

        def replicate(rows: Rows, rng: Random, workers: Workers) -> Any:
            run = Run(problem_of(model, rows, workers), params, Settings())
            run.advance(Settings.tol)
            return statistic(run.point.params, rows)

        return np.asarray(self._bootstrap(params, table, units, replicate, count, self._rng()))

    def _check_three_step(
        self: Any, covariates: Any, outcomes: Any, method: Any, assignment: str, level: float
    ) -> None:
        if self._fitted().k == 1 or self._design.membership:
            raise ValueError("three_step needs two or more classes, fitted without membership.")
        is_none = outcomes is None or (isinstance(outcomes, (list, tuple)) and not outcomes)
        if (covariates is None) == is_none:
            raise ValueError("Give either covariates or outcomes.")
        if method not in (None, "ml", "bch"):
            raise ValueError(f"method must be 'ml' or 'bch', not {method!r}.")
        if assignment not in ("modal", "proportional"):
            raise ValueError(f"assignment must be 'modal' or 'proportional', not {assignment!r}.")
        self._checked(None, level, 2)

    def _beside(
        self: Any, X: Any, extra: Any, wanted: Sequence[Any], arguments: dict[str, Any]
    ) -> Table:
        """Return the table that holds the `wanted` columns, with a row for each unit."""
        table, units = self._read(X, **arguments)
        beside = table if extra is None else Table(extra, self.missing)
        if beside.n_rows != table.n_rows:
            raise DataError(f"extra has {beside.n_rows} rows, but the data has {table.n_rows}.")
        names: list[Hashable] = [
            name
            for own in wanted
            for name in (own.columns + own.inputs if isinstance(own, Family) else [own])
        ]
        for name in names:
            is_item = name in self._design.columns + self._design.inputs
            if is_item and (extra is None or beside.column(name).equals(table.column(name))):
                raise ValueError(
                    f"Column {name!r} helped to define the classes, so it cannot be related to "
                    "them in a third step. Fit the model to the items alone."
                )
            require_constant(beside.factorize(name)[0], units.groups, beside, [name])
        rows = np.arange(table.n_rows)
        rows = rows if units.groups is None else np.unique(units.groups, return_index=True)[1]
        return beside.select(rows if units.weights is None else rows[units.weights[rows] > 0])


def _family_for(outcome: Any, table: Table, weights: Array, is_ml: bool) -> Family:
    """Return a family that was given, or else the one that a fit would choose for the column."""
    if not isinstance(outcome, Family):
        return infer_families(table, [outcome], weights)[0][0]
    if not outcome.columns:
        raise ValueError(f"The outcome {outcome!r} names no column.")
    if not is_ml and (type(outcome) not in (Gaussian, Categorical) or len(outcome.columns) > 1):
        raise ValueError(f"BCH gives one column's mean or shares. For {outcome!r} use method='ml'.")
    return outcome


def _warn(message: str, stacklevel: int = 3) -> None:
    warnings.warn(message, FitWarning, stacklevel=stacklevel)
