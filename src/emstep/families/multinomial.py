"""Counts that share out a row's total."""

from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import counts_in
from emstep.families.cells import laid_out, read_counts
from emstep.families.centring import standardise
from emstep.families.part import Params
from emstep.families.proportions import Tallied
from emstep.families.spaces import Domain, Space, checked, ratio, safe_log
from emstep.kernels.cells import sum_log_factorials


class _Work(NamedTuple):
    counts: Array  # (n, d)
    p: Array
    log_p: Array
    gaps: Array  # The rows that have an empty cell; the rest describes only those.
    empty: Array
    totals: Array
    seen_share: Array  # (k, rows): the probability of the cells that are there.


class Multinomial(Tallied):
    """Counts over two or more columns, given each row's total.

    The parameter is `p`, of shape (k, d). A row with empty cells says how its other cells share
    their own total. `sample` keeps the totals of the rows in `X` if that has the columns, and
    otherwise gives every row the median total of the training data.

    Args:
        columns: The columns. By default, all that no other family takes.
        name: The prefix of its keys in `params_`.
    """

    holds_counts = True

    def learn(self, table: Table) -> None:
        if len(self.columns) < 2:
            raise ValueError("Multinomial needs one column of counts for each of 2 or more kinds.")
        self.total = max(round(np.median(self._totals(table))), 1)

    def learnt(self) -> dict[str, Any]:
        return {"total": self.total}

    def recall(self, learnt: dict[str, Any]) -> None:
        self.total = int(checked(learnt["total"], "total", Domain.POSITIVE))

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.SIMPLEX, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the counts, which cells are there, whether any is not, and the log coefficient."""
        features, counts, seen = laid_out(read_counts(table, self.columns), 2)
        features[-2] = 1 - seen.min(0)
        features[-1] = sum_log_factorials(counts.sum(0, keepdims=True)) - sum_log_factorials(counts)
        return features.T

    def width(self, k: int) -> int:
        return len(self.columns)

    def initial(self, rows: Array, weights: Array) -> Params:
        counts = weights @ rows[:, : len(self.columns)] + 0.5
        return {"p": counts[None] / counts.sum()}

    def prepare(self, params: Params) -> tuple[Array, Array]:
        return params["p"], safe_log(params["p"])

    def evaluate(self, rows: Array, prepared: tuple[Array, Array]) -> tuple[Array, _Work]:
        (p, log_p), d = prepared, len(self.columns)
        counts, gaps = rows[:, :d], np.flatnonzero(rows[:, -2] > 0)
        seen, totals = rows[gaps, d:-2], counts[gaps].sum(1)
        seen_share = np.maximum(p @ seen.T, 1e-100)
        table = log_p @ counts.T
        table += rows[:, -1]
        table[:, gaps] -= totals * np.log(seen_share)
        return table, _Work(counts, p, log_p, gaps, 1 - seen, totals, seen_share)

    def statistics(self, work: _Work, resp: Array) -> Array:
        """An empty cell counts the draws that fell in it while the others reached their total."""
        draws = resp[:, work.gaps] * work.totals / work.seen_share
        return np.asarray(resp @ work.counts + work.p * (draws @ work.empty))

    def hidden_divergence(self, old_work: _Work, new_work: _Work) -> Array:
        old, new = old_work, new_work
        hidden = (old.p * (old.log_p - new.log_p)) @ old.empty.T / old.seen_share
        divergence = np.zeros((len(old.p), len(old.counts)))
        divergence[:, old.gaps] = old.totals * (np.log(old.seen_share / new.seen_share) + hidden)
        return divergence

    def rounding(self, params: Params, stats: Array) -> float:
        return -1e-14 * self.q(params, stats) + 1e-14 * float(stats.sum())

    def coordinates(self, rows: Array) -> Array:
        counts, seen = np.split(rows[:, :-2], 2, axis=1)
        roots = np.sqrt(ratio(counts, counts.sum(1, keepdims=True), np.nan))
        return standardise(np.where(seen, roots, np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        p = params["p"] / params["p"].sum(1, keepdims=True)
        has_totals = given and set(self.columns) <= set(given.names)
        return rng.multinomial(self._totals(given) if has_totals else self.total, p[components])

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        work = self.evaluate(rows, self.prepare(params))[1]
        draws = np.where(work.empty.all(1), self.total, work.totals / work.seen_share)
        filled = work.counts.copy()
        filled[work.gaps] = (resp[:, work.gaps] * draws).T @ work.p
        return filled

    def _totals(self, table: Table) -> Array:
        return np.asarray(laid_out(counts_in(table, self.columns))[1].sum(0), np.int64)
