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
from emstep.models.emissions import Emissions
from emstep.models.rows import widened

_CHUNK_CELLS = 2**17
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
    cuts = np.linspace(0, len(components), count + 1).astype(int).tolist()
    streams = dict(zip(cuts, rng.spawn(count), strict=False))

    def draw_chunk(rows: slice) -> Any:
        own = given and given.select(rows)
        return family.sample(params, components[rows], own, streams[rows.start])

    with Workers(n_jobs) as workers:
        return _joined(draw_chunk, cuts, workers)


def fill(
    slots: Sequence[Slot],
    params: AllParams,
    resp: Array,
    table: Table,
    seen: Table,
    read: Callable[[Table], Sequence[Array]],
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Return a copy of `table` with its empty cells filled, given (k, rows) responsibilities.

    `seen` is the table as the families may see it, and `read` gives their blocks for a part of it.
    """
    columns = {name: table.column(name) for slot in slots for name in slot.part.columns}
    empty = {name: pd.isna(column.array) for name, column in columns.items()}
    if not len(rows := np.flatnonzero(np.any(list(empty.values()), 0))):
        return table.to_frame()
    if 2 * len(rows) > table.n_rows:  # Picking them out would cost more than it saves.
        rows = np.arange(table.n_rows)
    else:
        seen, resp = seen.select(rows), resp[:, rows]
    with Workers(n_jobs) as workers:
        blocks = zip(slots, params, read(seen), strict=False)
        guesses = [_guess(*own, resp, seen, workers) for own in blocks]
    best = _combined(slots, guesses, resp)
    return table.to_frame(
        {
            name: _filled(columns[name], marks, best[name].take(np.flatnonzero(marks[rows])))
            for name, marks in empty.items()
            if marks.any()
        }
    )


def _guess(
    slot: Slot, params: Params, block: Array, resp: Array, table: Table, workers: Workers
) -> Any:
    """Return a family's guesses for all rows. Among unlike components, it is on its own."""
    shares = np.ones((1, table.n_rows)) if slot.k < len(resp) else resp
    step = Emissions([slot], slot.k).tile_size

    def guess_tile(rows: slice) -> Any:
        own = table.select(rows) if step < table.n_rows else table
        return slot.part.impute(params, widened(block[rows]), shares[:, rows], own)

    return _joined(guess_tile, [*range(0, table.n_rows, step), table.n_rows], workers)


def _joined(make: Callable[[slice], Any], cuts: list[int], workers: Workers) -> Any:
    """Join what is made for each run of rows. An array is put in its place at once, and freed."""
    if len(cuts) == 2:
        return make(slice(*cuts))
    whole: dict[str, Array] = {}  # The first part to be ready sets the shape and the type.

    def place(rows: slice) -> pd.DataFrame | None:
        if isinstance(part := make(rows), pd.DataFrame):
            return part
        whole.setdefault("cells", np.empty((cuts[-1], *part.shape[1:]), part.dtype))[rows] = part
        return None

    frames = workers.map(place, list(map(slice, cuts, cuts[1:])))
    return whole["cells"] if whole else pd.concat(frames, ignore_index=True)


def _combined(slots: Sequence[Slot], guesses: list[Any], resp: Array) -> dict[Hashable, Any]:
    """Add up unlike components' shares of a mean, or else take the likeliest one's own guess."""
    means: dict[Hashable, Any] = {}
    likeliest: dict[Hashable, Any] = {}
    has_no_mean = set()
    for slot, guess in zip(slots, guesses, strict=True):
        is_frame = isinstance(guess, pd.DataFrame)
        for a, name in enumerate(slot.part.columns):
            values = guess.iloc[:, a] if is_frame else guess[:, a]
            if slot.k == len(resp) or is_frame or values.dtype.kind not in "iuf":
                has_no_mean.add(name)
            else:
                means[name] = means.get(name, 0) + values * resp[slot.first]
            if name in likeliest:
                values = pd.Series(values).where(resp.argmax(0) == slot.first, likeliest[name])
            likeliest[name] = values
    return {name: (likeliest if name in has_no_mean else means)[name] for name in likeliest}


def _filled(column: Any, empty: Array, values: Any) -> Any:
    if column.dtype.kind in "iuf" and values.dtype.kind in "iuf":
        numbers = column.to_numpy(np.float64, copy=True, na_value=np.nan)
        numbers[np.flatnonzero(empty)] = values
        return numbers
    if values.dtype.kind == "f" and np.isin(values, (0, 1)).all():
        values = _as_truths(values, column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = pd.Index(pd.unique(values)).difference(column.cat.categories)
        column = column.cat.add_categories(new)
    else:
        column = column.astype(object)
    column = column.copy()
    column.iloc[np.flatnonzero(empty)] = np.asarray(values)
    return column.infer_objects()


def _as_truths(values: Any, column: Any) -> Any:
    """Write 0 and 1 as the column does, if it holds booleans or, as a file does, their words."""
    first = next(iter(column.dropna()), "True" if column.dtype == "str" else None)
    if isinstance(first, (bool, np.bool_)):
        return values.astype(bool)
    for style in str.lower, str.upper, str.title:
        if isinstance(first, str) and first in (words := [style("false"), style("true")]):
            return np.array(words, object)[np.asarray(values, int)]
    return values
