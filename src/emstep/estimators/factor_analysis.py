"""`FactorAnalysis`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.kinds import like
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.errors import DataError
from emstep.estimators.columns import layout
from emstep.estimators.common.base import Estimator
from emstep.estimators.common.conventions import Transformer
from emstep.estimators.common.options import sizes_from
from emstep.estimators.inputs.batchwise import added_over_batches, joined_over_batches
from emstep.estimators.inputs.feed import Feed, Piece
from emstep.estimators.inputs.units import named_columns
from emstep.executors.threads import Workers, workers_for
from emstep.families.base import Columns
from emstep.families.gaussian import Gaussian
from emstep.models.composite import Slot
from emstep.models.factors.data import Condensed
from emstep.models.factors.law import Law
from emstep.models.factors.model import FactorModel, slices_of
from emstep.models.factors.part import Factors, holds
from emstep.models.factors.rotation import oriented
from emstep.models.factors.task import FactorTask, independent
from emstep.models.rows import Rows


@dataclass(eq=False, repr=False)
class FactorAnalysis(Transformer, Estimator):
    """Maximum-likelihood factor analysis, or probabilistic PCA, with empty cells allowed.

    Options and attributes that are not listed here are those of [`Mixture`][emstep.Mixture].

    Args:
        n_factors: A number, or a range to choose from by `criterion`.
        columns: The columns to model; by default all.
        noise: "diagonal" gives each column a uniqueness of its own. "isotropic" gives all the
            same one, in the data's units, which is probabilistic PCA.
        rotation: "varimax", or None for the orientation in which the first factor is the best
            determined, and so on.
        prior: A number of imagined rows in which the columns are independent.
        accelerate: If false, each step is the textbook one, which is far slower.
        set_aside: It has no effect: this model sets no rows aside.

    Attributes:
        n_factors_ (int): The number of factors that was used.
        n_passes_ (float): 1 if no cell is empty, since every step then works on the covariance.
    """

    _hidden = "factor"

    n_factors: int | Iterable[int] = 1
    columns: Columns = None
    _: KW_ONLY
    noise: str = "diagonal"
    rotation: str | None = None
    criterion: str = "bic"

    @property
    def n_components_(self) -> int:
        """The number of factors."""
        return self._part.n_factors

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: A NumPy array, a pandas, Polars or Arrow table, a path, or a Dask collection.
            y: Ignored.
            sample_weight: An array or a column's name. It counts repeats of a row.
        """
        sizes = self._sizes()
        feed = Feed.open(self, X, {"sample_weight": sample_weight})
        self._begin(feed.table, X, sample_weight=sample_weight)
        self.n_rows_, reserved, rng = feed.n_rows, named_columns(sample_weight), self._rng()
        (family,) = layout.with_columns([Gaussian(self.columns)], feed.digest.table, reserved)
        feed = replace(feed, columns=(columns := family.columns))
        with Workers(self.n_jobs) as workers:
            data = Condensed(feed.samples(partial(_rows, columns), rng, workers))
            tasks = [FactorTask(model, data) for model in self._models(sizes, columns, data)]
            starts = [tasks[0].complete(self.start, rng)] if self.start else []
            self._solve(tasks, feed.tally.n, rng, starts=starts, criterion=self.criterion)
        if data.is_complete:
            self.n_passes_ = 1
        return self

    @property
    def params_(self) -> dict[str, Array]:
        """`mean`, (d,), `loadings`, (d, factors), and `uniqueness`, (d,) or if isotropic (1,)."""
        return {key: value[0] for key, value in super().params_.items()}

    @property
    def covariance_(self) -> Array:
        """The columns' covariance under the model."""
        return self._law.covariance

    def factor_table(self) -> pd.DataFrame:
        """Return each column's loadings and uniqueness, with the column scaled to variance 1."""
        params, part = self.params_, self._part
        variances = np.square(params["loadings"]).sum(1) + self._law.uniqueness
        table = pd.DataFrame(params["loadings"] / np.sqrt(variances)[:, None], part.columns)
        return table.add_prefix("factor ").assign(uniqueness=params["uniqueness"] / variances)

    @joined_over_batches(float, by_component=True)
    def transform(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, factors) posterior means of the factors, given the cells there are."""
        return self._by_row(Law.factors, self._aligned(X), self._part.n_factors)

    @joined_over_batches(float)
    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """Return the log-likelihood of each row."""
        return self._by_row(Law.scores, self._aligned(X))

    def impute(self, X: Any, **arguments: Any) -> Any:
        """Return a copy of `X` with each empty cell at its mean given the rest of its row."""
        table, columns, law = self._aligned(X), self._used, self._law
        block, frame = table.numbers(columns), table.to_frame()
        filled = np.array(block, np.float64, order="C")
        with workers_for(table.n_rows, self.n_jobs) as workers:
            gappy = [at for at in slices_of(block) if np.isnan(block[at]).any()]
            workers.map(lambda at: law.fill(filled[at]), gappy)
        for at in np.flatnonzero(np.isnan(block).any(0)):
            frame[columns[at]] = filled[:, at]
        return like(X, frame)

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Any, Array]:
        """Return random rows, and their factors.

        Args:
            n_samples: How many rows to draw.
            random_state: A seed or a NumPy generator. By default it is the model's, so that each
                call gives the same rows.
        """
        model, rng = self._fitted(), self._rng(random_state)
        if not (isinstance(n_samples, Integral) and n_samples >= 1):
            raise ValueError(f"n_samples must be a whole number from 1, not {n_samples!r}.")
        rows, factors = model.sample(self._outcome.params, n_samples, rng)
        places = {name: at for at, name in enumerate(self._used)}
        if (names := [name for name in self._names if name in places]) != self._used:
            rows = rows[:, [places[name] for name in names]]
        return pd.DataFrame(rows, columns=names, copy=False) if self._is_named else rows, factors

    @property
    def _part(self) -> Factors:
        part: Factors = self._fitted().slots[0].part
        return part

    @property
    def _used(self) -> list[Hashable]:
        return self._part.columns

    @property
    def _law(self) -> Law:
        return self._part.prepare(self._outcome.params[0])

    @property
    def _n_features_out(self) -> int:
        return self._part.n_factors

    def _sizes(self) -> list[int]:
        """Check the options, and return the numbers of factors to choose from."""
        sizes = sizes_from(self.n_factors, "n_factors")
        if len(sizes) > 1 and (self.start or self.fixed):
            raise ValueError("start and fixed need one number of factors, not a range.")
        if self.noise not in ("diagonal", "isotropic"):
            raise ValueError(f"noise must be 'diagonal' or 'isotropic', not {self.noise!r:.60}.")
        if self.rotation not in (None, "varimax"):
            raise ValueError(f"rotation must be 'varimax' or None, not {self.rotation!r:.60}.")
        return sizes

    def _models(
        self, sizes: list[int], columns: Sequence[Hashable], data: Condensed
    ) -> list[FactorModel]:
        if sizes[0] >= (d := np.count_nonzero(data.variances)):
            raise DataError(
                f"n_factors = {sizes[0]} needs at least {sizes[0] + 1} columns that vary, but "
                f"there are {d} (n_samples = {self.n_rows_}, n_features = {len(columns)})."
            )
        forms = {"isotropic": self.noise == "isotropic", "textbook": not self.accelerate}
        models = []
        for q in filter(lambda size: size < d, sizes):
            part = Factors(columns, q, data.mean, data.variances, **forms)
            centre = partial(independent, part, data)
            slots = layout.constrain([Slot(part, 1)], self.fixed, self.prior, centre)
            if self.rotation and holds(slots[0].fixed, "loadings"):
                raise ValueError("A rotation would move the fixed loadings.")
            models.append(FactorModel(slots))
        return models

    def _describe(self, task: FactorTask) -> dict[str, Any]:
        return {"n_factors": task.size}

    def _arrange(self, task: FactorTask, outcome: Outcome) -> Outcome:
        slot, params = task.model.slots[0], outcome.params[0]
        self.n_factors_, self.n_iter_ = task.size, len(outcome.steps)
        self._caution(task.model, outcome)
        is_oriented = holds(slot.fixed, "loadings") or "loadings" in (self.start or ())
        if is_oriented and not self.rotation:
            return outcome
        loadings = oriented(task.model.law(outcome.params), slot.part.spread, self.rotation)
        return replace(outcome, params=[params | {"loadings": loadings[None]}])

    def _aligned(self, X: Any) -> Table:
        columns = self._used
        return self._align(self._table(X), columns)

    def _piece(self, X: Any, sample_weight: Any = None) -> Piece:
        return Piece.read(self._aligned(X), {"sample_weight": sample_weight}, is_sequential=False)

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        return _rows(self._used, self._piece(X, **arguments))

    def _by_row(self, give: Callable[..., None], table: Table, *shape: int) -> Array:
        """Return what a method of the law gives for each row. Its leaf writes columns."""
        law, columns, out = self._law, self._used, np.empty((table.n_rows, *shape), order="F")

        def visit(rows: slice, own: Table, workers: Workers) -> None:
            check, view = partial(own.numbers, columns), own.view(columns)
            block = check() if view is None else view
            workers.map(lambda at: give(law, block[at], out[rows][at], check), slices_of(block))

        with workers_for(table.n_rows, self.n_jobs) as workers:
            table.in_runs(columns, workers, visit)
        return out

    @added_over_batches
    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        piece = self._piece(X, **arguments)
        scores, weights = self._by_row(Law.scores, piece.table), piece.units.weights
        return float((scores if weights is None else scores * weights).sum()), piece.tally().n


def _rows(columns: list[Hashable], piece: Piece) -> Rows:
    return Rows((piece.table.numbers(columns),), piece.units.weights)
