"""`three_step`: its options, and the columns that it relates the classes to."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emstep.arrays import Array
from emstep.data.arguments import check_order
from emstep.data.table import Table
from emstep.errors import DataError
from emstep.estimators.columns.inferred import infer_families
from emstep.estimators.common.evidence import Evidence
from emstep.estimators.common.uncertainty import require_level
from emstep.estimators.inputs.units import require_constant
from emstep.estimators.mixtures.use import MixtureUse
from emstep.executors.threads import Workers
from emstep.families.base import Family
from emstep.inference.classes.classification import Classification
from emstep.inference.three_step.assignment import Assignment
from emstep.inference.three_step.means import outcome_by_bch
from emstep.inference.three_step.relation import ThreeStep, conclude

_WORTH_THREADS = 50_000  # Units. Briefer passes here are mostly Python, for which threads queue.


class ThirdStep(MixtureUse):
    def three_step(
        self,
        data: Any = None,
        *,
        covariates: str | None = None,
        outcomes: Any = None,
        method: str | None = None,
        assignment: str = "modal",
        extra: Any = None,
        level: float = 0.95,
        **arguments: Any,
    ) -> ThreeStep:
        """Relate the classes to columns that had no say in them, corrected for misclassification.

        Args:
            data: The data of the fit, perhaps with more columns.
            covariates: A formula on which the log odds of the classes depend.
            outcomes: In place of `covariates`, columns that depend on the class, each by itself.
                A family may stand for a column, to say of what kind it is.
            method: "ml", the default for covariates, or "bch", the default for outcomes.
            assignment: "modal", to the likeliest class, or "proportional" to the posterior.
            extra: A table with the same rows, if the covariates or outcomes are not in `data`.
            level: The intervals' confidence.
            **arguments: With `data`, those arguments of `fit` that were arrays.

        Returns:
            The `estimates` for each class, and `tests` of whether the classes are alike.
        """
        # These bring Formulaic in, which few fits need.
        from emstep.families.membership import Membership
        from emstep.inference.three_step.fitted import FittedStep

        if self._fitted().k == 1 or self._design.membership:
            raise ValueError("three_step needs two or more classes, fitted without membership.")
        outcomes = _listed(outcomes)
        _check_options(covariates, outcomes, method, assignment, level)
        is_ml = method == "ml" or (method is None and not outcomes)
        evidence = self._evidence(data, arguments)
        wanted = [Membership(covariates)] if covariates is not None else outcomes
        table = self._beside(evidence, extra, wanted)
        n_jobs = self.n_jobs if table.n_rows > _WORTH_THREADS else 1
        with Workers(n_jobs) as workers, np.errstate(under="ignore"):
            information = self._information(evidence, workers)[1]
            if not self._identifiability_.identified:
                raise DataError("The classes are not identified, so neither are their errors.")
            step = Assignment(self._classification(evidence), assignment == "modal")
            families = [_family_for(own, table, step.weights, is_ml) for own in outcomes]
            if not outcomes:
                relations = [FittedStep(step, workers).covariates(wanted[0], table, is_ml)]
            elif is_ml:
                relations = [FittedStep(step, workers).outcome(own, table) for own in families]
            else:
                relations = [outcome_by_bch(step, own, table) for own in families]
            return conclude(relations, step, information, evidence.unit_by_unit(workers), level)

    def _classification(self, evidence: Evidence) -> Classification:
        """A stray row is in no class, and does not count."""
        table, units = self._counted(evidence.loaded, **evidence.arguments)
        each = units.rows([self._with_strays(np.ones(table.n_rows), table, stray=0)])
        resp = self._probabilities(table, units)
        return Classification(resp, each.unit_weights(), each.to_units(each.blocks[0]) > 0)

    def _beside(self, evidence: Evidence, extra: Any, wanted: Sequence[Any]) -> Table:
        """Return the table that holds the `wanted` columns, with a row for each unit."""
        table, units = self._read(evidence.loaded, **evidence.arguments)
        beside = table if extra is None else Table(extra, self.missing)
        if beside.n_rows != table.n_rows:
            raise DataError(f"extra has {beside.n_rows} rows, but the data has {table.n_rows}.")
        check_order(table, extra, "extra")
        names: list[Hashable] = [
            name
            for own in wanted
            for name in (own.columns + own.inputs if isinstance(own, Family) else [own])
        ]
        for name in names:
            is_item = name in self._used
            if is_item and (extra is None or beside.column(name).equals(table.column(name))):
                raise ValueError(
                    f"Column {name!r} helped to define the classes, so it cannot be related to "
                    "them in a third step. Fit the model to the items alone."
                )
            if units.groups is not None:
                require_constant(beside.factorize(name)[0], units.groups, beside, [name])
        rows = np.arange(table.n_rows)
        rows = rows if units.groups is None else np.unique(units.groups, return_index=True)[1]
        return beside.select(rows if units.weights is None else rows[units.weights[rows] > 0])


def _listed(outcomes: Any) -> list[Any]:
    if outcomes is None:
        return []
    return list(outcomes) if isinstance(outcomes, (list, tuple, pd.Index)) else [outcomes]


def _check_options(
    covariates: str | None, outcomes: list[Any], method: str | None, assignment: str, level: float
) -> None:
    if (covariates is None) == (not outcomes):
        raise ValueError("Give either covariates or outcomes.")
    if method not in (None, "ml", "bch"):
        raise ValueError(f"method must be 'ml' or 'bch', not {method!r}.")
    if assignment not in ("modal", "proportional"):
        raise ValueError(f"assignment must be 'modal' or 'proportional', not {assignment!r}.")
    require_level(level)


def _family_for(outcome: Any, table: Table, weights: Array, is_ml: bool) -> Family:
    """Return a family that was given, or else the one that a fit would choose for the column."""
    if not isinstance(outcome, Family):
        return infer_families(table, [outcome], weights)[0][0]
    if not outcome.columns:
        raise ValueError(f"The outcome {outcome!r} names no column.")
    if not is_ml and (outcome.inputs or outcome.scale_name or len(outcome.columns) > 1):
        raise ValueError(f"BCH gives one column's mean or shares. For {outcome!r} use method='ml'.")
    return outcome
