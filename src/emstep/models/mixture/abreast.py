"""Mixtures that differ only in their starts or their rows' weights, taken as one model.

On few rows a step is nearly all Python, and one call to a family can serve every mixture.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.proportions import Proportions
from emstep.kernels.softmax import softmax
from emstep.models.composite import AllParams, Composite, Prepared, Slot
from emstep.models.emissions import Emissions, repeat
from emstep.models.mixture.model import MixtureModel
from emstep.models.rows import Rows


class Abreast(Composite):
    """Row i of `weights`, (b, units), has a mixture, whose component j is number j b + i."""

    def __init__(self, model: MixtureModel, weights: Array) -> None:
        self._model, self._weights, self._b, self._k = model, weights, len(weights), model.k
        slots = [Slot(slot.part, self._k * self._b) for slot in model.emissions.slots]
        super().__init__([*slots, Slot(Proportions("weights", (self._k,)), self._b)])
        self._emissions = Emissions(slots, self._k * self._b)

    @staticmethod
    def suits(model: Any, rows: Rows) -> bool:
        """Say whether each component's M-step is its own affair."""
        if not isinstance(model, MixtureModel) or model.may_overshoot or rows.labels is not None:
            return False
        is_tied = any(slot.part.ties_components for slot in model.emissions.slots)
        is_guided = any(slot.fixed or slot.prior is not None for slot in model.slots)
        return model.emissions.are_alike and not is_tied and not is_guided

    def repeated(self, params: AllParams) -> AllParams:
        weights = {"weights": np.tile(params[-1]["weights"], (self._b, 1))}
        return [*(repeat(own, self._b) for own in params[:-1]), weights]

    def one(self, params: AllParams, i: int) -> AllParams:
        families = [{key: own[key][i :: self._b].copy() for key in own} for own in params[:-1]]
        return [*families, {"weights": params[-1]["weights"][i]}]

    def chunks(self, rows: Rows) -> list[Rows]:
        return [rows]

    def only(self, kept: list[int], params: AllParams) -> tuple["Abreast", AllParams]:
        """Return some of the mixtures, and their parameters."""
        at = (self._b * np.arange(self._k)[:, None] + kept).ravel()
        families = [{key: own[key][at] for key in own} for own in params[:-1]]
        weights = {"weights": params[-1]["weights"][kept]}
        return Abreast(self._model, self._weights[kept]), [*families, weights]

    def e_step(self, params: AllParams | Prepared, rows: Rows) -> tuple[float, Sequence[Any]]:
        """The statistics end with the (b, k) counts, and then each mixture's log-likelihood."""
        prepared, k = self.ready(params), self._k
        table, works = self._emissions.evaluate(rows, prepared)
        resp = np.ascontiguousarray(rows.to_units(table))
        resp += prepared[-1].T.reshape(-1, 1)
        scores, weights = np.empty(self._weights.shape), self._weights.ravel()
        total = softmax(resp.reshape(k, -1), np.zeros(k), weights, scores.ravel(), np.zeros(k))
        values = np.vecdot(scores, self._weights)
        return total, [*self._statistics(resp, rows, works, prepared), values]

    def from_responsibilities(self, resp: Array, rows: Rows, near: AllParams) -> AllParams:
        """Return starts that fit (k, b, units) shares. `near` is any valid fit of one mixture."""
        prepared = self.ready(params := self.repeated(near))
        resp = (resp * self._weights).reshape(self._k * self._b, -1)
        works = self._emissions.evaluate(rows, prepared)[1]
        *stats, counts = self._statistics(resp, rows, works, prepared)
        tempered = [slot.part.temper(own) for slot, own in zip(self.slots, stats, strict=False)]
        return self.m_step([*tempered, counts + 1e-3 * self._weights.mean()], params)

    def _statistics(self, resp: Array, rows: Rows, works: Any, prepared: Prepared) -> list[Any]:
        sums = self._emissions.statistics(works, rows.to_rows(resp))
        return [*self._emissions.summarize(sums, prepared), resp.sum(1).reshape(self._k, -1).T]
