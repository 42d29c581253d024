"""What a third step finds, and the errors and tests that follow from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from emstep.arrays import Array
from emstep.executors.threads import Workers
from emstep.inference.information import FIXED, Information
from emstep.inference.intervals import intervals, quantile
from emstep.inference.sample import Sample
from emstep.inference.sandwich import spread
from emstep.inference.survey import Survey
from emstep.inference.three_step.assignment import Assignment
from emstep.models.rows import Rows

_SHOWN = ["component", "parameter", "column", "estimate", "std_error", "lower", "upper", "note"]


@dataclass(frozen=True)
class ThreeStep:
    """How the classes relate to covariates or outcomes.

    Attributes:
        estimates: With the columns of `estimates()`.
        tests: For each covariate or outcome, Wald's test that the classes are all alike: `column`,
            `wald`, `df` and `p_value`.
    """

    estimates: pd.DataFrame
    tests: pd.DataFrame

    def __str__(self) -> str:
        tables = self.estimates, self.tests
        return "\n\n".join(own.to_string(index=False, float_format="%.4g") for own in tables)


@dataclass(frozen=True)
class Relation:
    """The estimates of one third step, and how they depend on the data.

    Attributes:
        table: Columns, or one value for all rows: `component`, `parameter`, `column`, `estimate`
            and `note`; `domain`, `origin` and `seen`, for `intervals`; and in `test` the name of
            the test that a row enters, or None.
        influence: (units, rows of the table), while the joint table stays as it is.
        sensitivity: (k, k, rows), the derivatives by the entries of the joint table.
    """

    table: dict[str, Any]
    influence: Array
    sensitivity: Array


def conclude(
    relations: Sequence[Relation],
    step: Assignment,
    information: Information,
    sample: Sample,
    level: float,
) -> ThreeStep:
    """`information` is that of step 1, and `sample` holds its units in the order of `step`."""
    parts = [np.broadcast_arrays(*own.table.values()) for own in relations]
    table = dict(zip(relations[0].table, map(np.hstack, zip(*parts, strict=True)), strict=True))
    direct = np.hstack([own.influence for own in relations])
    sensitivity = np.concatenate([own.sensitivity for own in relations], 2)

    def influences(rows: Rows, workers: Workers) -> Iterator[Array]:
        yield direct + step.indirect(information, sensitivity, rows, workers)

    covariance = spread(sample, influences)
    errors = np.where(table["note"] == "", np.sqrt(abs(covariance.diagonal())), np.nan)
    values, *ranges = (table[name] for name in ("estimate", "domain", "origin", "seen"))
    lower, upper = intervals(values, errors, quantile(level, sample.survey), *ranges)
    values, tests = np.where(np.isin(table["note"], ["", FIXED]), values, np.nan), []
    for name in dict.fromkeys(name for name in table["test"].tolist() if name is not None):
        own = table["test"] == name
        tests.append((name, *_wald(values[own], covariance[own][:, own], step.k, sample.survey)))
    table |= {"std_error": errors, "lower": lower, "upper": upper}
    return ThreeStep(
        pd.DataFrame({name: table[name] for name in _SHOWN}),
        pd.DataFrame(tests, columns=["column", "wald", "df", "p_value"]),
    )


def _wald(estimates: Array, covariance: Array, k: int, survey: Survey | None) -> tuple[float, ...]:
    """Test that the estimates of every class equal those of class 0. With a NaN there is none."""
    contrasts = np.kron(np.eye(k)[1:] - np.eye(k)[0], np.eye(len(estimates) // k))
    gaps = contrasts @ estimates
    covariance = contrasts @ covariance @ contrasts.T
    sizes = np.sqrt(abs(covariance.diagonal())) + 1e-300
    values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
    kept = values > 1e-7  # Probabilities that add up to 1 leave a direction out.
    df, wald = int(kept.sum()), float(np.sum((gaps / sizes @ vectors[:, kept]) ** 2 / values[kept]))
    if not df:
        return np.nan, df, np.nan
    if not survey:
        return wald, df, float(scipy.special.chdtrc(df, wald))
    rest = survey.degrees_of_freedom - df + 1  # Hotelling's T², for a covariance from few clusters.
    ratio = wald * rest / df / survey.degrees_of_freedom
    return wald, df, float(scipy.special.fdtrc(df, rest, ratio))
