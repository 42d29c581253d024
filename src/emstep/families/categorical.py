"""Columns that take one of a few values."""

from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Columns, Family, are_distinct
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio, safe_log
from emstep.kernels.lookup import count_codes, sum_lookups

MAX_CATEGORIES = 100_000
MAX_PADDED = 10_000_000  # Entries of `p` for one component.
_SHOWN_TO_STARTS = 20  # Starts look only at this many of a column's commonest categories.


class Tallied(Family):
    """Probabilities `p` that sum to 1 along their last axis. The statistics are their counts."""

    is_continuous = False

    def m_step(self, stats: Array, params: Params) -> Params:
        return {"p": ratio(stats, stats.sum(-1, keepdims=True), params["p"])}

    def q(self, params: Params, stats: Array) -> float:
        return float(np.vdot(stats, safe_log(params["p"])))

    def gradient(self, params: Params, stats: Array) -> Params:
        return {"p": ratio(stats, params["p"], 0.0)}

    def prior_statistics(self, centre: Params, rows: float) -> Array:
        """Count an imagined row as one draw."""
        return rows * centre["p"]

    def temper(self, stats: Array) -> Array:
        # The second term keeps a category that a sample lacks possible for the whole data.
        return np.asarray(stats + 0.02 * stats.mean(0) + 1e-3 * self.spaces["p"].used)


class Categorical(Tallied):
    """Independent columns of categories. The parameter is `p`, (k, d, most categories).

    `categories` lists each column's values in the order of `p`, which is padded with zeros.
    A value that the fit never saw is an error, or an empty cell with `unseen="missing"`, unless
    it differs from just one category, and only in letter case or surrounding spaces.
    """

    def __init__(
        self, columns: Columns = None, *, unseen: str = "error", name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        if unseen not in ("error", "missing"):
            raise ValueError(f"unseen must be 'error' or 'missing', not {unseen!r}.")
        self.unseen = unseen

    def learn(self, table: Table) -> None:
        categories = []
        for name in self.columns:
            values = table.factorize(name)[1]
            if len(values) > MAX_CATEGORIES:
                raise DataError(
                    f"Column {name!r} has {len(values):,} categories; the limit is "
                    f"{MAX_CATEGORIES:,}."
                )
            categories.append([_plain(value) for value in values])
        self.recall({"categories": categories})

    def learnt(self) -> dict[str, Any]:
        return {"categories": self.categories}

    def recall(self, learnt: dict[str, Any]) -> None:
        self.categories: list[list[Any]] = learnt["categories"]
        sizes = np.array([len(values) for values in self.categories])
        if len(sizes) != len(self.columns) or not all(map(are_distinct, self.categories)):
            raise ValueError("categories must hold a list of distinct values for each column")
        if len(sizes) * sizes.max() > MAX_PADDED:
            raise DataError(
                f"{len(sizes):,} columns with up to {sizes.max():,} categories pass the limit of "
                f"{MAX_PADDED:,} for their product. Give the largest a Categorical of its own."
            )
        self._used = np.arange(sizes.max()) < sizes[:, None]

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.SIMPLEX, self._used.shape, used=self._used)}

    def describe(self, index: tuple[int, ...]) -> str:
        return f"{self.columns[index[0]]}={self.categories[index[0]][index[1]]}"

    def read(self, table: Table) -> Array:
        """Number the categories of all columns in turn, from 1. An empty cell is 0."""
        block = np.empty((len(self.columns), table.n_rows), np.int32)
        first = 1
        for codes, name, known in zip(block, self.columns, self.categories, strict=True):
            found, values = table.factorize(name)
            unseen = -1 if self.unseen == "error" else 0
            numbers = [unseen if at is None else first + at for at in _places(values, known)]
            np.take([*numbers, 0], found, out=codes)
            table.refuse(codes < 0, [name], "a category that the model was not fitted on")
            first += len(known)
        return np.ascontiguousarray(block.T)

    def width(self, k: int) -> int:
        return len(self.columns)

    def initial(self, rows: Array, weights: Array) -> Params:
        counts = self.summarize(self.statistics(rows, weights[None]), (None, 1))
        return self.m_step(counts + 0.5 * self._used, {"p": counts})

    def prepare(self, params: Params) -> tuple[Array, int]:
        log_p = safe_log(params["p"][:, self._used])
        values = self._by_code(len(log_p))
        values[1:, : len(log_p)] = log_p.T
        return values, len(log_p)

    def evaluate(self, rows: Array, prepared: tuple[Array, int]) -> tuple[Array, Array]:
        table = np.empty((prepared[1], len(rows)))
        sum_lookups(rows, prepared[0], table)
        return table, rows

    def statistics(self, work: Array, resp: Array) -> Array:
        counts = self._by_code(len(resp))
        count_codes(work, resp, counts)
        return counts

    def summarize(self, sums: Array, prepared: tuple[Any, int]) -> Array:
        k = prepared[1]
        counts = np.zeros((k, *self._used.shape))
        counts[:, self._used] = sums[1:, :k].T
        return counts

    def coordinates(self, rows: Array) -> Array:
        counts = np.bincount(rows.ravel(), minlength=1 + self._used.sum())[1:]
        by_column = np.split(np.arange(len(counts)), np.cumsum(self._used.sum(1))[:-1])
        marks = []
        for column, codes in zip(rows.T, by_column, strict=True):
            shown = codes[np.argsort(-counts[codes], kind="stable")[:_SHOWN_TO_STARTS]]
            shares = counts[shown] / max(counts[codes].sum(), 1)
            marks.append((column[:, None] == shown + 1) - shares * (column > 0)[:, None])
        return np.asarray(np.sqrt(2) * np.hstack(marks))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> pd.DataFrame:
        codes = np.empty((len(self.columns), len(components)), np.intp)
        for j, p in enumerate(params["p"]):
            members = np.flatnonzero(components == j)
            for a, shares in enumerate(p):
                codes[a, members] = rng.choice(len(shares), len(members), p=shares / shares.sum())
        return self._values(codes)

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> pd.DataFrame:
        """Return the likeliest category."""
        return self._values(np.array([(resp.T @ p).argmax(1) for p in params["p"].swapaxes(0, 1)]))

    def _by_code(self, k: int) -> Array:
        return np.zeros((1 + self._used.sum(), k + -k % 4))

    def _values(self, codes: Array) -> pd.DataFrame:
        pairs = enumerate(zip(self.categories, codes, strict=True))
        return pd.DataFrame({a: pd.Index(known).take(chosen) for a, (known, chosen) in pairs})


def _places(values: list[Any], known: list[Any]) -> list[int | None]:
    """Find each value among the `known` ones: exactly, or else as the only one that reads alike."""
    exact = {value: at for at, value in enumerate(known)}
    alike: dict[str, int | None] = {}
    if not all(value in exact for value in values):
        for at, text in enumerate(map(_folded, known)):
            alike[text] = None if text in alike else at
    return [exact[value] if value in exact else alike.get(_folded(value)) for value in values]


def _folded(value: Any) -> str:
    return str(_plain(value)).strip().casefold()


def _plain(value: Any) -> Any:
    """Show the code 3 as 3, although an empty cell made its column floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
