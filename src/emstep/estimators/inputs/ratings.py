"""Reading a long table with a row for each rating: its items, raters and labels."""

from collections.abc import Hashable
from itertools import compress
from typing import Any

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.inputs.units import read_groups
from emstep.models.raters.model import RaterModel, by_item
from emstep.models.rows import Rows

_MAX_CONFUSIONS = 20_000_000


def learn(
    table: Table, item: Hashable, rater: Hashable, label: Hashable
) -> tuple[RaterModel, Rows, Array]:
    """Return the model of the labels and of the raters who gave any, the ratings, and each such
    rater's number of them.
    """
    (who, raters), (given, labels) = named(table, rater), table.factorize(label)
    if not labels:
        raise DataError(f"Column {label!r} is empty in every row.")
    if len(labels) ** 2 * len(raters) > _MAX_CONFUSIONS:
        raise DataError(
            f"Column {label!r} has {len(labels):,} labels and column {rater!r} has "
            f"{len(raters):,} raters. Their confusion matrices would have more than "
            f"{_MAX_CONFUSIONS:,} cells."
        )
    counts = np.bincount(who[given >= 0], minlength=len(raters))
    if all(isinstance(own, float) and own.is_integer() for own in labels):
        labels = [int(own) for own in labels]  # An empty cell made them floats.
    model = RaterModel.of(list(compress(raters, counts.tolist())), labels)
    who = (np.cumsum(counts > 0) - 1)[who]
    return model, by_item(read_groups(table, item), who, given, model.k), counts[counts > 0]


def classes_of(table: Table, label: Hashable, known: list[Any]) -> Array:
    """Return the place of each row's label among the `known` ones, or -1 if it is empty."""
    (found, labels), classes = table.factorize(label), {own: at for at, own in enumerate(known)}
    given = np.array([*(classes.get(own, -2) for own in labels), -1])[found]
    table.refuse(given == -2, [label], "a label that the model was not fitted on")
    return np.asarray(given)


def named(table: Table, column: Hashable) -> tuple[Array, list[Any]]:
    """Factorize the column of items or of raters."""
    numbers, names = table.factorize(column)
    table.refuse(numbers < 0, [column], "but this column must have a value in every row")
    return numbers, names
