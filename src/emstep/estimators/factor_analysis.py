"""`FactorAnalysis`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from emstep.arrays import Array
from emstep.data.table import Table, like
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter
from emstep.engine.run import Settings
from emstep.errors import DataError
from emstep.estimators import layout
from emstep.estimators.base import Estimator
from emstep.estimators.units import Units, named_columns
from emstep.executors.threads import Workers
from emstep.families.base import Columns
from emstep.families.gaussian import Gaussian
from emstep.models.composite import Slot
from emstep.models.factors.law import Law
from emstep.models.factors.model import FactorModel
from emstep.models.factors.part import Factors, holds
from emstep.models.factors.rotation import upright, varimax
from emstep.models.factors.task import Condensed, FactorTask, independent
from emstep.models.rows import Rows
from emstep.models.samples import Samples


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Maximum-likelihood factor analysis, or probabilistic PCA, with empty cells allowed.

    Args:
        n_factors: The number of factors.
        columns: The columns to model; by default all.
        noise: "diagonal" gives each column a uniqueness of its own. "isotropic" gives all the
            same one, in the data's units, which is probabilistic PCA.
        rotation: "varimax", or None for the orientation in which the first factor is the best
            determined, and so on.
        prior: A number of imagined rows in which the columns are independent.
        accelerate: If false, each step is the textbook one, which is far slower.

    The other options are those of `Mixture`.
    """

    _model: FactorModel

    def __init__(
        self,
        n_factors: int = 1,
        columns: Columns = None,
        *,
        noise: str = "diagonal",
        rotation: str | None = None,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        prior: float | None = None,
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
    ) -> None:
        self.n_factors = n_factors
        self.columns = columns
        self.noise = noise
        self.rotation = rotation
        self.start = start
        self.fixed = fixed
        self.prior = prior
        self.missing = missing
        self.n_init = n_init
        self.accelerate = accelerate
        self.tol = tol
        self.max_iter = max_iter
        self.set_aside = set_aside
        self.verify = verify
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def set_aside_(self) -> Array:
        """Always empty: this model sets no rows aside, whatever `set_aside` says."""
        self._fitted()
        return np.empty(0, np.intp)

    @property
    def n_components_(self) -> int:
        """The number of factors."""
        return self._part.n_factors

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight`, an array or a column's name, counts repeats of a row."""
        self._check_options()
        self._begin(table := Table(X, self.missing), X, sample_weight=sample_weight)
        reserved = named_columns(sample_weight)
        table, weights = _counted(table, sample_weight)
        columns = layout.with_columns([Gaussian(self.columns)], table, reserved)[0].columns
        rows, rng = Rows((table.numbers(columns),), weights), self._rng()
        with Workers(self.n_jobs) as workers:
            data = Condensed(Samples(rows, rng, workers, Meter(passes=1)))
            task = FactorTask(model := self._build(columns, data), data)
            starts = [task.complete(model.accept(self.start, "start"), rng)] if self.start else []
            self._solve([task], rows.total, rng, starts=starts)
        if data.is_complete:
            self.n_passes_ = 1  # Every step works on the covariance alone.
        for note in self._notes():
            self._warn(note)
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

    def transform(self, X: Any, **arguments: Any) -> Array:
        """Return the (rows, factors) posterior means of the factors, given the cells there are."""
        tiles, law = self._fitted().filled(self._outcome.params, self._rows(X)), self._law
        return np.concatenate([law.factors((tile - law.mean).T).T for tile in tiles])

    def score_samples(self, X: Any, **arguments: Any) -> Array:
        """Return the log-likelihood of each row."""
        rows = self._rows(X)
        return self._model.log_densities(self._outcome.params, rows)

    def impute(self, X: Any, **arguments: Any) -> Any:
        """Return a copy of `X` with each empty cell at its mean given the rest of its row."""
        table, columns = self._table(X), self._part.columns
        block, frame = table.numbers(columns), table.to_frame()
        filled = np.concatenate(list(self._model.filled(self._outcome.params, Rows((block,)))))
        for at in np.flatnonzero(np.isnan(block).any(0)):
            frame[columns[at]] = filled[:, at]
        return like(X, frame)

    def sample(self, n_samples: int = 1) -> tuple[Any, Array]:
        """Return random rows, and their factors."""
        law, rng = self._law, self._rng()
        if not (isinstance(n_samples, Integral) and n_samples >= 1):
            raise ValueError(f"n_samples must be a whole number from 1, not {n_samples!r}.")
        factors = rng.standard_normal((n_samples, self.n_factors_))
        noise = rng.standard_normal((n_samples, len(law.mean))) * self.params_["uniqueness"] ** 0.5
        frame = pd.DataFrame(law.mean + factors @ law.loadings.T + noise, None, self._part.columns)
        frame = frame[[name for name in self._names if name in frame]]
        return frame if self._is_named else frame.to_numpy(copy=True), factors

    @property
    def _part(self) -> Factors:
        part: Factors = self._fitted().slots[0].part
        return part

    @property
    def _law(self) -> Law:
        return self._part.prepare(self._outcome.params[0])

    @property
    def _n_features_out(self) -> int:
        return self._part.n_factors

    def _check_options(self) -> None:
        if not (isinstance(self.n_factors, Integral) and self.n_factors >= 1):
            raise ValueError(
                f"n_factors must be a whole number from 1, not {self.n_factors!r:.60}."
            )
        if self.noise not in ("diagonal", "isotropic"):
            raise ValueError(f"noise must be 'diagonal' or 'isotropic', not {self.noise!r:.60}.")
        if self.rotation not in (None, "varimax"):
            raise ValueError(f"rotation must be 'varimax' or None, not {self.rotation!r:.60}.")

    def _build(self, columns: Sequence[Hashable], data: Condensed) -> FactorModel:
        q, d = int(self.n_factors), np.count_nonzero(data.variances)
        if q >= d:
            raise DataError(
                f"n_factors = {q} needs at least {q + 1} columns that vary, but there are {d} "
                f"(n_samples = {self.n_rows_}, n_features = {len(columns)})."
            )
        forms = {"isotropic": self.noise == "isotropic", "textbook": not self.accelerate}
        part = Factors(columns, q, data.mean, data.variances, **forms)
        slots = layout.constrain(
            [Slot(part, 1)], self.fixed, self.prior, lambda: independent(part, data)
        )
        if self.rotation and holds(slots[0].fixed, "loadings"):
            raise ValueError("A rotation would move the fixed loadings.")
        return FactorModel(slots)

    def _arrange(self, task: FactorTask, outcome: Outcome) -> Outcome:
        slot, params = task.model.slots[0], outcome.params[0]
        self.n_factors_, self.n_iter_ = task.size, len(outcome.steps)
        is_oriented = holds(slot.fixed, "loadings") or "loadings" in (self.start or ())
        if is_oriented and not self.rotation:
            return outcome
        law = task.model.law(outcome.params)
        loadings = law.loadings @ law.turn.T
        if self.rotation:
            loadings = varimax(loadings, slot.part.spread)
        loadings = upright(loadings, slot.part.spread)
        return replace(outcome, params=[params | {"loadings": loadings[None]}])

    def _notes(self) -> list[str]:
        part, fixed = self._part, self._model.slots[0].fixed
        if part.isotropic:
            return []
        is_zero = (self.params_["uniqueness"] == 0) & np.isnan(fixed.get("uniqueness", np.nan))
        is_zero = is_zero.ravel() & part.varies & (not self._outcome.flaw)
        notes = [
            f"Column {part.columns[a]!r} is constant. It has no say in the factors, and shifts the "
            "log-likelihood by a constant."
            for a in np.flatnonzero(~part.varies)
        ]
        if names := [repr(part.columns[a]) for a in np.flatnonzero(is_zero)]:
            notes.append(
                f"The uniqueness of {', '.join(names)} is zero (a Heywood case): the likelihood is "
                "highest where the factors leave no noise there. Too many factors or too few rows "
                "often cause this."
            )
        d = len(part.columns)
        if not fixed and self.n_parameters_ > d * (d + 3) // 2:
            most = int(d + (1 - (8 * d + 1) ** 0.5) / 2)
            notes.append(
                f"n_factors = {part.n_factors} is more than {d} columns can identify, which is "
                f"{most}: other loadings and uniquenesses fit just as well."
            )
        return notes

    def _table(self, X: Any) -> Table:
        columns = self._part.columns
        return self._align(Table(X, self.missing), columns)

    def _rows(self, X: Any) -> Rows:
        return Rows((self._table(X).numbers(self._part.columns),))

    def _observations(self, X: Any, sample_weight: Any = None) -> Rows:  # type: ignore[override]
        table, weights = _counted(self._table(X), sample_weight)
        return Rows((table.numbers(self._part.columns),), weights)

    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        rows = self._observations(X, **arguments)
        scores = self._model.log_densities(self._outcome.params, rows)
        return float(scores @ rows.unit_weights()), rows.total


def _counted(table: Table, sample_weight: Any) -> tuple[Table, Array | None]:
    """Return the rows whose weight is above 0, and those weights."""
    weights = Units.read(table, sample_weight=sample_weight).weights
    if weights is None or weights.all():
        return table, weights
    return table.select(weights > 0), weights[weights > 0]
