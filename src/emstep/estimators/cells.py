"""Cells made by a fitted model's families: drawn at random, or guessed where they are empty."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.families.part import Params
from emstep.models.composite import AllParams, Slot
from emstep.models.rows import widened

_TILE = 4096
_CHUNK_CELLS = 2**14
_MOST_CHUNKS = 16


def draw(
    slots: Sequence[Slot],
    params: AllParams,
    components: Array,
    given: Table | None,
    rng: Random,
    n_jobs: int | None = 1,
) -> pd.DataFrame:
    """Draw one row from each of `components`. `given` holds the families' inputs for those rows."""
    parts: dict[int, list[pd.DataFrame]] = {}
    is_unlike = any(slot.first for slot in slots)
    for slot, own in zip(slots, params, strict=False):
        rows = np.flatnonzero(components == slot.first) if is_unlike else slice(None)
        if len(members := components[rows] - slot.first):
            drawn = draw_block(slot.part, own, members, given and given.select(rows), rng, n_jobs)
            frame = pd.DataFrame(drawn, copy=False).set_axis(slot.part.columns, axis=1)
            index = rows if isinstance(rows, np.ndarray) else pd.RangeIndex(len(members))
            parts.setdefault(slot.first, []).append(frame.set_axis(index))
    frames = [pd.concat(own, axis=1) for own in parts.values()]
    return pd.concat(frames).sort_index().reset_index(drop=True) if is_unlike else frames[0]


def draw_block(
    family: Family,
    params: Params,
    components: Array,
    given: Table | None,
    rng: Random,
    n_jobs: int | None,
) -> Any:
    """Draw a family's columns. Each chunk has a stream of its own, whatever the threads."""
    count = min(len(components) * len(family.columns) // _CHUNK_CELLS, _MOST_CHUNKS)
    if count < 2:
        return family.sample(params, components, given, rng)
    cuts = np.linspace(0, len(components), count + 1).astype(int)

    def draw_chunk(job: tuple[slice, Random]) -> Any:
        rows, stream = job
        return family.sample(params, components[rows], given and given.select(rows), stream)

    chunks = zip(map(slice, cuts[:-1], cuts[1:]), rng.spawn(count), strict=True)
    with Workers(n_jobs) as workers:
        parts = workers.map(draw_chunk, list(chunks))
    return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)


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
