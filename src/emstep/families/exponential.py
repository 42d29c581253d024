"""Waiting times with a constant hazard."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, ExponentialFamily
from emstep.families.cells import laid_out, read_events
from emstep.families.centring import standardise
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, checked, ratio, safe_log

_LEAST_MEAN = 1e-6  # As a share of the shortest time above 0.


class Exponential(ExponentialFamily):
    """Independent waiting times, 0 or more, with a constant hazard.

    The parameter is `rate`, of shape (k, d). A rate fixed at 0 never has the event.

    Args:
        columns: The columns. By default, all that no other family takes.
        event: A column that is 1 where a row was observed, and 0 where it is right-censored.
        name: The prefix of its keys in `params_`.
    """

    is_skewed = True

    def __init__(
        self, columns: Columns = None, event: Hashable = None, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.event = event

    def learn(self, table: Table) -> None:
        times = table.numbers(self.columns)
        shortest = np.array([own.min(where=own > 0, initial=np.inf) for own in times.T], float)
        # Only times of exactly 0 can drive a rate this high.
        self._most = 1 / (_LEAST_MEAN * np.where(shortest < np.inf, shortest.clip(1e-150), 1))

    def learnt(self) -> dict[str, Any]:
        return {"ceiling": self._most}

    def recall(self, learnt: dict[str, Any]) -> None:
        self._most = checked(learnt["ceiling"], "ceiling", Domain.POSITIVE, len(self.columns))

    def declare(self) -> dict[str, Space]:
        return {"rate": Space(Domain.NON_NEGATIVE, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the features: the times at risk, and the events."""
        times = table.numbers(self.columns)
        table.refuse(times < 0, self.columns, "but a time cannot be negative")
        features, _, seen = laid_out(times)
        seen[:] = read_events(table, self.event, seen)
        return features.T

    def coefficients(self, params: Params) -> Array:
        return np.concatenate([-params["rate"], safe_log(params["rate"])], 1)

    def expected_features(self, params: Params) -> Array:
        rate = params["rate"]
        return np.concatenate([_mean(rate, 0.0), rate > 0], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        times, events = np.split(stats, 2, axis=1)
        most = np.maximum(self._most, params["rate"])
        return {"rate": ratio(events, np.maximum(times, events / most), params["rate"])}

    def gradient(self, params: Params, stats: Array) -> Params:
        times, events = np.split(stats, 2, axis=1)
        return {"rate": ratio(events, params["rate"], 0.0) - times}

    def scales(self, params: Params) -> Params:
        return {"rate": params["rate"] + 1e-300}

    def flaw(self, params: Params, stats: Array, fixed: Params) -> str | None:
        times, events = np.split(stats, 2, axis=1)
        collapsed = (events > self._most * times) & np.isnan(fixed.get("rate", np.nan))
        if not collapsed.any():
            return None
        return (
            f"a component of {events[collapsed].min():.3g} rows has collapsed onto times of 0, "
            "where the likelihood has no upper bound; a PointMass component can take those rows"
        )

    def coordinates(self, rows: Array) -> Array:
        times, events = np.split(rows, 2, axis=1)
        # The cube root of an exponential time is close to normal.
        return standardise(np.where(events + times > 0, np.cbrt(times), np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        """Draw times without censoring."""
        return np.asarray(rng.exponential(_mean(params["rate"], np.inf)[components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        means = np.where(resp[:, :, None] > 0, _mean(params["rate"], np.inf)[:, None], 0)
        return np.asarray(np.einsum("kn,kna->na", resp, means))


def _mean(rate: Array, never: float) -> Array:
    return ratio(np.ones(rate.shape), rate, never)
