"""Waiting times with a constant hazard."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.families.base import Columns, ExponentialFamily, standardise
from emstep.families.part import Params
from emstep.families.spaces import Domain, Space, checked, ratio, safe_log

_LEAST_MEAN = 1e-6  # As a share of the shortest time above 0.


class Exponential(ExponentialFamily):
    """Independent times, 0 or more. The parameter is `rate`, (k, d).

    `event` names a column with 1 where the time was observed and 0 where it is right-censored.
    """

    def __init__(
        self, columns: Columns = None, event: Hashable = None, *, name: str | None = None
    ) -> None:
        super().__init__(columns, name=name)
        self.event = event

    @property
    def inputs(self) -> list[Hashable]:
        return [] if self.event is None else [self.event]

    def learn(self, table: Table) -> None:
        times = self.read(table)[:, len(self.columns) :]
        shortest = times.min(0, where=times > 0, initial=np.inf)
        # Only times of exactly 0 can drive a rate this high.
        self._most = 1 / (_LEAST_MEAN * np.where(times.any(0), np.maximum(shortest, 1e-150), 1))

    def learnt(self) -> dict[str, Any]:
        return {"ceiling": self._most}

    def recall(self, learnt: dict[str, Any]) -> None:
        self._most = checked(learnt["ceiling"], "ceiling", Domain.POSITIVE, len(self.columns))

    def declare(self) -> dict[str, Space]:
        return {"rate": Space(Domain.NON_NEGATIVE, (len(self.columns),))}

    def read(self, table: Table) -> Array:
        """Return the features: the events, and the times at risk."""
        times = table.numbers(self.columns)
        table.refuse(times < 0, self.columns, "but a time cannot be negative")
        events = read_events(table, self.event, times)
        return np.vstack([events.T, np.nan_to_num(times.T)], dtype=np.float64).T

    def features(self, rows: Array) -> Array:
        return rows.T

    def coefficients(self, params: Params) -> Array:
        return np.concatenate([safe_log(params["rate"]), -params["rate"]], 1)

    def expected_features(self, params: Params) -> Array:
        rate = params["rate"]
        return np.concatenate([rate > 0, _mean(rate, 0.0)], 1)

    def m_step(self, stats: Array, params: Params) -> Params:
        events, times = np.split(stats, 2, axis=1)
        most = np.maximum(self._most, params["rate"])
        return {"rate": ratio(events, np.maximum(times, events / most), params["rate"])}

    def scales(self, params: Params) -> Params:
        return {"rate": params["rate"] + 1e-300}

    def flaw(self, params: Params, stats: Array, fixed: Params) -> str | None:
        events, times = np.split(stats, 2, axis=1)
        collapsed = (events > self._most * times) & np.isnan(fixed.get("rate", np.nan))
        if not collapsed.any():
            return None
        return (
            f"a component of {events[collapsed].min():.3g} rows has collapsed onto times of 0, "
            "where the likelihood has no upper bound; a PointMass component can take those rows"
        )

    def coordinates(self, rows: Array) -> Array:
        events, times = np.split(rows, 2, axis=1)
        # The cube root of an exponential time is close to normal.
        return standardise(np.where(events + times > 0, np.cbrt(times), np.nan))

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> Array:
        """Draw times without censoring."""
        return np.asarray(rng.exponential(_mean(params["rate"], np.inf)[components]))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> Array:
        means = np.where(resp[:, :, None] > 0, _mean(params["rate"], np.inf)[:, None], 0)
        return np.asarray(np.einsum("kn,kna->na", resp, means))


def read_events(table: Table, event: Hashable, times: Array) -> Array:
    """Mark the cells of `times`, (n, d), that were observed: neither empty nor censored."""
    seen = ~np.isnan(times)
    if event is None:
        return seen
    table = table.verbatim()
    flags = table.numbers([event])
    wrong = np.where(np.isnan(flags), seen.any(1, keepdims=True), (flags != 0) & (flags != 1))
    table.refuse(wrong, [event], "but an event is 1 if observed and 0 if right-censored")
    return np.asarray(seen & (flags == 1))


def _mean(rate: Array, never: float) -> Array:
    return ratio(np.ones(rate.shape), rate, never)
