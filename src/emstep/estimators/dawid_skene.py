"""`DawidSkene`."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.engine.outcome import Outcome
from emstep.engine.problem import Meter
from emstep.estimators.columns import layout
from emstep.estimators.common.base import Estimator
from emstep.estimators.common.options import count_starts
from emstep.estimators.inputs import ratings
from emstep.executors.threads import Workers
from emstep.models.mixture.model import normalised
from emstep.models.raters.model import Confusions, RaterModel, by_item
from emstep.models.raters.task import RaterTask, average_rater
from emstep.models.rows import Rows
from emstep.models.samples import Samples

_FEW_IN_A_ROW = 10  # Ratings for each row of a confusion matrix.
_MANY_RATERS = 30
_SPARSE_PRIOR = 2.0


class _Posterior(NamedTuple):
    items: list[Any]
    resp: Array  # (k, items)
    scores: Array
    votes: Callable[[], Array]


@dataclass(eq=False, repr=False)
class DawidSkene(Estimator):
    """True labels, and each rater's confusion matrix, from a table with one row for each rating.

    Options and attributes that are not listed here are those of [`Mixture`][emstep.Mixture].

    Args:
        item: The column that says what was rated.
        rater: The column that says who rated it. A rater may rate an item more than once.
        label: The column of ratings. Its distinct values are the classes.
        prior: Imagined ratings that draw each rater towards the average one, as a number for
            each cell of a confusion matrix. None is plain maximum likelihood. "auto" is that too,
            unless the raters have too few ratings for it.
        set_aside: It has no effect: this model sets no rows aside.

    Attributes:
        params_ (dict): "weights", (k,), and "confusion", (k, raters, k), which is indexed by true
            class, rater and given label.
        prior_ (dict | float | None): The prior that was used.
        n_items_ (int): The number of items, which is the n of BIC.
    """

    _hidden = "class"
    _can_stream = False  # An item's ratings may lie anywhere.

    item: Hashable = "item"
    rater: Hashable = "rater"
    label: Hashable = "label"
    _: KW_ONLY
    prior: float | Mapping[str, Any] | str | None = "auto"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to a table, array or file with a row for each rating. `y` is ignored."""
        if len(set(self._columns)) < 3:
            raise ValueError(f"item, rater and label must be three columns, not {self._columns}.")
        self._begin(table := self._table(X), X)
        (free, rows, self._n_ratings), rng = ratings.learn(table, *self._columns), self._rng()
        self.n_items_ = rows.n_units
        self.prior_ = self._default_prior(free.k) if self.prior == "auto" else self.prior
        centre = partial(average_rater, free, rows)
        model = RaterModel(layout.constrain(free.slots, self.fixed, self.prior_, centre))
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
        return np.asarray(self._posterior(X).resp.T)

    def predict(self, X: Any) -> Array:
        """Return the likeliest label of each item. `item_table` has them by the items' names."""
        return np.asarray(self._labels.take(self._posterior(X).resp.argmax(0)))

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit the model, and return the likeliest label of each item, in sorted order."""
        return self.fit(X).predict(X)

    def score_samples(self, X: Any) -> Array:
        """Return the log-likelihood of each item's ratings."""
        return self._posterior(X).scores

    def item_table(self, X: Any) -> pd.DataFrame:
        """Return each item's likeliest label, its probability, and how the raters voted."""
        items, resp, _, count_votes = self._posterior(X)
        best, votes = resp.argmax(0), count_votes()
        columns = {
            "label": self._labels.take(best),
            "probability": resp.max(0),
            "n_ratings": votes.sum(0).astype(np.int64),
            "n_agreeing": votes[best, np.arange(len(best))].astype(np.int64),
        }
        return pd.DataFrame(columns, pd.Index(items, name=self.item))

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

    def _default_prior(self, k: int) -> dict[str, float] | None:
        """With many raters of few ratings, the likelihood's maximum labels worse than a vote."""
        few = self._n_ratings[self._n_ratings < _FEW_IN_A_ROW * k]
        is_sparse = len(few) >= _MANY_RATERS and few.sum() > self._n_ratings.sum() / 3
        if not is_sparse or self.start or count_starts(self.n_init):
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
        order = scipy.optimize.linear_sum_assignment(outcome.stats[0].sum(1).T, maximize=True)[1]
        return replace(outcome, params=task.model.reorder(outcome.params, order))

    def _read(self, X: Any) -> tuple[Table, Array]:
        """Return new ratings, and the class of each one's label, or -1 if that is empty."""
        labels, table = self._part.labels, self._align(self._table(X), self._columns)
        return table, ratings.classes_of(table, self.label, labels)

    def _posterior(self, X: Any) -> _Posterior:
        """Work with a model of just the raters in `X`, so that a few ratings cost little."""
        table, given = self._read(X)
        which, items = ratings.named(table, self.item)
        who, raters = ratings.named(table, self.rater)
        (own, weights), places = self._outcome.params, self._part.places(raters)
        confusion = own["confusion"].take(places, 1)
        if (is_new := places < 0).any():
            confusion[:, is_new] = own["confusion"].mean(1, keepdims=True)
        model = RaterModel.of(raters, self._part.labels)
        rows = by_item(which, who, given, model.k)
        resp, scores = normalised(model.log_joint([{"confusion": confusion}, weights], rows))
        return _Posterior(items, resp, scores, partial(model.votes, rows))

    def _observations(self, X: Any, **arguments: Any) -> Rows:
        table, given = self._read(X, **arguments)
        who, raters = ratings.named(table, self.rater)
        who = self._part.places(raters)[who]
        reason = "a rater that the model was not fitted on"
        table.refuse((who < 0) & (given >= 0), [self.rater], reason)
        return by_item(ratings.named(table, self.item)[0], who, given, self._model.k)

    def _log_likelihood(self, X: Any, **arguments: Any) -> tuple[float, float]:
        scores = self.score_samples(X, **arguments)
        return float(scores.sum()), len(scores)
