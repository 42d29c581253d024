"""A built-in model's parameters, one to a row on their natural scales."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emstep.arrays import Array
from emstep.families.part import Entry, Params
from emstep.families.spaces import Domain
from emstep.inference.local.constraints import positions
from emstep.inference.sample import Portion, Sample
from emstep.models.composite import AllParams, Composite, Slot, public_key
from emstep.models.mixture.model import MixtureModel
from emstep.trees import flatten


class _Row(NamedTuple):
    component: int
    parameter: str
    column: str
    key: str
    domain: Domain
    origin: float = 0.0


class Listing:
    """The rows run through the slots, and in each through the components and their entries.

    Where covariates give the weights, their means over the `sample` come last.
    """

    def __init__(self, model: Composite, params: AllParams, sample: Sample | None = None) -> None:
        self._readers: list[tuple[int, Callable[[Params], Array]]] = []
        rows = []
        for index, slot in sorted(enumerate(model.slots), key=lambda own: bool(own[1].part.name)):
            entries = slot.part.entries()
            self._readers.append((index, reader(slot, entries, params[index])))
            rows += [_row(slot, j, entry) for j in range(slot.k) for entry in entries]
        if isinstance(model, MixtureModel) and not model.has_weights:
            rows += [_Row(j, "weights", "", "weights", Domain.SIMPLEX) for j in range(model.k)]
            self._readers += [(-1, _MeanWeights(sample, params[-1]))] if sample else []
        self.components = [row.component for row in rows]
        self.parameters = [row.parameter for row in rows]
        self.columns = [row.column for row in rows]
        self.keys = [row.key for row in rows]
        self.domains = np.array([row.domain for row in rows])
        self.origins = np.array([row.origin for row in rows])

    @property
    def names(self) -> list[str]:
        rows = zip(self.parameters, self.components, self.columns, strict=True)
        return [f"{name}[{j}{'; ' * bool(column)}{column}]" for name, j, column in rows]

    def values(self, params: AllParams) -> Array:
        return np.concatenate([read(params[index]) for index, read in self._readers])


def _row(slot: Slot, j: int, entry: Entry) -> _Row:
    domain = slot.part.spaces[entry.key].domain
    if domain is Domain.COVARIANCE:
        domain = Domain.POSITIVE if len({*entry.at}) == 1 else Domain.REAL
    key = public_key(slot.part, entry.key)
    return _Row(slot.first + j, entry.parameter, entry.column, key, domain, entry.origin)


def reader(slot: Slot, entries: list[Entry], params: Params) -> Callable[[Params], Array]:
    """Return what lists a slot's values, component by component, from parameters like these."""
    # Exported, a diagonal becomes whole matrices, for which a wide model has no room.
    diagonals = {
        key for key, space in slot.part.spaces.items() if params[key].ndim <= len(space.shape)
    }

    def export(own: Params) -> Params:
        stubs = {key: own[key][:, :1] for key in diagonals}
        return dict(slot.part.export(own | stubs)) | {key: own[key] for key in diagonals}

    like = export(params)
    by_key = positions(like)
    places = [by_key[e.key][:, *e.at[: like[e.key].ndim - 1]] for e in entries]
    order = np.array(places, np.intp).T.ravel()
    return lambda own: flatten(export(own), like)[order]


class _MeanWeights:
    """They take a pass, which only new coefficients of membership need."""

    def __init__(self, sample: Sample, params: Params) -> None:
        self._sample = sample
        self._last = params["coefficient"], self._measure(params)

    def __call__(self, params: Params) -> Array:
        if not np.array_equal(params["coefficient"], self._last[0]):
            self._last = params["coefficient"], self._measure(params)
        return self._last[1]

    def _measure(self, params: Params) -> Array:
        membership = self._sample.model.slots[-1].part

        def job(portion: Portion, _: Any) -> Array:
            rows, block = portion.rows, portion.rows.blocks[-1]
            counts = rows.to_units(membership.weights(params, block) * block[:, 0])
            return np.asarray(counts @ rows.unit_weights())

        totals = self._sample.total(job)
        return np.asarray(totals / totals.sum())
