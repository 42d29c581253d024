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
from emstep.models.mixture import MixtureModel
from emstep.trees import flatten


class _Row(NamedTuple):
    component: int
    parameter: str
    column: str
    key: str
    domain: Domain


class Listing:
    """The rows run through the slots, and in each through the components and their entries.

    Where covariates give the weights, their means over the `sample` come last.
    """

    def __init__(self, model: Composite, params: AllParams, sample: Sample | None = None) -> None:
        self._readers: list[Callable[[AllParams], Array]] = []
        rows = []
        for index, slot in sorted(enumerate(model.slots), key=lambda own: bool(own[1].part.name)):
            entries = slot.part.entries()
            self._readers.append(_reader(slot, index, entries, params[index]))
            rows += [_row(slot, j, entry) for j in range(slot.k) for entry in entries]
        if isinstance(model, MixtureModel) and not model.has_weights:
            rows += [_Row(j, "weights", "", "weights", Domain.SIMPLEX) for j in range(model.k)]
            self._readers += [_MeanWeights(sample, params)] if sample else []
        self.components = [row.component for row in rows]
        self.parameters = [row.parameter for row in rows]
        self.columns = [row.column for row in rows]
        self.keys = [row.key for row in rows]
        self.domains = np.array([row.domain for row in rows])

    @property
    def names(self) -> list[str]:
        rows = zip(self.parameters, self.components, self.columns, strict=True)
        return [f"{name}[{j}{'; ' * bool(column)}{column}]" for name, j, column in rows]

    def values(self, params: AllParams) -> Array:
        return np.concatenate([read(params) for read in self._readers])


def _row(slot: Slot, j: int, entry: Entry) -> _Row:
    domain = slot.part.spaces[entry.key].domain
    if domain is Domain.COVARIANCE:
        domain = Domain.POSITIVE if len({*entry.at}) == 1 else Domain.REAL
    key = public_key(slot.part, entry.key)
    return _Row(slot.first + j, entry.parameter, entry.column, key, domain)


def _reader(
    slot: Slot, index: int, entries: list[Entry], params: Params
) -> Callable[[AllParams], Array]:
    """Return what lists a slot's values. It spares a diagonal the export as whole matrices."""
    exported = slot.part.export(params)
    is_as_stored = all(
        own is params[key] or own.ndim > params[key].ndim for key, own in exported.items()
    )
    like = params if is_as_stored else exported
    by_key = positions(like)
    places = [by_key[e.key][:, *e.at[: like[e.key].ndim - 1]] for e in entries]
    order = np.array(places, np.intp).T.ravel()
    export = dict if is_as_stored else slot.part.export
    return lambda params: flatten(export(params[index]), like)[order]


class _MeanWeights:
    """They take a pass, which only new coefficients of membership need."""

    def __init__(self, sample: Sample, params: AllParams) -> None:
        self._sample = sample
        self._last = params[-1]["coefficient"], self._measure(params[-1])

    def __call__(self, params: AllParams) -> Array:
        if not np.array_equal(params[-1]["coefficient"], self._last[0]):
            self._last = params[-1]["coefficient"], self._measure(params[-1])
        return self._last[1]

    def _measure(self, params: Params) -> Array:
        membership = self._sample.model.slots[-1].part

        def job(portion: Portion, _: Any) -> Array:
            rows = portion.rows
            repeats = rows.to_rows(rows.unit_weights())
            return np.asarray(
                rows.total * membership.mean_weights(params, rows.blocks[-1], repeats)
            )

        totals = self._sample.total(job)
        return np.asarray(totals / totals.sum())
