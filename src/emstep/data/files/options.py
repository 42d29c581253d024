"""What a caller can say about a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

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
    missing_in: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Codes that stand in for `missing` in some columns."""
    identifiers: Sequence[str] = ()
    """Columns that are text if they hold a word or zeros that a number would lose."""
    known: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Text columns with answers whose spellings win over the file's, such as a model's."""
    series: bool = False
    """Whether an empty line in a file of one column is a gap, and not to be skipped."""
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

    def measures(self, column: str) -> bool:
        return self.uses(column) and column not in self.identifiers

    def is_text(self, column: str) -> bool:
        return column in self.text or column in self.exact or column in self.known

    def for_column(self, column: str) -> "ReadOptions":
        return replace(self, missing=self.missing_in[column]) if column in self.missing_in else self
