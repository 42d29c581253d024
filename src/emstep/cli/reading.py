"""Reading a command's data, and saying what was read."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from emstep import words
from emstep.arrays import Array
from emstep.cli.options import Reading
from emstep.cli.parsing import listed
from emstep.data.files import ReadOptions, read_file
from emstep.data.sources import large_source
from emstep.data.sources.digest import Digest
from emstep.data.table import Table

_IDENTIFIERS = ("group", "sequence", "cluster", "strata", "item", "rater")


def read_options(given: Reading) -> ReadOptions:
    everywhere, own = [], dict[str, list[str]]()
    for text in given.missing:
        name, _, codes = text.rpartition("=")
        if name:
            own.setdefault(name.strip(), []).extend(listed(codes))
        else:
            everywhere += listed(codes)
    return ReadOptions(
        separator=given.separator,
        decimal=given.decimal,
        encoding=given.encoding,
        sheet=given.sheet,
        header=given.header,
        missing=everywhere,
        missing_in={name: [*everywhere, *codes] for name, codes in own.items()},
        text=listed(given.text),
        exact=listed(given.exact),
    )


class Input:
    """A file as `data`: a DataFrame, or if it `is_streamed` a source of batches."""

    def __init__(
        self, path: str, options: ReadOptions, roles: Mapping[str, Any], families: Sequence[Any]
    ) -> None:
        """`roles` names the columns of weights, groups and so on."""
        keys = [name for role, name in roles.items() if role in _IDENTIFIERS]
        codes = {**dict.fromkeys(uncoded(roles, families), ()), **options.missing_in}
        options = replace(options, identifiers=keys, missing_in=codes)
        file: Any = (source := large_source(path, options)) or read_file(path, options)
        self.cells, self.separator, self.decimal = file.cells, file.separator, file.decimal
        self.is_streamed, self.data = bool(source), file if source else file.frame
        self.names = list(source.names if source else self.data)
        self.n_rows = source.n_rows if source else len(self.data)
        self.notes = list(source.notes if source else self.data.attrs["notes"])

    def require(self, options: ReadOptions, *more: Hashable) -> None:
        """Refuse an option that names a column which is not there."""
        table = Table(pd.DataFrame(0, [0], self.names))
        for name in (*more, *options.missing_in, *options.text, *options.exact):
            table.position(name)

    def digest(self) -> tuple[pd.DataFrame, Array | None]:
        """Return all rows if they are in memory, and else those of a `Digest` with their shares."""
        if not self.is_streamed:
            return pd.DataFrame(self.data), None
        digest = Digest(self.n_rows, len(self.names), None, [])
        for batch in self.data.read():
            digest.add(*digest.of(batch, None))
        rows, shares = digest.rows()
        return rows.frame, shares

    def account(self, used: Iterable[Hashable]) -> list[str]:
        """Return what the reader did, and the rows and columns used."""
        taken, rows = set(used), words.count(self.n_rows, "row")
        inside, outside = ([n for n in self.names if (n in taken) is own] for own in (True, False))
        if not self.is_streamed:
            index = self.data.index
            rows += f" ({index.name}s {index[0]} to {index[-1]})"
        line = f"Using {rows} and {words.count(len(inside), 'column')}: {words.listed(inside, 30)}."
        return [*self.notes, line + f" Not used: {words.listed(outside)}." * bool(outside)]


def uncoded(roles: Mapping[str, Any], families: Sequence[Any]) -> set[str]:
    """Return the columns that hold no answers, so that a code for all columns passes them by."""
    names = [name for role, name in roles.items() if role not in ("label", "labels")]
    names += [getattr(family, key, None) for family in families for key in ("event", "trials")]
    return {name for name in names if isinstance(name, str)}
