"""Families for a table, chosen from the types of its columns."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Family
from emstep.families.categorical import Categorical
from emstep.families.gaussian import Gaussian

_MOST_CODES = 11  # A scale from 0 to 10.
_FEW_CODES = 4
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|key|index|row|no|nr|number)$|^id[\W_]|^unnamed)|[a-z]I[dD]$"
)


def infer_families(
    table: Table, names: Sequence[Hashable], weights: Array | None = None
) -> tuple[list[Family], list[str]]:
    """Return the families, and a sentence for each column that is left out."""
    chosen: dict[str, list[Hashable]] = {"Gaussian": [], "Categorical": []}
    left_out = []
    for name in names:
        kind = _kind(table, name, weights)
        if kind in chosen:
            chosen[kind].append(name)
        else:
            left_out.append(f"Column {name!r} is left out, because {kind}.")
    pairs = zip((Gaussian, Categorical), chosen.values(), strict=True)
    families: list[Family] = [family(columns) for family, columns in pairs if columns]
    if not families:
        raise DataError(" ".join(["No column is left to fit.", *left_out]))
    return families, left_out


def _kind(table: Table, name: Hashable, weights: Array | None) -> str:
    """Return the family's name, or the reason to leave the column out."""
    column = table.column(name)
    if not table.has_values(name):
        return "it is empty"
    if column.dtype.kind in "mM":
        return "it holds dates or times"
    if column.dtype.kind not in "iuf":
        return _text_kind(table, name)
    head = column.iloc[:100].to_numpy(float, na_value=np.nan)
    if (np.floor(head) < head).any():
        return "Gaussian"
    codes, values = table.factorize(name)
    if (np.floor(values) < values).any():
        return "Gaussian"
    count = (codes >= 0).sum() if weights is None else weights[codes >= 0].sum()
    if len(values) == count >= 10 and len(table.names) > 1:
        in_turn = values[-1] - values[0] == count - 1
        if in_turn or _IDENTIFIER.search(str(name)):
            return "it looks like an identifier"
    starts_like_codes = -9 <= values[0] <= 1 or abs(np.median(values)) <= 10 > abs(values[0])
    most = _MOST_CODES if starts_like_codes else _FEW_CODES
    return "Categorical" if len(values) <= min(most, max(count / 2, 2)) else "Gaussian"


def _text_kind(table: Table, name: Hashable) -> str:
    codes, values = table.factorize(name)
    count = (codes >= 0).sum()
    if len(values) > _MOST_CODES and table.column(name).dtype != "category":
        is_number = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").notna()
        if is_number.mean() > 0.8:
            return "Gaussian"  # Reading it then points at the stray word, if there is one.
    if count >= 10 and len(values) > 0.9 * count:
        return "it looks like an identifier"
    return "Categorical"
