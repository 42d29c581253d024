"""Using a fitted mixture: predicting, scoring, sampling and imputing."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from emstep.arrays import Array
from emstep.data.kinds import like
from emstep.data.table import Table
from emstep.estimators.inputs.batchwise import added_over_batches, joined_over_batches
from emstep.estimators.inputs.units import Units
from emstep.estimators.mixtures.fit import MixtureFit, refuse_impossible
from emstep.executors.threads import Workers, workers_for
from emstep.families.gaussian import Gaussian
from emstep.kernels.draws import pick
from emstep.kernels.largest import largest_rows
from emstep.models.rows import Rows


class MixtureUse(MixtureFit):
    """Each method takes the further arguments that `fit` takes."""

    _samples_arrays: ClassVar[bool] = False  # Even after a fit to a table.

    @property
    def params_(self) -> dict[str, Array]:
        """The parameters by name, each with the components as its first axis."""
        others = super().params_
        others.pop("weights", None)
        return {"weights": self._weights.copy(), **others}

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Any:
        """Fit, and return `predict` of the same rows."""
        return self.fit(X, **arguments).predict(X, **arguments)

    @joined_over_batches(int)
    def predict(self, X: Any, **arguments: Any) -> Array:
        """Return each row's likeliest component, or -1 for a stray row."""
        table, units = self._read(X, **arguments)
        components = self._posterior(table, units, (), np.intp, lambda resp, _: largest_rows(resp))
        return self._by_row(components, table, units, stray=-1)

    @joined_over_batches(float, by_component=True)
    def predict_proba(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, k) probabilities of the components. A stray row's are all 0."""
        table, units = self._read(X, **arguments)
        return self._by_row(self._probabilities(table, units), table, units, stray=0)

    @joined_over_batches(float)
    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """Return the log-likelihood of each row, or of each group in order of appearance."""
        return self._scores(*self._read(X, **arguments))

    def sample(
        self, n_samples: int | None = None, X: Any = None, *, random_state: Any = None
    ) -> tuple[Any, Array]:
        """Return random rows and their components.

        Args:
            n_samples: How many rows to draw; by default one, or one for each row of `X`.
            X: The covariates or trials, for a model that has them.
            random_state: A seed or a NumPy generator. By default it is the model's, so that each
                call gives the same rows.
        """
        (given, n), rng = self._covariates(n_samples, X), self._rng(random_state)
        if given and (membership := self._design.membership):
            odds = membership.weights(self._outcome.params[-1], membership.read(given))
            components = (odds.cumsum(0)[:-1] < rng.random(n)).sum(0)
        else:
            components = pick(self._weights, rng.random(n))
        as_array = self._samples_arrays or not self._is_named
        return self._drawn(components, given, rng, as_array), components

    def impute(self, X: Any, **arguments: Any) -> Any:
        """Return a copy of `X` with its empty cells filled, given the rest of their rows.

        A number gets its conditional mean, and a category or a 0/1 cell its likeliest value.
        """
        table, units = self._read(X, **arguments)
        probabilities = self._probabilities(table, units)
        resp = (probabilities if units.groups is None else probabilities[units.groups]).T
        return like(X, self._filled(table, resp))

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        """A row with no weight is dropped. A stray row stays, with its stray cells emptied."""
        table, units = self._counted(X, **arguments)
        return self._design.read(self._ordinary(table), units)

    def _counted(self, X: Any, **arguments: Any) -> tuple[Table, Units]:
        table, units = self._read(X, **arguments)
        if units.weights is None or units.weights.all():
            return table, units
        return table.select(units.weights > 0), units.select(units.weights > 0)

    def _read(self, X: Any, **arguments: Any) -> tuple[Table, Units]:
        k = self._fitted().k
        table = self._align(self._table(X), self._used)
        units = Units.read(table, self.labels_, **self._with_units(table.names, arguments))
        self._possible([k], np.inf, units)
        return table, units

    def _posterior(
        self,
        table: Table,
        units: Units,
        shape: tuple[int, ...],
        dtype: Any,
        take: Callable[[Array, Array], Array],
    ) -> Array:
        """Return `take(responsibilities, log-likelihoods)` for every unit, tile by tile."""
        n_units = table.n_rows if units.groups is None else units.groups.max() + 1
        out, is_possible = np.empty((n_units, *shape), dtype), np.empty(n_units, bool)

        def visit(at: slice, own: Table, workers: Workers) -> None:
            def keep(tile: slice, resp: Array, scores: Array) -> None:
                out[at][tile], is_possible[at][tile] = take(resp, scores), scores > -np.inf

            theirs = units if own is table else units.select(at)
            rows = self._design.read(self._ordinary(own), theirs)
            self._model.posterior(self._outcome.params, rows, workers, keep)

        is_in_place = all(isinstance(family, Gaussian) for family in self._design.families)
        with workers_for(table.n_rows, self.n_jobs) as workers:
            if units.groups is None and not (self._design.inputs or is_in_place):
                table.in_runs(self._used, workers, visit)
            else:
                visit(slice(None), table, workers)
        if take is not _scores and not is_possible.all():
            refuse_impossible(self._design, table, units, is_possible)
        return out

    def _probabilities(self, table: Table, units: Units) -> Array:
        return self._posterior(table, units, (self._model.k,), np.float64, lambda resp, _: resp.T)

    def _by_row(self, values: Array, table: Table, units: Units, stray: int) -> Array:
        values = values if units.groups is None else values[units.groups]
        return self._with_strays(values, table, stray)

    def _scores(self, table: Table, units: Units) -> Array:
        scores = self._posterior(table, units, (), np.float64, _scores)
        if self._aside:
            extra = self._aside.log_likelihoods(table)
            scores += extra if units.groups is None else np.bincount(units.groups, extra)
        return scores

    @added_over_batches
    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        table, units = self._counted(X, **arguments)
        scores, weights = self._scores(table, units), units.each(table.n_rows).unit_weights()
        return float((scores * weights).sum()), float(weights.sum())


def _scores(_: Array, scores: Array) -> Array:
    return scores
