"""A fit's parameters on the scales that people read, with what is known of their errors."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.families.base import Family
from emstep.families.part import Entry
from emstep.families.spaces import Domain
from emstep.inference.listing import Listing, reader
from emstep.models.composite import Slot, public_key
from emstep.report.document import Cell
from emstep.report.fit import Fit
from emstep.words import decimals_for, number

_NAMES = {"p": "probability", "weights": "weight", "cross scale": "covariance"}
_ROOTS = {"variance": "std. dev.", "squared scale": "scale"}
_NO_ROW = 0.01  # An expected count of rows that reads as none.
_NO_EVENT = 1e-12  # The same for a chance or a rate, where a row may hold any number of trials.


@dataclass(frozen=True)
class Quantity:
    """One kind of parameter. Each array is (columns, k), with NaN where nothing applies."""

    name: str
    part: Any
    columns: list[str]
    values: Array
    errors: Array
    notes: Array
    is_probability: bool = False
    spreads: Array | None = None  # Of the rows about `values`, where those are means.

    def cells(self, row: int) -> list[Cell]:
        """Round each value to two digits of its error, or else to about four of its own."""
        values, errors = self.values[row], self.errors[row]
        sizes = abs(values) / 100 if self.spreads is None else self.spreads[row] / 30
        sizes = np.where(errors > 0, errors, 0.1 if self.name == "correlation" else sizes)
        if self.is_probability:  # Three decimals, unless it would then read as 0 or 1.
            sizes = np.fmin(np.minimum(values, 1 - values).clip(max=1e-3), errors) * 10
        return list(map(_cell, values, errors, self.notes[row], map(decimals_for, sizes)))


def quantities_of(fit: Fit, slot: Slot) -> list[Quantity]:
    """List a slot's quantities, with variances as standard deviations and correlations."""
    entries, first = slot.part.entries(), 0
    found: list[Quantity] = []
    if not entries:
        return []
    arrays = _arrays(fit, slot, entries)
    for (key, parameter), group in groupby(entries, lambda entry: (entry.key, entry.parameter)):
        own = list(group)
        values, errors, notes = (a[first : first + len(own)] for a in arrays)
        first += len(own)
        name, columns = _NAMES.get(parameter, parameter), [entry.column for entry in own]
        if key == "coefficient" and slot.part.columns:
            columns = [f"{slot.part.columns[0]} ~ {term}" for term in columns]
        quantity = Quantity(name, slot.part, columns, values, errors, notes)
        if name in _ROOTS:
            quantity = _root(quantity)
            if found[-1:] and found[-1].name == "mean":
                found[-1] = replace(found[-1], spreads=quantity.values)
        elif name == "covariance" and found[-1:] and found[-1].name in _ROOTS.values():
            quantity = _correlation(quantity, own, found[-1].values)
        found.append(_without_dust(quantity, slot.part.spaces[key].domain, fit.n))
    scale = slot.part.scale_name if isinstance(slot.part, Family) else ""
    suffix = scale and f" of {scale}"
    return [replace(quantity, name=quantity.name + suffix) for quantity in found]


def plain(name: str, columns: list[str], values: Array, is_probability: bool = False) -> Quantity:
    """Make a quantity of values that have no standard errors."""
    none, notes = np.full(values.shape, np.nan), np.full(values.shape, "")
    values = np.where(values < _NO_EVENT, 0, values) if is_probability else values
    return Quantity(name, None, columns, values, none, notes, is_probability)


def _arrays(fit: Fit, slot: Slot, entries: list[Entry]) -> list[Array]:
    """Return the values, errors and notes of a slot's entries, each (entries, k)."""
    shape = len(entries), max(own.first + own.k for own in fit.model.slots)
    arrays = [*np.full((2, *shape), np.nan), np.full(shape, "", object)]
    if fit.estimates is None:
        params = fit.outcome.params[[*map(id, fit.model.slots)].index(id(slot))]
        if "weights" in params:
            params = {"weights": fit.shares}  # Less what is set aside.
        arrays[0][:, slot.components] = reader(slot, entries, params)(params).reshape(slot.k, -1).T
        return arrays
    keys = [public_key(slot.part, key) for key in slot.part.spaces]
    is_own = np.isin(Listing(fit.model, fit.outcome.params).keys, keys)
    for array, name in zip(arrays, ("estimate", "std_error", "note"), strict=True):
        array[:, slot.components] = np.asarray(fit.estimates[name])[is_own].reshape(slot.k, -1).T
    return arrays


def _root(variance: Quantity) -> Quantity:
    spread = np.sqrt(variance.values)
    errors = variance.errors / (2 * np.where(spread > 0, spread, np.nan))
    return replace(variance, name=_ROOTS[variance.name], values=spread, errors=errors)


def _correlation(covariance: Quantity, entries: list[Entry], spreads: Array) -> Quantity:
    first, second = np.transpose([entry.at for entry in entries])
    values = covariance.values / spreads[first] / spreads[second]
    return replace(plain("correlation", covariance.columns, values), part=covariance.part)


def _without_dust(quantity: Quantity, domain: Domain, n: float) -> Quantity:
    """EM nears a boundary without reaching it. Show such a value on the boundary."""
    is_probability = domain in (Domain.PROBABILITY, Domain.SIMPLEX)
    is_family = isinstance(quantity.part, Family)
    is_rate = domain is Domain.NON_NEGATIVE and is_family and not quantity.part.is_continuous
    if not (is_probability or is_rate):
        return quantity
    is_one_draw = is_rate or not is_family or quantity.part.is_choice
    least = min(_NO_ROW / n, 1e-4) if is_one_draw else _NO_EVENT
    values = np.where(quantity.values < least, 0, quantity.values)
    values = np.where(is_probability & (values > 1 - least), 1, values)
    return replace(quantity, values=values, is_probability=is_probability)


def _cell(value: float, error: float, note: str, decimals: int) -> Cell:
    if np.isnan(value):
        return Cell()
    doubt = note or ("" if np.isnan(error) else number(error, decimals))
    return Cell(number(value, decimals), doubt and f"({doubt})")
