"""Files that state their columns' types: Parquet, SPSS and Stata."""

import io
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.columns import Column
from emstep.data.files.contents import Contents, as_arrow
from emstep.data.files.frame import as_wanted, check_names
from emstep.data.files.labels import encode, to_labels
from emstep.data.files.limits import check_limit
from emstep.data.files.numbers import to_numbers
from emstep.data.files.options import ReadOptions
from emstep.data.files.source import damage_reported
from emstep.errors import DataError


def read_parquet(content: bytes, options: ReadOptions, notes: list[str]) -> Contents:
    import pyarrow.parquet

    with damage_reported("Parquet"):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        _check_size(file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        table.validate(full=True)
        check_names(table.column_names)
    if unnamed := [name for name in table.column_names if name.startswith("__index_level_")]:
        notes.append("Left out the unnamed index that pandas saved.")
        table = table.drop_columns(unnamed)
    return Contents(_frame(table, {}, options, notes), lambda _: table)


def read_labelled(content: bytes, kind: str, options: ReadOptions, notes: list[str]) -> Contents:
    """Read "SPSS" or "Stata". The library empties the cells that hold a declared missing code."""
    import pyreadstat

    read: Any = pyreadstat.read_sav if kind == "SPSS" else pyreadstat.read_dta
    with damage_reported(kind):
        _, about = read(io.BytesIO(content), metadataonly=True, encoding=options.encoding)
        _check_size(about.number_rows or 0, about.number_columns)
        frame, about = read(io.BytesIO(content), encoding=options.encoding)
        table = pa.Table.from_pandas(frame, preserve_index=False)
    labels = about.variable_value_labels
    return Contents(
        _frame(table, labels, options, notes),
        lambda _: as_arrow(_frame(table, labels, ReadOptions(columns=()), [])),
    )


def _check_size(rows: int, columns: int) -> None:
    check_limit("columns", columns)
    check_limit("cells", rows * columns)


def _frame(
    table: pa.Table, labels: dict[str, dict[Any, str]], options: ReadOptions, notes: list[str]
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
    name: str,
    cells: pa.ChunkedArray,
    labels: dict[Any, str],
    options: ReadOptions,
    notes: list[str],
) -> Column:
    kind = cells.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        cells = cells.cast(pa.float64())
    elif pa.types.is_integer(kind) and _is_exact(cells):
        cells = cells.cast(pa.int64())
    else:
        text = encode(_as_text(name, cells, options))
        written = [
            c if c in options.missing else labels.get(c, c) for c in text.dictionary.tolist()
        ]
        text = pa.DictionaryArray.from_arrays(text.indices, pa.array(written, pa.string()))
        return to_labels(name, text, options, notes)

    declined = [code for code, label in labels.items() if label in options.missing]
    numbers = to_numbers(cells, [*options.missing, *map(str, declined)])
    as_text = options.is_text(name)
    if not labels and not as_text:
        return numbers
    codes, distinct = pd.factorize(numbers, sort=True)
    labelled = [code for code in distinct.tolist() if code in labels]
    if as_text or 0 < len(labelled) == len(distinct):
        # Codes that share a label are still different answers.
        shared = Counter(labels[code].casefold() for code in labelled)
        written = [_label(code, labels, shared) for code in distinct.tolist()]
        text = pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), pa.array(written, pa.string())
        )
        return to_labels(name, text, options, notes, keep_order=True)
    if labelled and options.uses(name):
        listed = ", ".join(f"{code:g} = {labels[code]!r}" for code in labelled[-5:])
        notes.append(
            f"Column {name!r} is read as numbers, since only some values have labels ({listed}). "
            "Give any that mean no answer to --missing."
        )
    return numbers


def _label(code: float, labels: dict[Any, str], shared: Counter[str]) -> str:
    number = np.format_float_positional(code, trim="-") if isinstance(code, float) else str(code)
    label = labels.get(code) or number
    return f"{label} ({number})" if shared[label.casefold()] > 1 else label


def _is_exact(integers: pa.ChunkedArray) -> bool:
    """Whether the values survive as int64, or as float64 where there are gaps."""
    largest = max(abs(end or 0) for end in pc.min_max(integers).as_py().values())
    return bool(largest < 2 ** (53 if integers.null_count else 63))


def _as_text(name: str, cells: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    try:
        return cells.cast(pa.string())
    except pa.ArrowException as error:
        if options.uses(name):
            raise DataError(
                f"Column {name!r} holds {cells.type}, which is neither numbers nor text. "
                "Leave it out with --columns."
            ) from error
        return pa.chunked_array(
            [[None if v is None else str(v) for v in cells.to_pylist()]], pa.string()
        )
