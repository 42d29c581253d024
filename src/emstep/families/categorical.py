"""Columns that take one of a few values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array, Random
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Columns, are_distinct
from emstep.families.items import Items
from emstep.families.part import Params
from emstep.families.proportions import Tallied
from emstep.families.spaces import Domain, Space
from emstep.kernels.lookup import draw_places, fill_likeliest

MAX_CATEGORIES = 100_000
MAX_PADDED = 10_000_000  # Entries of `p` for one component.
_SHOWN_TO_STARTS = 20  # Starts look only at this many of a column's commonest categories.


class Categorical(Tallied, Items):
    """Independent columns of categories: text, booleans, codes or any other values.

    The parameter is `p`, of shape (k, d, most categories), padded with zeros. Text also matches
    a category that differs only in letter case or surrounding spaces, if there is just one.

    Args:
        columns: The columns. By default, all that no other family takes.
        levels: The categories in order, as one list for all columns or a dict of lists by column.
            By default they are the values that the training data holds.
        unseen: What any other value is: an "error", or "missing" like an empty cell.
        name: The prefix of its keys in `params_`.

    Attributes:
        categories: Once fitted, a list of each column's values in the order of `p`.
    """

    def __init__(
        self,
        columns: Columns = None,
        *,
        levels: Sequence[Any] | Mapping[Hashable, Sequence[Any]] | None = None,
        unseen: str = "error",
        name: str | None = None,
    ) -> None:
        super().__init__(columns, name=name)
        if unseen not in ("error", "missing"):
            raise ValueError(f"unseen must be 'error' or 'missing', not {unseen!r}.")
        self.levels, self.unseen = levels, unseen

    def learn(self, table: Table) -> None:
        given: Any = self.levels
        if not isinstance(given, Mapping):
            given = {} if given is None else dict.fromkeys(self.columns, given)
        for name in given.keys() - set(self.columns):
            raise ValueError(f"levels names {name!r}, which is not one of the family's columns.")
        categories = [
            _listed(given[name]) if name in given else _found(table, name) for name in self.columns
        ]
        self.recall({"categories": categories})

    def learnt(self) -> dict[str, Any]:
        return {"categories": self.categories}

    def recall(self, learnt: dict[str, Any]) -> None:
        categories, d = learnt["categories"], len(self.columns)
        if len(categories) != d or not all(own and are_distinct(own) for own in categories):
            raise ValueError("categories must hold a list of distinct values for each column")
        if d * (most := max(map(len, categories))) > MAX_PADDED:
            raise DataError(
                f"{d:,} columns with up to {most:,} categories pass the limit of "
                f"{MAX_PADDED:,} for their product. Give the largest a Categorical of its own."
            )
        self.take_categories(categories)
        self._are_numbered = all(map(_count_up, categories))

    def declare(self) -> dict[str, Space]:
        return {"p": Space(Domain.SIMPLEX, self._used.shape, used=self._used)}

    def describe(self, index: tuple[int, ...]) -> str:
        return f"{self.columns[index[0]]}={self.categories[index[0]][index[1]]}"

    def chances(self, params: Params) -> Array:
        return params["p"]

    def read(self, table: Table) -> Array:
        if self._are_numbered and all(table.column(c).dtype.kind in "iuf" for c in self.columns):
            block, lowest = self.blank(table), [known[0] for known in self.categories]
            if self.add_cells(block, table.numbers(self.columns), lowest):
                return block
        block, unseen = self.blank(table), -1 if self.unseen == "error" else np.nan
        for a, (name, known) in enumerate(zip(self.columns, self.categories, strict=True)):
            codes, values = table.factorize(name)
            places = [unseen if at is None else at for at in _places(values, known)]
            cells = np.array([*places, np.nan]).take(codes)
            if not self.add_cells(block, cells[:, None], first=a):
                table.refuse(cells < 0, [name], "a category that the model was not fitted on")
        return block

    def axes(self, shares: Array) -> tuple[Array, float]:
        ranks = np.argsort(-shares, 1, kind="stable").argsort(1)
        return np.argwhere(self._used & (ranks < _SHOWN_TO_STARTS)).copy(), np.sqrt(2)

    def sample(self, params: Params, components: Array, given: Any, rng: Random) -> pd.DataFrame:
        limits, uniforms = params["p"].cumsum(2), rng.random((len(self.columns), len(components)))
        return self._values(draw_places(limits / limits[:, :, -1:], components, uniforms))

    def impute(self, params: Params, rows: Array, resp: Array, table: Table) -> pd.DataFrame:
        """Return the likeliest category."""
        places = self.places(rows).T
        fill_likeliest(np.ascontiguousarray(params["p"]), np.ascontiguousarray(resp), places)
        return self._values(places)

    def _values(self, places: Array) -> pd.DataFrame:
        pairs = enumerate(zip(self.categories, places, strict=True))
        columns = {a: pd.Index(known).take(chosen) for a, (known, chosen) in pairs}
        return pd.DataFrame(columns, copy=False)


def _found(table: Table, name: Hashable) -> list[Any]:
    values = table.factorize(name)[1]
    if len(values) > MAX_CATEGORIES:
        raise DataError(
            f"Column {name!r} has {len(values):,} categories; the limit is {MAX_CATEGORIES:,}."
        )
    return list(map(_plain, values))


def _listed(levels: Any) -> list[Any]:
    values = pd.Series(levels) if pd.api.types.is_list_like(levels, allow_sets=False) else None
    if values is None or values.empty or values.hasnans or not values.is_unique:
        raise ValueError(f"levels must list distinct values in order, not {levels!r:.60}.")
    return list(map(_plain, values.tolist()))


def _count_up(known: list[Any]) -> bool:
    """Say whether the categories are whole numbers in turn, which need no search by value."""
    first = known[0]
    return (
        type(first) is int and abs(first) < 2**52 and known == [*range(first, first + len(known))]
    )


def _places(values: list[Any], known: list[Any]) -> list[int | None]:
    """Find each value among the `known` ones: exactly, or else as the only one that reads alike."""
    exact = {value: at for at, value in enumerate(known)}
    alike: dict[str, int | None] = {}
    if not all(value in exact for value in values):
        for at, text in enumerate(map(_folded, known)):
            alike[text] = None if text in alike else at
    return [exact[value] if value in exact else alike.get(_folded(value)) for value in values]


def _folded(value: Any) -> str:
    value = _plain(value)  # A dose of 0.1 is the same one in float32.
    return str(np.float32(value) if isinstance(value, float) else value).strip().casefold()


def _plain(value: Any) -> Any:
    """Show the code 3 as 3, although an empty cell made its column floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
