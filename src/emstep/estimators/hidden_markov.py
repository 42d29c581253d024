"""`HiddenMarkov`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.table import Table, like
from emstep.engine.run import Settings
from emstep.estimators import cells
from emstep.estimators.batchwise import added_over_batches, joined_over_batches
from emstep.estimators.markov_fit import MarkovFit
from emstep.estimators.sequences import Timeline, bounds_from
from emstep.estimators.units import Units
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.kernels.markov import walk
from emstep.models.markov.passes import Filtered
from emstep.models.rows import Rows


class HiddenMarkov(MarkovFit):
    """A hidden Markov model over the columns of a table, fitted to the best optimum found.

    Every method that takes data takes `sequence` or `lengths` as `fit` does, and returns rows in
    the table's order. Options that are not listed here are those of `Mixture`.

    Args:
        n_states: A number, or a range to choose from by `criterion`.
        families: Distributions that are independent given the state. By default they are chosen
            from the columns' types.
        start: Starting values under the keys of `params_`. It means one run, with no search.
        fixed: Values to hold, under the same keys. NaN leaves an entry free, and a zero in
            "initial" or "transition" rules those paths out.
        prior: Imagined rows, as a number or a dict by part: "initial", "transition" or a family.
    """

    def __init__(
        self,
        n_states: int | Iterable[int] = 1,
        families: Family | Sequence[Family] | None = None,
        *,
        criterion: str = "bic",
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        prior: float | Mapping[str, Any] | None = None,
        missing: Any = None,
        n_init: int | str = "auto",
        accelerate: bool = True,
        tol: float = Settings.tol,
        max_iter: int = Settings.max_iter,
        set_aside: bool = True,
        verify: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_states, self.families, self.criterion = n_states, families, criterion
        self.start, self.fixed, self.prior, self.missing = start, fixed, prior, missing
        self.n_init, self.accelerate, self.tol, self.max_iter = n_init, accelerate, tol, max_iter
        self.set_aside, self.verify, self.random_state = set_aside, verify, random_state
        self.n_jobs, self.verbose, self.checkpoint = n_jobs, verbose, checkpoint

    def fit_predict(self, X: Any, y: Any = None, **arguments: Any) -> Array:
        return self.fit(X, **arguments).predict(X, **arguments)

    @joined_over_batches(int)
    def predict(self, X: Any, **arguments: Any) -> Array:
        """Return the likeliest path of states, by Viterbi's algorithm. A stray row gets -1."""
        table, timeline = self._read(X, **arguments)
        path = self._states(table, timeline, self._model.decode, lambda own: own.path, np.intp)
        return self._with_strays(path, table, -1)

    @joined_over_batches(float, by_component=True)
    def predict_proba(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, k) probabilities of the states, given the whole of each sequence."""
        table, timeline = self._read(X, **arguments)
        return self._with_strays(self._smoothed(table, timeline), table, 0)

    @joined_over_batches(float, by_component=True)
    def filter_proba(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, k) probabilities of the states, given the rows up to each one."""
        table, timeline = self._read(X, **arguments)
        return self._with_strays(self._filtered(table, timeline), table, 0)

    @joined_over_batches(float)
    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """Return each row's log density, given the earlier rows of its sequence. They add to L."""
        table, timeline = self._read(X, **arguments)
        scores = np.empty(table.n_rows)

        def keep(own: Filtered) -> None:
            scores[own.tile.steps] = own.trellis.scores()

        self._visit(table, timeline, self._model.filter, keep)
        scores = timeline.scatter(scores)
        return scores + self._aside.log_likelihoods(table) if self._aside else scores

    def forecast(self, X: Any, steps: int = 1, **arguments: Any) -> pd.DataFrame:
        """Return a row for each sequence and each of the `steps` after its end.

        It holds the probabilities "state 0", "state 1", ..., and unless the model needs covariates,
        each column's mean or likeliest category.
        """
        if not (isinstance(steps, Integral) and steps >= 1):
            raise ValueError(f"steps must be a whole number from 1, not {steps!r}.")
        table, timeline = self._read(X, **arguments)
        ends = timeline.bounds[1:] - 1
        filtered = self._filtered(table, timeline)
        odds = [filtered[ends if timeline.order is None else timeline.order[ends]]]
        for _ in range(steps):
            odds.append(odds[-1] @ self._outcome.params[-1]["transition"])
        resp = np.stack(odds[1:], 1).reshape(-1, self.n_states_)
        frame = pd.DataFrame(resp).add_prefix("state ")
        if not self._design.inputs:
            empty = Table(pd.DataFrame(np.nan, frame.index, self._modelled))
            frame = pd.concat([frame, self._filled(empty, resp)], axis=1)
        levels = [
            range(len(ends)) if timeline.names is None else timeline.names,
            range(1, steps + 1),
        ]
        return frame.set_axis(pd.MultiIndex.from_product(levels, names=["sequence", "step"]))

    def impute(self, X: Any, **arguments: Any) -> Any:
        """Return a copy of `X` with its empty cells filled, given the rest of their sequences."""
        table, timeline = self._read(X, **arguments)
        return like(X, self._filled(table, self._smoothed(table, timeline)))

    def sample(
        self, n_samples: int | None = None, X: Any = None, *, lengths: Any = None
    ) -> tuple[Any, Array]:
        """Return random rows and their states: one sequence, or sequences of these `lengths`.

        A model with covariates, or a column of trials, draws one row for each row of `X`.
        """
        model, rng, params = self._fitted(), self._rng(), self._outcome.params
        events = [getattr(family, "event", None) for family in self.families_]
        if X is None and (needed := [name for name in self._design.inputs if name not in events]):
            raise ValueError(f"This model needs X with the columns {needed} to sample.")
        given = None if X is None else Table(X, self.missing)
        n = given.n_rows if given else 1 if n_samples is None and lengths is None else n_samples
        if n_samples is not None and not (isinstance(n_samples, Integral) and 1 <= n_samples == n):
            raise ValueError(f"n_samples must be at least 1, and match any X, not {n_samples!r}.")
        bounds = bounds_from(lengths, n)
        cumulative = np.vstack([params[-1]["transition"], params[-2]["initial"]]).cumsum(1)
        states = walk(cumulative, bounds, rng.random(bounds[-1]))
        frame = cells.draw(model.emissions.slots, params, states, given, rng)[self._modelled]
        return frame if self._is_named else frame.to_numpy(copy=True), states

    @property
    def _modelled(self) -> list[Any]:
        return [name for name in self._names if name in self._design.columns]

    @added_over_batches
    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        scores = self.score_samples(X, **arguments)
        return float(scores.sum()), len(scores)

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        return self._rows(*self._read(X, **arguments))

    def _read(self, X: Any, **arguments: Any) -> tuple[Table, Timeline]:
        self._fitted()
        table = self._align(Table(X, self.missing), self._used)
        return table, Timeline.read(table, **arguments)

    def _rows(self, table: Table, timeline: Timeline) -> Rows:
        return timeline.gather(self._design.read(self._ordinary(table), Units()))

    def _visit(self, table: Table, timeline: Timeline, method: Any, keep: Any) -> None:
        rows = self._rows(table, timeline)
        with Workers(self.n_jobs) as workers:
            self._model.visit(method, self._outcome.params, rows, workers, keep)

    def _states(
        self, table: Table, timeline: Timeline, method: Any, pick: Callable[[Any], Array], kind: Any
    ) -> Array:
        """Return for every row what `pick` takes from the method's results, of NumPy type `kind`."""
        out, impossible = np.empty(table.n_rows, kind), np.empty(table.n_rows, bool)

        def keep(own: Any) -> None:
            out[own.tile.steps], impossible[own.tile.steps] = pick(own), own.trellis.impossible()

        self._visit(table, timeline, method, keep)
        reason = "and no path of states can explain that row"
        table.refuse(timeline.scatter(impossible), self._design.columns[:1], reason)
        return timeline.scatter(out)

    def _smoothed(self, table: Table, timeline: Timeline) -> Array:
        method, kind = self._model.smooth, (float, (self.n_states_,))
        return self._states(table, timeline, method, lambda own: own.resp.T, kind)

    def _filtered(self, table: Table, timeline: Timeline) -> Array:
        method, kind = self._model.filter, (float, (self.n_states_,))
        return self._states(table, timeline, method, lambda own: own.trellis.filtered().T, kind)

    def _filled(self, table: Table, resp: Array) -> pd.DataFrame:
        slots, params = self._model.emissions.slots, self._outcome.params
        return cells.fill(
            slots,
            params,
            resp.T,
            table,
            self._ordinary(table),
            lambda some: self._design.read(some, Units()).blocks,
        )
