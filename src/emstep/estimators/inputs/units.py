"""The arguments of `fit` that say how rows count: their weights, labels and groups."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.arguments import column_for, names_a_column
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.models.rows import Rows


@dataclass(frozen=True)
class Units:
    """Each array has an entry for each row of the table, or is None."""

    weights: Array | None = None
    labels: Array | None = None  # A component's number, or -1.
    groups: Array | None = None  # Numbered in order of first appearance.
    label_names: list[Any] | None = None  # Of the first components, where labels are text.
    is_survey: bool = False  # The weights, if any, are sampling weights, and not repeats.
    clusters: Array | None = None
    strata: Array | None = None

    @staticmethod
    def read(
        table: Table,
        label_names: list[Any] | None = None,
        *,
        sample_weight: Any = None,
        survey_weight: Any = None,
        cluster: Any = None,
        strata: Any = None,
        labels: Any = None,
        group: Any = None,
    ) -> "Units":
        is_survey = any(value is not None for value in (survey_weight, cluster, strata))
        if is_survey and sample_weight is not None:
            raise ValueError(
                "sample_weight counts repeats, and cannot go with survey_weight, cluster or strata."
            )
        groups = None if group is None else read_groups(*column_for(table, group, "group"))

        def per_unit(value: Any, option: str, read: Callable[[Table, Hashable], Array]) -> Any:
            if value is None:
                return None
            source, name = column_for(table, value, option)
            require_constant(values := read(source, name), groups, source, [name])
            return values

        weights, numbers = per_unit(sample_weight, "sample_weight", read_weights), None
        if survey_weight is not None:
            weights = per_unit(survey_weight, "survey_weight", read_weights)
            each = Units(weights, groups=groups).each(table.n_rows).unit_weights()
            weights /= each[each > 0].mean()
        design = per_unit(cluster, "cluster", read_groups), per_unit(strata, "strata", read_groups)
        if labels is not None:
            source, name = column_for(table, labels, "labels")
            numbers, label_names = _read_labels(source, name, label_names)
            if groups is not None:
                known = np.full(groups.max() + 1, -1)
                np.maximum.at(known, groups, numbers)
                source.refuse((numbers >= 0) & (numbers != known[groups]), [name], _VARIES)
                numbers = known[groups]
        return Units(weights, numbers, groups, label_names, is_survey, *design)

    def select(self, rows: Array | slice) -> Self:
        arrays: dict[str, Any] = {
            name: values[rows]
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        if self.groups is not None:  # No number may be left without rows.
            arrays["groups"] = pd.factorize(arrays["groups"])[0]
        return replace(self, **arrays)

    def rows(self, blocks: list[Array]) -> Rows:
        """Gather blocks into `Rows`, with each group's rows together."""
        rows = Rows(tuple(blocks), self.weights, self.labels)
        if self.groups is None:
            return rows
        rows = rows.take(order := np.argsort(self.groups, kind="stable"))
        firsts = np.flatnonzero(np.diff(self.groups[order], prepend=-1))
        each = rows.take(firsts)
        return Rows(rows.blocks, each.weights, each.labels, np.append(firsts, len(order)))

    def each(self, n_rows: int) -> Rows:
        """Return the units with no data in them, for their count and their weights."""
        return self.rows([np.empty((n_rows, 0))])


_VARIES = "which differs from another row of its group"


def named_columns(*arguments: Any) -> list[Hashable]:
    return [argument for argument in arguments if names_a_column(argument)]


def read_weights(table: Table, name: Hashable) -> Array:
    weights = np.array(table.numbers([name], gaps=False)[:, 0], np.float64)
    table.refuse(weights < 0, [name], "but a weight cannot be negative")
    if not weights.any():
        raise DataError(f"Every weight in {name!r} is zero.")
    return weights


def read_groups(table: Table, name: Hashable) -> Array:
    groups: Array = table.column(name).factorize()[0]
    table.refuse(groups < 0, [name], "but this column must have a value in every row")
    return groups


def require_constant(
    values: Array, groups: Array | None, table: Table, names: list[Hashable]
) -> None:
    if groups is not None:
        firsts = np.unique(groups, return_index=True)[1]
        table.refuse(values != values[firsts[groups]], names, _VARIES)


def _read_labels(table: Table, name: Hashable, known: list[Any] | None) -> tuple[Array, Any]:
    codes, values = table.factorize(name)
    if known is None and not any(isinstance(value, str) for value in values):
        numbers = np.array([*values, -1], np.float64)[codes]
        wrong = (numbers < -1) | (numbers % 1 != 0) | (numbers > 1e9)
        table.refuse(wrong, [name], "which is not the number of a component")
        return numbers.astype(np.intp), None
    known = known or values
    numbers = np.array([*(known.index(value) if value in known else -2 for value in values), -1])
    table.refuse(numbers[codes] == -2, [name], "a label that the model was not fitted on")
    return numbers[codes], known
