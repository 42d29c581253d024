"""Counts that share out a row's total."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import counts_in, standardise
from emstep.families.categorical import Tallied
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, checked, ratio, safe_log


class _Work(NamedTuple):
    counts: Array  # (n, d)
    p: Array
    log_p: Array
    gaps: Array  # The rows that have an empty cell; the rest describes only those.
    empty: Array
    totals: Array
    seen_share: Array  # (k, rows): the probability of the cells that are there.


class Multinomial(Tallied):
    """Counts over the columns, given each row's total. The parameter is `p`, (k, d).

    A row with empty cells says how its other cells share their own total. `sample` draws rows whose
    total is `total`, the median in the training data.
    """

    def learn(self, table: Table) -> None:
        if len(self.columns) < 2:
            raise ValueError("Multinomial needs one column of counts for each of 2 or more kinds.")
        totals = np.nansum(counts_in(table, self.columns), 1, dtype=np.float64)
        self.total = max(round(np.median(totals)), 1)

    def learnt(self) -> dict[str, Any]:
        return {"total": self.total}

    def recall(self, learnt: dict[str, Any]) -> None:
        self.total = int(checked(learnt["total"], "total", Domain.POSITIVE))

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.SIMPLEX, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the counts, which cells are empty, whether any is, and the log coefficient."""
        counts = counts_in(table, self.columns).astype(np.float64)
        empty = np.isnan(counts)
        counts[empty] = 0
        ways = gammaln(counts.sum(1) + 1) - gammaln(counts + 1).sum(1)
        return np.column_stack([counts, empty, empty.any(1), ways])

    def width(self, k: int) -> int:
        return len(self.columns)

    def initial(self, rows: Array, weights: Array) -> Params:
        counts = weights @ rows[:, : len(self.columns)] + 0.5
        return {"p": counts[None] / counts.sum()}

    def prepare(self, params: Params) -> tuple[Array, Array]:
        return params["p"], safe_log(params["p"])

    def evaluate(self, rows: Array, prepared: tuple[Array, Array]) -> tuple[Array, _Work]:
        (p, log_p), d = prepared, len(self.columns)
        counts, gaps = rows[:, :d], np.flatnonzero(rows[:, -2])
        empty, totals = rows[gaps, d:-2], counts[gaps].sum(1)
        seen_share = np.maximum(p @ (1 - empty).T, 1e-100)
        table = log_p @ counts.T + rows[:, -1]
        table[:, gaps] -= totals * np.log(seen_share)
        return table, _Work(counts, p, log_p, gaps, empty, totals, seen_share)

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
        counts, empty = np.split(rows[:, :-2], 2, axis=1)
        roots = np.sqrt(ratio(counts, counts.sum(1, keepdims=True), np.nan))
        return standardise(np.where(empty, np.nan, roots))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        p = params["p"] / params["p"].sum(1, keepdims=True)
        return rng.multinomial(self.total, p[components])

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        work = self.evaluate(rows, self.prepare(params))[1]
        draws = np.where(work.empty.all(1), self.total, work.totals / work.seen_share)
        filled = work.counts.copy()
        filled[work.gaps] = (resp[:, work.gaps] * draws).T @ work.p
        return filled
