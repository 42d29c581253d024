"""Families for a table, chosen from the types of its columns."""

import re
from collections.abc import Hashable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
import scipy

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.columns.counts import log_chances, measurements_among
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.gaussian import Gaussian
from emstep.families.negative_binomial import NegativeBinomial
from emstep.families.poisson import Poisson

_MOST_CODES = 11  # A scale from 0 to 10.
_FEW_CODES = 4
_LONG_RUN = 20  # Fewer numbers in turn may well be doses or days.
_FEWEST_COUNTS = 6  # A scale from 0 to 4 may well have a rare last answer.
_MOST_COUNT = 1e12  # Log factorials of more would cancel.
_LOW = 1 / 3  # Of the mean.
_NAMES_AN_ID = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
_NAMES_A_ROW = re.compile(r"(?i)(^|[\W_])(key|index|row|no|nr|number)$|^unnamed")
_DATE = re.compile(r"(\d{4}([-/])\d\d\2\d\d|\d\d?([-/.])\d\d?\3(19|20)\d\d)([ T]\d\d?:\d\d.*)?")
_IDENTIFIER, _DATES = "it looks like an identifier", "it holds dates or times"


class _Kind(Enum):
    NUMBER, CATEGORY, SMALL_COUNT, FROM_0, FROM_1 = range(5)


_LOWEST = {_Kind.FROM_0: 0, _Kind.FROM_1: 1}  # Such columns are counts, or else measurements.


def infer_families(
    table: Table,
    names: Sequence[Hashable],
    weights: Array | None = None,
    n_rows: int = 0,
    *,
    are_chosen: bool = False,
    needs_statistics: bool = False,
) -> tuple[list[Family], list[str]]:
    """Return the families, and a sentence for each column that is left out.

    Columns that a user has chosen by name are never taken for identifiers. Counts are
    Poisson for a fit that `needs_statistics`, since the negative binomial has no sufficient ones.
    """
    kinds, left_out = {}, []
    for name in names:
        kind = _kind(table, name, weights, n_rows, is_alone=len(names) == 1, is_chosen=are_chosen)
        kind = _Kind.CATEGORY if are_chosen and kind == _IDENTIFIER else kind
        if isinstance(kind, str):
            left_out.append(f"Column {name!r} is left out, because {kind}.")
        else:
            kinds[name] = kind

    def columns(*wanted: _Kind) -> list[Hashable]:
        return [name for name, kind in kinds.items() if kind in wanted]

    numeric = [name for name, kind in kinds.items() if kind is not _Kind.CATEGORY]
    if lowest := {name: _LOWEST[kind] for name, kind in kinds.items() if kind in _LOWEST}:
        lowest = dict.fromkeys(lowest, 0) if needs_statistics else lowest
        measured = measurements_among(table, numeric, lowest, weights, is_poisson=needs_statistics)
        kinds |= dict.fromkeys(measured, _Kind.NUMBER)
    families = [Gaussian(columns(_Kind.NUMBER)), Categorical(columns(_Kind.CATEGORY))]
    if needs_statistics:
        families.append(Poisson(columns(_Kind.SMALL_COUNT, *_LOWEST)))
    else:
        families.append(NegativeBinomial(columns(_Kind.SMALL_COUNT, _Kind.FROM_0)))
        families.append(NegativeBinomial(columns(_Kind.FROM_1), least=1))
    families = [family for family in families if family.columns]
    if not families:
        raise DataError(" ".join(["No column is left to fit.", *left_out]))
    return families, left_out


def _kind(
    table: Table,
    name: Hashable,
    weights: Array | None,
    n_rows: int,
    *,
    is_alone: bool,
    is_chosen: bool,
) -> _Kind | str:
    """Return the kind, or the reason to leave the column out."""
    column = table.column(name)
    if not table.has_values(name):
        return "it is empty"
    if column.dtype == object and pd.api.types.is_list_like(column.dropna().iloc[0]):
        return "its cells hold lists"
    if column.dtype.kind in "mM":
        return _DATES
    is_numeric = column.dtype.kind in "iuf"
    head = column.iloc[:100].to_numpy(float, na_value=np.nan) if is_numeric else np.zeros(0)
    if _has_fractions(head) and len(np.unique(head)) > 1 + _FEW_CODES:
        return _Kind.NUMBER  # The usual case, without a sort of the whole column.
    codes, values = table.factorize(name)
    n_cells = int((codes >= 0).sum())
    if is_numeric and _has_fractions(np.array(values, float)):
        # Components would collapse on a few doses, and follow them rather than the other columns.
        are_levels = not is_alone and 1 < len(values) <= min(_FEW_CODES, n_cells / 10)
        return _Kind.CATEGORY if are_levels else _Kind.NUMBER
    is_alone |= is_chosen
    if not is_alone and len(values) > _MOST_CODES and _NAMES_AN_ID.search(str(name)):
        return _IDENTIFIER
    if not is_numeric:
        if not is_alone and all(_DATE.fullmatch(str(value)) for value in values):
            return _DATES  # A file holds them as text.
        if len(values) > _MOST_CODES and column.dtype != "category" and _mostly_numbers(values):
            return _Kind.NUMBER  # Reading it then points at the stray word, if there is one.
        is_tally = is_alone and weights is not None
        is_distinct = n_cells >= 10 and len(values) > 0.9 * n_cells
        return _IDENTIFIER if is_distinct and not is_tally else _Kind.CATEGORY
    if not is_alone and len(values) == n_cells >= 10:
        # The table may be a sample of `n_rows` rows, with each column's extremes.
        span = values[-1] - values[0] + 1
        in_turn = table.is_named and span in (n_cells, n_rows) and n_cells >= _LONG_RUN
        if in_turn or _NAMES_AN_ID.search(str(name)) or _NAMES_A_ROW.search(str(name)):
            return _IDENTIFIER
    seen = codes >= 0
    repeats = np.bincount(codes[seen], None if weights is None else weights[seen], len(values))
    if _are_codes(values, repeats.sum()):
        return _Kind.SMALL_COUNT if _tail_off(values, repeats) else _Kind.CATEGORY
    is_low = 0 <= values[0] <= max(_LOW * np.average(values, weights=repeats), 1)
    if not is_low or values[-1] > _MOST_COUNT:
        return _Kind.NUMBER  # Far from 0, a count is as good as normal.
    # Any mixture of Poisson counts would have about ones² / (2 twos) zeros, or more.
    ones, twos = repeats[:2]
    lacks_zeros = values[0] == 1 and ones >= twos / 2 and ones**2 / (2 * twos + 2) >= 10
    return _Kind.FROM_1 if lacks_zeros else _Kind.FROM_0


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


def _tail_off(values: list[Any], repeats: Array) -> bool:
    """Say whether a few values from 0 fade out as counts do, so that new data will hold others."""
    n, seen = repeats.sum(), np.array(values, np.float64)
    mean, has_rare_top = repeats @ seen / n, repeats[-1] <= max(n / 200, 1)
    if len(seen) < _FEWEST_COUNTS or seen[0] != 0 or not (has_rare_top and 0 < mean < seen[-1] / 2):
        return False
    as_count = repeats @ log_chances(seen, mean, repeats @ (seen - mean) ** 2 / n)
    as_categories = scipy.special.xlogy(repeats, repeats / n).sum()
    return bool(as_categories - as_count < (len(seen) - 3) * np.log(n) / 2)  # By BIC.
