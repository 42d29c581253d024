"""Successes out of a known number of trials."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy.special import gammaln

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, ExponentialFamily, counts_in, standardise
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio, safe_log


class Binomial(ExponentialFamily):
    """Independent counts of successes. The parameter is `p`, (k, d).

    `trials` is one number for all rows, or the name of a column.
    """

    is_continuous = False

    def __init__(
        self, columns: Columns = None, trials: int | str | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.trials = check_trials(trials)

    @property
    def inputs(self) -> list[Hashable]:
        return [self.trials] if isinstance(self.trials, str) else []

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.PROBABILITY, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the features: successes, failures, and the log binomial coefficients."""
        successes, failures = read_successes(table, self.columns, self.trials)
        ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        features: Array = np.nan_to_num(np.vstack([successes.T, failures.T, np.nansum(ways, 1)]))
        return features.T

    def features(self, rows: Array) -> Array:
        return rows.T

    def coefficients(self, params: Params) -> Array:
        p = params["p"]
        return np.concatenate([safe_log(p), safe_log(1 - p), np.ones((len(p), 1))], 1)

    def expected_features(self, params: Params) -> Array:
        """Count an imagined row as one trial."""
        p = params["p"]
        return np.concatenate([p, 1 - p, np.zeros((len(p), 1))], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        d = len(self.columns)
        p = ratio(stats[:, :d], stats[:, :d] + stats[:, d:-1], params["p"])
        # A few failures must not round away: p = 1 would make their rows impossible.
        return {"p": np.where(stats[:, d:-1] > 0, np.minimum(p, 1 - 2**-53), p)}

    def gradient(self, params: Params, stats: Array) -> Params:
        p, d = params["p"], len(self.columns)
        return {"p": ratio(stats[:, :d], p, 0.0) - ratio(stats[:, d:-1], 1 - p, 0.0)}

    def coordinates(self, rows: Array) -> Array:
        successes, failures = np.split(self.features(np.asarray(rows, np.float64))[:-1], 2)
        return standardise(ratio(successes, successes + failures, np.nan).T)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        trials = read_trials(given, self.trials)
        if self.inputs:
            given.refuse(np.isnan(trials), self.inputs, "but a draw needs its number of trials")
        return np.asarray(rng.binomial(np.asarray(trials, np.int64), params["p"][components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Any:
        return np.asarray(resp.T @ params["p"] * read_trials(table, self.trials))


def check_trials(trials: int | str | None) -> int | str:
    if isinstance(trials, str) or (trials is not None and trials >= 1 and trials % 1 == 0):
        return trials
    raise ValueError(
        f"trials must be a whole number, 1 or more, or a column's name, not {trials!r}."
    )


def read_trials(table: Table, trials: int | str) -> Array:
    return (
        counts_in(table.verbatim(), [trials])
        if isinstance(trials, str)
        else np.full((1, 1), trials)
    )


def read_successes(table: Table, columns: list[Hashable], trials: int | str) -> tuple[Array, Array]:
    """Return the successes and the failures, which are both NaN where a cell is empty."""
    successes = counts_in(table, columns).astype(np.float64)
    failures = read_trials(table, trials) - successes
    lacking = np.any(np.isnan(failures) & ~np.isnan(successes), axis=1, keepdims=True)
    table.refuse(lacking, [trials], "but that row has a count of successes")
    table.refuse(failures < 0, columns, f"which is more than its trials ({trials!r})")
    return successes, failures
