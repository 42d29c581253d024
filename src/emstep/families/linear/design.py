"""The terms of a formula as columns of numbers, in coordinates free of offsets and units."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.families.base import are_distinct
from emstep.families.linear.formula import Factor, Term, columns_of, name_of
from emstep.families.spaces import Domain, checked
from emstep.kernels.hashing import mix_into

Marks: TypeAlias = Array | bool  # Of some rows, or of all.

_MAX_COEFFICIENTS = 1000
_NEEDED = "but this row needs a value for each covariate"
_FUNCTIONS: dict[str, np.ufunc] = {"log": np.log, "sqrt": np.sqrt}


@dataclass(frozen=True)
class Predictor:
    """The product of a term's factors, of which a categorical one marks its entry of `levels`."""

    name: str
    term: Term
    levels: list[int | None]


@dataclass(frozen=True)
class Design:
    """Predictors x, and their orthonormal form z, with xβ = z(`transform` β).

    The default is an intercept alone.
    """

    predictors: list[Predictor] = field(default_factory=lambda: [Predictor("Intercept", [], [])])
    levels: dict[str, list[Any]] = field(default_factory=dict)  # By the name of the factor.
    centre: Array = field(default_factory=lambda: np.zeros(1))
    root: Array = field(default_factory=lambda: np.eye(1))
    transform: Array = field(default_factory=lambda: np.eye(1))

    @staticmethod
    def of(terms: list[Term], table: Table, counted: Marks = True) -> "Design":
        """Learn the levels and the coordinates. The `counted` rows must tell the terms apart."""
        levels = {
            str(factor): table.factorize(factor.column)[1]
            for term in terms
            for factor in term
            if _is_categorical(factor, table)
        }
        design = Design(_predictors(terms, levels), levels)
        values = _distinct(design._values(table, counted).T[np.full(table.n_rows, counted)])
        centre = values.mean(0) * design.has_intercept
        centre[0] = 0
        is_single = any(table.column(name).dtype == np.float32 for name in columns_of(terms))
        precision = (1e-7 if is_single else 1e-15) * abs(values).max(0)
        return design._placed(centre, design._root(values - centre, precision))

    def learnt(self) -> dict[str, Any]:
        return {"levels": self.levels, "centre": self.centre, "root": self.root}

    @staticmethod
    def recall(terms: list[Term], learnt: dict[str, Any]) -> "Design":
        if not all(map(are_distinct, (levels := learnt["levels"]).values())):
            raise ValueError("levels must hold lists of distinct values")
        design = Design(_predictors(terms, levels), levels)
        root = checked(learnt["root"], "root", Domain.REAL, design.size, design.size)
        if np.tril(root, -1).any() or not root.diagonal().all():
            raise ValueError("root must be upper triangular and invertible")
        return design._placed(checked(learnt["centre"], "centre", Domain.REAL, design.size), root)

    def _placed(self, centre: Array, root: Array) -> "Design":
        transform = root.copy()
        transform[0] += centre
        return replace(self, centre=centre, root=root, transform=transform)

    @cached_property
    def inverse(self) -> Array:
        """Of `transform`."""
        return np.linalg.inv(self.transform)

    @property
    def size(self) -> int:
        return len(self.predictors)

    @property
    def has_intercept(self) -> bool:
        return not self.predictors[0].term

    def read(self, table: Table, counted: Marks = True) -> Array:
        """Return z, (predictors, n). It is 0, and needs no covariates, unless `counted`."""
        centred = self._values(table, counted)
        centred -= self.centre[:, None]
        centred *= counted
        return np.asarray(np.linalg.inv(self.root).T @ centred)

    def scales(self) -> Array:
        """Return how far each coefficient moves when the linear predictor moves by about 1."""
        return np.asarray(np.hypot.reduce(self.inverse, 1))

    def slopes(self, coefficients: Array) -> Array:
        """Return the coefficients of z, with 0 for any intercept."""
        slopes: Array = coefficients @ self.root.T
        slopes[..., 0] *= not self.has_intercept
        return slopes

    def pivoted(self, coefficients: Array, fixed: Array) -> Array:
        """Move the intercepts, so that putting in the `fixed` slopes keeps the mean prediction."""
        moved = coefficients.copy()
        moved[:, 0] += np.nan_to_num(coefficients - fixed) @ self.centre
        return moved

    def _values(self, table: Table, counted: Marks) -> Array:
        factors = {str(factor): factor for own in self.predictors for factor in own.term}
        read = {name: self._factor(factor, table, counted) for name, factor in factors.items()}
        values = np.ones((self.size, table.n_rows))
        for row, predictor in zip(values, self.predictors, strict=True):
            for factor, level in zip(predictor.term, predictor.levels, strict=True):
                with np.errstate(over="ignore"):
                    row *= read[str(factor)] if level is None else read[str(factor)] == level
                reason = f"for which {predictor.name} is too large to compute with"
                table.refuse(abs(row) > 1e150, [factor.column], reason)
        return values

    def _factor(self, factor: Factor, table: Table, counted: Marks) -> Array:
        """Return a factor's values, or the numbers of its levels."""
        names = [factor.column]
        if str(factor) in self.levels:
            codes, found = table.factorize(factor.column)
            table.refuse((codes < 0) & counted, names, _NEEDED)
            known = {level: number for number, level in enumerate(self.levels[str(factor)])}
            codes = np.array([*(known.get(level, -1) for level in found), 0])[codes]
            table.refuse(codes < 0, names, "a category that the model was not fitted on")
            return np.asarray(codes)
        values = table.numbers(names)[:, 0].astype(np.float64)
        table.refuse((empty := np.isnan(values)) & counted, names, _NEEDED)
        values[empty] = 2  # Any value that every function and power can take.
        with np.errstate(all="ignore"):
            values = _FUNCTIONS[factor.function](values) if factor.function else values
            powers: Array = values**factor.power
        table.refuse(~np.isfinite(values + powers), names, f"for which {factor} is not finite")
        return powers

    def _root(self, centred: Array, precision: Array) -> Array:
        """Return the triangle of a QR factorisation, or refuse a predictor that adds nothing."""
        root = np.zeros((self.size, self.size))
        root[: len(centred)] = np.linalg.qr(centred / np.sqrt(len(centred)), mode="r")
        for a, predictor in enumerate(self.predictors):
            inherited = abs(np.linalg.solve(root[:a, :a], root[:a, a])) @ precision[:a]
            if abs(root[a, a]) <= precision[a] + inherited + 1e-11 * abs(root[:, a]).max():
                earlier = ", ".join(own.name for own in self.predictors[:a])
                cause = f"a linear function of those before it ({earlier:.200})" if a else "0"
                raise DataError(
                    f"The term {predictor.name} is {cause} in the rows that count, so its "
                    "coefficient cannot be estimated. Take it out of the formula."
                )
        if self.has_intercept:
            root[0] = np.arange(self.size) == 0
        return root


def _is_categorical(factor: Factor, table: Table) -> bool:
    if factor.function or factor.power != 1:
        return factor.function == "C"
    kind = table.column(factor.column).dtype
    if isinstance(kind, pd.CategoricalDtype):
        return True
    return kind.kind not in "biuf" and any(
        isinstance(value, (str, bytes)) for value in table.factorize(factor.column)[1]
    )


def _predictors(terms: list[Term], levels: dict[str, list[Any]]) -> list[Predictor]:
    """Code categories by treatment contrasts: a first level goes where earlier terms span it."""
    predictors: list[Predictor] = []
    spanned: set[frozenset[str]] = set()
    for term in terms:
        names = [str(factor) for factor in term]
        own = frozenset(names)
        whole = [name for name in names if name in levels and own - {name} not in spanned]
        choices: list[Any] = [
            range(name not in whole, len(levels[name])) if name in levels else [None]
            for name in names
        ]
        if not 0 < (count := math.prod(map(len, choices))) <= _MAX_COEFFICIENTS:
            raise DataError(
                f"The categories of the term {name_of(term)} give {count} coefficients, where a "
                f"term needs from 1 to {_MAX_COEFFICIENTS}. Take it out, or make it numeric."
            )
        is_redundant = bool(whole) and own - set(whole) in spanned
        for chosen in list(product(*choices))[is_redundant:]:
            parts = [
                name if level is None else f"{name}[{levels[name][level]}]"
                for name, level in zip(names, chosen, strict=True)
            ]
            predictors.append(Predictor(":".join(parts) or "Intercept", term, list(chosen)))
        spanned |= {own - set(c) for n in range(len(whole) + 1) for c in combinations(whole, n)}
    return predictors


def _distinct(rows: Array) -> Array:
    """Drop repeated rows, so that weights and repeats lead to the same coordinates."""
    mix_into(rows, hashes := np.zeros(len(rows), np.uint64))
    return np.asarray(rows[~pd.Index(hashes).duplicated()])
