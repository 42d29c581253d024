"""`DawidSkene`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter
from emstep.engine.run import Settings
from emstep.errors import DataError
from emstep.estimators import layout
from emstep.estimators.base import Estimator
from emstep.estimators.units import read_groups
from emstep.executors.threads import Workers
from emstep.families.proportions import Proportions
from emstep.models.composite import Slot
from emstep.models.mixture import normalised
from emstep.models.raters.model import Confusions, RaterModel, by_item
from emstep.models.raters.task import RaterTask, average_rater
from emstep.models.rows import Rows
from emstep.models.samples import Samples

MAX_CONFUSIONS = 20_000_000
_FEW_IN_A_ROW = 10  # Ratings for each row of a confusion matrix.
_MANY_RATERS = 30
_SPARSE_PRIOR = 2.0
_NO_GAPS = "but this column must have a value in every row"


class DawidSkene(Estimator):
    """True labels, and each rater's confusion matrix, from a table with one row for each rating.

    Args:
        item: The column that says what was rated.
        rater: The column that says who rated it. A rater may rate an item more than once.
        label: The column of ratings. Its distinct values are the classes.
        prior: Imagined ratings that draw each rater towards the average one, as a number for
            each cell of a confusion matrix. None is plain maximum likelihood. "auto" is that too,
            unless the raters have too few ratings for it.

    The other options are those of `Mixture`.
    """

    _model: RaterModel

    def __init__(
        self,
        item: Hashable = "item",
        rater: Hashable = "rater",
        label: Hashable = "label",
        *,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        prior: float | Mapping[str, Any] | str | None = "auto",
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
        self.item = item
        self.rater = rater
        self.label = label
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

    def fit(self, X: Any, y: Any = None) -> Self:
        if len(set(self._columns)) < 3:
            raise ValueError(f"item, rater and label must be three columns, not {self._columns}.")
        self._begin(table := self._table(X), X)
        part, codes = self._learn(table)
        rows, rng = by_item(read_groups(table, self.item), codes), self._rng()
        self.n_items_, k = rows.n_units, len(part.labels)
        slots = [Slot(part, k), Slot(Proportions("weights"), k)]
        self.prior_ = prior = self._default_prior(k) if self.prior == "auto" else self.prior
        model = RaterModel(
            layout.constrain(
                slots, self.fixed, prior, lambda: average_rater(RaterModel(slots), rows)
            )
        )
        with Workers(self.n_jobs) as workers:
            task = RaterTask(model, Samples(rows, rng, workers, Meter()))
            starts = [task.complete(model.accept(self.start, "start"), rng)] if self.start else []
            self._solve([task], rows.n_units, rng, starts=starts)
        return self

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the classes."""
        return np.asarray(self._labels)

    @property
    def raters_(self) -> Array:
        """The raters, in the order of `params_["confusion"]`."""
        return np.asarray(pd.Index(self._part.raters))

    def predict_proba(self, X: Any) -> Array:
        """Return the chance of each class, with a row for each item of `X`, in sorted order.

        A rater whom the fit never saw counts as the mean of the known ones.
        """
        return np.asarray(self._posterior(X)[2].T)

    def predict(self, X: Any) -> Array:
        """Return the likeliest label of each item. `item_table` has them by the items' names."""
        return np.asarray(self._labels.take(self._posterior(X)[2].argmax(0)))

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> Array:
        """Return the log-likelihood of each item's ratings."""
        return self._posterior(X)[3]

    def item_table(self, X: Any) -> pd.DataFrame:
        """Return each item's likeliest label, its probability, and how the raters voted."""
        items, rows, resp, _ = self._posterior(X)
        best, votes = resp.argmax(0), self._with_stranger()[0].votes(rows)
        columns = {
            "label": self._labels.take(best),
            "probability": resp.max(0),
            "n_ratings": votes.sum(0).astype(np.int64),
            "n_agreeing": votes[best, np.arange(len(best))].astype(np.int64),
        }
        return pd.DataFrame(columns, items)

    def rater_table(self) -> pd.DataFrame:
        """Return each rater's chance of being right: on a random item, and in each class."""
        params, part = self.params_, self._part
        recall = np.einsum("jrj->rj", params["confusion"])
        columns = {"n_ratings": self._n_ratings, "accuracy": recall @ params["weights"]}
        columns |= {
            f"recall {label}": own for label, own in zip(part.labels, recall.T, strict=True)
        }
        return pd.DataFrame(columns, pd.Index(part.raters, name=self.rater))

    def confusion_matrix(self, rater: Any) -> pd.DataFrame:
        """Return a rater's chance of giving each label (column) to each class (row)."""
        if rater not in self._part.raters:
            raise ValueError(f"The model was not fitted on a rater {rater!r:.60}.")
        matrix = self.params_["confusion"][:, self._part.raters.index(rater)]
        return pd.DataFrame(matrix, self._labels.rename("true"), self._labels.rename("given"))

    @property
    def _columns(self) -> list[Hashable]:
        return [self.item, self.rater, self.label]

    @property
    def _part(self) -> Confusions:
        part: Confusions = self._fitted().slots[0].part
        return part

    @property
    def _labels(self) -> "pd.Index[Any]":
        labels: pd.Index[Any] = pd.Index(self._part.labels, name=self.label, tupleize_cols=False)
        return labels

    def _table(self, X: Any) -> Table:
        """A plain list of missing codes is for the labels: -9 may well be an item."""
        return Table(
            X, self.missing if isinstance(self.missing, dict) else {self.label: self.missing}
        )

    def _learn(self, table: Table) -> tuple[Confusions, Array]:
        """Find the labels, and the raters who gave any. Return the ratings' codes as well."""
        (who, raters), (given, labels) = table.factorize(self.rater), table.factorize(self.label)
        table.refuse(who < 0, [self.rater], _NO_GAPS)
        if not labels:
            raise DataError(f"Column {self.label!r} is empty in every row.")
        if len(labels) ** 2 * len(raters) > MAX_CONFUSIONS:
            raise DataError(
                f"Column {self.label!r} has {len(labels):,} labels and column {self.rater!r} has "
                f"{len(raters):,} raters. Their confusion matrices would have more than "
                f"{MAX_CONFUSIONS:,} cells."
            )
        counts = np.bincount(who[given >= 0], minlength=len(raters))
        self._n_ratings: Array = counts[counts > 0]
        if all(isinstance(label, float) and label.is_integer() for label in labels):
            labels = [int(label) for label in labels]  # An empty cell made them floats.
        part = Confusions([raters[at] for at in np.flatnonzero(counts)], labels)
        return part, self._codes(table, part, strangers=False)

    def _codes(self, table: Table, part: Confusions, *, strangers: bool) -> Array:
        """Code each rating. With `strangers`, any unknown rater comes after the known ones."""
        who, given = (
            _places(table, self.rater, part.raters),
            _places(table, self.label, part.labels),
        )
        table.refuse(who < 0, [self.rater], _NO_GAPS)
        k, is_given = len(part.labels), given >= 0
        table.refuse(given == k, [self.label], "a label that the model was not fitted on")
        if not strangers:
            unknown = (who == len(part.raters)) & is_given
            table.refuse(unknown, [self.rater], "a rater that the model was not fitted on")
        return np.asarray((1 + who * k + given) * is_given)

    def _default_prior(self, k: int) -> dict[str, float] | None:
        """With many raters of few ratings, the likelihood's maximum labels worse than a vote."""
        few = self._n_ratings[self._n_ratings < _FEW_IN_A_ROW * k]
        is_sparse = len(few) >= _MANY_RATERS and few.sum() > self._n_ratings.sum() / 3
        if not is_sparse or self.start or self._n_starts():
            return None
        self.notes_.append(
            f"{len(few):,} raters have under {_FEW_IN_A_ROW * k} ratings each, so a prior draws "
            "every rater towards the average one. prior=None gives plain maximum likelihood."
        )
        return {"confusion": _SPARSE_PRIOR}

    def _arrange(self, task: RaterTask, outcome: Outcome) -> Outcome:
        """Name the classes so that as many ratings as possible are right."""
        self.n_components_ = task.size
        if self.start or self.fixed or task.model.slots[0].prior is not None:
            return outcome
        order = linear_sum_assignment(outcome.stats[0].sum(1).T, maximize=True)[1]
        return replace(outcome, params=task.model.reorder(outcome.params, order))

    def _read(self, X: Any, *, strangers: bool) -> tuple["pd.Index[Any]", Rows]:
        part, table = self._part, self._align(self._table(X), self._columns)
        numbers, items = table.factorize(self.item)
        table.refuse(numbers < 0, [self.item], _NO_GAPS)
        codes = self._codes(table, part, strangers=strangers)
        return pd.Index(items, name=self.item), by_item(numbers, codes)

    def _with_stranger(self) -> tuple[RaterModel, Any]:
        """Return the model and its parameters with one more rater, the mean of the others."""
        (own, weights), part = self._outcome.params, self._part
        confusion = np.hstack([own["confusion"], own["confusion"].mean(1, keepdims=True)])
        slot = Slot(Confusions([*part.raters, None], part.labels), len(part.labels))
        return RaterModel([slot, self._model.slots[1]]), [{"confusion": confusion}, weights]

    def _posterior(self, X: Any) -> tuple["pd.Index[Any]", Rows, Array, Array]:
        items, rows = self._read(X, strangers=True)
        model, params = self._with_stranger()
        return items, rows, *normalised(model.log_joint(params, rows))

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        return self._read(X, strangers=False, **arguments)[1]

    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        scores = self.score_samples(X, **arguments)
        return float(scores.sum()), len(scores)


def _places(table: Table, name: Hashable, known: list[Any]) -> Array:
    """Return each cell's place in `known`: -1 if it is empty, and len(known) if it is new."""
    found, values = table.factorize(name)
    places = {value: at for at, value in enumerate(known)}
    return np.array([*(places.get(value, len(known)) for value in values), -1], np.int32)[found]
