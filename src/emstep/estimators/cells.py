"""Cells made by a fitted model's families: drawn at random, or guessed where they are empty."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.models.composite import AllParams, Slot
from emstep.models.rows import widened

_TILE = 4096


def draw(
    slots: Sequence[Slot], params: AllParams, components: Array, given: Table | None, rng: Random
) -> pd.DataFrame:
    """Draw one row from each of `components`. `given` holds the families' inputs for those rows."""
    parts: dict[int, list[pd.DataFrame]] = {}
    for slot, own in zip(slots, params, strict=False):
        rows = np.flatnonzero((components >= slot.first) & (components < slot.first + slot.k))
        if len(rows):
            drawn = slot.part.sample(
                own, components[rows] - slot.first, given and given.select(rows), rng
            )
            frame = pd.DataFrame(drawn, copy=False).set_axis(slot.part.columns, axis=1)
            parts.setdefault(slot.first, []).append(frame.set_axis(rows))
    frames = [pd.concat(own, axis=1) for own in parts.values()]
    return pd.concat(frames).sort_index().reset_index(drop=True)


def fill(
    slots: Sequence[Slot],
    params: AllParams,
    resp: Array,
    table: Table,
    seen: Table,
    read: Callable[[Table], Sequence[Array]],
) -> pd.DataFrame:
    """Return a copy of `table` with its empty cells filled, given (k, rows) responsibilities.

    `seen` is the table as the families may see it, and `read` gives their blocks for a part of it.
    """
    frame = table.to_frame()
    empty = {c: table.column(c).isna().to_numpy() for slot in slots for c in slot.part.columns}
    rows = np.flatnonzero(np.any(list(empty.values()), 0))
    guesses = []
    for first in range(0, len(rows), _TILE):
        some = seen.select(chosen := rows[first : first + _TILE])
        guesses.append(_guess(slots, params, resp[:, chosen], some, read(some)))
    for name, marks in empty.items():
        if marks.any():
            values = pd.concat([tile[name] for tile in guesses])[marks[rows]]
            frame[name] = _filled(table.column(name), marks, values)
    return frame


def _guess(
    slots: Sequence[Slot], params: AllParams, resp: Array, table: Table, blocks: Sequence[Array]
) -> dict[Hashable, "pd.Series[Any]"]:
    """Add up unlike components' shares of a mean, or else take the likeliest one's own guess."""
    means: dict[Hashable, Any] = {}
    likeliest: dict[Hashable, Any] = {}
    has_no_mean = set()
    for slot, own, block in zip(slots, params, blocks, strict=False):
        is_alone = slot.k < len(resp)
        shares = np.ones((1, table.n_rows)) if is_alone else resp
        guess = slot.part.impute(own, widened(block), shares, table)
        for name, (_, values) in zip(slot.part.columns, pd.DataFrame(guess).items(), strict=True):
            wins = resp.argmax(0) == slot.first if name in likeliest else None
            likeliest[name] = values if wins is None else values.where(wins, likeliest[name])
            if not is_alone or isinstance(guess, pd.DataFrame) or values.dtype.kind not in "iuf":
                has_no_mean.add(name)
            else:
                means[name] = means.get(name, 0) + values * resp[slot.first]
    return {name: (likeliest if name in has_no_mean else means)[name] for name in likeliest}


def _filled(column: "pd.Series[Any]", empty: Array, values: "pd.Series[Any]") -> "pd.Series[Any]":
    if pd.api.types.infer_dtype(column, skipna=True) == "boolean":
        values = values.astype(bool)
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = pd.Index(values.unique()).difference(column.cat.categories)
        column = column.cat.add_categories(new)
    elif column.dtype.kind in "iuf" and values.dtype.kind in "iuf":
        column, values = column.astype(np.float64), values.astype(np.float64)
    elif empty.any():
        column = column.astype(object)
    column = column.copy()
    column.iloc[np.flatnonzero(empty)] = values.to_numpy()
    return column.infer_objects()
