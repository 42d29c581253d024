"""A built-in model's parameters, one to a row on their natural scales, and their intervals."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from emstep.arrays import Array
from emstep.inference.constraints import bounds_of, positions
from emstep.models.composite import AllParams, Composite, public_key
from emstep.models.mixture import MixtureModel
from emstep.models.rows import Rows
from emstep.trees import flatten


class Listing:
    """The rows run through the slots, and in each through the components and their entries.

    Where covariates give the weights, their means over the `data` come last.
    """

    def __init__(self, model: Composite, params: AllParams, data: Rows | None = None) -> None:
        self._model, self._data, exported = model, data, model.export(params)
        self._has_mean_weights = isinstance(model, MixtureModel) and not model.has_weights
        places, rows = positions(exported), []
        for slot in sorted(model.slots, key=lambda slot: bool(slot.part.name)):
            keys = {key: public_key(slot.part, key) for key in slot.part.spaces}
            bounds = {
                key: bounds_of(space.domain, exported[keys[key]].shape)
                for key, space in slot.part.spaces.items()
            }
            entries = slot.part.entries()
            for j in range(slot.k):
                for key, at, parameter, column in entries:
                    low, high = (end[j][at] for end in bounds[key])
                    place = int(places[keys[key]][j][at])
                    rows.append((slot.first + j, parameter, column, keys[key], place, low, high))
        for j in range(model.slots[-1].k * self._has_mean_weights):
            rows.append((j, "weights", "", "weights", j - model.slots[-1].k, 0.0, 1.0))
        columns: list[Any] = [[row[at] for row in rows] for at in range(7)]
        self.components, self.parameters, self.columns, self.keys, self._places = columns[:5]
        self._low, self._high = np.array(columns[5]), np.array(columns[6])

    @property
    def names(self) -> list[str]:
        rows = zip(self.parameters, self.components, self.columns, strict=True)
        return [f"{name}[{j}{'; ' * bool(column)}{column}]" for name, j, column in rows]

    def values(self, params: AllParams) -> Array:
        exported = self._model.export(params)
        values = flatten(exported, exported)
        if self._has_mean_weights and self._data:
            membership = self._model.slots[-1].part
            values = np.append(values, membership.mean_weights(params[-1], *self._counted))
        return np.asarray(values[self._places])

    @cached_property
    def _counted(self) -> tuple[Array, Array]:
        assert self._data
        return self._data.blocks[-1], self._data.to_rows(self._data.unit_weights())

    def intervals(self, values: Array, widths: Array) -> Array:
        """Return (2, rows) limits, `widths` away on the log or logit scale of a bounded value."""
        signed = np.array([[-1.0], [1.0]]) * widths
        with np.errstate(all="ignore"):
            positive = values * np.exp(signed / values)
            share = expit(logit(values) + signed / (values * (1 - values)))
        kinds = [self._high == 1, self._low == 0]
        return np.asarray(np.select(kinds, [share, positive], values + signed))
