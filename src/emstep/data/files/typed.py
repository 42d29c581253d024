"""Files that state their columns' types: Parquet, SPSS and Stata."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.columns import Column
from emstep.data.files.contents import Contents, as_arrow
from emstep.data.files.frame import as_wanted, check_names
from emstep.data.files.labels import Spellings
from emstep.data.files.limits import check_limit
from emstep.data.files.numbers import Numbers, to_numbers
from emstep.data.files.options import ReadOptions
from emstep.data.files.source import damage_reported
from emstep.data.files.strings import as_text, distinct
from emstep.errors import DataError

UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")

Labels = dict[Any, str]
"""The text that SPSS or Stata shows for some of a column's values."""


def read_parquet(
    source: Path | pa.BufferReader, options: ReadOptions, notes: list[str]
) -> Contents:
    import pyarrow.parquet

    with (
        damage_reported("Parquet"),
        pyarrow.parquet.ParquetFile(source, page_checksum_verification=True) as file,
    ):
        _check_size(file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        table.validate(full=True)
        check_names(table.column_names)
    if unnamed := [name for name in table.column_names if name.startswith(UNNAMED_INDEX)]:
        notes.append("Left out the unnamed index that pandas saved.")
        table = table.drop_columns(unnamed)
    return Contents(_frame(table, {}, options, notes), lambda _: iter([table]))


def read_labelled(content: bytes, kind: str, options: ReadOptions, notes: list[str]) -> Contents:
    """Read "SPSS" or "Stata". The library empties the cells that hold a declared missing code."""
    import pyreadstat

    read: Any = pyreadstat.read_sav if kind == "SPSS" else pyreadstat.read_dta
    with damage_reported(kind):
        _, about = read(io.BytesIO(content), metadataonly=True, encoding=options.encoding)
        _check_size(about.number_rows or 0, about.number_columns)
        frame, about = read(io.BytesIO(content), encoding=options.encoding)
        table = pa.Table.from_pandas(frame, preserve_index=False)
    labels, as_written = about.variable_value_labels, ReadOptions(columns=())
    frame = _frame(table, labels, options, notes)
    return Contents(frame, lambda _: iter([as_arrow(_frame(table, labels, as_written, []))]))


def _check_size(rows: int, columns: int) -> None:
    check_limit("columns", columns)
    check_limit("cells", rows * columns)


def _frame(
    table: pa.Table, labels: dict[str, Labels], options: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    if not table.num_rows or not table.num_columns:
        raise DataError("The file has no rows.")
    names = zip(as_wanted(table.column_names, options, notes), table.column_names, strict=True)
    columns = {
        name: _column(name, table[own], labels.get(own, {}), options.for_column(name), notes)
        for name, own in names
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(table) + 1, name="row"), copy=False)


def _column(
    name: str, cells: pa.ChunkedArray, labels: Labels, options: ReadOptions, notes: list[str]
) -> Column:
    if isinstance(values := as_stated(name, cells, labels, options, notes), np.ndarray):
        return values
    is_coded = _as_numbers(cells) is not None
    return Spellings.of(name, values, options, notes).apply(values, keep_order=is_coded)


def as_stated(
    name: str, cells: pa.ChunkedArray, labels: Labels, options: ReadOptions, notes: list[str]
) -> "Numbers | pa.DictionaryArray":
    """Return a column's numbers, or else its text with every spelling as it is."""
    if (stored := _as_numbers(cells)) is None:
        return _text_column(name, cells, labels, options)
    declined = [str(code) for code, label in labels.items() if label in options.missing]
    numbers = to_numbers(stored, [*options.missing, *declined])
    if not labels and not options.is_text(name):
        return numbers
    places, codes = pd.factorize(numbers, sort=True)
    labelled = [code for code in codes.tolist() if code in labels]
    if options.is_text(name) or 0 < len(labelled) == len(codes):
        # Codes that share a label are still different answers.
        shared = Counter(labels[code].casefold() for code in labelled)
        written = pa.array([_label(code, labels, shared) for code in codes.tolist()], pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(places, mask=places < 0), written)
    if labelled and options.uses(name):
        listed = ", ".join(f"{code:g} = {labels[code]!r}" for code in labelled[-5:])
        notes.append(
            f"Column {name!r} is read as numbers, since only some values have labels ({listed}). "
            "Give any that mean no answer to --missing."
        )
    return numbers


def _as_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Give None for text, and for whole numbers that would not survive as int64 or float64."""
    kind = cells.type
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        largest = max(abs(end or 0) for end in pc.min_max(cells).as_py().values())
        return cells.cast(pa.int64()) if largest < 2 ** (53 if cells.null_count else 63) else None
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return cells.cast(pa.float64())
    return cells if pa.types.is_floating(kind) else None


def _text_column(
    name: str, cells: pa.ChunkedArray, labels: Labels, options: ReadOptions
) -> pa.DictionaryArray:
    if pa.types.is_nested(cells.type) and options.uses(name):
        raise DataError(
            f"Column {name!r} holds {cells.type}, which is neither numbers nor text. "
            "Leave it out with --columns."
        )
    is_boolean = pa.types.is_boolean(cells.type)
    text = distinct(pc.if_else(cells, "True", "False") if is_boolean else as_text(cells))
    written = [c if c in options.missing else labels.get(c, c) for c in text.dictionary.tolist()]
    return pa.DictionaryArray.from_arrays(text.indices, pa.array(written, pa.string()))


def _label(code: float, labels: Labels, shared: Counter[str]) -> str:
    number = np.format_float_positional(code, trim="-") if isinstance(code, float) else str(code)
    label = labels.get(code) or number
    return f"{label} ({number})" if shared[label.casefold()] > 1 else label
