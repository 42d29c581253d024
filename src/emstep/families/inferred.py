"""Families for a table, chosen from the types of its columns."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.gaussian import Gaussian
from emstep.families.negative_binomial import NegativeBinomial

_MOST_CODES = 11  # A scale from 0 to 10.
_FEW_CODES = 4
_LONG_RUN = 20  # Fewer numbers in turn may well be doses or days.
_MOST_COUNT_MEAN = 0.45  # Of the largest value. Counts tail off, where a scale has two ends.
_NAMES_AN_ID = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
_NAMES_A_ROW = re.compile(r"(?i)(^|[\W_])(key|index|row|no|nr|number)$|^unnamed")
_IDENTIFIER = "it looks like an identifier"


def infer_families(
    table: Table,
    names: Sequence[Hashable],
    weights: Array | None = None,
    n_rows: int = 0,
    *,
    are_chosen: bool = False,
    counts: type[Family] = NegativeBinomial,
) -> tuple[list[Family], list[str]]:
    """Return the families, and a sentence for each column that is left out.

    Columns that a user has chosen by name are never taken for identifiers. Counts get `counts`.
    """
    chosen: dict[type[Family], list[Hashable]] = {
        Gaussian: [],
        Categorical: [],
        NegativeBinomial: [],
    }
    left_out = []
    for name in names:
        kind = _kind(table, name, weights, n_rows, is_alone=are_chosen or len(names) == 1)
        kind = Categorical if are_chosen and kind == _IDENTIFIER else kind
        if isinstance(kind, str):
            left_out.append(f"Column {name!r} is left out, because {kind}.")
        else:
            chosen[kind].append(name)
    chosen[counts] = chosen.pop(NegativeBinomial)
    families = [family(columns) for family, columns in chosen.items() if columns]
    if not families:
        raise DataError(" ".join(["No column is left to fit.", *left_out]))
    return families, left_out


def _kind(
    table: Table, name: Hashable, weights: Array | None, n_rows: int, *, is_alone: bool
) -> type[Family] | str:
    """Return the family, or the reason to leave the column out."""
    column = table.column(name)
    if not table.has_values(name):
        return "it is empty"
    if column.dtype.kind in "mM":
        return "it holds dates or times"
    is_numeric = column.dtype.kind in "iuf"
    if is_numeric and _has_fractions(column.iloc[:100].to_numpy(float, na_value=np.nan)):
        return Gaussian  # The usual case, without a sort of the whole column.
    codes, values = table.factorize(name)
    if is_numeric and _has_fractions(np.array(values, float)):
        return Gaussian
    n_cells = int((codes >= 0).sum())
    if not is_alone and len(values) > _MOST_CODES and _NAMES_AN_ID.search(str(name)):
        return _IDENTIFIER
    if not is_numeric:
        if len(values) > _MOST_CODES and column.dtype != "category" and _mostly_numbers(values):
            return Gaussian  # Reading it then points at the stray word, if there is one.
        is_tally = is_alone and weights is not None
        is_distinct = n_cells >= 10 and len(values) > 0.9 * n_cells
        return _IDENTIFIER if is_distinct and not is_tally else Categorical
    if not is_alone and len(values) == n_cells >= 10:
        # The table may be a sample of `n_rows` rows, with each column's extremes.
        span = values[-1] - values[0] + 1
        in_turn = table.is_named and span in (n_cells, n_rows) and n_cells >= _LONG_RUN
        if in_turn or _NAMES_AN_ID.search(str(name)) or _NAMES_A_ROW.search(str(name)):
            return _IDENTIFIER
    seen = codes >= 0
    repeats = np.bincount(codes[seen], None if weights is None else weights[seen], len(values))
    if _are_codes(values, repeats.sum()):
        return Categorical
    return NegativeBinomial if _are_counts(values, repeats) else Gaussian


def _has_fractions(values: Array) -> bool:
    return bool((np.floor(values) < values).any())


def _mostly_numbers(values: list[Any]) -> bool:
    return bool(
        pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").notna().mean() > 0.8
    )


def _are_codes(values: list[Any], count: float) -> bool:
    """Say whether these distinct whole numbers, in order, are codes rather than measurements."""
    are_small = -9 <= values[0] <= 1 or abs(np.median(values)) <= 10
    return len(values) <= min(_MOST_CODES if are_small else _FEW_CODES, max(count / 2, 2))


def _are_counts(values: list[Any], repeats: Array) -> bool:
    """Say whether they begin 0, 1 and lean that way. Normal components would split such a skew."""
    is_low = np.average(values, weights=repeats) < _MOST_COUNT_MEAN * values[-1]
    return bool(values[:2] == [0, 1] and is_low)
