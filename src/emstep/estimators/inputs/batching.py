"""A source's batches with their share of the arguments, cut so that no unit is split."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.arguments import check_length, column_for, names_a_column
from emstep.data.sources import Batch, Source, base
from emstep.data.sources.base import blamed
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.inputs.sequences import bounds_from
from emstep.estimators.inputs.units import read_groups
from emstep.executors.batches import Batches, Plan


@dataclass(frozen=True)
class Arguments:
    """The arguments that are the same for all batches. It is small, and goes with every job."""

    columns: dict[str, Hashable]
    bounds: Array | None = None  # Of the sequences, where no column or array tells them.

    def of(self, batch: Batch) -> dict[str, Any]:
        """Return a batch's arguments, as `fit` or `predict` would take them with its frame."""
        if self.bounds is None:
            return self.columns | batch.arrays
        low, high = self.bounds.searchsorted([batch.first + 1, batch.first + len(batch)])
        cuts = [batch.first, *self.bounds[low:high], batch.first + len(batch)]
        return self.columns | batch.arrays | {"lengths": np.diff(cuts)}

    def counting(self, batch: Batch, table: Table) -> dict[str, Any] | None:
        """`of`, for sums over the data: None if the batch has no weight at all.

        Survey weights come as repeats, since only the whole data can scale them.
        """
        own = {k: value for k, value in self.of(batch).items() if k not in ("cluster", "strata")}
        if "survey_weight" in own:
            own["sample_weight"] = own.pop("survey_weight")
        if "sample_weight" not in own:
            return own
        source, name = column_for(table, own["sample_weight"], "sample_weight")
        return own if source.numbers([name], gaps=False).any() else None


class Batching:
    """With `is_sequential`, rows that no argument tells apart are one sequence."""

    def __init__(
        self, source: Source, given: dict[str, Any], n_jobs: int | None, is_sequential: bool = False
    ) -> None:
        self.source, self._n_jobs = source, n_jobs
        given = {name: value for name, value in given.items() if value is not None}
        bounds = None
        if "lengths" in given or (is_sequential and "sequence" not in given):
            if "sequence" in given:
                raise ValueError("Give either sequence or lengths, not both.")
            bounds = bounds_from(given.pop("lengths", None), source.n_rows)
        self.arguments = Arguments({k: v for k, v in given.items() if names_a_column(v)}, bounds)
        self._arrays = {
            name: _checked(name, value, source.n_rows)
            for name, value in given.items()
            if not names_a_column(value)
        }
        self.has_survey_weight = "survey_weight" in given
        self.unit = next((name for name in ("group", "sequence") if name in given), None)
        self.plan = self._plan() if self.unit or bounds is not None else None

    @property
    def is_worth_it(self) -> bool:
        """False if the units leave a single batch, which a file would give anew for each pass."""
        return self.plan is None or len(self.plan) > 1 or self.source.is_on_cluster

    def batches(self, columns: list[Hashable] | None = None) -> Batches:
        """Return batches of whole units, with at least these columns and the arguments'."""
        batches = self._as_stored(columns)
        return batches if self.plan is None else batches.regrouped(self.plan, Batch.joined)

    def _as_stored(self, columns: list[Hashable] | None) -> Batches:
        source = self.source
        if columns is not None:
            needed = [*columns, *self.arguments.columns.values()]
            source = source.only(needed or source.names[:1])
        return source.batches(self._n_jobs, self._arrays)

    def _plan(self) -> Plan:
        """Move the rows that go on with a unit to the batch in which it began."""
        arguments, unit = self.arguments, self.unit
        if not self.source.n_rows:
            raise DataError("The data has no rows.")
        edges = list(self._as_stored([]).each(lambda batch, _: _edges(batch, arguments, unit)))
        plan: list[list[tuple[int, slice]]] = []
        keys = []
        for number, own in enumerate(edges):
            head = own.head if number and own.keys[0] == edges[number - 1].last else 0
            if head:
                plan[-1].append((number, slice(0, head)))
            if head < own.n_rows:
                plan.append([(number, slice(head, own.n_rows))])
            keys.append(own.keys[bool(head) :])
        (begun := np.concatenate(keys)).sort()
        if not (begun[1:] == begun[:-1]).any():
            return plan
        if self.source.n_rows * len(self.source.names) > base.WHOLE_CELLS:
            raise DataError(
                f"The rows of a {unit} lie scattered through the data, which is too large to hold "
                f"in memory. Sort it by {arguments.columns.get(str(unit), unit)!r} first."
            )
        return [[part for parts in plan for part in parts]]


class _Edges(NamedTuple):
    n_rows: int
    keys: Array  # Of the units, in order of appearance.
    last: int  # The last row's key.
    head: int  # The first unit's number of rows, or 0 unless they come before all others.


def _edges(batch: Batch, arguments: Arguments, unit: str | None) -> _Edges:
    own = arguments.of(batch)
    if unit is None:
        assert arguments.bounds is not None
        first = arguments.bounds.searchsorted(batch.first, "right")
        keys = first + np.arange(len(own["lengths"]))
        return _Edges(len(batch), keys, keys[-1], own["lengths"][0])
    with blamed(*batch.origins):
        table, name = column_for(Table(batch.cells), own[unit], unit)
        groups = read_groups(table, name)
    values = np.asarray(table.column(name).unique())
    if values.dtype.kind in "iuf" and (values % 1 == 0).all():
        values = values.astype(np.int64)  # A key is the same in a batch of any numeric type.
    hashes, head = pd.util.hash_array(values), np.count_nonzero(groups == 0)
    return _Edges(len(batch), hashes, hashes[groups[-1]], 0 if groups[:head].any() else int(head))


def _checked(name: str, value: Any, n_rows: int) -> Array:
    array = np.asarray(value, object if isinstance(value, list) else None)
    check_length(array.shape, n_rows, name)
    return array
