"""What a caller can say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from emstep.errors import DataError


@dataclass(frozen=True)
class ReadOptions:
    """Settings for files that do not explain themselves. None means: work it out from the file."""

    separator: str | None = None
    """The character between cells, or "tab" or "space"."""
    decimal: str | None = None
    """The decimal mark, "." or ","."""
    encoding: str | None = None
    sheet: str | None = None
    """A worksheet's name, or its position from 1."""
    header: int | None = None
    """The line that holds the column names, from 1. With 0 there are no names."""
    columns: Sequence[str] | None = None
    """The columns that will be used. Faults in the cells of the others do not stop the read."""
    missing: Sequence[str] = ()
    """Further codes that mean an empty cell."""
    text: Sequence[str] = ()
    """Columns to keep as text, whatever they hold."""
    exact: Sequence[str] = ()
    """Text columns in which letter case matters and "NA" is an answer."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.header is not None and self.header < 0:
            raise DataError(f"--header must be a line number, or 0 for none, not {self.header}.")

    def uses(self, column: str) -> bool:
        return self.columns is None or column in self.columns
