"""Dawid and Skene's model: an item has one true label, which each rater confuses in their own way.

The data is `Rows` whose units are items. Its one column holds a code for each rating:
1 + rater * k + label, or 0 where the label is empty.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Params
from emstep.families.proportions import Proportions
from emstep.families.spaces import safe_log
from emstep.kernels.ragged import blank_table, count_runs, gather_runs, sum_runs
from emstep.kernels.softmax import NO_WEIGHTS, softmax
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.mixture.model import normalised
from emstep.models.rows import Rows

_TILE = 2**17  # Ratings.
_MAX_CHUNKS = 8
_BOLDEST = 100  # The most by which a leap lengthens EM's step.


class Confusions(Proportions):
    """`confusion[true, rater, given]` is the chance that the rater gives that label."""

    def __init__(self, raters: list[Any], labels: list[Any]) -> None:
        super().__init__("confusion", (len(raters), len(labels)))
        self.raters, self.labels = raters, labels

    def places(self, raters: list[Any]) -> Array:
        """Return where these raters are among the known ones, or -1."""
        return np.array([self._places.get(rater, -1) for rater in raters], np.intp)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {rater: at for at, rater in enumerate(self.raters)}

    def describe(self, index: tuple[int, ...]) -> str:
        return f"{self.raters[index[0]]}={self.labels[index[1]]}"

    def prepare(self, params: Params) -> Array:
        """Return the log chance of each code in each class."""
        return _by_code(safe_log(params["confusion"]))


class RaterModel(Composite):
    """A slot of `Confusions`, and one of weights. The statistics of both are expected counts."""

    @staticmethod
    def of(raters: list[Any], labels: list[Any]) -> "RaterModel":
        """Return the model with no fixed values and no priors."""
        parts = Confusions(raters, labels), Proportions("weights")
        return RaterModel([Slot(part, len(labels)) for part in parts])

    @property
    def k(self) -> int:
        return self.slots[0].k

    def chunks(self, rows: Rows) -> list[Rows]:
        """Each chunk has its own table of counts, so it gets more ratings than that has codes."""
        return rows.pieces(max(_TILE, 24 * self._n_codes, -(-rows.n_rows // _MAX_CHUNKS)))

    def e_step(self, params: AllParams | Prepared, rows: Rows) -> tuple[float, list[Array]]:
        values, log_weights = self.ready(params)
        log_likelihood, sums, items = 0.0, blank_table(*values.shape), np.zeros(self.k)
        for tile in rows.pieces(_TILE):
            table = self._look_up(values, tile)
            weights = NO_WEIGHTS if tile.weights is None else tile.weights
            log_likelihood += softmax(table, log_weights, weights, np.empty(tile.n_units), items)
            count_runs(*_runs(tile), table, sums)
        return log_likelihood, [self._by_class(sums), items]

    def leap(self, stats: Sequence[Array], params: AllParams, update: AllParams) -> AllParams:
        """EM moves a chance in proportion to itself. Move each as if one more rating backed it."""
        if self.slots[0].prior is not None:
            return update  # No chance is near 0.
        old, new = params[0]["confusion"], update[0]["confusion"]
        growth = new / (old + 1e-300)
        mobility = old + np.minimum(1 / (_row_sums(stats[0]) + 1e-9), _BOLDEST * old)
        growth -= _row_sums(mobility * growth) / _row_sums(mobility)
        bold = np.maximum(old + mobility * growth, new / 10)
        return [{"confusion": bold / _row_sums(bold)}, update[1]]

    def delta_h(self, old: AllParams | Prepared, new: AllParams | Prepared, rows: Rows) -> float:
        before, after = self.log_joint(old, rows), self.log_joint(new, rows)
        resp, scores = normalised(before)
        log_ratio = (after - normalised(after)[1]) - (before - scores)
        return float((resp * log_ratio).sum(0) @ rows.unit_weights())

    def log_joint(self, params: AllParams | Prepared, rows: Rows) -> Array:
        """Return the (k, items) log chances of an item's class together with its ratings."""
        values, log_weights = self.ready(params)
        return np.asarray(self._look_up(values, rows) + log_weights[:, None])

    def votes(self, rows: Rows, say: Array | None = None) -> Array:
        """Return the (k, items) votes for each label. `say` is the weight of each rater's."""
        say = np.ones(len(self.slots[0].part.raters)) if say is None else say
        return self._look_up(_by_code(np.eye(self.k)[:, None, :] * say[:, None]), rows)

    def counts(self, resp: Array, rows: Rows) -> Array:
        """Return the (k, raters, k) expected counts of ratings, given the items' classes."""
        sums = blank_table(1 + self._n_codes, self.k)
        count_runs(*_runs(rows), resp, sums)
        return self._by_class(sums)

    @property
    def _n_codes(self) -> int:
        return self.k * len(self.slots[0].part.raters)

    def _look_up(self, values: Array, rows: Rows) -> Array:
        table = np.empty((self.k, rows.n_units))
        sum_runs(*_runs(rows), values, table)
        return table

    def _by_class(self, sums: Array) -> Array:
        return np.ascontiguousarray(sums[1:, : self.k].T).reshape(self.k, -1, self.k)


def by_item(items: Array, raters: Array, labels: Array, k: int) -> Rows:
    """Gather ratings by item. All three are numbered from 0, and an empty label is -1."""
    codes = (1 + raters * k + labels) * (labels >= 0)
    bounds = np.append(0, np.cumsum(np.bincount(items)))
    gathered = np.empty(len(codes), np.int32)
    gather_runs(items, codes, bounds, gathered)
    return Rows((gathered[:, None],), bounds=bounds)


def _row_sums(table: Array) -> Array:
    return np.asarray(table @ np.ones((table.shape[2], 1)))  # Quicker than `sum` on a short axis.


def _runs(rows: Rows) -> tuple[Array, Any]:
    return rows.blocks[0].ravel(), rows.bounds


def _by_code(table: Array) -> Array:
    """Lay a (k, raters, k) table out for the leaves. Code 0 gets zeros."""
    k = len(table)
    values = blank_table(1 + table[0].size, k)
    values[1:, :k] = table.reshape(k, -1).T
    return values
