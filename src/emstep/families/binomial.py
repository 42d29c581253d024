"""Successes out of a known number of trials."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, ExponentialFamily
from emstep.families.cells import (
    check_trials,
    laid_out,
    read_counts,
    read_failures,
    read_trials,
    trials_to_draw,
)
from emstep.families.centring import standardise
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, ratio, safe_log
from emstep.kernels.shares import take_chances


class Binomial(ExponentialFamily):
    """Independent counts of successes.

    The parameter is `p`, the probability of success in one trial, of shape (k, d).

    Args:
        columns: The columns. By default, all that no other family takes.
        trials: One number for all rows, or the name of a column.
        name: The prefix of its keys in `params_`.
    """

    is_continuous, holds_counts = False, True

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
        features, successes, seen = laid_out(read_counts(table, self.columns), 1)
        seen[:], features[-1] = read_failures(table, self.columns, self.trials, successes, seen)
        return features.T

    def coefficients(self, params: Params) -> Array:
        p = params["p"]
        return np.concatenate([safe_log(p), safe_log(1 - p), np.ones((len(p), 1))], 1)

    def expected_features(self, params: Params) -> Array:
        """Count an imagined row as one trial."""
        p = params["p"]
        return np.concatenate([p, 1 - p, np.zeros((len(p), 1))], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        d = len(self.columns)
        return {"p": best_chance(stats[:, :d], stats[:, d:-1], params["p"])}

    def gradient(self, params: Params, stats: Array) -> Params:
        d = len(self.columns)
        return {"p": slope_in_chance(stats[:, :d], stats[:, d:-1], params["p"])}

    def coordinates(self, rows: Array) -> Array:
        successes, failures = np.split(rows[:, :-1], 2, axis=1)
        return standardise(ratio(successes, successes + failures, np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        return np.asarray(rng.binomial(trials_to_draw(given, self.trials), params["p"][components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        return np.asarray(resp.T @ params["p"] * read_trials(table, self.trials)[:, None])


def best_chance(successes: Array, failures: Array, otherwise: Array) -> Array:
    take_chances(successes, failures, otherwise, p := np.empty(successes.shape))
    return p


def slope_in_chance(successes: Array, failures: Array, p: Array) -> Array:
    return np.asarray(ratio(successes, p, 0.0) - ratio(failures, 1 - p, 0.0))
