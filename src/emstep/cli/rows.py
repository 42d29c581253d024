"""Where a command's rows go: a file, a pipe or a terminal."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from emstep.cli.messages import tell
from emstep.cli.reading import Input
from emstep.data.files import writing
from emstep.data.files.contents import as_arrow
from emstep.data.output import check_output, write_atomically
from emstep.words import clipped, count

_SHOWN_ROWS, _SHOWN_LETTERS = 20, 24


class Destination:
    """It is checked when it is made, before any work is done."""

    def __init__(self, path: str | None, *inputs: str | None) -> None:
        self.path, self.format = None if path in ("-", "/dev/stdout") else path, "csv"
        if self.path is not None:
            check_output(self.path, never=inputs)
            self.format = writing.format_of(self.path)
        self.is_text = self.format in ("csv", "tsv")
        self.is_preview = path is None and sys.stdout.isatty()

    def write(self, tables: Iterator[pa.Table], notes: list[str], like: Input | None) -> None:
        """Write the parts of one table, and print the notes unless that fails at once."""
        first = next(tables)
        tables = chain([first], tables)
        if self.path is not None:
            write_atomically(self.path, self._blocks(tables, like))
        tell(*notes)
        if self.is_preview:
            print(_preview(first, sum(map(len, tables))))
        elif self.path is None:
            sys.stdout.buffer.writelines(self._blocks(tables, like))

    def _blocks(self, tables: Iterator[pa.Table], like: Input | None) -> Iterator[bytes]:
        if not self.is_text:
            alike = writing.with_common_types(tables) if like and like.is_streamed else tables
            is_book = self.format == "xlsx"
            return iter([writing.workbook(joined(alike))]) if is_book else writing.parquet(alike)
        # New numbers are written as the input's are, so that the file reads one way.
        separator = "\t" if self.format == "tsv" else ";" if like and like.separator == ";" else ","
        return writing.delimited(tables, separator, like.decimal if like else ".")


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Join the parts of a table, whose numbers may differ in width."""
    return pa.concat_tables(list(tables), promote_options="permissive")


def beside(table: pa.Table, columns: Any) -> pa.Table:
    """Add columns on the right. A name that is taken gets a number."""
    added, taken = as_arrow(columns), set(table.column_names)
    for wanted, cells in zip(added.column_names, added.columns, strict=True):
        name, number = wanted, 1
        while name in taken:
            name = f"{wanted}_{(number := number + 1)}"
        taken.add(name)
        table = table.append_column(name, cells)
    return table.replace_schema_metadata()


def _preview(table: pa.Table, n_rows: int) -> str:
    columns = []
    for name, cells in zip(table.column_names, table.slice(0, _SHOWN_ROWS).columns, strict=True):
        texts = [clipped(_short(value), _SHOWN_LETTERS) for value in (name, *cells.to_pylist())]
        columns.append([text.rjust(max(map(len, texts))) for text in texts])
    lines = ["  ".join(row) for row in zip(*columns, strict=True)]
    if (hidden := n_rows - min(len(table), _SHOWN_ROWS)) > 0:
        lines.append(
            f"... and {count(hidden, 'more row')}. Give -o FILE, or -o - to print them all."
        )
    return "\n".join(lines)


def _short(value: Any) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
