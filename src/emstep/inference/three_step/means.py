"""The third step that has a closed form: an outcome's means under BCH's weights."""

from typing import cast

import numpy as np

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import Family
from emstep.families.items import Items
from emstep.families.spaces import Domain
from emstep.inference.three_step.assignment import USE_ML, Assignment, error_rates
from emstep.inference.three_step.relation import Relation


def outcome_by_bch(step: Assignment, family: Family, table: Table) -> Relation:
    """Return weighted means of a column, or of the marks of its categories."""
    values, labels = _marks_or_numbers(family, table)
    rates = error_rates(step.joint)
    inverse = np.linalg.inv(rates)
    bch = step.shares @ inverse * ~np.isnan(values[:, :1])
    if not (sizes := step.weights @ bch).min() > 0:
        raise DataError(USE_ML)
    values, weighted = np.nan_to_num(values), bch.T * step.weights
    means = weighted @ values / sizes[:, None]
    gaps = (values[:, None] - means) / sizes[:, None]
    by_rates = -np.einsum("acm,sc->ascm", np.tensordot(weighted, gaps, 1), inverse)
    # Each row of the rates is a row of the joint table over its sum.
    by_rates -= np.einsum("as,ascm->acm", rates, by_rates)[:, None]
    columns = {
        "component": np.repeat(np.arange(step.k), len(labels)),
        "parameter": "p" if family.is_choice else "mean",
        "column": labels * step.k,
        "estimate": means.ravel(),
        "note": "",
        "domain": Domain.REAL,  # Under negative weights even a share has no bounds.
        "origin": 0.0,
        "seen": 1.0,
        "test": str(family.columns[0]),
    }
    return Relation(
        columns,
        (bch[:, :, None] * gaps).reshape(len(bch), -1),
        by_rates.reshape(step.k, step.k, -1) / step.joint.sum(1)[:, None, None],
    )


def _marks_or_numbers(family: Family, table: Table) -> tuple[Array, list[str]]:
    """Return (units, m) values, which are NaN where the cell is empty, and their m names."""
    name = family.columns[0]
    if not family.is_choice:
        return np.asarray(table.numbers([name]), np.float64), [str(name)]
    part = cast(Items, family.bind(table))
    places, labels = part.places(part.read(table)), [f"{name}={own}" for own in part.categories[0]]
    return np.where(places >= 0, places == np.arange(len(labels)), np.nan), labels
